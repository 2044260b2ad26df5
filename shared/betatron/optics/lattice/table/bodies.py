"""The transfer maps that the strengths, lengths and tilts of a twiss table imply, as in `frames`."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices, Mask
from betatron.optics.lattice.gradients import column, turned
from betatron.optics.lattice.table.frames import POSITIONS, SLOPES, drifts, identities, steps_of
from betatron.optics.linear.coupled import coupled_magnets
from betatron.optics.linear.strengths import Strengths

# Elements this close, in m, have nothing between them. The LHC's S is given to 1e-5.
TOUCHING = 1e-4
# A face focuses by tan(e)/ρ, and none is turned by more than 56°.
_STEEPEST_FACE = 1.5


@dataclass(frozen=True)
class Bodies:
    """Some rows' elements without their faces. Each field is the column of its name, or L for `length`.

    A thin multipole has no `angle` here. `faces` is (rows, 2): the horizontal kick per metre of offset that
    E1 and E2 give, tan(e)/ρ.
    """

    k1l: Floats
    k1sl: Floats
    length: Floats
    angle: Floats
    tilt: Floats
    ksi: Floats
    faces: Floats

    @classmethod
    def of(cls, table: pd.DataFrame, direction: int) -> Self:
        length = column(table, "L")
        angle = column(table, "ANGLE") * (length > 0)
        # MAD-X lists the faces of a ring run backwards with the opposite sign.
        slopes = np.tan(direction * np.stack([column(table, "E1"), column(table, "E2")], axis=-1))
        faces = (angle / np.where(length, length, np.inf))[:, None] * slopes
        k1l, k1sl, tilt, ksi = (column(table, name) for name in ("K1L", "K1SL", "TILT", "KSI"))
        return cls(k1l, k1sl, length, angle, tilt, ksi, faces)

    def __getitem__(self, rows: Indices | Mask) -> Self:
        return type(self)(*(getattr(self, one.name)[rows] for one in fields(self)))

    @property
    def focuses(self) -> Mask:
        """Whether each is more than a drift."""
        return np.any([self.k1l, self.k1sl, self.angle, self.ksi], axis=0)

    def untilted(self) -> Self:
        """With the gradients that the beam sees. Of a bend that isn't horizontal, only they are left."""
        seen = turned(Strengths(self.k1l, self.k1sl), self.tilt)
        side = np.where(np.abs(np.sin(self.tilt)) < 1e-2, np.sign(np.cos(self.tilt)), 0.0)
        return replace(self, k1l=seen.k1l, k1sl=seen.skew, angle=side * self.angle, tilt=0 * self.tilt)

    def maps(self, share: float = 1.0, dispersion_factor: float = 1.0) -> Floats:
        """Through this `share` of each one's length. See `Ring` for the `dispersion_factor`."""
        maps, length = identities(len(self.length)), share * self.length
        maps[:, :4] = coupled_magnets(share * self.k1l, share * self.k1sl, length, share * self.angle)
        maps[:, :4, 4] *= dispersion_factor
        if (tilted := self.tilt != 0).any():
            maps[tilted] = _rotations(-self.tilt[tilted]) @ maps[tilted] @ _rotations(self.tilt[tilted])
        if (solenoids := (self.ksi != 0) & (length > 0)).any():
            maps[solenoids] = _solenoids(share * self.ksi[solenoids] / 2, length[solenoids])
        return maps


def magnets_at(
    table: pd.DataFrame, rows: Indices, direction: int, is_magnet: Mask
) -> tuple[Bodies, Floats, float]:
    """The `untilted` bodies of these rows, their exit faces, and the table's dispersion factor.

    A row that isn't to be a magnet gets an empty body.
    """
    listed = replace(Bodies.of(table, direction), ksi=np.zeros(len(table)))[rows]
    listed = replace(listed, length=listed.length * is_magnet, angle=listed.angle * is_magnet)
    bodies, is_bend = listed.untilted(), thick_bends(table)[rows] & is_magnet
    if not is_bend.any():
        return bodies, np.zeros((len(rows), 2)), 1.0
    steps, gaps = steps_of(table)[rows], gaps_before(table, column(table, "L"))[rows]
    return bodies, faces_seen(bodies, steps, gaps, is_bend)[1], dispersion_factor_seen(listed, steps)


def faces_seen(bodies: Bodies, steps: Floats, gaps: Floats, is_bend: Mask) -> Floats:
    """(2, rows, 2): the lenses at the bends' entries and exits, in each plane, fringe fields included.

    `steps` lead to the rows through drifts of these `gaps`. Without the drift, a step is lens·body·lens: the
    entry's lens adds to m₁₁ its strength times m₁₂, and the exit's adds the same to m₂₂. If m₁₂ isn't the
    body's, the gap is no drift, and only E1 and E2 can tell.
    """
    faces = np.zeros((2, len(steps), 2))
    bends = bodies[is_bend]
    seen, body = steps[is_bend] @ drifts(-gaps[is_bend]), bends.maps()
    reach, length = body[:, POSITIONS, SLOPES], bends.length[:, None]
    as_body = np.abs(seen[:, POSITIONS, SLOPES] - reach) < 1e-3 * length
    usable = (as_body | (gaps[is_bend, None] < TOUCHING)) & (np.abs(reach) > 1e-2 * length)
    # The bending shows in the dispersion, also where the table has no ANGLE.
    bending = np.maximum(np.abs(bends.angle), np.hypot(*seen[:, SLOPES, 4].T))
    limit = _STEEPEST_FACE * bending[:, None] / length
    for face, rows in enumerate((POSITIONS, SLOPES)):
        found = (seen - body)[:, rows, rows] / np.where(usable, reach, np.inf)
        faces[face, is_bend] = np.where(usable, found.clip(-limit, limit), bends.faces[:, [face]] * [1, -1])
    return faces


def dispersion_factor_seen(bodies: Bodies, steps: Floats) -> float:
    """The dispersion that the bends generate in the table, over what they would by δ."""
    bends = bodies.angle != 0
    return typical_ratio(steps[bends][:, POSITIONS, 4], bodies[bends].maps()[:, POSITIONS, 4])


def typical_ratio(seen: Floats, expected: Floats) -> float:
    """The median of what each row of `expected` must be multiplied by, or 1 if none is large enough."""
    size = np.sum(expected**2, axis=1)
    telling = size > max(1e-12, 1e-4 * size.max(initial=0))
    return (
        float(np.median(np.sum(seen * expected, axis=1)[telling] / size[telling])) if telling.any() else 1.0
    )


def gaps_before(table: pd.DataFrame, length: Floats) -> Floats:
    """From the previous row to the entry of each, for a table at the exits."""
    return np.diff(column(table, "S"), prepend=0) - length


def thick_bends(table: pd.DataFrame) -> Mask:
    """The rows that have faces: those with an ANGLE, and bends with a gradient whose ANGLE isn't given."""
    named = table["KEYWORD"].str.contains("BEND").to_numpy(bool) & (column(table, "K1L") != 0)
    return (named | (column(table, "ANGLE") != 0)) & (column(table, "L") > 0)


def unknown_dipoles(table: pd.DataFrame) -> Mask:
    """The rows that are called bends, but lack the ANGLE or the L that would give their maps."""
    return table["KEYWORD"].str.contains("BEND").to_numpy(bool) & ~thick_bends(table)


def _rotations(angle: Floats) -> Floats:
    """Into axes that are turned about the beam by this angle."""
    maps, cos, sin = identities(len(angle)), np.cos(angle)[:, None], np.sin(angle)[:, None]
    maps[:, range(4), range(4)], maps[:, [0, 1], [2, 3]], maps[:, [2, 3], [0, 1]] = cos, sin, -sin
    return maps


def _solenoids(angle: Floats, length: Floats) -> Floats:
    """A solenoid turns the motion by θ = ks·l/2, and focuses both planes by a phase of θ."""
    maps = drifts(length * np.sinc(angle / np.pi))
    maps[:, range(4), range(4)] = np.cos(angle)[:, None]
    maps[:, SLOPES, POSITIONS] = (-angle * np.sin(angle) / length)[:, None]
    return _rotations(angle) @ maps
