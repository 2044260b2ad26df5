"""The evidence that a line or a peak isn't the beam's. A frequency alone is none, unless it is listed."""

from itertools import combinations
from math import gcd

import numpy as np

from betatron.tune.tracking.kernels.comb import MAINS_TOLERANCE
from betatron.tune.tracking.spectrum.band import BINS_PER_SAMPLE, CLOSEST_HARMONICS, Band, running_mean
from betatron.tune.tracking.spectrum.lines import (
    FARTHEST_SIDEBAND,
    ROUNDING,
    SIDEBAND_OFFSET,
    Line,
    position_of,
    sides_of,
)

LISTED_WITHIN = 1.3  # Bins.
WANDERING = 2.5  # Bins, by which a power converter's lines wander, as at 2 and 4 kHz in the LHC.
ON_GRID = 0.1  # Bins. In a comb, a line this close to a harmonic is what is left of that.
ALIKE = 20.0  # Lines within this factor in power are alike.
MOST_SIDEBANDS = 8
USUAL_MAINS_ERROR = 1e-3  # Relative: 0.05 Hz in 50.
MOST_STRAYS = 2  # Lines alike that lie further off. More are a comb of some other spacing.
SERIES_FACTOR, SERIES_APART = 10, 20  # What the harmonic numbers of a sparse series share, and differ by.
ABOVE_THE_COMB = 4.0  # Times the harmonics around it. With less, a line is just one of an uneven comb.
NEIGHBOURS = np.array(
    [-4, -3, -2, -1, 1, 2, 3, 4]
)  # Harmonics that show whether a bump repeats with the comb.
PULSE_LAGS = range(3, 8)  # Bins, beyond the window's own correlation.
OTHER_PLANE_MARGIN = 1.3  # The factor by which a peak must be stronger there.
CLEAR_PEAK = 4.0  # Times the floor. From there on, the ratio between the planes is the peak's.


def is_listed(position: float, listed: list[float]) -> bool:
    return any(abs(line - position) < LISTED_WITHIN for line in listed)


def off_grid(position: float, spacing: float, band: Band) -> float:
    """The distance to the nearest harmonic."""
    return abs((position + band.origin + spacing / 2) % spacing - spacing / 2)


def may_be_a_harmonic(position: float, spacing: float, band: Band) -> bool:
    """`spacing` is the comb's, or 0 if none is seen. False if it would be true of most places."""
    slack = 1.5 * ON_GRID if spacing else ON_GRID + USUAL_MAINS_ERROR * (position + band.origin)
    return band.spacing > 4 * slack and off_grid(position, spacing or band.spacing, band) < slack


def is_one_of_many(position: float, lines: list[Line], band: Band) -> bool:
    power = max((line.power for line in lines if abs(line.position - position) < 1), default=np.inf)
    apart = np.array(
        [
            abs(line.top - position)
            for line in lines
            if line.power > max(power / ALIKE, min(CLEAR_PEAK * line.noise, power / 2))
        ]
    )
    return (apart > FARTHEST_SIDEBAND * band.turns).sum() > MOST_STRAYS or len(apart) > MOST_SIDEBANDS + 1


def has_a_mirrored_pair(positions: list[float], spacing: float, band: Band) -> bool:
    """Whether two lines off the comb have a harmonic or a third line halfway between them.

    Lines whose distance is a multiple of the spacing are rather a second comb.
    """
    strays = [at for at in positions if not may_be_a_harmonic(at, spacing, band)]
    for one, other in combinations(strays, 2):
        middle, is_a_comb = (
            (one + other) / 2,
            off_grid(one - other - band.origin, spacing, band) < 3 * ON_GRID,
        )
        has_carrier = any(abs(at - middle) < SIDEBAND_OFFSET / 2 for at in positions)
        if not is_a_comb and (has_carrier or may_be_a_harmonic(middle, spacing, band)):
            return True
    return False


def repeats_with_the_comb(centre: float, power: np.ndarray, spacing: float, band: Band) -> bool:
    """Whether the neighbouring harmonics have a bump alike at the same place, and a dip halfway between."""
    places = np.rint(centre + spacing * NEIGHBOURS + spacing / 2 * np.array([[0], [-1], [1]])).astype(int)
    places = places[:, band.inside[places.clip(0, band.size - 1)].all(axis=0)]
    tops, *dips = power[places]
    alike = (tops * ALIKE > power[round(centre)]) & (tops > 2 * np.maximum(*dips))
    return len(tops) >= 2 and alike.sum() >= max(2, len(tops) / 2)


def in_a_series(position: float, tolerance: float, overall: np.ndarray, count: float, band: Band) -> bool:
    """Whether a line at `position` belongs to a sparse series on the mains grid, such as 2, 3 and 4 kHz.

    It does if `overall`, the mean of `count` whole spectra, has a distant, isolated line whose harmonic
    number shares a factor with its own. `tolerance` is in bins.
    """
    position += band.origin
    number = round(position / band.spacing) if band.spacing >= CLOSEST_HARMONICS else 0
    if not number or abs(number * band.spacing - position) > tolerance + MAINS_TOLERANCE * position:
        return False
    numbers = range(SERIES_FACTOR, int((len(overall) - 8) / band.spacing))
    others = [n for n in numbers if abs(n - number) >= SERIES_APART and gcd(n, number) >= SERIES_FACTOR]
    contrast = overall / (sides_of(overall) + 1e-300) if others else overall
    for other in others:
        expected, reach = position * other / number, 1.5 + tolerance * other / number
        first = max(int(expected - reach + 1), 1)
        if not len(near := overall[first : min(int(expected + reach + 1), len(overall) - 1)]):
            continue
        top = first + int(near.argmax())
        spacing = position_of(overall, top) / other
        beside = np.rint(np.add.outer([other, number], [-3, -1, 1, 3]) * spacing).astype(int)
        if (
            contrast[top] > 2 + 10 / count
            and overall[top] > ABOVE_THE_COMB * overall.take(beside[0], mode="clip").max()
            and overall[top] > 100 * ROUNDING * overall.max()
            and (contrast.take(beside, mode="clip") > 2 + 2 / count).sum() <= 2
            and abs(spacing / band.spacing - 1) < MAINS_TOLERANCE
            and abs(number * spacing - position) < tolerance
        ):
            return True
    return False


def pulsing(amplitudes: np.ndarray) -> float:
    """How far the phases of neighbouring bins are tied together: about 0.8 in a stationary signal.

    There, Hann bins three or more apart are uncorrelated. A short pulse correlates them. The statistic is

        Σ_l |Σ_j X_j X*_{j+l}|² / (BINS_PER_SAMPLE · Σ_l Σ_j |X_j X*_{j+l}|²).
    """
    amplitudes = amplitudes.astype(complex)
    power, lags = (
        np.abs(amplitudes) ** 2,
        slice(len(amplitudes) - 1 + PULSE_LAGS.start, len(amplitudes) - 1 + PULSE_LAGS.stop),
    )
    tied = np.abs(np.correlate(amplitudes, amplitudes, "full")[lags]) ** 2
    return float(tied.sum() / (BINS_PER_SAMPLE * np.correlate(power, power, "full")[lags].sum() + 1e-300))


def other_planes_bins(here: np.ndarray, there: np.ndarray, band: Band) -> np.ndarray:
    """Where the power is mostly the other plane's, whose mean spectrum is `there`, in the same unit.

    Coupling shows each tune in both planes, but more weakly in the wrong one. The pickups' gains are unknown,
    so if the peaks differ in their ratio between the planes, those below the middle are the other's.
    """
    powers = np.array([running_mean(power, 1) + 1e-30 for power in (here, there)])
    floors = np.quantile(powers[:, band.inside], 0.25, axis=1, keepdims=True)
    ratio, clear = np.log(powers[0] / powers[1]), band.inside & (powers > CLEAR_PEAK * floors)
    limit = max(0.0, float(np.log(floors[0, 0] / floors[1, 0])))
    peaks = ratio[clear.any(axis=0)]
    if len(peaks) and np.ptp(peaks) > 2 * np.log(CLEAR_PEAK):
        limit = min(limit, (peaks.min() + peaks.max()) / 2)
    return clear[1] & (ratio < limit - np.log(OTHER_PLANE_MARGIN))
