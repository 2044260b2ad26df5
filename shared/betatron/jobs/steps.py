"""Every change of a step's state, and what follows from it for the job.

Each is one transaction of conditional UPDATEs, so any of them may race or be repeated. Those that touch
both tables update the job first: its row lock orders them, and decides which step finished last.

Claims and renewals don't wait for the disk. If a crash of the database undoes one, its holder has lost
the step, as after any other fault.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, Update, and_, bindparam, func, literal_column, select, update

from betatron.jobs.backend import Backend
from betatron.jobs.broker import RESUMED, Message
from betatron.jobs.kind import WORK
from betatron.jobs.logs import note, storable
from betatron.jobs.outcome import Outcome, metrics_of, versions
from betatron.store.contents.trash import discard
from betatron.store.database import Now, SkipSync, Sql, insert_rows
from betatron.store.resources import add_files, add_resource, drop_files, under
from betatron.store.tables import FileRow, JobRow, MetricRow, StepRow

log = logging.getLogger(__name__)

MAX_CRASHES = 4
# The time that a message gets to reach its queue before the sweep looks for it.
DELIVERY_SECONDS = 3
ACTIVE = (JobRow.state == "queued") | (JobRow.state == "running")

# Every step runs these, and building a statement takes longer than running it.
_SAME_CLAIM = and_(
    StepRow.id == bindparam("step"),
    StepRow.attempt == bindparam("held"),
    # After a claim was undone, the next has the same attempt number.
    StepRow.started_at == bindparam("since"),
)
_HELD = and_(_SAME_CLAIM, StepRow.state == "running")
_COMMITTED = select(StepRow.id).where(_SAME_CLAIM, StepRow.state == "done")
CLAIM_COLUMNS = StepRow.id, StepRow.attempt, StepRow.started_at, StepRow.job_id, StepRow.stage, StepRow.index
_CLAIM: Any = (
    update(StepRow)
    .where(StepRow.id == bindparam("step"), StepRow.state == "queued")
    .values(state="running", attempt=StepRow.attempt + 1, worker=bindparam("name"), message=None)
    .values(deadline=Now() + bindparam("lease"), started_at=Now())
    .returning(*CLAIM_COLUMNS, literal_column("(SELECT jobs.state FROM jobs WHERE jobs.id = steps.job_id)"))
    .returning(SkipSync())
)
_START = (
    update(JobRow)
    .where(JobRow.id == bindparam("job"), JobRow.state == "queued")
    .values(state="running", started_at=func.coalesce(JobRow.started_at, Now()))
    .returning(SkipSync())
)
_COUNT = (
    update(JobRow)
    .where(JobRow.id == bindparam("job"), ACTIVE)
    .values(steps_done=JobRow.steps_done + 1)
    .returning(JobRow.steps_done)
)
_DONE = update(StepRow).where(_HELD).values(state="done", progress=1, message=None, finished_at=Now())
_RENEW = update(StepRow).where(_HELD).values(deadline=Now() + bindparam("lease")).returning(SkipSync())
_SUCCEED = (
    update(JobRow)
    .where(JobRow.id == bindparam("job"))
    .values(state="succeeded", finished_at=Now())
    .returning(JobRow.name, JobRow.summary)
)


@dataclass(frozen=True)
class Claim:
    """The right to run one attempt of a step."""

    step_id: int
    attempt: int
    started_at: float
    job_id: str
    stage: int
    index: int

    @property
    def key(self) -> str:
        """Where this attempt stores files. No other does, so a stale one can't overwrite a result."""
        return f"{self.job_id}/{self.step_id}.{self.attempt}.{self.started_at * 1e6:.0f}"

    @property
    def held(self) -> dict[str, float]:
        return {"step": self.step_id, "held": self.attempt, "since": self.started_at}


def claim(backend: Backend, step_id: int, worker: str) -> Claim | None:
    """Take a queued step for a worker. None if its message was a repeat, or the job has ended."""
    with backend.autocommit.connect() as sql:
        lease = backend.settings.lease_seconds
        row = sql.execute(_CLAIM, {"step": step_id, "name": worker, "lease": lease}).one_or_none()
        if row is None:
            return None
        *claimed, job_state, _ = row
        if job_state == "queued":
            sql.execute(_START, {"job": row.job_id}).all()
    return Claim(*claimed)


def renew(backend: Backend, claim: Claim, progress: float, message: str) -> bool:
    """Extend the lease. False if the attempt has become useless: the job ended, or another has the step."""
    news = {"lease": backend.settings.lease_seconds, "progress": progress, "message": storable(message)}
    with backend.autocommit.connect() as sql:
        return bool(sql.execute(_RENEW, claim.held | news).all() or sql.scalar(_COMMITTED, claim.held))


def finish(backend: Backend, claim: Claim, job: JobRow, outcome: Outcome) -> None:
    """Commit a step's results together with its state, or discard them if the lease is gone."""
    with backend.engine.connect() as sql:
        done = sql.scalar(_COUNT, {"job": job.id})
        if done is None or not sql.execute(_DONE, claim.held).rowcount:
            sql.rollback()
            # A commit can succeed while its answer is lost, and then this is a repeat.
            if not sql.scalar(_COMMITTED, claim.held):
                discard(sql, [claim.key])
                sql.commit()
            return
        if outcome.files:
            _record(sql, job, outcome)
        released: Sequence[Message] = ()
        if done == job.steps_total:
            _succeed(sql, job)
        elif done in accumulate(stage["count"] for stage in job.stages):
            released = release(sql, job, claim.stage + 1)
        sql.commit()
    backend.broker.send(released)
    if done == job.steps_total:
        _announce(backend, job.id, "succeeded")


def fail(backend: Backend, claim: Claim, cause: str) -> None:
    """Fail the job at once: trying again would not help."""
    _interrupt(backend, claim, cause, MAX_CRASHES)


def crash(backend: Backend, claim: Claim, cause: str, *conditions: ColumnElement[bool]) -> None:
    """Queue the step again, ahead of the backlog, unless it has crashed too often."""
    _interrupt(backend, claim, cause, 1, *conditions)


def hand_back(backend: Backend, claim: Claim, cause: str) -> None:
    """Queue the step again without counting a crash, as when its worker is stopped."""
    _interrupt(backend, claim, cause, 0)


def release(sql: Sql, job: JobRow, stage: int) -> list[Message]:
    """Queue the steps of a stage that aren't done. Send the messages after the commit."""
    messages = enqueue(sql, StepRow.job_id == job.id, StepRow.stage == stage, StepRow.state == "waiting")
    name, queue = job.stages[stage]["name"], job.stages[stage]["queue"]
    note(sql, job.id, f"{name}: {len(messages)} step{'s' * (len(messages) > 1)} queued on {queue}")
    return messages


def enqueue(sql: Sql, *conditions: ColumnElement[bool], **values: Any) -> list[Message]:
    queued = update(StepRow).where(*conditions).values(state="queued", deadline=Now() + DELIVERY_SECONDS)
    columns: Any = StepRow.id, StepRow.queue, StepRow.priority, StepRow.deadline
    return sorted(Message(*row) for row in sql.execute(queued.values(**values).returning(*columns)))


def stop(sql: Sql, job_id: str, state: str, error: str | None = None) -> bool:
    """End a job early. Its running steps lose their leases. False if it had ended already."""
    ended = _active(job_id).values(state=state, error=error, finished_at=Now())
    if sql.scalar(ended.returning(JobRow.id)) is None:
        return False
    unfinished = update(StepRow).where(StepRow.job_id == job_id, StepRow.state != "done")
    sql.execute(unfinished.values(state="stopped"))
    note(sql, job_id, f"{state}: {error}" if error else state, "error" if error else "info")
    return True


def _interrupt(
    backend: Backend, claim: Claim, cause: str, crashes: int, *conditions: ColumnElement[bool]
) -> None:
    cause, requeued = storable(cause, 2000), []
    with backend.engine.connect() as sql:
        stages = sql.scalar(_active(claim.job_id).values(state="running").returning(JobRow.stages))
        counted = update(StepRow).where(_HELD, *conditions).values(crashes=StepRow.crashes + crashes)
        total = sql.scalar(counted.values(progress=0, message=cause).returning(StepRow.crashes), claim.held)
        if stages is None or total is None:
            return
        discard(sql, [claim.key])
        if total < MAX_CRASHES:
            requeued = enqueue(sql, StepRow.id == claim.step_id, priority=RESUMED)
            step = f"{stages[claim.stage]['name']} {claim.index}"
            note(sql, claim.job_id, f"{step}: will run again: {cause}", "warning")
        else:
            stop(sql, claim.job_id, "failed", f"{cause} (tried {total} times)" if crashes == 1 else cause)
        sql.commit()
    if requeued:
        log.warning("a step will run again: %s", cause, extra={"fields": {"job": claim.job_id}})
        backend.broker.send(requeued)
    else:
        _announce(backend, claim.job_id, "failed")


def _active(job_id: str) -> Update:
    return update(JobRow).where(JobRow.id == job_id, ACTIVE)


def _record(sql: Sql, job: JobRow, outcome: Outcome) -> None:
    if job.steps_total > 1:
        drop_files(sql, job.id, FileRow.path.in_([file.path for file in outcome.files]))
    add_files(sql, job.id, outcome.files)
    if outcome.summary is not None:
        sql.execute(update(JobRow).where(JobRow.id == job.id), {"summary": outcome.summary})
        outcome.history.add(sql, job.id)


def _succeed(sql: Sql, job: JobRow) -> None:
    name, summary = sql.execute(_SUCCEED, {"job": job.id, "versions": versions()}).one()
    drop_files(sql, job.id, under(f"{WORK}/"))
    add_resource(sql, job.id, job.product, name, summary)
    metrics = metrics_of(summary).items()
    insert_rows(sql, MetricRow, [{"job_id": job.id, "name": key, "value": value} for key, value in metrics])
    note(sql, job.id, "succeeded")


def _announce(backend: Backend, job_id: str, state: str) -> None:
    backend.broker.announce_end(job_id)
    log.info("job %s", state, extra={"fields": {"job": job_id}})
