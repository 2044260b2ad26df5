"""The tracker, as an object that takes spectra piece by piece and can be stored in between."""

import json
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from betatron.tune.frames.analyser import Block
from betatron.tune.options import TrackingOptions
from betatron.tune.tracking.cleaning import Cleaned, Cleaner
from betatron.tune.tracking.evidence import Frame
from betatron.tune.tracking.kernels.comb import FRAME, MIDPOINT, WITH_LINES
from betatron.tune.tracking.kernels.follow import BRIEF, RECENT_FRAMES, answer_type, follow
from betatron.tune.tracking.kernels.levels import FIRST, MISSING, NEW
from betatron.tune.tracking.kernels.smoother import smooth
from betatron.tune.tracking.lock import Lock, Memory
from betatron.tune.tracking.review import review
from betatron.tune.tracking.spectrum.band import Band

STATE_VERSION = b"betatron tracker 3\n"

# Of a frame. The power in Hann-windowed frames this far apart is correlated by under 3%.
INDEPENDENT_STEP = 0.5
LONGEST_SILENCE = 64  # Frames. A longer gap counts as this long.
# The largest sigma of the filters: in half-widths, plus bins. Beyond it, they are torn between two tunes.
SIGMA_IN_WIDTHS, SIGMA_IN_BINS = 0.3, 0.4
LARGEST_SIGMA = (
    2.0  # In 1/2048 in tune. From a less precise answer, the step to the next would trip a feedback.
)
STATUSES = np.array(["ok", "gap", "uncertain", "no_peak"], object)
SHORT_RECORD = 8  # Frames.


class Tunes(NamedTuple):
    """For each frame, in tune units. The numbers are NaN unless the status is "ok"."""

    tune: np.ndarray
    sigma: np.ndarray
    status: np.ndarray
    raw_tune: np.ndarray
    raw_sigma: np.ndarray


class Tracker:
    """Follows the tune through the spectra of frames of `turns` turns.

    Args:
        has_phases: whether the spectra are complex, or only magnitudes.
        step: the turns from one frame to the next, if the options don't say.
    """

    def __init__(
        self, turns: int, options: TrackingOptions, has_phases: bool, step: float | None = None
    ) -> None:
        self.band = band = Band.of(turns, options)
        self.cleaner, self.other_cleaner = Cleaner(band, has_phases), Cleaner(band, has_phases)
        self.lock = Lock(band)
        self.known = np.array(options.ignored_lines, float) / options.frev * turns - band.origin
        self.listed = self.known if options.ignore else np.empty(0)
        # Of frames that overlap more, only one in so many is learnt from.
        step = step or options.step_for(turns)
        self.stride = ceil(round(INDEPENDENT_STEP * turns / step, 3)) or 1
        self.lock.values["frame_steps"] = turns / (self.stride * step)
        self.waited = np.full(1, self.stride)
        self.previous = np.ones(band.size, np.float32)
        self.other_plane, self.n_other = np.zeros(band.size), 0
        self.answer_type = answer_type(len(self.lock.modes))

    def track(self, block: Block, steps: np.ndarray, other_plane: Block | None = None) -> np.ndarray:
        """An answer for each frame, as `tunes` and `smooth` take them.

        `steps` is the time since the frame before each, in frames: 1, unless some are missing. With the same
        frames of the `other_plane`, its tune is never taken for this one's.
        """
        answers = np.zeros(len(block.amplitudes), self.answer_type)
        answers["steps"], is_new = self._pace(np.maximum(np.rint(steps), 1))
        cleaned, lock = self.cleaner.clean(block, is_new), self.lock
        other = other_plane and self.other_cleaner.clean(other_plane, is_new)
        answers["kind"] = cleaned.kinds[:, FRAME]
        learnt = np.flatnonzero(cleaned.kinds[:, FRAME] >= NEW)
        frame, is_reviewed, merged = 0, False, 0
        while True:
            arrays = (lock.state, lock.bins, lock.template, lock.modes, lock.beliefs)
            frame = follow(frame, is_reviewed, *cleaned[:4], *arrays, answers)
            if other:
                self._average_other_plane(other, slice(merged, merged := frame + 1))
            if frame == len(answers):
                break
            if cleaned.kinds[frame, FRAME] == FIRST:
                lock.memory = Memory()
            earlier = learnt[learnt < frame]
            previous = cleaned.powers[earlier[-1], FRAME] if len(earlier) else self.previous
            shown = Frame(
                cleaned.powers[frame],
                cleaned.weights[frame],
                cleaned.spectra[frame, FRAME] if self.cleaner.has_phases else None,
                float(cleaned.spacings[frame]),
                block.amplitudes[frame],
                previous,
                self.listed,
                self.known,
                self.other_plane * self.cleaner.levels["scale"] ** 2 if other else None,
            )
            review(lock, shown)
            if lock.restarted and lock.memory.has_jumped:
                cleaned.kinds[frame, MIDPOINT] = MISSING  # It shows the tune before.
            answers["restarted"][frame], is_reviewed = lock.restarted, True
        if len(learnt):
            self.previous[:] = cleaned.powers[learnt[-1], FRAME]
        return answers

    def _pace(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The time since the last frame that was learnt from, in strides, and which frames to learn from."""
        if self.stride == 1:
            return np.minimum(steps, LONGEST_SILENCE), np.ones(len(steps), bool)
        waited = np.empty(len(steps))
        for frame, step in enumerate(steps):
            waited[frame] = self.waited[0] + step
            self.waited[0] = waited[frame] * (waited[frame] < self.stride)
        return np.minimum(waited / self.stride, LONGEST_SILENCE), waited >= self.stride

    def _average_other_plane(self, other: Cleaned, frames: slice) -> None:
        """Its running mean power, in the unit in which it came."""
        powers = other.powers[frames, WITH_LINES][other.kinds[frames, FRAME] >= NEW]
        for power in powers / self.other_cleaner.levels["scale"] ** 2:
            self.n_other = min(self.n_other + 1, RECENT_FRAMES)
            self.other_plane += (power - self.other_plane) / self.n_other

    @staticmethod
    def brief(answers: np.ndarray) -> np.ndarray:
        """The answers without what only `smooth` needs, which is most of their size."""
        fields: Any = answers.dtype.fields
        brief: Any = {name: fields[name] for name in BRIEF}
        kept = np.dtype(brief)
        return answers.view(np.uint8).reshape(len(answers), -1)[:, : kept.itemsize].copy().view(kept).ravel()

    def smooth(self, answers: np.ndarray) -> None:
        """Let each answer of a whole record use the later frames too."""
        smooth(answers, self.lock.modes, np.zeros_like(self.lock.beliefs))

    def tunes(self, answers: np.ndarray, is_whole_record: bool = False) -> Tunes:
        """The answers in tune units, with their statuses.

        Some answers are held back until later frames confirm them. A whole record that is short, or that
        shows a peak in most frames and ends before any is confirmed, gets those too.
        """
        band, is_gap = self.band, answers["kind"] == MISSING
        sigma = np.sqrt(answers["variance"] + answers["shape_variance"])
        is_there = answers["seen"] & band.holds(answers["tune"]) & ~is_gap
        is_decided = answers["variance"] < (SIGMA_IN_WIDTHS * answers["width"] + SIGMA_IN_BINS) ** 2
        is_decided |= answers["restarted"]  # They have one tune then, as precise as one frame.
        largest = LARGEST_SIGMA * max(band.unit, 1)
        # The doubt about a broad peak's shape makes no steps, as long as it stays within the peak.
        is_precise = (answers["variance"] < largest**2) & (sigma < np.maximum(largest, answers["width"] / 2))
        is_ok = is_there & answers["trusted"] & is_decided & is_precise
        if is_whole_record and (
            len(answers) <= SHORT_RECORD * self.stride or (is_there.mean() > 0.5 and not is_ok.any())
        ):
            is_ok = is_there
        status = STATUSES[np.select([is_ok, is_gap, answers["following"]], [0, 1, 2], 3)]
        origin = band.origin + answers["shape_offset"]
        has_raw = is_ok & (answers["raw_variance"] > 0)
        return Tunes(
            np.where(is_ok, (answers["tune"] + origin) / band.turns, np.nan),
            np.where(is_ok, sigma / band.turns, np.nan),
            status,
            np.where(has_raw, (answers["raw_tune"] + origin) / band.turns, np.nan),
            np.where(
                has_raw, np.sqrt(answers["raw_variance"] + answers["shape_variance"]) / band.turns, np.nan
            ),
        )

    def _arrays(self) -> list[np.ndarray]:
        return [*self.cleaner.arrays, *self.lock.arrays, self.waited, self.previous]

    def to_bytes(self) -> bytes:
        memory = json.dumps(vars(self.lock.memory)).encode()
        return b"".join([STATE_VERSION, memory, b"\n", *(array.tobytes() for array in self._arrays())])

    def restore(self, stored: bytes) -> Self:
        """Carry on from `to_bytes`, unless another version wrote it."""
        memory, _, numbers = stored.removeprefix(STATE_VERSION).partition(b"\n")
        arrays, offset = self._arrays(), 0
        if stored.startswith(STATE_VERSION) and len(numbers) == sum(array.nbytes for array in arrays):
            for array in arrays:
                array.ravel()[:] = np.frombuffer(numbers, array.dtype, array.size, offset)
                offset += array.nbytes
            self.lock.memory = Memory(**json.loads(memory))
            self.lock.make_template()
        return self
