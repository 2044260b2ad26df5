"""Peaks of one shape on a floor, and their fit to a spectrum.

With x the distance from a peak's centre and u = 1 / (1 + (x / width)²), its profile is
tails · u + (1 − tails) · u³. `tails` is 1 for a Lorentzian, and near 0 for a Gaussian. The expected power is

    Σ height · profile(x) / (1 − tilt · x / 2)²  +  floor · (f / f₀)^slope,

summed over the peaks, at the frequency f. x and the width are in bins.

A pickup sees a resonance twice, at the tune and at 1 − tune, and each peak is tilted by the other's tail.
"""

from dataclasses import dataclass
from functools import cache
from math import exp, log, pi, tan
from typing import Self

import numpy as np

from betatron.tune.tracking.kernels.scoring import (
    FLOOR,
    LEAST_ROOT,
    NARROWEST,
    SHARED,
    SLOPE,
    TAILS,
    TILT,
    WIDTH,
    maximise,
)
from betatron.tune.tracking.spectrum.band import BINS_PER_SAMPLE, Band, Spectrum

CENTRES, HEIGHTS = slice(SHARED, None, 2), slice(SHARED + 1, None, 2)

SPAN_WIDTHS, SHORTEST_SPAN, LONGEST_SPAN = 10, 32.0, 1 / 16  # What is fitted: in widths, bins and tune.
# The widths of the Gaussian priors. A floor is about e⁻⁴ of the height, which matters only if tails hide it.
TAILS_SIGMA, SLOPE_SIGMA, FLOOR_SIGMA, FLOOR_DEPTH = 0.8, 2.3, 4.0, 4.0
FLOOR_RANGE = 12.0  # In logarithms. A slope fitted near the peak says no more than this of the far floor.
# The tilt is that of the mirror image, to within this share of it and this much over a width.
MIRROR_DOUBT, TILT_SIGMA = 0.2, 0.003
# A pattern of sidebands has these peaks. They are evenly spaced, to within the first figure in bins, and the
# logs of their heights are symmetric to within the second. Each order is lower by the third,
# give or take the fourth.
ORDERS = np.arange(-3, 4)
UNEVEN, UNEQUAL, ORDER_DROP, ORDER_SIGMA = 0.03, 0.25, 1.5, 2.5


@dataclass(frozen=True)
class Shape:
    """`pivot` is ln f₀, in bins of the whole spectrum. With sidebands, the first peaks are the `ORDERS`."""

    values: np.ndarray
    pivot: float
    has_sidebands: bool = False

    @classmethod
    def guess(cls, band: Band, centre: float, width: float, height: float, floor: float) -> Self:
        values = np.array([log(width), 0, 0, log(floor), 0, centre, log(height)])
        return cls(values, float(band.log_frequency[int(centre)]))

    @property
    def centres(self) -> np.ndarray:
        return self.values[CENTRES]

    @property
    def heights(self) -> np.ndarray:
        return np.exp(self.values[HEIGHTS])

    @property
    def n_own(self) -> int:
        """How many of the peaks belong together. The rest are neighbours."""
        return len(ORDERS) if self.has_sidebands else 1

    @property
    def middle(self) -> float:
        centres = self.centres.tolist()
        return (min(centres) + max(centres)) / 2

    @property
    def width(self) -> float:
        """The half-width at half power, which is about half of the parameter without tails."""
        return exp(self.values[WIDTH]) * (1 + exp(self.values[TAILS])) / 2

    @property
    def prominence(self) -> float:
        """The highest peak's height over the floor."""
        return exp(self.values[HEIGHTS].max() - self.values[FLOOR])

    @property
    def wings(self) -> float:
        """The profile far from the centre, times the distance squared."""
        return exp(self.values[TAILS] + 2 * self.values[WIDTH])

    def with_peaks(
        self, centres: np.ndarray, heights: np.ndarray, narrowed: float = 1.0, has_sidebands: bool = False
    ) -> "Shape":
        values = np.append(self.values[:SHARED], np.column_stack([centres, np.log(heights)]))
        values[WIDTH] = max(values[WIDTH] + log(narrowed), log(NARROWEST))
        return Shape(values, self.pivot, has_sidebands)

    def moved(self, distance: float) -> "Shape":
        values = self.values.copy()
        values[CENTRES] += distance
        return Shape(values, self.pivot, self.has_sidebands)

    def reach(self, band: Band) -> float:
        """How far from the middle of its peaks the bins say something about them."""
        apart = float(self.centres.max()) - self.middle
        reach = max(SPAN_WIDTHS * self.width, SHORTEST_SPAN) + apart
        return min(reach, max(SHORTEST_SPAN, LONGEST_SPAN * band.turns))

    def span(self, band: Band) -> slice:
        return band.around(self.middle, self.reach(band))

    def floor(self, log_frequency: np.ndarray) -> np.ndarray:
        rise = np.clip(self.values[SLOPE] * (log_frequency - self.pivot), -FLOOR_RANGE, FLOOR_RANGE)
        return np.exp(self.values[FLOOR] + rise)

    def peaks(self, bins: np.ndarray) -> np.ndarray:
        """Each peak's power in these bins, a row each."""
        distance, tails = bins - self.centres[:, None], exp(self.values[TAILS])
        u = 1 / (1 + distance * distance * exp(-2 * self.values[WIDTH]))
        root = np.maximum(1 - self.values[TILT] / 2 * distance, LEAST_ROOT)
        return self.heights[:, None] * u * (tails + (1 - tails) * u * u) / (root * root)


@dataclass(frozen=True)
class Fit:
    """A shape at the maximum of its posterior.

    Attributes:
        ratio: of the measured to the expected power, in the bins of `span`.
        dispersion: the variance of that over what noise alone gives, and at least 1. Evidence is divided by
            it, so that a rough spectrum that the shape doesn't explain convinces of nothing.
        information: the inverse of the parameters' covariance.
    """

    shape: Shape
    span: slice
    log_posterior: float
    ratio: np.ndarray
    dispersion: float
    information: np.ndarray


def log_likelihood(ratio: np.ndarray, worth: np.ndarray) -> float:
    """The Whittle log likelihood of the measured power P_j, given the expected power S_j in each bin j:

        ln L = Σ n_j (ln(P_j / S_j) − P_j / S_j + 1).

    It takes each P_j as the mean of n_j independent, exponentially distributed samples, and is 0 for a
    perfect fit.

    Reference: P. Whittle, "Estimation and information in stationary time series", Ark. Mat. 2 (1953) 423.
    """
    return float(worth @ (np.log(ratio) - ratio + 1))


def _priors(shape: Shape, band: Band) -> tuple[np.ndarray, np.ndarray]:
    """The parameters' means, and the inverse of their covariance, which is 0 for a flat prior."""
    means, precisions = np.zeros((2, len(shape.values)))
    precisions[TAILS], precisions[SLOPE] = TAILS_SIGMA**-2, SLOPE_SIGMA**-2
    if len(shape.centres):
        angle = 2 * pi * (shape.centres[shape.n_own // 2] + band.origin) / band.turns
        # A mirror image that overlaps the peak is more than a tilt.
        steepest = 0.5 / shape.width
        means[TILT] = min(max(-2 * pi / band.turns / (tan(angle) or 1e-9), -steepest), steepest)
        precisions[TILT] = 1 / ((MIRROR_DOUBT * means[TILT]) ** 2 + (TILT_SIGMA / max(shape.width, 4)) ** 2)
        means[FLOOR], precisions[FLOOR] = shape.values[HEIGHTS].max() - FLOOR_DEPTH, FLOOR_SIGMA**-2
    matrix = np.diag(precisions)
    if shape.has_sidebands:
        centres, heights = (slice(first, first + 2 * len(ORDERS), 2) for first in (SHARED, SHARED + 1))
        means[heights] = -ORDER_DROP * np.abs(ORDERS)
        matrix[centres, centres], matrix[heights, heights] = _sideband_ties()
    return means, matrix


@cache
def _sideband_ties() -> tuple[np.ndarray, np.ndarray]:
    """The inverse covariances of their centres and of their heights, which only bind differences."""
    each = np.eye(len(ORDERS))
    uneven = np.diff(each, 2, axis=0) / UNEVEN
    unequal = np.vstack([(each - each[::-1])[ORDERS > 0] / UNEQUAL, np.diff(each, axis=0) / ORDER_SIGMA])
    return uneven.T @ uneven, unequal.T @ unequal


def fit(shape: Shape, spectrum: Spectrum, band: Band, span: slice | None = None) -> Fit:
    """Maximise the posterior by Fisher scoring (`kernels.scoring`)."""
    span, count = span or shape.span(band), len(shape.values)
    data = np.array(
        [band.bins[span], band.log_frequency[span] - shape.pivot, *(row[span] for row in spectrum)]
    )
    values, all_rows = shape.values.copy(), np.ones((2, count + 1, data.shape[1]))
    systems, work = np.zeros((2, count + 1, count)), np.zeros((count + 3, count))
    best, kept = maximise(values, data, *_priors(shape, band), all_rows, systems, work)
    rows, system = all_rows[kept], systems[kept]
    # The deviance of a mean of n exponentials is 1 + 1/6n on average, and a bin holds more than its worth.
    worth = data[-1]
    seen = np.count_nonzero(worth)
    usual = seen * (1 + 1 / (6 * max(worth.sum() * BINS_PER_SAMPLE / (seen or 1), 1)))
    dispersion = -2 * BINS_PER_SAMPLE * log_likelihood(rows[-1], worth) / (usual or 1)
    found = Shape(values, shape.pivot, shape.has_sidebands)
    return Fit(found, span, best, rows[-1], max(dispersion, 1.0), system[:-1])
