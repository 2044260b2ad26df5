"""Where a new line would gain the most: a matched filter for each of a range of envelopes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from betatron.harmonics.least_squares import Signals, Solution
from betatron.harmonics.line import Effect, Line
from betatron.harmonics.projection import power

# Says which of some tunes a line of this envelope may have.
Allowed = Callable[[np.ndarray, Line], np.ndarray]

PADDING = 2  # Points of a spectrum for each bin. A peak between two then loses under 1 dB.
SHORTEST_DAMPING = 6.0  # Turns. A faster decay is a spike more than an oscillation.
DAMPING_RATIO = 4.0  # From one filter's damping time to the next. One halfway loses 0.5 dB.
FADED = 0.02  # Of an envelope's top. The turns after it has fallen this far add nothing to a search.
FLOOR_BINS = 64  # Whose median is the floor under a peak.
# Times the floor, for a peak to be worth a fit. One that a fit can confirm stands twice as high.
LEAST_HEIGHT = 10.0


def spectrum(values: np.ndarray, least_points: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Tunes, and the channels' summed |Σ value·exp(−2πi·tune·n)|² at each. To 0.5 if real, or else to 1."""
    points = fft.next_fast_len(max(PADDING * values.shape[-1], least_points), real=True)
    amplitudes = (fft.fft if np.iscomplexobj(values) else fft.rfft)(values, points)
    return np.arange(amplitudes.shape[-1]) / points, (amplitudes.real**2 + amplitudes.imag**2).sum(axis=0)


def floor_under(heights: np.ndarray, size: int) -> np.ndarray:
    """The medians of blocks of about `size` heights, joined by straight lines in their logs."""
    blocks = max(len(heights) // size, 1)
    size = len(heights) // blocks
    middles = np.partition(heights[: blocks * size].reshape(blocks, size), size // 2)[:, size // 2]
    return np.exp(
        np.interp(np.arange(len(heights)), size * (np.arange(blocks) + 0.5), np.log(middles + 1e-300))
    )


@dataclass(frozen=True)
class Filtered:
    """How much of Σ|values|² a line with the envelope of `shape` would take, at each tune."""

    shape: Line
    tunes: np.ndarray
    taken: np.ndarray

    @classmethod
    def of(cls, signals: Signals, values: np.ndarray, shape: Line, padding: int = PADDING) -> "Filtered":
        last = signals.length
        if shape.effects == ("damping",) and shape.damping > 0:
            last = min(last, int(-np.log(FADED) / shape.damping) + 1)
        turns = signals.turns[: np.searchsorted(signals.turns, last)]
        envelope, weighted = shape.envelope(turns), np.zeros((len(values), last), values.dtype)
        weighted[:, turns.astype(int)] = values[:, : len(turns)] * envelope
        tunes, heights = spectrum(weighted, padding * last)
        return cls(shape, tunes, heights * ((1 if signals.is_complex else 2) / (power(envelope) + 1e-300)))

    def top(self, allowed: np.ndarray) -> tuple[float, Line]:
        taken = np.where(allowed, self.taken, 0)
        return float(taken.max()), replace(self.shape, tune=float(self.tunes[taken.argmax()]))


def strongest(solution: Solution, allowed: Allowed, effects: Collection[Effect]) -> tuple[float, Line]:
    """The peak of the residual from which a line would take the most, and how much of Σ|residual|²."""
    signals, shapes = solution.signals, [Line(0.0)]
    damping_turns = signals.length / 3
    while "damping" in effects and damping_turns >= SHORTEST_DAMPING:
        shapes.append(Line(0.0).plus("damping", 1 / damping_turns))
        damping_turns /= DAMPING_RATIO
    if solution.lines and {"decoherence", "recoherence"} & set(solution.lines[0].effects):
        shapes.append(solution.lines[0].minus("profile", "detuning", "drift", "ripple"))
    found = []
    for shape in shapes:
        filtered = Filtered.of(signals, solution.residual, shape)
        taken = filtered.taken
        is_peak = (taken >= np.roll(taken, 1)) & (taken >= np.roll(taken, -1))
        # Summed over more channels, noise scatters less.
        least = 1 + (LEAST_HEIGHT - 1) / len(signals.values)
        is_peak &= taken > least * floor_under(taken, PADDING * FLOOR_BINS)
        if not signals.is_complex:
            is_peak[-1] = False
        is_peak[0] = False  # That is the offset.
        is_peak[is_peak] = allowed(filtered.tunes[is_peak], shape)
        found.append(filtered.top(is_peak))
    return max(found, key=lambda pair: pair[0])
