"""What the tracker is told and what it remembers, as plain arrays that can be stored between frames."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from betatron.kernels import cached

_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True}
kernel = njit(**_OPTIONS, **_UNWRAPPED)  # Python must not call these.
# Numba optimises a kernel's code again in each kernel above it. One with a single caller can skip its turn.
inlined = njit(inline="always", **_OPTIONS)
entry = cached(**_OPTIONS)  # What Python calls.

# What is being followed.
NOTHING, LINE, PEAK = range(3)

STATUSES = ("ok", "no_peak", "uncertain", "gap")
OK, NO_PEAK, UNCERTAIN, GAP = range(4)

# A Hann window correlates neighbouring bins, so that this many count as one.
BINS_PER_SAMPLE = 1.94
NARROW = 2.5  # A peak of less than this half-width could be taken for a line.
SLIMMEST = 1.2  # And this narrow, it is one unless it has wings.
ONE = np.float32(1)  # Beside a plain 1, float32 would become float64.
TINY = np.float32(1e-12)  # Power, far below float32's rounding in a spectrum that peaks at 1e6.


class Setup(NamedTuple):
    """What holds for a whole record.

    Attributes:
        low, high: where the tune may lie.
        first, stop: the bins that are analysed: the window and a margin.
        spacing: from one mains harmonic to the next; 0 if there are none, or too close to tell apart.
        turns: in a frame.
        unit: the number of bins in a tune of 1/2048, the unit in which `motion` gives its steps.
        has_phases: whether the spectra are complex, or only magnitudes.
        can_wait: whether more frames will follow, so that a doubtful answer can wait for them.
    """

    low: float
    high: float
    first: int
    stop: int
    spacing: float
    turns: float
    unit: float
    has_phases: bool
    can_wait: bool


COMB = np.dtype([(name, float) for name in ("n_spectra", "spacing", "variance", "present")])

HARMONIC = np.dtype(
    [
        ("number", float),
        # Running means.
        ("prominence", float),  # Its share of itself and its neighbours: 0.5 in noise.
        ("power", float),
        ("below", float),  # The power beside it.
        ("above", float),
        ("background", float),
        ("residual", float),  # The power that subtracting a sinusoid leaves.
        ("innovation_power", float),  # The power that the earlier frames didn't predict.
        ("phasor", complex),  # Its amplitude, with the phase that the whole comb shares taken out.
        # This frame's.
        ("amplitude", complex),
        ("position", float),
        ("position_variance", float),
        ("hides_a_line", float),  # Whether part of `amplitude` was put back, as the beam's.
    ]
)

MEMORY = np.dtype(
    [
        ("frames", float),  # Since the level last changed for good.
        ("scale", float),  # Keeps the spectra far from float32's overflow and underflow.
        ("levels", float, 4),  # The mean log power in each quarter of the band.
        ("bursts", float),  # In a row.
        ("bin_scatter", float),  # The power's scatter from bin to bin.
        ("frame_scatter", float),  # The same from frame to frame.
        ("following", np.int64),
        ("age", float),  # Frames since the lock.
        ("followed", float),  # Those of them that showed the peak or line.
        ("usual_sigma", float),
        ("since_search", float),
        # Of a resonance.
        ("presence", float),  # The log odds that it is still there.
        ("anchor", float),  # Its centre in the aligned mean.
        ("misfit", float),  # The mean square of power / expected power - 1.
        ("rival_wins", float),  # Searches in a row that found a better peak elsewhere.
        ("sharp_frames", float),  # Frames in a row in which it was as narrow as a line.
        ("pulsing", float),  # The running mean of the phase correlation between the bins around it.
        ("in_pulses", float),  # Whether that shows it to be interference.
        # Of a line.
        ("line_level", float),
        ("line_positions", float, 2),
        ("line_scatter", float),
        ("line_misses", float),
    ]
)

# `State.bins` has these rows, each with a float32 for every bin. The first are this frame's.
POWER = 0  # Without the comb.
WEIGHT = 1  # How much of the beam's signal that leaves, from 0 to 1.
BOTH_POWER, BOTH_WEIGHT = 2, 3  # The same for the frame and the midpoint frame before it together.
USABLE = 4  # `BOTH_WEIGHT`, but 0 around narrow lines.
# These are remembered.
OVERALL = 5  # The running mean of the raw power, also outside the band.
PREVIOUS = 6  # The last frame's power.
CONTRAST = 7  # The running mean of the log of the power over its neighbours'.
EXCESS = 8  # The running mean of the power over what the resonance explains.
FIXED = 9  # For how many frames a line has stood here beside a resonance.
RECENT, RECENT_WEIGHT = 10, 11  # Weighted sums over the frames since the last search.
ALIGNED, ALIGNED_WEIGHT = 12, 13  # The same since the lock, moved along with the tune.
BIN_ROWS = 14


class State(NamedTuple):
    memory: np.ndarray  # One `MEMORY`.
    comb: np.ndarray  # One `COMB`.
    harmonics: np.ndarray
    shape: np.ndarray  # The resonance's.
    belief: np.ndarray
    bins: np.ndarray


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
    return min(max(value, low), high)


@kernel
def highest(values: np.ndarray, first: int, stop: int) -> int:
    """Where `values` is highest from `first` up to `stop`."""
    best = first
    for at in range(first, stop):
        if values[at] > values[best]:
            best = at
    return best


@kernel
def line_offset(left: complex, middle: complex, right: complex) -> float:
    """A sinusoid's offset from the middle of three Hann bins, in bins. Exact where there is no noise.

        δ = 2 Re[(X₊ − X₋) / (X₋ + 2 X₀ + X₊)]

    X are magnitudes, or complex amplitudes whose phases are counted from the middle of the frame.
    """
    total = left + middle + middle + right
    return clip(2 * ((right - left) * total.conjugate()).real / (squared(total) + 1e-60), -1.0, 1.0)
