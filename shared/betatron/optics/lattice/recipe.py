"""`lattice.toml`: how to turn a folder of MAD-X files into one or two beams."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StringConstraints, model_validator

from betatron.errors import reading
from betatron.options import matching

RECIPE_FILE = "lattice.toml"
BUILT_IN = {folder.name: folder for folder in sorted(Path(__file__).with_name("built_in").iterdir())}

# These go into MAD-X scripts, so they can't hold anything that ends a statement.
Identifier = Annotated[
    str, StringConstraints(max_length=48), matching(r"^[A-Za-z][A-Za-z0-9_.$]*$", "give a MAD-X name")
]
FileName = Annotated[
    str, matching(r"^\w[\w. +-]*(/\w[\w. +-]*)*$", "give a plain path inside the lattice's folder")
]


class BeamRecipe(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sequence: Identifier
    bv: Literal[1, -1] | None = Field(None, description="The direction; else that of the files' own beam.")
    start: Identifier | None = Field(None, description="The element that the ring is cycled to.")
    tunes: tuple[FiniteFloat, FiniteFloat] | None = Field(None, description="Full tunes to match to.")
    tune_knobs: tuple[Identifier, Identifier] | None = None

    @model_validator(mode="after")
    def _tunes_have_knobs(self) -> Self:
        if self.tunes and not self.tune_knobs:
            raise ValueError("tunes need the tune_knobs to match them with")
        return self


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid")

    files: list[FileName] = Field(min_length=1, description="Called in this order.")
    particle: Identifier = "proton"
    energy: FiniteFloat | None = Field(None, gt=0, description="Total, in GeV; else the files' own beam.")
    settings: dict[Identifier, FiniteFloat] = Field({}, description="Variables set after the files.")
    beams: list[BeamRecipe] = Field(
        [], max_length=2, description="By default, the sequences that the files use."
    )

    @model_validator(mode="after")
    def _own_beams_have_energy(self) -> Self:
        if self.energy is None and any(beam.bv == -1 for beam in self.beams):
            raise ValueError("bv = -1 needs an energy; without one, the files' own beam statements count")
        return self


def read_recipe(folder: Path) -> Recipe:
    path = folder / RECIPE_FILE
    with reading(path, "a lattice recipe"):
        return Recipe.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
