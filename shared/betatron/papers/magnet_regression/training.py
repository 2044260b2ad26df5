"""Training the paper's ridge regressions on a dataset, and scoring them on samples kept aside."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from betatron.arrays import Indices
from betatron.errors import InputError
from betatron.optics.learning.bagging import Bagged, fit_bagged
from betatron.optics.learning.manifest import FeatureSet, ModelManifest, TargetSet
from betatron.optics.learning.model import Model, Regression
from betatron.optics.simulation.dataset import LATTICE, Dataset
from betatron.optics.simulation.features import BETAS, DISPERSION, PHASES, columns_of
from betatron.papers.magnet_regression.evaluation import MAX_TEST_SAMPLES, Trained, targets_of
from betatron.papers.magnet_regression.scores import feature_scores, magnet_scores
from betatron.progress import OnProgress

TEST_FRACTION = 0.2
MIN_SAMPLES = 10
# With less phase noise (2π) than this, XᵀX is too nearly singular for single precision.
_SINGLE_PRECISION_NOISE = 2e-4
# With fewer features, BLAS's threads mostly wait for each other: thirty times as long on a busy machine.
_WORTH_THREADS = 1000


@dataclass(frozen=True)
class RidgeSettings:
    """The defaults are the paper's. `noise` multiplies the noise of the kinds of feature that it names."""

    features: FeatureSet = "all"
    targets: TargetSet = "magnets"
    alpha: float = 1e-3
    estimators: int = 10
    fraction: float = 0.8
    training_samples: int | None = None
    noise: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0


def split(dataset: Dataset, training_samples: int | None = None) -> tuple[range, range]:
    """The training rows and the test rows. Samples are independent, so the last ones are the test."""
    if len(dataset) < MIN_SAMPLES:
        raise InputError(f"{dataset.folder}: training needs at least {MIN_SAMPLES} samples")
    first_test = len(dataset) - round(TEST_FRACTION * len(dataset))
    return range(first_test)[:training_samples], range(first_test, len(dataset))[:MAX_TEST_SAMPLES]


def train_ridge(
    dataset: Dataset,
    settings: RidgeSettings = RidgeSettings(),
    progress: OnProgress = lambda *_: None,
) -> Trained:
    """Predict the magnets' errors; or, from phases alone, beta at the IPs or the normalised dispersion."""
    training, test = split(dataset, settings.training_samples)
    every, magnets = dataset.features, settings.targets == "magnets"
    inputs = np.arange(len(every)) if magnets and settings.features == "all" else columns_of(every, *PHASES)
    outputs = None if magnets else columns_of(every, *(BETAS if settings.targets == "beta" else [DISPERSION]))
    if outputs is not None and not len(outputs):
        raise InputError(f"{dataset.folder}: has no beta features: its lattice has no IPs")

    def fit(inputs: Indices, outputs: Indices | None) -> Bagged:
        quietest = dataset.manifest.error_model.measured.phase_noise * settings.noise.get(PHASES[0], 1)
        precision = np.float64 if quietest < _SINGLE_PRECISION_NOISE else np.float32

        def read(rows: range) -> tuple[np.ndarray, np.ndarray]:
            measured = dataset.measured(rows, inputs, settings.noise).astype(precision, copy=False)
            return measured, targets_of(dataset, rows, outputs)

        bagging = settings.alpha, settings.estimators, settings.fraction, settings.seed
        with threadpool_limits(1 if len(inputs) < _WORTH_THREADS else None, "blas"):
            return fit_bagged(len(training), read, *bagging, progress)

    if outputs is not None and settings.targets == "dispersion":
        # As in the paper, each beam's comes from its own phases.
        beam = every["BEAM"].to_numpy()
        ridges = [fit(inputs[beam[inputs] == one], outputs[beam[outputs] == one]) for one in np.unique(beam)]
    else:
        ridges = [fit(inputs, outputs)]
    weights = block_diag(*(ridge.weights for ridge in ridges)).astype(np.float32)
    intercept = np.concatenate([ridge.intercept for ridge in ridges]).astype(np.float32)
    true = targets_of(dataset, test, outputs)
    predicted = dataset.measured(test, inputs, settings.noise) @ weights + intercept
    regression = Regression(
        weights,
        intercept,
        sigma=np.sqrt(np.mean((true - predicted) ** 2, axis=0)),
        mean=np.concatenate([ridge.mean for ridge in ridges]),
        covariance=block_diag(*(ridge.covariance for ridge in ridges)),
    )
    targets = dataset.targets if outputs is None else every.iloc[outputs].reset_index(drop=True)
    manifest = ModelManifest(
        method="ridge",
        predicts=settings.targets,
        features=len(inputs),
        training_samples=len(training),
        test_samples=len(test),
        scores=(magnet_scores if magnets else feature_scores)(targets, true, predicted),
        settings={name: getattr(settings, name) for name in ("alpha", "estimators", "fraction", "seed")},
        dataset=dataset.manifest,
    )
    features = every.iloc[inputs].reset_index(drop=True)
    model = Model(manifest, features, targets, regression, dataset.folder / LATTICE)
    return Trained(model, true, predicted)
