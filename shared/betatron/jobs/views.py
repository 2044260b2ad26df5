"""The bodies of the HTTP API's requests and answers. The client imports these, so they stay light."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from betatron.options import matching

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
StepState = Literal["waiting", "queued", "running", "done", "stopped"]
ResourceType = Literal["upload", "dataset", "model", "lattice", "result"]


def _in_utc(moment: datetime) -> datetime:
    if not 1970 < moment.year < 2500:
        raise ValueError("the year must be after 1970 and before 2500")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


LABEL_KEY = r"[A-Za-z][A-Za-z0-9_.-]{0,63}"
Moment = Annotated[datetime, AfterValidator(_in_utc)]
Name = Annotated[
    str,
    StringConstraints(min_length=1, max_length=200),
    matching(r"^[^\x00-\x1f\x7f]*$", "give one line of text, with no control characters"),
]
LabelKey = Annotated[
    str, matching(f"^{LABEL_KEY}$", "a label's name is a letter, and then up to 63 letters, digits, _ . or -")
]
Tags = Annotated[list[Name], Field(max_length=50)]
Labels = Annotated[
    dict[LabelKey, Annotated[Name, BeforeValidator(_number_as_text, json_schema_input_type=Name | float)]],
    Field(max_length=50),
]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Problem(View):
    """The body of every error."""

    message: str
    detail: dict[str, list[str]] = Field({}, description="For each rejected field, why.")


class Submission(Request):
    kind: Name
    params: dict[str, Any]
    name: Name | None = Field(None, description="Later jobs can take this one's product by its name.")
    tags: Tags = []
    labels: Labels = Field({}, description="Such as fill, beam and plane.")
    measured_at: Moment | None = Field(None, description="When the input was measured, for the history.")
    time_limit: float = Field(24 * 3600, gt=0, le=1e8, description="Seconds that any one step may run.")


class Rerun(Request):
    """What is left out stays. But the name, labels and time don't pass to a job on other measured data."""

    params: dict[str, Any] = Field({}, description="Parameters to change.")
    name: Name | None = None
    tags: Tags | None = None
    labels: Labels | None = Field(None, description="These add to the labels that stay.")
    measured_at: Moment | None = None


class JobChange(Request):
    """What is left out stays as it is."""

    name: Name | None = None
    tags: Tags | None = None
    labels: Labels | None = None


class Parent(View):
    id: str
    type: ResourceType
    name: str | None
    sha256: str


class JobInput(View):
    reference: str = Field(description="What to give as the parameter.")
    name: str = Field(description="The upload's or the product's name, and any path inside it.")
    fingerprint: str = Field(description="Equal for equal contents, whatever their name or place.")
    created_at: datetime


class StoredInput(JobInput):
    type: ResourceType
    kind: str | None = Field(description="Of the job that made it.")
    title: str = Field(description="Of the upload or the job.")
    size: int
    tags: list[str]
    labels: dict[str, str]


class JobStage(View):
    name: str
    queue: str
    count: int


class Job(View):
    id: str
    kind: str
    product: ResourceType = Field(description="Where its files are, under the job's id, once it succeeds.")
    name: str | None
    title: str = Field("", description="Its name, or else its kind and its inputs in words.")
    tags: list[str] = []
    labels: dict[str, str] = {}
    params: dict[str, Any] = Field(description="With every default and the seed, and inputs as ids.")
    inputs: list[Parent] = []
    input_details: dict[str, list[JobInput]] = Field(
        {}, description="For each parameter, its stored files or folders. Left empty in a list of jobs."
    )
    state: State
    stages: list[JobStage]
    steps_total: int
    steps_done: int
    progress: float = Field(0, description="From 0 to 1.")
    message: str = Field("", description="What a running step is doing.")
    error: str | None
    summary: dict[str, Any] | None
    versions: dict[str, str] | None = Field(description="On the worker that finished the job.")
    rerun_of: str | None
    submitted_by: str = Field(description="The name of the key.")
    time_limit: float
    measured_at: datetime | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobStep(View):
    stage: str
    index: int
    queue: str
    state: StepState
    attempt: int
    progress: float
    message: str | None
    worker: str | None
    started_at: datetime | None
    finished_at: datetime | None


class LogEntry(View):
    id: int
    time: datetime
    level: str
    message: str


class StoredFile(View):
    path: str
    size: int
    sha256: str


class Resource(View):
    id: str
    type: ResourceType
    name: str | None
    title: str = Field("", description="Its name, or else the title of the job that made it.")
    kind: str | None = Field(None, description="Of that job.")
    tags: list[str] = []
    labels: dict[str, str] = {}
    summary: dict[str, Any] | None
    size: int = Field(description="Bytes.")
    sha256: str = Field(description="Of its only file, or else of its files' list as `sha256sum` writes it.")
    created_at: datetime
    files: list[StoredFile] = Field([], description="Listed when one resource is asked for.")
    parents: list[Parent] = Field([], description="The inputs of the job that made it; listed likewise.")
    used_by: list[str] = Field([], description="The newest 100 jobs that read it; listed likewise.")


class Page(View):
    next_cursor: str | None = Field(description="Gives the next page. Null on the last.")


class JobPage(Page):
    items: list[Job]


class StepPage(Page):
    items: list[JobStep]


class LogPage(Page):
    items: list[LogEntry]


class ResourcePage(Page):
    items: list[Resource]


class StoredInputPage(Page):
    items: list[StoredInput]


class HistorySource(View):
    source: str = Field(description="The id of a job or a stream.")
    name: str | None
    fill: str | None
    beam: str | None
    plane: str | None


class TunePoint(HistorySource):
    time: datetime
    channel: int = Field(description="1, or 2 for a job's second channel.")
    tune: float = Field(description="The mean over `frames` frames.")
    sigma: float | None = Field(description="The mean of their sigmas.")
    low: float
    high: float
    frames: int
    method: str | None = None


class MagnetPoint(HistorySource):
    time: datetime
    magnet: str
    family: str
    error: float = Field(description="Relative gradient error.")
    sigma: float | None
    method: str | None = None
    title: str | None = None
    roll: float | None = Field(None, description="In rad, if the measurement had coupling.")
    roll_sigma: float | None = None


class TuneCurve(HistorySource):
    """The points of one source and channel."""

    origin: Literal["job", "stream"] | None
    title: str | None
    method: str | None
    channel: int
    frames: int
    start: datetime
    end: datetime
    last_tune: float = Field(description="Of its last frame: never a mean.")
    gaps: list[int] = Field(description="Which of its points, counted from 0, follow a time without tunes.")


class TuneHistory(View):
    items: list[TunePoint]
    curves: list[TuneCurve] = Field([], description="Left out with `points=0`.")
    averaged_over: float | None = Field(None, description="Seconds. Null where each point is one frame.")


class MagnetHistory(View):
    items: list[MagnetPoint]


class Worker(View):
    name: str
    service: str
    queues: list[str]
    concurrency: int
    version: str
    started_at: datetime
    running: list[str] = Field([], description="The job of each step that it is running.")


class QueueDepth(View):
    name: str
    queued: int = Field(description="Steps that are ready to run.")
    running: int
    workers: int


class Fleet(View):
    workers: list[Worker]
    queues: list[QueueDepth]


class KeyRequest(Request):
    name: Annotated[
        str, matching(r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$", "give up to 64 letters, digits, _ . @ or -")
    ]
    access: Literal["read", "write"]


class Caller(View):
    name: str
    access: Literal["read", "write", "admin"]


class Key(Caller):
    created_at: datetime
    revoked_at: datetime | None


class NewKey(Key):
    key: str = Field(description="Shown only this once.")


class KeyList(View):
    items: list[Key]
