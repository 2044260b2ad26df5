"""A two-filter smoother, which lets each frame's tune use the later frames too.

The filter of `motion` is run backwards over the stored likelihood curves. At each frame, its prediction from
the later frames is multiplied by the forward belief, which holds this frame and the earlier ones.
"""

import numpy as np

from betatron.tune.tracking import motion
from betatron.tune.tracking.motion import PROBABILITY, TUNE, TUNE_VARIANCE
from betatron.tune.tracking.state import GAP, NO_PEAK, OK, UNCERTAIN, Setup, entry, kernel


@entry
def smooth(answers: np.ndarray, setup: Setup) -> None:
    """Replace the tune, sigma and status in what the tracker answered for a whole record."""
    belief, running = np.zeros((motion.MODES, motion.COLUMNS)), False
    for frame in range(len(answers) - 1, -1, -1):
        answer = answers[frame]
        if answer.status not in (NO_PEAK, GAP):
            if running:
                answer.tune, answer.sigma = _combine(answer.belief, belief)
                answer.tune += answer.lag
                sure = answer.sigma < 0.35 * answer.width + 0.35 and setup.low <= answer.tune <= setup.high
                answer.status = (
                    OK if sure else answer.status if answer.sigma < 0.7 * answer.width else UNCERTAIN
                )
            else:
                motion.start(belief, answer.tune, 4 * answer.width**2, setup.unit)
            if answer.step:
                motion.update(belief, answer.curve, answer.middle, answer.step)
            running = True
        running &= not answer.restarted
        for _ in range(answer.steps * running):
            motion.predict(belief, setup.unit)


@kernel
def _combine(past: np.ndarray, future: np.ndarray) -> tuple[float, float]:
    """The mean and sigma, in bins, of the product of two mixtures of Gaussians.

    Each pair of modes, with probabilities p, means q and variances V, gives a Gaussian with

        mean      (q₁ V₂ + q₂ V₁) / (V₁ + V₂)
        variance  V₁ V₂ / (V₁ + V₂)
        weight    p₁ p₂ exp(−(q₁ − q₂)² / (2 (V₁ + V₂))) / sqrt(V₁ + V₂)
    """
    origin = np.float64(past[0, TUNE])
    total, first, second = 1e-300, 0.0, 0.0
    for one in range(motion.MODES):
        for other in range(motion.MODES):
            early, late = np.float64(past[one, TUNE_VARIANCE]), future[other, TUNE_VARIANCE]
            apart = future[other, TUNE] - past[one, TUNE]
            probability = past[one, PROBABILITY] * future[other, PROBABILITY] / np.sqrt(early + late)
            probability *= np.exp(-min(apart**2 / (2 * (early + late)), 600.0))
            tune = past[one, TUNE] - origin + apart * early / (early + late)
            total += probability
            first += probability * tune
            second += probability * (tune**2 + early * late / (early + late))
    return origin + first / total, np.sqrt(max(second / total - (first / total) ** 2, 1e-12))
