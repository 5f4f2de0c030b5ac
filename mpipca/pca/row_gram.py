"""PCA of a few long rows from their n x n products, several times as fast as a QR factorization."""

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.statistics import Statistics
from mpipca.kernels import products
from mpipca.kernels.scratch import Scratch
from mpipca.options import PCAOptions
from mpipca.pca.spectrum import QR_FLOOR, Spectrum, count_wanted

_LEAST_SHARE = 1e-5  # of λ₁; squaring leaves a variance this small ten digits


def solve(data: Dataset, rows: Array, statistics: Statistics, options: PCAOptions) -> Spectrum | None:
    """The spectrum of rowsᵀ·rows, or None if a wanted variance is too small."""
    d = rows.shape[1]
    leading = data.once(
        _leading, data.sum_over(d, lambda own: _upper_gram(rows[:, own])), statistics, options
    )
    if leading is None:
        return None
    values, mixes = leading
    rough = data.sum_over(d, lambda own: np.pad(mixes @ rows[:, own], [(0, 0), (own.start, d - own.stop)]))
    vectors = data.once(_orthonormal, rough)
    scores = data.sum_over(d, lambda own: vectors[:, own] @ rows[:, own].T) / values[:, None]
    squares = data.sum_over(d, lambda own: np.square(scores @ rows[:, own] - vectors[:, own]).sum(axis=1))
    return Spectrum(
        "tsqr", statistics, values, vectors, values * np.sqrt(squares), floor=QR_FLOOR, is_direct=True
    )


def _upper_gram(rows: Array) -> Array:
    gram = np.zeros((len(rows), len(rows)))
    products.add_gram(rows.T, gram, Scratch())
    return gram


def _leading(gram: Array, statistics: Statistics, options: PCAOptions) -> tuple[Array, Array] | None:
    """The wanted variances, and the combinations of the rows that give their components."""
    rising, mixes = np.linalg.eigh(gram, UPLO="U")
    values = rising[::-1][: count_wanted(rising[::-1], statistics, options)].copy()
    if not values[-1] > _LEAST_SHARE * values[0]:
        return None
    return values, np.ascontiguousarray(mixes.T[::-1][: len(values)]) / np.sqrt(values)[:, None]


def _orthonormal(vectors: Array) -> Array:
    """Rounding leaves a little of the large components in the small ones."""
    return np.linalg.inv(np.linalg.cholesky(vectors @ vectors.T)) @ vectors
