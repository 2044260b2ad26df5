"""What `summary.json` holds for a study and for an evaluation."""

from pydantic import BaseModel, Field

from betatron.optics.learning.manifest import Score


class PaperFigure(BaseModel):
    quantity: str
    paper: float | None
    ours: list[float | None] = Field(description="For each error model.")


class StudySummary(BaseModel):
    samples: int
    error_models: list[str]
    table: list[PaperFigure]


class EvaluationSummary(BaseModel):
    samples: int
    scores: list[Score]
