"""Bagged ridge regression that passes over the data once, however many estimators it has.

It draws whole blocks of rows where `BaggingRegressor(Ridge())` draws single rows, which is as good when the
rows are in random order. Each block's XᵀX and XᵀY are then computed once, and shared by the estimators that
drew it. One estimator means a plain ridge on all the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import cho_factor, cho_solve, get_blas_funcs

from betatron.errors import InputError

MIN_BLOCKS = 20
MAX_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Bagged:
    """The estimators' mean, with (inputs, targets) `weights`; and the inputs' `mean` and `covariance`."""

    weights: np.ndarray
    intercept: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


def fit_bagged(
    samples: int,
    read: Callable[[range], tuple[np.ndarray, np.ndarray]],
    alpha: float,
    estimators: int,
    fraction: float,
    seed: int,
    progress: Callable[[float, str], None] = lambda *_: None,
) -> Bagged:
    """Fit to samples in random order, in the precision of their inputs.

    Args:
        read: gives the inputs and the targets of a block of samples.
        fraction: of the blocks, that each estimator draws with replacement.
    """
    blocks = min(samples, max(MIN_BLOCKS, -(-samples // MAX_BLOCK_ROWS)))
    counts = _draw_blocks(blocks, estimators, fraction, seed)
    sums: list[np.ndarray] = []
    products = None
    for block, (start, stop) in enumerate(pairwise(np.linspace(0, samples, blocks + 1).astype(int))):
        products = _products(*read(range(start, stop)), products)
        # One more sum, of every block, for the covariance.
        sums = sums or [np.zeros_like(products) for _ in range(estimators + 1)]
        add = get_blas_funcs("axpy", (products,))
        for total, count in zip(sums, [*counts[:, block], 1], strict=True):
            if count:
                add(products.ravel("F"), total.ravel("F"), a=count)
        progress(0.7 * (block + 1) / blocks, "reading the samples")
    total = sums.pop()
    moments = total[:, : len(total)] / samples
    mean = moments[1:, 0].copy()
    moments += np.tril(moments, -1).T
    solution = _solve(sums.pop(), alpha)
    while sums:
        progress(1 - 0.3 * len(sums) / estimators, "solving")
        solution += _solve(sums.pop(), alpha)
    solution = solution / estimators
    return Bagged(solution[1:], solution[0], mean, moments[1:, 1:] - np.outer(mean, mean))


def _draw_blocks(blocks: int, estimators: int, fraction: float, seed: int) -> np.ndarray:
    """(estimators, blocks): how often each estimator drew each block."""
    if estimators == 1:
        return np.ones((1, blocks), int)
    draws = max(1, round(fraction * blocks))
    return np.random.default_rng(seed).multinomial(draws, np.full(blocks, 1 / blocks), estimators)


def _solve(products: np.ndarray, alpha: float) -> np.ndarray:
    """The intercept, which has no penalty, and below it the weights. Overwrites the products."""
    gram, right = np.hsplit(products, [len(products)])
    weights = np.arange(1, len(gram))
    gram[weights, weights] += alpha
    try:
        factor = cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise InputError(f"the features are degenerate at alpha = {alpha:g}: raise it") from None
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
