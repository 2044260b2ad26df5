"""What the turns say of the models: a line, a resonance that noise drives, or nothing.

Spectra are compared by the Whittle likelihood, which takes each bin's power P as exponentially distributed
about a shape S: ln L = −Σ (ln S + P/S).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage, special

from betatron.harmonics import ENVELOPES
from betatron.harmonics.least_squares import Signals, Solution
from betatron.harmonics.projection import power
from betatron.harmonics.search import Allowed, strongest
from betatron.harmonics.selection import line_cost
from betatron.tune.coherent.cleaning import centred
from betatron.tune.coherent.interference import Interference, folded
from betatron.tune.options import WHOLE_RANGE

LEAST_SHARE = 0.1  # Of a record's power. A beam's main line keeps this much through a deep recoherence.
LEAST_SLOW_SHARE = 0.4  # At the low tunes where vibrations lie.
FLOOR_BANDS = 6  # In which a floor is compared.
FLAT = 1.5  # The ratio between them, beside their scatter, up to which it is flat.
MOST_PEAKS = 12  # A faint beam with the sidebands of a deep recoherence. A comb has more.
PEAK = 20.0  # Times the floor's median, which noise reaches in one bin of a million.
# A record is cut into blocks, and a peak's amplitude in each is predicted from so many before it. That is
# exact for as many lines, and leaves little of a smooth envelope.
BLOCKS, MEMORY = 96, 10
FEWEST_BLOCK_TURNS = 24
QUIET = 0.05  # Of the peak's greatest power. Blocks with less say nothing of it.
BURSTS = 2.3  # ⟨|a|⁴⟩ / ⟨|a|²⟩² of amplitudes. Noise gives up to 2, and the echoes of a recoherence more.
# What noise leaves unpredicted: of the peak's power, and times the floor. Kicks and drives leave under half.
FRESH_SHARE, FRESH_HEIGHT = 0.1, 4.0
NEAR_BINS = 96  # On each side of a line, in which it is compared with a resonance.
HALF_WIDTHS = (1.0, 2.5, 6.0, 16.0, 40.0)  # Of the resonances that are tried, in bins.
FALSE_PEAK = 1e-3  # The chance that noise seems to back the tracker's answers.
PEAK_BINS, FLOOR_BINS = 2, 100  # On each side of such an answer.
NEARLY_ALL = 0.9  # Of 16 frames or more: one may hold the kick, or a spike.
SUMMIT_BINS = 8  # On each side of an answer, in which a frame's highest bin is looked for.


def has_a_clear_line(turns: np.ndarray, interference: Interference, allowed: Allowed) -> bool:
    """Whether to fit: a peak holds much of the power while it lasts, or is alone on a flat floor.

    A real pickup's floor slopes and has humps, and any record of it has faint lines that are not the beam's.
    """
    values, rest = centred(turns), centred(interference.notched(turns))
    numbers = np.arange(len(values), dtype=float)
    nothing = Solution(Signals(rest[None], numbers, len(rest)), ())
    taken, line = strongest(nothing, allowed, ENVELOPES)
    if not taken:
        return False
    points, taper = fft.next_fast_len(len(values)), np.hanning(len(values))
    tunes, weights = np.abs(fft.fftfreq(points)), line.envelope(numbers)
    # The orbit's slow motion is no rival.
    fast = tunes >= min(WHOLE_RANGE[0], folded(line.tune) / 2)
    seen = power(fft.fft(values * weights, points)[fast]) / points
    least_share = LEAST_SHARE if folded(line.tune) >= WHOLE_RANGE[0] else LEAST_SLOW_SHARE
    if taken * power(weights**2) / power(weights) > least_share * seen:
        return True
    heights = np.abs(fft.fft(values * taper, points)[fast]) ** 2
    floors = [
        np.median(band)
        for band in np.array_split(heights[np.argsort(tunes[fast], kind="stable")], FLOOR_BANDS)
    ]
    # The log of a median of n bins of real turns under a Hann window scatters by about 2.5/√n.
    is_flat = max(floors) < FLAT * np.exp(10 / np.sqrt(len(heights) / FLOOR_BANDS)) * min(floors)
    is_peak = (heights > PEAK * max(floors)) & (heights == ndimage.maximum_filter1d(heights, 5))
    is_alone = is_peak.sum() <= MOST_PEAKS * (1 if np.iscomplexobj(values) else 2)
    variance = min(floors) / np.log(2) / power(taper) / (1 + np.iscomplexobj(values))
    return bool(is_flat and taken > variance * line_cost(nothing) and is_alone)


def is_noise_driven(values: np.ndarray, window: tuple[float, float]) -> bool:
    """Whether the highest peak in the window keeps getting new amplitude and phase, as no kick or drive does.

    This takes one FFT, and saves a long record a slow fit that would be thrown away.
    """
    if (size := len(values) // BLOCKS) < FEWEST_BLOCK_TURNS:
        return False
    blocks = centred(values)[: BLOCKS * size].reshape(BLOCKS, size) * np.hanning(size)
    points = fft.next_fast_len(size)
    amplitudes = (fft.fft if np.iscomplexobj(values) else fft.rfft)(blocks, points)
    heights, bins = np.abs(amplitudes) ** 2, np.arange(amplitudes.shape[1])
    mean = heights.mean(axis=0) + 1e-300
    floor = ndimage.median_filter(mean, 2 * max(points // 16, 4) + 1, mode="nearest")
    is_inside = (bins >= window[0] * points - 0.5) & (bins <= window[1] * points + 0.5)
    top = np.where(is_inside, mean / floor, 0).argmax()
    # Missing turns and bursts raise a block's whole floor.
    floors = sliding_window_view(np.median(heights / floor, axis=1), MEMORY + 1).mean(axis=1) * floor[top]

    runs = sliding_window_view(amplitudes[:, top], MEMORY + 1)
    levels = power(runs) / (MEMORY + 1)
    is_loud = levels > QUIET * levels.max()
    if is_loud.sum() < 2 * MEMORY:
        return False
    runs = runs[is_loud] / np.sqrt(levels[is_loud, None])
    if np.median(np.mean(np.abs(runs) ** 4, axis=1)) > BURSTS:
        return False
    runs = np.vstack([runs, runs[:, ::-1].conj()])  # A line is predicted backwards as it is forwards.
    errors = np.abs(runs[:, -1] - runs[:, :-1] @ np.linalg.lstsq(runs[:, :-1], runs[:, -1])[0]) ** 2
    errors = errors.reshape(2, -1)
    over_floor = errors * levels[is_loud] / (floors[is_loud] + 1e-300)
    return bool(np.median(errors) > np.log(2) * FRESH_SHARE and np.median(over_floor) > FRESH_HEIGHT)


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
    return bool(np.mean(np.abs(summits - SUMMIT_BINS) <= 1) >= NEARLY_ALL)


def keep_falling(frames: np.ndarray, tunes: np.ndarray) -> bool:
    """Whether nearly every frame has less power at its tune than the second before it, as after a kick."""
    heights = _spectra_around(frames, tunes, PEAK_BINS).sum(axis=1)
    return bool(np.mean(heights[2:] < heights[:-2]) >= NEARLY_ALL)


def _spectra_around(frames: np.ndarray, tunes: np.ndarray, reach: int) -> np.ndarray:
    turns = frames.shape[1]
    heights = np.abs(fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * np.hanning(turns))) ** 2
    bins = np.rint(tunes * turns).astype(int)[:, None] + np.arange(-reach, reach + 1)
    return np.take_along_axis(heights, np.abs((bins + turns // 2) % turns - turns // 2), axis=1)
