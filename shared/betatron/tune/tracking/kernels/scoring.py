"""The fit of `spectrum.peak`, which describes the model, by Fisher scoring."""

from math import exp, log, sqrt

import numpy as np

from betatron.tune.tracking.kernels.arithmetic import clip, entry, fast_log, kernel

# The parameters. A centre and a height follow for each peak. The width, tails, floor and heights are logs.
WIDTH, TAILS, TILT, FLOOR, SLOPE, SHARED = range(6)
LEAST_ROOT = 0.4  # Of 1 − tilt · x / 2, which stops short of the mirror image.
DAMPING = 0.25  # As if each parameter were known to within 2: in widths, for a centre.
NARROWEST = 1.0  # Bins of half-width: the window's own.
MOST_STEPS, CONVERGED = 16, 0.2  # A fit ends when a step promises less than this in log likelihood.
SHORTENED = 0.3  # What is left of a step that lowered the posterior.
PINNED = 1e9  # A curvature that holds a parameter at its bound.


@entry
def maximise(
    values: np.ndarray,
    data: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    rows: np.ndarray,
    systems: np.ndarray,
    work: np.ndarray,
) -> tuple[float, int]:
    """Move `values` to the maximum of the posterior. A step that lowers it is shortened.

    `rows` and `systems` have room for two of what `score` fills, and `work` for a system and two more rows.
    Returns the log posterior, and which of the two belongs to it.
    """
    count, best, kept = len(values), -np.inf, 1
    step, trial = work[count + 1], work[count + 2]
    for one in range(count):
        trial[one] = values[one]
    for _ in range(MOST_STEPS):
        posterior = score(trial, data, means, precisions, rows[1 - kept], systems[1 - kept])
        is_better, shrink, promise = posterior > best, SHORTENED, 0.0
        if is_better:
            best, kept = posterior, 1 - kept
        system = systems[kept]
        if is_better:
            for one in range(count):
                values[one] = trial[one]
            system[TAILS, TAILS] += PINNED * (values[TAILS] >= 0 and system[count, TAILS] > 0)
            system[WIDTH, WIDTH] += PINNED * (values[WIDTH] <= log(NARROWEST) and system[count, WIDTH] < 0)
            _solve(system, work, step)
            longest = 1.0  # No parameter moves by more than 1, nor a centre by more than the width.
            for one in range(count):
                unit = exp(values[WIDTH]) if one >= SHARED and (one - SHARED) % 2 == 0 else 1.0
                longest = clip(abs(step[one]) / unit, longest, np.inf)
            shrink = 1 / longest
        for one in range(count):
            step[one] *= shrink
            promise += system[count, one] * step[one] / 2
            trial[one] = values[one] + step[one]
        if not promise >= CONVERGED:
            break
        trial[TAILS], trial[WIDTH] = (
            clip(trial[TAILS], -np.inf, 0.0),
            clip(trial[WIDTH], log(NARROWEST), np.inf),
        )
    return best, kept


@kernel
def _solve(system: np.ndarray, factor: np.ndarray, step: np.ndarray) -> None:
    """Solve F · step = g by Cholesky's method, for the matrix F and the last row g of `system`.

    It is written out because numba's own solver takes longer to compile than the rest of the fit.
    """
    count = len(step)
    for column in range(count):
        for row in range(column, count + 1):
            rest = system[row, column]
            for earlier in range(column):
                rest -= factor[row, earlier] * factor[column, earlier]
            factor[row, column] = sqrt(rest) if row == column else rest / factor[column, column]
    for back in range(count):
        one = count - 1 - back
        rest = factor[count, one]
        for later in range(one + 1, count):
            rest -= factor[later, one] * step[later]
        step[one] = rest / factor[one, one]


@kernel
def score(
    values: np.ndarray,
    data: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    rows: np.ndarray,
    system: np.ndarray,
) -> float:
    """The log posterior at `values`. `data` has each bin's position, ln(f / f₀), power P and worth n.

    `rows` get the derivatives of the logarithm of the expected power S, and then P / S. `system` gets the
    matrix F + D + 1 / σ², and as its last row the vector g − (θ − μ) / σ², of Fisher scoring:

        g_a = Σ n_j (P_j / S_j − 1) ∂_a ln S_j,    F_ab = Σ n_j ∂_a ln S_j ∂_b ln S_j.

    μ and σ are the priors' `means` and widths. D keeps steps short along what the data doesn't decide.
    """
    count, size, inverse, tails = len(values), data.shape[1], exp(-values[WIDTH]), exp(values[TAILS])
    ratio, worth, total = rows[count], data[3], 0.0
    for at in range(size):
        ratio[at] = rows[FLOOR, at] = exp(values[FLOOR] + values[SLOPE] * data[1, at])
        rows[SLOPE, at] = ratio[at] * data[1, at]
        rows[WIDTH, at] = rows[TAILS, at] = rows[TILT, at] = 0
    for peak in range(SHARED, count, 2):
        height = exp(values[peak + 1])
        for at in range(size):
            distance = data[0, at] - values[peak]
            u = 1 / (1 + distance * distance * inverse * inverse)
            lever = 1 / clip(1 - values[TILT] / 2 * distance, LEAST_ROOT, np.inf)
            lorentzian, core = height * u * lever * lever, (1 - tails) * u * u
            rows[peak, at] = 2 * lorentzian * u * (tails + 3 * core) * distance * inverse * inverse
            rows[peak + 1, at] = lorentzian * (tails + core)
            rows[WIDTH, at] += rows[peak, at] * distance
            rows[TAILS, at] += tails * lorentzian * (1 - u * u)
            rows[TILT, at] += rows[peak + 1, at] * distance * lever
            ratio[at] += rows[peak + 1, at]
    for one in range(count):
        for at in range(size):
            rows[one, at] /= ratio[at]
    for at in range(size):
        ratio[at] = data[2, at] / ratio[at]
        total += worth[at] * (fast_log(np.float32(ratio[at])) - ratio[at] + 1)
    for one in range(count):
        gradient, pull = 0.0, 0.0
        for at in range(size):
            gradient += worth[at] * rows[one, at] * (ratio[at] - 1)
        for other in range(count):
            pull += precisions[one, other] * (values[other] - means[other])
        for other in range(one + 1):
            product = precisions[one, other]
            for at in range(size):
                product += worth[at] * rows[one, at] * rows[other, at]
            system[one, other] = system[other, one] = product
        system[one, one] += DAMPING * (
            inverse * inverse if one >= SHARED and (one - SHARED) % 2 == 0 else 1.0
        )
        system[count, one] = gradient - pull
        total -= pull * (values[one] - means[one]) / 2
    return total
