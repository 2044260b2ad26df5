"""Peaks beside the tune's: the other plane's tune, or synchrotron sidebands."""

import numpy as np

from betatron.tune.tracking import peak
from betatron.tune.tracking.peak import ABOVE, APART, BELOW, CENTRE, FLOOR, HEIGHT, PARAMETERS, WIDTH
from betatron.tune.tracking.state import NARROW, clip, fast_log, highest, kernel


@kernel
def are_distinct(shape: np.ndarray) -> bool:
    visible = max(shape[ABOVE], shape[BELOW]) > max(shape[HEIGHT] - 6, shape[FLOOR] - 1.5)
    return visible and shape[APART] > max(4.0, 2.5 * np.exp(shape[WIDTH]))


@kernel
def propose(shape: np.ndarray, power: np.ndarray, weight: np.ndarray, first: int, samples: float) -> None:
    """Narrow a lone peak down to its highest part, and put a companion where most is then unexplained."""
    size, width = len(power), np.exp(shape[WIDTH])
    smooth, gaps, half = np.zeros(size, np.float32), np.zeros(size, np.float32), max(1, int(width / 3))
    for at in range(size):
        total, count = 1e-12, 1e-6
        for near in range(max(at - half, 0), min(at + half + 1, size)):
            total += weight[near] * power[near]
            count += weight[near]
        smooth[at], gaps[at] = total / count, count
    middle = shape[CENTRE] - first
    top = highest(
        smooth, int(clip(middle - width, 0.0, size - 1.0)), int(clip(middle + width + 1, 1.0, float(size)))
    )
    if width > 2 * NARROW:
        shape[CENTRE] = first + top
    shape[WIDTH], shape[HEIGHT] = np.log(max(0.65 * width, peak.NARROWEST)), np.log(smooth[top])
    shape[peak.TILT], shape[peak.TAILS] = 0, min(shape[peak.TAILS] / 3, 0.0)
    expected = peak.evaluate(shape, first, size)[PARAMETERS]
    for at in range(size):
        far = abs(first + at - shape[CENTRE]) > max(4.0, 1.8 * width)
        gaps[at] = fast_log(smooth[at] / expected[at]) * np.sqrt(gaps[at] * samples) if far else 0
    other = highest(gaps, 0, size)
    if gaps[other] > 3:
        offset, height = first + other - shape[CENTRE], np.log(smooth[other]) - 0.5
        shape[APART], shape[ABOVE], shape[BELOW] = abs(offset), height - (offset < 0), height - (offset > 0)
