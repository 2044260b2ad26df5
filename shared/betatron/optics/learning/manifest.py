"""What `summary.json` holds for a trained optics model, and for the optics that it rebuilds."""

from typing import Literal

from pydantic import BaseModel, Field

from betatron.manifest import Manifest
from betatron.optics.simulation.manifest import DatasetManifest

FeatureSet = Literal["all", "phases"]

TargetSet = Literal["magnets", "beta", "dispersion"]


class Score(BaseModel):
    """How well a group of values is predicted, on samples that the model hasn't seen."""

    group: str
    size: int
    r2: float = Field(description="Explained variance.")
    mae: float
    bias: float = Field(description="Slope of true minus predicted against true.")
    rms_true: float
    rms_predicted: float
    rms_residual: float


class ModelManifest(Manifest):
    format: str = "optics-model"
    method: Literal["ridge", "autoencoder"]
    predicts: TargetSet | Literal["phases"]
    features: int
    training_samples: int
    test_samples: int
    scores: list[Score]
    settings: dict[str, float | str]
    dataset: DatasetManifest = Field(description="What it was trained on.")


class RebuiltSummary(BaseModel):
    predicts: str
    values: int
