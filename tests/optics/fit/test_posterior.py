"""The Kalman smoother gives what dense linear algebra does."""

import numpy as np
from scipy import sparse

from betatron.optics.fit.posterior import Posterior
from betatron.optics.fit.solve import Equations
from betatron.optics.fit.variances import Variances
from betatron.optics.lattice.lhc import named_circuits
from betatron.optics.lattice.magnets import Magnets
from betatron.optics.observations.measured_machine import MeasuredBeam, MeasuredMachine
from betatron.optics.observations.measurement import place_measurement
from tests.support.optics import measure, optics_with, random_errors


def test_smoother_equals_the_dense_posterior(rings, rng):
    true = optics_with(rings, random_errors(rings, rng))
    measured = [measure(ring, optics, rng) for ring, optics in zip(rings, true, strict=True)]
    readings = list(map(place_measurement, rings, measured))
    beams = list(map(MeasuredBeam, (1, 2), rings, measured, readings, [ring.k1l for ring in rings]))
    equations = Equations(MeasuredMachine(beams, Magnets.of(rings), named_circuits(rings)))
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
    weights = np.vstack([unknowns.relative.toarray(), rng.normal(size=(3, count)) / rms[:count]])
    expected = np.sqrt(np.diag(weights @ covariance[:count, :count] @ weights.T))
    np.testing.assert_allclose(posterior.sigma(sparse.csr_array(weights)), expected, rtol=1e-4)
