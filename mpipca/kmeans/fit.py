"""From a dataset to a k-means model, through any solver: each is a `solve` and a pure `cost`."""

from dataclasses import replace
from types import ModuleType

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan
from mpipca.engine.space import SMALLEST, TOO_LARGE, Space
from mpipca.engine.summaries import Moments
from mpipca.engine.survey import survey
from mpipca.errors import require, warn
from mpipca.kmeans import auto, lloyd, minibatch
from mpipca.kmeans.labels import Assignment
from mpipca.kmeans.steps import Clustering
from mpipca.kmeans.summaries import Tally
from mpipca.models.kmeans import KMeansModel
from mpipca.options import KMeansOptions
from mpipca.units import count

SOLVERS: dict[str, ModuleType] = {"auto": auto, "minibatch": minibatch, "lloyd": lloyd}
_RESTART_STRIDE = 0x9E3779B97F4A7C15  # keeps one seed's restarts apart from the next seeds


def plan(job: Job, options: KMeansOptions) -> Plan:
    _require_rows(job.n_rows, options)
    chosen: Plan = SOLVERS[options.mode].cost(job, options)
    job.require_fit(chosen)
    return chosen


def fit(data: Dataset, options: KMeansOptions, init: Array | None) -> KMeansModel:
    """`init` holds starting centres in the input's units, over the selected features."""
    _require_rows(data.job.n_rows, options)
    sizes = np.abs(survey(data))
    is_centred = _is_centred(sizes, data.frame.shift)
    looks_tiny = 0 < sizes.max() < SMALLEST  # only the moments of all rows can justify a refusal
    del sizes
    _require_rows(data.n_samples, options)
    frame, preparation, journal = data.frame, data.preparation, data.journal
    data.job = replace(data.job, dtype=frame.dtype)
    data.follow(plan(data.job, options))
    mean = frame.shift
    if options.standardize or preparation.feature_weights is not None or looks_tiny:
        data.frame = replace(frame, dtype=DOUBLE)
        moments = journal.remember("moments", lambda: data.reduce(Moments(data.job)).state)
        space = Space.of(moments, data.frame, preparation, centre=True, standardize=options.standardize)
        space.require_finite()
        preparation, mean = space.completes(preparation), space.mean
    elif is_centred:  # as scores are; without a shift, a pass need not copy the rows
        frame = replace(frame, shift=np.zeros_like(mean))
    data.frame = frame = replace(frame, factor=preparation.factor)
    start = None if init is None else frame.place(preparation.kept(init))
    require(start is None or np.isfinite(start).all(), "--init holds a value that is not finite. Mend it.")

    best = journal.recall("best") or {"restarts": np.array(0)}
    for restart in range(int(best["restarts"]), options.restarts if init is None else 1):
        seed = (data.seed + restart * _RESTART_STRIDE) % 2**63
        found = _measure(data, SOLVERS[options.mode].solve(data, options, start, seed), mean, init is None)
        is_better = data.group.broadcast(not restart or found["inertia"][0] < best["inertia"][0])
        best = (found if is_better else best) | {"restarts": np.array(restart + 1)}
        journal.forget("kmeans/")
        journal.record("best", best)

    require(np.isfinite(best["inertia"][0]), TOO_LARGE)
    _comment(best, options)
    return KMeansModel(
        _preparation=preparation,
        n_samples=data.n_samples,
        mode=options.mode,
        converged=bool(best["converged"]),
        cluster_centers=preparation.expanded(best["centres"]),
        cluster_sizes=best["sizes"],
        origin=preparation.expanded(frame.shift),
        inertia=float(best["inertia"][0]),
        n_iter=int(best["n_iter"]),
    )


def _is_centred(sizes: Array, shift: Array) -> bool:
    """Whether each column's shift is within the median size of its shifted values."""
    return bool((2 * (sizes >= np.abs(shift)).sum(axis=0) >= len(sizes)).all())


def _measure(data: Dataset, clustering: Clustering, mean: Array, reorder: bool) -> State:
    """Sizes and inertia of the centres exactly as they will be saved and used."""
    frame, placed = data.frame, data.group.broadcast(clustering.centres)
    labels, previous = clustering.labels, clustering.labelled_with
    if reorder:  # by coordinates, rounded so that the order of summation cannot swap two clusters
        spread = np.abs(placed).max(axis=0)
        order = np.lexsort(np.round(placed / np.where(spread > 0, spread, 1), 7).T[::-1])
        placed, previous = placed[order], None if previous is None else previous[order]
        if labels:
            labels.renumber(np.argsort(order))
    factor = np.ones_like(mean) if frame.factor is None else frame.factor
    centres = np.where(factor != 0, frame.shift + placed / np.where(factor != 0, factor, 1), mean)
    tally = data.reduce(
        Tally(data.job, Assignment(frame.place(centres), frame.dtype, labels, previous))
    ).state
    return tally | {
        "centres": centres,
        "n_iter": np.array(clustering.n_iter),
        "converged": np.array(clustering.converged),
    }


def _comment(result: State, options: KMeansOptions) -> None:
    if empty := int((result["sizes"] == 0).sum()):
        warn(
            f"Only {count(options.k - empty, 'distinct cluster')} of the {options.k} asked for "
            "could be filled. The data may have too few distinct rows; consider a smaller -k."
        )
    if not result["converged"]:
        limit = "--local-lloyd-max-iter" if options.mode == "minibatch" else "--max-iter"
        warn(f"k-means has not converged: its centres were still moving. Raise {limit} to go on.")


def _require_rows(n: int, options: KMeansOptions) -> None:
    require(options.k <= n, f"{count(n, 'row')} cannot fill {options.k} clusters. Give a smaller -k.")
