"""Lines of delimited text, as cells and numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LONGEST_LINE = 32 << 20
PIECE_CHARACTERS = 4 << 20
HEAD_LINES = 200  # From which a table's layout, or a column's decimal mark, is told.
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-")
_PADDING = " \t\"'"
_NUMBER = r"(?i:[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?))"
_BLANK_MARKS = "' \u2019\u00a0\u202f"  # Which can only group thousands.


def _grouped(marks: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}([{marks}{_BLANK_MARKS}]\d{{3}})+"


_WHOLE, _ANY_NUMBER = re.compile(_grouped(".,")), re.compile(rf"{_NUMBER}|{_grouped('.,')}([.,]\d*)?")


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
            yield Lines(np.arange(first, first + len(texts)), texts).where(matching(texts, "[^,;\t|]"))
            first += len(texts)


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def is_number(cell: str) -> bool:
    return bool(_ANY_NUMBER.fullmatch(cell))


def separator_of(text: str) -> str | None:
    """Of a line of data. None stands for blanks, between which a comma is a decimal mark."""
    is_spaced = " " in text and all(
        re.fullmatch(_NUMBER + "(?<!,)", cell) for cell in text.split(None, 4)[:4]
    )
    unquoted = re.sub(r'"[^"]*"', "", text)
    return next((mark for mark in (";\t|" if is_spaced else ";\t|,") if mark in unquoted), None)


def split(text: str, separator: str | None) -> list[str]:
    quoted = csv.reader([text], delimiter=separator or " ", skipinitialspace=True)
    return [cell.strip(_PADDING) for cell in (next(quoted) if '"' in text else text.split(separator))]


def cells_of(lines: Lines, separator: str | None, width: int) -> pa.Array:
    """The cells of lines that must each have `width`, row after row."""
    texts = lines.texts
    if matching(texts, '"').any():
        rows = pa.array([split(text, separator) for text in texts.to_pylist()], pa.list_(pa.large_string()))
    else:
        rows = pc.split_pattern(texts, separator) if separator else pc.ascii_split_whitespace(texts)
    counts = pc.list_value_length(rows).to_numpy()
    for number, text in lines.where(counts != width).pairs() if (counts != width).any() else ():
        if len(cells := split(text, separator)) < width or any(cells[width:]):
            may_be_grouped = len(cells) > width and re.search(r"\d[, ]\d{3}\b", text)
            cause = "; save the numbers without thousands marks" if may_be_grouped else ""
            raise ValueError(f"line {number} has {len(cells)} values, where the others have {width}{cause}")
    return pc.ascii_trim(
        (rows if (counts == width).all() else pc.list_slice(rows, 0, width)).flatten(), _PADDING
    )


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Those of "." and "," that these cells show where they can't be grouping thousands."""
    decimals = (cell for cell in cells if is_number(cell) and not _WHOLE.fullmatch(cell))
    return {mark for cell in decimals for mark in re.findall("[.,]", cell)[-1:]}


def numbers_in(cells: pa.Array, lines: Lines | None = None, decimals: set[str] | None = None) -> np.ndarray:
    """NaN for a cell that is empty. One that is no number is NaN too, or an error if `lines` hold the cells.

    Their `decimal_marks` are those of the first cells, unless they are known from the rest of a table.
    """
    decimals = decimals or decimal_marks(cells[:HEAD_LINES].to_pylist())
    marks = "".join({".", ","} - decimals) if decimals else _marks_of_counts(cells, lines is not None)
    with suppress(pa.ArrowInvalid):
        if "." not in marks:
            return cells.cast(pa.float64()).to_numpy()
    plain = _plain(cells, marks)
    is_wrong = ~matching(plain, f"^{_NUMBER}$")
    if lines is not None and is_wrong.any():
        number = lines.numbers[is_wrong.argmax() * len(lines.numbers) // len(cells)]
        raise ValueError(f"line {number}: {cells[is_wrong.argmax()].as_py()[:40]!r} is not a number")
    return pc.if_else(is_wrong, "nan", plain).cast(pa.float64()).to_numpy()


def _plain(cells: pa.Array, marks: str) -> pa.Array:
    """Without these thousands marks, and with a decimal point, a hyphen for minus, and nan if missing."""
    cells = pc.replace_substring(cells, "\u2212", "-")
    if (grouped := matching(cells, rf"^{_grouped(marks)}([.,]\d*)?$")).any():
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, f"[{marks}{_BLANK_MARKS}]", ""), cells)
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING))
    return pc.if_else(is_missing, "nan", pc.replace_substring(cells, ",", "."))


def _marks_of_counts(cells: pa.Array, is_strict: bool) -> str:
    """The thousands marks where no cell shows a decimal mark: 1,001 is a count if 1,002 follows."""
    either = matching(cells, r"^[-+]?[1-9]\d{0,2}([.,]\d{3})+$")
    if not either.any() or matching(cells, r"[.,](\d\d?|\d{4,})$|^[-+]?0[.,]").any():
        return ""
    steps = np.diff(pc.replace_substring_regex(cells.filter(either), r"\D", "").cast(pa.float64()))
    if steps.any() and np.median(steps[steps != 0]) == 1:
        return ".,"
    if is_strict and matching(cells, r"^[-+]?\d{3}$").any():
        example = cells[either.argmax()]
        raise ValueError(f"the mark in {example} may group thousands; save the numbers without grouping")
    return ""
