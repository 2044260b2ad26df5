from typing import Annotated

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Stage
from betatron.tune.options import TuneOptions
from betatron.tune.summary import TuneSummary


class TuneParams(TuneOptions):
    """Estimate the tune of each frame of a recording."""

    file: Annotated[str, Input()] = Field(description="Turn-by-turn data or spectra.")


TUNE = Kind(
    "tune",
    TuneParams,
    TuneSummary,
    lambda _: [Stage("estimate", "inference", "betatron.inference.tune:estimate")],
    example="turns.npy --window 0.26 0.30 --out tune",
    positional="file",
)
