"""Sparse rows in fewer bytes than SciPy holds them, for the cache."""

import numpy as np

from mpipca.arrays import Array, Matrix

_SMALL_TYPES = (np.uint8, np.uint16)
_FIRST_LOOK = 64  # values, which show at once that most prepared ones are no counts


class CompactRows:
    """Sparse rows whose columns, and values if they are counts, take 8 or 16 bits. A slice restores them."""

    def __init__(self, rows: Matrix) -> None:
        self._kind = type(rows)
        self._dtype = rows.dtype
        self._width = rows.shape[1]
        self._values = _as_counts(rows.data)
        self._pointers = rows.indptr
        self._columns = _as_smallest(rows.indices, self._width - 1)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + self._columns.nbytes + self._pointers.nbytes

    def __getitem__(self, rows: slice) -> Matrix:
        start, stop, _ = rows.indices(len(self._pointers) - 1)
        pointers = self._pointers[start : stop + 1]
        own = slice(pointers[0], pointers[-1])
        values = self._values[own].astype(self._dtype, copy=False)
        columns = self._columns[own].astype(pointers.dtype, copy=False)
        return self._kind((values, columns, pointers - pointers[0]), shape=(stop - start, self._width))


def _as_smallest(values: Array, largest: float) -> Array:
    return next((values.astype(kind) for kind in _SMALL_TYPES if largest <= np.iinfo(kind).max), values)


def _as_counts(values: Array) -> Array:
    """The values in the smallest unsigned type that holds them exactly, or else as they are."""
    with np.errstate(invalid="ignore"):
        if (values[:_FIRST_LOOK] % 1).any():
            return values
        small = _as_smallest(values, values.max(initial=0))
    return small if np.array_equal(small, values) else values
