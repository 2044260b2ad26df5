"""What users do to jobs: submit, cancel, retry, rerun, relabel and delete them."""

import hashlib
import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel
from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from betatron.errors import BetatronError, ConflictError, InputError
from betatron.jobs import steps
from betatron.jobs.backend import Backend
from betatron.jobs.broker import priority_of
from betatron.jobs.history import given_labels
from betatron.jobs.inputs import measured, pinned, title_of
from betatron.jobs.kind import Kind, given_inputs, map_inputs
from betatron.jobs.kinds import get_kind
from betatron.jobs.logs import note
from betatron.jobs.views import JobChange, Rerun, Submission
from betatron.store.database import insert_rows
from betatron.store.labels import labels_of, set_labels
from betatron.store.pruning import forget
from betatron.store.resources import remove_resource, unknown
from betatron.store.tables import InputRow, JobRow, ResourceRow, StepRow, new_id, time_of

MAX_STEPS = 10_000
_BACKLOG = select(func.coalesce(func.sum(JobRow.steps_total - JobRow.steps_done), 0)).where(steps.ACTIVE)
_SAME_KEY = select(JobRow).filter_by(idempotency_key=bindparam("key"), submitted_by=bindparam("by"))


class QueueFullError(BetatronError):
    """Too much work is waiting. The same request will be accepted later."""


@dataclass(frozen=True)
class Origin:
    """Where a submission comes from. `key` is the name of the API key."""

    key: str
    idempotency_key: str | None = None
    rerun_of: str | None = None


def submit(backend: Backend, submission: Submission, origin: Origin) -> JobRow:
    """Once this returns, the job will run, whatever happens to the broker or to any process."""
    try:
        return _submit(backend, submission, origin)
    except IntegrityError:
        # Meanwhile the same idempotency key was used, or an input was deleted. A second pass finds which.
        return _submit(backend, submission, origin)


def rerun(backend: Backend, job_id: str, changes: Rerun, origin: Origin) -> JobRow:
    """A new job with the same inputs, seed, labels and parameters, but for the changes.

    On other measured data, the old name, labels and time would file it in the wrong place, so they go.
    """
    with backend.sessions() as session:
        old = get_job(session, job_id)
        tags, labels = labels_of(session, [job_id])[job_id]
        kind, params = get_kind(old.kind), old.params | changes.params
        checked = map_inputs(kind.params.model_validate(params), partial(pinned, session))
    again: dict[str, Any] = {"kind": old.kind, "params": params, "time_limit": old.time_limit, "tags": tags}
    if measured(kind, dict(checked)) == measured(kind, old.params):
        again |= {"name": old.name, "measured_at": old.measured_at, "labels": given_labels(old, labels)}
    again |= changes.model_dump(exclude={"params", "labels"}, exclude_none=True)
    again["labels"] = again.get("labels", {}) | (changes.labels or {})
    return submit(backend, Submission(**again), Origin(origin.key, origin.idempotency_key, job_id))


def get_job(session: Session, job_id: str) -> JobRow:
    job = session.get(JobRow, job_id)
    if job is None:
        raise unknown("job", job_id)
    return job


def cancel(backend: Backend, job_id: str) -> None:
    with backend.sessions.begin() as session:
        steps.stop(session, job_id, "cancelled")
        if (state := get_job(session, job_id).state) != "cancelled":
            raise ConflictError(f"the job has already {state}")
    backend.broker.announce_end(job_id)


def retry(backend: Backend, job_id: str) -> None:
    """Go on with a failed or cancelled job. The steps that it finished are kept."""
    stopped = update(JobRow).where(JobRow.id == job_id, JobRow.state.in_(["failed", "cancelled"]))
    with backend.sessions.begin() as session:
        job = session.scalar(stopped.values(state="queued", error=None, finished_at=None).returning(JobRow))
        if job is None:
            state = get_job(session, job_id).state
            raise ConflictError(f"only a failed or cancelled job can be retried, and this one is {state}")
        _require_queue_space(backend, session, 0)
        left = update(StepRow).where(StepRow.job_id == job_id, StepRow.state == "stopped")
        reset = left.values(state="waiting", crashes=0, progress=0, message=None)
        stage = min(session.scalars(reset.returning(StepRow.stage)))
        note(session, job_id, "retried")
        messages = steps.release(session, job, stage)
    backend.broker.send(messages)


def change(backend: Backend, job_id: str, changes: JobChange) -> None:
    renamed = "name" in changes.model_fields_set
    with backend.sessions.begin() as session:
        # Without a new name, this still takes the job's lock.
        named = update(JobRow).filter_by(id=job_id).values(name=changes.name if renamed else JobRow.name)
        session.execute(named)
        session.execute(update(ResourceRow).filter_by(id=job_id).values(name=get_job(session, job_id).name))
        tags, labels = labels_of(session, [job_id])[job_id]
        tags = tags if changes.tags is None else changes.tags
        set_labels(session, job_id, tags, labels if changes.labels is None else changes.labels)


def remove(backend: Backend, job_id: str) -> None:
    """Delete a job that has ended, with its product, log and history. Its files go to the trash."""
    with backend.sessions.begin() as session:
        ended = delete(JobRow).where(JobRow.id == job_id, ~steps.ACTIVE)
        if session.scalar(ended.returning(JobRow.id)) is None:
            raise ConflictError(f"the job is {get_job(session, job_id).state}; cancel it first")
        remove_resource(session, job_id)
        forget(session, job_id)


def stages_of(kind: Kind, params: BaseModel) -> list[dict[str, Any]]:
    return [{"name": stage.name, "queue": stage.queue, "count": stage.count} for stage in kind.stages(params)]


def _submit(backend: Backend, submission: Submission, origin: Origin) -> JobRow:
    kind = get_kind(submission.kind)
    params = kind.params.model_validate(submission.params)
    request = json.dumps([submission.model_dump(mode="json"), origin.rerun_of], sort_keys=True)
    request_sha256 = hashlib.sha256(request.encode()).hexdigest()
    with backend.sessions.begin() as session:
        if origin.idempotency_key and (earlier := _already_submitted(session, origin, request_sha256)):
            return earlier
        params = map_inputs(params, partial(pinned, session))
        given = given_inputs(kind.params, dict(params)).values()
        inputs = {reference.partition("/")[0] for references in given for reference in references}
        stages = stages_of(kind, params)
        total = sum(stage["count"] for stage in stages)
        if total > MAX_STEPS:
            raise InputError(f"the job would have {total:,} steps, and the limit is {MAX_STEPS:,}: split it")
        _require_queue_space(backend, session, total)
        job = JobRow(
            id=new_id(),
            kind=kind.name,
            product=kind.product,
            name=submission.name,
            title=title_of(session, kind, dict(params)),
            params=params.model_dump(mode="json"),
            stages=stages,
            time_limit=submission.time_limit,
            state="queued",
            steps_total=total,
            rerun_of=origin.rerun_of,
            submitted_by=origin.key,
            idempotency_key=origin.idempotency_key,
            request_sha256=request_sha256,
            measured_at=submission.measured_at.timestamp() if submission.measured_at else None,
        )
        job.created_at = time_of(job.id)
        session.add(job)
        session.flush()
        _add_steps(session, job)
        insert_rows(session, InputRow, [{"job_id": job.id, "resource_id": one} for one in inputs])
        if submission.tags or submission.labels:
            set_labels(session, job.id, submission.tags, submission.labels)
        messages = steps.release(session, job, 0)
    backend.broker.send(messages)
    return job


def _already_submitted(session: Session, origin: Origin, request_sha256: str) -> JobRow | None:
    job = session.scalar(_SAME_KEY, {"key": origin.idempotency_key, "by": origin.key})
    if job and job.request_sha256 != request_sha256:
        raise ConflictError(
            f"this Idempotency-Key was used for a different request, which made “{job.name or job.title}”"
        )
    return job


def _require_queue_space(backend: Backend, session: Session, more_steps: int) -> None:
    limit = backend.settings.max_queued_steps
    if session.scalars(_BACKLOG).one() + more_steps > limit:
        raise QueueFullError(f"the queue is full: at most {limit:,} steps may be waiting or running")


def _add_steps(session: Session, job: JobRow) -> None:
    common = {"job_id": job.id, "state": "waiting", "priority": priority_of(job.steps_total)}
    rows = [
        common | {"stage": number, "index": index, "queue": stage["queue"]}
        for number, stage in enumerate(job.stages)
        for index in range(stage["count"])
    ]
    insert_rows(session, StepRow, rows)
