"""First-order changes of the optics when gradients change.

A change δ of k1l at one node affects everything through eight numbers, its `gains`: in each plane the
mean β over the magnet and the complex amplitude of the beating wave that it launches, and that of the
dispersion wave. A quantity at node i then changes by

    near[i] · (sum of δ·gains over the nodes up to i) + around[i] · (sum of δ·gains over the ring).

The response matrix is never needed, and the fit's cost grows only linearly with the ring.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from betatron.optics.ring import Floats, Indices, Ring, magnet_matrices
from betatron.optics.twiss import Optics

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
    def of(cls, ring: Ring, optics: Optics, quantities: Indices, nodes: Indices) -> "Response":
        near, around = np.zeros((2, len(nodes), GAINS))
        for quantity in np.unique(quantities):
            rows = quantities == quantity
            near[rows], around[rows] = _sensitivities(optics, Quantity(quantity), nodes[rows])
        return cls(nodes, gains(ring, optics), near, around)

    def change(self, k1l: Floats) -> Floats:
        """Of each quantity, for this change of the strength at every node (1/m)."""
        sums = np.cumsum(self.gains * k1l[:, None], axis=0)
        return (self.near * sums[self.nodes]).sum(axis=1) + self.around @ sums[-1]

    def matrix(self, sources: Indices) -> Floats:
        """(quantities, sources): the derivatives with respect to k1l at these nodes."""
        at_sources = self.gains[sources].T
        return (self.near @ at_sources) * (sources <= self.nodes[:, None]) + self.around @ at_sources


def values(optics: Optics, quantities: Indices, nodes: Indices) -> Floats:
    tunes = np.broadcast_to(optics.tunes[:, None], optics.phase.shape)
    table = [optics.phase, tunes, np.log(optics.beta), optics.normalised_dispersion, optics.dispersion[0]]
    return np.vstack(table)[quantities, nodes]


def gains(ring: Ring, optics: Optics) -> Floats:
    """(nodes, 8), from the optics inside each magnet, found by tracking back from its exit."""
    back = -(_POINTS[:, None] + 1) / 2
    parts = ((back * whole).ravel() for whole in (optics.k1l, ring.length, ring.angle))
    maps = magnet_matrices(*parts).reshape(len(_POINTS), -1, 2, 2, 3)[..., 0, :]
    result = np.empty((len(ring.names), GAINS))
    for plane, sign in ((1, -1), (0, 1)):
        position = np.sqrt(optics.beta[plane]) * np.exp(2j * np.pi * optics.phase[plane])
        slope = position * ((1j - optics.alpha[plane]) / optics.beta[plane] - sign * ring.edge)
        inside = maps[..., plane, 0] * position + maps[..., plane, 1] * slope
        result[:, 3 * plane] = sign * _WEIGHTS @ (inside.real**2 + inside.imag**2) / 2
        result[:, 3 * plane + 1 : 3 * plane + 3] = _pairs(sign * _WEIGHTS @ inside**2 / 2)
    dx, dpx = optics.dispersion
    dispersion = maps[..., 0, 0] * dx + maps[..., 0, 1] * (dpx - ring.edge * dx) + maps[..., 0, 2]
    result[:, 6:] = _pairs(_WEIGHTS @ (dispersion * inside) / 2)
    return result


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
