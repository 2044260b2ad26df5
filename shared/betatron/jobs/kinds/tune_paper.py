from typing import Annotated, Self

from pydantic import Field, model_validator

from betatron.jobs.kind import WORK, Input, Kind, Stage
from betatron.papers.tune_networks.options import (
    BeamOptions,
    ComparisonOptions,
    RefiningOptions,
    SpectraOptions,
    TrainingOptions,
)
from betatron.tune.learning.manifests import BeamManifest, ComparisonSummary, NetworkManifest, SpectraManifest


class SpectraParams(SpectraOptions):
    """Simulate 100-bin spectra with known tunes, to train networks on."""


class BeamParams(BeamOptions):
    """Simulate turn-by-turn recordings of a beam under a 50 Hz comb, with their true tunes."""


class NetworkParams(TrainingOptions):
    """Train one of the tune paper's networks on simulated spectra."""

    dataset: Annotated[str, Input()] = Field(description="What `simulate spectra` wrote.")
    recording: Annotated[str | None, Input()] = Field(
        None, description="A recording on which to follow the loss, against BQ, GP70 and WMA30."
    )


class RefinedParams(RefiningOptions):
    """Train SimGAN refiners on your recordings, then a tune network on what they refine: ML-Refined."""

    recording: Annotated[list[str], Input()] = Field(
        min_length=1, max_length=100, description="Turn-by-turn data or spectra. No true tune is needed."
    )
    keep_dataset: bool = Field(False, description="Keep the refined spectra, as dataset/ in the model.")

    @property
    def dataset_folder(self) -> str:
        return "dataset" if self.keep_dataset else f"{WORK}/dataset"


class ComparisonParams(ComparisonOptions):
    """Compare BQ, WMA15, WMA30, GP70 and trained networks, on the paper's simulator or on recordings."""

    model: Annotated[list[str], Input()] = Field([], max_length=30, description="Trained tune models.")
    recording: Annotated[list[str], Input()] = Field(
        [], max_length=100, description="Turn-by-turn data or spectra. Without any, spectra are simulated."
    )
    truth: Annotated[list[str], Input()] = Field(
        [], max_length=100, description="For each recording, a table of its true tune: time (s), tune."
    )

    @model_validator(mode="after")
    def _a_truth_for_each_recording(self) -> Self:
        if self.truth and len(self.truth) != len(self.recording):
            raise ValueError("give one truth for each recording, or none")
        return self


SPECTRA = Kind(
    "simulate.spectra",
    SpectraParams,
    SpectraManifest,
    lambda params: [
        Stage("simulate", "spectra", "betatron.simulation.spectra:shard", params.shards, threads=True),
        Stage("describe", "spectra", "betatron.simulation.spectra:describe_spectra"),
    ],
    example="--samples 40000 --out spectra",
    product="dataset",
)

BEAM = Kind(
    "simulate.beam",
    BeamParams,
    BeamManifest,
    lambda params: [
        Stage("simulate", "spectra", "betatron.simulation.spectra:fill", params.fills, threads=True),
        Stage("describe", "spectra", "betatron.simulation.spectra:describe_fills"),
    ],
    example="--fills 2 --frames 500 --out fills",
    product="dataset",
)

NETWORK = Kind(
    "train.network",
    NetworkParams,
    NetworkManifest,
    lambda _: [Stage("train", "training", "betatron.training.tune:network")],
    example="--dataset spectra --architecture ml1 --batches 2000 --out ml1",
    product="model",
)

REFINED = Kind(
    "train.refined",
    RefinedParams,
    NetworkManifest,
    lambda params: [
        Stage("read", "spectra", "betatron.simulation.refined:real_windows"),
        Stage("starts", "training", "betatron.training.tune:start", params.shared_starts),
        Stage("refiners", "training", "betatron.training.tune:refiner", params.refiners),
        Stage("dataset", "spectra", "betatron.simulation.refined:dataset"),
        Stage("train", "training", "betatron.training.tune:refined_network"),
    ],
    example="--recording example/ramp.npy --refiners 4 --starts 1 --start-steps 100 --steps 10 "
    "--samples 4000 --batches 500 --out refined",
    product="model",
)

COMPARISON = Kind(
    "evaluate.tune",
    ComparisonParams,
    ComparisonSummary,
    lambda _: [Stage("compare", "evaluation", "betatron.evaluation.tune:compare")],
    example="--recording example/ramp.npy --truth example/ramp_truth.csv --out comparison",
)
