"""Telling turns from spectra, and a spectrum's scale, from what the file says or else from its numbers.

Turns scatter evenly about their mean. A spectrum's noise is skewed, each scale in its own way, and its peaks
point only upward.
"""

import re
from typing import Literal

import numpy as np
from scipy import ndimage

from betatron.errors import InputError
from betatron.recordings.channel import Axis
from betatron.recordings.headings import names_spectra, scale_of
from betatron.tune.options import Content, Scale, TrackingOptions

Form = Literal["turns"] | Scale

LONGEST_SPECTRUM = 8193  # A longer single column is turns.
_STRETCH = 16  # Numbers over which the level counts as constant.
_MOST_DECIBELS = 400
# Between the `_low_share` of amplitudes and that of powers. From row to row, steady lines lower both.
_LOW_IN_STRETCHES, _LOW_IN_BINS = 0.05, 0.025
_ONE_SIDED = 3.0  # A peak's height over the deepest dip. An oscillation gives 1, and an orbit's walk up to 2.
_RECURRING = 2.0  # The same in half of the rows, whose dips are deeper.
_RECURRING_ROWS = 4  # From which a peak can be seen to recur, in the even and in the odd ones.
_MANY_ROWS = 8  # From which a bin has a median.
_WIDER_THAN_POWER = 0.9  # Between the two values of `_line_width`.
_DRIFT_BINS = 3  # The lowest bins of a short spectrum, which hold the orbit's drift.
_DEEPEST_FLOOR = 0.01  # Of the mean power, so that a record without noise has a finite score.
# White noise scores 1/(2n) in a square of n, which is under 0.01. Frames of one beam score alike both ways.
_PEAKED, _CLEARLY = 0.05, 1.5
_ASK_CONTENT = "the numbers could be turns or spectra; say which with --content turns or --content spectra"
_ASK_SCALE = "the spectra could be linear or in dB; say which with --scale amplitude, power or db"


def form_of(
    sample: np.ndarray,
    name: str,
    options: TrackingOptions,
    content: Content | None = None,
    axis: Axis | None = None,
) -> Form:
    """What a channel holds, from some of its rows, or from all of it if it is 1-D.

    The options come first, then `content` and `axis` from the file, then its name, and the numbers last.
    """
    if options.scale:
        return options.scale
    content = options.content or content or _content_named(name, axis)
    if content == "turns":
        return "turns"
    if np.iscomplexobj(sample):
        if not content and (sample.shape[-1] - 1).bit_count() == 1:  # As many bins as a real FFT has.
            raise InputError(_ASK_CONTENT)
        return "amplitude" if content else "turns"
    if not content and axis and (step := np.nanmedian(np.diff(axis.values))) != 1:
        # Labels without a unit: times begin at 0 and step by little, while spectra may be cropped.
        if sample.ndim == 2 and axis.values[0] > 2 * step:
            content = "spectra"
        elif sample.ndim == 1 and step > 1 and not np.nanmin(sample) < 0 < np.nanmax(sample):
            raise InputError(_ASK_CONTENT)
    scale = scale_of(name)
    if content and scale and (scale == "db" or not (sample < 0).any()):
        return scale
    with np.errstate(all="ignore"):
        rows = _informative_rows(sample)
        if not len(rows):
            return "amplitude" if content else "turns"
        statistics = _RowStatistics(rows)
        if not content and statistics.like_turns():
            return "turns"
        if not content and sample.ndim == 1:
            raise InputError(_ASK_CONTENT)
        return statistics.scale()


def _content_named(name: str, axis: Axis | None) -> Content | None:
    if names_spectra(name) or (axis and axis.is_frequency):
        return "spectra"
    return "turns" if re.search("ACQ_DATA|Oscillation|Positions|OrbitRaw", name) else None


def runs_down_columns(square: np.ndarray) -> bool:
    """Whether time runs down the columns of a square of numbers, as in a table with a column for each BPM.

    Along time, a beam's spectrum has peaks. Each direction's mean spectrum P is scored by how far from flat
    it is, log(mean P) − mean(log P), which is 0 for white noise.
    """

    def peakedness(rows: np.ndarray) -> float:
        centred = np.nan_to_num(rows - rows.mean(axis=1, keepdims=True), posinf=0, neginf=0)
        power = (np.abs(np.fft.rfft(centred * np.hanning(len(rows)))) ** 2).mean(axis=0)[_DRIFT_BINS:]
        power += _DEEPEST_FLOOR * power.mean()
        return float(np.log(power.mean()) - np.log(power).mean())

    with np.errstate(all="ignore"):
        return peakedness(square.T) > _PEAKED + _CLEARLY * peakedness(square)


def turns_behind(spectra: np.ndarray) -> int:
    """The length of the frames that these logged spectra came from. They may have both halves of the FFT."""
    bins, upward, downward = spectra.shape[1], spectra[:, 1:], spectra[:, :0:-1]
    alike = np.isclose(upward, downward, rtol=1e-3, atol=0)
    known = np.isfinite(upward) & np.isfinite(downward)
    varies = ((upward[:, 1:] != upward[:, :-1]) & known[:, 1:] & known[:, :-1]).any(axis=1)
    is_mirrored = (varies & (alike | ~known).all(axis=1)).any()
    return bins if is_mirrored else 2 * (bins - bins % 2)


def _informative_rows(sample: np.ndarray) -> np.ndarray:
    """The rows that are nearly whole and not constant, with what is missing put at their medians."""
    rows = np.atleast_2d(sample[np.isfinite(sample)] if sample.ndim == 1 else sample).astype(float)
    if rows.shape[1] < 2 * _STRETCH:
        return rows[:0]
    rows = rows[np.isfinite(rows).mean(axis=1) > 0.9]
    if len(rows):
        rows = np.where(np.isfinite(rows), rows, np.nanmedian(rows, axis=1, keepdims=True))
    return rows[np.ptp(rows, axis=1) > 0]


class _RowStatistics:
    """What tells turns from spectra: the level, spread and skewness of short stretches of some rows."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows, self.span = rows, np.ptp(rows)
        self.stretches = rows[:, : rows.shape[1] // _STRETCH * _STRETCH].reshape(len(rows), -1, _STRETCH)
        self.levels, self.spreads = self.stretches.mean(axis=2), self.stretches.std(axis=2)
        self.shape = (self.levels - self.levels.mean(axis=1, keepdims=True)).mean(axis=0)
        self.lowest, self.middle, self.high = rows.min(), np.median(rows), np.percentile(rows, 99)
        self.spread = np.median(self.spreads)
        # Noise gives about 1.1 as power, 0.4 as amplitude, -0.7 in dB, and 0 as turns. A comb raises it.
        noise = (self.stretches - self.levels[..., None]) / np.maximum(self.spreads[..., None], 1e-300)
        self.skew = np.mean(noise**3)
        skewed = abs(self.skew) > 0.05 + 6 / np.sqrt(rows.size)
        # Linear spectra reach down to near zero, unlike an orbit. Noise in dB has one size at any level.
        self.may_be_linear = -0.2 * self.high < self.lowest < 0.3 * self.high and np.mean(rows < 0) < 0.45
        self.may_be_db = 0.3 < self.spread < 15 and self.span < _MOST_DECIBELS
        self.like_db = self.may_be_db and skewed and self.skew < 0
        near_zero = 0 <= self.lowest < 0.15 * self.middle
        self.like_linear = self.may_be_linear and skewed and self.skew > 0.25 and near_zero

    def like_turns(self) -> bool:
        """True for turns and False for spectra. Raises `InputError` if they could be either."""
        # Turns that clip above are skewed like dB, but lie around zero or are whole counts, and have no peak.
        may_clip = abs(self.middle) < self.spread or (self.rows % 1 == 0).all()
        if self.like_linear or (self.like_db and (not may_clip or _has_a_peak(self.rows, _ONE_SIDED / 2))):
            return False
        if not _has_a_peak(self.rows):
            return True
        recurs = (_has_a_peak(self.rows[first::2], _RECURRING) for first in (0, 1))
        if len(self.rows) < _RECURRING_ROWS or not all(recurs):
            raise InputError(_ASK_CONTENT)
        return False

    def scale(self) -> Scale:
        """Of rows that are spectra. Raises `InputError` if that is unclear."""
        if self.like_db or (self.may_be_db and np.mean(self.rows < 0) > 0.01) or self.high < 0:
            return "db"
        # Linear noise grows with the level under it.
        growth = np.corrcoef(self.levels.ravel(), self.spreads.ravel())[0, 1]
        if (
            self.may_be_db
            and not self.like_linear
            and growth < 0.65
            and np.ptp(self.shape) > 2 * self.spread > 3
        ):
            return "db"
        in_proportion = self.may_be_linear and (growth > 0.7 or self.span < 5)
        if not (self.like_linear or in_proportion or self.span > _MOST_DECIBELS):
            raise InputError(_ASK_SCALE)
        if self.lowest < 0 or _low_share(self.stretches, axis=2) < _LOW_IN_STRETCHES:
            return "amplitude"
        # A strong comb makes a stretch as uneven as powers are, but it keeps still from row to row.
        is_comb = len(self.rows) >= _MANY_ROWS and _low_share(self.rows, axis=0) < _LOW_IN_BINS
        return "amplitude" if is_comb and _line_width(self.rows.mean(axis=0)) > _WIDER_THAN_POWER else "power"


def _line_width(spectrum: np.ndarray) -> float:
    """The two bins beside a strong line's top, over the top. With Hann's window, 1.05; as power, 0.65."""
    below, top, above = spectrum[:-2], spectrum[1:-1], spectrum[2:]
    lines = (top >= below) & (top >= above) & (top >= np.percentile(top, 80))
    return float(np.median((below + above)[lines] / top[lines])) if lines.any() else 0.0


def _low_share(values: np.ndarray, axis: int) -> float:
    """The share below 0.15 of their median: 1 − 2^(−0.15) = 9.9% of noise's powers, 1.5% of amplitudes."""
    return float(np.mean(values < 0.15 * np.median(values, axis=axis, keepdims=True)))


def _has_a_peak(rows: np.ndarray, ratio: float = _ONE_SIDED) -> bool:
    """Whether their mean rises much farther above its running median than it falls below, but for spikes."""
    mean = rows.mean(axis=0)
    heights = mean - ndimage.median_filter(mean, len(mean) // 4 * 2 + 1, mode="mirror")
    return bool(ndimage.median_filter(heights, 3, mode="mirror").max() > -ratio * heights.min())
