from typing import Annotated

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Stage
from betatron.optics.changes.summary import ChangesSummary
from betatron.optics.lattice.recipe import BUILT_IN
from betatron.optics.options import MAX_MEASUREMENTS, FitOptions, MagnetOptions
from betatron.optics.output.summary import MagnetsSummary

Models = Annotated[
    list[str],
    Input(tuple(BUILT_IN)),
    Field(
        min_length=1,
        max_length=MAX_MEASUREMENTS,
        description="A twiss table, omc3 model folder or lattice: for all, per beam or per measurement.",
    ),
]


class MagnetsParams(MagnetOptions[str]):
    """Find each quadrupole's gradient error from the measured optics of one beam or both, and correct it."""

    model: Models
    measurement: Annotated[list[str], Input()] = Field(
        min_length=1,
        max_length=MAX_MEASUREMENTS,
        description="A folder or archive of raw kicks, omc3 or GetLLM. Give both beams, or several of each.",
    )


class ChangesParams(FitOptions[str]):
    """Find what changed between two measurements: which magnets, and the optics, with error bars."""

    model: Models
    before: Annotated[list[str], Input()] = Field(
        min_length=1, max_length=2, description="The earlier measurement, per beam."
    )
    after: Annotated[list[str], Input()] = Field(
        min_length=1, max_length=2, description="The later measurement, per beam."
    )


MAGNETS = Kind(
    "magnets",
    MagnetsParams,
    MagnetsSummary,
    lambda _: [Stage("fit", "inference", "betatron.inference.magnets:fit")],
    example="--model collider --measurement example/b1 --measurement example/b2 --out errors",
)
CHANGES = Kind(
    "changes",
    ChangesParams,
    ChangesSummary,
    lambda _: [Stage("fit", "inference", "betatron.inference.magnets:compare")],
    example="--model collider --before example/b1 --after example/b1_later --out changes",
)
