"""Dense rows that are stored as 16-bit codes, such as a packed field: a quarter of their float64 size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array


@dataclass(frozen=True, eq=False)
class Coding:
    """What 16-bit codes stand for: code · scale + offset, or a gap."""

    table: Array  # the value of every possible code, read as unsigned; NaN for a gap
    scale: float
    offset: float

    def in_codes(self, values: Array) -> Array:
        """The values as fractional codes. A code's own value gives exactly that code."""
        nearest = np.rint((values - self.offset) / self.scale)
        return nearest + (values - (nearest * self.scale + self.offset)) / self.scale


@dataclass(frozen=True)
class Coded:
    """A matrix of codes. Rows and columns can be picked as from an array; any other use decodes them."""

    codes: Array  # int16 or uint16
    coding: Coding
    dtype = DOUBLE

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.coding.table.nbytes

    def joined(self, pieces: Sequence[Any]) -> "Coded | Array":
        """The rows of all the pieces. They stay codes only if all have one coding, as within one file."""
        if all(getattr(piece, "coding", None) is self.coding for piece in pieces):
            return Coded(np.concatenate([piece.codes for piece in pieces]), self.coding)
        return np.concatenate(pieces)

    def with_codes(self, codes: Array) -> "Coded":
        return Coded(codes, self.coding)

    def __getitem__(self, index: Any) -> "Coded":
        return Coded(self.codes[index], self.coding)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.coding.table.take(self.codes.view(np.uint16)), dtype)
