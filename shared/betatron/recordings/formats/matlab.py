"""MATLAB's .mat: up to version 7 through SciPy, and version 7.3, which is HDF5."""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from betatron.recordings.channel import Channel, Source, Transposed, check_packing
from betatron.recordings.formats import hdf5
from betatron.recordings.formats.named_arrays import named_channels

MAX_NUMBERS = 1 << 28  # In a file before version 7.3, which is read whole.


class _Vector:
    """A matrix with one row or one column, as MATLAB stores a vector."""

    def __init__(self, matrix: hdf5.Dataset) -> None:
        self.matrix, self.dtype, self.size, self.shape = matrix, matrix.dtype, matrix.size, (matrix.size,)

    def __getitem__(self, index: Any) -> np.ndarray:
        (part,) = (index or (slice(None),)) if isinstance(index, tuple) else (index,)
        return self.matrix[(0, part) if self.matrix.shape[0] == 1 else (part, 0)]


def channels(source: Source) -> list[Channel]:
    if h5py.is_hdf5(source.path):
        # MATLAB stores a matrix column by column, and text as numbers.
        return named_channels(
            {
                name: _Vector(matrix) if 1 in matrix.shape else Transposed(matrix)
                for name, matrix in hdf5.datasets(source).items()
                if len(matrix.shape) == 2
                and not name.startswith("#")
                and matrix.stored.attrs.get("MATLAB_class") not in (b"char", b"logical")
            }
        )
    numbers = sum(math.prod(shape) for _, shape, _ in whosmat(source.path, appendmat=False))
    check_packing(numbers, source.path)
    if numbers > MAX_NUMBERS:
        raise ValueError(f"it has more than {MAX_NUMBERS:,} numbers; save it with -v7.3")
    return named_channels(dict(_arrays("", loadmat(source.path, appendmat=False, simplify_cells=True))))


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A structure's fields as `structure/field`, and cells by their number from 1."""
    is_cell = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object)
    if isinstance(value, dict) or is_cell:
        for key, item in enumerate(value, 1) if is_cell else value.items():
            if not str(key).startswith("__"):
                yield from _arrays(f"{name}/{key}".lstrip("/"), item)
    else:
        yield name, np.asarray(value)
