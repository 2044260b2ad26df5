"""Choosing a line's envelope: an effect is kept if it raises the likelihood more than noise would."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy import fft, special

from betatron.harmonics.least_squares import Solution, refine
from betatron.harmonics.line import PARAMETERS, Effect, Line
from betatron.harmonics.projection import inverse, power
from betatron.harmonics.search import matched, spectrum

FALSE_EFFECT = 1e-3  # The chance that noise alone adds a given effect to a line.
FEWEST_PERIODS = 1.0  # Of a modulation, in the record. A slower one is a decay or a drift.
HIGHEST_MODULATION = 0.05  # In tune. Synchrotron tunes and the ripple of power supplies lie below it.
RECOHERENCE_DEPTHS = (0.4, 1.5, 6.0, 24.0)  # (Q′σδ/Qs)², from which a fit reaches any depth between.


def least_gain(effect: Effect, turns: int) -> float:
    """In χ². A modulation is looked for at many frequencies, each a chance for noise."""
    if len(PARAMETERS[effect]) == 1:
        return float(special.chdtri(1, FALSE_EFFECT))
    return float(special.chdtri(3, FALSE_EFFECT / max(HIGHEST_MODULATION * turns, 1)))


def choose_effects(solution: Solution, number: int, allowed: Collection[Effect]) -> Solution:
    """Add to one line the effect that gains most, while any does. Then drop those that became needless."""
    length = solution.signals.length
    while True:
        trials = [
            (trial.gain_over(solution) - least_gain(effect, length), trial)
            for effect in allowed
            if effect not in solution.lines[number].effects
            for line in _starts(solution, number, effect)
            for trial in [_with(solution, number, line)]
        ]
        margin, best = max(trials, key=lambda trial: trial[0], default=(0, solution))
        if margin <= 0:
            break
        solution = best
    for effect in solution.lines[number].effects:
        if _needlessness(solution, number, effect) < 4 * least_gain(effect, length):
            simpler = _with(solution, number, solution.lines[number].minus(effect))
            if solution.gain_over(simpler) < least_gain(effect, length):
                solution = simpler
    return solution


def _with(solution: Solution, number: int, line: Line) -> Solution:
    return refine(Solution(solution.signals, _replaced(solution, number, line)))


def _replaced(solution: Solution, number: int, line: Line) -> list[Line]:
    return [*solution.lines[:number], line, *solution.lines[number + 1 :]]


def _needlessness(solution: Solution, number: int, effect: Effect) -> float:
    """The χ² that dropping an effect would cost, were the likelihood Gaussian (Wald's test)."""
    line, first = solution.lines[number], solution.places()[number].start
    names = PARAMETERS[effect][-2:]
    rows = [first + line.parameters.index(name) for name in names]
    sizes = np.array([getattr(line, name) for name in names])
    return float(sizes @ inverse(inverse(solution.curvature)[np.ix_(rows, rows)]) @ sizes / solution.variance)


def _starts(solution: Solution, number: int, effect: Effect) -> Iterator[Line]:
    """The line with one more effect, near enough to its best size for a fit. None if it promises nothing."""
    line = solution.lines[number]
    if effect == "recoherence":
        yield from _recoherences(solution, number)
    elif effect == "ripple":
        yield from _ripples(solution, number)
    else:
        wider = Solution(solution.signals, _replaced(solution, number, line.plus(effect)))
        gradient = (wider.jacobian.reshape(len(wider.jacobian), -1) @ wider.residual.conj().ravel()).real
        promised = gradient @ inverse(wider.curvature) @ gradient / wider.variance
        if promised > least_gain(effect, solution.signals.length) / 2:
            yield line.plus(effect)


def _strongest_modulation(series: np.ndarray, lowest: float) -> tuple[float, complex]:
    """The tune of a real series' highest peak, and Σ series·exp(−2πi·tune·n) there."""
    tunes, heights = spectrum(series[None], 1024)
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])) + 1
    peaks = peaks[(tunes[peaks] >= lowest) & (tunes[peaks] <= HIGHEST_MODULATION)]
    if not len(peaks):
        return 0.0, 0j
    top = peaks[heights[peaks].argmax()]
    before, at, after = heights[top - 1 : top + 2]
    tune = float(tunes[top] + tunes[1] * (before - after) / (2 * (before - 2 * at + after)))
    return tune, complex(series @ np.exp(-2j * np.pi * tune * np.arange(len(series))))


def _ripples(solution: Solution, number: int) -> Iterator[Line]:
    """From the part of the residual that is in quadrature with the line, and so is a change of its phase."""
    signals, part = solution.signals, solution.part(number)
    quadrature = signals.spread_out((solution.residual * part.conj()).imag.sum(axis=0))
    tune, height = _strongest_modulation(quadrature, FEWEST_PERIODS / signals.length)
    norm = power(part).sum() / (2 if signals.is_complex else 4)
    if abs(height) ** 2 / norm > solution.variance * least_gain("ripple", signals.length) / 2:
        yield solution.lines[number].plus("ripple", tune, height.real / norm, -height.imag / norm)


def _recoherences(solution: Solution, number: int) -> Iterator[Line]:
    """From the beat of the signal's power, which is the same whichever sideband the line has settled on."""
    signals, line = solution.signals, solution.lines[number]
    values = solution.without(number)
    amplitudes = fft.fft(signals.spread_out(values), 2 * fft.next_fast_len(signals.length))
    tunes = fft.fftfreq(amplitudes.shape[1])
    near = (np.abs((tunes - line.tune + 0.5) % 1 - 0.5) < HIGHEST_MODULATION) & (
        signals.is_complex | (tunes > 0)
    )
    beat = (np.abs(fft.ifft(amplitudes * near)[:, : signals.length]) ** 2).sum(axis=0)
    beat -= 2 * len(values) * solution.variance * near.mean() / (1 if signals.is_complex else 2)
    # The mean power would leak into the lowest tunes.
    excess = beat - beat.mean()
    tune, height = _strongest_modulation(excess, FEWEST_PERIODS / signals.length)
    if not tune:
        return
    steady = line.minus("damping").minus("decoherence")
    decay = _decay_of(beat)
    window = (line.tune - HIGHEST_MODULATION, line.tune + HIGHEST_MODULATION)
    turn = height.conjugate() / abs(height)
    shapes = [
        steady.plus("damping", decay).plus("recoherence", tune, depth * turn.real, depth * turn.imag)
        for depth in RECOHERENCE_DEPTHS
    ]
    taken, best = max((matched(signals, values, shape, window) for shape in shapes), key=lambda pair: pair[0])
    now = power(values).sum() - solution.squares
    if taken > now / 2:
        yield best


def _decay_of(beat: np.ndarray) -> float:
    """A rough rate of damping, per turn, from the mean time of a signal's power."""
    turns = np.arange(len(beat))
    centre = max(float(beat @ turns / max(beat.sum(), 1e-300)), 1.0)
    return max(1 / (2 * centre) - 1 / len(beat), 0.0)
