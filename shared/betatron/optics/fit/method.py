"""The fit from start to finish."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from betatron.arrays import Floats
from betatron.optics.fit.findings import diagnosis
from betatron.optics.fit.findings.checks import check_fit
from betatron.optics.fit.findings.coupling import found_coupling
from betatron.optics.fit.findings.doubts import doubts, unexplained_beating
from betatron.optics.fit.findings.verdicts import BetaStar
from betatron.optics.fit.findings.waists import beta_stars
from betatron.optics.fit.found_errors import Estimate
from betatron.optics.fit.lookalikes.exciter_lenses import (
    lens_beating,
    lens_warnings,
    suspects_at_exciters,
    without_lenses,
)
from betatron.optics.fit.lookalikes.feed_down import feed_down_warnings, with_feed_down_if_likelier
from betatron.optics.fit.lookalikes.hidden_coupling import refuse_hidden_coupling
from betatron.optics.fit.lookalikes.other_optics import around_other_optics, region_warnings, widen_in_regions
from betatron.optics.fit.solve import Fit, FitError, solve
from betatron.optics.linear.twiss import Optics, twiss
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.momentum import chromatic_gradients
from betatron.optics.observations.observable import PLANES
from betatron.optics.observations.readings import cross_validate


# NumPy and SciPy each have a BLAS, whose idle threads spin while the other works.
@threadpool_limits.wrap(1, "blas")
def estimate_by_fit(problem: MeasuredMachine) -> tuple[MeasuredMachine, Estimate]:
    """The problem comes back with any region marked that its model doesn't describe."""
    fit = best_fit(problem)
    return fit.equations.problem, estimate_of(fit)


def best_fit(problem: MeasuredMachine) -> Fit:
    return around_other_optics(problem, lambda one: with_feed_down_if_likelier(solve(one)))


def estimate_of(fit: Fit) -> Estimate:
    problem = fit.equations.problem
    blind = diagnosis.blind_residuals(fit)
    held_out = cross_validate([beam.readings for beam in problem.beams], blind.__getitem__)
    check_fit(fit, held_out)
    refuse_hidden_coupling(fit)
    rank, suspects, doubt = diagnosis.suspects(fit)
    errors = pd.DataFrame(diagnosis.magnet_errors(fit, doubt))
    optics, optics_sigma = [_on_momentum(fit, beam) for beam in problem.beams], diagnosis.optics_sigma(fit)
    diagnosis.widen_by_doubt(fit, doubt, optics_sigma)
    stars = [
        star for beam, at in zip(problem.beams, optics, strict=True) for star in beta_stars(beam, at, fit)
    ]
    _widen_at_ips(problem, optics, optics_sigma, stars)
    unexplained = unexplained_beating(fit, optics_sigma)
    for sigma, beating in zip(optics_sigma, unexplained, strict=True):
        # At even odds of being real.
        sigma[:2] = np.hypot(sigma[:2], beating[:, None] / np.sqrt(2))
    if to_correct := without_lenses(fit, optics):
        for sigma, fitted, plain in zip(optics_sigma, optics, to_correct, strict=True):
            sigma[:2] = np.hypot(sigma[:2], lens_beating(fitted, plain))
    widen_in_regions(problem, optics_sigma)
    return Estimate(
        "fit",
        errors.assign(RANK=rank),
        optics,
        held_out,
        optics_sigma=optics_sigma,
        combinations=diagnosis.combinations(fit),
        suspects=suspects,
        rejected=diagnosis.rejections(fit),
        warnings=[
            *region_warnings(problem),
            *doubts(fit, unexplained),
            *feed_down_warnings(fit),
            *lens_warnings(fit, optics, to_correct or optics),
            *suspects_at_exciters(fit, suspects),
        ],
        coupling=found_coupling(fit, blind),
        to_correct=to_correct,
        changes=[diagnosis.likely_changes(fit, one)[1] for one in fit.equations.unknowns.changes],
        iterations=fit.iterations,
        scale=fit.scale,
        beta_stars=stars,
        off_momentum={
            beam.place: (float(offset), at)
            for beam, offset, at in zip(problem.beams, fit.momentum_offsets, fit.optics, strict=True)
            if offset
        },
    )


def _on_momentum(fit: Fit, beam: MeasuredBeam) -> Optics:
    offset, effects = fit.momentum_offsets[beam.place - 1], fit.equations.unknowns.effects_on_momentum
    strengths = beam.stacked_setting + effects(beam.place - 1) @ fit.values
    strengths[: len(beam.setting)] -= beam.momentum_offset * chromatic_gradients(beam.ring)
    if optics := twiss(beam.ring, strengths):
        return optics
    raise FitError(
        f"{beam.measurement.folder}: was measured off momentum, at Δp/p = {offset:.1e}, and with the model's "
        "chromaticity the machine is unstable on momentum"
    )


def _widen_at_ips(
    problem: MeasuredMachine, optics: list[Optics], optics_sigma: list[Floats], stars: list[BetaStar]
) -> None:
    """Make the error bar of beta at each IP its rms distance from the fitted model's value."""
    for star in stars:
        at = PLANES.index(star.plane), problem.rings[star.beam - 1].node_of[star.name]
        fitted = optics[star.beam - 1].beta[at]
        optics_sigma[star.beam - 1][at] = np.hypot(star.beta - fitted, star.sigma or 0) / fitted
