"""Spectra, frame by frame."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import fft

from betatron.errors import InputError
from betatron.tune.options import Scale

MOST_MISSING = 0.25  # Of a frame's turns. With more, it is a gap.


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
        if not self.mains:
            return np.full(len(self.tunes), np.inf)
        return np.abs((self.tunes * self.frev + self.mains / 2) % self.mains - self.mains / 2)

    def within(self, window: tuple[float, float]) -> "Spectra":
        inside = bins_within(self.tunes, window)
        return replace(self, power=self.power[:, inside], tunes=self.tunes[inside])


def bins_within(tunes: np.ndarray, window: tuple[float, float]) -> slice:
    first, stop = np.searchsorted(tunes, window[0]), np.searchsorted(tunes, window[1], "right")
    if stop - first < 8:
        raise InputError(f"the window holds only {stop - first} bins; at least 8 are needed")
    return slice(int(first), int(stop))


def transform(frames: np.ndarray) -> np.ndarray:
    """The Hann spectrum of each row of turns, as complex64. A row that is constant or mostly missing gives 0."""
    with np.errstate(all="ignore"):
        means = frames.mean(axis=1, keepdims=True, dtype=np.float32 if frames.dtype == np.float32 else float)
        # The offset goes before the precision does.
        centred = np.subtract(frames, means, out=np.empty(frames.shape, np.float32), casting="unsafe")
        for row in np.flatnonzero(~np.isfinite(means[:, 0])):
            known = np.isfinite(frames[row])
            enough = known.mean() >= 1 - MOST_MISSING
            centred[row] = np.where(known, frames[row] - frames[row, known].mean(), 0) if enough else 0
        for row in np.flatnonzero(centred[:, 0] == centred[:, frames.shape[1] // 2]):
            if np.ptp(centred[row]) == 0:
                centred[row] = 0
        centred *= _hann(frames.shape[1])
    return fft.rfft(centred, overwrite_x=True)


@cache
def _hann(turns: int) -> np.ndarray:
    return (np.sin(np.pi * np.arange(turns) / turns) ** 2).astype(np.float32)


def centre_kick(frame: np.ndarray) -> np.ndarray:
    """Move an oscillation that dies out early to the middle, where the Hann window doesn't hide it."""
    with np.errstate(all="ignore"):
        turns = len(frame)
        signal = np.nan_to_num(frame - np.median(frame[turns // 2 :]), posinf=0, neginf=0)
        energy = np.diff(signal, append=signal[-1]) ** 2
        excess = energy - energy[-turns // 4 :].mean()
        if not excess.sum() > 0.5 * energy.sum() > 0:
            return frame
        shift = turns // 2 - int(np.searchsorted(np.maximum.accumulate(excess.cumsum()), excess.sum() / 2))
    return np.concatenate([np.zeros(shift), signal[:-shift]]) if shift > 0.3 * turns else frame


def amplitudes_of(spectra: np.ndarray, scale: Scale, turns: int) -> np.ndarray:
    """Logged spectra in the form that `transform` gives, but without phases."""
    values = spectra[:, : turns // 2 + 1].astype(np.float32)
    with np.errstate(all="ignore"):
        if scale == "db":
            values = np.exp(values * np.float32(np.log(10) / 20))
        values = np.sqrt(np.abs(values)) if scale == "power" else np.abs(values)
    values[np.ptp(values, axis=1) == 0] = 0
    for row in np.flatnonzero(~np.isfinite(values.sum(axis=1))):
        known = np.flatnonzero(np.isfinite(values[row]))
        enough = len(known) >= (1 - MOST_MISSING) * values.shape[1]
        values[row] = np.interp(np.arange(values.shape[1]), known, values[row, known]) if enough else 0
    return np.pad(values, ((0, 0), (0, turns // 2 + 1 - values.shape[1])), "edge").astype(np.complex64)


def turns_behind(spectrum: np.ndarray) -> int:
    """The length of the frame that a logged spectrum came from. It may have both halves of the FFT."""
    bins = len(spectrum)
    is_mirrored = np.ptp(spectrum[1:]) > 0 and np.allclose(spectrum[1:], spectrum[:0:-1], rtol=1e-3, atol=0)
    return bins if is_mirrored else 2 * (bins - bins % 2)


def power_of(amplitudes: np.ndarray) -> np.ndarray:
    """With a row of NaN for each gap."""
    power = np.square(np.abs(amplitudes), dtype=float)
    power[~(power.max(axis=1) > 0) | ~np.isfinite(power.max(axis=1))] = np.nan
    return power
