"""Every change of a job's or a step's state.

Each is one transaction of conditional UPDATEs, so any of them may race or be repeated. Those that touch
both tables update the job first: its row lock orders them, and decides which step finished last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Update, and_, delete, func, insert, select, update
from sqlalchemy.orm import Session

from betatron.errors import ConflictError, InputError, NotFoundError
from betatron.jobs.backend import Backend
from betatron.jobs.broker import FAN_OUT, RESUMED, SINGLE
from betatron.jobs.kind import WORK, Kind, map_inputs
from betatron.jobs.kinds import get_kind
from betatron.store.database import Now
from betatron.store.resources import find_resource
from betatron.store.tables import FileRow, JobRow, ResourceRow, StepRow, new_id

ACTIVE = ("queued", "running")
MAX_ATTEMPTS = 3
# A message older than this that is neither in its queue nor claimed was lost.
DELIVERY_SECONDS = 3


@dataclass(frozen=True)
class Claim:
    """The right to run one attempt of a step."""

    job: JobRow
    step: StepRow

    @property
    def held(self) -> ColumnElement[bool]:
        return and_(
            StepRow.id == self.step.id, StepRow.attempt == self.step.attempt, StepRow.state == "running"
        )


def submit(backend: Backend, kind: Kind, params: BaseModel, name: str | None = None) -> JobRow:
    with backend.sessions.begin() as session:
        params = map_inputs(params, lambda reference: _pinned(session, reference))
        job_id = new_id()
        steps = [
            {"job_id": job_id, "stage": number, "index": index, "queue": stage.queue, "state": "waiting"}
            | {"priority": SINGLE if stage.count == 1 else FAN_OUT}
            for number, stage in enumerate(kind.stages(params))
            for index in range(stage.count)
        ]
        values = {"kind": kind.name, "name": name, "params": params.model_dump(mode="json")}
        job = session.scalars(
            insert(JobRow)
            .values(id=job_id, state="queued", steps_total=len(steps), created_at=Now(), **values)
            .returning(JobRow)
        ).one()
        session.execute(insert(StepRow), steps)
        released = _release(session, job_id, 0)
    backend.broker.send(released)
    return job


def get_job(session: Session, job_id: str) -> JobRow:
    job = session.get(JobRow, job_id)
    if job is None:
        raise NotFoundError(f"no job {job_id!r}")
    return job


def cancel(backend: Backend, job_id: str) -> None:
    """Running steps lose their leases, and their workers stop them."""
    with backend.sessions.begin() as session:
        if (
            not _stop(session, job_id, "cancelled")
            and (state := get_job(session, job_id).state) != "cancelled"
        ):
            raise ConflictError(f"the job has already {state}")


def claim(backend: Backend, step_id: int) -> Claim | None:
    """None if the message was a repeat, or the job has ended."""
    with backend.sessions() as session:
        job_id = select(StepRow.job_id).where(StepRow.id == step_id).scalar_subquery()
        job = session.scalar(
            _active_job(job_id).values(state="running", started_at=func.coalesce(JobRow.started_at, Now()))
        )
        step = session.scalar(
            update(StepRow)
            .where(StepRow.id == step_id, StepRow.state == "queued")
            .values(
                state="running", attempt=StepRow.attempt + 1, deadline=Now() + backend.settings.lease_seconds
            )
            .returning(StepRow)
        )
        if job is None or step is None:
            return None
        session.commit()
        return Claim(job, step)


def renew(backend: Backend, claim: Claim, progress: float, message: str) -> bool:
    """Extend the lease. False if it is gone: the job ended, or the step went to another worker."""
    deadline = Now() + backend.settings.lease_seconds
    with backend.sessions.begin() as session:
        return _update_held(session, claim, deadline=deadline, progress=progress, message=message)


def finish(backend: Backend, claim: Claim, files: Sequence[FileRow], summary: dict[str, Any] | None) -> bool:
    """Commit a step's files together with its state. False if the lease was gone."""
    released: Sequence[StepRow] = ()
    dropped: Sequence[str] = ()
    with backend.sessions() as session:
        job = session.scalar(_active_job(claim.job.id).values(steps_done=JobRow.steps_done + 1))
        if job is None or not _update_held(session, claim, state="done", progress=1, message=None):
            return False
        session.add_all(files)
        if job.steps_done == job.steps_total:
            dropped = _succeed(session, job, summary)
        else:
            stage = (StepRow.job_id == job.id, StepRow.stage == claim.step.stage)
            if session.scalar(select(StepRow.id).where(*stage, StepRow.state != "done").limit(1)) is None:
                released = _release(session, job.id, claim.step.stage + 1)
        session.commit()
    backend.broker.send(released)
    backend.artifacts.delete(dropped)
    return True


def fail(backend: Backend, claim: Claim, cause: str) -> None:
    with backend.sessions.begin() as session:
        if session.scalar(_active_job(claim.job.id).values(state="running")) and _update_held(
            session, claim, message=cause
        ):
            _stop(session, claim.job.id, "failed", cause)


def retry_or_fail(backend: Backend, claim: Claim, cause: str, *conditions: ColumnElement[bool]) -> None:
    """After a crash, which may not happen again."""
    if claim.step.attempt >= MAX_ATTEMPTS:
        fail(backend, claim, f"{cause} (tried {claim.step.attempt} times)")
        return
    with backend.sessions.begin() as session:
        requeued = _enqueue(session, claim.held, *conditions, priority=RESUMED, progress=0, message=cause)
    backend.broker.send(requeued)


def sweep(backend: Backend) -> None:
    """Requeue the steps whose worker went silent, and resend those whose message was lost."""
    overdue = StepRow.deadline < Now()
    with backend.sessions() as session:
        silent = session.execute(
            select(JobRow, StepRow).join(StepRow).where(StepRow.state == "running", overdue)
        )
        claims = [Claim(job, step) for job, step in silent]
        unclaimed = session.execute(
            select(StepRow.queue, func.count())
            .where(StepRow.state == "queued", overdue)
            .group_by(StepRow.queue)
        ).all()
    for expired in claims:
        retry_or_fail(backend, expired, "the worker died or stopped answering", overdue)
    for queue, count in unclaimed:
        if backend.broker.depth(queue) == 0 or backend.broker.depth(queue) < count // 2:
            with backend.sessions.begin() as session:
                lost = _enqueue(session, StepRow.state == "queued", StepRow.queue == queue, overdue)
            backend.broker.send(lost)


def _pinned(session: Session, reference: str) -> str:
    """An input with its name replaced by an id, so that the job means the same later."""
    head, slash, inside = reference.partition("/")
    if ".." in inside.split("/") or inside.startswith("/"):
        raise InputError(f"{reference!r} points outside what is stored")
    try:
        return find_resource(session, head).id + slash + inside
    except NotFoundError:
        raise InputError(
            f"{reference!r} is not an upload or a stored result; upload the file first"
        ) from None


def _active_job(job_id: Any) -> Update:
    return update(JobRow).where(JobRow.id == job_id, JobRow.state.in_(ACTIVE)).returning(JobRow)


def _update_held(session: Session, claim: Claim, **values: Any) -> bool:
    return (
        session.scalar(update(StepRow).where(claim.held).values(**values).returning(StepRow.id)) is not None
    )


def _enqueue(session: Session, *conditions: ColumnElement[bool], **values: Any) -> Sequence[StepRow]:
    change = (
        update(StepRow).where(*conditions).values(state="queued", deadline=Now() + DELIVERY_SECONDS, **values)
    )
    return sorted(session.scalars(change.returning(StepRow)), key=lambda step: step.id)


def _release(session: Session, job_id: str, stage: int) -> Sequence[StepRow]:
    return _enqueue(session, StepRow.job_id == job_id, StepRow.stage == stage, StepRow.state == "waiting")


def _succeed(session: Session, job: JobRow, summary: dict[str, Any] | None) -> Sequence[str]:
    """Returns the keys of the files that only passed between stages."""
    job.state, job.summary, job.finished_at = "succeeded", summary, Now()
    product = get_kind(job.kind).product
    session.add(ResourceRow(id=job.id, type=product, name=job.name, summary=summary, created_at=Now()))
    work = delete(FileRow).where(FileRow.owner_id == job.id, FileRow.path.startswith(f"{WORK}/"))
    return session.scalars(work.returning(FileRow.key)).all()


def _stop(session: Session, job_id: str, state: str, error: str | None = None) -> bool:
    if session.scalar(_active_job(job_id).values(state=state, error=error, finished_at=Now())) is None:
        return False
    session.execute(
        update(StepRow).where(StepRow.job_id == job_id, StepRow.state != "done").values(state="stopped")
    )
    return True
