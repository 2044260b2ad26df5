"""A trained model, stored as plain arrays with the lattice and the features that it was trained on."""

import shutil
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from betatron.errors import InputError, reading
from betatron.manifest import MANIFEST_FILE
from betatron.networks import Network
from betatron.optics.circuits import tune_trims
from betatron.optics.manifests import ModelManifest
from betatron.optics.model import load_rings
from betatron.optics.simulation.dataset import FEATURES_FILE, LATTICE, TARGETS_FILE, read_frame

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

    @cached_property
    def trims(self) -> list[pd.DataFrame]:
        """For each beam, d(k1l) of its nodes, by name, for the two tune trims among the targets."""
        return [pd.DataFrame(tune_trims(ring).T, ring.names) for ring in load_rings(self.lattice)]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copytree(self.lattice, folder / LATTICE, copy_function=shutil.copyfile, dirs_exist_ok=True)
        self.features.to_parquet(folder / FEATURES_FILE, index=False)
        self.targets.to_parquet(folder / TARGETS_FILE, index=False)
        if isinstance(self.function, Network):
            self.function.save(folder / _NETWORK_FILE)
        else:
            np.savez(folder / _REGRESSION_FILE, allow_pickle=False, **vars(self.function))
        self.manifest.write(folder)


def load_model(folder: str | Path) -> Model:
    """A model that `Model.save` wrote. The last few stay in memory."""
    manifest = ModelManifest.read(Path(folder))
    return _load(
        Path(folder).absolute(), manifest.model_dump_json(), Path(folder, MANIFEST_FILE).stat().st_mtime_ns
    )


@lru_cache(2)
def _load(folder: Path, description: str, _written: int) -> Model:
    manifest = ModelManifest.model_validate_json(description)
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
