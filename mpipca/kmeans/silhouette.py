"""Rousseeuw's silhouette (1987) of a clustering: that of some rows, by their distances from many more.

It is exact if the first are all the rows. A row that is alone in its cluster scores 0, and so does every row
if there is only one cluster.
"""

import numpy as np

from mpipca.arrays import DOUBLE, Array, aligned_zeros
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Workload
from mpipca.engine.precision import EXACT
from mpipca.engine.summaries import Summary
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.centering import Centering
from mpipca.kernels.nearest import Nearest
from mpipca.options import KMeansOptions
from mpipca.rng import stratified

_JUDGED_ROWS = 32, 2048  # at least and at most
_TABLE_VALUES = 2**20  # for those rows' coordinates, and for their distances from the clusters
_LEAST_COMPARED = 8192  # rows from which the judged ones are measured
_COMPARED_PER_CLUSTER = 32


def sampled(data: Dataset, centres: Array, options: KMeansOptions) -> float:
    """Collective: the mean silhouette for these centres (k, d).

    Every k of a job is judged on the same rows.
    """
    data = data.in_precision(EXACT)
    n = data.source.n_rows
    n_compared = max(_LEAST_COMPARED, _COMPARED_PER_CLUSTER * options.k)
    compared = stratified(data.options.seed, "compared", n, n_compared)
    n_judged = _judged_rows(data.workload, options.k)
    judged = compared[stratified(data.options.seed, "judged", len(compared), n_judged)]
    if not len(rows := data.take(judged)):
        return 0.0
    summary = _Distances(centres, judged, rows, options.metric == "cosine")
    state = data.reduce(summary, compared).state
    block = make_block(rows, range(len(rows)), Centering.none(rows.shape[1]))
    labels = Nearest(centres, DOUBLE).labels(block)
    weights = state["judged"][state["is_present"] > 0]
    return data.agreed(_mean_score(state["sums"], state["weights"], labels, weights))


def memory(workload: Workload, k: int) -> int:
    """The bytes that `sampled` takes."""
    rows = _judged_rows(workload, k)
    return 8 * (3 * rows * workload.n_features + (1 + workload.threads) * (rows * k + _TABLE_VALUES))


def _judged_rows(workload: Workload, k: int) -> int:
    return min(workload.n_rows, int(np.clip(_TABLE_VALUES // max(k, workload.n_features), *_JUDGED_ROWS)))


def _mean_score(sums: Array, sizes: Array, labels: Array, weights: Array) -> float:
    """The weighted mean silhouette of m rows, from their summed distances (k, m) from each cluster's rows."""
    places = np.arange(len(labels))
    others = sizes[labels] - np.minimum(1, weights)  # a weight counts as so many copies
    within = sums[labels, places] / others
    means = np.where(sizes[:, None] > 0, sums / sizes[:, None], np.inf)
    means[labels, places] = np.inf
    nearest = means.min(axis=0)
    scores = np.nan_to_num((nearest - within) / np.maximum(nearest, within)) * (others > 1e-9 * weights)
    return float(scores @ weights / weights.sum()) if weights.any() else 0.0


class _Distances(Summary):
    """For each cluster, its rows' distances from each judged row, added up."""

    def __init__(self, centres: Array, numbers: Array, rows: Array, is_cosine: bool) -> None:
        self._centres = Nearest(centres, DOUBLE)
        self._rows = Nearest(rows, DOUBLE)
        self._numbers = numbers
        self._is_cosine = is_cosine
        self.state = {"sums": aligned_zeros((len(centres), len(rows))), "weights": np.zeros(len(centres))}
        self.state |= {name: np.zeros(len(numbers)) for name in ("judged", "is_present")}
        self.block_rows = max(1, _TABLE_VALUES // 4 // max(rows.shape))

    def absorb(self, block: Block) -> None:
        labels = self._centres.labels(block)
        distances = self._rows.distances(block)
        distances = distances**2 / 2 if self._is_cosine else distances
        table = make_block(distances, block.rows, Centering.none(distances.shape[1]), weights=block.weights)
        table.add_by_label(self.state["sums"], labels)
        self.state["weights"] += np.bincount(labels, block.weights, len(self.state["weights"]))
        _, own, places = np.intersect1d(block.rows, self._numbers, assume_unique=True, return_indices=True)
        self.state["judged"][places] = block.row_weights[own]
        self.state["is_present"][places] = 1
