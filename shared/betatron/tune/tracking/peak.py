"""A resonance on a floor, and the Whittle likelihood of a spectrum given one.

With x the distance from the centre and u = 1 / (1 + (x / width)²), a peak's profile is
tails · u + (1 − tails) · u³. `tails` is 1 for a Lorentzian, and near 0 for a Gaussian. The expected power is

    height · profile(x) / (1 − tilt · x / 2)²  +  floor · exp(slope · x)  +  companions.

x and the half-width are in bins, and `slope` and `tilt` per bin. `height` and `floor` are powers.

A pickup sees a resonance twice, at the tune and at 1 − tune, and each peak is tilted by the other's tail.

The companions are two more such peaks, `apart` above and below the centre. They stand for the other plane's
tune or for synchrotron sidebands, and are absent while `apart` is 0.
"""

import numpy as np

from betatron.tune.tracking.state import ONE, Setup, clip, fast_log, kernel

# A shape is an array of these. Widths, heights, the floor and the tails are logarithms.
CENTRE, WIDTH, HEIGHT, FLOOR, SLOPE, TILT, TAILS, APART, ABOVE, BELOW = range(10)
PARAMETERS = 10

NODES = 33  # Of a likelihood curve.
NODES_PER_WIDTH = 2.5
NARROWEST = 1.0  # The window's own width.


@kernel
def farthest(setup: Setup) -> float:
    """No peak's span reaches further from its centre."""
    return max(32.0, setup.turns / 16)


@kernel
def span(shape: np.ndarray, setup: Setup) -> tuple[int, int]:
    """The bins that say something about this peak."""
    width = np.exp(shape[WIDTH])
    reach = clip(max(10 * width, shape[APART] + 4 * width), 32.0, farthest(setup))
    return max(setup.first, int(shape[CENTRE] - reach)), min(setup.stop, int(shape[CENTRE] + reach) + 2)


@kernel
def _growth(rate: np.float32, distance: np.float32) -> np.float32:
    """Close to exp(rate × distance), and much cheaper."""
    root = max(ONE + np.float32(0.25) * rate * distance, np.float32(0.1))
    return (root * root) * (root * root)


@kernel
def _tilted(tilt: np.float32, distance: np.float32) -> np.float32:
    """The tail of a peak 2 / `tilt` away, relative to what it is here."""
    root = max(ONE - np.float32(0.5) * tilt * distance, np.float32(0.4))
    return ONE / (root * root)


@kernel
def _profile(scaled: np.float32, tails: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    """The profile `scaled` widths from the centre, and its derivatives by the centre and the tails."""
    u = ONE / (ONE + scaled * scaled)
    flank = np.float32(2) * u * u * (tails + np.float32(3) * (ONE - tails) * u * u) * scaled
    return u * (tails + (ONE - tails) * u * u), flank, tails * u * (ONE - u * u)


@kernel
def evaluate(shape: np.ndarray, first: int, size: int) -> np.ndarray:
    """The expected power's derivative by each parameter, a row each, and then the power itself."""
    rows = np.zeros((PARAMETERS + 1, size), np.float32)
    start, inverse = np.float32(first - shape[CENTRE]), np.float32(np.exp(-shape[WIDTH]))
    tails, expected = np.float32(np.exp(shape[TAILS])), rows[PARAMETERS]
    floor, slope = np.float32(np.exp(shape[FLOOR])), np.float32(shape[SLOPE])
    by_floor, by_slope = rows[FLOOR], rows[SLOPE]
    for at in range(size):
        distance = start + np.float32(at)
        expected[at] = by_floor[at] = floor * _growth(slope, distance)
        by_slope[at] = by_floor[at] * distance
    by_centre, by_width, by_tails, by_tilt = rows[CENTRE], rows[WIDTH], rows[TAILS], rows[TILT]
    for side in range(3 if shape[APART] else 1):
        row = HEIGHT if side == 0 else ABOVE + side - 1
        sign, peak, by_apart = np.float32(-1 if side == 2 else side), rows[row], rows[APART]
        height, offset = np.float32(np.exp(shape[row])), start - sign * np.float32(shape[APART])
        tilt = np.float32(shape[TILT])
        for at in range(size):
            distance = offset + np.float32(at)
            top = height * _tilted(tilt, distance)
            profile, flank, heavier = _profile(distance * inverse, tails)
            peak[at] = top * profile
            by_centre[at] += top * flank * inverse
            by_tails[at] += top * heavier
        for at in range(size):
            distance = offset + np.float32(at)
            moved = height * _tilted(tilt, distance) * _profile(distance * inverse, tails)[1] * inverse
            by_width[at] += moved * distance
            by_apart[at] += moved * sign
        for at in range(size):
            by_tilt[at] += peak[at] * (offset + np.float32(at))
            expected[at] += peak[at]
    return rows


@kernel
def log_likelihood(expected: np.ndarray, power: np.ndarray, weight: np.ndarray) -> float:
    """The Whittle log likelihood of the measured power P_j, given the expected power S_j in each bin j:

        ln L = Σ w_j (ln(P_j / S_j) − P_j / S_j + 1).

    It takes the P_j as independent and exponentially distributed, with weights w_j. The value for a perfect
    fit (S = P) is subtracted, which keeps float32 precise.

    Reference: P. Whittle, "Estimation and information in stationary time series", Ark. Mat. 2 (1953) 423.
    """
    total = np.float32(0)
    for at in range(len(power)):
        ratio = power[at] / expected[at]
        total += weight[at] * (fast_log(ratio) - ratio + ONE)
    return float(total)


@kernel
def _priors(shape: np.ndarray, means: np.ndarray, sigmas: np.ndarray, turns: float) -> float:
    """Fill in a Gaussian prior for each parameter, and return their log density. Steep ones act as bounds."""
    for index in range(PARAMETERS):
        means[index], sigmas[index] = shape[index], 1e3
    if shape[WIDTH] < np.log(NARROWEST):
        means[WIDTH], sigmas[WIDTH] = np.log(NARROWEST), 0.03
    means[FLOOR], sigmas[FLOOR] = shape[HEIGHT] - 4, 4.0
    means[SLOPE], sigmas[SLOPE] = 0.0, 0.004
    mirror = clip(-1 / np.tan(2 * np.pi * shape[CENTRE] / turns), -16.0, 16.0) * 2 * np.pi / turns
    means[TILT], sigmas[TILT] = mirror, min(0.004 * np.exp(-shape[WIDTH]), 0.001)
    means[TAILS], sigmas[TAILS] = 0.0, 0.02 if shape[TAILS] > 0 else 0.8
    total = 0.0
    for index in range(PARAMETERS):
        total -= ((shape[index] - means[index]) / sigmas[index]) ** 2 / 2
    return total


@kernel
def fit(
    shape: np.ndarray, power: np.ndarray, weight: np.ndarray, first: int, samples: float, turns: float
) -> float:
    """Move `shape` to the maximum of its posterior by Fisher scoring, and return the log posterior there.

    Each step δ of the parameters θ solves (F + D + 1 / σ²) δ = g − (θ − μ) / σ², with

        g_a = n Σ w_j (P_j − S_j) ∂_a S_j / S_j²,    F_ab = n Σ w_j ∂_a S_j ∂_b S_j / S_j².

    P is `power` and w is `weight`, both from bin `first` on, and S is the expected power. n is `samples`: how
    many independent exponential samples a unit of weight is worth. μ and σ are the priors' means and widths,
    and D is a diagonal damping. A step that lowers the posterior is shortened.
    """
    count, size = PARAMETERS if shape[APART] else APART, len(power)
    means, sigmas, step = np.zeros(PARAMETERS), np.zeros(PARAMETERS), np.zeros(PARAMETERS)
    system, weighted = np.zeros((PARAMETERS, PARAMETERS + 1)), np.zeros(size, np.float32)
    best, halvings = -1e300, 0
    for iteration in range(25):
        rows = evaluate(shape, first, size)
        expected = rows[PARAMETERS]
        posterior = samples * log_likelihood(expected, power, weight) + _priors(shape, means, sigmas, turns)
        if posterior < best:
            halvings += 1
            giving_up = halvings > 2 or iteration == 24
            for index in range(count):
                shape[index] -= step[index] * (1.0 if giving_up else 0.7)
                step[index] *= 0.3
            if giving_up:
                break
            continue
        improvement, best, halvings = posterior - best, posterior, 0
        if improvement < 0.1 or iteration == 24:
            break
        for one in range(count):
            row, gradient = rows[one], np.float32(0)
            for at in range(size):
                weighted[at] = weight[at] * (row[at] / expected[at]) / expected[at]
                gradient += weighted[at] * (power[at] - expected[at])
            for other in range(one, count):
                row, product = rows[other], np.float32(0)
                for at in range(size):
                    product += weighted[at] * row[at]
                system[one, other] = system[other, one] = samples * product
            # The damping keeps steps short along what the data doesn't decide.
            damping = np.exp(-2 * shape[WIDTH]) if one == CENTRE or one == APART else 1.0  # noqa: SIM109
            system[one, one] += damping + sigmas[one] ** -2
            system[one, PARAMETERS] = samples * gradient - (shape[one] - means[one]) / sigmas[one] ** 2
        if shape[TAILS] > -0.02 and system[TAILS, PARAMETERS] > 0:
            system[TAILS, TAILS] += 1e9  # It is at its bound.
        _solve(system, count, step)
        largest = max(1.0, 2 * max(abs(step[CENTRE]), abs(step[APART])) * np.exp(-shape[WIDTH]))
        largest = max(largest, step[TAILS] / max(0.01 - shape[TAILS], 0.01))
        for index in range(count):
            largest = max(largest, abs(step[index]) * (index != CENTRE and index != APART))
        for index in range(count):
            step[index] /= largest
            shape[index] += step[index]
    return best


@kernel
def _solve(system: np.ndarray, size: int, solution: np.ndarray) -> None:
    """Gaussian elimination of a small positive definite system, whose last column is its right-hand side."""
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = system[row, pivot] / system[pivot, pivot]
            for column in range(pivot, PARAMETERS + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(size - 1, -1, -1):
        solution[row] = system[row, PARAMETERS]
        for column in range(row + 1, size):
            solution[row] -= system[row, column] * solution[column]
        solution[row] /= system[row, row]


@kernel
def likelihood_curve(
    shape: np.ndarray,
    rows: np.ndarray,
    power: np.ndarray,
    weight: np.ndarray,
    first: int,
    samples: float,
    curve: np.ndarray,
) -> float:
    """Fill `curve` with the log likelihood ratio of a peak at each of `NODES` centres, against no peak.

    The centres lie evenly around the shape's. With the frame's overall scale left free, the Whittle
    likelihood of centre c is

        ln Λ(c) = −n [W ln(Σ w_j r_j / e_j / Σ w_j r_j) + Σ w_j ln e_j].

    r_j is the power in bin j over the background (floor and companions), and e_j = 1 + peak_j(c) /
    background_j. w is `weight`, W is its sum, and n is `samples`. `rows` is what `evaluate` gave. Returns the
    spacing of the centres, in bins.
    """
    start, inverse = np.float32(first - shape[CENTRE]), np.float32(np.exp(-shape[WIDTH]))
    height, tails = np.float32(np.exp(shape[HEIGHT])), np.float32(np.exp(shape[TAILS]))
    size, tilt = len(power), np.float32(shape[TILT])
    # Padded to whole vectors, as a loop's last few bins would cost as much as all the others.
    padded = np.zeros((3, (size + 31) // 32 * 32), np.float32)
    top, level, counted = padded[0], padded[1], padded[2]
    total, bare = np.float32(1e-9), np.float32(1e-30)
    for at in range(size):
        ground = rows[FLOOR, at] + rows[ABOVE, at] + rows[BELOW, at]
        top[at] = height * _tilted(tilt, start + np.float32(at)) / ground
        level[at], counted[at] = weight[at] * power[at] / ground, weight[at]
        total += weight[at]
        bare += level[at]
    for node in range(NODES):
        shift = start * inverse - np.float32((node - NODES // 2) / NODES_PER_WIDTH)
        ratios, logs = np.float32(1e-30), np.float32(0)
        for at in range(len(top)):
            expected = ONE + top[at] * _profile(shift + np.float32(np.int32(at)) * inverse, tails)[0]
            ratios += level[at] / expected
            logs += counted[at] * fast_log(expected)
        curve[node] = -samples * (total * np.log(ratios / bare) + logs)
    return np.exp(shape[WIDTH]) / NODES_PER_WIDTH
