"""The search for good centres on mini-batches, in a few passes' worth of work at any k.

Each batch pulls the centres towards its rows, while the batches before it fade. There are three phases:

1. Growing: a few seeds double, by splitting, until they are k centres.
2. Breathing: spare centres are added by splitting and removed by merging, again and again, which leaves local
   optima (after Fritzke, 2020).
3. Settling: the earlier batches fade ever more slowly, so the centres come to rest.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.checkpoints.iteration import Iteration
from mpipca.engine.plan import Workload
from mpipca.kmeans.attempt import Attempt
from mpipca.kmeans.batches import Batches, room_for_batches
from mpipca.kmeans.groups import Groups, are_needed, finder
from mpipca.kmeans.lloyd_steps import follow
from mpipca.kmeans.search import swaps
from mpipca.kmeans.search.swaps import Clusters
from mpipca.kmeans.summaries import BatchSums

# In trials on blobs, images, embeddings and documents, another value of each cost time or added loss.
SEEDS = 64  # at most: each seed takes a step of its own, where splitting doubles the centres in one
_STEPS = 40  # after the growth, at the usual tol. More gain little, and no number of ranks makes one quick
_USUAL_TOL = 1e-4  # the default of --tol
_MOST_EFFORT = 4  # times the usual steps; after that, exact passes gain more
_LEAST_BATCH = 4096  # rows; fewer take no less time, for Python's calls
_BATCHES = 12  # to a pass, which keeps the usual search to about four passes
_LEAST_PER_CLUSTER = 3  # rows in a batch; with fewer, splits fail
_MOST_PER_CLUSTER = 24  # more tell a centre nothing new
_SPARE = 0.4  # of k; a quarter finds fewer good splits, and a half no more
_BREATH = 4  # steps: three for new centres to find their rows, and one without them
_SETTLING = 0.25  # of the steps, at the end, without spare centres
_MEMORY = 14  # rows that a centre remembers at first. So few shake it out of shallow optima
_FASTEST_FADING = 0.5  # of its past, in one step; more lose the record of which clusters are worst


@dataclass(frozen=True)
class Stage:
    """What happens with one batch."""

    count: int  # of centres, after this step
    heat: float = 1  # how fast the earlier batches fade, from 1 down to 0


@dataclass
class BreathingSearch(Iteration):
    """The state of the search."""

    clusters: Clusters
    done: int = 0  # stages

    def stored(self) -> State:
        return vars(self.clusters) | {"done": np.array(self.done)}

    @classmethod
    def restored(cls, state: State, stages: list[Stage]) -> "BreathingSearch":
        """The search that gave this `stored` state."""
        clusters = Clusters(*(state[name] for name in ("centres", "weights", "errors", "batches")))
        if "least_inertia" not in state:
            return cls(clusters, int(state["done"]))
        # An earlier release had other stages. Its centres go on from the first that has as many.
        counts = np.array([stage.count for stage in stages])
        return cls(clusters, int(np.argmax(counts >= min(len(clusters), counts.max()))))


def find_centres(attempt: Attempt) -> Array:
    """Collective: search, and return k centres (k, d)."""
    data, k = attempt.data, attempt.options.k
    size = batch_rows(data.workload, k)
    stages = _stages(k, attempt.options.tol)
    batches = Batches(data, size, len(stages), attempt.seed)
    if batches.per_epoch > 1:
        batches = replace(batches, constant_rows=attempt.sample.far_rows(size // 8))

    def start(saved: State | None) -> BreathingSearch:
        if saved is None:
            seeds = attempt.seeds(min(k, SEEDS))
            return BreathingSearch(Clusters(seeds, *np.zeros((3, len(seeds)))))
        if saved["centres"].shape[1] != data.workload.n_features:  # a release did not fold its rows
            saved["centres"] = np.ascontiguousarray(saved["centres"] @ attempt.sample.folding)
        return BreathingSearch.restored(saved, stages)

    found = data.journal.iterate("kmeans/search", start, partial(_step, attempt, batches, stages)).clusters
    data.journal.forget("kmeans/search")
    # With too few distinct rows some centres are copies, which the exact passes fill if they can.
    return found.centres if len(found) == k else found.centres[np.arange(k) % len(found)]


def _step(
    attempt: Attempt, batches: Batches, stages: list[Stage], search: BreathingSearch
) -> BreathingSearch:
    """Collective: follow the next batch, and then split or merge centres as its stage asks."""
    data = attempt.data
    stage = stages[search.done]
    groups = None
    if are_needed(len(search.clusters)):
        groups, order = Groups.found(data, search.clusters.centres)
        search.clusters = search.clusters.subset(order)

    view, rows = batches.batch(search.done)
    nearest = finder(search.clusters.centres, groups, data.workload.dtype)
    sums = view.reduce(BatchSums(batches, len(search.clusters), nearest, search.done), rows).state
    del nearest  # its copies of the centres make room for a swap
    search.clusters.accumulate(sums, _kept_share(batches, attempt.options.k, stage.heat))
    follow(attempt, search.clusters.centres, sums, search.clusters.weights)
    search.done += 1
    search.is_done = search.done == len(stages)

    missing = stage.count - len(search.clusters)
    if missing > 0:
        drawn_rows = BatchSums.drawn_rows(sums)
        search.clusters = swaps.split(view, search.clusters, drawn_rows, missing, attempt.seed, search.done)
    elif missing < 0:
        search.clusters = swaps.merged(data, search.clusters, stage.count, groups)
    if missing:
        attempt.sphere.project(search.clusters.centres)
    return search


def _kept_share(batches: Batches, k: int, heat: float) -> float:
    """The share of the earlier batches that still counts. A batch of all rows needs none of them."""
    if batches.per_epoch == 1:
        return 0
    return 1 - heat * min(_FASTEST_FADING, batches.size / k / _MEMORY)


def batch_rows(workload: Workload, k: int) -> int:
    """The rows of a batch. A small input is one batch."""
    n = workload.n_rows
    size = max(_LEAST_BATCH, int(np.clip(n // _BATCHES, _LEAST_PER_CLUSTER * k, _MOST_PER_CLUSTER * k)))
    return n if n <= 2 * size else size


def reading_room(workload: Workload, k: int) -> int:
    """The bytes for batches that are read ahead."""
    return room_for_batches(workload, "search batches", batch_rows(workload, k))


def passes(workload: Workload, k: int, tol: float) -> float:
    """The search's work, in passes over all rows."""
    return len(_stages(k, tol)) * batch_rows(workload, k) / workload.n_rows


def _stages(k: int, tol: float) -> list[Stage]:
    """The search's schedule, with a stage for each batch: growing, breathing and settling."""
    growing = [min(k, SEEDS)]
    while growing[-1] < k:
        growing.append(min(k, 2 * growing[-1]))

    n_steps = _step_count(tol) if k > 1 else 0
    with_spares = k + max(2, int(_SPARE * k))
    one_breath = [with_spares] * (_BREATH - 1) + [k]
    n_breaths = round(n_steps * (1 - _SETTLING) / _BREATH)
    breathing = [k, *one_breath * n_breaths]
    settling = [k] * max(1, n_steps - len(breathing))

    # The heat falls slowly while spare centres come and go, and to 0 while all settle.
    counts = breathing + settling
    heats = (1 + np.cos(np.pi * np.linspace(0, 1, len(counts)) ** 2)) / 2
    return [*map(Stage, growing), *map(Stage, counts, heats)]


def _step_count(tol: float) -> int:
    """The batches after the growth. A hundredth of the tolerance takes ten times as many, up to a limit."""
    least_tol = _USUAL_TOL / _MOST_EFFORT**2
    return round(_STEPS * np.sqrt(_USUAL_TOL / max(tol, least_tol)))
