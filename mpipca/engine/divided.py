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
    """A matrix with a vector in each row. Arithmetic is NumPy's, and needs no message.

    Every method that returns a plain array is collective, and gives all ranks the same one.
    """

    own: Array  # this rank's columns
    length: int  # of a whole vector
    group: Group

    __array_ufunc__ = None  # so that NumPy leaves `mixes @ vectors` to this class

    @classmethod
    def of(cls, whole: Array, group: Group | None = None) -> "Vectors":
        """The rows of a matrix that all ranks have. Without a group, each rank keeps them whole."""
        group, length = group or Group(), whole.shape[1]
        return cls(whole[:, group.part_of(length)], length, group)

    @property
    def features(self) -> slice:
        """Those that this rank holds."""
        return self.group.part_of(self.length)

    @property
    def _numbers(self) -> Array:
        return np.arange(self.features.start, self.features.stop)

    def holding(self, own: Array) -> "Vectors":
        """Other vectors over the same features."""
        return replace(self, own=own)

    def divided_like(self, other: "Vectors") -> "Vectors":
        """These vectors in the same parts as the others, if each rank has them whole."""
        return self if self.group is other.group else Vectors.of(self.own, other.group)

    def gaussian(self, count: int, seed: int, purpose: str, draw: int) -> "Vectors":
        """Standard normal vectors over the same features, which do not depend on the ranks."""
        return self.holding(rng.normal(seed, purpose, self._numbers, count, draw))

    def joined(self, other: "Vectors") -> "Vectors":
        return self.holding(np.vstack([self.own, other.own]))

    def scaled_to(self, dtype: DType, factors: Array | float) -> "Vectors":
        """Times a number, or a column of them, and then in another type."""
        scaled = np.empty_like(self.own, dtype)
        return self.holding(np.multiply(self.own, factors, scaled, casting="same_kind", dtype=DOUBLE))

    def astype(self, dtype: DType) -> "Vectors":
        return self.holding(self.own.astype(dtype, copy=False))

    def __len__(self) -> int:
        return len(self.own)

    def __getitem__(self, which: slice | Array) -> "Vectors":
        return self.holding(self.own[which])

    def __setitem__(self, which: slice, other: "Vectors") -> None:
        self.own[which] = other.own

    def __isub__(self, other: "Vectors") -> "Vectors":
        self.own[...] -= other.own
        return self

    def __sub__(self, other: "Vectors") -> "Vectors":
        return self.holding(self.own - other.own)

    def __mul__(self, factors: ArrayLike) -> "Vectors":
        """Times a number, a row with one for each feature, or a column with one for each vector."""
        return self.holding(self.own * self._own_factors(factors))

    def __imul__(self, factors: ArrayLike) -> "Vectors":
        self.own[...] *= self._own_factors(factors)
        return self

    def _own_factors(self, factors: ArrayLike) -> Array:
        factors = np.asarray(factors)
        return factors[self.features] if factors.ndim == 1 else factors

    def __rmatmul__(self, mixes: Array) -> "Vectors":
        """A combination of the vectors for each row of `mixes`, in the vectors' type."""
        return self.holding(mixes.astype(self.own.dtype, copy=False) @ self.own)

    def subtract_outer(self, left: Array, right: Array) -> None:
        """In place, with a number for each vector on the left and one for each feature on the right."""
        add_outer(self.own.T, right[self.features], -left)

    def is_finite(self) -> bool:
        return not self.group.any(not np.isfinite(self.own).all())

    def inner(self, other: "Vectors") -> Array:
        """The inner product of each of these vectors with each of the others, in float64."""
        products, width = np.zeros((len(self), len(other))), self.own.shape[1]
        for part in spans(0, width, width if self.own.dtype == DOUBLE else _SHORT_SUM):
            products += self.own[:, part] @ other.own[:, part].T
        return self.group.sum(products)

    def dot(self, whole: Array) -> Array:
        """Each vector's inner product with one that all ranks have."""
        return self.group.sum(self.own @ whole[self.features])

    def weighed_squares(self, weights: Array) -> Array:
        """Each vector's sum of squares, with a weight for each feature."""
        return self.group.sum(np.einsum("ij,ij,j->i", self.own, self.own, weights[self.features]))

    def norms(self) -> Array:
        own = norms(self.astype(DOUBLE).own) if self.own.size else np.zeros(len(self))
        largest = np.maximum(self.group.max(own.copy()), np.finfo(DOUBLE).tiny)  # squares may underflow
        return largest * np.sqrt(self.group.sum((own / largest) ** 2))

    def greatest(self, function: OfFeatures) -> Array:
        """Each vector's greatest value of a function, or 0."""
        values = function(self.own, self._numbers) if self.own.size else self.own
        return self.group.max(values.max(axis=1, initial=0).astype(DOUBLE))

    def every(self, step: int) -> Array:
        """The entries of features that lie so far apart, from the first."""
        entries, is_taken = np.zeros((len(self), -(-self.length // step))), self._numbers % step == 0
        entries[:, self._numbers[is_taken] // step] = self.own[:, is_taken]
        return self.group.sum(entries)

    def columns(self, dtype: DType) -> Array:
        """The whole vectors as the columns of a matrix."""
        whole = aligned_empty((self.length, len(self)), dtype)
        whole[self.features] = self.own.T
        return self.group.join_parts(whole)

    def whole(self) -> Array:
        return self.own if self.group.size == 1 else np.ascontiguousarray(self.columns(self.own.dtype).T)
