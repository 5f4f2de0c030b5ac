"""Rows that the caller holds in memory: an array or a sparse matrix."""

import copy
import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, Index, Matrix, rows_within
from mpipca.errors import InputError, require
from mpipca.labels.features import Features
from mpipca.labels.rows import RowLabels
from mpipca.parallel.group import Group
from mpipca.sources.base import Axes, Layout, RangeSource, Source, check_numeric, sample_axes, sample_axis
from mpipca.sources.views.stack import Stack


class MemorySource(RangeSource):
    """One rank's rows."""

    def __init__(self, rows: Any, axes: Axes = None) -> None:
        self.name, self.layout, self._first = "the array", Layout("held in memory", is_cheap=True), 0
        self._weights: Array | None = None
        if hasattr(rows, "tocsr"):
            rows = self._from_sparse(rows, axes)
        else:
            rows = _as_array(rows)
            check_numeric(self.name, rows.dtype)
            self.sample_axes = own = sample_axes(self.name, axes, rows.shape)
            rows = np.moveaxis(rows, own, range(len(own)))
            if len(own) != 1:
                rows = rows.reshape(math.prod(rows.shape[: len(own)]), *rows.shape[len(own) :])
        self._rows, self.dtype, self.n_rows = rows, rows.dtype, rows.shape[0]
        self.features = Features(rows.shape[1:] or (1,))
        require(self.features.count, f"The array has shape {rows.shape}: it has no features.")

    def weighted(self, weights: Array) -> Self:
        other = copy.copy(self)
        other._weights, other.is_weighted = weights, True
        return other

    def joined(self, group: Group, with_labels: bool = False) -> Self:
        """Collective: the ranks' rows as one matrix, of which each reads only its own part."""
        own, is_sparse = self.n_rows, self.layout.density is not None
        is_wide = own and not np.can_cast(self.dtype, SINGLE)
        counts = [own, is_sparse, own * (self.layout.density or 0), is_wide, self.dtype == SINGLE]
        n, sparse_ranks, stored, wide_ranks, single_ranks = group.sum(np.array(counts, DOUBLE))
        require(n, "The array has no rows on any rank.")
        are_alike = sparse_ranks in (0, group.size)
        require(are_alike, "Some ranks have sparse rows and others dense ones. Use one kind.")
        whole = copy.copy(self)  # all ranks must make the same plan, whatever types they hold
        whole.dtype = DOUBLE if wide_ranks else SINGLE if single_ranks else group.broadcast(self.dtype)
        whole.n_rows, whole._first = int(n), group.rows_before(own)
        whole.layout = replace(
            self.layout,
            chunk_columns=1 if group.size == 1 and not is_sparse and self._rows.ndim == 2 else None,
            density=stored / n if is_sparse else None,
            own_rows=(whole._first, whole._first + own),
        )
        if group.size > 1:
            whole.row_labels = self._joined_labels(group) if with_labels else RowLabels()
        return whole

    def _joined_labels(self, group: Group) -> RowLabels:
        own = [Outline(self.name, self.n_rows, self.features, self.row_labels)] if self.n_rows else []
        outlines = group.fold(own, list.__add__)
        return group.on_root(lambda: Stack(outlines).row_labels)

    def _range(self, start: int, stop: int) -> Matrix:
        rows = self._rows[start - self._first : stop - self._first]
        if self.layout.density is None:
            return rows.reshape(stop - start, self.features.count)
        rows.sum_duplicates()
        return rows

    def weights_of(self, rows: range | Array) -> Array | None:
        if self._weights is None:
            return None
        if isinstance(rows, range):
            return self._weights[rows.start - self._first : rows.stop - self._first]
        return self._weights[rows - self._first]

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return start + rows_within(self._rows.indptr[start - self._first : stop - self._first + 1], values)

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


class Outline(Source):
    """A matrix without its values, such as another rank's rows."""

    def __init__(self, name: str, n_rows: int, features: Features, labels: RowLabels | None = None) -> None:
        self.name, self.layout, self.dtype = name, Layout("", chunk_columns=1, is_cheap=True), SINGLE
        self.n_rows, self.features, self.row_labels = n_rows, features, labels or RowLabels()

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        raise NotImplementedError


def _as_array(rows: Any) -> Matrix:
    if np.ma.isMaskedArray(rows):
        return np.ma.filled(rows.astype(np.result_type(rows.dtype, SINGLE)), np.nan)
    try:
        return np.asarray(rows)
    except ValueError as error:
        raise InputError(f"The rows do not form an array: {error}") from None
