"""Blocks of sparse rows, whose cost follows the stored values."""

import numpy as np
from scipy import sparse

from mpipca.arrays import DOUBLE, Array, DType, Matrix, spans, with_values
from mpipca.kernels import products
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.scratch import lazy
from mpipca.kernels.values.residuals import CANCELLED

_PIECE_VALUES = 2**20  # of a dense temporary
_GRAM_ROWS = 256, 512  # that are made dense at once; a longer float32 sum would drift


class SparseBlock(Block):
    """A block of sparse rows, multiplied by SciPy.

    Centring leaves them sparse: the shift is a median, so it is 0 unless a column is mostly stored anyway.
    """

    is_sparse = True
    dense_gram_density = 0.03  # above this share of stored values, BLAS on dense rows beats SciPy

    @lazy
    def centred(self) -> Matrix:
        """X as a sparse matrix, in the products' type."""
        return self._centre(self.centering.dtype)

    def _centre(self, dtype: DType) -> Matrix:
        centering = self.centering
        rows = self.values.astype(dtype, copy=False)
        if centering.shift.any():
            rows = rows - sparse.csr_array(centering.shift[None].astype(dtype))[np.zeros(len(self), int)]
            rows.sort_indices()  # as the kernels need them
        if centering.factor is not None:
            rows = with_values(rows, rows.data * centering.factor.astype(dtype)[rows.indices])
        return rows

    def times_sparse(self, folding: Matrix) -> Matrix:
        product = self.centred @ folding.astype(self.centering.dtype, copy=False)
        product.sort_indices()  # as the kernels need them
        return product

    @property
    def longest_sum(self) -> int:
        return int(np.diff(self.values.indptr).max(initial=0)) + len(self.centering.shifted)

    def dense(self) -> Array:
        return self.centred.toarray()

    def uncentred(self) -> Array:
        return self.values.toarray()

    @property
    def column_sums(self) -> Array:
        return self._by_column(self.centred.data)

    def column_squares(self) -> Array:
        return self._by_column(np.square(self.centred.data, dtype=DOUBLE))

    @property
    def squared_norms(self) -> Array:
        return with_values(self.centred, np.square(self.centred.data)).sum(axis=1)

    def gaps(self) -> tuple[Array, Array, Array]:
        cells = self.centred.tocoo()
        missing = np.isnan(cells.data)
        return cells.row[missing], cells.col[missing], self._by_column(np.where(missing, 0, cells.data))

    def add_gram(self, total: Array) -> None:
        rows = self.centred
        width = len(total)
        if rows.nnz <= self.dense_gram_density * len(self) * width:
            return self._add_sparse_gram(total)
        for part in spans(0, len(self), int(np.clip(_PIECE_VALUES // width, *_GRAM_ROWS))):
            dense = rows[part].toarray()
            if self.weights is not None:
                dense *= self.root_weights[part, None]
            products.add_gram(dense, total, self.scratch)
        return None

    def _add_sparse_gram(self, total: Array) -> None:
        rows = self.centred.astype(DOUBLE, copy=False)  # no slower here, and these sums are long
        columns = with_values(rows, rows.data * self.row_weights.repeat(np.diff(rows.indptr))).T.tocsr()
        for part in spans(0, len(total), _PIECE_VALUES // len(total)):
            total[part] += (columns[part] @ rows).toarray()

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        return self._part(which) @ thin

    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array:
        return self._part(which).T @ thin

    def add_gram_times(self, thin: Array, total: Array) -> None:
        rows = self.centred.astype(DOUBLE, copy=False)  # these sums are too long for float32
        total += rows.T @ (self.times(thin) * self.row_weights[:, None])

    def reconstruction_errors(self, offset: Array, basis: Array) -> Array:
        sizes = self.squared_norms + offset @ offset
        scores = self.times(basis) - offset @ basis
        errors = sizes - 2 * (self.centred @ offset) - np.vecdot(scores, scores)
        cancelled = np.flatnonzero(errors < CANCELLED * sizes)
        errors[cancelled] = Block.reconstruction_errors(self.subset(cancelled), offset, basis)
        return errors

    def add_by_label(self, sums: Array, labels: Array) -> None:
        rows = self._centre(DOUBLE).tocoo()
        data = rows.data if self.weights is None else rows.data * self.weights[rows.row]
        np.add.at(sums.reshape(-1), labels[rows.row] * sums.shape[1] + rows.col, data)

    def distances_to(self, centres: Array, labels: Array, squares: Array) -> Array:
        distances = squares[labels] + self._scores_at(centres, labels)
        cancelled = np.flatnonzero(distances < CANCELLED * squares[labels])
        distances[cancelled] = Block.distances_to(self.subset(cancelled), centres, labels[cancelled], squares)
        return distances

    def _scores_at(self, centres: Array, labels: Array) -> Array:
        """The value of |x|² - 2x·c for each row x and its centre c."""
        rows = self._centre(DOUBLE).tocoo()
        met = centres[labels[rows.row], rows.col]
        return np.bincount(rows.row, rows.data * (rows.data - 2 * met), len(self))

    def _part(self, which: slice) -> Matrix:
        return self.centred if which.indices(len(self))[:2] == (0, len(self)) else self.centred[which]

    def _by_column(self, data: Array) -> Array:
        """Each column's weighted sum of `data`, which has an entry for each stored value."""
        data = data if self.weights is None else data * self.weights.repeat(np.diff(self.centred.indptr))
        return np.bincount(self.centred.indices, data, self.centred.shape[1])
