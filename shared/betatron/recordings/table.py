"""Where the table is in a text file: below its titles, header and units, and above its totals."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from betatron.recordings.cells import (
    HEAD_LINES,
    MISSING,
    Lines,
    cells_of,
    decimal_marks,
    is_number,
    matching,
    numbers_in,
    pieces_of,
    separator_of,
    split,
)
from betatron.recordings.channel import is_counter
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.times import is_date

FOOT_LINES = 12  # Among which totals are looked for.
_COMMENT, _SPREADSHEET_ERROR = "^([#%!@]|//)", "^#(N/A|n/a|[A-Z/0]+[!?])"
_UNIT = re.compile(r"[\[(].*[\])]|[muµn]?[ms]|[muµ]V|dB.?|a\.?u\.?|[kM]?Hz|counts|turns", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|std|stdev|rms|count)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Table:
    """The columns of a text or a Parquet file.

    Attributes:
        names, units: each column's, from a header and the row below it, or "".
        title: the text above the header.
        length: how many rows of data there are.
        first_cells: gives the text in a column's first rows.
        read: gives, piece by piece, the numbers in some columns with a row a line, and the text in others.
    """

    names: list[str]
    units: list[str]
    title: str
    length: int
    first_cells: Callable[[int], list[str]]
    read: Callable[[Sequence[int], Sequence[int]], Iterator[tuple[np.ndarray, list[pa.Array]]]]

    def first_numbers(self, column: int) -> np.ndarray:
        return _numbers(self.first_cells(column))

    def whole(self, columns: Sequence[int]) -> np.ndarray:
        return np.vstack([numbers for numbers, _ in self.read(columns, [])])


def head_of(path: Path) -> list[tuple[int, str]]:
    """The first lines that aren't empty, with their numbers."""
    return next((lines.pairs(slice(HEAD_LINES)) for lines in pieces_of(path) if len(lines.numbers)), [])


def text_table(path: Path) -> Table:
    head = next(_pieces(path), Lines(np.empty(0), pa.array([]))).pairs(slice(HEAD_LINES))
    if not head:
        raise ValueError("it has no numbers")
    separator = Counter(separator_of(line) for _, line in head[::-1][:20]).most_common(1)[0][0]
    start, rows = _body({number: split(line, separator) for number, line in head})
    above = [line for number, line in head_of(path) if number < start]
    names, units = _header([split(line.lstrip("#%! "), separator) for line in above[-2:]], rows)
    if names == ["", ""] and separator == "," and _could_be_decimal_commas(rows):
        separator, names, rows = ";", [""], [[",".join(cells)] for cells in rows]

    decimals = decimal_marks(cell for row in rows[-20:] for cell in row[:MIN_TURNS])
    length, stop = 0, np.inf
    foot: list[tuple[int, str]] = []
    for lines in _pieces(path, start):
        length += len(lines.numbers)
        foot = (foot + lines.pairs(slice(-FOOT_LINES, None)))[-FOOT_LINES:]
    while len(foot) > 1 and _is_footer(split(foot[-1][1], separator)[: len(names)], rows):
        length, stop = length - 1, foot.pop()[0]

    def read(columns: Sequence[int], labels: Sequence[int]) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        for lines in _pieces(path, start, stop):
            cells, count = cells_of(lines, separator, len(names)), len(lines.numbers)
            chosen = cells.take(np.add.outer(np.arange(count) * len(names), np.array(columns, int)).ravel())
            yield (
                numbers_in(chosen, lines, decimals).reshape(count, -1),
                [cells[n :: len(names)] for n in labels],
            )

    title = "\n".join(above[:-1] if any(names) else above)
    return Table(names, units, title, length, lambda column: [row[column] for row in rows[:length]], read)


def _pieces(path: Path, start: int = 0, stop: float = np.inf) -> Iterator[Lines]:
    """The lines from `start` to `stop` that are no comments."""
    for lines in pieces_of(path):
        is_comment = matching(lines.texts, _COMMENT)
        is_comment[is_comment] = ~matching(lines.texts.filter(is_comment), _SPREADSHEET_ERROR)
        if (kept := (lines.numbers >= start) & (lines.numbers < stop) & ~is_comment).any():
            yield lines.where(kept)


def _numbers(cells: list[str]) -> np.ndarray:
    return numbers_in(pa.array(cells, pa.string()))


def _body(lines: dict[int, list[str]]) -> tuple[int, list[list[str]]]:
    """The first line of data's number, and the rows from it on.

    Data have the commonest width, and digits where most such lines do. So a damaged number is data too.
    """
    valued = {number: cells for number, cells in lines.items() if any(map(_is_value, cells))}
    if not any(any(map(is_number, cells)) for cells in valued.values()):
        raise ValueError("it has no lines of numbers")
    # Of widths that are equally common, the widest: the other is a count, or is cut off.
    width = max((count, size) for size, count in Counter(map(len, valued.values())).items())[1]
    rows = [(number, cells) for number, cells in valued.items() if len(cells) == width]
    plain = np.array([[_may_be_value(cell) for cell in cells[:MIN_TURNS]] for _, cells in rows])
    # No header begins with a number and a word.
    is_data = (plain[:, plain.mean(axis=0) >= 0.5].mean(axis=1) > 0.5) | [
        is_number(row[0]) for _, row in rows
    ]
    first = int(is_data.argmax())
    first += first + 1 < len(rows) and _is_header(rows[first][1], rows[first + 1][1])
    start = rows[first][0]
    return start, [cells for number, cells in lines.items() if number >= start and len(cells) == width]


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or bool(re.match(_SPREADSHEET_ERROR, cell))


def _may_be_value(cell: str) -> bool:
    return _is_value(cell) or cell.lower() in MISSING or bool(re.search(r"\d", cell))


def _is_header(cells: list[str], below: list[str]) -> bool:
    """Whether a line that is mostly numbers labels the columns: 0, 1, 2, or a spectrum's frequencies."""
    labels = (numbers := _numbers(cells))[np.isfinite(numbers)]
    if len(cells) >= MIN_TURNS:
        return is_counter(labels[: len(labels) // 2]) or is_counter(-labels)
    counts = cells[not cells[0] :] == [str(number) for number in range(len(labels))]
    return counts and not below[-1].lstrip("-").isdigit()


def _header(above: list[list[str]], rows: list[list[str]]) -> tuple[list[str], list[str]]:
    """Each column's name and unit, from the two lines above the rows."""
    (upper, header), width, units = [[], [], *above][-2:], len(rows[0]), []
    # The lower line may give units, or be a first row whose values are missing.
    if len(upper) == len(header) and all(_UNIT.fullmatch(cell) or cell.lower() in MISSING for cell in header):
        header, units = upper, [cell if _UNIT.fullmatch(cell) else "" for cell in header]
    is_too_wide = any(header[width:])
    if not any(header[width - 1 : width]) and not any(cells[-1] for cells in rows):
        width -= 1  # Each line ends in a separator.
    if len(header) < width or is_too_wide or (width < MIN_TURNS and is_number(header[width - 1])):
        return [""] * width, [""] * width
    return header[:width], (units + [""] * width)[:width]


def _is_footer(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a last line has a label such as "Total", or lacks the others' time or count."""
    is_counted = is_counter(_numbers([row[0] for row in rows[:-FOOT_LINES]]))
    return any(
        (_SUMMARY.match(cell) and not _SUMMARY.match(first))
        or (not is_date(cell) and not is_number(cell) and (is_date(first) or (is_counted and not column)))
        for column, (cell, first) in enumerate(zip(cells[:MIN_TURNS], rows[0], strict=False))
    )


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
