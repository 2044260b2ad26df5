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

from betatron.tune.tracking.spectrum.band import BINS_PER_SAMPLE, Band, Spectrum

# The parameters. A centre and a height follow for each peak. Widths, tails, floors and heights are logarithms.
WIDTH, TAILS, TILT, FLOOR, SLOPE, SHARED = range(6)
CENTRES, HEIGHTS = slice(SHARED, None, 2), slice(SHARED + 1, None, 2)

NARROWEST = 1.0  # The window's own width.
SPAN_WIDTHS, SHORTEST_SPAN, LONGEST_SPAN = 10, 32.0, 1 / 16  # What is fitted: in widths, bins and tune.
# The widths of the Gaussian priors. A floor is about e⁻⁴ of the height, which matters only if tails hide it.
TAILS_SIGMA, SLOPE_SIGMA, FLOOR_SIGMA, FLOOR_DEPTH = 0.8, 2.3, 4.0, 4.0
# The tilt is that of the mirror image, to within this share of it and this much over a width.
MIRROR_DOUBT, TILT_SIGMA = 0.3, 0.004
# A pattern of sidebands has these peaks. They are evenly spaced, to within the first figure in bins, and the
# logs of their heights are symmetric to within the second. Each order is lower, by about the third and fourth.
ORDERS = np.arange(-3, 4)
UNEVEN, UNEQUAL, ORDER_DROP, ORDER_SIGMA = 0.03, 0.25, 1.5, 2.5
MOST_STEPS, CONVERGED = 16, 0.2  # A fit ends when a step promises less than this in log likelihood.


@dataclass(frozen=True)
class Shape:
    """`pivot` is ln f₀, in bins of the whole spectrum. With sidebands, the first peaks are those of `ORDERS`."""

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
    def wings(self) -> float:
        """The profile far from the centre, times the distance squared."""
        return exp(self.values[TAILS] + 2 * self.values[WIDTH])

    def with_peaks(self, centres: np.ndarray, heights: np.ndarray, narrowed: float = 1.0, has_sidebands: bool = False) -> "Shape":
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
        return np.exp(self.values[FLOOR] + self.values[SLOPE] * (log_frequency - self.pivot))

    def peaks(self, bins: np.ndarray) -> np.ndarray:
        """Each peak's power in these bins, a row each."""
        return self._parts(bins)[0]

    def _parts(self, bins: np.ndarray) -> tuple[np.ndarray, ...]:
        distance = bins - self.centres[:, None]
        scaled, tails = distance * exp(-self.values[WIDTH]), exp(self.values[TAILS])
        u = 1 / (1 + scaled * scaled)
        root = np.maximum(1 - self.values[TILT] / 2 * distance, 0.4)  # It stops short of the mirror image.
        lorentzian, core = self.heights[:, None] * u / (root * root), (1 - tails) * u * u
        return lorentzian * (tails + core), lorentzian, core, u, scaled, distance / root

    def with_derivatives(self, bins: np.ndarray, log_frequency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected power, and its derivative by each parameter."""
        (peaks, lorentzian, core, u, scaled, lever), tails = self._parts(bins), exp(self.values[TAILS])
        floor, flank = self.floor(log_frequency), 2 * lorentzian * u * (tails + 3 * core) * scaled
        rows = np.empty((len(self.values), len(bins)))
        rows[WIDTH], rows[TAILS] = (flank * scaled).sum(0), tails * (lorentzian * (1 - u * u)).sum(0)
        rows[TILT], rows[FLOOR], rows[SLOPE] = (peaks * lever).sum(0), floor, floor * (log_frequency - self.pivot)
        rows[CENTRES], rows[HEIGHTS] = flank * exp(-self.values[WIDTH]), peaks
        return floor + peaks.sum(0), rows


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

    It takes each P_j as the mean of n_j independent, exponentially distributed samples, and is 0 for a perfect
    fit.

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
    """Maximise the posterior by Fisher scoring. Each step δ of the parameters θ solves

        (F + D + 1 / σ²) δ = g − (θ − μ) / σ²,
        g_a = Σ n_j (P_j − S_j) ∂_a S_j / S_j²,    F_ab = Σ n_j ∂_a S_j ∂_b S_j / S_j².

    μ and σ are the priors' means and widths. D is a damping that keeps steps short along what the data
    doesn't decide, and a step that lowers the posterior is shortened.
    """
    span = span or shape.span(band)
    bins, frequency, power, worth = (row[span] for row in (band.bins, band.log_frequency, *spectrum))
    means, precisions = _priors(shape, band)
    best, step, trial = -np.inf, np.zeros(len(shape.values)), shape
    for _ in range(MOST_STEPS):
        expected, rows = trial.with_derivatives(bins, frequency)
        pull, trial_ratio = precisions @ (trial.values - means), power / expected
        posterior = log_likelihood(trial_ratio, worth) - float(pull @ (trial.values - means)) / 2
        if posterior > best:
            best, shape, ratio = posterior, trial, trial_ratio
            rows /= expected
            weighted, units = rows * worth, np.ones(len(step))
            units[CENTRES] = shape.width
            gradient, damping = weighted @ (ratio - 1) - pull, 0.25 / units**2
            # These stay at their bounds.
            damping[TAILS] += 1e9 * (shape.values[TAILS] >= 0 and gradient[TAILS] > 0)
            damping[WIDTH] += 1e9 * (shape.values[WIDTH] <= log(NARROWEST) and gradient[WIDTH] < 0)
            information = weighted @ rows.T + precisions
            information.ravel()[:: len(step) + 1] += damping
            step = np.linalg.solve(information, gradient)
            step /= max(1.0, np.abs(step / units).max())
        else:
            step *= 0.3
        if gradient @ step < 2 * CONVERGED:
            break
        values = shape.values + step
        values[TAILS], values[WIDTH] = min(values[TAILS], 0), max(values[WIDTH], log(NARROWEST))
        trial = Shape(values, shape.pivot, shape.has_sidebands)
    # The deviance of a mean of n exponentials is 1 + 1/6n on average, and a bin holds more than its worth.
    seen = worth[worth > 0] * BINS_PER_SAMPLE
    usual = np.sum(1 + 1 / (6 * np.maximum(seen, 1)))
    dispersion = -2 * BINS_PER_SAMPLE * log_likelihood(ratio, worth) / max(usual, 1)
    return Fit(shape, span, best, ratio, max(dispersion, 1.0), information)
