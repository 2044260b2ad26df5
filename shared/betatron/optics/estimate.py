"""The two ways to estimate a machine's errors: the posterior fit, and a trained regression."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from betatron.errors import InputError
from betatron.optics.fit import diagnosis
from betatron.optics.fit.checks import check_fit, unexplained_regions
from betatron.optics.fit.readings import FOLDS
from betatron.optics.fit.solve import Problem, solve
from betatron.optics.measurement import PLANES, Measurement
from betatron.optics.ring import Floats
from betatron.optics.summary import Rejection, Suspect
from betatron.optics.twiss import Optics, twiss


@dataclass(frozen=True)
class Estimate:
    """What a method found. Only the fit gives the attributes that have defaults.

    Attributes:
        errors: for each magnet: ERROR, SIGMA, PRIOR, RESOLVED and RANK.
        held_out: for each beam and plane, the cross-validated residual of each advance, in 2π.
        optics_sigma: for each beam, (3, nodes): error bars of βx and βy (relative) and the dispersion (m).
    """

    method: str
    errors: pd.DataFrame
    optics: list[Optics]
    held_out: list[list[Floats]]
    optics_sigma: list[Floats] | None = None
    combinations: pd.DataFrame | None = None
    suspects: list[Suspect] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    iterations: int | None = None
    scale: float | None = None


def by_fit(problem: Problem, measurements: Sequence[Measurement]) -> Estimate:
    fit = solve(problem)
    held_out = diagnosis.held_out_residuals(fit)
    check_fit(fit, held_out, measurements)
    rank, suspects = diagnosis.suspects(fit)
    errors = diagnosis.estimates(fit, sparse.eye_array(len(rank), format="csr")).assign(RANK=rank)
    return Estimate(
        "fit",
        errors,
        fit.optics,
        held_out,
        optics_sigma=diagnosis.optics_sigma(fit),
        combinations=diagnosis.combinations(fit),
        suspects=suspects,
        rejected=diagnosis.rejections(fit),
        warnings=[
            f"Beam {beam + 1} {letter}: no magnet errors explain the phases from {region}."
            for beam in range(len(measurements))
            for plane, letter in enumerate(PLANES)
            for region in unexplained_regions(fit, beam, plane)
        ],
        iterations=fit.iterations,
        scale=fit.scale,
    )


def by_regression(problem: Problem, measurements: Sequence[Measurement], model: Path, fill: str) -> Estimate:
    from betatron.optics.learning.predict import Prediction, predict_errors

    rings, readings = list(problem.rings), problem.readings

    def predict(shown: list[Measurement]) -> tuple[Prediction, list[Optics]]:
        found = predict_errors(model, rings, shown, fill=fill)
        stable = [optics for optics in map(twiss, rings, found.k1l) if optics]
        if len(stable) < len(rings):
            raise InputError(f"{model}: the errors that it predicts make the ring unstable; use the fit")
        return found, stable

    found, optics = predict(list(measurements))
    held_out = [[np.zeros(len(read.arrivals(plane))) for plane in range(2)] for read in readings]
    for fold in range(FOLDS):
        hidden = [
            ring.names[read.node[read.fold == fold]] for ring, read in zip(rings, readings, strict=True)
        ]
        blind = predict([one.without(names) for one, names in zip(measurements, hidden, strict=True)])[1]
        for read, planes, at in zip(readings, held_out, blind, strict=True):
            read.record_fold(fold, read.residual(at), planes)
    errors, sigma, prior = found.errors, found.sigma, problem.magnets.prior_rms
    resolved = (1 - (sigma / prior) ** 2).clip(0, 1)
    rank = 1 + np.argsort(np.argsort(-np.abs(errors) / prior))
    table = pd.DataFrame(
        {"ERROR": errors, "SIGMA": sigma, "PRIOR": prior, "RESOLVED": resolved, "RANK": rank}
    )
    return Estimate("ridge", table, optics, held_out)
