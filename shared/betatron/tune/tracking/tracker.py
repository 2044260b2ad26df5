"""The tracker, as an object that takes spectra piece by piece and can be stored in between."""

from typing import Self

import numpy as np

from betatron.tune.options import WHOLE_RANGE, TrackingOptions
from betatron.tune.tracking import motion
from betatron.tune.tracking.comb import MAINS_TOLERANCE, REACH
from betatron.tune.tracking.follow import ANSWER, State, follow
from betatron.tune.tracking.state import COMB, HARMONIC, MEMORY, PARAMETERS, Bins, Setup

STATE_VERSION = b"betatron tracker 1\n"

MARGIN = 20  # Bins beside the window, which show the peak's tails and the floor.
FEWEST_BINS = 96
CLOSEST_HARMONICS = 4.0  # Bins.
LONGEST_SILENCE = 64  # Frames. A longer gap teaches nothing more about how little is known.


class Tracker:
    """Follows the tune through the spectra of frames of `turns` turns.

    Args:
        phased: whether the spectra are complex, or only magnitudes.
        patient: whether there is more than a frame or two, so that a doubtful answer can wait.
    """

    def __init__(self, turns: int, options: TrackingOptions, phased: bool, patient: bool = True) -> None:
        size = turns // 2 + 1
        low, high = (tune * turns for tune in options.window or WHOLE_RANGE)
        margin = max(MARGIN, (FEWEST_BINS - (high - low)) / 2)
        first, stop = max(round(low - margin), 2), min(round(high + margin) + 1, size - 1)
        spacing = options.mains / options.frev * turns
        spacing = spacing if spacing >= CLOSEST_HARMONICS else 0.0
        self.setup = Setup(low, high, first, stop, spacing, float(turns), phased, patient)
        self.ignored = np.array(options.ignored_lines, float) / options.frev * turns

        positions = np.arange(spacing, stop, spacing) if spacing else np.empty(0)
        slack = REACH + 1 + MAINS_TOLERANCE * positions
        numbers = 1 + np.flatnonzero((positions - slack > first) & (positions + slack < stop - 1))
        self.state = State(
            memory=np.zeros(1, MEMORY),
            comb=np.zeros(1, COMB),
            harmonics=np.zeros(len(numbers), HARMONIC),
            bins=np.zeros((len(Bins._fields), size), np.float32),
            shape=np.zeros(PARAMETERS),
            known=np.zeros((PARAMETERS, PARAMETERS)),
            belief=np.zeros((motion.MODES, motion.COLUMNS)),
        )
        self.state.harmonics["number"] = numbers
        self.state.comb["spacing"], self.state.comb["variance"] = spacing, spacing**2

    def track(self, amplitudes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """An `ANSWER` for each row of what `spectra.transform` gives, with the tune and sigma in bins.

        `steps` is the time since the frame before each, in frames: 1, unless some are missing.
        """
        answers = np.zeros(len(amplitudes), ANSWER)
        answers["steps"] = np.clip(np.rint(steps), 1, LONGEST_SILENCE)
        follow(np.ascontiguousarray(amplitudes), self.setup, self.ignored, self.state, answers)
        return answers

    def to_bytes(self) -> bytes:
        return b"".join([STATE_VERSION, *(array.tobytes() for array in self.state)])

    def restore(self, stored: bytes) -> Self:
        """Carry on from `to_bytes`. What another version stored is dropped: relocking takes a frame or two."""
        offset = len(STATE_VERSION)
        if stored.startswith(STATE_VERSION) and len(stored) == offset + sum(
            array.nbytes for array in self.state
        ):
            for array in self.state:
                array.ravel()[:] = np.frombuffer(stored, array.dtype, array.size, offset)
                offset += array.nbytes
        return self
