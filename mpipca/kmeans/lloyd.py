"""Exact Lloyd: full passes, one Allreduce each, with scikit-learn's rule for stopping."""

from collections.abc import Callable

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.statistics import Statistics
from mpipca.engine.summaries import Moments
from mpipca.kmeans import sample, summaries
from mpipca.kmeans.steps import Clustering, run
from mpipca.options import KMeansOptions

STEP_LIMIT = "--max-iter"
_LIKELY_STEPS = 50
_CENTRE_COPIES = 10  # the centres, their sums and moves, and what the kernels make of them


def solve(data: Dataset, options: KMeansOptions, start: Array | None, seed: int) -> Clustering:
    least_shift = options.tol * mean_variance(data) if options.tol else 0
    if start is None:
        start = remembered_start(data, lambda: _seeds(data, options, seed))
    return run(data, start, options.max_iter, lambda progress: progress.shift <= least_shift)


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    sampling = sample.memory(workload, options.k, sample.seeding_size(options.k))
    return plan_passes(workload, "lloyd", options.k, 3 + min(options.max_iter, _LIKELY_STEPS), sampling)


def plan_passes(workload: Workload, mode: str, k: int, passes: int, reserved: int) -> Plan:
    return workload.plan(
        mode,
        summaries.demand(workload, k),
        passes=passes,
        seconds=passes * workload.product_seconds(k),
        message=8 * k * (workload.n_features + 2),
        reserved=reserved + _CENTRE_COPIES * 8 * k * workload.n_features,
    )


def remembered_start(data: Dataset, find: Callable[[], Array]) -> Array:
    return data.remember("kmeans/start", lambda: {"centres": find()})["centres"]


def mean_variance(data: Dataset) -> float:
    """Of the columns as blocks show them, with divisor n."""
    moments = data.remember("spread", lambda: data.reduce(Moments(data.workload)).state)
    statistics = Statistics.of(moments, data.centering, data.preparation, centre=True, standardize=False)
    return (
        float(np.nan_to_num(statistics.variances.mean(), posinf=0)) * statistics.divisor / statistics.weight
    )


def _seeds(data: Dataset, options: KMeansOptions, seed: int) -> Array:
    drawn = sample.draw(data, options.k, sample.seeding_size(options.k), seed)
    rows, copies = np.unique(
        drawn.rows[drawn.seeds(options.k, options.init_method or "kmeans++")], return_inverse=True
    )
    return data.take(rows)[copies]
