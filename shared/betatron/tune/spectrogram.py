"""A recording's spectra around the window, averaged down to what a report can show."""

from math import ceil

import numpy as np

from betatron.tune.recording import Recording
from betatron.tune.summary import Candidate

MOST_ROWS = 600
MOST_CELLS = 1 << 21
LAST_FRAMES = 32  # In which candidates are looked for.
MOST_CANDIDATES = 5
MARGIN = 8  # Bins.


class Spectrogram:
    """`power` has a row for each group of frames, at `times` (s), and a column for each of `tunes`."""

    def __init__(self, recording: Recording, window: tuple[float, float]) -> None:
        turns, frames = recording.turns, len(recording.times)
        self.window, self.spacing = window, recording.mains / recording.frev
        self.band = slice(max(int(window[0] * turns) - MARGIN, 0), ceil(window[1] * turns) + MARGIN + 1)
        self.tunes = recording.tunes[self.band]
        self.group = ceil(frames / min(MOST_ROWS, MOST_CELLS // len(self.tunes)))
        starts = np.arange(0, frames, self.group)
        self.sizes = np.diff(starts, append=frames)
        self.times = np.add.reduceat(recording.times, starts) / self.sizes
        self.sums = np.zeros((len(starts), len(self.tunes)))

    def take(self, run: slice, amplitudes: np.ndarray) -> None:
        rows = np.arange(run.start, run.stop) // self.group
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        power = np.square(np.abs(amplitudes[:, self.band]), dtype=float)
        self.sums[rows[starts]] += np.nan_to_num(np.add.reduceat(power, starts), posinf=0)

    @property
    def power(self) -> np.ndarray:
        return np.where(self.sums > 0, self.sums / self.sizes[:, None], np.nan)

    def last_spectrum(self) -> tuple[np.ndarray, int]:
        """The mean power of the last frames that have any, and how many those are."""
        rows = np.flatnonzero(self.sums.any(axis=1))[-ceil(LAST_FRAMES / self.group) :]
        frames = int(self.sizes[rows].sum())
        return self.sums[rows].sum(axis=0) / max(frames, 1), frames

    def candidates(self) -> list[Candidate]:
        """What a user may want to put the window around: resonances, and lines off the mains grid."""
        from scipy import ndimage

        power, frames = self.last_spectrum()
        if not frames or len(power) < 2 * MARGIN:
            return []
        level, width = 10 * np.log10(power + 1e-20 * power.max()), self.tunes[1] - self.tunes[0]
        broad = ndimage.gaussian_filter1d(ndimage.percentile_filter(level, 35, 9), 2)
        floor = ndimage.percentile_filter(broad, 25, min(round(0.12 / width), 1001) | 1, mode="nearest")
        off_grid = (
            np.abs((self.tunes / self.spacing + 0.5) % 1 - 0.5) * self.spacing > width
            if self.spacing
            else True
        )
        found = []
        for curve, base, least, reach, allowed in (
            (broad, floor, 2 + 6 / np.sqrt(frames), 25, True),
            (level, broad, 4 + 12 / np.sqrt(frames), 7, off_grid),
        ):
            excess = curve - base
            inside = (self.tunes >= self.window[0]) & (self.tunes <= self.window[1])
            for top in np.flatnonzero(
                (curve == ndimage.maximum_filter1d(curve, reach)) & (excess > least) & allowed & inside
            ):
                below = np.flatnonzero(curve < curve[top] - min(3, excess[top] / 2))
                first, stop = (
                    below[below < top].max(initial=-1) + 1,
                    below[below > top].min(initial=len(curve)),
                )
                tune = np.average(
                    self.tunes[first:stop], weights=10 ** ((curve[first:stop] - curve[top]) / 10)
                )
                found.append(
                    Candidate(
                        tune=tune, half_width=(stop - first) * width / 2, height_db=curve[top] - floor[top]
                    )
                )
        return sorted(found, key=lambda candidate: -candidate.height_db)[:MOST_CANDIDATES]
