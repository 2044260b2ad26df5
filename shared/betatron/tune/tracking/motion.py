"""How the tune moves: an interacting multiple model (IMM) filter.

Each mode is a Kalman filter for one kind of motion, such as rest, a ramp or a jump. From one frame to the
next, the tune q (bins) and its rate v (bins per frame) change as

    v′ = v + ε_v,    q′ = q + v′ + ε_q,

where the Gaussian steps ε have the mode's own rms, and some modes hold v at 0. The mode itself changes as a
Markov chain. A belief has a row for each mode: its probability, q, v, and their covariance.

Reference: H. Blom and Y. Bar-Shalom, "The interacting multiple model algorithm for systems with Markovian
switching coefficients", IEEE Trans. Automatic Control 33 (1988) 780.
"""

import numpy as np

from betatron.tune.tracking.peak import NODES
from betatron.tune.tracking.state import clip, highest, kernel

PROBABILITY, TUNE, RATE, TUNE_VARIANCE, COVARIANCE, RATE_VARIANCE = range(6)
COLUMNS = 6

# For each mode: whether it has a rate; the rms change of the tune and of the rate in a frame, in 1/2048 in
# tune; its chance at the start; and the chance a frame of moving on to another mode. A change passes
# through young modes before it joins an old one, which would drown it before the evidence is in.
_CHANGES = {"jump": 2e-3, "nudge": 1e-3, "kink": 2e-3, "swerve": 2e-4}
_MODES: dict[str, tuple[bool, float, float, float, dict[str, float]]] = {
    "jump": (True, 25, 0, 0, {"settling": 0.9, "swerve": 0.02, "erratic": 0.02, "jump": 0.06}),
    "nudge": (True, 3, 0, 0, {"settling": 1}),
    "settling": (True, 0.02, 0.002, 0, {"resting": 0.15, "young ramp": 0.05, "kink": 0.01}),
    "resting": (False, 0.005, 0, 0.55, {"steady": 0.05} | _CHANGES),
    "steady": (False, 0.003, 0, 0, {"drifting": 1e-3} | _CHANGES),
    "drifting": (False, 0.08, 0, 0.03, {"resting": 0.01} | _CHANGES),
    "kink": (True, 0, 0.12, 0.35, {"new ramp": 1}),
    "new ramp": (True, 0, 0.003, 0, {"young ramp": 0.2, "curving": 0.01, "jump": 2e-3}),
    "young ramp": (True, 0, 0.001, 0, {"ramp": 0.05, "curving": 3e-3, "resting": 2e-3} | _CHANGES),
    "ramp": (True, 0, 0.0003, 0, {"resting": 4e-3, "curving": 1e-3} | _CHANGES),
    "curving": (True, 0, 0.025, 0.03, {"young ramp": 0.01, "resting": 5e-3} | _CHANGES),
    "swerve": (True, 0, 0.8, 0.03, {"curving": 0.6, "erratic": 0.4}),
    "erratic": (True, 0.3, 0.2, 0.01, {"curving": 0.02, "resting": 0.02, "jump": 5e-3}),
}
MODES = len(_MODES)
HAS_RATE, TUNE_STEP, RATE_STEP, FIRST_PROBABILITY = (
    np.array([mode[column] for mode in _MODES.values()], float) for column in range(4)
)
TRANSITIONS = np.array([[mode[4].get(name, 0.0) for name in _MODES] for mode in _MODES.values()])
IS_STILL = np.array([name in ("resting", "steady") for name in _MODES], float)
TRANSITIONS += np.diag(1 - TRANSITIONS.sum(axis=1))

# The chance that a frame shows a peak where the tune isn't. So a far jump takes two frames to be believed.
GLITCH = 2e-3


@kernel
def start(belief: np.ndarray, tune: float, variance: float, unit: float) -> None:
    """Start every mode at `tune` (bins) with this `variance`. `unit` is the number of bins in a tune of
    1/2048.
    """
    belief[:] = 0
    for mode in range(MODES):
        belief[mode, PROBABILITY], belief[mode, TUNE] = FIRST_PROBABILITY[mode], tune
        belief[mode, TUNE_VARIANCE], belief[mode, RATE_VARIANCE] = variance, (unit * RATE_STEP[mode]) ** 2


@kernel
def _likeliest(belief: np.ndarray) -> int:
    best = 0
    for mode in range(MODES):
        best = mode if belief[mode, PROBABILITY] > belief[best, PROBABILITY] else best
    return best


@kernel
def predict(belief: np.ndarray, unit: float) -> None:
    """Advance the belief by one frame: the mixing and prediction steps of the IMM filter.

    Mode j gets the probability Σ_i T_ij p_i, where T is `TRANSITIONS` and p are the modes' probabilities. It
    starts from the mean and covariance of all modes i, weighted by T_ij p_i, and then moves by its own model.
    """
    before, origin = np.zeros((MODES, COLUMNS)), belief[_likeliest(belief), TUNE]
    for mode in range(MODES):
        for column in range(COLUMNS):
            before[mode, column] = belief[mode, column]
    for mode in range(MODES):
        probability, tune, rate, tunes, both, rates = 1e-200, 0.0, 0.0, 0.0, 0.0, 0.0
        for source in range(MODES):
            share = TRANSITIONS[source, mode] * before[source, PROBABILITY]
            offset, speed = before[source, TUNE] - origin, before[source, RATE] * HAS_RATE[mode]
            probability += share
            tune += share * offset
            rate += share * speed
            tunes += share * (before[source, TUNE_VARIANCE] + offset * offset)
            both += share * (before[source, COVARIANCE] * HAS_RATE[mode] + offset * speed)
            rates += share * (before[source, RATE_VARIANCE] * HAS_RATE[mode] + speed * speed)
        tune, rate = tune / probability, rate / probability
        tunes, both = max(tunes / probability - tune**2, 1e-12), both / probability - tune * rate
        rates = max(rates / probability - rate**2, 0.0) + (unit * RATE_STEP[mode]) ** 2
        belief[mode, PROBABILITY], belief[mode, TUNE], belief[mode, RATE] = (
            probability,
            origin + tune + rate,
            rate,
        )
        belief[mode, TUNE_VARIANCE] = tunes + 2 * both + rates + (unit * TUNE_STEP[mode]) ** 2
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
    best, anywhere = highest(curve, 0, len(curve)), 0.0
    top = curve[best]
    for node in range(NODES):
        anywhere += np.exp(curve[node] - top) / NODES if curve[node] > top - 12 else 0.0
    # A curve that is sharper than the nodes covers less than one of them.
    anywhere *= np.sqrt(2 * np.pi / max(-_interpolate(curve, float(best))[2], 2 * np.pi))
    total = 0.0
    for mode in range(MODES):
        mean = (belief[mode, TUNE] - middle) / step + NODES // 2
        variance = belief[mode, TUNE_VARIANCE] / step**2
        found, narrowed, evidence = _posterior(curve, mean, variance)
        evidence = np.exp(min(evidence - top, 600.0))
        real = evidence / (evidence + GLITCH * anywhere)
        shift = real * (found - mean) * step
        kept = (real * narrowed + real * (1 - real) * (found - mean) ** 2) / variance + 1 - real
        rate_per_tune = belief[mode, COVARIANCE] / belief[mode, TUNE_VARIANCE]
        belief[mode, TUNE] += shift
        belief[mode, RATE] += rate_per_tune * shift
        belief[mode, RATE_VARIANCE] -= rate_per_tune * belief[mode, COVARIANCE] * (1 - kept)
        belief[mode, COVARIANCE] *= kept
        belief[mode, TUNE_VARIANCE] *= kept
        belief[mode, PROBABILITY] *= evidence + GLITCH * anywhere
        total += belief[mode, PROBABILITY]
    for mode in range(MODES):
        belief[mode, PROBABILITY] /= total
    return top + np.log(total)


@kernel
def _posterior(curve: np.ndarray, mean: float, variance: float) -> tuple[float, float, float]:
    """The mean, variance and log integral of a Gaussian prior times exp(curve), with positions in nodes.

    A narrow posterior is taken as Gaussian about its maximum (Laplace's method). A wide one is summed.
    """
    at, reach = clip(mean, 0.0, NODES - 1.0), 4.5 * np.sqrt(variance)
    first, last = int(max(at - reach, 0.0)), int(min(at + reach + 1, NODES - 1.0))
    if reach > 1:
        best = -1e300
        for node in range(first, last + 1):
            height = curve[node] - (node - mean) ** 2 / (2 * variance)
            if height > best:
                best, at = height, float(node)
    value, precision = 0.0, 1 / variance
    for iteration in range(3):
        value, slope, curvature = _interpolate(curve, at)
        precision = max(1 / variance - curvature, 0.5 / variance)
        if iteration < 2:
            at = clip(at + clip((slope - (at - mean) / variance) / precision, -1.0, 1.0), 0.0, NODES - 1.0)
    top = value - (at - mean) ** 2 / (2 * variance)
    if variance > 1 and precision < 2:
        # Wide enough to be summed over the nodes, which also sees a second maximum.
        total, moment, square = 1e-300, 0.0, 0.0
        for node in range(first, last + 1):
            probability = np.exp(curve[node] - (node - mean) ** 2 / (2 * variance) - top)
            total += probability
            moment += probability * (node - at)
            square += probability * (node - at) ** 2
        spread = max(square / total - (moment / total) ** 2, 0.25)
        return at + moment / total, spread, top + np.log(total / np.sqrt(2 * np.pi * variance))
    return at, 1 / precision, top - np.log(precision * variance) / 2


@kernel
def _interpolate(curve: np.ndarray, at: float) -> tuple[float, float, float]:
    """The value and first two derivatives of the quartic through the five nearest nodes."""
    node = min(max(int(at + 0.5), 2), NODES - 3)
    x, middle = at - node, np.float64(curve[node])
    near_odd, far_odd = curve[node + 1] - curve[node - 1], curve[node + 2] - curve[node - 2]
    near_even = curve[node + 1] - middle + (curve[node - 1] - middle)
    far_even = curve[node + 2] - middle + (curve[node - 2] - middle)
    a, b = (8 * near_odd - far_odd) / 12, (16 * near_even - far_even) / 24
    c, d = (far_odd - 2 * near_odd) / 12, (far_even - 4 * near_even) / 24
    value = middle + x * (a + x * (b + x * (c + x * d)))
    return value, a + x * (2 * b + x * (3 * c + x * 4 * d)), 2 * b + x * (6 * c + x * 12 * d)


@kernel
def stillness(belief: np.ndarray) -> float:
    """The chance that the tune is at rest."""
    total = 0.0
    for mode in range(MODES):
        total += belief[mode, PROBABILITY] * IS_STILL[mode]
    return total


@kernel
def summarise(belief: np.ndarray) -> tuple[float, float, float]:
    """The mean tune and its sigma (bins) and the mean rate (bins per frame), over the modes.

    Modes that are both improbable and far from the likeliest are left out, or they would dominate the sigma.
    """
    best = belief[_likeliest(belief)]
    total, tune, square, rate = 0.0, 0.0, 0.0, 0.0
    for mode in range(MODES):
        probability, offset = belief[mode, PROBABILITY], belief[mode, TUNE] - best[TUNE]
        distance = offset**2 + belief[mode, TUNE_VARIANCE]
        if probability > 0.03 or distance < 30 * best[TUNE_VARIANCE]:
            total += probability
            tune += probability * offset
            square += probability * distance
            rate += probability * belief[mode, RATE]
    return best[TUNE] + tune / total, np.sqrt(max(square / total - (tune / total) ** 2, 1e-12)), rate / total
