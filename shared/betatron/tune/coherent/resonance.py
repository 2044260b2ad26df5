"""The exact likelihood of a narrow resonance that noise drives, which over a short record looks like lines.

The turns are shifted down by the tune and averaged in blocks. Such a resonance then gives Gaussian numbers z
with the covariance ⟨z_j z_k*⟩ = floor · (δ_jk + height · exp(−γ|j − k| + iω(j − k))). As γ goes to 0, that is
a steady line of unknown amplitude.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

BLOCKS = 64
HALF_WIDTHS = np.append(0, 4.0 ** np.arange(-11, 2))  # In bins of the record.
HEIGHTS = 3.0 ** np.arange(-4, 32)
ZOOMS, ZOOM_POINTS = 18, 9  # Each grid of tunes spans three steps of the one before, until it resolves sigma.
REACH = 4.0  # Bins, on each side of the first grid.


class Resonance(NamedTuple):
    """`shift`, its `sigma` and `half_width` are in tune units."""

    log_likelihood: float
    shift: float
    sigma: float
    half_width: float


def block_turns(turns: int) -> int:
    return max(-(-turns // BLOCKS), 2)


def in_blocks(shifted: np.ndarray) -> np.ndarray:
    size = block_turns(len(shifted))
    return shifted[: len(shifted) // size * size].reshape(-1, size).mean(axis=1)


def white_log_likelihood(blocks: np.ndarray) -> float:
    return float(-len(blocks) * np.log(np.mean(np.abs(blocks) ** 2) + 1e-300))


def best_resonance(shifted: np.ndarray) -> Resonance:
    """For complex turns whose line lies near a tune of 0."""
    blocks = in_blocks(shifted)
    vectors, weights, log_determinants = _modes(len(blocks))
    places, bin_width = np.arange(len(blocks)) / len(blocks), 1 / (len(blocks) * block_turns(len(shifted)))
    centre, reach, sigma = 0.0, REACH, np.nan
    for _ in range(ZOOMS):
        shifts = centre + reach * np.linspace(-1, 1, ZOOM_POINTS)
        turned = blocks * np.exp(-2j * np.pi * shifts[:, None] * places)
        squares = (turned.real @ vectors) ** 2 + (turned.imag @ vectors) ** 2
        # By half-width, shift and height.
        logs = -len(blocks) * np.log(squares @ weights / len(blocks) + 1e-300) - log_determinants
        width, best, _ = np.unravel_index(logs.argmax(), logs.shape)
        # Not knowing the width or the height widens the tune's distribution.
        chances = np.exp(logs - logs.max()).sum(axis=(0, 2))
        centre = float(np.average(shifts, weights=chances))
        sigma = np.sqrt(np.average((shifts - centre) ** 2, weights=chances))
        if sigma > reach / 8:
            break
        centre, reach = float(shifts[best]), reach * 3 / (ZOOM_POINTS - 1)
    sigma = max(sigma, reach / 8)
    return Resonance(
        float(logs.max()), *(float(bins * bin_width) for bins in (centre, sigma, HALF_WIDTHS[width]))
    )


@cache
def _modes(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each half-width: the covariance's eigenvectors; and for each height, its inverse's eigenvalues and
    the log of its determinant.
    """
    lags = np.abs(np.subtract.outer(np.arange(count), np.arange(count))) / count
    values, vectors = np.linalg.eigh(np.exp(-2 * np.pi * HALF_WIDTHS[:, None, None] * lags))
    values[0, :-1] = 0
    variances = 1 + np.maximum(values, 0)[:, :, None] * HEIGHTS
    return vectors, 1 / variances, np.log(variances).sum(axis=1)[:, None]
