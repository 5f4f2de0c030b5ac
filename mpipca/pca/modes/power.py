"""The power method with Hotelling's deflation.

It runs on the d x d covariance on rank 0. Where that does not fit in memory, each product is a pass.
"""

from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import divided
from mpipca.engine.plan import CACHED_BYTES_PER_SECOND, Plan, Workload
from mpipca.engine.summaries import Scatter
from mpipca.options import PCAOptions
from mpipca.pca.iterative import operator, probes
from mpipca.pca.iterative.operator import READING_COLUMNS
from mpipca.pca.iterative.power_iteration import PowerIteration
from mpipca.pca.modes import regular
from mpipca.pca.rounding import checked_statistics, require_single_suffices
from mpipca.pca.spectrum import Spectrum
from mpipca.preparation.statistics import Statistics

_ITERATION = "pca/power/iteration"  # in a checkpoint
_LIKELY_ITERATIONS = 50  # for each component, in the plan alone
_LIKELY_COMPONENTS = 16  # for --variance
_WORKING_COPIES = 12  # of the components


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    """Collective: the wanted eigenpairs, to --tol.

    A resumed job keeps to the matrix or to passes, as it began.
    """
    fits = _matrix_fits(data.workload, options)
    way = data.journal.remember("pca/power/way", lambda: {"matrix": np.array(fits)})
    result = (_on_matrix if way["matrix"] else _by_passes)(data, options).result
    assert result is not None
    return replace(result, from_gram=bool(way["matrix"]))


def cost(workload: Workload, options: PCAOptions) -> Plan:
    """The plan with the matrix if that fits, and otherwise the plan by passes."""
    if _matrix_fits(workload, options):
        return _matrix_cost(workload, options)
    d = workload.n_features
    k = options.n_components or _LIKELY_COMPONENTS
    passes = k * min(_LIKELY_ITERATIONS, options.max_iter)
    passes = min(passes, options.max_passes or passes)
    return workload.plan(
        "power",
        operator.demand(workload, max(k, probes.COUNT)),
        passes=passes,
        seconds=passes * workload.product_seconds(READING_COLUMNS),
        message=8 * d,
        reserved=_WORKING_COPIES * 8 * k * d,
    )


def iterated(
    iteration: PowerIteration, matrix: Array, statistics: Statistics, seconds: float
) -> PowerIteration:
    """Iterate on a covariance matrix (d, d) until the iteration is done, or for about so many seconds."""
    deadline = perf_counter() + seconds
    while True:
        iteration.advanced(iteration.block @ matrix, statistics)
        if iteration.is_done or perf_counter() >= deadline:
            return iteration


def _matrix_fits(workload: Workload, options: PCAOptions) -> bool:
    return workload.fits(_matrix_cost(workload, options))


def _matrix_cost(workload: Workload, options: PCAOptions) -> Plan:
    d = workload.n_features
    k = options.n_components or _LIKELY_COMPONENTS
    seconds = regular.scatter_seconds(workload) + k * _LIKELY_ITERATIONS * 8 * d * d / CACHED_BYTES_PER_SECOND
    return Scatter.plan(workload, "power", seconds, reserved=_WORKING_COPIES * 8 * k * d)


def _on_matrix(data: Dataset, options: PCAOptions) -> PowerIteration:
    """Collective: sum the covariance in one pass, and iterate on it on rank 0."""

    def summed() -> State:
        scatter = data.reduce(Scatter(data.workload))
        moments = scatter.moments()
        statistics = checked_statistics(data, moments, options)
        return moments | {"covariance": statistics.covariance(scatter.state["products"])}

    known = data.journal.remember("pca/power/matrix", summed)
    statistics = checked_statistics(data, known, options)
    start = partial(data.once, PowerIteration, options, len(statistics.mean), data.options.seed, np.inf)
    work = known["covariance"], statistics, data.journal.round_seconds
    return data.journal.iterate(_ITERATION, start, lambda iteration: data.once(iterated, iteration, *work))


def _by_passes(data: Dataset, options: PCAOptions) -> PowerIteration:
    """Collective: iterate with a pass over the data for each product."""
    covariance = operator.CovarianceOperator(data, options)
    d = data.workload.n_features
    limit = (options.max_passes or np.inf) - options.standardize

    def step(iteration: PowerIteration) -> PowerIteration:
        images = covariance.times(divided(data, iteration.block)).gathered()
        iteration = data.once(iteration.advanced, images, covariance.statistics)
        if iteration.values.size:
            suffices = precision.can_iterate(iteration.values, iteration.rounding, options.tol)
            require_single_suffices(data, suffices)
        return iteration

    start = partial(data.once, PowerIteration, options, d, data.options.seed, limit)
    return data.journal.iterate(_ITERATION, start, step)
