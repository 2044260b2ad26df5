"""A two-filter smoother, which lets each frame's tune use the later frames too.

The filter is run backwards over the stored likelihood curves. At each frame, its prediction from the later
frames is multiplied by the forward belief, which holds this frame and the earlier ones.
"""

from math import exp, sqrt

import numpy as np

from betatron.tune.tracking.kernels.arithmetic import clip, entry
from betatron.tune.tracking.kernels.filters import (
    COLUMNS,
    FIRST_PROBABILITY,
    PROBABILITY,
    RATE_STEP_VARIANCE,
    RATE_VARIANCE,
    TUNE,
    TUNE_VARIANCE,
    predict,
    update,
)
from betatron.tune.tracking.kernels.levels import OVERLAPPING


@entry
def smooth(answers: np.ndarray, modes: np.ndarray, beliefs: np.ndarray) -> None:
    """Replace the tune and its variance in the answers of a whole record. `beliefs` is room to work in.

    Each pair of a forward and a backward mode, with probabilities p, means q and variances V, gives a
    Gaussian with

        mean      (q₁ V₂ + q₂ V₁) / (V₁ + V₂)
        variance  V₁ V₂ / (V₁ + V₂)
        weight    p₁ p₂ exp(−(q₁ − q₂)² / (2 (V₁ + V₂))) / sqrt(V₁ + V₂)
    """
    future, is_running, is_trusted = beliefs[0], False, False
    for frame in range(len(answers) - 1, -1, -1):
        answer = answers[frame]
        is_running &= answer.following
        if is_running:
            past, origin, total, first, second = answer.belief, answer.tune - answer.lead, 1e-300, 0.0, 0.0
            for one in range(len(modes)):
                for other in range(len(modes)):
                    early, late = past[one, TUNE_VARIANCE], future[other, TUNE_VARIANCE]
                    apart, inverse = future[other, TUNE] - past[one, TUNE], 1 / (early + late)
                    weight = past[one, PROBABILITY] * future[other, PROBABILITY] * sqrt(inverse)
                    if weight > 1e-6 * total:
                        weight *= exp(-clip(apart * apart * inverse / 2, 0.0, 600.0))
                        tune = past[one, TUNE] - origin + apart * early * inverse
                        total, first = total + weight, first + weight * tune
                        second += weight * (tune * tune + early * late * inverse)
            answer.tune += first / total
            answer.variance = clip(second / total - (first / total) ** 2, 1e-12, np.inf)
            answer.trusted |= is_trusted
        elif answer.following:
            for mode in range(len(modes)):
                for column in range(COLUMNS):
                    future[mode, column] = 0
                future[mode, PROBABILITY], future[mode, TUNE] = modes[mode, FIRST_PROBABILITY], answer.tune
                future[mode, TUNE_VARIANCE] = 4 * answer.width * answer.width
                future[mode, RATE_VARIANCE] = modes[mode, RATE_STEP_VARIANCE]
        is_trusted = answer.trusted
        if answer.step:
            update(future, answer.curve, answer.middle, answer.step)
        is_running = answer.following and not answer.restarted
        for _ in range(int(answer.steps) if is_running and answer.kind != OVERLAPPING else 0):
            predict(beliefs, modes)
