"""Sources that show another one differently: some of its rows or columns, or several side by side."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, Index, Matrix, as_dense, pick_columns
from mpipca.errors import require
from mpipca.labels import times
from mpipca.labels.features import Features
from mpipca.sources.base import Cell, Layout, Source
from mpipca.storage.workspace import Workspace


class View(Source):
    """A source that shows another, and passes on whatever it does not change."""

    def __init__(self, inner: Source, **layout: Any) -> None:
        self._inner = inner
        self.layout = replace(inner.layout, **layout)
        for name in Source.__annotations__.keys() - {"layout"}:
            setattr(self, name, getattr(inner, name))

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        return self._inner.read(rows, columns)

    def weights_of(self, rows: range | Array) -> Array | None:
        return self._inner.weights_of(rows)

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return self._inner.stop_within(start, stop, values)

    def chunk_start(self, row: int) -> int:
        return self._inner.chunk_start(row)

    def pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        return self._inner.pieces(start, stop)

    def cell(self, row: int, column: int) -> Cell:
        return self._inner.cell(row, column)

    def with_row_access(self, workspace: Workspace) -> Self:
        other = copy.copy(self)
        other._inner = self._inner.with_row_access(workspace)
        return other

    def release(self) -> None:
        self._inner.release()


class Weighted(View):
    """A source with a weight for each row."""

    def __init__(self, inner: Source, weights: Array) -> None:
        super().__init__(inner)
        self._weights = weights
        self.is_weighted = True

    def weights_of(self, rows: range | Array) -> Array:
        return self._weights[rows.start : rows.stop] if isinstance(rows, range) else self._weights[rows]


class Reordered(View):
    """The features at these places, so that they line up with another input's."""

    def __init__(self, inner: Source, index: Array, like: Features) -> None:
        super().__init__(inner, is_cheap=False, chunk_columns=None)
        self._index = index
        self.features = inner.features.reordered(index, like)
        self._picked: tuple[Index | None, Array] = None, index

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if (picked := self._picked)[0] is not columns:  # the inner source knows a selection by its identity
            picked = self._picked = columns, self._index if columns is None else self._index[columns]
        return self._inner.read(rows, picked[1])

    def cell(self, row: int, column: int) -> Cell:
        return self._inner.cell(row, int(self._index[column]))


class RowSubset(View):
    """The rows with these rising numbers. Chunks that hold none of them are not read."""

    def __init__(self, inner: Source, index: Array) -> None:
        own_rows = inner.layout.own_rows and tuple(index.searchsorted(inner.layout.own_rows).tolist())
        chunk_rows = min(len(index), inner.layout.chunk_rows)
        super().__init__(inner, own_rows=own_rows, chunk_rows=chunk_rows, chunk_columns=None)
        self._index = index
        self.n_rows = len(index)
        self.row_labels = inner.row_labels.only(index)
        self.variant = hashlib.sha256(index.astype(np.int64).data).hexdigest()[:24]

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        return self._inner.read(self._index[rows], columns)

    def weights_of(self, rows: range | Array) -> Array | None:
        places = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return self._inner.weights_of(self._index[places])

    def stop_within(self, start: int, stop: int, values: int) -> int:
        end = self._inner.stop_within(int(self._index[start]), int(self._index[stop - 1]) + 1, values)
        return int(self._index.searchsorted(end))

    def chunk_start(self, row: int) -> int:
        return int(self._index.searchsorted(self._inner.chunk_start(int(self._index[row]))))

    def pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        return [(self, start, stop)]

    def cell(self, row: int, column: int) -> Cell:
        return self._inner.cell(int(self._index[row]), column)


class SideBySide(Source):
    """Several arrays of the same rows, side by side."""

    def __init__(self, parts: Mapping[str, Source]) -> None:
        first, *others = self._parts = list(parts.values())
        for other in others:
            _require_same_rows(first, other)
        self.name = " beside ".join(part.name for part in self._parts)
        self.n_rows = first.n_rows
        self.dtype = np.result_type(*(part.dtype for part in self._parts))
        self.features = Features.beside({name: part.features for name, part in parts.items()})
        self.stamps = tuple(dict.fromkeys(stamp for part in self._parts for stamp in part.stamps))
        self.row_labels = first.row_labels
        self.log_base = first.log_base
        self.kind = first.kind
        self.variant = ",".join(parts)
        self._edges = np.cumsum([0, *(part.features.count for part in self._parts)])
        layout = Layout.joined([part.layout for part in self._parts], np.diff(self._edges))
        self.layout = replace(layout, chunk_columns=None, is_cheap=False, is_packed=False)
        self._picked: tuple[Array | None, list[Array]] = None, []

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if isinstance(columns, np.ndarray) and (owns := self._by_part(columns)):
            pairs = zip(self._parts, owns, strict=True)
            return self._joined([part.read(rows, own) for part, own in pairs if own.size])
        return pick_columns(self._joined([part.read(rows) for part in self._parts]), columns)

    def _by_part(self, columns: Array) -> list[Array]:
        """Each part's own places among these; nothing if they jump back to an earlier part."""
        if self._picked[0] is not columns:
            owners = np.digitize(columns, self._edges) - 1
            owns = [columns[owners == number] - edge for number, edge in enumerate(self._edges[:-1])]
            self._picked = columns, owns if (np.diff(owners) >= 0).all() else []
        return self._picked[1]

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return min(part.stop_within(start, stop, values) for part in self._parts)

    def cell(self, row: int, column: int) -> Cell:
        number = int(np.digitize(column, self._edges)) - 1
        return self._parts[number].cell(row, column - int(self._edges[number]))

    def with_row_access(self, workspace: Workspace) -> Source:
        self._parts = [part.with_row_access(workspace) for part in self._parts]
        return self

    def release(self) -> None:
        for part in self._parts:
            part.release()

    def _joined(self, pieces: list[Matrix]) -> Matrix:
        if self.layout.density is None:
            return np.hstack([as_dense(piece) for piece in pieces], dtype=self.dtype)
        from scipy import sparse

        return sparse.hstack(pieces, "csr", self.dtype)


def _require_same_rows(first: Source, other: Source) -> None:
    cure = "Arrays side by side need the same rows, in the same order."
    are_as_many = first.n_rows == other.n_rows
    require(are_as_many, f"{other.name} has {other.n_rows:,} rows, and {first.name} {first.n_rows:,}. {cure}")
    mine, theirs = first.row_labels.coordinate, other.row_labels.coordinate
    if mine and theirs and mine.is_time and theirs.is_time:
        moments = mine.in_calendar.astype(DOUBLE)
        others = times.converted(other.name, theirs, mine).in_calendar
        # Means may be stamped anywhere in their interval.
        step = np.nanmin(np.abs(np.diff(moments)), initial=np.inf)
        is_near = ~(np.abs(others - moments) >= (step or np.inf))
        require(is_near.all(), f"{other.name} has other times than {first.name}. {cure}")
