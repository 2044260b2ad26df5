"""What `summary.json` holds for a tune job."""

from pydantic import BaseModel, Field


class TuneSummary(BaseModel):
    file: str
    method: str
    window: tuple[float, float]
    frames: int
    frames_ok: int = Field(description="Frames that have a tune.")
    last_tune: float | None = Field(description="The last frame that has a tune.")
    median_tune: float | None
