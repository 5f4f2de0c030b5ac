"""Choosing starting centres among rows in memory."""

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.engine.divided import Vectors

_TIE = 1e-9  # the order of a sum, and so the number of ranks, could decide between inertias this close


def choose(rows: Array, weights: Array, k: int, method: str, random: "np.random.Generator") -> Array:
    """On one rank: the positions of k of the weighted rows (n, d).

    They repeat only if fewer than k differ.
    """
    if method == "random":
        return _distinct(rows, weights, k, random)
    rows = rows.astype(DOUBLE, copy=False)
    return kmeans_plus_plus(rows, Vectors.of(rows.T), weights, k, random, trials=1)


def _distinct(rows: Array, weights: Array, k: int, random: "np.random.Generator") -> Array:
    """The positions of k different rows, drawn at random by their weights."""
    order = np.argsort(random.exponential(size=len(rows)) / weights)
    first_copies: dict[int, int] = {}
    for position in order:
        first_copies.setdefault(hash((rows[position] + 0).tobytes()), position)
        if len(first_copies) == k:
            break
    return np.resize(list(first_copies.values()), k)


@np.errstate(all="ignore")
def kmeans_plus_plus(
    rows: Array, columns: Vectors, weights: Array, k: int, random: "np.random.Generator", trials: int
) -> Array:
    """The positions of k rows, by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Each is drawn by its squared distance from those so far. Of so many `trials`, the one that lowers the
    inertia most is kept. `columns` are those of `rows` (n, d). If they are divided, this is collective, and
    each rank measures its part of the rows.
    """
    squares = np.vecdot(rows, rows)
    own = columns.features
    columns = columns.joined(columns.with_local(np.array([np.ones(len(rows))[own], squares[own]])))
    chosen = np.empty(k, np.intp)
    closest = np.full(len(rows), np.inf)
    odds = weights
    for number in range(k):
        totals = np.cumsum(odds)
        totals = totals if 0 < totals[-1] < np.inf else np.cumsum(weights)
        draws = np.searchsorted(totals, random.random(trials if number else 1) * totals[-1], side="right")
        draws = np.minimum(draws, len(rows) - 1)
        distances = np.column_stack([-2 * rows[draws], squares[draws], np.ones(len(draws))]) @ columns
        np.minimum(distances.local, closest[own], out=distances.local)
        inertias = distances.dot(weights)
        best = np.argmax(inertias <= inertias.min() + _TIE * abs(inertias.min()))
        chosen[number] = draws[best]
        closest = np.maximum(distances[best : best + 1].gathered()[0], 0)
        closest[draws[best]] = 0
        odds = closest * weights
    return chosen
