"""Training the denoising autoencoder. Importing this loads TensorFlow."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from betatron.arrays import Indices
from betatron.errors import InputError
from betatron.networks import Layer, Network
from betatron.networks.training import export, fit, keras
from betatron.optics.learning.autoencoder import MISSING, denoise, fill_missing
from betatron.optics.learning.manifest import ModelManifest
from betatron.optics.learning.model import Model
from betatron.optics.simulation.dataset import LATTICE, Dataset
from betatron.optics.simulation.features import PHASES, columns_of
from betatron.papers.magnet_regression.evaluation import Trained
from betatron.papers.magnet_regression.scores import feature_scores, score
from betatron.papers.magnet_regression.training import split
from betatron.progress import OnProgress

HIDDEN_LAYERS = 4
BATCH_SIZE = 128
LEARNING_RATE = 1e-5
# Adam's samples are held in memory; the starting point is found from them all.
MAX_ADAM_SAMPLES = 16_000
TEST_SAMPLES = 1000
# In rms of a unit's input: the units start far enough above zero to be linear.
_OFFSET = 8.0
_BLOCK_ROWS = 4096


@threadpool_limits.wrap(1, "blas")  # Over blocks this small, threads only wait for each other.
def train_autoencoder(
    dataset: Dataset,
    width: int = 512,
    epochs: int = 4,
    seed: int = 0,
    progress: OnProgress = lambda *_: None,
) -> Trained:
    """Train a network to recover the true phase deviations from noisy ones, of which a tenth are missing.

    Adam minimises the mean absolute error. The signal's principal modes span three decades, which is slow to
    learn from random weights. So the network starts as the Wiener filter on the `width` strongest modes: each
    is multiplied by λ / (λ + 1), where λ is its variance in units of the noise's.
    """
    training, test = split(dataset)
    columns, rng = columns_of(dataset.features, *PHASES), np.random.default_rng(seed)
    features = dataset.features.iloc[columns].reset_index(drop=True)
    noise = features["NOISE"].to_numpy(np.float32)
    if not noise.all():
        raise InputError(f"{dataset.folder}: its phases have no noise, so there is nothing to remove")
    progress(0, "finding the principal modes")
    mean, power, modes = _principal_modes(dataset, training, columns, noise, min(width, len(columns)))
    # Adam works on the modes scaled to unit variance, and on outputs in units of the noise.
    whiten = (modes / np.sqrt(power + 1) / noise[:, None]).astype(np.float32)
    width = len(power)
    decoder = (modes * power / np.sqrt(power + 1)).T
    weights = [(np.eye(width), np.full(width, _OFFSET))]
    weights += [(np.eye(width), np.zeros(width))] * (HIDDEN_LAYERS - 1)
    weights += [(decoder, -_OFFSET * decoder.sum(axis=0))]
    keras.utils.set_random_seed(seed % 2**32)
    hidden = [keras.layers.Dense(width, "relu") for _ in range(HIDDEN_LAYERS)]
    net = keras.Sequential([keras.Input((width,)), *hidden, keras.layers.Dense(len(columns))])
    net.set_weights([array for layer in weights for array in layer])

    def in_phase_units() -> Network:
        first, *middle, last = export(net).layers
        kernel = whiten @ first.kernel
        first = replace(first, kernel=kernel, bias=first.bias - mean @ kernel)
        return Network(
            (first, *middle, Layer(last.kernel * noise, last.bias * noise + mean, last.activation))
        )

    def with_gaps(rows: range) -> tuple[np.ndarray, np.ndarray]:
        return dataset.measured(rows, columns), rng.random((len(rows), len(columns)), np.float32) >= MISSING

    rows, test, start = training[:MAX_ADAM_SAMPLES], test[:TEST_SAMPLES], in_phase_units()
    inputs = (fill_missing(start, *with_gaps(rows)) - mean) @ whiten
    batches = max(1, epochs * len(rows) // BATCH_SIZE)
    fit(
        net,
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(LEARNING_RATE, batches)),
        (inputs, (dataset.optics(rows, columns) - mean) / noise),
        {},
        batches=batches,
        batch_size=BATCH_SIZE,
        seed=seed,
        loss=keras.losses.mean_absolute_error,
        progress=progress,
    )
    network, true, (measured, present) = in_phase_units(), dataset.optics(test, columns), with_gaps(test)
    predicted = denoise(network, measured, present)
    manifest = ModelManifest(
        method="autoencoder",
        predicts="phases",
        features=len(columns),
        training_samples=len(training),
        test_samples=len(test),
        scores=[
            *feature_scores(features, true, predicted),
            score("Missing phases", true[~present][:, None], predicted[~present][:, None]),
            score("Before Adam", true, denoise(start, measured, present)),
            score("Noisy input", true, measured),
        ],
        settings={"width": width, "epochs": epochs, "seed": seed},
        dataset=dataset.manifest,
    )
    return Trained(Model(manifest, features, features, network, dataset.folder / LATTICE), true, predicted)


def _principal_modes(
    dataset: Dataset, rows: range, columns: Indices, noise: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A principal component analysis of the true phases, each divided by its `noise`.

    Returns the phases' mean in their own units, the `count` largest eigenvalues of the covariance of the
    divided phases, and their eigenvectors as columns.
    """
    total, products = np.zeros(len(columns)), np.zeros((len(columns), len(columns)))
    for start, stop in pairwise([*rows[::_BLOCK_ROWS], rows.stop]):
        block = dataset.optics(range(start, stop), columns) / noise
        total += block.sum(axis=0)
        products += block.T @ block
    mean = total / len(rows)
    strongest = len(columns) - count, len(columns) - 1
    power, modes = eigh(products / len(rows) - np.outer(mean, mean), subset_by_index=strongest)
    return (mean * noise).astype(np.float32), power.clip(min=0), modes
