"""Finding resonances anywhere in the window, in the mean of the recent frames."""

import numpy as np

from betatron.tune.tracking import companions, lines, peak
from betatron.tune.tracking.peak import ABOVE, BELOW, CENTRE, FLOOR, HEIGHT, PARAMETERS, WIDTH
from betatron.tune.tracking.state import (
    BINS_PER_SAMPLE,
    BOTH_WEIGHT,
    NARROW,
    OVERALL,
    POWER,
    RECENT,
    RECENT_WEIGHT,
    SLIMMEST,
    TINY,
    USABLE,
    Setup,
    clip,
    fast_log,
    highest,
    inlined,
    kernel,
)

TRIES = 4
EVIDENCE = 13.0  # The log likelihood ratio that a peak needs over a bare floor.
LOWEST = 0.5  # A peak's height over its floor.
WIDEST = 0.016  # Half-width, in tune units. Anything wider is the pickup's own response.
WORTH_FITTING = 3.0  # Standard deviations.
WIDE_WINDOW = 0.15  # In tune units. Across more than this, a real pickup's floor has humps of its own.
# The height over the floor that most such humps stay under, and that all do: tops 5 and 8 dB above it.
USUAL_HUMP, HIGHEST_HUMP = 2.2, 5.3
CLEARANCE = 0.5  # The log of how far a low peak must rise above the floor anywhere else: 2 dB.


@kernel
def mean_of(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    mean = np.zeros(len(sums), np.float32)
    for at in range(len(sums)):
        mean[at] = sums[at] / (weights[at] + np.float32(1e-6)) + TINY
    return mean


@kernel
def search(
    bins: np.ndarray,
    setup: Setup,
    ignored: np.ndarray,
    samples: float,
    frames: float,
    held: np.ndarray,
    best: np.ndarray,
) -> float:
    """Put the shape of the best significant resonance in `best`, which stays 0 if there is none.

    The strongest candidates of `_find_bumps` are fitted, tested against a bare floor, and ranked by `merit`.
    `held` is the shape that is already followed, and is skipped. Returns the significance, in standard
    deviations, of the best broad candidate that failed the test: it may be a resonance that needs more
    frames.
    """
    mean, size = mean_of(bins[RECENT], bins[RECENT_WEIGHT]), bins.shape[1]
    weight, bumps = np.zeros(size, np.float32), np.zeros((4, size), np.float32)
    power = bins[POWER]
    line = lines.top_near(power, setup, (setup.first + setup.stop) / 2, (setup.stop - setup.first) / 2)
    skirts = power[line] * (power[line] > lines.SHARP * lines.sides(power, line))
    for at in range(setup.first, setup.stop):
        # The sidelobes of a very strong line, and the rounding noise around them, are no resonance.
        clear = mean[at] > skirts * (3 / max(abs(at - line), 4.0) ** 6 + 1e-11)
        weight[at] = bins[RECENT_WEIGHT, at] if bins[USABLE, at] > 0 and clear else 0
    _find_bumps(mean, weight, setup, samples, bumps)
    hint, shape = 0.0, np.zeros(PARAMETERS)
    _pass_over(bumps[0], held)
    slim = 0
    for _ in range(TRIES):
        at = highest(bumps[0], setup.first, setup.stop)
        if bumps[0, at] < WORTH_FITTING:
            break
        shape[:] = 0
        shape[CENTRE], shape[WIDTH] = at, bumps[1, at]
        shape[HEIGHT], shape[FLOOR] = bumps[2, at], bumps[3, at]
        bump = bumps[0, at] * (shape[WIDTH] > np.log(NARROW))
        _pass_over(bumps[0], shape)
        if not _confirm(shape, mean, weight, bins, setup, samples):
            hint = max(hint, bump * is_plausible(shape, setup))
            continue
        top = lines.top_near(mean, setup, shape[CENTRE], 1.5)
        now = lines.top_near(power, setup, shape[CENTRE], 1.5)
        sharpness = max(mean[top] / lines.sides(mean, top), power[now] / lines.sides(power, now))
        if shape[WIDTH] < np.log(NARROW) and sharpness > lines.SHARP:
            continue
        if shape[WIDTH] < np.log(SLIMMEST) and weight[top] > 0:
            # It is a line, unless it has wings. Look again at what lies around it.
            weight[top - 2 : top + 3] = 0
            bumps[0, setup.first : setup.stop] = 0
            _find_bumps(mean, weight, setup, samples, bumps)
            _pass_over(bumps[0], held)
            slim = top
            continue
        _pass_over(bumps[0], shape)
        if is_interference(shape, bins, setup, ignored, frames):
            continue
        if not best[CENTRE] or merit(shape) > merit(best):
            for index in range(PARAMETERS):
                best[index] = shape[index]
    # A frame or two can't show that a line stays put, so there a far stronger line is the tune.
    loudest = lines.top_near(mean, setup, (setup.low + setup.high) / 2, (setup.high - setup.low) / 2)
    apart = abs(loudest - best[CENTRE]) > 3 * np.exp(best[WIDTH]) and not lines.is_listed(
        float(loudest), ignored
    )
    if not setup.can_wait and apart and mean[loudest] > 30 * np.exp(best[HEIGHT]):
        best[:] = 0
    if slim and abs(best[CENTRE] - slim) > 1.5:
        lines.note(bins, slim, frames)
    return hint


@kernel
def advantage(one: np.ndarray, other: np.ndarray, power: np.ndarray, weight: np.ndarray, first: int) -> float:
    """The Whittle log likelihood of shape `one` less that of `other`, over the bins from `first` on."""
    ones, others = peak.evaluate(one, first, len(power)), peak.evaluate(other, first, len(power))
    return peak.log_likelihood(ones[PARAMETERS], power, weight) - peak.log_likelihood(
        others[PARAMETERS], power, weight
    )


@kernel
def _pass_over(bumps: np.ndarray, shape: np.ndarray) -> None:
    reach = 3 * np.exp(shape[WIDTH])
    bumps[max(int(shape[CENTRE] - reach), 0) : int(shape[CENTRE] + reach) + 1] = 0


@kernel
def merit(shape: np.ndarray) -> float:
    """The score by which peaks are ranked: ln(height) − ln(floor) / 2.

    That is halfway between ranking by height and by signal-to-noise ratio. The floor counts as at least e⁻⁴
    of the height, because a lower one is hidden by the peak's tails and is poorly known.
    """
    return shape[HEIGHT] - 0.5 * max(shape[FLOOR], shape[HEIGHT] - 4)


@kernel
def is_interference(
    shape: np.ndarray, bins: np.ndarray, setup: Setup, ignored: np.ndarray, frames: float
) -> bool:
    """Whether a peak is a hump of the floor, or the skirts of a line that isn't the beam's."""
    if _is_too_wide(shape, setup) or _is_a_hump(shape, bins, setup):
        return True
    width = np.exp(shape[WIDTH])
    # In a short frame, whose bins are wide, a whole resonance is as narrow as a wandering line.
    listed = width < max(SLIMMEST, NARROW * min(setup.unit, 1.0)) and lines.is_listed(shape[CENTRE], ignored)
    return listed or lines.in_a_series(shape[CENTRE], 1.5 + width / 2, bins[OVERALL], setup, frames)


@kernel
def _is_a_hump(shape: np.ndarray, bins: np.ndarray, setup: Setup) -> bool:
    """In a wide window, a peak must stand clear of its floor, and a low one above the rest of the window."""
    prominence = np.exp(shape[HEIGHT] - shape[FLOOR])
    if setup.high - setup.low <= WIDE_WINDOW * setup.turns or prominence > HIGHEST_HUMP:
        return False
    if prominence < USUAL_HUMP:
        return True
    mean, stretch = mean_of(bins[RECENT], bins[RECENT_WEIGHT]), max(int(2 * WIDEST * setup.turns), 8)
    for first in range(max(int(setup.low), setup.first), min(int(setup.high), setup.stop) - stretch, stretch):
        total, count = 0.0, 0.0
        for at in range(first, first + stretch):
            weight = bins[RECENT_WEIGHT, at] * (bins[USABLE, at] > 0)
            total += weight * (fast_log(mean[at]) + CLEARANCE - shape[HEIGHT])
            count += weight
        if total > 0 and count > stretch / 4 and abs(first + stretch / 2 - shape[CENTRE]) > 1.5 * stretch:
            return True
    return False


@kernel
def _find_bumps(
    mean: np.ndarray, weight: np.ndarray, setup: Setup, samples: float, bumps: np.ndarray
) -> None:
    """Score each bin as a candidate peak, by comparing the mean log power around it with that on both sides:

        z = (centre − sides) / sqrt(1.3 / n · (1 / W_centre + 1 / W_sides)).

    W are the summed weights and n is `samples`, so z is in standard deviations. Widths are tried in factors
    of 2. The rows of `bumps` get the highest z, and the logs of its width, height and floor.
    """
    size = setup.stop - setup.first
    levels, counts = np.zeros(size + 1), np.zeros(size + 1)
    for at in range(size):
        levels[at + 1] = levels[at] + weight[setup.first + at] * fast_log(mean[setup.first + at])
        counts[at + 1] = counts[at] + weight[setup.first + at]
    low, high = max(int(setup.low) - setup.first, 0), min(int(setup.high) - setup.first, size - 1)
    half = 2
    while half <= max(WIDEST * setup.turns, 4):
        for at in range(low, high + 1, half // 2):
            a, b = max(at - half, 0), min(at + half + 1, size)
            outer_a, inner_a = max(at - 5 * half, 0), max(at - 2 * half, min(a, 6))
            inner_b, outer_b = min(at + 2 * half + 1, max(b, size - 6)), min(at + 5 * half + 1, size)
            within = counts[b] - counts[a]
            on_left, on_right = counts[inner_a] - counts[outer_a], counts[outer_b] - counts[inner_b]
            if min(within, min(on_left, on_right)) < 0.5:
                continue
            top = (levels[b] - levels[a]) / within
            left = (levels[inner_a] - levels[outer_a]) / on_left
            right = (levels[outer_b] - levels[inner_b]) / on_right
            around = (left * on_left + right * on_right) / (on_left + on_right)
            bump = (top - around) * np.sqrt(samples / 1.3 / (1 / within + 1 / (on_left + on_right)))
            place = setup.first + at
            if top > max(left, right) and bump > bumps[0, place]:
                bumps[0, place], bumps[1, place] = bump, np.log(0.8 * half)
                bumps[2, place], bumps[3, place] = top + 0.5, min(left, right)
        half *= 2


@inlined
def _confirm(
    shape: np.ndarray, mean: np.ndarray, weight: np.ndarray, bins: np.ndarray, setup: Setup, samples: float
) -> bool:
    """Fit `shape` to a candidate, and say whether it is significant.

    Its log posterior must exceed that of a floor without a peak by `EVIDENCE`, or by more in averaged
    spectra.
    """
    first, stop, posterior = setup.first, setup.stop, 0.0
    for _ in range(2):
        first, stop = peak.span(shape, setup)
        posterior = peak.fit(shape, mean[first:stop], weight[first:stop], first, samples, setup.turns)
        if not is_plausible(shape, setup):
            return False
    power, usable = mean[first:stop], weight[first:stop]
    # A bare floor, as a peak so wide that it is flat.
    other, total, count = np.zeros(PARAMETERS), 1e-30, 1e-30
    for at in range(len(power)):
        total += power[at] * usable[at]
        count += usable[at]
    other[CENTRE], other[WIDTH] = shape[CENTRE], 12.0
    other[FLOOR] = other[HEIGHT] = np.log(total / count / 2)
    evidence = posterior - peak.fit(other, power, usable, first, samples, setup.turns)
    # In averaged spectra, the floor's own ripple is significant too.
    if evidence < EVIDENCE * clip(samples * BINS_PER_SAMPLE, 1.0, 3.0):
        return False

    if shape[WIDTH] > np.log(2 * NARROW) and not _falls_on_both_sides(shape, power, usable, first):
        return False

    # What was masked as a line may be this peak's own top. It is, if one shape explains both, alone or with
    # a pair of sidebands.
    top = lines.top_near(mean, setup, shape[CENTRE], max(2.0, np.exp(shape[WIDTH]) / 3))
    if weight[top] > 0 or bins[BOTH_WEIGHT, top] == 0:
        return True
    unmasked, other[:] = np.zeros(len(power), np.float32), 0
    other[CENTRE], other[WIDTH] = top, np.log(1.5)
    other[HEIGHT], other[FLOOR] = np.log(mean[top]), shape[FLOOR]
    for with_sidebands in range(1 + setup.can_wait):
        for at in range(first, stop):
            unmasked[at - first] = (
                bins[RECENT_WEIGHT, at] if with_sidebands or abs(at - top) <= 5 else weight[at]
            )
        if with_sidebands:
            other[CENTRE], other[WIDTH] = top, np.log(2.0)
            companions.propose(other, power, unmasked, first, samples)
        peak.fit(other, power, unmasked, first, samples, setup.turns)
        paired = companions.are_distinct(other) and abs(other[ABOVE] - other[BELOW]) < 1.5
        fits = samples * advantage(shape, other, power, usable, first) < 3 + 0.03 * evidence
        if fits and (paired or not with_sidebands) and is_plausible(other, setup):
            for index in range(PARAMETERS):
                shape[index] = other[index]
            break
    return True


@kernel
def _falls_on_both_sides(shape: np.ndarray, power: np.ndarray, weight: np.ndarray, first: int) -> bool:
    """The shoulder where a floor rolls off fits a peak too, but falls on one side only."""
    sums, counts, sizes = np.zeros(3), np.zeros(3), np.zeros(3)
    for at in range(len(power)):
        widths = (first + at - shape[CENTRE]) * np.exp(-shape[WIDTH])
        part = 0 if abs(widths) < 0.7 else 1 if widths < 0 else 2
        if part == 0 or 1.5 < abs(widths) < 4:
            sums[part] += weight[at] * fast_log(power[at])
            counts[part] += weight[at]
            sizes[part] += 1
    falls = True
    for side in range(1, 3):
        seen = min(counts[0], counts[side]) > 0.5
        falls &= sizes[side] < 6 or (seen and sums[0] / counts[0] > sums[side] / counts[side] + 0.25)
    return falls


@kernel
def is_plausible(shape: np.ndarray, setup: Setup) -> bool:
    inside = setup.low <= shape[CENTRE] <= setup.high
    return inside and not _is_too_wide(shape, setup) and shape[HEIGHT] - shape[FLOOR] > np.log(LOWEST)


@kernel
def _is_too_wide(shape: np.ndarray, setup: Setup) -> bool:
    return shape[WIDTH] >= np.log(max(WIDEST * setup.turns, 4.0))
