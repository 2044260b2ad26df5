"""The beam's line in a stretch of turns, among those that a fit finds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np
from scipy import fft, special

from betatron.harmonics import Effect, Line, LineFit, find_lines, project, usable_turns
from betatron.harmonics.effects import KNOT_COST, cost
from betatron.harmonics.projection import power
from betatron.harmonics.span import kick_by_power
from betatron.tune.coherent.cleaning import centred
from betatron.tune.coherent.comb import Comb
from betatron.tune.coherent.evidence import has_a_clear_line, is_noise_driven, line_over_resonance
from betatron.tune.coherent.interference import FADING, Interference, folded
from betatron.tune.coherent.resonance import (
    Resonance,
    best_resonance,
    block_turns,
    in_blocks,
    white_log_likelihood,
)
from betatron.tune.options import LOWEST_LINE, WHOLE_RANGE, TuneOptions, line_range

FEWEST_TURNS = 24
DECAYS: tuple[Effect, ...] = ("damping", "decoherence")
# Lines in the window, and outside it. Any more count as coloured noise.
FULL_SEARCH: dict[str, Any] = {"most": 4, "others": 2, "effects": get_args(Effect)}
ROUGH_SEARCH: dict[str, Any] = {"most": 2, "effects": DECAYS}
QUICK_TURNS = 1 << 15  # Up to which a fit takes a few hundredths of a second.
FAINT = 0.5  # In amplitude. A kicked line that is weaker than this, beside a steady one, is not the tune.
LIKE_LINES = 3  # Beside a steady line. Coupling gives one, and a pair of sidebands two.
LINE_EVIDENCE = 3.0  # The log of the likelihood ratio by which a line must beat a resonance, beyond its cost.
RESONANCE_EVIDENCE = 3.0  # The log of the odds that a narrow resonance needs. 1 line in 100 gives them.
CONTEXT = 4.0  # Durations of a line, on each side of it, in which that resonance is tried.
DRIVE_REACH = 0.03  # In tune. An AC dipole drives within this of the natural tune.
HIGHEST_HARMONIC = 7  # Of a low tune, that a nonlinear ring or pickup makes.


@dataclass(frozen=True)
class Oscillation:
    """Line `number` of a fit to the turns from `start` on. `residual` is what the fit leaves of them.

    With `is_resonance`, the line stands for a resonance that is narrower than the record can resolve.
    """

    fit: LineFit
    number: int
    start: int
    residual: np.ndarray
    is_resonance: bool = False

    @property
    def line(self) -> Line:
        return self.fit.lines[self.number]

    @property
    def stop(self) -> int:
        return self.start + self.fit.turns

    @cached_property
    def wave(self) -> np.ndarray:
        """In the record's units, as a complex number a turn."""
        return self.fit.phasors[0, self.number] * self.line.wave(np.arange(self.fit.turns, dtype=float))

    @property
    def amplitude(self) -> float:
        """At its highest."""
        return float(np.abs(self.wave).max())

    @property
    def duration(self) -> float:
        """In turns: all of them for a steady line, and the damping time for one that decays."""
        levels = np.abs(self.wave) ** 2
        return float(levels.sum() ** 2 / power(levels))

    @cached_property
    def is_kick(self) -> bool:
        """Whether it is near its highest at once, and fades."""
        levels = np.abs(self.wave) / self.amplitude
        quarter = max(len(levels) // 4, 1)
        return bool(levels[:8].max() > FADING > levels[-quarter:].mean()) and not self.is_driven

    @property
    def remaining(self) -> float:
        """Its amplitude near the end over that near the start, whatever it does in between."""
        levels = np.abs(self.wave)
        third = max(len(levels) // 3, 1)
        return float(levels[-third:].max() / (levels[:third].max() + 1e-300))

    @property
    def fades(self) -> bool:
        return self.remaining < FADING

    @property
    def is_driven(self) -> bool:
        """Whether it has a flat top, with a ramp before or after, as under an AC dipole."""
        levels = np.abs(self.wave) / self.amplitude
        is_flat = np.sum(levels > 0.9) > np.sum(levels > FAINT) / 2
        return bool(self.line.profile and is_flat and min(levels[0], levels[-1]) < FADING)

    @property
    def wander(self) -> float:
        return self.fit.wanders[self.number].factor

    def fellows(self) -> list["Oscillation"]:
        """The fit's other lines, the strongest first."""
        numbers = [number for number in range(len(self.fit.lines)) if number != self.number]
        return [Oscillation(self.fit, number, self.start, self.residual) for number in numbers]

    def overtones(self) -> np.ndarray:
        """Where a nonlinear ring or pickup puts the harmonics of this line, if the fit has found one."""
        tunes = folded(np.arange(2, HIGHEST_HARMONIC + 1) * self.line.tune)
        found = np.array([folded(other.line.tune) for other in self.fellows()])
        return tunes if (np.abs(tunes[:, None] - found) * self.fit.turns < 0.1).any() else tunes[:0]

    def natural(self) -> "Oscillation | None":
        """The free oscillation beside a drive."""
        near = [other for other in self.fellows() if abs(other.line.tune - self.line.tune) < DRIVE_REACH]
        return next((other for other in near if not other.is_driven), None) if self.is_driven else None


def find_oscillation(
    values: np.ndarray, options: TuneOptions, start: int = 0, shunned: float = np.nan
) -> Oscillation | None:
    """In cleaned turns, of which the first is turn `start`. None unless the beam keeps its phase there.

    A line at the tune `shunned` is the other plane's.
    """
    if np.isfinite(values).sum() < FEWEST_TURNS:
        return None
    is_complex = np.iscomplexobj(values)
    low, high = line_range(is_complex)
    if options.window:
        low, high = options.window if is_complex else options.tune_range
    if is_noise_driven(values, (low, high)):
        return None
    interference = Interference.of(values, options)

    def may_be_tune(tunes: np.ndarray, shape: Line) -> np.ndarray:
        slack = shape.damping / 4
        return (tunes >= low - slack) & (tunes <= high + slack) & ~interference.holds(tunes, shape)

    def is_no_line(tunes: np.ndarray, shape: Line) -> np.ndarray:
        return interference.holds(tunes, shape) | (folded(tunes) < min(low, 1 - high, LOWEST_LINE) / 2)

    # A short oscillation shows only once its turns are found, which takes a fit. That must be earned.
    if len(values) > QUICK_TURNS and not has_a_clear_line(
        values[kick_by_power(centred(values)[None]) :], interference, may_be_tune
    ):
        return None
    comb = interference.comb_in(values)
    plain = values - comb.without_outliers().wave if comb else values
    span = usable_turns(plain, may_be_tune)
    turns = plain[span]
    if np.isfinite(turns).sum() < FEWEST_TURNS or not has_a_clear_line(turns, interference, may_be_tune):
        return None
    if len(turns) < len(values) and is_noise_driven(turns, (low, high)):
        return None
    search = partial(find_lines, window=(low, high), avoid=is_no_line)
    if comb:
        fit, values = _fit_under(comb, values, span, search)
    else:
        fit = search(turns, **FULL_SEARCH)
    residual = np.nan_to_num(values[span] - fit.model()[0])
    lines = [Oscillation(fit, number, start + span.start, residual) for number in range(len(fit.lines))]
    lines = [
        one
        for one in lines
        if low <= one.line.tune <= high and (options.window or not _is_vibration(one, values))
    ]
    lines = [one for one in lines if not abs(folded(one.line.tune) - folded(shunned)) < 0.5 / len(turns)]
    chosen = _the_beams(lines, interference)
    if chosen is None:
        return None
    rest = _rest(chosen, values, span)
    return (
        _unless_narrow_resonance(chosen, rest, span) if _beats_a_broad_resonance(chosen, rest, span) else None
    )


def _the_beams(lines: list[Oscillation], interference: Interference) -> Oscillation | None:
    """Among lines with the strongest first: one that fades, unless it is faint beside one that stays."""
    passing = [one for one in lines if one.is_kick or one.fades]
    kicked = [one for one in passing if not interference.lists(one.line.tune)]
    # Beside a stronger line of interference, a faint one is likely to be more of it.
    steady = [one for one in lines if not (one.is_kick or one.fades)][:1]
    steady = [one for one in steady if not interference.has(one.line.tune)]
    steady = [one for one in steady if not _is_one_of_many(one)]
    if kicked and steady:
        is_faint = kicked[0].amplitude < FAINT * steady[0].amplitude
        fade_alike = kicked[0].remaining > FADING * steady[0].remaining
        if is_faint or (fade_alike and kicked[0].amplitude < steady[0].amplitude):
            kicked = []
    chosen = next(iter(kicked + steady), None)
    # Harmonics of the mains beat like a recoherence, but never fade.
    # And what is left of a strong one that wanders may, but not like a kick.
    if chosen and (
        (not chosen.fades and interference.beats_in(chosen.line))
        or (
            not (chosen.is_kick if interference.has_comb else chosen.fades)
            and interference.has(chosen.line.tune)
        )
    ):
        return None
    return chosen


def _is_one_of_many(one: Oscillation) -> bool:
    """Whether the fit is full of lines like it, as under a comb that is too fine for the record to show."""
    return sum(power(other.wave) > FAINT**2 * power(one.wave) for other in one.fellows()) >= LIKE_LINES


def _fit_under(
    comb: Comb, values: np.ndarray, span: slice, search: Callable[..., LineFit]
) -> tuple[LineFit, np.ndarray]:
    """The lines in a span of turns, and all turns less the comb. Each is fitted to what the other leaves."""

    def less(fit: LineFit) -> np.ndarray:
        rest = values.copy()
        rest[span] -= fit.model()[0] - fit.offsets[0]
        return rest

    fit = search((values - comb.without_outliers().wave)[span], effects=DECAYS)
    for effort in (ROUGH_SEARCH, FULL_SEARCH):
        comb = comb.fitted_to(rest := less(fit))
        far, hum = comb.around(fit.tunes, span, np.nanstd((rest - comb.wave)[span]))
        fit = search(values[span] - far, hum=hum, **effort)
    return fit, values - comb.fitted_to(less(fit)).wave


def _is_vibration(one: Oscillation, values: np.ndarray) -> bool:
    """Whether a line at a low tune is only a part of what moves there, or has a likelier tune above it."""
    tune, lowest = folded(one.line.tune), WHOLE_RANGE[0]
    if tune >= lowest or one.is_driven:
        return False
    harmonics = folded(np.arange(1, HIGHEST_HARMONIC + 1) * tune)
    if any(
        np.abs(harmonics - folded(other.line.tune)).min() > 1 / other.duration
        for other in one.fellows()
        if (other.is_kick or not one.is_kick) and folded(other.line.tune) >= max(lowest, tune + DRIVE_REACH)
    ):
        return True
    tunes, heights = np.abs(fft.fftfreq(len(values))), np.abs(fft.fft(centred(values))) ** 2 / len(values)
    slow = (tunes >= LOWEST_LINE / 2) & (tunes <= lowest)
    above_floor = heights[slow].sum() - slow.sum() * np.median(heights) / np.log(2)
    return bool(power(_as_seen(one)) < above_floor / 3)


def _as_seen(one: Oscillation) -> np.ndarray:
    return one.wave if np.iscomplexobj(one.residual) else one.wave.real


def _rest(one: Oscillation, values: np.ndarray, span: slice) -> np.ndarray:
    """What the fit leaves of all the turns: a resonance's swell is like a kick, but has its like nearby."""
    rest = centred(values)
    # What a lost beam leaves may be far louder than the noise was, and is no part of a resonance.
    if span.stop < len(values) and np.var(rest[span.stop :]) > np.var(rest[span]) * 2:
        rest[span.stop :] = 0
    rest[span] = one.residual
    return rest


def _near(one: Oscillation, reach: float) -> list[Oscillation]:
    return [one, *(other for other in one.fellows() if abs(other.line.tune - one.line.tune) < reach)]


def _beats_a_broad_resonance(one: Oscillation, rest: np.ndarray, span: slice) -> bool:
    near = _near(one, DRIVE_REACH)
    lines, seen = sum(map(_as_seen, near)) * (one.residual != 0), rest.copy()
    seen[span] += lines
    evidence = line_over_resonance(seen, rest, one.line.tune, 1 / (2 * np.pi * one.duration))
    # Occam's factor: each unknown costs the log of how many of its errors would fit into its range.
    unknowns = sum(len(other.line.parameters) + 2 for other in near)
    knots = sum(len(other.line.profile) for other in near)
    strength = power(lines) / one.fit.noise[0] ** 2
    return evidence > LINE_EVIDENCE + KNOT_COST / 2 * knots + unknowns / 2 * np.log1p(strength / unknowns)


def _unless_narrow_resonance(one: Oscillation, rest: np.ndarray, span: slice) -> Oscillation | None:
    """The oscillation if its lines are likelier than a narrow resonance, or else that resonance as a line.

    None if the resonance is too broad to pass for one.
    """
    context = int(CONTEXT * one.duration)
    top = span.start + int(np.average(np.arange(one.fit.turns), weights=np.abs(one.wave) ** 2))
    part = slice(max(top - context, 0), min(top + context, len(rest)))
    size = part.stop - part.start
    near = _near(one, 0.5 / block_turns(size))
    lines = np.zeros(len(rest), complex)
    lines[span] = sum(other.wave for other in near) * (one.residual != 0)
    tune = one.line.tune + one.line.drift * (top - span.start)
    down = Line(-tune).wave(np.arange(size, dtype=float))
    left = rest[part] * down * (1 if np.iscomplexobj(rest) else 2)
    resonance, noise = best_resonance(left + lines[part] * down), in_blocks(left)
    variance = np.mean(np.abs(noise) ** 2) * block_turns(size)
    occam = sum(
        _occam(other, power(other.wave) / variance, other is one, block_turns(size)) for other in near
    )
    odds = resonance.log_likelihood - RESONANCE_EVIDENCE - (white_log_likelihood(noise) - occam)
    if odds < 0:
        # A steady line is the narrowest of those resonances. Anything else may be a chance shape of one.
        is_steady = not one.line.effects and len(near) == 1
        return one if is_steady else _widened(one, special.expit(odds), resonance)
    # A beam that is kicked may be driven by noise too.
    if one.is_kick and best_resonance(left).log_likelihood - 2 * occam > resonance.log_likelihood:
        return one
    if resonance.half_width * size > 1 or size < len(rest) / 2:
        return None
    turns = rest + (lines if np.iscomplexobj(rest) else lines.real)
    fit = project(turns, [tune + resonance.shift])
    factor = max((resonance.sigma / one.fit.tune_sigmas[one.number]) ** 2, 1)
    wander = one.fit.wanders[one.number]._replace(factor=factor)
    fit = replace(fit, covariances=(np.array([[resonance.sigma**2]]),), wanders=(wander,))
    return Oscillation(fit, 0, one.start - span.start, turns - fit.model()[0], is_resonance=True)


def _widened(one: Oscillation, chance: float, resonance: Resonance) -> Oscillation:
    """With a tune whose variance allows for the chance that the line is this resonance."""
    covariances = [covariance.copy() for covariance in one.fit.covariances]
    own = covariances[one.number]
    own[0, 0] += chance * max(resonance.sigma**2 + resonance.shift**2 - own[0, 0], 0)
    return replace(one, fit=replace(one.fit, covariances=tuple(covariances)))


def _occam(one: Oscillation, strength: float, is_main: bool, block: int) -> float:
    """The log of the prior odds against a line's fitted values. A plain decay is what a kick should give."""
    line = one.line
    decays = [effect for effect in ("damping", "decoherence") if getattr(line, effect) > 0]
    # The blocks don't show the sidebands that are the evidence for a fast modulation.
    tunes = {"recoherence": line.synchrotron_tune, "ripple": line.ripple_tune}
    unseen = [effect for effect, tune in tunes.items() if abs(tune) * block > 0.5]
    effects = [effect for effect in line.effects if effect not in [*decays[:1], *unseen]]
    costs = sum(cost(effect, line, one.fit.turns) for effect in effects) / 2
    return costs + (1 if is_main else 2) * (np.log1p(strength) + 1)
