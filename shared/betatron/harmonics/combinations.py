"""Reducing many channels to the few combinations that hold their lines, so that a fit of all is quick."""

import numpy as np

from betatron.harmonics.least_squares import Signals
from betatron.harmonics.projection import LineFit, power

SPARE_COMBINATIONS = 4  # Beside two for each line, for the orbit's own motion and for faulty channels.
POWER_STEPS = 2


def principal_signals(values: np.ndarray, lines: int) -> Signals:
    """The channels, scaled to one rms; or if they are many, their leading principal components."""
    with np.errstate(invalid="ignore"):
        means = values.mean(axis=1)
        centred = values - means[:, None]
    seen = np.full(values.shape[1], np.isfinite(means).any())
    for channel in np.flatnonzero(~np.isfinite(means)):
        present = np.isfinite(values[channel])
        means[channel] = values[channel, present].sum() / max(present.sum(), 1)
        centred[channel] = np.where(present, values[channel] - means[channel], 0)
        seen |= present
    rms = np.sqrt(power(centred) / max(seen.sum(), 1))
    live = rms > 1e-14 * np.abs(means)
    weights = np.divide(1, rms, out=np.zeros(len(rms)), where=live)
    count = 2 * lines + SPARE_COMBINATIONS
    if live.sum() <= count:
        return _signals(centred[live] * weights[live, None], seen)
    mixing = np.random.default_rng(0).standard_normal((count, len(values))) * weights
    for _ in range(POWER_STEPS):
        mixing = (
            np.linalg.qr(weights[:, None] * (centred @ (mixing @ centred).conj().T))[0].conj().T * weights
        )
    return _signals(mixing @ centred, seen)


def matched_signals(values: np.ndarray, fit: LineFit) -> Signals:
    """The combinations that hold all that the channels say of these lines, given each channel's noise."""
    live = np.isfinite(fit.noise)
    weights = np.where(live, 1 / fit.noise, 0)
    phasors = np.nan_to_num(fit.phasors) * weights[:, None]
    patterns = phasors if np.iscomplexobj(values) else np.hstack([phasors.real, phasors.imag])
    mixing = np.linalg.qr(patterns[live])[0].conj().T * weights[live]
    values, seen = values if live.all() else values[live], np.ones(values.shape[1], bool)
    with np.errstate(invalid="ignore"):
        combined = mixing @ values
    if (gaps := ~np.isfinite(combined[0])).any():
        present = np.isfinite(values[:, gaps])
        combined[:, gaps] = mixing @ np.where(present, values[:, gaps], fit.model()[live][:, gaps])
        seen[gaps] = present.any(axis=0)
    return _signals(combined - combined.mean(axis=1, keepdims=True), seen)


def _signals(values: np.ndarray, seen: np.ndarray) -> Signals:
    return Signals(values[:, seen], np.flatnonzero(seen).astype(float), len(seen))
