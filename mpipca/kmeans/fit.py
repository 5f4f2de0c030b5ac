"""From a dataset to a k-means model, through any solver: each is a `solve` and a pure `cost`."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.dataset import Dataset, Iteration
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.statistics import SMALLEST, TOO_LARGE, Statistics
from mpipca.engine.summaries import Moments
from mpipca.engine.survey import survey
from mpipca.errors import require, warn
from mpipca.kmeans import auto, lloyd, minibatch
from mpipca.kmeans.steps import Clustering, Solver
from mpipca.kmeans.summaries import Tally
from mpipca.models.kmeans import KMeansModel
from mpipca.options import KMeansOptions
from mpipca.preparation.pipeline import Preparation
from mpipca.units import count

SOLVERS: dict[str, Solver] = {"auto": auto, "minibatch": minibatch, "lloyd": lloyd}
_RESTART_STRIDE = 0x9E3779B97F4A7C15  # keeps one seed's restarts apart from the next seeds
_ORDERING_DIGITS = 7


@dataclass
class Restarts(Iteration):
    best: State
    is_done: bool
    stores_its_end = True

    def stored(self) -> State:
        return self.best


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    _require_rows(workload.n_rows, options)
    return SOLVERS[options.mode].cost(workload, options)


def fit(data: Dataset, options: KMeansOptions, init: Array | None) -> KMeansModel:
    """`init` holds starting centres in the input's units, over the selected features."""
    data, preparation, mean = _scaled(data, options)
    start = None if init is None else data.centering.apply(preparation.mask.kept(init))
    require(start is None or np.isfinite(start).all(), "--init holds a value that is not finite. Mend it.")

    def at(best: State | None) -> Restarts:
        best = best or {"restarts": np.array(0)}
        return Restarts(best, int(best["restarts"]) >= (options.restarts if init is None else 1))

    def step(restarts: Restarts) -> Restarts:
        best, number = restarts.best, int(restarts.best["restarts"])
        seed = (data.seed + number * _RESTART_STRIDE) % 2**63
        found = _measure(data, SOLVERS[options.mode].solve(data, options, start, seed), mean, init is None)
        data.forget("kmeans/")
        is_better = data.agreed(not number or found["inertia"][0] < best["inertia"][0])
        return at((found if is_better else best) | {"restarts": np.array(number + 1)})

    best = data.iterate("best", at, step).best
    require(np.isfinite(best["inertia"][0]), TOO_LARGE)
    _comment(best, options)
    return KMeansModel(
        _preparation=preparation,
        n_samples=data.n_samples,
        mode=options.mode,
        converged=bool(best["converged"]),
        cluster_centers=preparation.mask.expanded(best["centres"]),
        cluster_sizes=best["sizes"],
        origin=preparation.mask.expanded(data.centering.shift),
        inertia=float(best["inertia"][0]),
        n_iter=int(best["n_iter"]),
    )


def _scaled(data: Dataset, options: KMeansOptions) -> tuple[Dataset, Preparation, Array]:
    """The data as it is clustered; the model's preparation; and a point for columns that weigh nothing."""
    _require_rows(data.workload.n_rows, options)
    data, sample = survey(data, partial(cost, options=options))
    _require_rows(data.n_samples, options)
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


def _is_centred(sizes: Array, shift: Array) -> bool:
    """Whether each column's shift is within the median size of its shifted values."""
    return bool((2 * (sizes >= np.abs(shift)).sum(axis=0) >= len(sizes)).all())


def _measure(data: Dataset, clustering: Clustering, mean: Array, reorder: bool) -> State:
    """Sizes and inertia of the centres exactly as they will be saved and used."""
    centering, placed = data.centering, data.agreed(clustering.centres)
    if reorder:  # by coordinates, rounded so that the order of summation cannot swap two clusters
        sizes = np.abs(placed).max(axis=0)
        order = np.lexsort(np.round(placed / np.where(sizes > 0, sizes, 1), _ORDERING_DIGITS).T[::-1])
        placed = placed[order]
    factor = np.ones_like(mean) if centering.factor is None else centering.factor
    centres = np.where(factor != 0, centering.shift + placed / np.where(factor != 0, factor, 1), mean)
    tally = data.reduce(Tally(data.workload, centering.apply(centres))).state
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
        limit = SOLVERS[options.mode].STEP_LIMIT
        warn(f"k-means has not converged: its centres were still moving. Raise {limit} to go on.")


def _require_rows(n: int, options: KMeansOptions) -> None:
    require(options.k <= n, f"{count(n, 'row')} cannot fill {options.k} clusters. Give a smaller -k.")
