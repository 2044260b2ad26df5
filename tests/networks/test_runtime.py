import numpy as np
import pytest

from betatron.errors import InputError
from betatron.networks import Layer, Network


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    convolution = Layer(rng.normal(size=(3, 1, 4)).astype("f4"), np.ones(4, "f4"), "relu", stride=2)
    return Network((convolution, Layer(rng.normal(size=(20, 2)).astype("f4"), np.zeros(2, "f4"), "tanh")))


def test_a_saved_network_gives_the_same_answers(network, tmp_path):
    inputs = np.random.default_rng(1).normal(size=(700, 10))
    network.save(tmp_path / "network.npz")
    np.testing.assert_array_equal(Network.load(tmp_path / "network.npz")(inputs), network(inputs))
    assert network(inputs[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 99}, "newer betatron"),
        ({"activations": ["relu", "exec"]}, "unknown activation 'exec'"),
        ({"kernel0": np.array([{}], object)}, "can't be read as a betatron network"),
    ],
)
def test_a_file_that_is_not_ours_is_refused(network, tmp_path, change, cause):
    path = tmp_path / "network.npz"
    network.save(path)
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(InputError, match=cause):
        Network.load(path)


def test_a_cut_file_is_refused(network, tmp_path):
    path = tmp_path / "network.npz"
    network.save(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=r"network\.npz"):
        Network.load(path)
