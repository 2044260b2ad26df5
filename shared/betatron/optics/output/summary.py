"""What `summary.json` holds for a magnet job. Beams are numbered in the order of the measurements."""

from pydantic import BaseModel, Field

from betatron.optics.fit.findings.verdicts import BeamCoupling, BetaStar, Rejection, Suspect
from betatron.optics.output.correction_summary import CorrectionSummary


class BeamFolder(BaseModel):
    beam: int = Field(description="From 1, in the order of the measurements, here and below.")
    folder: str = Field(description="Where its files are.")
    name: str = Field(description="What the machine calls it, if its BPMs' names tell.")
    measurement: str = Field(description="The name of the folder or archive that was given.")
    date: str | None = Field(None, description="Of its first kick, or of its analysis, if its files tell.")
    digest: str | None = Field(
        None, description="Of its phases: it differs where they do, whatever the name."
    )
    tunes: list[float] = Field([], description="Those of the fitted machine.")
    momentum_offset: float = Field(0.0, description="Its Δp/p. All else is on momentum.")
    model: str | None = Field(None, description="The name of the model that was given.")
    model_digest: str | None = Field(None, description="Of its magnets' places and strengths.")
    model_tunes: list[float] = []


class PlaneSummary(BaseModel):
    beam: int = Field(description="From 1, in the order of the measurements.")
    plane: str
    pairs: int = Field(description="Measured phase advances.")
    residual_before: float = Field(description="Robust rms of measured minus nominal advance, in 2π.")
    residual_after: float = Field(description="The same against the fitted model.")
    residual_held_out: float = Field(
        description="The same at BPMs that were hidden from the fit, in ten folds."
    )
    beta_beating: float = Field(
        description="The rms relative beta-beating to expect at the BPMs: the fitted machine's and "
        "`beta_sigma`, in quadrature."
    )
    beta_sigma: float | None = Field(description="rms of the fitted beta's relative error bar there.")
    beta_beating_corrected: float | None = Field(description="The same as `beta_beating`, after correction.")


class MagnetsSummary(BaseModel):
    version: int = 1
    method: str
    magnets: int
    iterations: int | None
    error_scale: float | None = Field(description="The size of the errors found, over the prior's.")
    residual_held_out: float = Field(description="Over all planes and beams, in 2π.")
    beta_beating: float = Field(description="Over all planes and beams.")
    beta_sigma: float | None = Field(None, description="The part of it that no correction can see.")
    beta_beating_corrected: float | None
    correctors: int = Field(description="Circuits in the correction; 0 if there is none.")
    at_limit: list[str] = Field([], description="Those of them that are changed by their whole limit.")
    corrections: list[CorrectionSummary] = []
    beams: list[BeamFolder] = []
    inputs: dict[str, list[str]] = Field({}, description="The names of the other inputs, by option.")
    planes: list[PlaneSummary]
    beta_star: list[BetaStar]
    suspects: list[Suspect]
    c_minus: float | None = Field(None, description="The largest |C⁻| of the beams, if coupling was fitted.")
    coupling: list[BeamCoupling] = []
    roll_suspects: list[Suspect] = []
    rejected: list[Rejection]
    warnings: list[str]
