"""Tables of numbers: a column for each channel, or a frame or a spectrum a line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from betatron.recordings import timber
from betatron.recordings.cells import is_date, seconds
from betatron.recordings.channel import Channel, Samples, Source, is_counter, spool
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.table import TextTable, head_of

LONGEST_GAP = 1 << 20  # Turns.
_CLOCK_NAME = re.compile(r"(time ?(stamp)?|t|date|frame|turns?|index)\b.*|", re.IGNORECASE)


def channels(source: Source) -> list[Channel]:
    head = [text for _, text in head_of(source.path)]
    if any(map(timber.VARIABLE.match, head)):
        return timber.channels(source)
    if any("\0" in text for text in head):
        raise ValueError("it isn't UTF-8 text, NumPy, HDF5, Parquet, WAV or SDDS")
    table = TextTable.find(source.path)
    return [_rows(table, source)] if table.width >= MIN_TURNS else _columns(table, source)


def _columns(table: TextTable, source: Source) -> list[Channel]:
    """A channel for each column of numbers that doesn't count turns or time."""
    numbers = [table.first_numbers(column) for column in range(table.width)]
    numeric = [column for column, values in enumerate(numbers) if len(values) > len(table.first_rows) / 10]
    counters = [column for column in numeric if is_counter(numbers[column])]
    counter = next(((column, step) for column in counters if (step := _step(numbers[column]))), None)
    first = table.first_rows[0]
    start = [*filter(is_date, first), *(first[column] for column in counters)][:1]

    def load(column: int) -> Samples:
        _refuse_grouped_digits(table.first_cells(column))
        samples = spool(_without_sum(_column(table, column, counter)), source)
        return replace(samples, stamps=seconds(start, source.timezone) if start else None)

    signals = [column for column in numeric if column not in counters] if table.length >= MIN_TURNS else []
    return [Channel(table.names[n] or str(n), (table.length,), partial(load, n)) for n in signals]


def _rows(table: TextTable, source: Source) -> Channel:
    """One channel, whose frames may stand behind a number, a time, or both."""
    clocks = next((column for column in range(2) if not _is_clock(table, column)), 2)
    times: list[str] = []

    def frames() -> Iterator[np.ndarray]:
        for lines in table.pieces():
            yield table.numbers(lines, list(range(clocks, table.width)))
            if clocks:
                times.extend(table.dialect.split(text, clocks)[clocks - 1] for _, text in lines.pairs())

    def load() -> Samples:
        times.clear()
        samples = spool(_without_sum(frames()), source)
        stamps = seconds(times[: samples.shape[0]], source.timezone) if clocks else None
        # Small whole numbers count frames, not seconds.
        is_count = stamps is not None and stamps[-1] < 1e8 and (stamps % 1 == 0).all()
        return replace(samples, stamps=None if is_count else stamps)

    return Channel("0", (table.length, table.width - clocks), load)


def _refuse_grouped_digits(cells: list[str]) -> None:
    """Refuse whole counts written with a thousands separator.

    In a column with 950 and 3.037, the second means 3037, but would be read a thousand times too small.
    """
    grouped = [cell for cell in cells if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell)]
    plain = [cell for cell in cells if re.fullmatch(r"[-+]?\d{1,3}", cell)]
    if grouped and len(grouped) + len(plain) == len(cells) and any(abs(int(cell)) >= 100 for cell in plain):
        raise ValueError(f"the mark in {grouped[0]} may group thousands; save the numbers without grouping")


def _is_clock(table: TextTable, column: int) -> bool:
    """Whether a column before a frame's numbers holds its time or its number."""
    name, values = table.names[column], table.first_numbers(column)
    if is_date(table.first_rows[0][column]) or (name is not None and _CLOCK_NAME.fullmatch(name)):
        return True
    rises = len(values) == len(table.first_rows) > 2 and (np.diff(values) > 0).all()
    return bool(rises and (len(values) > 12 or _step(values)))


def _step(values: np.ndarray) -> float | None:
    """What a counter goes up by, if it only goes up by whole multiples of that."""
    steps = np.diff(values)
    step = float(np.median(steps))
    is_even = step > 0 and np.abs(steps / step - np.maximum(np.rint(steps / step), 1)).max() < 1e-3
    return step if is_even else None


def _column(table: TextTable, column: int, counter: tuple[int, float] | None) -> Iterator[np.ndarray]:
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


def _without_sum(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Leave out a last row that has no label, but is the sum of those above it."""
    total, largest, count, last = 0.0, 0.0, 0, None
    for piece in pieces:
        above, last = piece[:-1] if last is None else np.concatenate([last, piece[:-1]]), piece[-1:]
        known = np.where(np.isfinite(above), above, 0)
        total, count = total + known.sum(axis=0), count + len(above)
        largest = np.maximum(largest, np.abs(known).max(axis=0, initial=0))
        yield above
    if last is None:
        return
    is_sum = count > 2 and np.allclose(last, total, rtol=1e-5, atol=1e-9 * largest)
    # Small whole counts add up to the next one by chance.
    if not (is_sum and ((last % 1 != 0) | (np.abs(last) > largest)).any()):
        yield last
