"""The bodies of the streams API, and how a post reaches an inference worker. The client imports this."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from betatron.jobs.views import Labels, Moment, Name, Request, Tags, View
from betatron.recordings.limits import MIN_TURNS
from betatron.tune.options import StreamOptions
from betatron.tune.output.summary import Status

# Redis keys: the posts that wait, where each one's reply goes, and a sign that workers should get ready.
QUEUE, REPLY, WANTED = "betatron:streams:queue", "betatron:streams:reply:", "betatron:streams:wanted"

MAX_FRAMES = 256  # In one post.
MAX_STREAMS = 16  # In one request.
MAX_TURNS = 1 << 16  # In a frame.

Seconds = Annotated[float, Field(gt=1e8, lt=1e10, description="Seconds since 1970.")]


KeepDays = Annotated[
    float | None, Field(gt=0, le=36_500, description="Older frames are deleted. Null keeps them all.")
]


class StreamRequest(Request):
    name: Name | None = None
    tags: Tags = Field([])
    labels: Labels = Field({}, description="Such as fill, beam and plane.")
    options: StreamOptions = StreamOptions()
    keep_days: KeepDays = None


class StreamChange(Request):
    keep_days: KeepDays


class Trim(Request):
    """Which frames to delete. Give one of the two."""

    older_than_days: float | None = Field(None, ge=0, le=36_500)
    before: Moment | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if (self.older_than_days is None) == (self.before is None):
            raise ValueError("give either older_than_days or before")
        return self


class Frames(Request):
    frames: list[Annotated[list[float | None], Field(min_length=MIN_TURNS, max_length=MAX_TURNS)]] = Field(
        min_length=1, max_length=MAX_FRAMES, description="Each the turns of a frame, or a spectrum."
    )
    times: list[Seconds] | None = Field(None, description="Of each frame's centre. Default: now.")

    @model_validator(mode="after")
    def _are_alike(self) -> Self:
        if len(set(map(len, self.frames))) > 1:
            raise ValueError("the frames differ in length")
        if self.times is not None and len(self.times) != len(self.frames):
            raise ValueError("give one time for each frame")
        return self


class StreamFrames(Request):
    streams: dict[Name, Frames] = Field(
        min_length=1, max_length=MAX_STREAMS, description="By the stream's id."
    )


class Answer(View):
    frame: int
    time: float = Field(description="Seconds since 1970.")
    tune: float | None
    sigma: float | None
    status: Status
    fast: float = Field(description="The tune's mean change a frame, over 2 s.")
    slow: float = Field(description="The same over 10 s.")
    stable: bool = Field(description="Whether there is a tune, and both are within the feedback's threshold.")

    @model_validator(mode="after")
    def _stable_needs_a_tune(self) -> Self:
        self.stable &= self.tune is not None  # Earlier releases stored it without one.
        return self


class Answers(View):
    answers: list[Answer]


class StreamAnswers(View):
    streams: dict[str, Answers] = Field(description="By the stream's id, in the order of the request.")


class Stream(View):
    id: str
    name: str | None
    tags: list[str] = Field([])
    labels: dict[str, str] = Field({})
    options: StreamOptions
    state: Literal["open", "closed"]
    frames: int
    created_at: datetime
    keep_days: float | None = None
    last: Answer | None = None
    age: float | None = Field(None, description="Seconds since the last frame came, by the server's clock.")
    stale_after: float = Field(0, description="The age, in seconds, at which frames are overdue.")
    live: bool = Field(False, description="Whether it is open, and its frames aren't overdue.")


class StreamPage(View):
    items: list[Stream]
    next_cursor: str | None


class Post(BaseModel):
    """The first line of a message in the queue. The frames follow, as an array of `dtype`.

    Attributes:
        request: the same for every repetition of one post.
        first_frame: how many frames the stream had when the post came, so that a late copy does nothing.
        received: when that was, in seconds since 1970.
    """

    reply_to: str
    stream_id: str
    request: str
    first_frame: int
    received: float
    frames: int
    dtype: Literal["<f4", "<f8"]
    times: list[float] | None


class Reply(BaseModel):
    """Answers, or an HTTP status and why."""

    answers: list[Answer] = []
    status: int = 200
    message: str = ""
