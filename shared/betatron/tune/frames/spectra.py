"""Spectra, frame by frame."""

from dataclasses import dataclass, replace

import numpy as np

from betatron.errors import InputError


@dataclass(frozen=True)
class Spectra:
    """Power in each frame (row) and bin (column), in any unit. A gap is a row of NaN.

    Attributes:
        tunes: the centre of each bin, in tune units; evenly spaced.
        times: the centre of each frame, in s.
        frev, mains: the revolution and mains frequencies, in Hz.
    """

    power: np.ndarray
    tunes: np.ndarray
    times: np.ndarray
    frev: float
    mains: float

    @property
    def bin_width(self) -> float:
        """In tune units."""
        return float(self.tunes[1] - self.tunes[0])

    def distance_to_comb(self) -> np.ndarray:
        """From each bin to the nearest mains harmonic, in Hz."""
        return distance_to_comb(self.tunes * self.frev, self.mains)

    def within(self, window: tuple[float, float]) -> "Spectra":
        inside = bins_within(self.tunes, window)
        return replace(self, power=self.power[:, inside], tunes=self.tunes[inside])


def distance_to_comb(hertz: np.ndarray, mains: float) -> np.ndarray:
    """From each frequency to the nearest harmonic of `mains`, all in Hz. Infinite if `mains` is 0."""
    return np.abs((hertz + mains / 2) % mains - mains / 2) if mains else np.full(len(hertz), np.inf)


def bins_within(tunes: np.ndarray, window: tuple[float, float]) -> slice:
    first, stop = np.searchsorted(tunes, window[0]), np.searchsorted(tunes, window[1], "right")
    if stop - first < 8:
        raise InputError(f"the window holds only {stop - first} bins; at least 8 are needed")
    return slice(int(first), int(stop))


def power_of(amplitudes: np.ndarray) -> np.ndarray:
    """With a row of NaN for each gap."""
    power = np.square(np.abs(amplitudes), dtype=float)
    power[~(power.max(axis=1) > 0) | ~np.isfinite(power.max(axis=1))] = np.nan
    return power
