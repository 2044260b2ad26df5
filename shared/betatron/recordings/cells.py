"""Lines of delimited text, as cells and numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LONGEST_LINE = 32 << 20
PIECE_CHARACTERS = 4 << 20
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-")
_PADDING = " \t\"'"
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_SPACED = re.compile(r"(\s*[-+]?\d+(,\d+)?([eE][-+]?\d+)?(\s+|$)){2,}")
_BLANK_MARKS = "' \u2019\u00a0\u202f"  # Which can only group thousands.
GROUPED = rf"[-+]?[1-9]\d{{0,2}}([.,{_BLANK_MARKS}]\d{{3}})+"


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
    return bool(_NUMBER.fullmatch(cell) or re.fullmatch(rf"{GROUPED}([.,]\d*)?", cell))


def _separator(text: str) -> str | None:
    has_decimal_commas = " " in text and _SPACED.fullmatch(" ".join(text.split(None, 4)[:4]))
    unquoted = _QUOTED.sub("", text)
    return next((mark for mark in (";\t|" if has_decimal_commas else ";\t|,") if mark in unquoted), None)


@dataclass(frozen=True)
class Dialect:
    """How lines are split, and numbers written.

    Attributes:
        separator: None for runs of blanks.
        decimal_marks: those of "." and "," that are seen where they can't be grouping thousands.
    """

    separator: str | None
    decimal_marks: str = ""

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """From some lines, the last of which are data."""
        last = texts[::-1][:20]
        separator = Counter(map(_separator, last)).most_common(1)[0][0]
        cells = [cell for text in last for cell in cls(separator).split(text[:2000])[:100]]
        decimals = [cell for cell in cells if is_number(cell) and not re.fullmatch(GROUPED, cell)]
        return cls(separator, "".join({"".join(re.findall("[.,]", cell)[-1:]) for cell in decimals}))

    def split(self, text: str, most: int = -1) -> list[str]:
        """The cells of a line, of which only the first `most` need be split off."""
        if '"' not in text:
            return [cell.strip(_PADDING) for cell in text.split(self.separator, most)]
        cells = next(csv.reader([text], delimiter=self.separator or " ", skipinitialspace=True))
        return [cell.strip(_PADDING) for cell in cells]

    def table(self, lines: Lines, width: int) -> pa.Array:
        """The cells of lines that must each have `width`, row after row."""
        texts = lines.texts
        if pc.any(pc.match_substring(texts, '"')).as_py():
            rows = pa.array(map(self.split, texts.to_pylist()), pa.list_(pa.large_string()))
        else:
            rows = (
                pc.split_pattern(texts, self.separator)
                if self.separator
                else pc.ascii_split_whitespace(texts)
            )
        counts = pc.list_value_length(rows).to_numpy()
        for index in np.flatnonzero(counts != width).tolist():
            number, text = lines.numbers[index], texts[index].as_py()
            if counts[index] < width or any(self.split(text)[width:]):
                may_be_grouped = counts[index] > width and re.search(r"\d[, ]\d{3}\b", text)
                cause = "; save the numbers without thousands marks" if may_be_grouped else ""
                raise ValueError(
                    f"line {number} has {counts[index]} values, where the others have {width}{cause}"
                )
        rows = rows if (counts == width).all() else pc.list_slice(rows, 0, width)
        return pc.ascii_trim(rows.flatten(), _PADDING)

    def numbers(self, cells: pa.Array, lines: Lines) -> np.ndarray:
        """The cells of `lines` as a row each. An empty cell is NaN."""
        if not self.decimal_marks:
            _refuse_grouped_counts(cells)
        plain = self._ungrouped(cells) if self.decimal_marks == "," else cells
        try:
            values = plain.cast(pa.float64())
        except pa.ArrowInvalid:
            values = self.numbers_or_nulls(cells)
            if (wrong := pc.index(values.is_null(), True).as_py()) >= 0:
                number = lines.numbers[wrong * len(lines.numbers) // len(cells)]
                raise ValueError(f"line {number}: {cells[wrong].as_py()[:40]!r} is not a number") from None
        return values.to_numpy().reshape(len(lines.numbers), -1)

    def numbers_or_nulls(self, cells: pa.Array) -> pa.Array:
        """NaN for a cell that is empty, and null for one that is no number."""
        cells = pc.replace_substring(self._ungrouped(cells), "\u2212", "-")
        cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), "nan", cells)
        is_plain = pc.match_substring_regex(cells, f"^(?i:{_NUMBER.pattern})$")
        return pc.if_else(is_plain, cells, None).cast(pa.float64())

    def _ungrouped(self, cells: pa.Array) -> pa.Array:
        """With no thousands marks, and a decimal point."""
        marks = "[" + _BLANK_MARKS + {".": ",", ",": "."}.get(self.decimal_marks, "") + "]"
        grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([.,]\d*)?$")
        if grouped.true_count:
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, marks, ""), cells)
        return pc.replace_substring(cells, ",", ".")


def _refuse_grouped_counts(cells: pa.Array) -> None:
    """Among whole counts such as 950, the number 3.037 may mean 3037."""
    grouped = pc.match_substring_regex(cells, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
    if (
        grouped.true_count
        and pc.match_substring_regex(cells, r"^[-+]?\d{3}$").true_count
        and not pc.match_substring_regex(cells, r"[.,](\d\d?|\d{4,})$|^[-+]?0[.,]").true_count
    ):
        example = cells.filter(grouped)[0]
        raise ValueError(f"the mark in {example} may group thousands; save the numbers without grouping")
