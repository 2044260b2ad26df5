from typing import Annotated

from pydantic import Field

from betatron.jobs.kind import Input, Kind, Stage
from betatron.tune.options import METHODS, TuneOptions
from betatron.tune.output.summary import TuneSummary

MOST_FILES = 10_000


class TuneParams(TuneOptions):
    """Estimate the tune of each frame of a recording."""

    file: Annotated[str, Input()] = Field(
        description="Turns, frames or spectra: NumPy, HDF5, CSV, Timber, Parquet, WAV or SDDS."
    )
    more_files: Annotated[list[str], Input()] = Field(
        [], max_length=MOST_FILES, description="More recordings, which are read with the same options."
    )
    method: Annotated[str, Input(METHODS)] = Field(
        "auto", description=TuneOptions.model_fields["method"].description
    )


TUNE = Kind(
    "tune",
    TuneParams,
    TuneSummary,
    lambda _: [Stage("estimate", "inference", "betatron.inference.tune:estimate")],
    example="example/ramp.npy --window 0.26 0.31 --out tune",
    positional="file",
    more_positional="more_files",
)
