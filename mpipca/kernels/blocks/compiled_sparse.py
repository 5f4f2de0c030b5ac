"""A sparse block whose hot loops are compiled. `SparseBlock` is its twin, and does all the rest.

The few columns that have a shift are mostly stored, so they go to a dense block of their own.
"""

import ctypes

import numpy as np
from scipy import sparse

from mpipca.arrays import DOUBLE, SINGLE, Array, Matrix, spans
from mpipca.errors import require
from mpipca.kernels import products
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.compiled_dense import CompiledDenseBlock, ThinMatrix
from mpipca.kernels.blocks.sparse import SparseBlock
from mpipca.kernels.compiled import UsesKernels, active, address, addresses, integers
from mpipca.kernels.scratch import lazy

_INDEX = np.dtype(np.int32)
_PANEL_BYTES = 2**18  # of the thin matrix: a quarter to a half of a core's own cache
_STRIP_BYTES = 256  # of a thin matrix's row, at most, that a kernel holds in registers
_LEAST_RUN = 24  # values that a row should have in a panel, to repay the jump to it
_DAMAGED = "The sparse matrix is damaged: an index is out of order, or outside its shape. Make it again."


class SparseRows(ctypes.Structure):
    """Rows in compressed form, as c/sparse.h takes them."""

    _fields_ = addresses("values", "columns", "pointers") + integers("count", "width")
    _fields_ += addresses("weights", "cursors")

    def __init__(
        self, values: Array, columns: Array, pointers: Array, width: int, weights: Array | None
    ) -> None:
        pointers = np.ascontiguousarray(pointers, np.int64)
        count = len(pointers) - 1
        is_inside = pointers[0] >= 0 and pointers[-1] <= min(len(values), len(columns))
        require(is_inside and (pointers[1:] >= pointers[:-1]).all(), _DAMAGED)
        self.arrays = np.ascontiguousarray(values), np.ascontiguousarray(columns, _INDEX), pointers
        weights = None if weights is None else np.ascontiguousarray(weights, DOUBLE)
        self.by_row = weights, np.empty(count, np.int64)
        super().__init__(*map(address, self.arrays), count, width, *map(address, self.by_row))

    def part(self, which: slice) -> "SparseRows":
        """A range of the rows, without their weights."""
        start, stop, _ = which.indices(self.count)
        values, columns, pointers = self.arrays
        return SparseRows(values, columns, pointers[start : stop + 1], self.width, None)

    def panel(self, column_bytes: int, least_run: int = _LEAST_RUN) -> int:
        """How many columns to take at a time, if each brings so many bytes into the cache."""
        pointers = self.arrays[2]
        runs = max(1, int(pointers[-1] - pointers[0]) // max(1, least_run * self.count))
        panels = min(runs, -(-self.width * column_bytes // _PANEL_BYTES))
        return -(-self.width // panels)


class CompiledSparseBlock(SparseBlock, UsesKernels):
    """A sparse block whose products go through the columns in panels that fit the cache."""

    dense_gram_density = products.DENSE_GRAM_DENSITY

    @property
    def column_sums(self) -> Array:
        return self._moments[:, 0]

    def column_squares(self) -> Array:
        return self._moments[:, 1]

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        rows, dense = self._product_parts
        rows = rows.part(which)
        aligned = ThinMatrix(products.cache_aligned(thin, self.centering.dtype))
        padded = self.scratch.get("sparse times", (rows.count, aligned.step), self.centering.dtype)
        padded[...] = 0
        self._typed(
            "add_sparse_times", rows, rows.panel(min(_STRIP_BYTES, padded.strides[0])), aligned, padded
        )
        scores = padded[:, : thin.shape[1]]
        shifted = self.centering.shifted
        if dense is not None:
            scores += dense.dense()[which] @ thin[shifted]
        elif shifted.size:
            scores -= self.centering.shift[shifted] @ thin[shifted]
        return scores

    def add_gram_times(self, thin: Array, total: Array) -> None:
        rows, dense = self._product_parts
        scores = self.times(thin)
        shifted = self.centering.shifted
        if self.weights is not None:
            scores *= self.weights[:, None]
        aligned = ThinMatrix(products.cache_aligned(scores, scores.dtype))
        dtype = scores.dtype
        strip = min(aligned.step, _STRIP_BYTES // dtype.itemsize)
        panel = rows.panel(strip * dtype.itemsize)
        sums = self.scratch.get("zeros", (panel, strip), dtype)
        terms = self.scratch.get("no terms", (panel,), np.dtype(np.uint8))
        self._typed("add_sparse_transposed", rows, panel, aligned, sums, terms, total, total.dtype == dtype)
        if dense is not None:
            parts = spans(0, len(self), self._rows_per_sum)
            products_of_parts = (dense.transposed_times(scores[part], part) for part in parts)
            total[shifted] += sum(products_of_parts, np.zeros(thin.shape[1]))
        elif shifted.size:
            total[shifted] -= np.outer(self.centering.shift[shifted], scores.sum(axis=0, dtype=DOUBLE))

    @property
    def squared_norms(self) -> Array:
        return self._scores_at(np.zeros((1, self.values.shape[1])), np.zeros(len(self), np.int64))

    def times_sparse(self, folding: Matrix) -> Matrix:
        rows = self._in_double
        width = folding.shape[1]
        values = np.empty(rows.arrays[0].shape)
        columns = np.empty(rows.arrays[0].shape, _INDEX)
        pointers = np.empty(len(self) + 1, np.int64)
        marks = np.zeros(-(-width // 64), np.uint64)
        places = folding.indices.astype(_INDEX, copy=False)
        signs = folding.data.astype(DOUBLE, copy=False)
        self._checked(
            "fold", rows, places, signs, np.zeros(width), marks, len(marks), values, columns, pointers
        )
        kept = values[: pointers[-1]].astype(self.centering.dtype), columns[: pointers[-1]]
        return sparse.csr_array((*kept, pointers.astype(self.values.indptr.dtype)), (len(self), width))

    def add_by_label(self, sums: Array, labels: Array) -> None:
        self._checked("add_sparse_by_label", self._in_double, np.ascontiguousarray(labels, np.int64), sums)

    def _scores_at(self, centres: Array, labels: Array) -> Array:
        scores = np.empty(len(self))
        labels = np.ascontiguousarray(labels, np.int64)
        self._checked(
            "sparse_scores_at", self._in_double, labels, np.ascontiguousarray(centres, DOUBLE), scores
        )
        return scores

    @lazy
    def _in_double(self) -> SparseRows:
        """X in float64."""
        centering = self.centering
        stored = self.values
        count, width = self.values.shape
        given = stored.data if stored.dtype == SINGLE else stored.data.astype(DOUBLE, copy=False)
        rows = SparseRows(given, stored.indices, stored.indptr, width, None)
        ends = np.append(centering.shifted, width)
        shifts = centering.shift[centering.shifted].astype(DOUBLE)
        room = len(given) + count * len(shifts)
        values = np.empty(room)
        columns = np.empty(room, _INDEX)
        pointers = np.empty(count + 1, np.int64)
        self._checked(f"subtract_float{8 * given.itemsize}", rows, ends, shifts, values, columns, pointers)
        if centering.factor is not None:
            values[: pointers[-1]] *= centering.factor[columns[: pointers[-1]]]
        return SparseRows(values, columns, pointers, width, self.weights)

    @lazy
    def _product_parts(self) -> tuple[SparseRows, Block | None]:
        """The `_parts` for a product, or else the rows as they are, with the shift left to the product.

        The second is for values that were rounded anyway. It saves the split, which costs a third of a pass.
        """
        is_deferred = self.centering.may_defer and self.centering.factor is None
        return (self._described(self.values), None) if is_deferred else self._parts

    def _add_sparse_gram(self, total: Array) -> None:
        rows = self._described(self.centred)
        self._typed("add_sparse_gram", rows, rows.panel(total.strides[0], least_run=1), total)

    @lazy
    def _moments(self) -> Array:
        rest, dense = self._parts
        moments = np.zeros((rest.width, 2))
        self._typed("add_sparse_moments", rest, moments)
        if dense is not None:
            moments[self.centering.shifted] = np.column_stack([dense.column_sums, dense.column_squares()])
        return moments

    @lazy
    def _parts(self) -> tuple[SparseRows, Block | None]:
        """X in two parts: the sparse columns that have no shift, and a dense block of any others."""
        centering = self.centering
        rows = self._described(self.values)
        get = self.scratch.get
        if centering.is_plain:
            return rows, None
        shifted = len(centering.shifted)
        shape = rows.arrays[0].shape
        dense = get("shifted", (len(self), shifted + 1), centering.dtype)
        values = get("rest", shape, centering.dtype)
        columns = get("rest columns", shape, _INDEX)
        pointers = np.empty(len(self) + 1, np.int64)
        self._typed("split", rows, centering.slots, shifted, dense, values, columns, pointers)
        if centering.factor is not None:
            values[: pointers[-1]] *= centering.factor[columns[: pointers[-1]]]
        rest = SparseRows(values, columns, pointers, rows.width, self.weights)
        if not shifted:
            return rest, None
        return rest, CompiledDenseBlock(
            dense[:, :-1], self._rows, centering.of_shifted, self.scratch, self.weights
        )

    def _described(self, rows: Matrix) -> SparseRows:
        values = rows.data.astype(self.centering.dtype, copy=False)
        return SparseRows(values, rows.indices, rows.indptr, rows.shape[1], self.weights)

    def _typed(self, function: str, *arguments: object) -> None:
        self._checked(f"{function}_float{8 * self.centering.dtype.itemsize}", *arguments)

    def _checked(self, function: str, *arguments: object) -> None:
        is_damaged = self.kernels.call(function, *arguments)
        require(not is_damaged, _DAMAGED)


def sparse_block_class() -> type[SparseBlock]:
    """The compiled class, or its twin if no kernels are active."""
    return CompiledSparseBlock if active() else SparseBlock
