"""What the frames so far show, worked out when a review asks for it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betatron.tune.tracking.kernels import follow as loop
from betatron.tune.tracking.kernels.comb import FRAME
from betatron.tune.tracking.lock import Lock
from betatron.tune.tracking.spectrum import interference
from betatron.tune.tracking.spectrum.band import BINS_PER_SAMPLE, Spectrum, running_mean
from betatron.tune.tracking.spectrum.lines import FARTHEST_SIDEBAND, NARROW, Line, find_lines
from betatron.tune.tracking.spectrum.search import HIGHEST_HUMP

CLEAR = 30.0  # Times the floor, 15 dB: a line that no pickup has by the dozen.
FROZEN, HIGHEST_OUTLIER = 0.5, 100.0  # What such frames are worth, and their harmonics' most over the floor.
LOW_PEAK = HIGHEST_HUMP  # The height over its floor that a peak needs below the usual range of tunes.
ROUGH_LINES = 5  # The strongest of a rough floor, which show how high it reaches by itself.
MEMORY_REVIEWS = 12
MOST_AVERAGED, MOST_REPEATED = 100.0, 0.95  # Spectra in one, and the correlation between frames.
SCATTER_SLACK = (
    0.8  # The scatter between bins or frames is itself noisy. Above this share, it counts as full.
)


@dataclass(frozen=True)
class Frame:
    """The frame under review.

    Attributes:
        powers, weights, amplitudes, spacing: its rows of `Cleaned`. Magnitudes have no `amplitudes`.
        whole: its whole spectrum, as it came.
        previous: the power of the frame before.
        listed, known: the lines that the user lists as interference, and those that the ring is known for.
        other_plane: the recent mean power there, if both planes are tracked.
    """

    powers: np.ndarray
    weights: np.ndarray
    amplitudes: np.ndarray | None
    spacing: float
    whole: np.ndarray
    previous: np.ndarray
    listed: np.ndarray
    known: np.ndarray
    other_plane: np.ndarray | None


class Evidence:
    """Making one adds the frame to what the reviews remember of the noise.

    Attributes:
        averaged: how many spectra were averaged into each.
        independent: what a frame is worth among others, (1 − ρ) / (1 + ρ) for a correlation ρ between them.
    """

    def __init__(self, lock: Lock, frame: Frame) -> None:
        self.lock, self.frame, self.band, memory = lock, frame, lock.band, lock.memory
        memory.reviews += 1
        alpha = 1 / min(memory.reviews, MEMORY_REVIEWS)
        whole = np.square(np.abs(frame.whole), dtype=float)
        lock.overall += alpha * (whole / whole.sum() - lock.overall)
        power, seen = frame.powers[FRAME], frame.weights[FRAME] * self.band.inside
        others, both = np.array([power[3:], frame.previous[:-3]]), seen[:-3] * seen[3:]
        steps = (power[:-3] - others) / (power[:-3] + others)
        across, along = (steps**2 @ both / (both.sum() + 1e-9)).tolist()
        memory.bin_scatter += alpha * (across - memory.bin_scatter)
        along = along if memory.reviews > 1 else across
        memory.frame_scatter += (along - memory.frame_scatter) / min(
            max(memory.reviews - 1, 1), MEMORY_REVIEWS
        )
        # For the mean of n exponentials, the scatter is 1 / (2n + 1).
        averaged = (SCATTER_SLACK / (memory.bin_scatter + 1e-9) - 1) / 2 + 0.2
        self.averaged = min(max(averaged, 1.0), MOST_AVERAGED) if frame.amplitudes is None else 1.0
        repeated = 1 - memory.frame_scatter / (SCATTER_SLACK * memory.bin_scatter + 1e-9)
        repeated = min(max(repeated, 0.0), MOST_REPEATED)
        self.independent = (1 - repeated) / (1 + repeated)

    @property
    def samples(self) -> float:
        """How many independent exponential samples one bin of one frame is worth."""
        return self.averaged * self.independent / BINS_PER_SAMPLE

    @property
    def n_recent(self) -> float:
        """The sum of the frames' weights in the recent means."""
        keep = 1 - 1 / loop.RECENT_FRAMES
        return (1 - keep ** float(self.lock.values["frames"])) / (1 - keep)

    @property
    def count(self) -> float:
        """How many independent spectra those are worth."""
        return self.averaged * max(self.n_recent * self.independent, 1.0)

    @cached_property
    def recent(self) -> Spectrum:
        bins, samples = self.lock.bins, self.count / self.n_recent / BINS_PER_SAMPLE
        return Spectrum.of_sums(bins[loop.RECENT], bins[loop.RECENT_WEIGHT], samples).only(self.band.inside)

    @property
    def aligned(self) -> Spectrum:
        """The mean since the lock, with the tune at the lock's anchor."""
        bins, least = self.lock.bins, self.averaged / BINS_PER_SAMPLE / (self.lock.values["age"] + 1)
        spectrum = Spectrum.of_sums(bins[loop.ALIGNED], bins[loop.ALIGNED_WEIGHT], max(self.samples, least))
        return spectrum.only(self.band.inside)

    @cached_property
    def now(self) -> Spectrum:
        worth = self.frame.weights[FRAME] * (self.band.inside * self.averaged / BINS_PER_SAMPLE)
        return Spectrum(self.frame.powers[FRAME].astype(float) + 1e-12, worth)

    @property
    def own_power(self) -> np.ndarray:
        """This frame's part of `with_lines`."""
        return self.frame.powers[self.lock.values["own_row"]].astype(float)

    @cached_property
    def with_lines(self) -> np.ndarray:
        """The recent mean power, with the lines under the comb unless a broad resonance is followed."""
        return self.lock.bins[loop.OWN].astype(float) / self.n_recent

    @property
    def before(self) -> np.ndarray:
        """The same without this frame."""
        return (self.with_lines * self.n_recent - self.own_power) / max(self.n_recent - 1, 1)

    @cached_property
    def mean_log(self) -> np.ndarray:
        return self.lock.bins[loop.OWN_LOG] / self.n_recent

    @cached_property
    def lines(self) -> list[Line]:
        """Those known as interference count as steady, whatever these frames show."""
        known = [
            *self.frame.listed,
            *self.lock.memory.fixed,
            *(self.frame.known if self.frame.spacing else ()),
        ]
        return [
            line._replace(fades=False) if interference.is_listed(line.position, known) else line
            for line in find_lines(self.with_lines, self.count, self.band, self.mean_log)
        ]

    @cached_property
    def lines_now(self) -> list[Line]:
        return find_lines(self.own_power, self.averaged, self.band)

    @cached_property
    def allowed(self) -> np.ndarray:
        """The bins whose power isn't the other plane's."""
        if self.frame.other_plane is None:
            return self.band.inside
        return ~interference.other_planes_bins(self.with_lines, self.frame.other_plane, self.band)

    def allows(self, positions: np.ndarray | float) -> np.ndarray:
        """Whether the tune may lie there."""
        return self.band.holds(positions) & self.allowed.take(np.rint(positions).astype(int), mode="clip")

    def forget_recent(self) -> None:
        """Start the recent means again from this frame."""
        bins, powers, weights = self.lock.bins, self.frame.powers, self.frame.weights
        bins[loop.RECENT], bins[loop.RECENT_WEIGHT] = powers[FRAME] * weights[FRAME], weights[FRAME]
        bins[loop.OWN], bins[loop.OWN_LOG] = self.own_power, np.log(self.own_power)
        self.lock.values["frames"] = 1
        for name in ("recent", "with_lines", "mean_log", "lines"):
            vars(self).pop(name, None)

    def forget_lines_under_the_comb(self) -> None:
        bins = self.lock.bins
        is_put_back = (self.with_lines > 2 * self.recent.power) & self.band.inside
        power = np.where(
            self.recent.worth > 0, self.recent.power, running_mean(self.with_lines * ~is_put_back, 3)
        )
        change = np.where(is_put_back, power / self.with_lines, 1)
        bins[loop.OWN] *= change
        bins[loop.OWN_LOG] += self.n_recent * np.log(change + 1e-30)

    def lines_at(self, position: float) -> list[Line]:
        """Those within a bin of it, the strongest first."""
        return [line for line in self.lines if abs(line.position - position) < 1]

    def fades(self, position: float) -> bool:
        """Whether a line there is seen to come and go like a beam."""
        return any(line.fades for line in self.lines_at(position))

    def is_steady(self, position: float) -> bool:
        """Whether a line there is seen to keep its power."""
        return any(line.fades is False for line in self.lines_at(position))

    def may_be_a_harmonic(self, position: float) -> bool:
        return interference.may_be_a_harmonic(position, self.frame.spacing, self.band)

    def hints_at_a_comb(self, position: float) -> bool:
        """Whether no comb is seen, but a line stands one harmonic away. A resonance raises that too."""
        apart = (abs(line.position - position) for line in self.lines)
        return not self.frame.spacing and any(abs(one - self.band.spacing) < 1 for one in apart)

    def has_lines_in_sidebands(self, tune: float) -> bool:
        """Whether, under a comb, lines near `tune` lie like sidebands of a harmonic or of a third."""
        reach = FARTHEST_SIDEBAND * self.band.turns
        near = [one.position for one in self.lines if one.is_significant and abs(one.position - tune) < reach]
        return bool(self.frame.spacing) and interference.has_a_mirrored_pair(
            near, self.frame.spacing, self.band
        )

    def lopsidedness(self, tune: float) -> float:
        """How far from `tune` the power around it is centred, in this frame and with its comb.

        Sidebands, however many and however strong, leave that centre at their carrier.
        """
        band, near = self.band, self.band.around(tune, FARTHEST_SIDEBAND * self.band.turns)
        amplitudes = np.abs(self.frame.whole[near.start + band.origin : near.stop + band.origin])
        return abs(np.average(band.bins[near], weights=amplitudes.astype(float) ** 2 + 1e-300) - tune)

    def is_interference(self, position: float, width: float, prominence: float) -> bool:
        """Whether a line, of width 0, or a peak is shown not to be the beam's.

        `prominence` is its height over the floor.
        """
        band, memory, spacing = self.band, self.lock.memory, self.frame.spacing or self.band.spacing
        if position < band.usual_low and memory.has_low_humps:
            return True
        if position < band.usual_low and (
            prominence < LOW_PEAK or (width < NARROW / 2 and not self.fades(position))
        ):
            return True
        # In a short frame, whose bins are wide, a whole resonance is as narrow as a wandering line.
        is_narrow = width < NARROW * min(max(band.unit, 0.5), 1.0)
        # A ring's known lines come with its comb, or are faint. A clear one alone may be the tune.
        known = self.frame.known if self.frame.spacing or prominence < CLEAR else ()
        is_known = any(abs(line - position) < interference.WANDERING for line in known)
        if is_narrow and (is_known or interference.is_listed(position, [*self.frame.listed, *memory.fixed])):
            return True
        # A floor that hardly changes between frames is a comb too dense to remove, with its own outliers.
        is_frozen = self.frame.amplitudes is not None and self.independent < FROZEN and not self.frame.spacing
        if is_frozen and width < NARROW and prominence < HIGHEST_OUTLIER:
            return True
        # So is a floor full of lines, and a low peak is then just a few more of them.
        is_rough = not self.frame.spacing and len(self.lines) >= ROUGH_LINES
        if is_rough and prominence < np.median(
            [line.power / line.noise for line in self.lines[:ROUGH_LINES]]
        ):
            return True
        if spacing > max(2, 4 * width) and interference.repeats_with_the_comb(
            position, self.with_lines, spacing, band
        ):
            return True
        tolerance = 1.5 + width / 2 if width else 0.4
        is_a_skirt = prominence < CLEAR or any(
            abs(line.position - position) < tolerance for line in self.lines
        )
        return (width < NARROW or is_a_skirt) and self.in_a_series(position, tolerance)

    def in_a_series(self, position: float, tolerance: float) -> bool:
        count = min(self.lock.memory.reviews, MEMORY_REVIEWS)
        return interference.in_a_series(position, tolerance, self.lock.overall, count, self.band)
