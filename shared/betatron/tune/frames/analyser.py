"""From rows of turns, or of logged spectra, to the complex spectra that every method takes."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from betatron.tune.frames.turns_or_spectra import Form

SHORTEST_STEP = 0.7  # Of a frame. Frames closer than this leave nothing unused between them.
MATCHED_TURNS = 8  # By which frames must overlap to be seen as parts of one record.
MOST_MISSING = 0.25  # Of a frame's turns. With more, it is a gap.


class Block(NamedTuple):
    """The complex64 amplitudes of successive frames, a row each. A gap is a row of 0.

    Attributes:
        between: those of a frame halfway from the one before, which sees the turns that the two Hann windows
            all but leave out. 0 where the two don't join up; no rows if none do.
    """

    amplitudes: np.ndarray
    between: np.ndarray


class Analyser:
    """Makes blocks from the successive rows of one channel.

    `step` is the turns from one row to the next, if that is known. Otherwise their overlap shows it.
    """

    def __init__(self, form: Form, turns: int, step: int | None = None) -> None:
        self.form, self.turns, self.step = form, turns, step
        self.previous = np.empty(0)
        # Kept, or its pages would be faulted in anew for each block.
        self._tapered: np.ndarray = np.empty(0, np.float32)

    def analyse(self, rows: np.ndarray) -> Block:
        if self.form != "turns":
            amplitudes = _amplitudes_of(rows, self.form, self.turns)
            return Block(amplitudes, amplitudes[:0])
        # Counts may have an offset that float32 can't hold.
        rows = np.require(rows, np.float32 if rows.dtype == np.float32 else np.float64, ["ALIGNED"])
        if len(rows) > len(self._tapered):
            self._tapered = np.empty(rows.shape, np.float32)
        tapered, steps = self._tapered[: len(rows)], np.zeros(len(rows), np.int64)
        _taper(rows, rows, steps, tapered)
        if not len(self.previous) and tapered[0].any():
            first = _centre_kick(rows[0].astype(float))[None]
            _taper(first, first, steps[:1], tapered[:1])
        amplitudes = fft.rfft(tapered)

        if len(self.previous):
            self._join(self.previous.astype(rows.dtype)[None], rows[:1], steps[:1], tapered[:1])
        self._join(rows[:-1], rows[1:], steps[1:], tapered[1:])
        self.previous = rows[-1].copy()
        tapered[steps == 0] = 0
        return Block(amplitudes, fft.rfft(tapered) if steps.any() else amplitudes[:0])

    def _join(self, earlier: np.ndarray, later: np.ndarray, steps: np.ndarray, tapered: np.ndarray) -> None:
        """Fill in the steps between these rows, and the frames halfway along those that aren't 0."""
        steps[:] = self._steps(earlier, later)
        if steps.any():
            _taper(earlier, later, steps, tapered)

    def _steps(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray | int:
        """The turns from each row of `earlier` to that of `later`, or 0 if no frame fits between them."""
        turns, shortest = self.turns, int(SHORTEST_STEP * self.turns)
        if self.step is not None:
            return self.step if shortest <= self.step <= turns else 0
        ends = earlier[:, shortest:]
        matches = np.ones((len(later), turns - shortest - MATCHED_TURNS + 1), bool)
        for turn in range(MATCHED_TURNS):
            matches &= ends[:, turn : turn + matches.shape[1]] == later[:, turn, None]
        return np.where(matches.any(axis=1), shortest + matches.argmax(axis=1), 0)


def _taper(earlier: np.ndarray, later: np.ndarray, steps: np.ndarray, tapered: np.ndarray) -> None:
    """`taper`, with missing turns put at the mean. A frame that is constant or mostly missing gives 0."""
    from betatron.tune.frames.taper import taper

    turns = later.shape[1]
    hann, odd = _hann(turns), np.empty(len(later), bool)
    taper(earlier, later, steps, hann, tapered, odd)
    for row in np.flatnonzero(odd):
        step, half = steps[row], steps[row] // 2
        frame = np.concatenate([earlier[row, step - half : step], later[row, : turns - half]], dtype=float)
        with np.errstate(all="ignore"):
            known = np.isfinite(frame)
            others = frame[known & (frame != 0)]
            if len(others) and abs(others.mean()) > 4 * others.std():
                known &= frame != 0  # So far from the rest, a zero is a dropout.
            usable = known.mean() >= 1 - MOST_MISSING and np.ptp(frame[known]) > 0
            tapered[row] = np.where(known, frame - frame[known].mean(), 0) * hann if usable else 0


@cache
def _hann(turns: int) -> np.ndarray:
    return (np.sin(np.pi * np.arange(turns) / turns) ** 2).astype(np.float32)


def _centre_kick(frame: np.ndarray) -> np.ndarray:
    """Shift an oscillation that dies out early in the frame to its middle, where the Hann window is high.

    The oscillation is located by the median time of its energy, (x[n+1] − x[n])² less that of the frame's
    last quarter. A frame without such an oscillation is returned as it is.
    """
    with np.errstate(all="ignore"):
        turns = len(frame)
        signal = np.nan_to_num(frame - np.median(frame[turns // 2 :]), posinf=0, neginf=0)
        energy = np.diff(signal, append=signal[-1]) ** 2
        excess = energy - energy[-turns // 4 :].mean()
        if not excess.sum() > 0.5 * energy.sum() > 0:
            return frame
        shift = turns // 2 - int(np.searchsorted(np.maximum.accumulate(excess.cumsum()), excess.sum() / 2))
    return np.concatenate([np.zeros(shift), signal[:-shift]]) if shift > 0.3 * turns else frame


def _amplitudes_of(spectra: np.ndarray, scale: Form, turns: int) -> np.ndarray:
    """Logged spectra as amplitudes from 0 to 0.5 in tune, with phases of 0."""
    with np.errstate(all="ignore"):
        values = spectra[:, : turns // 2 + 1].astype(np.float32)
        if scale == "db":
            values = np.exp(values * np.float32(np.log(10) / 20))
        values = np.sqrt(np.abs(values)) if scale == "power" else np.abs(values)
    values[np.ptp(values, axis=1) == 0] = 0
    for row in np.flatnonzero(~np.isfinite(values.sum(axis=1))):
        known = np.flatnonzero(np.isfinite(values[row]))
        enough = len(known) >= (1 - MOST_MISSING) * values.shape[1]
        values[row] = np.interp(np.arange(values.shape[1]), known, values[row, known]) if enough else 0
    return np.pad(values, ((0, 0), (0, turns // 2 + 1 - values.shape[1])), "edge").astype(np.complex64)
