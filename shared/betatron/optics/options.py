"""How magnet errors are to be found and corrected. The library, the command and the API share these."""

from typing import Annotated, Generic, TypeVar

from pydantic import Field, StringConstraints

from betatron.optics.lattice.presets import PRESETS
from betatron.options import Input, Options

# Names a file for the command and the API. In the library it may also be an object.
Given = TypeVar("Given")
Name = Annotated[str, StringConstraints(min_length=1, max_length=200)]
# Of one beam, and in all. The fit's time grows as the cube of the first.
MAX_ROUNDS, MAX_MEASUREMENTS = 8, 16


class FitOptions(Options, Generic[Given]):
    prior: Annotated[Given | str, Input(tuple(PRESETS))] = Field(
        "lhc",
        description=f"The errors to expect: {', '.join(PRESETS)}, an error_deffs.txt or your own table.",
    )
    exciter: list[Annotated[str, Field(max_length=100)]] = Field(
        [],
        max_length=4,
        description="The element that drove the beam, if it isn't found: for each beam, or for x and then y.",
    )
    momentum_offset: list[Annotated[float, Field(gt=-0.05, lt=0.05)]] = Field(
        [],
        max_length=MAX_MEASUREMENTS,
        description="Δp/p of each measurement, if it was off momentum and its files don't say.",
    )


class MagnetOptions(FitOptions[Given], Generic[Given]):
    method: Annotated[Given | str, Input(("fit",))] = Field(
        "fit", description="fit, or a trained ridge model."
    )
    fill: Annotated[Given | str, Input(("regression", "zero"))] = Field(
        "regression", description="How a ridge model fills missing BPMs: regression, zero or an autoencoder."
    )
    kmod: Annotated[list[Given], Input()] = Field(
        [], max_length=16, description="K-modulation results that are not in the measurement's folder."
    )
    applied: Annotated[list[Given], Input()] = Field(
        [], max_length=16, description="Corrections that were in the machine, but are not in the model."
    )
    circuits: Annotated[list[Given], Input()] = Field(
        [], max_length=16, description="The circuits to correct with: omc3's JSON lists, or a table."
    )
    circuit_lists: list[Name] = Field(
        [], max_length=32, description="The lists to take from omc3's JSON, such as MQM_TOP and MQT."
    )
    region: list[Name] = Field(
        [],
        max_length=16,
        description="Correct only with the circuits in FIRST/LAST, two elements, or in IR5.",
    )
    max_circuits: int | None = Field(None, ge=1, le=100, description="Correct with at most so many circuits.")
    hold_tunes: bool = Field(True, description="Keep the measured tunes, which takes two circuits a beam.")
    max_change: float = Field(
        0.01,
        gt=0,
        le=0.5,
        description="A correction's limit, over a magnet's strength or, if larger, a main quadrupole's.",
    )
