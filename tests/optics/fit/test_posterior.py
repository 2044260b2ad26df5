"""The Kalman smoother gives what dense linear algebra does."""

import numpy as np
from scipy import sparse

from betatron.optics.circuits import named_wiring
from betatron.optics.families import Magnets
from betatron.optics.fit.linear import Posterior
from betatron.optics.fit.readings import place_measurement
from betatron.optics.fit.solve import Problem
from betatron.optics.fit.variances import Variances
from betatron.optics.twiss import nominal_optics
from tests.support.optics import measure, optics_with, random_errors


def test_smoother_equals_the_dense_posterior(rings, rng):
    true = optics_with(rings, random_errors(rings, rng))
    readings = [
        place_measurement(ring, nominal_optics(ring), measure(ring, optics, rng))
        for ring, optics in zip(rings, true, strict=True)
    ]
    problem = Problem(rings, readings, Magnets.of(rings), named_wiring(rings), [ring.k1l for ring in rings])
    variance = Variances(problem.unknowns, readings, problem.layouts, problem.nominal).total
    posterior, count = Posterior(problem.walks(problem.nominal), variance), len(problem.unknowns.rms)

    blocks = []
    for walk, read, effects in zip(posterior.walks, readings, problem.unknowns.effects, strict=True):
        block, rows = np.zeros((len(read.node), len(variance))), np.arange(len(read.node))
        block[:, :count] = walk.response.matrix(np.arange(effects.shape[0])) @ effects
        block[rows, walk.layout.noise_terms] = 1
        same_plane = read.quantity[:, None] == read.quantity[read.phases]
        block[:, walk.layout.slip_terms] = same_plane & (rows[:, None] >= read.phases)
        blocks.append(block)
    response = np.vstack(blocks)
    data = np.concatenate([read.residual(at) for read, at in zip(readings, problem.nominal, strict=True)])
    solved = np.linalg.solve(response * variance @ response.T, response)

    rms = np.sqrt(variance)
    np.testing.assert_allclose(rms * posterior.score, rms * (data @ solved), atol=1e-4)
    np.testing.assert_allclose(
        variance * posterior.information, variance * (response * solved).sum(0), atol=1e-5
    )
    covariance = np.diag(variance) - np.outer(variance, variance) * (response.T @ solved)
    weights = np.vstack([problem.unknowns.relative.toarray(), rng.normal(size=(3, count)) / rms[:count]])
    expected = np.sqrt(np.diag(weights @ covariance[:count, :count] @ weights.T))
    np.testing.assert_allclose(posterior.sigma(sparse.csr_array(weights)), expected, rtol=1e-4)
