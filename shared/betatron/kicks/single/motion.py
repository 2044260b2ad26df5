"""Whether a kick was free or driven, and its tunes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft

from betatron.arrays import Complexes, Floats
from betatron.harmonics import ENVELOPES, fit_lines
from betatron.kicks.summary import Motion

_SHARP = 40  # Turns. A kicker's step is smoothed to about this; an AC dipole's ramp takes hundreds.
_FLAT = 0.03  # The most by which the amplitude of a flat top changes.
# Where a natural line is looked for, in tune from the drive.
_NEAREST, _FARTHEST = 0.002, 0.04
_FALSE_LINE = 1e-4


@dataclass(frozen=True)
class Profile:
    """What an oscillation's amplitude does.

    Attributes:
        driven: it rises slowly, or holds steady from the record's start. A free one starts at once or decays.
        span: the turns in which a drive is on.
        top: the turns of its flat top.
        level: the amplitude there, or a free oscillation's highest.
    """

    driven: bool
    span: slice
    top: slice
    level: float

    @classmethod
    def of(cls, amplitude: Floats) -> Self:
        length = len(amplitude)
        high = np.flatnonzero(amplitude > 0.8 * np.quantile(amplitude, 1 - min(0.1, 50 / length)))
        first, last = int(high[0]), int(high[-1]) + 1
        level = float(np.median(amplitude[first:last]))
        low = np.flatnonzero(amplitude < 0.25 * level)
        before, after = low[low < first], low[low >= last]
        start, stop = int(before[-1]) if len(before) else 0, int(after[0]) if len(after) else length
        if len(before) or first > _SHARP:
            driven = first - start > _SHARP
        else:
            driven = _is_flat(amplitude[first:last] / level)
        if not driven:
            return cls(False, slice(0, length), slice(0, length), float(amplitude.max()))
        # A straight ramp goes on from 0.8 to 1 as it came.
        full = np.flatnonzero(amplitude >= 0.99 * level)
        top = slice(int(full[0]) if first else 0, int(full[-1]) + 1 if last < length else length)
        beam_is_lost = len(after) and stop - last <= _SHARP
        stop = max(last - _SHARP, (top.start + last) // 2) if beam_is_lost else stop
        return cls(True, slice(start, stop), slice(top.start, min(top.stop, stop)), level)


def _is_flat(amplitude: Floats) -> bool:
    """Whether it has no trend beyond its ripple, which a natural line beside the drive makes."""
    middle = amplitude[len(amplitude) // 10 : len(amplitude) - len(amplitude) // 10]
    if len(middle) < _SHARP:
        return False
    time = np.linspace(-1, 1, len(middle))
    trend = np.polyval(np.polyfit(time, middle, 2), time)
    return bool(np.ptp(trend) < max(_FLAT, 2 * np.std(middle - trend)))


def motion_of(seen: Complexes, tune: float, driven: bool, amplitude: float) -> Motion:
    """From the wave that all BPMs saw, on a drive's flat top or from a free kick on."""
    tune = _refined(seen, tune) if driven else tune
    natural = _natural_line(seen, tune) if driven else None
    fit = fit_lines(_as_bpms(seen), [tune] if natural is None else [tune, natural], () if driven else ENVELOPES)
    damping = fit.lines[0].damping_turns
    return Motion(
        tune=fit.tunes[0],
        sigma=fit.tune_sigmas[0],
        driven=driven,
        natural_tune=None if natural is None else fit.tunes[1],
        natural_sigma=None if natural is None else fit.tune_sigmas[1],
        amplitude=amplitude,
        damping_turns=damping if np.isfinite(damping) else None,
    )


def _as_bpms(seen: Complexes) -> Floats:
    """Two ideal BPMs a quarter wave apart, whose noise is independent. With few real ones, one is empty."""
    pair = np.array([seen.real, seen.imag])
    return np.linalg.eigh(pair @ pair.T)[1].T @ pair


def _refined(seen: Complexes, tune: float) -> float:
    """From the phase that a steady line gains between the two halves of its record."""
    half = len(seen) // 2
    halves = (seen * np.exp(-2j * np.pi * tune * np.arange(len(seen))))[: 2 * half].reshape(2, -1).sum(axis=1)
    return tune + float(np.angle(halves[1] / halves[0])) / (2 * np.pi * half)


def _natural_line(seen: Complexes, drive: float) -> float | None:
    """The strongest line on one side of the drive alone. Ripple and synchrotron motion make pairs."""
    length = len(seen)
    slow, taper = seen * np.exp(-2j * np.pi * drive * np.arange(length)), np.hanning(length)
    points = fft.next_fast_len(3 * length)
    heights = np.abs(fft.fft((slow - slow @ taper / taper.sum()) * taper, points)) ** 2
    offsets, mirrored = fft.fftfreq(points), np.roll(heights[::-1], 1)
    near = np.abs(offsets) < min(max(_FARTHEST, 16 / length), 0.25)
    least = np.median(heights[near]) * np.log2(near.sum() / _FALSE_LINE) * (1 + 8 / np.sqrt(near.sum()))
    is_peak = (heights >= np.roll(heights, 1)) & (heights >= np.roll(heights, -1))
    beside = (np.abs(offsets) >= max(_NEAREST, 2 / length)) & (np.abs(offsets) < _FARTHEST)
    found = heights * (beside & is_peak & (heights > least) & (heights > 10 * mirrored))
    return drive + float(offsets[found.argmax()]) if found.any() else None
