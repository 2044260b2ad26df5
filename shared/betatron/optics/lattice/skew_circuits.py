"""The circuits that act on the skew gradients."""

from collections.abc import Sequence

import numpy as np

from betatron.arrays import Mask
from betatron.optics.lattice import lhc
from betatron.optics.lattice.circuits import Circuits, Wires
from betatron.optics.lattice.ring import Ring


def skew_circuits(rings: Sequence[Ring]) -> Circuits:
    """Those that the LHC's names imply, or else each skew quadrupole by itself, in units of its strength.

    Their `effects` are on k1sl.
    """
    if named := lhc.skew_circuits(rings):
        return named
    return Circuits.wired(rings, [_single_magnets(ring) for ring in rings])


def upright_and_skew(circuits: Circuits, rings: Sequence[Ring]) -> tuple[Circuits, Circuits]:
    """The two kinds among circuits that a user chose."""
    skew = lhc.skew_circuits(rings).column_of
    return circuits.only(name for name in circuits.names if name not in skew), circuits.only(skew)


def _is_tilted(ring: Ring) -> Mask:
    """Whether each skew quadrupole is an upright one that was turned, so that its strength is its k1."""
    return np.abs(ring.polarity) < 0.5**0.5


def _single_magnets(ring: Ring) -> Wires:
    sizes = np.where(_is_tilted(ring), -ring.direction * np.sin(2 * ring.tilt), ring.polarity)
    return {(str(ring.names[node]), node): sizes[node] for node in np.flatnonzero(ring.is_skew).tolist()}
