"""The shift, the factor and the number type with which blocks show their rows."""

from dataclasses import dataclass

import numpy as np

from mpipca.arrays import (
    DOUBLE,
    SINGLE,
    Array,
    DType,
    aligned_empty,
)
from mpipca.kernels.scratch import lazy

_SINGLE_SIZES = 1e-25, 1e25  # of shifts and factors whose parts stay normal float32 numbers


@dataclass(frozen=True)
class Centering:
    """How a block shows its rows: as (row - shift) · factor, in `dtype`. Both arrays have d entries."""

    shift: Array
    dtype: DType = DOUBLE
    factor: Array | None = None
    may_defer: bool = False  # the values were rounded before their shift, so products may be too

    @classmethod
    def none(cls, n_features: int, dtype: DType = DOUBLE) -> "Centering":
        """The centring that leaves rows as they are."""
        return cls(np.broadcast_to(0.0, n_features), dtype)  # takes no memory before a plan allows it

    def apply(self, rows: Array) -> Array:
        """Dense rows (..., d) as a block would show them, in a new float64 array."""
        centred = aligned_empty(rows.shape, DOUBLE)  # so that a screen can use centres without a copy
        centred[...] = rows
        if not self.is_plain:
            centred -= self.shift
        if self.factor is not None:
            centred *= self.factor
        return centred

    @lazy
    def is_plain(self) -> bool:
        """Whether it changes no value."""
        return self.factor is None and not self.shift.any()

    def of_columns(self, columns: slice | Array) -> "Centering":
        factor = None if self.factor is None else self.factor[columns]
        return Centering(self.shift[columns], self.dtype, factor)

    @lazy
    def in_double(self) -> tuple[Array, Array | None]:
        """The shift and the factor as contiguous float64 arrays."""
        factor = None if self.factor is None else np.ascontiguousarray(self.factor, DOUBLE)
        return np.ascontiguousarray(self.shift, DOUBLE), factor

    @lazy
    def in_single(self) -> tuple[Array, ...]:
        """The float32 arrays with which a row is centred as (row - high - low) · scale.

        It is just `high` if that is enough, and empty if float32 cannot hold them.
        """
        factor = np.ones(len(self.shift)) if self.factor is None else self.factor
        sizes = np.abs([self.shift, factor])
        if not ((sizes == 0) | ((_SINGLE_SIZES[0] < sizes) & (sizes < _SINGLE_SIZES[1]))).all():
            return ()
        high = self.shift.astype(SINGLE)
        low = (self.shift - high).astype(SINGLE)
        return (high, low, factor.astype(SINGLE)) if low.any() or self.factor is not None else (high,)

    @lazy
    def shifted(self) -> Array:
        """The numbers of the columns whose shift is not 0."""
        return np.flatnonzero(self.shift)

    @lazy
    def of_shifted(self) -> "Centering":
        return self.of_columns(self.shifted)

    @lazy
    def slots(self) -> Array:
        """Each column's place among the shifted ones. The other columns get the place after the last."""
        slots = np.full(len(self.shift), len(self.shifted), np.int32)
        slots[self.shifted] = np.arange(len(self.shifted))
        return slots
