import numpy as np
import pytest

from betatron.papers.tune_networks import second_order
from betatron.papers.tune_networks.options import RefiningOptions
from betatron.papers.tune_networks.recordings import unlabelled_windows
from betatron.papers.tune_networks.simgan import training as simgan

OPTIONS = RefiningOptions(refiners=2, start_steps=10, steps=5, samples=100)


@pytest.fixture(scope="module")
def real(fills):
    return unlabelled_windows([fills.folder / "fill0.npy"], OPTIONS, 1000, np.random.default_rng(0))[0]


@pytest.fixture(scope="module")
def start(real):
    return simgan.train_start(real, OPTIONS, seed=0)


def test_equation_6_charges_a_dip_eta_times_a_spike():
    change = np.array([[0.1, -0.2, 0.0], [0.3, 0.0, 0.0]], np.float32)
    assert simgan.regularisation(change, 5.0).numpy() == pytest.approx((0.1 + 5 * 0.2 + 0.3) / 2)


def test_equations_4_and_5_are_cross_entropies():
    logits = np.log(np.array([[[0.8, 0.2]]], np.float32))
    assert simgan.surprise(logits, simgan.REAL).numpy() == pytest.approx(-np.log(1 - 0.2))
    assert simgan.surprise(logits, simgan.REFINED).numpy() == pytest.approx(-np.log(0.2))


def test_lambda_falls_to_the_drawn_value():
    lambdas, adversarial = simgan.lambda_schedule(100, 2e-4)
    assert adversarial.sum() == 100
    assert lambdas[~adversarial] == pytest.approx(simgan.FIRST_LAMBDA)
    assert lambdas[-40:] == pytest.approx(2e-4)


def test_both_networks_learn(start):
    first, copying, _ = start[1]
    assert copying[2] < first[2] / 2
    assert copying[3] < 0.7 * 2 * np.log(2)  # A coin toss scores 2 ln 2.


def test_a_refiner_does_not_depend_on_what_the_worker_did_before(real, start):
    first, other, again = (simgan.train_refiner(real, start[0], OPTIONS, seed) for seed in (1, 2, 1))
    np.testing.assert_array_equal(first[1].windows, again[1].windows)
    assert first[0].weight != other[0].weight
    assert all(1e-4 <= each[0].weight <= 10**-3.5 for each in (first, other))
    assert np.abs(first[0].probes - other[0].probes).max() > 1e-3
    assert simgan.shared_simgan()._run.experimental_get_tracing_count() == 1


def test_a_refiner_that_loses_the_peak_goes_back_to_its_last_sound_weights(real, start, monkeypatch):
    gan, verdicts, weights = simgan.shared_simgan(), iter([(0.0, 0.0), (0.0, 0.5)]), []
    monkeypatch.setattr(simgan, "STEPS_A_CALL", 1)
    monkeypatch.setattr(simgan, "screen", lambda _: weights.append(gan.weights[0]) or next(verdicts))
    gan.restart(start[0], symmetric=True)
    gan.train(real, (np.full(2, 1e-4), np.ones(2)), OPTIONS, np.random.default_rng(0), lambda *_: None, True)
    assert (weights[0] != weights[1]).any()
    np.testing.assert_array_equal(gan.weights[0], weights[0])


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_symmetric_refiner_stays_so_in_training(real, symmetric):
    gan, rng = simgan.shared_simgan(), np.random.default_rng(0)
    options = OPTIONS.model_copy(update={"symmetric": symmetric})
    gan.restart(rng, symmetric=True)
    gan.train(real, (np.full(10, 1e-4), np.ones(10)), options, rng, lambda *_: None, guarded=False)
    windows = second_order.simulate(4, rng).levels
    assert (np.abs(gan.refine(windows[:, ::-1])[:, ::-1] - gan.refine(windows)).max() < 1e-3) == symmetric
