"""Changing the number of centres: splitting the worst clusters, and merging the pairs that cost least.

Adding and removing centres in turn leaves Lloyd's local optima, as in Fritzke's breathing k-means.
The removal is by Ward's criterion, which needs no pass and stays sharp in many dimensions.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State, aligned_empty, spans
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import fill_in_parts
from mpipca.kmeans.groups import Groups

_LUCK = 0.3  # chance keeps a failed split from being repeated
_OUTLYING = 16  # times a cluster's usual squared distance
_NUDGE = 0.05  # of the way to the drawn row, which is enough to aim the cut
_INHERITED = 0.5  # of a cluster's past, by each half
_CANDIDATES = 3  # for each merge still wanted, that are priced again
_TILE_CELLS = 2**18  # prices that are held at once, so that they never grow to k x k


@dataclass
class Clusters:
    """Centres (k, d), and each one's fading sums over the batches so far.

    Checkpoints store these fields by their names.
    """

    centres: Array
    weights: Array
    errors: Array  # their inertia
    batches: Array  # in those sums

    def __len__(self) -> int:
        return len(self.centres)

    def accumulate(self, batch: State, kept: float) -> None:
        """Add a batch's sums to this share of the earlier ones."""
        self.weights = kept * self.weights + batch["weights"]
        self.errors = kept * self.errors + batch["errors"]
        self.batches = kept * self.batches + 1

    def subset(self, index: Array) -> "Clusters":
        """A copy of the clusters at these places, which may repeat."""
        centres = aligned_empty((len(index), self.centres.shape[1]), self.centres.dtype)
        np.take(self.centres, index, axis=0, out=centres, mode="clip")  # any other mode makes a copy
        return Clusters(centres, self.weights[index], self.errors[index], self.batches[index])


def split(data: Dataset, clusters: Clusters, drawn_rows: Array, count: int, seed: int, draw: int) -> Clusters:
    """Collective: the clusters with up to `count` more centres, one in each of the worst clusters.

    The new centre lies towards the cluster's drawn row. A cluster whose drawn row is -1 is not split.
    """
    luck = 1 + _LUCK * rng.uniform(seed, "luck", np.arange(len(clusters)), draw)
    badness = np.where(drawn_rows < 0, 0, luck * clusters.errors / clusters.batches)
    worst = data.agreed(np.argsort(-badness, kind="stable")[: min(count, np.count_nonzero(badness))])
    worst = worst[np.argsort(drawn_rows[worst])]
    away = data.take(drawn_rows[worst], data.precision) - clusters.centres[worst]
    usual = clusters.errors[worst] / clusters.weights[worst]
    # An outlier gets the new centre to itself. Any other row only aims a cut through the middle.
    is_outlier = np.vecdot(away, away) > _OUTLYING * usual
    away[~is_outlier] *= _NUDGE
    grown = clusters.subset(np.concatenate([np.arange(len(clusters)), worst]))
    new = np.arange(len(clusters), len(grown))
    grown.centres[len(clusters) :] += away
    for halves in (worst, new):
        grown.weights[halves] *= _INHERITED / 2
        grown.errors[halves] *= _INHERITED / 2
        grown.batches[halves] *= _INHERITED
    grown.weights[new[is_outlier]] = grown.errors[new[is_outlier]] = 0
    return grown


def merged(data: Dataset, clusters: Clusters, k: int, groups: Groups | None) -> Clusters:
    """Collective: the clusters merged down to k, cheapest pairs first. The given ones are used up.

    With `groups`, a partner is sought only in a centre's own group and the neighbouring ones.
    """
    ranges = groups.ranges if groups else [slice(0, len(clusters))]
    around = groups.around(data, clusters.centres) if groups else np.zeros((len(clusters), 1), int)
    squares = np.vecdot(clusters.centres, clusters.centres)
    is_left = np.ones(len(clusters), bool)
    prices = np.zeros(len(clusters))  # of each one's cheapest merge, when it was last asked
    asked = np.arange(len(clusters))
    while excess := int(is_left.sum()) - k:
        sizes = clusters.weights / clusters.batches
        ward = _Ward(clusters.centres, squares, np.maximum(sizes, 1e-12 * sizes.max() + 1e-300), is_left)
        offers = np.empty((len(asked), 2))
        fill_in_parts(data, offers, partial(ward.cheapest, asked, ranges, around))
        partners = offers[:, 0].astype(int)
        prices[asked] = offers[:, 1]

        goes, stays = _disjoint_pairs(asked, partners, prices[asked], excess)
        squares[stays] = _merge_pairs(clusters, goes, stays, ward.sizes, prices[goes])
        is_left[goes] = False
        prices[goes] = np.inf

        # Merges only raise the prices of others, so the next ones are among the cheapest so far.
        n_asked = min(is_left.sum(), _CANDIDATES * (excess - len(goes)))
        cheapest = np.argsort(prices, kind="stable")[:n_asked]
        asked = cheapest[is_left[cheapest]]
    return clusters.subset(np.flatnonzero(is_left))


def _merge_pairs(clusters: Clusters, goes: Array, stays: Array, sizes: Array, prices: Array) -> Array:
    """Add each cluster that goes to the one that stays, in place. Returns the new centres' squares."""
    share = sizes[goes] / (sizes[goes] + sizes[stays])
    centres = clusters.centres[stays]
    centres += share[:, None] * (clusters.centres[goes] - centres)
    clusters.centres[stays] = centres
    for sums in (clusters.weights, clusters.errors):
        sums[stays] += sums[goes] * clusters.batches[stays] / clusters.batches[goes]
    clusters.errors[stays] += prices * clusters.batches[stays]
    return np.vecdot(centres, centres)


def _disjoint_pairs(ones: Array, partners: Array, prices: Array, most: int) -> Array:
    """The `most` cheapest pairs that share no centre, as two rows.

    Others are priced again in the next turn.
    """
    pairs: list[tuple[int, int]] = []
    taken: set[int] = set()
    order = np.argsort(prices, kind="stable")[: min(2 * most, np.count_nonzero(prices < np.inf))]
    for pair in zip(ones[order].tolist(), partners[order].tolist(), strict=True):
        if len(pairs) < most and taken.isdisjoint(pair):
            pairs.append(pair)
            taken.update(pair)
    return np.array(pairs, int).reshape(-1, 2).T


@dataclass(frozen=True)
class _Ward:
    """The prices of merges by Ward's criterion: the inertia that each would add."""

    centres: Array
    squares: Array
    sizes: Array
    is_left: Array

    def cheapest(self, asked: Array, ranges: list[slice], around: Array, own_part: slice) -> Array:
        """A row for each of some asked centres: its best partner in the ranges around it, and the price."""
        centres = asked[own_part]
        their_ranges = around[centres]
        partners = np.zeros(len(centres))
        least = np.full(len(centres), np.inf)
        for number, others in enumerate(ranges):
            visitors = np.flatnonzero((their_ranges == number).any(axis=1))
            for part in spans(0, len(visitors), max(64, _TILE_CELLS // (others.stop - others.start))):
                tile = visitors[part]
                prices = self._prices(centres[tile], others)
                lowest = prices.min(axis=1)
                is_better = lowest < least[tile]
                partners[tile] = np.where(is_better, others.start + prices.argmin(axis=1), partners[tile])
                least[tile] = np.minimum(lowest, least[tile])
        return np.column_stack([partners, np.maximum(least, 0)])

    def _prices(self, ones: Array, others: slice) -> Array:
        """The price of merging each of some centres with each of a range. It is infinite for no real pair."""
        prices = -2 * self.centres[ones] @ self.centres[others].T
        prices += self.squares[others]
        prices += self.squares[ones, None]
        prices /= 1 / self.sizes[ones, None] + 1 / self.sizes[others]
        np.fmin(prices, np.finfo(prices.dtype).max, out=prices)  # one that overflowed is still an offer
        inside = np.flatnonzero((others.start <= ones) & (ones < others.stop))
        prices[:, ~self.is_left[others]] = prices[inside, ones[inside] - others.start] = np.inf
        return prices
