from typing import Annotated

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Params, Stage
from betatron.optics.lattice.recipe import BUILT_IN
from betatron.optics.output.summary import MagnetsSummary

PRIORS = ("lhc", "lhc-injection", "lhc-top-energy", "uniform")


class MagnetsParams(Params):
    """Find each quadrupole's gradient error from the measured optics of one beam or both, and correct it."""

    model: Annotated[list[str], Input(tuple(BUILT_IN))] = Field(
        min_length=1, max_length=2, description="A twiss table, an omc3 model folder or a lattice, per beam."
    )
    measurement: Annotated[list[str], Input()] = Field(
        min_length=1, max_length=2, description="An omc3 or GetLLM folder, or an archive of one, per beam."
    )
    method: Annotated[str, Input(("fit",))] = Field("fit", description="fit, or a trained ridge model.")
    fill: Annotated[str, Input(("regression", "zero"))] = Field(
        "regression", description="How a ridge model fills missing BPMs: regression, zero or an autoencoder."
    )
    prior: Annotated[str, Input(PRIORS)] = Field(
        "lhc", description=f"The errors to expect: {', '.join(PRIORS)}, an error_deffs.txt or your own table."
    )
    kmod: Annotated[list[str], Input()] = Field(
        [], max_length=16, description="K-modulation results that are not in the measurement's folder."
    )
    applied: Annotated[list[str], Input()] = Field(
        [], max_length=16, description="Corrections that were in the machine, but are not in the model."
    )
    circuits: Annotated[list[str], Input()] = Field(
        [], max_length=16, description="The circuits to correct with: omc3's JSON lists, or a table."
    )
    max_change: float = Field(
        0.01,
        gt=0,
        le=0.5,
        description="A correction's limit, over a magnet's strength or, if larger, a main quadrupole's.",
    )


MAGNETS = Kind(
    "magnets",
    MagnetsParams,
    MagnetsSummary,
    lambda _: [Stage("fit", "inference", "betatron.inference.magnets:fit")],
    example="--model collider --measurement example/b1 --measurement example/b2 --out errors",
)
