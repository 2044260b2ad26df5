"""What a network sees: 100 bins of a spectrum, scaled to [0, 1]. Its answer is a fraction of that window."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from betatron.errors import InputError
from betatron.tune.baselines import averaged_levels
from betatron.tune.frames.spectra import Spectra
from betatron.tune.options import FRAME_TURNS, LevelScale

BINS = 100
BIN_WIDTH = 1 / FRAME_TURNS  # tune units


def normalise(levels: np.ndarray) -> np.ndarray:
    """Scale each row to run from 0 to 1."""
    lowest = levels.min(axis=1, keepdims=True)
    span = levels.max(axis=1, keepdims=True) - lowest
    return ((levels - lowest) / np.where(span > 0, span, 1)).astype(np.float32, copy=False)


def to_fraction(bins: np.ndarray) -> np.ndarray:
    return bins / (BINS - 1)


def to_bins(fraction: np.ndarray) -> np.ndarray:
    return fraction * (BINS - 1)


def widened(window: tuple[float, float]) -> tuple[float, float]:
    """The tunes that `BINS` bins around a tune inside `window` can reach."""
    return max(window[0] - BINS * BIN_WIDTH, 0), min(window[1] + BINS * BIN_WIDTH, 0.5)


def on_network_grid(spectra: Spectra, window: tuple[float, float]) -> Spectra:
    """The bins in the widened window, `BIN_WIDTH` apart."""
    if not np.isclose(spectra.bin_width, BIN_WIDTH, rtol=1e-4):
        spectra = _rebin(spectra)
    spectra = spectra.within(widened(window))
    if len(spectra.tunes) < BINS:
        raise InputError(f"a network needs spectra that span {BINS * BIN_WIDTH:.3f} in tune")
    return spectra


def dominant_peak(levels: np.ndarray, tunes: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """The bin of each row's highest point inside `window`, once single lines are smoothed away."""
    smooth = ndimage.gaussian_filter1d(np.nan_to_num(levels), 4, axis=1)
    return np.where((tunes >= window[0]) & (tunes <= window[1]), smooth, -np.inf).argmax(axis=1)


def cut(levels: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each of `rows`, the normalised window from its start bin."""
    return normalise(levels[rows[:, None], starts[:, None] + np.arange(BINS)])


def operating_windows(
    spectra: Spectra, window: tuple[float, float], scale: LevelScale
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's input to a network (NaN for an empty frame), and the tune of that input's first bin.

    The 100 bins are centred on `window`. If that is wider, they follow the dominant peak inside it.
    """
    spectra = on_network_grid(spectra, window)
    levels, rows = averaged_levels(spectra.power, scale), np.arange(len(spectra.power))
    if window[1] - window[0] <= BINS * BIN_WIDTH:
        centres = np.full(len(rows), (np.mean(window) - spectra.tunes[0]) / spectra.bin_width)
    else:
        centres = dominant_peak(levels, spectra.tunes, window).astype(float)
    starts = np.clip(np.rint(centres - (BINS - 1) / 2).astype(int), 0, len(spectra.tunes) - BINS)
    return cut(levels, rows, starts), spectra.tunes[starts]


def _rebin(spectra: Spectra) -> Spectra:
    """Interpolate onto bins of `BIN_WIDTH`. Finer bins are smoothed first, so that no line is skipped."""
    first, last = np.ceil(spectra.tunes[0] / BIN_WIDTH), np.floor(spectra.tunes[-1] / BIN_WIDTH)
    tunes = np.arange(first, last + 1) * BIN_WIDTH
    places = (tunes - spectra.tunes[0]) / spectra.bin_width
    smooth = ndimage.gaussian_filter1d(spectra.power, 0.4 * BIN_WIDTH / spectra.bin_width, axis=1)
    left = np.clip(places.astype(int), 0, len(spectra.tunes) - 2)
    power = smooth[:, left] * (left + 1 - places) + smooth[:, left + 1] * (places - left)
    return replace(spectra, power=power, tunes=tunes)
