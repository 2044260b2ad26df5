"""The most probable machine given the readings: Gauss-Newton on the exact optics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from betatron.arrays import Floats, Mask, rms, robust_rms
from betatron.errors import BetatronError
from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.linearised.walk import Walk, lay_out, local_unknowns
from betatron.optics.fit.unknowns import list_unknowns
from betatron.optics.fit.variances import IGNORED, Variances, surprises
from betatron.optics.linear.twiss import Optics, twiss_of_all
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine

MAX_ITERATIONS = 120
# Magnets may become outliers once the sizes have roughly settled. Late on, all variances are frozen, so
# that two rival outliers can't trade places for ever.
_FIRST_FAULTS, _LAST_LEARNING = 6, 90
# Most fits have ended by then.
_LAST_UNDAMPED = 30
# A reading this many sigmas from what the others predict is left out.
FAULTY_SIGMAS = 5.0
# The fit has converged when a step moves the readings' predictions by this many sigmas, rms.
_TOLERANCE = 0.01
# The smallest slip of the measured phase that is worth naming, in 2π, and the smallest that is plain at once.
_JUMP, _PLAIN_JUMP = 3e-3, 0.05
# A jump shows in the median of so many BPMs on each side. A shorter run is of faulty BPMs.
_LASTS = 9
# A magnet has taken a fault once its variance is this many times the usual one, and its error is
# as many times the root of that.
_FAULTY = 2.0


class FitError(BetatronError):
    """The fit found no machine that explains the measurement."""


class Equations:
    """A problem's unknowns, and how its readings follow from them."""

    def __init__(self, problem: MeasuredMachine) -> None:
        self.problem, self.beams, self.unknowns = problem, problem.beams, list_unknowns(problem)
        self.is_local = local_unknowns(self.unknowns, self.beams)
        self.layouts = lay_out(self.unknowns, self.is_local, self.beams)

    def strengths(self, values: Floats) -> list[Floats]:
        """Each beam's `stacked` strengths, with these values of the unknowns."""
        return [
            beam.stacked_setting + one @ values
            for beam, one in zip(self.beams, self.unknowns.effects, strict=True)
        ]

    def walks(self, optics: Sequence[Optics]) -> list[Walk]:
        return list(map(Walk.at, self.layouts, self.beams, optics))

    def residual(self, optics: Sequence[Optics]) -> Floats:
        """Of all beams' readings."""
        return np.concatenate(
            [beam.readings.residual(at) for beam, at in zip(self.beams, optics, strict=True)]
        )


@dataclass(frozen=True)
class Fit:
    """`left_out` marks each beam's faulty readings. `scale` is the errors' size over the prior's."""

    equations: Equations
    values: Floats
    optics: list[Optics]
    posterior: Posterior
    usual_variance: Floats
    left_out: list[Mask]
    scale: float
    iterations: int

    @cached_property
    def momentum_offsets(self) -> Floats:
        """Each beam's Δp/p: exactly zero unless its files or its readings show one."""
        terms = self.equations.unknowns.offsets
        is_free = self.posterior.variance[terms] > self.usual_variance[terms]
        return (
            np.array([beam.momentum_offset for beam in self.equations.beams]) + is_free * self.values[terms]
        )

    @property
    def is_faulty(self) -> Mask:
        """The terms that are far beyond their usual size. A fault's twin may leave its room unused."""
        grown = np.minimum(self.posterior.variance, self.posterior.mean**2 / _FAULTY**2)
        return grown > _FAULTY * self.usual_variance

    @cached_property
    def misses(self) -> list[Floats]:
        """For each beam's readings: how far they are from the fit, beyond any slip of the phase."""
        return [self.posterior.mean[layout.noise_terms] for layout in self.equations.layouts]

    @cached_property
    def jumps(self) -> list[Floats]:
        """For each beam's readings: by how much the measured phase jumps just before, in 2π; mostly zero."""
        found = []
        for beam, layout in zip(self.equations.beams, self.equations.layouts, strict=True):
            slips = self.posterior.mean[layout.slip_terms]
            least = np.maximum(FAULTY_SIGMAS * np.sqrt(self.usual_variance[layout.slip_terms]), _JUMP)
            found.append(np.zeros(len(beam.readings.node)))
            found[-1][beam.readings.phases] = np.where(np.abs(slips) > least, slips, 0)
        return found


def solve(problem: MeasuredMachine) -> Fit:
    equations = Equations(problem)
    variances = Variances(equations.unknowns, problem.beams, equations.layouts)
    noise, values = variances.noise, np.zeros(len(equations.unknowns.rms))
    # A declared correction may be stable only together with the errors that it corrects.
    optics = [beam.nominal for beam in problem.beams]
    blur, variances.excess[noise] = _first_doubts(problem)
    for beam, layout in zip(problem.beams, equations.layouts, strict=True):
        variances.excess[layout.slip_terms] = _plain_jumps(beam) ** 2
    faulty: Mask | None = None
    damping, last = 1.0, values
    for iteration in range(1, MAX_ITERATIONS + 1):
        variance = variances.total
        variance[noise] += blur
        if faulty is not None:
            variance[noise[faulty]] = IGNORED
        posterior = Posterior(equations.walks(optics), variance)
        step = posterior.mean[: len(values)] - values
        in_sigmas = step / np.sqrt(variance[: len(values)])
        if iteration > _LAST_UNDAMPED:
            damping = _damping(damping, in_sigmas, last)
        values, optics, moved, whole = _advance(
            equations, posterior, damping * step, variance[noise], values, optics
        )
        moved, last = moved / damping, in_sigmas
        blurred = bool((blur > 0.1 * variances.usual[noise]).mean() > 0.5)
        if whole:
            blur = blur / 10 if blurred else 0 * blur
        if moved < _TOLERANCE and whole and not blurred and iteration > _FIRST_FAULTS + 2:
            if faulty is not None:
                ends = np.cumsum([len(beam.readings.node) for beam in problem.beams])[:-1]
                left_out, usual = np.split(faulty, ends), variances.usual
                return Fit(equations, values, optics, posterior, usual, left_out, variances.scale, iteration)
            faulty = np.abs(surprises(posterior, variances.usual, noise)[1]) > FAULTY_SIGMAS
            faulty &= ~variances.always_kept[noise]
            variances.allow_for_doubt(posterior)
        elif faulty is None and whole and not blurred and iteration < _LAST_LEARNING:
            variances.learn_sizes(posterior)
            variances.learn_outliers(posterior, structural=iteration > _FIRST_FAULTS)
    raise FitError(f"the fit didn't converge in {MAX_ITERATIONS} iterations; is the model the right one?")


def _damping(damping: float, step: Floats, last: Floats) -> float:
    """The fraction of this step to take, after that fraction of the `last`: by the secant, if they oppose.

    A reading that is quadratic in an unknown, as β* is in the waist, makes whole steps swing for ever.
    """
    ratio = float(step @ last / (last @ last + 1e-300))
    return max(damping / (1 - ratio), 0.02) if ratio < 0 else min(1.2 * damping, 1.0)


def _first_doubts(problem: MeasuredMachine) -> Floats:
    """(2, readings): two variances to add at the start.

    The first blurs all readings, so that the fit doesn't chase what the linearisation gets wrong. The
    second makes outliers of those that are plainly faulty.
    """
    doubts = []
    for beam in problem.beams:
        read = beam.readings
        residual, size = read.residual(beam.nominal), np.zeros(len(read.node))
        residual[read.phases] = read.departure[read.phases]
        for _, rows in read.by_kind():
            size[rows] = robust_rms(residual[rows])
        doubts.append(
            [size**2, np.where(np.abs(residual) > 4 * size, 100 * residual**2, 0).clip(max=IGNORED)]
        )
    return np.hstack(doubts)


def _plain_jumps(beam: MeasuredBeam) -> Floats:
    """Before each phase, in 2π: a step that stands far out of the advances' beating, and that lasts; or zero.

    Such is the step where the turn count changes. Magnets that chased it would lead the fit far astray.
    """
    read, steps = beam.readings, []
    for plane in range(2):
        residual = read.residual(beam.nominal)[read.phases_in(plane)]
        step = np.diff(residual, prepend=residual[0])
        levels = np.median(
            sliding_window_view(np.pad(residual, (_LASTS, _LASTS - 1), "reflect"), _LASTS), axis=1
        )
        lasts = np.abs(levels[_LASTS:] - levels[:-_LASTS] - step) < np.abs(step) / 2
        steps.append(step * (lasts & (np.abs(step) > max(FAULTY_SIGMAS * robust_rms(step), _PLAIN_JUMP))))
    return np.concatenate(steps)


def _advance(
    equations: Equations,
    posterior: Posterior,
    step: Floats,
    noise: Floats,
    values: Floats,
    optics: list[Optics],
) -> tuple[Floats, list[Optics], float, bool]:
    """Take the step as far as the linearisation holds, for readings of this variance.

    Returns the new values and optics, the whole step's size in sigmas, and whether all of it was taken.
    """
    weight, before = noise**-0.5, equations.residual(optics)
    size = None
    for fraction in 0.5 ** np.arange(20):
        strengths = equations.strengths(values + fraction * step)
        beams = zip(posterior.walks, strengths, optics, strict=True)
        expected = weight * np.concatenate(
            [walk.response.change(new - at.strengths.stacked) for walk, new, at in beams]
        )
        size = rms(expected) if size is None else size
        if trial := twiss_of_all(equations.problem.rings, strengths):
            wrong = rms(weight * (before - equations.residual(trial)) - expected)
            if wrong < max(0.5 * rms(expected), 0.3):
                return values + fraction * step, trial, size, fraction == 1
    raise FitError("the fit didn't converge: it found no stable machine near the model; is it the right one?")
