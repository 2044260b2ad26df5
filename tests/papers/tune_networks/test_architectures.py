import numpy as np
import pytest

from betatron.networks import Network
from betatron.networks.training import export, initialise, keras
from betatron.papers.tune_networks.architectures import discriminator, refiner, tune_network

TABLES_1_AND_2 = [23_221, 62_441, 188_351, 2753, 18_113, 18_905, 29_561, 40_025]


@pytest.mark.parametrize(("number", "parameters"), list(enumerate(TABLES_1_AND_2)))
def test_each_network_is_the_papers_and_runs_the_same_without_keras(number, parameters, tmp_path):
    model, rng = tune_network(f"ml{number}"), np.random.default_rng(number)
    initialise(model, rng)
    for bias in model.weights[1::2]:
        bias.assign(rng.normal(0, 0.1, bias.shape))
    export(model).save(tmp_path / "network.npz")
    network, windows = Network.load(tmp_path / "network.npz"), rng.random((300, 100), np.float32)
    assert model.count_params() == network.parameters == parameters
    expected = model(windows).numpy()
    assert expected.std() > 1e-3
    np.testing.assert_allclose(network(windows), expected, atol=1e-5)


def test_the_simgan_networks_are_those_of_section_5_2():
    assert refiner().count_params() == (3 * 64 + 64) + 8 * (3 * 64 * 64 + 64) + (64 + 1)
    assert refiner().output_shape == (None, 100)
    layers = (3 * 96 + 96, 3 * 96 * 64 + 64, 3 * 64 * 32 + 32, 32 * 16 + 16, 16 * 2 + 2)
    assert discriminator().count_params() == sum(layers)


def test_a_layer_that_the_runtime_lacks_is_not_exported_wrongly():
    with pytest.raises(ValueError, match="no layer like"):
        export(keras.Sequential([keras.Input((8, 1)), keras.layers.Conv1D(2, 3)]))
