"""The paper's networks: ML#0 to ML#7 (Tables 1 and 2), and SimGAN's refiner and discriminator."""

from betatron.networks.training import keras
from betatron.tune.learning.windows import BINS

# Units of each hidden layer.
DENSE = {"ml0": (150, 50, 10), "ml1": (300, 100, 20), "ml2": (500, 250, 50)}
# (filters, stride) of each convolution. Their kernels are 3 wide, and a dense layer of 20 follows.
CONVOLUTIONAL = {
    "ml3": ((32, 3), (16, 3), (8, 3)),
    "ml4": ((32, 1), (16, 1), (8, 1)),
    "ml5": ((64, 3), (32, 1), (16, 1)),
    "ml6": ((128, 3), (64, 3), (16, 3)),
    "ml7": ((64, 1), (32, 1), (16, 1)),
}


def tune_network(architecture: str) -> keras.Model:
    if architecture in DENSE:
        hidden = [_dense(units) for units in DENSE[architecture]]
    else:
        convolutions = [_convolution(filters, 3, stride) for filters, stride in CONVOLUTIONAL[architecture]]
        hidden = [keras.layers.Reshape((BINS, 1)), *convolutions, keras.layers.Flatten(), _dense(20)]
    return keras.Sequential([keras.Input((BINS,)), *hidden, _dense(1, "linear")])


def refiner() -> keras.Model:
    """From simulated windows to refined ones."""
    window = keras.Input((BINS,))
    features = _convolution(64, 3)(keras.layers.Reshape((BINS, 1))(window))
    for _ in range(4):
        change = _convolution(64, 3, activation="linear")(_convolution(64, 3)(features))
        features = keras.layers.ReLU()(features + change)
    return keras.Model(window, keras.layers.Flatten()(_convolution(1, 1, activation="linear")(features)))


def discriminator() -> keras.Model:
    """From windows to two logits, real and refined, for each of 9 patches. The loss applies the softmax."""
    return keras.Sequential(
        [
            keras.Input((BINS,)),
            keras.layers.Reshape((BINS, 1)),
            _convolution(96, 3, 2),
            _convolution(64, 3, 2),
            keras.layers.MaxPooling1D(3, strides=1, padding="same"),
            _convolution(32, 3, 3),
            _convolution(16, 1),
            _convolution(2, 1, activation="linear"),
        ]
    )


def _dense(units: int, activation: str = "relu") -> keras.Layer:
    return keras.layers.Dense(units, activation)


def _convolution(filters: int, width: int, stride: int = 1, activation: str = "relu") -> keras.Layer:
    return keras.layers.Conv1D(filters, width, stride, "same", activation=activation)
