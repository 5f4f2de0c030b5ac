"""The passes of k-means."""

from collections.abc import Callable

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.plan import Demand, Workload
from mpipca.engine.summaries import Summary, TreeSummary
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans.bounds import Assignment, RowBounds
from mpipca.units import MIB


def demand(workload: Workload, k: int) -> Demand:
    return Demand(
        min(workload.rows_in(2 * MIB, 64), 2**14), 8 * k * (workload.n_features + 100) + 4 * MIB, per_row=128
    )


class ClusterSums(Summary):
    """Each cluster's rows, added up in float64.

    Given the `previous` centres, it holds only the change since them, and so touches only rows that
    moved. Their old labels come from `labels` or, after a resume, from those centres.
    """

    def __init__(
        self,
        workload: Workload,
        centres: Array,
        labels: RowBounds | None = None,
        previous: Array | None = None,
    ) -> None:
        k = len(centres)
        self._assignment, self._previous = Assignment(centres, workload.dtype, labels, previous), previous
        self.state = {
            "sums": np.zeros(centres.shape),
            "weights": np.zeros(k),
            "counts": np.zeros(k, np.int64),  # of rows that weigh something; unlike weights, free of rounding
            "rough_inertia": np.zeros(1),
        }
        self.block_rows, self.columns = demand(workload, k).rows, k

    def absorb(self, block: Block) -> None:
        old, new, distances = self._assignment.of(block)
        self.state["rough_inertia"] += block.row_weights @ np.maximum(distances, 0)
        if self._previous is None:
            block.add_by_label(self.state["sums"], new)
            self._count(block, new, 1)
            return
        if old is None:
            old = Nearest(self._previous, block.centering.dtype).labels(block)
        if (moved := np.flatnonzero(new != old)).size:
            movers = block.subset(moved)
            movers.add_by_label(self.state["sums"], new[moved], leaving=old[moved])
            self._count(movers, new[moved], 1)
            self._count(movers, old[moved], -1)

    def _count(self, block: Block, labels: Array, sign: int) -> None:
        k, weights = len(self.state["counts"]), block.row_weights
        self.state["weights"] += sign * np.bincount(labels, weights, k)
        self.state["counts"] += sign * np.bincount(labels[weights > 0], minlength=k)


class Tally(Summary):
    """The exact sizes and inertia of a clustering."""

    def __init__(self, workload: Workload, assignment: Assignment) -> None:
        self._assignment, k = assignment, len(assignment.centres)
        self.state = {"sizes": np.zeros(k, np.int64), "inertia": np.zeros(1)}
        self.block_rows, self.columns = demand(workload, k).rows, k

    def absorb(self, block: Block) -> None:
        _, labels, _ = self._assignment.of(block)
        self.state["sizes"] += np.bincount(labels, minlength=len(self.state["sizes"]))
        self.state["inertia"] += block.row_weights @ block.distances_to(self._assignment.centres, labels)


class TopRows(TreeSummary):
    """The rows with the largest positive keys, each with a note. Of equal keys, the first rows win."""

    def __init__(self, workload: Workload, size: int, rate: Callable[[Block], tuple[Array, Array]]) -> None:
        self._size, self._rate = size, rate
        self.state = {
            "keys": np.zeros(2 * size),  # the spare half lets entries gather between selections
            "notes": np.zeros(2 * size),
            "rows": np.zeros(2 * size, np.int64),
            "filled": np.zeros(1, np.int64),
            "least": np.zeros(1),
        }
        self.block_rows = demand(workload, 1).rows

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
