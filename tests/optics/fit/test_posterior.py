"""The Kalman smoother gives what dense linear algebra does."""

import numpy as np
import pytest
from scipy import sparse

from betatron.optics.fit.linearised.posterior import Posterior
from betatron.optics.fit.solve import Equations
from betatron.optics.fit.unknowns import BPMS
from betatron.optics.fit.variances import Variances
from betatron.optics.magnet_errors import measured_machine
from betatron.optics.options import MagnetOptions
from tests.support.optics import measure, optics_with, random_errors


@pytest.mark.parametrize("measured_beams", [(0, 1), (0, 0, 1, 0)])
def test_smoother_equals_the_dense_posterior(rings, rng, measured_beams):
    true = optics_with(rings, random_errors(rings, rng))
    measured = [measure(rings[beam], true[beam], rng) for beam in measured_beams]
    measured[1] = measured[1].without(rings[0].bpm_names[5:8])
    problem, _ = measured_machine([rings[beam] for beam in measured_beams], measured, MagnetOptions[str]())
    equations, beams = Equations(problem), problem.beams
    readings = [beam.readings for beam in beams]
    nominal = [beam.nominal for beam in beams]
    unknowns, variance = equations.unknowns, Variances(equations.unknowns, beams, equations.layouts).total
    posterior, count = Posterior(equations.walks(nominal), variance), len(unknowns.rms)

    blocks = []
    for walk, read, effects in zip(posterior.walks, readings, unknowns.effects, strict=True):
        block, rows = np.zeros((len(read.node), len(variance))), np.arange(len(read.node))
        block[:, :count] = np.transpose([walk.response.change(one) for one in effects.toarray().T])
        block[rows, walk.layout.noise_terms] = 1
        same_plane = np.isin(rows, read.phases)[:, None] & (read.plane[:, None] == read.plane[read.phases])
        block[:, walk.layout.slip_terms] = same_plane & (rows[:, None] >= read.phases)
        # The readings have the negative of a BPM's term.
        block[read.phases[: len(walk.layout.bpm_terms)], walk.layout.bpm_terms] = -1
        blocks.append(block)
    response = np.vstack(blocks)
    data = equations.residual(nominal)
    solved = np.linalg.solve(response * variance @ response.T, response)

    rms = np.sqrt(variance)
    np.testing.assert_allclose(rms * posterior.score, rms * (data @ solved), atol=1e-4)
    np.testing.assert_allclose(
        variance * posterior.information, variance * (response * solved).sum(0), atol=1e-5
    )
    covariance = np.diag(variance) - np.outer(variance, variance) * (response.T @ solved)
    mixed = rng.normal(size=(3, count)) / rms[:count] * ~np.isin(unknowns.group, BPMS)
    weights = np.vstack([unknowns.relative.toarray(), mixed])
    expected = np.sqrt(np.diag(weights @ covariance[:count, :count] @ weights.T))
    np.testing.assert_allclose(posterior.sigma(sparse.csr_array(weights)), expected, rtol=1e-4)
