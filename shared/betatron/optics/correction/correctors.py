"""Which circuits a correction may use."""

from collections.abc import Sequence

import numpy as np

from betatron.arrays import Mask
from betatron.errors import InputError
from betatron.optics.lattice import lhc
from betatron.optics.lattice.circuits import Circuits, single_magnets, upright
from betatron.optics.lattice.ring import Ring, whole_magnet
from betatron.optics.linear.twiss import Optics
from betatron.optics.observations.measured_machine import MeasuredMachine

# Of the magnets that correct by default. The time grows as its square and cube.
_MOST_SINGLE_MAGNETS = 600


def default_correctors(problem: MeasuredMachine, machine: Sequence[Optics]) -> Circuits:
    """The usual circuits of a ring with the LHC's names. In any other, each quadrupole by itself."""
    rings = problem.rings
    if usual := lhc.usual_correctors(problem.circuits):
        return permitted(usual, rings)
    magnets = permitted(single_magnets(rings), rings)
    if len(rings) == 1 and lhc.beam_number(rings[0]):
        magnets = magnets.only(name for name in magnets.names if not lhc.is_shared(name))
    # Bends with a gradient count only in a ring that has no quadrupole to correct with.
    bends = [ring.elements["KEYWORD"].str.endswith("BEND").to_numpy(bool)[ring.rows] for ring in rings]
    magnets = magnets.confined_to([~one for one in bends]) or magnets
    # Of very many, those whose own errors do the most harm.
    harm = sum(
        np.abs((optics.k1l - ring.k1l) * optics.beta.sum(axis=0)) @ abs(effects)
        for ring, optics, effects in zip(rings, machine, magnets.effects, strict=True)
    )
    return magnets.only(magnets.names[one] for one in np.sort(np.argsort(-harm)[:_MOST_SINGLE_MAGNETS]))


def permitted(circuits: Circuits, rings: Sequence[Ring]) -> Circuits:
    """Those that may change without the user's word: of upright magnets in use, and not reserved.

    A table needn't show that an idle magnet is skew, and never shows that it is for extraction. So
    an idle magnet counts only if it is known to be a trim.
    """
    usable = [((ring.k1l != 0) | lhc.known_trims(ring)) & upright(ring) for ring in rings]
    return circuits.confined_to(
        [mask & ~lhc.reserved(ring) for mask, ring in zip(usable, rings, strict=True)]
    )


def in_regions(circuits: Circuits, rings: Sequence[Ring], regions: Sequence[str]) -> Circuits:
    """Those whose magnets all lie in the regions: each is FIRST/LAST by elements' names, or like IR5."""
    inside = [np.any([_nodes_in(ring, region.upper()) for region in regions], axis=0) for ring in rings]
    if not (chosen := circuits.confined_to(inside)):
        raise InputError(f"region: no circuit to correct with lies wholly in {', '.join(regions)}")
    return chosen


def _nodes_in(ring: Ring, region: str) -> Mask:
    ends = [name.strip() for name in region.split("/")]
    if len(ends) != 2:
        if (insertion := lhc.insertion(ring, region.strip())).any():
            return insertion
        raise InputError(f"region: {region} is no insertion of this ring; name two elements, as FIRST/LAST")
    first, last = _rows_named(ring, ends[0])[0], _rows_named(ring, ends[1])[-1]
    after, before = ring.rows >= first, ring.rows <= last
    # A region may span the place where the table starts.
    return after & before if first <= last else after | before


def _rows_named(ring: Ring, name: str) -> list[int]:
    """Of an element or its slices. A name of one beam also marks the place in the other."""
    names = ring.element_names.tolist()
    for known in (name, lhc.in_other_beam(name)):
        if rows := [row for row, one in enumerate(names) if known in (one, whole_magnet(one))]:
            return rows
    raise InputError(f"region: the model has no element {name}")
