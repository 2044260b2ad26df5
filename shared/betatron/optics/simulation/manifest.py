"""What `summary.json` holds for an optics dataset."""

from typing import Literal

from pydantic import BaseModel, Field

from betatron.manifest import Manifest
from betatron.optics.lattice.manifest import BeamSummary
from betatron.optics.simulation.error_model import ErrorModel

EngineName = Literal["fast", "madx"]

# The paper's for the LHC, and the fit's priors for any other ring.
DEFAULT_ERROR_MODEL = "default"

# Samples in a shard: a second of the kernel, or half a minute of MAD-X, for the LHC.
SHARD_SIZES: dict[EngineName, int] = {"fast": 4096, "madx": 32}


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
