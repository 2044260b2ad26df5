"""/api/v1/jobs"""

from typing import Any

from apiflask import APIBlueprint
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select

from betatron.api.context import auth, backend
from betatron.api.paging import PageQuery, page
from betatron.jobs import lifecycle
from betatron.jobs.kinds import get_kind
from betatron.jobs.views import Job, JobPage, State
from betatron.store.tables import JobRow, StepRow

routes = APIBlueprint("jobs", __name__, url_prefix="/api/v1/jobs")


class Submission(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: str
    params: dict[str, Any]
    name: str | None = Field(None, max_length=200)


class JobQuery(PageQuery):
    kind: str | None = None
    state: State | None = None


@routes.post("")
@routes.auth_required(auth)
@routes.input(Submission)
@routes.output(Job, status_code=202)
def submit_job(json_data: Submission) -> Job:
    kind = get_kind(json_data.kind)
    params = kind.params.model_validate(json_data.params)
    return Job.model_validate(lifecycle.submit(backend(), kind, params, json_data.name))


@routes.get("")
@routes.auth_required(auth)
@routes.input(JobQuery, location="query")
@routes.output(JobPage)
def list_jobs(query_data: JobQuery) -> JobPage:
    with backend().sessions() as session:
        return JobPage(**page(session, JobRow, query_data, kind=query_data.kind, state=query_data.state))


@routes.get("/<job_id>")
@routes.auth_required(auth)
@routes.output(Job)
def show_job(job_id: str) -> Job:
    return _with_progress(job_id)


@routes.post("/<job_id>/cancel")
@routes.auth_required(auth)
@routes.output(Job)
def cancel_job(job_id: str) -> Job:
    lifecycle.cancel(backend(), job_id)
    return _with_progress(job_id)


def _with_progress(job_id: str) -> Job:
    with backend().sessions() as session:
        job = Job.model_validate(lifecycle.get_job(session, job_id))
        running = session.scalars(select(StepRow).filter_by(job_id=job_id, state="running")).all()
    job.progress = (job.steps_done + sum(step.progress for step in running)) / job.steps_total
    job.message = next((step.message for step in running if step.message), "")
    return job
