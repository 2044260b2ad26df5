"""Removing the comb of mains harmonics from a spectrum.

Harmonic k lies at k · spacing bins, where spacing = N · f_mains / f_rev for frames of N turns.

In a complex spectrum, each harmonic's sinusoid is fitted and subtracted, which loses half as much information
as a notch. Where a narrow tune line lies under a harmonic, only the part that is phase-coherent with the rest
of the comb is subtracted. In a spectrum of magnitudes, the harmonics are masked.
"""

from math import atan2
from typing import Any

import numpy as np

from betatron.tune.tracking.state import ONE, TINY, Setup, clip, kernel, line_offset, squared

MAINS_TOLERANCE = 2e-3  # Relative: 0.1 Hz in 50.
MAINS_WANDER = 6e-5  # Relative, from one frame to the next.
MEMORY_SPECTRA = 10
REACH = 12  # The most bins on each side of a harmonic from which it is subtracted: down to -75 dB.
NEGLIGIBLE = 0.01  # Of the background's power. A harmonic's skirts are subtracted down to this.
FITTED = 2  # Bins on each side of a harmonic that hold all but 0.1% of its power.
OFFSETS = 64  # Steps in a bin, of the table below.


def _noise_left() -> np.ndarray:
    """The fraction of the noise power that stays in each fitted bin once a sinusoid is subtracted.

    It is the diagonal of R C Rᵀ. R = 1 − s sᵀ projects out the normalised line shape s, and C is the
    correlation of white noise between Hann bins: 2/3 for neighbours, and 1/6 two bins apart. There is a row
    for each offset of the sinusoid from the middle bin, from -0.5 to 0.5.
    """
    taps = np.arange(-FITTED, FITTED + 1)
    distance = taps - np.linspace(-0.5, 0.5, OFFSETS + 1)[:, None]
    shape = np.sinc(distance) + (np.sinc(distance - 1) + np.sinc(distance + 1)) / 2
    shape /= np.linalg.norm(shape, axis=1, keepdims=True)
    remainder = np.eye(len(taps)) - shape[:, :, None] * shape[:, None]
    correlation = np.array([1, 2 / 3, 1 / 6, 0, 0])[np.abs(taps - taps[:, None])]  # Of noise in Hann bins.
    return np.einsum("oij,jk,oik->oi", remainder, correlation, remainder).astype(np.float32)


NOISE_LEFT = _noise_left()


@kernel
def remove_comb(
    spectrum: np.ndarray,
    band: tuple[int, int],
    setup: Setup,
    comb: Any,
    harmonics: np.ndarray,
    keep_lines: bool,
    power: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Fill `power` with the comb-free power in the bins of `band`. `spectrum` is overwritten.

    `weight` gets each bin's statistical weight, from 0 (masked) to 1 (untouched). With `keep_lines`, a narrow
    line that isn't phase-coherent with the comb stays, even on top of a harmonic.
    """
    total = _square(spectrum, band, power)
    weight[band[0] : band[1]] = 1
    harmonics = _near(band, setup, harmonics)
    if len(harmonics) == 0:
        return
    comb.n_spectra += 1
    for harmonic in harmonics[: len(harmonics) * (comb.n_spectra == 1)]:
        harmonic.below = harmonic.above = harmonic.power = harmonic.residual = harmonic.background = 0
        harmonic.innovation_power, harmonic.phasor = 0, 0
    alpha = 1 / min(comb.n_spectra, MEMORY_SPECTRA)
    _follow_mains(spectrum, setup, comb, harmonics, power)
    comb.present = _is_present(comb, harmonics, power, alpha, 1e-9 * total, comb.present or not keep_lines)
    if setup.has_phases:
        _fit_sinusoids(spectrum, harmonics)
        if comb.present:
            _subtract(spectrum, harmonics, 1.0)
            _square(spectrum, band, power)
    _update_levels(setup, comb, harmonics, power, alpha)
    if not comb.present:
        return
    if setup.has_phases and keep_lines:
        _put_lines_back(spectrum, comb, harmonics, power, alpha)
    _weigh(setup, comb, harmonics, keep_lines, power, weight)


@kernel
def _put_lines_back(
    spectrum: np.ndarray, comb: Any, harmonics: np.ndarray, power: np.ndarray, alpha: float
) -> None:
    """Restore the unpredicted part of a harmonic where it is large and the rest of the comb is steady.

    That part doesn't follow the mains' phase, so it is taken for a tune line under the harmonic.
    """
    unpredicted_share = _predict(harmonics, alpha)
    steady = comb.n_spectra >= 3 and unpredicted_share < 0.02
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        usual = 5 * harmonic.background + (1e-6 + 8 * unpredicted_share) * harmonic.power
        harmonic.hides_a_line = steady and harmonic.innovation_power > usual
        if harmonic.hides_a_line:
            _subtract(spectrum, harmonics[index : index + 1], -1.0)
            top = int(harmonic.position + 0.5)
            for at in range(top - REACH, top + REACH + 1):
                power[at] = squared(spectrum[at]) + TINY


@kernel
def _weigh(
    setup: Setup, comb: Any, harmonics: np.ndarray, keep_lines: bool, power: np.ndarray, weight: np.ndarray
) -> None:
    """Mask the harmonics that couldn't be subtracted, and weigh less the bins from which one was."""
    n_spectra = min(comb.n_spectra, 2 * MEMORY_SPECTRA)
    most_residual = 1.5 + 6 / n_spectra**0.75 if setup.can_wait or not keep_lines else 1e30
    for harmonic in harmonics:
        centre, background = harmonic.position, harmonic.background
        if not keep_lines:
            harmonic.phasor, harmonic.hides_a_line = 0, 0  # They would go stale.
        if not setup.has_phases:
            if harmonic.power > (1.2 if n_spectra > 4 else 0.0) * background:
                _mask(power, weight, centre, _radius(harmonic.power / background, comb.spacing), background)
        elif harmonic.hides_a_line:
            continue
        elif harmonic.residual > most_residual * background:
            contrast = 10 * harmonic.residual / background
            _mask(power, weight, centre, _radius(contrast, comb.spacing), background)
        else:
            _restore_level(power, weight, centre, background)


@kernel
def _near(band: tuple[int, int], setup: Setup, harmonics: np.ndarray) -> np.ndarray:
    if len(harmonics) == 0:
        return harmonics
    first = int((band[0] - REACH / 2) / setup.spacing + 1 - harmonics[0].number)
    stop = int((band[1] + REACH / 2) / setup.spacing + 1 - harmonics[0].number)
    return harmonics[max(first, 0) : max(stop, 0)]


@kernel
def _square(spectrum: np.ndarray, band: tuple[int, int], power: np.ndarray) -> float:
    """Fill `power` in and around the band, and return its sum."""
    around = slice(max(band[0] - 2 * REACH, 0), band[1] + 2 * REACH)
    source, target, total = spectrum[around], power[around], TINY
    for at in range(len(source)):
        target[at] = squared(source[at]) + TINY
        total += target[at]
    return float(total)


@kernel
def _update_levels(setup: Setup, comb: Any, harmonics: np.ndarray, power: np.ndarray, alpha: float) -> None:
    """The running means of the power in and around each harmonic."""
    side = min(3.5, comb.spacing / 2)
    for harmonic in harmonics:
        centre = harmonic.position
        below = harmonic.below = harmonic.below + alpha * (_between(power, centre - side) - harmonic.below)
        above = harmonic.above = harmonic.above + alpha * (_between(power, centre + side) - harmonic.above)
        # Another line may stand on one side.
        harmonic.background = min((below + above) / 2, (2 + 8 * alpha) * min(below, above)) + TINY
        near = (_between(power, centre - 1.1) + _between(power, centre + 1.1)) / (2 * 0.62)
        harmonic.residual += alpha * (near - harmonic.residual)
        top = squared(harmonic.amplitude) if setup.has_phases else _between(power, centre)
        harmonic.power += alpha * (top - harmonic.power)


@kernel
def _between(power: np.ndarray, position: float) -> float:
    below = max(int(position), 0)
    return power[below] + (position - below) * (power[below + 1] - power[below])


@kernel
def _follow_mains(
    spectrum: np.ndarray, setup: Setup, comb: Any, harmonics: np.ndarray, power: np.ndarray
) -> None:
    """Update the comb's spacing s from the measured positions p_k of its harmonics, in bins.

    This is a Kalman update of the last spacing s₀, whose variance V has grown by the mains' drift:

        s = (s₀ / V + Σ w_k k p_k) / (1 / V + Σ w_k k²),    w_k = 1 / (σ_k² + (p_k − k s)² / 4).

    σ_k is the error of p_k. The weights are iterated, so that a line that is off the comb counts for little.
    """
    prior = spacing = comb.spacing
    for harmonic in harmonics:
        top = max(int(harmonic.number * spacing + 0.5), REACH)
        left, right = power[top - 1], power[top + 1]
        top += (max(left, right) > power[top]) * (2 * (right > left) - 1)
        noise = max((power[top - 3] + power[top + 3]) / 2, harmonic.background / 2) / power[top]
        harmonic.position = top + line_offset(spectrum[top - 1], spectrum[top], spectrum[top + 1])
        harmonic.position_variance = 0.8 * noise + 1e-6 if noise < 0.25 else 1e6
    variance = min(comb.variance + (MAINS_WANDER * prior) ** 2, (MAINS_TOLERANCE * prior / 2) ** 2)
    limit = MAINS_TOLERANCE * setup.spacing
    for _ in range(4):
        before, precision, total = spacing, 1 / variance, prior / variance
        for harmonic in harmonics:
            miss = harmonic.position - harmonic.number * spacing
            fit_weight = harmonic.number / (harmonic.position_variance + miss**2 / 4)
            precision += fit_weight * harmonic.number
            total += fit_weight * harmonic.position
        spacing = clip(total / precision, setup.spacing - limit, setup.spacing + limit)
        comb.spacing, comb.variance = spacing, 1 / precision
        if (spacing - before) ** 2 < comb.variance:
            break
    for harmonic in harmonics:
        harmonic.position = harmonic.number * spacing


@kernel
def _is_present(
    comb: Any, harmonics: np.ndarray, power: np.ndarray, alpha: float, rounding: float, readily: bool
) -> bool:
    """Whether the harmonics stand out, all a little or three clearly. One line alone may be the tune."""
    n_spectra, side = min(comb.n_spectra, 2 * MEMORY_SPECTRA), int(min(3.0, comb.spacing / 2) + 0.5)
    total, most, clear, clearly = 0.0, 0.0, 0, min(0.95, 0.55 + 0.65 / np.sqrt(n_spectra))
    for harmonic in harmonics:
        top = max(int(harmonic.position + 0.5), REACH)
        # Beside a pure tone, rounding errors make lines that are no comb.
        middle = power[top] + rounding
        below, above = middle + power[top - side] + rounding, middle + power[top + side] + rounding
        harmonic.prominence += alpha * (middle * (below + above) / (2 * below * above) - harmonic.prominence)
        total += harmonic.prominence - 0.5
        most = max(most, harmonic.prominence - 0.5)
        clear += harmonic.prominence > clearly
    needed = (1.0 if readily else 3.2) * 0.25 * np.sqrt(len(harmonics) / n_spectra)
    return clear >= 3 or total - most > needed + 0.03 * len(harmonics)


@kernel
def _nearest_bin(position: float) -> tuple[int, np.float32, np.float32]:
    """That bin; the offset from it, which is never quite 0; and sin(π offset) / π, to 1e-4 of itself."""
    top = max(int(position + 0.5), REACH)
    offset = position - top if abs(position - top) > 1e-6 else 1e-6
    square = offset * offset
    sine = offset * (1 + square * (-1.644934 + square * (0.8115 - square * 0.1837)))
    return top, np.float32(offset), np.float32(sine)


@kernel
def _line_shape(tap: np.float32, offset: np.float32, sine: np.float32) -> np.float32:
    """The Hann window's response to a sinusoid: W(d) = sin(π d) / (π d (1 − d²)), with d = offset − tap.

    `tap` counts bins from the one nearest the sinusoid, which lies `offset` bins above that one. `sine` is
    −sin(π d) / π, which only changes sign from one tap to the next.
    """
    # Expanded about the tap, or float32 would lose a small offset.
    return sine / ((offset - tap) * (tap * tap - ONE + offset * (offset - tap - tap)))


@kernel
def _fit_sinusoids(spectrum: np.ndarray, harmonics: np.ndarray) -> None:
    """Each harmonic's least-squares complex amplitude, A = Σ W_j X_j / Σ W_j².

    X_j is the spectrum and W_j the `_line_shape`, in the `FITTED` bins on each side of the harmonic.
    """
    for harmonic in harmonics:
        top, offset, sine = _nearest_bin(harmonic.position)
        norm = real = imag = np.float32(0)
        for tap in range(-FITTED, FITTED + 1):
            shape = _line_shape(np.float32(tap), offset, sine if tap & 1 else -sine)
            norm += shape * shape
            real += shape * spectrum[top + tap].real
            imag += shape * spectrum[top + tap].imag
        harmonic.amplitude = complex(real / norm, imag / norm)


@kernel
def _subtract(spectrum: np.ndarray, harmonics: np.ndarray, sign: float) -> None:
    for harmonic in harmonics:
        top, offset, sine = _nearest_bin(harmonic.position)
        real, imag = np.float32(sign * harmonic.amplitude.real), np.float32(sign * harmonic.amplitude.imag)
        least = np.float32(NEGLIGIBLE * harmonic.background / (squared(harmonic.amplitude) + 1e-30))
        shape = _line_shape(np.float32(0), offset, -sine)
        spectrum[top] -= complex(real * shape, imag * shape)
        for tap in range(1, REACH + 1):
            below, above = (
                _line_shape(np.float32(-tap), offset, sine),
                _line_shape(np.float32(tap), offset, sine),
            )
            spectrum[top - tap] -= complex(real * below, imag * below)
            spectrum[top + tap] -= complex(real * above, imag * above)
            if tap > FITTED and above * above < least:
                break
            sine = -sine


@kernel
def _predict(harmonics: np.ndarray, alpha: float) -> float:
    """Replace each harmonic's amplitude by its innovation: the part that earlier spectra don't predict.

    The harmonics share the mains' phase, so the amplitude of harmonic k is predicted as

        A_k = c_k · exp(i (a + k b)),

    where c_k is its running mean `phasor`. The phases a and b (rad) are fitted to each spectrum, so spectra
    needn't be evenly spaced in time. Returns the unpredicted fraction of the comb's power. That leaves out
    the two worst harmonics, which may have the tune under them.
    """
    turned = np.zeros(len(harmonics), np.complex128)
    step = 1e-30 + 0j
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        noise = max(harmonic.innovation_power, harmonic.background)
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
        size = np.sqrt(squared(total))
        start = total * (1 / size)
        first, second = first * start.conjugate(), second * start.conjugate()
        change = clip(first.imag / max(second.real - first.real**2 / size, 1e-30), -0.1, 0.1)
        slope += change
        start *= complex(np.cos(change * first.real / size), -np.sin(change * first.real / size))

    rotation, phase = complex(np.cos(slope), np.sin(slope)), start
    power, unpredicted, most, next_most = 1e-30, 0.0, 0.0, 0.0
    for harmonic in harmonics:
        harmonic.amplitude -= harmonic.phasor * phase
        # A harmonic's first spectrum has no innovation: there was nothing to predict it from.
        if harmonic.phasor == 0:
            harmonic.phasor = harmonic.amplitude * phase.conjugate()
        else:
            harmonic.phasor += alpha * harmonic.amplitude * phase.conjugate()
            innovation = squared(harmonic.amplitude)
            harmonic.innovation_power += min(2 * alpha, 1.0) * (innovation - harmonic.innovation_power)
        extra = max(harmonic.innovation_power - 2.5 * harmonic.background, 0.0)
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
def _restore_level(power: np.ndarray, weight: np.ndarray, centre: float, background: float) -> None:
    """A fitted sinusoid takes some of the beam's noise with it: scale that back, and weigh it less."""
    top = max(int(centre + 0.5), REACH)
    row = max(int((centre - top + 0.5) * OFFSETS + 0.5), 0)
    for tap in range(2 * FITTED + 1):
        at, left = top - FITTED + tap, NOISE_LEFT[row, tap]
        power[at] = power[at] / left if left > 0.3 else np.float32(background)
        weight[at] = min(left, ONE) if left > 0.3 else np.float32(0)
