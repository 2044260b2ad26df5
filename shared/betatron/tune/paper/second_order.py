"""The paper's simulator (Equations 1 and 2): a second-order resonance, mains harmonics and additive noise."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from betatron.tune.baselines import NOTCH_WIDTH
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY
from betatron.tune.paper.windows import BIN_WIDTH, BINS, normalise

BIN_HERTZ = BIN_WIDTH * LHC_REVOLUTION_FREQUENCY
FIRST_BINS = (500, 600)  # Where windows start: they then cover the LHC's tunes, 0.27 to 0.32.
LOG_DAMPING = (-2.5, -1.8)
HARMONIC_HEIGHT = (0.5, 2.0)
# A three-bin mean, forward and backward.
SMOOTHING = np.convolve(np.ones(3) / 3, np.ones(3) / 3)


@dataclass(frozen=True)
class Simulated:
    """A row a spectrum.

    Attributes:
        levels: linear, from 0 to 1.
        peaks: the true resonance, in bins from the window's first.
        first_bins: where each window lies in the whole spectrum, which places the harmonics.
    """

    levels: np.ndarray
    peaks: np.ndarray
    first_bins: np.ndarray


def simulate(
    count: int,
    rng: np.random.Generator,
    *,
    harmonics: bool = True,
    noise: float = 0.04,
    edge: float = 0,
    smooth_all: bool = False,
) -> Simulated:
    """Draw spectra.

    Args:
        noise: sigma of Equation 1, relative to the resonance's height.
        edge: how many bins the peak keeps from the window's ends.
        smooth_all: pass the whole spectrum through the filter, and not only the harmonics.
    """
    first_bins = rng.integers(*FIRST_BINS, count)
    peaks = rng.uniform(edge, BINS - 1 - edge, count)
    levels = resonance(first_bins, peaks, 10 ** rng.uniform(*LOG_DAMPING, count))
    levels += noise * rng.standard_normal(levels.shape, np.float32)
    lines = np.zeros_like(levels)
    if harmonics:
        on_line = harmonic_bins(first_bins)
        lines[on_line] = rng.uniform(*HARMONIC_HEIGHT, on_line.sum())
    levels = smooth(levels + lines) if smooth_all else levels + smooth(lines)
    return Simulated(normalise(levels), peaks, first_bins)


def resonance(first_bins: np.ndarray, peaks: np.ndarray, damping: np.ndarray) -> np.ndarray:
    """Equation 1 without its noise, scaled to 1 at the peak."""
    zeta = damping[:, None]
    natural = (first_bins + peaks)[:, None] / np.sqrt(1 - 2 * zeta**2)
    ratio = (first_bins[:, None] + np.arange(BINS)) / natural
    return 2 * zeta * np.sqrt((1 - zeta**2) / ((2 * ratio * zeta) ** 2 + (1 - ratio**2) ** 2))


def harmonic_bins(first_bins: np.ndarray) -> np.ndarray:
    """For each window, which bins are the nearest to a mains harmonic."""
    return _hertz_from_comb(first_bins) <= BIN_HERTZ / 2


def outside_notches(first_bins: np.ndarray) -> np.ndarray:
    return _hertz_from_comb(first_bins) > NOTCH_WIDTH / 2


def smooth(levels: np.ndarray) -> np.ndarray:
    return ndimage.convolve1d(levels, SMOOTHING, axis=-1)


def _hertz_from_comb(first_bins: np.ndarray) -> np.ndarray:
    distance = np.abs((np.arange(FIRST_BINS[1] + BINS) * BIN_HERTZ + 25) % 50 - 25)
    return distance[first_bins[:, None] + np.arange(BINS)]
