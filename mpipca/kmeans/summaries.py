"""The summaries that the passes of k-means fill."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Protocol

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, Array, State, aligned_zeros
from mpipca.engine.plan import Demand, Workload
from mpipca.engine.summaries import Summary, TreeSummary
from mpipca.kernels import compiled
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import with_row_weights
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans import groups
from mpipca.kmeans.batches import Batches
from mpipca.units import MIB

_BYTES_PER_COORDINATE = 16  # of a centre: its sum, and its copies for the search
_BLOCK_BYTES = 4 * MIB  # the screen reads a block only once, so it need not stay in cache
_ROW_BITS = 40  # of a lot; the others hold the logarithm of its key
_STEPS_PER_OCTAVE = 2**11  # in which that logarithm is counted
_LOWEST_OCTAVE = -(2**11)


class Finder(Protocol):
    """What gives rows their centres: `Nearest`, or something faster and rougher."""

    def locate(self, block: Block, precise: bool, sums: Array | None) -> tuple[Array, Array]:
        """Each row's label and squared distance, as `Nearest.locate` gives them."""


def demand(workload: Workload, k: int) -> Demand:
    """What a thread needs to assign rows: the sums, and the centres in the forms that the search uses."""
    held = _BYTES_PER_COORDINATE * k * workload.n_features + 800 * k + 4 * MIB
    rows = min(workload.rows_in(groups.BLOCK_BYTES if groups.are_needed(k) else _BLOCK_BYTES, 96), 2**14)
    return Demand(rows, held, per_row=128, suits_blas=compiled.active() is None)


class _ByCluster(Summary):
    """Sums over the rows of each cluster, in float64."""

    def __init__(self, workload: Workload, k: int, with_sums: bool = True) -> None:
        shape = k, workload.n_features
        self.state = {"sums": aligned_zeros(shape), "weights": np.zeros(k)} if with_sums else {}
        self.block_rows = demand(workload, k).rows
        self.columns = k
        self._k = k

    def _add_weights(self, block: Block, labels: Array) -> None:
        self.state["weights"] += np.bincount(labels, block.weights, self._k)


class ClusterSums(_ByCluster):
    """Each cluster's sums (k, d), weight and count, and a rough inertia: what a step of Lloyd's needs.

    The counts are of rows that weigh something. Unlike the weights, they have no rounding.
    """

    def __init__(self, workload: Workload, k: int, finder: Finder) -> None:
        super().__init__(workload, k)
        self._finder = finder
        self.state |= {"counts": np.zeros(k, np.int64), "rough_inertia": np.zeros(1)}

    def absorb(self, block: Block) -> None:
        labels, distances = self._finder.locate(block, precise=False, sums=self.state["sums"])
        self._add_weights(block, labels)
        counted = labels if block.weights is None else labels[block.weights > 0]
        self.state["counts"] += np.bincount(counted, None, self._k)
        self.state["rough_inertia"] += block.row_weights @ np.maximum(distances, 0)


class BatchSums(_ByCluster):
    """Each cluster's sums and inertia over a batch, and one of its rows, drawn by its share of that inertia.

    Each row gets a lot: a random key in the high bits, and its number in the low ones. The greatest lot wins.
    """

    greatest = ("lots",)
    divided = MappingProxyType({"sums": DOUBLE})

    def __init__(self, batches: Batches, k: int, finder: Finder, draw: int) -> None:
        super().__init__(batches.data.workload, k)
        self._batches = batches
        self._finder = finder
        self._draw = draw
        self.state |= {"errors": np.zeros(self._k), "lots": np.zeros(self._k, np.int64)}

    def absorb(self, block: Block) -> None:
        batches, state = self._batches, self.state
        if len(batches.constant_rows):  # they come so many times more often than the others
            is_constant = np.isin(block.rows, batches.constant_rows, assume_unique=True)
            block = with_row_weights(block, block.row_weights / np.where(is_constant, batches.per_epoch, 1))
        labels, distances = self._finder.locate(block, precise=True, sums=state["sums"])
        errors = distances * block.row_weights
        self._add_weights(block, labels)
        state["errors"] += np.bincount(labels, errors, self._k)
        keys = np.log2(errors / -np.log(rng.uniform(batches.seed, "split", block.rows, self._draw)))
        levels = ((keys - _LOWEST_OCTAVE) * _STEPS_PER_OCTAVE).astype(np.int64)
        np.maximum.at(state["lots"], labels, np.where(np.isfinite(keys), levels << _ROW_BITS | block.rows, 0))

    @staticmethod
    def drawn_rows(state: State) -> Array:
        """The number of each cluster's drawn row; -1 if all its rows lie on its centre."""
        lots = state["lots"]
        return np.where(lots > 0, lots % 2**_ROW_BITS, -1)


class Tally(_ByCluster):
    """The exact sizes and inertia of a clustering, and perhaps its sums."""

    def __init__(self, workload: Workload, centres: Array, with_sums: bool = False) -> None:
        super().__init__(workload, len(centres), with_sums)
        self._nearest = Nearest(centres, workload.dtype)
        self.kind = "tally with sums" if with_sums else ""
        self.state |= {"sizes": np.zeros(self._k, np.int64), "inertia": np.zeros(1)}

    def absorb(self, block: Block) -> None:
        labels, distances = self._nearest.measure(block, self.state.get("sums"))
        self.state["sizes"] += np.bincount(labels, None, self._k)
        self.state["inertia"] += block.row_weights @ distances
        if "sums" in self.state:
            self._add_weights(block, labels)


class TopRows(TreeSummary):
    """The `size` rows with the largest positive keys, each with a note. Of equal keys, the first rows win.

    `rate` gives a block's keys and notes.
    """

    def __init__(self, workload: Workload, size: int, rate: Callable[[Block], tuple[Array, Array]]) -> None:
        self._size = size
        self._rate = rate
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
        """The "keys", "notes" and "rows" of those rows, by falling key."""
        entries = {name: self.state[name][: self.state["filled"][0]] for name in ("keys", "notes", "rows")}
        order = np.lexsort((entries["rows"], -entries["keys"]))[: self._size]
        return {name: array[order] for name, array in entries.items()}

    def _offer(self, keys: Array, notes: Array, rows: Array) -> None:
        """Add the rows whose keys may be among the largest. When the arrays are full, only the best stay."""
        state = self.state
        filled = int(self.state["filled"][0])
        good = np.flatnonzero((keys > 0) & (keys >= state["least"][0]))
        new = {"keys": keys[good].astype(DOUBLE), "notes": notes[good], "rows": rows[good]}
        if filled + len(good) > 2 * self._size:
            new = {name: np.concatenate([state[name][:filled], array]) for name, array in new.items()}
            state["least"][0] = least = np.partition(new["keys"], -self._size)[-self._size]
            above = np.flatnonzero(new["keys"] > least)
            tied = np.flatnonzero(new["keys"] == least)
            kept = np.concatenate([above, tied[np.argsort(new["rows"][tied])]])[: self._size]
            new = {name: array[kept] for name, array in new.items()}
            filled = 0
        state["filled"][0] = filled + len(new["keys"])
        for name, array in new.items():
            state[name][filled : filled + len(array)] = array
