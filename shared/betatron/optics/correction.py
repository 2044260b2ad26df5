"""Circuit changes that bring a fitted machine back to its design optics."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.optics.circuits import circuit_effects
from betatron.optics.fit.unknowns import typical_strength
from betatron.optics.response import Quantity, Response, values
from betatron.optics.ring import Floats, Indices, Ring
from betatron.optics.tables import write_table
from betatron.optics.twiss import Optics, nominal_optics, twiss

# Each of these costs as much as 1% of rms beta-beating at the BPMs in one plane.
_DISPERSION_COST = 0.01  # √m of rms normalised dispersion
_IP_COST = 0.05  # beating at one IP
_TUNE_COST = 1e-5
_STRENGTH_COST = 1.0  # rms change, as a multiple of the limits
_MAX_ITERATIONS, _RELEASES = 20, 8
# A damping that only the tunes' cost overcomes.
_ONLY_TUNES = 1e3
MAX_CORRECTORS = 4000


@dataclass(frozen=True)
class Correction:
    """`table` has each circuit's NAME, the DELTA to add to it in the machine, and its LIMIT."""

    table: pd.DataFrame
    optics: list[Optics]

    def write(self, folder: Path) -> None:
        """As omc3 does: the file that makes the model match the machine, its negative, and the knob."""
        folder.mkdir(exist_ok=True)
        for suffix, sign, purpose in (("", -1, "match the model to"), ("_correct", 1, "correct")):
            changes = zip(self.table["NAME"], sign * self.table["DELTA"], strict=True)
            lines = [f"! Changes that {purpose} the measured machine."]
            # Optics files define one triplet by its mirror image. This unties them before either changes.
            lines += [
                f"{name} = {name} +0;" for name in self.table["NAME"] if name.startswith(("kqx", "ktqx"))
            ]
            lines += [f"{name} = {name} {change:+.9e};" for name, change in changes]
            (folder / f"changeparameters_iter{suffix}.madx").write_text("\n".join(lines) + "\n")
        write_table(folder / "changeparameters_iter.tfs", self.table, HINT="Add DELTA to the machine")


@dataclass(frozen=True)
class _Goal:
    """One beam's weighted distance from where the correction should take it."""

    quantities: Indices
    nodes: Indices
    weights: Floats
    wanted: Floats

    @classmethod
    def of(cls, ring: Ring, machine: Optics) -> "_Goal":
        per_bpm, end = len(ring.bpms) ** -0.5, np.array([len(ring.s) - 1])
        parts = [(Quantity.NORMALISED_DISPERSION, ring.bpms, per_bpm / _DISPERSION_COST)]
        for plane in range(2):
            parts += [
                (Quantity(Quantity.BETA_X + plane), ring.bpms, per_bpm / 0.01),
                (Quantity(Quantity.BETA_X + plane), ring.ips, 1 / _IP_COST),
                (Quantity(Quantity.TUNE_X + plane), end, 1 / _TUNE_COST),
            ]
        kinds, groups, weights = zip(*parts, strict=True)
        counts, nodes = [len(group) for group in groups], np.concatenate(groups)
        quantities = np.repeat(kinds, counts)
        is_tune = np.isin(quantities, (Quantity.TUNE_X, Quantity.TUNE_Y))
        wanted = np.where(
            is_tune, *(values(one, quantities, nodes) for one in (machine, nominal_optics(ring)))
        )
        return cls(quantities, nodes, np.repeat(weights, counts), wanted)

    def miss(self, optics: Optics) -> Floats:
        return self.weights * (values(optics, self.quantities, self.nodes) - self.wanted)

    def jacobian(self, ring: Ring, optics: Optics, effects: sparse.csc_array) -> Floats:
        sources = np.unique(effects.indices)
        matrix = Response.of(ring, optics, self.quantities, self.nodes).matrix(sources)
        return self.weights[:, None] * (matrix @ effects[sources])


def usual_correctors(wiring: pd.DataFrame, beams: int) -> pd.DataFrame:
    """Each beam's matching and trim circuits. With both beams measured, also the trims that they share."""
    shared = r"|ktqx\d\..*|kqx[123].*|kqt\d\.[lr]\d|kq\d\.lr\d" if beams == 2 else ""
    return wiring[wiring["CIRCUIT"].astype(str).str.fullmatch(rf"kq.*b[12]{shared}")]


def correct(
    rings: Sequence[Ring], machine: Sequence[Optics], wiring: pd.DataFrame, max_change: float
) -> Correction:
    """Minimise the beating of all beams together, at the tunes that they have.

    Without a LIMIT in the wiring, a circuit may change a magnet by `max_change` times its own strength or
    a main quadrupole's, whichever is larger.
    """
    names = list(wiring["CIRCUIT"].unique())
    per_unit = [circuit_effects(wiring, ring, names) for ring in rings]
    reach = np.zeros(len(names))
    for ring, one in zip(rings, per_unit, strict=True):
        strength = np.maximum(np.abs(ring.k1l), typical_strength(ring))
        reach = np.maximum(reach, (np.abs(one.toarray()) / strength[:, None]).max(axis=0))
    stated = wiring.groupby("CIRCUIT")["LIMIT"].min()[names].to_numpy(float)
    limits = np.where(np.isnan(stated), max_change / np.where(reach, reach, np.inf), stated)
    effects = [sparse.csc_array(one * limits) for one in per_unit]
    goals = [_Goal.of(ring, optics) for ring, optics in zip(rings, machine, strict=True)]
    penalty = len(rings) / (len(names) * _STRENGTH_COST**2)

    def tried(change: Floats) -> tuple[list[Optics], float]:
        """The optics and their cost, but for the tunes: those are linear enough to follow by themselves."""
        found = [
            twiss(ring, at.k1l + e @ change) for ring, at, e in zip(rings, machine, effects, strict=True)
        ]
        stable = [optics for optics in found if optics]
        if len(stable) < len(found):
            return stable, np.inf
        misses = [
            goal.miss(one)[goal.weights < 1 / _TUNE_COST] for goal, one in zip(goals, stable, strict=True)
        ]
        return stable, float(sum(miss @ miss for miss in misses) + penalty * change @ change)

    change, damping = np.zeros(len(names)), penalty
    optics, cost = tried(change)
    for iteration in range(_MAX_ITERATIONS + 5):
        normal, gradient = penalty * np.eye(len(names)), penalty * change
        for ring, goal, at, one in zip(rings, goals, optics, effects, strict=True):
            jacobian = goal.jacobian(ring, at, one)
            normal += jacobian.T @ jacobian
            gradient += jacobian.T @ goal.miss(at)
        # Levenberg-Marquardt. Once it stops paying, steps are damped until they only restore the tunes.
        while True:
            trial = _bounded_step(normal + damping * np.eye(len(names)), gradient, change)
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
    return Correction(pd.DataFrame({"NAME": names, "DELTA": change * limits, "LIMIT": limits}), optics)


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
