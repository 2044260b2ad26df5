"""Linear maps of upright magnets.

A map is (2 planes, 2, 3). Its third column is the dispersion that is generated on the way.
"""

import math

import numpy as np
from numba import njit

from betatron.arrays import Floats
from betatron.kernels import cached


@cached(error_model="numpy")
def magnet_matrices(k1l: Floats, length: Floats, angle: Floats) -> Floats:
    """The maps of magnets' bodies, thick or thin. Positive `k1l` (1/m) focuses in x. `angle` θ is in rad.

    With φ² = (k1l + θ²/l)·l in x and −k1l·l in y, a body of length l is [[cos φ, l·sin φ/φ],
    [−φ·sin φ/l, cos φ]], and in x it generates the dispersion (θ·l·(1 − cos φ)/φ², θ·sin φ/φ).
    """
    maps = np.zeros((len(k1l), 2, 2, 3))
    for n in range(len(k1l)):
        bend = angle[n] if length[n] else 0.0
        horizontal = k1l[n] + (bend**2 / length[n] if bend else 0.0)
        for plane, focusing in enumerate((horizontal, -k1l[n])):
            cosine, sinc = cos_and_sinc(focusing * length[n])
            maps[n, plane, 0, 0] = maps[n, plane, 1, 1] = cosine
            maps[n, plane, 0, 1], maps[n, plane, 1, 0] = length[n] * sinc, -focusing * sinc
            if bend and plane == 0:
                maps[n, 0, 0, 2] = bend * length[n] / 2 * cos_and_sinc(focusing * length[n] / 4)[1] ** 2
                maps[n, 0, 1, 2] = bend * sinc
    return maps


def face_matrices(edge: Floats) -> Floats:
    """The maps of bends' faces: thin lenses. `edge` is (n, 2): Δx'/x and Δy'/y, in 1/m."""
    maps = np.tile(np.eye(2, 3), (len(edge), 2, 1, 1))
    maps[:, :, 1, 0] = edge
    return maps


def whole_magnets(
    k1l: Floats, length: Floats, angle: Floats, edge: Floats, dispersion_factor: float
) -> Floats:
    """The maps of the bodies and their exit faces, as `Ring` has them. An entry face is in the map before."""
    bodies = magnet_matrices(k1l, length, angle)
    if dispersion_factor != 1:
        bodies[..., 2] *= dispersion_factor
    return compose(face_matrices(edge), bodies) if edge.any() else bodies


@cached()
def compose(second: Floats, first: Floats) -> Floats:
    """The products of two arrays of maps."""
    steps = np.empty_like(first)
    for node in range(len(first)):
        for plane in range(2):
            for row in range(2):
                a, b = second[node, plane, row, 0], second[node, plane, row, 1]
                for column in range(3):
                    steps[node, plane, row, column] = (
                        a * first[node, plane, 0, column] + b * first[node, plane, 1, column]
                    )
                steps[node, plane, row, 2] += second[node, plane, row, 2]
    return steps


@njit(inline="always")
def cos_and_sinc(square: float) -> tuple[float, float]:
    """cos φ and sin φ / φ, from φ², which is negative in a defocusing plane."""
    if square == 0:
        return 1.0, 1.0
    phase = math.sqrt(abs(square))
    if square > 0:
        return math.cos(phase), math.sin(phase) / phase
    sinh = math.sinh(phase)
    return math.sqrt(1 + sinh**2), sinh / phase


@njit(inline="always")
def phase_step(sine: float, cosine: float) -> float:
    """The advance, in 2π, that has this direction. It is under one turn."""
    advance = math.atan2(sine, cosine) / (2 * math.pi)
    # Rounding can make a zero-length step slightly negative; only a real advance past π wraps.
    return advance + 1 if advance < -1e-3 else advance
