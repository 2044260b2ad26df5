"""Submitting jobs while processes are killed and frozen at random, then checking every result."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import httpx
import psutil
from redis import Redis, RedisError
from sqlalchemy import func, select

from betatron.errors import BetatronError
from betatron.store.database import briefly_connected
from betatron.store.tables import StepRow
from tests.support.servers import wait_for
from tests.support.service import undisturbed


@dataclass
class Outcome:
    faults: Counter
    succeeded: int
    wrong: int
    duplicated: int
    steps_run_again: int


def run_chaos(service, jobs, faults, seed, postgres=None, workers=("evaluation",)):
    """The seed fixes the jobs and the order of the faults. Where each fault lands is up to the clock."""
    chance, tag = random.Random(seed), f"chaos-{seed}"
    drills = [{"steps": chance.randint(1, 6), "seed": number, "size": 64} for number in range(jobs)]
    choices = [kill_pool_process, kill_worker, freeze_worker, kill_api, wipe_redis, roll_redis_back]
    choices += [crash_database] * bool(postgres)
    # Each kind of fault comes once before any comes again.
    plan = [fault for _ in range(faults) for fault in chance.sample(choices, len(choices))][:faults]
    allowed = threading.Semaphore(0)

    def submit(number):
        allowed.acquire()
        body = {"kind": "drill", "params": drills[number] | {"seconds": 0.03}, "tags": [tag]}
        headers = {"Idempotency-Key": f"{tag}-{number}"}
        return _answered(lambda: service.http.post("jobs", json=body, headers=headers))["id"]

    with ThreadPoolExecutor(4) as clients:
        accepted = clients.map(submit, range(jobs))
        try:
            for fault in plan:
                allowed.release(-(-jobs // faults))
                wait_for(lambda: _is_working(service))
                time.sleep(chance.uniform(0, 0.3))
                fault(service, chance.choice(workers), postgres)
                _recover(service)
        finally:
            allowed.release(jobs)
        accepted = list(accepted)
    _wait_for_all(service, tag)
    listed = _tagged(service, tag)
    ended = [listed[job_id] for job_id in accepted]
    good = {job["id"]: drill for job, drill in zip(ended, drills, strict=True) if job["state"] == "succeeded"}
    return Outcome(
        faults=Counter(fault.__name__.replace("_", " ") for fault in plan),
        succeeded=len(good),
        wrong=sum(service.download(job_id) != undisturbed(**drill) for job_id, drill in good.items()),
        duplicated=len(listed.keys() - set(accepted))
        + sum(job["steps_done"] > job["steps_total"] for job in ended),
        steps_run_again=_steps_run_again(service, accepted),
    )


def _recover(service):
    """A process that starts while the database is away gives up. Start it again, as `betatron up` does."""

    def ready():
        service.stack.supervise()
        with suppress(BetatronError):
            service.stack.wait_until_ready()
            return True

    wait_for(ready)


def kill_pool_process(service, worker, postgres):
    for child in service.tree(worker)[1:]:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def kill_worker(service, worker, postgres):
    service.restart(worker)


def freeze_worker(service, worker, postgres):
    with service.frozen(worker):
        time.sleep(1.5 * float(service.stack.environment["BETATRON_LEASE_SECONDS"]))


def kill_api(service, worker, postgres):
    service.restart("api")


def wipe_redis(service, worker, postgres):
    (service.stack.logs.parent / "dump.rdb").unlink(missing_ok=True)
    service.restart("redis")


def roll_redis_back(service, worker, postgres):
    """It returns with old data: some messages are lost, and others come a second time."""
    with suppress(RedisError):
        Redis.from_url(service.stack.environment["BETATRON_BROKER_URL"]).save()
    time.sleep(0.3)
    service.restart("redis")


def crash_database(service, worker, postgres):
    with postgres.crashed():
        time.sleep(1)


def _answered(request):
    def attempt():
        with suppress(httpx.TransportError):
            if (answer := request()).status_code != 503:
                return answer.raise_for_status().json()
        return None

    return wait_for(attempt, 120)


def _is_working(service):
    """Whether a step is running, or none is left to wait for."""
    queues = _answered(lambda: service.http.get("workers"))["queues"]
    return any(queue["running"] for queue in queues) or not any(queue["queued"] for queue in queues)


def _wait_for_all(service, tag):
    """It gives up when the queues have stood still for a minute."""
    query = {"tag": tag, "state": ["queued", "running"], "limit": 1}
    before, moved_at = None, time.monotonic()
    while (
        _answered(lambda: service.http.get("jobs", params=query))["items"]
        and time.monotonic() < moved_at + 60
    ):
        if (fleet := service.http.get("workers").text) != before:
            before, moved_at = fleet, time.monotonic()
        time.sleep(0.5)


def _tagged(service, tag):
    jobs, cursor = {}, {}
    while True:
        page = service.get("jobs", tag=tag, limit=1000, **cursor)
        jobs |= {job["id"]: job for job in page["items"]}
        if not page["next_cursor"]:
            return jobs
        cursor = {"cursor": page["next_cursor"]}


def _steps_run_again(service, job_ids):
    again = select(func.count()).where(StepRow.job_id.in_(job_ids), StepRow.attempt > 1)
    with (
        briefly_connected(service.stack.environment["BETATRON_DATABASE_URL"]) as engine,
        engine.connect() as sql,
    ):
        return sql.scalar(again)
