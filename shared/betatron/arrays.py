"""The array types of this package, and the few statistics that all of it uses."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Singles = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def wrap(phase: Floats) -> Floats:
    """Into [-0.5, 0.5), for phases in units of 2π."""
    return (phase + 0.5) % 1 - 0.5


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def robust_rms(values: Floats) -> float:
    """The rms of the Gaussian core, which outliers don't move."""
    return float(1.4826 * np.median(np.abs(values)))
