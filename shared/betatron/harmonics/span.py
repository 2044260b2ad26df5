"""The turns that are worth fitting: from the kick to the loss of the beam."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from betatron.harmonics.combinations import principal_signals
from betatron.harmonics.least_squares import Signals, Solution
from betatron.harmonics.line import Line
from betatron.harmonics.projection import as_matrix, power
from betatron.harmonics.search import Allowed
from betatron.harmonics.selection import grow

FEWEST_TURNS = 16  # That a span keeps.
BLOCK = 16  # Turns over which a level is taken.
# The log of the likelihood ratio at which an edge is believed. Noise reaches it in under 1 record of 1,000.
EDGE_EVIDENCE = 12.0
# A lost beam leaves a position that is a ratio of two noises. Its variance is at least this much higher.
LOSS_NOISE = 10.0
LINE_HEIGHT = 40.0  # Over the median of a short spectrum. Noise reaches it in 1 spectrum of 10⁵.
KICK_POWER = 2.0  # The least by which a kick raises a record's power.
FOOT = 0.05  # Of a line's fitted amplitude. A ramp is kept down to half of this.
RAMP_ENERGY = 200.0  # The χ² that a fitted line needs beyond an edge, for a quarter of it to be 3.5 sigma.
SLOWEST = 0.004  # In tune. Anything slower is the orbit's own motion.
MOST_PASSES = 3


def usable_turns(record: ArrayLike, allowed: Allowed | None = None) -> slice:
    """From the first turn of the strongest oscillation to its last before the beam is lost.

    A loss may leave zeros, a constant, missing samples, the usual noise or much more of it. An oscillation
    that fades into the noise is kept to the record's end, and a record without one is kept whole. `allowed`
    says which tunes the oscillation may have.
    """
    values = as_matrix(record)
    start, stop = _changing_turns(values)
    if stop - start < 2 * FEWEST_TURNS:
        return slice(start, stop)
    signals = principal_signals(values[:, start:stop], 0)
    if not signals.values.size:
        return slice(start, stop)
    whole = signals.spread_out(signals.values)
    end = _loss_by_noise(whole)
    first, last = kick_by_power(whole[:, :end]), end
    for _ in range(MOST_PASSES):
        edges = _edges_by_fit(signals, first, last, end, allowed or _is_no_orbit)
        if edges == (first, last):
            break
        first, last = edges
    return slice(start + first, start + last)


def _changing_turns(values: np.ndarray) -> tuple[int, int]:
    """Without the runs at each end in which no channel changes, as before an injection or after a dump."""

    def run(columns: np.ndarray) -> int:
        size = BLOCK
        while True:
            part = columns[:, :size]
            moves = (np.isfinite(part) & (part != part[:, :1])).any(axis=0)
            if moves.any() or size >= columns.shape[1]:
                length = int(moves.argmax()) if moves.any() else columns.shape[1]
                return length if length > 3 or not np.isfinite(part[:, 0]).any() else 0
            size *= 8

    start = run(values)
    return start, max(values.shape[1] - run(values[:, ::-1]), start)


def _rise(squares: np.ndarray, numbers: float, least_ratio: float) -> int | None:
    """Where the mean of `squares`, each of so many Gaussian numbers, most probably steps up."""
    before = np.arange(1, len(squares) - 3)
    after, sums = len(squares) - before, np.cumsum(squares) + 1e-300
    low, high = sums[before - 1] / before, np.maximum(sums[-1] - sums[before - 1], 1e-300) / after
    evidence = len(squares) * np.log(sums[-1] / len(squares)) - before * np.log(low) - after * np.log(high)
    evidence = np.where(high > least_ratio * low, evidence * numbers / 2, 0)
    return int(before[evidence.argmax()]) if evidence.max(initial=0) > EDGE_EVIDENCE else None


def _loss_by_noise(values: np.ndarray) -> int:
    """Where the noise rises for good. It is the median of a short spectrum, which a line doesn't move."""
    size = 2 * BLOCK
    blocks = values[:, : values.shape[1] // size * size].reshape(len(values), -1, size)
    if blocks.shape[1] < 2:
        return values.shape[1]
    tapered = (blocks - blocks.mean(axis=2, keepdims=True)) * np.hanning(size)
    heights = (np.abs(fft.fft(tapered)) ** 2).sum(axis=0)
    noise = np.median(heights, axis=1)
    has_line = heights.max(axis=1) > LINE_HEIGHT * noise
    if not has_line.any() or has_line[-3:].sum() > 1:
        return values.shape[1]
    quiet, loud = np.median(noise[has_line]), np.median(noise[-3:])
    # Those with a line may have been picked for a median that is low by chance.
    if not loud > LOSS_NOISE * max(quiet, np.median(noise[: np.flatnonzero(has_line)[-1] + 1])):
        return values.shape[1]
    last_quiet = int(np.cumsum(np.where(noise < np.sqrt(quiet * loud), 1, -1)).argmax())
    first, last = last_quiet * size, min((last_quiet + 3) * size, values.shape[1])
    # A notch at the line leaves the noise alone, and so shows the very turn.
    line = np.exp(2j * np.pi * heights[last_quiet].argmax() / size)
    near = np.diff(values[:, first:last])
    notched = near[:, 2:] - 2 * line.real * near[:, 1:-1] + near[:, :-2]
    return first + 3 + (_rise(power(notched.T), 0.5, 1) or size - 3)


def kick_by_power(values: np.ndarray) -> int:
    """Where the power steps up, on the way to its first high."""
    squares = power((values - np.median(values.real, axis=1, keepdims=True)).T)
    level = ndimage.uniform_filter1d(squares, BLOCK)
    high = int((level > level.max() / 2).argmax())
    first = _rise(squares[: high + BLOCK], 1, KICK_POWER) or 0
    return first if len(squares) - first >= FEWEST_TURNS else 0


def _is_no_orbit(tunes: np.ndarray, _: Line) -> np.ndarray:
    return np.abs(tunes - np.rint(tunes)) > SLOWEST


def _edges_by_fit(signals: Signals, first: int, last: int, end: int, allowed: Allowed) -> tuple[int, int]:
    """Fit a line from `first` to `last`, and give the turns before `end` in which it beats no line at all."""
    inside, before_end = (signals.turns >= first) & (signals.turns < last), signals.turns < end
    if inside.sum() < FEWEST_TURNS:
        return first, last
    offsets = signals.values[:, inside].mean(axis=1, keepdims=True)
    part = Signals(signals.values[:, inside] - offsets, signals.turns[inside] - first, last - first)
    solution = grow(
        Solution(part, ()), lambda lines: None if lines else allowed, ("damping", "decoherence", "drift")
    )
    if not solution.lines:
        return 0, end
    turns = signals.turns[before_end]
    wave = solution.phasors * solution.lines[0].wave(turns - first)
    model = wave if signals.is_complex else wave.real
    seen = signals.values[:, before_end] - offsets
    overlaps, energies = np.vecdot(model.T, seen.T).real, power(model.T)
    # Far from where it was fitted, an envelope may grow without bound.
    scale = np.minimum(energies[inside[before_end]].max() / (energies + 1e-300), 1)
    overlaps, energies = overlaps * scale / solution.variance, energies * scale / solution.variance
    start, stop = _best_run(overlaps - energies / 2, bool(first))
    foot, toe = _best_run(FOOT * overlaps - FOOT**2 * energies / 2, bool(first), FOOT)
    if _goes_on(overlaps[:start][::-1], energies[:start][::-1]):
        start = min(foot, start)
    if _goes_on(overlaps[stop:], energies[stop:]):
        stop = max(toe, stop)
    if stop - start < FEWEST_TURNS:
        return first, last
    return int(turns[start]) if start else 0, int(turns[stop - 1]) + 1 if stop < len(turns) else end


def _best_run(gains: np.ndarray, has_kick: bool, size: float = 1.0) -> tuple[int, int]:
    """The turns with the highest sum of log-likelihood gains. An edge needs evidence, unless it is known."""
    sums = np.append(0, np.cumsum(gains))
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    start, least = int(sums[: stop + 1].argmin()), EDGE_EVIDENCE * size**2
    return start if -sums[start] > least or has_kick else 0, stop if sums[stop] - sums[-1] > least else len(
        gains
    )


def _goes_on(overlaps: np.ndarray, energies: np.ndarray) -> bool:
    """Whether the line is still there in the first turns beyond an edge, as on the ramp of a drive."""
    turns = max(int(np.searchsorted(np.cumsum(energies), RAMP_ENERGY)), BLOCK)
    return bool(turns <= len(overlaps) and overlaps[:turns].sum() > energies[:turns].sum() / 4)
