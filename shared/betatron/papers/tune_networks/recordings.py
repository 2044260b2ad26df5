"""Recordings as the networks use them: spectra around the window, and unlabelled windows for SimGAN."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from betatron.errors import InputError
from betatron.papers.tune_networks.options import RecordingOptions
from betatron.tune.baselines import averaged_levels
from betatron.tune.frames.recording import read_spectra
from betatron.tune.frames.spectra import Spectra
from betatron.tune.learning.windows import BINS, cut, dominant_peak, on_network_grid, widened

MIN_FRAMES = 16
# After this many frames the exponential average has all but forgotten a frame's noise.
INDEPENDENT_FRAMES = 5
MIN_PEAK_DB = 3.0  # More than a sloping floor gives.


def read_recording(source: str | Path | np.ndarray, options: RecordingOptions) -> Spectra:
    """The spectra in and around the window."""
    return read_spectra(source, options.for_reader(widened(options.window)))


def random_windows(
    spectra: Spectra, window: tuple[float, float], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Windows in dB, each at a random position that holds its frame's dominant peak.

    Returns the windows, and the tune of the first bin of each.
    """
    spectra = on_network_grid(spectra, window)
    levels = averaged_levels(spectra.power, "db")
    live = np.flatnonzero(np.isfinite(levels[:, 0]))
    if len(live) < MIN_FRAMES:
        raise InputError(f"only {len(live)} frames have data; at least {MIN_FRAMES} are needed")
    peaks = dominant_peak(levels, spectra.tunes, window)
    frames = rng.choice(live, count)
    starts = np.clip(peaks[frames] - rng.integers(0, BINS, count), 0, len(spectra.tunes) - BINS)
    return cut(levels, frames, starts), spectra.tunes[starts]


def unlabelled_windows(
    paths: Sequence[Path], options: RecordingOptions, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """SimGAN's real set: an equal share of `count` windows from each recording."""
    shares = []
    for path in paths:
        spectra = read_recording(path, options)
        try:
            shares.append(random_windows(spectra, options.window, -(-count // len(paths)), rng)[0])
            _require_peak(on_network_grid(spectra, options.window), options.window)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return shares


def _require_peak(spectra: Spectra, window: tuple[float, float]) -> None:
    """Refuse a recording that shows no resonance.

    A resonance is both lasting and wide. The highest point of noise doesn't last, and interference is narrow.
    """
    levels = averaged_levels(spectra.power, "db")
    levels = ndimage.median_filter(levels[np.isfinite(levels[:, 0])], (1, 9))
    peaks = dominant_peak(levels, spectra.tunes, window)[:-INDEPENDENT_FRAMES]
    later = ndimage.gaussian_filter1d(levels[INDEPENDENT_FRAMES:], 4, axis=1)
    height = later[np.arange(len(peaks)), peaks] - np.median(later, axis=1)
    if height.mean() < MIN_PEAK_DB:
        raise InputError(f"there is no lasting peak, broader than a line, from {window[0]} to {window[1]}")
