"""A block: some rows, their global numbers, and the few products that solvers need."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix, spans
from mpipca.kernels import products
from mpipca.kernels.products import Scratch

_PIECE_VALUES = 2**15  # of a float64 temporary that should stay in cache
_SHORT_SUM = 32
_SHORT_ROW = 32  # below this, NumPy spends more on starting a row's loop than on its values


@dataclass(frozen=True)
class Centering:
    """How a block shows its rows: as (row - shift) · factor, in `dtype`. The shift is near the mean."""

    shift: Array
    dtype: DType = DOUBLE
    factor: Array | None = None

    @classmethod
    def none(cls, n_features: int, dtype: DType = DOUBLE) -> "Centering":
        return cls(np.broadcast_to(0.0, n_features), dtype)  # takes no memory before a plan allows it

    def apply(self, rows: Array) -> Array:
        """Dense rows as a block would show them, in float64."""
        placed = np.array(rows, DOUBLE, order="C")
        if not self.is_plain:
            placed -= self.shift
        if self.factor is not None:
            placed *= self.factor
        return placed

    @cached_property
    def is_plain(self) -> bool:
        return self.factor is None and not self.shift.any()

    @cached_property
    def repeated_shift(self) -> Array:
        """The shift for several rows at once, since NumPy's loops are slow on short rows."""
        return np.tile(self.shift.astype(self.dtype), max(1, 8192 // len(self.shift)))


class Block(ABC):
    """Results may live in the thread's scratch buffers, and then last until the next block."""

    suits_transforms = False  # whether mixing the rows with each other is cheap: sparse ones would fill in

    def __init__(
        self,
        values: Matrix,
        rows: range | Array,
        centering: Centering,
        scratch: Scratch,
        weights: Array | None = None,
    ) -> None:
        self.values, self.centering, self.scratch, self.weights = values, centering, scratch, weights
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def rows(self) -> Array:
        """The rows' numbers in the whole input, rising."""
        rows = self._rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def root_weights(self) -> Array:
        """Scaled by these, the rows have the cross-products of the weighted rows."""
        return np.sqrt(self.row_weights)

    def subset(self, which: Array | slice, dtype: DType | None = None) -> "Block":
        """Some of the rows, perhaps in another precision, as a block that lasts until the next subset."""
        centering = (
            self.centering if dtype is None else Centering(self.centering.shift, dtype, self.centering.factor)
        )
        weights = None if self.weights is None else self.weights[which]
        return type(self)(self.values[which], self.rows[which], centering, self.scratch.inner, weights)

    @abstractmethod
    def dense(self) -> Array:
        """The rows centred. They may be the caller's own, so never write to them."""

    def uncentred(self) -> Array:
        """The rows as they were prepared, dense and in their own type."""
        return self.values

    @abstractmethod
    def exact(self, which: Array | slice) -> Array:
        """Some rows as a new dense float64 array, never rounded to the products' type."""

    @property
    @abstractmethod
    def column_sums(self) -> Array:
        """Like all sums over rows, these are weighted."""

    @abstractmethod
    def column_squares(self) -> Array: ...

    @property
    @abstractmethod
    def squared_norms(self) -> Array:
        """Squared lengths of the rows."""

    @abstractmethod
    def gaps(self) -> tuple[Array, Array, Array]:
        """The row and the column of each NaN, and each column's weighted sum without them."""

    @abstractmethod
    def add_gram(self, total: Array) -> None: ...

    @abstractmethod
    def times(self, thin: Array, which: slice = slice(None)) -> Array: ...

    @abstractmethod
    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array: ...

    def add_gram_times(self, thin: Array, total: Array) -> None:
        """total += Xᵀ(X·thin)."""
        for part in spans(0, len(self), self._rows_per_sum):
            scores = self.times(thin, part)
            if self.weights is not None:
                scores *= self.weights[part, None]
            total += self.transposed_times(scores, part)

    @property
    def _rows_per_sum(self) -> int:
        return len(self) if self.centering.dtype == DOUBLE else products.SINGLE_SUM_ROWS

    def reconstruction_errors(self, offset: Array, basis: Array) -> Array:
        """The squared distance of each row, less `offset`, from the span of the orthonormal `basis`."""
        errors = np.empty(len(self))
        for part in spans(0, len(self), _PIECE_VALUES // len(offset)):
            rows = self.exact(part) - offset
            rows -= (rows @ basis) @ basis.T  # subtracting the squared norms instead would cancel
            errors[part] = np.vecdot(rows, rows)
        return errors

    @abstractmethod
    def dot_by_label(self, vectors: Array, labels: Array) -> Array:
        """Each row times the row of `vectors` that its label names."""

    def add_by_label(self, sums: Array, labels: Array, leaving: Array | None = None) -> None:
        """Add each weighted row to the row of `sums` that its label names, and take it from `leaving`'s."""
        for part in spans(0, len(self), _PIECE_VALUES // sums.shape[1]):
            rows = self.exact(part)
            if self.weights is not None:
                rows *= self.weights[part, None]
            products.add_by_label(sums, rows, labels[part], None if leaving is None else leaving[part])

    def distances_to(self, centres: Array, labels: Array) -> Array:
        """Each row's squared distance from its own centre, from float64 differences."""
        distances = np.empty(len(self))
        for part in spans(0, len(self), _PIECE_VALUES // centres.shape[1]):
            differences = self.exact(part)
            differences -= centres[labels[part]]
            distances[part] = np.einsum("ij,ij->i", differences, differences)
        return distances


class DenseBlock(Block):
    suits_transforms = True

    def dense(self) -> Array:
        return self._placed

    @cached_property
    def _placed(self) -> Array:
        values, centering = self.values, self.centering
        is_ready = values.dtype == centering.dtype and values.flags.c_contiguous
        if is_ready and centering.is_plain:
            return values
        placed = self.scratch.get("placed", values.shape, centering.dtype)
        if not is_ready:
            placed[...] = values
            values = placed
        shift, flat, out = centering.repeated_shift, values.reshape(-1), placed.reshape(-1)
        whole = flat.size - flat.size % shift.size
        np.subtract(flat[:whole].reshape(-1, shift.size), shift, out=out[:whole].reshape(-1, shift.size))
        if whole < flat.size:
            np.subtract(flat[whole:], shift[: flat.size - whole], out=out[whole:])
        if centering.factor is not None:
            placed *= centering.factor.astype(centering.dtype)
        return placed

    def exact(self, which: Array | slice) -> Array:
        return self.centering.apply(self.values[which])

    @cached_property
    def column_sums(self) -> Array:
        if self.weights is not None:
            return self.weights @ self._placed
        return self._by_column(lambda rows: np.ones(len(rows), rows.dtype) @ rows)

    def column_squares(self) -> Array:
        if self.weights is not None:
            return self.weights @ np.square(self._placed)
        return self._by_column(lambda rows: np.einsum("ij,ij->j", rows, rows))

    def _by_column(self, add_rows: Callable[[Array], Array]) -> Array:
        """A long float32 sum of equal values drifts, so float64 takes over after a few rows."""
        rows, width = self._placed, self._placed.shape[1]
        whole = len(rows) - len(rows) % _SHORT_SUM
        total = np.zeros(width)
        for part in (rows[:whole].reshape(_SHORT_SUM, -1), rows[whole:]):
            if part.size:
                sums = add_rows(part).reshape(-1, width).astype(DOUBLE, copy=False)
                total += np.ones(len(sums)) @ sums
        return total

    @cached_property
    def squared_norms(self) -> Array:
        rows = self._placed
        if rows.shape[1] >= _SHORT_ROW:
            return np.vecdot(rows, rows)
        squares = np.square(rows, out=self.scratch.get("squares", rows.shape, rows.dtype))
        return squares @ np.ones(rows.shape[1], rows.dtype)

    def gaps(self) -> tuple[Array, Array, Array]:
        rows, columns = np.nonzero(np.isnan(self._placed))
        return rows, columns, self.row_weights @ np.where(np.isnan(self._placed), 0, self._placed)

    def add_gram(self, total: Array) -> None:
        rows = self._placed if self.weights is None else self._placed * self.root_weights[:, None]
        products.add_gram(rows, total, self.scratch)

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        rows = self._placed[which]
        return products.times(rows, thin, self.scratch.get("times", (len(rows), thin.shape[1]), rows.dtype))

    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array:
        return products.transposed_times(self._placed[which], thin)

    def dot_by_label(self, vectors: Array, labels: Array) -> Array:
        rows, dots = self._placed, np.empty(len(self), self.centering.dtype)
        for part in spans(0, len(rows), 2**16 // rows.shape[1]):
            np.vecdot(rows[part], vectors.take(labels[part], axis=0), out=dots[part])
        return dots


def make_block(
    values: Matrix,
    rows: range | Array,
    centering: Centering,
    scratch: Scratch | None = None,
    weights: Array | None = None,
) -> Block:
    if isinstance(values, np.ndarray):
        return DenseBlock(values, rows, centering, scratch or Scratch(), weights)
    from mpipca.kernels.sparse import SparseBlock  # SciPy takes longer to load than many jobs to run

    return SparseBlock(values, rows, centering, scratch or Scratch(), weights)
