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
_STRETCH = 16  # Numbers over which the level counts as constant.
_MOST_DECIBELS = 400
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


def turns_behind(spectra: np.ndarray) -> int:
    """The length of the frames that these logged spectra came from. They may have both halves of the FFT."""
    bins, upward, downward = spectra.shape[1], spectra[:, 1:], spectra[:, :0:-1]
    alike = np.isclose(upward, downward, rtol=1e-3, atol=0)
    known = np.isfinite(upward) & np.isfinite(downward)
    varies = ((upward[:, 1:] != upward[:, :-1]) & known[:, 1:] & known[:, :-1]).any(axis=1)
    is_mirrored = (varies & (alike | ~known).all(axis=1)).any()
    return bins if is_mirrored else 2 * (bins - bins % 2)


def _judge(rows: np.ndarray, are_spectra: bool, is_column: bool) -> Form:
    stretches = rows[:, : rows.shape[1] // _STRETCH * _STRETCH].reshape(len(rows), -1, _STRETCH)
    levels, spreads = stretches.mean(axis=2), stretches.std(axis=2)
    # Noise gives about 1.1 as power, 0.4 as amplitude, -0.7 in dB, and 0 as turns. A comb raises it.
    skew = np.mean(((stretches - levels[..., None]) / np.maximum(spreads[..., None], 1e-300)) ** 3)
    lopsided = abs(skew) > 0.05 + 6 / np.sqrt(rows.size)
    shape = (levels - levels.mean(axis=1, keepdims=True)).mean(axis=0)
    recurs = shape.var() > 0.2 * rows.var(axis=1).mean() or (
        len(rows) > 3 and shape.var() > (0.6 + 2 / len(rows)) * levels.var(axis=1).mean()
    )
    lowest, middle, high, spread = rows.min(), np.median(rows), np.percentile(rows, 99), np.median(spreads)
    # Linear spectra reach down to near zero, unlike an orbit. Noise in dB has one size at any level.
    could_be_linear = -0.2 * high < lowest < 0.3 * high and np.mean(rows < 0) < 0.45
    could_be_decibels = 0.3 < spread < 15 and np.ptp(rows) < _MOST_DECIBELS
    like_decibels = could_be_decibels and lopsided and skew < 0
    like_linear = could_be_linear and lopsided and skew > 0.25 and 0 <= lowest < 0.15 * middle

    if not are_spectra:
        peaked = recurs and _has_a_peak(shape, spread / np.sqrt(len(rows)))
        if is_column:
            if like_linear or (like_decibels and (peaked or skew < -0.5)):
                raise InputError(_ASK_CONTENT)
            return "turns"
        if len(rows) < 4 and not (like_linear or like_decibels):
            # In so few rows, an orbit's drift looks like a shape too. Only a spectrum's is mostly smooth.
            smooth = peaked and shape.var() > 0.7 * rows.var(axis=1).mean()
            if smooth and (could_be_linear or could_be_decibels):
                raise InputError(_ASK_CONTENT)
            return "turns"
        # Turns that clip on one side are lopsided too, but lie around zero or are whole counts.
        clipped = abs(middle) < spread or (rows % 1 == 0).all()
        if not (peaked or like_linear or (like_decibels and not clipped)):
            if recurs and could_be_linear and lowest >= 0:
                raise InputError(_ASK_CONTENT)
            return "turns"
        if not (could_be_linear or could_be_decibels):
            if np.ptp(rows) < 0.3 * abs(middle) and not 3 < np.ptp(rows) < _MOST_DECIBELS:
                return "turns"
            raise InputError(_ASK_CONTENT)

    if like_decibels or (could_be_decibels and np.mean(rows < 0) > 0.01) or high < 0:
        return "db"
    # Linear noise grows with the level under it.
    growth = np.corrcoef(levels.ravel(), spreads.ravel())[0, 1]
    in_proportion = could_be_linear and growth > 0.7
    if could_be_decibels and not like_linear and growth < 0.65 and np.ptp(shape) > 2 * spread > 3:
        return "db"
    if (
        like_linear
        or in_proportion
        or np.ptp(rows) > _MOST_DECIBELS
        or (could_be_linear and np.ptp(rows) < 5)
    ):
        # Lines don't touch the low tail: a tenth of all powers are this low, but under 2% of amplitudes.
        low = np.mean(stretches < 0.15 * np.median(stretches, axis=2, keepdims=True))
        return "power" if lowest >= 0 and low > 0.05 else "amplitude"
    raise InputError(_ASK_SCALE)


def _has_a_peak(shape: np.ndarray, noise: float) -> bool:
    """Whether the shape falls away on both sides of some point, unlike a drift."""
    left, right = np.minimum.accumulate(shape), np.minimum.accumulate(shape[::-1])[::-1]
    return bool((shape - np.maximum(left, right)).max() > max(2 * noise, 0.05 * np.ptp(shape)))
