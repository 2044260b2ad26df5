"""Finding jobs and stored resources, and describing them with their labels, inputs and progress."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints
from sqlalchemy import ColumnElement, Double, Select, Text, cast, exists, func, select
from sqlalchemy.orm import Session

from betatron.api.queries import LabelQuery, Order, PageQuery, SearchQuery
from betatron.errors import InputError
from betatron.jobs.views import Job, JobPage, Name, Parent, Resource, ResourcePage, State
from betatron.options import matching
from betatron.store.database import Sql
from betatron.store.filters import COMPARE, Searched, holds, job_shows, metric_name
from betatron.store.labels import labels_of, owners_with
from betatron.store.resources import RESOURCE_TITLE, RESOURCES, TITLE, inputs_of
from betatron.store.tables import FileRow, InputRow, JobRow, MetricRow, ResourceRow, StepRow, first_id_at

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_CONDITION = rf"^([^<>= ]+) *(<=|>=|<|>|=) *({_NUMBER})$"
_Metric = Annotated[
    str, StringConstraints(max_length=300), matching(_CONDITION, "give a comparison, as median_tune>0.28")
]
_JOB_ORDERS: dict[str, Any] = {
    "created": None,
    "name": JobRow.name,
    "title": func.lower(TITLE, type_=Text),
    "kind": JobRow.kind,
    "state": JobRow.state,
    "duration": func.coalesce(JobRow.finished_at - JobRow.started_at, 0.0),
}
KIND_OR_UPLOAD = func.coalesce(JobRow.kind, "upload")
_RESOURCE_ORDERS: dict[str, Any] = {
    "created": None,
    "title": func.lower(RESOURCE_TITLE, type_=Text),
    "kind": KIND_OR_UPLOAD,
    "size": cast(ResourceRow.size, Double),
}


class JobQuery(PageQuery, LabelQuery):
    kind: Name | None = None
    state: list[State] = Field([], max_length=5, description="Any of these.")
    name: Name | None = None
    search: Name | None = Field(None, description="A part of the title, in any letter case, or a whole id.")
    input: Name | None = Field(None, description="The id of a resource that the job reads.")
    metric: list[_Metric] = Field(
        [], max_length=10, description="A condition on a number in the summary, such as `median_tune>0.28`."
    )
    sort: Name = Field(
        "-created", description=f"{', '.join(_JOB_ORDERS)} or a metric; with `-` in front, highest first."
    )


class ResourceQuery(PageQuery, SearchQuery):
    name: Name | None = None
    sort: Literal["created", "-created", "title", "-title", "kind", "-kind", "size", "-size"] = "-created"


def find_jobs(session: Session, query: JobQuery) -> JobPage:
    by, descending = query.sort.removeprefix("-"), query.sort.startswith("-")
    chosen: Select[*tuple[Any, ...]] = select(JobRow).where(*_filters(query))
    if by in _JOB_ORDERS:
        order = Order(JobRow.id, _JOB_ORDERS[by], descending)
        chosen = chosen.where(JobRow.name.is_not(None)) if by == "name" else chosen
    elif by in Job.model_fields:
        raise InputError(f"sort: give {', '.join(_JOB_ORDERS)} or a metric, not {by!r}")
    else:
        order = Order(MetricRow.job_id, MetricRow.value, descending)
        chosen = chosen.join(MetricRow).where(MetricRow.name == metric_name(by))
    rows, next_cursor = order.page(session, chosen, query)
    return JobPage(items=described(session, [row[0] for row in rows]), next_cursor=next_cursor)


def find_resources(sql: Sql, type: str, query: ResourceQuery) -> ResourcePage:
    chosen = RESOURCES.where(ResourceRow.type == type, *resource_filters(query.q))
    if query.name:
        chosen = chosen.where(ResourceRow.name == query.name)
    order = Order(ResourceRow.id, _RESOURCE_ORDERS[query.sort.removeprefix("-")], query.sort.startswith("-"))
    rows, next_cursor = order.page(sql, chosen, query)
    return ResourcePage(items=described_resources(sql, rows), next_cursor=next_cursor)


def resource_filters(search: str | None) -> list[ColumnElement[bool]]:
    """For `RESOURCES`. A word may also be in the path of one of its files."""

    def shows(word: str) -> ColumnElement[bool]:
        has_file = exists().where(FileRow.owner_id == ResourceRow.id, holds(word, FileRow.path))
        return holds(word, ResourceRow.name, JobRow.title) | has_file

    return Searched(ResourceRow.id, shows, labels={"name": ResourceRow.name}).matching(search)


def described_resources(sql: Sql, rows: Sequence[Any]) -> list[Resource]:
    """From rows of `RESOURCES`."""
    found = [Resource.model_validate(row) for row in rows]
    labels = labels_of(sql, [resource.id for resource in found])
    for resource in found:
        resource.tags, resource.labels = labels[resource.id]
    return found


def described(session: Session, rows: Sequence[JobRow]) -> list[Job]:
    jobs = {row.id: Job.model_validate(row) for row in rows}
    labels, inputs = labels_of(session, list(jobs)), inputs_of(session, list(jobs))
    for job in jobs.values():
        job.title = job.name or job.title
        job.tags, job.labels = labels[job.id]
        job.inputs = [Parent.model_validate(parent) for parent in inputs[job.id]]
        job.progress = job.steps_done / job.steps_total
    if running := [job.id for job in jobs.values() if job.state == "running"]:
        steps = select(StepRow.job_id, StepRow.progress, StepRow.message).filter_by(state="running")
        for job_id, progress, message in session.execute(steps.where(StepRow.job_id.in_(running))):
            job = jobs[job_id]
            job.progress = min(1.0, job.progress + progress / job.steps_total)
            job.message = job.message or message or ""
    return list(jobs.values())


def _filters(query: JobQuery) -> list[ColumnElement[bool]]:
    found = _id_range(JobRow.id, query) + Searched(JobRow.id, job_shows).matching(query.q)
    found += [getattr(JobRow, name) == value for name in ("kind", "name") if (value := getattr(query, name))]
    if query.state:
        found.append(JobRow.state.in_(query.state))
    if query.search:
        found.append(holds(query.search, TITLE) | (JobRow.id == query.search))
    having = list(owners_with(query.tag, query.label).values())
    if query.input:
        having.append(select(InputRow.job_id).filter_by(resource_id=query.input))
    for condition in query.metric:
        name, sign, number = re.findall(_CONDITION, condition)[0]
        compared = COMPARE[sign](MetricRow.value, float(number))
        having.append(select(MetricRow.job_id).where(MetricRow.name == name, compared).correlate(None))
    # A planner carries equalities across a join, but not ranges.
    return found + [JobRow.id.in_(ids.where(*_id_range(ids.selected_columns[0], query))) for ids in having]


def _id_range(column: Any, query: JobQuery) -> list[ColumnElement[bool]]:
    """Ids sort by time, so times and the cursor are all bounds on the id."""
    bounds = []
    if query.since:
        bounds.append(column >= first_id_at(query.since.timestamp()))
    if query.until:
        bounds.append(column < first_id_at(query.until.timestamp()))
    if query.cursor and query.sort in ("created", "-created"):
        bounds.append(column > query.cursor if query.sort == "created" else column < query.cursor)
    return bounds
