"""The default mode: search hard on a small weighted sample, then finish with a few exact passes."""

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.kmeans import lloyd, sample, swaps
from mpipca.kmeans.steps import Clustering, run
from mpipca.options import KMeansOptions

STEP_LIMIT = "--max-iter"
_ROWS_PER_CLUSTER = 128
_CHEAP_PASS = 5e7  # multiplications; below this, Lloyd runs to its fixed point
_SEARCH_WORK = 2e10
_RESTART_WORK = 4e6  # few rows make many shallow optima, and fresh starts cost next to nothing
_MOST_ATTEMPTS = 6


def solve(data: Dataset, options: KMeansOptions, start: Array | None, seed: int) -> Clustering:
    workload = data.workload
    if start is None:
        start = lloyd.remembered_start(data, lambda: _search(data, options, seed))
    tol = 0 if workload.n_rows * options.k * (workload.n_features + 16) < _CHEAP_PASS else options.tol
    return run(data, start, options.max_iter, lambda step: step.gain <= tol * step.inertia, overshoot=True)


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    return lloyd.plan_passes(
        workload, "auto", options.k, 6, sample.memory(workload, options.k, _sample_size(workload, options.k))
    )


def _sample_size(workload: Workload, k: int) -> int:
    size = max(2**15, _ROWS_PER_CLUSTER * k)
    size = workload.n_rows if workload.n_rows <= 2 * size else size
    while size > 4 * k and sample.memory(workload, k, size) > workload.memory // 2:
        size //= 2
    return size


def _search(data: Dataset, options: KMeansOptions, seed: int) -> Array:
    k = options.k
    drawn = sample.draw(data, k, _sample_size(data.workload, k), seed)
    small = drawn.data.workload
    step_work = small.n_rows * k * (small.n_features + 16)
    # At least what a couple of full passes cost, and more where steps are cheap.
    steps = int(min(1000, max(40, 2 * data.workload.n_rows / small.n_rows, _SEARCH_WORK / step_work)))

    def attempt(number: int) -> tuple[Array, float]:
        seeds = drawn.seeds(k, options.init_method or "kmeans++", number)
        places, copies = np.unique(seeds, return_inverse=True)
        return swaps.improve(drawn.data, drawn.data.take(places)[copies], steps)

    attempts = int(np.clip(_RESTART_WORK // step_work, 1, _MOST_ATTEMPTS))
    centres, _ = max(map(attempt, range(attempts)), key=lambda found: found[1])
    return centres if drawn.basis is None else data.once(np.matmul, centres, drawn.basis.T)
