"""What the tracker is told and what it remembers, as plain arrays that can be stored between frames."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# An entry is called from Python and cached with all that it calls. Kernels without that wrapper compile faster.
entry = njit(cache=True, nogil=True, **_OPTIONS)
kernel = register_jitable(**_OPTIONS)

# What is being followed.
NOTHING, LINE, PEAK = range(3)

# The peak's parameters. Width, height, floor and tails are logarithms; slope and tilt are per bin.
CENTRE, WIDTH, HEIGHT, FLOOR, SLOPE, TILT, TAILS = range(7)
PARAMETERS = 7

# A Hann window correlates neighbouring bins, so that this many count as one.
BINS_PER_SAMPLE = 1.94


class Setup(NamedTuple):
    """
    Attributes:
        low, high: where the tune may lie.
        first, stop: the bins that are analysed: the window and a margin.
        spacing: from one mains harmonic to the next; 0 if there are none, or too close to tell apart.
        turns: in a frame.
        phased: whether the spectra are complex, or only magnitudes.
        patient: whether more frames will follow, so that a doubtful answer can wait for them.
    """

    low: float
    high: float
    first: int
    stop: int
    spacing: float
    turns: float
    phased: bool
    patient: bool


COMB = np.dtype([(name, float) for name in ("frames", "spacing", "variance", "present")])

HARMONIC = np.dtype(
    [
        ("number", float),
        # Running means.
        ("prominence", float),  # Its share of itself and its neighbours: 0.5 in noise.
        ("power", float),
        ("background", float),
        ("leftover", float),  # The power that subtracting a sinusoid leaves.
        ("surprise", float),  # The power that the earlier frames didn't predict.
        ("phasor", complex),  # Its amplitude, with the phase that the whole comb shares taken out.
        # This frame's.
        ("amplitude", complex),
        ("position", float),
        ("position_variance", float),
    ]
)

MEMORY = np.dtype(
    [
        ("frames", float),
        ("gain", float),  # Brings the first frame's highest bin to a size that float32 has room around.
        ("following", np.int64),
        ("presence", float),  # The log odds that the peak is still there.
        ("since_search", float),
        ("rival_wins", float),
        ("bursts", float),  # In a row.
        ("levels", float, 4),  # The mean log power in each quarter of the band.
        ("roughness", float),  # From bin to bin.
        ("restlessness", float),  # From frame to frame.
        ("misfit", float),
        ("followed", float),  # Frames since the lock.
        ("usual_sigma", float),
        ("line_level", float),
        ("line_positions", float, 2),
        ("line_scatter", float),
        ("line_misses", float),
    ]
)


class Bins(NamedTuple):
    """One float32 for each bin of the spectrum."""

    power: np.ndarray  # This frame's, without the comb.
    weight: np.ndarray  # How much of the beam's signal that leaves, from 0 to 1.
    usable: np.ndarray  # The same, but 0 around narrow lines.
    previous: np.ndarray  # The last frame's power.
    contrast: np.ndarray  # The running mean of the log of power over its neighbours'.
    fixed: np.ndarray  # For how many frames a line has stood here beside a resonance.
    overall: np.ndarray  # The running mean of the raw power, also outside the band.
    sums: np.ndarray  # Of weight × power, over the recent frames.
    counts: np.ndarray  # Of the weights.


@kernel
def fast_log(value: np.float32) -> np.float32:
    """The natural logarithm, to 2e-5, in a form that the compiler can vectorise."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)
    mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * np.float32(0.41))
    return np.float32(np.int32(exponent)) * np.float32(0.6931472) + ratio * series


@kernel
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def line_offset(left: complex, middle: complex, right: complex) -> float:
    """How far a sinusoid lies from the middle of three Hann bins. Exact where there is no noise."""
    total = left + 2 * middle + right
    return (2 * (right - left) * np.conj(total)).real / (total.real**2 + total.imag**2 + 1e-60)
