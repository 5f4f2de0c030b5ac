"""The search for good centres on mini-batches, in a few passes' worth of work at any k.

A few seeds grow to k centres by splitting. Then spare centres come and go, and at last all settle.
Each batch pulls the centres towards its rows, and the batches before it fade.
"""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import Array, State, under, within
from mpipca.engine.iteration import Iteration
from mpipca.engine.plan import Workload
from mpipca.kmeans import swaps
from mpipca.kmeans.batches import Batches, room_for_batches
from mpipca.kmeans.steps import Attempt, pull
from mpipca.kmeans.summaries import BatchSums
from mpipca.kmeans.swaps import Clusters

SEEDS = 64  # at most: seeding is serial
_SPARE = 0.25  # of k, at most
_WHOLE_BATCH = 8192  # rows; up to here every batch is the whole input
_LEAST_BATCH = 2048
_BATCH_PER_CLUSTER = 4, 8  # rows; fewer make more steps of a pass, and each step has a price in k·d
_BATCHES_PER_EPOCH = 16
_EPOCH_PER_CLUSTER = 256  # rows; more tell the search nothing new
_TOL_OF_ONE_EPOCH, _EPOCHS_POWER, _MOST_EPOCHS = 2.2e-3, 0.45, 16  # so 1e-2 gives a half, and 1e-4 four
_CHEAP_EPOCH = 5e9  # multiplications that no user notices
_CHEAP_PER_CLUSTER = 0.5  # steps of an epoch; few centres have few optima to try
_CHEAP_SHARE = 0.25  # of the rows; up to here, an epoch costs less than the exact passes that it saves
_STEP_OVERHEAD = 2e8  # Python's calls for one batch, in the same unit
_GROWTH, _GROWING = 1.5, 2  # by how much, and then for how many steps
_INHALING, _EXHALING = 4, 1  # steps with and without spare centres
_SETTLING = 0.35  # of the steps
_MEMORY = 20  # rows that a centre remembers at first. So few shake it out of shallow optima
_MEMORY_SHARE = 0.25  # of a cluster's rows, at most, or small clusters would never be shaken
_FASTEST_FADING = 0.5


@dataclass(frozen=True)
class Stage:
    count: int  # of centres, after this step
    heat: float = 1  # how fast the earlier batches fade, from 1 down to 0


@dataclass
class Search(Iteration):
    clusters: Clusters
    done: int = 0
    best: Clusters | None = None  # only batches that hold all rows can tell
    least_inertia: float = np.inf

    def stored(self) -> State:
        state = {"done": np.array(self.done), "least_inertia": np.array(self.least_inertia)}
        return state | vars(self.clusters) | (under("best", vars(self.best)) if self.best else {})

    @classmethod
    def restored(cls, state: State) -> "Search":
        clusters = Clusters(*(state[name] for name in ("centres", "weights", "errors", "batches")))
        best = within("best", state)
        least_inertia = float(state["least_inertia"])
        return cls(clusters, int(state["done"]), Clusters(**best) if best else None, least_inertia)


def find_centres(attempt: Attempt) -> Array:
    data, k = attempt.data, attempt.options.k
    size = batch_rows(data.workload, k)
    stages = _stages(k, _step_count(data.workload, k, attempt.options.tol, attempt.number))
    is_whole = size == data.source.n_rows
    memory = min(_MEMORY, _MEMORY_SHARE * data.source.n_rows / k)
    fading = min(_FASTEST_FADING, size / k / memory)
    batches = Batches(data, size, len(stages), attempt.seed)
    if not is_whole:
        batches = replace(batches, constant_rows=attempt.sample.far_rows(size // 8))

    def start(saved: State | None) -> Search:
        if saved is None:
            seeds = attempt.seeds(min(k, SEEDS))
            return Search(Clusters(seeds, *np.zeros((3, len(seeds)))))
        return Search.restored(saved)

    def step(search: Search) -> Search:
        stage, (view, rows) = stages[search.done], batches.batch(search.done)
        summary = BatchSums(batches, search.clusters.centres, search.done)
        sums = view.reduce(summary, rows).state
        gain = _follow(search.clusters, sums, 0 if is_whole else 1 - fading * stage.heat, attempt)
        search.done += 1
        search.is_done = search.done == len(stages)
        if len(search.clusters) < stage.count:
            wanted = stage.count - len(search.clusters)
            swap = swaps.split(view, search.clusters, summary.drawn_rows(), wanted, attempt.seed, search.done)
        elif len(search.clusters) > stage.count:
            swap = swaps.merged(data, search.clusters, stage.count)
        else:
            if is_whole and stage.count == k and (search.is_done or stages[search.done].count > k):
                _keep_the_better(search, data.agreed(sums["errors"].sum() - gain))
            return search
        attempt.sphere.project(swap.centres)
        search.clusters = swap
        return search

    found = data.journal.iterate("kmeans/search", start, step).clusters
    data.journal.forget("kmeans/search")
    # With too few distinct rows some centres are copies, which the exact passes fill if they can.
    return found.centres if len(found) == k else found.chosen(np.arange(k) % len(found)).centres


def batch_rows(workload: Workload, k: int) -> int:
    n, (fewest, most) = workload.n_rows, _BATCH_PER_CLUSTER
    unnoticed = np.clip(_STEP_OVERHEAD / (k * (workload.n_features + 16)), _LEAST_BATCH, _WHOLE_BATCH)
    size = int(max(unnoticed, np.clip(n / _BATCHES_PER_EPOCH, fewest * k, most * k)))
    return n if n <= max(_WHOLE_BATCH, 2 * size) else size


def reading_room(workload: Workload, k: int) -> int:
    return room_for_batches(workload, "search batches", batch_rows(workload, k))


def passes(workload: Workload, k: int, tol: float) -> float:
    """The search's work, in passes over all rows."""
    return len(_stages(k, _step_count(workload, k, tol, 0))) * batch_rows(workload, k) / workload.n_rows


def _step_count(workload: Workload, k: int, tol: float, restart: int) -> int:
    """Cheap steps are many, except in restarts, which are chances of their own."""
    size = batch_rows(workload, k)
    work = size * k * (workload.n_features + 16)
    if restart and work < _STEP_OVERHEAD / 10:
        return 0
    epochs = min(_MOST_EPOCHS, (_TOL_OF_ONE_EPOCH / max(tol, 1e-300)) ** _EPOCHS_POWER)
    useful_steps = max(1 + k * _CHEAP_PER_CLUSTER, _CHEAP_SHARE * workload.n_rows / size)
    cheap_steps = 0 if restart else min(_CHEAP_EPOCH / (work + _STEP_OVERHEAD), useful_steps)
    return round(epochs * max(min(workload.n_rows, _EPOCH_PER_CLUSTER * k) / size, cheap_steps))


def _stages(k: int, steps: int) -> list[Stage]:
    """`steps` are those after the growth."""
    count = min(k, SEEDS)
    counts = [count]
    while count < k:
        count = min(k, int(count * _GROWTH))
        counts += [count] * _GROWING
    grown = [Stage(count) for count in counts]
    breaths = round(steps * (1 - _SETTLING) / (_INHALING + _EXHALING)) if k > 1 else 0
    counts = [k]
    for spare in np.linspace(_SPARE * k, _SPARE * k / 4, breaths):
        counts += [k + max(2, int(spare))] * _INHALING + [k] * _EXHALING
    counts += [k] * max(1, steps - len(counts))
    heats = (1 + np.cos(np.pi * np.linspace(0, 1, len(counts)) ** 2)) / 2
    return grown + list(map(Stage, counts, heats))


def _follow(clusters: Clusters, sums: State, kept: float, attempt: Attempt) -> float:
    """Move the centres, which uses up the sums of rows, and tell what that gained on this batch."""
    clusters.weights = kept * clusters.weights + sums["weights"]
    clusters.errors = kept * clusters.errors + sums["errors"]
    clusters.batches = kept * clusters.batches + 1
    moves = pull(sums.pop("sums"), sums["weights"], clusters.centres, clusters.weights)
    clusters.centres += moves
    attempt.sphere.project(clusters.centres)
    return float(np.vecdot(moves, moves) @ sums["weights"])


def _keep_the_better(search: Search, inertia: float) -> None:
    """A breath that did not pay is taken back."""
    everything = np.arange(len(search.clusters))
    if search.best is None or inertia < search.least_inertia:
        search.best, search.least_inertia = search.clusters.chosen(everything), inertia
    else:
        search.clusters = search.best.chosen(everything)
