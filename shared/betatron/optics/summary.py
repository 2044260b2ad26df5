"""What `summary.json` holds for a magnet job."""

from pydantic import BaseModel, Field


class PlaneSummary(BaseModel):
    beam: int = Field(description="1 or 2, in the order of the models.")
    plane: str
    pairs: int = Field(description="Measured phase advances used.")
    residual_before: float = Field(description="Robust rms of measured minus nominal advance, in 2π.")
    residual_after: float = Field(description="The same against the fitted model.")
    beta_beating: float = Field(description="rms of the fitted relative beta-beating at the BPMs.")


class MagnetsSummary(BaseModel):
    method: str
    magnets: int
    iterations: int
    planes: list[PlaneSummary]
