"""What `summary.json` holds for a lattice, an optics dataset, a trained model and a study."""

from typing import Literal

from pydantic import BaseModel, Field

from betatron.manifest import Manifest
from betatron.optics.simulation.error_model import ErrorModel

EngineName = Literal["fast", "madx"]
FeatureSet = Literal["all", "phases"]
TargetSet = Literal["magnets", "beta", "dispersion"]

# The paper's for the LHC, and the fit's priors for any other ring.
DEFAULT_ERROR_MODEL = "default"
# Samples in a shard: a second of the kernel, or half a minute of MAD-X, for the LHC.
SHARD_SIZES: dict[EngineName, int] = {"fast": 4096, "madx": 32}


class BeamSummary(BaseModel):
    length: float = Field(description="In m.")
    tune_x: float
    tune_y: float
    magnets: int
    bpms: int


class LatticeManifest(Manifest):
    format: str = "lattice"
    has_madx: bool = Field(description="False if it is only twiss tables, which MAD-X can't run.")
    beams: list[BeamSummary]


class MadxGap(BaseModel):
    """The largest difference between the kernel and MAD-X, at any BPM."""

    beam: int
    machines: int
    phase: float = Field(description="Of a phase advance, in 2π.")
    beta: float = Field(description="Of Δβ/β.")
    dispersion: float = Field(description="Of D/√β, in √m.")


class DatasetManifest(Manifest):
    format: str = "optics-dataset"
    samples: int
    features: int
    targets: int
    unstable: int = Field(description="Draws that had no optics or couldn't be rematched, and were replaced.")
    engine: EngineName
    seed: int
    shard_size: int
    madx_gaps: list[MadxGap] = Field(description="Empty for MAD-X's own samples, and for twiss tables.")
    notes: list[str]
    beams: list[BeamSummary]
    error_model: ErrorModel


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


class Comparison(BaseModel):
    quantity: str
    paper: float | None
    ours: list[float | None] = Field(description="For each error model.")


class StudySummary(BaseModel):
    samples: int
    error_models: list[str]
    table: list[Comparison]


class RebuiltSummary(BaseModel):
    predicts: str
    values: int


class EvaluationSummary(BaseModel):
    samples: int
    scores: list[Score]
