"""Prepared rows of a source, block by block: all those of a window, or some chosen ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from mpipca.arrays import SINGLE, Array, Index, Span, is_sparse, spans
from mpipca.engine.memory.cache import Cache
from mpipca.engine.memory.compact import CompactRows
from mpipca.engine.streaming import partition
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.preparation.steps.gaps import Gaps
from mpipca.sources.base import Source

Blocks = Iterator[tuple[Span, Rows]]  # each with the rows of the input that it accounts for


@dataclass(eq=False)
class Reader:
    """Reads a source's rows through a preparation, and keeps its windows if it has a cache."""

    source: Source
    preparation: Preparation
    rounds: bool = False  # it gives the prepared values in float32
    cache: Cache | None = None  # if the plan keeps prepared rows

    def __post_init__(self) -> None:
        self.must_check = Gaps in self.preparation  # until a whole pass has found every value finite
        self._has_room = self.cache is not None

    def windows(self, slab: list[Span], rows: int) -> list[Span]:
        return partition.windows(self.source, slab, rows)

    @property
    def reads_blocks(self) -> bool:
        """Whether each block is read by itself, straight into the processor's cache, and is not kept."""
        layout = self.source.layout
        return layout.is_cheap and layout.chunk_rows == 1 and self.cache is None

    def blocks(self, window: Span, block_rows: int) -> Blocks:
        """All rows of a window, in blocks."""
        whole = None if self.reads_blocks else self._window(window)
        for part in spans(*window, block_rows):
            span = part.start, part.stop
            if whole is None:
                yield span, self._prepared(part)
            else:  # the first block counts the window's gaps
                yield span, replace(whole.between(*span), gaps=whole.gaps if span[0] == window[0] else 0)

    def picked_blocks(self, window: Span, wanted: Array, block_rows: int) -> Blocks:
        """The rows of a window that have the `wanted` rising numbers, in blocks."""
        rows = self._pick(window, wanted)
        for part in spans(0, len(rows), block_rows):
            yield (window[0], window[0]), rows.part(part)

    def _held(self, window: Span) -> Rows | None:
        return None if self.cache is None else self.cache.get("prepared rows", (self, window))

    def _window(self, window: Span) -> Rows:
        if (held := self._held(window)) is not None:
            return replace(held, values=held.values[:]) if isinstance(held.values, CompactRows) else held
        rows = self._prepared(slice(*window))
        if self.cache is not None and self._has_room:
            held = replace(rows, values=CompactRows(rows.values)) if is_sparse(rows.values) else rows
            self._has_room = self.cache.put("prepared rows", (self, window), held, held.nbytes)
        return rows

    def _pick(self, window: Span, wanted: Array) -> Rows:
        """The wanted rows. Their whole window is prepared only if it can then be kept."""
        if self._held(window) is not None or (self._has_room and self._decodes_most(window, wanted)):
            return self._window(window).among(wanted)
        return self._prepared(wanted)

    def _decodes_most(self, window: Span, wanted: Array) -> bool:
        decoded = sum(run[-1] - run[0] + self.source.layout.chunk_rows for run in self.source.runs_of(wanted))
        return bool(2 * decoded > window[1] - window[0])

    def _prepared(self, index: Index) -> Rows:
        rows = self.preparation.read(self.source, index)
        return rows.with_stored(rows.stored.astype(SINGLE)) if self.rounds else rows


@dataclass(eq=False)
class Prefetched(Reader):
    """A reader of only some rows, which were read and checked before."""

    rows: Rows | None = None
    workers: int = 1

    def __post_init__(self) -> None:
        self.must_check = False

    def windows(self, slab: list[Span], rows: int) -> list[Span]:
        """A window for each worker, since a small reduction has few rows in all."""
        if self.rows is None:
            return []
        parts = (spans(start, stop, -((start - stop) // self.workers)) for start, stop in slab)
        return [(part.start, part.stop) for part in chain.from_iterable(parts)]

    def _pick(self, window: Span, wanted: Array) -> Rows:
        assert self.rows is not None
        return self.rows.among(wanted)
