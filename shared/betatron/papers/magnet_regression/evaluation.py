"""Trying a trained model on simulated samples that it hasn't seen."""

from dataclasses import dataclass

import numpy as np

from betatron.arrays import Indices
from betatron.errors import InputError
from betatron.networks import Network
from betatron.optics.learning.autoencoder import MISSING, denoise
from betatron.optics.learning.manifest import Score
from betatron.optics.learning.model import Model, require_same_optics
from betatron.optics.simulation.dataset import Dataset
from betatron.optics.simulation.features import PHASES, columns_of
from betatron.papers.magnet_regression.scores import feature_scores, magnet_scores

# More would only cost memory.
MAX_TEST_SAMPLES = 20_000


@dataclass(frozen=True)
class Trained:
    """A model, with the `true` and `predicted` targets of samples that it wasn't trained on."""

    model: Model
    true: np.ndarray
    predicted: np.ndarray

    def scores(self) -> list[Score]:
        score = magnet_scores if self.model.manifest.predicts == "magnets" else feature_scores
        return score(self.model.targets, self.true, self.predicted)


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
    return Trained(model, targets_of(dataset, rows, outputs), predicted)


def unseen_rows(model: Model, dataset: Dataset) -> range:
    """The samples to judge a model on. A dataset of the same seed starts with those it was trained on."""
    made = model.manifest.dataset
    first = model.manifest.training_samples if made.seed == dataset.manifest.seed else 0
    if len(dataset) - first < 2:
        raise InputError(f"{dataset.folder}: has the seed of the model's training samples; take another")
    return range(first, len(dataset))[:MAX_TEST_SAMPLES]


def targets_of(dataset: Dataset, rows: range, outputs: Indices | None) -> np.ndarray:
    """The magnets' errors, or else these columns of the true optics."""
    return dataset.errors(rows) if outputs is None else dataset.optics(rows, outputs)
