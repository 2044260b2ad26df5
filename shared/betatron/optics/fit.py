"""The most probable magnet errors given the measured phases: Gauss-Newton with a Student-t likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from betatron.errors import BetatronError, InputError
from betatron.optics.families import Magnets
from betatron.optics.measurement import Measurement, robust_rms, wrap
from betatron.optics.response import phase_response, tune_response
from betatron.optics.ring import Floats, Ring
from betatron.optics.twiss import Optics, twiss

DEGREES_OF_FREEDOM = 4
# In 2π. Error bars from a few kicks can be zero, or far smaller than the truth.
NOISE_FLOOR = 1e-3
MAX_ITERATIONS = 80
MIN_PAIRS = 10


@dataclass(frozen=True)
class Pairs:
    """The measured advances of one plane of one beam, between nodes of its ring."""

    beam: int
    plane: int
    start: NDArray[np.intp]
    end: NDArray[np.intp]
    measured: Floats
    sigma: Floats

    def advance(self, optics: Optics) -> Floats:
        phase = optics.phase[self.plane]
        return phase[self.end] - phase[self.start] + (self.end <= self.start) * optics.tunes[self.plane]

    def residual(self, optics: Optics) -> Floats:
        return wrap(self.measured - self.advance(optics))

    def response(self, ring: Ring, optics: Optics) -> Floats:
        """d(advance) / d(relative error) for the ring's magnets."""
        at_bpms = phase_response(ring, optics, self.plane, ring.bpms, ring.magnets)
        change = (
            at_bpms[np.searchsorted(ring.bpms, self.end)] - at_bpms[np.searchsorted(ring.bpms, self.start)]
        )
        change[self.end <= self.start] += tune_response(ring, optics, self.plane, ring.magnets)
        return change * ring.k1l[ring.magnets]


@dataclass(frozen=True)
class Fit:
    """Relative gradient errors with their covariance, and each beam's optics with those errors."""

    errors: Floats
    covariance: Floats
    optics: list[Optics]
    iterations: int


def match_pairs(beam: int, ring: Ring, measurement: Measurement) -> list[Pairs]:
    """Both planes of a measurement, placed on its ring."""
    bpm_node = {ring.names[node]: node for node in ring.bpms}
    planes = []
    for plane, table in enumerate(measurement.phases):
        start, end = (table[column].str.upper().map(bpm_node) for column in ("NAME", "NAME2"))
        known = start.notna() & end.notna()
        if known.sum() < max(MIN_PAIRS, len(table) / 2):
            raise InputError(
                f"{measurement.folder}: only {known.sum()} of its {len(table)} BPM pairs are in the model; "
                "is it the model of this beam?"
            )
        measured, error = table.loc[known, ["PHASE", "ERROR"]].to_numpy(float).T
        nodes = start[known].to_numpy(np.intp), end[known].to_numpy(np.intp)
        planes.append(Pairs(beam, plane, *nodes, measured, np.hypot(error, NOISE_FLOOR)))
    return planes


def fit_errors(rings: Sequence[Ring], magnets: Magnets, data: Sequence[Pairs]) -> Fit:
    precision = np.linalg.inv(magnets.covariance())
    sigma = np.concatenate([pairs.sigma for pairs in data])

    def evaluate(errors: Floats) -> tuple[list[Optics], Floats] | None:
        optics = [twiss(ring, magnets.strengths(beam, ring, errors)) for beam, ring in enumerate(rings)]
        stable = [beam for beam in optics if beam is not None]
        if len(stable) < len(rings):
            return None
        return stable, np.concatenate([pairs.residual(stable[pairs.beam]) for pairs in data])

    def cost(errors: Floats, pulls: Floats) -> float:
        misfit = (DEGREES_OF_FREEDOM + 1) * np.log1p(pulls**2 / DEGREES_OF_FREEDOM).sum()
        return float(misfit + errors @ precision @ errors)

    errors = np.zeros(len(magnets.names))
    state = evaluate(errors)
    assert state is not None
    optics, residual = state
    # Start with wide error bars, so that large real beating isn't taken for outliers.
    widening = max(1.0, robust_rms(residual / sigma))
    for iteration in range(1, MAX_ITERATIONS + 1):
        scale = sigma * widening
        weight = np.sqrt((DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + (residual / scale) ** 2)) / scale
        hessian, gradient = precision.copy(), -precision @ errors
        offset = 0
        for pairs in data:
            rows, columns = slice(offset, offset + len(pairs.sigma)), magnets.columns[pairs.beam]
            jacobian = pairs.response(rings[pairs.beam], optics[pairs.beam]) * weight[rows, None]
            hessian[np.ix_(columns, columns)] += jacobian.T @ jacobian
            gradient[columns] += jacobian.T @ (weight * residual)[rows]
            offset = rows.stop
        factor = cho_factor(hessian)
        step = cho_solve(factor, gradient)
        if widening == 1 and step @ gradient < 0.5:
            return Fit(errors, cho_solve(factor, np.eye(len(errors))), optics, iteration)
        before = cost(errors, residual / scale)
        for fraction in 0.5 ** np.arange(12):
            trial = errors + fraction * step
            state = evaluate(trial)
            if state is not None and cost(trial, state[1] / scale) < before:
                errors, (optics, residual) = trial, state
                break
        widening = max(1.0, widening / 2)
    raise BetatronError(
        f"the fit didn't converge in {MAX_ITERATIONS} iterations; is the model the right one?"
    )
