"""The few circuits that do the most for a goal: stepwise selection, on its linearisation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betatron.arrays import Floats
from betatron.optics.correction.solver import Goal, bounded_step

# A single circuit can't hold the tunes, so none would be the first to pay. The tunes' cost therefore
# comes in by steps: these fractions of it, and then all.
_LOOSE, _FIRM = 1e-4, 1e-2
# Of the circuits that promise most, so many are tried with all limits in force.
_TRIED, _EXCHANGE_ROUNDS = 4, 3
# Of the cost at the start: what a circuit must remove to be worth changing, and to count as local.
_NOTICEABLE, _WORTH_A_CIRCUIT = 1e-6, 0.02
_CIRCUITS_PER_FAULT = 4


@dataclass(frozen=True)
class _Quadratic:
    """The change of the cost, xᵀ·normal·x + 2·gradient·x. A circuit must lower it by `least`."""

    normal: Floats
    gradient: Floats
    least: float

    def solved(self, chosen: list[int]) -> tuple[float, Floats]:
        """The lowest cost with these circuits, and their changes."""
        normal, gradient = self.normal[np.ix_(chosen, chosen)], self.gradient[chosen]
        change = bounded_step(normal, gradient, np.zeros(len(chosen)))
        return float(change @ (normal @ change + 2 * gradient)), change

    def price(self, chosen: list[int]) -> float:
        return self.solved(chosen)[0] + self.least * len(chosen)

    def grown(self, chosen: list[int], size: int) -> list[int]:
        """With the best further circuits, one at a time, while they pay."""
        cost, change = self.solved(chosen)
        while len(chosen) < min(size, len(self.gradient)):
            # Each circuit's slope and curvature, if the chosen ones that aren't at a limit follow it.
            free = np.array(chosen, np.intp)[np.abs(change) < 1]
            followers = np.linalg.solve(self.normal[np.ix_(free, free)], self.normal[free])
            curvature = (self.normal.diagonal() - (self.normal[free] * followers).sum(axis=0)).clip(min=1e-12)
            slope = self.gradient + change @ self.normal[chosen]
            step = (-slope / curvature).clip(-1, 1)
            promise = step * (curvature * step + 2 * slope)
            rivals = [one for one in np.argsort(promise).tolist() if one not in chosen][:_TRIED]
            trials = {one: self.solved([*chosen, one]) for one in rivals}
            best = min(trials, key=lambda one: trials[one][0])
            if not trials[best][0] < cost - self.least:
                break
            chosen, (cost, change) = [*chosen, best], trials[best]
        return chosen

    def thinned(self, size: int, kept: Sequence[int] = ()) -> list[int]:
        """From all circuits down to `size`, by dropping those that the others can best stand in for."""
        chosen = np.arange(len(self.gradient))
        while len(chosen) > size:
            inverse = np.linalg.inv(self.normal[np.ix_(chosen, chosen)])
            loss = np.where(
                np.isin(chosen, kept), np.inf, (inverse @ self.gradient[chosen]) ** 2 / inverse.diagonal()
            )
            chosen = chosen[np.argsort(loss)[max((len(chosen) - size) // 8, 1) :]]
        return chosen.tolist()

    def improved(self, chosen: list[int], size: int, kept: Sequence[int] = ()) -> list[int]:
        """Grown to at most `size`, with each circuit but the `kept` exchanged for a better one or dropped."""
        for _ in range(_EXCHANGE_ROUNDS):
            before = chosen = self.grown(chosen, size)
            for one in (one for one in before if one not in kept):
                other = self.grown([stays for stays in chosen if stays != one], len(chosen))
                chosen = min(chosen, other, key=self.price)
            if set(chosen) == set(before):
                break
        return chosen


class Selection:
    """Chooses among `count` circuits for these goals. Each method gives the places of those it chose."""

    def __init__(self, goals: Sequence[Goal], count: int, penalty: float) -> None:
        self._goals, self._jacobians = goals, [goal.jacobian(goal.machine) for goal in goals]
        self._normal, self._of_tunes = penalty * np.eye(count), np.zeros((count, count))
        self._tunes = sum(int(goal.is_tune.sum()) for goal in goals)
        for goal, jacobian in zip(goals, self._jacobians, strict=True):
            for normal, rows in ((self._normal, ~goal.is_tune), (self._of_tunes, goal.is_tune)):
                normal[np.ix_(goal.circuits, goal.circuits)] += jacobian[rows].T @ jacobian[rows]

    def at_most(self, size: int) -> list[int]:
        return self._best([goal.miss(goal.machine) for goal in self._goals], size, _NOTICEABLE)

    def undoing(self, faults: Sequence[Sequence[Floats]]) -> list[int]:
        """Those that cancel each fault's wave, and then those that take back their tune shift.

        A fault is each beam's error of k1l. Its wave is cancelled at the most BPMs where it starts, so
        the circuits nearest to it win.
        """
        responses = [goal.wanted.response(goal.ring, goal.machine) for goal in self._goals]
        own, total = list[int](), [np.zeros(len(goal.wanted)) for goal in self._goals]
        for fault in faults:
            beams = zip(self._goals, responses, fault, strict=True)
            wave = [response.change(k1l) / goal.wanted.error for goal, response, k1l in beams]
            own += self._quadratic(wave, 0, _WORTH_A_CIRCUIT).improved([], _CIRCUITS_PER_FAULT)
            total = list(map(np.add, total, wave))
        own = sorted(set(own))
        # Two circuits a tune can cancel each other's wave.
        return self._best(total, len(own) + 2 * self._tunes, _WORTH_A_CIRCUIT / 10, own)

    def _best(self, misses: Sequence[Floats], size: int, worth: float, kept: Sequence[int] = ()) -> list[int]:
        """The better of two searches: one down from all circuits, and one up from the `kept`."""
        loose, firm, held = (self._quadratic(misses, weight, worth) for weight in (_LOOSE, _FIRM, 1))
        upwards = loose.improved(list(kept), max(size - self._tunes, 1), kept)
        starts = held.thinned(size, kept), firm.improved(upwards, size, kept)
        return sorted(min((held.improved(start, size, kept) for start in starts), key=held.price))

    def _quadratic(self, misses: Sequence[Floats], tune_weight: float, worth: float) -> _Quadratic:
        """To remove these misses of each goal's readings, at the tunes that the machine has."""
        gradient, cost = np.zeros(len(self._normal)), 0.0
        for goal, jacobian, miss in zip(self._goals, self._jacobians, misses, strict=True):
            miss = np.where(goal.is_tune, 0, miss)
            gradient[goal.circuits] += miss @ jacobian
            cost += float(miss @ miss)
        return _Quadratic(self._normal + tune_weight * self._of_tunes, gradient, worth * cost)
