"""A block: some rows, their global numbers, and the few products that solvers need."""

from abc import ABC, abstractmethod

import numpy as np

from mpipca.arrays import (
    DOUBLE,
    Array,
    DType,
    Matrix,
    Span,
    State,
    as_dense,
    spans,
)
from mpipca.kernels import products
from mpipca.kernels.centering import Centering
from mpipca.kernels.scratch import Scratch, lazy
from mpipca.kernels.screen import Screen, ScreenResults

_PIECE_VALUES = 2**15  # of a float64 temporary that should stay in cache


class Block(ABC):
    """Some rows (n, d), with their numbers in the input and any weights.

    X stands for the rows after their `Centering`. Every sum over rows is weighted. A result may lie in the
    thread's scratch buffers, and then lasts only until the next block.
    """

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
        self.values = values
        self.centering = centering
        self.scratch = scratch
        self.weights = weights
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
        """The number of its first row, and the one after its last."""
        return int(self.rows[0]), int(self.rows[-1]) + 1

    @lazy
    def row_weights(self) -> Array:
        """Each row's weight, which is 1 if they have none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def root_weights(self) -> Array:
        """The square roots of the weights. Rows times these have the weighted rows' cross-products."""
        return np.sqrt(self.row_weights)

    @property
    def totals(self) -> State:
        """How many rows weigh something, and their total weight."""
        if self.weights is None:
            return dict.fromkeys(("count", "weight"), np.array([len(self)]))
        count = np.array([np.count_nonzero(self.weights)])
        return {"count": count, "weight": self.weights.sum(keepdims=True)}

    def moments(self) -> State:
        """The `totals`, and each column's sum and sum of squares."""
        return self.totals | {"sums": self.column_sums, "squares": self.column_squares()}

    def subset(self, which: Array | slice, dtype: DType | None = None) -> "Block":
        """Some of the rows, perhaps in another precision, as a block that lasts until the next subset."""
        own = self.centering
        centering = own if dtype is None else Centering(own.shift, dtype, own.factor)
        weights = None if self.weights is None else self.weights[which]
        return type(self)(self.values[which], self.rows[which], centering, self.scratch.inner, weights)

    def times_sparse(self, folding: Matrix) -> Matrix:
        """X times a sparse matrix (d, width)."""
        return self.dense() @ folding

    @property
    def longest_sum(self) -> int:
        """The most terms that a row has in a product."""
        return int(self.values.shape[1])

    @abstractmethod
    def dense(self) -> Array:
        """X as an array. It may be the caller's own, so never write to it."""

    def uncentred(self) -> Array:
        """The rows as they were prepared, dense and in their own type."""
        return np.asarray(self.values)

    def exact(self, which: Array | slice) -> Array:
        """Some rows of X as a new float64 array, which was never rounded to the products' type."""
        return self.centering.apply(as_dense(self.values[which]))

    @property
    @abstractmethod
    def column_sums(self) -> Array:
        """The sum (d) of each column of X."""

    @abstractmethod
    def column_squares(self) -> Array:
        """The sum of squares (d) of each column of X."""

    @property
    @abstractmethod
    def squared_norms(self) -> Array:
        """The squared length (n) of each row of X."""

    @abstractmethod
    def gaps(self) -> tuple[Array, Array, Array]:
        """The row and the column of each NaN, and each column's weighted sum without them."""

    @lazy
    def _gaps(self) -> tuple[Array, Array, Array]:
        return self.gaps()

    def gap_census(self) -> State:
        """Each column's number of gaps, and the weight and the sum of the values that it has."""
        rows, columns, sums = self._gaps
        weights = self.row_weights
        present = weights.sum() - np.bincount(columns, weights[rows], len(sums))
        return {"gaps": np.bincount(columns, minlength=len(sums)), "present": present, "sums": sums}

    def gaps_by_row(self) -> Array:
        """Each row's number of gaps."""
        return np.bincount(self._gaps[0], minlength=len(self))

    @abstractmethod
    def add_gram(self, total: Array) -> None:
        """Add XᵀX to `total` (d, d), of which only the upper triangle counts."""

    @abstractmethod
    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        """Some rows of X times a thin matrix (d, ℓ)."""

    @abstractmethod
    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array:
        """The transpose of some rows of X, times a matrix with as many rows. No weights are applied."""

    def add_gram_times(self, thin: Array, total: Array) -> None:
        """Add Xᵀ(X·thin) to `total` (d, ℓ)."""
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
        """Each row's squared distance, less `offset`, from the span of an orthonormal basis (d, k)."""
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

    def screen(self, screen: Screen, found: ScreenResults) -> None:
        """Find each row's nearest centre, or -1 in doubt, and its squared distance. Only if `has_screen`."""
        raise NotImplementedError

    def distances_to(self, centres: Array, labels: Array, squares: Array) -> Array:
        """Each row's squared distance from its centre, in float64.

        `squares` are the centres' squared lengths.
        """
        distances = np.empty(len(self))
        for part in spans(0, len(self), _PIECE_VALUES // centres.shape[1]):
            differences = self.exact(part)
            differences -= centres[labels[part]]
            distances[part] = np.einsum("ij,ij->i", differences, differences)
        return distances
