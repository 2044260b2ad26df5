"""Power circuits: which magnets each strength variable drives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from betatron.arrays import Floats, Mask
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.lattice.ring import Ring, whole_magnet

# One beam's d(k1l) / d(variable) in the sign that it sees, by circuit and node.
Wires = dict[tuple[str, int], float]


@dataclass(frozen=True)
class Circuits:
    """Circuits of one beam or both.

    Attributes:
        names: a MAD-X variable in lower case; or in upper case a magnet that is changed by itself, in
            units of its k1·l.
        effects: for each beam, (nodes, circuits): d(k1l) / d(variable), in the sign that the beam sees.
        limits: the most that a correction may change each; NaN for the default.
    """

    names: list[str]
    effects: list[sparse.csr_array]
    limits: Floats

    @classmethod
    def wired(cls, rings: Sequence[Ring], wires: Sequence[Wires]) -> Self:
        names = list(dict.fromkeys(name for own in wires for name, _ in own))
        column_of, effects = {name: column for column, name in enumerate(names)}, []
        for ring, own in zip(rings, wires, strict=True):
            places = np.array([(node, column_of[name]) for name, node in own], np.intp).reshape(-1, 2).T
            shape = len(ring.s), len(names)
            effects.append(sparse.csr_array((list(own.values()), places), shape=shape, dtype=float))
        return cls(names, effects, np.full(len(names), np.nan))

    def wires(self) -> list[Wires]:
        return [
            {(self.names[column], node): size for (node, column), size in effects.todok().items()}
            for effects in self.effects
        ]

    def __len__(self) -> int:
        return len(self.names)

    def __or__(self, other: Self) -> Self:
        """These, and then those of the other's that have other names."""
        added = other.only(name for name in other.names if name not in self.column_of)
        effects = [sparse.hstack(pair, "csr") for pair in zip(self.effects, added.effects, strict=True)]
        return type(self)(self.names + added.names, effects, np.r_[self.limits, added.limits])

    @cached_property
    def column_of(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    @property
    def are_magnets(self) -> bool:
        return all(name == name.upper() for name in self.names)

    def only(self, names: Iterable[str]) -> Self:
        """Those of the `names` that are among these circuits, in that order."""
        known = [name for name in dict.fromkeys(names) if name in self.column_of]
        columns = np.array([self.column_of[name] for name in known], np.intp)
        return type(self)(known, [one[:, columns] for one in self.effects], self.limits[columns])

    def confined_to(self, nodes: Sequence[Mask]) -> Self:
        """Those that act on these nodes, which are given for each beam, and on no others."""
        beams = zip(nodes, self.effects, strict=True)
        inside, outside = np.sum([np.array([mask, ~mask]) @ abs(effects) for mask, effects in beams], axis=0)
        return self.only(self.names[column] for column in np.flatnonzero((inside > 0) & (outside == 0)))

    def of_beams(self, indices: Sequence[int]) -> Self:
        """Those that act on these of the beams, with their effects on them alone."""
        kept = type(self)(self.names, [self.effects[index] for index in indices], self.limits)
        acting = np.unique(np.concatenate([effects.indices for effects in kept.effects]))
        return kept.only(self.names[column] for column in acting)

    def members(self, rings: Sequence[Ring], magnets: Magnets) -> dict[str, list[int]]:
        """The circuits that power several magnets, and their places in `magnets`."""
        found: list[set[int]] = [set() for _ in self.names]
        for ring, effects, places in zip(rings, self.effects, magnets.columns, strict=True):
            rows, columns = effects[ring.magnets].nonzero()
            for place, column in zip(places[rows].tolist(), columns.tolist(), strict=True):
                found[column].add(place)
        return {name: sorted(one) for name, one in zip(self.names, found, strict=True) if len(one) > 1}


def upright(ring: Ring) -> Mask:
    """The nodes at which a change of `k1` is an upright gradient, as far as the model tells."""
    return ~ring.is_skew & (np.abs(ring.polarity) > 0.9)


def single_magnets(rings: Sequence[Ring]) -> Circuits:
    """Each magnet as a circuit of its own, whether or not it is fit to correct with."""
    wires = []
    for ring in rings:
        names, nodes = ring.names.tolist(), np.flatnonzero((ring.k1l != 0) | (ring.length > 0))
        magnets = [whole_magnet(names[node]) for node in nodes]
        # Slices share a change as they share the strength.
        magnet, weight = np.unique(magnets, return_inverse=True)[1], np.abs(ring.k1l[nodes]) + 1e-30
        shares = weight / np.bincount(magnet, weight)[magnet]
        wires.append(
            dict(zip(zip(magnets, nodes.tolist(), strict=True), ring.polarity[nodes] * shares, strict=True))
        )
    return Circuits.wired(rings, wires)
