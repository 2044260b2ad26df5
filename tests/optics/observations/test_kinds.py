"""What every kind of reading has to fulfil."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from betatron.optics.linear.motion import Drive
from betatron.optics.linear.twiss import twiss
from betatron.optics.observations.kinds import KINDS
from betatron.optics.observations.readings import Readings

EACH = [one for kind in KINDS for one in kind.each_plane()]


@pytest.mark.parametrize("driven", [False, True], ids=["free", "driven"])
@pytest.mark.parametrize(
    ("kind", "coupled"),
    [(kind, coupled) for kind in EACH for coupled in (False, True) if coupled or not kind.shows_coupling],
    ids=lambda value: getattr(value, "label", None),
)
def test_response_is_the_derivative(ring, machine, kind, coupled, driven, rng):
    nodes, strengths = np.arange(len(ring.s)), machine.strengths
    if coupled:
        strengths = strengths.rolled(rng.normal(0, 1e-3, len(nodes)))
    if driven:
        kind = replace(kind, drive=Drive(len(nodes) // 3, 0.265))
    readings, step = Readings.of(kind, nodes), rng.normal(0, 1e-8, len(strengths.stacked))
    up, down = (readings.predict(twiss(ring, strengths.stacked + sign * step)) for sign in (1, -1))
    response, expected = readings.response(ring, twiss(ring, strengths)), (up - down) / 2
    np.testing.assert_allclose(response.change(step), expected, atol=1e-5 * np.abs(expected).max())
    matrix = response.matrix(sparse.eye_array(len(step), format="csr"))
    np.testing.assert_allclose(matrix @ step, response.change(step), atol=1e-15)
    weights = rng.normal(size=len(nodes))
    np.testing.assert_allclose(response.gradient(weights), weights @ matrix, atol=1e-7)
