"""The default estimator: mask the mains harmonics only where a comb is really there."""

import numpy as np
from scipy import ndimage

from betatron.tune.baselines import NOTCH_WIDTH, averaged_amplitude, refine_peak, wma
from betatron.tune.spectra import Spectra


def track(spectra: Spectra) -> np.ndarray:
    """Each frame's peak in bins, or NaN where nothing stands above the noise."""
    amplitude = averaged_amplitude(spectra.power)
    on_comb = spectra.distance_to_comb() <= NOTCH_WIDTH / 2
    contrast = amplitude / np.maximum(ndimage.median_filter(amplitude, size=(1, 9)), 1e-300)
    has_comb = np.median(contrast[:, on_comb], axis=1) > 1.5 if on_comb.any() else False
    line = refine_peak(np.log(np.maximum(amplitude, 1e-300)), amplitude.argmax(axis=1))
    peak = np.where(has_comb, wma(amplitude, spectra.distance_to_comb() > NOTCH_WIDTH, 5), line)
    height = amplitude[np.arange(len(peak)), np.rint(peak).astype(int)]
    return np.where(height > 3.5 * np.median(amplitude, axis=1), peak, np.nan)
