"""The paper's simulator (Equations 1 and 2): a second-order resonance, mains harmonics and additive noise."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from betatron.tune.baselines import NOTCH_WIDTH
from betatron.tune.frames.spectra import distance_to_comb
from betatron.tune.learning.windows import BIN_WIDTH, BINS, normalise
from betatron.tune.options import LHC_REVOLUTION_FREQUENCY

BIN_HERTZ = BIN_WIDTH * LHC_REVOLUTION_FREQUENCY
FIRST_BINS = (500, 600)  # Where windows start: they then cover the LHC's tunes, 0.27 to 0.32.
LOG_DAMPING = (-2.5, -1.8)
HARMONIC_HEIGHT = (0.5, 2.0)
# A three-bin mean, forward and backward.
SMOOTHING = np.convolve(np.ones(3) / 3, np.ones(3) / 3)
BLOCK = 1000  # Spectra that stay in the processor's cache.
_HERTZ_FROM_COMB = distance_to_comb(np.arange(FIRST_BINS[1] + BINS) * BIN_HERTZ, 50)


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

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """A first bin, and some of the rows that have it, and so have their harmonics in the same bins."""
        for first_bin in np.unique(self.first_bins).tolist():
            rows = np.flatnonzero(self.first_bins == first_bin)
            yield from ((first_bin, rows[at : at + BLOCK]) for at in range(0, len(rows), BLOCK))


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
    damping = 10 ** rng.uniform(*LOG_DAMPING, count)
    levels = rng.standard_normal((count, BINS), np.float32)
    for first in range(0, count, BLOCK):
        rows = slice(first, first + BLOCK)
        block = noise * levels[rows] + resonance(first_bins[rows], peaks[rows], damping[rows])
        lines = np.zeros_like(block)
        if harmonics:
            on_line = np.flatnonzero(harmonic_bins(first_bins[rows]))
            lines.flat[on_line] = rng.uniform(*HARMONIC_HEIGHT, len(on_line))
        levels[rows] = normalise(smooth(block + lines) if smooth_all else block + smooth(lines))
    return Simulated(levels, peaks, first_bins)


def resonance(first_bins: np.ndarray, peaks: np.ndarray, damping: np.ndarray) -> np.ndarray:
    """The amplitude response of a damped oscillator, scaled to 1 at its peak: Equation 1 without its noise.

    It is 1 / sqrt(1 + d²), where d is the `detuning`.
    """
    return 1 / np.sqrt(1 + detuning(first_bins, peaks, damping) ** 2)


def detuning(first_bins: np.ndarray | int, peaks: np.ndarray, damping: np.ndarray) -> np.ndarray:
    """Each bin's distance from the peak, in half-widths:

        d = g (f² / f₀² − 1),    g = (1 − 2 ζ²) / (2 ζ sqrt(1 − ζ²)).

    f is the bin's frequency and f₀ = first_bins + peaks the peak's, both in bins. ζ is the damping ratio, and
    g follows from Equation 2.
    """
    centre = first_bins + peaks
    factor = (1 - 2 * damping**2) / (2 * damping * np.sqrt(1 - damping**2)) / centre**2
    peak, twice_centre, factor = np.array([peaks, 2 * centre, factor], np.float32)[..., None]
    away = np.arange(BINS, dtype=np.float32) - peak
    return factor * away * (away + twice_centre)


def harmonic_bins(first_bins: np.ndarray | int) -> np.ndarray:
    """For each window, which bins are the nearest to a mains harmonic."""
    return sliding_window_view(_HERTZ_FROM_COMB <= BIN_HERTZ / 2, BINS)[first_bins]


def outside_notches(first_bins: np.ndarray | int) -> np.ndarray:
    return sliding_window_view(_HERTZ_FROM_COMB > NOTCH_WIDTH / 2, BINS)[first_bins]


def smooth(levels: np.ndarray) -> np.ndarray:
    return ndimage.convolve1d(levels, SMOOTHING, axis=-1)
