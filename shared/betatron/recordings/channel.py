"""What every format's reader gives: named channels whose numbers are read a slice at a time."""

import math
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from betatron.recordings.headings import hertz_in, role_of
from betatron.recordings.limits import MIN_TURNS

MAX_SAMPLES = 1 << 33  # In one channel: a week at the LHC.
MAX_CHANNELS = 100_000
MAX_BINS = 1 << 20  # In a spectrum.
# Revolution frequencies, in Hz, from a ring of 150 km to one of 3 m. Times that imply another aren't turns'.
SLOWEST_RING, FASTEST_RING = 2e3, 1e8
# Noise can't be packed, so a recording takes a bit a number or more. This allows for long dead stretches.
MOST_NUMBERS_A_BYTE, FEW_NUMBERS = 256, 1 << 24
# A 2-D array with no more rows than this, and longer ones than any frame, holds a channel a row.
_FEW_ROWS, _LONGEST_FRAME = 4, 8192


@dataclass(frozen=True)
class Source:
    """A file to read. What a reader opens goes on `resources`, to stay open while its channels are used."""

    path: Path
    timezone: str
    resources: ExitStack


@dataclass(frozen=True)
class Axis:
    """The numbers that label a row's values, which are its frequencies if it is a spectrum.

    Attributes:
        name: their heading, which may give their unit.
    """

    values: np.ndarray
    name: str | None = None

    @property
    def is_frequency(self) -> bool:
        return role_of(self.name) in ("frequency", "tune") or hertz_in(self.name) is not None


@dataclass(frozen=True)
class Samples:
    """One number a turn (1-D), or a frame or a spectrum a row (2-D). They may be complex, as x − i·px.

    Attributes:
        read: takes a slice of the first axis, or for 2-D also an array of row numbers.
        stamps: each row's time, or the first turn's, in seconds; since 1970 if they are large enough.
        rate: samples a second of audio, which may have been resampled.
        frev: the revolution frequency, in Hz, if the file gives or implies it.
        content: what the file's format or header says that the numbers are.
        heading: more words about them than the channel's name has, such as their unit.
    """

    shape: tuple[int, ...]
    read: Callable[[Any], np.ndarray]
    stamps: np.ndarray | None = None
    rate: float | None = None
    frev: float | None = None
    content: Literal["turns", "spectra"] | None = None
    heading: str = ""
    axis: Axis | None = None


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


class Transposed:
    """A 2-D array, read with its rows as columns."""

    def __init__(self, array: Any) -> None:
        self.array, self.dtype, self.size, self.shape = array, array.dtype, array.size, array.shape[::-1]

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, columns = (*(index if isinstance(index, tuple) else (index,)), slice(None), slice(None))[:2]
        return np.ascontiguousarray(self.array[columns, rows].T)


def array_channels(name: str, array: Any, describe: Callable[[Samples], Samples] = replace) -> list[Channel]:
    """The channels in an array: itself, or its few columns or rows. `describe` adds what the file says."""
    shape: tuple[int, ...] = array.shape or ()
    if array.dtype.kind not in "fiuc" or len(shape) not in (1, 2) or max(shape) < MIN_TURNS or not min(shape):
        return []
    counters: list[int] = []

    def channel(label: str, size: tuple[int, ...], index: Callable[[Any], Any]) -> Channel:
        def load() -> Samples:
            axis = Axis(array[:, counters[0]].real) if counters and shape[0] <= MAX_BINS else None
            return describe(Samples(size, lambda part: array[index(part)], axis=axis))

        return Channel(label, size, load)

    def numbered(number: int, count: int) -> str:
        return name if count == 1 and name else f"{name}/{number}".lstrip("/")

    if len(shape) == 2 and shape[1] < MIN_TURNS:
        counters += [n for n in range(shape[1]) if shape[1] > 1 and is_counter(array[:1000, n].real)]
        columns = [column for column in range(shape[1]) if column not in counters]
        return [channel(numbered(n, len(columns)), shape[:1], partial(_in_column, n)) for n in columns]
    if len(shape) == 2 and shape[0] <= _FEW_ROWS and shape[1] > _LONGEST_FRAME:
        return [channel(numbered(n, shape[0]), shape[1:], partial(_in_row, n)) for n in range(shape[0])]
    return [channel(name or "0", shape, lambda part: part)]


def _in_column(column: int, part: slice) -> tuple[slice, int]:
    return part, column


def _in_row(row: int, part: slice) -> tuple[int, slice]:
    return row, part


def frev_from(turns: float, duration: float) -> float | None:
    """The revolution frequency at which these turns take `duration` s, if a ring can have it."""
    return turns / duration if SLOWEST_RING * duration < turns < FASTEST_RING * duration else None


def check_packing(numbers: int, path: Path) -> None:
    """Refuse a small file that claims so many numbers that nearly all must be the same."""
    if numbers > max(FEW_NUMBERS, MOST_NUMBERS_A_BYTE * (size := path.stat().st_size)):
        raise ValueError(f"its {size:,} bytes unpack to {numbers:,} numbers, which no measured signal does")


def is_counter(values: np.ndarray) -> bool:
    """Whether a column counts turns or time, and so is no signal."""
    values = values[np.isfinite(values)]
    return bool(len(values) > 2 and (values[1:] >= values[:-1]).all() and values[-1] > values[0])


def spool(pieces: Iterable[np.ndarray], source: Source) -> StoredArray:
    """Collect what can only be parsed from start to end in a temporary file, so that memory stays flat."""
    file = source.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    rows, row_shape = 0, ()
    for piece in pieces:
        rows, row_shape = rows + len(piece), piece.shape[1:]
        if file.tell() > 8 * MAX_SAMPLES:
            raise ValueError(f"a channel has more than {MAX_SAMPLES:,} numbers")
        file.write(np.ascontiguousarray(piece, float).data)
    file.flush()
    return StoredArray(file, np.dtype(float), (rows, *row_shape))
