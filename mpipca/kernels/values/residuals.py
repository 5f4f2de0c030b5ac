"""Sparse rows less a few fitted vectors, kept apart so that they stay sparse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, Matrix, join_rows, with_values

CANCELLED = 1e-4  # a difference of squares this much smaller than its terms is computed another way


@dataclass(frozen=True)
class Residuals:
    """The matrix `stored - design @ coefficients`.

    Its rows can be picked as from an array. Any other use by NumPy makes it dense.
    """

    stored: Matrix
    design: Matrix  # sparse, with the same few entries in each row
    coefficients: Array  # a row for each group, and perhaps a last one for the trend
    cancels: bool = False  # in some column, most digits of the stored values are fitted away
    dtype = DOUBLE

    @classmethod
    def of(cls, stored: Matrix, groups: Array, times: Array | None, coefficients: Array) -> "Residuals":
        """Sparse rows less their groups' rows of the `coefficients`, and less their times the last row."""
        from scipy import sparse

        values = np.ones((len(groups), 1))
        columns = groups[:, None].astype(np.int32)
        if times is not None:
            values = np.column_stack([values, times])
            columns = np.column_stack([columns, np.full_like(columns, len(coefficients) - 1)])
        pointers = np.arange(len(groups) + 1) * values.shape[1]
        shape = len(groups), len(coefficients)
        design = sparse.csr_array((values.ravel(), columns.ravel(), pointers), shape)
        return cls(stored, design, coefficients)._checked()

    def _checked(self) -> "Residuals":
        """These residuals with `cancels` set, as far as the stored cells show it."""
        columns = self.stored.indices
        values = self.stored.data.astype(DOUBLE, copy=False)
        before, after = (np.bincount(columns, one**2) for one in (values, values - self.fitted_at_stored()))
        return replace(self, cancels=bool((after < CANCELLED * before).any()))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def nbytes(self) -> int:
        return self.stored.data.nbytes + self.stored.indices.nbytes + 2 * self.design.data.nbytes

    @property
    def terms(self) -> list[tuple[Array, Array]]:
        """For the groups, and for any trend: each row's multiplier, and its row of the coefficients."""
        shape = (self.shape[0], self.design.nnz // max(1, self.shape[0]))
        return list(zip(self.design.data.reshape(shape).T, self.design.indices.reshape(shape).T, strict=True))

    def fitted(self, columns: Array | slice = slice(None)) -> Array:
        """The fit in some columns, dense."""
        return self.design @ self.coefficients[:, columns]

    def fitted_at_stored(self) -> Array:
        """The fit in each stored cell."""
        counts = np.diff(self.stored.indptr)
        terms = ((values.repeat(counts), places.repeat(counts)) for values, places in self.terms)
        products = (values * self.coefficients[places, self.stored.indices] for values, places in terms)
        return sum(products, np.zeros(1))

    def fitted_range(self) -> tuple[Array, Array]:
        """A lower and an upper bound on each column's fit."""
        if self.design.nnz == self.shape[0]:
            return self.coefficients.min(axis=0), self.coefficients.max(axis=0)
        means = self.coefficients[:-1]
        reach = np.abs(self.design.data).max() * np.abs(self.coefficients[-1])
        return means.min(axis=0) - reach, means.max(axis=0) + reach

    def scaled(self, factors: Array) -> "Residuals":
        """The residuals with each row times its factor."""
        parts = self.stored, self.design
        stored, design = (with_values(one, one.data * factors.repeat(np.diff(one.indptr))) for one in parts)
        return replace(self, stored=stored, design=design)._checked()

    def joined(self, pieces: Sequence["Residuals"]) -> "Residuals":
        stored = join_rows([one.stored for one in pieces])
        design = join_rows([one.design for one in pieces])
        return replace(self, stored=stored, design=design, cancels=any(one.cancels for one in pieces))

    def toarray(self) -> Array:
        return self.stored.toarray() - self.fitted()

    def __getitem__(self, rows: Any) -> "Residuals":
        return replace(self, stored=self.stored[rows], design=self.design[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.toarray(), dtype)
