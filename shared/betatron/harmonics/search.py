"""Where a new line would gain the most: a matched filter for each of a range of damping times."""

from dataclasses import replace

import numpy as np
from scipy import fft

from betatron.harmonics.least_squares import Signals
from betatron.harmonics.line import Line
from betatron.harmonics.projection import power

Window = tuple[float, float]

PADDING = 3  # Points of a spectrum for each bin. A peak between two then loses under 0.4 dB.
SHORTEST_DAMPING = 6.0  # Turns. A faster decay is a spike more than an oscillation.
DAMPING_RATIO = 4.0  # From one filter's damping time to the next. One halfway loses 0.5 dB.
FADED = 0.02  # Of an envelope's top. The turns after it has fallen this far add nothing to a search.


def spectrum(values: np.ndarray, least_points: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Tunes, and the channels' summed |Σ value·exp(−2πi·tune·n)|² at each. To 0.5 if real, or else to 1."""
    points = fft.next_fast_len(max(PADDING * values.shape[-1], least_points), real=True)
    amplitudes = (fft.fft if np.iscomplexobj(values) else fft.rfft)(values, points)
    return np.arange(amplitudes.shape[-1]) / points, (amplitudes.real**2 + amplitudes.imag**2).sum(axis=0)


def matched(signals: Signals, values: np.ndarray, line: Line, window: Window) -> tuple[float, Line]:
    """The tune in the window at which a line of this envelope takes most from Σ|values|², and how much."""
    envelope = signals.spread_out(line.envelope(signals.turns))
    stop = int(np.flatnonzero(envelope >= FADED * envelope.max())[-1]) + 1
    envelope = envelope[:stop]
    tunes, heights = spectrum(signals.spread_out(values)[:, :stop] * envelope)
    first, last = np.searchsorted(tunes, window)
    # Under one cycle in the record, a real line is a slope or an offset.
    edge = 0 if signals.is_complex else PADDING // 2 + 1
    first, last = max(first, edge), min(last + 1, len(tunes) - edge)
    if first >= last:
        return 0.0, replace(line, tune=sum(window) / 2)
    top = first + int(heights[first:last].argmax())
    taken = heights[top] / power(envelope) * (1 if signals.is_complex else 2)
    return float(taken), replace(line, tune=float(tunes[top]))


def strongest(signals: Signals, values: np.ndarray, window: Window, may_decay: bool) -> tuple[float, Line]:
    """The steady or damped line that takes the most from Σ|values|², and how much."""
    shapes, damping_turns = [Line(0.0)], signals.length / 2
    while may_decay and damping_turns >= SHORTEST_DAMPING:
        shapes.append(Line(0.0).plus("damping", 1 / damping_turns))
        damping_turns /= DAMPING_RATIO
    return max((matched(signals, values, shape, window) for shape in shapes), key=lambda found: found[0])
