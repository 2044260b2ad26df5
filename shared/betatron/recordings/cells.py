"""Lines of delimited text, as numbers and times."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betatron.recordings.channel import since_1970

LONGEST_LINE = 32 << 20
PIECE_CHARACTERS = 4 << 20
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-")
_PADDING = " \t\"'"
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_QUOTED_COMMA = re.compile(r'"([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)"')
_SPACED = re.compile(r"(\s*[-+]?\d+(,\d+)?([eE][-+]?\d+)?(\s+|$)){2,}")
_TIME = re.compile(r"\d\d?:\d\d:\d\d([.,]\d+)?")
_DATE = re.compile(r"(\d{1,4})([-/. ])(\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}([ T].*)?")


class Lines(NamedTuple):
    """Some lines of a file: their numbers from 1, and their texts as an Arrow array."""

    numbers: np.ndarray
    texts: pa.Array

    def where(self, chosen: np.ndarray) -> "Lines":
        return self if chosen.all() else Lines(self.numbers[chosen], self.texts.filter(chosen))

    def pairs(self, part: slice = slice(None)) -> list[tuple[int, str]]:
        return list(zip(self.numbers[part].tolist(), self.texts[part].to_pylist(), strict=True))


def pieces_of(path: Path) -> Iterator[Lines]:
    """The lines that hold more than separators, a few megabytes at a time."""
    first = 1
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while text := file.read(PIECE_CHARACTERS):
            if len(rest := file.readline(LONGEST_LINE)) >= LONGEST_LINE:
                raise ValueError(f"it has a line of more than {LONGEST_LINE >> 20} MB")
            piece = pa.array([(text + rest).removesuffix("\n")], pa.large_string())
            texts = pc.ascii_trim(pc.split_pattern(piece, "\n").flatten(), " ")
            filled = pc.binary_length(pc.ascii_ltrim(texts, ",;\t|")).to_numpy() > 0
            yield Lines(np.arange(first, first + len(texts)), texts).where(filled)
            first += len(texts)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def number_of(cell: str) -> float:
    return float(cell.replace(",", "."))


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell) or _TIME.fullmatch(cell))


def _separator(text: str) -> str | None:
    has_decimal_commas = " " in text and _SPACED.fullmatch(text[:60].rsplit(" ", 1)[0] + " 0")
    marks = ";\t|" if has_decimal_commas else ";\t|,"
    unquoted = _QUOTED_COMMA.sub("", text)
    return next((mark for mark in marks if mark in unquoted), None)


@dataclass(frozen=True)
class Dialect:
    """How lines are split.

    Attributes:
        separator: None for runs of blanks. Beside any other than a comma, a comma is the decimal mark.
        quotes_commas: whether there are numbers such as "0,25", as between commas they must be written.
    """

    separator: str | None
    quotes_commas: bool = False

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """From some lines, the last of which are data."""
        separator = Counter(map(_separator, texts[::-1][:20])).most_common(1)[0][0]
        return cls(separator, any(map(_QUOTED_COMMA.search, texts)))

    def split(self, text: str, most: int = -1) -> list[str]:
        text = _QUOTED_COMMA.sub(r"\1.\2", text) if self.quotes_commas else text
        return [cell.strip(_PADDING) for cell in text.split(self.separator, most)]

    def table(self, lines: Lines, width: int) -> pa.Array:
        """The cells of lines that must each have `width`, row after row."""
        texts = lines.texts
        if self.quotes_commas:
            texts = pc.replace_substring_regex(texts, _QUOTED_COMMA.pattern, r"\1.\2")
        rows = pc.split_pattern(texts, self.separator) if self.separator else pc.ascii_split_whitespace(texts)
        counts = pc.list_value_length(rows).to_numpy()
        for index in np.flatnonzero(counts != width).tolist():
            number, text = lines.numbers[index], texts[index].as_py()
            if counts[index] < width or any(self.split(text)[width:]):
                raise ValueError(f"line {number} has {counts[index]} values, where the others have {width}")
        rows = rows if (counts == width).all() else pc.list_slice(rows, 0, width)
        return pc.ascii_trim(rows.flatten(), _PADDING)

    def numbers(self, cells: pa.Array, lines: Lines) -> np.ndarray:
        """The cells of `lines` as a row each. An empty cell is NaN."""
        if self.separator != ",":
            cells = pc.replace_substring(cells, ",", ".")
        try:
            values = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), "nan", cells)
            wrong = pc.index(pc.match_substring_regex(cells, f"^(?i:{_NUMBER.pattern})$"), False).as_py()
            if wrong >= 0:
                number = lines.numbers[wrong * len(lines.numbers) // len(cells)]
                raise ValueError(f"line {number}: {cells[wrong].as_py()[:40]!r} is not a number") from None
            values = cells.cast(pa.float64())
        return values.to_numpy().reshape(len(lines.numbers), -1)


def seconds(cells: Sequence[str], timezone: str) -> np.ndarray:
    """Time stamps, given as numbers or dates, in seconds. A date without a zone is in `timezone`."""
    if is_number(cells[0]):
        numbers = np.array([number_of(cell) for cell in cells])
        if _are_spreadsheet_days(numbers):
            return zoned_seconds(pd.to_datetime(numbers, unit="D", origin="1899-12-30"), timezone)
        return since_1970(numbers)
    texts = pd.Series(cells).str.replace(",", ".")
    if _TIME.fullmatch(cells[0]):
        return pd.to_timedelta(texts).dt.total_seconds().to_numpy()
    if not (date := _DATE.fullmatch(cells[0])):
        raise ValueError(f"{cells[0][:40]!r} is not a time")
    first, second = int(date[1]), int(date[3]) if date[3].isdigit() else 0
    if date[2] == "/" and 0 < second <= 12 and first <= 12 and first != second:
        raise ValueError(f"the day in {cells[0]!r} could be the month; write dates as 2024-09-29")
    zoned = bool(re.search(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d:?\d\d)$", cells[0]))
    day_first = first <= 31 and second <= 12
    times = pd.DatetimeIndex(pd.to_datetime(texts, format="mixed", dayfirst=day_first, utc=zoned))
    return zoned_seconds(times, timezone)


def _are_spreadsheet_days(times: np.ndarray) -> bool:
    """Dates from 1982 to 2091, so close together that no ring could fill a frame in that many seconds."""
    return (
        len(times) > 1 and 30_000 < times.min() <= times.max() < 70_000 and np.median(np.diff(times)) < 1e-4
    )


def zoned_seconds(times: pd.DatetimeIndex, timezone: str) -> np.ndarray:
    """Dates and times as seconds since 1970. Those without a zone are taken to be in `timezone`."""
    if times.tz is None:
        try:
            times = times.tz_localize(timezone, ambiguous="infer")
        except ValueError as error:
            raise ValueError(
                f"its local times fall in a clock change in {timezone}; export them in UTC"
            ) from error
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy()
