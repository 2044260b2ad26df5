"""How a recording is to be read and analysed. The library, the command and the API share these."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    field_validator,
    model_validator,
)

from betatron.options import Options
from betatron.recordings.limits import MIN_TURNS

LHC_REVOLUTION_FREQUENCY = 11245.55  # Hz
LHC_FIXED_LINES = (2000.0, 3190.0, 4000.0)  # Hz
FRAME_TURNS, STEP_TURNS = 2048, 1800  # The LHC's frames, at 6.25 Hz.
# 100 bins of such a frame, around the horizontal tune at injection.
LHC_WINDOW = (0.2595, 0.3083)
BASELINES = ("bq", "wma15", "wma30", "gp70")
# "auto" lets the record choose between the other two.
OWN_METHODS = ("auto", "tracker", "harmonics")
METHODS = (*OWN_METHODS, *BASELINES)
# Nearer to 0 or 0.5, the orbit's drift, vibrations and the pickup's own filter make peaks.
WHOLE_RANGE = (0.08, 0.49)

LOWEST_LINE = 0.008  # Below it lie the orbit's own motion and the first harmonics of the mains.

MAX_TURNS = 1 << 20

Content = Literal["turns", "spectra"]
Scale = Literal["amplitude", "power", "db"]  # Of the spectra in a file.
LevelScale = Literal["db", "linear"]  # Of those that a baseline or a network is given.


def line_range(is_complex: bool) -> tuple[float, float]:
    """Where a kick or a drive is looked for without a window. Such a line can be told from a vibration."""
    return LOWEST_LINE, 1 - LOWEST_LINE if is_complex else 0.5


def _is_a_tune_range(window: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= window[0] < window[1] <= 1:
        raise ValueError("must be two fractional tunes, with 0 <= low < high <= 1")
    if window[0] < 0.5 < window[1]:
        raise ValueError("must lie on one side of 0.5, since a pickup can't tell a tune q from 1 − q")
    return window


def _is_below_half(window: tuple[float, float]) -> tuple[float, float]:
    if window[1] > 0.5:
        raise ValueError(
            f"must lie below 0.5; this tune is seen from {1 - window[1]:.4g} to {1 - window[0]:.4g}"
        )
    return window


AnyWindow = Annotated[tuple[float, float], AfterValidator(_is_a_tune_range)]
Window = Annotated[AnyWindow, AfterValidator(_is_below_half)]


class TrackingOptions(Options):
    """What files and live streams have in common."""

    window: AnyWindow | None = Field(
        None,
        description="Lowest and highest fractional tune to consider. Default: {} to {}.".format(*WHOLE_RANGE),
    )
    content: Content | None = Field(
        None, description="Whether the numbers are turns or spectra, where the data doesn't show it."
    )
    scale: Scale | None = Field(None, description="The scale of spectra, where the data doesn't show it.")
    frev: float = Field(LHC_REVOLUTION_FREQUENCY, ge=1, le=1e10, description="Revolution frequency, in Hz.")
    mains: float = Field(50.0, ge=0, le=1e6, description="Mains frequency, in Hz; 0 for none.")
    step_turns: int | None = Field(
        None,
        ge=1,
        le=1 << 30,
        description="Turns from one frame to the next. Default: 88% of a frame, so 1800 of 2048.",
    )
    ignore: list[Annotated[float, Field(ge=0, le=1e10)]] | None = Field(
        None,
        max_length=100,
        description="Lines that are never the tune, in Hz; 0 for none. Default at the LHC: 2000, 3190, 4000.",
    )

    @model_validator(mode="after")
    def _only_spectra_have_a_scale(self) -> Self:
        if self.scale and self.content == "turns":
            raise ValueError("a scale applies to spectra, not to turns")
        return self

    @property
    def tune_range(self) -> tuple[float, float]:
        """Where a spectrum shows the window: below 0.5."""
        low, high = self.window or WHOLE_RANGE
        return (1 - high, 1 - low) if high > 0.5 else (low, high)

    def step_for(self, frame_turns: int) -> int:
        """The turns from one frame to the next. By default, frames overlap by the same share as the LHC's."""
        return self.step_turns or round(frame_turns * STEP_TURNS / FRAME_TURNS)

    def on_window_side(self, tunes: Any) -> Any:
        """Tunes from a spectrum, mirrored if the window lies above 0.5."""
        return 1 - tunes if self.window and self.window[1] > 0.5 else tunes

    @property
    def ignored_lines(self) -> tuple[float, ...]:
        if self.ignore is not None:
            return tuple(self.ignore)
        return LHC_FIXED_LINES if not self.frev or abs(self.frev - LHC_REVOLUTION_FREQUENCY) < 1 else ()


class StreamOptions(TrackingOptions):
    stability_unit: Literal["tune", "window"] = Field(
        "tune", description="Whether the stability measures count tune units, or fractions of the window."
    )


class TuneOptions(TrackingOptions):
    frev: float | None = Field(  # type: ignore[assignment]
        None,
        ge=1,
        le=1e10,
        description="Revolution frequency, in Hz. Default: the file's, or the LHC's.",
    )
    channel: list[str] | None = Field(
        None,
        max_length=2,
        description="The channel's name, a unique part of it, or H or V. Give it twice for both planes.",
    )
    second_window: AnyWindow | None = Field(None, description="The second channel's window, if it differs.")
    method: str = Field("auto", description=f"One of {', '.join(METHODS)}, or a trained model.")
    smooth: bool = Field(False, description="Let each frame's tune use the later frames too.")
    frame_turns: int = Field(FRAME_TURNS, ge=MIN_TURNS, le=MAX_TURNS, description="Turns in a frame.")
    turns: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]] | None = Field(
        None, description="Use only the turns from the first number up to the second, counting from 0."
    )
    timezone: str = Field("Europe/Zurich", description="Of time stamps that the file gives in local time.")

    @property
    def first_turn(self) -> int:
        return self.turns[0] if self.turns else 0

    @field_validator("channel", mode="before")
    @classmethod
    def _one_or_several(cls, channel: Any) -> Any:
        return [str(channel)] if isinstance(channel, str | int) else channel

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (LookupError, ValueError, OSError):
            raise ValueError("must be a time zone such as Europe/Zurich or UTC") from None
        return name

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.second_window and len(self.channel or ()) < 2:
            raise ValueError("a second window needs a second channel")
        if self.smooth and self.method not in OWN_METHODS:
            raise ValueError("only the tracker can smooth")
        return self
