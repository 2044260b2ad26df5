from typing import Annotated, Literal

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Params, Stage
from betatron.optics.recipe import BUILT_IN
from betatron.optics.summary import MagnetsSummary


class MagnetsParams(Params):
    """Find each quadrupole's gradient error from the measured optics of one beam or both."""

    model: Annotated[list[str], Input(tuple(BUILT_IN))] = Field(
        min_length=1, max_length=2, description="A twiss table, an omc3 model folder or a lattice, per beam."
    )
    measurement: Annotated[list[str], Input()] = Field(
        min_length=1, max_length=2, description="An omc3 or GetLLM folder, per beam."
    )
    method: Literal["fit"] = "fit"


MAGNETS = Kind(
    "magnets",
    MagnetsParams,
    MagnetsSummary,
    lambda _: [Stage("fit", "inference", "betatron.inference.magnets:fit")],
    example="--model model_b1 --measurement b1 --model model_b2 --measurement b2 --out errors",
)
