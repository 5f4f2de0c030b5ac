"""A sample of rows that stands in for the data where starting centres are chosen.

Rows that lie far from a few rough centres are likelier to be drawn, and then weigh less. So a tiny far
cluster is always represented (priority sampling: Duffield, Lund and Thorup, 2007). Wide rows are projected on
their leading directions.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, Matrix, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import computing, divided, folded
from mpipca.engine.plan import Workload
from mpipca.engine.summaries import Gathered, Summed
from mpipca.errors import require
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans import folding, seeding
from mpipca.kmeans.summaries import TopRows, demand
from mpipca.preparation.statistics import TOO_LARGE

_DRAWN_ROWS = 2**15  # in the sample, unless the seeds need more
_FAR = 3  # times the mean importance
_ROUGH_CENTRES = 16  # from which a row's distance sets its importance
_PILOT_VALUES = 2**19  # of the rows that those centres are drawn from
_POWER_STEPS = 2  # towards the leading directions, which need only be rough
_TRIALS = 16  # at most, of greedy seeding
_PRIORITY_BYTES = 200  # for each row of the sample, while the rows of highest priority are kept and merged


@dataclass
class Sample:
    """The sample of a dataset. One pass draws it when it is first needed, for all restarts and all k."""

    data: Dataset
    most_seeds: int
    _pools: dict[tuple[int, int], tuple[Array, Array, Array]] = field(default_factory=dict)

    def seeds(self, count: int, method: str, seed: int, view: Dataset) -> Array:
        """Collective: so many rows (count, d) to start from, as `view` shows them."""
        shape = _pool_rows(count), _width(self.data.workload, count)
        if shape not in self._pools:
            self._pools = {shape: self._pool(*shape)}
        numbers, points, weights = self._pools[shape]
        random = rng.stream(seed, "seeds")
        trials = 2 + int(np.log(count))
        if method == "random":
            places = self.data.once(seeding.choose, points, weights, count, method, random)
        else:
            with computing(self.data):
                columns = divided(self.data, points.T)
                places = seeding.kmeans_plus_plus(points, columns, weights, count, random, trials)
        if points.shape[1] == self.data.workload.n_features:
            return points[places]
        rows, copies = np.unique(numbers[places], return_inverse=True)
        return view.take(rows)[copies]

    @cached_property
    def folding(self) -> Matrix | None:
        """The matrix that folds the rows, if they are wide and sparse."""
        if not folding.is_wide(self.data.workload):
            return None
        return folding.matrix(self.data, self._first(_DRAWN_ROWS)[0])

    def far_rows(self, most: int) -> Array:
        """The rising numbers of the rows that add most to the inertia, if that is far more than is usual."""
        rows, importance, growth = self._first(_DRAWN_ROWS)
        order = np.argsort(-importance, kind="stable")[:most]
        usual = importance @ growth / self.data.n_samples
        return self.data.agreed(np.sort(rows[order[importance[order] > _FAR * usual]]))

    @cached_property
    def _ranked(self) -> State:
        size = min(_drawn_rows(self.most_seeds), self.data.n_samples) + 1
        return self.data.journal.remember("kmeans/sample", lambda: _prioritize(self.data, size))

    def _first(self, count: int) -> tuple[Array, Array, Array]:
        """The rows of highest priority, rising; their importance; and for how many rows each stands."""
        ranked = self._ranked
        threshold = ranked["keys"][count] if count < len(ranked["keys"]) else 0
        order = np.argsort(ranked["rows"][:count])
        importance = ranked["notes"][order]
        return ranked["rows"][order], importance, np.maximum(1, threshold / importance)

    def _pool(self, size: int, width: int) -> tuple[Array, Array, Array]:
        """The numbers of the rows to choose from, their coordinates, and their weights."""
        data = folded(self.data, self.folding)
        rows, _, growth = self._first(size)
        basis = _leading_directions(data, rows, growth, width) if width < data.workload.n_features else None

        def entries(block: Block) -> State:
            points = block.exact(slice(None)) if basis is None else block.times(basis)
            return {"points": points, "weights": block.row_weights}

        pool = Gathered(rows, entries, points=(width,), weights=())
        pool.block_rows = demand(data.workload, 1).rows
        state = data.reduce(pool, rows).state
        return rows, state["points"], state["weights"] * growth


def memory(workload: Workload, seeds: int) -> int:
    """The bytes that the sample takes while so many seeds are chosen from it."""
    workload = workload.folded(folding.WIDTH) if folding.is_wide(workload) else workload
    width = _width(workload, seeds)
    n = workload.n_rows
    pool = 3 * 8 * min(_pool_rows(seeds), n) * (width + _TRIALS)
    projection = 6 * 8 * width * workload.n_features if width < workload.n_features else 0
    return _PRIORITY_BYTES * min(_drawn_rows(seeds), n) + pool + projection


def _pool_rows(seeds: int) -> int:
    return max(4096, min(16 * seeds, _DRAWN_ROWS), 2 * seeds)


def _drawn_rows(seeds: int) -> int:
    return max(_DRAWN_ROWS, _pool_rows(seeds))


def _width(workload: Workload, seeds: int) -> int:
    projected = int(np.clip(seeds, 64, 256))
    return projected if workload.n_features > 2 * projected else workload.n_features


def _prioritize(data: Dataset, size: int) -> State:
    """Collective: one pass for the `size` rows of highest priority, with their importance as notes."""
    workload, seed = data.workload, data.options.seed
    pilot_rows = int(np.clip(_PILOT_VALUES // workload.n_features, 32, 512))
    pilot = data.take(data.sample_rows(pilot_rows, "pilot", run=4))
    centres, typical = data.once(_rough_centres, pilot, _ROUGH_CENTRES, seed)
    nearest = Nearest(centres, workload.dtype)

    def priority(block: Block) -> tuple[Array, Array]:
        importance = block.row_weights * (typical + nearest.locate(block, precise=True)[1])
        return importance / rng.uniform(seed, "priority", block.rows), importance

    top = data.reduce(TopRows(workload, size, priority)).best()
    require(len(top["keys"]) and np.isfinite(top["keys"][0]), TOO_LARGE)
    return top


def _rough_centres(pilot: Array, count: int, seed: int) -> tuple[Array, float]:
    """A few rows of the pilot sample, and the usual squared distance from them."""
    if not len(pilot):
        return np.zeros((1, pilot.shape[1])), 1
    centres = pilot[seeding.choose(pilot, np.ones(len(pilot)), count, "kmeans++", rng.stream(seed, "pilot"))]
    distances = np.vecdot(pilot, pilot)[:, None] - 2 * pilot @ centres.T + np.vecdot(centres, centres)
    return centres, max(float(distances.min(axis=1).mean()), 1e-200)


def _leading_directions(data: Dataset, rows: Array, growth: Array, count: int) -> Array:
    """Orthonormal columns near the sample's leading directions, by subspace iteration from a random start."""
    dtype = data.centering.dtype
    shape = (data.workload.n_features, count)
    growth = growth / growth.max()
    basis = rng.stream(data.options.seed, "directions").standard_normal(shape).astype(dtype)

    def product(block: Block) -> State:
        weights = block.row_weights * growth[rows.searchsorted(block.rows)]
        return {"image": block.transposed_times(block.times(basis) * weights[:, None].astype(dtype))}

    for _ in range(_POWER_STEPS):
        summary = Summed(data.workload, product, image=shape)
        summary.block_rows = 2 * demand(data.workload, 1).rows
        image = data.reduce(summary, rows).state["image"]
        basis = data.once(lambda columns: np.linalg.qr(columns).Q.astype(dtype, order="C"), image)
    return basis
