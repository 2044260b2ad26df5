"""Lengths and bending angles for a table that doesn't list them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from betatron.arrays import Floats
from betatron.optics.lattice.gradients import column, seen_gradients
from betatron.optics.lattice.table.bodies import TOUCHING, Bodies, gaps_before
from betatron.optics.lattice.table.frames import drifts, steps_of

# Below this k1l·l, the ten digits of a twiss table don't give a length to a part in a thousand.
_MEASURABLE = 2e-4
# A step's m₂₁ is this close to the quadrupole's own, relative to k1l, if nothing else in the step focuses.
_ALONE = 0.01
# In rad. Less than this can come from an orbit through a quadrupole.
_BENDING = 5e-3


def lengths_from_positions(table: pd.DataFrame) -> tuple[Floats, Floats, Floats]:
    """Of a table that lists every element, if its rows are at the exits, the centres or the entries."""
    s = column(table, "S")
    apart, sign = np.diff(s, prepend=0), (-1.0) ** np.arange(len(s))
    # Two neighbours' centres are half the sum of their lengths apart.
    lengths = apart, 2 * sign * np.cumsum(sign * apart), np.diff(s, append=s[-1])
    exits, centres, entries = (np.where(one > 10 * TOUCHING, one, 0.0) for one in lengths)
    return exits, centres, entries


def lengths_from_optics(table: pd.DataFrame) -> Floats:
    """Each quadrupole's length, for a table at the exits that ends at the ring's end. Other rows get none.

    The step from the previous row is a drift and then the magnet, so its m₁₁ is the magnet's cos √(k1l·l).
    The vertical plane is used because unlisted sector dipoles are drifts in it. Quadrupoles that are too
    weak, or share their step with other focusing, take the length of the others of their type.
    """
    k1l, step = seen_gradients(table).k1l, steps_of(table)[:, 2:4, 2:4]
    thick = (table["KEYWORD"] != "MULTIPOLE").to_numpy() & (np.abs(k1l) > 1e-5)
    phase = np.arccos(step[:, 0, 0] + 0j)
    found = np.where(thick, -(phase**2).real / np.where(thick, k1l, 1), np.nan).clip(min=0)
    # A magnet can't be longer than the distance from the previous row, which is exact when they touch.
    found = np.minimum(found, np.diff(table["S"], prepend=0))
    alone = np.abs(step[:, 1, 0] - k1l * np.sinc(phase / np.pi).real) < _ALONE * np.abs(k1l)
    sure = pd.Series(found).where(alone & (np.abs(k1l) * found > _MEASURABLE))
    types = table["NAME"].str.replace(r"\..*|\d", "", regex=True).to_numpy()
    usual = (
        sure.groupby(types).transform("median").fillna(pd.Series(found).groupby(types).transform("median"))
    )
    return (
        sure.fillna(usual.where(thick | (table["KEYWORD"] == "QUADRUPOLE").to_numpy())).fillna(0).to_numpy()
    )


def angles_from_optics(table: pd.DataFrame) -> Floats:
    """Of the bends with a gradient, for such a table with lengths. Other rows get none.

    A body's horizontal m₁₂ is l·sin φ/φ, with φ² = k1l·l + θ², whatever its faces. θ has the sign of
    the dispersion that it generates.
    """
    bodies = Bodies.of(table, 1).untilted()
    gaps = gaps_before(table, bodies.length)
    steps = steps_of(table) @ drifts(-gaps)
    named = table["KEYWORD"].str.contains("BEND").to_numpy(bool)
    bends = (bodies.k1l != 0) & (bodies.length > 0)
    bends &= named | ((gaps < TOUCHING) & (np.abs(steps[:, 1, 4]) > _BENDING))
    own, square = bodies[bends], np.zeros(bends.sum())
    for _ in range(12):  # Each round gains about a digit.
        reach = replace(own, angle=np.sqrt(square)).maps()[:, 0, 1]
        square = (square + 6 * (reach - steps[bends, 0, 1]) / own.length).clip(0, np.pi**2)
    angles = np.zeros(len(table))
    angles[bends] = np.copysign(np.sqrt(square), steps[bends, 0, 4])
    return angles
