"""Reading one channel of numbers from a file."""

import io
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from betatron.errors import InputError, reading

MIN_SAMPLES = 64


def read_channel(path: Path, channel: str | None) -> np.ndarray:
    """One sample a turn (1-D), or one frame or spectrum a row (2-D)."""
    match path.suffix.lower():
        case ".npy":
            with reading(path, "a NumPy array"):
                values = np.load(path, mmap_mode="r", allow_pickle=False)
        case ".h5" | ".hdf5":
            with reading(path, "an HDF5 file"), h5py.File(path) as file:
                names: list[str] = []
                file.visit(names.append)
                names = [name for name in names if getattr(file[name], "size", 0) >= MIN_SAMPLES]
                values = file[_choose(path, names, channel and channel.strip("/"))][()]
        case _:
            with reading(path, "columns of numbers"):
                values = _read_text(path, channel)
    if values.dtype.kind not in "fiu" or values.ndim not in (1, 2) or values.shape[-1] < MIN_SAMPLES:
        raise InputError(f"{path}: expected at least {MIN_SAMPLES} real numbers in a column, or in each row")
    return values


def _read_text(path: Path, channel: str | None) -> np.ndarray:
    lines = [line.replace(",", " ").split() for line in path.read_text("utf-8-sig").splitlines()]
    width = len(lines[-1] or lines[-2])
    text = "\n".join(" ".join(fields) for fields in lines if len(fields) == width)
    table = pd.read_csv(io.StringIO(text), sep=" ", header=0 if text[0].isalpha() else None)
    if width >= MIN_SAMPLES:
        return table.to_numpy(float)
    signals = {str(name): column for name, column in table.items() if not column.is_monotonic_increasing}
    return signals[_choose(path, list(signals), channel)].to_numpy(float)


def _choose(path: Path, names: Sequence[str], channel: str | None) -> str:
    if channel is None and len(names) == 1:
        return names[0]
    if channel not in names:
        problem = f"no channel {channel!r}" if channel else "choose a channel with --channel"
        raise InputError(f"{path}: {problem}; it has: {', '.join(names) or 'none'}")
    assert channel
    return channel
