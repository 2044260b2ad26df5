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
_SIDELOBE = 2e-3  # Of a line's power, under the taper.


@dataclass(frozen=True)
class Profile:
    """What an oscillation's amplitude does.

    Attributes:
        shape: a "ramp" is a drive's, and a "kick" decays. The others leave it open: a "step" starts at once
            and holds, and the last two last from the record's start to its end.
        span: the turns in which a drive would be on.
        top: the turns of its flat top.
    """

    shape: Literal["ramp", "kick", "step", "flat", "wavering"]
    span: slice
    top: slice

    @classmethod
    def of(cls, amplitude: Floats, noise: float) -> Self:
        """`noise` is the rms of one turn's amplitude before it was smoothed."""
        length = len(amplitude)
        high = np.flatnonzero(amplitude > 0.8 * np.quantile(amplitude, 1 - min(0.1, 50 / length)))
        first, last = int(high[0]), int(high[-1]) + 1
        level = float(np.median(amplitude[first:last]))
        low = np.flatnonzero(amplitude < 0.25 * level)
        before, after = low[low < first], low[low >= last]
        start, stop = int(before[-1]) if len(before) else 0, int(after[0]) if len(after) else length
        full = np.flatnonzero(amplitude >= 0.99 * level)
        # The beat with a natural line reaches that level before the ramp has ended.
        rise, fall = int(full[0]) + (first - start) // 6, int(full[-1]) + 1 - (stop - last) // 6
        rise, fall = (rise, fall) if fall - rise > _SHARP else (first, last)
        top = slice(rise if first else 0, fall if last < length else length)
        if len(after) and stop - last <= _SHARP:  # The beam is lost.
            stop = max(last - _SHARP, (top.start + last) // 2)
        spans = slice(start, stop), slice(top.start, min(top.stop, stop))
        if amplitude[first:last].min() < 0.5 * level:  # It recoheres.
            return cls("kick", *spans)
        # A ramp down may follow the flat top.
        held, allowed = (last, noise) if last == length else (first + 3 * (last - first) // 5, 0.0)
        is_flat = _is_flat(amplitude[top.start : held] / level, allowed / level)
        # Smoothing can slow a kick's step too, but not to the pace of its decay.
        if first - start > _SHARP and (is_flat or stop - last < 2 * (first - start)):
            return cls("ramp", *spans)
        if len(before) or first > _SHARP:
            return cls("step" if is_flat else "kick", *spans)
        return cls("flat" if is_flat else "wavering" if len(high) == length else "kick", *spans)


def are_driven(profiles: Sequence[Profile]) -> list[bool]:
    """Where one plane leaves it open, it is as the other. If both do, a flat one is taken for a drive's."""
    shapes = {profile.shape for profile in profiles}
    otherwise = "ramp" in shapes or ("flat" in shapes and not shapes & {"kick", "step"})
    return [{"ramp": True, "kick": False}.get(profile.shape, otherwise) for profile in profiles]


def _is_flat(amplitude: Floats, noise: float) -> bool:
    """Whether it has no trend beyond its ripple, which a natural line beside the drive makes."""
    middle = amplitude[len(amplitude) // 10 : len(amplitude) - len(amplitude) // 10]
    if len(middle) < _SHARP:
        return False
    time = np.linspace(-1, 1, len(middle))
    trend = np.polyval(np.polyfit(time, middle, 2), time)
    return bool(np.ptp(trend) < max(_FLAT, 2 * np.std(middle - trend)) + 8 * noise / np.sqrt(len(middle)))


def free_motion(seen: Complexes, tune: float, amplitude: float) -> Motion:
    """From the wave that all BPMs have `seen` from the kick on, and its mean `tune`."""
    fit = fit_lines(seen, [tune], ENVELOPES)
    faded = np.flatnonzero(fit.lines[0].envelope(np.arange(len(seen), dtype=float)) < 1 / np.e)
    damping = float(faded[0]) if len(faded) else fit.lines[0].damping_turns
    return Motion(
        tune=fit.tunes[0],
        sigma=fit.tune_sigmas[0],
        driven=False,
        amplitude=amplitude,
        damping_turns=damping if np.isfinite(damping) else None,
    )


def driven_motion(seen: Complexes, drive: float, amplitude: float, drives: Floats) -> Motion:
    """From the wave that all BPMs have `seen` on the flat top. `drives` are the rough tunes of all planes."""
    # Only the drive's neighbourhood matters, so a long record is fitted as the means of a few turns each.
    step = int(np.clip(len(seen) // 256, 1, 8))
    slow = seen * np.exp(-2j * np.pi * drive * np.arange(len(seen)))
    slow = slow[: len(slow) // step * step].reshape(-1, step).mean(axis=1)
    half = len(slow) // 2
    offset = float(np.angle(slow[half : 2 * half].sum() / slow[:half].sum())) / (2 * np.pi * half)
    slow, drive = slow * np.exp(-2j * np.pi * offset * np.arange(len(slow))), drive + offset / step
    orders = np.array([one for one in product(range(-3, 4), repeat=len(drives)) if np.abs(one).sum() <= 3])
    beside = _natural_line(slow, step, wrap(orders @ drives - drive))
    # A fit has an offset, which would take up a line at zero.
    fit = fit_lines(slow * (-1) ** np.arange(len(slow)), 0.5 + step * np.array([0.0, *beside]), ())
    tunes, sigmas = drive + (fit.tunes - 0.5) / step, fit.tune_sigmas / step
    natural = {"natural_tune": tunes[1], "natural_sigma": sigmas[1]} if beside else {}
    return Motion(tune=tunes[0], sigma=sigmas[0], driven=True, amplitude=amplitude, **natural)


def _natural_line(slow: Complexes, step: int, harmonics: Floats) -> list[float]:
    """How far from the drive lies the strongest line that is on one side of it alone, if there is any.

    Ripple and synchrotron motion make pairs. Sextupoles and octupoles make the `harmonics`.
    """
    taper, resolution = np.hanning(len(slow)), 2 / (step * len(slow))
    points = fft.next_fast_len(3 * len(slow))
    heights = np.abs(fft.fft((slow - slow @ taper / taper.sum()) * taper, points)) ** 2
    offsets, mirrored = fft.fftfreq(points, step), np.roll(heights[::-1], 1)
    near = np.abs(offsets) < max(_FARTHEST, 8 * resolution)
    # The median of a few bins is itself uncertain.
    least = np.median(heights[near]) * np.log2(near.sum() / _FALSE_LINE) * (1 + 8 / np.sqrt(near.sum()))
    is_peak = (heights >= np.roll(heights, 1)) & (heights >= np.roll(heights, -1))
    beside = (np.abs(offsets) >= _NEAREST) & (np.abs(offsets) < _FARTHEST)
    beside &= np.abs(offsets[:, None] - harmonics).min(axis=1) >= resolution
    least = max(least, _SIDELOBE * heights[near].max())
    found = heights * (beside & is_peak & (heights > least) & (heights > 10 * mirrored))
    return [float(offsets[found.argmax()])] if found.any() else []
