"""The most probable machine given the readings: Gauss-Newton on the exact optics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from betatron.errors import BetatronError
from betatron.optics.families import Magnets
from betatron.optics.fit.linear import Layout, Posterior, Walk, lay_out
from betatron.optics.fit.readings import Readings
from betatron.optics.fit.unknowns import Unknowns, list_unknowns
from betatron.optics.fit.variances import IGNORED, Variances
from betatron.optics.measurement import robust_rms
from betatron.optics.ring import Floats, Mask, Ring
from betatron.optics.twiss import Optics, nominal_optics, twiss

MAX_ITERATIONS = 120
# Magnets may become outliers once the sizes have roughly settled. Late on, all variances are frozen, so
# that two rival outliers can't trade places for ever.
_FIRST_FAULTS, _LAST_LEARNING = 6, 90
# A reading this many sigmas from what the others predict is left out.
FAULTY_SIGMAS = 5.0
# The fit has converged when a step moves the readings' predictions by this many sigmas, rms.
_TOLERANCE = 0.01
# The smallest slip of the measured phase that is worth naming, in 2π.
_JUMP = 3e-3


class FitError(BetatronError):
    """The fit found no machine that explains the measurement."""


@dataclass(frozen=True)
class Problem:
    """`settings` is each beam's k1l without errors: the nominal one and any declared correction."""

    rings: Sequence[Ring]
    readings: Sequence[Readings]
    magnets: Magnets
    wiring: pd.DataFrame
    settings: Sequence[Floats]

    @cached_property
    def nominal(self) -> list[Optics]:
        return [nominal_optics(ring) for ring in self.rings]

    @cached_property
    def unknowns(self) -> Unknowns:
        return list_unknowns(self.rings, self.nominal, self.magnets, self.wiring)

    @cached_property
    def layouts(self) -> list[Layout]:
        return lay_out(self.unknowns, self.readings)

    def optics(self, values: Floats) -> list[Optics] | None:
        """Of each beam, with these values of the unknowns; None if one is unstable."""
        beams = zip(self.rings, self.settings, self.unknowns.effects, strict=True)
        found = [twiss(ring, setting + effects @ values) for ring, setting, effects in beams]
        stable = [optics for optics in found if optics]
        return stable if len(stable) == len(found) else None

    def walks(self, optics: Sequence[Optics]) -> list[Walk]:
        beams = zip(self.layouts, self.rings, optics, self.readings, self.settings, strict=True)
        return [
            Walk.at(layout, ring, at, read, at.k1l - setting) for layout, ring, at, read, setting in beams
        ]


@dataclass(frozen=True)
class Fit:
    """`left_out` marks each beam's faulty readings. `scale` is the errors' size over the prior's."""

    problem: Problem
    values: Floats
    optics: list[Optics]
    posterior: Posterior
    usual_variance: Floats
    left_out: list[Mask]
    scale: float
    iterations: int

    @cached_property
    def jumps(self) -> list[Floats]:
        """For each beam's readings: by how much the measured phase jumps just before, in 2π; mostly zero."""
        found = []
        for read, layout in zip(self.problem.readings, self.problem.layouts, strict=True):
            slips, sigma = (
                self.posterior.mean[layout.slip_terms],
                self.usual_variance[layout.slip_terms] ** 0.5,
            )
            found.append(np.zeros(len(read.node)))
            found[-1][read.phases] = np.where(
                np.abs(slips) > np.maximum(FAULTY_SIGMAS * sigma, _JUMP), slips, 0
            )
        return found


def solve(problem: Problem) -> Fit:
    variances = Variances(problem.unknowns, problem.readings, problem.layouts, problem.nominal)
    noise = np.concatenate([layout.noise_terms for layout in problem.layouts])
    values = np.zeros(len(problem.unknowns.rms))
    # A declared correction may be stable only together with the errors that it corrects.
    optics = list(problem.nominal)
    blur = _first_blur(problem, variances)
    faulty: Mask | None = None
    for iteration in range(1, MAX_ITERATIONS + 1):
        variance = variances.total
        variance[noise] += blur
        if faulty is not None:
            variance[noise[faulty]] = IGNORED
        posterior = Posterior(problem.walks(optics), variance)
        step = posterior.mean[: len(values)] - values
        values, optics, moved, whole = _advance(problem, posterior, values, optics, step)
        blurred = bool((blur > 0.1 * variances.usual[noise]).mean() > 0.5)
        if whole:
            blur = blur / 10 if blurred else 0 * blur
        if moved < _TOLERANCE and whole and not blurred and iteration > _FIRST_FAULTS + 2:
            if faulty is not None:
                ends = np.cumsum([len(read.node) for read in problem.readings])[:-1]
                left_out, usual = np.split(faulty, ends), variances.usual
                return Fit(problem, values, optics, posterior, usual, left_out, variances.scale, iteration)
            faulty = np.abs(variances.surprises(posterior)[1]) > FAULTY_SIGMAS
        elif faulty is None and whole and not blurred and iteration < _LAST_LEARNING:
            variances.learn_sizes(posterior)
            variances.learn_outliers(posterior, structural=iteration > _FIRST_FAULTS)
    raise FitError(f"the fit didn't converge in {MAX_ITERATIONS} iterations; is the model the right one?")


def _first_blur(problem: Problem, variances: Variances) -> Floats:
    """Extra noise for the first steps, so that the fit doesn't chase what the linearisation gets wrong.

    Readings that are plainly faulty start as outliers.
    """
    blurs = []
    for read, layout, nominal in zip(problem.readings, problem.layouts, problem.nominal, strict=True):
        blur, residual = np.zeros(len(read.node)), read.residual(nominal)
        residual[read.phases] = read.stray[read.phases]
        for quantity in np.unique(read.quantity):
            rows = read.quantity == quantity
            size = robust_rms(residual[rows])
            blur[rows] = size**2
            variances.excess[layout.noise_terms[rows]] = np.where(
                np.abs(residual[rows]) > 4 * size, 100 * residual[rows] ** 2, 0
            ).clip(max=IGNORED)
        blurs.append(blur)
    return np.concatenate(blurs)


def _advance(
    problem: Problem, posterior: Posterior, values: Floats, optics: list[Optics], step: Floats
) -> tuple[Floats, list[Optics], float, bool]:
    """As much of the step as the linearisation holds for: the new values and optics, the whole step's
    size in sigmas, and whether all of it was taken."""
    weights = [posterior.variance[layout.noise_terms] ** -0.5 for layout in problem.layouts]

    def in_sigmas(residuals: Sequence[Floats]) -> Floats:
        return np.concatenate([one * weight for one, weight in zip(residuals, weights, strict=True)])

    def misfit(beams: Sequence[Optics]) -> Floats:
        return in_sigmas([read.residual(one) for read, one in zip(problem.readings, beams, strict=True)])

    def predicted(change: Floats) -> Floats:
        beams = zip(posterior.walks, problem.settings, problem.unknowns.effects, optics, strict=True)
        return in_sigmas([w.response.change(k1l + e @ (values + change) - at.k1l) for w, k1l, e, at in beams])

    before, size = misfit(optics), float(np.sqrt(np.mean(predicted(step) ** 2)))
    for fraction in 0.5 ** np.arange(20):
        if trial := problem.optics(values + fraction * step):
            expected = predicted(fraction * step)
            wrong = np.linalg.norm(before - misfit(trial) - expected)
            if wrong < max(0.5 * np.linalg.norm(expected), 0.3 * np.sqrt(len(before))):
                return values + fraction * step, trial, size, fraction == 1
    raise FitError("the fit didn't converge: it found no stable machine near the model; is it the right one?")
