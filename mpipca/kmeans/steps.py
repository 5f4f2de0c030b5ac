"""Lloyd's step, which every mode uses: on the data, on a sample, or on a mode's spare centres."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.dataset import Dataset, Iteration
from mpipca.engine.plan import Plan, Workload
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans.summaries import ClusterSums, TopRows
from mpipca.options import KMeansOptions

_TOTALS = ("sums", "weights", "counts")
_OVERSHOOT = 1.9  # any stride below 2 still descends
_SAME_DIRECTION = 0.2  # the least cosine between two moves
_ROUNDING = 64 * float(np.finfo(DOUBLE).eps)


@dataclass(frozen=True)
class Clustering:
    """What every solver returns: centres among the rows as blocks show them."""

    centres: Array
    n_iter: int
    converged: bool


class Solver(Protocol):
    """Each mode is a module with these names."""

    STEP_LIMIT: str  # the flag to raise if it has not converged

    def solve(self, data: Dataset, options: KMeansOptions, start: Array | None, seed: int) -> Clustering: ...

    def cost(self, workload: Workload, options: KMeansOptions) -> Plan: ...


@dataclass(frozen=True)
class Progress:
    """What one step did."""

    shift: float  # the centres' squared movements, added up
    gain: float  # by how much their move lowered the inertia
    inertia: float  # roughly, before the move
    reseeded: bool


class Lloyd(Iteration):
    """`totals` describe the last assignment, whatever `centres` are set to afterwards."""

    stores_its_end = True

    def __init__(self, data: Dataset, centres: Array, saved: State | None = None) -> None:
        state = saved or {}
        self.data, self.centres = data, state.get("centres", centres)
        self.n_iter, self.converged = int(state.get("n_iter", 0)), bool(state.get("converged"))
        self.totals = {name: state[name] for name in _TOTALS if name in state}
        self._last_move = state.get("last_move", np.zeros_like(centres))
        self._inertia = state.get("inertia")  # of an assignment whose move is still to come

    def stored(self) -> State:
        state = {"centres": self.centres, "last_move": self._last_move, **self.totals}
        state |= {"n_iter": np.array(self.n_iter), "converged": np.array(self.converged)}
        return state if self._inertia is None else state | {"inertia": self._inertia}

    def step(self, overshoot: bool = False) -> Progress:
        self.assign()
        return self.move(overshoot)

    def assign(self) -> None:
        """One pass, unless the last one still awaits its move."""
        if self._inertia is None:
            self.totals = self.data.reduce(ClusterSums(self.data.workload, self.centres)).state
            self._inertia = self.totals.pop("rough_inertia")

    def move(self, overshoot: bool) -> Progress:
        """With `overshoot`, a centre that keeps its direction goes further than its mean."""
        assert self._inertia is not None
        totals, reseeded = (self.totals, False) if self.totals["counts"].all() else self._with_far_rows()
        centres, filled = self.centres, totals["counts"] > 0
        move = np.zeros_like(centres)
        move[filled] = totals["sums"][filled] / totals["weights"][filled, None] - centres[filled]
        move[np.abs(move) <= _ROUNDING * np.abs(centres)] = 0  # so that equal rows keep their exact centre
        squares, strides = np.vecdot(move, move), np.ones(len(centres))
        if overshoot:
            sizes = np.sqrt(squares * np.vecdot(self._last_move, self._last_move))
            strides[np.vecdot(move, self._last_move) > _SAME_DIRECTION * sizes] = _OVERSHOOT
        progress = Progress(squares.sum(), squares @ totals["weights"], self._inertia[0], reseeded)
        self.centres, self._last_move, self._inertia = centres + strides[:, None] * move, move, None
        self.n_iter += 1
        return progress

    def advanced(self, max_iter: int, is_close: Callable[[Progress], bool], overshoot: bool) -> Self:
        """A step; or half of one where an empty cluster calls for a second pass, so that each is saved."""
        before, was_assigned = self.centres, self._inertia is not None
        self.assign()
        if was_assigned or self.totals["counts"].all():
            progress = self.move(overshoot)
            self.converged = is_close(progress) and not progress.reseeded
            self.is_done = self.converged or self.n_iter >= max_iter
            if self.is_done:
                self.centres = before + self._last_move
        return self

    def clustering(self) -> Clustering:
        return Clustering(self.centres, self.n_iter, self.converged)

    def means(self) -> Array:
        """The centres of the last assignment, without any overshoot."""
        filled, means = self.totals["counts"] > 0, self.centres.copy()
        means[filled] = self.totals["sums"][filled] / self.totals["weights"][filled, None]
        return means

    def restart(self, centres: Array) -> None:
        self.centres, self._last_move = centres, np.zeros_like(centres)

    def _with_far_rows(self) -> tuple[State, bool]:
        """The totals, after each empty cluster has got one of the rows farthest from their centres."""
        totals = {name: array.copy() for name, array in self.totals.items()}
        data, nearest = self.data, Nearest(self.centres, self.data.workload.dtype)
        empty = np.flatnonzero(totals["counts"] == 0)

        def distances(block: Block) -> tuple[Array, Array]:
            weights = block.row_weights
            return nearest.measure(block)[1] * (weights > 0), weights

        far = data.reduce(TopRows(data.workload, len(empty), distances)).best()
        rising = np.sort(far["rows"])
        rows = data.take(rising)[np.searchsorted(rising, far["rows"])]
        reseeded = False
        for cluster, row, distance, weight in zip(empty, rows, far["keys"], far["notes"], strict=False):
            donor = np.square(self.centres - row).sum(axis=1).argmin()
            if distance > _ROUNDING**2 * (row @ row) and totals["counts"][donor] > 1:
                for name, part in zip(_TOTALS, (weight * row, weight, 1), strict=True):
                    totals[name][donor] -= part
                    totals[name][cluster] = part
                reseeded = True
        return totals, reseeded


def run(
    data: Dataset,
    centres: Array,
    max_iter: int,
    is_close: Callable[[Progress], bool],
    overshoot: bool = False,
) -> Clustering:
    """Step until `is_close`, at most until `max_iter` steps are made in all."""

    def start(saved: State | None) -> Lloyd:
        lloyd = Lloyd(data, centres, saved)
        lloyd.is_done = lloyd.converged or lloyd.n_iter >= max_iter
        return lloyd

    return data.iterate(
        "kmeans/lloyd", start, lambda lloyd: lloyd.advanced(max_iter, is_close, overshoot)
    ).clustering()
