"""Bringing a table of the optics at the elements' centres or entries to their exits."""

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.optics.lattice.gradients import column
from betatron.optics.lattice.table.bodies import TOUCHING, Bodies, thick_bends, typical_ratio, unknown_dipoles
from betatron.optics.lattice.table.frames import (
    POSITIONS,
    SLOPES,
    drifts,
    frames_of,
    inverse,
    lenses,
    with_frames,
)


def from_centres(table: pd.DataFrame, direction: int) -> pd.DataFrame:
    """As `twiss, centre` lists them: a bend after its entry face, and a thin element after its kick.

    Between the halves of two neighbours lie an exit face, a drift and an entry face. With the drift's length
    g, the first adds g times its strength to m₁₁. Bends that touch share the sum of the two.
    """
    table = _with_points(table)
    bodies, frames = Bodies.of(table, direction), frames_of(table)
    thick, is_bend = bodies.length > 0, thick_bends(table)
    gaps = np.diff(column(table, "S")) - (bodies.length[1:] + bodies.length[:-1]) / 2

    def halves(dispersion_factor: float) -> tuple[Floats, Floats]:
        """The frames at the exits, without the faces, and the maps from there into the next bodies."""
        second = np.where(thick[:, None, None], bodies.maps(0.5, dispersion_factor), np.eye(5))
        first = np.where(thick[:, None, None], second, bodies.maps())
        return second @ frames, (inverse(first) @ frames)[1:] @ inverse(second @ frames)[:-1]

    # With the right factor, no dispersion is generated between the halves.
    seen, left = (halves(factor)[1][:, :4, 4] for factor in (0.0, 1.0))
    exits, between = halves(typical_ratio(seen, seen - left))
    apart = gaps[:, None] > 10 * TOUCHING
    own = (between[:, POSITIONS, POSITIONS] - 1) / np.where(apart, gaps[:, None], np.inf)
    both = between[:, SLOPES, POSITIONS]
    faces = np.where(is_bend[1:, None], np.where(apart, own, both / 2), both)
    exits[:-1] = lenses(faces * is_bend[:-1, None]) @ exits[:-1]
    return with_frames(table, exits).assign(S=table["S"] + bodies.length / 2)


def from_entries(table: pd.DataFrame, direction: int) -> pd.DataFrame:
    """An exit is found from the next entry, unless something that isn't listed may lie between."""
    table = _with_points(table)
    bodies, frames = Bodies.of(table, direction), frames_of(table)
    gaps = np.diff(column(table, "S")) - bodies.length[:-1]
    exits = bodies.maps() @ frames
    backwards = np.flatnonzero((np.abs(gaps) < TOUCHING) | thick_bends(table)[:-1])
    exits[backwards] = drifts(-gaps[backwards]) @ frames[backwards + 1]
    return with_frames(table, exits).assign(S=table["S"] + bodies.length)


def _with_points(table: pd.DataFrame) -> pd.DataFrame:
    """Without the lengths of the rows that stay where they are.

    A measurement was analysed with the table's own optics at its BPMs. A dipole with no ANGLE has no map.
    """
    stays = table["KEYWORD"].str.contains("MONITOR|INSTRUMENT").to_numpy(bool) | unknown_dipoles(table)
    return table.assign(L=np.where(stays, 0.0, table["L"]))
