"""Lines of delimited text, as numbers and times."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betatron.tune.formats.channel import since_1970

LONGEST_LINE = 32 << 20
PIECE_CHARACTERS = 4 << 20
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-")
_PADDING = " \t\"'"
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T].*)?|\d\d?:\d\d:\d\d([.,]\d+)?")

# A line's number in the file, and its text.
Line = tuple[int, str]


def lines_of(path: Path) -> Iterator[Line]:
    """The lines that hold more than separators."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
            if len(text) >= LONGEST_LINE:
                raise ValueError(f"line {number} is longer than {LONGEST_LINE >> 20} MB")
            text = text.strip(" \n")
            if text.strip(",;\t|") or text == '""':
                yield number, text


def in_pieces(lines: Iterable[Line]) -> Iterator[list[Line]]:
    remaining = iter(lines)
    for first in remaining:
        yield [first, *islice(remaining, min(PIECE_CHARACTERS // len(first[1]), 1 << 16))]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


@dataclass(frozen=True)
class Dialect:
    """`separator` is None for runs of blanks."""

    separator: str | None

    @classmethod
    def of(cls, text: str) -> Self:
        """From a line of data. Beside any other separator, a comma is the decimal mark."""
        spaced = re.fullmatch(
            r"(\s*[-+]?\d+(,\d+)?([eE][-+]?\d+)?(\s+|$)){2,}", text[:60].rsplit(" ", 1)[0] + " 0"
        )
        marks = ";\t|" if spaced and " " in text else ";\t|,"
        return cls(next((mark for mark in marks if mark in text), None))

    def split(self, text: str) -> list[str]:
        return [cell.strip(_PADDING) for cell in text.split(self.separator)]

    def table(self, lines: Sequence[Line], width: int) -> pa.Array:
        """The cells of lines that must each have `width`, row after row."""
        texts = pa.array([text for _, text in lines], pa.large_string())
        rows = pc.split_pattern(texts, self.separator) if self.separator else pc.ascii_split_whitespace(texts)
        counts = pc.list_value_length(rows).to_numpy()
        for index in np.flatnonzero(counts != width):
            number, text = lines[index]
            if counts[index] < width or any(self.split(text)[width:]):
                raise ValueError(f"line {number} has {counts[index]} values, where the others have {width}")
        rows = rows if (counts == width).all() else pc.list_slice(rows, 0, width)
        return pc.ascii_trim(rows.flatten(), _PADDING)

    def numbers(self, cells: pa.Array, lines: Sequence[Line]) -> np.ndarray:
        """The cells of `lines` as a row each. An empty cell is NaN."""
        if self.separator != ",":
            cells = pc.replace_substring(cells, ",", ".")
        try:
            values = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), "nan", cells)
            wrong = pc.index(pc.match_substring_regex(cells, f"^(?i:{_NUMBER.pattern})$"), False).as_py()
            if wrong >= 0:
                number = lines[wrong * len(lines) // len(cells)][0]
                raise ValueError(f"line {number}: {cells[wrong].as_py()[:40]!r} is not a number") from None
            values = cells.cast(pa.float64())
        return values.to_numpy().reshape(len(lines), -1)


def seconds(cells: Sequence[str], timezone: str) -> np.ndarray:
    """Time stamps, given as numbers or dates, in seconds. A date without a zone is in `timezone`."""
    if is_number(cells[0]):
        return since_1970(np.array([float(cell.replace(",", ".")) for cell in cells]))
    texts = pd.Series(cells).str.replace(",", ".")
    if not (date := re.match(r"(\d+)([-/.])(\d+)[-/.](\d+)", cells[0])):
        return pd.to_timedelta(texts).dt.total_seconds().to_numpy()
    year_first, slashes = len(date[1]) == 4, date[2] == "/"
    if not year_first and slashes and max(int(date[1]), int(date[3])) <= 12 and date[1] != date[3]:
        raise ValueError(f"the day in {cells[0]!r} could be the month; write dates as 2024-09-29")
    zoned = bool(re.search(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d:?\d\d)$", cells[0]))
    day_first = not year_first and int(date[3]) <= 12
    times = pd.DatetimeIndex(pd.to_datetime(texts, format="mixed", dayfirst=day_first, utc=zoned))
    if not zoned:
        try:
            times = times.tz_localize(timezone, ambiguous="infer")
        except ValueError as error:
            raise ValueError(
                f"its local times fall in a clock change in {timezone}; export them in UTC"
            ) from error
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy()
