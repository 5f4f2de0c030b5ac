"""Rows that the caller holds in memory: an array, a sparse matrix or a data frame."""

from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Matrix
from mpipca.errors import InputError, require
from mpipca.sources.base import Source, check_numeric, checked_axis


class MemorySource(Source):
    """One rank's rows. After `place`, it shows the whole matrix's shape, and reads only its own part."""

    def __init__(self, rows: Any, axis: int = 0) -> None:
        self.name, self.layout, self.is_cheap, self._first = "the array", "held in memory", True, 0
        if hasattr(rows, "tocsr"):
            rows = self._from_sparse(rows, axis)
        else:
            rows = self._from_frame(rows) if hasattr(rows, "select_dtypes") else _as_array(rows)
            check_numeric(self.name, rows.dtype)
            rows = np.moveaxis(rows, checked_axis(self.name, axis, rows.shape), 0)
        self._rows, self.dtype = rows, rows.dtype
        self.n_rows, self.feature_shape = rows.shape[0], rows.shape[1:] or (1,)
        require(self.n_features, f"The array has shape {rows.shape}: it has no features.")

    def place(self, first: int, n_rows: int) -> None:
        self._first, self.n_rows = first, n_rows

    def read(self, start: int, stop: int) -> Matrix:
        rows = self._rows[start - self._first : stop - self._first]
        if self.density is None:
            return rows.reshape(stop - start, self.n_features)
        rows.sum_duplicates()
        return rows

    def _from_sparse(self, rows: Any, axis: int) -> Matrix:
        from scipy import sparse

        check_numeric(self.name, rows.dtype)
        rows = sparse.csr_array(rows.T if checked_axis(self.name, axis, rows.shape) else rows)
        self.density = rows.nnz / max(1, rows.shape[0] * rows.shape[1])
        rows = rows.astype(SINGLE if np.can_cast(rows.dtype, SINGLE) else DOUBLE, copy=False)
        return rows if rows.has_canonical_format else rows.copy()  # the caller's matrix is not ours to sort

    def _from_frame(self, frame: Any) -> Matrix:
        self.feature_names = [str(name) for name in frame.columns]
        numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
        self.text_columns = np.flatnonzero(~numeric).tolist()
        if all(dtype == SINGLE for dtype in frame.dtypes):
            return frame.to_numpy()
        rows = np.full(frame.shape, np.nan)
        rows[:, numeric] = frame.iloc[:, numeric].to_numpy(DOUBLE, na_value=np.nan)
        return rows


def _as_array(rows: Any) -> Matrix:
    if np.ma.isMaskedArray(rows):
        return np.ma.filled(rows.astype(np.result_type(rows.dtype, SINGLE)), np.nan)
    try:
        return np.asarray(rows)
    except ValueError as error:
        raise InputError(f"The rows do not form an array: {error}") from None
