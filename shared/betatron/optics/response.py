"""Analytic derivatives of the optics with respect to the quadrupoles' strengths."""

import numpy as np
from numpy.typing import NDArray

from betatron.optics.ring import Floats, Ring, quadrupole_matrices
from betatron.optics.twiss import Optics

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def phase_response(
    ring: Ring, optics: Optics, plane: int, nodes: NDArray[np.intp], magnets: NDArray[np.intp]
) -> Floats:
    """(nodes, magnets): d(phase) / d(k1l) in 2π·m, up to a constant in each column."""
    mean_beta, mean_wave = _averages_inside(ring, optics, plane, magnets)
    turn = 2 * np.pi * optics.tunes[plane]
    downstream = nodes[:, None] >= magnets
    wave = np.exp(4j * np.pi * optics.phase[plane, nodes])[:, None] * mean_wave.conj()
    beating = (wave * np.where(downstream, np.exp(-1j * turn), np.exp(1j * turn))).imag / (4 * np.sin(turn))
    return (1 - 2 * plane) * (downstream * mean_beta / 2 + beating) / (2 * np.pi)


def tune_response(ring: Ring, optics: Optics, plane: int, magnets: NDArray[np.intp]) -> Floats:
    """d(tune) / d(k1l) of each magnet, in m."""
    return (1 - 2 * plane) * _averages_inside(ring, optics, plane, magnets)[0] / (4 * np.pi)


def _averages_inside(
    ring: Ring, optics: Optics, plane: int, magnets: NDArray[np.intp]
) -> tuple[Floats, NDArray[np.complex128]]:
    """The means of β and of β·exp(2iφ) over each magnet, by tracking back from its exit."""
    beta, alpha = optics.beta[plane, magnets], optics.alpha[plane, magnets]
    position = np.sqrt(beta) * np.exp(2j * np.pi * optics.phase[plane, magnets])
    slope = position * (1j - alpha) / beta
    back = -(_POINTS[:, None] + 1) / 2
    strength = (1 - 2 * plane) * optics.k1l[magnets]
    matrices = quadrupole_matrices((back * strength).ravel(), (back * ring.length[magnets]).ravel())
    matrices = matrices.reshape(len(_POINTS), -1, 2, 2)
    inside = matrices[..., 0, 0] * position + matrices[..., 0, 1] * slope
    return _WEIGHTS @ np.abs(inside) ** 2 / 2, _WEIGHTS @ inside**2 / 2
