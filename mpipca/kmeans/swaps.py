"""Changing the number of centres: splitting the worst clusters, and merging the pairs that cost least.

Adding and removing centres in turn leaves Lloyd's local optima, as in Fritzke's breathing k-means.
The removal is by Ward's criterion, which needs no pass and stays sharp in many dimensions.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, aligned_empty, spans
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import shared_out

_LUCK = 0.3  # chance keeps a failed split from being repeated
_OUTLYING = 16  # times a cluster's usual squared distance
_NUDGE = 0.05
_INHERITED = 0.5  # of a cluster's past, by each half
_CANDIDATES = 3  # for each merge still wanted, that are priced again
_TILE_CELLS = 2**18


@dataclass
class Clusters:
    """Centres, and fading sums over the batches so far."""

    centres: Array
    weights: Array
    errors: Array  # their inertia
    batches: Array  # in those sums

    def __len__(self) -> int:
        return len(self.centres)

    def chosen(self, index: Array) -> "Clusters":
        centres = aligned_empty((len(index), self.centres.shape[1]), self.centres.dtype)
        np.take(self.centres, index, axis=0, out=centres, mode="clip")  # any other mode makes a copy
        return Clusters(centres, self.weights[index], self.errors[index], self.batches[index])


def split(data: Dataset, clusters: Clusters, drawn_rows: Array, count: int, seed: int, draw: int) -> Clusters:
    """With up to `count` more centres, one in each of the worst clusters. A row of -1 is none."""
    luck = 1 + _LUCK * rng.uniform(seed, "luck", np.arange(len(clusters)), draw)
    badness = np.where(drawn_rows < 0, 0, luck * clusters.errors / clusters.batches)
    worst = data.agreed(np.argsort(-badness, kind="stable")[: min(count, np.count_nonzero(badness))])
    worst = worst[np.argsort(drawn_rows[worst])]
    away = data.take(drawn_rows[worst], data.precision) - clusters.centres[worst]
    usual = clusters.errors[worst] / clusters.weights[worst]
    # An outlier gets the new centre to itself. Any other row only aims a cut through the middle.
    is_outlier = np.vecdot(away, away) > _OUTLYING * usual
    away[~is_outlier] *= _NUDGE
    grown = clusters.chosen(np.concatenate([np.arange(len(clusters)), worst]))
    new = np.arange(len(clusters), len(grown))
    grown.centres[len(clusters) :] += away
    for halves in (worst, new):
        grown.weights[halves] *= _INHERITED / 2
        grown.errors[halves] *= _INHERITED / 2
        grown.batches[halves] *= _INHERITED
    grown.weights[new[is_outlier]] = grown.errors[new[is_outlier]] = 0
    return grown


def merged(data: Dataset, clusters: Clusters, k: int) -> Clusters:
    """Down to k centres. The given ones are used up."""
    is_left, floors = np.ones(len(clusters), bool), np.zeros(len(clusters))
    asked = np.arange(len(clusters))
    while excess := int(is_left.sum()) - k:
        sizes = clusters.weights / clusters.batches
        sizes = np.maximum(sizes, 1e-12 * sizes.max() + 1e-300)
        prices = partial(_cheapest_partners, clusters.centres, sizes, is_left, asked)
        partners, floors[asked] = shared_out(data, len(asked), 2, prices).T
        goes, stays = _disjoint_pairs(asked, partners.astype(int), floors[asked], excess)
        share = sizes[goes] / (sizes[goes] + sizes[stays])
        clusters.centres[stays] += share[:, None] * (clusters.centres[goes] - clusters.centres[stays])
        for sums in (clusters.weights, clusters.errors):
            sums[stays] += sums[goes] * clusters.batches[stays] / clusters.batches[goes]
        clusters.errors[stays] += floors[goes] * clusters.batches[stays]
        is_left[goes], floors[goes] = False, np.inf
        # Merges only raise the prices of others, so the next ones are among the cheapest so far.
        asked = np.argsort(floors, kind="stable")[: min(is_left.sum(), _CANDIDATES * (excess - len(goes)))]
        asked = asked[is_left[asked]]
    return clusters.chosen(np.flatnonzero(is_left))


def _disjoint_pairs(ones: Array, partners: Array, prices: Array, most: int) -> Array:
    """The cheapest. One that lost its partner to a cheaper merge is priced again in the next turn."""
    pairs: list[tuple[int, int]] = []
    taken: set[int] = set()
    order = np.argsort(prices, kind="stable")[: 2 * most]
    for pair in zip(ones[order].tolist(), partners[order].tolist(), strict=True):
        if len(pairs) < most and taken.isdisjoint(pair):
            pairs.append(pair)
            taken.update(pair)
    return np.array(pairs).T


def _cheapest_partners(centres: Array, sizes: Array, is_left: Array, asked: Array, share: slice) -> Array:
    """For a share of the asked centres: the partner whose merge adds the least inertia, and how much."""
    asked = asked[share]
    squares = np.vecdot(centres, centres)
    most = np.finfo(centres.dtype).max
    found = np.empty((len(asked), 2))
    for part in spans(0, len(asked), max(64, _TILE_CELLS // len(centres))):
        own, places = asked[part], np.arange(part.stop - part.start)
        ward = -2 * centres[own] @ centres.T
        ward += squares
        ward += squares[own, None]
        ward /= 1 / sizes[own, None] + 1 / sizes
        np.fmin(ward, most, out=ward)  # a price that overflowed still ranks before no partner
        ward[:, ~is_left] = ward[places, own] = np.inf
        partners = ward.argmin(axis=1)
        found[part] = np.column_stack([partners, np.maximum(ward[places, partners], 0)])
    return found
