"""/healthz, /metrics, /api/v1/workers, and the log of requests."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from apiflask import APIBlueprint
from flask import Response, g, request
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from redis import RedisError
from sqlalchemy import func, select

from betatron.api.context import auth, backend
from betatron.api.problems import disk_full
from betatron.jobs.kind import Queue
from betatron.jobs.views import Fleet, QueueDepth, State, Worker
from betatron.store.space import database_file, room_in
from betatron.store.tables import JobRow, StepRow

log = logging.getLogger(__name__)
routes = APIBlueprint("operations", __name__)
_TEXT: Any = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}


class _Deployment(Collector):
    """Read from SQL and Redis at each scrape, so every API process gives the same figures."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with backend().engine.connect() as sql:
            counts = dict(sql.execute(select(JobRow.state, func.count()).group_by(JobRow.state)).all())
        jobs = GaugeMetricFamily("betatron_jobs", "Jobs in each state.", labels=["state"])
        for state in get_args(State):
            jobs.add_metric([state], counts.get(state, 0))
        steps = GaugeMetricFamily("betatron_steps", "Steps queued or running.", labels=["queue", "state"])
        workers = GaugeMetricFamily("betatron_workers", "Workers heard from lately.", labels=["queue"])
        for queue in _fleet().queues:
            steps.add_metric([queue.name, "queued"], queue.queued)
            steps.add_metric([queue.name, "running"], queue.running)
            workers.add_metric([queue.name], queue.workers)
        yield from (jobs, steps, workers)


_registry = CollectorRegistry()
_registry.register(_Deployment())
_requests = Histogram(
    "betatron_http_request_seconds",
    "Time to answer, in this process.",
    ["route", "status"],
    registry=_registry,
)


@routes.get("/healthz")
def health() -> Any:
    """200, or 503 if the database or the broker is away, or 507 if a disk is full. It needs no key."""
    with backend().engine.connect() as sql:
        sql.execute(select(1))
    backend().broker.redis.ping()
    file = database_file(backend().engine)
    if backend().artifacts.room() <= 0 or (file and room_in(file) <= 0):
        return disk_full()
    return {"status": "ok"}


@routes.get("/metrics")
@routes.auth_required(auth)
@routes.doc(responses=_TEXT)
def metrics() -> Response:
    """Jobs, queues, workers and request times, for Prometheus."""
    return Response(generate_latest(_registry), content_type=CONTENT_TYPE_LATEST)


@routes.get("/api/v1/workers")
@routes.auth_required(auth)
@routes.output(Fleet)
def list_workers() -> Fleet:
    """The workers that have been heard from within a lease, and the depth of each queue."""
    return _fleet()


@routes.before_app_request
def _start_clock() -> None:
    g.started = time.perf_counter()


@routes.after_app_request
def _record(response: Response) -> Response:
    seconds, status = time.perf_counter() - g.started, response.status_code
    _requests.labels(request.endpoint or "none", status).observe(seconds)
    # Polling and a stream's frames would drown the rest.
    if status not in (200, 304) or (request.blueprint == "jobs" and request.method != "GET"):
        key = getattr(auth.current_user, "name", None)
        fields = {"status": status, "seconds": round(seconds, 4), "key": key}
        log.info("%s %s", request.method, request.path, extra={"fields": fields})
    return response


def _fleet() -> Fleet:
    try:
        workers = [Worker.model_validate_json(text) for text in backend().broker.workers()]
    except RedisError:
        workers = []  # With no broker, none can be given work.
    queued = select(StepRow.queue, func.count()).filter_by(state="queued").group_by(StepRow.queue)
    running = select(StepRow.queue, StepRow.worker, StepRow.job_id).filter_by(state="running")
    with backend().engine.connect() as sql:
        depths, steps = dict(sql.execute(queued).all()), sql.execute(running).all()
    for worker in workers:
        worker.running = [step.job_id for step in steps if step.worker == worker.name]
    busy = Counter(step.queue for step in steps)
    serving = Counter(queue for worker in workers for queue in worker.queues)
    queues = [
        QueueDepth(name=name, queued=depths.get(name, 0), running=busy[name], workers=serving[name])
        for name in get_args(Queue)
    ]
    return Fleet(workers=workers, queues=queues)
