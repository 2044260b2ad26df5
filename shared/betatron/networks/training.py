"""Training Keras networks quickly. Importing this takes seconds, and must come after any fork."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from betatron.errors import InputError
from betatron.networks.runtime import ACTIVATIONS, Layer, Network
from betatron.progress import OnProgress

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# These networks are too small to gain from threads: one core a worker, and more workers.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")


@contextmanager
def _silenced() -> Iterator[None]:
    """TensorFlow's C++ prints notices as it loads, before it reads its log level."""
    sys.stderr.flush()
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


with _silenced():
    import tensorflow as tf
import keras  # noqa: E402

# Each job traces its own model, which TensorFlow takes for a mistake from the fifth job on.
tf.get_logger().addFilter(lambda record: "retracing" not in record.getMessage())

__all__ = ["Losses", "export", "fit", "initialise", "keras", "tf"]

CURVE_POINTS = 50  # At least.
MOST_BATCHES_A_CALL = 500  # They are all in memory at once.


@dataclass
class Losses:
    """The mean squared error along a training, after `batches` batches."""

    batches: list[int] = field(default_factory=list)
    training: list[float] = field(default_factory=list)
    validation: dict[str, list[float]] = field(default_factory=dict)


def initialise(model: keras.Model, rng: np.random.Generator) -> None:
    """Draw Glorot-normal kernels and zero the biases, without touching any global seed."""
    for weight in model.weights:
        if len(weight.shape) > 1:
            weight.assign(keras.initializers.GlorotNormal(int(rng.integers(1 << 31)))(weight.shape))
        else:
            weight.assign(np.zeros(weight.shape))


def fit(
    model: keras.Model,
    optimizer: keras.Optimizer,
    data: tuple[np.ndarray, np.ndarray],
    validation: dict[str, tuple[np.ndarray, np.ndarray]],
    *,
    batches: int,
    batch_size: int,
    seed: int,
    loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = keras.losses.mean_squared_error,
    progress: OnProgress = lambda *_: None,
) -> Losses:
    """Train on (inputs, targets), both 2-D, reshuffled for each pass.

    Many batches run in one call of a compiled loop, which costs far less than Keras's `fit` for each.
    """
    optimizer.build(model.trainable_variables)

    # With a signature and without AutoGraph, this is traced once, and no source is parsed.
    @tf.function(
        input_signature=[tf.TensorSpec((None, batch_size, part.shape[1])) for part in data], autograph=False
    )
    def run(inputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        def step(batch: tf.Tensor, squared: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                outputs = model(inputs[batch], training=True)
                value = tf.reduce_mean(loss(targets[batch], outputs))
            optimizer.apply(tape.gradient(value, model.trainable_variables))
            return batch + 1, squared + tf.reduce_mean(tf.square(targets[batch] - outputs))

        return tf.while_loop(lambda batch, _: batch < tf.shape(inputs)[0], step, (0, 0.0))[1]

    rng, order, losses = np.random.default_rng(seed), np.empty(0, int), Losses()
    calls = max(CURVE_POINTS, -(-batches // MOST_BATCHES_A_CALL))
    ends = np.unique(np.linspace(0, batches, calls + 1).astype(int))
    for end, count in zip(ends[1:].tolist(), np.diff(ends).tolist(), strict=True):
        while len(order) < count * batch_size:
            order = np.append(order, rng.permutation(len(data[0])))
        rows, order = order[: count * batch_size].reshape(count, batch_size), order[count * batch_size :]
        mean = float(run(*(np.asarray(part[rows], np.float32) for part in data))) / count
        if not np.isfinite(mean):
            raise InputError("the training diverged: check the data for values that are huge or not numbers")
        losses.batches.append(end)
        losses.training.append(mean)
        network = export(model)
        for name, (inputs, targets) in validation.items():
            losses.validation.setdefault(name, []).append(float(np.mean((network(inputs) - targets) ** 2)))
        progress(end / batches, f"batch {end} of {batches}, loss {mean:.3g}")
    return losses


def export(model: keras.Model) -> Network:
    """A sequence of Dense and `same` Conv1D layers, as a network that needs no TensorFlow."""
    layers = []
    for layer in model.layers:
        if isinstance(layer, keras.layers.InputLayer | keras.layers.Reshape | keras.layers.Flatten):
            continue
        settings = layer.get_config()
        convolution = isinstance(layer, keras.layers.Conv1D) and settings["padding"] == "same"
        if not (convolution or isinstance(layer, keras.layers.Dense)):
            raise ValueError(f"the runtime has no layer like {layer.name}")
        if settings["activation"] not in ACTIVATIONS:
            raise ValueError(f"the runtime has no activation {settings['activation']}")
        kernel, bias = layer.get_weights()
        layers.append(Layer(kernel, bias, settings["activation"], settings.get("strides", [1])[0]))
    return Network(tuple(layers))
