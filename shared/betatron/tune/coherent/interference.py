"""The lines of a record that are interference. Being where one could be isn't enough: others must be too."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage, special

from betatron.harmonics import Line
from betatron.harmonics.search import floor_under
from betatron.tune.coherent.cleaning import centred
from betatron.tune.coherent.comb import Comb
from betatron.tune.options import FRAME_TURNS, LHC_REVOLUTION_FREQUENCY, TuneOptions

MAINS_TOLERANCE = 0.002  # Of its frequency. Grids keep closer than this.
PERIODS = 24  # Of the mains, in one spectrum. More would resolve the mains' own wander.
CLOSEST_HARMONICS = 3.0  # Bins. Closer ones make a floor, not lines.
FALSE_PEAK = 1e-4  # The chance that noise makes a peak in one bin.
FALSE_COMB = 1e-4  # The chance that noise, or peaks at random places, make a comb.
TESTED_HARMONICS = 256  # Of a fast ring's thousands. A comb that so many don't show is under the noise.
LEAKAGE = 1e-8  # Of a peak's power. A Hann window's side lobes, as regular as a comb, are lower 15 bins away.
ON_THE_GRID = 0.25  # Bins.
REACH = 1.5  # Bins, within which a peak is taken for a line of interference.
# A line with this many times the power of every harmonic is no part of their comb, wherever it lies.
TOWERING = 30.0
PEAK_BINS = 8  # On each side of a line, beyond which a Hann window leaves nothing of it.
FADING = 0.75  # Of its top. A line that has fallen to this by the end was kicked; interference stays.


def folded(tunes: Any) -> Any:
    """Where a pickup sees them: from 0 to 0.5."""
    return np.abs(tunes - np.rint(tunes))


@dataclass(frozen=True)
class Interference:
    """The tunes of the lines that aren't the beam's, in rising order, each known to within `reach`.

    Attributes:
        listed: those of them that the user named.
        spacing: of the mains' harmonics. A line broader than that isn't one of them.
        has_comb: whether those are there. Then `spacing` is as measured.
    """

    tunes: np.ndarray
    listed: np.ndarray
    reach: float
    spacing: float
    has_comb: bool

    @classmethod
    def of(cls, values: np.ndarray, options: TuneOptions) -> Self:
        """A comb, if there is one. A known line counts if the user named it, or beside a comb or another."""
        frev = options.frev or LHC_REVOLUTION_FREQUENCY
        known = folded(np.array([hertz for hertz in options.ignored_lines if hertz]) / frev)
        spacing = options.mains / frev
        size = min(len(values), round(PERIODS / spacing) if 0 < spacing < 0.1 else FRAME_TURNS)
        heights, spectra = _heights(centred(values).real, size)
        peaks = _peaks(heights, spectra)
        comb, found = _comb(heights, spectra, peaks, spacing * size)
        seen = (np.abs(peaks - known[:, None] * size) < REACH).any(axis=1).sum()
        listed = known if options.ignore else known[:0]
        tunes = np.append(comb / size, known if found or seen > 1 else listed)
        if len(tunes):
            tunes = np.union1d(tunes[~(np.abs(tunes - _fading_peak(values)) < 2 * REACH / size)], listed)
        return cls(tunes, listed, REACH / size, found / size or spacing or 1, bool(found))

    def comb_in(self, values: np.ndarray) -> Comb | None:
        # The highest harmonic is within `reach` of its place.
        return Comb.found_in(values, self.spacing, 2 * self.reach * self.spacing) if self.has_comb else None

    def holds(self, tunes: np.ndarray, shape: Line) -> np.ndarray:
        """Whether a peak at each of these tunes, in a search for lines of that envelope, may be one."""
        return self._are_within(tunes, self.reach + shape.damping / 2) & (shape.damping < self.spacing / 2)

    def _are_within(self, tunes: np.ndarray, reach: float) -> np.ndarray:
        below, above = (np.searchsorted(self.tunes, folded(tunes) + side) for side in (-reach, reach))
        return below < above

    def has(self, tune: float) -> bool:
        return bool(self.holds(np.array([tune]), Line(0))[0])

    def notched(self, values: np.ndarray) -> np.ndarray:
        """Without the bins of these lines, so that a search for broad ones isn't misled by them."""
        if not len(self.tunes):
            return values
        points = fft.next_fast_len(len(values))
        is_kept = ~self._are_within(fft.fftfreq(points), self.reach)
        rest = fft.ifft(fft.fft(centred(values), points) * is_kept)[: len(values)]
        return rest if np.iscomplexobj(values) else rest.real

    def beats_in(self, line: Line) -> bool:
        """Whether a line and its sidebands are harmonics of the mains, as when a resonance raises a few."""
        for tune in np.abs([line.synchrotron_tune, line.ripple_tune]):
            if abs(tune / self.spacing - 1) < 2 * MAINS_TOLERANCE and folded(folded(line.tune) / tune) < 0.1:
                return True
        return False

    def lists(self, tune: float) -> bool:
        return bool((np.abs(folded(tune) - self.listed) < self.reach / 3).any())


def _fading_peak(values: np.ndarray) -> float:
    """The tune of a peak that towers over the others and fades, as no interference does. Or else NaN."""
    half = len(values) // 2
    halves = np.diff(centred(values).real[: 2 * half].reshape(2, half))  # Less the orbit's slow motion.
    points = fft.next_fast_len(half, real=True)
    early, late = np.abs(fft.rfft(halves * np.hanning(half - 1), points)) ** 2
    top = early.argmax()
    own = np.abs(np.arange(len(early)) - top) <= PEAK_BINS
    towers = early[top] > TOWERING * early[~own].max(initial=0)
    return top / points if towers and late[own].sum() < FADING**2 * early[own].sum() else np.nan


def _heights(values: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    """The mean spectrum over its floor, at each quarter of a bin, and the number of spectra in that mean."""
    pieces = sliding_window_view(values, size)[:: max(size, len(values) // 4)]
    power = (np.abs(fft.rfft(pieces * np.hanning(size), 4 * size)) ** 2).mean(axis=0)
    middle = special.gammaincinv(len(pieces), 0.5) / len(pieces)
    power += LEAKAGE * power.max() + 1e-300
    return power / (floor_under(power, 4 * 48) / middle), len(pieces)


def _peaks(heights: np.ndarray, spectra: float) -> np.ndarray:
    """In bins. The side lobes of a strong line are left out."""
    least = special.gammainccinv(spectra, FALSE_PEAK) / spectra
    return np.flatnonzero((heights > least) & (heights == ndimage.maximum_filter1d(heights, 21))) / 4


def _are_sidebands(numbers: np.ndarray) -> bool:
    """Whether peaks at these harmonics are evenly spaced, but not as the odd ones or a rectifier's are.

    If two of a beam's sidebands fall on the grid, more do, which is no further evidence of a comb.
    """
    step = np.gcd.reduce(np.diff(numbers))
    return bool(step > 2 and numbers[0] % step)


def _comb(heights: np.ndarray, spectra: float, peaks: np.ndarray, spacing: float) -> tuple[np.ndarray, float]:
    """The harmonics and their spacing in bins, if many stand a little above the gaps between them, or a few
    stand far above.
    """
    numbers = np.arange(1, int((len(heights) - 1) / 4 / spacing / (1 + MAINS_TOLERANCE)) if spacing else 0)
    if spacing < CLOSEST_HARMONICS or len(numbers) < 3:
        return np.empty(0), 0.0
    trials = 1 + 2 * int(MAINS_TOLERANCE * spacing * numbers[-1] / ON_THE_GRID + 1)
    spacings = spacing * (1 + np.linspace(-1, 1, trials)[:, None] * MAINS_TOLERANCE)
    some = numbers[:: -(-len(numbers) // TESTED_HARMONICS)]
    on, between = (heights[np.rint(4 * spacings * (some + shift)).astype(int)] for shift in (0, 0.5))
    contrasts = np.clip(np.log((on + 1e-300) / (between + 1e-300)), -3, 3)
    # Of a sum of terms that are as likely to be negative as positive, and that noise makes scatter.
    scatter = np.maximum((contrasts**2).sum(axis=1), len(some) * special.polygamma(1, spectra))
    many = special.ndtr(-contrasts.sum(axis=1) / np.sqrt(scatter))
    peaks = peaks[:: len(peaks) // TESTED_HARMONICS + 1]
    on_grid = np.abs((peaks / spacings + 0.5) % 1 - 0.5) * spacings <= ON_THE_GRID
    hits = on_grid.sum(axis=1)
    for trial in np.flatnonzero(hits >= 3):
        hits[trial] *= not _are_sidebands(np.rint(peaks[on_grid[trial]] / spacings[trial]).astype(int))
    few = np.where(hits >= 3, special.bdtrc(hits - 1, max(len(peaks), 1), 2 * ON_THE_GRID / spacing), 1)
    if min(many.min() * trials, few.min()) > FALSE_COMB:
        return np.empty(0), 0.0
    best = int(np.log1p(on).sum(axis=1).argmax() if many.min() * trials < few.min() else few.argmin())
    harmonics = spacings[best] * numbers
    sizes = heights[np.rint(4 * harmonics).astype(int)]
    return harmonics[sizes < TOWERING * np.sort(sizes)[-2]], float(spacings[best, 0])
