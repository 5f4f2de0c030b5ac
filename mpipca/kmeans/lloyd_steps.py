"""Lloyd's step, which all modes share: assign each row to a centre, and move each to its rows' mean."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, cached_pieces
from mpipca.engine.checkpoints.iteration import Iteration
from mpipca.engine.derived import fill_in_parts, own_rows
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.bounds import Bounds
from mpipca.kernels.centering import Centering
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans.attempt import Attempt, Clustering
from mpipca.kmeans.sphere import Sphere
from mpipca.kmeans.summaries import ClusterSums, TopRows

STEPS_NAME = "kmeans/lloyd"  # in a checkpoint
_TOTALS = ("sums", "weights", "counts")
_OVERSHOOT = 1.9  # any stride below 2 still descends
_SAME_DIRECTION = 0.2  # the least cosine between two moves
_ROUNDING = 64 * float(np.finfo(DOUBLE).eps)  # of a centre: a shorter move is none


@dataclass(frozen=True)
class StepReport:
    """What one step did, for the test of whether to stop."""

    shift: float  # the centres' squared movements, added up
    gain: float  # by how much their move lowered the inertia
    inertia: float  # roughly, before the move


class Lloyd(Iteration):
    """The state of a run of steps. The centres (k, d) move in place, as there may be no memory for a copy."""

    stores_its_end = True

    def __init__(self, attempt: Attempt, state: State) -> None:
        self.data = attempt.data
        self._sphere = attempt.sphere
        self.centres = state["centres"]
        self.n_iter = int(state.get("n_iter", 0))
        self.converged = bool(state.get("converged"))
        self._last_move = state.get("last_move", np.zeros(self.centres.shape))
        self._kept_bounds: Bounds | None = None  # no checkpoint holds them: one step finds them again
        # Of an assignment whose move is still to come.
        self._totals = {name: state[name] for name in (*_TOTALS, "inertia")} if "inertia" in state else {}

    def stored(self) -> State:
        state = {"centres": self.centres, "last_move": self._last_move, **self._totals}
        return state | {"n_iter": np.array(self.n_iter), "converged": np.array(self.converged)}

    def advanced(self, max_iter: int, is_close: Callable[[StepReport], bool], overshoot: bool) -> Self:
        """Collective: make one step, which assigns all rows and then moves the centres.

        An empty cluster calls for a second pass. The step then takes two calls, so that each pass is saved.
        """
        if not self._totals:
            self._totals = self._assigned()
            if not self._totals["counts"].all():
                return self
        has_reseeded = not self._totals["counts"].all() and self._fill_empty_clusters()
        totals = self._totals
        self._totals = {}

        moves = pull(totals["sums"], totals["weights"], self.centres, totals["weights"])
        self._bend_to_sphere(moves)
        squares = np.vecdot(moves, moves)
        report = StepReport(
            shift=squares.sum(), gain=squares @ totals["weights"], inertia=totals["inertia"][0]
        )
        self.n_iter += 1
        self.converged = self.data.agreed(is_close(report) and not has_reseeded)
        self.is_done = self.converged or self.n_iter >= max_iter

        strides = self._strides(moves, squares) if overshoot and not self.is_done else np.ones(len(moves))
        for part in cached_pieces(moves):
            self.centres[part] += strides[part, None] * moves[part]
        self._sphere.project(self.centres)
        self._last_move = moves
        return self

    def _assigned(self) -> State:
        """Collective: one pass, which gives each cluster's sums, weight and count, and the inertia."""
        workload = self.data.workload
        nearest = Nearest(self.centres, workload.dtype, self._bounds())
        totals = self.data.reduce(ClusterSums(workload, len(self.centres), nearest)).state
        totals["inertia"] = totals.pop("rough_inertia")
        return totals

    def _bounds(self) -> Bounds | None:
        """The bounds for this step, if any.

        The first step moves too far for them, and may be the only one.
        """
        if self._kept_bounds is None and self.n_iter and self.data.plan.has_bounds:
            self._kept_bounds = Bounds(own_rows(self.data), self.centres)
        return self._kept_bounds

    def _bend_to_sphere(self, moves: Array) -> None:
        """Change the moves (k, d), in place, so that they end on the sphere of the cosine metric."""
        if self._sphere.middle is not None:
            for part in cached_pieces(moves):
                moves[part] = self._sphere.project(self.centres[part] + moves[part]) - self.centres[part]
            moves[np.vecdot(moves, moves) <= _ROUNDING**2] = 0

    def _strides(self, moves: Array, squares: Array) -> Array:
        """The multiple (k) of its move that each centre makes.

        One that keeps its direction passes its mean.
        """
        sizes = np.sqrt(squares * np.vecdot(self._last_move, self._last_move))
        return np.where(np.vecdot(moves, self._last_move) > _SAME_DIRECTION * sizes, _OVERSHOOT, 1)

    def _farthest_rows(self, count: int) -> State:
        """The rows farthest from their centres: their numbers, squared distances and weights."""
        nearest = Nearest(self.centres, self.data.workload.dtype)

        def distances(block: Block) -> tuple[Array, Array]:
            weights = block.row_weights
            return nearest.measure(block)[1] * (weights > 0), weights

        return self.data.reduce(TopRows(self.data.workload, count, distances)).best()

    def _fill_empty_clusters(self) -> bool:
        """Give each empty cluster one of the rows farthest from their centres. Tell whether any got one."""
        totals = self._totals
        empty = np.flatnonzero(totals["counts"] == 0)
        far = self._farthest_rows(len(empty))
        rising = np.sort(far["rows"])
        if not len(rising):
            return False
        rows = self.data.take(rising)[np.searchsorted(rising, far["rows"])]
        block = make_block(rows, rising, Centering.none(rows.shape[1]))
        donors = Nearest(self.centres, DOUBLE).labels(block)

        has_reseeded = False
        distances = far["keys"]
        weights = far["notes"]
        for cluster, donor, row, distance, weight in zip(
            empty, donors, rows, distances, weights, strict=False
        ):
            is_off_centre = distance > _ROUNDING**2 * (row @ row)
            if is_off_centre and totals["counts"][donor] > 1:
                for name, part in zip(_TOTALS, (weight * row, weight, 1), strict=True):
                    totals[name][donor] -= part
                    totals[name][cluster] = part
                has_reseeded = True
        return has_reseeded


def pull(sums: Array, weights: Array, centres: Array, masses: Array) -> Array:
    """The moves (k, d) of centres towards the means of some new rows. They overwrite those rows' `sums`.

    The new rows have these `weights` (k). A centre moves by their share of its mass, which includes them.
    """
    for part in cached_pieces(sums):
        moves = sums[part]
        is_pulled = weights[part] > 0
        moves /= np.where(is_pulled, weights[part], 1)[:, None]
        moves -= centres[part]
        moves[np.abs(moves) <= _ROUNDING * np.abs(centres[part])] = 0  # so equal rows keep their exact centre
        moves *= (weights[part] / np.where(is_pulled, masses[part], 1))[:, None]
    return sums


def follow(attempt: Attempt, centres: Array, batch: State, masses: Array) -> None:
    """Collective: pull the centres, in place, towards a batch's rows. This uses up the batch's sums.

    Each rank has the sums of a part of the centres, and moves those.
    """
    own_sums = batch.pop("sums")

    def moved(own: slice) -> Array:
        moves = pull(own_sums, batch["weights"][own], centres[own], masses[own])
        return attempt.sphere.project(np.add(moves, centres[own], out=moves))

    fill_in_parts(attempt.data, centres, moved)


def gains_at_most(tol: float, step: State, sphere: Sphere) -> bool:
    """Whether moving the centres to their rows' means would gain at most this share of the inertia."""
    centres = step["centres"]
    weights = step["weights"]
    inertia = step["inertia"][0]
    gain = 0.0
    for part in cached_pieces(centres):
        means = centres[part] + pull(step["sums"][part].copy(), weights[part], centres[part], weights[part])
        moves = sphere.project(means) - centres[part]
        gain += np.vecdot(moves, moves) @ weights[part]
    return bool(not inertia or (weights.all() and gain <= tol * inertia))  # an empty one would gain a row


def run(
    attempt: Attempt,
    first: State,
    max_iter: int,
    is_close: Callable[[StepReport], bool],
    overshoot: bool = False,
) -> Clustering:
    """Collective: step until a step `is_close`, or `max_iter` have been made. This uses up the `first` state.

    That holds the "centres", and may hold the totals of a pass that has assigned the rows to them.
    """

    def start(saved: State | None) -> Lloyd:
        lloyd = Lloyd(attempt, saved or first)
        first.clear()  # so that its sums are freed after their step
        lloyd.is_done = lloyd.converged or lloyd.n_iter >= max_iter
        return lloyd

    step = partial(Lloyd.advanced, max_iter=max_iter, is_close=is_close, overshoot=overshoot)
    last = attempt.data.journal.iterate(STEPS_NAME, start, step)
    return Clustering(last.centres, last.n_iter, last.converged)
