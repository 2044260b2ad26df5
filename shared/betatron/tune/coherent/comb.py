"""The harmonics of the mains in a record, as one periodic wave that can be subtracted.

    comb(n) = Σ over k from −K to K of amplitude_k · exp(2πi·k·phase(n))

The mains' phase, in periods, is a polynomial in the turn n, since their frequency wanders. Sums over turns
and over harmonics both go through a table of one period, so they cost N + K ln K.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft, ndimage

from betatron.harmonics import Hum
from betatron.harmonics.search import spectrum

TABLE_POINTS = 64  # In a period of the highest harmonic. Interpolation is then right to 1e-3 of it.
SWEEPS = 5  # Each leaves about 1 / periods of the amplitudes' error, and is a Gauss-Newton step in the phase.
STEADY_PERIODS = 40  # Of the mains, for each further power in their phase.
NEIGHBOURS = 9  # Harmonics whose sizes are taken to be alike.
OUTSTANDING = 3.0  # Times their median amplitude. More than that may be the beam's.
NEAR_BINS = 48  # Of a line. Harmonics beyond take under 1% of what its turns say of its tune.


@dataclass(frozen=True)
class Comb:
    """`phase` has a value for each turn, and `amplitudes` for each of `numbers`."""

    phase: np.ndarray
    amplitudes: np.ndarray
    is_complex: bool

    @classmethod
    def found_in(cls, values: np.ndarray, spacing: float, tolerance: float) -> Self:
        """From the mains' frequency in tune units, which is right to `tolerance`. NaN is a missing turn."""
        count, length = int(0.5 / spacing - 0.5), len(values)
        numbers = np.arange(1, count + 1)
        tunes, heights = spectrum(np.nan_to_num(values - np.nanmean(values)).real[None], 4 * length)
        trials = spacing + np.arange(-tolerance, tolerance, tunes[1] / count)
        # In amplitude, so that no one line decides.
        sums = np.sqrt(heights).take(np.rint(trials[:, None] * numbers / tunes[1]).astype(int), mode="clip")
        phase = trials[sums.sum(axis=1).argmax()] * np.arange(length)
        return cls(phase, np.zeros(2 * count + 1, complex), np.iscomplexobj(values)).fitted_to(values)

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(len(self.amplitudes)) - len(self.amplitudes) // 2

    @property
    def spacing(self) -> float:
        return float(self.phase[-1] - self.phase[0]) / (len(self.phase) - 1)

    @cached_property
    def wave(self) -> np.ndarray:
        return self._summed(self.amplitudes)

    def fitted_to(self, values: np.ndarray) -> Self:
        """By least squares. Harmonics that stand out have no more say in the phase than the others."""
        present, comb = np.isfinite(values), self
        degree = 1 + int(len(values) * self.spacing / STEADY_PERIODS)
        powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(values)), degree).T[1:]
        values = values - values[present].mean()
        for sweep in range(SWEEPS + degree):
            if sweep:
                slope = comb._summed(2j * np.pi * comb.numbers * comb.without_outliers().amplitudes) * present
                rows = slope * powers[:sweep]
                gram, pull = rows @ rows.conj().T, rows.conj() @ np.where(present, values - comb.wave, 0)
                comb = replace(
                    comb, phase=comb.phase + np.linalg.lstsq(gram.real, pull.real)[0] @ powers[:sweep]
                )
            left = comb._analysed(np.where(present, values - comb.wave, 0)) / present.sum()
            comb = replace(comb, amplitudes=comb.amplitudes + left * (comb.numbers != 0))
        return comb

    def without_outliers(self) -> Self:
        """Without the harmonics that stand out from their neighbours, where a line of the beam may lie."""
        sizes = np.abs(self.amplitudes) + 1e-300
        most = OUTSTANDING * ndimage.median_filter(sizes, NEIGHBOURS, mode="mirror")
        return replace(self, amplitudes=self.amplitudes * np.where(sizes > most, 0, 1))

    def around(self, tunes: np.ndarray, span: slice, noise: float) -> tuple[np.ndarray, Hum]:
        """In a span of turns: the sum of the harmonics that are far from these tunes, and the near ones.

        Those can't be measured apart from the lines. Each is expected to be as large as it seems, or as its
        neighbours are. `noise` is the rms of the rest.
        """
        phase, own = self.phase[span], self.numbers * self.spacing
        apart = np.abs(((own if self.is_complex else np.abs(own))[:, None] - tunes + 0.5) % 1 - 0.5)
        is_near = (apart < max(NEAR_BINS / len(self.phase), self.spacing)).any(axis=1) & (self.numbers != 0)
        powers = np.abs(self.amplitudes) ** 2
        sizes = np.sqrt(np.maximum(powers, ndimage.uniform_filter1d(powers, NEIGHBOURS).clip(0))) / noise
        chosen = is_near & (self.is_complex | (self.numbers > 0))
        waves = sizes[chosen, None] * np.exp(2j * np.pi * self.numbers[chosen, None] * phase)
        rows = waves if self.is_complex else np.sqrt(2) * np.vstack([waves.real, waves.imag])
        return self._summed(self.amplitudes * ~is_near)[span], Hum(rows, len(own) / len(self.phase))

    @cached_property
    def _places(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The table's size, the point below each turn, and how far the turn is towards the next."""
        points = fft.next_fast_len(TABLE_POINTS * len(self.amplitudes) // 2)
        places = self.phase * points
        below = np.floor(places)
        return points, below.astype(int) % points, places - below

    def _summed(self, amplitudes: np.ndarray) -> np.ndarray:
        points, below, share = self._places
        table = np.zeros(points, complex)
        table[self.numbers] = amplitudes
        table = fft.ifft(table, norm="forward")
        table = table if self.is_complex else table.real
        return table[below] + share * (np.roll(table, -1) - table)[below]

    def _analysed(self, values: np.ndarray) -> np.ndarray:
        """Σ values·exp(−2πi·k·phase), for each harmonic k."""
        points, below, share = self._places
        table = np.zeros(points + 1, values.dtype)
        np.add.at(table, below, values * (1 - share))
        np.add.at(table, below + 1, values * share)
        table[0] += table[-1]
        return fft.fft(table[:-1])[self.numbers]
