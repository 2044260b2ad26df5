"""From rows of turns, or of logged spectra, to the complex spectra that every method takes."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from betatron.tune.content import Form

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

    def analyse(self, rows: np.ndarray) -> Block:
        if self.form != "turns":
            amplitudes = _amplitudes_of(rows, self.form, self.turns)
            return Block(amplitudes, amplitudes[:0])
        amplitudes, is_first = _transform(rows), not len(self.previous)
        if is_first and amplitudes[0].any():
            amplitudes[0] = _transform(_centre_kick(rows[0].astype(float))[None])[0]
        between = np.zeros(rows.shape, _precision(rows))
        joined = not is_first and self._join(self.previous[None], rows[:1], between[:1])
        joined |= self._join(rows[:-1], rows[1:], between[1:])
        self.previous = rows[-1].copy()
        return Block(amplitudes, _transform(between) if joined else amplitudes[:0])

    def _join(self, earlier: np.ndarray, later: np.ndarray, between: np.ndarray) -> bool:
        """Fill `between` where a row of `later` carries on from `earlier`'s. Returns whether any does."""
        turns, shortest = self.turns, int(SHORTEST_STEP * self.turns)
        pairs: list[tuple[int, slice | np.ndarray]] = []
        if self.step is None:
            ends = earlier[:, shortest:]
            matches = np.ones((len(later), turns - shortest - MATCHED_TURNS + 1), bool)
            for turn in range(MATCHED_TURNS):
                matches &= ends[:, turn : turn + matches.shape[1]] == later[:, turn, None]
            steps = np.where(matches.any(axis=1), shortest + matches.argmax(axis=1), 0)
            pairs = [(step, steps == step) for step in set(steps.tolist()) - {0}]
        elif shortest <= self.step <= turns:
            pairs = [(self.step, slice(None))]
        for step, chosen in pairs:
            half = step // 2
            between[chosen, :half] = earlier[chosen, step - half : step]
            between[chosen, half:] = later[chosen, : turns - half]
        return bool(pairs)


def _transform(frames: np.ndarray) -> np.ndarray:
    """The Hann spectrum of each row of turns. A row that is constant or mostly missing gives 0."""
    from betatron.tune.taper import taper  # It loads numba, which jobs on simulated spectra do without.

    # Any other layout, or a read-only array, would be compiled once more.
    frames = np.require(frames, _precision(frames), ["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"])
    hann = _hann(frames.shape[1])
    tapered, odd = np.empty(frames.shape, np.float32), np.empty(len(frames), bool)
    taper(frames, hann, tapered, odd)
    for row in np.flatnonzero(odd):
        with np.errstate(all="ignore"):
            frame = frames[row].astype(float)
            known = np.isfinite(frame)
            others = frame[known & (frame != 0)]
            if len(others) and abs(others.mean()) > 4 * others.std():
                known &= frame != 0  # So far from the rest, a zero is a dropout.
            usable = known.mean() >= 1 - MOST_MISSING and np.ptp(frame[known]) > 0
            tapered[row] = np.where(known, frame - frame[known].mean(), 0) * hann if usable else 0
    return fft.rfft(tapered, overwrite_x=True)


def _precision(turns: np.ndarray) -> type:
    """Counts may have an offset that float32 can't hold."""
    return np.float32 if turns.dtype == np.float32 else np.float64


@cache
def _hann(turns: int) -> np.ndarray:
    return (np.sin(np.pi * np.arange(turns) / turns) ** 2).astype(np.float32)


def _centre_kick(frame: np.ndarray) -> np.ndarray:
    """Move an oscillation that dies out early to the middle, where the Hann window doesn't hide it."""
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
    """Logged spectra in the form that `_transform` gives, but without phases."""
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
