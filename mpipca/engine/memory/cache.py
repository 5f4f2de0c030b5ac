"""What passes keep for later ones, in the memory that the plan leaves over."""

import threading
from bisect import bisect_right, insort
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np

from mpipca.arrays import Index, Matrix, is_sparse, join_rows, pick_columns
from mpipca.engine.memory.compact import CompactRows
from mpipca.sources.base import Source
from mpipca.sources.views.rearranged import View

Shelf = Literal["decoded rows", "prepared rows", "learned columns"]

_LEAST_VALUES = 2**16  # smaller reads are those of a sample, and would only break up the windows


class Cache:
    """Values that passes keep for later ones, within a capacity.

    Passes are cyclic, so it keeps the first entries and never evicts the oldest.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[Shelf, Hashable], tuple[Any, int]] = {}
        self._room = 0
        self._lock = threading.Lock()

    def get(self, shelf: Shelf, key: Hashable) -> Any:
        """The value under this key, or None."""
        return self._entries.get((shelf, key), (None,))[0]

    def put(self, shelf: Shelf, key: Hashable, value: object, size: int) -> bool:
        """Keep a value if there is room, and tell whether there was."""
        with self._lock:
            if size > self._room or (shelf, key) in self._entries:
                return False
            self._entries[shelf, key] = value, size
            self._room -= size
            return True

    def clear(self, shelf: Shelf) -> None:
        for key in [key for key in self._entries if key[0] == shelf]:
            self._room += self._entries.pop(key)[1]

    def resize(self, capacity: int) -> None:
        """Set the capacity in bytes. The newest entries go if they no longer fit."""
        self._room = capacity - sum(size for _, size in self._entries.values())
        while self._room < 0 and self._entries:
            self._room += self._entries.popitem()[1][1]


class CachedSource(View):
    """A source whose decoded rows are cached, for passes that each prepare them differently."""

    def __init__(self, inner: Source, cache: Cache, most_bytes: int) -> None:
        super().__init__(inner)
        self._cache = cache
        self._room = most_bytes
        self._starts: list[int] = []

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if columns is not None and self.layout.density is None:  # skipping chunks saves more
            return self._inner.read(rows, columns)
        if not isinstance(rows, slice):
            return self._in_runs(rows, columns)
        cached_starts = self._starts.copy()  # other threads add to them
        pieces = []
        start = rows.start
        while start < rows.stop:
            pieces.append(self._piece(start, rows.stop, cached_starts))
            start += pieces[-1].shape[0]
        return pick_columns(join_rows(pieces), columns)

    def _piece(self, start: int, stop: int, cached_starts: list[int]) -> Matrix:
        """The first rows of a range: those of one cached run, or else those before the next one."""
        place = bisect_right(cached_starts, start)
        run_start = cached_starts[place - 1] if place else -1
        run_stop, run = self._cache.get("decoded rows", (self, run_start)) or (0, np.empty(0))
        if run_stop > start:
            return run[start - run_start : min(stop, run_stop) - run_start]
        next_start = cached_starts[place] if place < len(cached_starts) else stop
        return self._decoded(start, min(next_start, stop))

    def _decoded(self, start: int, stop: int) -> Matrix:
        """Read a range of rows, and keep it if it is large and there is room."""
        rows = self._inner.read(slice(start, stop))
        if self._room > 0 and (rows.nnz if is_sparse(rows) else np.prod(rows.shape)) >= _LEAST_VALUES:
            held = CompactRows(rows) if is_sparse(rows) else rows
            self._room -= held.nbytes
            if self._room >= 0 and self._cache.put("decoded rows", (self, start), (stop, held), held.nbytes):
                insort(self._starts, start)
        return rows
