"""Finding and fitting the lines of a record."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from betatron.harmonics.combinations import matched_signals, principal_signals
from betatron.harmonics.errors import errors_of
from betatron.harmonics.least_squares import Solution, refine
from betatron.harmonics.line import ENVELOPES, Effect, Line
from betatron.harmonics.noise import Hum
from betatron.harmonics.projection import LineFit, as_matrix, project
from betatron.harmonics.search import Allowed
from betatron.harmonics.selection import by_strength, select

FEWEST_SAMPLES = 8
BESIDE = 0.003  # In tune. A line this near another is too close for a filter to remove, and must be fitted.


def find_lines(
    record: ArrayLike,
    window: tuple[float, float] | None = None,
    most: int = 1,
    effects: Collection[Effect] = ENVELOPES,
    *,
    others: int = 0,
    avoid: Allowed | None = None,
    hum: Hum | None = None,
) -> LineFit:
    """Up to `most` lines from the peaks in the window, the strongest first. Noise gives none.

    Tunes run from 0 to 0.5 in a real record, and to 1 in a complex one.

    Args:
        effects: each line gets those of them that the data call for.
        others: so many lines outside the window may be fitted too, and are listed with the rest.
        avoid: given some tunes and a line's envelope, says at which of them not to look, unless
            beside a line that was found.
        hum: interference that is fitted with the lines. It is in neither their `model` nor their `noise`.
    """
    values, (low, high) = as_matrix(record), window or (0, 1)
    signals = replace(principal_signals(values, most + others), hum=hum)
    if not signals.values.size or len(signals.turns) < FEWEST_SAMPLES:
        return project(values, ())

    def room(lines: tuple[Line, ...]) -> Allowed | None:
        found = sum(low <= line.tune <= high for line in lines)
        has_room = np.array([len(lines) - found < others, found < most])

        def allowed(tunes: np.ndarray, shape: Line) -> np.ndarray:
            # A short decay's spectrum is coarse, and its top may lie just outside.
            slack = max(shape.damping, 1 / signals.length) / 4 * (not others)
            is_inside = (tunes >= low - slack) & (tunes <= high + slack)
            is_beside = (np.abs(tunes[:, None] - [line.tune for line in lines]) < BESIDE).any(axis=1)
            return has_room[is_inside.astype(int)] & (
                is_beside | ~(avoid(tunes, shape) if avoid else np.False_)
            )

        return allowed if len(lines) < most + others else None

    solution = select(Solution(signals, ()), room, effects)
    lines = [solution.lines[number] for number in by_strength(solution)]
    if signals.is_complex:
        lines = [replace(line, tune=line.tune % 1) for line in lines]
    return _for_every_channel(values, Solution(solution.signals, lines))


def fit_lines(
    record: ArrayLike, lines: Sequence[Line | float], effects: Collection[Effect] = ENVELOPES
) -> LineFit:
    """Fit these lines together, from tunes that are right to about half of 1 / turns. Their order is kept.

    A number stands for a steady line with that tune. Each line gets those of `effects` that the data call
    for.
    """
    values = as_matrix(record)
    start = project(values, lines)
    if not start.lines or np.isnan(start.noise).all():
        return start
    solution = select(Solution(matched_signals(values, start), start.lines), lambda _: None, effects)
    return _for_every_channel(values, solution)


def _for_every_channel(values: np.ndarray, solution: Solution) -> LineFit:
    whitener, hum = solution.signals.whitener, solution.signals.hum
    if solution.lines and len(values) > 1:
        signals = matched_signals(values, project(values, solution.lines, hum))
        solution = refine(Solution(replace(signals, whitener=whitener, hum=hum), solution.lines))
    covariances, wanders = errors_of(solution)
    return replace(project(values, solution.lines, hum), covariances=covariances, wanders=wanders)
