"""How datasets and models of spectra describe themselves, and what a comparison finds."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from betatron.manifest import Manifest
from betatron.tune.options import LevelScale


class SpectraManifest(Manifest):
    format: Literal["spectra-dataset"] = "spectra-dataset"
    samples: int
    shards: int
    scale: LevelScale
    settings: dict[str, Any] = Field(description="The options of the job that made it.")


class BeamManifest(Manifest):
    format: Literal["beam-dataset"] = "beam-dataset"
    recordings: list[str] = Field(description="Turn-by-turn files. Each has its true tune in a .csv.")
    window: tuple[float, float] = Field(description="A window that holds the tune throughout.")
    settings: dict[str, Any] = Field(description="The options of the job that made it.")


class TrainingSource(BaseModel):
    """Something that a model was made from."""

    role: Literal["dataset", "recording"]
    name: str
    digest: str = Field(description="SHA-256 of the spectra that were taken from it.")
    settings: dict[str, Any] = {}


class Dropped(BaseModel):
    refiner: int
    reason: Literal["collapsed", "moved the peak"]


class RefinerEnsemble(BaseModel):
    """The refiners behind a model. Differences are rms, between outputs for the same input, which spans 1."""

    kept: int
    dropped: list[Dropped]
    change: float = Field(description="Between a refiner's output and its input.")
    difference_same_start: float | None = Field(description="Between refiners that share a start.")
    difference_other_start: float | None = Field(description="Between refiners that don't.")


class NetworkManifest(Manifest):
    format: Literal["tune-model"] = "tune-model"
    label: str = Field(description="What tables and figures call it.")
    architecture: str
    parameters: int
    scale: LevelScale = Field(description="The scale of the spectra that it was trained on.")
    scores: dict[str, float] = Field(
        description="Rms, in bins: the error on held-out training data, and the distance from each baseline."
    )
    ensemble: RefinerEnsemble | None = None
    lineage: list[TrainingSource]
    settings: dict[str, Any] = Field(description="The options of the job that trained it.")


class MethodScore(BaseModel):
    """Errors are in bins of 1/2048 in tune, and are known only where the true tune is."""

    method: str
    answered: float = Field(description="Share of the spectra for which it gave a tune.")
    rms: float | None = None
    bias: float | None = None
    beyond_3_bins: float | None = Field(None, description="Share of its answers that are further off.")
    fast: float | None = Field(None, description="Rms of Equation 7's fast measure.")
    slow: float | None = None
    feedback_off: float | None = Field(None, description="Share of the time that a measure is past 0.005.")


class ComparisonSummary(BaseModel):
    data: str
    spectra: int
    stability_unit: str | None
    scores: list[MethodScore]
