"""Finding and fitting the lines of a record."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from betatron.harmonics.combinations import matched_signals, principal_signals
from betatron.harmonics.effects import choose_effects, least_gain
from betatron.harmonics.errors import NOISE_BINS, covariances_of, noise_beside
from betatron.harmonics.least_squares import Signals, Solution, refine
from betatron.harmonics.line import ENVELOPES, Effect, Line
from betatron.harmonics.projection import LineFit, as_matrix, project
from betatron.harmonics.search import Window, strongest

FALSE_LINE = 1e-3  # The chance that a search finds a line in noise.
FEWEST_SAMPLES = 8


def find_lines(
    record: ArrayLike,
    window: Window | None = None,
    most: int = 1,
    effects: Collection[Effect] = ENVELOPES,
) -> LineFit:
    """Up to `most` lines whose tunes lie in the window, the strongest first. Noise gives none.

    Tunes run from 0 to 0.5 in a real record, and to 1 in a complex one. Each line gets those of `effects`
    that the data call for.
    """
    values = as_matrix(record)
    signals = principal_signals(values, most)
    if signals.values.size < FEWEST_SAMPLES:
        return project(values, ())
    solution = Solution(signals, ())
    for _ in range(most):
        if (longer := add_line(solution, window or (0, 1), effects)) is None:
            break
        solution = longer
    return _for_every_channel(values, solution)


def fit_lines(
    record: ArrayLike, lines: Sequence[Line | float], effects: Collection[Effect] = ENVELOPES
) -> LineFit:
    """Fit these lines together, from tunes that are right to about half of 1 / turns. Their order is kept.

    A number stands for a steady line with that tune. Each line gets those of `effects` that the data call
    for, beside the ones that it has.
    """
    values = as_matrix(record)
    start = project(values, lines)
    if not start.lines or np.isnan(start.noise).all():
        return start
    solution = refine(Solution(matched_signals(values, start), start.lines))
    for number in range(len(lines) if effects else 0):
        solution = choose_effects(solution, number, effects)
    return _for_every_channel(values, solution)


def add_line(solution: Solution, window: Window, effects: Collection[Effect]) -> Solution | None:
    """With the strongest line of the residual too, unless noise could have made that."""
    signals, number = solution.signals, len(solution.lines)
    _, line = strongest(signals, solution.residual, window, "damping" in effects or "decoherence" in effects)
    longer = choose_effects(refine(Solution(signals, [*solution.lines, line])), number, effects)
    chosen = sum(
        least_gain(effect, signals.length)
        for effect in longer.lines[number].effects
        if effect not in line.effects
    )
    gain = -chosen + (solution.squares - longer.squares) / max(noise_beside(longer, number), 1e-300)
    return longer if gain > _least_gain(signals, window) else None


def _least_gain(signals: Signals, window: Window) -> float:
    """In χ². Each bin of the window is a chance for noise, a few times over as tune and envelope vary."""
    width = min(window[1], 1 if signals.is_complex else 0.5) - window[0]
    chances = 8 * max(width * signals.length, 1)
    fitted, noise = 2 * len(signals.values), min(signals.count, 4 * NOISE_BINS * len(signals.values))
    return float(fitted * special.fdtri(fitted, noise, 1 - FALSE_LINE / chances))


def _for_every_channel(values: np.ndarray, solution: Solution) -> LineFit:
    if solution.lines and len(values) > 1:
        solution = refine(Solution(matched_signals(values, project(values, solution.lines)), solution.lines))
    return replace(project(values, solution.lines), covariances=covariances_of(solution))
