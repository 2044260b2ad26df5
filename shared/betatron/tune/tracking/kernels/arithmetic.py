"""How the kernels are compiled, and the small functions that they share."""

from typing import Any

import numpy as np
from numba import njit

from betatron.kernels import cached

_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"},  # All but the promise that there is no NaN.
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # They allocate nothing, and counting references is much of the code to compile.
}
entry = cached(**_OPTIONS)  # What Python calls.
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
kernel = njit(**_INNER_OPTIONS)  # What only other kernels call.
inlined = njit(**_INNER_OPTIONS, forceinline=True)  # The same, where a call would cost more than the work.

ONE = np.float32(1)  # Beside a plain 1, float32 would become float64.
TINY = np.float32(1e-12)  # Power, far below float32's rounding in a spectrum that peaks at 1e6.


@kernel
def fast_log(value: np.float32) -> np.float32:
    """The natural logarithm, to 2e-5, in a form that the compiler can vectorise."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
    ratio = (mantissa - ONE) / (mantissa + ONE)
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * np.float32(0.41))
    return np.float32(np.int32(exponent)) * np.float32(0.6931472) + ratio * series


@kernel
def squared(amplitude: Any) -> Any:
    """In the amplitude's own precision."""
    return amplitude.real * amplitude.real + amplitude.imag * amplitude.imag


@kernel
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inlined
def highest(values: np.ndarray, first: int, stop: int) -> int:
    """Where `values` is highest from `first` up to `stop`."""
    best = first
    for at in range(first, stop):
        if values[at] > values[best]:
            best = at
    return best
