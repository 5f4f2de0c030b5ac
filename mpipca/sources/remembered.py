"""Decoded rows, kept in few bytes for the passes that learn a preparation."""

import threading
from bisect import bisect_right, insort

import numpy as np

from mpipca.arrays import Array, Matrix, is_sparse, join_rows, pick_columns
from mpipca.sources.base import Source
from mpipca.sources.compact import CompactRows
from mpipca.sources.views import View

_SPARSE_VALUE_BYTES = 4  # of a count and its column, as a rule
_LEAST_VALUES = 2**16  # smaller reads are those of a sample, and would only break up the windows


class Remembered(View):
    def __init__(self, inner: Source, rows: int, most_bytes: int) -> None:
        """It expects to be asked for so many rows."""
        super().__init__(inner)
        value_bytes = 2 if inner.is_packed else inner.dtype.itemsize
        row_bytes = inner.features.count * (
            value_bytes if inner.density is None else inner.density * _SPARSE_VALUE_BYTES
        )
        self.room = self._left = int(min(most_bytes, 1.25 * rows * row_bytes))
        self._starts: list[int] = []
        self._held: dict[int, tuple[int, Matrix]] = {}
        self._lock = threading.Lock()

    def read_compactly(self, start: int, stop: int) -> Matrix:
        pieces = []
        while start < stop:
            with self._lock:
                place = bisect_right(self._starts, start)
                first = self._starts[place - 1] if place else -1
                following = min([*self._starts[place : place + 1], stop])
            end, held = self._held.get(first, (0, None))
            if held is not None and end > start:
                pieces.append(held[start - first : min(stop, end) - first])
            else:
                pieces.append(self._read(start, following))
            start += pieces[-1].shape[0]
        return join_rows(pieces)

    def read_picked(self, start: int, stop: int, index: Array) -> Matrix:
        if self.density is None:  # skipping chunks saves more
            return self._inner.read_picked(start, stop, index)
        return pick_columns(self.read_compactly(start, stop), index)

    def _read(self, start: int, stop: int) -> Matrix:
        rows = self._inner.read_compactly(start, stop)
        if self._left > 0 and (rows.nnz if is_sparse(rows) else np.prod(rows.shape)) >= _LEAST_VALUES:
            held = CompactRows(rows) if is_sparse(rows) else rows
            with self._lock:
                if held.nbytes <= self._left and start not in self._held:
                    self._held[start], self._left = (stop, held), self._left - held.nbytes
                    insort(self._starts, start)
        return rows
