"""How a recording is to be read and analysed. The library, the command and the API share these."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

LHC_REVOLUTION_FREQUENCY = 11245.55  # Hz
METHODS = ("tracker", "bq", "wma15", "wma30", "gp70")


class TuneOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    window: tuple[float, float] | None = Field(
        None, description="Lowest and highest fractional tune to consider, between 0 and 0.5."
    )
    channel: str | None = Field(None, description="HDF5 dataset path, or text column by name or number.")
    method: str = Field("tracker", description=f"One of {', '.join(METHODS)}.")
    content: Literal["turns", "spectra"] | None = Field(
        None, description="What the file holds, where that can't be told from the data."
    )
    frev: float = Field(LHC_REVOLUTION_FREQUENCY, gt=0, description="Revolution frequency, in Hz.")
    mains: float = Field(50.0, ge=0, description="Mains frequency, in Hz; 0 for none.")
    frame_turns: int = Field(2048, ge=64, le=1 << 20, description="Turns in a frame.")
    step_turns: int = Field(1800, ge=1, description="Turns from one frame to the next.")

    @model_validator(mode="after")
    def _window_is_a_tune_range(self) -> Self:
        if self.window and not 0 <= self.window[0] < self.window[1] <= 0.5:
            raise ValueError("the window must be two fractional tunes, with 0 <= low < high <= 0.5")
        return self
