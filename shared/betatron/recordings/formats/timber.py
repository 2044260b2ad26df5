"""Timber's CSV export: for each variable a `VARIABLE:` line, a header, and a time and its values a line."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from betatron.recordings.cells import Lines, cells_of, is_number, numbers_in, pieces_of, separator_of, split
from betatron.recordings.channel import MAX_CHANNELS, Channel, Samples, Source, spool
from betatron.recordings.limits import MIN_TURNS
from betatron.recordings.times import is_date, seconds

VARIABLE = re.compile(r'"?VARIABLE:\s*([^",;\t]+)', re.IGNORECASE)


def channels(source: Source) -> list[Channel]:
    counts: dict[str, int] = {}
    firsts: dict[str, tuple[str, str]] = {}
    for variable, timezone, _, text in _rows(source):
        counts[variable] = counts.get(variable, 0) + 1
        firsts.setdefault(variable, (text, timezone))
        if len(counts) > MAX_CHANNELS:
            raise ValueError(f"it has more than {MAX_CHANNELS:,} variables")
    found = []
    for variable, (text, timezone) in firsts.items():
        separator = separator_of(text)
        width = len(split(text.rstrip(",;\t"), separator)) - 1
        if width >= MIN_TURNS:
            load = partial(_load, source, variable, separator, width, timezone)
            found.append(Channel(variable, (counts[variable], width), load))
    return found


def _rows(source: Source) -> Iterator[tuple[str, str, int, str]]:
    """Each line of data, with its variable, the zone of its time, and its number."""
    variable, timezone, begun = None, source.timezone, False
    for number, text in chain.from_iterable(lines.pairs() for lines in pieces_of(source.path)):
        first = re.split("[,;\t]", text[:60])[0].strip('" ')
        if named := VARIABLE.match(text):
            variable, timezone, begun = named[1].strip(), source.timezone, False
        elif variable and (is_date(first) or is_number(first)):
            begun = True
            yield variable, timezone, number, text
        elif first.lower().startswith("timestamp"):
            timezone = "UTC" if "UTC" in first.upper() else source.timezone
        elif begun and not text.startswith("#"):
            raise ValueError(f"line {number}: {first!r} is not a time")


def _load(source: Source, variable: str, separator: str | None, width: int, timezone: str) -> Samples:
    times: list[str] = []

    def frames() -> Iterator[np.ndarray]:
        rows = (row for row in _rows(source) if row[0] == variable)
        while piece := list(islice(rows, 1 + (1 << 18) // width)):
            parts = [text.partition(separator or " ") for *_, text in piece]
            times.extend(part[0].strip('" ') for part in parts)
            lines = Lines(np.array([row[2] for row in piece]), pa.array([part[2] for part in parts]))
            yield numbers_in(cells_of(lines, separator, width), lines).reshape(-1, width)

    stored = spool(frames(), source)
    return Samples(stored.shape, stored.__getitem__, seconds(times, timezone))
