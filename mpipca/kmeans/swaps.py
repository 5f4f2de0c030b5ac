"""Leaving Lloyd's local optima: split the worst clusters, then merge the pairs that cost least.

The rhythm of adding and removing centres follows Fritzke's breathing k-means; the removal is by
Ward's criterion, which needs no pass and stays sharp in many dimensions.
"""

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State, spans
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Workload
from mpipca.engine.summaries import TreeSummary
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest
from mpipca.kmeans.steps import Lloyd
from mpipca.kmeans.summaries import demand

_SETTLING_STEPS = 4
_SETTLED = 2e-5  # a step's gain, as a share of the inertia
_WORTH_REPEATING = 3e-4
_LAST_CHANCES = 3
_LUCK = 0.3
_OUTLYING = 16  # times a cluster's usual squared distance
_NUDGE = 0.05


class Errors(TreeSummary):
    """Each cluster's inertia, and one of its rows, drawn by its share of that."""

    def __init__(self, workload: Workload, centres: Array, seed: int, draw: int) -> None:
        k = len(centres)
        self._nearest, self._seed, self._draw = Nearest(centres, workload.dtype), seed, draw
        self.state = {"inertia": np.zeros(k), "keys": np.zeros(k), "rows": np.zeros(k, np.int64)}
        self.block_rows = demand(workload, k).rows

    def absorb(self, block: Block) -> None:
        labels, distances = self._nearest.locate(block, precise=True)
        errors, best = distances * block.row_weights, self.state["keys"]
        self.state["inertia"] += np.bincount(labels, errors, len(best))
        keys = errors / -np.log(rng.uniform(self._seed, "split", block.rows, self._draw))
        np.maximum.at(best, labels, keys)
        winners = (keys == best[labels]) & (keys > 0)
        self.state["rows"][labels[winners]] = block.rows[winners]

    def merge(self, other: State) -> None:
        self.state["inertia"] += other["inertia"]
        better = other["keys"] > self.state["keys"]
        for name in ("keys", "rows"):
            self.state[name][better] = other[name][better]


def improve(data: Dataset, centres: Array, most_steps: int) -> tuple[Array, float]:
    """The best centres found within about `most_steps` passes, and their `_explained`."""
    lloyd, k = Lloyd(data, centres), len(centres)
    inertia = _settle(lloyd)
    best, most_explained = lloyd.means(), _explained(lloyd)
    breadth, chances, rounds = max(2, k // 4), _LAST_CHANCES, 0
    while k > 1 and inertia > 0 and chances and lloyd.n_iter + rounds < most_steps:
        rounds += 1
        grown = _split(lloyd, best, breadth, rounds)
        lloyd.restart(grown)
        _settle(lloyd)
        lloyd.restart(data.once(_merged, lloyd.means(), lloyd.totals["weights"], k))
        inertia = _settle(lloyd)
        gain = data.agreed(_explained(lloyd) - most_explained)
        if gain > 0:
            best, most_explained = lloyd.means(), most_explained + gain
        if gain <= _WORTH_REPEATING * inertia:
            if breadth == 2:
                chances -= 1
            breadth = max(2, breadth // 2)
    return best, data.agreed(most_explained)


def _settle(lloyd: Lloyd) -> float:
    for _ in range(_SETTLING_STEPS):
        progress = lloyd.data.agreed(lloyd.step(overshoot=True))
        if progress.gain <= _SETTLED * progress.inertia:
            break
    return progress.inertia


def _explained(lloyd: Lloyd) -> float:
    """The inertia of the last assignment is a constant less this."""
    return float(np.square(lloyd.means()).sum(axis=1) @ lloyd.totals["weights"])


def _split(lloyd: Lloyd, centres: Array, count: int, draw: int) -> Array:
    """The centres, and one more in each of the worst clusters."""
    data = lloyd.data
    errors = data.reduce(Errors(data.workload, centres, data.seed, draw)).state
    # Chance keeps a failed round from being repeated.
    luck = 1 + _LUCK * rng.uniform(data.seed, "luck", np.arange(len(centres)), draw)
    worst = np.argsort(-errors["inertia"] * luck)[: min(count, np.count_nonzero(errors["keys"]))]
    worst = worst[np.argsort(errors["rows"][worst])]
    away = data.take(errors["rows"][worst]) - centres[worst]
    usual = errors["inertia"][worst] / np.maximum(lloyd.totals["weights"][worst], 1e-300)
    # An outlier gets the new centre to itself. Any other row only aims a cut through the middle.
    reach = np.where(np.square(away).sum(axis=1) > _OUTLYING * usual, 1, _NUDGE)
    return np.vstack([centres, centres[worst] + reach[:, None] * away])


def _merged(centres: Array, weights: Array, k: int) -> Array:
    weights = np.maximum(weights, 1e-12 * weights.max())
    while (excess := len(centres) - k) > 0:
        partners, costs = _cheapest_partners(centres, weights)
        targets, is_free = np.arange(len(centres)), np.ones(len(centres), bool)
        # A pair that lost a member to a cheaper merge is priced again in the next turn.
        for one in np.argsort(costs, kind="stable")[: 2 * excess]:
            if excess and is_free[one] and is_free[partners[one]]:
                is_free[[one, partners[one]]], targets[one], excess = False, partners[one], excess - 1
        _, targets = np.unique(targets, return_inverse=True)
        sums = np.zeros((targets.max() + 1, centres.shape[1]))
        np.add.at(sums, targets, centres * weights[:, None])
        weights = np.bincount(targets, weights)
        centres = sums / weights[:, None]
    return centres


def _cheapest_partners(centres: Array, weights: Array) -> tuple[Array, Array]:
    partners, costs = np.empty(len(centres), np.intp), np.empty(len(centres))
    squares = np.vecdot(centres, centres)
    for part in spans(0, len(centres), 2**16 // len(centres)):
        ward = squares[part, None] + squares - 2 * centres[part] @ centres.T
        ward /= 1 / weights[part, None] + 1 / weights
        np.fill_diagonal(ward[:, part], np.inf)
        partners[part], costs[part] = ward.argmin(axis=1), ward.min(axis=1)
    return partners, costs
