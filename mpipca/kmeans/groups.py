"""Groups of neighbouring centres, so that a row need be compared with only a few groups of them.

This is the inverted file of nearest-neighbour search (Sivic and Zisserman, 2003), built on the centres.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from mpipca.arrays import Array, DType
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import fill_in_parts
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.centering import Centering
from mpipca.kernels.nearest import Nearest
from mpipca.units import MIB

_GROUP = 256  # centres, on average; a row's visit to a group costs as much again as screening that many
_VISITS = 6  # groups for each row: 95% of real sentence embeddings then find their centre among 16,384
_LEAST_GROUPED = 4096  # centres; among fewer, the visits would take nearly as long as the exact search
_GROUPING_STEPS = 3  # one step misses twice as many centres, and eight hardly fewer
BLOCK_BYTES = 8 * MIB  # so that each group gets enough of a block's rows to repay Python's calls


def are_needed(k: int) -> bool:
    """Whether so many centres are searched faster by groups."""
    return k >= _LEAST_GROUPED


@dataclass(frozen=True)
class Groups:
    """The groups of some centres, which lie sorted by group: each one's range of them, and its mean."""

    ranges: list[slice]
    means: Array

    @classmethod
    def found(cls, data: Dataset, centres: Array) -> tuple["Groups | None", Array]:
        """Collective: the groups, by a few steps of Lloyd's, and the order to put the centres in."""
        means = centres[::_GROUP].copy()
        labels = np.empty(len(centres), np.int64)
        points = _as_block(centres)
        for _ in range(_GROUPING_STEPS):
            fill_in_parts(data, labels, partial(_labels_of, points, means))
            sums = np.zeros(means.shape)
            sizes = np.bincount(labels, minlength=len(means))
            points.add_by_label(sums, labels)
            means = sums[sizes > 0] / sizes[sizes > 0, None]
        if len(means) <= _VISITS:  # as when few centres differ
            return None, np.arange(len(centres))
        edges = [0, *sizes[sizes > 0].cumsum().tolist()]
        return cls([slice(*ends) for ends in pairwise(edges)], means), np.argsort(labels, kind="stable")

    def around(self, data: Dataset, centres: Array) -> Array:
        """Collective: for each centre, its own group and the two nearest (k, 3).

        A twin may lie across a border.
        """
        own = np.repeat(
            np.arange(len(self.ranges)), [members.stop - members.start for members in self.ranges]
        )
        points = _as_block(centres)
        means = Nearest(self.means, self.means.dtype)
        nearest = np.empty((len(centres), 2), np.int64)
        fill_in_parts(data, nearest, lambda own_part: means.several(points.subset(own_part), 2))
        return np.column_stack([own, nearest])


def _as_block(centres: Array) -> Block:
    return make_block(centres, range(len(centres)), Centering.none(centres.shape[1]))


def _labels_of(points: Block, means: Array, own: slice) -> Array:
    return Nearest(means, means.dtype).labels(points.subset(own))


class NearestInGroups:
    """A `Finder` among the centres of the few groups whose means are closest to a row."""

    def __init__(self, centres: Array, groups: Groups, dtype: DType) -> None:
        self._ranges = groups.ranges
        self._means = Nearest(groups.means, dtype)
        self._within = [Nearest(centres[members], dtype) for members in groups.ranges]

    def locate(self, block: Block, precise: bool, sums: Array | None) -> tuple[Array, Array]:
        labels = np.zeros(len(block), np.int64)
        distances = np.full(len(block), np.inf)
        for members, nearest, rows in zip(self._ranges, self._within, self._visitors(block), strict=True):
            if len(rows):
                found, squares = nearest.locate(block.subset(rows), precise)
                is_closer = squares < distances[rows]
                labels[rows[is_closer]] = members.start + found[is_closer]
                distances[rows[is_closer]] = squares[is_closer]
        if sums is not None:
            block.add_by_label(sums, labels)
        return labels, distances

    def _visitors(self, block: Block) -> list[Array]:
        """For each group, the rows that are looked for in it."""
        visited = self._means.several(block, _VISITS).reshape(-1)
        ends = np.bincount(visited, minlength=len(self._ranges)).cumsum()
        return np.split(np.argsort(visited, kind="stable") // _VISITS, ends[:-1])


def finder(centres: Array, groups: Groups | None, dtype: DType) -> Nearest | NearestInGroups:
    """The search for each row's centre: by groups if there are any, and otherwise exact."""
    return NearestInGroups(centres, groups, dtype) if groups else Nearest(centres, dtype)
