"""The optics of `LANES` machines at once. Like `twiss`, it is exact for uncoupled, linear motion."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from betatron.arrays import Floats, Indices, Singles, wrap
from betatron.errors import InputError
from betatron.optics.lattice.ring import Ring
from betatron.optics.lattice.table.bodies import magnets_at
from betatron.optics.linear.maps import whole_magnets
from betatron.optics.linear.twiss import periodic_solution
from betatron.optics.simulation.ensemble import GRADIENT, BeamErrors
from betatron.optics.simulation.features import Deviations
from betatron.optics.simulation.lanes import DEGREE, LANES, track

_IDENTITY = np.repeat([1.0, 0, 0, 0, 1, 0], LANES)
_NO_BPMS = np.empty(0, np.intp), np.empty((0, 3)), np.empty((3, 0, LANES), np.float32)
# Where a kick is sampled, in units of its scale, to find its polynomial.
_SAMPLED = np.array([-1.0, -0.5, 0.5, 1.0])


def beyond_kernel(beam: BeamErrors) -> pd.DataFrame:
    """The changes that move the orbit or couple the planes, which only MAD-X can follow."""
    changes, elements = beam.changes, beam.ring.elements
    keyword = elements["KEYWORD"].to_numpy(str)[changes["ROW"]]
    offset_sextupole = (changes["KIND"] == "dx") & (keyword == "SEXTUPOLE") & ("K2L" in elements)
    shifted_quadrupole = (changes["KIND"] == "ds") & (keyword == "QUADRUPOLE")
    return changes[~((changes["KIND"] == GRADIENT) | offset_sextupole | shifted_quadrupole)]


class Kernel:
    """One beam, with its errors turned into kicks. Its methods take (variables, LANES) draws and
    (2, LANES) tune trims, and release the interpreter's lock, so threads can share it."""

    def __init__(self, beam: BeamErrors) -> None:
        if beam.ring.is_coupled:
            raise InputError("this design couples the planes, and many machines are simulated only uncoupled")
        elements, kicks = beam.ring.elements, _kicks(beam)
        rows = kicks["ROW"].to_numpy()
        self._variables = kicks["VARIABLE"].to_numpy(np.intp, copy=True)
        self._weights = np.array(kicks[["WEIGHT", "TRIM1", "TRIM2"]].to_numpy(float), order="C")
        self._polynomials = _polynomials(beam.ring, rows, kicks["KIND"].to_numpy(str))
        self._turn = 2 * np.pi * elements[["MUX", "MUY"]].to_numpy(float)[-1]
        self._bpms = []
        for letter, bpms in zip("XY", beam.monitors.rows, strict=True):
            at = elements.iloc[bpms]
            phase = 2 * np.pi * at[f"MU{letter}"].to_numpy()
            frames = np.stack([np.cos(phase), np.sin(phase), (at["DX"] / at["BETX"] ** 0.5).to_numpy()], 1)
            self._bpms.append((np.searchsorted(rows, bpms), frames))

    @property
    def kicks(self) -> int:
        return len(self._variables)

    @property
    def trim_response(self) -> Floats:
        """(2, 2): d(tunes) / d(trims) of the nominal ring."""
        rotation = self._polynomials[:, :, 1, 0] - self._polynomials[:, :, 3, 0]
        return rotation @ self._weights[:, 1:] / (4 * np.pi)

    def tune_shifts(self, draws: Singles, trims: Floats) -> Floats:
        """(2, LANES): the tunes minus the nominal ones; NaN where a plane is unstable."""
        return np.array([self._one_turn(plane, draws, trims, False)[0] for plane in (0, 1)])

    def buffers(self) -> list[Singles]:
        """Arrays for `deviations` to fill. Reuse them: touching new memory takes longer than the optics."""
        return [np.empty((3, len(stops) + 1, LANES), np.float32) for stops, _ in self._bpms]

    def deviations(self, draws: Singles, trims: Floats, buffers: list[Singles] | None = None) -> Deviations:
        shifts, buffers = [], buffers or self.buffers()
        for plane, ((stops, frames), seen) in enumerate(zip(self._bpms, buffers, strict=True)):
            shift, state = self._one_turn(plane, draws, trims, plane == 0)
            self._track(plane, draws, trims, state, plane == 0, stops, frames, seen)
            # The spare row takes the advance that closes the ring.
            seen[0, -1] = wrap(shift - seen[0, 1:-1].sum(axis=0))
            shifts.append(shift)
        x, y = buffers
        return Deviations((x[0, 1:], y[0, 1:]), (x[1, :-1], y[1, :-1]), x[2, :-1], np.array(shifts))

    def _track(self, plane: int, draws: Singles, trims: Floats, *rest: Any) -> None:
        if draws.shape[1] != LANES or trims.shape != (2, LANES) or len(draws) <= self._variables.max():
            raise ValueError(f"the kernel takes every variable of {LANES} machines")
        inputs = np.ascontiguousarray(draws, np.float32), np.ascontiguousarray(trims, float)
        track(self._polynomials[plane], self._variables, self._weights, *inputs, *rest)

    def _one_turn(self, plane: int, draws: Singles, trims: Floats, dispersion: bool) -> tuple[Floats, Floats]:
        """The tune shift, and the periodic state at the start of the ring."""
        state, turn = _IDENTITY.copy(), self._turn[plane]
        self._track(plane, draws, trims, state, dispersion, *_NO_BPMS)
        top, bottom = state.reshape(2, 3, LANES)
        a, b, e = np.cos(turn) * top + np.sin(turn) * bottom
        c, d, f = np.cos(turn) * bottom - np.sin(turn) * top
        with np.errstate(all="ignore"):
            phase, beta, alpha, dx, dpx = periodic_solution(a, b, c, d, e, f)
            root = np.sqrt(beta)
            periodic = np.concatenate([root, np.zeros(LANES), dx, -alpha / root, 1 / root, dpx])
            return wrap((phase - turn) / (2 * np.pi)), periodic


def _kicks(beam: BeamErrors) -> pd.DataFrame:
    """The changes in ring order, as gradients, and as drifts before and after a shifted magnet."""
    changes = beam.changes.drop(beyond_kernel(beam).index)
    gradients, sextupoles, shifts = (changes[changes["KIND"] == kind] for kind in (GRADIENT, "dx", "ds"))
    if len(sextupoles):
        feed_down = -beam.ring.elements["K2L"].to_numpy()[sextupoles["ROW"]]
        gradients = pd.concat([gradients, sextupoles.assign(KIND=GRADIENT, WEIGHT=feed_down)])
    unpowered = np.setdiff1d(np.flatnonzero(beam.trims.any(axis=1)), gradients["ROW"])
    only_trims = pd.DataFrame({"ROW": unpowered, "KIND": GRADIENT, "VARIABLE": 0, "WEIGHT": 0.0})
    parts = [shifts.assign(KIND="before"), gradients, only_trims, shifts.assign(KIND="after", WEIGHT=-1.0)]
    kicks = pd.concat(parts).sort_values("ROW", kind="stable")
    carries_trim = (kicks["KIND"] == GRADIENT) & ~kicks.duplicated(["ROW", "KIND"])
    trims = beam.trims[kicks["ROW"]] * carries_trim.to_numpy()[:, None]
    return kicks.assign(TRIM1=trims[:, 0], TRIM2=trims[:, 1])


def _polynomials(ring: Ring, rows: Indices, kinds: np.ndarray) -> Floats:
    """(2, kicks, 6, DEGREE): what each kick adds to the identity, in the nominal frame at its exit."""
    elements = ring.elements.iloc[rows]

    def column(name: str) -> Floats:
        return np.asarray(elements.get(name, np.zeros(len(elements))), float)

    bodies, edge, dispersion_factor = magnets_at(
        ring.elements, rows, ring.direction, np.ones(len(rows), bool)
    )
    k1l, length, angle = bodies.k1l, bodies.length, bodies.angle

    def magnet(change: Floats | float) -> Floats:
        return _affine(whole_magnets(k1l + change, length, angle, edge, dispersion_factor))

    nominal, frame = magnet(0.0), _frames(column)
    undo, into_frame = np.linalg.inv(nominal) @ frame, np.linalg.inv(frame)
    before, after = ((kinds == kind)[:, None, None, None] for kind in ("before", "after"))
    # Large enough to rise above rounding, and small enough that the fourth power doesn't count.
    scale = 1e-2 / np.maximum(length, 1)
    samples = []
    for size in np.outer(_SAMPLED, scale):
        drift = np.tile(np.eye(3), (len(k1l), 2, 1, 1))
        drift[:, :, 0, 1] = size[:, None]
        changed = np.where(before, nominal @ drift, np.where(after, drift @ nominal, magnet(size)))
        samples.append((into_frame @ changed @ undo - np.eye(3))[:, :, :2].reshape(-1, 2, 6))
    powers = np.arange(1, DEGREE + 1)
    terms = np.einsum("ps,sknm->nkmp", np.linalg.pinv(_SAMPLED[:, None] ** powers), samples)
    return np.ascontiguousarray(terms / scale[:, None, None] ** powers)


def _frames(column: Callable[[str], Floats]) -> Floats:
    """(n, 2, 3, 3): from the frame that turns with the nominal optics to (x, x', δ)."""
    planes = []
    for letter in "XY":
        root, alpha = np.sqrt(column(f"BET{letter}")), column(f"ALF{letter}")
        phase = 2 * np.pi * column(f"MU{letter}")
        cos, sin, horizontal = np.cos(phase), np.sin(phase), letter == "X"
        position = [root * cos, root * sin, horizontal * column("DX")]
        slope = [-(alpha * cos + sin) / root, (cos - alpha * sin) / root, horizontal * column("DPX")]
        planes.append([position, slope])
    return _affine(np.moveaxis(np.array(planes), -1, 0))


def _affine(maps: Floats) -> Floats:
    return np.concatenate([maps, np.broadcast_to([0.0, 0, 1], (*maps.shape[:-2], 1, 3))], axis=-2)
