"""The default mode: search on mini-batches, then finish with a few exact passes."""

import numpy as np

from mpipca.engine.plan import Plan, Workload
from mpipca.kmeans import lloyd, sample, search
from mpipca.kmeans.steps import Attempt, Clustering, run
from mpipca.options import KMeansOptions

STEP_LIMIT = "--max-iter"
_USUAL_PASS = 1e9  # multiplications
_TOL_FACTORS = 0.01, 50
_HOPELESS_GAIN = 0.1  # more than any pass gains after the search


def solve(attempt: Attempt) -> Clustering:
    """A pass must gain more to be repeated the more it costs."""
    workload, options = attempt.data.workload, attempt.options
    start = lloyd.starting_centres(attempt, search.find_centres)
    work = workload.n_rows * options.k * (workload.n_features + 16)
    tol = options.tol * np.clip(work / _USUAL_PASS, *_TOL_FACTORS)
    if tol >= _HOPELESS_GAIN and attempt.start is None:
        return Clustering(start, 0, True)
    return run(attempt, start, options.max_iter, lambda step: step.gain <= tol * step.inertia, overshoot=True)


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    k = options.k
    seeding = sample.memory(workload, min(k, search.SEEDS))
    passes = 4 + int(search.passes(workload, k, options.tol))
    besides = seeding + search.reading_room(workload, k)
    return lloyd.plan_passes(workload, "auto", k, passes, besides)
