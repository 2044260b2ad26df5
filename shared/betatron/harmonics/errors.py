"""The errors of fitted tunes and envelopes, from the noise that lies beside each line."""

import numpy as np

from betatron.harmonics.least_squares import Solution
from betatron.harmonics.projection import inverse, power
from betatron.harmonics.search import spectrum

NOISE_BINS = 32  # On each side of a line. Their mean gives its sigma to 6%.
DIFFERENT_NOISE = 2.5  # Standard deviations, by which that mean must differ from the whole record's.
PHASE_MODES = 16  # Slow changes of a line's phase, in which a wander is looked for.
WANDER_EVIDENCE = 8.0  # In χ². White noise passes it in 1 record of 200.
WANDER_CORNERS = (0.0, 3.0, 10.0)  # The modes up to which a wander's spectrum is flat. 0 is a random walk.


def noise_beside(solution: Solution, number: int) -> tuple[float, float]:
    """The variance of white noise as dense as the innovations are around a line, while it lasts.

    Also how many real numbers that estimate rests on.
    """
    signals, line = solution.signals, solution.lines[number]
    envelope = np.abs(solution.waves[number])
    envelope /= envelope.max() + 1e-300
    lasts = envelope.sum() ** 2 / power(envelope)
    weighted = signals.spread_out(solution.innovations * envelope)
    tunes, heights = spectrum(weighted[:, : int(signals.turns[envelope > 1e-3][-1]) + 1])
    centre = line.tune + line.drift * float(signals.turns @ envelope**2 / power(envelope))
    centre = centre if signals.is_complex else abs(centre - round(centre))
    near = np.abs((tunes - centre + 0.5) % 1 - 0.5) <= max(NOISE_BINS / lasts, tunes[1])
    numbers = 2 * near.sum() * tunes[1] * lasts * len(signals.values)
    free = max(numbers - 2 * len(signals.values) - len(line.parameters), numbers / 2)
    density = heights[near].mean() / power(envelope) / len(signals.values) / (1 + signals.is_complex)
    rounding = 1 - power(solution.innovations).sum() / solution.squares
    return float(density * numbers / free + rounding * solution.variance), float(free)


def noise_at(solution: Solution, number: int) -> float:
    """That variance, unless it agrees with the whole record's, which is better known."""
    beside, numbers = noise_beside(solution, number)
    differs = abs(np.log(beside / solution.variance)) > DIFFERENT_NOISE * np.sqrt(2 / numbers)
    return beside if differs else solution.variance


def wander(solution: Solution, number: int, variance: float) -> float:
    """By how much a phase that strays from the fitted one raises the variance of a line's tune.

    Mode k of the phase is cos πku, where u is the share of the line's energy that has passed. The fit takes
    mode 1 for a change of tune. Noise gives each mode the same variance, and a wander multiplies that by
    1 + D / (k² + corner²). So the modes above the first, which the fit has left, show what the first has had.
    """
    energy = np.abs(solution.waves[number]) ** 2
    lasts = energy.sum() ** 2 / power(energy)
    orders = np.arange(2, 2 + min(PHASE_MODES, int(lasts / 4)))
    if not len(orders):
        return 1.0
    shares = ((np.cumsum(energy) - energy / 2) / energy.sum()).astype(np.float32)
    changes = solution.changes(number, 1j * np.cos(np.pi * orders[:, None].astype(np.float32) * shares))
    left = solution.beyond_parameters(changes)
    free = power(left) > 0.3 * power(changes)
    squares = (solution.pull(left) ** 2 / (power(left) + 1e-300) / variance)[free]
    sizes = 2.0 ** np.arange(0, 60, 0.5)[:, None, None]
    corners = np.square(WANDER_CORNERS)[:, None]
    variances = 1 + sizes / (orders[free] ** 2 + corners)
    evidence = (squares * (1 - 1 / variances) - np.log(variances)).sum(axis=2)
    if evidence.max() < WANDER_EVIDENCE:
        return 1.0
    weights = np.exp((evidence - evidence.max()) / 2)
    return float(np.exp(np.average(np.log1p(sizes[:, 0] / (1 + corners.T)), weights=weights)))


def errors_of(solution: Solution) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The covariance of each line's parameters, and the factor that its `wander` has in that."""
    covariances, wanders = [], []
    for number, place in enumerate(solution.places()):
        variance = noise_at(solution, number)
        wanders.append(wander(solution, number, variance))
        covariances.append(inverse(solution.curvature)[place, place] * variance * wanders[-1])
    return tuple(covariances), np.array(wanders)
