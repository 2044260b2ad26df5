"""What `summary.json` holds for a tune job."""

from typing import Literal

from pydantic import BaseModel, Field

Status = Literal["ok", "no_peak", "uncertain", "gap"]
TABLES = ("tune.csv", "tune2.csv")  # One for each channel.


class Candidate(BaseModel):
    """A peak in the window that isn't a mains harmonic."""

    tune: float
    half_width: float = Field(description="At half power, in tune units.")
    height_db: float = Field(description="Above the floor.")


class ChannelSummary(BaseModel):
    channel: str
    table: str = Field(description="The file with this channel's tunes.")
    plane: Literal["H", "V"] | None = Field(description="As far as the channel's name says.")
    beam: int | None = Field(description="As far as the channel's name says.")
    read_as: str = Field(description="What the numbers were taken for.")
    start_time: float | None = Field(description="When `time` is 0, in seconds since 1970, if the file says.")
    window: tuple[float, float]
    frames: int
    frames_ok: int = Field(description="Frames that have a tune.")
    last_tune: float | None = Field(description="Of the last frame that has a tune.")
    median_tune: float | None
    median_sigma: float | None
    statuses: dict[Status, int]
    candidates: list[Candidate] = Field(description="The peaks in the last frames, the highest first.")


class TuneSummary(BaseModel):
    """The figures beside `channels` are those of the first."""

    file: str
    method: str
    smoothed: bool
    frames: int
    frames_ok: int
    last_tune: float | None
    median_tune: float | None
    channels: list[ChannelSummary]
