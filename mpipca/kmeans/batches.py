"""Mini-batches that cover the input evenly, are the same on any ranks, and are read several at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, RowPicker
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import prefetched, show_progress
from mpipca.engine.plan import Plan, Workload
from mpipca.units import MIB

_READ_BYTES = 128 * MIB  # of plain input; larger reads gain nothing


@dataclass
class Batches:
    """A sequence of `count` mini-batches of about `size` rows.

    The input is cut into strata of `per_epoch` rows. Each stratum gives every batch one row, from a random
    place on. So a batch covers a sorted file evenly, and consecutive batches need neighbouring rows.
    """

    data: Dataset
    size: int
    count: int
    seed: int
    constant_rows: Array = field(default_factory=lambda: np.empty(0, np.int64))  # which join every batch
    _ahead: tuple[range, Dataset] | None = None
    _reads: float = 0  # how often the input was decoded for this stretch

    @property
    def per_epoch(self) -> int:
        """How many batches hold all rows once."""
        return -(-self.data.source.n_rows // self.size)

    def batch(self, number: int) -> tuple[Dataset, RowPicker]:
        """Collective: a view that holds the batch with this number, and the function that picks its rows."""
        # A stretch of batches counts as one pass. Batches that are the whole input are all one stretch.
        stretch = self.per_epoch if self.per_epoch > 1 else self.count
        first = number - number % stretch
        stop = min(self.count, first + stretch)
        if self._ahead is None or number not in self._ahead[0]:
            self._read_ahead(number, stop)
        show_progress(self.data, number - first, stop - first, self._reads)
        if number + 1 == stop:
            self._reads = 0
        view = self._ahead[1] if self._ahead else self.data
        return view, partial(self._rows, range(number, number + 1))

    def _read_ahead(self, first: int, stop: int) -> None:
        """Collective: fetch the rows of as many of these batches as the plan has room for."""
        self._ahead = None  # so that its memory is free for the next
        batch_bytes = _held_bytes(self.data.workload, self.size + len(self.constant_rows))
        fitting = self.data.plan.read_ahead // batch_bytes
        numbers = range(first, min(stop, first + fitting) if self.per_epoch > 1 else stop)
        if fitting:
            self._ahead = numbers, prefetched(self.data, partial(self._rows, numbers))
        self._reads += self._share_decoded(max(1, len(numbers)))

    def _share_decoded(self, batches: int) -> float:
        """The share of the input that is decoded to read so many batches."""
        workload = self.data.workload
        if self.data.source.layout.is_cheap:
            return 0
        uncached = max(0, 1 - self.data.plan.cache / workload.slab_bytes)
        return uncached * min(1, batches * self.size * workload.chunk_rows / workload.n_rows)

    def _rows(self, numbers: range, start: int, stop: int) -> Array:
        """The rising numbers of the rows from `start` to `stop` that are in any of these batches."""
        per_epoch = self.per_epoch
        if len(numbers) >= per_epoch:
            return np.arange(start, stop)
        strata = np.arange(start // per_epoch, -(-stop // per_epoch))
        turns = (rng.uniform(self.seed, "batches", strata, numbers[0] // per_epoch) * per_epoch).astype(int)
        rows = np.sort(strata[:, None] * per_epoch + (turns[:, None] + numbers) % per_epoch, axis=None)
        rows = np.union1d(rows, self.constant_rows) if len(self.constant_rows) else rows
        return rows[(start <= rows) & (rows < stop)]


def room_for_batches(workload: Workload, share: str, size: int) -> int:
    """The bytes for batches of `size` rows that are read ahead; 0 if not even one fits.

    Each read decodes every chunk that it touches, so compressed input is read in few large ones.
    """
    room = min(workload.ledger.allowance(share), 2 * _held_bytes(workload, workload.n_rows))
    room = room if workload.needs_decoding else min(room, _READ_BYTES)
    return room if room >= _held_bytes(workload, size) else 0


def reading_ahead(workload: Workload, room: int, plan_beside: Callable[[int], Plan]) -> Plan:
    """The plan with `room` bytes for batches. `plan_beside` gives the plan that leaves so many free.

    Where few of the decoded rows could be cached, the cache's memory goes to the batches too.
    """
    plan = plan_beside(room)
    if not workload.needs_decoding or 2 * plan.cache >= workload.slab_bytes:
        return replace(plan, read_ahead=room)
    most_room = workload.ledger.allowance("uncached batches")
    roomy = plan_beside(most_room)
    if workload.fits(roomy):
        plan, room = roomy, most_room
    return replace(plan, read_ahead=room + plan.cache, memory=plan.memory + plan.cache, cache=0)


def _held_bytes(workload: Workload, rows: int) -> int:
    """The bytes of a rank's part of so many rows and their numbers: as read, joined and picked."""
    return int(3 * (workload.per_rank(rows) + 1) * (workload.row_bytes + 16))
