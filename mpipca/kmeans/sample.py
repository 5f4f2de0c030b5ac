"""A small weighted stand-in for the data, on which starting centres are found.

Rows that lie far from a few rough centres are likelier to be drawn and weigh less, so a tiny far
cluster is always represented (priority sampling). Wide rows are projected on leading directions.
"""

from dataclasses import dataclass

import numpy as np

from mpipca import rng
from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Workload
from mpipca.engine.statistics import TOO_LARGE
from mpipca.engine.summaries import Disjoint, Summary
from mpipca.errors import require
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans import seeding
from mpipca.kmeans.summaries import TopRows, demand

_ROUGH_CENTRES = 16
_PILOT_VALUES = 2**19
_POWER_STEPS = 2
_TRIALS = 16  # at most, of greedy seeding
_PRIORITY_BYTES = 200  # for each row of the sample, while the rows of highest priority are kept and merged


@dataclass(frozen=True)
class Sample:
    data: Dataset
    rows: Array  # their numbers in the input
    basis: Array | None  # (d, p), if the rows are projected
    seed_places: Array  # a smaller sample within this one, for seeding
    seed_weights: Array
    seed: int

    def seeds(self, k: int, method: str, attempt: int = 0) -> Array:
        """The places of k rows to start from."""
        rows = self.data.take(self.seed_places)
        random = rng.stream(self.seed, "seeds", attempt)
        return self.seed_places[
            self.data.once(seeding.choose, rows, self.seed_weights, k, method, random, True)
        ]


def seeding_size(k: int) -> int:
    return max(4096, min(16 * k, 2**15), 2 * k)


def width(workload: Workload, k: int) -> int:
    projected = int(np.clip(k, 64, 256))
    return projected if workload.n_features > 2 * projected else workload.n_features


def memory(workload: Workload, k: int, size: int) -> int:
    p, size = width(workload, k), min(size, workload.n_rows)
    held = 2 * 8 * workload.per_rank(size) * p  # in pieces, and joined
    seeds = 3 * 8 * min(seeding_size(k), size) * (p + _TRIALS)
    projection = 6 * 8 * p * workload.n_features if p < workload.n_features else 0
    return held + _PRIORITY_BYTES * size + seeds + projection


def draw(data: Dataset, k: int, size: int, seed: int) -> Sample:
    size = min(size, data.n_samples)
    top = data.remember("kmeans/sample", lambda: _prioritize(data, k, size + 1, seed))

    def first(count: int) -> tuple[Array, Array]:
        """The rows of highest priority, rising, and how each one's weight grows to stand for the rest."""
        threshold = top["keys"][count] if count < len(top["keys"]) else 0
        order = np.argsort(top["rows"][:count])
        return top["rows"][order], np.maximum(1, threshold / top["notes"][order])

    (rows, growth), (seed_rows, seed_growth) = first(size), first(min(size, seeding_size(k)))
    p = width(data.workload, k)
    basis = (
        _leading_directions(data, seed_rows, seed_growth, p, seed) if p < data.workload.n_features else None
    )

    def reweighted(block: Block) -> tuple[Array, Array]:
        values = block.dense() if basis is None else block.times(basis)
        return values.copy(), block.row_weights * growth[rows.searchsorted(block.rows)]

    seed_weights = (
        data.reduce(_Weights(data.workload, seed_rows), seed_rows).state["weights"]
        if data.source.is_weighted
        else 1
    )
    return Sample(
        data.derived(rows, p, reweighted),
        rows,
        basis,
        rows.searchsorted(seed_rows),
        seed_weights * seed_growth,
        seed,
    )


class _Weights(Disjoint):
    def __init__(self, workload: Workload, rows: Array) -> None:
        self._rows, self.state, self.block_rows = (
            rows,
            {"weights": np.zeros(len(rows))},
            demand(workload, 1).rows,
        )

    def absorb(self, block: Block) -> None:
        self.state["weights"][self._rows.searchsorted(block.rows)] = block.row_weights


class _Image(Summary):
    """Xᵀ(XQ) for rows whose weights have grown."""

    def __init__(self, workload: Workload, thin: Array, rows: Array, growth: Array) -> None:
        self._thin, self._rows, self._growth = thin, rows, growth / growth.max()
        self.state, self.block_rows = {"image": np.zeros(thin.shape)}, 2 * demand(workload, 1).rows

    def absorb(self, block: Block) -> None:
        weights = block.row_weights * self._growth[self._rows.searchsorted(block.rows)]
        self.state["image"] += block.transposed_times(
            block.times(self._thin) * weights[:, None].astype(self._thin.dtype)
        )


def _prioritize(data: Dataset, k: int, size: int, seed: int) -> dict[str, Array]:
    workload = data.workload
    pilot = data.take(
        data.sample_rows(int(np.clip(_PILOT_VALUES // workload.n_features, 32, 512)), "pilot", run=4)
    )
    centres, typical = data.once(_rough_centres, pilot, min(k, _ROUGH_CENTRES), seed)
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


def _leading_directions(data: Dataset, rows: Array, growth: Array, count: int, seed: int) -> Array:
    """Orthonormal columns near the sample's leading directions, by subspace iteration from a random start."""
    dtype = data.centering.dtype
    basis = rng.stream(seed, "directions").standard_normal((data.workload.n_features, count)).astype(dtype)
    for _ in range(_POWER_STEPS):
        image = data.reduce(_Image(data.workload, basis, rows, growth), rows).state["image"]
        basis = data.once(lambda columns: np.linalg.qr(columns).Q.astype(dtype, order="C"), image)
    return basis
