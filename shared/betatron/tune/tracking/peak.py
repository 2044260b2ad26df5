"""A resonance on a floor, and the Whittle likelihood of a spectrum given one.

With x the distance from the centre and u = 1 / (1 + (x / width)²), the expected power is

    height · (tails · u + (1 − tails) · u³) · exp(tilt · x)  +  floor · exp(slope · x).

`tails` is 1 for a Lorentzian, and near 0 for a Gaussian or for a sinusoid under the Hann window.
"""

import numpy as np

from betatron.tune.tracking.state import (
    CENTRE,
    FLOOR,
    HEIGHT,
    PARAMETERS,
    SLOPE,
    TAILS,
    TILT,
    WIDTH,
    Setup,
    clip,
    fast_log,
    kernel,
)

NODES = 41  # Of a likelihood curve.
NODES_PER_WIDTH = 2.5
NARROWEST = 1.0  # The window's own width.
ONE = np.float32(1)


@kernel
def span(shape: np.ndarray, setup: Setup) -> tuple[int, int]:
    """The bins that say something about this peak."""
    reach = clip(10 * np.exp(shape[WIDTH]), 24, max(24, setup.turns / 16))
    return max(setup.first, round(shape[CENTRE] - reach)), min(setup.stop, round(shape[CENTRE] + reach) + 1)


@kernel
def is_line(shape: np.ndarray) -> bool:
    """Whether the peak is no more than what the window makes of a sinusoid."""
    return shape[WIDTH] < np.log(2.2) and shape[TAILS] + 2 * shape[WIDTH] < np.log(0.06)


@kernel
def _growth(rate: np.float32, distance: np.float32) -> np.float32:
    """Close to exp(rate × distance), and much cheaper."""
    root = max(ONE + np.float32(0.25) * rate * distance, np.float32(0.1))
    return (root * root) * (root * root)


@kernel
def score(
    shape: np.ndarray,
    power: np.ndarray,
    weight: np.ndarray,
    first: int,
    gradient: np.ndarray,
    information: np.ndarray,
) -> tuple[float, float]:
    """The log likelihood of the bins from `first` on and their mean square misfit, as if independent.

    Fills in the likelihood's gradient and Fisher information.
    """
    start, inverse = np.float32(first - shape[CENTRE]), np.float32(np.exp(-shape[WIDTH]))
    height, floor = np.float32(np.exp(shape[HEIGHT])), np.float32(np.exp(shape[FLOOR]))
    slope, tilt, tails = np.float32(shape[SLOPE]), np.float32(shape[TILT]), np.float32(np.exp(shape[TAILS]))
    size = len(power)
    rows = np.empty((PARAMETERS + 1, size), np.float32)
    likelihood, misfit, total = np.float32(0), np.float32(0), np.float32(1e-9)
    for at in range(size):
        distance = start + np.float32(at)
        scaled = distance * inverse
        u = ONE / (ONE + scaled * scaled)
        top, ground = height * _growth(tilt, distance), floor * _growth(slope, distance)
        peak = top * u * (tails + (ONE - tails) * u * u)
        share = ONE / (peak + ground)
        flank = np.float32(2) * top * share * u * u * (tails + np.float32(3) * (ONE - tails) * u * u) * scaled
        rows[CENTRE, at], rows[WIDTH, at] = flank * inverse, flank * scaled
        rows[HEIGHT, at], rows[FLOOR, at] = peak * share, ground * share
        rows[SLOPE, at], rows[TILT, at] = ground * share * distance, peak * share * distance
        rows[TAILS, at] = top * share * tails * u * (ONE - u * u)
        ratio = power[at] * share
        rows[PARAMETERS, at] = ratio - ONE
        likelihood += weight[at] * (fast_log(share) - ratio)
        misfit += weight[at] * min((ratio - ONE) * (ratio - ONE), np.float32(50))
        total += weight[at]
    for one in range(PARAMETERS):
        for other in range(one, PARAMETERS + 1):
            product = np.float32(0)
            for at in range(size):
                product += weight[at] * rows[one, at] * rows[other, at]
            if other == PARAMETERS:
                gradient[one] = product
            else:
                information[one, other] = information[other, one] = product
    return likelihood, misfit / total


@kernel
def improve(shape: np.ndarray, gradient: np.ndarray, information: np.ndarray, pull: float) -> float:
    """One bounded scoring step. Returns about the gain in log likelihood. Overwrites `gradient`.

    `pull` is the weight of the priors that keep the tails Lorentzian and the tilt small.
    """
    matrix = information.copy()
    width = np.exp(shape[WIDTH])
    tilt_precision = (width / 0.008) ** 2
    gradient[TILT] -= pull * tilt_precision * shape[TILT]
    gradient[TAILS] -= pull * 0.5 * shape[TAILS]
    for index in range(PARAMETERS):
        matrix[index, index] += 1 / width**2 if index == CENTRE else 1.0
    matrix[TILT, TILT] += tilt_precision
    matrix[SLOPE, SLOPE] += 1e4
    step = gradient.copy()
    _solve(matrix, step)
    gain, largest = 0.0, 1.0
    for index in range(PARAMETERS):
        gain += step[index] * gradient[index] / 2
        limit = width / 2 if index == CENTRE else 0.01 if index in (SLOPE, TILT) else 0.7
        largest = max(largest, abs(step[index]) / limit)
    for index in range(PARAMETERS):
        shape[index] += step[index] / largest
    shape[WIDTH] = clip(shape[WIDTH], np.log(NARROWEST), 12.0)
    shape[TAILS] = clip(shape[TAILS], -9.0, 0.3)
    shape[SLOPE] = clip(shape[SLOPE], -0.03, 0.03)
    shape[FLOOR] = max(shape[FLOOR], shape[HEIGHT] - 25)
    return gain


@kernel
def _solve(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Gaussian elimination in place, for a small positive definite matrix: a tenth of LAPACK's overhead."""
    size = len(vector)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = matrix[row, pivot] / matrix[pivot, pivot]
            vector[row] -= factor * vector[pivot]
            for column in range(pivot, size):
                matrix[row, column] -= factor * matrix[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            vector[row] -= matrix[row, column] * vector[column]
        vector[row] /= matrix[row, row]


@kernel
def fit(shape: np.ndarray, power: np.ndarray, weight: np.ndarray, first: int, samples: float) -> float:
    """Move `shape` to the most likely one, and return its log likelihood.

    `samples` is how many independent exponential samples a unit of weight is worth.
    """
    gradient, information = np.empty(PARAMETERS), np.empty((PARAMETERS, PARAMETERS))
    best, best_shape = -1e300, shape.copy()
    for _ in range(30):
        likelihood = samples * score(shape, power, weight, first, gradient, information)[0]
        if likelihood < best - 0.5:
            for index in range(PARAMETERS):
                shape[index] = (shape[index] + best_shape[index]) / 2
            continue
        best = likelihood
        for index in range(PARAMETERS):
            best_shape[index] = shape[index]
        scale(gradient, information, samples)
        if improve(shape, gradient, information, 1.0) < 0.03:
            break
    for index in range(PARAMETERS):
        shape[index] = best_shape[index]
    return best


@kernel
def scale(gradient: np.ndarray, information: np.ndarray, factor: float) -> None:
    for one in range(PARAMETERS):
        gradient[one] *= factor
        for other in range(PARAMETERS):
            information[one, other] *= factor


@kernel
def learn(
    shape: np.ndarray,
    known: np.ndarray,
    power: np.ndarray,
    weight: np.ndarray,
    first: int,
    samples: float,
    forget: float,
) -> float:
    """Update all but the centre from one more frame, and return its misfit.

    `known` is the information from the earlier frames, of which the fraction `forget` is dropped.
    """
    gradient, information = np.empty(PARAMETERS), np.empty((PARAMETERS, PARAMETERS))
    misfit = score(shape, power, weight, first, gradient, information)[1]
    scale(gradient, information, samples)
    # The centre is left free in each frame, so that an error in it doesn't teach a false tilt.
    on_centre = information[CENTRE, CENTRE] + np.exp(-2 * shape[WIDTH])
    for one in range(1, PARAMETERS):
        share = information[one, CENTRE] / on_centre
        gradient[one] -= share * gradient[CENTRE]
        for other in range(1, PARAMETERS):
            known[one, other] *= 1 - forget
            known[one, other] += information[one, other] - share * information[CENTRE, other]
    gradient[CENTRE] = 0
    improve(shape, gradient, known, forget)
    return misfit


@kernel
def likelihood_curve(
    shape: np.ndarray, power: np.ndarray, weight: np.ndarray, first: int, samples: float, curve: np.ndarray
) -> float:
    """The log likelihood of each of `NODES` centres around the shape's, over that of no peak at all.

    The frame's overall gain is left free. Returns the distance between the nodes.
    """
    start, inverse = np.float32(first - shape[CENTRE]), np.float32(np.exp(-shape[WIDTH]))
    height, tails = np.float32(np.exp(shape[HEIGHT] - shape[FLOOR])), np.float32(np.exp(shape[TAILS]))
    size = len(power)
    top, level = np.empty(size, np.float32), np.empty(size, np.float32)
    total, bare = np.float32(1e-9), np.float32(1e-30)
    for at in range(size):
        distance = start + np.float32(at)
        ground = _growth(np.float32(shape[SLOPE]), distance)
        top[at] = height * _growth(np.float32(shape[TILT]), distance) / ground
        level[at] = weight[at] * power[at] / ground
        total += weight[at]
        bare += level[at]
    for node in range(NODES):
        shift = start * inverse - np.float32((node - NODES // 2) / NODES_PER_WIDTH)
        ratios, logs = np.float32(1e-30), np.float32(0)
        for at in range(size):
            scaled = shift + np.float32(at) * inverse
            u = ONE / (ONE + scaled * scaled)
            expected = ONE + top[at] * u * (tails + (ONE - tails) * u * u)
            ratios += level[at] / expected
            logs += weight[at] * fast_log(expected)
        curve[node] = -samples * (total * np.log(ratios / bare) + logs)
    return 1 / (inverse * NODES_PER_WIDTH)
