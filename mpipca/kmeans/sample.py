"""A small weighted stand-in for the data, on which starting centres are found.

Rows that lie far from a few rough centres are likelier to be drawn and weigh less, so a tiny far
cluster is always represented (priority sampling). Wide rows are projected on leading directions.
"""

from dataclasses import dataclass

import numpy as np

from mpipca import rng
from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job
from mpipca.engine.space import TOO_LARGE
from mpipca.errors import require
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans import seeding
from mpipca.kmeans.summaries import TopRows, demand, weights_of
from mpipca.parallel.resources import blas_threads

_ROUGH_CENTRES = 16
_PILOT_VALUES = 2**19
_POWER_STEPS = 2


@dataclass(frozen=True)
class Sample:
    data: Dataset
    rows: Array  # their numbers in the input
    basis: Array | None  # (d, p), if the rows are projected
    seed_places: Array  # a smaller sample within this one, for seeding
    seed_weights: Array

    def seeds(self, k: int, method: str, attempt: int = 0) -> Array:
        """The places of k rows to start from."""
        rows, _ = self.data.take(self.seed_places)
        random = rng.stream(self.data.seed, "seeds", attempt)
        return self.seed_places[
            self.data.on_root(seeding.choose, rows, self.seed_weights, k, method, random, True)
        ]


def seeding_size(k: int) -> int:
    return max(4096, min(16 * k, 2**15), 2 * k)


def width(job: Job, k: int) -> int:
    projected = int(np.clip(k, 64, 256))
    return projected if job.n_features > 2 * projected else job.n_features


def memory(job: Job, k: int, size: int) -> int:
    p, size = width(job, k), min(size, job.n_rows)
    seeds = 24 * min(seeding_size(k), size) * (p + 16)
    return (
        16 * (size // job.ranks + 1) * p + 200 * size + seeds + 48 * p * job.n_features * (p < job.n_features)
    )


def draw(data: Dataset, k: int, size: int, seed: int) -> Sample:
    size = min(size, data.n_samples)
    top = data.journal.remember("kmeans/sample", lambda: _prioritize(data, k, size + 1, seed))

    def first(count: int) -> tuple[Array, Array]:
        """The rows of highest priority, rising, and how each one's weight grows to stand for the rest."""
        threshold = top["keys"][count] if count < len(top["keys"]) else 0
        order = np.argsort(top["rows"][:count])
        return top["rows"][order], np.maximum(1, threshold / top["notes"][order])

    (rows, growth), (seed_rows, seed_growth) = first(size), first(min(size, seeding_size(k)))
    p, dtype = width(data.job, k), data.frame.dtype
    basis = _leading_directions(data, seed_rows, seed_growth, p, seed) if p < data.job.n_features else None
    values, own_weights = [np.empty((0, p), dtype)], np.zeros(len(rows))
    with data.group.clock.phase("compute"), blas_threads(data.job.threads):
        for block in data.gather_in_parts(rows, _part_rows(data)):
            values.append((block.dense() if basis is None else block.times(basis)).copy())
            own_weights[np.searchsorted(rows, block.rows)] = weights_of(block)
    held = Dataset.holding(
        data.group, np.concatenate(values), (own_weights * growth)[own_weights > 0], data.job, seed
    )
    places = np.searchsorted(rows, seed_rows)
    return Sample(held, rows, basis, places, data.group.sum(own_weights[places]) * seed_growth)


def _prioritize(data: Dataset, k: int, size: int, seed: int) -> dict[str, Array]:
    job = data.job
    pilot, _ = data.take(
        data.sample_rows(int(np.clip(_PILOT_VALUES // job.n_features, 32, 512)), "pilot", run=4)
    )
    centres, typical = data.on_root(_rough_centres, pilot, min(k, _ROUGH_CENTRES), seed)
    nearest = Nearest(centres, job.dtype)

    def priority(block: Block) -> tuple[Array, Array]:
        importance = weights_of(block) * (typical + nearest.locate(block, precise=True)[1])
        return importance / rng.uniform(seed, "priority", block.rows), importance

    top = data.group.broadcast(data.reduce(TopRows(job, size, priority)).best())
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
    dtype = data.frame.dtype
    basis = rng.stream(seed, "directions").standard_normal((data.job.n_features, count)).astype(dtype)
    for _ in range(_POWER_STEPS):
        image = np.zeros(basis.shape)
        with data.group.clock.phase("compute"), blas_threads(data.job.threads), np.errstate(all="ignore"):
            for block in data.gather_in_parts(rows, _part_rows(data)):
                weights = growth[np.searchsorted(rows, block.rows)] * weights_of(block) / growth.max()
                image += block.transposed_times(block.times(basis) * weights[:, None].astype(dtype))
        basis = data.on_root(
            lambda columns: np.linalg.qr(columns).Q.astype(dtype, order="C"), data.group.sum(image)
        )
    return basis


def _part_rows(data: Dataset) -> int:
    return min(data.plan.window_rows, 2 * demand(data.job, 1).rows)
