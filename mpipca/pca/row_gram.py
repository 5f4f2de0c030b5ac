"""PCA of a few long rows from their n x n products, several times as fast as a QR factorization."""

from collections.abc import Callable

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.space import Space
from mpipca.kernels import products
from mpipca.options import PCAOptions
from mpipca.parallel.resources import blas_threads
from mpipca.pca.spectrum import QR_FLOOR, Spectrum, count_wanted

_LEAST_SHARE = 1e-5  # of λ₁; squaring leaves a variance this small ten digits


def solve(data: Dataset, rows: Array, space: Space, options: PCAOptions) -> Spectrum | None:
    """Collective: the spectrum of rowsᵀ·rows, or None if a wanted variance is too small.

    Every rank holds all the rows, and multiplies its own share of the columns.
    """
    group, d = data.group, rows.shape[1]
    share = slice(d * group.rank // group.size, d * (group.rank + 1) // group.size)
    own = rows[:, share]

    def summed(part: Callable[[], Array]) -> Array:
        with group.together(), group.clock.phase("compute"), blas_threads(data.job.threads):
            mine = part()
        return group.sum(mine)

    leading = data.on_root(_leading, summed(lambda: _upper_gram(own)), space, options)
    if leading is None:
        return None
    values, mixes = leading
    rough = summed(lambda: np.pad(mixes @ own, [(0, 0), (share.start, d - share.stop)]))
    vectors = data.on_root(_orthonormal, rough)
    scores = summed(lambda: vectors[:, share] @ own.T) / values[:, None]
    squares = summed(lambda: np.square(scores @ own - vectors[:, share]).sum(axis=1))
    return Spectrum("tsqr", space, values, vectors, values * np.sqrt(squares), floor=QR_FLOOR)


def _upper_gram(rows: Array) -> Array:
    gram = np.zeros((len(rows), len(rows)))
    products.add_gram(rows.T, gram, products.Scratch())
    return gram


def _leading(gram: Array, space: Space, options: PCAOptions) -> tuple[Array, Array] | None:
    """The wanted variances, and the combinations of the rows that give their components."""
    rising, mixes = np.linalg.eigh(gram, UPLO="U")
    values = rising[::-1][: count_wanted(rising[::-1], space, options)].copy()
    if not values[-1] > _LEAST_SHARE * values[0]:
        return None
    return values, np.ascontiguousarray(mixes.T[::-1][: len(values)]) / np.sqrt(values)[:, None]


def _orthonormal(vectors: Array) -> Array:
    """Rounding leaves a little of the large components in the small ones."""
    return np.linalg.inv(np.linalg.cholesky(vectors @ vectors.T)) @ vectors
