"""The channels in a table: a column each with a turn a line, or a frame or a spectrum a line."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betatron.recordings.cells import matching, numbers_in
from betatron.recordings.channel import (
    MAX_BINS,
    MAX_CHANNELS,
    Axis,
    Channel,
    Samples,
    Source,
    Transposed,
    frev_from,
    spool,
)
from betatron.recordings.counters import JITTER, with_gaps, without_sum
from betatron.recordings.headings import seconds_in, stated_frev, words
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.roles import MOST_LABELS, UNIX_TIME, column_role, numbered_columns
from betatron.recordings.table import Table
from betatron.recordings.times import is_date, seconds


def table_channels(table: Table, source: Source) -> list[Channel]:
    """The header decides the layout; without one, a line of 64 or more numbers is a frame or a spectrum."""
    width = len(table.names)
    run, axis = numbered_columns(table)
    if width >= MIN_TURNS and not any(table.names[1:]):
        labels = [column for column in range(MOST_LABELS) if column_role(table, column, is_beside_frame=True)]
        run = range(max(labels, default=-1) + 1, width)
    roles = {column: column_role(table, column, bool(run)) for column in range(width) if column not in run}
    if {"time", "turn"} & {*roles.values()}:  # Then a tune that ramps is a note on each line, and no axis.
        notes = ("tune", "frequency") if run else ("tune",)
        roles = {column: "serial" if role in notes else role for column, role in roles.items()}
    layout = _Layout(table, source, roles)
    if run and not layout.has_a_turn_a_line():
        return [
            Channel(key or "0", layout.rows_shape(key, lines, run), partial(layout.load_rows, key, run, axis))
            for key, lines in layout.sources().items()
        ]
    signals = [
        n for n in range(width) if not roles.get(n) and np.isfinite(table.first_numbers(n)).mean() > 0.1
    ]
    return [
        Channel(f"{key}/{table.names[n] or n}".lstrip("/"), (lines,), partial(layout.load_column, key, n))
        for key, lines in layout.sources().items()
        for n in signals
        if lines >= MIN_TURNS
    ]


@dataclass(frozen=True)
class _Layout:
    """`roles` has the role of each column outside the frames' numbers; None for a signal."""

    table: Table
    source: Source
    roles: dict[int, str | None]

    def columns(self, *roles: str) -> list[int]:
        return [column for role in roles for column, its in self.roles.items() if its == role]

    def heading(self, column: int) -> str:
        return f"{self.table.names[column]} {self.table.units[column]}".strip()

    def has_a_turn_a_line(self) -> bool:
        """Whether the lines count turns one by one, or follow each other as closely as turns do."""
        if turns := self.columns("turn"):
            return bool(np.nanmedian(np.diff(self.table.first_numbers(turns[0]), append=np.inf)) == 1)
        clock = self.columns("time")
        if not clock or self.table.length < MIN_TURNS:
            return False
        times = self._seconds([self.table.first_cells(column) for column in clock])
        return frev_from(1, np.median(np.diff(times))) is not None

    def sources(self) -> dict[str, int]:
        """The number of lines of each beam, plane or BPM that the lines name; of "" if all are of one."""
        counts: Counter[str] = Counter()
        for _, labels in self.table.read([], self.columns("source")) if self.columns("source") else ():
            counts.update(self._keys(labels).to_pylist())
            if len(counts) > MAX_CHANNELS:
                raise ValueError(f"its lines name more than {MAX_CHANNELS:,} channels")
        return counts if len(counts) > 1 else {"": self.table.length}

    def _keys(self, labels: list[pa.Array]) -> pa.Array:
        """Such as `beam1/H`: a number comes after its column's name."""
        prefixes = ["".join(sorted(words(self.table.names[column]))[:1]) for column in self.columns("source")]
        named = [
            pc.replace_substring_regex(cells.cast(pa.string()), r"^(\d*)$", rf"{prefix}\1")
            for prefix, cells in zip(prefixes, labels, strict=True)
        ]
        return pc.binary_join_element_wise(*named, "/")

    def _read(
        self, key: str, columns: list[int], labels: list[int]
    ) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        """The lines of one source."""
        for numbers, cells in self.table.read(columns, labels + (self.columns("source") if key else [])):
            if key:
                chosen = pc.equal(self._keys(cells[len(labels) :]), key).to_numpy(zero_copy_only=False)
                numbers, cells = numbers[chosen], [column.filter(chosen) for column in cells[: len(labels)]]
            if len(numbers):
                yield numbers, cells

    def _seconds(self, columns: list[list[str]]) -> np.ndarray:
        """From the cells of the columns of times. A date and a time of day may have one each."""
        clocks = self.columns("time")
        if len(columns) > 1 and is_date(columns[0][0]) and ":" not in columns[0][0] and ":" in columns[1][0]:
            return seconds([*map(" ".join, zip(*columns[:2], strict=True))], self.source.timezone)
        zone = "UTC" if clocks and "utc" in words(self.heading(clocks[0])) else self.source.timezone
        return seconds(columns[0], zone, seconds_in(self.heading(clocks[0])) if clocks else 1)

    def _axis(self, key: str, columns: list[int]) -> Axis | None:
        if not columns:
            return None
        values = np.concatenate([numbers[:, 0] for numbers, _ in self._read(key, columns[:1], [])])
        return Axis(values, self.heading(columns[0]) or None)

    def rows_shape(self, key: str, lines: int, run: range) -> tuple[int, ...]:
        """Lines of frequencies have a spectrum a column. A BPM's only line is all its turns, not a frame."""
        if self.columns("frequency", "tune"):
            return len(run), lines
        return (len(run),) if key and lines == 1 else (lines, len(run))

    def load_rows(self, key: str, run: range, axis: Axis | None) -> Samples:
        clocks = self.columns("time") or self.columns("counter")[-1:]
        times: list[list[str]] = [[] for _ in clocks]

        def frames() -> Iterator[np.ndarray]:
            for numbers, labels in self._read(key, list(run), clocks):
                for cells, more in zip(times, labels, strict=True):
                    cells.extend(more.to_pylist())
                yield numbers

        stored, frev = spool(without_sum(frames()), self.source), stated_frev(self.table.title)
        if frequencies := self._axis(key, self.columns("frequency", "tune")):
            spectra = Transposed(stored)
            return Samples(spectra.shape, spectra.__getitem__, frev=frev, axis=frequencies)
        stamps = self._seconds([cells[: stored.shape[0]] for cells in times]) if clocks else None
        if stamps is not None and not self.columns("time") and stamps[-1] < 1e8 and (stamps % 1 == 0).all():
            stamps = None  # Small whole numbers count frames, not seconds.
        if key and stored.shape[0] == 1:
            return Samples(stored.shape[1:], lambda part: stored[0, part], stamps, frev=frev, axis=axis)
        return Samples(stored.shape, stored.__getitem__, stamps, frev=frev, axis=axis)

    def load_column(self, key: str, column: int) -> Samples:
        """A counter shows the missing turns, and the first and last times the revolution frequency."""
        turn, clocks, counters = self.columns("turn"), self.columns("time"), self.columns("counter")
        frequencies = [] if turn else self.columns("frequency", "tune")
        numeric_clocks = [n for n in clocks if np.isfinite(self.table.first_numbers(n)).any()]
        counter = [] if frequencies else [*turn, *numeric_clocks, *counters][:1]
        clocks = clocks or [n for n in counters if self.table.first_numbers(n)[0] > UNIX_TIME][:1]
        times: list[list[str]] = [[] for _ in clocks]

        def lines() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for numbers, labels in self._read(key, [column], clocks + counter):
                for kept, cells in zip(times, labels, strict=False):
                    cells = cells.filter(matching(cells, r"\d"))
                    kept[:] = (kept[:MIN_TURNS] or cells[:MIN_TURNS].to_pylist()) + cells[-1:].to_pylist()
                yield numbers[:, 0], numbers_in(labels[-1]) if counter else np.empty(0)

        turns = with_gaps(lines(), bool(turn)) if counter else (values for values, _ in lines())
        stored, stamps, implied = spool(without_sum(turns), self.source), None, None
        if clocks and all(times) and not frequencies:
            clock = self._seconds(times)
            untimed = int(matching(pa.array(self.table.first_cells(clocks[0])), r"\d").argmax())
            stamps, implied = clock[:1], frev_from(stored.shape[0] - 1 - untimed, clock[-1] - clock[0])
            if implied and abs(np.median(np.diff(clock)) * implied - 1) > JITTER:
                implied = None  # The times are too coarse, or leap.
        may_be_spectrum = not turn and not clocks and stored.shape[0] <= MAX_BINS
        return Samples(
            stored.shape,
            stored.__getitem__,
            stamps,
            frev=stated_frev(self.table.title) or implied,
            content="turns" if turn or implied else None,
            heading=self.heading(column),
            axis=self._axis(key, frequencies or (counter if may_be_spectrum else [])),
        )
