"""PCA of a few long rows from their n x n products, several times as fast as a QR factorization."""

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.space import Space
from mpipca.kernels import products
from mpipca.options import PCAOptions
from mpipca.parallel.resources import blas_threads
from mpipca.pca.spectrum import count_wanted

_LEAST_SHARE = 1e-5  # of λ₁; squaring leaves a variance this small ten digits


def leading_pairs(
    data: Dataset, rows: Array, space: Space, options: PCAOptions
) -> tuple[Array, Array] | None:
    """Collective, with the rows on every rank: eigenpairs of rowsᵀ·rows, or None if some are too small."""
    group, gram = data.group, np.zeros((len(rows), len(rows)))
    first, last = (rows.shape[1] * rank // group.size for rank in (group.rank, group.rank + 1))
    with group.together(), group.clock.phase("compute"), blas_threads(data.job.threads):
        products.add_gram(rows[:, first:last].T, gram, products.Scratch())
    return data.on_root(_of_gram, group.sum(gram), rows, space, options)


def _of_gram(gram: Array, rows: Array, space: Space, options: PCAOptions) -> tuple[Array, Array] | None:
    rising, mixes = np.linalg.eigh(gram, UPLO="U")
    values = rising[::-1][: count_wanted(rising[::-1], space, options)]
    if not values[-1] > _LEAST_SHARE * values[0]:
        return None
    vectors = (mixes.T[::-1][: len(values)] / np.sqrt(values)[:, None]) @ rows
    # Rounding leaves a little of the large components in the small ones.
    return values.copy(), np.linalg.inv(np.linalg.cholesky(vectors @ vectors.T)) @ vectors
