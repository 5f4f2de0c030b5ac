"""Exact Lloyd: full passes, one Allreduce each, with scikit-learn's rule for stopping."""

from collections.abc import Callable

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan
from mpipca.engine.space import Space
from mpipca.engine.summaries import Moments
from mpipca.kmeans import sample, summaries
from mpipca.kmeans.labels import label_bytes
from mpipca.kmeans.steps import Clustering, Lloyd
from mpipca.options import KMeansOptions

_LIKELY_STEPS = 50


def solve(data: Dataset, options: KMeansOptions, start: Array | None, seed: int) -> Clustering:
    least_shift = options.tol * mean_variance(data) if options.tol else 0
    if start is None:
        start = remembered_start(data, lambda: _seeds(data, options, seed))
    return Lloyd(data, start).run(options.max_iter, lambda progress: progress.shift <= least_shift)


def cost(job: Job, options: KMeansOptions) -> Plan:
    sampling = sample.memory(job, options.k, sample.seeding_size(options.k))
    return plan_passes(job, "lloyd", options.k, 3 + min(options.max_iter, _LIKELY_STEPS), sampling)


def plan_passes(job: Job, mode: str, k: int, passes: int, reserved: int) -> Plan:
    return job.plan(
        mode,
        summaries.demand(job, k),
        passes=passes,
        seconds=passes * job.product_seconds(k),
        message=8 * k * (job.n_features + 2),
        columns=k,
        reserved=reserved + label_bytes(job) + 80 * k * job.n_features,
    )


def remembered_start(data: Dataset, find: Callable[[], Array]) -> Array:
    return data.journal.remember("kmeans/start", lambda: {"centres": find()})["centres"]


def mean_variance(data: Dataset) -> float:
    """Of the columns as the frame shows them, with divisor n."""
    moments = data.journal.remember("spread", lambda: data.reduce(Moments(data.job)).state)
    space = Space.of(moments, data.frame, data.preparation, centre=True, standardize=False)
    return float(np.nan_to_num(space.variances.mean(), posinf=0)) * (space.n - 1) / space.n


def _seeds(data: Dataset, options: KMeansOptions, seed: int) -> Array:
    drawn = sample.draw(data, options.k, sample.seeding_size(options.k), seed)
    rows, copies = np.unique(
        drawn.rows[drawn.seeds(options.k, options.init_method or "kmeans++")], return_inverse=True
    )
    return data.take(rows)[0][copies]
