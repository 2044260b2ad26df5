"""First-order changes of the optics when gradients change.

A change of strength at one node reaches the rest of the ring through a few numbers, its driving terms. Let
K = [[k1l, −k1sl], [−k1sl, −k1l]] be that change, v₁ and v₂ the (x, y) of the two modes, D the dispersion's,
and ⟨⟩ the mean over the magnet's length. In order, with two numbers for a complex one, they are

    ⟨v₁†·K·v₁⟩, ⟨v₁ᵀ·K·v₁⟩   the first mode's shift of phase, and the wave of beta-beating that it launches,
    ⟨v₂†·K·v₂⟩, ⟨v₂ᵀ·K·v₂⟩   the same for the second mode,
    ⟨v₁ᵀ·K·D⟩                a wave of dispersion,

and for coupled optics also

    ⟨v₂†·K·v₁⟩, ⟨v₂ᵀ·K·v₁⟩   the difference and the sum resonance,
    ⟨v₂ᵀ·K·D⟩                a wave of vertical dispersion.

Any quantity at node i then changes by

    near[i] · (sum of the terms over the nodes up to i) + around[i] · (their sum over the ring),

and one of driven motion also with their sum up to the exciter. `linear.motion` gives these factors. So the
fit needs no response matrix of single magnets, and its cost grows only linearly with the ring.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numba import njit
from scipy import sparse

from betatron.arrays import Complexes, Floats, Indices
from betatron.kernels import cached
from betatron.optics.linear.coupled import block_diagonal, coupled_magnets
from betatron.optics.linear.maps import face_matrices, magnet_matrices
from betatron.optics.linear.twiss import Optics

if TYPE_CHECKING:
    from betatron.optics.lattice.ring import Ring

# Where each mode's shift of phase is among the driving terms.
PHASE_SHIFT = (0, 3)
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(3)


@dataclass(frozen=True)
class Response:
    """How some quantities, each at one of `nodes`, follow the strengths. Strengths are `stacked`.

    Attributes:
        terms: (1 or 2, nodes of the ring, terms): the driving terms of k1l and, with coupling, of k1sl.
        near: (quantities, terms).
        around: (quantities, ends × terms): the factors of the sums up to each of the `ends`.
        ends: the nodes of any exciters, and last the ring's end.
    """

    nodes: Indices
    terms: Floats
    near: Floats
    around: Floats
    ends: Indices

    def change(self, strengths: Floats) -> Floats:
        """Of each quantity, for this change of the strength at every node (1/m)."""
        parts = strengths.reshape(-1, self.terms.shape[1])
        sums = np.cumsum(np.einsum("kn,knt->nt", parts, self.terms[: len(parts)]), axis=0)
        return np.einsum("ij,ij->i", self.near, sums[self.nodes]) + self.around @ sums[self.ends].ravel()

    def matrix(self, effects: sparse.csr_array) -> Floats:
        """(quantities, variables): the derivatives by variables with (strengths, variables) `effects`."""
        count = self.terms.shape[1]
        terms = self.terms[: effects.shape[0] // count]
        passed = (np.arange(count)[:, None] <= self.ends)[:, :, None] * terms[:, :, None]
        result = self.around @ (effects.T @ passed.reshape(effects.shape[0], -1)).T
        for part, own in enumerate(terms):
            rows = effects[part * count : (part + 1) * count] if len(terms) > 1 else effects
            add_passed(result, self.nodes, self.near, own, rows)
        return result

    def gradient(self, weights: Floats) -> Floats:
        """The derivative of a weighted sum of the quantities, by every strength."""
        factors = np.zeros(self.terms.shape[1:])
        np.add.at(factors, self.nodes, weights[:, None] * self.near)
        np.add.at(factors, self.ends, (weights @ self.around).reshape(len(self.ends), -1))
        return np.einsum("nt,knt->kn", np.cumsum(factors[::-1], axis=0)[::-1], self.terms).ravel()


def driving_terms(ring: Ring, optics: Optics) -> Floats:
    """The `terms` of a `Response`, from the optics inside each magnet, tracked back from its exit."""
    back, k1sl = -(_POINTS[:, None] + 1) / 2, optics.strengths.k1sl
    k1l, length, angle = ((back * whole).ravel() for whole in (optics.k1l, ring.length, ring.angle))
    if k1sl is None:
        maps = block_diagonal(magnet_matrices(k1l, length, angle))
    else:
        maps = coupled_magnets(k1l, (back * k1sl).ravel(), length, angle)
    maps[..., 4] *= ring.dispersion_factor
    if ring.edge.any():
        maps[..., :4] = (
            maps[..., :4] @ block_diagonal(face_matrices(np.tile(-ring.edge, (len(back), 1))))[..., :4]
        )
    dispersion = np.zeros((4, len(ring.s)))
    dispersion[: len(optics.dispersion)] = optics.dispersion
    terms = np.zeros((1 if k1sl is None else 2, len(ring.s), optics.terms))
    _add_mean_terms(terms, maps, optics.basis, dispersion)
    return terms


def add_passed(out: Floats, places: Indices, near: Floats, kicks: Floats, sizes: sparse.csr_array) -> None:
    """To row i of `out`, add near[i] · (the sum of `kicks` times `sizes`, over the places up to places[i]).

    `kicks` is (places, terms), and `sizes` is (places, columns).
    """
    order = np.argsort(places, kind="stable")
    pointers, columns = sizes.indptr.astype(np.intp), sizes.indices.astype(np.intp)
    _add_passed(out, order, places, near, kicks, pointers, columns, sizes.data)


def tune_response(ring: Ring, optics: Optics) -> Floats:
    """(2, nodes): d(tune) / d(k1l), in m."""
    return driving_terms(ring, optics)[0][:, list(PHASE_SHIFT)].T / (4 * np.pi)


@cached(error_model="numpy", fastmath={"contract"})
def _add_mean_terms(terms: Floats, maps: Floats, basis: Complexes, dispersion: Floats) -> None:
    """`maps` lead from each node's exit back to its first quadrature point, then to its second and third."""
    count = terms.shape[1]
    for node in range(count):
        for point in range(len(_WEIGHTS)):
            to_x, to_y = maps[point * count + node, 0], maps[point * count + node, 2]
            x1 = y1 = x2 = y2 = 0j
            dx, dy = to_x[4], to_y[4]
            for row in range(4):
                first, second = basis[row, node, 0], basis[row, node, 2]
                x1, y1 = x1 + to_x[row] * first, y1 + to_y[row] * first
                x2, y2 = x2 + to_x[row] * second, y2 + to_y[row] * second
                dx, dy = dx + to_x[row] * dispersion[row, node], dy + to_y[row] * dispersion[row, node]
            weight = _WEIGHTS[point] / 2
            for skew in range(len(terms)):
                # K·v₁ and K·v₂ for a unit of this gradient.
                a1, b1, a2, b2 = (-y1, -x1, -y2, -x2) if skew else (x1, -y1, x2, -y2)
                out = terms[skew, node]
                out[0] += weight * (x1.conjugate() * a1 + y1.conjugate() * b1).real
                out[3] += weight * (x2.conjugate() * a2 + y2.conjugate() * b2).real
                _add_complex(out, 1, weight * (x1 * a1 + y1 * b1))
                _add_complex(out, 4, weight * (x2 * a2 + y2 * b2))
                _add_complex(out, 6, weight * (dx * a1 + dy * b1))
                if len(terms) > 1:
                    _add_complex(out, 8, weight * (x2.conjugate() * a1 + y2.conjugate() * b1))
                    _add_complex(out, 10, weight * (x2 * a1 + y2 * b1))
                    _add_complex(out, 12, weight * (dx * a2 + dy * b2))


@njit
def _add_complex(out: Floats, place: int, value: complex) -> None:
    out[place] += value.real
    out[place + 1] += value.imag


@cached(fastmath={"contract"})
def _add_passed(
    out: Floats,
    order: Indices,
    places: Indices,
    near: Floats,
    kicks: Floats,
    pointers: Indices,
    columns: Indices,
    sizes: Floats,
) -> None:
    passed, place = np.zeros((kicks.shape[1], out.shape[1])), 0
    for row in order:
        while place <= places[row]:
            for entry in range(pointers[place], pointers[place + 1]):
                for i in range(len(passed)):
                    passed[i, columns[entry]] += kicks[place, i] * sizes[entry]
            place += 1
        for i in range(len(passed)):
            factor = near[row, i]
            if factor != 0:
                for k in range(out.shape[1]):
                    out[row, k] += factor * passed[i, k]
