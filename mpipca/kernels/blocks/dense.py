"""Blocks of dense rows, multiplied by NumPy and BLAS."""

from collections.abc import Callable

import numpy as np

from mpipca.arrays import (
    DOUBLE,
    SINGLE,
    Array,
)
from mpipca.kernels import products
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.scratch import lazy

_SHORT_SUM = 32  # terms of a column's sum in float32


class DenseBlock(Block):
    """A block of dense values, which it centres once into a scratch buffer."""

    suits_transforms = True

    def dense(self) -> Array:
        return self._centred

    @lazy
    def _centred(self) -> Array:
        values = np.asarray(self.values)
        centering = self.centering
        if values.dtype == centering.dtype and centering.is_plain:
            return values
        centred = self.scratch.get("placed", values.shape, centering.dtype)
        is_single = centering.dtype == SINGLE and len(centering.in_single) == 1
        shift = centering.in_single[0] if is_single else centering.shift
        np.subtract(values, shift, out=centred, casting="same_kind")
        if centering.factor is not None:
            centred *= centering.factor
        return centred

    @property
    def column_sums(self) -> Array:
        return self._column_sums

    @lazy
    def _column_sums(self) -> Array:
        if self.weights is not None:
            return self.weights @ self._centred
        return self._by_column(lambda rows: np.ones(len(rows), rows.dtype) @ rows)

    def column_squares(self) -> Array:
        if self.weights is not None:
            return self.weights @ np.square(self._centred)
        return self._by_column(lambda rows: np.einsum("ij,ij->j", rows, rows))

    def _by_column(self, add_rows: Callable[[Array], Array]) -> Array:
        """Each column's total of a function that adds rows.

        A long float32 sum of equal values drifts, so float64 takes over after a few rows.
        """
        rows = self._centred
        width = self._centred.shape[1]
        whole = len(rows) - len(rows) % _SHORT_SUM
        total = np.zeros(width)
        for part in (rows[:whole].reshape(_SHORT_SUM, -1), rows[whole:]):
            if part.size:
                sums = add_rows(part).reshape(-1, width).astype(DOUBLE, copy=False)
                total += np.ones(len(sums)) @ sums
        return total

    @property
    def squared_norms(self) -> Array:
        return np.vecdot(self._centred, self._centred)

    def gaps(self) -> tuple[Array, Array, Array]:
        rows, columns = np.nonzero(np.isnan(self._centred))
        return rows, columns, self.row_weights @ np.where(np.isnan(self._centred), 0, self._centred)

    def add_gram(self, total: Array) -> None:
        rows = self._centred if self.weights is None else self._centred * self.root_weights[:, None]
        products.add_gram(rows, total, self.scratch)

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        rows = self._centred[which]
        return np.matmul(rows, thin, out=self.scratch.get("times", (len(rows), thin.shape[1]), rows.dtype))

    def transposed_times(self, thin: Array, which: slice = slice(None)) -> Array:
        return self._centred[which].T @ thin
