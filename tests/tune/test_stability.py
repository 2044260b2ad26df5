import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betatron.tune.stability import Stability, switched_off

FRAME = 0.16
HARMONIC = 50 / 11245.55


def test_it_is_equation_7():
    tunes = 0.28 + 1e-3 * np.random.default_rng(0).normal(size=50)
    alpha, measures, expected = 1 - np.exp(-FRAME / np.array([2, 10])), np.zeros(2), []
    for change in np.diff(tunes, prepend=tunes[0]):
        measures = measures * (1 - alpha) + change * alpha
        expected.append(measures)
    np.testing.assert_allclose(Stability(FRAME).update(tunes), expected, atol=1e-15)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_jump_of_one_harmonic_trips_the_feedback_only_in_window_units(sign):
    tunes = np.array([0.28, 0.28 + sign * HARMONIC])
    assert not switched_off(Stability(FRAME).update(tunes)).any()
    assert switched_off(Stability(FRAME, unit=100 / 2048).update(tunes)).tolist() == [False, True]


def test_a_frame_without_a_tune_hides_no_jump():
    measures = Stability(FRAME).update(np.array([np.nan, 0.28, np.nan, 0.29]))
    assert not measures[:3].any()
    assert measures[3, 0] == pytest.approx(0.01 * (1 - np.exp(-FRAME / 2)))


@given(st.lists(st.floats(0, 0.5) | st.just(np.nan), max_size=30), st.lists(st.integers(0, 30), max_size=4))
def test_pieces_give_what_the_whole_gives(tunes, cuts):
    stream = Stability(FRAME)
    pieces = [stream.update(piece) for piece in np.split(np.array(tunes), sorted(cuts))]
    np.testing.assert_allclose(np.concatenate(pieces), Stability(FRAME).update(np.array(tunes)), atol=1e-12)
