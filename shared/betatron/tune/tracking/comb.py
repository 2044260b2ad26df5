"""Taking the mains harmonics out of a spectrum.

With phases, each harmonic's sinusoid is fitted and subtracted, which costs half the information that a
notch does. Where a narrow tune hides under a harmonic, only the part that keeps step with the rest of the
comb is subtracted. Without phases, the harmonics are masked.
"""

from typing import Any

import numpy as np

from betatron.tune.tracking.state import Bins, Setup, clip, kernel, line_offset

MAINS_TOLERANCE = 2e-3  # Relative: 0.1 Hz in 50.
MAINS_WANDER = 6e-5  # Relative, from one frame to the next.
MEMORY_FRAMES = 8
REACH = 6  # Bins on each side of a harmonic from which it is subtracted.


@kernel
def remove_comb(
    spectrum: np.ndarray, setup: Setup, comb: Any, harmonics: np.ndarray, keep_lines: bool, bins: Bins
) -> None:
    """Fill `bins.power` and `bins.weight`. `spectrum` is overwritten.

    With `keep_lines`, a narrow line that isn't in step with the comb stays, even on top of a harmonic.
    """
    power, weight = bins.power, bins.weight
    _square(spectrum, setup, power)
    weight[setup.first : setup.stop] = 1
    if len(harmonics) == 0:
        return
    comb.frames += 1
    gain = 1 / min(comb.frames, MEMORY_FRAMES)
    _follow_mains(spectrum, setup, comb, harmonics, power)
    comb.present = _is_present(comb, harmonics, power, gain)
    shapes = np.empty((len(harmonics), 2 * REACH + 1))
    if setup.phased:
        _fit_sinusoids(spectrum, comb, harmonics, shapes)
        if comb.present:
            for index in range(len(harmonics)):
                _subtract(spectrum, harmonics[index].position, shapes[index], harmonics[index].amplitude)
            _square(spectrum, setup, power)
    side = min(3.5, comb.spacing / 2)
    for harmonic in harmonics:
        centre = harmonic.position
        around = _between(power, centre - side) + _between(power, centre + side)
        harmonic.background += gain * (around / 2 - harmonic.background)
        near = (_between(power, centre - 1.1) + _between(power, centre + 1.1)) / (2 * 0.62)
        harmonic.leftover += gain * (near - harmonic.leftover)
        top = abs(harmonic.amplitude) ** 2 if setup.phased else _between(power, centre)
        harmonic.power += gain * (top - harmonic.power)
    if not comb.present:
        return

    frames = min(comb.frames, 2 * MEMORY_FRAMES)
    in_step = setup.phased and _predict(harmonics, gain) and keep_lines and comb.frames >= 3
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        centre, background = harmonic.position, harmonic.background
        if not setup.phased:
            if harmonic.power > (1.2 if frames > 4 else 0.0) * background:
                _mask(bins, centre, _radius(harmonic.power / background, comb.spacing), background)
        elif in_step and harmonic.surprise > 5 * background + 1e-5 * harmonic.power:
            _subtract(spectrum, centre, shapes[index], -harmonic.amplitude)
            for at in range(round(centre) - REACH, round(centre) + REACH + 1):
                power[at] = spectrum[at].real ** 2 + spectrum[at].imag ** 2 + 1e-12
        elif harmonic.leftover > (1.5 + 6 / frames**0.75) * background:
            _mask(bins, centre, _radius(10 * harmonic.leftover / background, comb.spacing), background)
        else:
            _restore_level(bins, centre, shapes[index], background)


@kernel
def _square(spectrum: np.ndarray, setup: Setup, power: np.ndarray) -> None:
    source, target = spectrum[setup.first : setup.stop], power[setup.first : setup.stop]
    for at in range(len(source)):
        target[at] = source[at].real * source[at].real + source[at].imag * source[at].imag + np.float32(1e-12)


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
        top = round(harmonic.number * comb.spacing)
        if max(power[top - 1], power[top + 1]) > power[top]:
            top += 1 if power[top + 1] > power[top - 1] else -1
        noise = max((power[top - 3] + power[top + 3]) / 2, harmonic.background / 2) / power[top]
        harmonic.position = top + clip(
            line_offset(spectrum[top - 1], spectrum[top], spectrum[top + 1]), -1, 1
        )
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
def _is_present(comb: Any, harmonics: np.ndarray, power: np.ndarray, gain: float) -> bool:
    """Whether the harmonics stand out, all a little or three clearly. One line alone may be the tune."""
    frames, side = min(comb.frames, 2 * MEMORY_FRAMES), round(min(3.0, comb.spacing / 2))
    total, highest, clear = 0.0, 0.0, 0
    for harmonic in harmonics:
        top = round(harmonic.position)
        share = power[top] / (power[top] + power[top - side]) + power[top] / (power[top] + power[top + side])
        harmonic.prominence += gain * (share / 2 - harmonic.prominence)
        total += harmonic.prominence - 0.5
        highest = max(highest, harmonic.prominence - 0.5)
        clear += harmonic.prominence > min(0.95, 0.55 + 0.65 / np.sqrt(frames))
    needed = (1.0 if comb.present else 2.5) * 0.25 * np.sqrt(len(harmonics) / frames)
    return clear >= 3 or total - highest > needed + 0.02 * len(harmonics)


@kernel
def _fit_sinusoids(spectrum: np.ndarray, comb: Any, harmonics: np.ndarray, shapes: np.ndarray) -> None:
    """Each harmonic's line shape under the Hann window, and its least-squares amplitude."""
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        top = round(harmonic.position)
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
    span = spectrum[round(centre) - REACH :]
    for tap in range(len(shape)):
        span[tap] -= amplitude * shape[tap]


@kernel
def _predict(harmonics: np.ndarray, gain: float) -> bool:
    """Replace each amplitude by the part that the earlier frames don't predict. True if most are predicted.

    From frame to frame, harmonic k turns by a + k b. Both angles are fitted, so frames needn't be evenly spaced.
    """
    turned = np.empty(len(harmonics), np.complex128)
    step = 1e-30 + 0j
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        noise = max(harmonic.surprise, harmonic.background)
        turned[index] = harmonic.amplitude * np.conj(harmonic.phasor) * (1 / noise)
        if index:
            step += turned[index] * np.conj(turned[index - 1])
    slope, middle = np.angle(step), (len(harmonics) - 1) / 2
    start = 1 + 0j
    for _ in range(2):
        rotation, phase = np.exp(-1j * slope), 1 + 0j
        total, moment, first, second = 1e-30 + 0j, 0j, 0j, 0j
        for index in range(len(harmonics)):
            total += turned[index] * phase
            first += turned[index] * phase * (index - middle)
            second += turned[index] * phase * (index - middle) ** 2
            phase *= rotation
        start = total * (1 / abs(total))
        lever = (first * np.conj(start)).real / abs(total)
        moment = first * np.conj(start)
        change = clip(
            moment.imag / max((second * np.conj(start)).real - lever**2 * abs(total), 1e-30), -0.1, 0.1
        )
        slope += change
        start *= np.exp(-1j * change * (middle + lever))

    rotation, phase = np.exp(1j * slope), start
    strong, predicted = 0, 0
    for harmonic in harmonics:
        harmonic.amplitude -= harmonic.phasor * phase
        # A harmonic's first sight is no surprise: there was nothing to predict it from.
        fresh = harmonic.phasor == 0
        harmonic.phasor += (1.0 if fresh else gain) * harmonic.amplitude * np.conj(phase)
        if not fresh:
            news = harmonic.amplitude.real**2 + harmonic.amplitude.imag**2
            harmonic.surprise += 2 * gain * (news - harmonic.surprise)
        if harmonic.power > 8 * harmonic.background:
            strong += 1
            predicted += harmonic.surprise < 4 * harmonic.background + 1e-5 * harmonic.power
        phase *= rotation
    return predicted >= 0.6 * strong


@kernel
def _radius(contrast: float, spacing: float) -> float:
    """Out to where a Hann line that is `contrast` times its background disturbs it."""
    return min(max(1.8, (contrast / 2) ** (1 / 7)), 0.36 * spacing, REACH - 1.0)


@kernel
def _mask(bins: Bins, centre: float, radius: float, background: float) -> None:
    for at in range(int(centre - radius) + 1, int(centre + radius) + 1):
        bins.power[at], bins.weight[at] = background, 0


@kernel
def _restore_level(bins: Bins, centre: float, shape: np.ndarray, background: float) -> None:
    """Fitting a sinusoid takes some of the beam's noise with it: scale that back, and weigh those bins less."""
    top, norm, spread = round(centre), 0.0, 0.0
    for tap in range(REACH - 2, REACH + 3):
        norm += shape[tap] ** 2
        spread += shape[tap] * _correlated(shape, tap)
    for tap in range(REACH - 2, REACH + 3):
        share, at = shape[tap] / norm, top - REACH + tap
        left = 1 - 2 * share * _correlated(shape, tap) + share**2 * spread
        if left > 0.3:
            bins.power[at] /= left
            bins.weight[at] = min(left, 1.0)
        else:
            bins.power[at], bins.weight[at] = background, 0


@kernel
def _correlated(shape: np.ndarray, tap: int) -> float:
    """`shape` times the correlation matrix of noise in Hann bins."""
    return shape[tap] + (shape[tap - 1] + shape[tap + 1]) * 2 / 3 + (shape[tap - 2] + shape[tap + 2]) / 6
