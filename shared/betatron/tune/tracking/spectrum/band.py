"""The bins that the tracker works on, and the spectra that it holds over them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from betatron.tune.options import FRAME_TURNS, TrackingOptions
from betatron.tune.tracking.kernels.levels import PAD

MARGIN = 20  # Bins beside the window, which show the peak's tails and the floor.
FEWEST_BINS = 96
LOWEST_TUNE, LOWEST_BIN = 0.02, 12  # That is looked for without a window. Below, a peak has no lower flank.
CLOSEST_HARMONICS = 4.0  # Bins. Any closer, and their main lobes overlap, so that they can't be removed.
BINS_PER_SAMPLE = 1.94  # A Hann window correlates neighbouring bins, so that this many count as one.
FALSE_ALARM = 1e-3  # The chance that one search of noise finds a resonance, and that it finds a line.


@dataclass(frozen=True)
class Band:
    """The window, a margin, and padding. Every position in the tracker counts bins from the first of these.

    Attributes:
        turns: in a frame.
        origin: the bin of the whole spectrum at which the band begins.
        low, high: where the tune may lie.
        usual_low: without a window, a peak below this must be clearly a beam's, as the orbit moves there too.
        spacing: from one mains harmonic to the next; 0 if there are none.
    """

    turns: int
    origin: int
    size: int
    low: float
    usual_low: float
    high: float
    spacing: float

    @classmethod
    def of(cls, turns: int, options: TrackingOptions) -> Self:
        low, high = (tune * turns for tune in options.tune_range)
        usual = low
        if not options.window:
            low = min(max(LOWEST_TUNE * turns, LOWEST_BIN), low)
        margin = max(MARGIN, (FEWEST_BINS - (high - low)) / 2)
        origin, stop = max(round(low - margin), 2) - PAD, min(round(high + margin) + 1, turns // 2) + PAD
        spacing = options.mains / options.frev * turns
        return cls(turns, origin, stop - origin, low - origin, usual - origin, high - origin, spacing)

    @property
    def unit(self) -> float:
        """The bins in a tune of 1/2048."""
        return self.turns / FRAME_TURNS

    @cached_property
    def bins(self) -> np.ndarray:
        return np.arange(self.size, dtype=float)

    @cached_property
    def inside(self) -> np.ndarray:
        """Which bins aren't padding."""
        return (self.bins >= PAD) & (self.bins < self.size - PAD)

    @cached_property
    def log_frequency(self) -> np.ndarray:
        return np.log(np.maximum(self.bins + self.origin, 1))

    @cached_property
    def mirrored(self) -> np.ndarray:
        """Indices that fill the padding with the mirror image of the bins beside it."""
        return np.pad(np.flatnonzero(self.inside), PAD, "reflect")

    def holds(self, position: float | np.ndarray) -> bool | np.ndarray:
        return (self.low <= position) & (position <= self.high)

    def around(self, centre: float, reach: float) -> slice:
        return slice(
            max(int(centre - reach + 0.5), PAD), max(min(int(centre + reach + 1.5), self.size - PAD), PAD)
        )


class Spectrum(NamedTuple):
    """The mean power in each bin of a band, and how many independent exponential samples each is worth.

    The worth allows for the correlation between bins, so that log likelihoods can be summed over them.
    """

    power: np.ndarray
    worth: np.ndarray

    @classmethod
    def of_sums(cls, sums: np.ndarray, weights: np.ndarray, samples: float) -> Self:
        """`samples` is the worth of a unit of weight."""
        weights = weights.astype(float)
        return cls(sums / (weights + 1e-9) + 1e-12, weights * samples)

    def only(self, usable: np.ndarray) -> "Spectrum":
        return Spectrum(self.power, self.worth * usable)


def running_mean(values: np.ndarray, reach: int) -> np.ndarray:
    """Over `reach` bins on each side. Beyond the ends, the values count as 0."""
    if reach >= len(values) // 2:
        return np.full(len(values), values.sum() / (2 * reach + 1))
    return np.convolve(values, np.full(2 * reach + 1, 1 / (2 * reach + 1)), "same")
