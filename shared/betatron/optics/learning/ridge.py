"""Bagged ridge regression that passes over the data once, however many estimators it has."""

from collections.abc import Callable
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, get_blas_funcs
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from betatron.errors import InputError

MIN_BLOCKS = 20
MAX_BLOCK_ROWS = 4096

# Gives the inputs and the targets of these samples.
ReadRows = Callable[[range], tuple[np.ndarray, np.ndarray]]


class BaggedRidge(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The mean of ridge regressions, each on `max_samples` of the data, drawn with replacement.

    It draws whole blocks of rows where `BaggingRegressor(Ridge())` draws single rows, which is as good
    when the rows are in random order. Each block's XᵀX and XᵀY are then computed once, and shared by the
    estimators that drew it. One estimator means a plain ridge on all the data.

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
        self.fit_rows(len(X), lambda rows: (X[order[rows]] - centre, targets[order[rows]]))
        self.mean_ += centre
        self.intercept_ -= self.coef_ @ centre
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def fit_rows(
        self, samples: int, read: ReadRows, progress: Callable[[float, str], None] = lambda *_: None
    ) -> Self:
        """Fit to data in random order, read a block at a time, in the precision of its inputs."""
        blocks = min(samples, max(MIN_BLOCKS, -(-samples // MAX_BLOCK_ROWS)))
        counts = self._draw_blocks(blocks)
        sums: list[np.ndarray] = []
        for block, (start, stop) in enumerate(pairwise(np.linspace(0, samples, blocks + 1).astype(int))):
            products = _products(*read(range(start, stop)))
            # One more sum, of every block, for the covariance.
            sums = sums or [np.zeros_like(products) for _ in range(len(counts) + 1)]
            add = get_blas_funcs("axpy", (products,))
            for total, count in zip(sums, [*counts[:, block], 1], strict=True):
                if count:
                    add(products.reshape(-1), total.reshape(-1), a=count)
            progress(0.7 * (block + 1) / blocks, "reading the samples")
        _, self.mean_, _, scatter = _centred(sums.pop())
        self.n_features_in_ = len(self.mean_)
        self.covariance_ = scatter[:, : len(self.mean_)] / samples
        solution = 0
        while sums:
            solution = solution + self._solve(sums.pop()) / len(counts)
            progress(1 - 0.3 * len(sums) / len(counts), "solving")
        self.coef_, self.intercept_ = np.asarray(solution)[1:].T, np.asarray(solution)[0]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_

    def _draw_blocks(self, blocks: int) -> np.ndarray:
        """(estimators, blocks): how often each estimator drew each block."""
        if self.n_estimators == 1:
            return np.ones((1, blocks), int)
        rng, draws = np.random.default_rng(self.random_state), max(1, round(self.max_samples * blocks))
        return rng.multinomial(draws, np.full(blocks, 1 / blocks), self.n_estimators)

    def _solve(self, products: np.ndarray) -> np.ndarray:
        """The intercept, and below it the weights."""
        inputs, input_mean, target_mean, scatter = _centred(products)
        gram = np.array(scatter[:, :inputs])
        gram.flat[:: inputs + 1] += self.alpha
        try:
            factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise InputError(f"the features are degenerate at alpha = {self.alpha:g}: raise it") from None
        weights = cho_solve(factor, scatter[:, inputs:], check_finite=False)
        return np.vstack([target_mean - input_mean @ weights, weights])


def _products(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[1 X]ᵀ[1 X Y]."""
    padded = np.hstack([np.ones((len(inputs), 1), inputs.dtype), inputs])
    size = padded.shape[1]
    products = np.empty((size, size + targets.shape[1]), inputs.dtype)
    np.matmul(padded.T, padded, out=products[:, :size])
    np.matmul(padded.T, targets.astype(inputs.dtype, copy=False), out=products[:, size:])
    if not np.isfinite(products[0]).all():
        raise InputError("the samples hold values that are not numbers")
    return products


def _centred(products: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The number of inputs, the means of inputs and of targets, and Xᵀ[X Y] about them. Overwrites."""
    inputs, means = len(products) - 1, products[0, 1:] / products[0, 0]
    scatter = products[1:, 1:]
    scatter -= np.outer(products[1:, 0], means)
    return inputs, means[:inputs], means[inputs:], scatter
