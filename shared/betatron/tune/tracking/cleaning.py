"""The first stage: spectra at a safe scale, without bursts and without the mains' harmonics."""

from typing import NamedTuple

import numpy as np

from betatron.tune.frames.analyser import Block
from betatron.tune.tracking.kernels.comb import COMB, FITTED, HARMONIC, MAINS_TOLERANCE, REACH, remove_comb
from betatron.tune.tracking.kernels.levels import LEVELS, MISSING, NEW, OVERLAPPING, PAD, load
from betatron.tune.tracking.spectrum.band import CLOSEST_HARMONICS, Band


class Cleaned(NamedTuple):
    """A row for each frame.

    Attributes:
        kinds: of the midpoint frame and the frame, as in `kernels.levels`.
        spectra: their complex amplitudes.
        powers, weights: of those and of the frame with its lines, as in `kernels.comb`.
        spacings: of the comb, or 0 where there is none.
    """

    kinds: np.ndarray
    spectra: np.ndarray
    powers: np.ndarray
    weights: np.ndarray
    spacings: np.ndarray


class Cleaner:
    """Cleans the successive blocks of one channel. `arrays` is all that it remembers."""

    def __init__(self, band: Band, has_phases: bool) -> None:
        self.band, self.has_phases = band, has_phases
        positions = np.empty(0)
        if band.spacing >= CLOSEST_HARMONICS:
            positions = np.arange(band.spacing, band.turns / 2 - FITTED, band.spacing)
        # All bins that a harmonic may be subtracted from must be there.
        room = np.maximum(REACH + 2 + MAINS_TOLERANCE * positions, PAD - REACH / 2)
        fits = (positions - room > band.origin) & (positions + room < band.origin + band.size)
        self.levels, self.comb = np.zeros(1, LEVELS), np.zeros(1, COMB)
        self.harmonics = np.zeros(fits.sum(), HARMONIC)
        self.harmonics["number"] = 1 + np.flatnonzero(fits)
        self.comb[0] = band.spacing, band.origin, has_phases, 0, band.spacing, band.spacing**2, False, 0
        self.arrays = [self.levels, self.comb, self.harmonics]
        # Kept, or their pages would be faulted in anew for each block.
        self._spectra, self._powers = np.zeros((0, 2, band.size), np.complex64), np.zeros(0, np.float32)

    def clean(self, block: Block, is_new: np.ndarray) -> Cleaned:
        """`is_new` marks the frames to learn from. The result is valid until the next call."""
        frames, between = map(np.ascontiguousarray, block)
        count, size = len(frames), self.band.size
        if count > len(self._spectra):
            self._spectra = np.zeros((count, 2, size), np.complex64)
            self._powers = np.ones((2, count, 3, size), np.float32)
        kinds = np.full((count, 2), MISSING, np.int8)
        kinds[:, 1] = np.where(is_new, NEW, OVERLAPPING)
        kinds[: len(between), 0] = np.where(is_new[: len(between)], NEW, MISSING)
        powers, weights = self._powers[:, :count]
        cleaned = Cleaned(kinds, self._spectra[:count], powers, weights, np.zeros(count))
        odd_sign = -1.0 if self.has_phases else 1.0
        load(frames, between, self.band.origin, odd_sign, self.levels, cleaned.spectra, kinds)
        remove_comb(cleaned.spectra, kinds, self.comb, self.harmonics, *cleaned[2:])
        return cleaned
