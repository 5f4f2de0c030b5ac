"""A block of `Residuals`, X = A - DB: each product is the sparse one of A, and a small correction.

The two can nearly cancel, so such blocks are multiplied in float64.
"""

import numpy as np

from mpipca.arrays import Array, spans
from mpipca.kernels.blocks import Block, make_block
from mpipca.kernels.scratch import lazy
from mpipca.kernels.sparse import SparseBlock

_PIECE_VALUES = 2**18


class ResidualBlock(Block):
    def dense(self) -> Array:
        return self.exact(slice(None)).astype(self.centering.dtype, copy=False)

    def exact(self, which: Array | slice) -> Array:
        return self.centering.apply(self.values[which])

    @property
    def column_sums(self) -> Array:
        return self._sparse.column_sums - (self.row_weights @ self.values.design) @ self._coefficients

    def column_squares(self) -> Array:
        return self._sparse.column_squares() - 2 * (self._coefficients * self._half_cross).sum(axis=0)

    @property
    def squared_norms(self) -> Array:
        vectors, design = self._coefficients, self.values.design
        met = self._sparse.times(np.ascontiguousarray(vectors.T)) - design @ (vectors @ vectors.T) / 2
        return np.maximum(0, self._sparse.squared_norms - 2 * design.multiply(met).sum(axis=1))

    def gaps(self) -> tuple[Array, Array, Array]:
        raise NotImplementedError  # they are mended before any regression

    def add_gram(self, total: Array) -> None:
        self._sparse.add_gram(total)
        left, right = (np.vstack([self._coefficients, self._half_cross][::step]) for step in (1, -1))
        for part in spans(0, len(total), _PIECE_VALUES // len(total)):
            total[part] -= left[:, part].T @ right

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        return self._sparse.times(thin, which) - self.values.design[which] @ (self._coefficients @ thin)

    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array:
        return self._sparse.transposed_times(thin, which) - self._coefficients.T @ (
            self.values.design[which].T @ thin
        )

    def add_by_label(self, sums: Array, labels: Array) -> None:
        self._sparse.add_by_label(sums, labels)
        design = self.values.design.tocoo()
        met = np.zeros((len(sums), len(self._coefficients)))
        np.add.at(met, (labels[design.row], design.col), design.data * self.row_weights[design.row])
        for part in spans(0, len(sums), _PIECE_VALUES // sums.shape[1]):
            sums[part] -= met[part] @ self._coefficients

    @lazy
    def _sparse(self) -> SparseBlock:
        block = make_block(self.values.stored, self._rows, self.centering, self.scratch, self.weights)
        assert isinstance(block, SparseBlock)
        return block

    @lazy
    def _coefficients(self) -> Array:
        factor = self.centering.factor
        return self.values.coefficients if factor is None else self.values.coefficients * factor

    @lazy
    def _half_cross(self) -> Array:
        """H = DᵀW(A - DB/2), with which XᵀWX = AᵀWA - BᵀH - HᵀB."""
        weighted = self.values.design.multiply(self.row_weights[:, None]).T.tocsr()
        return (weighted @ self._sparse.placed).toarray() - (
            weighted @ self.values.design
        ) @ self._coefficients / 2
