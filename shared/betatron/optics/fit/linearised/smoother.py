"""Kalman recursions for a random walk that is read along the way.

A walk is a list of events, each with a vector h and a variance. A *kick* adds h times a random number
to the state. A *reading* gives h·state plus noise. With K the covariance of the readings, these
functions apply K^(-1/2) and K^(-1), in time proportional to the number of events
(de Jong, J. Am. Stat. Assoc. 84, 1989).
"""

import numpy as np
from numba import njit

from betatron.arrays import Floats, Mask
from betatron.kernels import cached

_kernel = cached(fastmath={"contract", "reassoc"}, error_model="numpy")


@_kernel
def filter_gains(vectors: Floats, is_reading: Mask, variance: Floats) -> tuple[Floats, Floats]:
    """At each reading: the Kalman gain P·h / F, and 1/√F.

    P is the state's covariance given the earlier readings, and F = hᵀ·P·h + variance that of the innovation.
    """
    size = vectors.shape[1]
    gains, weight = np.zeros_like(vectors), np.zeros(len(vectors))
    covariance, spread = np.zeros((size, size)), np.zeros(size)
    for event in range(len(vectors)):
        h = vectors[event]
        if is_reading[event]:
            expected = 0.0
            for i in range(size):
                spread[i] = 0.0
                for j in range(size):
                    spread[i] += covariance[i, j] * h[j]
                expected += h[i] * spread[i]
            scale = -1 / (max(expected, 0.0) + variance[event])
            weight[event] = np.sqrt(-scale)
            for i in range(size):
                gains[event, i] = -scale * spread[i]
            h = spread
        else:
            scale = variance[event]
        for i in range(size):
            for j in range(size):
                covariance[i, j] += scale * h[i] * h[j]
    return gains, weight


@_kernel
def whiten(vectors: Floats, is_reading: Mask, gains: Floats, weight: Floats, signals: Floats) -> None:
    """Multiply `signals`, (readings, columns), by K^(-1/2) in place."""
    state, reading = np.zeros((vectors.shape[1], signals.shape[1])), 0
    for event in range(len(vectors)):
        if is_reading[event]:
            innovation = signals[reading]
            reading += 1
            _add_projection(innovation, -1.0, vectors[event], state)
            _add_outer(state, gains[event], innovation)
            for k in range(len(innovation)):
                innovation[k] *= weight[event]


@_kernel
def scores(
    vectors: Floats, is_reading: Mask, gains: Floats, weight: Floats, white: Floats, out: Floats
) -> Floats:
    """jᵀ K⁻¹ y, for j the readings' response to an event and y a whitened column.

    They go into `out`, (events, columns), unless that has no rows. Returns each event's sum of squares.
    """
    columns, reading = white.shape[1], len(white)
    squares, later, spare = np.zeros(len(vectors)), np.zeros((vectors.shape[1], columns)), np.zeros(columns)
    for event in range(len(vectors) - 1, -1, -1):
        score = out[event] if len(out) else spare
        if is_reading[event]:
            reading -= 1
            for k in range(columns):
                score[k] = white[reading, k] * weight[event]
            _add_projection(score, -1.0, gains[event], later)
            _add_outer(later, vectors[event], score)
        else:
            for k in range(columns):
                score[k] = 0.0
            _add_projection(score, 1.0, vectors[event], later)
        total = 0.0
        for k in range(columns):
            total += score[k] * score[k]
        squares[event] = total
    return squares


@_kernel
def informations(vectors: Floats, is_reading: Mask, gains: Floats, weight: Floats) -> Floats:
    """jᵀ K⁻¹ j for each event."""
    size = vectors.shape[1]
    result, later, pull = np.zeros(len(vectors)), np.zeros((size, size)), np.zeros(size)
    for event in range(len(vectors) - 1, -1, -1):
        h = vectors[event]
        probe = gains[event] if is_reading[event] else h
        total = weight[event] ** 2
        for i in range(size):
            pull[i] = 0.0
            for j in range(size):
                pull[i] += later[i, j] * probe[j]
            total += probe[i] * pull[i]
        result[event] = total
        if is_reading[event]:
            for i in range(size):
                for j in range(size):
                    later[i, j] += total * h[i] * h[j] - h[i] * pull[j] - pull[i] * h[j]
    return result


@njit(inline="always")
def _add_projection(target: Floats, sign: float, vector: Floats, matrix: Floats) -> None:
    for i in range(len(vector)):
        factor = sign * vector[i]
        if factor != 0:
            for k in range(len(target)):
                target[k] += factor * matrix[i, k]


@njit(inline="always")
def _add_outer(matrix: Floats, vector: Floats, row: Floats) -> None:
    for i in range(len(vector)):
        factor = vector[i]
        if factor != 0:
            for k in range(len(row)):
                matrix[i, k] += factor * row[k]
