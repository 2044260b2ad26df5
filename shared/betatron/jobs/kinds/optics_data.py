"""Lattices, and the datasets simulated from them."""

from math import ceil
from typing import Annotated, Self

from pydantic import Field, model_validator

from betatron.jobs.kind import Input, Kind, Params, Stage
from betatron.optics.lattice.manifest import LatticeManifest
from betatron.optics.lattice.recipe import BUILT_IN
from betatron.optics.simulation.error_model import BUILT_IN_ERROR_MODELS
from betatron.optics.simulation.manifest import DEFAULT_ERROR_MODEL, SHARD_SIZES, DatasetManifest, EngineName

MAX_SHARDS = 9000

ERROR_MODELS = Input((DEFAULT_ERROR_MODEL, *BUILT_IN_ERROR_MODELS))
Models = Annotated[
    list[str],
    Input(tuple(BUILT_IN)),
    Field(
        min_length=1,
        max_length=2,
        description=f"A lattice ({', '.join(BUILT_IN)}, a folder with lattice.toml, or a MAD-X file); "
        "or a twiss table or omc3 model folder for each beam.",
    ),
]
Seed = Annotated[int, Field(ge=0, lt=2**63, description="The same seed gives the same result.")]


class RegisterLatticeParams(Params):
    """Store a lattice with its nominal optics, so that other jobs open it at once, by name on a server."""

    model: Models
    files: Annotated[str | None, Input()] = Field(
        None, description="A folder with a built-in lattice's published files, in place of their download."
    )


class SimulateOpticsParams(Params):
    """Simulate machines with random magnet errors, and the optics measured on them, to train models on."""

    model: Models
    samples: int = Field(ge=1, le=10_000_000, description="How many stable machines.")
    seed: Seed = 0
    errors: Annotated[str, ERROR_MODELS] = Field(
        DEFAULT_ERROR_MODEL,
        description=f"An error model: a TOML file, or {', '.join(BUILT_IN_ERROR_MODELS)}. "
        "The default is the paper's for the LHC, and the fit's priors for other rings.",
    )
    engine: EngineName = Field("fast", description="MAD-X also follows orbit bumps, offsets and coupling.")

    @property
    def steps(self) -> int:
        """The check against MAD-X, and then the shards."""
        return self.checks + ceil(self.samples / SHARD_SIZES[self.engine])

    @property
    def checks(self) -> int:
        return int(self.engine == "fast")

    @model_validator(mode="after")
    def _fits_in_a_job(self) -> Self:
        if self.samples > (most := MAX_SHARDS * SHARD_SIZES[self.engine]):
            raise ValueError(f"the {self.engine} engine makes at most {most} samples a job")
        return self


REGISTER_LATTICE = Kind(
    "register.lattice",
    RegisterLatticeParams,
    LatticeManifest,
    lambda _: [Stage("register", "madx", "betatron.simulation.optics:register")],
    example="--model example/lattice --out my-lattice",
    product="lattice",
)

SIMULATE_OPTICS = Kind(
    "simulate.optics",
    SimulateOpticsParams,
    DatasetManifest,
    lambda params: [
        Stage("prepare", "madx", "betatron.simulation.optics:prepare"),
        Stage("simulate", "madx", "betatron.simulation.optics:simulate", params.steps, True),
        Stage("describe", "madx", "betatron.simulation.optics:describe"),
    ],
    example="--model collider --samples 4000 --out machines",
    product="dataset",
)
