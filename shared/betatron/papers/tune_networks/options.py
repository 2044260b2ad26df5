"""The options of the paper's jobs. The library, the command and the API share these."""

from copy import copy
from math import isclose
from typing import Any, Literal

from pydantic import Field

from betatron.options import Options
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY, LHC_WINDOW, Content, Scale, TuneOptions, Window

Architecture = Literal["ml0", "ml1", "ml2", "ml3", "ml4", "ml5", "ml6", "ml7"]

SHARD_SAMPLES = 40_000
MAX_SAMPLES = 4_000_000


class Seeded(Options):
    seed: int = Field(0, ge=0, description="The same seed gives the same result, on any number of workers.")


class SpectraOptions(Seeded):
    simulator: Literal["second-order", "beam"] = Field(
        "second-order", description="The paper's Equation 1 (linear), or random time-domain fills (dB)."
    )
    samples: int = Field(640_000, ge=100, le=MAX_SAMPLES, description="Spectra, of 100 bins each.")
    harmonics: bool = Field(True, description="Add the 50 Hz harmonics.")
    noise: float = Field(0.04, ge=0, le=1, description="Equation 1's sigma, relative to the peak.")
    smooth_all: bool = Field(False, description="Filter all of Equation 1, and not only the harmonics.")

    @property
    def shards(self) -> int:
        return -(-self.samples // SHARD_SAMPLES)


class BeamOptions(Seeded):
    scenario: str = Field("fill", description="`fill` for random fills, or a named case such as `steady`.")
    fills: int = Field(1, ge=1, le=1000, description="Recordings to make.")
    frames: int = Field(2000, ge=1, le=100_000, description="Length of each, in frames of 1800 turns.")


def _like_tune(name: str) -> Any:
    """The option of that name that `betatron tune` has, with its default, limits and help."""
    return copy(TuneOptions.model_fields[name])


class RecordingOptions(Seeded):
    """How to read the recordings."""

    window: Window = Field(LHC_WINDOW, description="Lowest and highest fractional tune to consider.")
    channel: str | None = Field(None, description="Which channel of the recordings, if they have several.")
    content: Content | None = _like_tune("content")
    scale: Scale | None = _like_tune("scale")
    frev: float | None = _like_tune("frev")
    mains: float = _like_tune("mains")
    step_turns: int | None = _like_tune("step_turns")

    def for_reader(self, window: tuple[float, float]) -> TuneOptions:
        shared = set(RecordingOptions.model_fields) & set(TuneOptions.model_fields)
        return TuneOptions(**self.model_dump(include=shared) | {"window": window})


class TrainingOptions(RecordingOptions):
    architecture: Architecture = Field("ml1", description="ML#0 to ML#7, of the paper's Tables 1 and 2.")
    recipe: Literal["best", "paper"] = Field(
        "best", description="best: Adam and a Huber loss, batches of 128. paper: SGD 0.01, batches of 32."
    )
    batches: int = Field(20_000, ge=1, le=10_000_000, description="Batches to train on.")
    title: str | None = Field(None, max_length=60, description="What tables and figures call the model.")


class RefiningOptions(TrainingOptions):
    refiners: int = Field(500, ge=1, le=4000, description="SimGANs to train.")
    starts: int = Field(
        8, ge=0, le=4000, description="SimGANs trained first, that the refiners start from; 0 for none."
    )
    start_steps: int = Field(1500, ge=1, le=1_000_000, description="Steps of a SimGAN from random weights.")
    steps: int = Field(50, ge=1, le=1_000_000, description="Further steps of each refiner, with its own λ.")
    samples: int = Field(200_000, ge=100, le=MAX_SAMPLES, description="Refined spectra, over all refiners.")
    harmonics: bool = Field(
        True, description="Add the LHC's comb before refining, if it is the ring's. The paper doesn't."
    )
    symmetric: bool = Field(
        True, description="Keep refiners mirror-symmetric, so they can't push the peak. The paper doesn't."
    )
    eta: float = Field(5.0, gt=0, description="Equation 6: the cost of a dip, relative to a spike.")

    @property
    def shared_starts(self) -> int:
        return min(self.starts, self.refiners)

    @property
    def adds_harmonics(self) -> bool:
        """The simulator draws the LHC's comb, which a refiner for any other spacing would have to undo."""
        spacing = self.mains / (self.frev or LHC_REVOLUTION_FREQUENCY)
        return self.harmonics and isclose(spacing, 50 / LHC_REVOLUTION_FREQUENCY, rel_tol=0.01)


class ComparisonOptions(RecordingOptions):
    samples: int = Field(5000, ge=100, le=200_000, description="Simulated spectra, without recordings.")
    stability_unit: Literal["window", "tune"] = Field(
        "window", description="Whether Equation 7 counts fractions of a 100-bin window, or tune units."
    )
