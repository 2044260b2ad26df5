"""Power spectra, frame by frame."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from betatron.errors import InputError
from betatron.tune.options import TuneOptions


@dataclass(frozen=True)
class Spectra:
    """Power in each frame (row) and bin (column), in any unit.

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
        if not self.mains:
            return np.full(len(self.tunes), np.inf)
        return np.abs((self.tunes * self.frev + self.mains / 2) % self.mains - self.mains / 2)

    def within(self, window: tuple[float, float]) -> "Spectra":
        inside = (self.tunes >= window[0]) & (self.tunes <= window[1])
        if inside.sum() < 8:
            raise InputError(f"the window holds only {inside.sum()} bins; at least 8 are needed")
        return replace(self, power=self.power[:, inside], tunes=self.tunes[inside])


def spectra_of(values: np.ndarray, options: TuneOptions) -> Spectra:
    """From turns (1-D), or from rows that are frames of turns or amplitude spectra from 0 to 0.5."""
    content = options.content or ("spectra" if values.ndim == 2 and np.nanmin(values) >= 0 else "turns")
    if content == "spectra":
        power = np.atleast_2d(values).astype(float) ** 2
        turns = 2 * (power.shape[1] - power.shape[1] % 2)
    else:
        if values.ndim == 1:
            values = sliding_window_view(values, min(options.frame_turns, len(values)))[:: options.step_turns]
        turns = values.shape[1]
        hann = np.sin(np.pi * np.arange(turns) / turns) ** 2
        power = np.abs(fft.rfft((values - values.mean(axis=1, keepdims=True)) * hann)) ** 2
    times = (np.arange(len(power)) * options.step_turns + turns / 2) / options.frev
    return Spectra(power, np.arange(power.shape[1]) / turns, times, options.frev, options.mains)
