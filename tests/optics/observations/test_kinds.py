"""What every kind of reading has to fulfil."""

import numpy as np
import pytest
from scipy import sparse

from betatron.optics.linear.twiss import twiss
from betatron.optics.observations.kinds import KINDS
from betatron.optics.observations.readings import Readings


@pytest.mark.parametrize(
    "kind", [one for kind in KINDS for one in kind.each_plane()], ids=lambda one: one.label
)
def test_response_is_the_derivative(ring, machine, kind, rng):
    nodes, step = np.arange(len(ring.s)), rng.normal(0, 1e-8, len(ring.s))
    readings = Readings.of(kind, nodes)
    up, down = (readings.predict(twiss(ring, machine.k1l + sign * step)) for sign in (1, -1))
    response, expected = readings.response(ring, machine), (up - down) / 2
    np.testing.assert_allclose(response.change(step), expected, atol=1e-5 * np.abs(expected).max())
    matrix = response.matrix(sparse.eye_array(len(nodes), format="csr"))
    np.testing.assert_allclose(matrix @ step, response.change(step), atol=1e-15)
