"""The periodic optics of a ring with gradient errors. Exact for uncoupled, linear motion."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from betatron.arrays import Floats
from betatron.kernels import cached

if TYPE_CHECKING:
    from betatron.optics.lattice.ring import Ring


@dataclass(frozen=True)
class Optics:
    """Optics at the exit of every node. The first axis of `beta` (m), `alpha` and `phase` (2π) is the plane.

    `dispersion` is (2, nodes): the horizontal dispersion in m, and its slope.
    """

    k1l: Floats
    beta: Floats
    alpha: Floats
    phase: Floats
    dispersion: Floats

    @property
    def tunes(self) -> Floats:
        return self.phase[:, -1]

    @property
    def normalised_dispersion(self) -> Floats:
        """D / √β, in √m."""
        return self.dispersion[0] / np.sqrt(self.beta[0])


def twiss(ring: Ring, k1l: Floats | None = None) -> Optics | None:
    """The optics with these strengths at every node (1/m; nominal by default), or None if unstable."""
    k1l = ring.k1l if k1l is None else k1l
    result = np.empty((2, 5, len(k1l)))
    steps = _compose(ring.bodies(k1l), ring.maps)
    for plane in range(2):
        if not _propagate(steps[:, plane], result[plane]):
            return None
    return Optics(k1l, result[:, 0], result[:, 1], result[:, 2], result[0, 3:])


def twiss_of_all(rings: Sequence[Ring], strengths: Sequence[Floats]) -> list[Optics] | None:
    """Each beam's optics, or None if any is unstable."""
    stable = [optics for optics in map(twiss, rings, strengths) if optics]
    return stable if len(stable) == len(rings) else None


@lru_cache(8)
def nominal_optics(ring: Ring) -> Optics:
    optics = twiss(ring)
    assert optics is not None, "rings are checked when they are loaded"
    return optics


@cached()
def _compose(second: Floats, first: Floats) -> Floats:
    """The products of two arrays of maps."""
    steps = np.empty_like(first)
    for node, plane, row, column in np.ndindex(first.shape):
        a, b, added = second[node, plane, row, 0], second[node, plane, row, 1], second[node, plane, row, 2]
        product = a * first[node, plane, 0, column] + b * first[node, plane, 1, column]
        steps[node, plane, row, column] = product + added if column == 2 else product
    return steps


@cached()
def _propagate(steps: Floats, out: Floats) -> bool:
    """Fill `out` with beta, alpha, phase, D and D' after each 2x3 step. False if there is no solution."""
    a, b, c, d, e, f = 1.0, 0.0, 0.0, 1.0, 0.0, 0.0
    for m in steps:
        a, c = m[0, 0] * a + m[0, 1] * c, m[1, 0] * a + m[1, 1] * c
        b, d = m[0, 0] * b + m[0, 1] * d, m[1, 0] * b + m[1, 1] * d
        e, f = m[0, 0] * e + m[0, 1] * f + m[0, 2], m[1, 0] * e + m[1, 1] * f + m[1, 2]
    cosine = (a + d) / 2
    if not abs(cosine) < 1:
        return False
    sine = math.copysign(math.sqrt(1 - cosine**2), b)
    beta, alpha, phase = b / sine, (a - d) / (2 * sine), 0.0
    dx, dpx = ((1 - d) * e + b * f) / (2 - a - d), (c * e + (1 - a) * f) / (2 - a - d)
    for node, m in enumerate(steps):
        u, v = m[0, 0] * beta - m[0, 1] * alpha, m[1, 0] * beta - m[1, 1] * alpha
        advance = math.atan2(m[0, 1], u) / (2 * math.pi)
        # Rounding can make a zero-length step slightly negative; only a real advance past π wraps.
        phase += advance + 1 if advance < -1e-3 else advance
        beta, alpha = (u * u + m[0, 1] ** 2) / beta, -(u * v + m[0, 1] * m[1, 1]) / beta
        dx, dpx = m[0, 0] * dx + m[0, 1] * dpx + m[0, 2], m[1, 0] * dx + m[1, 1] * dpx + m[1, 2]
        out[0, node], out[1, node], out[2, node], out[3, node], out[4, node] = beta, alpha, phase, dx, dpx
    return True
