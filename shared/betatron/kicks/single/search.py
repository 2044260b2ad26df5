"""Which line of the spectra is the horizontal oscillation, and which the vertical."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from betatron.arrays import Complexes, Floats, Indices, Singles, wrap

_LOWEST_TUNE = 0.01  # Below it lie the orbit's drift and most synchrotron motion.
_FALSE_LINE = 1e-4  # The chance that white noise gives a line.
_LEAST_HEIGHT = 2.0  # Over the floor. Real noise is never quite white.
_CANDIDATES = 8
# A betatron wave has every phase at some BPM. Dispersion, pick-up and one BPM's own line have one, or its
# opposite, so that |Σc²| nears Σ|c|². It takes a few BPMs to tell.
_STANDING, ENOUGH_BPMS = 0.9, 8


@dataclass(frozen=True)
class Peak:
    """A line's tune to the nearest bin, and each channel's Fourier amplitude there."""

    tune: float
    amplitudes: Complexes


class Spectra:
    """Some channels' spectra. In a plane's `heights` each counts the same, however wild it is."""

    def __init__(self, values: Singles, planes: Indices) -> None:
        self.turns, self.planes = values.shape[1], planes
        # Sampling the spectrum finely costs little where there are few turns.
        points = fft.next_fast_len(max(self.turns, min(4 * self.turns, 4096)), real=True)
        self.amplitudes = fft.rfft(values - values.mean(axis=1, keepdims=True), points)
        self.tunes = np.arange(self.amplitudes.shape[1]) / points
        power = self.amplitudes.real**2 + self.amplitudes.imag**2
        self._scales = 1 / (power[:, self.tunes >= _LOWEST_TUNE].mean(axis=1) + 1e-30)
        self.heights = np.array([(self._scales * (planes == plane)) @ power for plane in (0, 1)], float)
        self._floors = np.array([_floor(heights) for heights in self.heights])

    def main_lines(self) -> dict[int, Peak]:
        """By plane, where it has one. A line belongs to the plane in which it is larger."""
        tops = [top for plane in (0, 1) for top in self._travelling_peaks(plane)[:1]]
        if not tops:
            return {}
        first = max(tops, key=lambda top: self._sizes(top).max())
        plane = int(self._sizes(first).argmax())
        found, excess = {plane: first}, (self.heights - self._floors).clip(min=0)
        # Coupling shows the first line in the other plane, with all its skirts and sidebands.
        copied = excess[plane] * excess[1 - plane, first] / max(excess[plane, first], 1e-30)
        for top in self._travelling_peaks(1 - plane, excess[1 - plane] > 4 * copied):
            if self._sizes(top).argmax() != plane and not self._is_harmonic(top, first):
                found[1 - plane] = top
                break
        return {plane: Peak(float(self.tunes[top]), self.amplitudes[:, top]) for plane, top in found.items()}

    def _travelling_peaks(self, plane: int, allowed: np.ndarray | bool = True) -> list[int]:
        heights, rows = self.heights[plane], self.planes == plane
        if not (count := int(rows.sum())):
            return []
        least = special.gammainccinv(count, _FALSE_LINE / self.turns) / special.gammainccinv(count, 0.5)
        left = heights * (allowed & (heights > max(least, _LEAST_HEIGHT) * self._floors[plane]))
        left[(self.tunes < max(_LOWEST_TUNE, 3 / self.turns)) | (self.tunes > 0.5 - 1 / self.turns)] = 0
        left[1:-1] *= (heights[1:-1] >= heights[:-2]) & (heights[1:-1] >= heights[2:])
        peaks = []
        for _ in range(_CANDIDATES):
            if not left[top := int(left.argmax())]:
                break
            left[np.abs(self.tunes - self.tunes[top]) < max(0.002, 2 / self.turns)] = 0
            squares = self.amplitudes[rows, top] ** 2 * self._scales[rows]
            travels = count < ENOUGH_BPMS or abs(squares.sum()) < _STANDING * np.abs(squares).sum()
            if travels and self._stands_clear(heights, top):
                peaks.append(top)
        return peaks

    def _stands_clear(self, heights: Floats, top: int) -> bool:
        """Whether the spectrum falls on both sides, as it doesn't from a ripple on another line's skirt."""
        half = round(self.tunes[1] ** -1 / self.turns / 2 + 0.01)
        smooth = np.convolve(heights, np.ones(2 * half + 1) / (2 * half + 1), "same")
        reach = round(max(0.02, 3 / self.turns) / self.tunes[1])
        sides = smooth[max(top - reach, 2 * half) : top], smooth[top + 1 : top + reach]
        return all(smooth[top] > 1.5 * side.min(initial=np.inf) for side in sides if len(side) > 2 * half)

    def _sizes(self, top: int) -> Floats:
        """The median amplitude in each plane."""
        each = (np.abs(self.amplitudes[self.planes == plane, top]) for plane in (0, 1))
        return np.array([np.median(sizes) if len(sizes) else 0.0 for sizes in each])

    def _is_harmonic(self, top: int, first: int) -> bool:
        """Whether it is a weak line at two or three times the first, as sextupoles and octupoles make."""
        distances = np.abs(np.abs(wrap(np.array([2, 3]) * self.tunes[first])) - self.tunes[top])
        is_weak = self._sizes(top).max() < 0.1 * self._sizes(first).max()
        return bool(is_weak and distances.min() < max(0.002, 3 / self.turns))


def _floor(heights: Floats) -> Floats:
    blocks = np.array_split(np.arange(len(heights)), 5)
    centres, medians = [block.mean() for block in blocks], [np.median(heights[block]) for block in blocks]
    return np.interp(np.arange(len(heights)), centres, medians)
