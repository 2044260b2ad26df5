"""A ring reduced to what gradient errors can change: its magnets, and fixed maps between them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betatron.arrays import Floats, Indices, Mask
from betatron.errors import InputError
from betatron.optics.lattice.gradients import column, seen_gradients, turned
from betatron.optics.lattice.table.bodies import magnets_at
from betatron.optics.lattice.table.frames import frames_before, frames_of, inverse, is_coupled, lenses
from betatron.optics.linear.columns import twiss_columns
from betatron.optics.linear.maps import whole_magnets
from betatron.optics.linear.resonances import closest_approach
from betatron.optics.linear.strengths import Strengths
from betatron.optics.linear.twiss import Optics, twiss

if TYPE_CHECKING:
    from tfs import TfsDataFrame

TWISS_COLUMNS = (
    "NAME", "KEYWORD", "S", "L", "BETX", "ALFX", "MUX", "BETY", "ALFY", "MUY", "DX", "DPX", "K1L",
)  # fmt: skip
IP_PATTERN = r"IP\d+"
# Starts the columns of the errors that a lattice's files assign, as in ERROR_K1L and ERROR_DX.
OWN_ERROR = "ERROR_"
# A column that a table gets if its optics show field errors that it doesn't list.
UNLISTED_ERRORS = "HAS_UNLISTED_ERRORS"
_MONITORS = ("MONITOR", "HMONITOR", "VMONITOR")


@dataclass(frozen=True, eq=False, repr=False)
class Ring:
    """One beam's linear lattice, as nodes: its magnets, BPMs and IPs in order, then the ring's end.

    >>> ring = Ring.load("collider")
    >>> ring.twiss(errors={"MQ.20R5.B1": 0.01}).loc["IP1", "BETX"]  # doctest: +SKIP

    Attributes:
        names: of the nodes, in upper case. A name's later uses are numbered: QF, QF[2].
        s: position of each node's exit, in m.
        length: of each magnet, in m; zero for thin lenses and other nodes.
        k1l: integrated gradient as the beam sees it, in 1/m: the twiss table's K1L, turned by its TILT.
        tilt: of each magnet about the beam, in rad.
        k1sl: the design's skew gradient, likewise. Zero unless `is_coupled`.
        angle: a combined-function magnet's horizontal bending angle, in rad. Zero for other nodes.
        edge: (nodes, 2): the lens that is such a magnet's exit face, as Δx'/x and Δy'/y in 1/m.
        dispersion_factor: the model's dispersion over that by δ = Δp/p. MAD-X's is by pt, so it has 1/β.
        coupled_maps: (nodes, 4, 5): from the previous node's exit to this node's entry. The last column is
            the dispersion generated on the way.
        is_coupled: whether the design couples the planes.
        is_modelled: false in a region where a fit found that the machine had other optics than the model.
        b2_nodes: idle thin multipoles amid the dipoles, where a gradient can stand in for the dipoles' b2.
        direction: MAD-X's `bv`. See `polarity` for the sign of a magnet's `k1*l`.
        elements, rows: the twiss table that the ring came from, and each node's row in it.
    """

    names: NDArray[np.str_]
    s: Floats
    length: Floats
    k1l: Floats
    tilt: Floats
    k1sl: Floats
    angle: Floats
    edge: Floats
    dispersion_factor: float
    coupled_maps: Floats
    is_coupled: bool
    is_bpm: Mask
    is_modelled: Mask
    b2_nodes: Indices
    direction: int
    elements: pd.DataFrame
    rows: Indices

    @classmethod
    def load(cls, model: Any, beam: int = 1) -> "Ring":
        """From a twiss file, an omc3 model folder, a lattice, or a twiss table of tfs, cpymad or xtrack.

        `beam` chooses one of a model that has two.
        """
        from betatron.optics.lattice.loading import load_rings

        rings = load_rings(model)
        if beam not in range(1, len(rings) + 1):
            raise InputError(f"there is no beam {beam}: this model has {len(rings)}, counted from 1")
        return rings[beam - 1]

    def twiss(
        self, errors: Mapping[str, float] | None = None, rolls: Mapping[str, float] | None = None
    ) -> "TfsDataFrame":
        """The optics at the exit of every element, by NAME, with MAD-X's columns and the headers Q1 and Q2.

        `errors` are relative gradient errors, and `rolls` MAD-X's `dpsi` in rad, by magnet. The tunes are not
        matched again. With coupling, there are also the columns of f1001 and f1010, and the header CMINUS.
        """
        from tfs import TfsDataFrame  # It takes a fifth of a second to import.

        optics = self._at_every_element(self._with_relative(errors, rolls))
        headers = {"Q1": float(optics.tunes[0]), "Q2": float(optics.tunes[1])}
        headers |= {"LENGTH": float(self.s[-1]), "BV_FLAG": self.direction}
        if optics.is_coupled:
            headers["CMINUS"] = abs(closest_approach(optics, self._every_element.s))
        return TfsDataFrame(
            self._fixed_columns | self._columns(optics), index=self.element_names, headers=headers
        )

    def with_errors(
        self, errors: Mapping[str, float] | None = None, rolls: Mapping[str, float] | None = None
    ) -> "Ring":
        """The ring whose magnets have these relative gradient errors and rolls."""
        return self.with_strengths(self._with_relative(errors, rolls))

    def with_strengths(self, strengths: Strengths) -> "Ring":
        """The ring whose design has these strengths at this one's nodes."""
        return ring_from_twiss(
            self.elements.assign(**self._columns(self._at_every_element(strengths))), self.direction
        )

    def with_bpms(self, names: Collection[str]) -> "Ring":
        """The ring in which these elements are BPMs too, whatever the table calls them."""
        others = [name for name in names if name not in self.node_of]
        rows = self.element_names.get_indexer(pd.Index(others))
        if not (rows >= 0).any():
            return self
        keywords = self.elements["KEYWORD"].to_numpy(object, copy=True)
        unmarked = self.rows[self.bpms][~np.isin(keywords[self.rows[self.bpms]], _MONITORS)]
        keywords[np.r_[rows[rows >= 0], unmarked]] = "MONITOR"
        return ring_from_twiss(self.elements.assign(KEYWORD=keywords), self.direction)

    def with_nodes(self, names: Collection[str]) -> "Ring":
        """The ring in which these elements are nodes too, so that an exciter can stand there."""
        added = self.element_names.isin([name for name in names if name not in self.node_of])
        if not added.any():
            return self
        return ring_from_twiss(
            self.elements.assign(IS_NODE=added | self.elements.get("IS_NODE", False)), self.direction
        )

    def __repr__(self) -> str:
        tunes = "{:.4f}, {:.4f}".format(*self.elements[["MUX", "MUY"]].iloc[-1])
        parts = f"{len(self.magnet_names)} magnets, {len(self.bpms)} BPMs"
        return f"<Ring of {self.s[-1]:.6g} m: {parts}, tunes {tunes}>"

    @cached_property
    def maps(self) -> Floats:
        """(nodes, 2, 2, 3): each plane's part of the `coupled_maps`. An uncoupled design has no more."""
        return np.stack([self.coupled_maps[:, :2, [0, 1, 4]], self.coupled_maps[:, 2:, 2:]], axis=1).copy("C")

    @cached_property
    def magnet_names(self) -> list[str]:
        """Of the powered quadrupoles, in order. The slices of a thin model count as one magnet."""
        return list(dict.fromkeys(map(whole_magnet, self.names[self.magnets].tolist())))

    @cached_property
    def bpm_names(self) -> list[str]:
        return self.names[self.bpms].tolist()

    @cached_property
    def element_names(self) -> pd.Index:
        """Of every row of `elements`, numbered as the nodes' are."""
        return pd.Index(numbered(self.elements["NAME"]), name="NAME")

    @cached_property
    def magnets(self) -> Indices:
        """The nodes that are powered quadrupoles."""
        return np.flatnonzero(self.k1l)

    @cached_property
    def polarity(self) -> Floats:
        """At each node, d(k1l) / d(the sequence's `k1*l`): `direction` times cos(2·tilt).

        That is ±1 for an upright magnet, and 0 for one that is tilted by 45°.
        """
        return turned(Strengths.upright(np.full(len(self.s), float(self.direction))), self.tilt).k1l

    @cached_property
    def is_skew(self) -> Mask:
        """Whether each node is a skew quadrupole, by its gradient or, if it is switched off, by its tilt."""
        seen = seen_gradients(self.elements.iloc[self.rows])
        powered = (seen.k1l != 0) | (seen.skew != 0)
        return np.where(powered, np.abs(seen.skew) > np.abs(seen.k1l), np.abs(self.polarity) < 0.5**0.5)

    @cached_property
    def bpms(self) -> Indices:
        return np.flatnonzero(self.is_bpm)

    @cached_property
    def modelled_bpms(self) -> Indices:
        """Those at which the beating is counted and corrected."""
        return np.flatnonzero(self.is_bpm & self.is_modelled)

    @cached_property
    def ips(self) -> Indices:
        return np.flatnonzero(pd.Series(self.names).str.fullmatch(IP_PATTERN))

    @cached_property
    def node_of(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(self.names.tolist())}

    @property
    def has_unlisted_errors(self) -> bool:
        """Whether the table seems to come from a lattice with field errors, which it doesn't give."""
        return UNLISTED_ERRORS in self.elements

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

    def in_sequence(self, seen: Strengths) -> Strengths:
        """The `k1*l` and `k1s*l`, or the field errors, that give the beam these gradients at the nodes."""
        return turned(Strengths(self.direction * seen.k1l, self.direction * seen.skew), -self.tilt)

    def bodies(self, k1l: Floats) -> Floats:
        """(nodes, 2, 2, 3): each node's own map, from its entry to its exit, at these strengths."""
        return whole_magnets(k1l, self.length, self.angle, self.edge, self.dispersion_factor)

    def _with_relative(
        self, errors: Mapping[str, float] | None, rolls: Mapping[str, float] | None
    ) -> Strengths:
        factor = 1 + self._at_nodes(errors)
        if rolls is None and not self.is_coupled:
            return Strengths(factor * self.k1l)
        return Strengths(factor * self.k1l, factor * self.k1sl).rolled(self._at_nodes(rolls))

    def _at_nodes(self, by_magnet: Mapping[str, float] | None) -> Floats:
        values = np.zeros(len(self.s))
        for name, value in ({} if by_magnet is None else by_magnet).items():
            if (nodes := self._nodes_of_magnet.get(name.upper())) is None:
                raise InputError(f"{name} is no powered magnet of this ring")
            for node in nodes:
                values[node] += value
        return values

    @cached_property
    def _nodes_of_magnet(self) -> dict[str, list[int]]:
        """By the name of a magnet, and of each of its slices."""
        found: dict[str, list[int]] = {}
        powered = np.flatnonzero(np.hypot(self.k1l, self.k1sl))
        for node, name in zip(powered.tolist(), self.names[powered].tolist(), strict=True):
            for key in {name, whole_magnet(name)}:
                found.setdefault(key, []).append(node)
        return found

    @cached_property
    def _every_element(self) -> "Ring":
        return ring_from_twiss(self.elements, self.direction, every_element=True)

    @cached_property
    def _fixed_columns(self) -> dict[str, Any]:
        names = ("KEYWORD", "S", "L", "ANGLE", "E1", "E2", "TILT", "KSI", "K2L")
        return {name: self.elements[name].array for name in names if name in self.elements}

    def _at_every_element(self, strengths: Strengths) -> Optics:
        given = strengths.stacked.reshape(-1, len(self.s))
        spread = np.zeros((len(given), len(self.elements)))
        spread[:, self.rows] = given
        if (optics := twiss(self._every_element, spread.ravel())) is None:
            raise InputError("with these strengths the ring has no stable optics")
        return optics

    def _columns(self, optics: Optics) -> dict[str, Floats]:
        """Those of `elements` that depend on the strengths. Gradients are in each magnet's own frame."""
        listed = turned(optics.strengths, -column(self.elements, "TILT"))
        return (
            twiss_columns(optics) | {"K1L": listed.k1l} | ({"K1SL": listed.skew} if optics.is_coupled else {})
        )


def ring_from_twiss(table: pd.DataFrame, direction: int = 1, every_element: bool = False) -> Ring:
    """Build a ring from the nominal optics at the exit of each element. The last row is the ring's end.

    With `every_element`, each row is a node.
    """
    table = table.assign(NAME=table["NAME"].str.upper(), KEYWORD=table["KEYWORD"].str.upper())
    has_gradient = table.filter(["K1L", "K1SL", "TRIM1", "TRIM2"]).any(axis=1)
    is_magnet = ((table["KEYWORD"] == "QUADRUPOLE") | has_gradient).to_numpy()
    is_bpm = table["KEYWORD"].isin(_MONITORS).to_numpy()
    if not is_bpm.any():
        is_bpm = table["NAME"].str.startswith("BP").to_numpy()
    frames, coupled = frames_of(table), is_coupled(table)
    is_b2_node = _b2_rows(table, frames)
    chosen = is_magnet | is_bpm | is_b2_node | table["NAME"].str.fullmatch(IP_PATTERN).to_numpy()
    chosen |= np.asarray(table.get("IS_NODE", False))
    # A sextupole focuses a beam that is off momentum.
    chosen |= column(table, "K2L") != 0
    chosen[-1] = True
    rows = np.flatnonzero(chosen | every_element)
    bodies, edge, dispersion_factor = magnets_at(table, rows, direction, is_magnet[rows])
    bodies = replace(bodies, k1sl=bodies.k1sl * coupled)
    exit_to_exit = frames[rows] @ inverse(frames_before(frames[rows], table))
    maps = inverse(lenses(edge) @ bodies.maps(1.0, dispersion_factor)) @ exit_to_exit
    return Ring(
        names=numbered(table["NAME"]).iloc[rows].to_numpy(str),
        s=table["S"].to_numpy(float)[rows],
        length=bodies.length,
        k1l=bodies.k1l,
        tilt=column(table, "TILT")[rows],
        k1sl=bodies.k1sl,
        angle=bodies.angle,
        edge=edge,
        dispersion_factor=dispersion_factor,
        coupled_maps=np.ascontiguousarray(maps[:, :4]),
        is_coupled=coupled,
        is_bpm=is_bpm[rows],
        is_modelled=np.ones(len(rows), bool),
        b2_nodes=np.flatnonzero(is_b2_node[rows]),
        direction=direction,
        elements=table,
        rows=rows,
    )


def whole_magnet(name: str) -> str:
    """The name of the magnet that a slice such as MQ.12R1.B1..3 was cut from."""
    return re.sub(r"\.\.[^[]*", "", name) if ".." in name else name


def numbered(names: pd.Series) -> pd.Series:
    """With a name's later uses numbered, as MAD-X does: QF, QF[2]."""
    use = names.groupby(names).cumcount() + 1
    return names.where(use == 1, names.astype(str) + "[" + use.astype(str) + "]")


def _b2_rows(table: pd.DataFrame, frames: Floats) -> Mask:
    """In each bending stretch between powered magnets, the idle thin multipole nearest its middle."""
    s, powered = table["S"].to_numpy(float), np.flatnonzero(table["K1L"])
    idle = (table["KEYWORD"] == "MULTIPOLE") & ~table.filter(["K1L", "K1SL", "TILT"]).any(axis=1)
    rows = np.flatnonzero(idle & ~table["NAME"].duplicated(keep=False))
    rows = rows[(rows > powered[0]) & (rows < powered[-1])]
    stretch = np.searchsorted(powered, rows)
    before, after = powered[stretch - 1], powered[stretch]
    off_centre = np.abs((s[rows] - s[before]) / np.maximum(s[after] - s[before], 1e-9) - 0.5)
    bends = np.abs((frames[after] @ inverse(frames[before]))[:, 1, 4]) > 1e-4
    order = np.argsort(off_centre, kind="stable")
    order = order[(bends & (off_centre < 0.3))[order]]
    chosen = np.zeros(len(table), bool)
    chosen[rows[order[np.unique(stretch[order], return_index=True)[1]]]] = True
    return chosen
