"""A dense array of any number of axes, seen as rows along one of them."""

import numpy as np

from mpipca.arrays import Array, Matrix
from mpipca.labels.features import Features
from mpipca.sources.base import Source, check_not_empty, check_numeric, checked_axis
from mpipca.sources.packing import Packing
from mpipca.sources.stores import Store


class DenseSource(Source):
    def __init__(
        self, name: str, store: Store, axis: int, *, transposed: bool = False, packing: Packing | None = None
    ) -> None:
        """`transposed` says that the store holds the axes in reverse, as MATLAB and Fortran write them."""
        shape = store.shape[::-1] if transposed else store.shape
        check_numeric(name, store.dtype)
        check_not_empty(name, shape)
        self.sample_axis = checked_axis(name, axis, shape)
        self._stored_axis = len(shape) - 1 - self.sample_axis if transposed else self.sample_axis
        self._store, self._transposed, self._packing = store, transposed, packing
        self.name, self.stamps = name, store.stamps
        self.n_rows = shape[self.sample_axis]
        self.features = Features(shape[: self.sample_axis] + shape[self.sample_axis + 1 :] or (1,))
        self.dtype = packing.dtype if packing else store.dtype
        self.is_packed = bool(packing and packing.has_codes)
        self.chunk_rows = min(self.n_rows, store.chunk(self._stored_axis))
        self.is_cheap = store.is_cheap(self._stored_axis) and not packing
        self.layout = f"{store.dtype.name}, {store.layout}" + (", masked and unpacked" if packing else "")

    def read(self, start: int, stop: int) -> Matrix:
        rows = self._stored(start, stop)
        return self._packing.unpack(rows) if self._packing else rows

    def read_compactly(self, start: int, stop: int) -> Matrix:
        if self._packing and self.is_packed:
            return self._packing.coded(self._stored(start, stop))
        return self.read(start, stop)

    def _stored(self, start: int, stop: int) -> Array:
        slab = self._store.slab(start, stop, self._stored_axis)
        if self._transposed or self.sample_axis:
            slab = np.moveaxis(slab.T if self._transposed else slab, self.sample_axis, 0)
        return slab.reshape(stop - start, -1)

    def release(self) -> None:
        self._store.release()
