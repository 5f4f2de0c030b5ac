"""Rows that the caller holds: an array or a sparse matrix in memory, or an array that is read on demand."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, Index, Matrix, as_dense, rows_within
from mpipca.errors import InputError, require
from mpipca.labels.features import Features
from mpipca.labels.rows import RowLabels
from mpipca.sources.base import (
    Axes,
    Layout,
    RangeSource,
    Source,
    check_numeric,
    plain_rows,
    sample_axes,
    sample_axis,
)
from mpipca.sources.stores.base import Box, Store

NAME = "the array"


class MemorySource(RangeSource):
    """The source of an array or a sparse matrix in memory. It never writes to it."""

    def __init__(self, rows: Any, axes: Axes = None) -> None:
        self.name = NAME
        self.layout = Layout("held in memory", is_cheap=True)
        if hasattr(rows, "tocsr"):
            rows = self._from_sparse(rows, axes)
        else:
            rows = _as_array(rows)
            check_numeric(self.name, rows.dtype)
            own = sample_axes(self.name, axes, rows.shape)
            self.row_labels = plain_rows(rows.shape, own)
            rows = np.moveaxis(rows, own, range(len(own)))
            if len(own) != 1:
                rows = rows.reshape(math.prod(rows.shape[: len(own)]), *rows.shape[len(own) :])
            self.layout = replace(self.layout, chunk_columns=1 if rows.ndim == 2 else None)
        self._rows = rows
        self.dtype = rows.dtype
        self.n_rows = rows.shape[0]
        self.features = Features(rows.shape[1:] or (1,))
        require(self.features.count, f"The array has shape {rows.shape}: it has no features.")

    def _range(self, start: int, stop: int) -> Matrix:
        rows = self._rows[start:stop]
        if self.layout.density is None:
            return rows.reshape(stop - start, self.features.count)
        rows.sum_duplicates()
        return rows

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return start + rows_within(self._rows.indptr[start : stop + 1], values)

    def _from_sparse(self, rows: Any, axes: Axes) -> Matrix:
        from scipy import sparse

        check_numeric(self.name, rows.dtype)
        if rows.format in ("csr", "csc"):  # SciPy trusts indices, and would write outside its arrays
            try:
                type(rows)((rows.data, rows.indices, rows.indptr), shape=rows.shape).check_format()
            except ValueError as error:
                raise InputError(f"The sparse matrix is damaged: {error}. Make it again.") from None
        rows = sparse.csr_array(rows.T if sample_axis(self.name, axes) else rows)
        self.layout = replace(self.layout, density=rows.nnz / max(1, math.prod(rows.shape)))
        rows = rows.astype(SINGLE if np.can_cast(rows.dtype, SINGLE) else DOUBLE, copy=False)
        return rows if rows.has_canonical_format else rows.copy()  # the caller's matrix is not ours to sort


class LazyStore(Store):
    """An array of dask, xarray, h5py or Zarr, which reads or computes only the box that is asked for."""

    def __init__(self, array: Any, chunks: Any) -> None:
        """`chunks` has a length for each axis, or all the lengths along it, as dask gives them."""
        self._array = array
        self.shape = tuple(array.shape)
        self.dtype = np.dtype(array.dtype)
        are_known = all(size == size for size in self.shape)
        require(are_known, "The dask array does not know its shape. Call its compute_chunk_sizes() first.")
        self._chunks = [int(np.max(own)) for own in chunks or [1] * len(self.shape)]
        self.layout = "read in pieces"

    def chunk(self, axis: int) -> int:
        return self._chunks[axis]

    def read(self, box: Box) -> Array:
        part = self._array[box]
        values = part.compute() if hasattr(part, "compute") else part
        return _as_array(values) if np.ma.isMaskedArray(values) else as_dense(values)


class ShapeOnly(Source):
    """A matrix without its values, such as another rank's rows."""

    def __init__(self, name: str, n_rows: int, features: Features, labels: RowLabels | None = None) -> None:
        self.name = name
        self.layout = Layout("", chunk_columns=1, is_cheap=True)
        self.dtype = SINGLE
        self.n_rows = n_rows
        self.features = features
        self.row_labels = labels or RowLabels()

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        raise NotImplementedError


def _as_array(rows: Any) -> Matrix:
    if np.ma.isMaskedArray(rows):
        return np.ma.filled(rows.astype(np.result_type(rows.dtype, SINGLE)), np.nan)
    try:
        return np.asarray(rows)
    except ValueError as error:
        raise InputError(f"The rows do not form an array: {error}") from None
