"""One step of the fit of `spectrum.peak`, which describes the model."""

from math import exp, log

import numpy as np

from betatron.tune.tracking.kernels.arithmetic import clip, entry

# The parameters. A centre and a height follow for each peak. The width, tails, floor and heights are logs.
WIDTH, TAILS, TILT, FLOOR, SLOPE, SHARED = range(6)
LEAST_ROOT = 0.4  # Of 1 − tilt · x / 2, which stops short of the mirror image.
DAMPING = 0.25  # As if each parameter were known to within 2: in widths, for a centre.


@entry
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
        total += worth[at] * (log(ratio[at]) - ratio[at] + 1)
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
