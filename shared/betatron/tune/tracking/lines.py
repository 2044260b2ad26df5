"""Narrow lines: keeping them out of a resonance's fit, and telling a tune line from interference."""

from math import gcd
from typing import Any

import numpy as np

from betatron.tune.tracking.comb import MAINS_TOLERANCE
from betatron.tune.tracking.state import Bins, Setup, clip, fast_log, kernel, line_offset

MEMORY_FRAMES = 12
FIXED_AFTER = 8  # Frames beside a resonance, after which a line counts as interference for good.
EDGE = 4  # Bins at each end of the band that lack neighbours.


@kernel
def _sides(power: np.ndarray, at: int) -> float:
    return max(power[at - 4] + power[at - 3], power[at + 3] + power[at + 4]) / 2


@kernel
def watch(bins: Bins, setup: Setup, frames: float) -> None:
    """Update each bin's running contrast with its neighbours."""
    power, contrast = bins.power[setup.first : setup.stop], bins.contrast[setup.first : setup.stop]
    gain = np.float32(1 / min(frames, MEMORY_FRAMES))
    for at in range(len(power) - 2 * EDGE):
        sides = np.float32(0.5) * max(power[at] + power[at + 1], power[at + 7] + power[at + 8])
        level = min(max(fast_log(power[at + EDGE] / sides), np.float32(-2)), np.float32(4.5))
        contrast[at + EDGE] += gain * (level - contrast[at + EDGE])


@kernel
def _stands_out(frames: float, margin: float) -> float:
    return 0.25 + margin / np.sqrt(min(frames, 2 * MEMORY_FRAMES))


@kernel
def mask(bins: Bins, setup: Setup, frames: float, spare: float, beside_peak: bool) -> None:
    """Fill `bins.usable`. A line within two bins of `spare` stays in."""
    power, usable, contrast = bins.power, bins.usable, bins.contrast
    threshold = _stands_out(frames, 1.8)
    for at in range(setup.first, setup.stop):
        usable[at] = bins.weight[at]
    for at in range(setup.first + EDGE, setup.stop - EDGE):
        standing = contrast[at] > threshold
        if standing or power[at] > 10 * max(power[at - 4] + power[at - 3], power[at + 3] + power[at + 4]):
            if abs(at - spare) > 2:
                ratio = power[at] / _sides(power, at)
                radius = 1 if ratio < 30 else 2 if ratio < 1000 else 4
                usable[at - radius : at + radius + 1] = 0
                bins.fixed[at] += beside_peak and standing
        elif contrast[at] < 0:
            bins.fixed[at] = 0


@kernel
def measure(power: np.ndarray, top: int) -> float:
    """The position of the line whose highest bin is `top`."""
    return top + clip(
        line_offset(np.sqrt(power[top - 1]), np.sqrt(power[top]), np.sqrt(power[top + 1])), -1, 1
    )


@kernel
def noise_around(power: np.ndarray, setup: Setup, top: int) -> float:
    """The mean noise power near a line, from the geometric mean, on which other lines have little effect."""
    total, count = 0.0, 0
    for at in range(max(setup.first, top - 20), min(setup.stop, top + 21)):
        if abs(at - top) > 3:
            total += fast_log(power[at])
            count += 1
    return np.exp(total / count + np.euler_gamma)


@kernel
def highest(bins: Bins, setup: Setup, centre: float, reach: float) -> int:
    first = max(round(centre - reach), setup.first + 1)
    stop = min(round(centre + reach) + 1, setup.stop - 1)
    return first + np.argmax(bins.power[first:stop]) if stop > first else setup.first + 1


@kernel
def in_a_series(position: float, tolerance: float, overall: np.ndarray, setup: Setup, frames: float) -> bool:
    """Whether far lines on the mains grid mark `position` as one of theirs, like 2, 3 and 4 kHz."""
    if setup.spacing == 0:
        return False
    number = round(position / setup.spacing)
    for other in range(10, int((len(overall) - 8) / setup.spacing)):
        if other != number and gcd(number, other) >= 10:
            top = round(position * other / number)
            reach = round(1 + tolerance * other / number)
            if top - reach < EDGE or top + reach >= len(overall) - EDGE:
                continue
            top += np.argmax(overall[top - reach : top + reach + 1]) - reach
            found = measure(overall, top)
            if (
                overall[top] > (2 + 10 / min(frames, MEMORY_FRAMES)) * _sides(overall, top)
                and abs(found / (other * setup.spacing) - 1) < MAINS_TOLERANCE
                and abs(found * number / other - position) < tolerance
            ):
                return True
    return False


@kernel
def is_known(position: float, tolerance: float, known: np.ndarray) -> bool:
    for line in known:  # noqa: SIM110 (numba has no generators)
        if abs(position - line) < tolerance:
            return True
    return False


@kernel
def choose(bins: Bins, setup: Setup, comb: Any, known: np.ndarray, frames: float) -> int:
    """The highest bin of the strongest line that can be the tune, or 0."""
    power, threshold = bins.power, _stands_out(frames, 2.9)
    strengths = np.zeros(len(power), np.float32)
    best, interference = 0, 0.0
    for at in range(max(round(setup.low), setup.first + EDGE), min(round(setup.high) + 1, setup.stop - EDGE)):
        if power[at] < max(power[at - 1], power[at + 1]) or power[at] < 2 * _sides(power, at):
            continue
        noise = noise_around(power, setup, at)
        sudden = power[at] > 50 * noise and power[at] > 25 * _sides(power, at)
        if not (sudden or (bins.contrast[at] > threshold and power[at] > (5 + 12 / frames) * noise)):
            continue
        position = measure(power, at)
        if bins.fixed[at] >= FIXED_AFTER or is_known(position, 1.0, known):
            continue
        if setup.spacing:
            # Where the comb was subtracted, only this frame shows what is left. Elsewhere the mean is sharper.
            settled = position if comb.present else measure(bins.overall, at)
            spacing = comb.spacing if comb.present else setup.spacing
            off_grid = abs(settled - spacing * round(settled / spacing))
            if not comb.present and in_a_series(settled, 0.4, bins.overall, setup, frames):
                interference = max(interference, power[at])
                continue
            if off_grid < 0.1 or (setup.patient and frames < 4 and off_grid < MAINS_TOLERANCE * at):
                continue
        strengths[at] = power[at]
        if power[at] > strengths[best]:
            best = at
    rivals = 0
    for at in range(setup.first, setup.stop):
        rivals += strengths[at] > strengths[best] / 4
    # Many lines alike are a comb of some other spacing.
    return best if rivals <= 4 and strengths[best] > interference else 0
