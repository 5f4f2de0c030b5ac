"""From a dataset to a k-means model: each k and each restart in turn, and an exact measure of the best."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, spans
from mpipca.engine import precision
from mpipca.engine.checkpoints.iteration import PlainState
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import all_weights
from mpipca.engine.learning import learn_columns, with_learning
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.precision import EXACT, Precision
from mpipca.engine.summaries import Moments, Weighed
from mpipca.errors import require, warn
from mpipca.kernels.centering import Centering
from mpipca.kmeans import silhouette
from mpipca.kmeans.attempt import Attempt, Clustering, KMeansSolver
from mpipca.kmeans.lloyd_steps import gains_at_most
from mpipca.kmeans.modes import auto, lloyd, minibatch
from mpipca.kmeans.sample import Sample
from mpipca.kmeans.sphere import Sphere
from mpipca.kmeans.summaries import Tally
from mpipca.models.kmeans import KMeansModel
from mpipca.options import KMeansOptions
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.preparation.statistics import SMALLEST, TOO_LARGE
from mpipca.preparation.steps.scaling import Direction
from mpipca.units import count

SOLVERS: dict[str, KMeansSolver] = {"auto": auto, "minibatch": minibatch, "lloyd": lloyd}
_ORDERING_DIGITS = 7  # far fewer than a sum keeps in any order
_ORDERING_COLUMNS = 64  # that are looked at together; the first few nearly always decide
_BLUR = 1e-16  # of the inertia, that the rounding of shifted rows may add


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    """The plan for the largest k, with the passes of all."""
    _require_rows(workload.n_rows, options)
    has_several_k = len(options.ks) > 1
    n_waiting = (options.restarts > 1) + has_several_k  # results that wait to be beaten
    beside = workload.reserving("other results", n_waiting * 8 * options.k * workload.n_features)
    beside = beside.reserving("silhouette", silhouette.memory(workload, options.k) if has_several_k else 0)
    solver = SOLVERS[options.mode]
    plans = [solver.cost(beside, replace(options, n_clusters=k)) for k in sorted(options.ks)]
    return with_learning(replace(plans[-1], passes=sum(plan.passes for plan in plans)), workload)


def fit(data: Dataset, options: KMeansOptions, init: Array | None) -> tuple[KMeansModel, Precision]:
    """Collective: the model, and the precision of its products.

    The data's steps before `Gaps` have learned. `init` holds centres (k, d) in the input's units.
    """
    data, preparation, mean = _scaled(data, options)
    init = None if init is None else preparation.gaps.kept(init)
    require(init is None or np.isfinite(init).all(), "--init holds a value that is not finite. Mend it.")
    if saved := data.journal.recall("origin"):
        data = data.centred(saved["shift"], data.centering.factor)
    best = _best(data, options, init, mean)
    if (is_too_far := data.agreed(_costs_digits(data.centering, best))).any():
        data = data.centred(np.where(is_too_far, 0, data.centering.shift), data.centering.factor)
        for name in ("tried", "best", "spread", "kmeans/"):
            data.journal.forget(name)
        data.journal.keep("origin", {"shift": data.centering.shift})
        best = _best(data, options, init, mean)
    _comment(best, data, options)
    model = KMeansModel(
        _preparation=preparation,
        n_samples=int(best["sizes"].sum()),
        mode=options.mode,
        converged=bool(best["converged"]),
        cluster_centers=preparation.gaps.expanded(best["centres"]),
        cluster_sizes=best["sizes"],
        origin=preparation.gaps.expanded(data.centering.shift),
        inertia=float(best["inertia"][0]),
        n_iter=int(best["n_iter"]),
        total_weight=_total_weight(data, int(best["sizes"].sum())),
        tried_k=np.array(options.ks) if len(options.ks) > 1 else None,
        tried_inertia=best.get("tried_inertia"),
        tried_silhouette=best.get("tried_silhouette"),
    )
    return model, data.precision


def _best(data: Dataset, options: KMeansOptions, init: Array | None, mean: Array) -> State:
    """The measured result of the best k and restart, as `_measure` gives it."""
    sphere = Sphere.of(data.centering) if options.metric == "cosine" else Sphere()
    start = None if init is None else sphere.project(data.centering.apply(init))
    sample = Sample(data, options.k if options.mode == "lloyd" else 1)
    attempt = Attempt(data, options, sphere, sample, start=start)
    return _best_restart(attempt, mean) if len(options.ks) == 1 else _best_k(attempt, mean)


def _costs_digits(centering: Centering, result: State) -> Array:
    """Flags the columns whose shift is so far from some cluster that subtracting it has blurred the rows."""
    roundings = np.finfo(DOUBLE).eps * centering.shift * (1 if centering.factor is None else centering.factor)
    is_too_far = np.asarray(roundings**2 * result["sizes"].sum() > _BLUR * result["inertia"][0])
    centres = result["centres"][:, is_too_far]
    shift = centering.shift[is_too_far]
    is_too_far[is_too_far] = (np.abs(centres) < np.abs(shift) / 2).any(axis=0)  # others lose nothing
    return is_too_far


def _total_weight(data: Dataset, n_clustered: int) -> float | None:
    """The weight of the rows that have a cluster; None if the rows have no weights."""
    if (weights := all_weights(data)) is None:
        return None
    is_whole = n_clustered == len(weights)
    return float(weights.sum() if is_whole else data.reduce(Weighed(data.workload)).state["weight"][0])


def _best_k(attempt: Attempt, mean: Array) -> State:
    """The result with the highest silhouette, and the inertia and the silhouette of every k."""
    data, options = attempt.data, attempt.options

    def at(best: State | None) -> PlainState:
        best = best or {"tried_inertia": np.empty(0), "tried_silhouette": np.empty(0)}
        return PlainState(best, len(best["tried_inertia"]) == len(options.ks))

    def step(tried: PlainState) -> PlainState:
        best = tried.state
        k = options.ks[len(tried.state["tried_inertia"])]
        found = _best_restart(replace(attempt, options=replace(options, n_clusters=k)), mean)
        score = silhouette.sampled(data, data.centering.apply(found["centres"]), options)
        data.journal.forget("best")
        is_better = score > best["tried_silhouette"].max(initial=-np.inf)
        scores = {"tried_inertia": found["inertia"], "tried_silhouette": np.array(score)}
        so_far = {name: np.append(best[name], scores[name]) for name in scores}
        return at((found if is_better else best) | so_far)

    return data.journal.iterate("tried", at, step).state


def _best_restart(attempt: Attempt, mean: Array) -> State:
    """The result with the lowest inertia, among the restarts for one k."""
    data = attempt.data
    options = attempt.options
    is_seeded = attempt.start is None

    def at(best: State | None) -> PlainState:
        best = best or {"restarts": np.array(0)}
        return PlainState(best, int(best["restarts"]) >= (options.restarts if is_seeded else 1))

    def step(restarts: PlainState) -> PlainState:
        best = restarts.state
        number = int(restarts.state["restarts"])
        found = _measure(attempt, SOLVERS[options.mode].solve(replace(attempt, number=number)), mean)
        data.journal.forget("kmeans/")
        is_better = data.agreed(not number or found["inertia"][0] < best["inertia"][0])
        return at((found if is_better else best) | {"restarts": np.array(number + 1)})

    best = data.journal.iterate("best", at, step).state
    require(np.isfinite(best["inertia"][0]), TOO_LARGE)
    return best


def _scaled(data: Dataset, options: KMeansOptions) -> tuple[Dataset, Preparation, Array]:
    """Collective: the data as it is clustered, the model's preparation, and a value (d) for each column.

    That value is for the centres' entries in a column of weight 0.
    """
    own_cost = partial(cost, options=options)
    requested = data.preparation
    data = data.with_preparation(requested.before(Direction.place)).in_first_precision()
    data, sample = learn_columns(data, own_cost)
    _require_rows(data.n_samples, options)
    preparation = data.preparation
    shift = data.centering.shift
    sizes = precision.sizes_of(sample, shift, preparation.factor)
    data = data.in_precision(precision.choose(data.options.precision, data.source, preparation, sizes=sizes))
    if Direction in requested:
        data = _on_sphere(data, preparation.replacing(requested[Direction]), sample).planned(own_cost)
        return data, data.preparation, np.zeros_like(shift)

    data = data.planned(own_cost)
    deviations = np.abs(sample, out=sample)
    looks_tiny = 0 < deviations.max() < SMALLEST  # only the moments of all rows can justify a refusal
    if options.standardize or preparation.factor is not None or looks_tiny:
        exact = data.in_precision(EXACT)
        moments = data.journal.remember("moments", lambda: exact.reduce(Moments(data.workload)).state)
        statistics = preparation.statistics(moments, shift, centre=True)
        statistics.require_finite()
        statistics.require_no_underflow()
        scaled = preparation.scaled_by(statistics)
        return data.centred(shift, scaled.factor), scaled, statistics.mean
    if _is_centred(deviations, shift):  # as scores are; without a shift, a pass need not copy the rows
        return data.centred(np.zeros_like(shift)), preparation, shift
    return data.centred(shift), preparation, shift


def _on_sphere(data: Dataset, preparation: Preparation, sample: Array) -> Dataset:
    """The data with rows of length 1. Dense ones are shifted, since they often point much the same way."""
    rows = Rows(sample + data.centering.shift, range(len(sample)))
    directions = preparation.apply(rows, data.source, [Direction]).values
    shift = np.zeros_like(data.centering.shift)
    if data.workload.density is None and len(directions):
        shift = directions.mean(axis=0)
    data = data.with_preparation(preparation)
    if not len(directions):
        has_directions = data.reduce(Weighed(data.workload)).state["count"][0]
        require(has_directions, "Every row is zero, and so has no direction. Leave out --metric cosine.")
    return data.centred(shift, preparation.factor)


def _is_centred(sizes: Array, shift: Array) -> bool:
    """Whether each column's shift is within the median size of its shifted values."""
    return bool((2 * (sizes >= np.abs(shift)).sum(axis=0) >= len(sizes)).all())


def _measure(attempt: Attempt, clustering: Clustering, mean: Array) -> State:
    """Collective: the centres exactly as they will be saved, with their sizes and inertia from one pass.

    If the solver left its test to this pass and the centres fail it, the solver may go on from here.
    """
    data = attempt.data
    tol, go_on = clustering.tol, clustering.go_on
    outcome = {"n_iter": np.array(clustering.n_iter), "converged": np.array(clustering.converged)}
    centres = _as_saved(attempt, data.agreed(clustering.centres), mean)
    del clustering  # its memory goes to the next copy
    centred = data.centering.apply(centres)
    tally = data.reduce(Tally(data.workload, centred, with_sums=tol is not None)).state
    if tol is not None:
        step = {"centres": centred, "inertia": tally["inertia"]}
        step |= {"sums": tally.pop("sums"), "weights": tally.pop("weights")}
        step["counts"] = tally["sizes"] * (step["weights"] > 0)
        outcome["converged"] = np.array(data.agreed(gains_at_most(tol, step, attempt.sphere)))
        if go_on and not outcome["converged"]:
            del centres, centred
            return _measure(attempt, go_on(step), mean)
    return tally | outcome | {"centres": centres}


def _as_saved(attempt: Attempt, centres: Array, mean: Array) -> Array:
    """A solver's centres (k, d) in the input's units, and sorted unless --init gave their order."""
    centering = attempt.data.centering
    is_sorted = attempt.start is None
    if is_sorted:
        centres = centres[_by_coordinates(centres)]
    if centering.factor is not None:
        centres = centres / np.where(centering.factor != 0, centering.factor, 1)
    centres = np.add(centres, centering.shift, out=centres if is_sorted else None)
    if centering.factor is not None:  # a column that weighs nothing gets its mean
        centres[:, centering.factor == 0] = mean[centering.factor == 0]
    return centres


def _by_coordinates(centres: Array) -> Array:
    """The order that sorts the centres by their coordinates.

    Those are rounded first, so that the order of a sum cannot swap two clusters.
    """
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
    """Warn of rows without a direction, of empty clusters, and of a result that has not converged."""
    k = len(result["sizes"])
    if zeros := data.n_samples - int(result["sizes"].sum()):
        warn(f"Left out {count(zeros, 'row')} of length 0. Such rows have no direction, and the cluster -1.")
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
