"""Exact PCA from the scatter matrix: one pass, d² memory, n·d² flops."""

import numpy as np

from mpipca.arrays import DOUBLE, Array, lengths
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import FLOPS, Job, Plan
from mpipca.engine.space import Space
from mpipca.engine.summaries import Scatter
from mpipca.kernels.products import DENSE_GRAM_DENSITY
from mpipca.options import PCAOptions
from mpipca.pca.rounding import checked_space
from mpipca.pca.spectrum import Spectrum, count_wanted

# Up to this size, NumPy finds all eigenpairs in less time than SciPy takes to load.
_NUMPY_SIZE = 1400


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    scatter = data.reduce(Scatter(data.job))
    space = checked_space(data, scatter.moments(), options)
    if data.group.is_root and data.job.n_features > _NUMPY_SIZE:
        import scipy.linalg  # noqa: F401  (before the threads are set, so that its BLAS obeys too)
    return data.on_root(leading_eigenpairs, scatter.state["products"], space, options)


def cost(job: Job, options: PCAOptions) -> Plan:
    d = job.n_features
    return job.plan(
        "regular",
        Scatter.demand(job),
        passes=1,
        seconds=scatter_seconds(job) + eigen_seconds(job),
        message=8 * (d * d + d + 1),
        columns=d / 2,
        reserved=eigen_bytes(d, options),
    )


def scatter_seconds(job: Job) -> float:
    d, density = job.n_features, job.density
    if density is not None and density < DENSE_GRAM_DENSITY:
        return job.product_seconds(10 * d * density) + job.slab_rows / Scatter.demand(job).rows * d * d / 1e8
    return job.slab_rows * d * d / FLOPS[job.dtype] / job.threads


def eigen_seconds(job: Job) -> float:
    # Half of the reduction to tridiagonal form waits for memory, and threads help it little.
    return 5 * job.n_features**3 / FLOPS[DOUBLE] / job.threads**0.5


def eigen_bytes(d: int, options: PCAOptions) -> int:
    return 8 * d * (4 * d if d <= _NUMPY_SIZE else 4 * (options.n_components or d // 2) + 64)


def leading_eigenpairs(cross_products: Array, space: Space, options: PCAOptions) -> Spectrum:
    covariance, d = space.covariance(cross_products), len(cross_products)
    if d <= _NUMPY_SIZE:
        values, columns = np.linalg.eigh(covariance)
        k = count_wanted(values[::-1], space, options) or d
        images = covariance @ columns[:, -k:]
    else:
        from scipy import linalg

        matrix, diagonal = covariance.T, covariance.diagonal().copy()
        subset = d - (options.n_components or d), d - 1
        values, columns = linalg.eigh(matrix, overwrite_a=True, check_finite=False, subset_by_index=subset)
        k = count_wanted(values[::-1], space, options) or d
        np.fill_diagonal(matrix, diagonal)  # LAPACK left the other triangle alone
        images = linalg.blas.dsymm(1, matrix, columns[:, -k:], lower=False)
    values, columns = values[-k:], columns[:, -k:]
    residuals = lengths((images - columns * values).T)
    vectors = np.ascontiguousarray(columns.T[::-1])
    return Spectrum("regular", space, values[::-1], vectors, residuals[::-1], from_gram=True)
