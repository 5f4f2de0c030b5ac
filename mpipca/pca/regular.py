"""Exact PCA from the scatter matrix: one pass, d² memory, n·d² flops."""

from dataclasses import replace

from mpipca.arrays import DOUBLE, Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import FLOPS, Plan, Workload
from mpipca.engine.summaries import Scatter
from mpipca.kernels import eigen
from mpipca.kernels.products import DENSE_GRAM_DENSITY
from mpipca.options import PCAOptions
from mpipca.pca.rounding import checked_statistics
from mpipca.pca.spectrum import Spectrum, count_wanted
from mpipca.preparation.statistics import Statistics

_SPARSE_PAIR_COLUMNS = 4  # a pair of stored values costs as much as so many columns of a float64 product
_EIGEN_FLOPS = 5  # times d³, at BLAS's rate: half of the reduction to tridiagonal form waits for memory


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    scatter = data.reduce(Scatter(data.workload))
    statistics = checked_statistics(data, scatter.moments(), options)
    return data.once(leading_eigenpairs, scatter.state["products"], statistics, options)


def leading_eigenpairs(cross_products: Array, statistics: Statistics, options: PCAOptions) -> Spectrum:
    covariance = statistics.covariance(cross_products)
    values, vectors = eigen.largest_pairs(covariance, options.n_components)
    k = count_wanted(values, statistics, options) or len(values)
    values, vectors = values[:k], vectors[:k].copy()
    residuals = vectors @ covariance - values[:, None] * vectors
    return Spectrum("regular", statistics, values, vectors, residuals, from_gram=True)


def cost(workload: Workload, options: PCAOptions) -> Plan:
    seconds = scatter_seconds(workload) + eigen_seconds(workload)
    reserved = eigen.working_bytes(workload.n_features, options.n_components)
    plan = Scatter.plan(workload, "regular", seconds, reserved)
    return replace(plan, smaller_mode="krylov")


def scatter_seconds(workload: Workload) -> float:
    d, density = workload.n_features, workload.density
    if density is None or density >= DENSE_GRAM_DENSITY:
        return workload.slab_rows * d * d / FLOPS[workload.dtype] / workload.threads
    return replace(workload, dtype=DOUBLE).product_seconds(_SPARSE_PAIR_COLUMNS * d * density)


def eigen_seconds(workload: Workload) -> float:
    return _EIGEN_FLOPS * workload.n_features**3 / FLOPS[DOUBLE] / workload.threads**0.5
