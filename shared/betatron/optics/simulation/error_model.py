"""Error models: which errors a simulated machine has, and what is measured on it, with how much noise."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from betatron.errors import reading
from betatron.optics.lattice.patterns import checked_pattern
from betatron.optics.lattice.recipe import Identifier

BUILT_IN_ERROR_MODELS = {
    path.stem: path for path in sorted(Path(__file__).with_name("error_models").glob("*.toml"))
}


# Matched at the start of an element's name, in either case.
Pattern = Annotated[str, Field(max_length=100)]
Size = Annotated[float, Field(ge=0, le=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class FamilyErrors(_Strict):
    """Relative gradient errors of the quadrupoles whose names match."""

    name: Identifier
    pattern: Pattern
    rms: Size
    systematic: Size = Field(0, description="rms of one more error, uniform and common to the family.")


class Effect(_Strict):
    """An error that disturbs the optics, but that models don't learn to predict."""

    kind: Literal["b2", "dx", "dy", "ds", "roll"]
    pattern: Pattern
    rms: Size = Field(description="In m for offsets, in rad for rolls; for b2, relative to the main field.")
    radius: float = Field(0.017, gt=0, description="Reference radius of b2, in m.")
    fixed: bool = Field(False, description="Draw it once, and give every machine the same.")
    fold: bool = Field(False, description="Add sextupole offsets to the nearest quadrupole's rms instead.")

    @model_validator(mode="after")
    def _only_offsets_fold(self) -> Self:
        if self.fold and (self.kind != "dx" or self.fixed):
            raise ValueError("only the random dx of sextupoles can be folded")
        return self


class Measured(_Strict):
    """Where the optics is measured, and its noise."""

    bpms: Pattern = ""
    beta_bpms: Pattern | None = Field(None, description="By default, the BPMs on each side of every IP.")
    phase_noise: Size = Field(1e-3, description="rms in 2π at `reference_beta`; it falls as 1/√β.")
    reference_beta: float | None = Field(None, gt=0, description="In m; by default the BPMs' median.")
    dispersion_noise: Size = Field(1e-3, description="In √m: the scale of a χ² with 4 degrees of freedom.")
    beta_noise: Size = Field(0, description="Relative rms.")


class ErrorModel(_Strict):
    distribution: Literal["uniform", "gaussian"] = "uniform"
    cut: float = Field(3, ge=1, description="Gaussian draws beyond this many sigmas are drawn again.")
    scale: float = Field(1, gt=0, le=100, description="Multiplies every error.")
    families: list[FamilyErrors] = Field([], max_length=100, description="They go before the fit's priors.")
    effects: list[Effect] = Field([], max_length=20)
    knobs: dict[Identifier, float] = Field({}, description="MAD-X variables to set, such as orbit bumps.")
    rematch: bool = Field(True, description="Bring the tunes back to the nominal ones, as operators do.")
    measured: Measured = Measured()


def read_error_model(name: str | Path) -> ErrorModel:
    """A built-in error model, or a TOML file."""
    path = BUILT_IN_ERROR_MODELS.get(str(name), Path(name))
    with reading(path, "an error model"):
        model = ErrorModel.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    patterns = [one.pattern for one in model.families] + [one.pattern for one in model.effects]
    for pattern in (model.measured.bpms, model.measured.beta_bpms or "", *patterns):
        checked_pattern(path, pattern)
    return model
