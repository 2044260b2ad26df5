"""Circuit changes that bring a fitted machine back to its design optics."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.arrays import Floats, Indices
from betatron.errors import InputError
from betatron.files.tfs import write_table
from betatron.optics.correction.circuit_files import changes_as_script
from betatron.optics.lattice.circuits import Circuits, single_magnets
from betatron.optics.lattice.lhc import beam_number, is_shared, usual_correctors
from betatron.optics.lattice.ring import Ring
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import Optics, nominal_optics, twiss_of_all
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.kinds.normalised_dispersion import NormalisedDispersion
from betatron.optics.observations.kinds.tune import Tune
from betatron.optics.observations.measured_machine import MeasuredMachine
from betatron.optics.observations.observable import Observable
from betatron.optics.observations.readings import Readings

# Each of these costs as much as 1% of rms beta-beating at the BPMs in one plane.
_DISPERSION_COST = 0.01  # √m of rms normalised dispersion
_IP_COST = 0.05  # beating at one IP
_TUNE_COST = 1e-5
_STRENGTH_COST = 1.0  # rms change, as a multiple of the limits
_MAX_ITERATIONS, _RELEASES = 20, 8
# A damping that only the tunes' cost overcomes.
_ONLY_TUNES = 1e3
# Of the magnets that correct by default. The time grows as its square and cube.
_MOST_SINGLE_MAGNETS = 600


@dataclass(frozen=True, repr=False)
class Correction:
    """The `changes` to add to the `circuits` in the machine, their `limits`, and the `optics` after them."""

    circuits: Circuits
    changes: Floats
    limits: Floats
    optics: list[Optics]
    rings: Sequence[Ring]

    def __repr__(self) -> str:
        return f"<Correction of {len(self.circuits)} circuits>"

    def apply(self, machine: Ring) -> Ring:
        """A ring with the same elements as one of the fitted beams, with these changes added."""
        for ring, effects in zip(self.rings, self.circuits.effects, strict=True):
            if ring.element_names.equals(machine.element_names):
                change = np.zeros(len(ring.elements))
                change[ring.rows] = effects @ self.changes
                return machine.with_strengths(Strengths.upright(machine.k1l + change[machine.rows]))
        raise InputError("the correction is for a ring with other elements")

    @property
    def table(self) -> pd.DataFrame:
        """Each circuit's NAME, the DELTA to add to it in the machine, and its LIMIT."""
        return pd.DataFrame({"NAME": self.circuits.names, "DELTA": self.changes, "LIMIT": self.limits})

    def write(self, folder: Path, problem: MeasuredMachine) -> None:
        """As omc3 does: the file that makes the model match the machine, its negative, and the knob."""
        folder.mkdir(exist_ok=True)
        beams = " and ".join(beam.name.lower() for beam in problem.beams)
        for suffix, sign, purpose in (("", -1, "match the model to"), ("_correct", 1, "correct")):
            lines = [f"! Changes that {purpose} the machine, as measured on {beams}."]
            lines += changes_as_script(self.circuits, sign * self.changes, problem.rings)
            (folder / f"changeparameters_iter{suffix}.madx").write_text("\n".join(lines) + "\n")
        hint = "Add DELTA to the machine"
        write_table(folder / "changeparameters_iter.tfs", self.table, HINT=hint, MEASURED=beams)


class _Goal:
    """One beam's weighted distance from where the correction should take it.

    `effects` is (nodes, circuits): d(k1l) for a change by each circuit's limit.
    """

    def __init__(self, ring: Ring, machine: Optics, effects: sparse.csr_array) -> None:
        self.ring, self.machine, self.circuits = ring, machine, np.unique(effects.indices)
        self.effects = effects[:, self.circuits]
        per_bpm, end = len(ring.bpms) ** -0.5, np.array([len(ring.s) - 1])
        design = nominal_optics(ring)

        def wanted(kind: Observable, nodes: Indices, cost: float, optics: Optics = design) -> Readings:
            return Readings.of(kind, nodes, kind.predict(optics, nodes), cost)

        parts = [wanted(NormalisedDispersion(), ring.bpms, _DISPERSION_COST / per_bpm)]
        for plane in range(2):
            parts += [
                wanted(Beta(plane), ring.bpms, 0.01 / per_bpm),
                wanted(Beta(plane), ring.ips, _IP_COST),
                wanted(Tune(plane), end, _TUNE_COST, machine),
            ]
        self._wanted = Readings.join(parts)
        self._weights, self._is_tune = (
            1 / self._wanted.error,
            self._wanted.where(lambda kind: isinstance(kind, Tune)),
        )

    def strengths(self, change: Floats) -> Floats:
        return self.machine.k1l + self.effects @ change[self.circuits]

    def cost(self, optics: Optics) -> float:
        """But for the tunes: those are linear enough to follow by themselves."""
        miss = self._miss(optics)[~self._is_tune]
        return float(miss @ miss)

    def add_derivatives(self, optics: Optics, normal: Floats, gradient: Floats) -> None:
        jacobian = self._wanted.response(self.ring, optics).matrix(self.effects)
        jacobian *= self._weights[:, None]
        normal[np.ix_(self.circuits, self.circuits)] += jacobian.T @ jacobian
        gradient[self.circuits] += self._miss(optics) @ jacobian

    def _miss(self, optics: Optics) -> Floats:
        return -self._weights * self._wanted.residual(optics)


def default_correctors(problem: MeasuredMachine, machine: Sequence[Optics]) -> Circuits:
    """The usual circuits of a ring with the LHC's names. In any other, each quadrupole by itself."""
    if usual := usual_correctors(problem.circuits):
        return usual
    rings, magnets = problem.rings, single_magnets(problem.rings)
    if len(rings) == 1 and beam_number(rings[0]):
        magnets = magnets.only(name for name in magnets.names if not is_shared(name))
    # Of very many, those whose own errors do the most harm.
    harm = sum(
        np.abs((optics.k1l - ring.k1l) * optics.beta.sum(axis=0)) @ abs(effects)
        for ring, optics, effects in zip(rings, machine, magnets.effects, strict=True)
    )
    return magnets.only(magnets.names[one] for one in np.sort(np.argsort(-harm)[:_MOST_SINGLE_MAGNETS]))


def correct(
    rings: Sequence[Ring], machine: Sequence[Optics], circuits: Circuits, max_change: float
) -> Correction:
    """Minimise the beating of all beams together, at the tunes that they have.

    The cost is Σ (miss / its cost)² over beta, the dispersion and the tunes, plus the mean square of
    the changes over their limits. Levenberg-Marquardt steps on the exact optics lower it.
    A circuit without a limit of its own may change a magnet by `max_change` times its `strength_scale`.
    """
    count, reach = len(circuits), np.zeros(len(circuits))
    for ring, per_unit in zip(rings, circuits.effects, strict=True):
        wires = per_unit.tocoo()
        np.maximum.at(reach, wires.col, np.abs(wires.data) / ring.strength_scale[wires.row])
    limits = np.where(np.isnan(circuits.limits), max_change / np.where(reach, reach, np.inf), circuits.limits)
    goals = list(map(_Goal, rings, machine, (sparse.csr_array(one * limits) for one in circuits.effects)))
    penalty = len(rings) / (count * _STRENGTH_COST**2)

    def tried(change: Floats) -> tuple[list[Optics], float]:
        if not (stable := twiss_of_all(rings, [goal.strengths(change) for goal in goals])):
            return [], np.inf
        return stable, sum(map(_Goal.cost, goals, stable)) + penalty * float(change @ change)

    change, damping = np.zeros(count), penalty
    optics, cost = tried(change)
    for iteration in range(_MAX_ITERATIONS + 5):
        normal, gradient = penalty * np.eye(count), penalty * change
        for goal, at in zip(goals, optics, strict=True):
            goal.add_derivatives(at, normal, gradient)
        # Levenberg-Marquardt. Once it stops paying, steps are damped until they only restore the tunes.
        while True:
            trial = _bounded_step(normal + damping * np.eye(count), gradient, change)
            trial_optics, trial_cost = tried(trial)
            if trial_cost < cost or damping >= _ONLY_TUNES:
                break
            damping *= 10
        if trial_cost == np.inf:
            break
        finished = damping >= _ONLY_TUNES and np.abs(trial - change).max() < 1e-3
        pays = trial_cost < 0.98 * cost and damping < _ONLY_TUNES and iteration < _MAX_ITERATIONS
        damping = damping / 3 if pays else _ONLY_TUNES
        change, optics, cost = trial, trial_optics, trial_cost
        if finished:
            break
    return Correction(circuits, change * limits, limits, optics, rings)


def _bounded_step(normal: Floats, gradient: Floats, start: Floats) -> Floats:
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
