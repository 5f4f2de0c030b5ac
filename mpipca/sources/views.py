"""Sources that show another one differently: some of its rows or columns, or several side by side."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from mpipca.arrays import Array, Matrix, is_sparse, join_rows, pick_columns
from mpipca.errors import require
from mpipca.labels import times
from mpipca.labels.features import Features
from mpipca.sources.base import Cell, Source
from mpipca.storage.workspace import Workspace

_SKIP_VALUES = 2**14  # reading past this many costs about as much as a new read
_RUN_VALUES = 2**21  # that are read at once, unless a chunk has more
_INHERITED = (
    *("name", "layout", "n_rows", "dtype", "features", "row_labels", "stamps", "chunk_rows", "is_cheap"),
    *("density", "own_rows", "is_weighted", "is_packed", "is_logged", "files"),
)


class View(Source):
    def __init__(self, inner: Source) -> None:
        self._inner = inner
        for name in _INHERITED:
            setattr(self, name, getattr(inner, name))

    def read(self, start: int, stop: int) -> Matrix:
        rows = self.read_compactly(start, stop)
        return rows if is_sparse(rows) else np.asarray(rows)

    def read_compactly(self, start: int, stop: int) -> Matrix:
        return self._inner.read_compactly(start, stop)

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
        other.is_cheap = self.is_cheap or (other._inner.is_cheap and not self._inner.is_cheap)
        return other

    def release(self) -> None:
        self._inner.release()


class Weighted(View):
    def __init__(self, inner: Source, weights: Array) -> None:
        super().__init__(inner)
        self._weights, self.is_weighted, self.chunk_columns = weights, True, inner.chunk_columns

    def read_columns(self, rows: slice, columns: slice) -> Matrix:
        return self._inner.read_columns(rows, columns)

    def read_picked(self, start: int, stop: int, index: Array) -> Matrix:
        return self._inner.read_picked(start, stop, index)

    def weights_of(self, rows: range | Array) -> Array:
        return self._weights[rows.start : rows.stop] if isinstance(rows, range) else self._weights[rows]


class Reordered(View):
    """The features at these places, so that they line up with another input's."""

    def __init__(self, inner: Source, index: Array, like: Features) -> None:
        super().__init__(inner)
        self._index, self.features, self.is_cheap = index, inner.features.reordered(index, like), False
        self._picked: tuple[Array | None, Array] = None, index

    def read_compactly(self, start: int, stop: int) -> Matrix:
        return self._inner.read_picked(start, stop, self._index)

    def read_picked(self, start: int, stop: int, index: Array) -> Matrix:
        if self._picked[0] is not index:
            self._picked = index, self._index[index]
        return self._inner.read_picked(start, stop, self._picked[1])

    def cell(self, row: int, column: int) -> Cell:
        return self._inner.cell(row, int(self._index[column]))


class SomeRows(View):
    """The rows with these rising numbers. Chunks that hold none of them are not read."""

    def __init__(self, inner: Source, index: Array) -> None:
        super().__init__(inner)
        self._index = index
        self.n_rows = len(index)
        self.row_labels = inner.row_labels.only(index)
        self.chunk_rows = min(self.n_rows, inner.chunk_rows)
        self.variant = hashlib.sha256(index.astype(np.int64).data).hexdigest()[:24]
        if inner.own_rows:
            self.own_rows = (
                int(index.searchsorted(inner.own_rows[0])),
                int(index.searchsorted(inner.own_rows[1])),
            )

    def read_compactly(self, start: int, stop: int) -> Matrix:
        return read_rows(self._inner, self._index[start:stop])

    def read_picked(self, start: int, stop: int, index: Array) -> Matrix:
        return read_rows(self._inner, self._index[start:stop], index)

    def weights_of(self, rows: range | Array) -> Array | None:
        return self._inner.weights_of(
            self._index[slice(rows.start, rows.stop) if isinstance(rows, range) else rows]
        )

    def stop_within(self, start: int, stop: int, values: int) -> int:
        end = self._inner.stop_within(int(self._index[start]), int(self._index[stop - 1]) + 1, values)
        return int(self._index.searchsorted(end))

    def chunk_start(self, row: int) -> int:
        return int(self._index.searchsorted(self._inner.chunk_start(int(self._index[row]))))

    def pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        return [(self, start, stop)]

    def cell(self, row: int, column: int) -> Cell:
        return self._inner.cell(int(self._index[row]), column)


class Beside(Source):
    """Several arrays of the same rows, side by side."""

    def __init__(self, parts: Mapping[str, Source]) -> None:
        first, *others = self._parts = list(parts.values())
        for other in others:
            _require_same_rows(first, other)
        self.name, self.n_rows = " beside ".join(part.name for part in self._parts), first.n_rows
        self.layout = "; ".join(dict.fromkeys(part.layout for part in self._parts))
        self.dtype = np.result_type(*(part.dtype for part in self._parts))
        self.features = Features.beside({name: part.features for name, part in parts.items()})
        self.stamps = tuple(dict.fromkeys(stamp for part in self._parts for stamp in part.stamps))
        self.row_labels, self.files = first.row_labels, sum(part.files for part in self._parts)
        self.chunk_rows = max(part.chunk_rows for part in self._parts)
        self.is_logged, self.variant = first.is_logged, ",".join(parts)
        self._edges = np.cumsum([0, *(part.features.count for part in self._parts)])
        self._picked: tuple[Array | None, list[Array]] = None, []
        if all(part.density is not None for part in self._parts):
            self.density = float(
                np.average([p.density or 0 for p in self._parts], weights=np.diff(self._edges))
            )

    def read(self, start: int, stop: int) -> Matrix:
        return self._joined([part.read(start, stop) for part in self._parts])

    def read_picked(self, start: int, stop: int, index: Array) -> Matrix:
        if self._picked[0] is not index:
            owners = np.digitize(index, self._edges) - 1
            owns = [index[owners == number] - edge for number, edge in enumerate(self._edges[:-1])]
            self._picked = index, owns if (np.diff(owners) >= 0).all() else []
        if not self._picked[1]:
            return pick_columns(self.read(start, stop), index)
        pairs = zip(self._parts, self._picked[1], strict=True)
        return self._joined([part.read_picked(start, stop, own) for part, own in pairs if own.size])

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
        if self.density is None:
            return np.hstack(
                [piece.toarray() if is_sparse(piece) else piece for piece in pieces], dtype=self.dtype
            )
        from scipy import sparse

        return sparse.hstack(pieces, "csr", self.dtype)


def read_rows(source: Source, rows: Array, columns: Array | None = None) -> Matrix:
    """Rows with these rising numbers, and perhaps only some of their columns."""
    if columns is None and (scattered := source.read_scattered(rows)) is not None:
        return scattered
    pieces = []
    for run in runs_of(source, rows):
        span = int(run[0]), int(run[-1]) + 1
        raw = source.read_compactly(*span) if columns is None else source.read_picked(*span, columns)
        pieces.append(raw if raw.shape[0] == len(run) else raw[run - run[0]])
    return join_rows(pieces)


def runs_of(source: Source, rows: Array) -> list[Array]:
    """The rows, cut where a new read costs less than reading on, or where a read would grow too large."""
    values = max(1, source.features.count * (source.density or 1))
    longest = max(1, int(_RUN_VALUES / values) // source.chunk_rows) * source.chunk_rows
    is_cut = np.diff(rows) > (source.chunk_rows if source.chunk_rows > 1 else max(1, _SKIP_VALUES / values))
    if rows[-1] - rows[0] >= 2 * len(rows):
        is_cut |= np.diff(rows // longest) > 0
    return np.split(rows, 1 + np.flatnonzero(is_cut))


def _require_same_rows(first: Source, other: Source) -> None:
    cure = "Arrays side by side need the same rows, in the same order."
    require(
        first.n_rows == other.n_rows,
        f"{other.name} has {other.n_rows:,} rows, and {first.name} {first.n_rows:,}. {cure}",
    )
    mine, theirs = first.row_labels.coordinate, other.row_labels.coordinate
    if mine and theirs and mine.is_time and theirs.is_time:
        theirs = replace(theirs, values=times.converted(other.name, theirs, mine))
        step = np.abs(np.diff(mine.values)).min(
            initial=np.inf
        )  # means may be stamped anywhere in their interval
        is_near = np.abs(theirs.values - mine.values) < (step or np.inf)
        require(is_near.all(), f"{other.name} has other times than {first.name}. {cure}")
