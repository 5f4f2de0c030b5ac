"""Prepared rows of a source, block by block: all those of a window, or some chosen ones."""

import threading
from collections.abc import Iterator
from dataclasses import replace

from mpipca.arrays import SINGLE, Array, DType, Span, is_sparse, spans
from mpipca.engine import partition
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.sources.base import Source
from mpipca.sources.compact import CompactRows
from mpipca.sources.views import read_rows, runs_of

Blocks = Iterator[tuple[Span, Rows]]  # each with the rows of the input that it accounts for


class Reader:
    def __init__(self, source: Source, preparation: Preparation, rounds: bool = False) -> None:
        """One that `rounds` gives the prepared values in float32."""
        self.source, self.preparation, self.rounds = source, preparation, rounds
        self.is_checked = False  # whether a whole pass has found every value finite
        self._cache: dict[Span, Rows] = {}
        self._capacity = self._room = 0
        self._lock = threading.Lock()

    def in_precision(self, dtype: DType) -> "Reader":
        """This reader with its cache, unless its values would be too coarse."""
        source, rounds = self.source.in_precision(dtype), self.rounds and dtype == SINGLE
        return (
            self
            if (source, rounds) == (self.source, self.rounds)
            else Reader(source, self.preparation, rounds)
        )

    def reserve(self, cache_bytes: int) -> None:
        """Start a cache of this size. The old one goes, since a new plan may have other windows."""
        self._cache, self._capacity, self._room = {}, cache_bytes, cache_bytes

    def windows(self, slab: list[Span], rows: int) -> list[Span]:
        return partition.windows(self.source, slab, rows)

    def blocks(self, window: Span, block_rows: int) -> Blocks:
        reads_blocks = self.source.is_cheap and self.source.chunk_rows == 1 and not self._capacity
        # Then a block comes straight into the processor's cache.
        whole = None if reads_blocks else self._window(window)
        for part in spans(*window, block_rows):
            span = part.start, part.stop
            if whole is None:
                yield span, self._window(span)
            else:  # the first block counts the window's gaps
                yield span, replace(whole.between(*span), gaps=whole.gaps if span[0] == window[0] else 0)

    def chosen(self, window: Span, wanted: Array, block_rows: int) -> Blocks:
        """The wanted rows rise, and lie in the window."""
        rows = self._pick(window, wanted)
        for part in spans(0, len(rows), block_rows):
            yield (window[0], window[0]), rows.part(part)

    def _window(self, span: Span) -> Rows:
        if span in self._cache:
            held = self._cache[span]
            return replace(held, values=held.values[:]) if isinstance(held.values, CompactRows) else held
        source, picked = self.source, self.preparation.picked_first
        values = source.read_compactly(*span) if picked is None else source.read_picked(*span, picked)
        rows = self._prepared(Rows(values, range(*span)))
        if self._room:
            self._keep(span, rows)
        return rows

    def _keep(self, span: Span, rows: Rows) -> None:
        """Passes are cyclic, so keeping the first windows beats evicting the oldest."""
        if is_sparse(rows.values) and rows.nbytes <= self._room:
            rows = replace(rows, values=CompactRows(rows.values))
        with self._lock:
            if 0 < rows.nbytes <= self._room:
                self._room -= rows.nbytes
                self._cache[span] = rows

    def _pick(self, window: Span, wanted: Array) -> Rows:
        source = self.source
        if window in self._cache or (self._room and self._decodes_most(window, wanted)):
            return self._window(window).among(wanted)
        return self._prepared(Rows(read_rows(source, wanted, self.preparation.picked_first), wanted))

    def _decodes_most(self, window: Span, wanted: Array) -> bool:
        decoded = sum(run[-1] - run[0] + self.source.chunk_rows for run in runs_of(self.source, wanted))
        return bool(2 * decoded > window[1] - window[0])

    def _prepared(self, rows: Rows) -> Rows:
        rows = self.preparation.apply(rows, self.source, is_picked=True)
        return rows.with_stored(rows.stored.astype(SINGLE)) if self.rounds else rows


class Prefetched(Reader):
    """Offers only some rows, which were read and checked before."""

    def __init__(self, reader: Reader, rows: Rows | None) -> None:
        super().__init__(reader.source, reader.preparation)
        self._rows, self.is_checked = rows, True

    def windows(self, slab: list[Span], rows: int) -> list[Span]:
        return [] if self._rows is None else slab

    def _pick(self, window: Span, wanted: Array) -> Rows:
        assert self._rows is not None
        return self._rows.among(wanted)
