"""Sparse matrices in compressed rows (CSR), and the conversion of other layouts to them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
from scipy import sparse

from mpipca.arrays import DOUBLE, SINGLE, Array, DType, Index, Matrix, rows_within, spans
from mpipca.errors import InputError, note, require
from mpipca.labels.features import Features
from mpipca.sources.base import Layout, RangeSource, Source, Stamp, check_not_empty, check_numeric
from mpipca.sources.formats.stores import RawStore, Store, spilled
from mpipca.storage.atomic import write_errors
from mpipca.storage.workspace import Workspace
from mpipca.units import format_size

_SORTING_BYTES = 64  # per stored value, while they are sorted by rows

Entries = tuple[Array, Array, Array]  # rows, columns and values


@dataclass(frozen=True)
class Compressed:
    data: Store
    indices: Store
    pointers: Store


class SparseSource(RangeSource):
    def __init__(
        self, name: str, parts: Compressed, shape: tuple[int, ...], by_rows: bool, axis: int
    ) -> None:
        check_numeric(name, parts.data.dtype)
        check_not_empty(name, shape)
        require(len(shape) == 2 and parts.indices.dtype.kind in "iu", _damage(name, "it is no matrix"))
        if axis:
            shape, by_rows = shape[::-1], not by_rows
        self.name, self._parts, self._by_rows = name, parts, by_rows
        self.n_rows, self.features = shape[0], Features((shape[1],))
        self.dtype = SINGLE if np.can_cast(parts.data.dtype, SINGLE) else DOUBLE
        self.stamps = parts.data.stamps
        density = parts.data.shape[0] / (shape[0] * shape[1])
        how = "CSR" if by_rows else "CSC, converted once to rows"
        self.layout = Layout(
            f"{parts.data.dtype.name}, sparse {how}, {density:.2%} stored, {parts.data.layout}",
            is_cheap=parts.data.is_cheap(0) and parts.indices.is_cheap(0),
            density=density,
        )
        do_fit = parts.pointers.shape == (shape[not by_rows] + 1,) and parts.indices.shape == parts.data.shape
        require(do_fit, _damage(name, "its arrays' lengths do not fit its shape"))

    def _range(self, start: int, stop: int) -> Matrix:
        pointers = self._pointers(start, stop)
        first, last = int(pointers[0]), int(pointers[-1])
        data = self._parts.data.slab(first, last).astype(self.dtype, copy=False)
        indices = self._indices(first, last, self.features.count)
        index_type = np.int32 if max(last - first, self.features.count) < 2**31 else np.int64
        indices, own_pointers = indices.astype(index_type, copy=False), (pointers - first).astype(index_type)
        rows = sparse.csr_array((data, indices, own_pointers), shape=(stop - start, self.features.count))
        if not rows.has_canonical_format:  # squares and logarithms need each cell once
            rows = rows.copy()
            rows.sum_duplicates()
        return rows

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return start + rows_within(self._pointers(start, stop), values)

    def release(self) -> None:
        for store in vars(self._parts).values():
            store.release()

    def with_row_access(self, workspace: Workspace) -> Source:
        if self._by_rows:
            return self
        note(f"{self.name} is stored by columns, so it is first copied by rows.")
        columns = self._pointers(0, self.features.count)

        def entries() -> Iterator[Entries]:
            for piece in spans(int(columns[0]), int(columns[-1]), _piece_size(workspace)):
                owners = np.searchsorted(columns, np.arange(piece.start, piece.stop), side="right") - 1
                rows = self._indices(piece.start, piece.stop, self.n_rows)
                yield rows, owners, self._parts.data.slab(piece.start, piece.stop)

        converted = _by_rows(self, entries(), workspace)
        self.release()
        return converted

    def _pointers(self, start: int, stop: int) -> Array:
        pointers = self._parts.pointers.slab(start, stop + 1).astype(np.int64)
        if pointers[0] < 0 or pointers[-1] > self._parts.data.shape[0] or (np.diff(pointers) < 0).any():
            raise InputError(_damage(self.name, "its index pointers are out of order"))
        return pointers

    def _indices(self, start: int, stop: int, limit: int) -> Array:
        """SciPy trusts indices, and would write outside its arrays."""
        return _within(self.name, self._parts.indices.slab(start, stop), limit)


class EntrySource(Source):
    """Values with their rows and columns, in any order. They can be read once they are sorted by rows."""

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: DType,
        count: int,
        pieces: Iterable[Entries],
        is_turned: bool,
    ) -> None:
        check_numeric(name, dtype)
        check_not_empty(name, shape)
        self.name, self._pieces, self._is_turned = name, pieces, is_turned
        self.n_rows, self.features = shape[is_turned], Features((shape[not is_turned],))
        self.dtype = SINGLE if np.can_cast(dtype, SINGLE) else DOUBLE
        self.layout = Layout("sparse entries, converted once to rows", density=count / (shape[0] * shape[1]))

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        raise NotImplementedError

    def with_row_access(self, workspace: Workspace) -> Source:
        def checked(first: Array, second: Array, values: Array) -> Entries:
            rows, columns = (second, first) if self._is_turned else (first, second)
            rows = _within(self.name, rows, self.n_rows)
            return rows, _within(self.name, columns, self.features.count), values

        return _by_rows(self, starmap(checked, self._pieces), workspace)


def _by_rows(source: Source, pieces: Iterable[Entries], workspace: Workspace) -> Source:
    """A copy in compressed rows. The entries are kept in a file, and each band of rows is one scan of it."""
    (n, d), size = (source.n_rows, source.features.count), _piece_size(workspace)
    has_room = 8 * n <= 4 * workspace.memory
    require(has_room, f"{source.name} declares {n:,} rows. Give --memory {format_size(2 * n)}.")
    index_type = np.dtype(np.int32 if max(n, d) < 2**31 else np.int64)
    entry = np.dtype([("row", index_type), ("column", index_type), ("value", source.dtype)])
    pointers, (unsorted, *paths) = np.zeros(n + 1, np.int64), (workspace.new_file(".bin") for _ in range(3))
    with write_errors(unsorted), unsorted.open("wb") as file:
        for piece in pieces:
            np.add.at(pointers[1:], piece[0], 1)
            file.write(np.rec.fromarrays(piece, entry).tobytes())
    pointers = pointers.cumsum()
    count = int(pointers[-1])
    edges = np.unique([0, *np.searchsorted(pointers, range(4 * size, count, 4 * size)), n])
    with write_errors(paths[0]), paths[0].open("wb") as data_file, paths[1].open("wb") as index_file:
        for low, high in pairwise(edges if count else ()):
            offsets = range(0, count * entry.itemsize, size * entry.itemsize)
            scan = (np.fromfile(unsorted, entry, size, offset=offset) for offset in offsets)
            band = np.concatenate([piece[(piece["row"] >= low) & (piece["row"] < high)] for piece in scan])
            order = np.argsort(band["row"], kind="stable")
            data_file.write(band["value"][order].data)
            index_file.write(band["column"][order].data)
    unsorted.unlink()
    data = RawStore(Stamp.of(paths[0]), 0, (count,), source.dtype)
    indices = RawStore(Stamp.of(paths[1]), 0, (count,), index_type)
    by_rows = Compressed(data, indices, spilled(workspace, pointers))
    converted = SparseSource(source.name, by_rows, (n, d), True, 0)
    for name in ("features", "row_labels", "stamps", "is_logged"):
        setattr(converted, name, getattr(source, name))
    return converted


def _piece_size(workspace: Workspace) -> int:
    """A quarter of the entries that are sorted at once."""
    return min(2**22, max(2**14, workspace.memory // _SORTING_BYTES // 4))


def _within(name: str, indices: Array, limit: int) -> Array:
    are_within = not indices.size or 0 <= indices.min() <= indices.max() < limit
    require(are_within, _damage(name, "an index lies outside its shape"))
    return indices


def _damage(name: str, what: str) -> str:
    return f"The sparse matrix {name} is damaged: {what}. Write it again."
