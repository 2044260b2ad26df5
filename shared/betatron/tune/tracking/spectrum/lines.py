"""Narrow lines in a spectrum: where they are, and what each is like."""

from typing import NamedTuple

import numpy as np
from scipy import special

from betatron.tune.tracking.spectrum.band import BINS_PER_SAMPLE, FALSE_ALARM, Band, running_mean

FALSE_MASK = 2e-3  # The chance that a bin of noise is masked as a line.
SIDE_SAMPLES = 2.5  # What the bins 3 and 4 away on both sides are worth.
NOISE_REACH, NOISE_SAMPLES = (
    20,
    12.0,
)  # Bins on each side that give the noise, and what their log mean is worth.
NARROW = 2.5  # Bins of half-width, below which a peak's top looks like a line.
LOWEST_LINE = 5.0  # Times the noise. A real pickup has many lines below that, and no frame measures one.
FARTHEST_SIDEBAND = 0.022  # In tune units.
SIDEBAND_OFFSET, SIDEBAND_RATIO = (
    0.8,
    1.0,
)  # How far two may differ from mirror images: in bins, and log power.
SHARP = 150.0  # A peak this many times its sides is under 0.2 bins in half-width.
# Noise-driven power has a mean logarithm that is 0.58 below the logarithm of its mean. With less than this
# share of that a line is steady, and with more than the second it fades. In a mean of few frames, the first
# is the third times their number, which a fading line goes under once in 50 times.
STEADY_SHARE, FADING_SHARE, STEADY_SHARE_A_FRAME, STEADY_FRAMES = 0.4, 0.65, 0.025, 4
ROUNDING = 1e-11  # Of a line's power: the floor that float32 puts around it.
SIDELOBES = 5e-4  # Of a line's power: the most that its own sidelobes put on its sides.
# A line so many times the power that it may leak, and so many bins from a harmonic, upsets that one's fit.
UPSETTING, UPSETS_WITHIN = 600.0, 2.6
FLOOR_SPREAD = 3.0  # The floor under a sharp line is taken as at most this many times the median.
NEGLIGIBLE_LEAK = 0.15  # Of the power beside it. A line is masked as far as its skirts exceed this.


class Line(NamedTuple):
    """`power` is that of the bin `top`, `sides` that 3 to 4 bins away, and `noise` that around them.

    `floor` is the same without the line's own sidelobes.

    Attributes:
        is_significant: whether noise would give such a line anywhere in the window only by a false alarm.
        fades: whether its power comes and goes like that of a beam that noise drives; None if unclear.
    """

    top: int
    position: float
    power: float
    sides: float
    noise: float
    floor: float
    is_significant: bool
    fades: bool | None

    @property
    def is_pure(self) -> bool:
        """Whether it can't be the top of a resonance."""
        return self.power > SHARP * self.sides or self.fades is False


def position_of(power: np.ndarray, top: int) -> float:
    """Of the sinusoid whose highest bin is `top`: 2 (X₊ − X₋) / (X₋ + 2 X₀ + X₊) from it, in magnitudes X."""
    below, middle, above = np.sqrt(power[top - 1 : top + 2]).tolist()
    return top + 2 * (above - below) / (below + 2 * middle + above + 1e-30)


def sides_of(power: np.ndarray) -> np.ndarray:
    """For each bin, the geometric mean of the power just beyond a line's reach on its two sides."""
    sides, pairs = np.full(len(power), np.inf), power[1:] + power[:-1]
    sides[4:-4] = np.sqrt(pairs[:-7] * pairs[7:]) / 2
    return sides


def noise_of(log_power: np.ndarray, count: float) -> np.ndarray:
    """The mean power around each bin, from a mean of logarithms, on which lines have little effect.

    Each bin is the mean of `count` exponential samples, whose logarithm is low by ln(count) − ψ(count).
    """
    return np.exp(running_mean(log_power, NOISE_REACH) + np.log(count) - special.digamma(count))


def find_lines(
    power: np.ndarray,
    count: float,
    band: Band,
    mean_log: np.ndarray | None = None,
    expected: np.ndarray | None = None,
) -> list[Line]:
    """The bins that stand above those beside them by more than noise would, the strongest first.

    `power` is a mean of `count` independent spectra, and `mean_log` the mean of their logarithms. The ratio
    of two means of exponentials follows an F distribution. A line must stand out of the `expected` too.
    """
    power = power[band.mirrored]
    sides = sides_of(power)
    contrast = power / sides
    if expected is not None:
        ratio = power / expected
        contrast = np.minimum(contrast, ratio / sides_of(ratio))
    least = special.fdtri(2 * count, 2 * count * SIDE_SAMPLES, 1 - FALSE_MASK)
    tops = np.flatnonzero((contrast > least) & band.inside)
    tops = tops[(power[tops] > power[tops - 1]) & (power[tops] >= power[tops + 1])]
    if not len(tops):
        return []
    level = np.log(power)
    noise = noise_of(level, count)
    chance = FALSE_ALARM / max(band.high - band.low, BINS_PER_SAMPLE)
    significant = max(special.fdtri(2 * count, 2 * count * NOISE_SAMPLES, 1 - chance), LOWEST_LINE)
    fades: list[bool | None] = [None] * len(tops)
    if mean_log is not None and count >= STEADY_FRAMES:
        deficit = level - mean_log
        shares = (deficit[tops] / (deficit[band.inside].mean() + 1e-9)).tolist()
        steady = min(STEADY_SHARE, STEADY_SHARE_A_FRAME * count)
        fades = [True if share > FADING_SHARE else False if share < steady else None for share in shares]
    floor = np.minimum(
        np.minimum(noise, sides)[tops], FLOOR_SPREAD * np.partition(power, len(power) // 2)[len(power) // 2]
    )
    floor = np.where(SIDELOBES * power[tops] > sides[tops], floor, sides[tops]).tolist()
    lines = [
        Line(
            top,
            position_of(power, top),
            power[top],
            sides[top],
            noise[top],
            lowest,
            power[top] > significant * noise[top],
            fading,
        )
        for top, lowest, fading in zip(tops.tolist(), floor, fades, strict=True)
    ]
    # The window's sidelobes fall as 1 / (π d³) in amplitude.
    lines.sort(key=lambda line: -line.power)
    first = lines[0]
    return [first] + [
        line for line in lines[1:] if line.power > first.power * (3 / (line.top - first.top) ** 6 + ROUNDING)
    ]


def middle_of_sidebands(main: Line, lines: list[Line], count: float, band: Band) -> Line:
    """The line about which `main` and others lie symmetrically, or `main` itself, in a mean of `count`."""
    near = [line for line in lines if abs(line.top - main.top) < FARTHEST_SIDEBAND * band.turns]
    if len(near) < 3:
        return main
    positions, powers = np.array([(line.position, line.power) for line in near]).T
    alike = np.abs(np.log(powers / powers[:, None])) < SIDEBAND_RATIO + 2 / np.sqrt(count)
    mirrored = [
        (alike & (np.abs(positions + positions[:, None] - 2 * at) < SIDEBAND_OFFSET)).any(1)
        for at in positions
    ]
    scores = [matched[near.index(main)] * (powers @ matched) for matched in mirrored]
    return near[int(np.argmax(scores))]


def usable_beside(lines: list[Line], band: Band) -> np.ndarray:
    """Which bins the lines leave undisturbed."""
    usable = band.inside.copy()
    for line in lines:
        ratio = line.power / (NEGLIGIBLE_LEAK * line.floor)
        if line.floor < ROUNDING * line.power:
            usable[:] = False
        radius = 1.5 if ratio < 40 else max(2.0, (ratio / np.pi**2) ** (1 / 6) + 0.3)
        usable[max(int(line.position - radius) + 1, 0) : int(line.position + radius) + 1] = False
        if ratio > UPSETTING and band.spacing > 2 * UPSETS_WITHIN:
            harmonic = round((line.position + band.origin) / band.spacing) * band.spacing - band.origin
            if abs(harmonic - line.position) < UPSETS_WITHIN:
                usable[band.around(harmonic, 2)] = False
    return usable
