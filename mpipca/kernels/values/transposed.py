"""Columns that serve as the rows of a block, while they stay where they were read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import Array, DType, Matrix
from mpipca.kernels.centering import Centering
from mpipca.kernels.scratch import Scratch


@dataclass(frozen=True)
class Transposed:
    """The transpose of centred dense rows, which `blocks.factory.transposed` makes.

    Its rows can be picked as from an array. Any other use by NumPy computes it.
    """

    stored: Matrix
    centering: Centering  # of the stored rows
    block_class: Any  # the kind of `Block` that centres the stored rows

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
        """The rows of all the pieces, computed."""
        return np.concatenate(pieces)

    def __getitem__(self, rows: slice | Array) -> "Transposed":
        return Transposed(self.stored[:, rows], self.centering.of_columns(rows), self.block_class)

    def computed(self, scratch: Scratch | None = None) -> Array:
        """The values as an array, which may lie in the scratch buffers."""
        numbers = range(self.stored.shape[0])
        block = self.block_class(self.stored, numbers, self.centering, scratch or Scratch())
        return block.dense().T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.computed(), dtype, copy=copy)
