"""The training job's regression as a scikit-learn estimator. The job itself needs no such slow import."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from betatron.optics.learning.bagging import fit_bagged


class BaggedRidge(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The mean of ridge regressions, each on `max_samples` of the data, drawn with replacement.

    Attributes:
        coef_, intercept_: of the mean, which is a linear model too.
        mean_, covariance_: of the inputs.
    """

    coef_: np.ndarray
    intercept_: np.ndarray

    def __init__(
        self, alpha: float = 1e-3, n_estimators: int = 10, max_samples: float = 0.8, random_state: int = 0
    ) -> None:
        self.alpha = alpha
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], multi_output=True, y_numeric=True)
        # Centred, so that large means don't drown the variances in single precision.
        centre, targets = X.mean(axis=0), y.reshape(len(y), -1)
        order = np.random.default_rng(self.random_state).permutation(len(X))
        settings = self.alpha, self.n_estimators, self.max_samples, self.random_state
        found = fit_bagged(len(X), lambda rows: (X[order[rows]] - centre, targets[order[rows]]), *settings)
        self.coef_, self.intercept_ = found.weights.T, found.intercept - centre @ found.weights
        self.mean_, self.covariance_ = found.mean + centre, found.covariance
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
