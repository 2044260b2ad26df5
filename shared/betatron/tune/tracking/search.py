"""Finding resonances anywhere in the window, in the mean of the recent frames."""

import numpy as np

from betatron.tune.tracking import peak
from betatron.tune.tracking.lines import highest
from betatron.tune.tracking.state import (
    BINS_PER_SAMPLE,
    CENTRE,
    FLOOR,
    HEIGHT,
    PARAMETERS,
    WIDTH,
    Bins,
    Setup,
    clip,
    fast_log,
    kernel,
)

CANDIDATES = 3
EVIDENCE = 13.0  # The log likelihood ratio that a peak needs over a bare floor.
LOWEST = 0.5  # A peak's height over its floor.
WIDEST = 0.016  # Half-width, in tune units. Anything wider is the pickup's own response.
WORTH_FITTING = 3.0  # Standard deviations.


@kernel
def search(bins: Bins, setup: Setup, samples: float, found: np.ndarray) -> tuple[int, float]:
    """Fill rows of `found` with the shapes of real peaks, the highest first.

    Returns how many there are, and how far the best bump stands out, in standard deviations.
    """
    size = len(bins.power)
    mean, weight = np.ones(size, np.float32), np.zeros(size, np.float32)
    for at in range(setup.first, setup.stop):
        mean[at] = (bins.sums[at] + 1e-18) / (bins.counts[at] + 1e-6)
        weight[at] = bins.counts[at] if bins.usable[at] > 0 else 0
    bumps, shapes = np.zeros(size), np.zeros((size, 3), np.float32)
    _find_bumps(mean, weight, setup, samples, bumps, shapes)
    count, hint = 0, bumps.max()
    for _ in range(CANDIDATES):
        at = np.argmax(bumps)
        if bumps[at] < WORTH_FITTING:
            break
        shape = found[count]
        shape[:] = 0
        shape[CENTRE], shape[WIDTH], shape[HEIGHT], shape[FLOOR] = (
            at,
            shapes[at, 0],
            shapes[at, 1],
            shapes[at, 2],
        )
        reach = round(3 * np.exp(shape[WIDTH]))
        bumps[max(at - reach, 0) : at + reach + 1] = 0
        if _confirm(shape, mean, weight, bins, setup, samples):
            reach = round(2 * np.exp(shape[WIDTH]))
            bumps[max(round(shape[CENTRE]) - reach, 0) : round(shape[CENTRE]) + reach + 1] = 0
            fresh = True
            for earlier in range(count):
                fresh &= abs(found[earlier, CENTRE] - shape[CENTRE]) > reach / 2
            if fresh and count and _merit(shape) > _merit(found[0]):
                for index in range(PARAMETERS):
                    found[0, index], shape[index] = shape[index], found[0, index]
            count += fresh
    return count, hint


@kernel
def _merit(shape: np.ndarray) -> float:
    """Height over the floor; but where the floor is lost under the tails, it says nothing."""
    return shape[HEIGHT] - 0.5 * max(shape[FLOOR], shape[HEIGHT] - 5)


@kernel
def _find_bumps(
    mean: np.ndarray, weight: np.ndarray, setup: Setup, samples: float, bumps: np.ndarray, shapes: np.ndarray
) -> None:
    """How far the log power around each bin stands above both sides, at the width where it does most."""
    size = setup.stop - setup.first
    levels, counts = np.zeros(size + 1), np.zeros(size + 1)
    for at in range(size):
        levels[at + 1] = levels[at] + weight[setup.first + at] * fast_log(mean[setup.first + at])
        counts[at + 1] = counts[at] + weight[setup.first + at]
    low, high = max(round(setup.low) - setup.first, 0), min(round(setup.high) - setup.first, size - 1)
    half = 2
    while half <= max(WIDEST * setup.turns, 4):
        for at in range(low, high + 1, half // 2):
            a, b = max(at - half, 0), min(at + half + 1, size)
            outer_a, inner_a = max(at - 5 * half, 0), max(at - 2 * half, min(a, 6))
            inner_b, outer_b = min(at + 2 * half + 1, max(b, size - 6)), min(at + 5 * half + 1, size)
            within = counts[b] - counts[a]
            on_left, on_right = counts[inner_a] - counts[outer_a], counts[outer_b] - counts[inner_b]
            if min(within, on_left, on_right) < 0.5:
                continue
            top = (levels[b] - levels[a]) / within
            left, right = (
                (levels[inner_a] - levels[outer_a]) / on_left,
                (levels[outer_b] - levels[inner_b]) / on_right,
            )
            sides = (left * on_left + right * on_right) / (on_left + on_right)
            bump = (top - sides) * np.sqrt(samples / 1.3 / (1 / within + 1 / (on_left + on_right)))
            if top > max(left, right) and bump > bumps[setup.first + at]:
                bumps[setup.first + at] = bump
                shapes[setup.first + at, 0] = np.log(0.8 * half)
                shapes[setup.first + at, 1], shapes[setup.first + at, 2] = top + 0.5, min(left, right)
        half *= 2


@kernel
def _confirm(
    shape: np.ndarray, mean: np.ndarray, weight: np.ndarray, bins: Bins, setup: Setup, samples: float
) -> bool:
    """Fit a bump, and say whether it is a resonance."""
    first, stop, likelihood = 0, 0, 0.0
    for _ in range(2):
        first, stop = peak.span(shape, setup)
        likelihood = peak.fit(shape, mean[first:stop], weight[first:stop], first, samples)
        if not setup.low <= shape[CENTRE] <= setup.high or shape[WIDTH] > np.log(
            max(WIDEST * setup.turns, 4)
        ):
            return False
    bare, total, count = shape.copy(), 1e-30, 1e-30
    for at in range(first, stop):
        total += mean[at] * weight[at]
        count += weight[at]
    bare[FLOOR] = np.log(total / count)
    bare[HEIGHT] = bare[FLOOR] - 30
    evidence = likelihood - peak.fit(bare, mean[first:stop], weight[first:stop], first, samples)
    # A bump that moves makes more of the many tries' luck than this allows for, hence the margin.
    if evidence < EVIDENCE * clip(samples * BINS_PER_SAMPLE, 1, 3) or shape[HEIGHT] - shape[FLOOR] < np.log(
        LOWEST
    ):
        return False

    # What was masked as a line may be this peak's own top. It is, if one shape explains both.
    top = highest(bins, setup, shape[CENTRE], 2.0)
    if bins.usable[top] == 0 and bins.weight[top] > 0:
        whole, unmasked = shape.copy(), weight.copy()
        for at in range(max(top - 5, first), min(top + 6, stop)):
            unmasked[at] = bins.counts[at]
        whole[CENTRE], whole[WIDTH], whole[HEIGHT] = top, np.log(1.5), np.log(mean[top])
        peak.fit(whole, mean[first:stop], unmasked[first:stop], first, samples)
        gradient, information = np.empty(PARAMETERS), np.empty((PARAMETERS, PARAMETERS))
        rest = (
            samples * peak.score(whole, mean[first:stop], weight[first:stop], first, gradient, information)[0]
        )
        if likelihood - rest < 3 + 0.03 * evidence:
            for index in range(PARAMETERS):
                shape[index] = whole[index]
    return not peak.is_line(shape)
