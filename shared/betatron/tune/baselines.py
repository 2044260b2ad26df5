"""The estimators that the tune paper compares with: the LHC's BQ, and WMA and GP on notched spectra.

They take levels, a row a frame, and return the peak's position in bins. The LHC's levels are in dB; those of
the paper's simulator are linear.
"""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from betatron.tune.frames.spectra import Spectra
from betatron.tune.options import LevelScale

NOTCH_WIDTH = 12.0  # Hz, around each mains harmonic
AVERAGING = 0.5  # The newest frame's weight in the LHC's exponential average.
BQ_MARGIN = 10  # bins
DEEPEST = 1e-12  # An exact zero counts as this fraction of the frame's highest power.


def baseline_tunes(method: str, spectra: Spectra) -> np.ndarray:
    """The tune of each frame by one of `BASELINES`, or NaN where the frame is empty."""
    levels = averaged_levels(spectra.power, "db")
    usable = spectra.distance_to_comb() > NOTCH_WIDTH / 2
    peaks = baseline_peaks(method, np.nan_to_num(levels), "db", usable, spectra.bin_width * spectra.frev)
    return np.where(np.isnan(levels[:, 0]), np.nan, spectra.tunes[0] + spectra.bin_width * peaks)


def baseline_peaks(
    method: str, levels: np.ndarray, scale: LevelScale, usable: np.ndarray, bin_hertz: float
) -> np.ndarray:
    """`usable` marks the bins outside the notches."""
    if method == "bq":
        return bq(levels, scale)
    if usable.sum() < 3:  # Bins so wide that the notches leave nothing.
        usable = np.ones_like(usable)
    if method == "gp70":
        return gp(levels, usable, 70 / bin_hertz)
    return wma(levels, usable, {"wma15": 15, "wma30": 30}[method])


def averaged_levels(power: np.ndarray, scale: LevelScale) -> np.ndarray:
    """Amplitudes or dB, after the per-bin exponential average over frames that the LHC applies first.

    A frame that is all zero or holds a NaN stays out of the average, and gives NaN.
    """
    top = power.max(axis=1, keepdims=True, initial=0).astype(float)
    live = np.isfinite(top[:, 0]) & (top[:, 0] > 0)
    floored = np.maximum(power[live], DEEPEST * top[live])
    levels = 10 * np.log10(floored) if scale == "db" else np.sqrt(floored)
    levels[1:] *= AVERAGING
    for previous, row in pairwise(
        levels
    ):  # Importing scipy.signal for this would take longer than most jobs.
        row += (1 - AVERAGING) * previous
    averaged = np.full(power.shape, np.nan)
    averaged[live] = levels
    return averaged


def bq(levels: np.ndarray, scale: LevelScale) -> np.ndarray:
    """Median and mean filters find the peak; a Gaussian through three unsmoothed bins refines it."""
    frames, bins = levels.shape
    padded = np.pad(levels, ((0, 0), (5, 5)), "reflect")
    median = np.empty_like(levels)
    for start in range(0, frames, 256):
        spans = np.lib.stride_tricks.sliding_window_view(padded[start : start + 256], 11, axis=1)
        neighbours = np.sort(np.delete(spans, 5, axis=2))
        median[start : start + 256] = (neighbours[..., 4] + neighbours[..., 5]) / 2
    smooth = ndimage.uniform_filter1d(median, 11)
    margin = min(BQ_MARGIN, bins // 4)
    coarse = margin + smooth[:, margin:-margin].argmax(axis=1)
    near = levels[np.arange(frames)[:, None], coarse[:, None] + [-1, 0, 1]]
    # A Gaussian is a parabola in dB.
    logarithms = levels if scale == "db" else np.log(np.maximum(levels, DEEPEST))
    return refine_peak(logarithms, coarse - 1 + near.argmax(axis=1))


def wma(levels: np.ndarray, usable: np.ndarray, half_width: int) -> np.ndarray:
    """The maximum of a triangular moving average over the `usable` bins.

    Beyond the window the spectrum counts as level at its median. Leaving those bins out would pull the peak
    to the window's ends.
    """
    triangle = half_width + 1.0 - np.abs(np.arange(-half_width, half_width + 1))
    weight = ndimage.convolve1d(usable.astype(float), triangle, mode="constant", cval=1)
    raised = (levels - np.median(levels[:, usable], axis=1, keepdims=True)) * usable
    smooth = ndimage.convolve1d(raised, triangle, mode="constant") / np.maximum(weight, 1)
    return refine_peak(smooth, smooth.argmax(axis=1))


def gp(levels: np.ndarray, usable: np.ndarray, length: float) -> np.ndarray:
    """The maximum of a Gaussian process's mean through the `usable` bins.

    `length` is the RBF kernel's scale in bins. The noise is taken to vary as much as the spectrum.
    """
    bins = np.arange(levels.shape[1])
    # The mean is smooth on this scale, so a grid of that spacing spans it, however many bins there are.
    grid = np.arange(-3 * length, len(bins) + 3 * length, max(length / 2, 0.5))
    basis = np.exp(-(((bins[:, None] - grid) / length) ** 2))
    basis /= np.linalg.norm(basis[len(bins) // 2])
    known, seen = levels[:, usable], basis[usable]
    projector = np.linalg.solve(seen.T @ seen + np.eye(len(grid)), seen.T)
    smooth = (known - known.mean(axis=1, keepdims=True)) @ projector.T @ basis.T
    return refine_peak(smooth, smooth.argmax(axis=1))


def refine_peak(values: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """The top of the parabola through each row's `peak` bin and its two neighbours, in bins.

    It lies (y₊ − y₋) / (2 (2 y₀ − y₋ − y₊)) from `peak`, for their values y₋, y₀ and y₊, and at most half a
    bin.
    """
    centre = np.clip(peak, 1, values.shape[1] - 2)
    left, middle, right = (values[np.arange(len(values)), centre + shift] for shift in (-1, 0, 1))
    curvature = 2 * middle - left - right
    shift = np.divide(right - left, 2 * curvature, out=np.zeros(len(values)), where=curvature > 0)
    return np.where(centre == peak, centre + np.clip(shift, -0.5, 0.5), peak)
