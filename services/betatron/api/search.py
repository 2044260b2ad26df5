"""Finding jobs, and describing them with their labels, inputs and progress."""

import operator
import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, StringConstraints
from sqlalchemy import ColumnElement, Select, select, tuple_
from sqlalchemy.orm import Session

from betatron.api.queries import LabelQuery, PageQuery, page
from betatron.errors import InputError
from betatron.jobs.views import Job, JobPage, Name, Parent, State
from betatron.store.labels import labels_of, owners_with
from betatron.store.resources import inputs_of
from betatron.store.tables import InputRow, JobRow, MetricRow, StepRow, first_id_at

_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_CONDITION = rf"^([^<>= ]+) *(<=|>=|<|>|=) *({_NUMBER})$"


class JobQuery(PageQuery, LabelQuery):
    kind: Name | None = None
    state: list[State] = Field([], max_length=5, description="Any of these.")
    name: Name | None = None
    search: Name | None = Field(None, description="A part of the name, in any letter case, or a whole id.")
    input: Name | None = Field(None, description="The id of a resource that the job reads.")
    metric: list[Annotated[str, StringConstraints(pattern=_CONDITION, max_length=300)]] = Field(
        [], max_length=10, description="A condition on a number in the summary, such as `median_tune>0.28`."
    )
    sort: Name = Field(
        "-created", description="`created`, `name` or a metric; with `-` in front, highest first."
    )


def find_jobs(session: Session, query: JobQuery) -> JobPage:
    """A cursor is the last job's place in the order, so jobs that come and go don't shift the pages."""
    by, descending = query.sort.removeprefix("-"), query.sort.startswith("-")
    chosen: Select[*tuple[Any, ...]] = select(JobRow).where(*_filters(query))
    order: list[Any] = [JobRow.id]
    if by == "name":
        order = [JobRow.name, JobRow.id]
        chosen = chosen.add_columns(JobRow.name).where(JobRow.name.is_not(None))
    elif by in Job.model_fields:
        raise InputError(f"sort: give created, name or a metric, not {by!r}")
    elif by != "created":
        order = [MetricRow.value, MetricRow.job_id]
        chosen = chosen.add_columns(MetricRow.value).join(MetricRow).where(MetricRow.name == by)
    if query.cursor and by != "created":
        value, _, job_id = query.cursor.rpartition(":")
        if not re.fullmatch(".+" if by == "name" else _NUMBER, value):
            raise InputError("cursor: it doesn't come from a page with this sort")
        beyond = operator.lt if descending else operator.gt
        chosen = chosen.where(beyond(tuple_(*order), (value if by == "name" else float(value), job_id)))
    chosen = chosen.order_by(*(column.desc() if descending else column for column in order))
    rows = session.execute(chosen.limit(query.limit + 1)).all()
    found = page(rows, query.limit, lambda row: ":".join(map(str, (*row[1:], row[0].id))))
    return JobPage(items=described(session, [row[0] for row in found.pop("items")]), **found)


def described(session: Session, rows: Sequence[JobRow]) -> list[Job]:
    jobs = {row.id: Job.model_validate(row) for row in rows}
    labels, inputs = labels_of(session, list(jobs)), inputs_of(session, list(jobs))
    for job in jobs.values():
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
    found = _id_range(JobRow.id, query)
    found += [getattr(JobRow, name) == value for name in ("kind", "name") if (value := getattr(query, name))]
    if query.state:
        found.append(JobRow.state.in_(query.state))
    if query.search:
        found.append(JobRow.name.icontains(query.search, autoescape=True) | (JobRow.id == query.search))
    having = list(owners_with(query.tag, query.label).values())
    if query.input:
        having.append(select(InputRow.job_id).filter_by(resource_id=query.input))
    for condition in query.metric:
        name, sign, number = re.findall(_CONDITION, condition)[0]
        compared = _COMPARE[sign](MetricRow.value, float(number))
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
