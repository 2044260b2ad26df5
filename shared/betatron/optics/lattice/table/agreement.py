"""The check that a table's optics agree with its strengths, lengths and tilts, across every row.

The optics give the map from each row to the next. The columns give it too: a drift, then the element. In
normalised coordinates, the size of their difference is about the beta-beating that it would cause. A gradient
of K there has the size K·√(βx² + βy²), which is what the limits below are shares of.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices, Mask
from betatron.optics.lattice.gradients import column
from betatron.optics.lattice.table.bodies import (
    TOUCHING,
    Bodies,
    dispersion_factor_seen,
    faces_seen,
    gaps_before,
    thick_bends,
    unknown_dipoles,
)
from betatron.optics.lattice.table.frames import (
    R_COLUMNS,
    SLOPES,
    drifts,
    frames_before,
    frames_of,
    inverse,
    lenses,
)

# Of a magnet's gradient or, if larger, a main quadrupole's. A table lists no field errors or feed-down.
_UNLISTED_GRADIENT = 0.05
# In m. A bend with a sextupole component, as in the CERN PS, gains K2L times the orbit.
_LARGEST_ORBIT = 0.1
# Relative, in most magnets alike. A table off momentum has less.
_COMMON_ERROR = 0.01
# How close, relative to its size, a gradient must be to the negative of the listed one to be called that.
_OPPOSITE = 0.3
# Six digits of the optics leave this much.
_ROUNDING = 2e-3
# Lengths that were found from the optics leave less than this.
_CLEARLY_UNLISTED = 4e-3
# In most magnets, field errors of this size add up to beating that a measurement can see.
_FAINTLY_UNLISTED = 1e-4
# Of a main quadrupole's gradient: how far a gap before a magnet may be from a drift.
_UNLISTED_IN_GAP = 0.01
# In rad. Less than this can come from an orbit through the quadrupoles.
_BENDING = 2e-3
# Bends of angle θ and length l focus by θ²/l, and those in a gap fill at least a tenth of it.
_SHORTEST_BEND = 0.1
# How far the faces of unlisted bends may lower a gap's vertical m₁₁. Any more could be a missing cell.
_UNLISTED_FACES = 0.5

_LENSES = "QUADRUPOLE|MULTIPOLE|SOLENOID"
# Any other kind of element, such as a MATRIX or a DIPEDGE, has strengths that no column gives.
_KNOWN = (
    "DRIFT|MARKER|MONITOR|INSTRUMENT|PLACEHOLDER|COLLIMATOR|KICKER|RFCAVITY|BEND|QUADRUPOLE|SEXTUPOLE|OCTUPOLE"
    "|^MULTIPOLE|^$"
)


@dataclass(frozen=True)
class Disagreement:
    """How badly a table at the exits disagrees with itself.

    Attributes:
        overall: the sum of the rows' relative misfits, per magnet, to compare two readings of a table by.
        unlisted: whether it shows gradients within the limits that no column has, as field errors are.
        row: the first that is beyond its limit, or None.
        cause: in words, for that row.
    """

    overall: float
    unlisted: bool = False
    row: int | None = None
    cause: str = ""


class _Steps:
    """The maps across a table's rows, by its optics."""

    def __init__(self, table: pd.DataFrame, direction: int) -> None:
        bodies, keyword = Bodies.of(table, direction), table["KEYWORD"]
        self.is_lens = keyword.str.contains(_LENSES).to_numpy(bool) | (bodies.k1l != 0) | (bodies.k1sl != 0)
        # Whatever else there is counts as a part of the gap, where unlisted bends may be.
        self.bodies = replace(bodies, length=bodies.length * (bodies.focuses | self.is_lens))
        self.gaps, self.is_bend = gaps_before(table, self.bodies.length), thick_bends(table)
        dipoles = unknown_dipoles(table)
        self._named_bend = dipoles | np.roll(dipoles, 1)  # A part of one lies after a row at its centre.
        frames = frames_of(table)
        self._before, self._into_frame = frames_before(frames, table), inverse(frames)
        self._steps = frames @ inverse(self._before)
        self._dispersion_factor = dispersion_factor_seen(self.bodies, self._steps)

    def misfit(self, rows: Indices, k1l: float = 0.0, k1sl: float = 0.0) -> tuple[Floats, Floats]:
        """With these gradients added: the (rows, 16) normalised differences, and each gap's bending angle."""
        bodies, steps, gaps = self.bodies[rows], self._steps[rows], self.gaps[rows]
        bodies = replace(bodies, k1l=bodies.k1l + k1l, k1sl=bodies.k1sl + k1sl)
        entry, exit_ = map(lenses, faces_seen(bodies, steps, gaps, self.is_bend[rows]))
        elements = exit_ @ bodies.maps(1.0, self._dispersion_factor) @ entry
        excess = inverse(elements) @ steps - drifts(gaps)
        bending = np.hypot(*excess[:, SLOPES, 4].T)
        left, right = (self._into_frame[rows] @ elements)[:, :4, :4], self._before[rows, :4, :4]
        as_drift, as_bends = (
            (left @ part @ right).reshape(-1, 16)
            for part in (
                excess[:, :4, :4],
                _beyond_bends(excess[:, :4, :4], gaps, bending, self._named_bend[rows]),
            )
        )
        return np.where((_size(as_bends) < _size(as_drift))[:, None], as_bends, as_drift), bending

    def gradients_seen(self, rows: Indices, misfit: Floats) -> tuple[Floats, Floats]:
        """The (rows, 2) changes of K1L and K1SL that best explain a `misfit`, and the part that they do."""
        step = 1e-6
        slopes = np.stack([misfit - self.misfit(rows, *change)[0] for change in step * np.eye(2)], -1) / step
        changes = np.linalg.pinv(slopes, rcond=1e-6) @ misfit[..., None]
        return changes[..., 0], (slopes @ changes)[..., 0]


def disagreement(table: pd.DataFrame, direction: int) -> Disagreement:
    steps = _Steps(table, direction)
    bodies, beta = steps.bodies, np.hypot(column(table, "BETX"), column(table, "BETY"))
    strength = np.hypot(bodies.k1l, bodies.k1sl)
    own, powered = beta * strength, strength > 0
    main = np.median(own[strength >= np.median(strength[powered])])
    misfit, bending = steps.misfit(np.arange(len(table)))
    if not (finite := np.isfinite(misfit).all(axis=1)).all():
        return Disagreement(np.inf, True, int(finite.argmin()), "K1L and L hold impossible values")
    size = _size(misfit) * ~_is_unknown(table, steps.gaps, powered)
    overall = float(np.minimum(size / (own + main), 1).sum() / powered.sum())

    # A lens may have a gradient that is a little off, but it must be a lens of that length.
    rows = np.flatnonzero(steps.is_lens & (size > _ROUNDING))
    changes, explained, rest = np.zeros((len(table), 2)), np.zeros(len(table)), size.copy()
    changes[rows], part = steps.gradients_seen(rows, misfit[rows])
    explained[rows], rest[rows] = _size(part), _size(misfit[rows] - part)
    changes[explained < _ROUNDING] = 0
    loose = _UNLISTED_GRADIENT * np.maximum(own, main)
    tight = _ROUNDING * (1 + own) + _UNLISTED_IN_GAP * main * (steps.gaps > TOUCHING)
    other_shape = rest > np.where(steps.is_lens & (bending < _BENDING), tight, loose)

    # Nor may it be opposite, however weak it is. Nor may most magnets be off in the same way.
    relative = changes[:, 0] / np.where(bodies.k1l, bodies.k1l, np.inf)
    common = abs(np.median(relative[bodies.k1l != 0]))
    feed_down = _LARGEST_ORBIT * np.abs(column(table, "K2L"))
    other_gradient = (beta * (_size(changes) - feed_down) > loose) | (np.abs(relative + 2) < _OPPOSITE)
    other_gradient |= (np.abs(relative) >= common) & (common > _COMMON_ERROR)

    if not (wrong := other_shape | other_gradient).any():
        straight = bending < _BENDING
        return Disagreement(overall, _shows_field_errors(size[straight], powered[straight]))
    row = int(wrong.argmax())
    change = changes[row] if powered[row] and rest[row] < explained[row] / 10 else None
    return Disagreement(overall, True, row, _cause(table, steps, row, change))


def _shows_field_errors(size: Floats, powered: Mask) -> bool:
    """By one row's large misfit, or by small ones in most magnets, far above the other rows' rounding."""
    typical, rounding = (np.median(size[rows]) if rows.any() else 0 for rows in (powered, ~powered))
    return bool(size.max(initial=0) > _CLEARLY_UNLISTED or typical > max(_FAINTLY_UNLISTED, 10 * rounding))


def _cause(table: pd.DataFrame, steps: _Steps, row: int, change: Floats | None) -> str:
    """`change` is that of K1L and K1SL which would explain this row's optics, if any would."""
    name, previous, k1l = table["NAME"].iloc[row], table["NAME"].iloc[row - 1], steps.bodies.k1l[row]
    or_missing = ", or a magnet's row is missing before it" if steps.gaps[row] > TOUCHING else ""
    if not (steps.is_lens[row] or steps.is_bend[row]):
        return (
            f"something between {previous} and {name} focuses, but isn't listed: is a magnet's row missing?"
        )
    if change is None or abs(change[1]) > abs(change[0]):
        return f"the optics across {name} don't agree with its K1L, L and TILT{or_missing}"
    if abs(change[0] + 2 * k1l) < _OPPOSITE * abs(k1l):
        return f"{name} focuses opposite to its K1L: is that negated, or the magnet's TILT 90°?"
    return f"{name} has K1L = {k1l:.4g}, but the optics across it show {k1l + change[0]:.4g}{or_missing}"


def _is_unknown(table: pd.DataFrame, gaps: Floats, powered: Mask) -> Mask:
    """The rows whose focusing the table can't tell: a sextupole's depends on the orbit."""
    keyword = table["KEYWORD"]
    known = keyword.str.contains(_KNOWN).to_numpy(bool)
    if not set(R_COLUMNS) <= set(table):
        # Then a solenoid must be as good as off.
        known = known | keyword.str.contains("SOLENOID").to_numpy(bool)
    feeds_down = keyword.str.contains("SEXTUPOLE|OCTUPOLE").to_numpy(bool) | (column(table, "K2L") != 0)
    return ~powered & (~known | (feeds_down & (gaps < column(table, "L") + TOUCHING)))


def _beyond_bends(excess: Floats, gaps: Floats, bending: Floats, named_bend: Mask) -> Floats:
    """What bends can't account for, of a gap's map minus a drift's.

    They focus in both planes, so they can only lower its entries. A quadrupole raises those of one plane,
    and so may the steep faces of a bend that is named but has no ANGLE or L.
    """
    span, one = np.maximum(gaps, 10 * TOUCHING), np.ones(len(gaps))
    most = np.moveaxis(np.array([[one, span], [1 / span, one]]) * bending**2 / _SHORTEST_BEND, -1, 0)
    most = np.kron(np.eye(2), most)
    vertical = most[:, [2, 3], [2, 3]]
    most[:, [2, 3], [2, 3]] = np.where(named_bend[:, None], vertical, vertical.clip(max=_UNLISTED_FACES))
    return excess - excess.clip(-most, most * named_bend[:, None, None] / 3)


def _size(misfit: Floats) -> Floats:
    return np.linalg.norm(misfit, axis=-1)
