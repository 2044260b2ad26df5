"""A fit of the simulator's own model to its spectra: about the best that any estimator can do on them."""

import numpy as np

from betatron.tune.paper.second_order import LOG_DAMPING, Simulated, harmonic_bins, resonance, smooth
from betatron.tune.paper.windows import BINS

ITERATIONS = 8
BLOCK = 1000


def fit_true_model(simulated: Simulated) -> np.ndarray:
    """The peak of each spectrum, in bins. It starts at the true peak, so it is a yardstick, not a method."""
    blocks = (slice(first, first + BLOCK) for first in range(0, len(simulated.peaks), BLOCK))
    return np.concatenate(
        [_fit(simulated.levels[rows], simulated.first_bins[rows], simulated.peaks[rows]) for rows in blocks]
    )


def _fit(levels: np.ndarray, first_bins: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Gauss-Newton in the peak and the damping. The height, the offset and each harmonic are linear."""
    on_line = harmonic_bins(first_bins)
    line_of_bin = on_line.cumsum(axis=1) * on_line
    lines = smooth((line_of_bin[:, None] == np.arange(1, line_of_bin.max() + 1)[:, None]).astype(float))
    fixed = np.concatenate([lines, np.ones((len(peaks), 1, BINS))], axis=1)
    log_damping, small = np.full(len(peaks), np.mean(LOG_DAMPING)), 1e-4
    for _ in range(ITERATIONS):
        shape = resonance(first_bins, peaks, 10**log_damping)
        by_peak = (resonance(first_bins, peaks + small, 10**log_damping) - shape) / small
        by_damping = (resonance(first_bins, peaks, 10 ** (log_damping + small)) - shape) / small
        basis = np.concatenate([np.stack([shape, by_peak, by_damping], axis=1), fixed], axis=1)
        # The ridge is for the windows that have one harmonic fewer than the rest.
        normal = basis @ basis.mT + 1e-9 * np.eye(basis.shape[1])
        height, peak_step, damping_step = np.linalg.solve(normal, basis @ levels[..., None])[:, :3, 0].T
        peaks = peaks + np.clip(peak_step / height, -1, 1)
        log_damping = np.clip(log_damping + damping_step / height, *LOG_DAMPING)
    return peaks
