"""Choosing the model. A line or an effect is kept if it raises the likelihood more than noise would.

Lines and effects compete, since either can mimic the other: a second line beats like a recoherence, and a
recoherence has sidebands like lines.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import special

from betatron.harmonics.effects import cost, sidebands, starts
from betatron.harmonics.errors import noise_at, noise_beside
from betatron.harmonics.least_squares import Solution, refine
from betatron.harmonics.line import PARAMETERS, Effect, Line
from betatron.harmonics.noise import whitener_for
from betatron.harmonics.projection import inverse, power
from betatron.harmonics.search import SHORTEST_DAMPING, Allowed, strongest

FALSE_LINE = 1e-3  # The chance that a search finds a line in noise.
CHANCES_A_BIN = 8  # That noise has to make a line, as its tune and its envelope vary.
RIVAL = 0.2  # A start is fitted if it promises this much of what the best one does.
ROUGHLY = 0.5  # In χ². Rivals are fitted this closely.
MOST_ROUNDS = 18
RESOLVED = 2.0  # Bins. The envelopes of two closer lines can stand in for each other.

# Where one more line may lie, given those that there are. None if there are enough.
Room = Callable[[tuple[Line, ...]], Allowed | None]
# What a change promises to take from the squares, the place of the line it changes or adds, and that line.
Offer = tuple[float, int, Line]


def select(solution: Solution, room: Room, effects: Collection[Effect]) -> Solution:
    """The best lines and effects for white noise, and then for the colour of what those leave."""
    given = len(solution.lines)
    solution = _simplified(grow(refine(solution), room, effects), given)
    if solution.lines and (whitener := whitener_for(solution.signals.spread_out(solution.residual))):
        solution = refine(Solution(replace(solution.signals, whitener=whitener), solution.lines))
        solution = _simplified(grow(solution, lambda _: None, _simple(effects)), given)
    return refine(solution)


def grow(solution: Solution, room: Room, effects: Collection[Effect]) -> Solution:
    """Add the line or the effect that gains the most beyond its cost, while any does.

    Effects of one parameter go first, so that no richer one wins by doing their work too.
    """
    simple = _simple(effects)
    rich = [effect for effect in effects if effect not in simple]
    for _ in range(MOST_ROUNDS):
        better = _best(solution, [*_sidebands_on_offer(solution), *_effects_on_offer(solution, simple)])
        better = better or _best(
            solution, [*_line_on_offer(solution, room, effects), *_effects_on_offer(solution, rich)]
        )
        if better is None:
            break
        solution = better
    return solution


def _simple(effects: Collection[Effect]) -> list[Effect]:
    return [effect for effect in effects if len(PARAMETERS[effect]) == 1]


def _best(solution: Solution, offers: Iterable[Offer]) -> Solution | None:
    """The change that gains most beyond its price. It must also pay that in the noise left beside its line.

    Under a resonance that noise drives, each further line or effect takes much from the squares, but no more
    than the next would.
    """
    best, best_margin, least_promise, paid = None, 0.0, 0.0, _price(solution, solution.lines)
    noise = cache(partial(noise_at, solution))
    for promise, number, line in sorted(offers, key=lambda offer: -offer[0]):
        price = _price(solution, [*solution.lines[:number], line, *solution.lines[number + 1 :]]) - paid
        if promise < max(least_promise, solution.variance * max(price / 2, 1)):
            continue
        is_free = _is_first_plain(solution, number, line)
        # That noise still holds what the change will take.
        if not is_free and number < len(solution.lines) and promise < noise(number) * price / 4:
            continue
        trial = solution.swapped(number, line)
        # Where the noise beside a line is high, a closer fit would only follow it.
        trial = refine(trial, ROUGHLY * (1 if is_free else max(noise_at(trial, number) / trial.variance, 1)))
        margin = trial.gain_over(solution) - price
        if margin <= best_margin + ROUGHLY or not _is_sound(trial):
            continue
        if is_free or solution.squares - trial.squares > price * noise_at(trial, number):
            best, best_margin, least_promise = trial, margin, max(least_promise, RIVAL * promise)
    return best


def _is_first_plain(solution: Solution, number: int, line: Line) -> bool:
    """Whether a change leaves one line with simple effects. What is left beside that may be its sidebands."""
    return number == 0 and len(solution.lines) <= 1 and len(_simple(line.effects)) == len(line.effects)


def _line_on_offer(solution: Solution, room: Room, effects: Collection[Effect]) -> Iterator[Offer]:
    if allowed := room(solution.lines):
        promise, line = strongest(solution, allowed, effects)
        yield promise, len(solution.lines), line


def _sidebands_on_offer(solution: Solution) -> Iterator[Offer]:
    for number in _shaped(solution):
        for promise, line in sidebands(solution, number):
            yield promise, number, line


def _effects_on_offer(solution: Solution, effects: Collection[Effect]) -> Iterator[Offer]:
    shaped = _shaped(solution)
    for number in by_strength(solution):
        for effect in effects if number in shaped else set(effects) & {"damping"}:
            for promise, line in starts(solution, number, effect):
                yield promise, number, line


def _shaped(solution: Solution) -> list[int]:
    """The places of the lines that may have any effect: the strongest, and the next if it is resolved."""
    places = by_strength(solution)[:2]
    apart = np.ptp([solution.lines[number].tune for number in places] or [0]) * solution.signals.length
    return places if apart > RESOLVED else places[:1]


def by_strength(solution: Solution) -> list[int]:
    """The lines' places, from that of the greatest energy."""
    return np.argsort(-power(solution.phasors.T) * power(solution.waves), kind="stable").tolist()


def line_cost(solution: Solution, noise_numbers: float = np.inf) -> float:
    """The χ² that a line must gain, against a noise level that is known from so many numbers."""
    signals = solution.signals
    chance = FALSE_LINE / (CHANCES_A_BIN * signals.length / (1 if signals.is_complex else 2))
    fitted = 2 * len(signals.values)
    if np.isinf(noise_numbers):
        return float(special.chdtri(fitted, chance))
    return float(fitted * special.fdtri(fitted, noise_numbers, 1 - chance))


def _price(solution: Solution, lines: Sequence[Line]) -> float:
    """Of these lines, in the signals of `solution`."""
    length = solution.signals.length
    effects = sum(cost(effect, line, length) for line in lines for effect in line.effects)
    # A line's own cost has paid for part of the search among dampings.
    searched = sum(cost("damping", line, length) / 2 for line in lines if "damping" in line.effects)
    return len(lines) * line_cost(solution) + effects - searched


def _is_sound(solution: Solution) -> bool:
    """Whether no line is a spike, and none cancel each other, as close ones do to stand in for a trend."""
    if any(abs(line.damping) > 2 / SHORTEST_DAMPING for line in solution.lines):
        return False
    energies = power(solution.phasors.T) * power(solution.waves) / (1 if solution.signals.is_complex else 2)
    return bool(energies.sum() < 2 * power(solution.signals.values).sum())


def _simplified(solution: Solution, given: int) -> Solution:
    """Without the effects that became needless, and the found lines that the noise beside them could make."""
    for number in reversed(range(len(solution.lines))):
        for effect in solution.lines[number].effects:
            price = cost(effect, solution.lines[number], solution.signals.length)
            if _is_doubtful(solution, number, effect, price):
                simpler = refine(solution.swapped(number, solution.lines[number].minus(effect)), ROUGHLY)
                solution = simpler if solution.gain_over(simpler) < price else solution
    for number in reversed(range(given, len(solution.lines))):
        fewer, (noise, numbers) = solution.swapped(number), noise_beside(solution, number)
        price = _price(solution, [solution.lines[number]]) - line_cost(solution)
        gain = (fewer.squares - solution.squares) / noise
        # A chance low in the noise beside a line is no evidence for it.
        if gain < price + line_cost(solution, max(numbers, 64)):
            solution = refine(fewer, ROUGHLY)
    return solution


def _is_doubtful(solution: Solution, number: int, effect: Effect, price: float) -> bool:
    """Whether an effect's size is within a few of its errors, so that a fit without it is worth trying."""
    line, first = solution.lines[number], solution.places()[number].start
    if not (names := PARAMETERS[effect][-2:]):
        return True
    rows = [first + line.parameters.index(name) for name in names]
    sizes = np.array([getattr(line, name) for name in names])
    errors = inverse(solution.curvature)[np.ix_(rows, rows)] * solution.variance
    return bool(sizes @ inverse(errors) @ sizes < 4 * price)
