"""Rows that the caller holds in memory: an array, a sparse matrix or a data frame."""

import copy
from typing import Any, Self

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, Matrix
from mpipca.errors import InputError, require
from mpipca.labels.features import Features
from mpipca.parallel.group import Group
from mpipca.sources.base import Source, check_numeric, checked_axis, rows_within


class MemorySource(Source):
    """One rank's rows."""

    def __init__(self, rows: Any, axis: int = 0, weights: Array | None = None) -> None:
        self.name, self.layout, self.is_cheap, self._first = "the array", "held in memory", True, 0
        labels: dict[str, Any] = {}
        if hasattr(rows, "tocsr"):
            rows = self._from_sparse(rows, axis)
        else:
            rows, labels = _from_frame(rows) if hasattr(rows, "select_dtypes") else (_as_array(rows), {})
            check_numeric(self.name, rows.dtype)
            rows = np.moveaxis(rows, checked_axis(self.name, axis, rows.shape), 0)
        self._rows, self.dtype, self.n_rows = rows, rows.dtype, rows.shape[0]
        self._weights, self.is_weighted = weights, weights is not None
        self.features = Features(rows.shape[1:] or (1,), **labels)
        require(self.features.count, f"The array has shape {rows.shape}: it has no features.")

    def joined(self, group: Group) -> Self:
        """Collective: the ranks' rows as one matrix, of which each reads only its own part."""
        own, is_sparse = self.n_rows, self.density is not None
        is_wide = own and not np.can_cast(self.dtype, SINGLE)
        counts = [own, is_sparse, own * (self.density or 0), is_wide, self.dtype == SINGLE]
        n, sparse_ranks, stored, wide_ranks, single_ranks = group.sum(np.array(counts, DOUBLE))
        require(n, "The array has no rows on any rank.")
        require(
            sparse_ranks in (0, group.size),
            "Some ranks have sparse rows and others dense ones. Use one kind.",
        )
        whole = copy.copy(self)  # all ranks must make the same plan, whatever types they hold
        whole.dtype = DOUBLE if wide_ranks else SINGLE if single_ranks else group.broadcast(self.dtype)
        whole.density = stored / n if is_sparse else None
        whole.n_rows, whole._first = int(n), group.rows_before(own)
        whole.chunk_columns = 1 if group.size == 1 and not is_sparse and self._rows.ndim == 2 else None
        whole.own_rows = whole._first, whole._first + own
        return whole

    def read(self, start: int, stop: int) -> Matrix:
        rows = self._rows[start - self._first : stop - self._first]
        if self.density is None:
            return rows.reshape(stop - start, self.features.count)
        rows.sum_duplicates()
        return rows

    def read_columns(self, rows: slice, columns: slice) -> Matrix:
        return self._rows[rows, columns]

    def weights_of(self, rows: range | Array) -> Array | None:
        if self._weights is None:
            return None
        if isinstance(rows, range):
            return self._weights[rows.start - self._first : rows.stop - self._first]
        return self._weights[rows - self._first]

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return start + rows_within(self._rows.indptr[start - self._first : stop - self._first + 1], values)

    def _from_sparse(self, rows: Any, axis: int) -> Matrix:
        from scipy import sparse

        check_numeric(self.name, rows.dtype)
        if rows.format in ("csr", "csc"):  # SciPy trusts indices, and would write outside its arrays
            try:
                type(rows)((rows.data, rows.indices, rows.indptr), shape=rows.shape).check_format()
            except ValueError as error:
                raise InputError(f"The sparse matrix is damaged: {error}. Make it again.") from None
        rows = sparse.csr_array(rows.T if checked_axis(self.name, axis, rows.shape) else rows)
        self.density = rows.nnz / max(1, rows.shape[0] * rows.shape[1])
        rows = rows.astype(SINGLE if np.can_cast(rows.dtype, SINGLE) else DOUBLE, copy=False)
        return rows if rows.has_canonical_format else rows.copy()  # the caller's matrix is not ours to sort


def _from_frame(frame: Any) -> tuple[Array, dict[str, Any]]:
    numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    labels = {
        "names": [str(name) for name in frame.columns],
        "text_columns": np.flatnonzero(~numeric).tolist(),
    }
    if all(dtype == SINGLE for dtype in frame.dtypes):
        return frame.to_numpy(), labels
    rows = np.full(frame.shape, np.nan)
    rows[:, numeric] = frame.iloc[:, numeric].to_numpy(DOUBLE, na_value=np.nan)
    return rows, labels


def _as_array(rows: Any) -> Matrix:
    if np.ma.isMaskedArray(rows):
        return np.ma.filled(rows.astype(np.result_type(rows.dtype, SINGLE)), np.nan)
    try:
        return np.asarray(rows)
    except ValueError as error:
        raise InputError(f"The rows do not form an array: {error}") from None
