"""Removing the comb of mains harmonics from each spectrum.

Harmonic k lies at k · spacing bins, where spacing = N · f_mains / f_rev for frames of N turns.

In a complex spectrum, each harmonic's sinusoid is fitted and subtracted, which loses half as much information
as a notch. In a spectrum of magnitudes, the harmonics are masked.
"""

from math import atan2, cos, sin, sqrt
from typing import Any

import numpy as np

from betatron.tune.tracking.kernels.arithmetic import (
    ONE,
    TINY,
    clip,
    entry,
    highest,
    inlined,
    kernel,
    squared,
)
from betatron.tune.tracking.kernels.levels import FIRST, NEW, OVERLAPPING

# The spectra of a frame that `remove_comb` gives. The last is the frame again, from which only that part of
# each harmonic is subtracted that keeps step with the rest of the comb. A narrow tune survives that.
MIDPOINT, FRAME, WITH_LINES = range(3)

COMB = np.dtype(
    [
        ("nominal", float),  # The spacing at the stated mains frequency.
        ("origin", float),  # The bin at which the spectra begin.
        ("has_phases", float),
        ("n_spectra", float),
        ("spacing", float),
        ("variance", float),  # Of the spacing.
        ("present", float),
        ("n_high", float),  # The harmonics with a high residual.
    ]
)
HARMONIC = np.dtype(
    [
        ("number", float),
        # Running means.
        ("prominence", float),  # Its share of itself and its neighbours: 0.5 in noise.
        ("power", float),
        ("below", float),  # The power beside it.
        ("above", float),
        ("background", float),
        ("residual", float),  # The power that subtracting a sinusoid leaves.
        ("surprise", float),  # The power that the earlier frames didn't predict.
        ("phasor", complex),  # Its amplitude, with the phase that the whole comb shares taken out.
        # This spectrum's.
        ("amplitude", complex),
        ("position", float),
        ("precision", float),  # 1 / the position's variance.
        ("top", np.int64),  # The nearest bin.
        ("row", np.int64),  # Of the tables below.
    ]
)

MAINS_TOLERANCE = 3e-3  # Relative: 0.15 Hz in 50.
MAINS_WANDER = 1e-4  # Relative, from one spectrum to the next.
MAINS_CHIRP = 4e-6  # What 0.1 Hz/s leaves of the fundamental after a sinusoid, over the spacing squared.
MEMORY_SPECTRA = 10
REACH = 12  # The most bins on each side of a harmonic from which it is subtracted: down to -75 dB.
NEGLIGIBLE = 0.01  # Of the background's power. A harmonic's skirts are subtracted down to this.
FITTED = 2  # Bins on each side of a harmonic that hold all but 0.1% of its power.
OFFSETS = 64  # Steps in a bin, of the tables below.
LINE_VARIANCE = 0.8  # Of a sinusoid's interpolated position, in bins², times its power over the noise's.
LEAST_CONTRAST = 4.0  # A harmonic must be this many times its neighbours to say where the comb is.
PROMINENCE_SCATTER = 0.25  # In one spectrum of noise.
# The standard deviations by which the mean prominence must exceed that of noise to show a comb, and to keep
# one. The slack is for the choice of the spacing, which favours high bins.
TO_APPEAR, TO_STAY, PROMINENCE_SLACK = 3.2, 1.0, 0.03
ROUNDING = 1e-9  # Of a spectrum's power. Beside a pure tone, float32's errors make lines that are no comb.
# The residual over the background that noise stays under: the first, plus the second early on.
MOST_RESIDUAL, EARLY_RESIDUAL = 1.5, 6.0
LEFTOVER = 1e-3  # Of a harmonic's power: what subtracting a sinusoid may leave, as its size changes.
LEAST_LEFT = 0.3  # Of a bin's noise. Where subtracting leaves less, the bin is masked.
STEADY_COMB = 0.02  # The most of its power that may be unpredicted, if a line is to be found under it.
LINE_SURPRISE, COMB_SURPRISE = 5.0, 8.0  # A line's surprise over the background, and over the comb's own.


def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Shapes out to `REACH` bins, and the noise that is left in the fitted bins, for each offset from a bin.

    A Hann window answers a sinusoid d bins away with W(d) = sin(π d) / (π d (1 − d²)). The shapes are W; its
    derivative by the offset; and the part of W″ that is orthogonal to W, normalised, which a chirp adds in
    quadrature. The noise left is the diagonal of R C Rᵀ, where R = 1 − W Wᵀ / |W|², and C is the correlation
    of white noise between Hann bins: 2/3 for neighbours, and 1/6 two bins apart.
    """
    nudge, fitted = 1e-3, slice(REACH - FITTED, REACH + FITTED + 1)
    distance = np.arange(-REACH, REACH + 1) - np.linspace(-0.5, 0.5, OFFSETS + 1)[:, None]
    before, shape, after = (
        np.sinc(d) + (np.sinc(d - 1) + np.sinc(d + 1)) / 2
        for d in (distance + nudge, distance, distance - nudge)
    )
    unit = shape / np.linalg.norm(shape[:, fitted], axis=1, keepdims=True)
    chirp = before - 2 * shape + after
    chirp -= unit * (unit * chirp)[:, fitted].sum(axis=1, keepdims=True)
    chirp /= np.linalg.norm(chirp[:, fitted], axis=1, keepdims=True)
    taps = np.arange(2 * FITTED + 1)
    remainder = np.eye(len(taps)) - unit[:, fitted, None] * unit[:, None, fitted]
    correlation = np.array([1, 2 / 3, 1 / 6, 0, 0])[np.abs(taps - taps[:, None])]
    left = np.einsum("oij,jk,oik->oi", remainder, correlation, remainder)
    shapes = np.stack([shape, (after - before) / (2 * nudge), chirp], axis=1)
    return shapes.astype(np.float32), (np.minimum(left, 1) * (left > LEAST_LEFT)).astype(np.float32)


SHAPES, NOISE_LEFT = _tables()
# The same for a spectrum seen as its real and imaginary parts in turn, on which a loop can be vectorised.
PAIRED_SHAPES, IS_REAL = SHAPES[..., :-1].repeat(2, axis=2), np.tile(np.array([1, 0], np.float32), 2 * REACH)
RESCALING = np.divide(1, NOISE_LEFT, out=np.zeros_like(NOISE_LEFT), where=NOISE_LEFT > 0)
SINUSOID, SHIFT, CHIRP = range(3)
LEFT_BESIDE = 0.62  # Of the noise, 1.1 bins from a subtracted sinusoid, where the residual is measured.


@entry
def remove_comb(
    spectra: np.ndarray,
    kinds: np.ndarray,
    state: np.ndarray,
    harmonics: np.ndarray,
    powers: np.ndarray,
    weights: np.ndarray,
    spacings: np.ndarray,
) -> None:
    """Fill `powers` with each frame's three comb-free spectra, from the two of `load`, which are overwritten.

    `weights` get each bin's statistical weight, down to 0 where it is masked. `spacings` get
    the comb's in each frame, or 0 if there is no comb.
    """
    comb = state[0]
    for frame in range(len(spectra)):
        for which in range(3):
            kind = kinds[frame, min(which, FRAME)]
            if kind < OVERLAPPING:
                continue
            spectrum, power, weight = (
                spectra[frame, min(which, FRAME)],
                powers[frame, which],
                weights[frame, which],
            )
            learns = kind >= NEW
            if which == WITH_LINES:
                for at in range(len(power)):
                    power[at], weight[at] = powers[frame, FRAME, at], weights[frame, FRAME, at]
                if comb.present and comb.has_phases:
                    _put_lines_back(spectrum, comb, harmonics, learns, power, weight)
                continue
            total = _square(spectrum, power)
            for at in range(len(weight)):
                weight[at] = ONE
            if len(harmonics) == 0:
                continue
            comb.n_spectra = 1 if kind == FIRST else comb.n_spectra + learns
            alpha = learns / clip(comb.n_spectra, 1.0, float(MEMORY_SPECTRA))
            _follow_mains(spectrum, comb, harmonics, power)
            _find_comb(comb, harmonics, power, alpha, ROUNDING * total)
            if comb.present and comb.has_phases:
                chirp = _fit_sinusoids(spectrum, comb, harmonics)
                for first in range(4):  # Neighbours share bins, and would wait for each other's writes.
                    for index in range(first, len(harmonics), 4):
                        _subtract(spectrum, harmonics[index], harmonics[index].amplitude, chirp)
                _square(spectrum, power)
            _weigh(comb, harmonics, alpha, power, weight)
            spacings[frame] = comb.spacing * comb.present


@kernel
def _square(spectrum: np.ndarray, power: np.ndarray) -> float:
    total = TINY
    for at in range(len(power)):
        power[at] = squared(spectrum[at]) + TINY
        total += power[at]
    return float(total)


@kernel
def _follow_mains(spectrum: np.ndarray, comb: Any, harmonics: np.ndarray, power: np.ndarray) -> None:
    """Update the comb's spacing s from the measured positions p_k of its harmonics, in bins.

    This is a Kalman update of the last spacing s₀, whose variance V has grown by the mains' drift:

        s = (s₀ / V + Σ w_k k p_k) / (1 / V + Σ w_k k²),    w_k = 1 / (σ_k² + (p_k − k s)² / 4).

    σ_k is the error of p_k. The weights are iterated, so that a line that is off the comb counts for little.
    """
    prior, limit = comb.spacing, MAINS_TOLERANCE * comb.nominal
    variance = clip(comb.variance + (MAINS_WANDER * prior) ** 2, 0.0, limit * limit / 4)
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        near = int(harmonic.number * prior - comb.origin + 0.5)
        reach = int(clip(1 + 1.5 * harmonic.number * sqrt(variance), 1.0, clip(prior / 2 - 1, 1.0, 3.0)))
        top = highest(power, near - reach, near + reach + 1)
        below, above = spectrum[top - 1], spectrum[top + 1]
        total = below + spectrum[top] + spectrum[top] + above
        offset = 2 * ((above - below) * total.conjugate()).real / (squared(total) + TINY)
        harmonic.position = comb.origin + top + clip(offset, -1.0, 1.0)
        contrast = power[top] / clip((power[top - 3] + power[top + 3]) / 2, harmonic.background / 2, np.inf)
        harmonic.precision = contrast / (LINE_VARIANCE + 1e-6 * contrast) if contrast > LEAST_CONTRAST else 0
    for _ in range(4):
        before, precision, weighted = comb.spacing, 1 / variance, prior / variance
        for index in range(len(harmonics)):
            harmonic = harmonics[index]
            miss = harmonic.position - harmonic.number * before
            share = harmonic.number * harmonic.precision / (1 + harmonic.precision * miss * miss / 4)
            precision += share * harmonic.number
            weighted += share * harmonic.position
        comb.spacing = clip(weighted / precision, comb.nominal - limit, comb.nominal + limit)
        comb.variance = 1 / precision
        if (comb.spacing - before) ** 2 < comb.variance:
            break


@kernel
def _find_comb(comb: Any, harmonics: np.ndarray, power: np.ndarray, alpha: float, rounding: float) -> None:
    """Place the harmonics, and see if they stand out: all a little, or three clearly. One may be the tune."""
    scatter = PROMINENCE_SCATTER / sqrt(clip(comb.n_spectra, 1.0, 2.0 * MEMORY_SPECTRA))
    side, clearly = int(clip(comb.spacing / 2, 0.0, 3.0) + 0.5), clip(0.55 + 2.6 * scatter, 0.0, 0.95)
    total, most, n_clear = 0.0, 0.0, 0
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        harmonic.position = harmonic.number * comb.spacing - comb.origin
        top = harmonic.top = int(harmonic.position + 0.5)
        harmonic.row = int((harmonic.position - top + 0.5) * OFFSETS + 0.5)
        middle = power[top] + rounding
        below, above = middle + power[top - side] + rounding, middle + power[top + side] + rounding
        harmonic.prominence += alpha * (middle * (below + above) / (2 * below * above) - harmonic.prominence)
        total += harmonic.prominence - 0.5 - PROMINENCE_SLACK
        most = clip(harmonic.prominence - 0.5, most, np.inf)
        n_clear += harmonic.prominence > clearly
    needed = (TO_STAY if comb.present else TO_APPEAR) * scatter * sqrt(len(harmonics))
    comb.present = n_clear >= 3 or total - most > needed


@kernel
def _fit_sinusoids(spectrum: np.ndarray, comb: Any, harmonics: np.ndarray) -> float:
    """Fit each harmonic's amplitude A = Σ W_j X_j / Σ W_j², and return the chirp χ that they share.

    While the mains frequency changes, harmonic k is A (W + i k χ C), for the shapes W and C of `_tables`.
    """
    weighted, precision = 0.0, 1 / (MAINS_CHIRP * comb.spacing * comb.spacing) ** 2
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        shapes, near = SHAPES[harmonic.row], spectrum[harmonic.top - REACH :]
        rest = np.float32(harmonic.position - harmonic.top + 0.5 - harmonic.row / OFFSETS)
        norm = real = imag = chirp_real = chirp_imag = np.float32(0)
        for tap in range(REACH - FITTED, REACH + FITTED + 1):
            shape = shapes[SINUSOID, tap] + rest * shapes[SHIFT, tap]
            norm += shape * shape
            real += shape * near[tap].real
            imag += shape * near[tap].imag
            chirp_real += shapes[CHIRP, tap] * near[tap].real
            chirp_imag += shapes[CHIRP, tap] * near[tap].imag
        harmonic.amplitude = complex(real / norm, imag / norm)
        chirp = norm * (real * chirp_imag - imag * chirp_real) / (real * real + imag * imag + TINY)
        weighted += harmonic.precision * harmonic.number * chirp
        precision += harmonic.precision * harmonic.number * harmonic.number
    return weighted / precision


@inlined
def _subtract(spectrum: np.ndarray, harmonic: Any, amplitude: complex, chirp: float) -> None:
    shapes, near = PAIRED_SHAPES[harmonic.row], spectrum[harmonic.top - REACH :].view(np.float32)
    rest = np.float32(harmonic.position - harmonic.top + 0.5 - harmonic.row / OFFSETS)
    real, imag, bend = (
        np.float32(amplitude.real),
        np.float32(amplitude.imag),
        np.float32(harmonic.number * chirp),
    )
    for part in range(4 * REACH):
        shape, quadrature = shapes[SINUSOID, part] + rest * shapes[SHIFT, part], bend * shapes[CHIRP, part]
        is_real, is_imag = IS_REAL[part], ONE - IS_REAL[part]
        near[part] -= (is_real * real + is_imag * imag) * shape + (
            is_imag * real - is_real * imag
        ) * quadrature


@inlined
def _between(power: np.ndarray, position: float) -> float:
    below = np.uint32(position)
    return power[below] + (position - below) * (power[below + np.uint32(1)] - power[below])


@kernel
def _weigh(comb: Any, harmonics: np.ndarray, alpha: float, power: np.ndarray, weight: np.ndarray) -> None:
    """Weigh less the bins from which a harmonic was subtracted, and mask those that couldn't be.

    A fitted sinusoid takes some of the beam's noise with it, so what is left is scaled back up.
    """
    side = clip(comb.spacing / 2, 0.0, 3.5)
    most_residual = MOST_RESIDUAL + EARLY_RESIDUAL / clip(comb.n_spectra, 1.0, 2.0 * MEMORY_SPECTRA) ** 0.75
    is_common, n_high = comb.n_high > 2 + len(harmonics) / 5, 0
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        centre = harmonic.position
        below = harmonic.below = harmonic.below + alpha * (_between(power, centre - side) - harmonic.below)
        above = harmonic.above = harmonic.above + alpha * (_between(power, centre + side) - harmonic.above)
        # Another line may stand on one side.
        lower = below if below < above else above
        background = harmonic.background = clip((below + above) / 2, 1e-12, (2 + 8 * alpha) * lower)
        if not comb.present:
            harmonic.residual, harmonic.power, harmonic.phasor, harmonic.surprise = (
                background,
                background,
                0,
                0,
            )
            continue
        near = (_between(power, centre - 1.1) + _between(power, centre + 1.1)) / (2 * LEFT_BESIDE)
        harmonic.residual += alpha * (near - harmonic.residual)
        top = squared(harmonic.amplitude) if comb.has_phases else _between(power, centre)
        harmonic.power += alpha * (top - harmonic.power)
        is_high = harmonic.residual > most_residual * background
        n_high += is_high
        # A large residual at a few harmonics only is the beam's.
        is_leftover = is_high and (is_common or harmonic.residual < LEFTOVER * harmonic.power)
        if comb.has_phases and not is_leftover:
            powers, weights = power[harmonic.top - FITTED :], weight[harmonic.top - FITTED :]
            lefts, scales, filling = NOISE_LEFT[harmonic.row], RESCALING[harmonic.row], np.float32(background)
            for tap in range(2 * FITTED + 1):
                powers[tap] = powers[tap] * scales[tap] + filling * np.float32(lefts[tap] == 0)
                weights[tap] *= lefts[tap]
        elif comb.has_phases or harmonic.power > background or comb.n_spectra < MEMORY_SPECTRA / 2:
            # The window's sidelobes fall with about the 7th power of the distance.
            contrast = (10 * harmonic.residual if comb.has_phases else harmonic.power) / background
            radius = clip(clip((contrast / 2) ** (1 / 7), 1.8, 5.0), 0.0, 0.36 * comb.spacing)
            for at in range(int(centre - radius) + 1, int(centre + radius) + 1):
                power[at], weight[at] = background, 0
    comb.n_high = n_high


@kernel
def _put_lines_back(
    spectrum: np.ndarray,
    comb: Any,
    harmonics: np.ndarray,
    learns: bool,
    power: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Restore the part of a harmonic that earlier frames don't predict, if the rest of the comb is steady.

    The harmonics share the mains' phase, so the amplitude of harmonic k is predicted as

        A_k = c_k · exp(i (a + k b)),

    where c_k is its running mean `phasor`. The phases a and b are fitted to each frame, so frames needn't be
    evenly spaced in time. What doesn't follow them is taken for a tune line under the harmonic.
    """
    alpha, step, last = learns / clip(comb.n_spectra / 2, 1.0, float(MEMORY_SPECTRA)), 1e-30 + 0j, 0j
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        harmonic.precision = 1 / clip(harmonic.surprise, harmonic.background, np.inf)
        turned = harmonic.amplitude * harmonic.phasor.conjugate() * harmonic.precision
        step, last = step + turned * last.conjugate(), turned
    slope, start = atan2(step.imag, step.real), 0.0
    for _ in range(2):  # Newton steps for the slope, about the harmonics' centre of weight.
        rotation, phase, total, first, second = complex(cos(slope), -sin(slope)), 1 + 0j, 1e-30 + 0j, 0j, 0j
        for index in range(len(harmonics)):
            harmonic = harmonics[index]
            turned = harmonic.amplitude * harmonic.phasor.conjugate() * harmonic.precision * phase
            total, first, second = total + turned, first + turned * index, second + turned * index * index
            phase *= rotation
        first, second = first * total.conjugate(), second * total.conjugate()
        middle = first.real / squared(total)
        change = clip(first.imag / clip(second.real - first.real * middle, 1e-30, np.inf), -0.1, 0.1)
        slope, start = slope + change, atan2(total.imag, total.real) - change * middle

    rotation, phase = complex(cos(slope), sin(slope)), complex(cos(start), sin(start))
    whole, unpredicted, most, next_most = 1e-30, 0.0, 0.0, 0.0
    for index in range(len(harmonics)):
        harmonic = harmonics[index]
        harmonic.amplitude -= harmonic.phasor * phase
        is_known = harmonic.phasor.real != 0
        harmonic.phasor += (alpha if is_known else 1.0) * harmonic.amplitude * phase.conjugate()
        harmonic.surprise += (
            is_known * clip(2 * alpha, 0.0, 1.0) * (squared(harmonic.amplitude) - harmonic.surprise)
        )
        extra = clip(harmonic.surprise - LINE_SURPRISE / 2 * harmonic.background, 0.0, np.inf)
        whole, unpredicted = whole + harmonic.power, unpredicted + extra
        most, next_most = clip(extra, most, np.inf), clip(extra, next_most, most)
        phase *= rotation
    share = (unpredicted - most - next_most) / whole  # The two worst may have the tune under them.
    for index in range(len(harmonics) * (share < STEADY_COMB)):
        harmonic = harmonics[index]
        if (
            harmonic.surprise
            > LINE_SURPRISE * harmonic.background + (1e-6 + COMB_SURPRISE * share) * harmonic.power
        ):
            _subtract(spectrum, harmonic, -harmonic.amplitude, 0.0)
            for at in range(harmonic.top - 5, harmonic.top + 6):
                power[at], weight[at] = squared(spectrum[at]) + TINY, ONE
