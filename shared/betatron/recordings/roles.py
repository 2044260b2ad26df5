"""What each column of a table holds, by its heading or else by its first cells."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Protocol

import numpy as np
import pyarrow as pa

from betatron.recordings.cells import MISSING
from betatron.recordings.channel import (
    Axis,
    is_counter,
)
from betatron.recordings.counters import JITTER, counts_in
from betatron.recordings.headings import role_of
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.times import is_date

MOST_LABELS = 8  # Columns without a header that may stand before a frame's numbers.
_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)(\D*)", re.IGNORECASE)
_MONITOR = re.compile(r"bp[mhv]|mon|pick|bunch|\b(pu|ch|chan|channel)(\b|_)", re.IGNORECASE)


class Table(Protocol):
    """Columns of text or Parquet. `TextTable` documents each member."""

    @property
    def names(self) -> list[str | None]: ...
    @property
    def units(self) -> list[str]: ...
    @property
    def title(self) -> str: ...
    @property
    def length(self) -> int: ...
    def first_cells(self, column: int) -> list[str]: ...
    def first_numbers(self, column: int) -> np.ndarray: ...
    def read(self, columns: list[int], labels: list[int]) -> Iterator[tuple[np.ndarray, list[pa.Array]]]: ...


def numbered_columns(table: Table) -> tuple[range, Axis | None]:
    """The columns headed like `0, 1, 2`, `bin0, bin1` or `2000 Hz, 2005 Hz`, and those numbers."""
    matches = [_NUMBERED.fullmatch(name or "") for name in table.names]
    start = 0
    for stem, group in groupby(matches, lambda match: f"{match[1]} {match[3]}" if match else ""):
        numbers = [match[2].replace(",", ".") if match else "" for match in group]
        if stem and len(numbers) >= MIN_TURNS and not _MONITOR.search(stem):
            # The corner above the lines' labels may name the header, as in "time \ frequency (kHz)".
            corner = re.split(r"[\\/]", table.names[start - 1] or "")[1:] if start else []
            name = " ".join([stem, table.units[start], *corner]).strip()
            return range(start, start + len(numbers)), Axis(np.array(numbers, float), name or None)
        start += len(numbers)
    return range(0), None


def column_role(table: Table, column: int, is_beside_frame: bool) -> str | None:
    """What a column holds if it is no signal: a role of `role_of`, or "counter" for one that only rises."""
    name, cells, values = table.names[column], table.first_cells(column), table.first_numbers(column)
    role, known = role_of(re.split(r"[\\/]", name or "")[0]), values[np.isfinite(values)]
    if any(map(is_date, cells[:2])) and not len(known):
        return "time"
    if not len(known):
        is_text = any(cell.lower() not in (*MISSING, "nan", "-inf", "inf") for cell in cells)
        return ("source" if role == "source" or not name else "serial") if is_text else None
    steps, is_whole = np.diff(known), bool((known % 1 == 0).all())
    if role == "source":  # Unless the column named after a pickup holds its signal.
        return role if is_whole and len(np.unique(steps)) <= 3 else None
    if role in ("frequency", "tune"):
        runs_along = len(known) >= MIN_TURNS and max(np.mean(steps > 0), np.mean(steps < 0)) > 0.8
        return "frequency" if runs_along else "serial"
    if role:
        return role
    if is_beside_frame:
        # A few rows of a signal rise by chance, but not evenly.
        rises = (
            len(steps) > 1
            and (steps > 0).all()
            and (len(steps) >= 12 or np.ptp(steps) < JITTER * steps.min())
        )
        is_fill_or_beam = all(map(str.isdigit, cells)) and known.min() > 0 and len(np.unique(known)) <= 2
        is_fill_or_beam &= len(known) > 4 or not table.first_cells(MOST_LABELS)[0].lstrip("-").isdigit()
        is_unix_time = known.min() > 1e9 and abs(table.first_numbers(MOST_LABELS)[0]) < 1e6
        return "counter" if rises or is_unix_time else "serial" if is_fill_or_beam else None
    return "counter" if is_counter(known) or is_counter(counts_in(pa.array(cells))) else None
