"""The periodic optics of a ring with gradient errors. Exact for linear motion, coupled or not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numba.extending import register_jitable

from betatron.arrays import Complexes, Floats
from betatron.kernels import cached
from betatron.optics.linear.coupled import periodic_modes
from betatron.optics.linear.maps import compose, phase_step
from betatron.optics.linear.motion import COUPLED_TERMS, Drive, Oscillation
from betatron.optics.linear.strengths import Strengths

if TYPE_CHECKING:
    from betatron.optics.lattice.ring import Ring


UNCOUPLED_TERMS = 8


@dataclass(frozen=True)
class Optics:
    """Optics at the exit of every node. The first axis of `beta` (m), `alpha` and `phase` (2π) is the plane.

    Attributes:
        dispersion: (2, nodes): the horizontal dispersion in m, and its slope. Coupled optics have two more
            rows, for the vertical.
        modes: (nodes, 4, 2): the eigenvectors of `linear.coupled`, or None if the optics are uncoupled.
    """

    strengths: Strengths
    beta: Floats
    alpha: Floats
    phase: Floats
    dispersion: Floats
    modes: Complexes | None = None
    _oscillations: dict[tuple[int, Drive | None], Oscillation] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def is_coupled(self) -> bool:
        return self.modes is not None

    @property
    def terms(self) -> int:
        """How many driving terms a change of strength has (see `linear.response`)."""
        return COUPLED_TERMS if self.is_coupled else UNCOUPLED_TERMS

    @cached_property
    def basis(self) -> Complexes:
        """(4, nodes, 4): x, x', y and y' of the first mode, its conjugate, the second, and its conjugate."""
        basis = np.zeros((4, self.beta.shape[1], 4), complex)
        if self.modes is not None:
            basis[..., ::2] = self.modes.transpose(1, 0, 2)
        else:
            position = np.sqrt(self.beta) * np.exp(2j * np.pi * self.phase)
            basis[[0, 2], :, [0, 2]] = position
            basis[[1, 3], :, [0, 2]] = position * (1j - self.alpha) / self.beta
        basis[..., 1::2] = basis[..., ::2].conj()
        return basis

    @cached_property
    def eigenvalues(self) -> Complexes:
        """What a turn multiplies each of the `basis` by."""
        return np.exp(2j * np.pi * np.outer(self.tunes, [1, -1]).ravel())

    def oscillation(self, plane: int, drive: Drive | None = None) -> Oscillation:
        if (plane, drive) not in self._oscillations:
            self._oscillations[plane, drive] = Oscillation(self, plane, drive)
        return self._oscillations[plane, drive]

    @property
    def k1l(self) -> Floats:
        return self.strengths.k1l

    @property
    def tunes(self) -> Floats:
        return self.phase[:, -1]

    @property
    def normalised_dispersion(self) -> Floats:
        """D / √β, in √m."""
        return self.dispersion[0] / np.sqrt(self.beta[0])


def twiss(ring: Ring, strengths: Strengths | Floats | None = None) -> Optics | None:
    """The optics with these strengths (nominal by default), or None if unstable. An array is `stacked`."""
    if not isinstance(strengths, Strengths):
        strengths = Strengths.unstacked(ring.k1l if strengths is None else strengths, len(ring.s))
    k1l = strengths.k1l
    if strengths.k1sl is not None or ring.is_coupled:
        k1sl = ring.k1sl if strengths.k1sl is None else strengths.k1sl
        found = periodic_modes(
            ring.coupled_maps, k1l, k1sl, ring.length, ring.angle, ring.edge, ring.dispersion_factor
        )
        # Beta is negative where a mode has left its plane altogether.
        if found is None or not found[2][0].min() > 0:
            return None
        modes, dispersion, (beta, alpha, phase) = found
        return Optics(Strengths(k1l, k1sl), beta, alpha, phase, dispersion.T, modes)
    result = np.empty((2, 5, len(k1l)))
    steps = compose(ring.bodies(k1l), ring.maps)
    for plane in range(2):
        if not _propagate(steps[:, plane], result[plane]):
            return None
    return Optics(strengths, result[:, 0], result[:, 1], result[:, 2], result[0, 3:])


def twiss_of_all(rings: Sequence[Ring], strengths: Sequence[Strengths | Floats]) -> list[Optics] | None:
    """Each beam's optics, or None if any is unstable."""
    stable = [optics for optics in map(twiss, rings, strengths) if optics]
    return stable if len(stable) == len(rings) else None


@lru_cache(8)
def nominal_optics(ring: Ring, coupled: bool = False) -> Optics:
    """With `coupled`, as 4×4 optics even if the design has no coupling."""
    optics = twiss(ring, Strengths(ring.k1l, ring.k1sl if coupled else None))
    assert optics is not None, "rings are checked when they are loaded"
    return optics


@register_jitable
def periodic_solution(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The phase μ of a turn (rad), β, α, D and D' for the one-turn map [[a, b, e], [c, d, f]].

    The map is cos μ + sin μ·[[α, β], [−γ, −α]], and (D, D') is its fixed point. The entries may be numbers
    or arrays. An unstable map gives a β of NaN.
    """
    cosine = (a + d) / 2
    sine = np.copysign(np.sqrt(1 - cosine**2), b)
    dx, dpx = ((1 - d) * e + b * f) / (2 - a - d), (c * e + (1 - a) * f) / (2 - a - d)
    return np.arctan2(sine, cosine), b / sine, (a - d) / (2 * sine), dx, dpx


@cached()
def _propagate(steps: Floats, out: Floats) -> bool:
    """Fill `out` with beta, alpha, phase, D and D' after each 2x3 step. False if there is no solution.

    With u = m₁₁·β − m₁₂·α, a step takes β to (u² + m₁₂²)/β, and advances the phase by atan(m₁₂/u).
    """
    a, b, c, d, e, f = 1.0, 0.0, 0.0, 1.0, 0.0, 0.0
    for m in steps:
        a, c = m[0, 0] * a + m[0, 1] * c, m[1, 0] * a + m[1, 1] * c
        b, d = m[0, 0] * b + m[0, 1] * d, m[1, 0] * b + m[1, 1] * d
        e, f = m[0, 0] * e + m[0, 1] * f + m[0, 2], m[1, 0] * e + m[1, 1] * f + m[1, 2]
    if not abs(a + d) < 2:
        return False
    _, beta, alpha, dx, dpx = periodic_solution(a, b, c, d, e, f)
    phase = 0.0
    for node, m in enumerate(steps):
        u, v = m[0, 0] * beta - m[0, 1] * alpha, m[1, 0] * beta - m[1, 1] * alpha
        phase += phase_step(m[0, 1], u)
        beta, alpha = (u * u + m[0, 1] ** 2) / beta, -(u * v + m[0, 1] * m[1, 1]) / beta
        dx, dpx = m[0, 0] * dx + m[0, 1] * dpx + m[0, 2], m[1, 0] * dx + m[1, 1] * dpx + m[1, 2]
        out[0, node], out[1, node], out[2, node], out[3, node], out[4, node] = beta, alpha, phase, dx, dpx
    return True
