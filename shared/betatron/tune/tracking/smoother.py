"""Letting each frame's tune use the later frames too: the filter, run backwards, meets the forward one."""

import numpy as np

from betatron.tune.tracking import motion
from betatron.tune.tracking.motion import CHANCE, TUNE, TUNE_VARIANCE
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
    """The mean and sigma of the product of two mixtures of Gaussians."""
    origin = np.float64(past[0, TUNE])
    total, first, second = 1e-300, 0.0, 0.0
    for one in range(motion.MODES):
        for other in range(motion.MODES):
            early, late = np.float64(past[one, TUNE_VARIANCE]), future[other, TUNE_VARIANCE]
            apart = future[other, TUNE] - past[one, TUNE]
            chance = past[one, CHANCE] * future[other, CHANCE] / np.sqrt(early + late)
            chance *= np.exp(-min(apart**2 / (2 * (early + late)), 600.0))
            tune = past[one, TUNE] - origin + apart * early / (early + late)
            total += chance
            first += chance * tune
            second += chance * (tune**2 + early * late / (early + late))
    return origin + first / total, np.sqrt(max(second / total - (first / total) ** 2, 1e-12))
