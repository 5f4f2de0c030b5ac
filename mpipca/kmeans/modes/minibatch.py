"""SageMaker's k-means, after Sculley's mini-batches (2010).

More centres than k follow random batches of rows. Lloyd's algorithm on those centres then reduces them to k.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.checkpoints.iteration import PlainState
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import local_dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans import lloyd_steps, seeding
from mpipca.kmeans.attempt import Attempt, Clustering
from mpipca.kmeans.batches import Batches, reading_ahead, room_for_batches
from mpipca.kmeans.lloyd_steps import follow
from mpipca.kmeans.modes import lloyd
from mpipca.kmeans.summaries import ClusterSums, Tally
from mpipca.options import KMeansOptions

STEP_LIMIT = "--local-lloyd-max-iter, or --epochs if there are no extra centres,"
BATCH_ROWS = 5000  # SageMaker's default
AUTO = 10  # for both extra_center_factor and local_lloyd_num_trials
_LEAST_ROWS_PER_RANK = 50  # in a batch; with fewer, its messages take longer than its rows
_REDUCING_COPIES = 4  # of the spare centres, while they are seeded from and clustered


def solve(attempt: Attempt) -> Clustering:
    """Collective: follow the batches of all epochs, and reduce the centres to k."""
    data = attempt.data
    options = attempt.options
    size = _batch_rows(attempt.data.workload, attempt.options)
    count = options.epochs * -(-data.source.n_rows // size)
    batches = Batches(data, size, count, attempt.seed)

    def at(state: State | None) -> PlainState:
        if state is None:
            centres = _first_centres(data, options, attempt.seed) if attempt.start is None else attempt.start
            state = {"centres": centres, "weights": np.zeros(len(centres)), "done": np.array(0)}
        return PlainState(state, int(state["done"]) >= count)

    def step(following: PlainState) -> PlainState:
        view, rows = batches.batch(int(following.state["done"]))
        centres, weights, done = (following.state[name] for name in ("centres", "weights", "done"))
        summary = ClusterSums(data.workload, len(centres), Nearest(centres, data.workload.dtype))
        summary.divided = {"sums": DOUBLE}
        batch = view.reduce(summary, rows).state
        # A centre of weight m that gets rows of weight m' moves m'/(m + m') of the way to their mean.
        weights = weights * _decay(batch["counts"].sum(), options.half_life_time_size) + batch["weights"]
        follow(attempt, centres, batch, weights)
        return at({"centres": centres, "weights": weights, "done": done + 1})

    state = data.journal.iterate("kmeans/batches", at, step).state
    if len(state["centres"]) == options.k:
        return Clustering(state["centres"], int(state["done"]), tol=options.tol)
    reduced = data.once(_reduce, attempt, state["centres"], state["weights"])
    return replace(reduced, n_iter=int(state["done"]))


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    """The plan of the epochs and of a pass to measure. It warns of a batch too small for the ranks."""
    spare = _centre_count(workload.n_rows, options)
    batch_rows = _batch_rows(workload, options)
    reading = room_for_batches(workload, "batches", batch_rows)
    seeds = 3 * 8 * _seeding_rows(workload, spare) * workload.n_features
    reducing = _REDUCING_COPIES * 8 * spare * workload.n_features
    plan_beside = partial(lloyd.plan_passes, workload, "minibatch", spare, options.epochs + 1)
    plan = reading_ahead(workload, reading, lambda room: plan_beside(max(room, seeds) + reducing))
    enough = _LEAST_ROWS_PER_RANK * workload.ranks
    if workload.ranks == 1 or batch_rows >= min(workload.n_rows, enough):
        return plan
    cause = f"A mini-batch of {batch_rows:,} rows is too small for {workload.ranks} ranks"
    cure = f"Raise --mini-batch-size to {enough:,} or more."
    return replace(plan, caveat=f"{cause}: they will mostly wait. {cure}")


def _decay(rows: int, half_life: int) -> float:
    """The share of its weight that a centre keeps while so many more rows are seen."""
    return 0.5 ** (rows / half_life) if half_life else 1


def _first_centres(data: Dataset, options: KMeansOptions, seed: int) -> Array:
    count = _centre_count(data.n_samples, options)
    n = data.source.n_rows
    wanted = _seeding_rows(data.workload, count) * n // data.n_samples  # more, where rows are dropped
    rows = data.take(rng.stratified(seed, "centres", n, wanted))
    method = options.init_method or "random"
    random = rng.stream(seed, "seeds")
    return rows[data.once(seeding.choose, rows, np.ones(len(rows)), count, method, random)]


def _reduce(attempt: Attempt, centres: Array, weights: Array) -> Clustering:
    """On one rank: cluster the spare centres (K, d), as weighted points, into k. The best trial wins."""
    options = attempt.options
    is_used = weights > 0
    points = centres[is_used]
    point_weights = weights[is_used]
    data = local_dataset(attempt.data, points, point_weights)

    def is_close(step: lloyd_steps.StepReport) -> bool:
        return step.gain <= options.local_lloyd_tol * step.inertia

    def clustered(trial: int) -> Clustering:
        random = rng.stream(attempt.seed, "local", trial)
        seeds = seeding.choose(points, point_weights, options.k, options.local_lloyd_init_method, random)
        first = {"centres": points[seeds]}
        return lloyd_steps.run(replace(attempt, data=data), first, options.local_lloyd_max_iter, is_close)

    def inertia(result: Clustering) -> float:
        return data.reduce(Tally(data.workload, result.centres)).state["inertia"][0]

    trials = range(_number(options.local_lloyd_num_trials))
    return min(map(clustered, trials), key=inertia)


def _number(value: int | str) -> int:
    return AUTO if value == "auto" else int(value)


def _centre_count(n_rows: int, options: KMeansOptions) -> int:
    if options.init is not None:
        return options.k
    return min(n_rows, options.k * _number(options.extra_center_factor))


def _seeding_rows(workload: Workload, centres: int) -> int:
    return min(workload.n_rows, max(2 * centres, min(10_000, 2**20 // workload.n_features)))


def _batch_rows(workload: Workload, options: KMeansOptions) -> int:
    return min(workload.n_rows, options.mini_batch_size or BATCH_ROWS)
