"""The stability measures by which the LHC's tune feedback decides to switch off (the paper's Equation 7)."""

from dataclasses import dataclass, field

import numpy as np
from scipy import signal

TIME_CONSTANTS = (2.0, 10.0)  # s: fast, slow
THRESHOLD = 0.005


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
        """The fast and slow measures after each frame, shaped (frames, 2).

        A frame without a tune (NaN) counts as no change, and the next is compared with the last that had one.
        """
        tunes = np.append(self.last, tunes)
        held = tunes[np.maximum.accumulate(np.arange(len(tunes)) * np.isfinite(tunes))]
        changes = np.nan_to_num(np.diff(held)) / self.unit
        measures = np.empty((len(changes), 2))
        if len(changes):
            for column, seconds in enumerate(TIME_CONSTANTS):
                keep = np.exp(-self.frame_seconds / seconds)
                start = [keep * self.measures[column]]
                measures[:, column] = signal.lfilter([1 - keep], [1, -keep], changes, zi=start)[0]
            self.last, self.measures = float(held[-1]), measures[-1].tolist()
        return measures


def switched_off(measures: np.ndarray) -> np.ndarray:
    """For each frame, whether either measure is past the threshold."""
    return (np.abs(measures) > THRESHOLD).any(axis=-1)
