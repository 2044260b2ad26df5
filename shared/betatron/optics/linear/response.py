"""First-order changes of the optics when gradients change.

A change δ of k1l at one node affects everything through eight numbers, its `gains`: in each plane the
mean β over the magnet and the complex amplitude of the beating wave that it launches, and that of the
dispersion wave. A quantity at node i then changes by

    near[i] · (sum of δ·gains over the nodes up to i) + around[i] · (sum of δ·gains over the ring).

So the fit needs no response matrix of single magnets, and its cost grows only linearly with the ring.
"""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from betatron.arrays import Floats, Indices
from betatron.kernels import cached
from betatron.optics.linear.maps import magnet_matrices
from betatron.optics.linear.twiss import Optics

if TYPE_CHECKING:
    from betatron.optics.lattice.ring import Ring

GAINS = 8
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(3)


class Quantity(IntEnum):
    """Phases and tunes are in 2π, and beta is its logarithm. Add the plane to an X member."""

    PHASE_X = 0
    PHASE_Y = 1
    TUNE_X = 2
    TUNE_Y = 3
    BETA_X = 4
    BETA_Y = 5
    NORMALISED_DISPERSION = 6
    DISPERSION = 7


@dataclass(frozen=True)
class Response:
    """How some quantities, each at one of `nodes`, follow the strengths at all nodes."""

    nodes: Indices
    gains: Floats
    near: Floats
    around: Floats

    @classmethod
    def of(cls, ring: Ring, optics: Optics, quantities: Indices, nodes: Indices) -> Response:
        near, around = np.zeros((2, len(nodes), GAINS))
        for quantity in np.unique(quantities):
            rows = quantities == quantity
            near[rows], around[rows] = _sensitivities(optics, Quantity(quantity), nodes[rows])
        return cls(nodes, gains(ring, optics), near, around)

    def change(self, k1l: Floats) -> Floats:
        """Of each quantity, for this change of the strength at every node (1/m)."""
        sums = np.cumsum(self.gains * k1l[:, None], axis=0)
        return np.einsum("ij,ij->i", self.near, sums[self.nodes]) + self.around @ sums[-1]

    def matrix(self, effects: sparse.csr_array) -> Floats:
        """(quantities, variables): the derivatives by variables with these (nodes, variables) `effects`."""
        result = self.around @ (effects.T @ self.gains).T
        add_passed(result, self.nodes, self.near, self.gains, effects)
        return result


def values(optics: Optics, quantities: Indices, nodes: Indices) -> Floats:
    tunes = np.broadcast_to(optics.tunes[:, None], optics.phase.shape)
    table = [optics.phase, tunes, np.log(optics.beta), optics.normalised_dispersion, optics.dispersion[0]]
    return np.vstack(table)[quantities, nodes]


def gains(ring: Ring, optics: Optics) -> Floats:
    """(nodes, 8), from the optics inside each magnet, found by tracking back from its exit."""
    back = -(_POINTS[:, None] + 1) / 2
    maps = magnet_matrices(*((back * whole).ravel() for whole in (optics.k1l, ring.length, ring.angle)))
    return _mean_gains(maps, ring.edge, optics.beta, optics.alpha, optics.phase, optics.dispersion)


def add_passed(out: Floats, places: Indices, near: Floats, kicks: Floats, sizes: sparse.csr_array) -> None:
    """To row i of `out`, add near[i] · (the sum of `kicks` times `sizes`, over the places up to places[i]).

    `kicks` is (places, gains), and `sizes` is (places, columns).
    """
    order = np.argsort(places, kind="stable")
    pointers, columns = sizes.indptr.astype(np.intp), sizes.indices.astype(np.intp)
    _add_passed(out, order, places, near, kicks, pointers, columns, sizes.data)


def tune_response(ring: Ring, optics: Optics) -> Floats:
    """(2, nodes): d(tune) / d(k1l), in m."""
    return gains(ring, optics)[:, [0, 3]].T / (4 * np.pi)


def _sensitivities(optics: Optics, quantity: Quantity, nodes: Indices) -> Floats:
    """(2, nodes, 8): `near` and `around`."""
    result = np.zeros((2, len(nodes), GAINS))
    plane = quantity % 2 if quantity <= Quantity.BETA_Y else 0
    phase, tune = optics.phase[plane, nodes], optics.tunes[plane]
    wave = slice(3 * plane + 1, 3 * plane + 3)
    if quantity <= Quantity.PHASE_Y:
        result[0, :, 3 * plane] = 1 / (4 * np.pi)
        result[..., wave] = _pairs(-1j * _wave(2 * phase, 2 * tune)) / (8 * np.pi)
        # Phases count from the ring's start.
        result[1, :, wave] -= _pairs(-1j * _wave(np.zeros(1), 2 * tune)[1]) / (8 * np.pi)
    elif quantity <= Quantity.TUNE_Y:
        result[1, :, 3 * plane] = 1 / (4 * np.pi)
    elif quantity <= Quantity.BETA_Y:
        result[..., wave] = -_pairs(_wave(2 * phase, 2 * tune)) / 2
    else:
        result[..., 6:] = -_pairs(_wave(phase, tune)) / 2
        if quantity == Quantity.DISPERSION:
            return result * np.sqrt(optics.beta[0, nodes, None])
        result[..., wave] = _pairs(_wave(2 * phase, 2 * tune)) * optics.normalised_dispersion[nodes, None] / 4
    return result


def _wave(phase: Floats, tune: float) -> NDArray[np.complex128]:
    """The periodic solution's two parts: the jump at each source passed, and what all turns add up to."""
    return np.outer([-2j, np.exp(1j * np.pi * tune) / np.sin(np.pi * tune)], np.exp(2j * np.pi * phase))


def _pairs(numbers: NDArray[np.complex128]) -> Floats:
    """Real and imaginary parts along a last axis, so that `_pairs(a) @ _pairs(b)` is Re(a·b*)."""
    return np.stack([numbers.real, numbers.imag], axis=-1)


@cached(error_model="numpy")
def _mean_gains(
    maps: Floats, edge: Floats, beta: Floats, alpha: Floats, phase: Floats, dispersion: Floats
) -> Floats:
    """`maps` lead from each node's exit back to its first quadrature point, then to its second and third."""
    count = len(edge)
    result = np.zeros((count, GAINS))
    for node in range(count):
        dx, dpx = dispersion[0, node], dispersion[1, node] - edge[node] * dispersion[0, node]
        for plane, sign in enumerate((1, -1)):
            position = cmath.rect(math.sqrt(beta[plane, node]), 2 * math.pi * phase[plane, node])
            slope = position * ((1j - alpha[plane, node]) / beta[plane, node] - sign * edge[node])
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
