"""What `summary.json` holds for a tune job."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, Field

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["ok", "no_peak", "uncertain", "gap"]
TABLES = ("tune.csv", "tune2.csv")  # One for each channel.


class Candidate(BaseModel):
    """A peak in the window that isn't a mains harmonic."""

    tune: float
    half_width: float = Field(description="At half power, in tune units.")
    height_db: float = Field(description="Above the floor.")


class FittedLine(BaseModel):
    """A line of a kick or a drive, fitted to all the turns in which it shows."""

    role: Literal["tune", "natural tune", "other"] = Field(
        description="The reported tune, the free oscillation beside a drive, or any other line."
    )
    tune: float = Field(description="Its mean, if it moves.")
    sigma: float
    amplitude: float = Field(description="At its highest, in the record's unit.")
    amplitude_sigma: float
    phase: float = Field(description="Of the cosine at `first_turn`, in units of 2π.")
    damping_turns: float | None = Field(description="In which it falls to 1/e, if it is seen to fade.")
    damping_turns_sigma: float | None
    synchrotron_tune: float | None = Field(description="At which it recoheres, if it is seen to.")
    first_turn: int = Field(description="Of the kick, or of the fit. Rows of turns count as if end to end.")
    turns: int = Field(description="That were fitted.")


class FileSummary(BaseModel):
    """One channel of one of several files. The figures are those of its last frame with a tune."""

    number: int = Field(description="In the column `file` of the tables.")
    file: str
    channel: str
    start_time: float | None
    method: str
    frames_ok: int
    tune: float | None
    sigma: float | None
    amplitude: float | None
    damping_turns: float | None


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
    amplitude: float | None = Field(None, description="Of the last kick or drive, as in `lines`.")
    damping_turns: float | None = Field(None, description="The same.")
    natural_tune: float | None = Field(None, description="Beside the last drive, if its line is seen.")
    statuses: dict[Status, int]
    candidates: list[Candidate] = Field(description="The peaks in the last frames, the highest first.")
    lines: list[FittedLine] = Field([], description="Of each kick or drive, its tune first.")

    @staticmethod
    def counts(table: "pd.DataFrame") -> dict[str, Any]:
        """The fields that follow from a channel's table."""
        tunes, sigmas = table["tune"].dropna(), table["sigma"].dropna()
        return {
            "frames": len(table),
            "frames_ok": len(tunes),
            "last_tune": tunes.iloc[-1] if len(tunes) else None,
            "median_tune": tunes.median() if len(tunes) else None,
            "median_sigma": sigmas.median() if len(sigmas) else None,
            "statuses": table["status"].value_counts().to_dict(),
        }


class TuneSummary(BaseModel):
    """The figures beside `channels` are those of the first."""

    file: str
    method: str = Field(description="What gave the answers: tracker, harmonics, both, a baseline or a model.")
    smoothed: bool
    frames: int
    frames_ok: int
    last_tune: float | None
    median_tune: float | None
    tune_distance: float | None = Field(None, description="The median of |H − V|, if both planes were given.")
    channels: list[ChannelSummary]
    files: list[FileSummary] = Field([], description="If several were given.")

    @classmethod
    def of(
        cls,
        file: str,
        method: str,
        smoothed: bool,
        channels: list[ChannelSummary],
        tables: "list[pd.DataFrame]",
    ) -> Self:
        first = channels[0].model_dump(include={"frames", "frames_ok", "last_tune", "median_tune"})
        if {channel.plane for channel in channels} == {"H", "V"}:
            distances = (tables[0]["tune"] - tables[1]["tune"]).abs().dropna()
            first["tune_distance"] = distances.median() if len(distances) else None
        return cls(file=file, method=method, smoothed=smoothed, channels=channels, **first)
