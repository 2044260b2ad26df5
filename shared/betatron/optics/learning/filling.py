"""A trained model on measurements that lack some of its features: the three ways to fill them in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import strmm
from scipy.linalg.lapack import dtrtri

from betatron.arrays import Floats, robust_rms
from betatron.errors import InputError
from betatron.networks import Network
from betatron.optics.learning.autoencoder import denoise
from betatron.optics.learning.inputs import Hidden, Observed, observe
from betatron.optics.learning.model import Model, Regression, load_model, require_same_optics
from betatron.optics.observations.measurement import Measurement
from betatron.optics.simulation.features import PHASES, columns_of

# A value is dropped if the others predict it this many times worse than they do a typical one.
OUTLIER_PULL = 5.0
_OUTLIER_ROUNDS = 8
# A product with all of a single-precision covariance would first copy it.
_ROWS_AT_ONCE = 128
_KEY = ["KIND", "NAME", "NAME2"]


class Applied(Protocol):
    def targets(self, folds: Sequence[Hidden]) -> Floats:
        """(folds, targets): the model's answer without each fold's BPMs."""

    def sigma(self) -> Floats:
        """The rms error of each target, with no BPM hidden."""


def apply_model(model: Model, measurements: Sequence[Measurement], fill: str | Path) -> Applied:
    """`fill` is "regression", "zero" or an autoencoder's folder. An autoencoder itself needs none."""
    observed = observe(model.features, measurements)
    if isinstance(model.function, Network):
        return _Denoised(model, model.function, observed)
    if fill == "regression":
        return _Inferred(model.function, model.features["NOISE"].to_numpy(), observed)
    return _Filled(model, model.function, observed, measurements, fill)


class _Inferred:
    """The most probable features, given their statistics in training with rms `noise`.

    A linear model on these is the one that training on just the measured values would have given. To
    drop an outlier or hide a BPM is to project out the direction that its error has when whitened, so
    one factorisation serves every fold.
    """

    def __init__(self, regression: Regression, noise: Floats, observed: Observed) -> None:
        self.regression, self.observed, sums = regression, observed, observed.sums
        joint = np.empty((len(observed.values),) * 2)
        for start in range(0, len(joint), _ROWS_AT_ONCE):
            rows = sums[start : start + _ROWS_AT_ONCE]
            used = np.unique(rows.indices)
            joint[start : start + _ROWS_AT_ONCE] = rows[:, used] @ regression.covariance[used] @ sums.T
        # Where the measurement is noisier than the training data, it counts for less.
        extra = np.maximum(observed.errors**2 - sums @ noise**2, 0)
        joint.flat[:: len(joint) + 1] += extra + 1e-6 * joint.diagonal() + 1e-14
        # All in place: the LHC's matrix takes 90 MB.
        root = cholesky(joint.T, lower=True, overwrite_a=True, check_finite=False)
        self._whiten = dtrtri(root, lower=True, overwrite_c=True)[0]
        self._white = self._whiten @ (observed.values - sums @ regression.mean)
        self._outliers = self._find_outliers()

    def targets(self, folds: Sequence[Hidden]) -> Floats:
        left = []
        for hidden in folds:
            basis = _orthonormal(np.c_[self._outliers, self._whiten @ self.observed.faults_of(hidden)])
            left.append(self._white - basis @ (self._white @ basis))
        pulls, covariance = np.array(left) @ self._whiten @ self.observed.sums, self.regression.covariance
        blocks = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(covariance), _ROWS_AT_ONCE))
        return self.regression(self.regression.mean + sum(pulls[:, one] @ covariance[one] for one in blocks))

    def sigma(self) -> Floats:
        """The test error, widened by the part of each target that only unmeasured features would tell."""
        regression, with_features = self.regression, self.regression.cross_covariance
        with_values = strmm(1.0, self._whiten, self.observed.sums @ with_features, lower=True)
        explained = np.einsum("ft,ft->t", regression.weights, with_features, dtype=float)
        still_explained = np.einsum("vt,vt->t", with_values, with_values, dtype=float)
        still_explained -= ((self._outliers.T @ with_values) ** 2).sum(axis=0)
        return np.sqrt(regression.sigma**2 + np.maximum(explained - still_explained, 0))

    def _find_outliers(self) -> Floats:
        """(values, outliers): an orthonormal basis of their whitened directions."""
        whiten, kept = self._whiten, np.ones(len(self._white), bool)
        precision, basis = np.einsum("ij,ij->j", whiten, whiten), whiten[:, ~kept]
        for _ in range(_OUTLIER_ROUNDS):
            seen = np.vstack([self._white - basis @ (self._white @ basis), basis.T]) @ whiten
            pulls = np.abs(seen[0, kept]) / np.sqrt((precision - (seen[1:] ** 2).sum(axis=0))[kept])
            # One bad value spoils its neighbours' pulls too, so only the worst go in each round.
            bad = pulls > max(OUTLIER_PULL * max(1.0, robust_rms(pulls)), pulls.max() / 2)
            if not bad.any():
                break
            kept[np.flatnonzero(kept)[bad]] = False
            basis = _orthonormal(whiten[:, ~kept])
        return basis


class _Denoised:
    """An autoencoder's phases."""

    def __init__(self, model: Model, network: Network, observed: Observed) -> None:
        _require_every_kind(model, observed, "an autoencoder needs every beam that it was trained on")
        self.model, self.network, self.observed = model, network, observed

    def targets(self, folds: Sequence[Hidden]) -> Floats:
        return denoise(self.network, *map(np.array, zip(*map(self.observed.direct, folds), strict=True)))

    def sigma(self) -> Floats:
        return np.full(len(self.model.targets), self.model.manifest.scores[0].rms_residual)


class _Filled:
    """The paper's two ways: zeros for what is missing, and an autoencoder's output for all phases."""

    def __init__(
        self,
        model: Model,
        regression: Regression,
        observed: Observed,
        measurements: Sequence[Measurement],
        fill: str | Path,
    ) -> None:
        _require_every_kind(model, observed, "train on what was measured, or fill by regression")
        self.regression, self.observed, self.denoiser = regression, observed, None
        if fill == "zero":
            return
        autoencoder = load_model(fill)
        if autoencoder.manifest.method != "autoencoder":
            raise InputError(f"{fill}: not an autoencoder")
        self.denoiser = apply_model(autoencoder, measurements, fill)
        self.phases = columns_of(model.features, *PHASES)
        ours, theirs = model.features.iloc[self.phases], autoencoder.targets
        self.outputs = theirs.set_index(_KEY).index.get_indexer(ours.set_index(_KEY).index)
        if (self.outputs < 0).any():
            raise InputError(f"{fill}: the autoencoder was trained on other BPMs than the model")
        require_same_optics(ours["NOMINAL"].to_numpy() - theirs["NOMINAL"].to_numpy()[self.outputs], fill)

    def targets(self, folds: Sequence[Hidden]) -> Floats:
        features = np.array([self.observed.direct(hidden)[0] for hidden in folds])
        if self.denoiser:
            features[:, self.phases] = self.denoiser.targets(folds)[:, self.outputs]
        return self.regression(features)

    def sigma(self) -> Floats:
        return self.regression.sigma


def _orthonormal(vectors: Floats) -> Floats:
    """Columns with the same span. One that the earlier ones already span comes out as almost zero."""
    gram = vectors.T @ vectors
    root = np.linalg.cholesky(gram + 1e-12 * np.diag(gram.diagonal()))
    return solve_triangular(root, vectors.T, lower=True, check_finite=False).T


def _require_every_kind(model: Model, observed: Observed, advice: str) -> None:
    present = observed.direct(())[1]
    for (beam, kind), columns in model.features.groupby(["BEAM", "KIND"]).indices.items():
        if not present[columns].any():
            raise InputError(f"the model takes {kind} of beam {beam + 1}, which wasn't measured: {advice}")
