"""What `summary.json` holds for a job that compares measurements."""

from pydantic import BaseModel, Field

from betatron.optics.fit.findings.verdicts import BeamCoupling, BetaStar, Rejection, Suspect
from betatron.optics.output.summary import BeamFolder


class PlaneChange(BaseModel):
    before: int = Field(description="The measurement's `beam` in `beams`, as is `after`.")
    after: int
    plane: str
    tune: float = Field(description="After minus before, as are all changes.")
    tune_sigma: float
    beta: float = Field(description="rms over the BPMs of the relative change of β / design β.")
    beta_sigma: float = Field(description="rms of its error bars. A change below it can't be seen.")


class ChangesSummary(BaseModel):
    version: int = 1
    changed: bool = Field(description="Whether a magnet or the beating changed, beyond the error bars.")
    beta_change: float = Field(description="Over all planes and beams, as is `beta_sigma`.")
    beta_sigma: float
    suspects: list[Suspect] = Field(description="Magnets and circuits that changed; `error` is by how much.")
    planes: list[PlaneChange]
    beams: list[BeamFolder] = Field(description="The measurements: those before, then those after.")
    inputs: dict[str, list[str]]
    beta_star: list[BetaStar] = Field(description="In each measurement, as is `coupling`.")
    coupling: list[BeamCoupling]
    rejected: list[Rejection]
    warnings: list[str]
