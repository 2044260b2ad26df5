"""First-order changes of the optics when gradients change.

A change δ of k1l at one node reaches the rest of the ring through eight numbers, its driving terms. With
z = √β·e^(iφ), D the dispersion and ⟨⟩ the mean over the magnet's length, they are

    ±⟨|z|²⟩ in x and y, which shifts the phase,
    ±⟨z²⟩   in x and y (complex), which launches a wave of beta-beating, and
    ⟨D·z⟩   in x (complex), which launches a wave of dispersion.

Any quantity at node i then changes by

    near[i] · (sum of δ·terms over the nodes up to i) + around[i] · (sum of δ·terms over the ring).

So the fit needs no response matrix of single magnets, and its cost grows only linearly with the ring.
"""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from betatron.arrays import Floats, Indices
from betatron.kernels import cached
from betatron.optics.linear.maps import compose, face_matrices, magnet_matrices
from betatron.optics.linear.twiss import Optics

if TYPE_CHECKING:
    from betatron.optics.lattice.ring import Ring

TERMS = 8
# Where each driving term is among them, by plane. A complex one has its real and imaginary part.
PHASE_SHIFT, BEATING, DISPERSION_WAVE = (0, 3), (slice(1, 3), slice(4, 6)), slice(6, 8)
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(3)


@dataclass(frozen=True)
class Response:
    """How some quantities, each at one of `nodes`, follow the strengths at all nodes."""

    nodes: Indices
    terms: Floats
    near: Floats
    around: Floats

    def change(self, k1l: Floats) -> Floats:
        """Of each quantity, for this change of the strength at every node (1/m)."""
        sums = np.cumsum(self.terms * k1l[:, None], axis=0)
        return np.einsum("ij,ij->i", self.near, sums[self.nodes]) + self.around @ sums[-1]

    def matrix(self, effects: sparse.csr_array) -> Floats:
        """(quantities, variables): the derivatives by variables with these (nodes, variables) `effects`."""
        result = self.around @ (effects.T @ self.terms).T
        add_passed(result, self.nodes, self.near, self.terms, effects)
        return result


def driving_terms(ring: Ring, optics: Optics) -> Floats:
    """(nodes, 8), from the optics inside each magnet, found by tracking back from its exit."""
    back = -(_POINTS[:, None] + 1) / 2
    maps = magnet_matrices(*((back * whole).ravel() for whole in (optics.k1l, ring.length, ring.angle)))
    if ring.edge.any():
        maps = compose(maps, face_matrices(np.tile(-ring.edge, len(_POINTS))))
    return _mean_terms(maps, optics.beta, optics.alpha, optics.phase, optics.dispersion)


def add_passed(out: Floats, places: Indices, near: Floats, kicks: Floats, sizes: sparse.csr_array) -> None:
    """To row i of `out`, add near[i] · (the sum of `kicks` times `sizes`, over the places up to places[i]).

    `kicks` is (places, terms), and `sizes` is (places, columns).
    """
    order = np.argsort(places, kind="stable")
    pointers, columns = sizes.indptr.astype(np.intp), sizes.indices.astype(np.intp)
    _add_passed(out, order, places, near, kicks, pointers, columns, sizes.data)


def tune_response(ring: Ring, optics: Optics) -> Floats:
    """(2, nodes): d(tune) / d(k1l), in m."""
    return driving_terms(ring, optics)[:, list(PHASE_SHIFT)].T / (4 * np.pi)


def periodic_wave(phase: Floats, tune: float) -> Floats:
    """(2, nodes, 2): the `near` and `around` of a closed wave, for a complex driving term h = |h|·e^(iφⱼ).

    The wave is |h|·cos(|φ − φⱼ| − πQ) / sin πQ, with φ = 2π·`phase`. That is Re(h*·e^(iφ)·e^(iπQ)) / sin πQ
    before the source, and Re(−2i·h*·e^(iφ)) more once it has been passed.
    """
    parts = np.outer([-2j, np.exp(1j * np.pi * tune) / np.sin(np.pi * tune)], np.exp(2j * np.pi * phase))
    return np.stack([parts.real, parts.imag], axis=-1)


@cached(error_model="numpy")
def _mean_terms(maps: Floats, beta: Floats, alpha: Floats, phase: Floats, dispersion: Floats) -> Floats:
    """`maps` lead from each node's exit back to its first quadrature point, then to its second and third."""
    count = beta.shape[1]
    result = np.zeros((count, TERMS))
    for node in range(count):
        dx, dpx = dispersion[0, node], dispersion[1, node]
        for plane, sign in enumerate((1, -1)):
            position = cmath.rect(math.sqrt(beta[plane, node]), 2 * math.pi * phase[plane, node])
            slope = position * (1j - alpha[plane, node]) / beta[plane, node]
            for point, weight in enumerate(_WEIGHTS):
                row = maps[point * count + node, plane, 0]
                inside = row[0] * position + row[1] * slope
                wave = sign * weight / 2 * inside * inside
                result[node, 3 * plane] += sign * weight / 2 * (inside.real**2 + inside.imag**2)
                result[node, 3 * plane + 1] += wave.real
                result[node, 3 * plane + 2] += wave.imag
                if plane == 0:
                    wave = weight / 2 * (row[0] * dx + row[1] * dpx + row[2]) * inside
                    result[node, 6] += wave.real
                    result[node, 7] += wave.imag
    return result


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
