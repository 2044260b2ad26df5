"""Changes of the skew circuits that take the coupling out of a fitted machine."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from betatron.optics.correction.beating import with_limits
from betatron.optics.correction.changes import Correction
from betatron.optics.correction.solver import Goal, minimise
from betatron.optics.lattice.circuits import Circuits
from betatron.optics.lattice.lhc import beam_number
from betatron.optics.lattice.ring import Ring
from betatron.optics.lattice.skew_circuits import skew_circuits
from betatron.optics.linear.twiss import Optics, nominal_optics, twiss_of_all
from betatron.optics.observations.kinds.coupling import DifferenceCoupling, SumCoupling
from betatron.optics.observations.kinds.dispersion import VerticalDispersion
from betatron.optics.observations.observable import Observable
from betatron.optics.observations.readings import Readings

# These cost alike: an rms at the BPMs of f1001, of f1010, and of the change of vertical dispersion in m; and
# an rms change of all circuits by their limits.
_DIFFERENCE_COST, _SUM_COST, _DISPERSION_COST = 0.002, 0.01, 0.05


def default_skew_correctors(rings: Sequence[Ring]) -> Circuits:
    """All skew circuits. But the LHC's triplets act on both beams, so they need both measured."""
    circuits = skew_circuits(rings)
    if {beam_number(ring) for ring in rings} in ({1}, {2}):
        return circuits.only(name for name in circuits.names if not name.startswith("kqsx"))
    return circuits


def correct_coupling(
    rings: Sequence[Ring], states: Sequence[Sequence[Optics]], circuits: Circuits, max_change: float
) -> Correction | None:
    """Bring f1001 and f1010 at the BPMs to the design's, and hold the vertical dispersion.

    The same changes serve each of the machine's `states`, such as before and after beta's correction.
    The result has the first one's optics. Only beams whose coupling was fitted are corrected, by
    circuits that act on no other. It is None if there are no such circuits.
    """
    machine = states[0]
    coupled = [optics.is_coupled for optics in machine]
    acts = np.array([abs(effects).sum(axis=0) > 0 for effects in circuits.effects])
    usable = acts[coupled].any(axis=0) & ~acts[np.logical_not(coupled)].any(axis=0)
    circuits = circuits.only(name for name in np.array(circuits.names)[usable].tolist())
    if not circuits:
        return None
    circuits = with_limits(circuits, rings, max_change)
    goals = [
        Goal(
            ring,
            optics,
            sparse.vstack([0 * effects, effects * circuits.limits], "csr"),
            _wanted(ring, optics),
        )
        for state in states
        for ring, optics, effects in zip(rings, state, circuits.effects, strict=True)
        if optics.is_coupled
    ]
    change, corrected = minimise(goals, len(circuits), len(goals) / len(circuits))
    after = [corrected.pop(0) if optics.is_coupled else optics for optics in machine]
    return Correction(circuits, change * circuits.limits, circuits.limits, after, rings, is_skew=True)


def with_coupling_corrected(
    correction: Correction, machine: Sequence[Optics], first: Correction, max_change: float
) -> Correction:
    """Beta's `correction`, made after a `first` one of the coupling, with the coupling's final one.

    Beta's correction moves the phases between the sources of coupling, so that they no longer cancel. The
    final changes take the coupling out whether or not beta's go in too.
    """
    rings = correction.rings

    def together(upright: Sequence[Optics], skew: Sequence[Optics]) -> list[Optics] | None:
        beams = zip(upright, skew, strict=True)
        return twiss_of_all(rings, [replace(other.strengths, k1l=one.k1l) for one, other in beams])

    beta_only = together(correction.optics, machine)
    final = beta_only and correct_coupling(rings, [machine, beta_only], first.circuits, max_change)
    coupling = final if final and together(correction.optics, final.optics) else first

    def joined(one: Correction) -> Correction:
        """The alternatives go into the machine with the same skew changes."""
        return replace(
            one,
            optics=together(one.optics, coupling.optics) or one.optics,
            coupling=coupling,
            local=one.local and joined(one.local),
            unrestricted=one.unrestricted and joined(one.unrestricted),
        )

    return joined(correction)


def _wanted(ring: Ring, machine: Optics) -> Readings:
    design, root = nominal_optics(ring, coupled=True), len(ring.modelled_bpms) ** 0.5
    aims: list[tuple[type[Observable], Optics, float]] = [
        (DifferenceCoupling, design, _DIFFERENCE_COST),
        (SumCoupling, design, _SUM_COST),
        (VerticalDispersion, machine, _DISPERSION_COST),
    ]
    return Readings.join(
        [
            Readings.of(kind, ring.modelled_bpms, kind.predict(optics, ring.modelled_bpms), cost * root)
            for kinds, optics, cost in aims
            for kind in kinds.each_plane()
        ]
    )
