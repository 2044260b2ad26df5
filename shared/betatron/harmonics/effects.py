"""The effects that a line's envelope and phase may have: where a fit of each starts, and what it costs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import fft, linalg, special

from betatron.harmonics.least_squares import Signals, Solution
from betatron.harmonics.line import PARAMETERS, Effect, Line
from betatron.harmonics.projection import power
from betatron.harmonics.search import FADED, Filtered, spectrum

FALSE_EFFECT = 1e-3  # The chance that noise alone adds a given effect to a line.
FALSE_SHIFT = 1e-4  # The same for a drift or a ripple, which multiply the error of a frame's tune.
FEWEST_PERIODS = 0.7  # Of a modulation, in the record. A slower one is a decay or a drift.
HIGHEST_MODULATION = 0.05  # In tune. Synchrotron tunes and the ripple of power supplies lie below it.
RECOHERENCE_DEPTHS = (0.4, 1.5, 6.0)  # (Q′σδ/Qs)², from which a fit reaches any depth up to about 30.
SHALLOW = 0.1  # A lesser depth has sidebands too weak to be taken for the line.
LOPSIDED = 0.6  # The other part of a modulation, over its own, from which it is a second line.
ECHO_PADDING = 8  # Points for each bin. Echoes make fringes as narrow as a bin, and nearly equally high.
ECHO_WIDTHS = 3.0  # Of a first burst, after which what returns is an echo and no part of it.
KNOTS = (5, 9, 17, 33, 65, 129)  # That a profile may have.
FEWEST_KNOT_TURNS = 16
KNOT_COST = 4.0  # In χ². Noise gains 1 a knot; the rest makes an envelope with a cause win where it fits.

Start = tuple[float, Line]  # What a line promises to take from the squares, and the line.


def cost(effect: Effect, line: Line, turns: int) -> float:
    """The χ² that an effect must gain. A modulation is looked for at many tunes, each a chance for noise."""
    chance = FALSE_SHIFT if effect in ("drift", "ripple") else FALSE_EFFECT
    if len(PARAMETERS[effect]) == 3:
        return float(special.chdtri(3, chance / max(HIGHEST_MODULATION * turns, 1)))
    return float(special.chdtri(1, chance)) + KNOT_COST * len(line.profile) * (effect == "profile")


def starts(solution: Solution, number: int, effect: Effect) -> Iterator[Start]:
    """The line with one more effect, near enough to its best size for a fit."""
    line = solution.lines[number]
    if effect == "profile":
        yield from _profiles(solution, number)
    elif effect in line.effects or (effect == "detuning" and not line.decoherence > 0):
        return
    elif effect == "recoherence":
        yield from _recoherences(solution, number)
    elif effect == "ripple":
        yield from _ripples(solution, number)
    else:
        wider = line.plus(effect)
        logs = wider.log_derivatives(solution.signals.turns)[[wider.parameters.index(effect)]]
        change = solution.beyond_parameters(solution.changes(number, logs))
        yield float(solution.pull(change)[0] ** 2 / (power(change)[0] + 1e-300)), wider


def _profiles(solution: Solution, number: int) -> Iterator[Start]:
    """The amplitude that each knot shows, by linear least squares, for the best number of knots."""
    signals, line = solution.signals, solution.lines[number].minus("profile")
    envelope = line.envelope(signals.turns)
    lasts = signals.turns[np.flatnonzero(envelope >= FADED * envelope.max())[-1]]
    bare, values = (
        signals.as_seen(solution.phasors[:, [number]] * line.wave(signals.turns)),
        solution.without(number),
    )
    weights, products = power(bare.T), np.vecdot(bare.T, values.T).real
    # A few at a time, or they would take in the beat of a line that is yet to be found.
    most = min(max(2 * len(solution.lines[number].profile), KNOTS[2]), lasts / FEWEST_KNOT_TURNS + 1)
    now, found = power(values).sum() - power(solution.residual).sum(), []
    for knots in (count for count in KNOTS if count <= most):
        places = np.minimum(signals.turns / lasts, 1 - 1e-12) * (knots - 1)
        left, right_share = places.astype(int), places % 1
        left_share = 1 - right_share

        def sums(at_left: np.ndarray, at_right: np.ndarray) -> np.ndarray:
            return np.bincount(left, at_left, knots) + np.bincount(left + 1, at_right, knots)  # noqa: B023

        # Where the line is lost in the noise, a knot stays near 1.
        prior = power(solution.residual).sum() / signals.count
        diagonal = sums(weights * left_share**2, weights * right_share**2) + prior
        above = np.bincount(left + 1, weights * left_share * right_share, knots)
        targets = sums(products * left_share, products * right_share) + prior
        profile = linalg.solveh_banded([above, diagonal], targets, check_finite=False)
        shaped = replace(
            line.plus("profile"), profile=tuple(profile.tolist()), knot_turns=lasts / (knots - 1)
        )
        promise = profile @ targets - knots * prior - now
        left_over = max(power(solution.residual).sum() - promise, 1e-300)
        found.append((signals.count * np.log(left_over) + KNOT_COST * knots, promise, shaped))
    if found:
        yield min(found, key=lambda one: one[0])[1:]


def _strongest_modulation(series: np.ndarray) -> tuple[float, complex]:
    """The tune of a real series' highest peak, and Σ series·exp(−2πi·tune·n) there."""
    tunes, heights = spectrum(series[None], min(8 * len(series), 8192))
    peaks = np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])) + 1
    peaks = peaks[(tunes[peaks] >= FEWEST_PERIODS / len(series)) & (tunes[peaks] <= HIGHEST_MODULATION)]
    if not len(peaks):
        return 0.0, 0j
    top = peaks[heights[peaks].argmax()]
    before, at, after = np.sqrt(heights[top - 1 : top + 2])
    tune = float(tunes[top] + tunes[1] * (before - after) / (2 * (before - 2 * at + after)))
    return tune, complex(series @ Line(-tune).wave(np.arange(len(series), dtype=float)))


def _modulation(solution: Solution, number: int, part_of: complex) -> tuple[float, complex, float, bool]:
    """The strongest modulation of a line's amplitude (`part_of` = 1) or phase (1j) that the residual shows.

    Gives its tune, its size as cos − i·sin, its promise, and whether it is one of that alone. A second line
    modulates both alike.
    """
    signals, part = solution.signals, solution.part(number)
    products = signals.spread_out((solution.residual * part.conj()).sum(axis=0)) / part_of
    tune, height = _strongest_modulation(products.real)
    size = height / (power(part).sum() / (2 if signals.is_complex else 4) + 1e-300)
    other = products.imag @ Line(-tune).wave(np.arange(len(products), dtype=float))
    return tune, size, abs(height * size), abs(other) < LOPSIDED * abs(height)


def _ripples(solution: Solution, number: int) -> Iterator[Start]:
    """From the modulation of the line's phase.

    If that is deep, the line may be a sideband. So it is also started afresh from the signal's turn-to-turn
    advance of phase.
    """
    signals, line = solution.signals, solution.lines[number]
    tune, size, promise, is_pure = _modulation(solution, number, 1j)
    if is_pure:
        yield promise, line.plus("ripple", tune, size.real, -size.imag)
    if abs(size) < SHALLOW or promise < solution.variance * cost("ripple", line, signals.length):
        return
    waves = _band_around(signals, solution.without(number), line.tune)
    advances = (waves[:, 1:] * waves[:, :-1].conj()).sum(axis=0)
    mean = np.angle(advances.sum())
    tune, height = _strongest_modulation((advances * np.exp(-1j * mean)).imag)
    if tune:
        size = height / abs(advances.sum()) / (1j * np.pi * tune) * np.exp(-1j * np.pi * tune)
        fresh = Line(mean / (2 * np.pi) % 1).plus("ripple", tune, size.real, -size.imag)
        # Shifted back by that ripple, the signal is one line.
        steadied = waves * replace(fresh, tune=0.0).wave(np.arange(signals.length, dtype=float)).conj()
        tunes, heights = spectrum(steadied, 4 * signals.length)
        fresh = replace(fresh, tune=float(tunes[heights.argmax()]))
        yield solution.squares - solution.swapped(number, fresh).squares, fresh


def sidebands(solution: Solution, number: int) -> Iterator[Start]:
    """A deep recoherence has sidebands nearly as high as its line, and a fit may have settled on one."""
    line = solution.lines[number].minus("ripple", "drift", "detuning")
    if np.hypot(line.recoherence_cos, line.recoherence_sin) > 1:
        for side in (-1, 1):
            moved = replace(line, tune=line.tune + side * line.synchrotron_tune)
            yield solution.squares - solution.swapped(number, moved).squares, moved


def _recoherences(solution: Solution, number: int) -> Iterator[Start]:
    """From the modulation of the line's amplitude.

    If that is deep, the line may be a sideband. So it is also started afresh from the beat of the signal's
    power, which doesn't depend on the tune.
    """
    signals, line, values = solution.signals, solution.lines[number], solution.without(number)
    tune, size, promise, is_pure = _modulation(solution, number, 1)
    noise = power(solution.residual).sum() / signals.count
    is_seen = promise > noise * cost("recoherence", line, signals.length) / 2
    if is_seen and is_pure:
        yield promise, line.plus("recoherence", tune, size.real, -size.imag)
    # A line that has taken the first burst for a decay shows nothing of the echoes.
    may_echo = line.damping_turns < signals.length / 4
    is_deep = is_seen and abs(size) > SHALLOW
    if not (may_echo or is_deep):
        return

    waves = _band_around(signals, values, line.tune)
    shapes = _shapes_of_echo(waves, line) if may_echo else []
    if shapes or is_deep:
        shapes += _shapes_of_beat(waves, line)
    filters = [Filtered.of(signals, values, shape, ECHO_PADDING) for shape in shapes]
    tops = [one.top(_is_near(one.tunes, line.tune)) for one in filters]
    now = power(values).sum() - power(solution.residual).sum()
    if tops and (top := max(tops, key=lambda pair: pair[0]))[0] > now / 2:
        yield max(top[0] - now, promise), top[1]


def _shapes_of_beat(waves: np.ndarray, line: Line) -> list[Line]:
    """Recoherences of several depths, at the tune with which the power beats."""
    beat = power(waves.T)
    beat -= np.percentile(beat, 10)
    tune, height = _strongest_modulation(beat - beat.mean())
    if not tune:
        return []
    mean_turn = max(float(beat @ np.arange(len(beat)) / beat.sum()), 1.0)
    steady = Line(line.tune).plus("damping", max(1 / (2 * mean_turn) - 1 / len(beat), 0.0))
    # A record usually starts with its kick, where the power is at its top.
    top = 1 + 0j if abs(np.angle(height)) < 1 else height.conjugate() / abs(height)
    return [
        steady.plus("recoherence", tune, depth * top.real, depth * top.imag) for depth in RECOHERENCE_DEPTHS
    ]


def _shapes_of_echo(waves: np.ndarray, line: Line) -> list[Line]:
    """The recoherence whose first burst is this short line, and whose second is the highest echo of that.

    A few echoes make no beat. A burst exp(−(n/w)²) that returns after T turns has the depth 2(T/2πw)².
    """
    width, turns = line.damping_turns, np.arange(waves.shape[1], dtype=float)
    amplitudes = fft.fft(waves * Line(-line.tune).wave(turns), fft.next_fast_len(len(turns) + int(3 * width)))
    burst = np.exp(-((np.pi * width * fft.fftfreq(amplitudes.shape[1])) ** 2))
    overlaps = fft.ifft(amplitudes * burst)[:, : len(turns)]
    energies = special.ndtr(2 * turns / width) - special.ndtr(2 * (turns - len(turns)) / width)
    taken = power(overlaps.T) / energies
    period = int(np.where(turns > ECHO_WIDTHS * width, taken, 0).argmax())
    # The lower quartile of noise's powers is 0.29 of their mean, which is 2 in χ².
    strength = 2 * 0.29 * taken[period] / (np.percentile(taken, 25) + 1e-300)
    if period * HIGHEST_MODULATION < 1 or strength < cost("recoherence", line, len(turns)):
        return []
    fall = taken[0] / energies[0] / (taken[period] / energies[period] + 1e-300)
    damped = Line(line.tune).plus("damping", np.log(max(fall, 1)) / 2 / period)
    return [damped.plus("recoherence", 1 / period, 2 * (period / (2 * np.pi * width)) ** 2, 0.0)]


def _band_around(signals: Signals, values: np.ndarray, tune: float) -> np.ndarray:
    """The part of `values` within a modulation's reach of a tune, as complex waves with every turn."""
    amplitudes = fft.fft(signals.spread_out(values), fft.next_fast_len(signals.length + 64))
    near = _is_near(fft.fftfreq(amplitudes.shape[1]), tune)
    near[len(near) // 2 :] &= signals.is_complex
    return fft.ifft(amplitudes * near)[:, : signals.length]


def _is_near(tunes: np.ndarray, tune: float) -> np.ndarray:
    return np.abs((tunes - tune + 0.5) % 1 - 0.5) < HIGHEST_MODULATION
