"""A fit of the simulator's own model to its spectra: about the best that any estimator can do on them."""

import numpy as np

from betatron.papers.tune_networks.second_order import LOG_DAMPING, Simulated, detuning, harmonic_bins, smooth
from betatron.tune.learning.windows import BINS

ITERATIONS = 8


def fit_true_model(simulated: Simulated) -> np.ndarray:
    """The peak of each spectrum, in bins. It starts at the true peak, so it is a yardstick, not a method."""
    peaks = np.empty_like(simulated.peaks)
    for first_bin, rows in simulated.blocks():
        peaks[rows] = _fit(simulated.levels[rows], first_bin, simulated.peaks[rows])
    return peaks


def _fit(levels: np.ndarray, first_bin: int, peaks: np.ndarray) -> np.ndarray:
    """Least squares of height / sqrt(1 + d²) to each row of `levels`, where d is the `detuning`.

    The offset and the harmonics enter linearly, and are projected out first. Gauss-Newton steps then fit the
    height, the peak's position (bins) and the logarithm of the damping ratio. Returns the positions.
    """
    fixed = np.vstack([smooth(np.eye(BINS)[harmonic_bins(first_bin)]), np.ones(BINS)])
    fixed = np.linalg.qr(fixed.T).Q.astype(np.float32)
    levels = levels - levels @ fixed @ fixed.T
    frequencies = first_bin + np.arange(BINS, dtype=np.float32)
    log_damping = np.full(len(peaks), np.mean(LOG_DAMPING))
    for _ in range(ITERATIONS):
        damping = 10**log_damping
        away = detuning(first_bin, peaks, damping)
        squared = 1 / (1 + away**2)
        shape = np.sqrt(squared)
        flank = away * shape * squared
        # The last two are the shape's derivatives by the peak and the log damping, but for their factors.
        basis = np.array([shape, flank * frequencies**2, flank * away])
        shared = basis @ fixed
        normal = np.vecdot(basis[:, None], basis) - np.vecdot(shared[:, None], shared)
        height, by_peak, by_damping = np.linalg.solve(normal.T, np.vecdot(basis, levels).T[..., None]).T[0]
        peaks = peaks + np.clip(by_peak / height * damping * (first_bin + peaks) ** 3, -1, 1)
        log_damping = np.clip(log_damping + by_damping / height / np.log(10), *LOG_DAMPING)
    return peaks
