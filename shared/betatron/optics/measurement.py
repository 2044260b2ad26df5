"""Measured phase advances, from omc3 and GetLLM folders."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError
from betatron.optics.ring import Floats
from betatron.optics.tables import read_table

PLANES = ("x", "y")


@dataclass(frozen=True)
class Measurement:
    """One beam's measurement.

    `phases` has a table for each plane, with a row for each pair of BPMs: NAME, NAME2, and the
    advance from one to the other, PHASE, with its ERROR, in units of 2π and modulo 1.
    """

    folder: Path
    phases: tuple[pd.DataFrame, pd.DataFrame]


def read_measurement(folder: str | Path) -> Measurement:
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    return Measurement(folder, (_read_phases(folder, "x"), _read_phases(folder, "y")))


def wrap(phase: Floats) -> Floats:
    """Into [-0.5, 0.5), for phases in units of 2π."""
    return (phase + 0.5) % 1 - 0.5


def robust_rms(values: Floats) -> float:
    """The rms of the Gaussian core, which outliers don't move."""
    return float(1.4826 * np.median(np.abs(values)))


def _read_phases(folder: Path, plane: str) -> pd.DataFrame:
    letter = plane.upper()
    # GetLLM's plain file is the driven motion whenever the free one exists.
    error_columns = {
        f"phase_{plane}.tfs": f"ERRPHASE{letter}",
        f"getphase{plane}_free.out": f"STDPH{letter}",
        f"getphase{plane}.out": f"STDPH{letter}",
    }
    for name, error_column in error_columns.items():
        if (folder / name).exists():
            columns = ["NAME", "NAME2", f"PHASE{letter}", error_column]
            table = pd.DataFrame(read_table(folder / name, columns)[columns])
            return table.set_axis(["NAME", "NAME2", "PHASE", "ERROR"], axis=1).dropna()
    raise InputError(f"{folder}: no phase advances here; expected one of {', '.join(error_columns)}")
