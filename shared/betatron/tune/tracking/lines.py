"""Narrow lines: keeping them out of a resonance's fit, and telling a tune line from interference."""

from math import gcd
from typing import Any

import numpy as np

from betatron.tune.tracking import motion, peak
from betatron.tune.tracking.comb import MAINS_TOLERANCE
from betatron.tune.tracking.state import (
    BOTH_WEIGHT,
    CONTRAST,
    FIXED,
    LINE,
    NO_PEAK,
    NOTHING,
    OK,
    OVERALL,
    POWER,
    UNCERTAIN,
    USABLE,
    Setup,
    State,
    clip,
    fast_log,
    highest,
    kernel,
    line_offset,
)

MEMORY_FRAMES = 12
FIXED_AFTER = 8  # Frames beside a resonance, after which a line counts as interference for good.
EDGE = 4  # Bins at each end of the band that lack neighbours.
ON_GRID = 0.1  # A line this close to a harmonic is that harmonic.
NOWHERE = -9.0  # A position that no bin is near.
SHARP = 150  # A peak this many times its neighbours is a line.


@kernel
def sides(power: np.ndarray, at: int) -> float:
    """The power just beyond the reach of a line at this bin, on the side where it is higher."""
    return float(_around(power, at - EDGE))


@kernel
def _around(power: np.ndarray, start: int) -> np.float32:
    """`sides` of the bin `EDGE` above `start`. Only a loop whose indices can't be negative is vectorised."""
    return np.float32(0.5) * max(power[start] + power[start + 1], power[start + 7] + power[start + 8])


@kernel
def watch(bins: np.ndarray, setup: Setup, frames: float) -> None:
    """Update each bin's running contrast with its neighbours."""
    power, contrast = bins[POWER, setup.first : setup.stop], bins[CONTRAST, setup.first : setup.stop]
    alpha = np.float32(1 / min(frames, MEMORY_FRAMES))
    for at in range(len(power) - 2 * EDGE):
        level = min(max(fast_log(power[at + EDGE] / _around(power, at)), np.float32(-2)), np.float32(4.5))
        contrast[at + EDGE] += alpha * (level - contrast[at + EDGE])


@kernel
def _stands_out(frames: float, margin: float) -> float:
    return 0.25 + margin / np.sqrt(min(frames, 2 * MEMORY_FRAMES))


@kernel
def note(bins: np.ndarray, top: int, frames: float) -> None:
    """Have a line masked from now on, while it lasts."""
    for at in range(top - 1, top + 2):
        bins[CONTRAST, at] = max(bins[CONTRAST, at], _stands_out(frames, 1.8) + 0.2)
    bins[USABLE, top - 2 : top + 3] = 0


@kernel
def mask(bins: np.ndarray, setup: Setup, frames: float, spare: float, beside_peak: float) -> None:
    """Fill the `USABLE` row: each bin's weight, or 0 around narrow lines.

    A line within two bins of `spare` is left in, since it may be the tune. `beside_peak` is 1 if a resonance
    is being followed, so that the frame counts towards marking lines as `FIXED` interference, and else 0.
    """
    band = slice(setup.first, setup.stop)
    power, weight, usable = bins[POWER, band], bins[BOTH_WEIGHT, band], bins[USABLE, band]
    contrast, fixed, threshold = bins[CONTRAST, band], bins[FIXED, band], _stands_out(frames, 1.8)
    for at in range(len(power)):
        usable[at] = weight[at]
        fixed[at] *= np.float32(contrast[at] > 0)
    is_line = np.zeros(len(power), np.bool_)
    for at in range(len(power) - 2 * EDGE):
        sudden = power[at + EDGE] > np.float32(20) * _around(power, at)
        is_line[at + EDGE] = sudden | (contrast[at + EDGE] > threshold)
    for at in range(len(power)):
        if is_line[at] and abs(setup.first + at - spare) > 2:
            ratio = power[at] / sides(power, at)
            radius = 1 if ratio < 30 else 2 if ratio < 1000 else 4
            below, above = at - radius, at + radius
            # The window's sidelobes fall steadily, until the noise takes over.
            while radius == 4 and below > 0 and power[below - 1] < power[below]:
                below -= 1
            while radius == 4 and above < len(power) - 1 and power[above + 1] < power[above]:
                above += 1
            usable[below : above + 1] = 0
            fixed[at] += beside_peak * (contrast[at] > threshold)


@kernel
def top_near(power: np.ndarray, setup: Setup, centre: float, reach: float) -> int:
    """The highest bin within `reach` of `centre` that has all its neighbours."""
    first = int(clip(centre - reach + 0.5, setup.first + EDGE, setup.stop - EDGE - 1))
    return highest(power, first, min(int(centre + reach + 1.5), setup.stop - EDGE))


@kernel
def _measure(power: np.ndarray, top: int) -> float:
    """The position of the line whose highest bin is `top`."""
    return top + line_offset(np.sqrt(power[top - 1]), np.sqrt(power[top]), np.sqrt(power[top + 1]))


@kernel
def _noise_around(power: np.ndarray, setup: Setup, top: int) -> float:
    """The mean noise power near a line: exp(⟨ln P⟩ + γ), over the power P in the bins around it.

    Other lines have little effect on a mean of logarithms. Euler's constant γ corrects its bias for
    exponentially distributed power.
    """
    total, count = 0.0, 0
    for at in range(max(setup.first, top - 20), min(setup.stop, top + 21)):
        if abs(at - top) > 3:
            total += float(fast_log(power[at]))
            count += 1
    return np.exp(total / count + np.euler_gamma)


@kernel
def _is_line(overall: np.ndarray, position: float, ratio: float) -> bool:
    at = int(position + 0.5)
    return EDGE <= at < len(overall) - EDGE and overall[at] > ratio * sides(overall, at)


@kernel
def in_a_series(position: float, tolerance: float, overall: np.ndarray, setup: Setup, frames: float) -> bool:
    """Whether `position` belongs to a sparse series of interference lines, such as 2, 3 and 4 kHz.

    It does if `overall`, the mean spectrum, has a distant, isolated line on the mains grid, and the two
    harmonic numbers share a factor of 10 or more. `tolerance` is in bins.
    """
    number = int(position / setup.spacing + 0.5) if setup.spacing else 0
    for other in range(10, int(len(overall) / setup.spacing) if number else 0):
        if abs(other - number) < 20 or gcd(number, other) < 10:
            continue
        expected, reach = position * other / number, 1.5 + tolerance * other / number
        if expected - reach < EDGE or expected + reach >= len(overall) - EDGE:
            continue
        found = _measure(overall, highest(overall, int(expected - reach + 1), int(expected + reach + 1)))
        spacing, neighbours = found / other, 0
        for side in range(-3, 4, 2):
            neighbours += _is_line(overall, (other + side) * spacing, 2.0)
            neighbours += _is_line(overall, (number + side) * spacing, 2.0)
        if (
            _is_line(overall, found, 2 + 8 / min(frames, MEMORY_FRAMES))
            and neighbours <= 2
            and abs(spacing / setup.spacing - 1) < MAINS_TOLERANCE
            and abs(number * spacing - position) < tolerance
        ):
            return True
    return False


@kernel
def is_listed(position: float, ignored: np.ndarray) -> bool:
    listed = False
    for line in ignored:
        listed |= abs(position - line) < 1.3
    return listed


@kernel
def _off_grid(position: float, setup: Setup, comb: Any) -> float:
    """The distance to the nearest mains harmonic."""
    spacing = comb.spacing if comb.present else setup.spacing
    return abs(position - spacing * int(position / spacing + 0.5)) if spacing else 1e9


@kernel
def _choose(bins: np.ndarray, setup: Setup, comb: Any, ignored: np.ndarray, frames: float) -> int:
    """The highest bin of the strongest line that can be the tune, or 0."""
    power, overall, threshold = bins[POWER], bins[OVERALL], _stands_out(frames, 2.9)
    best = 0
    first, stop = max(int(setup.low + 0.5), setup.first + EDGE), min(int(setup.high + 1.5), setup.stop - EDGE)
    for at in range(first, stop):
        standing = bins[CONTRAST, at] > threshold
        least = max((2 if standing else 25) * sides(power, at), max(power[at - 1], power[at + 1]))
        if power[at] < least:
            continue
        position = _measure(power, at)
        faint = power[at] < (5 + 12 / frames if standing else 50) * _noise_around(power, setup, at)
        if faint or bins[FIXED, at] >= FIXED_AFTER or is_listed(position, ignored):
            continue
        # Where the comb was subtracted, only this frame shows what is left. Elsewhere the mean is sharper.
        off_grid = _off_grid(position if comb.present else _measure(overall, at), setup, comb)
        if off_grid < ON_GRID or (setup.can_wait and frames < 3 and off_grid < MAINS_TOLERANCE * at):
            continue
        best = at if not best or power[at] > power[best] else best
    if not best:
        return 0
    # A line beside strong interference is likely its product.
    loudest = highest(overall, first, stop)
    if _is_line(overall, float(loudest), 4.0) and in_a_series(
        _measure(overall, loudest), 0.4, overall, setup, frames
    ):
        return 0
    return best


@kernel
def _is_one_of_many(bins: np.ndarray, setup: Setup, top: int, frames: float) -> bool:
    """Many lines alike are a comb of some other spacing."""
    contrast, power, threshold, count = bins[CONTRAST], bins[POWER], _stands_out(frames, 1.8), 0
    for at in range(setup.first + EDGE, setup.stop - EDGE):
        if contrast[at] > threshold and contrast[at - 1] <= contrast[at] > contrast[at + 1]:
            count += power[at] > power[top] / 20
    return count > 5


@kernel
def observe(setup: Setup, ignored: np.ndarray, state: State, answer: Any) -> None:
    """Measure the line that is being followed, or lock on to a stronger one, and update the filters.

    The likelihood is a Gaussian about the line's interpolated position. Its variance, in bins², is the larger
    of 0.8 · noise power / line power and the scatter that the position has shown from frame to frame.
    """
    memory, power, top = state.memory[0], state.bins[POWER], 0
    if memory.following == LINE:
        tune, sigma, _ = motion.summarise(state.belief)
        top = top_near(power, setup, tune, min(2 + 3 * sigma, 5.0))
        faint = power[top] < max(4 * _noise_around(power, setup, top), np.exp(memory.line_level) / 300)
        in_series = in_a_series(
            _measure(state.bins[OVERALL], top), 0.4, state.bins[OVERALL], setup, memory.frames
        )
        in_series |= is_listed(tune, ignored)
        top = 0 if faint or in_series or power[top] < max(power[top - 1], power[top + 1]) else top
    memory.line_misses = 0 if top else memory.line_misses + 1
    if memory.line_misses > 2:
        memory.following = NOTHING
    best = _choose(state.bins, setup, state.comb[0], ignored, memory.frames)
    if (
        best
        and abs(best - top) > 2
        and not in_a_series(_measure(power, best), 0.4, state.bins[OVERALL], setup, memory.frames)
    ):
        level = np.log(power[best])
        if memory.following != LINE or level > memory.line_level + (1.5 if top else -1.5):
            memory.following, memory.followed, memory.line_level = LINE, 0, level
            memory.line_scatter, memory.line_misses = 0, 0
            top, answer.restarted = best, True
            motion.start(state.belief, float(top), 4.0, setup.unit)
    if top and _is_one_of_many(state.bins, setup, top, memory.frames):
        top = 0
    answer.status, answer.width, answer.step, answer.lag = (OK if top else NO_PEAK), peak.NARROWEST, 0, 0
    if not top:
        return

    memory.followed += 1
    position, earlier = _measure(power, top), memory.line_positions
    memory.line_level += (np.log(power[top]) - memory.line_level) / min(memory.followed, 6)
    # A free oscillation's phase wanders, most as it fades, which scatters its frequency more than noise does.
    fading = clip(np.exp(memory.line_level) / power[top], 0.3, 30.0)
    if memory.followed > 2:
        scatter = min((position - 2 * earlier[0] + earlier[1]) ** 2 / 6 / fading, 0.1)
        memory.line_scatter += (scatter - memory.line_scatter) / min(memory.followed - 2, 16)
    earlier[0], earlier[1] = position, earlier[0]
    variance = 0.8 * _noise_around(power, setup, top) / power[top] + 1e-6
    wander = max(0.5 * sides(power, top) / power[top], 0.0) / memory.followed**2
    variance = max(variance, memory.line_scatter * fading + wander)
    answer.middle, answer.step = position, 0.5
    for node in range(peak.NODES):
        answer.curve[node] = -(((node - peak.NODES // 2) * answer.step) ** 2) / (2 * variance)
    motion.update(state.belief, answer.curve, answer.middle, answer.step)
    if state.comb[0].present:
        # A harmonic whose size changes leaves a line too, but one that lies on the grid in the long run.
        tune, sigma, _ = motion.summarise(state.belief)
        off_grid = _off_grid(tune, setup, state.comb[0])
        if off_grid < ON_GRID + 2.5 * sigma or (off_grid < 1 + setup.can_wait and memory.followed < 3):
            answer.status = UNCERTAIN
