"""The estimators that the tune paper compares with: the LHC's BQ, and WMA and GP on notched spectra.

Each takes amplitude spectra, a row a frame, and returns the peak's position in bins.
"""

import numpy as np
from scipy import ndimage, signal

NOTCH_WIDTH = 12.0  # Hz, around each mains harmonic


def averaged_amplitude(power: np.ndarray, alpha: float = 0.5) -> np.ndarray:
    """The per-bin exponential average over frames that the LHC applies first."""
    amplitude = np.sqrt(power)
    return signal.lfilter([alpha], [1, alpha - 1], amplitude, axis=0, zi=(1 - alpha) * amplitude[:1])[0]


def bq(amplitude: np.ndarray) -> np.ndarray:
    """Median and mean filters find the peak; a Gaussian through three unsmoothed bins refines it."""
    frames, bins = amplitude.shape
    neighbours = np.arange(11)[None] != 5
    smooth = ndimage.uniform_filter1d(ndimage.median_filter(amplitude, footprint=neighbours), 11)
    margin = min(10, bins // 4)
    coarse = margin + smooth[:, margin:-margin].argmax(axis=1)
    near = amplitude[np.arange(frames)[:, None], coarse[:, None] + [-1, 0, 1]]
    return refine_peak(np.log(np.maximum(amplitude, 1e-300)), coarse - 1 + near.argmax(axis=1))


def wma(amplitude: np.ndarray, usable: np.ndarray, half_width: int) -> np.ndarray:
    """The maximum of a triangular moving average over the `usable` bins."""
    bins = np.arange(amplitude.shape[1])
    weights = np.maximum(half_width + 1 - np.abs(bins[usable, None] - bins), 0)
    smooth = amplitude[:, usable] @ (weights / weights.sum(axis=0))
    return refine_peak(smooth, smooth.argmax(axis=1))


def gp(amplitude: np.ndarray, usable: np.ndarray, length: float, noise: float = 0.1) -> np.ndarray:
    """The maximum of a Gaussian process's mean through the `usable` bins.

    `length` is the RBF kernel's scale in bins; `noise` is a variance, relative to the spectrum's.
    """
    bins = np.arange(amplitude.shape[1])
    kernel = np.exp(-0.5 * ((bins[usable, None] - bins) / length) ** 2)
    smoother = np.linalg.solve(kernel[:, usable] + noise * np.eye(usable.sum()), kernel)
    known = amplitude[:, usable]
    smooth = (known - known.mean(axis=1, keepdims=True)) @ smoother
    return refine_peak(smooth, smooth.argmax(axis=1))


def refine_peak(values: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """The top of the parabola through each row's `peak` bin and its two neighbours."""
    centre = np.clip(peak, 1, values.shape[1] - 2)
    left, middle, right = (values[np.arange(len(values)), centre + shift] for shift in (-1, 0, 1))
    curvature = 2 * middle - left - right
    shift = np.divide(right - left, 2 * curvature, out=np.zeros(len(values)), where=curvature > 0)
    return np.where(centre == peak, centre + np.clip(shift, -0.5, 0.5), peak)
