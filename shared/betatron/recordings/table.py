"""Where the table is in a text file: below its titles, header and units, and above its totals."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betatron.recordings.cells import MISSING, Dialect, Lines, is_number, pieces_of
from betatron.recordings.channel import is_counter
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.times import is_date

HEAD_LINES = 200  # From which the layout is told.
FOOT_LINES = 12  # Among which totals are looked for.
_COMMENT = "^(#($|[^Nn]|[Nn][^/])|[%!@]|//)"  # But not #N/A.
_UNIT = re.compile(r"[\[(].*[\])]|[muµn]?[ms]|[muµ]V|dB.?|a\.?u\.?|[kM]?Hz|counts|turns", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|std|stdev|rms|count)\b",
    re.IGNORECASE,
)


def head_of(path: Path) -> list[tuple[int, str]]:
    """The first lines that aren't empty, with their numbers."""
    return next((lines.pairs(slice(HEAD_LINES)) for lines in pieces_of(path) if len(lines.numbers)), [])


@dataclass(frozen=True)
class TextTable:
    """The lines of data in a file.

    Attributes:
        names: each column's, or None without a header.
        units: each column's, from a row below the header, or "".
        title: the text above the header.
        first_rows: the cells of the first lines of data.
        start, stop: the number of the first line of data, and of the first line below the data.
        length: how many lines of data there are.
    """

    path: Path
    dialect: Dialect
    names: list[str | None]
    units: list[str]
    title: str
    first_rows: list[list[str]]
    start: int
    stop: float = np.inf
    length: int = 0

    @classmethod
    def find(cls, path: Path) -> Self:
        table = cls._from_head(path)
        length, stop = 0, np.inf
        foot: list[tuple[int, str]] = []
        for lines in table.pieces():
            length += len(lines.numbers)
            foot = (foot + lines.pairs(slice(-FOOT_LINES, None)))[-FOOT_LINES:]
        while len(foot) > 1 and table._is_footer(foot[-1][1]):
            length, stop = length - 1, foot.pop()[0]
        return replace(table, first_rows=table.first_rows[:length], stop=stop, length=length)

    @classmethod
    def _from_head(cls, path: Path) -> Self:
        head = head_of(path)
        lines = [(number, text) for number, text in head if not re.match(_COMMENT, text)]
        if not lines:
            raise ValueError("it has no numbers")
        dialect = Dialect.of([text for _, text in lines])
        body = _body({number: dialect.split(text) for number, text in lines})
        start, rows = min(body), list(body.values())
        width = len(rows[0])
        above = [text for number, text in head if number < start]
        upper, header = (dialect.split(text.lstrip("#%! ")) if text else [] for text in ["", "", *above][-2:])
        units = [""] * width
        if len(upper) == len(header) > 0 and _names_nothing(header):
            header, units = upper, [cell if _UNIT.fullmatch(cell) else "" for cell in header] + units
        is_too_wide = any(header[width:])
        if not any(header[width - 1 : width]) and not any(cells[-1] for cells in rows):
            width -= 1  # Each line ends in a separator.
        if (
            len(header) >= width
            and not is_too_wide
            and (width >= MIN_TURNS or not is_number(header[width - 1]))
        ):
            return cls(path, dialect, [*header[:width]], units[:width], "\n".join(above[:-1]), rows, start)
        if width == 2 and dialect.separator == "," and _could_be_decimal_commas(rows):
            dialect, width, rows = Dialect(";", ","), 1, [[",".join(cells)] for cells in rows]
        return cls(path, dialect, [None] * width, [""] * width, "\n".join(above), rows, start)

    @property
    def width(self) -> int:
        return len(self.names)

    def first_cells(self, column: int) -> list[str]:
        return [row[column] for row in self.first_rows]

    def first_numbers(self, column: int) -> np.ndarray:
        """NaN for a cell that is no number."""
        cells = pa.array(self.first_cells(column), pa.string())
        return self.dialect.numbers_or_nulls(cells).to_numpy(zero_copy_only=False)

    def pieces(self) -> Iterator[Lines]:
        for lines in pieces_of(self.path):
            comments = pc.match_substring_regex(lines.texts, _COMMENT).to_numpy(zero_copy_only=False)
            inside = (lines.numbers >= self.start) & (lines.numbers < self.stop)
            if len((data := lines.where(inside & ~comments)).numbers):
                yield data

    def numbers(self, lines: Lines, columns: list[int]) -> np.ndarray:
        """These columns, a row a line."""
        return self._numbers(self.dialect.table(lines, self.width), lines, columns)

    def read(self, columns: list[int], labels: list[int]) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        """Piece by piece, the numbers in `columns` with a row a line, and the text in each of `labels`."""
        for lines in self.pieces():
            cells = self.dialect.table(lines, self.width)
            yield self._numbers(cells, lines, columns), [cells[column :: self.width] for column in labels]

    def _numbers(self, cells: pa.Array, lines: Lines, columns: list[int]) -> np.ndarray:
        if not columns:
            return np.empty((len(lines.numbers), 0))
        if columns != list(range(self.width)):
            cells = cells.take(np.add.outer(np.arange(len(lines.numbers)) * self.width, columns).ravel())
        return self.dialect.numbers(cells, lines)

    def _is_footer(self, text: str) -> bool:
        """Whether a last line has a label such as "Total", or lacks the others' time or count."""
        for column, cell in enumerate(self.dialect.split(text)[: min(self.width, MIN_TURNS)]):
            first = self.first_rows[0][column]
            if _SUMMARY.match(cell) and not _SUMMARY.match(first):
                return True
            if is_date(cell) or is_number(cell):
                continue
            numbers = self.first_numbers(column)[:-FOOT_LINES]
            if is_date(first) or (column == 0 and is_counter(numbers)):
                return True
        return False


def _body(lines: dict[int, list[str]]) -> dict[int, list[str]]:
    """The lines of data: those of the commonest width that have numbers where most of them do."""
    widths = Counter(len(cells) for cells in lines.values() if any(map(is_number, cells)))
    if not widths:
        raise ValueError("it has no lines of numbers")
    # Of widths that are equally common, the widest: the other is a count, or is cut off.
    width = max(widths, key=lambda size: (widths[size], size))
    rows = {number: cells for number, cells in lines.items() if len(cells) == width}
    plain = np.array([[_is_plain(cell) for cell in cells[:MIN_TURNS]] for cells in rows.values()])
    has_value = np.array([any(is_number(cell) or is_date(cell) for cell in cells) for cells in rows.values()])
    plain = plain[:, plain[has_value].mean(axis=0) >= 0.5]
    is_data = has_value & (plain.sum(axis=1) > plain.shape[1] / 2)
    is_data |= [is_number(cells[0]) for cells in rows.values()]  # No header begins with a number and a word.
    if not is_data.any():
        raise ValueError("it has no lines of numbers")
    body = list(rows.items())[is_data.argmax() :]
    return dict(body[1:] if len(body) > 1 and _is_header(body[0][1], body[1][1]) else body)


def _is_plain(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or cell.lower() in MISSING


def _names_nothing(cells: list[str]) -> bool:
    """Whether a line above the numbers gives their units, or is a first row whose values are missing."""
    return all(_UNIT.fullmatch(cell) or is_date(cell) or cell.lower() in MISSING for cell in cells)


def _is_header(cells: list[str], below: list[str]) -> bool:
    """Whether a line that is mostly numbers labels the columns: 0, 1, 2, or a spectrum's frequencies."""
    labels = Dialect.of([";".join(cells)]).numbers_or_nulls(pa.array(cells)).drop_null().to_numpy()
    labels = labels[np.isfinite(labels)]
    if len(cells) >= MIN_TURNS:
        return is_counter(labels[: len(labels) // 2]) or is_counter(-labels)
    counts = cells[not cells[0] :] == [str(number) for number in range(len(labels))]
    return counts and not below[-1].lstrip("-").isdigit()


def _could_be_decimal_commas(rows: list[list[str]]) -> bool:
    """Whether text such as "-0,25" could be one number with a decimal comma, rather than two integers.

    Two columns of integers would have a counter in the first, or signs in both.
    """
    if not all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", ",".join(cells)) for cells in rows):
        return False
    if is_counter(np.array([int(cells[0]) for cells in rows])):
        return False
    if any(cells[0] == "-0" or re.match(r"0\d|.*[eE]", cells[1]) for cells in rows):
        return True
    raise ValueError(
        f"{','.join(rows[0])} could be one number or two; add a header line, or use a decimal point"
    )
