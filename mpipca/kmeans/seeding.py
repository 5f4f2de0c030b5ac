"""Choosing starting centres among rows in memory."""

import numpy as np

from mpipca.arrays import DOUBLE, Array


def choose(
    rows: Array, weights: Array, k: int, method: str, random: "np.random.Generator", greedy: bool = False
) -> Array:
    """The positions of k rows. Rows repeat only if fewer than k differ."""
    if method == "random":
        return _distinct(rows, weights, k, random)
    trials = 2 + int(np.log(k)) if greedy else 1
    return _kmeans_plus_plus(rows.astype(DOUBLE, copy=False), weights, k, random, trials)


def _distinct(rows: Array, weights: Array, k: int, random: "np.random.Generator") -> Array:
    order = np.argsort(random.exponential(size=len(rows)) / weights)
    first_copies: dict[int, int] = {}
    for position in order:
        first_copies.setdefault(hash((rows[position] + 0).tobytes()), position)
        if len(first_copies) == k:
            break
    return np.resize(list(first_copies.values()), k)


def _kmeans_plus_plus(
    rows: Array, weights: Array, k: int, random: "np.random.Generator", trials: int
) -> Array:
    """Draw each centre by its squared distance from those so far; of several draws, keep the most useful."""
    squares = np.vecdot(rows, rows)
    columns = np.vstack([rows.T, np.ones(len(rows)), squares])
    chosen, closest, odds = np.empty(k, np.intp), np.full(len(rows), np.inf), weights
    for number in range(k):
        totals = np.cumsum(odds)
        totals = totals if 0 < totals[-1] < np.inf else np.cumsum(weights)
        draws = np.searchsorted(totals, random.random(trials if number else 1) * totals[-1], side="right")
        draws = np.minimum(draws, len(rows) - 1)
        distances = np.column_stack([-2 * rows[draws], squares[draws], np.ones(len(draws))]) @ columns
        np.minimum(distances, closest, out=distances)
        best = (distances @ weights).argmin()
        chosen[number], closest = draws[best], np.maximum(distances[best], 0)
        closest[draws[best]] = 0
        odds = closest * weights
    return chosen
