"""The default mode: a search on mini-batches, and then a few exact steps of Lloyd's."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.derived import folded, free_buffers
from mpipca.engine.plan import Plan, Workload
from mpipca.kmeans import folding, groups, sample
from mpipca.kmeans.attempt import Attempt, Clustering
from mpipca.kmeans.batches import reading_ahead
from mpipca.kmeans.lloyd_steps import STEPS_NAME, run
from mpipca.kmeans.modes import lloyd
from mpipca.kmeans.search import breathing
from mpipca.kmeans.summaries import ClusterSums, Finder
from mpipca.options import KMeansOptions

STEP_LIMIT = "--max-iter"
_USUAL_PASS = 1e9  # multiplications
_TOL_FACTORS = 0.01, 50  # the least and the most that a job's size multiplies --tol by
_HOPELESS_GAIN = 0.1  # more than any pass gains after the search
_FORGONE_SHARE = 0.1  # of the least gain, that may be left untaken to save a whole pass


def solve(attempt: Attempt) -> Clustering:
    """Collective: search, and go on with exact steps until one gains too little.

    Where even the first is likely to gain next to nothing, it is left to the pass that measures the result.
    """
    start = lloyd.starting_centres(attempt, _searched_centres)
    tol = _least_gain(attempt)
    is_hopeless = tol >= _HOPELESS_GAIN
    may_be_done = is_hopeless or _has_shortcut(attempt.data.workload, attempt.options.k)
    if may_be_done and attempt.start is None and not attempt.data.journal.has(STEPS_NAME):
        forgone = tol if is_hopeless else _FORGONE_SHARE * tol
        return Clustering(start, n_iter=1, tol=forgone, go_on=partial(_finish, attempt))
    return _finish(attempt, {"centres": start})


def _finish(attempt: Attempt, first: State) -> Clustering:
    """Make exact steps until one gains too little."""
    tol = _least_gain(attempt)
    max_iter = attempt.options.max_iter
    return run(attempt, first, max_iter, lambda step: step.gain <= tol * step.inertia, overshoot=True)


def _least_gain(attempt: Attempt) -> float:
    """The share of the inertia that a step must gain to be followed by another.

    It rises with a step's cost.
    """
    workload, options = attempt.data.workload, attempt.options
    work = workload.n_rows * options.k * (workload.n_features + 16)
    return float(options.tol * np.clip(work / _USUAL_PASS, *_TOL_FACTORS))


def _has_shortcut(workload: Workload, k: int) -> bool:
    """Whether the search folds the rows or groups the centres."""
    return folding.pays(workload, k) or groups.are_needed(k)


def _searched_centres(attempt: Attempt) -> Array:
    """The centres (k, d) that the search finds.

    If the search has a shortcut, one pass by the same shortcut then makes each the mean of its whole rows.
    """
    data, k = attempt.data, attempt.options.k
    if not _has_shortcut(data.workload, k):
        return breathing.find_centres(attempt)
    matrix = attempt.sample.folding if folding.pays(data.workload, k) else None
    narrow = replace(attempt, data=folded(data, matrix), sphere=attempt.sphere.folded(matrix))
    rough = data.journal.remember("kmeans/rough", lambda: {"centres": breathing.find_centres(narrow)})
    centres = rough["centres"]
    del rough  # the centres are about to be copied
    free_buffers(data)
    found = None
    if groups.are_needed(k):
        found, order = groups.Groups.found(data, centres)
        centres = centres[order]
    finder: Finder = groups.finder(centres, found, data.workload.dtype)
    finder = finder if matrix is None else folding.FoldedFinder(finder, matrix)
    totals = data.reduce(ClusterSums(data.workload, k, finder)).state
    data.journal.forget("kmeans/rough")
    means = totals["sums"]
    is_filled = totals["weights"] > 0
    np.divide(means, totals["weights"][:, None], out=means, where=is_filled[:, None])
    means[~is_filled] = means[is_filled.argmax()]  # copies, which the exact passes fill if they can
    return attempt.sphere.project(means)


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    """The plan of the search and of a few exact passes."""
    k = options.k
    seeding = sample.memory(workload, min(k, breathing.SEEDS))
    passes = 4 + int(breathing.passes(workload, k, options.tol))
    plan = partial(lloyd.plan_passes, workload, "auto", k, passes)

    def plan_beside(reading: int) -> Plan:
        return lloyd.with_bounds(workload, k, plan, seeding + reading)

    return reading_ahead(workload, breathing.reading_room(workload, k), plan_beside)
