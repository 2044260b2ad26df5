"""The stability measures by which the LHC's tune feedback decides to switch off (the paper's Equation 7)."""

from dataclasses import dataclass, field
from itertools import accumulate
from math import exp

import numpy as np

TIME_CONSTANTS = (2.0, 10.0)  # s: fast, slow
THRESHOLD = 0.005
LHC_WINDOW_WIDTH = 100 / 2048  # In tune units. Reports count the measures in shares of it.


@dataclass
class Stability:
    """Exponential averages of the tune's change from frame to frame. Feed it a record whole or in pieces.

    Attributes:
        frame_seconds: the time from one frame to the next.
        unit: what the measures and the threshold count, in tune units. The paper doesn't say. With 1, a jump
            of one mains harmonic is far below the threshold; with the window's width, it crosses it.
        last, measures: the state: the latest tune, and the fast and slow measures.
    """

    frame_seconds: float
    unit: float = 1.0
    last: float = np.nan
    measures: list[float] = field(default_factory=lambda: [0.0, 0.0])

    def update(self, tunes: np.ndarray) -> np.ndarray:
        """The fast and slow measures after each frame, shaped (frames, 2):

            m[n] = a · m[n−1] + (1 − a) · (Q[n] − Q[n−1]) / unit,    a = exp(−frame_seconds / τ).

        Q is the tune, and τ each of the `TIME_CONSTANTS`, in s. A frame without a tune (NaN) counts as no
        change, and the next is compared with the last that had one.
        """
        tunes = np.append(self.last, tunes)
        held = tunes[np.maximum.accumulate(np.arange(len(tunes)) * np.isfinite(tunes))]
        changes = (np.nan_to_num(np.diff(held)) / self.unit).tolist()
        curves = [
            _exponential_average(changes, exp(-self.frame_seconds / seconds), start)
            for seconds, start in zip(TIME_CONSTANTS, self.measures, strict=True)
        ]
        self.last, self.measures = float(held[-1]), [curve[-1] for curve in curves]
        return np.transpose(curves)[1:]


def _exponential_average(values: list[float], keep: float, start: float) -> list[float]:
    """Before the first value, and after each."""
    return list(accumulate(values, lambda mean, value: keep * mean + (1 - keep) * value, initial=start))


def switched_off(measures: np.ndarray) -> np.ndarray:
    """For each frame, whether either measure is past the threshold."""
    return (np.abs(measures) > THRESHOLD).any(axis=-1)
