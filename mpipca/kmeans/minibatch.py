"""SageMaker's k-means: spare centres follow mini-batches, and a local Lloyd reduces them to k."""

from collections.abc import Iterator

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan
from mpipca.errors import warn
from mpipca.kernels.blocks import Block
from mpipca.kmeans import lloyd, seeding
from mpipca.kmeans.labels import Assignment
from mpipca.kmeans.steps import Clustering, Lloyd
from mpipca.kmeans.summaries import ClusterSums, Tally
from mpipca.options import KMeansOptions
from mpipca.parallel.group import Group
from mpipca.parallel.resources import blas_threads
from mpipca.units import MIB

BATCH_ROWS = 5000
AUTO = 10  # for both extra_center_factor and local_lloyd_num_trials
_LEAST_ROWS_PER_RANK = 50


def solve(data: Dataset, options: KMeansOptions, start: Array | None, seed: int) -> Clustering:
    group, journal, n = data.group, data.journal, data.source.n_rows
    batch_rows = min(n, options.mini_batch_size or BATCH_ROWS)
    if batch_rows < min(n, _LEAST_ROWS_PER_RANK * group.size) and group.size > 1:
        warn(
            f"A mini-batch of {batch_rows:,} rows is too small for {group.size} ranks: they will mostly "
            f"wait. Raise --mini-batch-size to {_LEAST_ROWS_PER_RANK * group.size:,} or more."
        )
    state = journal.recall("kmeans/batches")
    if state is None:
        centres = _first_centres(data, options, seed) if start is None else start
        state = {"centres": centres, "weights": np.zeros(len(centres)), "done": np.array(0)}
    per_epoch = -(-n // batch_rows)
    data.progress.start(
        "mini-batches", options.epochs * n, int(state["done"]) * n // per_epoch, data.job.row_bytes
    )
    while (done := int(state["done"])) < options.epochs * per_epoch:
        epoch, first = divmod(done, per_epoch)
        last = min(per_epoch, first + _batches_per_read(data.job, batch_rows))
        with blas_threads(data.job.threads), np.errstate(all="ignore"):
            for block in _batches(data, per_epoch, range(first, last), seed, epoch):
                state = update(state, _batch_sums(data, state["centres"], block), options.half_life_time_size)
        journal.passes += last == per_epoch
        data.progress.update(int(state["done"]) * n // per_epoch)
        journal.record("kmeans/batches", state)
    data.progress.finish()
    if len(state["centres"]) == options.k:
        return Clustering(group.broadcast(state["centres"]), done, True)
    reduced = data.on_root(_reduce, state["centres"], state["weights"], data.job, options, seed)
    return Clustering(reduced.centres, done, reduced.converged)


def cost(job: Job, options: KMeansOptions) -> Plan:
    spare = _centre_count(job.n_rows, options)
    batch_rows = min(job.n_rows, options.mini_batch_size or BATCH_ROWS)
    reading = _batches_per_read(job, batch_rows) * _batch_bytes(job, batch_rows)
    seeds = 24 * _seeding_rows(job, spare) * job.n_features
    return lloyd.plan_passes(job, "minibatch", spare, options.epochs + 1, max(reading, seeds))


def update(state: State, batch: State, half_life: int) -> State:
    """A centre of weight m that gets rows of weight m' moves m'/(m + m') of the way to their mean."""
    decay = 0.5 ** (batch["counts"].sum() / half_life) if half_life else 1
    weights = state["weights"] * decay + batch["weights"]
    pull = batch["sums"] - batch["weights"][:, None] * state["centres"]
    centres = state["centres"] + pull / np.where(weights > 0, weights, 1)[:, None]
    return {"centres": centres, "weights": weights, "done": state["done"] + 1}


def _batches(data: Dataset, per_epoch: int, numbers: range, seed: int, epoch: int) -> Iterator[Block | None]:
    """This rank's rows of some consecutive batches, read in one go.

    The input is cut into strata of `per_epoch` rows, and each stratum gives every batch one row,
    starting at a random place. So a batch covers a sorted file evenly, and consecutive batches
    need runs of neighbouring rows.
    """
    start, stop = data.share[0] if data.share else (0, 0)
    strata = np.arange(start // per_epoch, -(-stop // per_epoch))
    turns = (rng.uniform(seed, "batches", strata, epoch) * per_epoch).astype(np.int64)
    rows = strata[:, None] * per_epoch + (turns[:, None] + np.array(numbers)) % per_epoch
    block = data.gather(np.sort(rows, axis=None))
    for wanted in rows.T:
        if block is None:
            yield None
            continue
        places = np.minimum(np.searchsorted(block.rows, wanted), len(block) - 1)
        places = places[block.rows[places] == wanted]
        yield block.subset(places) if places.size else None


def _batch_sums(data: Dataset, centres: Array, block: Block | None) -> State:
    with data.group.together(), data.group.clock.phase("compute"):
        sums = ClusterSums(data.job, centres)
        if block is not None:
            sums.absorb(block)
    sums.combine(data.group)
    return sums.state


def _first_centres(data: Dataset, options: KMeansOptions, seed: int) -> Array:
    count, n = _centre_count(data.n_samples, options), data.source.n_rows
    wanted = _seeding_rows(data.job, count) * n // data.n_samples  # more, where rows are dropped
    rows, _ = data.take(rng.spread(seed, "centres", n, wanted))
    method, random = options.init_method or "random", rng.stream(seed, "seeds")
    return rows[data.on_root(seeding.choose, rows, np.ones(len(rows)), count, method, random)]


def _reduce(centres: Array, weights: Array, job: Job, options: KMeansOptions, seed: int) -> Clustering:
    centres, weights = centres[weights > 0], weights[weights > 0]
    points = Dataset.holding(Group(), centres, weights, job, seed)
    least_shift = options.local_lloyd_tol * centres.var(axis=0).mean()

    def attempt(trial: int) -> Clustering:
        random = rng.stream(seed, "local", trial)
        start = centres[seeding.choose(centres, weights, options.k, options.local_lloyd_init_method, random)]
        return Lloyd(points, start).run(options.local_lloyd_max_iter, lambda step: step.shift <= least_shift)

    def inertia(result: Clustering) -> float:
        return points.reduce(Tally(points.job, Assignment(result.centres, centres.dtype))).state["inertia"][0]

    return min(map(attempt, range(_number(options.local_lloyd_num_trials))), key=inertia)


def _number(value: int | str) -> int:
    return AUTO if value == "auto" else int(value)


def _centre_count(n_rows: int, options: KMeansOptions) -> int:
    if options.init is not None:
        return options.k
    return min(n_rows, options.k * _number(options.extra_center_factor))


def _seeding_rows(job: Job, centres: int) -> int:
    return min(job.n_rows, max(2 * centres, min(10_000, 2**20 // job.n_features)))


def _batch_bytes(job: Job, batch_rows: int) -> int:
    return int((batch_rows // job.ranks + 2) * (3 * job.row_bytes + 48))


def _batches_per_read(job: Job, batch_rows: int) -> int:
    """Each read decodes every chunk that it touches, so compressed input is read in few large ones."""
    room = min(job.memory // 3, job.slab_rows * (3 * job.row_bytes + 48))
    return max(1, int(room if job.needs_decoding else min(room, 192 * MIB)) // _batch_bytes(job, batch_rows))
