"""What is followed: the arrays that the loop over frames works with, and what the reviews remember."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betatron.tune.tracking import motion
from betatron.tune.tracking.kernels import filters
from betatron.tune.tracking.kernels import follow as loop
from betatron.tune.tracking.spectrum.band import Band
from betatron.tune.tracking.spectrum.peak import Shape

FARTHEST_MISS = 6.0  # Frames of a ramp. A jump that is longer is no error of its rate.


@dataclass
class Memory:
    """It is stored as JSON.

    Attributes:
        bin_scatter, frame_scatter: the mean of ((P − P′) / (P + P′))², where P′ is the power three bins up,
            or in the last frame. Raw noise gives 1/3, and spectra that were averaged before logging less.
        has_comb: whether one has been seen.
        has_low_humps: whether the floor has been seen to have peaks below the usual range of tunes.
        fixed: the positions of lines that have stood beside a resonance.
        shape, pivot, has_sidebands: the resonance's `Shape`, with the tune at 0.
        own: which of its peaks move with the tune.
        masks_tops: whether the narrow maxima around it were found to be interference.
        doubt: the variance that other explanations of the spectrum add to the tune's.
        explain_at: the lock's age at which those are next tried.
        line_has_moved: whether the line that is followed has jumped, which interference doesn't.
        is_amplified: whether that line was seen to be a harmonic that a narrow resonance raises.
        idle_since: the count of frames at which something was last followed.
    """

    reviews: int = 0
    has_comb: bool = False
    has_low_humps: bool = False
    bin_scatter: float = 0.0
    frame_scatter: float = 0.0
    fixed: list[float] = field(default_factory=list)
    shape: list[float] = field(default_factory=list)
    pivot: float = 0.0
    has_sidebands: bool = False
    own: list[bool] = field(default_factory=list)
    masks_tops: bool = False
    doubt: float = 0.0
    explain_at: float = 0.0
    idle_since: float = 0.0
    rival_wins: int = 0
    pulsing: float = 0.0
    pulse_reviews: int = 0
    has_jumped: bool = False
    line_has_moved: bool = False
    is_amplified: bool = False


class Lock:
    """`values` is a `kernels.follow.LOCK`. `restarted` says that a review has started the filters anew."""

    def __init__(self, band: Band) -> None:
        self.band, self.memory, self.restarted = band, Memory(), False
        self.state = np.zeros(1, loop.LOCK)
        self.values: Any = self.state[0]
        self.bins = np.zeros((loop.ROWS, band.size), np.float32)
        self.template = np.zeros((loop.PHASES, 1), np.float32)
        self.modes = motion.table_of_modes(band.unit)
        self.beliefs = np.zeros((2, len(self.modes), filters.COLUMNS))
        motion.start(self.beliefs[0], self.modes, 0.0, 1.0)
        self.overall = np.zeros(band.turns // 2 + 1, np.float32)  # The reviewed frames' whole mean spectrum.
        self.arrays = [self.state, self.bins[: loop.POWER], self.beliefs[0], self.overall]

    @property
    def tune(self) -> float:
        """As predicted for the frame under review."""
        return float(self.values["tune"])

    @property
    def sigma(self) -> float:
        """Of the likeliest mode."""
        belief = self.beliefs[0]
        return float(np.sqrt(belief[belief[:, filters.PROBABILITY].argmax(), filters.TUNE_VARIANCE]))

    def shape_at(self, tune: float) -> Shape:
        memory = self.memory
        return Shape(np.array(memory.shape), memory.pivot, memory.has_sidebands).moved(tune)

    def restart(self, tune: float, variance: float, rate: float = 0.0) -> None:
        """Put the filters somewhere else."""
        motion.start(self.beliefs[0], self.modes, tune, variance, rate)
        self.values["tune"], self.restarted = tune, True
        self.values["in_a_row"] = self.values["absence"] = 0

    def jump(self, tune: float, variance: float) -> None:
        """Restart at a tune that this frame shows. On a fast ramp, or after a jump, the rate was wrong."""
        values, distance = self.values, tune - self.tune
        is_second = self.memory.has_jumped and values["in_a_row"] == 1
        is_fast = abs(values["rate"]) > values["width"] / 4 and abs(distance) < FARTHEST_MISS * abs(
            values["rate"]
        )
        self.restart(
            tune, variance, values["rate"] + distance / (2 - is_second) if is_second or is_fast else 0.0
        )
        values["presence"], self.memory.has_jumped = loop.MOST_PRESENCE / 2, True

    def shift(self, distance: float) -> None:
        """Correct the tune, as the line shape has become better known."""
        self.beliefs[0, :, filters.TUNE] += distance
        self.beliefs[0, :, filters.TUNE_VARIANCE] += distance**2 / 4
        self.values["tune"] += distance
        self.values["anchor"] += distance
        self.values["in_a_row"] = 0
        self.restarted |= bool(abs(distance) > self.values["width"] / 4)

    def begin(self, following: int, tune: float, variance: float, n_recent: float) -> None:
        """Lock on to something new, found in the mean of `n_recent` frames."""
        values, memory = self.values, self.memory
        self.restart(tune, variance)
        values["following"], values["presence"] = following, loop.MOST_PRESENCE / 2
        values["age"], values["anchor"], values["scatter"] = 0, tune, 1
        memory.rival_wins = memory.pulse_reviews = 0
        memory.line_has_moved = False
        # Those frames may have caught the peak as it moved or grew, so they count for half.
        share = (1 - 1 / n_recent) / 2
        self.bins[loop.ALIGNED] = share * self.bins[loop.RECENT]
        self.bins[loop.ALIGNED_WEIGHT] = share * self.bins[loop.RECENT_WEIGHT]

    def make_template(self) -> None:
        """Tabulate the peaks that move with the tune."""
        if self.values["following"] == loop.RESONANCE:
            step = self.values["width"] / loop.NODES_PER_WIDTH + 1 / loop.PHASES
            half = int(self.values["reach"] + filters.MIDDLE * step) + loop.VECTOR + 3
            distances = np.arange(-half, half + 1) - np.arange(loop.PHASES)[:, None] / loop.PHASES
            peaks = np.dot(self.memory.own, self.shape_at(0).peaks(distances.ravel()))
            self.template = peaks.reshape(distances.shape).astype(np.float32)
