"""What is remembered of each row between steps, so that most need not meet every centre again.

As in Hamerly's method, a row keeps a floor under its distance from all centres but its own, and stays
put while its own is nearer than that. His floors sink by the longest move of any centre. Here the
few centres that moved most are measured afresh, and floors sink only by the longest of the other moves.
"""

import numpy as np

from mpipca.arrays import Array, DType, Span
from mpipca.engine.plan import Workload
from mpipca.kernels.blocks import Block
from mpipca.kernels.nearest import Nearest

_LEAST_CENTRES = 48  # with fewer, meeting them all costs no more than the test
_PROBE_ROWS = 96
_WORTH_TESTING = 0.4  # the fraction of rows that must stay put


def label_bytes(workload: Workload) -> int:
    """0 if there is no room to remember labels."""
    size = (4 + workload.dtype.itemsize) * (workload.slab_rows + workload.chunk_rows)
    return size if size <= workload.memory // 3 else 0


class RowBounds:
    """The last label of each row of the slab, -1 where it is not known, and its floor."""

    def __init__(self, slab: Span, dtype: DType) -> None:
        self._first, last = slab
        self.values = np.full(last - self._first, -1, np.int32)
        self.floors = np.zeros(len(self.values), dtype)

    def places(self, block: Block) -> Array | slice | None:
        """None for rows outside the slab, which a resumed pass may deal."""
        first, last = int(block.rows[0]) - self._first, int(block.rows[-1]) - self._first
        if first < 0 or last >= len(self.values):
            return None
        return slice(first, last + 1) if last - first + 1 == len(block) else block.rows - self._first

    def renumber(self, new_numbers: Array) -> None:
        table = np.append(new_numbers, -1).astype(np.int32)  # the last entry keeps -1 as it is
        for start in range(0, len(self.values), 2**18):
            part = self.values[start : start + 2**18]
            part[:] = table[part]


class Assignment:
    """One pass's labels, exactly as `Nearest` gives them. `labels` were made with the `previous` centres."""

    def __init__(
        self, centres: Array, dtype: DType, labels: RowBounds | None = None, previous: Array | None = None
    ) -> None:
        self.centres, self._nearest, self._labels = centres, Nearest(centres, dtype), labels
        self._movers: Nearest | None = None
        self._stayed = 0.0  # the fraction of rows in the last test
        if previous is not None and len(centres) >= _LEAST_CENTRES:
            moves = np.linalg.norm(centres - previous, axis=1)
            order, count = np.argsort(-moves), _mover_count(np.sort(moves)[::-1])
            self._movers = Nearest(centres[order[:count]], dtype)
            self._place_among_movers = np.full(len(centres), -1)
            self._place_among_movers[order[:count]] = np.arange(count)
            self._sinking, self._margin = float(moves[order[count]]), 4 * float(np.finfo(dtype).eps)

    def of(self, block: Block) -> tuple[Array | None, Array, Array]:
        """The rows' last labels, if they are known; their new ones; and rough squared distances."""
        places = self._labels.places(block) if self._labels else None
        if self._labels is None or places is None:
            return None, *self._nearest.locate(block)
        stored = self._labels.values[places]
        old = stored.astype(np.intp) if stored.min() >= 0 else None
        if len(self.centres) < _LEAST_CENTRES:
            new, distances = self._nearest.locate(block, old)
        else:
            new, distances, self._labels.floors[places] = self._search(
                block, old, self._labels.floors[places]
            )
        self._labels.values[places] = new
        return old, new, distances

    def _search(self, block: Block, old: Array | None, floors: Array) -> tuple[Array, Array, Array]:
        """As `Nearest.search`, but rows that surely stay meet only the movers."""
        if old is None or not self._is_worth_testing(block, old, floors):
            return self._nearest.search(block, old)
        stays, distances, floors = self._test(block, old, floors)
        new, others = old.copy(), np.flatnonzero(~stays)
        if others.size:
            found = self._nearest.search(block.subset(others), old[others])
            new[others], distances[others], floors[others] = found
        return new, distances, floors

    def _is_worth_testing(self, block: Block, labels: Array, floors: Array) -> bool:
        if self._movers is None:
            return False
        if self._stayed > _WORTH_TESTING:
            return True
        probe = slice(None, None, -(-len(block) // _PROBE_ROWS))
        if (floors[probe] > self._sinking).mean() < _WORTH_TESTING:
            return False
        self._test(block.subset(probe), labels[probe], floors[probe])
        return self._stayed > _WORTH_TESTING

    def _test(self, block: Block, labels: Array, floors: Array) -> tuple[Array, Array, Array]:
        """Which rows surely stay; their rough squared distances; and the new floors."""
        assert self._movers is not None
        distances, ceilings = self._nearest.own_distances(block, labels)
        to_movers = self._movers.floors(block, but=self._place_among_movers[labels])
        floors = np.minimum(floors * (1 - self._margin) - self._sinking * (1 + self._margin), to_movers)
        stays = ceilings < floors
        self._stayed = np.count_nonzero(stays) / len(stays)
        return stays, distances, floors


def _mover_count(falling_moves: Array) -> int:
    """A quarter of the centres, or fewer while floors sink not much faster for it."""
    count = most = max(16, 1 << ((len(falling_moves) // 4).bit_length() - 1))  # argmin is fastest at these
    while count > 16 and falling_moves[count // 2] <= 2 * falling_moves[most]:
        count //= 2
    return count
