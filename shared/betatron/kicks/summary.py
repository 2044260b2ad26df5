"""What `summary.json` holds for a job of kicks."""

from typing import Literal

from pydantic import BaseModel, Field

Plane = Literal["x", "y"]
PLANES: tuple[Plane, Plane] = ("x", "y")


class Motion(BaseModel):
    """One plane's oscillation in one kick, from all BPMs together."""

    tune: float = Field(description="Of the drive, if there is one. Without a model it is below 0.5.")
    sigma: float
    driven: bool
    natural_tune: float | None = Field(None, description="Beside a drive, if its line is visible.")
    natural_sigma: float | None = None
    amplitude: float = Field(description="At the median BPM, on the flat top or just after the kick.")
    damping_turns: float | None = Field(None, description="In which a free oscillation falls to 1/e.")


class FaultyBpm(BaseModel):
    name: str
    plane: Plane
    reason: str
    repaired: bool = Field(description="If not, it is left out.")
    kicks: int = Field(1, description="In how many kicks.")


class PlaneTune(BaseModel):
    plane: Plane
    kicks: int = Field(description="That oscillate in this plane; with a model, those on momentum.")
    tune: float = Field(description="Their mean. It is the drive's, if there is one.")
    sigma: float = Field(description="Of that mean: from the kicks' error bars or, if larger, their scatter.")
    driven: bool
    natural_tune: float | None
    bpms: int = Field(description="That were used.")
    exciter: str | None = None
    phase_beating: float | None = Field(None, description="Robust rms of advance minus model's, in 2π.")
    phase_error: float | None = Field(None, description="The median error bar of an advance, in 2π.")


class Slope(BaseModel):
    plane: Plane
    against: str = Field(description="dp/p, or twice an action in m.")
    value: float
    sigma: float


class KicksSummary(BaseModel):
    version: int = 1
    kicks: int = Field(description="Each bunch of each file is one.")
    unit: str = Field(description="In which the files' positions were taken to be.")
    planes: list[PlaneTune]
    coupling: float | None = Field(None, description="The closest tune approach |C⁻|, to first order.")
    chromaticity: list[Slope] = []
    detuning: list[Slope] = Field([], description="Of free motion, in 1/m.")
    faulty_bpms: list[FaultyBpm]
    warnings: list[str]
