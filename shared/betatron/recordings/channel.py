"""What every format's reader gives: named channels whose numbers are read a slice at a time."""

import math
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from betatron.recordings.limits import MIN_TURNS

MAX_SAMPLES = 1 << 33  # In one channel: a week at the LHC.
MAX_CHANNELS = 100_000
# A 2-D array with no more rows than this, and longer ones than any frame, holds a channel a row.
_FEW_ROWS, _LONGEST_FRAME = 4, 8192


@dataclass(frozen=True)
class Source:
    """A file to read. What a reader opens goes on `resources`, to stay open while its channels are used."""

    path: Path
    timezone: str
    resources: ExitStack


@dataclass(frozen=True)
class Samples:
    """One number a turn (1-D), or a frame or a spectrum a row (2-D).

    Attributes:
        read: takes a slice of the first axis, or for 2-D also an array of row numbers.
        stamps: each row's time, or the first turn's, in seconds; since 1970 if they are large enough.
        rate: samples a second, if the file says.
    """

    shape: tuple[int, ...]
    read: Callable[[Any], np.ndarray]
    stamps: np.ndarray | None = None
    rate: float | None = None


@dataclass(frozen=True)
class Channel:
    """`shape` is (turns,), or (rows, numbers in a row)."""

    name: str
    shape: tuple[int, ...]
    load: Callable[[], Samples] = field(repr=False)

    @property
    def plane(self) -> Literal["H", "V"] | None:
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", re.split("[/:]", self.name)[-1])}
        horizontal = words & {"h", "x", "hor", "horizontal"}
        vertical = words & {"v", "y", "ver", "vert", "vertical"}
        return None if bool(horizontal) == bool(vertical) else "H" if horizontal else "V"

    @property
    def beam(self) -> int | None:
        match = re.search(r"(?<![a-z0-9])b(?:eam)?_?([12])(?![0-9])", self.name.lower())
        return int(match[1]) if match else None


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, mapped anew for each read so that what was read doesn't stay in memory."""

    file: Path | IO[bytes]
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(np.memmap(self.file, self.dtype, "r", self.offset, self.shape, self.order)[index])


def array_channels(
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    read: Callable[[Any], np.ndarray],
    stamps: Callable[[], np.ndarray | None] = lambda: None,
) -> list[Channel]:
    """The channels in an array that `read` indexes: itself, or its few columns or rows."""
    if dtype.kind not in "fiuc" or len(shape) not in (1, 2) or max(shape) < MIN_TURNS or not min(shape):
        return []

    def channel(label: str, size: tuple[int, ...], index: Callable[[Any], Any]) -> Channel:
        return Channel(label, size, lambda: Samples(size, lambda part: read(index(part)), stamps()))

    def numbered(number: int, count: int) -> str:
        return name if count == 1 and name else f"{name}/{number}".lstrip("/")

    if len(shape) == 2 and shape[1] < MIN_TURNS:
        counters = [is_counter(read((slice(0, 1000), column))) for column in range(shape[1])]
        columns = [column for column, counter in enumerate(counters) if not counter]
        return [channel(numbered(n, len(columns)), shape[:1], partial(_in_column, n)) for n in columns]
    if len(shape) == 2 and shape[0] <= _FEW_ROWS and shape[1] > _LONGEST_FRAME:
        return [channel(numbered(n, shape[0]), shape[1:], partial(_in_row, n)) for n in range(shape[0])]
    return [channel(name or "0", shape, lambda part: part)]


def _in_column(column: int, part: slice) -> tuple[slice, int]:
    return part, column


def _in_row(row: int, part: slice) -> tuple[int, slice]:
    return row, part


def named_channels(arrays: Mapping[str, Any]) -> list[Channel]:
    """The channels among named arrays, with the time stamps that are stored beside them."""
    if len(arrays) > MAX_CHANNELS:
        raise ValueError(f"it has more than {MAX_CHANNELS:,} arrays")

    def stamps(name: str | None) -> np.ndarray | None:
        if name and arrays[name].size > 1 << 24:
            return np.asarray(since_1970(arrays[name][:1]))
        return since_1970(np.ravel(arrays[name][()])) if name else None

    numeric = {name for name, array in arrays.items() if array.dtype.kind in "fiu" and array.size}
    clocks = {
        name: next((clock for clock in _clock_names(name) if clock in numeric), None) for name in arrays
    }
    used = set(clocks.values())
    return [
        channel
        for name, array in arrays.items()
        if name not in used
        for channel in array_channels(
            name.removesuffix("!values"),
            array.shape or (),
            array.dtype,
            array.__getitem__,
            partial(stamps, clocks[name]),
        )
    ]


def _clock_names(name: str) -> list[str]:
    """Where pytimber, NXCALS exports, DOROS and people put an array's times."""
    group = name[: name.rfind("/") + 1]
    shared = (group + clock for clock in ("bstTimestamp", "t", "time", "times", "timestamps", "t_stamps"))
    return [f"{name}_t", name.removesuffix("!values") + "!t_stamps", *shared]


def since_1970(stamps: np.ndarray) -> np.ndarray:
    """Time stamps in seconds since 1970, from stamps in s, ms, µs or ns.

    The unit is told from their size: only one of the four gives a date from 1973 to 5138.
    """
    stamps = np.asarray(stamps, float)
    largest = np.abs(stamps[np.isfinite(stamps)]).max(initial=0)
    return stamps / next((unit for unit in (1, 1e3, 1e6) if largest < 1e11 * unit), 1e9)


def is_counter(values: np.ndarray) -> bool:
    """Whether a column counts turns or time, and so is no signal."""
    return bool(len(values) > 2 and (values[1:] >= values[:-1]).all() and values[-1] > values[0])


def spool(pieces: Iterable[np.ndarray], source: Source) -> Samples:
    """Collect what can only be parsed from start to end in a temporary file, so that memory stays flat."""
    file = source.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    rows, row_shape = 0, ()
    for piece in pieces:
        rows, row_shape = rows + len(piece), piece.shape[1:]
        if file.tell() > 8 * MAX_SAMPLES:
            raise ValueError(f"a channel has more than {MAX_SAMPLES:,} numbers")
        file.write(np.ascontiguousarray(piece, float).data)
    file.flush()
    shape = (rows, *row_shape)
    return Samples(shape, StoredArray(file, np.dtype(float), shape).__getitem__)
