"""Lloyd's step, which every mode uses: on the data, on a sample, or on a mode's spare centres."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.dataset import Dataset
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans.labels import Labels, label_bytes
from mpipca.kmeans.summaries import ClusterSums, TopRows, weights_of

_TOTALS = ("sums", "weights", "counts")
_ROUNDING = 64 * float(np.finfo(DOUBLE).eps)


@dataclass(frozen=True)
class Clustering:
    """What every solver returns: centres in the dataset's frame."""

    centres: Array
    n_iter: int
    converged: bool
    labels: Labels | None = None
    labelled_with: Array | None = None  # the centres of the last pass


@dataclass(frozen=True)
class Progress:
    """What one step did."""

    shift: float  # the centres' squared movements, added up
    gain: float  # by how much their move lowered the inertia
    inertia: float  # roughly, before the move
    reseeded: bool


class Lloyd:
    """Collective. `totals` describe the last assignment, whatever `centres` are set to afterwards."""

    def __init__(self, data: Dataset, centres: Array) -> None:
        self.data, self.centres, self.n_iter = data, centres, 0
        self.totals: State = {}
        self._previous: Array | None = None
        self._last_move = np.zeros_like(centres)
        self._labels = Labels(data.share, data.job.dtype) if label_bytes(data.job) else None

    def state(self) -> State:
        state = {"centres": self.centres, "n_iter": np.array(self.n_iter), "last_move": self._last_move}
        return state | ({} if self._previous is None else {"previous": self._previous} | self.totals)

    def restore(self, state: State) -> None:
        self.centres, self._last_move = state["centres"], state["last_move"]
        self.n_iter = int(state["n_iter"])
        self._previous = state.get("previous")
        self.totals = {name: state[name] for name in _TOTALS if name in state}

    def step(self, overshoot: bool = False) -> Progress:
        """With `overshoot`, a centre that keeps its direction goes 1.9 times as far, which still descends."""
        data, centres = self.data, self.centres
        change = data.journal.recall("kmeans/change")
        change = change or data.reduce(ClusterSums(data.job, centres, self._labels, self._previous)).state
        base = dict.fromkeys(_TOTALS, 0) if self._previous is None else self.totals
        self.totals = {name: base[name] + change[name] for name in _TOTALS}
        self._previous = centres if self._labels else None
        totals, reseeded = self.totals, False
        if not totals["counts"].all():
            data.journal.keep("kmeans/change", change)  # a second pass follows within this step
            totals, reseeded = self._with_far_rows(totals)
            data.journal.forget("kmeans/change")
        filled = totals["counts"] > 0
        move = np.zeros_like(centres)
        move[filled] = totals["sums"][filled] / totals["weights"][filled, None] - centres[filled]
        move[np.abs(move) <= _ROUNDING * np.abs(centres)] = 0  # so that equal rows keep their exact centre
        lengths = np.square(move).sum(axis=1)
        stride = np.ones(len(centres))
        if overshoot:
            norms = np.sqrt(lengths * np.square(self._last_move).sum(axis=1))
            stride += 0.9 * ((move * self._last_move).sum(axis=1) > 0.2 * norms)
        self.centres, self._last_move = centres + stride[:, None] * move, move
        self.n_iter += 1
        return Progress(
            lengths.sum(), (lengths * totals["weights"]).sum(), change["rough_inertia"][0], reseeded
        )

    def means(self) -> Array:
        """The centres of the last assignment, without any overshoot."""
        filled, means = self.totals["counts"] > 0, self.centres.copy()
        means[filled] = self.totals["sums"][filled] / self.totals["weights"][filled, None]
        return means

    def regroup(self, centres: Array, new_numbers: Array) -> None:
        """Go on with other centres; until the next step, cluster i's rows count as `new_numbers[i]`'s."""
        for name, array in self.totals.items():
            self.totals[name] = np.zeros((len(centres), *array.shape[1:]), array.dtype)
            np.add.at(self.totals[name], new_numbers, array)
        if self._labels:
            self._labels.renumber(new_numbers)
            self._labels.floors[:], self._previous = 0, centres
        self.centres, self._last_move = centres, np.zeros_like(centres)

    def run(self, max_iter: int, is_close: Callable[[Progress], bool], overshoot: bool = False) -> Clustering:
        """Step until `is_close`, at most until `max_iter` steps are made in all."""
        journal, converged = self.data.journal, False
        if saved := journal.recall("kmeans/lloyd"):
            self.restore(saved)
            converged = bool(saved["converged"])
        while not converged and self.n_iter < max_iter:
            before = self.centres
            progress = self.step(overshoot)
            is_still = is_close(progress) and not progress.reseeded
            converged = bool(self.data.group.max(np.array([int(is_still)]))[0])
            if converged or self.n_iter == max_iter:
                self.centres = before + self._last_move
            journal.record("kmeans/lloyd", self.state() | {"converged": np.array(converged)})
        return Clustering(self.centres, self.n_iter, converged, self._labels, self._previous)

    def _with_far_rows(self, totals: State) -> tuple[State, bool]:
        """Hand each empty cluster one of the rows that are farthest from their centres."""
        data, nearest = self.data, Nearest(self.centres, self.data.job.dtype)
        empty = np.flatnonzero(totals["counts"] == 0)

        def distances(block: Block) -> tuple[Array, Array]:
            weights = weights_of(block)
            return block.distances_to(nearest.centres, nearest.labels(block)) * (weights > 0), weights

        far = data.group.broadcast(data.reduce(TopRows(data.job, len(empty), distances)).best())
        rising = np.sort(far["rows"])
        rows = data.take(rising)[0][np.searchsorted(rising, far["rows"])]
        totals, reseeded = {name: array.copy() for name, array in totals.items()}, False
        for cluster, row, distance, weight in zip(empty, rows, far["keys"], far["notes"], strict=False):
            donor = np.square(self.centres - row).sum(axis=1).argmin()
            if distance > _ROUNDING**2 * (row @ row) and totals["counts"][donor] > 1:
                for name, share in zip(_TOTALS, (weight * row, weight, 1), strict=True):
                    totals[name][donor] -= share
                    totals[name][cluster] = share
                reseeded = True
        return totals, reseeded
