"""A recording's spectra around the window, averaged down to what a report can show."""

from math import ceil

import numpy as np
from scipy import ndimage

from betatron.kernels import cached
from betatron.tune.frames.recording import Recording
from betatron.tune.frames.spectra import Spectra, distance_to_comb
from betatron.tune.output.summary import Candidate

MOST_CELLS = 300_000
LAST_FRAMES = 32  # In which candidates are looked for.
MOST_CANDIDATES = 5
MARGIN = 8  # Bins.


@cached()
def _add_power(amplitudes: np.ndarray, first_bin: int, rows: np.ndarray, sums: np.ndarray) -> None:
    """Add each frame's power to its row of `sums`. Over a wide window, NumPy takes an FFT's time for this."""
    for frame in range(len(rows)):
        source, target = amplitudes[frame, first_bin:], sums[rows[frame]]
        for at in range(len(target)):
            power = np.float64(source[at].real) ** 2 + np.float64(source[at].imag) ** 2
            target[at] += power if power < np.inf else 0


class Spectrogram:
    """Sums the power of each `group` successive frames."""

    def __init__(self, recording: Recording, window: tuple[float, float]) -> None:
        turns, frames = recording.turns, len(recording.times)
        self.window, self.frev, self.mains = window, recording.frev, recording.mains
        self.band = slice(max(int(window[0] * turns) - MARGIN, 0), ceil(window[1] * turns) + MARGIN + 1)
        self.tunes = recording.tunes[self.band]
        self.group = ceil(frames / max(MOST_CELLS // len(self.tunes), 1))
        starts = np.arange(0, frames, self.group)
        self.sizes = np.diff(starts, append=frames)
        self.times = np.add.reduceat(recording.times, starts) / self.sizes
        self.sums = np.zeros((len(starts), len(self.tunes)))

    def take(self, run: slice, amplitudes: np.ndarray) -> None:
        _add_power(amplitudes, self.band.start, np.arange(run.start, run.stop) // self.group, self.sums)

    def spectra(self) -> Spectra:
        power = np.where(self.sums.any(axis=1, keepdims=True), self.sums / self.sizes[:, None], np.nan)
        return Spectra(power, self.tunes, self.times, self.frev, self.mains)

    def last_spectrum(self) -> tuple[np.ndarray, int]:
        """The mean power of the last frames that have any, and how many those are."""
        rows = np.flatnonzero(self.sums.any(axis=1))[-ceil(LAST_FRAMES / self.group) :]
        frames = int(self.sizes[rows].sum())
        return self.sums[rows].sum(axis=0) / max(frames, 1), frames

    def height_at(self, tune: float) -> float:
        """Of the last frames' spectrum, in dB above its median."""
        power = self.last_spectrum()[0] + 1e-300
        return float(10 * np.log10(np.interp(tune, self.tunes, power) / np.median(power)))

    def candidates(self) -> list[Candidate]:
        """What a user may want to put the window around: resonances, and lines off the mains grid."""
        power, frames = self.last_spectrum()
        if not frames or len(power) < 2 * MARGIN:
            return []
        level, width = 10 * np.log10(power + 1e-20 * power.max()), self.tunes[1] - self.tunes[0]
        broad = ndimage.gaussian_filter1d(ndimage.percentile_filter(level, 35, 9), 2)
        floor = ndimage.percentile_filter(broad, 25, min(round(0.12 / width), 1001) | 1, mode="nearest")
        off_grid = distance_to_comb(self.tunes * self.frev, self.mains) > width * self.frev
        inside = (self.tunes >= self.window[0]) & (self.tunes <= self.window[1])
        found: list[Candidate] = []
        for curve, base, least, reach, allowed in (
            (level, broad, 5 + 12 / np.sqrt(frames), 7, off_grid),
            (broad, floor, 2.5 + 8 / np.sqrt(frames), 41, True),
        ):
            excess = curve - base
            tops = (curve == ndimage.maximum_filter1d(curve, reach)) & (excess > least) & allowed & inside
            for top in np.flatnonzero(tops).tolist():
                if any(abs(self.tunes[top] - peak.tune) < 2 * width for peak in found):
                    continue
                top_part = _around(curve, top, min(3, excess[top] / 2))
                tunes, weights = self.tunes[top_part], 10 ** ((curve[top_part] - curve[top]) / 10)
                tune, height = np.average(tunes, weights=weights), curve[top] - floor[top]
                found.append(Candidate(tune=tune, half_width=len(tunes) * width / 2, height_db=height))
        return sorted(found, key=lambda candidate: -candidate.height_db)[:MOST_CANDIDATES]


def _around(curve: np.ndarray, top: int, drop: float) -> slice:
    """The bins around `top` in which `curve` has fallen by no more than `drop`."""
    below = np.flatnonzero(curve < curve[top] - drop)
    return slice(below[below < top].max(initial=-1) + 1, below[below > top].min(initial=len(curve)))
