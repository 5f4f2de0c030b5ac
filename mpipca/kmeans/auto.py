"""The default mode: search on mini-batches, then finish with a few exact passes."""

from functools import partial

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.plan import Plan, Workload
from mpipca.kmeans import lloyd, sample, search
from mpipca.kmeans.batches import reading_ahead
from mpipca.kmeans.steps import Attempt, Clustering, run
from mpipca.options import KMeansOptions

STEP_LIMIT = "--max-iter"
_USUAL_PASS = 1e9  # multiplications
_TOL_FACTORS = 0.01, 50
_HOPELESS_GAIN = 0.1  # more than any pass gains after the search


def solve(attempt: Attempt) -> Clustering:
    start, tol = lloyd.starting_centres(attempt, search.find_centres), _least_gain(attempt)
    if tol >= _HOPELESS_GAIN and attempt.start is None:
        return Clustering(start, 1, True, tol)
    return finish(attempt, start)


def finish(attempt: Attempt, start: Array) -> Clustering:
    """Make exact steps until one gains too little."""
    tol, max_iter = _least_gain(attempt), attempt.options.max_iter
    return run(attempt, start, max_iter, lambda step: step.gain <= tol * step.inertia, overshoot=True)


def _least_gain(attempt: Attempt) -> float:
    """As a share of the inertia. A pass must gain more to be repeated the more it costs."""
    workload, options = attempt.data.workload, attempt.options
    work = workload.n_rows * options.k * (workload.n_features + 16)
    return float(options.tol * np.clip(work / _USUAL_PASS, *_TOL_FACTORS))


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    k = options.k
    seeding = sample.memory(workload, min(k, search.SEEDS))
    passes = 4 + int(search.passes(workload, k, options.tol))
    room = search.reading_room(workload, k)
    plan = partial(lloyd.plan_passes, workload, "auto", k, passes)
    return reading_ahead(workload, room, lambda reading: lloyd.with_bounds(workload, k, plan, seeding + reading))
