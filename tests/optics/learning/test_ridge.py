import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Ridge

from betatron.optics.learning.ridge import BaggedRidge
from betatron.papers.magnet_regression.scores import INNER_PAIR, OUTER_PAIR, magnet_groups, score


def problem(seed, samples, inputs):
    rng = np.random.default_rng(seed)
    x = rng.normal(3, 1, (samples, inputs))
    return x, x @ rng.normal(size=(inputs, 3)) + rng.normal(5, 4, (samples, 3))


@given(st.integers(0, 1000), st.integers(2, 200), st.integers(1, 30), st.floats(1e-3, 100))
def test_one_estimator_is_scikit_learns_ridge(seed, samples, inputs, alpha):
    x, y = problem(seed, samples, inputs)
    ours, theirs = BaggedRidge(alpha, n_estimators=1).fit(x, y), Ridge(alpha).fit(x, y)
    assert ours.predict(x + 1) == pytest.approx(theirs.predict(x + 1), abs=1e-5)
    assert ours.covariance_ == pytest.approx(np.atleast_2d(np.cov(x.T, ddof=0)), abs=1e-9)


def test_bagging_scores_as_scikit_learns_does():
    x, y = problem(0, 6000, 100)
    order = np.argsort(y[:1000, 0])  # Sorted rows must not end up in one block.
    training, test = (x[order], y[order]), (x[1000:], y[1000:])
    ours = clone(BaggedRidge()).fit(*training)
    theirs = BaggingRegressor(Ridge(1e-3), max_samples=0.8, random_state=0).fit(*training)
    assert ours.score(*test) == pytest.approx(theirs.score(*test), abs=0.005)
    assert not np.allclose(ours.coef_, BaggedRidge(random_state=1).fit(*training).coef_)


def test_scores_of_a_shrunk_prediction():
    true = np.random.default_rng(0).normal(0, 2, (20_000, 2))
    found = score("", true, 0.7 * true)
    assert (found.bias, found.r2) == pytest.approx((0.3, 0.91))
    assert found.mae == pytest.approx(0.6 * (2 / np.pi) ** 0.5, rel=0.02)


def test_triplet_pairs_are_of_one_side():
    names = ["MQXA.1R1", "MQXB.A2R1", "MQXB.B2R1", "MQXA.3R1", "MQXA.3L5", "MQXA.1L5"]
    groups = magnet_groups(pd.DataFrame({"NAME": names, "FAMILY": "MQX"}))
    assert groups[OUTER_PAIR].tolist() == [[0, 3], [5, 4]] and groups[INNER_PAIR].tolist() == [[1, 2]]
