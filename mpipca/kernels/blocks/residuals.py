"""A block of `Residuals`, X = A - DB: each product is the sparse one of A, and a small correction.

The two nearly cancel only in a column that most rows of a group store. Where they do, the fit is
subtracted from A itself, which at most doubles its size. Products are float64.
"""

import numpy as np
from scipy import sparse

from mpipca.arrays import Array, Matrix, spans, with_values
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.compiled_sparse import sparse_block_class
from mpipca.kernels.blocks.sparse import SparseBlock
from mpipca.kernels.scratch import lazy
from mpipca.kernels.values.residuals import CANCELLED, Residuals

_PIECE_VALUES = 2**18  # of a temporary


class ResidualBlock(Block):
    """A block of sparse rows A less their fit DB, for a design D and coefficients B."""

    _last_product: tuple[Array, Array] | None = None  # a thin matrix, and B times it

    def dense(self) -> Array:
        return self.exact(slice(None)).astype(self.centering.dtype, copy=False)

    def times_sparse(self, folding: Matrix) -> Matrix:
        return Residuals(self._sparse.times_sparse(folding), self._own.design, self._coefficients @ folding)

    @property
    def column_sums(self) -> Array:
        return self._sparse.column_sums - (self.row_weights @ self._own.design) @ self._coefficients

    def column_squares(self) -> Array:
        return self._sparse.column_squares() - 2 * (self._coefficients * self._half_cross).sum(axis=0)

    @lazy
    def squared_norms(self) -> Array:
        """The squared lengths as |a|² - 2a·f + |f|² for a row's fit f; densely where that cancels."""
        centred, vectors = self._sparse.centred, self._coefficients
        shown = Residuals(centred, self._own.design, vectors)
        (ones, groups), *trend = shown.terms
        sizes = self._sparse.squared_norms + ones**2 * np.vecdot(vectors, vectors)[groups]
        for times, _ in trend:
            with_trend = (vectors @ vectors[-1])[groups]
            sizes += times * (2 * ones * with_trend + times * (vectors[-1] @ vectors[-1]))
        owners = np.arange(len(self)).repeat(np.diff(centred.indptr))
        norms = sizes - 2 * np.bincount(owners, centred.data * shown.fitted_at_stored(), len(self))
        cancelled = np.flatnonzero(norms < CANCELLED * np.abs(sizes))
        origin = np.zeros((1, vectors.shape[1]))
        labels = np.zeros(len(cancelled), int)
        norms[cancelled] = self.subset(cancelled).distances_to(origin, labels, np.zeros(1))
        return norms

    def gaps(self) -> tuple[Array, Array, Array]:
        raise NotImplementedError  # they are mended before any regression

    def add_gram(self, total: Array) -> None:
        self._sparse.add_gram(total)
        left, right = (np.vstack([self._coefficients, self._half_cross][::step]) for step in (1, -1))
        for part in spans(0, len(total), _PIECE_VALUES // len(total)):
            total[part] -= left[:, part].T @ right

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        if self._last_product is None or self._last_product[0] is not thin:
            self._last_product = thin, self._coefficients @ thin
        return self._sparse.times(thin, which) - self._own.design[which] @ self._last_product[1]

    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array:
        by_group = self._own.design[which].T @ thin
        return self._sparse.transposed_times(thin, which) - self._coefficients.T @ by_group

    def add_by_label(self, sums: Array, labels: Array) -> None:
        self._sparse.add_by_label(sums, labels)
        members = sparse.csr_array((self.row_weights, (labels, np.arange(len(self)))), (len(sums), len(self)))
        met = members @ self._own.design
        for part in spans(0, len(sums), _PIECE_VALUES // sums.shape[1]):
            sums[part] -= met[part] @ self._coefficients

    @lazy
    def _own(self) -> Residuals:
        """The same residuals, with the coefficients of only this block's groups, and without cancellation."""
        stored = self.values.stored
        design = self.values.design
        coefficients = self.values.coefficients
        used, places = np.unique(design.indices, return_inverse=True)
        if len(used) < len(coefficients) or self.values.cancels:
            design = sparse.csr_array((design.data, places, design.indptr), (len(self), len(used)))
            coefficients = coefficients[used]
        if self.values.cancels:
            members, cells = (with_values(one, np.ones(one.nnz)) for one in (design, stored))
            counts = (members.T @ cells).toarray()
            is_mostly_stored = 2 * counts >= np.bincount(places)[:, None]
            if len(self.values.terms) > 1:  # a column's means go with its trend
                is_mostly_stored |= is_mostly_stored[-1]
            stored = stored - design @ sparse.csr_array(coefficients * is_mostly_stored)
            stored.sort_indices()
            coefficients[is_mostly_stored] = 0
        return Residuals(stored, design, coefficients)

    @lazy
    def _sparse(self) -> SparseBlock:
        return sparse_block_class()(self._own.stored, self._rows, self.centering, self.scratch, self.weights)

    @lazy
    def _coefficients(self) -> Array:
        factor = self.centering.factor
        return self._own.coefficients if factor is None else self._own.coefficients * factor

    @lazy
    def _half_cross(self) -> Array:
        """The matrix H = DᵀW(A - DB/2), with which XᵀWX = AᵀWA - BᵀH - HᵀB for the weights W."""
        weighted = self._own.design.multiply(self.row_weights[:, None]).T.tocsr()
        fitted = (weighted @ self._own.design) @ self._coefficients
        return (weighted @ self._sparse.centred).toarray() - fitted / 2
