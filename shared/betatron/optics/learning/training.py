"""Training the paper's ridge regressions on a dataset, and scoring them on samples kept aside."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from betatron.errors import InputError
from betatron.networks import Network
from betatron.optics.learning.autoencoder import MISSING, denoise
from betatron.optics.learning.inputs import require_same_optics
from betatron.optics.learning.model import Model, Regression
from betatron.optics.learning.ridge import BaggedRidge
from betatron.optics.learning.scores import feature_scores, magnet_scores
from betatron.optics.manifests import FeatureSet, ModelManifest, Score, TargetSet
from betatron.optics.simulation.dataset import LATTICE, Dataset
from betatron.optics.simulation.features import BETAS, DISPERSION, PHASES, Rows

TEST_FRACTION = 0.2
# More would only cost memory.
MAX_TEST_SAMPLES = 20_000
MIN_SAMPLES = 10
# With less phase noise (2π) than this, XᵀX is too nearly singular for single precision.
_SINGLE_PRECISION_NOISE = 2e-4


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


@dataclass(frozen=True)
class Trained:
    """A model, with the `true` and `predicted` targets of samples that it wasn't trained on."""

    model: Model
    true: np.ndarray
    predicted: np.ndarray

    def scores(self) -> list[Score]:
        score = magnet_scores if self.model.manifest.predicts == "magnets" else feature_scores
        return score(self.model.targets, self.true, self.predicted)


def split(dataset: Dataset, training_samples: int | None = None) -> tuple[range, range]:
    """The training rows and the test rows. Samples are independent, so the last ones are the test."""
    if len(dataset) < MIN_SAMPLES:
        raise InputError(f"{dataset.folder}: training needs at least {MIN_SAMPLES} samples")
    first_test = len(dataset) - round(TEST_FRACTION * len(dataset))
    return range(first_test)[:training_samples], range(first_test, len(dataset))[:MAX_TEST_SAMPLES]


def columns_of(features: pd.DataFrame, *kinds: str) -> Rows:
    return np.flatnonzero(features["KIND"].isin(kinds))


def train_ridge(
    dataset: Dataset,
    settings: RidgeSettings = RidgeSettings(),
    progress: Callable[[float, str], None] = lambda *_: None,
) -> Trained:
    """Predict the magnets' errors; or, from phases alone, beta at the IPs or the normalised dispersion."""
    training, test = split(dataset, settings.training_samples)
    every, magnets = dataset.features, settings.targets == "magnets"
    inputs = np.arange(len(every)) if magnets and settings.features == "all" else columns_of(every, *PHASES)
    outputs = None if magnets else columns_of(every, *(BETAS if settings.targets == "beta" else [DISPERSION]))
    if outputs is not None and not len(outputs):
        raise InputError(f"{dataset.folder}: has no beta features: its lattice has no IPs")

    def fit(inputs: Rows, outputs: Rows | None) -> BaggedRidge:
        quietest = dataset.manifest.error_model.measured.phase_noise * settings.noise.get(PHASES[0], 1)
        precision = np.float64 if quietest < _SINGLE_PRECISION_NOISE else np.float32

        def read(rows: range) -> tuple[np.ndarray, np.ndarray]:
            measured = dataset.measured(rows, inputs, settings.noise).astype(precision, copy=False)
            return measured, _targets(dataset, rows, outputs)

        ridge = BaggedRidge(settings.alpha, settings.estimators, settings.fraction, settings.seed)
        return ridge.fit_rows(len(training), read, progress)

    if outputs is not None and settings.targets == "dispersion":
        # As in the paper, each beam's comes from its own phases.
        beam = every["BEAM"].to_numpy()
        ridges = [fit(inputs[beam[inputs] == one], outputs[beam[outputs] == one]) for one in np.unique(beam)]
    else:
        ridges = [fit(inputs, outputs)]
    weights = block_diag(*(ridge.coef_.T for ridge in ridges)).astype(np.float32)
    intercept = np.concatenate([ridge.intercept_ for ridge in ridges]).astype(np.float32)
    true = _targets(dataset, test, outputs)
    predicted = dataset.measured(test, inputs, settings.noise) @ weights + intercept
    regression = Regression(
        weights,
        intercept,
        sigma=np.sqrt(np.mean((true - predicted) ** 2, axis=0)),
        mean=np.concatenate([ridge.mean_ for ridge in ridges]),
        covariance=block_diag(*(ridge.covariance_ for ridge in ridges)),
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


def apply_to(model: Model, dataset: Dataset, rows: range) -> Trained:
    """A model on these samples of any dataset with its features. An autoencoder gets them with gaps."""
    inputs = columns_of(dataset.features, *model.features["KIND"].unique())
    found, magnets = dataset.features.iloc[inputs], model.manifest.predicts == "magnets"
    outputs = None if magnets else columns_of(dataset.features, *model.targets["KIND"].unique())
    targets = dataset.targets if outputs is None else dataset.features.iloc[outputs]
    for theirs, ours in ((found, model.features), (targets, model.targets)):
        if theirs["NAME"].tolist() != ours["NAME"].tolist():
            raise InputError(f"{dataset.folder}: has other BPMs or magnets than the model was trained on")
    differences = found["NOMINAL"].to_numpy() - model.features["NOMINAL"].to_numpy()
    require_same_optics(differences[columns_of(model.features, *PHASES)], dataset.folder)
    measured = dataset.measured(rows, inputs)
    if isinstance(model.function, Network):
        present = np.random.default_rng(rows.start).random(measured.shape) >= MISSING
        predicted = denoise(model.function, measured, present)
    else:
        predicted = model.function(measured)
    return Trained(model, _targets(dataset, rows, outputs), predicted)


def unseen_rows(model: Model, dataset: Dataset) -> range:
    """The samples to judge a model on. A dataset of the same seed starts with those it was trained on."""
    made = model.manifest.dataset
    first = model.manifest.training_samples if made.seed == dataset.manifest.seed else 0
    if len(dataset) - first < 2:
        raise InputError(f"{dataset.folder}: has the seed of the model's training samples; take another")
    return range(first, len(dataset))[:MAX_TEST_SAMPLES]


def _targets(dataset: Dataset, rows: range, outputs: Rows | None) -> np.ndarray:
    return dataset.errors(rows) if outputs is None else dataset.optics(rows, outputs)
