"""The tracker, as an object that takes spectra piece by piece and can be stored in between."""

from typing import Self

import numpy as np

from betatron.tune.frames.analyser import Block
from betatron.tune.options import FRAME_TURNS, TrackingOptions
from betatron.tune.tracking import motion
from betatron.tune.tracking.comb import MAINS_TOLERANCE, REACH
from betatron.tune.tracking.follow import ANSWER, follow
from betatron.tune.tracking.peak import NARROWEST, PARAMETERS
from betatron.tune.tracking.state import BIN_ROWS, COMB, HARMONIC, MEMORY, OK, OVERALL, STATUSES, Setup, State

STATE_VERSION = b"betatron tracker 2\n"

MARGIN = 20  # Bins beside the window, which show the peak's tails and the floor.
FEWEST_BINS = 96
CLOSEST_HARMONICS = 4.0  # Bins.
# A real peak isn't quite the model's shape. That moves its centre by about this much of its half-width.
SHAPE_ERROR = 0.015
LONGEST_SILENCE = 64  # Frames. A longer gap counts as this long.


class Tracker:
    """Follows the tune through the spectra of frames of `turns` turns.

    Args:
        has_phases: whether the spectra are complex, or only magnitudes.
        can_wait: whether there is more than a frame or two, so that a doubtful answer can wait.
    """

    def __init__(self, turns: int, options: TrackingOptions, has_phases: bool, can_wait: bool = True) -> None:
        size = turns // 2 + 1
        low, high = (tune * turns for tune in options.tune_range)
        margin = max(MARGIN, (FEWEST_BINS - (high - low)) / 2)
        first, stop = max(round(low - margin), 2), min(round(high + margin) + 1, size - 1)
        spacing = options.mains / options.frev * turns
        spacing = spacing if spacing >= CLOSEST_HARMONICS else 0.0
        self.setup = Setup(
            low, high, first, stop, spacing, float(turns), turns / FRAME_TURNS, has_phases, can_wait
        )
        self.ignored = np.array(options.ignored_lines, float) / options.frev * turns

        positions = np.arange(spacing, size, spacing) if spacing else np.empty(0)
        slack = REACH + 2 + MAINS_TOLERANCE * positions
        near = (positions > first - REACH / 2) & (positions < stop + REACH / 2)
        numbers = 1 + np.flatnonzero(near & (positions > slack) & (positions + slack < size))
        self.state = State(
            memory=np.zeros(1, MEMORY),
            comb=np.zeros(1, COMB),
            harmonics=np.zeros(len(numbers), HARMONIC),
            bins=np.zeros((BIN_ROWS, size), np.float32),
            shape=np.zeros(PARAMETERS),
            belief=np.zeros((motion.MODES, motion.COLUMNS)),
        )
        self.state.harmonics["number"] = numbers
        self.state.comb["spacing"], self.state.comb["variance"] = spacing, spacing**2

    def track(self, block: Block, steps: np.ndarray) -> np.ndarray:
        """An `ANSWER` for each frame, with the tune and sigma in bins.

        `steps` is the time since the frame before each, in frames: 1, unless some are missing.
        """
        answers = np.zeros(len(block.amplitudes), ANSWER)
        answers["steps"] = np.clip(np.rint(steps), 1, LONGEST_SILENCE)
        amplitudes, between = map(np.ascontiguousarray, block)
        follow(amplitudes, between, self.setup, self.ignored, self.state, answers)
        return answers

    def _remembered(self) -> list[np.ndarray]:
        *others, bins = self.state
        return [*others, bins[OVERALL], *bins[OVERALL + 1 :, self.setup.first : self.setup.stop]]

    def to_bytes(self) -> bytes:
        return b"".join([STATE_VERSION, *(array.tobytes() for array in self._remembered())])

    def restore(self, stored: bytes) -> Self:
        """Carry on from `to_bytes`, unless another version wrote it."""
        arrays, offset = self._remembered(), len(STATE_VERSION)
        if stored.startswith(STATE_VERSION) and len(stored) == offset + sum(array.nbytes for array in arrays):
            for array in arrays:
                array.ravel()[:] = np.frombuffer(stored, array.dtype, array.size, offset)
                offset += array.nbytes
        return self


def tunes_of(answers: np.ndarray, turns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each answer's tune and sigma in tune units, NaN unless it is "ok", and its status."""
    found = answers["status"] == OK
    sigma = np.hypot(answers["sigma"], SHAPE_ERROR * np.maximum(answers["width"] - NARROWEST, 0))
    tune, sigma = (np.where(found, bins / turns, np.nan) for bins in (answers["tune"], sigma))
    return tune, sigma, np.array(STATUSES)[answers["status"]]
