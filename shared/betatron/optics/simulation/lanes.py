"""The compiled loops of the batch kernel. Each runs over machines innermost, so they fill vector lanes.

A state is a 2x3 matrix for each machine, stored as six rows of `LANES`: two columns of betatron motion,
and the dispersion. It is in the frame that turns with the nominal optics, where a perfect ring is the
identity. So only the errors act on it, as kicks, whatever lies between them.
"""

import math

import numpy as np
from numba import njit

from betatron.kernels import cached

# The state of this many machines fits in the first-level cache.
LANES = 256
DEGREE = 3
# arctan(t) / t as a polynomial in t², highest power first: good to 3e-11 on [0, 1].
_ARCTAN = tuple(
    np.polynomial.Chebyshev.interpolate(lambda u: np.arctan(u**0.5) / u**0.5, 12, (0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)
# Fused multiply-adds, but no assumption that values are finite: unstable machines are NaN.
_compiled = cached(error_model="numpy", fastmath={"contract", "nsz", "arcp"})


@_compiled
def track(
    polynomials: np.ndarray,
    variables: np.ndarray,
    weights: np.ndarray,
    draws: np.ndarray,
    trims: np.ndarray,
    state: np.ndarray,
    with_dispersion: bool,
    stops: np.ndarray,
    frames: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Take `state` (6 * LANES) once round one plane of the ring, and observe it on the way.

    Args:
        polynomials: (kicks, 6, DEGREE): each kick's matrix minus the identity, in powers of its size.
        variables, weights: a kick's size is `weights` (kicks, 3) times its row of `draws`, and the `trims`.
        stops: for each BPM, how many kicks come before it.
        frames: (BPMs, 3): the cosine and sine of the nominal phase there, and the nominal D/√β.
        seen: (3, BPMs, LANES), filled with the deviations of the phase since the previous BPM (2π),
            of β (relative) and of D/√β.
    """
    u, angles = state.copy(), np.zeros(LANES)
    bpm = 0
    for kick in range(len(polynomials) + 1):
        while bpm < len(stops) and stops[bpm] == kick:
            _observe(u, angles, frames[bpm], seen[0, bpm], seen[1, bpm], seen[2, bpm])
            bpm += 1
        if kick == len(polynomials):
            break
        p, drawn = polynomials[kick], draws[variables[kick]]
        a, b, e = _terms(p, 0), _terms(p, 1), _terms(p, 2)
        c, d, f = _terms(p, 3), _terms(p, 4), _terms(p, 5)
        own, first, second = weights[kick, 0], weights[kick, 1], weights[kick, 2]
        for lane in range(LANES):
            size = own * drawn[lane] + first * trims[0, lane] + second * trims[1, lane]
            m00, m01, m10, m11 = _at(a, size), _at(b, size), _at(c, size), _at(d, size)
            x, px = u[lane], u[3 * LANES + lane]
            u[lane], u[3 * LANES + lane] = x + m00 * x + m01 * px, px + m10 * x + m11 * px
            x, px = u[LANES + lane], u[4 * LANES + lane]
            u[LANES + lane], u[4 * LANES + lane] = x + m00 * x + m01 * px, px + m10 * x + m11 * px
            if with_dispersion:
                x, px = u[2 * LANES + lane], u[5 * LANES + lane]
                u[2 * LANES + lane] = x + _at(e, size) + m00 * x + m01 * px
                u[5 * LANES + lane] = px + _at(f, size) + m10 * x + m11 * px
    for place in range(6 * LANES):
        state[place] = u[place]


@_compiled
def copy_as_rows(values: np.ndarray, lanes: np.ndarray, out: np.ndarray, first_column: int) -> None:
    """`out[:, first_column:] = values[:, lanes].T`, in strips that stay in the cache."""
    for strip in range(0, len(values), 16):
        for row, lane in enumerate(lanes):
            for place in range(strip, min(strip + 16, len(values))):
                out[row, first_column + place] = values[place, lane]


@_compiled
def _terms(polynomial: np.ndarray, entry: int) -> tuple[float, float, float]:
    return polynomial[entry, 0], polynomial[entry, 1], polynomial[entry, 2]


@_compiled
def _at(terms: tuple[float, float, float], size: float) -> float:
    return size * (terms[0] + size * (terms[1] + size * terms[2]))


@_compiled
def _observe(
    u: np.ndarray,
    angles: np.ndarray,
    frame: np.ndarray,
    advance: np.ndarray,
    beating: np.ndarray,
    dispersion: np.ndarray,
) -> None:
    cos, sin, nominal = frame[0], frame[1], frame[2]
    for lane in range(LANES):
        real = cos * u[lane] + sin * u[3 * LANES + lane]
        imaginary = cos * u[LANES + lane] + sin * u[4 * LANES + lane]
        ratio = real * real + imaginary * imaginary
        angle = _arctan2(imaginary * cos - real * sin, real * cos + imaginary * sin) / (2 * math.pi)
        step = angle - angles[lane]
        advance[lane], angles[lane] = step - np.rint(step), angle
        beating[lane] = ratio - 1
        added = cos * u[2 * LANES + lane] + sin * u[5 * LANES + lane]
        dispersion[lane] = (nominal + added) / math.sqrt(ratio) - nominal


@njit(inline="always")
def _arctan2(y: float, x: float) -> float:
    """The C library's can't be vectorised."""
    steep = abs(y) > abs(x)
    t = (abs(x) if steep else abs(y)) / (abs(y) if steep else abs(x))
    angle = 0.0
    for term in _ARCTAN:
        angle = angle * (t * t) + term
    angle *= t
    angle = math.pi / 2 - angle if steep else angle
    return math.copysign(math.pi - angle if x < 0 else angle, y)
