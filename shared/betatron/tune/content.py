"""Telling turns from spectra, and a spectrum's scale, from a sample of the numbers.

Turns scatter evenly about their mean, and one stretch is like another. A spectrum's noise is lopsided, each
scale in its own way, and its shape recurs from row to row.
"""

import re
from typing import Literal

import numpy as np

from betatron.errors import InputError
from betatron.tune.options import Scale, TrackingOptions

Form = Literal["turns"] | Scale

LONGEST_SPECTRUM = 8193  # A longer single column is turns.
_STRETCH = 16
_ASK_CONTENT = "the numbers could be turns or spectra; say which with --content turns or --content spectra"
_ASK_SCALE = "the spectra could be linear or in dB; say which with --scale amplitude, power or db"


def form_of(sample: np.ndarray, name: str, options: TrackingOptions) -> Form:
    """What a channel holds, from its name and some of its rows, or from all of it if it is 1-D."""
    if options.scale:
        return options.scale
    content = options.content
    if not content and re.search("fft|spectr", name, re.IGNORECASE):
        content = "spectra"
    elif not content and re.search("ACQ_DATA|Oscillation|Positions|OrbitRaw", name):
        content = "turns"
    if content == "turns":
        return "turns"
    rows = np.atleast_2d(sample).astype(float)
    if sample.ndim == 1:
        rows = rows[:, np.isfinite(sample)]
    rows = rows[(np.isfinite(rows).mean(axis=1) > 0.9)] if rows.size else rows
    with np.errstate(all="ignore"):
        rows = (
            np.where(np.isfinite(rows), rows, np.nanmedian(rows, axis=1, keepdims=True))
            if rows.size
            else rows
        )
        rows = rows[np.ptp(rows, axis=1) > 0] if rows.shape[1] >= 2 * _STRETCH else rows[:0]
        if not len(rows):
            return "amplitude" if content else "turns"
        return _judge(rows, content == "spectra", sample.ndim == 1)


def _judge(rows: np.ndarray, are_spectra: bool, is_column: bool) -> Form:
    stretches = rows[:, : rows.shape[1] // _STRETCH * _STRETCH].reshape(len(rows), -1, _STRETCH)
    levels = stretches.mean(axis=2)
    scatter = stretches - np.median(stretches, axis=2, keepdims=True)
    spreads = np.abs(scatter).mean(axis=2)
    # Noise gives 0.55 as power, 0.19 as amplitude, -0.28 in dB, and 0 as turns or after much averaging.
    low, high = np.percentile(scatter / np.maximum(spreads[..., None], 1e-300), [5, 95])
    skew = (high + low) / max(high - low, 1e-300)
    lopsided = abs(skew) > 0.04 + 2.6 / np.sqrt(rows.size)
    shape = (levels - levels.mean(axis=1, keepdims=True)).mean(axis=0)
    recurs = shape.var() > 0.2 * rows.var(axis=1).mean() or (
        len(rows) > 3 and shape.var() > (0.6 + 2 / len(rows)) * levels.var(axis=1).mean()
    )
    positive = rows.min() >= 0
    # Linear spectra reach down to near zero; an orbit or an ADC's offset doesn't.
    grounded = -0.5 * np.percentile(rows, 99) < rows.min() < 0.3 * np.percentile(rows, 99)

    if not are_spectra:
        centred = abs(np.median(rows)) < 0.5 * np.std(scatter)
        if is_column or (centred and skew > -0.15):
            if lopsided and not centred and (skew < -0.15 or (positive and grounded)):
                raise InputError(_ASK_CONTENT)
            if not (recurs and grounded and not is_column):
                return "turns"
        if not lopsided and not recurs:
            return "turns"
        if not lopsided and not _has_a_peak(shape, np.median(spreads) / np.sqrt(len(rows))):
            if len(rows) < 4 and not grounded:
                return "turns"
            raise InputError(_ASK_CONTENT)
        if lopsided and not recurs and skew > 0 and not (positive and grounded):
            return "turns"

    if lopsided and skew < 0:
        return "db"
    if positive and lopsided:
        return "power" if skew > 0.37 else "amplitude"
    if grounded and (positive or np.ptp(rows) < 5 or np.mean(rows < 0) < 0.05):
        return "amplitude"
    if not positive and np.ptp(rows) < 400:
        return "db"
    if rows.max() > 400:
        return "amplitude"
    raise InputError(_ASK_SCALE)


def _has_a_peak(shape: np.ndarray, noise: float) -> bool:
    """Whether the shape falls away on both sides of some point, unlike a drift."""
    left, right = np.minimum.accumulate(shape), np.minimum.accumulate(shape[::-1])[::-1]
    return bool((shape - np.maximum(left, right)).max() > max(2 * noise, 0.05 * np.ptp(shape)))
