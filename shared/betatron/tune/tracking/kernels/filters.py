"""An interacting multiple model (IMM) filter for the tune. `motion` has its modes.

A belief has a row for each mode: its probability, the tune and its rate of change, and their covariance. The
arrays hold two such tables, of which the second is room to work in.

Reference: H. Blom and Y. Bar-Shalom, "The interacting multiple model algorithm for systems with Markovian
switching coefficients", IEEE Trans. Automatic Control 33 (1988) 780.
"""

from math import exp, log, pi, sqrt

import numpy as np

from betatron.tune.tracking.kernels.arithmetic import clip, kernel

PROBABILITY, TUNE, TUNE_VARIANCE, RATE, COVARIANCE, RATE_VARIANCE = range(6)
COLUMNS = 6
# A table of modes has these columns, and then the chance a frame of coming from each mode.
HAS_RATE, TUNE_STEP_VARIANCE, RATE_STEP_VARIANCE, FIRST_PROBABILITY, SOURCES = range(5)

NODES = 25  # Of a likelihood curve.
MIDDLE = NODES // 2
GLITCH = 2e-3  # The chance that a frame shows a peak where the tune isn't.
# A mode that is less probable than this, and further than so many of the likeliest mode's variances, is left
# out of the answer. It is the filter's readiness for a jump, and would swamp the sigma.
IMPROBABLE, FAR = 0.03, 60.0


@kernel
def predict(beliefs: np.ndarray, modes: np.ndarray) -> None:
    """Advance the belief by one frame: the mixing and prediction steps of the IMM filter.

    Mode j gets the probability Σ_i T_ij p_i, where T are the chances of a transition and p the modes'
    probabilities. It starts from the mean and covariance of all modes i, weighted by T_ij p_i, and then moves
    by its own model.
    """
    belief, before, origin = beliefs[0], beliefs[1], beliefs[0, 0, TUNE]
    for mode in range(len(modes)):
        for column in range(COLUMNS):
            before[mode, column] = belief[mode, column]
    for mode in range(len(modes)):
        probability, tune, rate, tunes, both, rates = 1e-200, 0.0, 0.0, 0.0, 0.0, 0.0
        for source in range(len(modes)):
            if modes[mode, SOURCES + source]:
                share = modes[mode, SOURCES + source] * before[source, PROBABILITY]
                offset, speed = before[source, TUNE] - origin, before[source, RATE]
                probability += share
                tune += share * offset
                rate += share * speed
                tunes += share * (before[source, TUNE_VARIANCE] + offset * offset)
                both += share * (before[source, COVARIANCE] + offset * speed)
                rates += share * (before[source, RATE_VARIANCE] + speed * speed)
        moving = modes[mode, HAS_RATE] / probability
        tune, rate = tune / probability, rate * moving
        tunes, both = clip(tunes / probability - tune * tune, 1e-12, np.inf), both * moving - tune * rate
        rates = clip(rates * moving - rate * rate, 0.0, np.inf) + modes[mode, RATE_STEP_VARIANCE]
        belief[mode, PROBABILITY] = probability
        belief[mode, TUNE], belief[mode, RATE] = origin + tune + rate, rate
        belief[mode, TUNE_VARIANCE] = tunes + 2 * both + rates + modes[mode, TUNE_STEP_VARIANCE]
        belief[mode, COVARIANCE], belief[mode, RATE_VARIANCE] = both + rates, rates


@kernel
def update(belief: np.ndarray, curve: np.ndarray, middle: float, step: float) -> float:
    """The measurement update, from a frame's log likelihood ln L(q) at `NODES` tunes q.

    The tunes are `step` bins apart around `middle`. For each mode, whose prior is N(q),

        posterior(q) ∝ N(q) · (L(q) + GLITCH · ⟨L⟩)

    is replaced by the Gaussian of the same mean and variance, and its integral multiplies the mode's
    probability. ⟨L⟩ is the mean over the tunes: that term allows for a frame whose peak is an outlier. The
    rate follows through its covariance with the tune.

    Returns the frame's log likelihood under the belief as it was before.
    """
    _, _, anywhere = posterior(curve, float(MIDDLE), float(MIDDLE * MIDDLE))
    total = 0.0
    for mode in range(len(belief)):
        mean = (belief[mode, TUNE] - middle) / step + MIDDLE
        variance = belief[mode, TUNE_VARIANCE] / (step * step)
        found, narrowed, evidence = posterior(curve, mean, variance)
        evidence = exp(clip(evidence - anywhere, -600.0, 600.0))
        real = evidence / (evidence + GLITCH)
        shift = real * (found - mean) * step
        kept = real * (narrowed + (1 - real) * (found - mean) ** 2) / variance + 1 - real
        rate_per_tune = belief[mode, COVARIANCE] / belief[mode, TUNE_VARIANCE]
        belief[mode, TUNE] += shift
        belief[mode, RATE] += rate_per_tune * shift
        belief[mode, RATE_VARIANCE] -= rate_per_tune * belief[mode, COVARIANCE] * (1 - kept)
        belief[mode, COVARIANCE] *= kept
        belief[mode, TUNE_VARIANCE] *= kept
        belief[mode, PROBABILITY] *= evidence + GLITCH
        total += belief[mode, PROBABILITY]
    for mode in range(len(belief)):
        belief[mode, PROBABILITY] /= total
    return anywhere + log(total)


@kernel
def posterior(curve: np.ndarray, mean: float, variance: float) -> tuple[float, float, float]:
    """The mean, variance and log integral of a Gaussian prior times exp(curve), with positions in nodes.

    A narrow posterior is taken as Gaussian about its maximum (Laplace's method), which Newton steps find on
    the quartic through the five nearest nodes. A wide one is summed, which also sees a second maximum.
    """
    at, reach, inverse = clip(mean, 0.0, NODES - 1.0), 4.5 * sqrt(variance), 1 / variance
    first, stop = int(clip(at - reach, 0.0, NODES - 1.0)), int(clip(at + reach + 2, 0.0, float(NODES)))
    best = -np.inf
    for node in range(first, stop if reach > 1 else first):
        height = curve[node] - (node - mean) ** 2 * inverse / 2
        if height > best:
            best, at = height, float(node)
    top, precision, change = 0.0, inverse, 0.0
    for _ in range(3):
        at = clip(at + change, 0.0, NODES - 1.0)
        node = int(clip(at + 0.5, 2.0, NODES - 3.0))
        x, middle = at - node, np.float64(curve[node])
        near_odd, far_odd = curve[node + 1] - curve[node - 1], curve[node + 2] - curve[node - 2]
        near_even = curve[node + 1] - middle + (curve[node - 1] - middle)
        far_even = curve[node + 2] - middle + (curve[node - 2] - middle)
        a, b = (8 * near_odd - far_odd) * (1 / 12), (16 * near_even - far_even) * (1 / 24)
        c, d = (far_odd - 2 * near_odd) * (1 / 12), (far_even - 4 * near_even) * (1 / 24)
        top = middle + x * (a + x * (b + x * (c + x * d))) - (at - mean) ** 2 * inverse / 2
        precision = clip(inverse - 2 * b - x * (6 * c + x * 12 * d), inverse / 2, np.inf)
        slope = a + x * (2 * b + x * (3 * c + x * 4 * d)) - (at - mean) * inverse
        change = clip(slope / precision, -1.0, 1.0)
        if change * change * precision < 0.01:
            break
    if variance < 1 or precision > 2:
        return at + change, 1 / precision, top - log(precision * variance) / 2
    total, moment, square = 1e-300, 0.0, 0.0
    for node in range(first, stop):
        height = curve[node] - (node - mean) ** 2 * inverse / 2 - best
        probability = exp(height) if height > -10 else 0.0
        total += probability
        moment += probability * node
        square += probability * node * node
    spread = clip(square / total - (moment / total) ** 2, 0.25, np.inf)
    return moment / total, spread, best + log(total / sqrt(2 * pi * variance))


@kernel
def summarise(belief: np.ndarray) -> tuple[float, float, float]:
    """The mean tune and its variance, and the mean rate, over the modes."""
    best = 0
    for mode in range(len(belief)):
        best = mode if belief[mode, PROBABILITY] > belief[best, PROBABILITY] else best
    total, tune, square, rate = 0.0, 0.0, 0.0, 0.0
    for mode in range(len(belief)):
        probability, offset = belief[mode, PROBABILITY], belief[mode, TUNE] - belief[best, TUNE]
        distance = offset * offset + belief[mode, TUNE_VARIANCE]
        if probability > IMPROBABLE or distance < FAR * belief[best, TUNE_VARIANCE]:
            total += probability
            tune += probability * offset
            square += probability * distance
            rate += probability * belief[mode, RATE]
    tune /= total
    return belief[best, TUNE] + tune, clip(square / total - tune * tune, 1e-12, np.inf), rate / total
