"""What `summary.json` holds about the correction's circuits."""

from pydantic import BaseModel, Field


class CorrectionSummary(BaseModel):
    name: str = Field(
        description="main, in changeparameters_iter.tfs; local, in local.tfs; or unrestricted, which "
        "ignores `region` and `max_circuits`, and is computed only for comparison."
    )
    circuits: int
    beta_beating: float = Field(description="What it leaves, to compare with `beta_beating_corrected`.")
    tune_shift: float = Field(description="The largest, over planes and beams.")
