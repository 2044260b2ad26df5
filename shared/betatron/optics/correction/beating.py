"""Circuit changes that bring a fitted machine back to its design optics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from betatron.arrays import Floats, Indices, rms
from betatron.optics.correction.changes import Correction
from betatron.optics.correction.correctors import in_regions
from betatron.optics.correction.selection import Selection
from betatron.optics.correction.solver import Goal, minimise
from betatron.optics.fit.findings.verdicts import Suspect
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.lattice.circuits import Circuits
from betatron.optics.lattice.ring import Ring, whole_magnet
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
_IP_SIGMAS = 2.0  # So many of its error bars add to that: a β* that is hardly known is not worth chasing.
_TUNE_COST = 1e-5
_TUNE_COST_WITH_FEW = 2e-4  # A few circuits would spend themselves on the last digits.
_STRENGTH_COST = 1.0  # rms change of all the circuits at hand, as a multiple of their limits
# Where the IPs and the dispersion would raise the beating at the BPMs, they may miss by so many times more.
_LENIENCES = (1, 3, 10, 1000)


def correct(
    problem: MeasuredMachine,
    estimate: Estimate,
    circuits: Circuits,
    max_change: float,
    region: Sequence[str] = (),
    max_circuits: int | None = None,
    hold_tunes: bool = True,
) -> Correction:
    """Minimise the beating of all beams together. The arguments are those of `MagnetOptions`."""
    rings, machine = problem.rings, estimate.optics
    circuits = with_limits(circuits, rings, max_change)
    penalty = len(rings) / (len(circuits) * _STRENGTH_COST**2)
    design, tune_cost = list(map(nominal_optics, rings)), _TUNE_COST if hold_tunes else None
    sigmas = estimate.optics_sigma or [np.zeros((2, len(ring.s))) for ring in rings]
    ip_costs = [
        np.hypot(_IP_COST, _IP_SIGMAS * sigma[:2, ring.ips])
        for ring, sigma in zip(rings, sigmas, strict=True)
    ]
    to_design = _Task(rings, machine, design, circuits, penalty, tune_cost, ip_costs)
    task = replace(to_design, circuits=in_regions(circuits, rings, region)) if region else to_design
    if max_circuits and max_circuits < len(task.circuits):
        task = task.with_few(lambda selection: selection.at_most(max_circuits))
    if task is not to_design:
        return replace(task.solve(), unrestricted=to_design.solve())
    return replace(task.solve(), local=_local(problem, estimate, task))


def with_limits(circuits: Circuits, rings: Sequence[Ring], max_change: float) -> Circuits:
    """A circuit without a limit of its own may change a magnet by `max_change` times its `strength_scale`."""
    reach = np.zeros(len(circuits))
    for ring, per_unit in zip(rings, circuits.effects, strict=True):
        wires = per_unit.tocoo()
        np.maximum.at(reach, wires.col, np.abs(wires.data) / ring.strength_scale[wires.row])
    usual = max_change / np.where(reach, reach, np.inf)
    return replace(circuits, limits=np.where(np.isnan(circuits.limits), usual, circuits.limits))


def beta_beating(rings: Sequence[Ring], optics: Sequence[Optics]) -> Floats:
    """(beams, 2): the rms of β / design β − 1 at the BPMs, in each plane."""
    ratios = [
        (at.beta / nominal_optics(ring).beta)[:, ring.modelled_bpms]
        for ring, at in zip(rings, optics, strict=True)
    ]
    return np.array([[rms(plane - 1) for plane in ratio] for ratio in ratios])


def helps(correction: Correction, estimate: Estimate) -> bool:
    """Whether it removes at least a hundredth of the fitted machine's beating."""
    before, after = (rms(beta_beating(correction.rings, one.optics)) for one in (estimate, correction))
    return after < 0.99 * before


def likeliest_suspects(estimate: Estimate) -> list[Suspect]:
    """One for each fault."""
    ranked = sorted(estimate.suspects, key=lambda one: (one.fault, one.probability))
    return list({one.fault: one for one in ranked}.values())


@dataclass(frozen=True)
class _Task:
    """To take each beam from the `machine`'s optics to the `target`'s, with circuits that have limits.

    The tunes stay the machine's, unless they have no cost.
    """

    rings: Sequence[Ring]
    machine: list[Optics]
    target: list[Optics]
    circuits: Circuits
    penalty: float
    tune_cost: float | None
    ip_costs: list[Floats]

    def with_few(self, choose: Callable[[Selection], list[int]]) -> Self:
        task = replace(self, tune_cost=self.tune_cost and _TUNE_COST_WITH_FEW)
        places = choose(Selection(task._goals(), len(self.circuits), self.penalty))
        return replace(task, circuits=self.circuits.only(self.circuits.names[one] for one in places))

    def solve(self) -> Correction:
        """Rather than raise the beating at the BPMs, it eases off dispersion and IPs, or changes nothing."""
        count, limits = len(self.circuits), self.circuits.limits
        before = rms(beta_beating(self.rings, self.machine))
        for lenience in _LENIENCES if count else ():
            change, optics = minimise(self._goals(lenience), count, self.penalty)
            if rms(beta_beating(self.rings, optics)) < before:
                return Correction(self.circuits, change * limits, limits, optics, self.rings)
        return Correction(self.circuits, np.zeros(count), limits, self.machine, self.rings)

    def _goals(self, lenience: float = 1) -> list[Goal]:
        beams = zip(self.rings, self.machine, self.target, self.circuits.effects, self.ip_costs, strict=True)
        return [
            Goal(
                ring,
                machine,
                sparse.csr_array(effects * self.circuits.limits),
                _wanted(ring, target, machine, self.tune_cost, ip_costs, lenience),
            )
            for ring, machine, target, effects, ip_costs in beams
        ]


def _wanted(
    ring: Ring, target: Optics, machine: Optics, tune_cost: float | None, ip_costs: Floats, lenience: float
) -> Readings:
    def wanted(kind: Observable, nodes: Indices, cost: float | Floats, optics: Optics = target) -> Readings:
        return Readings.of(kind, nodes, kind.predict(optics, nodes), cost)

    per_bpm, end = len(ring.modelled_bpms) ** -0.5, np.array([len(ring.s) - 1])
    parts = [wanted(Beta(plane), ring.modelled_bpms, 0.01 / per_bpm) for plane in range(2)]
    if tune_cost:
        parts += [wanted(Tune(plane), end, tune_cost, machine) for plane in range(2)]
    parts += [wanted(Beta(plane), ring.ips, lenience * ip_costs[plane]) for plane in range(2)]
    parts.append(wanted(NormalisedDispersion(), ring.modelled_bpms, lenience * _DISPERSION_COST / per_bpm))
    return Readings.join(parts)


def _local(problem: MeasuredMachine, estimate: Estimate, task: _Task) -> Correction | None:
    """Aim at the fitted machine without its faults."""
    faults = [_gradient_errors(problem, one) for one in likeliest_suspects(estimate)]
    if not faults:
        return None
    strengths = [
        optics.strengths.plus(-np.sum(own, axis=0))
        for optics, *own in zip(estimate.optics, *faults, strict=True)
    ]
    if not (sound := twiss_of_all(problem.rings, strengths)):
        return None
    local = replace(task, target=sound).with_few(lambda selection: selection.undoing(faults)).solve()
    return local if helps(local, estimate) else None


def _gradient_errors(problem: MeasuredMachine, suspect: Suspect) -> list[Floats]:
    """Each beam's error of k1l, from a faulty magnet or circuit."""
    faulty, errors = problem.circuits.only([suspect.name]), []
    for ring, effects in zip(problem.rings, faulty.effects, strict=True):
        is_magnet = [whole_magnet(name) == suspect.name for name in ring.names.tolist()]
        errors.append(suspect.error * ring.k1l * (effects.toarray().any(axis=1) | is_magnet))
    return errors
