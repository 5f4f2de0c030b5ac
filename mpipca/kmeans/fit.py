"""From a dataset to a k-means model, through any solver: each is a `solve` and a pure `cost`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, spans
from mpipca.engine.dataset import Dataset, Iteration
from mpipca.engine.learning import learned
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.statistics import SMALLEST, TOO_LARGE, Statistics
from mpipca.engine.summaries import Moments, Weighed
from mpipca.errors import require, warn
from mpipca.kernels.blocks import Centering
from mpipca.kmeans import auto, lloyd, minibatch, silhouette
from mpipca.kmeans.sample import Sample
from mpipca.kmeans.sphere import Sphere
from mpipca.kmeans.steps import Attempt, Clustering, Solver, run
from mpipca.kmeans.summaries import Tally
from mpipca.models.kmeans import KMeansModel
from mpipca.options import KMeansOptions
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.preparation.steps import Direction
from mpipca.units import count

SOLVERS: dict[str, Solver] = {"auto": auto, "minibatch": minibatch, "lloyd": lloyd}
_ORDERING_DIGITS = 7
_ORDERING_COLUMNS = 64  # that are looked at together; the first few nearly always decide


@dataclass
class Best(Iteration):
    """The best result of the attempts so far."""

    best: State
    is_done: bool
    stores_its_end = True

    def stored(self) -> State:
        return self.best


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    """Of the largest k, with the passes of all."""
    _require_rows(workload.n_rows, options)
    others = (options.restarts > 1) + (len(options.ks) > 1)  # results that wait to be beaten
    taken = workload.taken + others * 8 * options.k * workload.n_features
    taken += silhouette.memory(workload, options.k) if len(options.ks) > 1 else 0
    plans = [
        SOLVERS[options.mode].cost(replace(workload, taken=taken), replace(options, n_clusters=k))
        for k in sorted(options.ks)
    ]
    return replace(plans[-1], passes=sum(plan.passes for plan in plans))


def fit(data: Dataset, options: KMeansOptions, init: Array | None) -> KMeansModel:
    """`init` holds starting centres in the input's units, over the selected features."""
    data, preparation, mean = _scaled(data, options)
    sphere = Sphere.of(data.centering) if options.metric == "cosine" else Sphere()
    start = None if init is None else data.centering.apply(preparation.mask.kept(init))
    require(start is None or np.isfinite(start).all(), "--init holds a value that is not finite. Mend it.")
    sample = Sample(data, options.k if options.mode == "lloyd" else 1)
    attempt = Attempt(data, options, sphere, sample, start=None if start is None else sphere.project(start))
    best = _best_restart(attempt, mean) if len(options.ks) == 1 else _best_k(attempt, mean)
    _comment(best, data, options)
    return KMeansModel(
        _preparation=preparation,
        n_samples=int(best["sizes"].sum()),
        mode=options.mode,
        converged=bool(best["converged"]),
        cluster_centers=preparation.mask.expanded(best["centres"]),
        cluster_sizes=best["sizes"],
        origin=preparation.mask.expanded(data.centering.shift),
        inertia=float(best["inertia"][0]),
        n_iter=int(best["n_iter"]),
        tried_k=np.array(options.ks) if len(options.ks) > 1 else None,
        tried_inertia=best.get("tried_inertia"),
        tried_silhouette=best.get("tried_silhouette"),
    )


def _best_k(attempt: Attempt, mean: Array) -> State:
    data, options = attempt.data, attempt.options

    def at(best: State | None) -> Best:
        best = best or {"tried_inertia": np.empty(0), "tried_silhouette": np.empty(0)}
        return Best(best, len(best["tried_inertia"]) == len(options.ks))

    def step(tried: Best) -> Best:
        best, k = tried.best, options.ks[len(tried.best["tried_inertia"])]
        found = _best_restart(replace(attempt, options=replace(options, n_clusters=k)), mean)
        score = silhouette.sampled(data, data.centering.apply(found["centres"]), options)
        data.forget("best")
        is_better = score > best["tried_silhouette"].max(initial=-np.inf)
        scores = {"tried_inertia": found["inertia"], "tried_silhouette": np.array(score)}
        return at(
            (found if is_better else best) | {name: np.append(best[name], scores[name]) for name in scores}
        )

    return data.iterate("tried", at, step).best


def _best_restart(attempt: Attempt, mean: Array) -> State:
    data, options, is_seeded = attempt.data, attempt.options, attempt.start is None

    def at(best: State | None) -> Best:
        best = best or {"restarts": np.array(0)}
        return Best(best, int(best["restarts"]) >= (options.restarts if is_seeded else 1))

    def step(restarts: Best) -> Best:
        best, number = restarts.best, int(restarts.best["restarts"])
        found = _measure(data, SOLVERS[options.mode].solve(replace(attempt, number=number)), mean, is_seeded)
        if not found["n_iter"] and not found["sizes"].all():  # only an exact pass fills an empty cluster
            filled = run(attempt, data.centering.apply(found["centres"]), options.max_iter, lambda _: True)
            found = _measure(data, filled, mean, is_seeded)
        data.forget("kmeans/")
        is_better = data.agreed(not number or found["inertia"][0] < best["inertia"][0])
        return at((found if is_better else best) | {"restarts": np.array(number + 1)})

    best = data.iterate("best", at, step).best
    require(np.isfinite(best["inertia"][0]), TOO_LARGE)
    return best


def _scaled(data: Dataset, options: KMeansOptions) -> tuple[Dataset, Preparation, Array]:
    """The data as it is clustered; the model's preparation; and a point for columns that weigh nothing."""
    _require_rows(data.workload.n_rows, options)
    data, sample = learned(data, options.standardize, cost=partial(cost, options=options))
    _require_rows(data.n_samples, options)
    if options.metric == "cosine":
        data = _on_sphere(data, sample).planned(partial(cost, options=options))
        return data, data.preparation, np.zeros_like(data.centering.shift)
    data, sizes = data.planned(partial(cost, options=options)), np.abs(sample, out=sample)
    preparation, shift, mean = data.preparation, data.centering.shift, data.centering.shift
    looks_tiny = 0 < sizes.max() < SMALLEST  # only the moments of all rows can justify a refusal
    if options.standardize or preparation.factor is not None or looks_tiny:
        exact = data.in_precision(DOUBLE)
        moments = data.remember("moments", lambda: exact.reduce(Moments(data.workload)).state)
        statistics = Statistics.of(moments, exact.centering, preparation, True, options.standardize)
        statistics.require_finite()
        preparation, mean = statistics.taught(preparation), statistics.mean
    elif _is_centred(sizes, shift):  # as scores are; without a shift, a pass need not copy the rows
        shift = np.zeros_like(shift)
    return data.centred(replace(data.centering, shift=shift, factor=preparation.factor)), preparation, mean


def _on_sphere(data: Dataset, sample: Array) -> Dataset:
    """With rows of length 1. Dense ones are shifted, since they often point much the same way."""
    preparation = replace(data.preparation, direction=Direction("cosine"))
    shift = np.zeros_like(data.centering.shift)
    directions = preparation.steps[-1].apply(Rows(sample + data.centering.shift, range(len(sample)))).values
    if data.workload.density is None and len(directions):
        shift = directions.mean(axis=0)
    data = data.prepared(preparation)
    if not len(directions):
        has_directions = data.reduce(Weighed(data.workload)).state["count"][0]
        require(has_directions, "Every row is zero, and so has no direction. Leave out --metric cosine.")
    return data.centred(Centering(shift, data.centering.dtype, preparation.factor))


def _is_centred(sizes: Array, shift: Array) -> bool:
    """Whether each column's shift is within the median size of its shifted values."""
    return bool((2 * (sizes >= np.abs(shift)).sum(axis=0) >= len(sizes)).all())


def _measure(data: Dataset, clustering: Clustering, mean: Array, reorder: bool) -> State:
    """Sizes and inertia of the centres exactly as they will be saved and used."""
    centering, centres = data.centering, data.agreed(clustering.centres)
    facts = {"n_iter": np.array(clustering.n_iter), "converged": np.array(clustering.converged)}
    if reorder:
        centres = centres[_by_coordinates(centres)]
    if centering.factor is not None:
        centres = centres / np.where(centering.factor != 0, centering.factor, 1)
    centres = np.add(centres, centering.shift, out=centres if reorder else None)
    if centering.factor is not None:
        centres[:, centering.factor == 0] = mean[centering.factor == 0]
    del clustering  # its memory goes to the next copy
    tally = data.reduce(Tally(data.workload, centering.apply(centres))).state
    return tally | facts | {"centres": centres}


def _by_coordinates(centres: Array) -> Array:
    """Their order, rounded so that the order of summation cannot swap two clusters."""
    ranks = np.zeros(len(centres), int)
    for part in spans(0, centres.shape[1], _ORDERING_COLUMNS):
        sizes = np.abs(centres[:, part]).max(axis=0)
        rounded = np.round(centres[:, part] / np.where(sizes > 0, sizes, 1), _ORDERING_DIGITS)
        keys = np.column_stack([ranks, rounded])
        order = np.lexsort(keys.T[::-1])
        is_new = (np.diff(keys[order], axis=0) != 0).any(axis=1)
        if is_new.all():
            break
        ranks[order] = np.append(0, is_new.cumsum())
    return order


def _comment(result: State, data: Dataset, options: KMeansOptions) -> None:
    k = len(result["sizes"])
    if zeros := data.n_samples - int(result["sizes"].sum()):
        warn(f"Left out {count(zeros, 'row')} of length 0, which have no direction. Their cluster is -1.")
    if empty := int((result["sizes"] == 0).sum()):
        warn(
            f"Only {count(k - empty, 'distinct cluster')} of the {k} asked for "
            "could be filled. The data may have too few distinct rows; consider a smaller -k."
        )
    if not result["converged"]:
        limit = SOLVERS[options.mode].STEP_LIMIT
        warn(f"k-means has not converged: its centres were still moving. Raise {limit} to go on.")


def _require_rows(n: int, options: KMeansOptions) -> None:
    require(options.k <= n, f"{count(n, 'row')} cannot fill {options.k} clusters. Give a smaller -k.")
