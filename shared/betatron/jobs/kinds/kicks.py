from typing import Annotated

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Stage
from betatron.kicks.options import KickOptions
from betatron.kicks.summary import KicksSummary
from betatron.optics.lattice.recipe import BUILT_IN

# A plan can't look into a folder, so even one input gets a few steps.
_FEWEST_STEPS, _MOST_STEPS = 4, 16


class KicksParams(KickOptions):
    """Find the tunes and faulty BPMs in raw kicks; with a model, also the optics that they measure."""

    file: Annotated[list[str], Input()] = Field(
        min_length=1,
        max_length=1000,
        description="Turn-by-turn files of every BPM, or folders or archives of them.",
    )
    model: Annotated[str | None, Input(tuple(BUILT_IN))] = Field(
        None, description="A twiss table, an omc3 model folder or a lattice."
    )


def _plan(params: KicksParams) -> list[Stage]:
    steps = min(max(len(params.file), _FEWEST_STEPS), _MOST_STEPS)
    return [
        Stage("analyse", "inference", "betatron.inference.kicks:analyse", steps),
        Stage("combine", "inference", "betatron.inference.kicks:combine"),
    ]


KICKS = Kind(
    "kicks",
    KicksParams,
    KicksSummary,
    _plan,
    example="example/kicks_b1 --model collider --out kicks",
    positional="file",
)
