"""Vectors over the features, of which each rank holds one range. Solvers use them without seeing ranks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mpipca import rng
from mpipca.arrays import DOUBLE, Array, DType, aligned_empty, norms, spans
from mpipca.kernels.products import add_outer
from mpipca.parallel.group import Group

_SHORT_SUM = 4096  # terms of an inner product in float32, after which float64 takes over

OfFeatures = Callable[[Array, Array], Array]  # of vectors' entries for some features, and of their numbers


@dataclass(frozen=True, eq=False)
class Vectors:
    """A matrix (count, length) with a vector in each row, of which each rank holds a range of the columns.

    Arithmetic is NumPy's, and needs no message. Every method that returns a plain array is collective, and
    gives all ranks the same one.
    """

    local: Array  # this rank's columns
    length: int  # of a whole vector
    group: Group

    __array_ufunc__ = None  # so that NumPy leaves `coefficients @ vectors` to this class

    @classmethod
    def of(cls, whole: Array, group: Group | None = None) -> "Vectors":
        """The rows of a matrix that all ranks have. Without a group, each rank keeps them whole."""
        group = group or Group()
        length = whole.shape[1]
        return cls(whole[:, group.part_of(length)], length, group)

    @property
    def features(self) -> slice:
        """The range of features that this rank holds."""
        return self.group.part_of(self.length)

    @property
    def _numbers(self) -> Array:
        return np.arange(self.features.start, self.features.stop)

    def with_local(self, local: Array) -> "Vectors":
        """Other vectors over the same features, of which this rank holds these columns."""
        return replace(self, local=local)

    def divided_like(self, other: "Vectors") -> "Vectors":
        """These vectors divided as the others are.

        Each rank must have them whole, or in those parts already.
        """
        return self if self.group is other.group else Vectors.of(self.local, other.group)

    def gaussian(self, count: int, seed: int, purpose: str, draw: int) -> "Vectors":
        """Standard normal vectors over the same features, which do not depend on the ranks."""
        return self.with_local(rng.normal(seed, purpose, self._numbers, count, draw))

    def joined(self, other: "Vectors") -> "Vectors":
        """These vectors, and then the others."""
        return self.with_local(np.vstack([self.local, other.local]))

    def scaled_to(self, dtype: DType, factors: Array | float) -> "Vectors":
        """The vectors times a number, or a column of numbers, and only then rounded to a type."""
        scaled = np.empty_like(self.local, dtype)
        return self.with_local(np.multiply(self.local, factors, scaled, casting="same_kind", dtype=DOUBLE))

    def astype(self, dtype: DType) -> "Vectors":
        return self.with_local(self.local.astype(dtype, copy=False))

    def __len__(self) -> int:
        return len(self.local)

    def __getitem__(self, which: slice | Array) -> "Vectors":
        return self.with_local(self.local[which])

    def __setitem__(self, which: slice, other: "Vectors") -> None:
        self.local[which] = other.local

    def __isub__(self, other: "Vectors") -> "Vectors":
        self.local[...] -= other.local
        return self

    def __sub__(self, other: "Vectors") -> "Vectors":
        return self.with_local(self.local - other.local)

    def __mul__(self, factors: ArrayLike) -> "Vectors":
        """The vectors times a number, a row with one for each feature, or a column with one for each."""
        return self.with_local(self.local * self._own_factors(factors))

    def __imul__(self, factors: ArrayLike) -> "Vectors":
        self.local[...] *= self._own_factors(factors)
        return self

    def _own_factors(self, factors: ArrayLike) -> Array:
        factors = np.asarray(factors)
        return factors[self.features] if factors.ndim == 1 else factors

    def __rmatmul__(self, coefficients: Array) -> "Vectors":
        """A combination of the vectors for each row of `coefficients`, in the vectors' type."""
        return self.with_local(coefficients.astype(self.local.dtype, copy=False) @ self.local)

    def subtract_outer(self, left: Array, right: Array) -> None:
        """Subtract the outer product of `left` (count) and `right` (length), in place."""
        add_outer(self.local.T, right[self.features], -left)

    def is_finite(self) -> bool:
        return not self.group.any(not np.isfinite(self.local).all())

    def inner(self, other: "Vectors") -> Array:
        """The inner product of each of these vectors with each of the others, in float64."""
        products = np.zeros((len(self), len(other)))
        width = self.local.shape[1]
        for part in spans(0, width, width if self.local.dtype == DOUBLE else _SHORT_SUM):
            products += self.local[:, part] @ other.local[:, part].T
        return self.group.sum(products)

    def dot(self, whole: Array) -> Array:
        """Each vector's inner product with one that all ranks have."""
        return self.group.sum(self.local @ whole[self.features])

    def weighed_squares(self, weights: Array) -> Array:
        """Each vector's sum of squares, with a weight for each feature."""
        return self.group.sum(np.einsum("ij,ij,j->i", self.local, self.local, weights[self.features]))

    def norms(self) -> Array:
        """The Euclidean length of each vector."""
        local = norms(self.astype(DOUBLE).local) if self.local.size else np.zeros(len(self))
        largest = np.maximum(self.group.max(local.copy()), np.finfo(DOUBLE).tiny)  # squares may underflow
        return largest * np.sqrt(self.group.sum((local / largest) ** 2))

    def greatest(self, function: OfFeatures) -> Array:
        """Each vector's greatest value of a function of its entries, or 0 if that is more."""
        values = function(self.local, self._numbers) if self.local.size else self.local
        return self.group.max(values.max(axis=1, initial=0).astype(DOUBLE))

    def every(self, step: int) -> Array:
        """The entries of every `step`-th feature, from the first, with a row for each vector."""
        entries = np.zeros((len(self), -(-self.length // step)))
        is_taken = self._numbers % step == 0
        entries[:, self._numbers[is_taken] // step] = self.local[:, is_taken]
        return self.group.sum(entries)

    def columns(self, dtype: DType) -> Array:
        """The whole vectors as the columns of a matrix (length, count)."""
        whole = aligned_empty((self.length, len(self)), dtype)
        whole[self.features] = self.local.T
        return self.group.join_parts(whole)

    def gathered(self) -> Array:
        """The whole vectors as the rows of a matrix (count, length)."""
        return self.local if self.group.size == 1 else np.ascontiguousarray(self.columns(self.local.dtype).T)
