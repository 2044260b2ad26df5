"""Whether a kick was free or driven, and its tunes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, Self

import numpy as np
from scipy import fft

from betatron.arrays import Complexes, Floats, wrap
from betatron.harmonics import ENVELOPES, fit_lines
from betatron.kicks.summary import Motion

_SHARP = 40  # Turns. A kicker's step is smoothed to about this; an AC dipole's ramp takes hundreds.
_FLAT = 0.03  # The most by which the amplitude of a flat top changes.
# Where a natural line is looked for, in tune from the drive.
_NEAREST, _FARTHEST = 0.002, 0.03
_FALSE_LINE = 1e-4


@dataclass(frozen=True)
class Profile:
    """What an oscillation's amplitude does.

    Attributes:
        shape: a "ramp" is a drive's, and a "kick" starts at once or decays. The others leave it open.
        span: the turns in which a drive would be on.
        top: the turns of its flat top.
    """

    shape: Literal["ramp", "kick", "flat", "wavering"]
    span: slice
    top: slice

    @classmethod
    def of(cls, amplitude: Floats) -> Self:
        length = len(amplitude)
        high = np.flatnonzero(amplitude > 0.8 * np.quantile(amplitude, 1 - min(0.1, 50 / length)))
        first, last = int(high[0]), int(high[-1]) + 1
        level = float(np.median(amplitude[first:last]))
        low = np.flatnonzero(amplitude < 0.25 * level)
        before, after = low[low < first], low[low >= last]
        start, stop = int(before[-1]) if len(before) else 0, int(after[0]) if len(after) else length
        full = np.flatnonzero(amplitude >= 0.99 * level)
        top = slice(int(full[0]) if first else 0, int(full[-1]) + 1 if last < length else length)
        if len(after) and stop - last <= _SHARP:  # The beam is lost.
            stop = max(last - _SHARP, (top.start + last) // 2)
        spans = slice(start, stop), slice(top.start, min(top.stop, stop))
        if len(before) or first > _SHARP:
            return cls("ramp" if first - start > _SHARP else "kick", *spans)
        if _is_flat(amplitude[first:last] / level):
            return cls("flat", *spans)
        return cls("wavering" if len(high) == length else "kick", *spans)


def are_driven(profiles: Sequence[Profile]) -> list[bool]:
    """Where one plane leaves it open, it is as the other. If both do, a flat one is taken for a drive's."""
    shapes = {profile.shape for profile in profiles}
    otherwise = "ramp" in shapes or ("kick" not in shapes and "flat" in shapes)
    return [{"ramp": True, "kick": False}.get(profile.shape, otherwise) for profile in profiles]


def _is_flat(amplitude: Floats) -> bool:
    """Whether it has no trend beyond its ripple, which a natural line beside the drive makes."""
    middle = amplitude[len(amplitude) // 10 : len(amplitude) - len(amplitude) // 10]
    if len(middle) < _SHARP:
        return False
    time = np.linspace(-1, 1, len(middle))
    trend = np.polyval(np.polyfit(time, middle, 2), time)
    return bool(np.ptp(trend) < max(_FLAT, 2 * np.std(middle - trend)))


def motion_of(seen: Complexes, tune: float, driven: bool, amplitude: float, all_tunes: Floats) -> Motion:
    """From the wave that all BPMs saw, on a drive's flat top or from a free kick on."""
    tune = _refined(seen, tune) if driven else tune
    natural = _natural_line(seen, tune, all_tunes) if driven else None
    fit = fit_lines(
        _as_bpms(seen), [tune] if natural is None else [tune, natural], () if driven else ENVELOPES
    )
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


def _natural_line(seen: Complexes, drive: float, drives: Floats) -> float | None:
    """The strongest line on one side of the drive alone. Ripple and synchrotron motion make pairs.

    Sextupoles and octupoles make lines too, at sums and differences of two or three `drives`.
    """
    length = len(seen)
    slow, taper = seen * np.exp(-2j * np.pi * drive * np.arange(length)), np.hanning(length)
    points = fft.next_fast_len(3 * length)
    heights = np.abs(fft.fft((slow - slow @ taper / taper.sum()) * taper, points)) ** 2
    offsets, mirrored = fft.fftfreq(points), np.roll(heights[::-1], 1)
    near = np.abs(offsets) < min(max(_FARTHEST, 16 / length), 0.25)
    least = np.median(heights[near]) * np.log2(near.sum() / _FALSE_LINE) * (1 + 8 / np.sqrt(near.sum()))
    is_peak = (heights >= np.roll(heights, 1)) & (heights >= np.roll(heights, -1))
    beside = (np.abs(offsets) >= max(_NEAREST, 2 / length)) & (np.abs(offsets) < _FARTHEST)
    orders = np.array([one for one in product(range(-3, 4), repeat=len(drives)) if np.abs(one).sum() <= 3])
    for line in wrap(orders @ drives - drive):
        if abs(line) < _FARTHEST + 3 / length:
            beside &= np.abs(offsets - line) >= 2 / length
    found = heights * (beside & is_peak & (heights > least) & (heights > 10 * mirrored))
    return drive + float(offsets[found.argmax()]) if found.any() else None
