"""Linear maps of magnets, and between the rows of a twiss table.

A map is (2 planes, 2, 3). Its third column is the dispersion that is generated on the way.
"""

import math

import numpy as np
import pandas as pd
from numba import njit

from betatron.arrays import Floats, Indices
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


def exit_face_strength(angle: Floats, length: Floats, e2: Floats, direction: int) -> Floats:
    """tan(e2)/ρ in 1/m: the thin lens, defocusing in x, that a bend's exit face is. Zero if it is thin."""
    # MAD-X lists the faces of a ring run backwards with the opposite sign.
    return angle / np.where(length, length, np.inf) * np.tan(direction * e2)


def face_matrices(edge: Floats) -> Floats:
    """The maps of faces of this `exit_face_strength`."""
    return magnet_matrices(-edge, np.zeros(len(edge)), np.zeros(len(edge)))


def whole_magnets(k1l: Floats, length: Floats, angle: Floats, edge: Floats) -> Floats:
    """The maps of the bodies and their exit faces. An entry face belongs to the fixed map before."""
    bodies = magnet_matrices(k1l, length, angle)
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


def maps_between(table: pd.DataFrame, start: Indices, end: Indices) -> Floats:
    """(n, 2, 2, 3) maps between rows of a twiss table. Row -1 is the ring's start: its end, a turn ago.

    They follow from β, α and the phase advance at both ends (Courant and Snyder, 1958). The third column
    is what the dispersion at the end has beyond that of the start, mapped there.
    """
    maps = np.zeros((len(start), 2, 2, 3))
    for plane, letter in enumerate("XY"):
        beta, alpha, phase = (table[column + letter].to_numpy(float) for column in ("BET", "ALF", "MU"))
        advance = 2 * np.pi * (phase[end] - phase[start] * (start >= 0))
        cos, sin = np.cos(advance), np.sin(advance)
        ratio, mean = np.sqrt(beta[end] / beta[start]), np.sqrt(beta[end] * beta[start])
        a0, a1 = alpha[start], alpha[end]
        terms = [
            ratio * (cos + a0 * sin),
            mean * sin,
            ((a0 - a1) * cos - (1 + a0 * a1) * sin) / mean,
            (cos - a1 * sin) / ratio,
        ]
        maps[:, plane, :, :2] = np.stack(terms, axis=-1).reshape(-1, 2, 2)
    dispersion = table[["DX", "DPX"]].to_numpy(float)[:, :, None]
    maps[:, 0, :, 2:] = dispersion[end] - maps[:, 0, :, :2] @ dispersion[start]
    return maps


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
