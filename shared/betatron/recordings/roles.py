"""What each column of a table holds, by its heading or else by its first cells."""

import re
from itertools import groupby

import numpy as np
import pyarrow as pa

from betatron.recordings.cells import MISSING, numbers_in
from betatron.recordings.channel import Axis, is_counter
from betatron.recordings.counters import JITTER
from betatron.recordings.headings import role_of
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.table import Table
from betatron.recordings.times import is_date

MOST_LABELS = 8  # Columns without a header that may stand before a frame's numbers.
MOSTLY = 0.8  # Of a counter's steps go one way; at the others it starts again. Of a signal's, half do.
FEW_STEPS = 3  # Labels that take turns, or change now and then, step by no more different amounts.
LONG_RISE = 12  # Noise rises so many times in a row once in 13!, or 6e9, columns.
UNIX_TIME = 1e9  # s, in 2001.
_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:[.,'\s]\d+)*\.?(?:e[-+]?\d+)?)(\D*)", re.IGNORECASE)
_MONITOR = re.compile(r"bp[mhv]|mon|pick|bunch|\b(pu|ch|chan|channel)(\b|_)", re.IGNORECASE)


def numbered_columns(table: Table) -> tuple[range, Axis | None]:
    """The columns headed like `0, 1, 2`, `bin0, bin1` or `2000 Hz, 2005 Hz`, and those numbers."""
    matches = [_NUMBERED.fullmatch(name) for name in table.names]
    start = 0
    for stem, group in groupby(matches, lambda match: f"{match[1]} {match[3]}" if match else ""):
        numbers = [match[2] if match else "" for match in group]
        if stem and len(numbers) >= MIN_TURNS and not _MONITOR.search(stem):
            # The corner above the lines' labels may name the header, as in "time \ frequency (kHz)".
            corner = re.split(r"[\\/]", table.names[start - 1])[1:] if start else []
            name = " ".join([stem, table.units[start], *corner]).strip()
            return range(start, start + len(numbers)), Axis(numbers_in(pa.array(numbers)), name or None)
        start += len(numbers)
    return range(0), None


def column_role(table: Table, column: int, is_beside_frame: bool) -> str | None:
    """What a column holds if it is no signal: a role of `role_of`, or "counter" for one that only rises."""
    name, cells, values = table.names[column], table.first_cells(column), table.first_numbers(column)
    role, known = role_of(re.split(r"[\\/]", name)[0]), values[np.isfinite(values)]
    if not len(known):
        return _role_of_text(role, name, cells)
    if role:
        return _role_if_it_fits(role, known, is_beside_frame)
    if is_beside_frame:
        return _role_before_frame(known, cells, table.first_cells(MOST_LABELS)[0])
    return "counter" if is_counter(known) else None


def _role_of_text(role: str | None, name: str, cells: list[str]) -> str | None:
    if any(map(is_date, cells[:2])):
        return "time"
    if all(cell.lower() in (*MISSING, "nan", "-inf", "inf") for cell in cells):
        return None
    # Frequencies that are no numbers must stop the reading, not be left out of it.
    return role if role in ("source", "frequency") else "serial" if name else "source"


def _role_if_it_fits(role: str, values: np.ndarray, is_beside_frame: bool) -> str | None:
    """A signal may be called Q, level or BPM too, but it doesn't keep to one direction or to a few steps."""
    steps = np.diff(values)
    is_ordered = len(steps) < 2 or max(np.mean(steps >= 0), np.mean(steps <= 0)) > MOSTLY
    are_labels = (values % 1 == 0).all() and len(np.unique(steps)) <= FEW_STEPS
    if role in ("frequency", "tune"):
        if is_ordered and len(values) >= MIN_TURNS and np.median(steps):
            return role
        return "serial" if is_beside_frame else None
    if role == "source":
        return role if are_labels else "serial" if is_beside_frame else None
    is_shuffled_count = role == "turn" and (values % 1 == 0).all() and len(np.unique(values)) == len(values)
    is_time = role == "time" and values.min() > UNIX_TIME
    return role if is_beside_frame or is_ordered or are_labels or is_shuffled_count or is_time else None


def _role_before_frame(values: np.ndarray, cells: list[str], signal: str) -> str | None:
    """For a column with no header. `signal` is a cell that is surely part of a frame."""
    steps = np.diff(values)
    # A few rows of a signal rise by chance, but not evenly.
    if (
        len(steps) > 1
        and (steps > 0).all()
        and (len(steps) >= LONG_RISE or np.ptp(steps) < JITTER * steps.min())
    ):
        return "counter"
    if values.min() > UNIX_TIME and len(re.split("[.,]", signal)[0]) < 7 and "e" not in signal.lower():
        return "counter"
    # A fill's or a beam's number is whole and hardly changes. Among whole counts, that takes rows to see.
    is_steady = all(map(str.isdigit, cells)) and values.min() > 0 and len(np.unique(values)) <= 2
    return "serial" if is_steady and (len(values) >= LONG_RISE or not signal.lstrip("-").isdigit()) else None
