"""A block: some rows, their global numbers, and the few products that solvers need."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mpipca.arrays import (
    DOUBLE,
    SINGLE,
    Array,
    DType,
    Matrix,
    Span,
    State,
    aligned_empty,
    as_dense,
    is_sparse,
    spans,
)
from mpipca.kernels import compiled, products
from mpipca.kernels.genotypes import Genotypes
from mpipca.kernels.residuals import Residuals
from mpipca.kernels.scratch import Scratch, lazy
from mpipca.kernels.screen import Found, Screen

_PIECE_VALUES = 2**15  # of a float64 temporary that should stay in cache
_SHORT_SUM = 32  # terms of a column's sum in float32
_SINGLE_SIZES = 1e-25, 1e25  # of shifts and factors whose parts stay normal float32 numbers


@dataclass(frozen=True)
class Centering:
    """How a block shows its rows: as (row - shift) · factor, in `dtype`. The shift is near the mean."""

    shift: Array
    dtype: DType = DOUBLE
    factor: Array | None = None
    may_defer: bool = False  # the values were rounded before their shift, so products may be too

    @classmethod
    def none(cls, n_features: int, dtype: DType = DOUBLE) -> "Centering":
        return cls(np.broadcast_to(0.0, n_features), dtype)  # takes no memory before a plan allows it

    def apply(self, rows: Array) -> Array:
        """Dense rows as a block would show them, in float64."""
        placed = aligned_empty(rows.shape, DOUBLE)  # so that a screen can use centres without a copy
        placed[...] = rows
        if not self.is_plain:
            placed -= self.shift
        if self.factor is not None:
            placed *= self.factor
        return placed

    @lazy
    def is_plain(self) -> bool:
        return self.factor is None and not self.shift.any()

    def of_columns(self, columns: slice | Array) -> "Centering":
        factor = None if self.factor is None else self.factor[columns]
        return Centering(self.shift[columns], self.dtype, factor)

    @lazy
    def in_double(self) -> tuple[Array, Array | None]:
        """The shift and the factor, contiguous."""
        factor = None if self.factor is None else np.ascontiguousarray(self.factor, DOUBLE)
        return np.ascontiguousarray(self.shift, DOUBLE), factor

    @lazy
    def in_single(self) -> tuple[Array, ...]:
        """The arrays of (row - high - low) · scale; `high` alone if that is all; none if float32 fails."""
        factor = np.ones(len(self.shift)) if self.factor is None else self.factor
        sizes = np.abs([self.shift, factor])
        if not ((sizes == 0) | ((_SINGLE_SIZES[0] < sizes) & (sizes < _SINGLE_SIZES[1]))).all():
            return ()
        high = self.shift.astype(SINGLE)
        low = (self.shift - high).astype(SINGLE)
        return (high, low, factor.astype(SINGLE)) if low.any() or self.factor is not None else (high,)

    @lazy
    def shifted(self) -> Array:
        """The columns that have a shift."""
        return np.flatnonzero(self.shift)

    @lazy
    def of_shifted(self) -> "Centering":
        return self.of_columns(self.shifted)

    @lazy
    def slots(self) -> Array:
        """Each column's place among the shifted ones, or their count."""
        slots = np.full(len(self.shift), len(self.shifted), np.int32)
        slots[self.shifted] = np.arange(len(self.shifted))
        return slots


class Block(ABC):
    """Results may live in the thread's scratch buffers, and then last until the next block."""

    suits_transforms = False  # whether mixing the rows with each other is cheap: sparse ones would fill in
    has_screen = False
    is_sparse = False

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

    @lazy
    def rows(self) -> Array:
        """The rows' numbers in the whole input, rising."""
        rows = self._rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    @property
    def span(self) -> Span:
        """From its first row to past its last."""
        return int(self.rows[0]), int(self.rows[-1]) + 1

    @lazy
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def root_weights(self) -> Array:
        """Scaled by these, the rows have the cross-products of the weighted rows."""
        return np.sqrt(self.row_weights)

    @property
    def totals(self) -> State:
        """How many rows weigh something, and their total weight."""
        if self.weights is None:
            return dict.fromkeys(("count", "weight"), np.array([len(self)]))
        count = np.array([np.count_nonzero(self.weights)])
        return {"count": count, "weight": self.weights.sum(keepdims=True)}

    def moments(self) -> State:
        return self.totals | {"sums": self.column_sums, "squares": self.column_squares()}

    def weighted(self, weights: Array) -> "Block":
        return make_block(self.values, self._rows, self.centering, self.scratch, weights)

    def holding(self, values: Matrix) -> "Block":
        return make_block(values, self._rows, self.centering, self.scratch, self.weights)

    def subset(self, which: Array | slice, dtype: DType | None = None) -> "Block":
        """Some of the rows, perhaps in another precision, as a block that lasts until the next subset."""
        own = self.centering
        centering = own if dtype is None else Centering(own.shift, dtype, own.factor)
        weights = None if self.weights is None else self.weights[which]
        return type(self)(self.values[which], self.rows[which], centering, self.scratch.inner, weights)

    def folded(self, folding: Matrix) -> "Block":
        """The block of the centred rows times a sparse matrix."""
        centering = Centering.none(folding.shape[1], self.centering.dtype)
        return make_block(self._times_sparse(folding), self._rows, centering, self.scratch, self.weights)

    def _times_sparse(self, folding: Matrix) -> Matrix:
        return self.dense() @ folding

    @property
    def longest_sum(self) -> int:
        """The most terms that a row has in a product."""
        return int(self.values.shape[1])

    @abstractmethod
    def dense(self) -> Array:
        """The rows centred. They may be the caller's own, so never write to them."""

    def uncentred(self) -> Array:
        """The rows as they were prepared, dense and in their own type."""
        return np.asarray(self.values)

    def exact(self, which: Array | slice) -> Array:
        """Some rows as a new dense float64 array, never rounded to the products' type."""
        return self.centering.apply(as_dense(self.values[which]))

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

    @lazy
    def _gaps(self) -> tuple[Array, Array, Array]:
        return self.gaps()

    def census(self) -> State:
        """Each column's number of gaps, and the weight and the sum of its values."""
        (rows, columns, sums), weights = self._gaps, self.row_weights
        present = weights.sum() - np.bincount(columns, weights[rows], len(sums))
        return {"gaps": np.bincount(columns, minlength=len(sums)), "present": present, "sums": sums}

    def gaps_by_row(self) -> Array:
        return np.bincount(self._gaps[0], minlength=len(self))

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

    def add_gram_times_and_moments(self, thin: Array, total: Array) -> State:
        """As `add_gram_times`, and returns the `moments`, which a kernel may find on its way."""
        self.add_gram_times(thin, total)
        return self.moments()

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

    def add_by_label(self, sums: Array, labels: Array) -> None:
        """Add each weighted row to the row of `sums` that its label names."""
        width = sums.shape[1]
        for part in spans(0, len(self), _PIECE_VALUES // width):
            rows = self.exact(part) * self.row_weights[part, None]
            cells = (labels[part] * width)[:, None] + np.arange(width)
            np.add.at(sums.reshape(-1), cells.reshape(-1), rows.reshape(-1))

    def screen(self, screen: Screen, found: Found) -> None:
        """Find each row's nearest centre, or -1 in doubt, and its squared distance. Only if `has_screen`."""
        raise NotImplementedError

    def distances_to(self, centres: Array, labels: Array, squares: Array) -> Array:
        """Each row's squared distance from its centre, in float64. `squares` are the centres' own."""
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

    @lazy
    def _placed(self) -> Array:
        values, centering = np.asarray(self.values), self.centering
        if values.dtype == centering.dtype and centering.is_plain:
            return values
        placed = self.scratch.get("placed", values.shape, centering.dtype)
        is_single = centering.dtype == SINGLE and len(centering.in_single) == 1
        shift = centering.in_single[0] if is_single else centering.shift
        np.subtract(values, shift, out=placed, casting="same_kind")
        if centering.factor is not None:
            placed *= centering.factor
        return placed

    @property
    def column_sums(self) -> Array:
        return self._column_sums

    @lazy
    def _column_sums(self) -> Array:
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

    @property
    def squared_norms(self) -> Array:
        return np.vecdot(self._placed, self._placed)

    def gaps(self) -> tuple[Array, Array, Array]:
        rows, columns = np.nonzero(np.isnan(self._placed))
        return rows, columns, self.row_weights @ np.where(np.isnan(self._placed), 0, self._placed)

    def add_gram(self, total: Array) -> None:
        rows = self._placed if self.weights is None else self._placed * self.root_weights[:, None]
        products.add_gram(rows, total, self.scratch)

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        rows = self._placed[which]
        return np.matmul(rows, thin, out=self.scratch.get("times", (len(rows), thin.shape[1]), rows.dtype))

    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array:
        return self._placed[which].T @ thin


def make_block(
    values: Matrix,
    rows: range | Array,
    centering: Centering,
    scratch: Scratch | None = None,
    weights: Array | None = None,
) -> Block:
    if isinstance(values, Residuals):
        from mpipca.kernels.residual_blocks import ResidualBlock

        return ResidualBlock(values, rows, centering, scratch or Scratch(), weights)
    kind = _kind_of_block(is_sparse(values), compiled.active())
    if weights is None and isinstance(getattr(values, "stored", values), Genotypes):
        from mpipca.kernels.genotype_blocks import on_codes

        kind = on_codes(kind, values, centering)
    return kind(values, rows, centering, scratch or Scratch(), weights)


@cache
def _kind_of_block(has_sparse_rows: bool, kernels: compiled.Kernels | None) -> type[Block]:
    kind: Any
    if has_sparse_rows:  # SciPy takes longer to load than many jobs to run
        from mpipca.kernels.compiled_sparse import CompiledSparseBlock
        from mpipca.kernels.sparse import SparseBlock

        kind = CompiledSparseBlock if kernels else SparseBlock
    else:
        from mpipca.kernels.compiled_dense import CompiledDenseBlock

        kind = CompiledDenseBlock if kernels else DenseBlock
    return type(kind.__name__, (kind,), {"kernels": kernels})
