"""A table of a recording's true tune, against which estimators are scored."""

from pathlib import Path

import numpy as np

from betatron.errors import InputError, reading
from betatron.recordings.table import text_table

COLUMNS = ("time", "tune")


def read_truth(path: Path, times: np.ndarray) -> np.ndarray:
    """The tune at each of `times`, from a table with the columns `time` (s) and `tune`; NaN beyond it."""
    with reading(path, "a table with the columns time and tune"):
        table = text_table(path)
        names = [str(name).lower() for name in table.names]
        if missing := [name for name in COLUMNS if name not in names]:
            raise InputError(f"{path}: its header names no column {' or '.join(missing)}")
        rows = table.whole(list(map(names.index, COLUMNS)))
    rows = rows[np.isfinite(rows[:, 0])]
    known, tunes = rows[rows[:, 0].argsort(kind="stable")].T
    slack = np.diff(times).min() / 2 if len(times) > 1 else np.inf
    covered = (times + slack >= known.min(initial=np.inf)) & (times - slack <= known.max(initial=-np.inf))
    if not (len(known) and covered.any()):
        raise InputError(f"{path}: none of its times is in the recording's {times[-1]:.4g} s")
    if ((tunes < 0) | (tunes > 0.5)).any():
        raise InputError(f"{path}: the tunes must be fractional, from 0 to 0.5")
    return np.where(covered, np.interp(times, known, tunes), np.nan)
