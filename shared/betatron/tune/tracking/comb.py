"""Taking the mains harmonics out of a spectrum.

With phases, each harmonic's sinusoid is fitted and subtracted, which costs half the information that a
notch does. Where a narrow tune hides under a harmonic, only the part that keeps step with the rest of the
comb is subtracted. Without phases, the harmonics are masked.
"""

from math import atan2
from typing import Any

import numpy as np

from betatron.tune.tracking.state import TINY, Setup, clip, highest, kernel, line_offset

MAINS_TOLERANCE = 2e-3  # Relative: 0.1 Hz in 50.
MAINS_WANDER = 6e-5  # Relative, from one frame to the next.
MEMORY_LOOKS = 10
REACH = 12  # Bins on each side of a harmonic from which it is subtracted: down to -75 dB.


@kernel
def remove_comb(
    spectrum: np.ndarray,
    setup: Setup,
    comb: Any,
    harmonics: np.ndarray,
    keep_lines: bool,
    power: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Fill `power` and `weight`. `spectrum` is overwritten.

    With `keep_lines`, a narrow line that isn't in step with the comb stays, even on top of a harmonic.
    """
    _square(spectrum, setup, power)
    weight[setup.first : setup.stop] = 1
    if len(harmonics) == 0:
        return
    comb.looks += 1
    for harmonic in harmonics[: len(harmonics) * (comb.looks == 1)]:
        harmonic.sides[0] = harmonic.sides[1] = harmonic.power = harmonic.leftover = harmonic.background = 0
        harmonic.surprise, harmonic.phasor = 0, 0
    gain = 1 / min(comb.looks, MEMORY_LOOKS)
    _follow_mains(spectrum, setup, comb, harmonics, power)
    rounding = 1e-9 * power[highest(power, setup.first, setup.stop)]
    comb.present = _is_present(comb, harmonics, power, gain, rounding, comb.present or not keep_lines)
    shapes = np.zeros((len(harmonics), 2 * REACH + 1))
    if setup.phased:
        _fit_sinusoids(spectrum, comb, harmonics, shapes)
        if comb.present:
            for index in range(len(harmonics)):
                _subtract(spectrum, harmonics[index].position, shapes[index], harmonics[index].amplitude)
            _square(spectrum, setup, power)
    side = min(3.5, comb.spacing / 2)
    for harmonic in harmonics:
        centre = harmonic.position
        sides = harmonic.sides
        sides[0] += gain * (_between(power, centre - side) - sides[0])
        sides[1] += gain * (_between(power, centre + side) - sides[1])
        # Another line may stand on one side.
        harmonic.background = min((sides[0] + sides[1]) / 2, (2 + 8 * gain) * min(sides[0], sides[1])) + TINY
        near = (_between(power, centre - 1.1) + _between(power, centre + 1.1)) / (2 * 0.62)
        harmonic.leftover += gain * (near - harmonic.leftover)
        top = abs(harmonic.amplitude) ** 2 if setup.phased else _between(power, centre)
        harmonic.power += gain * (top - harmonic.power)
    if not comb.present:
        return

    looks = min(comb.looks, 2 * MEMORY_LOOKS)
    unsteadiness = _predict(harmonics, gain) if setup.phased and keep_lines else 1.0
    restores = comb.looks >= 3 and unsteadiness < 0.02
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        centre, background = harmonic.position, harmonic.background
        harmonic.phasor *= keep_lines  # It would go stale.
        if not setup.phased:
            if harmonic.power > (1.2 if looks > 4 else 0.0) * background:
                _mask(power, weight, centre, _radius(harmonic.power / background, comb.spacing), background)
        elif restores and harmonic.surprise > 5 * background + (1e-6 + 8 * unsteadiness) * harmonic.power:
            _subtract(spectrum, centre, shapes[index], -harmonic.amplitude)
            for at in range(int(centre + 0.5) - REACH, int(centre + 0.5) + REACH + 1):
                power[at] = spectrum[at].real ** 2 + spectrum[at].imag ** 2 + TINY
        elif (setup.patient or not keep_lines) and harmonic.leftover > (1.5 + 6 / looks**0.75) * background:
            _mask(
                power, weight, centre, _radius(10 * harmonic.leftover / background, comb.spacing), background
            )
        else:
            _restore_level(power, weight, centre, shapes[index], background)


@kernel
def _square(spectrum: np.ndarray, setup: Setup, power: np.ndarray) -> None:
    band = slice(max(setup.first - 2 * REACH, 0), setup.stop + 2 * REACH)
    source, target = spectrum[band], power[band]
    for at in range(len(source)):
        target[at] = source[at].real * source[at].real + source[at].imag * source[at].imag + TINY


@kernel
def _between(power: np.ndarray, position: float) -> float:
    below = int(position)
    return power[below] + (position - below) * (power[below + 1] - power[below])


@kernel
def _follow_mains(
    spectrum: np.ndarray, setup: Setup, comb: Any, harmonics: np.ndarray, power: np.ndarray
) -> None:
    """Update the spacing from where the strong harmonics lie. A line that disagrees gets little say."""
    for harmonic in harmonics:
        top = int(harmonic.number * comb.spacing + 0.5)
        if max(power[top - 1], power[top + 1]) > power[top]:
            top += 1 if power[top + 1] > power[top - 1] else -1
        noise = max((power[top - 3] + power[top + 3]) / 2, harmonic.background / 2) / power[top]
        harmonic.position = top + line_offset(spectrum[top - 1], spectrum[top], spectrum[top + 1])
        harmonic.position_variance = 0.8 * noise + 1e-6 if noise < 0.25 else 1e6
    prior = comb.spacing
    variance = min(comb.variance + (MAINS_WANDER * prior) ** 2, (MAINS_TOLERANCE * prior / 2) ** 2)
    precision = 1 / variance
    for _ in range(4):
        precision, total = 1 / variance, prior / variance
        for harmonic in harmonics:
            miss = harmonic.position - harmonic.number * comb.spacing
            say = harmonic.number / (harmonic.position_variance + miss**2 / 4)
            precision += say * harmonic.number
            total += say * harmonic.position
        limit = MAINS_TOLERANCE * setup.spacing
        comb.spacing = clip(total / precision, setup.spacing - limit, setup.spacing + limit)
    comb.variance = 1 / precision
    for harmonic in harmonics:
        harmonic.position = harmonic.number * comb.spacing


@kernel
def _is_present(
    comb: Any, harmonics: np.ndarray, power: np.ndarray, gain: float, rounding: float, readily: bool
) -> bool:
    """Whether the harmonics stand out, all a little or three clearly. One line alone may be the tune."""
    looks, side = min(comb.looks, 2 * MEMORY_LOOKS), int(min(3.0, comb.spacing / 2) + 0.5)
    total, most, clear = 0.0, 0.0, 0
    for harmonic in harmonics:
        top = int(harmonic.position + 0.5)
        # Beside a pure tone, rounding errors make lines that are no comb.
        middle = power[top] + rounding
        share = middle / (middle + power[top - side] + rounding) + middle / (
            middle + power[top + side] + rounding
        )
        harmonic.prominence += gain * (share / 2 - harmonic.prominence)
        total += harmonic.prominence - 0.5
        most = max(most, harmonic.prominence - 0.5)
        clear += harmonic.prominence > min(0.95, 0.55 + 0.65 / np.sqrt(looks))
    needed = (1.0 if readily else 3.2) * 0.25 * np.sqrt(len(harmonics) / looks)
    return clear >= 3 or total - most > needed + 0.03 * len(harmonics)


@kernel
def _fit_sinusoids(spectrum: np.ndarray, comb: Any, harmonics: np.ndarray, shapes: np.ndarray) -> None:
    """Each harmonic's line shape under the Hann window, and its least-squares amplitude."""
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        top = int(harmonic.position + 0.5)
        offset = harmonic.position - top
        offset = offset if abs(offset) > 1e-6 else 1e-6
        sine = -np.sin(np.pi * offset) / np.pi * (-1) ** REACH
        norm, overlap = 0.0, 0j
        for tap in range(2 * REACH + 1):
            distance = tap - REACH - offset
            shape = sine / (distance * (1 - distance * distance))
            shapes[index, tap] = shape
            norm += shape * shape
            overlap += shape * spectrum[top - REACH + tap]
            sine = -sine
        harmonic.amplitude = overlap * (1 / norm)


@kernel
def _subtract(spectrum: np.ndarray, centre: float, shape: np.ndarray, amplitude: complex) -> None:
    span = spectrum[int(centre + 0.5) - REACH :]
    for tap in range(len(shape)):
        span[tap] -= amplitude * shape[tap]


@kernel
def _predict(harmonics: np.ndarray, gain: float) -> float:
    """Replace each amplitude by the part that the earlier looks don't predict.

    From look to look, harmonic k turns by a + k b. Both are fitted, so looks needn't be evenly spaced.
    Returns the fraction of the comb's power that is unpredictable, but for the two harmonics where most is.
    """
    turned = np.zeros(len(harmonics), np.complex128)
    step = 1e-30 + 0j
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        noise = max(harmonic.surprise, harmonic.background)
        turned[index] = harmonic.amplitude * harmonic.phasor.conjugate() * (1 / noise)
        if index:
            step += turned[index] * turned[index - 1].conjugate()
    slope, start = atan2(step.imag, step.real), 1 + 0j
    for _ in range(2):
        rotation, phase = complex(np.cos(slope), -np.sin(slope)), 1 + 0j
        total, first, second = 1e-30 + 0j, 0j, 0j
        for index in range(len(harmonics)):
            total += turned[index] * phase
            first += turned[index] * phase * index
            second += turned[index] * phase * (index * index)
            phase *= rotation
        # A Newton step for the slope, about the harmonics' centre of weight.
        size = abs(total)
        start = total * (1 / size)
        first, second = first * start.conjugate(), second * start.conjugate()
        change = clip(first.imag / max(second.real - first.real**2 / size, 1e-30), -0.1, 0.1)
        slope += change
        start *= complex(np.cos(change * first.real / size), -np.sin(change * first.real / size))

    rotation, phase = complex(np.cos(slope), np.sin(slope)), start
    power, unpredicted, most, next_most = 1e-30, 0.0, 0.0, 0.0
    for harmonic in harmonics:
        harmonic.amplitude -= harmonic.phasor * phase
        # A harmonic's first sight is no surprise: there was nothing to predict it from.
        if harmonic.phasor == 0:
            harmonic.phasor = harmonic.amplitude * phase.conjugate()
        else:
            harmonic.phasor += gain * harmonic.amplitude * phase.conjugate()
            news = harmonic.amplitude.real**2 + harmonic.amplitude.imag**2
            harmonic.surprise += min(2 * gain, 1.0) * (news - harmonic.surprise)
        extra = max(harmonic.surprise - 2.5 * harmonic.background, 0.0)
        power, unpredicted = power + harmonic.power, unpredicted + extra
        most, next_most = max(most, extra), max(next_most, min(most, extra))
        phase *= rotation
    return (unpredicted - most - next_most) / power


@kernel
def _radius(contrast: float, spacing: float) -> float:
    """Out to where a Hann line that is `contrast` times its background disturbs it."""
    return min(max(1.8, (contrast / 2) ** (1 / 7)), 0.36 * spacing, 5.0)


@kernel
def _mask(power: np.ndarray, weight: np.ndarray, centre: float, radius: float, background: float) -> None:
    for at in range(int(centre - radius) + 1, int(centre + radius) + 1):
        power[at], weight[at] = background, 0


@kernel
def _restore_level(
    power: np.ndarray, weight: np.ndarray, centre: float, shape: np.ndarray, background: float
) -> None:
    """A fitted sinusoid takes some of the beam's noise with it: scale that back, and weigh it less."""
    top, norm, spread = int(centre + 0.5), 0.0, 0.0
    for tap in range(REACH - 2, REACH + 3):
        norm += shape[tap] ** 2
        spread += shape[tap] * _correlated(shape, tap)
    for tap in range(REACH - 2, REACH + 3):
        share, at = shape[tap] / norm, top - REACH + tap
        left = 1 - 2 * share * _correlated(shape, tap) + share**2 * spread
        if left > 0.3:
            power[at] /= left
            weight[at] = min(left, 1.0)
        else:
            power[at], weight[at] = background, 0


@kernel
def _correlated(shape: np.ndarray, tap: int) -> float:
    """`shape` times the correlation matrix of noise in Hann bins."""
    return shape[tap] + (shape[tap - 1] + shape[tap + 1]) * 2 / 3 + (shape[tap - 2] + shape[tap + 2]) / 6
