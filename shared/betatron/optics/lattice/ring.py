"""A ring reduced to what gradient errors can change: its magnets, and fixed maps between them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betatron.arrays import Floats, Indices, Mask
from betatron.optics.linear.maps import magnet_matrices, maps_between, with_exit_face

TWISS_COLUMNS = (
    "NAME", "KEYWORD", "S", "L", "BETX", "ALFX", "MUX", "BETY", "ALFY", "MUY", "DX", "DPX", "K1L",
)  # fmt: skip
IP_PATTERN = r"IP\d+"
_MONITORS = ("MONITOR", "HMONITOR", "VMONITOR")


@dataclass(frozen=True, eq=False)
class Ring:
    """One beam's linear lattice, as nodes: its magnets, BPMs and IPs in order, then the ring's end.

    Attributes:
        names: of the nodes, in upper case. A name's later uses are numbered: QF, QF[2].
        s: position of each node's exit, in m.
        length: of each magnet, in m; zero for thin lenses and other nodes.
        k1l: integrated gradient as the beam sees it (the twiss table's sign), in 1/m.
        angle, edge: a combined-function magnet's bending angle in rad, and the strength of the
            horizontally defocusing lens at its exit face in 1/m. Zero for other nodes.
        maps: (nodes, 2, 2, 3). For each plane, the map from the previous node's exit to this node's
            entry; the third column is the dispersion generated on the way.
        strays: the nodes, thin multipoles amid the dipoles, where a gradient can stand in for theirs.
        direction: MAD-X's `bv`. A magnet's `k1*l` is `direction * k1l`.
        elements, rows: the twiss table that the ring came from, and each node's row in it.
    """

    names: NDArray[np.str_]
    s: Floats
    length: Floats
    k1l: Floats
    angle: Floats
    edge: Floats
    maps: Floats
    is_bpm: Mask
    strays: Indices
    direction: int
    elements: pd.DataFrame
    rows: Indices

    @cached_property
    def magnets(self) -> Indices:
        """The nodes that are powered quadrupoles."""
        return np.flatnonzero(self.k1l)

    @cached_property
    def bpms(self) -> Indices:
        return np.flatnonzero(self.is_bpm)

    @cached_property
    def ips(self) -> Indices:
        return np.flatnonzero(pd.Series(self.names).str.fullmatch(IP_PATTERN))

    @cached_property
    def node_of(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(self.names.tolist())}

    @property
    def repeats_names(self) -> bool:
        """Whether some magnets are later uses of a name."""
        return bool(np.char.endswith(self.names[self.magnets], "]").any())

    @cached_property
    def typical_strength(self) -> float:
        """The |k1l| of a main quadrupole, in 1/m: half of all the focusing is in stronger magnets."""
        strengths = np.sort(np.abs(self.k1l[self.magnets]))
        return float(strengths[np.searchsorted(np.cumsum(strengths), strengths.sum() / 2)])

    @cached_property
    def strength_scale(self) -> Floats:
        """What a change at each node is measured against: its |k1l| or, if larger, a main quadrupole's."""
        return np.maximum(np.abs(self.k1l), self.typical_strength)

    def nodes_named(self, names: Iterable[str]) -> Indices:
        """The node of each name, or -1 if the ring has none."""
        return np.array([self.node_of.get(name, -1) for name in np.asarray(names).tolist()], np.intp)

    def bodies(self, k1l: Floats) -> Floats:
        """(nodes, 2, 2, 3): each node's own map, from its entry to its exit, at these strengths."""
        return with_exit_face(magnet_matrices(k1l, self.length, self.angle), self.edge)


def ring_from_twiss(table: pd.DataFrame, direction: int = 1) -> Ring:
    """Build a ring from the nominal optics at the exit of each element. The last row is the ring's end."""
    table = table.assign(NAME=table["NAME"].str.upper(), KEYWORD=table["KEYWORD"].str.upper())
    has_gradient = table.filter(["K1L", "TRIM1", "TRIM2"]).any(axis=1)
    is_magnet = ((table["KEYWORD"] == "QUADRUPOLE") | has_gradient).to_numpy()
    is_bpm = table["KEYWORD"].isin(_MONITORS).to_numpy()
    if not is_bpm.any():
        is_bpm = table["NAME"].str.startswith("BP").to_numpy()
    is_stray = _strays(table)
    chosen = is_magnet | is_bpm | is_stray | table["NAME"].str.fullmatch(IP_PATTERN).to_numpy()
    chosen[-1] = True
    rows = np.flatnonzero(chosen)

    def of_magnets(column: str) -> Floats:
        return np.where(is_magnet, table.get(column, 0.0), 0.0)[rows]

    length, k1l = of_magnets("L"), of_magnets("K1L")
    angle = of_magnets("ANGLE") * (length > 0)
    # MAD-X lists the faces of a ring run backwards with the opposite sign.
    edge = angle / np.where(angle, length, 1) * np.tan(direction * of_magnets("E2"))
    bodies = with_exit_face(magnet_matrices(k1l, length, angle), edge)
    exit_to_exit = maps_between(table, np.r_[-1, rows[:-1]], rows)
    exit_to_exit[..., 2] -= bodies[..., 2]
    names = table["NAME"].iloc[rows]
    use = names.groupby(names).cumcount() + 1
    return Ring(
        names=names.where(use == 1, names + "[" + use.astype(str) + "]").to_numpy(str),
        s=table["S"].to_numpy(float)[rows],
        length=length,
        k1l=k1l,
        angle=angle,
        edge=edge,
        maps=np.linalg.solve(bodies[..., :2], exit_to_exit).astype(float),
        is_bpm=is_bpm[rows],
        strays=np.flatnonzero(is_stray[rows]),
        direction=direction,
        elements=table,
        rows=rows,
    )


def _strays(table: pd.DataFrame) -> Mask:
    """In each bending stretch between powered magnets, the idle thin multipole nearest its middle."""
    s, powered = table["S"].to_numpy(float), np.flatnonzero(table["K1L"])
    idle = (table["KEYWORD"] == "MULTIPOLE") & (table["K1L"] == 0) & ~table["NAME"].duplicated(keep=False)
    rows = np.flatnonzero(idle)
    rows = rows[(rows > powered[0]) & (rows < powered[-1])]
    stretch = np.searchsorted(powered, rows)
    before, after = powered[stretch - 1], powered[stretch]
    off_centre = np.abs((s[rows] - s[before]) / np.maximum(s[after] - s[before], 1e-9) - 0.5)
    bends = np.abs(maps_between(table, before, after)[:, 0, 1, 2]) > 1e-4
    order = np.argsort(off_centre, kind="stable")
    order = order[(bends & (off_centre < 0.3))[order]]
    chosen = np.zeros(len(table), bool)
    chosen[rows[order[np.unique(stretch[order], return_index=True)[1]]]] = True
    return chosen
