from typing import Annotated

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Stage
from betatron.optics.lattice.recipe import BUILT_IN
from betatron.optics.options import MagnetOptions
from betatron.optics.output.summary import MagnetsSummary


class MagnetsParams(MagnetOptions[str]):
    """Find each quadrupole's gradient error from the measured optics of one beam or both, and correct it."""

    model: Annotated[list[str], Input(tuple(BUILT_IN))] = Field(
        min_length=1, max_length=2, description="A twiss table, an omc3 model folder or a lattice, per beam."
    )
    measurement: Annotated[list[str], Input()] = Field(
        min_length=1, max_length=2, description="A folder or archive of raw kicks, omc3 or GetLLM, per beam."
    )


MAGNETS = Kind(
    "magnets",
    MagnetsParams,
    MagnetsSummary,
    lambda _: [Stage("fit", "inference", "betatron.inference.magnets:fit")],
    example="--model collider --measurement example/b1 --measurement example/b2 --out errors",
)
