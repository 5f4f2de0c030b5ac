"""Sparse rows less a few fitted vectors, kept apart so that they stay sparse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, Matrix, join_rows


@dataclass(frozen=True)
class Residuals:
    """stored - design @ coefficients. Rows can be picked as from an array; any other use makes them dense."""

    stored: Matrix
    design: Matrix  # sparse, with the same few entries in each row
    coefficients: Array
    dtype = DOUBLE

    @classmethod
    def of(
        cls, stored: Matrix, groups: Array, times: Array | None, means: Array, trend: Array | None
    ) -> "Residuals":
        from scipy import sparse

        values, columns = np.ones((len(groups), 1)), groups[:, None]
        if times is not None and trend is not None:
            values = np.column_stack([values, times])
            columns = np.column_stack([groups, np.full_like(groups, len(means))])
            means = np.vstack([means, trend])
        pointers = np.arange(len(groups) + 1) * values.shape[1]
        design = sparse.csr_array(
            (values.ravel(), columns.ravel(), pointers), shape=(len(groups), len(means))
        )
        return cls(stored, design, means)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def nbytes(self) -> int:
        return self.stored.data.nbytes + self.stored.indices.nbytes + self.coefficients.nbytes

    def fitted(self, columns: Array | slice = slice(None)) -> Array:
        return self.design @ self.coefficients[:, columns]

    def fitted_at_stored(self) -> Array:
        counts = np.diff(self.stored.indptr)
        shape = (self.shape[0], self.design.nnz // max(1, self.shape[0]))
        terms = zip(self.design.data.reshape(shape).T, self.design.indices.reshape(shape).T, strict=True)
        return sum(
            (v.repeat(counts) * self.coefficients[c.repeat(counts), self.stored.indices] for v, c in terms),
            np.zeros(1),
        )

    def fitted_range(self) -> tuple[Array, Array]:
        """Bounds on each column's fitted values."""
        if self.design.nnz == self.shape[0]:
            return self.coefficients.min(axis=0), self.coefficients.max(axis=0)
        means, reach = self.coefficients[:-1], np.abs(self.design.data).max() * np.abs(self.coefficients[-1])
        return means.min(axis=0) - reach, means.max(axis=0) + reach

    def scaled(self, factors: Array) -> "Residuals":
        stored, design = (
            type(one)(
                (one.data * factors.repeat(np.diff(one.indptr)), one.indices, one.indptr), shape=one.shape
            )
            for one in (self.stored, self.design)
        )
        return replace(self, stored=stored, design=design)

    def joined(self, pieces: Sequence["Residuals"]) -> "Residuals":
        stored = join_rows([one.stored for one in pieces])
        design = join_rows([one.design for one in pieces])
        return replace(self, stored=stored, design=design)

    def toarray(self) -> Array:
        return self.stored.toarray() - self.fitted()

    def __getitem__(self, rows: Any) -> "Residuals":
        return replace(self, stored=self.stored[rows], design=self.design[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.toarray(), dtype)
