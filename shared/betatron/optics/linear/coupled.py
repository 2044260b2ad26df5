"""The periodic solution of a ring whose planes are coupled, from its 4×4 maps.

A map here is (4, 5): it acts on (x, x', y, y'), and its last column is the dispersion generated on the way.
The one-turn map has two modes. Each is an eigenvector v, scaled so that Im(x*·x' + y*·y') = 1. Without
coupling, the first is √βx·e^(iφx)·(1, (i − αx)/βx, 0, 0). With coupling, the share γ² = Im(x*·x') of it
stays in x, and the functions of Edwards and Teng (IEEE Trans. Nucl. Sci. 20, 1973) are β = |x|²/γ²,
α = −Re(x*·x')/γ² and φ = arg x. Those are what MAD-X lists.
"""

import math

import numpy as np
from numba import njit

from betatron.arrays import Complexes, Floats
from betatron.kernels import cached
from betatron.optics.linear.maps import cos_and_sinc, phase_step

_compiled = cached(error_model="numpy", fastmath={"contract"})


def block_diagonal(maps: Floats) -> Floats:
    """(n, 4, 5) maps from the (n, 2, 2, 3) maps of the two planes."""
    result = np.zeros((len(maps), 4, 5))
    result[:, :2, :2], result[:, 2:, 2:4] = maps[:, 0, :, :2], maps[:, 1, :, :2]
    result[:, :, 4] = maps[..., 2].reshape(-1, 4)
    return result


def periodic_modes(
    maps: Floats,
    k1l: Floats,
    k1sl: Floats,
    length: Floats,
    angle: Floats,
    edge: Floats,
    dispersion_factor: float,
) -> tuple[Complexes, Floats, Floats] | None:
    """At each exit: the modes (nodes, 4, 2), the dispersion (nodes, 4), and β, α and φ/2π (3, 2, nodes).

    It is None if the ring is unstable. The first mode is the one that lies more in x at the ring's start.
    """
    from_start = _maps_from_start(maps, k1l, k1sl, length, angle, edge, dispersion_factor)
    turn = from_start[-1]
    if not np.isfinite(turn).all():
        return None
    eigenvalues, vectors = np.linalg.eig(turn[:, :4])
    shares = (vectors[::2].conj() * vectors[1::2]).imag
    size = shares.sum(axis=0)
    forward = np.flatnonzero(size > 1e-12)
    if len(forward) != 2 or np.abs(np.abs(eigenvalues) - 1).max() > 1e-6:
        return None
    forward = forward[np.argsort(shares[1, forward] / size[forward])]
    modes = vectors[:, forward] / np.sqrt(size[forward])
    modes *= np.exp(-1j * np.angle(modes[[0, 2], [0, 1]]))
    start = np.zeros((5, 5))
    start[:4, :4] = np.ascontiguousarray(modes).view(float)
    start[:4, 4], start[4, 4] = np.linalg.solve(np.eye(4) - turn[:, :4], turn[:, 4]), 1
    along = (from_start.reshape(-1, 5) @ start).reshape(-1, 4, 5)
    return np.ascontiguousarray(along[..., :4]).view(complex), along[..., 4], _edwards_teng(along)


@_compiled
def coupled_magnets(k1l: Floats, k1sl: Floats, length: Floats, angle: Floats) -> Floats:
    """(n, 4, 5): the maps of magnets' bodies with both gradients."""
    maps = np.zeros((len(k1l), 4, 5))
    for n in range(len(k1l)):
        for row in range(4):
            maps[n, row, row] = 1.0
        _through_body(maps[n], k1l[n], k1sl[n], length[n], angle[n], 1.0)
    return maps


@_compiled
def _maps_from_start(
    maps: Floats,
    k1l: Floats,
    k1sl: Floats,
    length: Floats,
    angle: Floats,
    edge: Floats,
    dispersion_factor: float,
) -> Floats:
    result = np.empty((len(maps), 4, 5))
    for node in range(len(maps)):
        step, now, before = maps[node], result[node], result[node - 1]
        for row in range(4):
            a, b, c, d = step[row, 0], step[row, 1], step[row, 2], step[row, 3]
            for k in range(5):
                if node:
                    now[row, k] = a * before[0, k] + b * before[1, k] + c * before[2, k] + d * before[3, k]
                else:
                    now[row, k] = step[row, k]
            if node:
                now[row, 4] += step[row, 4]
        if length[node] or k1l[node] or k1sl[node]:
            _through_body(now, k1l[node], k1sl[node], length[node], angle[node], dispersion_factor)
        if edge[node, 0] or edge[node, 1]:
            for k in range(5):
                now[1, k] += edge[node, 0] * now[0, k]
                now[3, k] += edge[node, 1] * now[2, k]
    return result


@njit(error_model="numpy", fastmath={"contract"})
def _through_body(
    state: Floats, k1l: float, k1sl: float, length: float, angle: float, dispersion_factor: float
) -> None:
    """Multiply a (4, 5) map by that of a magnet's body, in place.

    Inside it, (x, y)'' = −K·(x, y) + (1/ρ, 0)·δ with K·l = [[k1l + θ²/l, −k1sl], [−k1sl, −k1l]]. Along the
    principal axes of K, which are turned by ψ, the two motions are those of an upright magnet.
    """
    bend = angle if length else 0.0
    mean = bend**2 / length / 2 if bend else 0.0
    split = math.copysign(math.sqrt((k1l + mean) ** 2 + k1sl**2), k1l + mean)
    cos = math.sqrt((1 + (k1l + mean) / split) / 2) if k1sl else 1.0
    sin = -k1sl / split / (2 * cos) if k1sl else 0.0
    first, second = mean + split, mean - split
    c1, s1 = cos_and_sinc(first * length)
    c2, s2 = cos_and_sinc(second * length)
    for k in range(5):
        u, pu = cos * state[0, k] + sin * state[2, k], cos * state[1, k] + sin * state[3, k]
        v, pv = cos * state[2, k] - sin * state[0, k], cos * state[3, k] - sin * state[1, k]
        u, pu = c1 * u + length * s1 * pu, c1 * pu - first * s1 * u
        v, pv = c2 * v + length * s2 * pv, c2 * pv - second * s2 * v
        if k == 4 and bend:
            kick = dispersion_factor * bend
            u += cos * kick * length / 2 * cos_and_sinc(first * length / 4)[1] ** 2
            v -= sin * kick * length / 2 * cos_and_sinc(second * length / 4)[1] ** 2
            pu, pv = pu + cos * kick * s1, pv - sin * kick * s2
        state[0, k], state[1, k] = cos * u - sin * v, cos * pu - sin * pv
        state[2, k], state[3, k] = cos * v + sin * u, cos * pv + sin * pu


@_compiled
def _edwards_teng(along: Floats) -> Floats:
    """`along` is (nodes, 4, 5), with the real and imaginary part of each mode in its first four columns."""
    result = np.empty((3, 2, len(along)))
    for mode in range(2):
        at, phase, last_real, last_imag = 2 * mode, 0.0, 1.0, 0.0
        for node in range(len(along)):
            real, imag = along[node, at, at], along[node, at, at + 1]
            slope_real, slope_imag = along[node, at + 1, at], along[node, at + 1, at + 1]
            share = real * slope_imag - imag * slope_real
            phase += phase_step(imag * last_real - real * last_imag, real * last_real + imag * last_imag)
            result[0, mode, node] = (real**2 + imag**2) / share
            result[1, mode, node] = -(real * slope_real + imag * slope_imag) / share
            result[2, mode, node], last_real, last_imag = phase, real, imag
    return result
