"""The passes of k-means."""

from collections.abc import Callable

import numpy as np

from mpipca.arrays import DOUBLE, Array, Span, State
from mpipca.engine.plan import Demand, Job
from mpipca.engine.summaries import Summary, TreeSummary
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest
from mpipca.units import MIB


def demand(job: Job, k: int) -> Demand:
    return Demand(min(job.rows_in(2 * MIB, 64), 2**14), 8 * k * (job.n_features + 100) + 4 * MIB, per_row=128)


def weights_of(block: Block) -> Array:
    return np.ones(len(block)) if block.weights is None else block.weights


class Labels:
    """The last label of each of this rank's rows; -1 where it is not known."""

    def __init__(self, share: list[Span]) -> None:
        self._first, last = share[0] if share else (0, 0)
        self.values = np.full(last - self._first, -1, np.int32)

    def places(self, block: Block) -> Array | slice | None:
        """None for rows of another rank, as a resumed pass deals them."""
        first, last = int(block.rows[0]) - self._first, int(block.rows[-1]) - self._first
        if first < 0 or last >= len(self.values):
            return None
        return slice(first, last + 1) if last - first + 1 == len(block) else block.rows - self._first


class ClusterSums(Summary):
    """Each cluster's rows, added up in float64.

    Given the `previous` centres, it holds only the change since them, and so touches only rows that
    moved. Their old labels come from `labels` or, after a resume, from those centres.
    """

    def __init__(
        self, job: Job, centres: Array, labels: Labels | None = None, previous: Array | None = None
    ) -> None:
        k = len(centres)
        self._nearest, self._labels, self._previous = Nearest(centres, job.dtype), labels, previous
        self.state = {
            "sums": np.zeros(centres.shape),
            "weights": np.zeros(k),
            "counts": np.zeros(k, np.int64),  # of rows that weigh something; unlike weights, free of rounding
            "rough_inertia": np.zeros(1),
        }
        self.block_rows = demand(job, k).rows

    def absorb(self, block: Block) -> None:
        places = self._labels.places(block) if self._labels else None
        old = None
        if self._previous is not None:
            old = self._labels.values[places] if self._labels and places is not None else None
            if old is None or old.min() < 0:
                old = Nearest(self._previous, block.frame.dtype).labels(block)
        new, distances = self._nearest.locate(block, old)
        self.state["rough_inertia"] += weights_of(block) @ np.maximum(distances, 0)
        if old is None:
            self._add(block, new, 1)
        elif (moved := np.flatnonzero(new != old)).size:
            movers = block.subset(moved)
            self._add(movers, new[moved], 1)
            self._add(movers, old[moved], -1)
        if self._labels and places is not None:
            self._labels.values[places] = new

    def _add(self, block: Block, labels: Array, sign: int) -> None:
        k, weights = len(self.state["counts"]), weights_of(block)
        block.add_by_label(self.state["sums"], labels, block.weights if sign > 0 else -weights)
        self.state["weights"] += sign * np.bincount(labels, weights, k)
        self.state["counts"] += sign * np.bincount(labels[weights > 0], minlength=k)


class Tally(Summary):
    """The exact sizes and inertia of a clustering."""

    def __init__(self, job: Job, nearest: Nearest) -> None:
        self._nearest, k = nearest, len(nearest.centres)
        self.state = {"sizes": np.zeros(k, np.int64), "inertia": np.zeros(1)}
        self.block_rows = demand(job, k).rows

    def absorb(self, block: Block) -> None:
        labels = self._nearest.labels(block)
        self.state["sizes"] += np.bincount(labels, minlength=len(self.state["sizes"]))
        self.state["inertia"] += weights_of(block) @ block.distances_to(self._nearest.centres, labels)


class TopRows(TreeSummary):
    """The rows with the largest positive keys, each with a note. Of equal keys, the first rows win."""

    def __init__(self, job: Job, size: int, rate: Callable[[Block], tuple[Array, Array]]) -> None:
        self._size, self._rate = size, rate
        self.state = {
            "keys": np.zeros(2 * size),  # the spare half lets entries gather between selections
            "notes": np.zeros(2 * size),
            "rows": np.zeros(2 * size, np.int64),
            "filled": np.zeros(1, np.int64),
            "least": np.zeros(1),
        }
        self.block_rows = demand(job, 1).rows

    def absorb(self, block: Block) -> None:
        self._offer(*self._rate(block), block.rows)

    def merge(self, other: State) -> None:
        self._offer(*(other[name][: other["filled"][0]] for name in ("keys", "notes", "rows")))

    def best(self) -> State:
        """Keys, notes and rows, by falling key."""
        entries = {name: self.state[name][: self.state["filled"][0]] for name in ("keys", "notes", "rows")}
        order = np.lexsort((entries["rows"], -entries["keys"]))[: self._size]
        return {name: array[order] for name, array in entries.items()}

    def _offer(self, keys: Array, notes: Array, rows: Array) -> None:
        state, filled = self.state, int(self.state["filled"][0])
        good = np.flatnonzero((keys > 0) & (keys >= state["least"][0]))
        new = {"keys": keys[good].astype(DOUBLE), "notes": notes[good], "rows": rows[good]}
        if filled + len(good) > 2 * self._size:
            new = {name: np.concatenate([state[name][:filled], array]) for name, array in new.items()}
            state["least"][0] = least = np.partition(new["keys"], -self._size)[-self._size]
            above, tied = np.flatnonzero(new["keys"] > least), np.flatnonzero(new["keys"] == least)
            kept = np.concatenate([above, tied[np.argsort(new["rows"][tied])]])[: self._size]
            new, filled = {name: array[kept] for name, array in new.items()}, 0
        state["filled"][0] = filled + len(new["keys"])
        for name, array in new.items():
            state[name][filled : filled + len(array)] = array
