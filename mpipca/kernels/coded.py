"""Dense rows that are stored as 16-bit codes, such as a packed field: a quarter of their float64 size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array


@dataclass(frozen=True)
class Coded:
    """Rows and columns can be picked as from an array. Any other use by NumPy decodes them."""

    codes: Array
    table: Array  # the value of every possible code; NaN for a gap
    dtype = DOUBLE

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.table.nbytes

    def joined(self, pieces: Sequence[Any]) -> "Coded | Array":
        """Each file has codes of its own."""
        if all(getattr(piece, "table", None) is self.table for piece in pieces):
            return Coded(np.concatenate([piece.codes for piece in pieces]), self.table)
        return np.concatenate(pieces)

    def take(self, index: Array, axis: int) -> "Coded":
        return Coded(self.codes.take(index, axis), self.table)

    def __getitem__(self, index: Any) -> "Coded":
        return Coded(self.codes[index], self.table)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.table.take(self.codes), dtype)
