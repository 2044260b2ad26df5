"""Bounded changes of circuits that bring some readings to their wanted values, on the exact optics.

Changes are in units of each circuit's limit, so they lie within ±1. The cost is

    Σ ((prediction − wanted) / error)² + penalty · Σ change².
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from betatron.arrays import Floats
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.twiss import Optics, twiss
from betatron.optics.observations.kinds.tune import Tune
from betatron.optics.observations.readings import Readings

_MAX_ITERATIONS, _RELEASES = 20, 8
# A damping that only the tunes' cost overcomes.
_ONLY_TUNES = 1e3


class Goal:
    """One beam's weighted distance from the `wanted` readings, each of which costs 1 at its `error`.

    `effects` is (strengths, circuits): the change of the `stacked` strengths by each circuit's limit.
    """

    def __init__(self, ring: Ring, machine: Optics, effects: sparse.csr_array, wanted: Readings) -> None:
        self.ring, self.machine, self.wanted = ring, machine, wanted
        self.circuits = np.unique(effects.indices)
        self.effects = effects[:, self.circuits]
        self.is_tune = wanted.where(lambda kind: isinstance(kind, Tune))

    def optics(self, change: Floats) -> Optics | None:
        """After this change of all beams' circuits; None if unstable."""
        return twiss(self.ring, self.machine.strengths.plus(self.effects @ change[self.circuits]))

    def jacobian(self, optics: Optics) -> Floats:
        """Of `miss`, by this beam's `circuits`."""
        return self.wanted.response(self.ring, optics).matrix(self.effects) / self.wanted.error[:, None]

    def miss(self, optics: Optics) -> Floats:
        return -self.wanted.residual(optics) / self.wanted.error

    def cost(self, optics: Optics) -> float:
        """But for the tunes: those are linear enough to follow by themselves."""
        miss = self.miss(optics)[~self.is_tune]
        return float(miss @ miss)


def minimise(goals: Sequence[Goal], count: int, penalty: float) -> tuple[Floats, list[Optics]]:
    """The best changes of `count` circuits, by Levenberg-Marquardt steps, and each beam's optics then."""

    def tried(change: Floats) -> tuple[list[Optics], float]:
        stable = [optics for goal in goals if (optics := goal.optics(change))]
        if len(stable) < len(goals):
            return [], np.inf
        costs = (goal.cost(optics) for goal, optics in zip(goals, stable, strict=True))
        return stable, sum(costs) + penalty * float(change @ change)

    change, damping = np.zeros(count), penalty
    optics, cost = tried(change)
    for iteration in range(_MAX_ITERATIONS + 5):
        normal, gradient = penalty * np.eye(count), penalty * change
        for goal, at in zip(goals, optics, strict=True):
            jacobian = goal.jacobian(at)
            normal[np.ix_(goal.circuits, goal.circuits)] += jacobian.T @ jacobian
            gradient[goal.circuits] += goal.miss(at) @ jacobian
        # Once it stops paying, steps are damped until they only restore the tunes.
        while True:
            trial = bounded_step(normal + damping * np.eye(count), gradient, change)
            trial_optics, trial_cost = tried(trial)
            if trial_cost < cost or damping >= _ONLY_TUNES:
                break
            damping *= 10
        if trial_cost == np.inf:
            break
        finished = damping >= _ONLY_TUNES and np.abs(trial - change).max(initial=0) < 1e-3
        pays = trial_cost < 0.98 * cost and damping < _ONLY_TUNES and iteration < _MAX_ITERATIONS
        damping = damping / 3 if pays else _ONLY_TUNES
        change, optics, cost = trial, trial_optics, trial_cost
        if finished:
            break
    return change, optics


def bounded_step(normal: Floats, gradient: Floats, start: Floats) -> Floats:
    """The minimum within ±1 of the quadratic that has this gradient at `start`, by an active set."""
    point, held = start.copy(), np.abs(start) >= 1
    for attempt in range(len(start) + _RELEASES + 1):
        slope = gradient + normal @ (point - start)
        point[~held] -= np.linalg.solve(normal[np.ix_(~held, ~held)], slope[~held])
        if (beyond := np.abs(point) > 1).any():
            point, held = point.clip(-1, 1), held | beyond
            continue
        inwards = held & (point * (gradient + normal @ (point - start)) > 0)
        if not inwards.any() or attempt >= _RELEASES:
            break
        held &= ~inwards
    return point
