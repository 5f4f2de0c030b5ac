"""Columns that stand as the rows of a block, and stay where they were read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import Array, DType, Matrix
from mpipca.kernels.blocks import Centering, make_block
from mpipca.kernels.scratch import Scratch


@dataclass(frozen=True)
class Turned:
    """The transpose of centred dense rows. Its rows can be picked. Any other use by NumPy computes it."""

    stored: Matrix
    centering: Centering  # of the stored rows

    @property
    def dtype(self) -> DType:
        return self.centering.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[::-1])

    @property
    def nbytes(self) -> int:
        return int(self.stored.nbytes)

    @property
    def T(self) -> Matrix:
        return self.stored if self.centering.is_plain else np.asarray(self).T

    def joined(self, pieces: list[Matrix]) -> Array:
        return np.concatenate(pieces)

    def __getitem__(self, rows: slice | Array) -> "Turned":
        return Turned(self.stored[:, rows], self.centering.of_columns(rows))

    def computed(self, scratch: Scratch | None = None) -> Array:
        return make_block(self.stored, range(self.stored.shape[0]), self.centering, scratch).dense().T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.computed(), dtype, copy=copy)
