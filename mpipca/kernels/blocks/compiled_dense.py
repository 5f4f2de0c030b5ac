"""A dense block whose hot loops are compiled. `DenseBlock` is its twin, and does all the rest."""

import ctypes

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, Matrix, State, spans
from mpipca.kernels import products
from mpipca.kernels.blocks.dense import DenseBlock
from mpipca.kernels.centering import Centering
from mpipca.kernels.compiled import UsesKernels, address, addresses, integers
from mpipca.kernels.scratch import Scratch, lazy
from mpipca.kernels.screen import Screen, ScreenResults
from mpipca.kernels.values.coded import Coded, Coding
from mpipca.kernels.values.transposed import Transposed

_THIN_COLUMNS = 128  # BLAS is faster for a wider product
_TYPES = [np.dtype(code) for code in ("f4", "f8", "f2", "u1", "u2", "i2")]  # as c/rows.h numbers them
_CODED = len(_TYPES)
_SEARCH_STEP = 12  # rows
_SEARCH_VALUES = 2**15  # of the rows that are searched together


class DenseRows(ctypes.Structure):
    """Dense rows and their centring, as c/rows.h takes them."""

    _fields_ = addresses("values") + integers("type", "value_bytes", "count", "width", "row_step")
    _fields_ += addresses("table", "shift", "factor", "high", "low", "scale", "weights")

    def __init__(self, stored: Matrix, centering: Centering, weights: Array | None, scratch: Scratch) -> None:
        """Describe the values where they lie. Those of a type or order that no kernel reads are copied."""
        values, table = (stored.codes, stored.coding.table) if isinstance(stored, Coded) else (stored, None)
        values = np.asarray(values)
        if values.dtype not in _TYPES or values.strides[1] != values.itemsize or not values.flags.aligned:
            native = values.dtype.newbyteorder("=")
            given = values
            dtype = native if native in _TYPES else np.result_type(native, SINGLE)
            values = scratch.get("converted", given.shape, dtype if dtype in _TYPES else DOUBLE)
            values[...] = given
        is_single = centering.dtype == SINGLE and table is None and values.dtype != DOUBLE
        singles = (*(centering.in_single if is_single else ()), None, None, None)[:3]
        weights = None if weights is None else np.ascontiguousarray(weights, DOUBLE)
        arrays = table, *centering.in_double, *singles, weights
        kind = _TYPES.index(values.dtype) if table is None else _CODED
        layout = kind, values.itemsize, *values.shape, values.strides[0] // values.itemsize
        super().__init__(address(values), *layout, *map(address, arrays))
        self._arrays = values, arrays  # or they would be freed


class Box(ctypes.Structure):
    """A rectangle of values, as the kernels take it."""

    _fields_ = integers("top", "height", "left", "width")


class ThinMatrix(ctypes.Structure):
    """A matrix of a few columns whose rows are `cache_aligned`, as the kernels take it."""

    _fields_ = addresses("values") + integers("rows", "columns", "step")

    def __init__(self, aligned: Array) -> None:
        self._array = aligned
        super().__init__(address(aligned), *aligned.shape, aligned.strides[0] // aligned.itemsize)


class CompiledDenseBlock(DenseBlock, UsesKernels):
    """A dense block whose products read the values where they lie, and centre them tile by tile."""

    has_screen = True

    @lazy
    def _centred(self) -> Array:
        if self._transposed is not None:
            return self._transposed.computed(self.scratch.inner)
        if self._needs_no_centring:
            return np.asarray(self.values)
        count, width = self.values.shape
        centred = self.scratch.get("placed", (count, width), self.centering.dtype)
        self._typed("place", self._by_rows, Box(0, count, 0, width), centred, width)
        return centred

    @lazy
    def _moments(self) -> Array:
        moments = np.zeros((2, self.values.shape[1]))
        if self._transposed is None or self.weights is not None:
            self.kernels.call("add_moments", self._by_rows, *moments)
            return moments
        for part in spans(0, len(self), products.SINGLE_SUM_ROWS):  # turning them would take far longer
            columns = self._centred[part].T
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
            self._typed("add_gram", self._by_rows, total)

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        if thin.shape[1] > _THIN_COLUMNS or which != slice(None):
            return super().times(thin, which)
        return self._multiply(thin)

    def add_gram_times(self, thin: Array, total: Array) -> None:
        if thin.shape[1] > _THIN_COLUMNS or total.dtype != DOUBLE:
            super().add_gram_times(thin, total)
        else:
            self._multiply(thin, total)

    def add_gram_times_and_moments(self, thin: Array, total: Array) -> State:
        is_fused = thin.shape[1] <= _THIN_COLUMNS and total.dtype == DOUBLE and self.weights is None
        if not is_fused or isinstance(self.values, Coded):  # whose products do not show its gaps
            return super().add_gram_times_and_moments(thin, total)
        self._moments = np.zeros((2, len(thin)))
        self._multiply(thin, total, self._moments)
        return self.moments()

    def add_by_label(self, sums: Array, labels: Array) -> None:
        self.kernels.call("add_by_label", self._by_rows, np.ascontiguousarray(labels, np.int64), sums)

    def screen(self, screen: Screen, found: ScreenResults) -> None:
        fitting = _SEARCH_VALUES // screen.width // _SEARCH_STEP * _SEARCH_STEP
        height = min(self.kernels.search_rows, max(_SEARCH_STEP, fitting))
        buffers = (
            self.scratch.get("searched", (height, screen.width), DOUBLE),
            self.scratch.get("in units", (height, screen.width), SINGLE),
            self.scratch.get("codes", (height, screen.width), np.dtype(np.uint8)),
            self.scratch.get("floors", (height, self.kernels.floor_step), SINGLE),
        )
        self.kernels.call("nearest", self._by_rows, screen, height, *buffers, found)

    def _multiply(self, thin: Array, total: Array | None = None, moments: Array | None = None) -> Array:
        """X·thin. With a `total`, the result is weighted, and Xᵀ times it is added to the total.

        `moments` (2, d) gains the columns' sums and squares on the way.
        """
        dtype, transposed = self.centering.dtype, self._transposed
        aligned = ThinMatrix(products.cache_aligned(thin, dtype))
        scores = self.scratch.get("times", (len(self), aligned.step), dtype)
        scores[...] = 0
        stored, centering = (
            (transposed.stored, transposed.centering) if transposed else (self.values, self.centering)
        )
        if isinstance(stored, Coded) and dtype == SINGLE and stored.coding.scale:
            centering = _of_codes(centering, stored.coding)
            stored = stored.codes
        rows = DenseRows(stored, centering, self.weights, self.scratch)
        self._typed("multiply_rows", rows, transposed is not None, aligned, scores, total, moments)
        return scores[:, : thin.shape[1]]

    @property
    def _needs_no_centring(self) -> bool:
        """Whether the values are X already, in the products' type."""
        is_typed = self.values.dtype == self.centering.dtype and isinstance(
            self.values, np.ndarray | Transposed
        )
        return is_typed and self.centering.is_plain

    @lazy
    def _transposed(self) -> Transposed | None:
        """The values, if they lie by columns and can be multiplied so."""
        values = self.values
        if not self._needs_no_centring:
            return None
        if isinstance(values, Transposed):
            return values
        lies_by_columns = values.strides[0] == values.itemsize < values.strides[1]
        if not lies_by_columns:
            return None
        return Transposed(values.T, Centering.none(len(self), self.centering.dtype), CompiledDenseBlock)

    @lazy
    def _by_rows(self) -> DenseRows:
        return DenseRows(self.values, self.centering, self.weights, self.scratch)

    def _typed(self, function: str, *arguments: object) -> None:
        """Call the version of a kernel for the products' type."""
        self.kernels.call(f"{function}_float{8 * self.centering.dtype.itemsize}", *arguments)


def _of_codes(centering: Centering, coding: Coding) -> Centering:
    """The same centring for the codes as integers. Looking each code up would take longer than a product."""
    factor = np.ones(len(centering.shift)) if centering.factor is None else centering.factor
    return Centering(coding.in_codes(centering.shift), centering.dtype, factor * coding.scale)
