"""Tables of numbers: a column for each channel, or a frame or a spectrum a line."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from betatron.tune.formats import timber
from betatron.tune.formats.cells import MISSING, Dialect, Lines, is_date, is_number, pieces_of, seconds
from betatron.tune.formats.channel import Channel, Samples, Source, is_counter, spool
from betatron.tune.options import MIN_TURNS

HEAD_LINES = 200  # From which the layout is told.
LONGEST_GAP = 1 << 20  # Turns.
_COMMENT = "^(#($|[^Nn]|[Nn][^/])|[%!@]|//)"  # But not #N/A.
_UNIT = re.compile(r"[\[(].*[\])]|[muµn]?[ms]|[muµ]V|dB.?|a\.?u\.?|counts|turns", re.IGNORECASE)
_CLOCK_NAME = re.compile(r"(time ?(stamp)?|t|date|frame|turns?|index)\b.*|", re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    """`start` is the number of the first line of data."""

    source: Source
    dialect: Dialect
    start: int
    width: int

    def pieces(self) -> Iterator[Lines]:
        for lines in pieces_of(self.source.path):
            comments = pc.match_substring_regex(lines.texts, _COMMENT).to_numpy(zero_copy_only=False)
            if len((data := lines.where((lines.numbers >= self.start) & ~comments)).numbers):
                yield data

    def numbers(self, lines: Lines, columns: list[int]) -> np.ndarray:
        cells = self.dialect.table(lines, self.width)
        if columns != list(range(self.width)):
            cells = cells.take(np.add.outer(np.arange(len(lines.numbers)) * self.width, columns).ravel())
        return self.dialect.numbers(cells, lines)


def channels(source: Source) -> list[Channel]:
    head = next((lines.pairs(HEAD_LINES) for lines in pieces_of(source.path) if len(lines.numbers)), [])
    if any(timber.VARIABLE.match(text) for _, text in head):
        return timber.channels(source)
    if any("\0" in text for _, text in head):
        raise ValueError("it isn't UTF-8 text, NumPy, HDF5, Parquet, WAV or SDDS")
    table, names, rows = _layout(source, head)
    count = sum(len(lines.numbers) for lines in table.pieces())
    if table.width >= MIN_TURNS:
        skipped = 0
        while skipped < 2 and _is_clock(names[skipped], [row[skipped] for row in rows]):
            skipped += 1
        load = partial(_load_rows, table, skipped)
        return [Channel("0", (count, table.width - skipped), load)]

    def values(column: int) -> np.ndarray:
        return np.array([float(row[column].replace(",", ".")) for row in rows if is_number(row[column])])

    numeric = [column for column in range(table.width) if len(values(column)) > len(rows) / 10]
    counters = [column for column in numeric if is_counter(values(column))]
    dates = [column for column in range(table.width) if is_date(rows[0][column])]
    steps = [(column, _step(values(column))) for column in counters]
    counter = next(((column, step) for column, step in steps if step), None)
    start = partial(seconds, [rows[0][(dates + counters)[0]]], source.timezone) if dates + counters else None
    signals = [column for column in numeric if column not in counters] if count >= MIN_TURNS else []

    def load_column(column: int) -> Samples:
        _refuse_grouped_digits([row[column] for row in rows])
        samples = spool(_column(table, column, counter), source)
        return replace(samples, stamps=start() if start else None)

    return [Channel(names[n] or str(n), (count,), partial(load_column, n)) for n in signals]


def _layout(source: Source, head: list[tuple[int, str]]) -> tuple[_Table, list[str | None], list[list[str]]]:
    """The table, its columns' names and its first rows. Titles and counts above it are passed over."""
    data = [(number, text) for number, text in head if not re.match(_COMMENT, text)]
    if not data:
        raise ValueError("it has no numbers")
    dialect = Counter(Dialect.of(text) for _, text in data[::-1][:20]).most_common(1)[0][0]
    rows = {number: dialect.split(text) for number, text in data}
    numeric = {number: cells for number, cells in rows.items() if _is_data(cells)}
    if not numeric:
        raise ValueError("it has no lines of numbers")
    # Of widths that are equally common, the widest: the other is a count, or is cut off.
    widths = Counter(map(len, numeric.values()))
    width = max(widths, key=lambda size: (widths[size], size))
    body = {number: cells for number, cells in numeric.items() if len(cells) == width}
    start = min(body)
    if len(body) > 2 and _is_header(body[start], list(body.values())[1]):
        del body[start]
        start = min(body)
    above = [dialect.split(text.lstrip("#%! ")) for number, text in head if number < start]
    header = above[-1] if above else []
    if len(above) > 1 and len(above[-2]) == len(header) and _names_nothing(header):
        header = above[-2]
    is_too_wide = any(header[width:])
    if all(not cells[-1] for cells in body.values()):
        width -= 1
    named = len(header) >= width and not is_too_wide and not is_number(header[width - 1])
    names: list[str | None] = [*header[:width]] if named else [None] * width
    if (
        width == 2
        and dialect.separator == ","
        and not named
        and _could_be_decimal_commas(list(body.values()))
    ):
        return _Table(source, Dialect(";"), start, 1), [None], [[",".join(cells)] for cells in body.values()]
    return _Table(source, dialect, start, width), names, list(body.values())


def _is_data(cells: list[str]) -> bool:
    plain = sum(is_number(cell) or is_date(cell) or cell.lower() in MISSING for cell in cells[:64])
    return plain > len(cells[:64]) / 2 and (any(is_number(cell) for cell in cells) or cells == [""])


def _names_nothing(cells: list[str]) -> bool:
    """Whether a line above the numbers gives their units, or is a first row whose values are missing."""
    return all(_UNIT.fullmatch(cell) or is_date(cell) or cell.lower() in MISSING for cell in cells)


def _is_header(cells: list[str], below: list[str]) -> bool:
    """Whether a line that is mostly numbers labels the columns: 0, 1, 2, or a spectrum's frequencies."""
    labels = [float(cell.replace(",", ".")) for cell in cells if is_number(cell)]
    if len(cells) >= MIN_TURNS:
        return is_counter(np.array(labels))
    return [cell for cell in cells if cell] == [str(n) for n in range(len(labels))] and not below[-1].lstrip(
        "-"
    ).isdigit()


def _could_be_decimal_commas(rows: list[list[str]]) -> bool:
    """Whether "-0,25" is one number. Two integer columns would have a counter first, or signs in both."""
    if not all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", ",".join(cells)) for cells in rows):
        return False
    if is_counter(np.array([int(cells[0]) for cells in rows])):
        return False
    if any(cells[0] == "-0" or re.match(r"0\d|.*[eE]", cells[1]) for cells in rows):
        return True
    raise ValueError(
        f"{','.join(rows[0])} could be one number or two; add a header line, or use a decimal point"
    )


def _refuse_grouped_digits(cells: list[str]) -> None:
    """Whole counts such as 950 and 3.037, which would be read on two scales."""
    grouped = [cell for cell in cells if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell)]
    plain = [cell for cell in cells if re.fullmatch(r"[-+]?\d{1,3}", cell)]
    if grouped and len(grouped) + len(plain) == len(cells) and any(abs(int(cell)) >= 100 for cell in plain):
        raise ValueError(f"the mark in {grouped[0]} may group thousands; save the numbers without grouping")


def _is_clock(name: str | None, cells: list[str]) -> bool:
    """Whether a column before a frame's numbers holds its time or its number."""
    if is_date(cells[0]) or (name is not None and _CLOCK_NAME.fullmatch(name)):
        return True
    if not all(map(is_number, cells)):
        return False
    values = np.array([float(cell.replace(",", ".")) for cell in cells])
    return bool((np.diff(values) > 0).all() and len(values) > 2 and (len(values) > 12 or _step(values)))


def _step(values: np.ndarray) -> float | None:
    """What a counter goes up by, if it only goes up by whole multiples of that."""
    steps = np.diff(values)
    step = float(np.median(steps))
    return (
        step
        if step > 0 and np.abs(steps / step - np.maximum(np.rint(steps / step), 1)).max() < 1e-3
        else None
    )


def _column(table: _Table, column: int, counter: tuple[int, float] | None) -> Iterator[np.ndarray]:
    """A column's numbers, with NaN for the turns that the counter skips."""
    last = None
    for lines in table.pieces():
        if counter is None:
            yield table.numbers(lines, [column])[:, 0]
            continue
        count, values = table.numbers(lines, [counter[0], column]).T
        steps = np.diff(count, prepend=count[0] - counter[1] if last is None else last) / counter[1]
        last = count[-1]
        # A counter that starts again, or leaps, says nothing about what is missing.
        steps = np.where((steps > 1.5) & (steps < LONGEST_GAP), np.rint(steps), 1).astype(int)
        if steps.sum() > len(steps) + 4 * LONGEST_GAP:
            raise ValueError(f"most turns after line {lines.numbers[0]} are missing")
        filled = np.full(steps.sum(), np.nan)
        filled[np.cumsum(steps) - 1] = values
        yield filled


def _load_rows(table: _Table, skipped: int) -> Samples:
    times: list[str] = []

    def frames() -> Iterator[np.ndarray]:
        for lines in table.pieces():
            yield table.numbers(lines, list(range(skipped, table.width)))
            if skipped:
                times.extend(
                    text.split(table.dialect.separator, skipped)[skipped - 1].strip('" ')
                    for _, text in lines.pairs()
                )

    samples = spool(frames(), table.source)
    stamps = seconds(times, table.source.timezone) if skipped else None
    # Small whole numbers count frames, not seconds.
    is_count = stamps is not None and stamps[-1] < 1e8 and (stamps % 1 == 0).all()
    return replace(samples, stamps=None if is_count else stamps)
