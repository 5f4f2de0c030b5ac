"""A dense block whose hot loops are compiled. `DenseBlock` is its twin, and does all the rest."""

import ctypes

import numpy as np

from mpipca.arrays import DOUBLE, LINE_BYTES, SINGLE, Array, spans
from mpipca.kernels import products
from mpipca.kernels.blocks import DenseBlock
from mpipca.kernels.coded import Coded
from mpipca.kernels.compiled import Kernels, address, addresses, integers
from mpipca.kernels.scratch import lazy
from mpipca.kernels.screen import Screen

_THIN_COLUMNS = 128  # BLAS is faster for a wider product
_TYPES = [SINGLE, DOUBLE, np.dtype(np.uint8), np.dtype(np.uint16)]  # as c/rows.h numbers them
_SEARCH_STEP = 12  # rows
_SEARCH_VALUES = 2**15  # of the rows that are searched together


class Rows(ctypes.Structure):
    _fields_ = addresses("values") + integers("type", "count", "width", "row_step", "column_step")
    _fields_ += addresses("table", "shift", "factor", "single_shift", "weights") + integers("is_placed")


class Thin(ctypes.Structure):
    _fields_ = addresses("values") + integers("rows", "columns", "step", "column_step")

    def __init__(self, lined: Array) -> None:
        self._array = lined
        super().__init__(address(lined), *lined.shape, lined.strides[0] // lined.itemsize, 1)


class CompiledDenseBlock(DenseBlock):
    kernels: Kernels
    has_screen = True

    @lazy
    def _placed(self) -> Array:
        if self._is_placed:
            return self.values
        placed = self.scratch.get("placed", self.values.shape, self.centering.dtype)
        self._typed("place_rows", self._by_rows, 0, len(self), placed, placed.shape[1])
        return placed

    @lazy
    def _moments(self) -> Array:
        moments = np.zeros((2, self.values.shape[1]))
        if not (self._is_placed and self.weights is None and self._lies_by_columns):
            self.kernels.call("add_moments", self._by_rows, *moments)
            return moments
        for part in spans(0, len(self), products.SINGLE_SUM_ROWS):  # turning them would take far longer
            columns = self.values[part].T
            moments += columns @ np.ones(columns.shape[1], columns.dtype), np.vecdot(columns, columns)
        return moments

    @property
    def column_sums(self) -> Array:
        return self._moments[0]

    def column_squares(self) -> Array:
        return self._moments[1]

    def add_gram(self, total: Array) -> None:
        if len(total) > products.THIN_GRAM or self.weights is not None:
            super().add_gram(total)
        else:
            self._typed("add_gram", self._by_rows, *self._tile(), total)

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        if thin.shape[1] > _THIN_COLUMNS or which != slice(None):
            return super().times(thin, which)
        scores = self.scratch.get("times", (len(self), thin.shape[1]), self.centering.dtype)
        self._typed("times", self._in_any_order, self._thin(thin), *self._tile(), scores)
        return scores

    def add_gram_times(self, thin: Array, total: Array) -> None:
        suits_blas = thin.shape[1] > _THIN_COLUMNS or (self._is_placed and self._lies_by_columns)
        if suits_blas or total.dtype != DOUBLE:
            return super().add_gram_times(thin, total)
        lined = self._thin(thin)
        scores = self.scratch.get("times", (self.kernels.tile_rows, lined.step), self.centering.dtype)
        return self._typed("add_gram_times", self._in_any_order, lined, *self._tile(), scores, total)

    def add_by_label(self, sums: Array, labels: Array) -> None:
        self.kernels.call("add_by_label", self._by_rows, np.ascontiguousarray(labels, np.int64), sums)

    def screened(self, screen: Screen) -> tuple[Array, Array]:
        fitting = _SEARCH_VALUES // screen.width // _SEARCH_STEP * _SEARCH_STEP
        height = min(self.kernels.search_rows, max(_SEARCH_STEP, fitting))
        buffers = (
            self.scratch.get("searched", (height, screen.width), DOUBLE),
            self.scratch.get("in units", (height, screen.width), SINGLE),
            self.scratch.get("codes", (height, screen.width), np.dtype(np.uint8)),
            self.scratch.get("floors", (height, self.kernels.floor_step), SINGLE),
        )
        labels, distances = np.empty(len(self), np.int64), np.empty(len(self))
        self.kernels.call("nearest", self._by_rows, screen, height, *buffers, labels, distances)
        return labels, distances

    @property
    def _lies_by_columns(self) -> bool:
        return self.values.strides[0] == self.values.itemsize < self.values.strides[1]

    @lazy
    def _is_placed(self) -> bool:
        values = self.values
        is_typed = isinstance(values, np.ndarray) and values.dtype == self.centering.dtype
        return is_typed and values.flags.aligned and self.centering.is_plain

    @lazy
    def _by_rows(self) -> Rows:
        """Values of another type or order than the kernels read are copied."""
        values = self.values
        if isinstance(values, Coded):
            return self._described(np.ascontiguousarray(values.codes), values.table)
        is_in_rows = values.strides[1] == values.itemsize and values.flags.aligned
        if values.dtype not in _TYPES[:-1] or not is_in_rows:
            dtype = SINGLE if np.can_cast(values.dtype, SINGLE) else DOUBLE
            values = self.scratch.get("converted", values.shape, dtype)
            values[...] = self.values
        return self._described(values)

    @lazy
    def _in_any_order(self) -> Rows:
        return self._described(self.values) if self._is_placed else self._by_rows

    def _described(self, values: Array, table: Array | None = None) -> Rows:
        shift, factor, single_shift = self.centering.contiguous
        weights = None if self.weights is None else np.ascontiguousarray(self.weights, DOUBLE)
        arrays = table, shift, factor, single_shift if values.dtype == SINGLE else None, weights
        steps = (stride // values.itemsize for stride in values.strides)
        kind = _TYPES.index(values.dtype)
        rows = Rows(address(values), kind, *values.shape, *steps, *map(address, arrays), self._is_placed)
        rows.arrays = values, arrays  # or they would be freed
        return rows

    def _thin(self, thin: Array) -> Thin:
        return Thin(products.in_lines(thin, self.centering.dtype))

    def _tile(self) -> tuple[Array, int]:
        """A buffer and its rows' step: an odd number of lines, so that they do not evict each other."""
        dtype, height = self.centering.dtype, min(len(self), self.kernels.tile_rows)
        per_line = LINE_BYTES // dtype.itemsize
        step = per_line * (-(-self.values.shape[1] // per_line) | 1)
        return self.scratch.get("tile", (height, step), dtype), step

    def _typed(self, function: str, *arguments: object) -> None:
        self.kernels.call(f"{function}_float{8 * self.centering.dtype.itemsize}", *arguments)
