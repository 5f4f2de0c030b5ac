"""Sparse matrices in compressed rows (CSR), and the conversion of compressed columns (CSC) to them."""

import copy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from mpipca.arrays import DOUBLE, SINGLE, Array, Matrix, spans
from mpipca.errors import InputError, note, require
from mpipca.labels.features import Features
from mpipca.sources.base import Source, Stamp, check_not_empty, check_numeric, checked_axis, rows_within
from mpipca.sources.stores import RawStore, Store
from mpipca.storage.atomic import write_errors
from mpipca.storage.workspace import Workspace

_SORTING_BYTES = 64  # per stored value, while columns are turned into rows


@dataclass(frozen=True)
class Compressed:
    data: Store
    indices: Store
    pointers: Store


class SparseSource(Source):
    def __init__(
        self, name: str, parts: Compressed, shape: tuple[int, ...], by_rows: bool, axis: int
    ) -> None:
        check_numeric(name, parts.data.dtype)
        check_not_empty(name, shape)
        if checked_axis(name, axis, shape):
            shape, by_rows = shape[::-1], not by_rows
        self.name, self._parts, self._by_rows = name, parts, by_rows
        self.n_rows, self.features = shape[0], Features((shape[1],))
        self.dtype = SINGLE if np.can_cast(parts.data.dtype, SINGLE) else DOUBLE
        self.stamps = parts.data.stamps
        self.density = parts.data.shape[0] / (shape[0] * shape[1])
        self.is_cheap = parts.data.is_cheap(0) and parts.indices.is_cheap(0)
        how = "CSR" if by_rows else "CSC, converted once to rows"
        self.layout = f"{parts.data.dtype.name}, sparse {how}, {self.density:.2%} stored, {parts.data.layout}"
        require(
            parts.pointers.shape == (shape[not by_rows] + 1,) and parts.indices.shape == parts.data.shape,
            self._damage("its arrays' lengths do not fit its shape"),
        )

    def read(self, start: int, stop: int) -> Matrix:
        pointers = self._pointers(start, stop)
        first, last = int(pointers[0]), int(pointers[-1])
        data = self._parts.data.slab(first, last).astype(self.dtype, copy=False)
        indices = self._indices(first, last, self.features.count)
        index_type = np.int32 if max(last - first, self.features.count) < 2**31 else np.int64
        rows = sparse.csr_array(
            (data, indices.astype(index_type, copy=False), (pointers - first).astype(index_type)),
            shape=(stop - start, self.features.count),
        )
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
        converted = copy.copy(self)
        converted._parts, converted._by_rows, converted.is_cheap = self._turned(workspace), True, True
        self.release()
        return converted

    def _turned(self, workspace: Workspace) -> Compressed:
        """Sort the values by row, in as few bands of rows as memory allows; each band is one scan."""
        columns = self._pointers(0, self.features.count)
        capacity = max(2**16, workspace.memory // _SORTING_BYTES)
        pieces = spans(int(columns[0]), int(columns[-1]), min(capacity // 4, 2**22))
        pointers = np.zeros(self.n_rows + 1, np.int64)
        for piece in pieces:
            np.add.at(pointers[1:], self._indices(piece.start, piece.stop, self.n_rows), 1)
        pointers = pointers.cumsum()
        edges = np.unique(
            [0, *np.searchsorted(pointers, range(capacity, pointers[-1], capacity)), self.n_rows]
        )
        paths = [workspace.new_file(".bin") for _ in range(3)]
        index_type = np.dtype(np.int32 if self.features.count < 2**31 else np.int64)
        with write_errors(paths[0]), paths[0].open("wb") as data_file, paths[1].open("wb") as index_file:
            for low, high in pairwise(edges if pieces else ()):
                found = []
                for piece in pieces:
                    rows = self._indices(piece.start, piece.stop, self.n_rows)
                    hits = np.flatnonzero((rows >= low) & (rows < high))
                    owners = np.searchsorted(columns, piece.start + hits, side="right") - 1
                    found.append((rows[hits], owners, self._parts.data.slab(piece.start, piece.stop)[hits]))
                rows, owners, data = map(np.concatenate, zip(*found, strict=True))
                order = np.argsort(rows, kind="stable")
                data_file.write(data[order].astype(self.dtype).data)
                index_file.write(owners[order].astype(index_type).data)
            paths[2].write_bytes(pointers.data)
        sizes = int(pointers[-1]), int(pointers[-1]), len(pointers)
        layouts = zip(paths, sizes, (self.dtype, index_type, pointers.dtype), strict=True)
        return Compressed(*(RawStore(Stamp.of(path), 0, (size,), dtype) for path, size, dtype in layouts))

    def _pointers(self, start: int, stop: int) -> Array:
        pointers = self._parts.pointers.slab(start, stop + 1).astype(np.int64)
        if pointers[0] < 0 or pointers[-1] > self._parts.data.shape[0] or (np.diff(pointers) < 0).any():
            raise InputError(self._damage("its index pointers are out of order"))
        return pointers

    def _indices(self, start: int, stop: int, limit: int) -> Array:
        """SciPy trusts indices, and would write outside its arrays."""
        indices = self._parts.indices.slab(start, stop)
        if indices.size and (indices.min() < 0 or indices.max() >= limit):
            raise InputError(self._damage("an index lies outside its shape"))
        return indices

    def _damage(self, what: str) -> str:
        return f"The sparse matrix {self.name} is damaged: {what}. Write it again."
