"""A ring reduced to what gradient errors can change: its quadrupoles, and fixed maps between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betatron.errors import InputError

Floats = NDArray[np.float64]

TWISS_COLUMNS = (
    "NAME", "KEYWORD", "S", "L", "BETX", "ALFX", "MUX", "BETY", "ALFY", "MUY", "DX", "DPX", "K1L",
)  # fmt: skip
_MONITORS = ("MONITOR", "HMONITOR", "VMONITOR")


@dataclass(frozen=True)
class Ring:
    """One beam's linear lattice, as nodes: its quadrupoles, BPMs and IPs in order, then the ring's end.

    Attributes:
        names: of the nodes, in upper case.
        s: position of each node's exit, in m.
        length: of each quadrupole, in m; zero for thin lenses and other nodes.
        k1l: integrated gradient as the beam sees it (the twiss table's sign), in 1/m.
        maps: (nodes, 2, 2, 3). For each plane, the map from the previous node's exit to this node's
            entry; the third column is the dispersion generated on the way.
        direction: MAD-X's `bv`. A magnet's `k1*l` is `direction * k1l`.
    """

    names: NDArray[np.str_]
    s: Floats
    length: Floats
    k1l: Floats
    maps: Floats
    is_bpm: NDArray[np.bool_]
    direction: int

    @cached_property
    def magnets(self) -> NDArray[np.intp]:
        """The nodes that are powered quadrupoles."""
        return np.flatnonzero(self.k1l)

    @cached_property
    def bpms(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.is_bpm)

    @cached_property
    def node_of(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(self.names.tolist())}


def ring_from_twiss(table: pd.DataFrame, direction: int = 1) -> Ring:
    """Build a ring from the nominal optics at the exit of every element, starting at the ring's start."""
    names = table["NAME"].str.upper()
    keyword = table["KEYWORD"].str.upper()
    is_quadrupole = ((keyword == "QUADRUPOLE") | (table["K1L"] != 0)).to_numpy()
    is_bpm = keyword.isin(_MONITORS).to_numpy()
    if not table["K1L"].any():
        raise InputError("the table has no quadrupoles: use the twiss of all elements (twiss_elements.dat)")
    chosen = is_quadrupole | is_bpm | names.str.fullmatch(r"IP\d").to_numpy()
    chosen[-1] = True
    rows = np.flatnonzero(chosen)
    previous = np.r_[0, rows[:-1]]

    length = np.where(is_quadrupole, table["L"], 0.0)[rows]
    k1l = table["K1L"].to_numpy(float)[rows]
    maps = np.zeros((len(rows), 2, 2, 3))
    for plane, (letter, sign) in enumerate((("X", 1), ("Y", -1))):
        beta, alpha, phase = (table[column + letter].to_numpy(float) for column in ("BET", "ALF", "MU"))
        exit_to_exit = _map_between(beta, alpha, phase, previous, rows)
        # A magnet run backwards (negative length and strength) is its own inverse.
        undo_magnet = quadrupole_matrices(-sign * k1l, -length)
        maps[:, plane, :, :2] = undo_magnet @ exit_to_exit
        if plane == 0:
            dispersion = table[["DX", "DPX"]].to_numpy(float)[:, :, None]
            generated = dispersion[rows] - exit_to_exit @ dispersion[previous]
            maps[:, plane, :, 2:] = undo_magnet @ generated
    return Ring(
        names=names.to_numpy(str)[rows],
        s=table["S"].to_numpy(float)[rows],
        length=length,
        k1l=k1l,
        maps=maps,
        is_bpm=is_bpm[rows],
        direction=direction,
    )


def quadrupole_matrices(k1l: Floats, length: Floats) -> Floats:
    """(n, 2, 2) matrices of thick or thin quadrupoles; positive `k1l` (1/m) focuses."""
    angle = np.sqrt(k1l * length + 0j)
    cosine, sinc = np.cos(angle).real, np.sinc(angle / np.pi).real
    return np.stack([cosine, length * sinc, -k1l * sinc, cosine], axis=-1).reshape(-1, 2, 2)


def _map_between(
    beta: Floats, alpha: Floats, phase: Floats, start: NDArray[np.intp], end: NDArray[np.intp]
) -> Floats:
    advance = 2 * np.pi * (phase[end] - phase[start])
    cos, sin = np.cos(advance), np.sin(advance)
    ratio, mean = np.sqrt(beta[end] / beta[start]), np.sqrt(beta[end] * beta[start])
    a0, a1 = alpha[start], alpha[end]
    terms = [
        ratio * (cos + a0 * sin),
        mean * sin,
        ((a0 - a1) * cos - (1 + a0 * a1) * sin) / mean,
        (cos - a1 * sin) / ratio,
    ]
    return np.stack(terms, axis=-1).reshape(-1, 2, 2)
