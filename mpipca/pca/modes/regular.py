"""Exact PCA from the scatter matrix: one pass, d² memory and n·d² flops.

Rank 0 finds the eigenpairs with LAPACK. Under `auto`, all ranks iterate on a large matrix instead.
"""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import divided, free_buffers
from mpipca.engine.divided import Vectors
from mpipca.engine.plan import FLOPS, Plan, Workload
from mpipca.engine.summaries import Scatter
from mpipca.kernels import eigen
from mpipca.kernels.products import DENSE_GRAM_DENSITY
from mpipca.options import PCAOptions
from mpipca.pca.iterative import chebyshev
from mpipca.pca.rounding import checked_statistics, require_single_suffices
from mpipca.pca.spectrum import Spectrum, count_wanted
from mpipca.preparation.statistics import Statistics

_SPARSE_PAIR_COLUMNS = 4  # a pair of stored values costs as much as so many columns of a float64 product
_EIGEN_FLOPS = 5  # times d³, at BLAS's rate: half of the reduction to tridiagonal form waits for memory
_NOTICED_SECONDS = 0.15  # a shorter wait for LAPACK is worth its further digits


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    """Collective: sum the scatter matrix in one pass, and find its leading eigenpairs."""
    is_filtered = _is_filtered(data.workload, options)
    scatter = data.reduce(Scatter(data.workload, is_divided=is_filtered))
    free_buffers(data)
    statistics = checked_statistics(data, scatter.moments(), options)
    if not is_filtered:
        return data.once(leading_eigenpairs, scatter.state["products"], statistics, options)

    matrix = _covariance_over_trace(data, scatter, statistics)
    require_single_suffices(data, matrix.is_finite())
    spectrum = chebyshev.leading_eigenpairs(data, matrix, statistics, options, eigen_seconds(data.workload))
    if spectrum is not None:
        return spectrum
    covariance = matrix.columns(DOUBLE)
    covariance *= statistics.total_variance
    return data.once(_by_lapack, covariance, statistics, options)


def _covariance_over_trace(data: Dataset, scatter: Scatter, statistics: Statistics) -> Vectors:
    """The matrix (d, d) in the products' type, divided among the ranks. It takes the scatter's memory."""
    matrix = divided(data).with_local(scatter.state.pop("products").T)
    matrix.subtract_outer(statistics.weight * statistics.offset, statistics.offset)
    factor = statistics.factor / (np.sqrt(statistics.divisor) * np.sqrt(statistics.total_variance))
    matrix *= factor[:, None]
    matrix *= factor
    return matrix.astype(data.centering.dtype)


def leading_eigenpairs(cross_products: Array, statistics: Statistics, options: PCAOptions) -> Spectrum:
    """On one rank: the spectrum from a `Scatter`'s products (d, d), which become the covariance in place."""
    return _by_lapack(statistics.covariance(cross_products), statistics, options)


def _by_lapack(covariance: Array, statistics: Statistics, options: PCAOptions) -> Spectrum:
    values, vectors = eigen.largest_pairs(covariance, options.n_components)
    k = count_wanted(values, statistics, options) or len(values)
    values = values[:k]
    vectors = vectors[:k].copy()
    residuals = vectors @ covariance - values[:, None] * vectors
    return Spectrum("regular", statistics, values, Vectors.of(vectors), Vectors.of(residuals), from_gram=True)


def cost(workload: Workload, options: PCAOptions) -> Plan:
    """The plan of one pass and the solve after it."""
    d = workload.n_features
    solving = eigen_seconds(workload)
    reserved = eigen.working_bytes(d, options.n_components)
    if is_filtered := _is_filtered(workload, options):
        solving = _filtering_seconds(workload, options)
        reserved = max(reserved, chebyshev.working_bytes(workload, options))
        reserved += workload.dtype.itemsize * d * workload.per_rank(d)  # a rank's part of the matrix
    plan = Scatter.plan(workload, "regular", scatter_seconds(workload) + solving, reserved)
    return replace(plan, smaller_mode="krylov", iterates=is_filtered)


def _is_filtered(workload: Workload, options: PCAOptions) -> bool:
    """Whether all ranks iterate on the matrix.

    Only `auto` may, as `regular` promises more digits than --tol.
    """
    is_worth_it = max(_NOTICED_SECONDS, _filtering_seconds(workload, options)) < eigen_seconds(workload)
    return options.mode == "auto" and options.variance != 1 and is_worth_it


def _filtering_seconds(workload: Workload, options: PCAOptions) -> float:
    width = chebyshev.first_width(workload, options)
    rank_0 = chebyshev.LIKELY_SOLVES * eigen_seconds_of(width, workload)
    return chebyshev.LIKELY_STEPS * chebyshev.step_seconds(workload, width) + rank_0


def scatter_seconds(workload: Workload) -> float:
    """The time that a rank takes to sum its rows' scatter matrix."""
    d, density = workload.n_features, workload.density
    if density is None or density >= DENSE_GRAM_DENSITY:
        return workload.slab_rows * d * d / FLOPS[workload.dtype] / workload.threads
    return replace(workload, dtype=DOUBLE).product_seconds(_SPARSE_PAIR_COLUMNS * d * density)


def eigen_seconds(workload: Workload) -> float:
    """The time that LAPACK takes on the covariance."""
    return eigen_seconds_of(workload.n_features, workload)


def eigen_seconds_of(size: int, workload: Workload) -> float:
    """The time that LAPACK takes on a symmetric matrix of this size."""
    return _EIGEN_FLOPS * size**3 / FLOPS[DOUBLE] / workload.threads**0.5
