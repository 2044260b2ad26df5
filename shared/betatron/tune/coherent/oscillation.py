"""The beam's line in a stretch of turns, among those that a fit finds."""

from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
from scipy import fft

from betatron.harmonics import Effect, Line, LineFit, find_lines, usable_turns
from betatron.harmonics.effects import KNOT_COST
from betatron.harmonics.projection import power
from betatron.tune.coherent.cleaning import centred
from betatron.tune.coherent.evidence import has_a_clear_line, line_over_resonance
from betatron.tune.coherent.interference import Interference, folded
from betatron.tune.options import LOWEST_LINE, WHOLE_RANGE, TuneOptions, line_range

MOST_LINES, OTHER_LINES = 4, 2  # In the window, and outside it. Any more count as coloured noise.
FEWEST_TURNS = 24
QUICK_TURNS = 1 << 15  # Up to which a fit takes a few hundredths of a second.
FADING = 0.75  # Of its top. A line that has fallen to this by the end was kicked; interference stays.
FAINT = 0.5  # In amplitude. A kicked line that is weaker than this, beside a steady one, is not the tune.
LINE_EVIDENCE = (
    3.0  # The log of the likelihood ratio by which a line must beat a resonance, besides its cost.
)
DRIVE_REACH = 0.03  # In tune. An AC dipole drives within this of the natural tune.
HIGHEST_HARMONIC = 7  # Of a low tune, that a nonlinear ring or pickup makes.


@dataclass(frozen=True)
class Oscillation:
    """Line `number` of a fit to the turns from `start` on. `residual` is what the fit leaves of them."""

    fit: LineFit
    number: int
    start: int
    residual: np.ndarray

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

    @cached_property
    def is_kick(self) -> bool:
        """Whether it is near its highest at once, and fades."""
        levels = np.abs(self.wave) / self.amplitude
        quarter = max(len(levels) // 4, 1)
        return bool(levels[:8].max() > FADING > levels[-quarter:].mean()) and not self.is_driven

    @property
    def is_driven(self) -> bool:
        """Whether it has a flat top, with a ramp before or after, as under an AC dipole."""
        levels = np.abs(self.wave) / self.amplitude
        is_flat = np.sum(levels > 0.9) > np.sum(levels > FAINT) / 2
        return bool(self.line.profile and is_flat and min(levels[0], levels[-1]) < FADING)

    @property
    def wander(self) -> float:
        return float(self.fit.wanders[self.number])

    def fellows(self) -> list["Oscillation"]:
        """The fit's other lines, the strongest first."""
        numbers = [number for number in range(len(self.fit.lines)) if number != self.number]
        return [Oscillation(self.fit, number, self.start, self.residual) for number in numbers]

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
    is_complex, interference = np.iscomplexobj(values), Interference.of(values, options)
    low, high = line_range(is_complex)
    if options.window:
        low, high = options.window if is_complex else options.tune_range

    def may_be_tune(tunes: np.ndarray, shape: Line) -> np.ndarray:
        slack = shape.damping / 4
        return (tunes >= low - slack) & (tunes <= high + slack) & ~interference.holds(tunes, shape)

    def is_no_line(tunes: np.ndarray, shape: Line) -> np.ndarray:
        return interference.holds(tunes, shape) | (folded(tunes) < min(low, 1 - high, LOWEST_LINE) / 2)

    # A short oscillation shows only once its turns are found, which takes a fit. That must be earned.
    if len(values) > QUICK_TURNS and not has_a_clear_line(values, interference, may_be_tune):
        return None
    span = usable_turns(values, may_be_tune)
    turns = values[span]
    if np.isfinite(turns).sum() < FEWEST_TURNS or not has_a_clear_line(turns, interference, may_be_tune):
        return None
    fit = find_lines(turns, (low, high), MOST_LINES, get_args(Effect), others=OTHER_LINES, avoid=is_no_line)
    residual = np.nan_to_num(turns - fit.model()[0])
    lines = [Oscillation(fit, number, start + span.start, residual) for number in range(len(fit.lines))]
    lines = [
        one
        for one in lines
        if low <= one.line.tune <= high and (options.window or not _is_vibration(one, values))
    ]
    lines = [one for one in lines if not abs(folded(one.line.tune) - folded(shunned)) < 0.5 / len(turns)]
    kicked = [one for one in lines if one.is_kick and not interference.lists(one.line.tune)]
    # Beside a stronger line of interference, a faint one is likely to be more of it.
    steady = [one for one in lines if not one.is_kick][:1]
    steady = [one for one in steady if not interference.holds(np.array([one.line.tune]), Line(0))[0]]
    if kicked and steady and kicked[0].amplitude < FAINT * steady[0].amplitude:
        kicked = []
    chosen = next(iter(kicked + steady), None)
    return chosen if chosen and _beats_a_resonance(chosen, values, span) else None


def _is_vibration(one: Oscillation, values: np.ndarray) -> bool:
    """Whether a line at a low tune is only a part of what moves there, or has a likelier tune above it."""
    tune, lowest = folded(one.line.tune), WHOLE_RANGE[0]
    if tune >= lowest or one.is_driven:
        return False
    harmonics = folded(np.arange(1, HIGHEST_HARMONIC + 1) * tune)
    others = np.array(
        [folded(other.line.tune) for other in one.fellows() if other.is_kick or not one.is_kick]
    )
    if any(
        np.abs(harmonics - other).min() > 1 / one.fit.turns
        for other in others[others >= max(lowest, tune + DRIVE_REACH)]
    ):
        return True
    tunes, heights = np.abs(fft.fftfreq(len(values))), np.abs(fft.fft(centred(values))) ** 2 / len(values)
    slow = (tunes >= LOWEST_LINE / 2) & (tunes <= lowest)
    above_floor = heights[slow].sum() - slow.sum() * np.median(heights) / np.log(2)
    return bool(power(_as_seen(one)) < above_floor / 3)


def _as_seen(one: Oscillation) -> np.ndarray:
    return one.wave if np.iscomplexobj(one.residual) else one.wave.real


def _beats_a_resonance(one: Oscillation, values: np.ndarray, span: slice) -> bool:
    """Over all of `values`: a swell of a resonance is much like a kick, but has its like before and after."""
    # Lines within a resonance's reach may all be parts of it.
    near = [one, *(other for other in one.fellows() if abs(other.line.tune - one.line.tune) < DRIVE_REACH)]
    lines = sum(map(_as_seen, near)) * np.isfinite(values[span])
    residual = centred(values)
    # What a lost beam leaves may be far louder than the noise was, and is no part of a resonance.
    residual[span.stop :] *= (
        np.var(residual[span.stop :]) < one.amplitude**2 if span.stop < len(values) else 1
    )
    residual[span] = one.residual
    seen = residual.copy()
    seen[span] += lines
    levels = np.abs(one.wave) ** 2
    evidence = line_over_resonance(
        seen, residual, one.line.tune, power(levels) / levels.sum() ** 2 / (2 * np.pi)
    )
    # Occam's factor: each unknown costs the log of how many of its errors would fit into its range.
    unknowns = sum(len(other.line.parameters) + 2 for other in near)
    knots = sum(len(other.line.profile) for other in near)
    strength = power(lines) / one.fit.noise[0] ** 2
    return evidence > LINE_EVIDENCE + KNOT_COST / 2 * knots + unknowns / 2 * np.log1p(strength / unknowns)
