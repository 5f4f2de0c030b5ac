"""Lloyd's algorithm (1982), with scikit-learn's rule for stopping. Each step is a pass and an Allreduce."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.summaries import Moments
from mpipca.kernels import compiled
from mpipca.kernels.bounds import Bounds
from mpipca.kmeans import sample, summaries
from mpipca.kmeans.attempt import Attempt, Clustering
from mpipca.kmeans.lloyd_steps import run
from mpipca.options import KMeansOptions
from mpipca.preparation.statistics import Statistics

STEP_LIMIT = "--max-iter"
_LIKELY_STEPS = 50  # for the plan alone
_CENTRE_COPIES = 2  # besides a pass's own: the centres and their last moves


def solve(attempt: Attempt) -> Clustering:
    """Collective: step until the centres' squared moves are within --tol of the features' mean variance."""
    options = attempt.options
    least_shift = options.tol * mean_variance(attempt.data) if options.tol else 0
    start = starting_centres(attempt, lambda attempt: attempt.seeds(options.k))
    return run(attempt, {"centres": start}, options.max_iter, lambda progress: progress.shift <= least_shift)


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    """The plan of a usual number of steps."""
    passes = 3 + min(options.max_iter, _LIKELY_STEPS)
    plan = partial(plan_passes, workload, "lloyd", options.k, passes)
    return with_bounds(workload, options.k, plan, sample.memory(workload, options.k))


def with_bounds(workload: Workload, k: int, plan_beside: Callable[[int], Plan], reserved: int) -> Plan:
    """The plan with room for `Bounds`, if they are of use and cost no worker; or else the one without.

    `plan_beside` gives the plan that leaves so many bytes free, and `reserved` are needed in any case.
    """
    plain = plan_beside(reserved)
    size = Bounds.memory(workload.slab_rows, k, workload.n_features)
    if (
        workload.density is not None
        or compiled.active() is None
        or size > workload.ledger.allowance("bounds")
    ):
        return plain
    bounded = replace(plan_beside(reserved + size), has_bounds=True)
    return bounded if workload.fits(bounded) and bounded.workers == plain.workers else plain


def plan_passes(workload: Workload, mode: str, k: int, passes: int, reserved: int) -> Plan:
    """The plan of so many passes that each assign all rows to k centres."""
    return workload.plan(
        mode,
        summaries.demand(workload, k),
        passes=passes,
        seconds=passes * workload.product_seconds(k),
        message=8 * k * (workload.n_features + 2),
        reserved=reserved + _CENTRE_COPIES * 8 * k * workload.n_features,
    )


def starting_centres(attempt: Attempt, find: Callable[[Attempt], Array]) -> Array:
    """The centres (k, d) of --init, or else those that `find` gives, which a checkpoint then holds."""
    if attempt.start is not None:
        return attempt.start
    return attempt.data.journal.remember("kmeans/start", lambda: {"centres": find(attempt)})["centres"]


def mean_variance(data: Dataset) -> float:
    """Collective: the mean of the columns' variances as blocks show them, with divisor n."""
    moments = data.journal.remember("spread", lambda: data.reduce(Moments(data.workload)).state)
    statistics = Statistics.of(moments, data.centering.shift, centre=True)
    variance = float(np.nan_to_num(statistics.variances.mean(), posinf=0))
    return variance * statistics.divisor / statistics.weight
