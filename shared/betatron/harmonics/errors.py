"""The errors of fitted tunes and envelopes, from the noise that lies beside each line."""

import numpy as np

from betatron.harmonics.least_squares import Solution
from betatron.harmonics.projection import inverse, power
from betatron.harmonics.search import spectrum

NOISE_BINS = 32  # On each side of a line. Their mean gives its sigma to 6%.


def noise_beside(solution: Solution, number: int, bins: float = NOISE_BINS) -> float:
    """The variance of white noise that would be as dense as the residual is around a line, while it lasts."""
    signals, line = solution.signals, solution.lines[number]
    envelope = np.abs(solution.waves[number])
    envelope /= envelope.max()
    lasts = envelope.sum() ** 2 / power(envelope)
    tunes, heights = spectrum(signals.spread_out(solution.residual * envelope))
    centre = line.tune + line.drift * float(signals.turns @ envelope**2 / power(envelope))
    near = np.abs((tunes - centre + 0.5) % 1 - 0.5) <= bins / lasts
    numbers = 2 * near.sum() * tunes[1] * lasts * len(signals.values)
    fitted = 2 * len(signals.values) + len(line.parameters)
    density = heights[near].mean() / power(envelope) / len(signals.values) / (1 + signals.is_complex)
    return float(density * numbers / max(numbers - fitted, 1))


def covariances_of(solution: Solution) -> tuple[np.ndarray, ...]:
    """Of each line's parameters."""
    if not solution.lines:
        return ()
    unit, floor = (
        inverse(solution.curvature),
        solution.variance - power(solution.residual).sum() / solution.squares * solution.variance,
    )
    return tuple(
        unit[place, place] * (noise_beside(solution, number) + floor)
        for number, place in enumerate(solution.places())
    )
