"""The errors of fitted tunes and envelopes, from the noise that lies beside each line."""

import numpy as np
from scipy import special

from betatron.harmonics.least_squares import Solution
from betatron.harmonics.projection import Wander, inverse, power
from betatron.harmonics.search import spectrum

NOISE_BINS = 32  # On each side of a line. Their mean gives its sigma to 6%.
DIFFERENT_NOISE = 2.5  # Standard deviations, by which that mean must differ from the whole record's.
PHASE_MODES = 16  # Slow changes of a line's phase, in which a wander is looked for.
WANDER_EVIDENCE = 8.0  # In χ². White noise passes it in 1 record of 200.
# Against a drift of about its own error. Each higher mode is less likely, so that all together widen the
# sigma of a steady line's frames by under a tenth.
MODE_ODDS = 60.0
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
    density /= signals.free_share
    rounding = 1 - power(solution.innovations).sum() / solution.squares
    return float(density * numbers / free + rounding * solution.variance), float(free)


def noise_at(solution: Solution, number: int) -> float:
    """That variance, unless it agrees with the whole record's, which is better known."""
    beside, numbers = noise_beside(solution, number)
    differs = abs(np.log(beside / solution.variance)) > DIFFERENT_NOISE * np.sqrt(2 / numbers)
    return beside if differs else solution.variance


def phase_modes(wave: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Slow changes of a phase: cos πku for each order k, where u is the share of the energy so far."""
    energy = np.abs(wave) ** 2
    shares = ((np.cumsum(energy) - energy / 2) / energy.sum()).astype(np.float32)
    return np.cos(np.pi * orders[:, None].astype(np.float32) * shares)


def wander(solution: Solution, number: int, variance: float) -> Wander:
    """How far a line's phase strays from the fitted one, by the `phase_modes` that the fit has left.

    The fit takes mode 1 for a change of tune. Noise gives each mode the same variance, and a wander
    multiplies that by 1 + D / (k² + corner²). So the modes above the first show what the first has had.

    A single mode may be there without a wander, as a drift that is too small to be fitted. It counts by the
    odds that it is no noise.
    """
    energy = np.abs(solution.waves[number]) ** 2
    lasts = energy.sum() ** 2 / power(energy)
    orders = np.arange(2, 2 + min(PHASE_MODES, int(lasts / 4)))
    if not len(orders):
        return Wander()
    changes = solution.changes(number, 1j * phase_modes(solution.waves[number], orders))
    left = solution.beyond_parameters(changes)
    free = power(left) > 0.3 * power(changes)
    orders, errors = orders[free], variance / power(left[free])
    squares = solution.pull(left[free]) ** 2 * errors / variance**2
    sizes = 2.0 ** np.arange(0, 60, 0.5)[:, None, None]
    corners = np.square(WANDER_CORNERS)[:, None]
    variances = 1 + sizes / (orders**2 + corners)
    evidence = (squares * (1 - 1 / variances) - np.log(variances)).sum(axis=2)
    factor, trusts = 1.0, special.expit(squares / 2 - np.log(MODE_ODDS * (orders / 2) ** 4))
    if evidence.max() > WANDER_EVIDENCE:
        weights = np.exp((evidence - evidence.max()) / 2)
        factor = float(np.exp(np.average(np.log1p(sizes[:, 0] / (1 + corners.T)), weights=weights)))
        trusts = np.maximum(trusts, 1 - np.tensordot(weights, 1 / variances) / weights.sum())
    return Wander(factor, tuple(orders.tolist()), tuple((trusts * squares * errors).tolist()))


def errors_of(solution: Solution) -> tuple[tuple[np.ndarray, ...], tuple[Wander, ...]]:
    """The covariance of each line's parameters, and its `wander`, whose factor is in that."""
    covariances, wanders = [], []
    for number, place in enumerate(solution.places()):
        variance = noise_at(solution, number)
        wanders.append(wander(solution, number, variance))
        covariances.append(inverse(solution.curvature)[place, place] * variance * wanders[-1].factor)
    return tuple(covariances), tuple(wanders)
