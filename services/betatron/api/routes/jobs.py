"""/api/v1/jobs"""

import threading
import time

from apiflask import APIBlueprint
from flask import request
from pydantic import Field
from sqlalchemy import select

from betatron.api.context import auth, backend, caller
from betatron.api.queries import Query, SerialPageQuery, page
from betatron.api.search import JobQuery, described, find_jobs
from betatron.errors import InputError
from betatron.jobs import lifecycle
from betatron.jobs.inputs import described_inputs
from betatron.jobs.kinds import all_kinds
from betatron.jobs.steps import ACTIVE
from betatron.jobs.views import (
    Job,
    JobChange,
    JobPage,
    JobStep,
    LogPage,
    Rerun,
    StepPage,
    StepState,
    Submission,
)
from betatron.store.space import even_if_full
from betatron.store.tables import JobRow, LogRow, StepRow

routes = APIBlueprint("jobs", __name__, url_prefix="/api/v1/jobs")

# Each waiting request holds one of the server's threads. Those past this number are answered at once.
MAX_WAITING = 192
_waiting = threading.Semaphore(MAX_WAITING)


class WaitQuery(Query):
    wait: float = Field(0, ge=0, le=60, description="Answer when the job ends, or after this many seconds.")


class StepQuery(SerialPageQuery):
    state: list[StepState] = Field([], max_length=5, description="Any of these.")


@routes.post("")
@routes.auth_required(auth)
@routes.input(Submission)
@routes.input(WaitQuery, location="query")
@routes.output(Job, status_code=202)
def submit_job(json_data: Submission, query_data: WaitQuery) -> Job:
    """Start a job.

    With an `Idempotency-Key` header, repeating the request gives the same job and starts no other.
    """
    return _shown(lifecycle.submit(backend(), json_data, _origin()).id, query_data.wait)


@routes.get("")
@routes.auth_required(auth)
@routes.input(JobQuery, location="query")
@routes.output(JobPage)
def list_jobs(query_data: JobQuery) -> JobPage:
    """Find jobs. `since` and `until` apply to the time of submission."""
    with backend().sessions() as session:
        return find_jobs(session, query_data)


@routes.get("/<job_id>")
@routes.auth_required(auth)
@routes.input(WaitQuery, location="query")
@routes.output(Job)
def show_job(job_id: str, query_data: WaitQuery) -> Job:
    """Show a job, or wait for it to end."""
    return _shown(job_id, query_data.wait)


@routes.patch("/<job_id>")
@routes.auth_required(auth)
@routes.input(JobChange)
@routes.output(Job)
def change_job(job_id: str, json_data: JobChange) -> Job:
    """Replace a job's name, tags or labels."""
    lifecycle.change(backend(), job_id, json_data)
    return _shown(job_id)


@routes.delete("/<job_id>")
@routes.auth_required(auth)
@routes.output({}, status_code=204)
def delete_job(job_id: str) -> str:
    """Delete a job that has ended, with its files and history, unless another job read its product."""
    even_if_full(backend().engine, lambda: lifecycle.remove(backend(), job_id))
    return ""


@routes.post("/<job_id>/cancel")
@routes.auth_required(auth)
@routes.output(Job)
def cancel_job(job_id: str) -> Job:
    """Stop a job. Its running steps are killed."""
    even_if_full(backend().engine, lambda: lifecycle.cancel(backend(), job_id))
    return _shown(job_id)


@routes.post("/<job_id>/retry")
@routes.auth_required(auth)
@routes.output(Job, status_code=202)
def retry_job(job_id: str) -> Job:
    """Go on with a failed or cancelled job from where it stopped."""
    lifecycle.retry(backend(), job_id)
    return _shown(job_id)


@routes.post("/<job_id>/rerun")
@routes.auth_required(auth)
@routes.input(Rerun)
@routes.output(Job, status_code=202)
def rerun_job(job_id: str, json_data: Rerun) -> Job:
    """Start a new job like this one, with any changes (`{}` for none). It takes an `Idempotency-Key` too."""
    return _shown(lifecycle.rerun(backend(), job_id, json_data, _origin()).id)


@routes.get("/<job_id>/steps")
@routes.auth_required(auth)
@routes.input(StepQuery, location="query")
@routes.output(StepPage)
def list_steps(job_id: str, query_data: StepQuery) -> StepPage:
    """List a job's steps, in order."""
    chosen = select(*StepRow.__table__.c).where(StepRow.job_id == job_id, StepRow.id > query_data.cursor)
    if query_data.state:
        chosen = chosen.where(StepRow.state.in_(query_data.state))
    with backend().sessions() as session:
        stages = lifecycle.get_job(session, job_id).stages
        rows = session.execute(chosen.order_by(StepRow.id).limit(query_data.limit + 1)).mappings().all()
    found = page(rows, query_data.limit, lambda row: row["id"])
    steps = [JobStep(**{**row, "stage": stages[row["stage"]]["name"]}) for row in found.pop("items")]
    return StepPage(items=steps, **found)


@routes.get("/<job_id>/log")
@routes.auth_required(auth)
@routes.input(SerialPageQuery, location="query")
@routes.output(LogPage)
def show_log(job_id: str, query_data: SerialPageQuery) -> LogPage:
    """Read a job's log, oldest first. To follow it, give the last entry's id as the cursor."""
    chosen = select(LogRow).where(LogRow.job_id == job_id, LogRow.id > query_data.cursor).order_by(LogRow.id)
    with backend().sessions() as session:
        lifecycle.get_job(session, job_id)
        rows = session.scalars(chosen.limit(query_data.limit + 1)).all()
    return LogPage(**page(rows, query_data.limit, lambda row: row.id))


def _origin() -> lifecycle.Origin:
    key = request.headers.get("Idempotency-Key") or None
    if key and not (len(key) <= 200 and key.isprintable()):
        raise InputError("Idempotency-Key: give at most 200 printable characters")
    return lifecycle.Origin(caller().name, key)


def _shown(job_id: str, wait: float = 0) -> Job:
    if wait and _waiting.acquire(blocking=False):
        try:
            _wait_for_end(job_id, time.monotonic() + wait)
        finally:
            _waiting.release()
    with backend().sessions() as session:
        (job,) = described(session, [lifecycle.get_job(session, job_id)])
        if kind := all_kinds().get(job.kind):
            job.input_details = described_inputs(session, kind, job.params)
    return job


def _wait_for_end(job_id: str, deadline: float) -> None:
    active = select(JobRow.id).where(JobRow.id == job_id, ACTIVE)
    with backend().broker.listening(job_id) as sleep:
        while (left := deadline - time.monotonic()) > 0:
            with backend().autocommit.connect() as sql:
                if sql.scalar(active) is None:
                    return
            sleep(min(left, 2.0))  # The news can be lost.
