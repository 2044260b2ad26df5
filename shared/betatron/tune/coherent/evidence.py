"""What the turns say of the models: a line, a resonance that noise drives, or nothing.

Spectra are compared by the Whittle likelihood, which takes each bin's power P as exponentially distributed
about a shape S: ln L = −Σ (ln S + P/S).
"""

import numpy as np
from scipy import fft, ndimage, special

from betatron.harmonics import ENVELOPES
from betatron.harmonics.least_squares import Signals, Solution
from betatron.harmonics.projection import power
from betatron.harmonics.search import Allowed, strongest
from betatron.tune.coherent.cleaning import centred
from betatron.tune.coherent.interference import Interference, folded
from betatron.tune.options import WHOLE_RANGE

LEAST_SHARE = 0.1  # Of a record's power. A beam's main line keeps this much through a deep recoherence.
LEAST_SLOW_SHARE = 0.4  # At the low tunes where vibrations lie.
FLOOR_BANDS = 6  # In which a floor is compared.
FLAT = 1.5  # The ratio between them, beside their scatter, up to which it is flat.
PEAK = 20.0  # Times the floor's median, which noise reaches in one bin of a million.
MOST_PEAKS = 4  # Of a beam that shows only faintly.
SPECKLED_TURNS = 4096  # Each half of a shorter record may hold too few echoes to show their sidebands.
SPECKLED_REACH, SPECKLES = 0.03, 6  # In tune; and the bins that a broad peak fills at least.
NEAR_BINS = 96  # On each side of a line, in which it is compared with a resonance.
HALF_WIDTHS = (1.0, 2.5, 6.0, 16.0, 40.0)  # Of the resonances that are tried, in bins.
FALSE_PEAK = 1e-3  # The chance that noise seems to back the tracker's answers.
PEAK_BINS, FLOOR_BINS = 2, 100  # On each side of such an answer.
SUMMIT_BINS = 8  # On each side of an answer, in which a frame's highest bin is looked for.


def has_a_clear_line(turns: np.ndarray, interference: Interference, allowed: Allowed) -> bool:
    """Whether to fit: a peak holds much of the power while it lasts, or is alone on a flat floor.

    A real pickup's floor slopes and has humps, and any record of it has faint lines that are not the beam's.
    """
    values, rest = centred(turns), centred(interference.notched(turns))
    numbers = np.arange(len(values), dtype=float)
    taken, line = strongest(Solution(Signals(rest[None], numbers, len(rest)), ()), allowed, ENVELOPES)
    if not taken or _is_speckled(rest, line.tune):
        return False
    tunes, weights = np.abs(fft.fftfreq(len(values))), line.envelope(numbers)
    # The orbit's slow motion is no rival.
    fast = tunes >= min(WHOLE_RANGE[0], folded(line.tune) / 2)
    seen = power(fft.fft(values * weights)[fast]) / len(values)
    least_share = LEAST_SHARE if folded(line.tune) >= WHOLE_RANGE[0] else LEAST_SLOW_SHARE
    if taken * power(weights**2) / power(weights) > least_share * seen:
        return True
    heights = np.abs(fft.fft(values * np.hanning(len(values)))[fast]) ** 2
    floors = [np.median(band) for band in np.array_split(heights[np.argsort(tunes[fast])], FLOOR_BANDS)]
    # The log of a median of n bins of real turns under a Hann window scatters by about 2.5/√n.
    is_flat = max(floors) < FLAT * np.exp(10 / np.sqrt(len(heights) / FLOOR_BANDS)) * min(floors)
    is_peak = (heights > PEAK * max(floors)) & (heights == ndimage.maximum_filter1d(heights, 5))
    return bool(is_flat and is_peak.sum() <= MOST_PEAKS * (1 if np.iscomplexobj(values) else 2))


def _is_speckled(values: np.ndarray, tune: float) -> bool:
    """Whether both halves of a record show a broad peak of like power, but with unrelated fine structure.

    Noise that drives a resonance does that. The scalar product of two such spectra is half of their norms',
    where for lines it is nearly all. This saves a long record a slow fit that would be thrown away.
    """
    if (half := len(values) // 2) < SPECKLED_TURNS / 2:
        return False
    heights = np.abs(fft.fft(values[: 2 * half].reshape(2, half))) ** 2
    near = np.abs((fft.fftfreq(half) - tune + 0.5) % 1 - 0.5) < SPECKLED_REACH
    peaks = np.maximum(heights[:, near] - PEAK / 2 * np.median(heights, axis=1, keepdims=True), 0)
    sums, squares = peaks.sum(axis=1), power(peaks)
    is_broad = (sums**2 > SPECKLES * squares).all() and sums.max() < 3 * sums.min()
    return bool(is_broad and peaks[0] @ peaks[1] < 0.7 * np.sqrt(squares.prod()))


def line_over_resonance(seen: np.ndarray, residual: np.ndarray, tune: float, half_width: float) -> float:
    """The log of how much more likely `residual` is than `seen`, each as a resonance on a floor, near a line.

    Taking a true line away leaves the floor. Taking one from a resonance that noise drives leaves a peak that
    is nearly as high as it was, and gains little.
    """
    turns = len(seen)
    group = max(int(half_width * turns / 3), 1)
    bins: np.ndarray = round(tune * turns) + np.arange(-NEAR_BINS * group, NEAR_BINS * group)
    bins = bins[(bins > 0) & (bins < (turns if np.iscomplexobj(seen) else turns / 2))]
    bins = bins[: len(bins) // group * group].reshape(-1, group)
    offsets = (bins.mean(axis=1) - tune * turns) / group
    spectra = [(np.abs(fft.fft(values)[bins]) ** 2).mean(axis=1) for values in (residual, seen)]
    without, within = (_best_resonance(heights + 1e-14 * spectra[1].mean(), offsets) for heights in spectra)
    return group * (without - within)


def _best_resonance(heights: np.ndarray, offsets: np.ndarray) -> float:
    """The highest ln L among Lorentzians of some widths, centres and sizes, each on its best floor."""
    widths = np.array(HALF_WIDTHS)[:, None, None, None]
    centres = np.array([-0.7, 0, 0.7])[:, None, None] * widths
    sizes = np.append(0, 3.0 ** np.arange(0, 12))[:, None]
    shapes = 1 + sizes / (1 + ((offsets - centres) / widths) ** 2)
    floors = (heights / shapes).mean(axis=-1)
    return float(-(np.log(shapes).sum(axis=-1) + len(heights) * np.log(floors)).min())


def has_peak(frames: np.ndarray, tunes: np.ndarray) -> bool:
    """Whether these frames of real turns hold more power at their tunes than the floor around those does."""
    if not len(frames):
        return False
    around = _spectra_around(frames, tunes, FLOOR_BINS)
    floors = np.median(around, axis=1, keepdims=True) / np.log(2) + 1e-300
    height = np.minimum(around[:, FLOOR_BINS - PEAK_BINS : FLOOR_BINS + PEAK_BINS + 1] / floors, 100).mean()
    # A Hann window ties bins together in twos, and the tracker chose among a frame's.
    cells = len(frames) * (2 * PEAK_BINS + 1) / 2
    return bool(height > max(special.gammainccinv(cells, FALSE_PEAK / frames.shape[1]) / cells, 2))


def are_summits(frames: np.ndarray, tunes: np.ndarray) -> bool:
    """Whether nearly every frame's highest bin is at its tune. Under a resonance it hops about."""
    summits = _spectra_around(frames, tunes, SUMMIT_BINS).argmax(axis=1)
    return bool(np.mean(np.abs(summits - SUMMIT_BINS) <= 1) >= 0.9)


def _spectra_around(frames: np.ndarray, tunes: np.ndarray, reach: int) -> np.ndarray:
    turns = frames.shape[1]
    heights = np.abs(fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * np.hanning(turns))) ** 2
    bins = np.rint(tunes * turns).astype(int)[:, None] + np.arange(-reach, reach + 1)
    return np.take_along_axis(heights, np.abs((bins + turns // 2) % turns - turns // 2), axis=1)
