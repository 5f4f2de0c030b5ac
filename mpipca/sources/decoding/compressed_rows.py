"""Sparse matrices in compressed rows (CSR), and the conversion of other layouts to them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from mpipca.arrays import DOUBLE, SINGLE, Array, DType, Index, Matrix, rows_within
from mpipca.errors import InputError, note, require
from mpipca.labels.features import Features
from mpipca.sources.base import Layout, RangeSource, Source, check_not_empty, check_numeric
from mpipca.sources.decoding.sorting import (
    Entries,
    Pieces,
    StoredPieces,
    checked_indices,
    damage,
    sorted_by_rows,
)
from mpipca.sources.stores.base import Store
from mpipca.storage.workspace import Workspace


@dataclass(frozen=True)
class CompressedArrays:
    """The three arrays of a CSR or CSC matrix."""

    data: Store
    indices: Store
    pointers: Store

    def release(self) -> None:
        for store in vars(self).values():
            store.release()


class SparseSource(RangeSource):
    """A stored CSR or CSC matrix.

    One that is not compressed along the sample axis is first sorted by rows.
    """

    def __init__(
        self, name: str, parts: CompressedArrays, shape: tuple[int, ...], by_rows: bool, axis: int
    ) -> None:
        check_numeric(name, parts.data.dtype)
        check_not_empty(name, shape)
        require(len(shape) == 2 and parts.indices.dtype.kind in "iu", damage(name, "it is no matrix"))
        if axis:
            shape = shape[::-1]
            by_rows = not by_rows
        self.name = name
        self._parts = parts
        self._by_rows = by_rows
        self.n_rows = shape[0]
        self.features = Features((shape[1],))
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
        require(do_fit, damage(name, "its arrays' lengths do not fit its shape"))

    def _range(self, start: int, stop: int) -> Matrix:
        pointers = self._pointers(start, stop)
        first = int(pointers[0])
        last = int(pointers[-1])
        data = self._parts.data.slab(first, last).astype(self.dtype, copy=False)
        indices = checked_indices(self.name, self._parts.indices.slab(first, last), self.features.count)
        index_type = np.int32 if max(last - first, self.features.count) < 2**31 else np.int64
        indices = indices.astype(index_type, copy=False)
        own_pointers = (pointers - first).astype(index_type)
        rows = sparse.csr_array((data, indices, own_pointers), shape=(stop - start, self.features.count))
        if not rows.has_canonical_format:  # squares and logarithms need each cell once
            rows = rows.copy()
            rows.sum_duplicates()
        return rows

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return start + rows_within(self._pointers(start, stop), values)

    def release(self) -> None:
        self._parts.release()

    def with_row_access(self, workspace: Workspace) -> Source:
        if self._by_rows:
            return self
        note(f"{self.name} is stored by columns, so it is first copied by rows.")
        columns = self._pointers(0, self.features.count)
        self.release()
        read = partial(_entries_by_columns, self._parts, columns)
        return _by_rows(self, StoredPieces(read, int(columns[0]), int(columns[-1])), False, workspace)

    def _pointers(self, start: int, stop: int) -> Array:
        pointers = self._parts.pointers.slab(start, stop + 1).astype(np.int64)
        if pointers[0] < 0 or pointers[-1] > self._parts.data.shape[0] or (np.diff(pointers) < 0).any():
            raise InputError(damage(self.name, "its index pointers are out of order"))
        return pointers


class EntrySource(Source):
    """Values with their rows and columns, in any order. They can be read once they are sorted by rows."""

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: DType,
        count: int,
        pieces: Pieces,
        is_transposed: bool,
    ) -> None:
        check_numeric(name, dtype)
        check_not_empty(name, shape)
        self.name = name
        self._pieces = pieces
        self._is_transposed = is_transposed
        self.n_rows = shape[is_transposed]
        self.features = Features((shape[not is_transposed],))
        self.dtype = SINGLE if np.can_cast(dtype, SINGLE) else DOUBLE
        self.layout = Layout("sparse entries, converted once to rows", density=count / (shape[0] * shape[1]))

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        raise NotImplementedError

    def with_row_access(self, workspace: Workspace) -> Source:
        return _by_rows(self, self._pieces, self._is_transposed, workspace)


def _by_rows(source: Source, pieces: Pieces, is_transposed: bool, workspace: Workspace) -> Source:
    """A copy in compressed rows."""
    by_rows = CompressedArrays(*sorted_by_rows(source, pieces, is_transposed, workspace))
    converted = SparseSource(source.name, by_rows, (source.n_rows, source.features.count), True, 0)
    for name in ("features", "row_labels", "stamps", "log_base", "kind"):
        setattr(converted, name, getattr(source, name))
    return converted


def _entries_by_columns(parts: CompressedArrays, pointers: Array, piece: slice) -> Entries:
    owners = np.searchsorted(pointers, np.arange(piece.start, piece.stop), side="right") - 1
    entries = parts.indices.slab(piece.start, piece.stop), owners, parts.data.slab(piece.start, piece.stop)
    parts.release()  # open files cannot travel back to rank 0
    return entries
