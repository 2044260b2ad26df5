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
        products = None
        for block, (start, stop) in enumerate(pairwise(np.linspace(0, samples, blocks + 1).astype(int))):
            products = _products(*read(range(start, stop)), products)
            # One more sum, of every block, for the covariance.
            sums = sums or [np.zeros_like(products) for _ in range(len(counts) + 1)]
            add = get_blas_funcs("axpy", (products,))
            for total, count in zip(sums, [*counts[:, block], 1], strict=True):
                if count:
                    add(products.ravel("F"), total.ravel("F"), a=count)
            progress(0.7 * (block + 1) / blocks, "reading the samples")
        total = sums.pop()
        moments = total[:, : len(total)] / samples
        self.mean_, self.n_features_in_ = moments[1:, 0].copy(), len(total) - 1
        moments += np.tril(moments, -1).T
        self.covariance_ = moments[1:, 1:] - np.outer(self.mean_, self.mean_)
        solution = self._solve(sums.pop())
        while sums:
            progress(1 - 0.3 * len(sums) / len(counts), "solving")
            solution += self._solve(sums.pop())
        solution = solution / len(counts)
        self.coef_, self.intercept_ = solution[1:].T, solution[0]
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
        """The intercept, which has no penalty, and below it the weights. Overwrites the products."""
        gram, right = np.hsplit(products, [len(products)])
        weights = np.arange(1, len(gram))
        gram[weights, weights] += self.alpha
        try:
            factor = cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise InputError(f"the features are degenerate at alpha = {self.alpha:g}: raise it") from None
        return cho_solve(factor, right, overwrite_b=True, check_finite=False)


def _products(inputs: np.ndarray, targets: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    """[1 X]ᵀ[1 X Y] in column order, with zeros above the diagonal. It reuses `out`, which is large."""
    padded = np.hstack([np.ones((len(inputs), 1), inputs.dtype), inputs]).T
    size = len(padded)
    out = np.zeros((size, size + targets.shape[1]), inputs.dtype, order="F") if out is None else out
    syrk, gemm = get_blas_funcs(("syrk", "gemm"), (out,))
    syrk(1.0, padded, c=out[:, :size], lower=True, overwrite_c=True)
    gemm(1.0, padded, targets.T, c=out[:, size:], trans_b=True, overwrite_c=True)
    if not (np.isfinite(out[:, 0]).all() and np.isfinite(out[0]).all()):
        raise InputError("the samples hold values that are not numbers")
    return out
