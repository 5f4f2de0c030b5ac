"""SageMaker's k-means: spare centres follow mini-batches, and a local Lloyd reduces them to k."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State
from mpipca.engine.dataset import Dataset, Iteration
from mpipca.engine.plan import Plan, Workload
from mpipca.kmeans import lloyd, seeding, steps
from mpipca.kmeans.steps import Clustering
from mpipca.kmeans.summaries import ClusterSums, Tally
from mpipca.options import KMeansOptions
from mpipca.units import MIB

STEP_LIMIT = "--local-lloyd-max-iter"
BATCH_ROWS = 5000
AUTO = 10  # for both extra_center_factor and local_lloyd_num_trials
_LEAST_ROWS_PER_RANK = 50
_READ_BYTES = 192 * MIB  # of plain input; larger reads gain nothing


@dataclass
class Batches(Iteration):
    state: State
    is_done: bool
    stores_its_end = True

    def stored(self) -> State:
        return self.state


def solve(data: Dataset, options: KMeansOptions, start: Array | None, seed: int) -> Clustering:
    batch_rows = _batch_rows(data.workload, options)
    per_epoch = -(-data.source.n_rows // batch_rows)

    def at(state: State | None) -> Batches:
        if state is None:
            centres = _first_centres(data, options, seed) if start is None else start
            state = {"centres": centres, "weights": np.zeros(len(centres)), "done": np.array(0)}
        return Batches(state, int(state["done"]) >= options.epochs * per_epoch)

    def step(batches: Batches) -> Batches:
        state = batches.state
        epoch, first = divmod(int(state["done"]), per_epoch)
        numbers = np.arange(first, min(per_epoch, first + _batches_per_read(data.workload, batch_rows)))
        rows_of = partial(_rows_of_batches, per_epoch, seed, epoch)
        read = data.prefetched(partial(rows_of, numbers), (first / per_epoch, (numbers[-1] + 1) / per_epoch))
        for number in numbers[:, None]:
            sums = read.reduce(ClusterSums(data.workload, state["centres"]), partial(rows_of, number))
            state = update(state, sums.state, options.half_life_time_size)
        return at(state)

    state = data.iterate("kmeans/batches", at, step).state
    if len(state["centres"]) == options.k:
        return Clustering(state["centres"], int(state["done"]), True)
    centres, converged = data.once(_reduce, data, state["centres"], state["weights"], options, seed)
    return Clustering(centres, int(state["done"]), converged)


def cost(workload: Workload, options: KMeansOptions) -> Plan:
    spare, batch_rows = _centre_count(workload.n_rows, options), _batch_rows(workload, options)
    reading = _batches_per_read(workload, batch_rows) * _held_bytes(workload, batch_rows)
    seeds = 3 * 8 * _seeding_rows(workload, spare) * workload.n_features
    plan = lloyd.plan_passes(workload, "minibatch", spare, options.epochs + 1, max(reading, seeds))
    enough = _LEAST_ROWS_PER_RANK * workload.ranks
    if workload.ranks == 1 or batch_rows >= min(workload.n_rows, enough):
        return plan
    return replace(
        plan,
        caveat=f"A mini-batch of {batch_rows:,} rows is too small for {workload.ranks} ranks: they will "
        f"mostly wait. Raise --mini-batch-size to {enough:,} or more.",
    )


def update(state: State, batch: State, half_life: int) -> State:
    """A centre of weight m that gets rows of weight m' moves m'/(m + m') of the way to their mean."""
    decay = 0.5 ** (batch["counts"].sum() / half_life) if half_life else 1
    weights = state["weights"] * decay + batch["weights"]
    pull = batch["sums"] - batch["weights"][:, None] * state["centres"]
    centres = state["centres"] + pull / np.where(weights > 0, weights, 1)[:, None]
    return {"centres": centres, "weights": weights, "done": state["done"] + 1}


def _rows_of_batches(per_epoch: int, seed: int, epoch: int, numbers: Array, start: int, stop: int) -> Array:
    """The input is cut into strata of `per_epoch` rows, and each gives every batch one row, from a random
    place on. So a batch covers a sorted file evenly, and consecutive batches need neighbouring rows.
    """
    strata = np.arange(start // per_epoch, -(-stop // per_epoch))
    turns = (rng.uniform(seed, "batches", strata, epoch) * per_epoch).astype(np.int64)
    rows = np.sort(strata[:, None] * per_epoch + (turns[:, None] + numbers) % per_epoch, axis=None)
    return rows[(start <= rows) & (rows < stop)]


def _first_centres(data: Dataset, options: KMeansOptions, seed: int) -> Array:
    count, n = _centre_count(data.n_samples, options), data.source.n_rows
    wanted = _seeding_rows(data.workload, count) * n // data.n_samples  # more, where rows are dropped
    rows = data.take(rng.stratified(seed, "centres", n, wanted))
    method, random = options.init_method or "random", rng.stream(seed, "seeds")
    return rows[data.once(seeding.choose, rows, np.ones(len(rows)), count, method, random)]


def _reduce(
    data: Dataset, centres: Array, weights: Array, options: KMeansOptions, seed: int
) -> tuple[Array, bool]:
    centres, weights = centres[weights > 0], weights[weights > 0]
    points = data.private(centres, weights)

    def is_close(step: steps.Progress) -> bool:
        return step.gain <= options.local_lloyd_tol * step.inertia

    def attempt(trial: int) -> Clustering:
        random = rng.stream(seed, "local", trial)
        start = centres[seeding.choose(centres, weights, options.k, options.local_lloyd_init_method, random)]
        return steps.run(points, start, options.local_lloyd_max_iter, is_close)

    def inertia(result: Clustering) -> float:
        return points.reduce(Tally(points.workload, result.centres)).state["inertia"][0]

    best = min(map(attempt, range(_number(options.local_lloyd_num_trials))), key=inertia)
    return best.centres, best.converged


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


def _held_bytes(workload: Workload, rows: int) -> int:
    """Rows and their numbers: as they are read, joined and picked."""
    return int(3 * (workload.per_rank(rows) + 1) * (workload.row_bytes + 16))


def _batches_per_read(workload: Workload, batch_rows: int) -> int:
    """Each read decodes every chunk that it touches, so compressed input is read in few large ones."""
    room = min(workload.memory // 3, _held_bytes(workload, workload.n_rows))
    return max(
        1, (room if workload.needs_decoding else min(room, _READ_BYTES)) // _held_bytes(workload, batch_rows)
    )
