"""A trained model, stored as plain arrays with the lattice and the features that it was trained on."""

import shutil
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.arrays import Floats, rms, wrap
from betatron.errors import InputError, reading
from betatron.files.fingerprint import Fingerprint
from betatron.manifest import MANIFEST_FILE
from betatron.networks import Network
from betatron.optics.learning.manifest import ModelManifest
from betatron.optics.simulation.dataset import FEATURES_FILE, LATTICE, TARGETS_FILE, read_frame

# The rms difference (2π) between two models' phase advances beyond which they are other optics.
# Another tune or tune knob gives about half of it.
SAME_OPTICS = 2e-3
_REGRESSION_FILE, _NETWORK_FILE = "regression.npz", "network.npz"


@dataclass(frozen=True)
class Regression:
    """A linear model. `sigma` is each target's rms error on the test samples; `mean` and `covariance`
    are the training features', from which those that a measurement lacks can be inferred."""

    weights: np.ndarray
    intercept: np.ndarray
    sigma: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.intercept

    @cached_property
    def cross_covariance(self) -> np.ndarray:
        """(features, targets): of the features with the predictions."""
        return self.covariance @ self.weights


@dataclass(frozen=True)
class Model:
    """`features` and `targets` have a row for each input and output of the `function`.

    `lattice` is the folder of the twiss tables that it was trained on.
    """

    manifest: ModelManifest
    features: pd.DataFrame
    targets: pd.DataFrame
    function: Regression | Network
    lattice: Path

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copytree(self.lattice, folder / LATTICE, copy_function=shutil.copyfile, dirs_exist_ok=True)
        self.features.to_parquet(folder / FEATURES_FILE, index=False)
        self.targets.to_parquet(folder / TARGETS_FILE, index=False)
        if isinstance(self.function, Network):
            self.function.save(folder / _NETWORK_FILE)
        else:
            arrays = {field.name: getattr(self.function, field.name) for field in fields(Regression)}
            np.savez(folder / _REGRESSION_FILE, allow_pickle=False, **arrays)
        self.manifest.write(folder)


def load_model(folder: str | Path) -> Model:
    """A model that `Model.save` wrote. The last few stay in memory."""
    files = (MANIFEST_FILE, FEATURES_FILE, TARGETS_FILE, _REGRESSION_FILE, _NETWORK_FILE)
    # An earlier copy's folder may be gone.
    return replace(_load(Fingerprint.of_folder(Path(folder), files)), lattice=Path(folder, LATTICE))


def require_same_optics(differences: Floats, what: object) -> None:
    """`differences` are between the phase advances (2π) of `what` and those that a model was trained on."""
    known = wrap(differences[np.isfinite(differences)])
    if len(known) and (difference := rms(known)) > SAME_OPTICS:
        raise InputError(
            f"{what}: has other optics than the model was trained on (the phase advances differ by "
            f"{difference:.1e} × 2π rms); train a model on these optics, or use --method fit"
        )


@lru_cache(2)
def _load(content: Fingerprint) -> Model:
    folder = content.path
    manifest = ModelManifest.read(folder)
    features, targets = read_frame(folder / FEATURES_FILE), read_frame(folder / TARGETS_FILE)
    function: Regression | Network
    if manifest.method == "autoencoder":
        function = Network.load(folder / _NETWORK_FILE)
        shape = function.layers[0].kernel.shape[0], function.layers[-1].kernel.shape[1]
    else:
        path = folder / _REGRESSION_FILE
        with reading(path, "a stored regression"), np.load(path, allow_pickle=False) as stored:
            function = Regression(**stored)
        shape = function.weights.shape
    if shape != (len(features), len(targets)):
        raise InputError(f"{folder}: its weights don't belong to its features and targets")
    return Model(manifest, features, targets, function, folder / LATTICE)
