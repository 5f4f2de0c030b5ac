"""A dense array of any number of axes, seen as rows along one of them."""

import numpy as np

from mpipca.arrays import Array, Matrix
from mpipca.labels.features import Features
from mpipca.sources.base import Source, check_not_empty, check_numeric, checked_axis
from mpipca.sources.packing import Packing
from mpipca.sources.stores import RawStore, Store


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
        self._find_columns(shape)

    def read(self, start: int, stop: int) -> Matrix:
        rows = self._stored(start, stop)
        return self._packing.unpack(rows) if self._packing else rows

    def read_compactly(self, start: int, stop: int) -> Matrix:
        return self._compact(self._stored(start, stop))

    def read_columns(self, rows: slice, columns: slice) -> Matrix:
        if self._flat is not None:
            return self._compact(self._flat.read((rows, columns)))
        first, last = columns.start // self._layer, -(-columns.stop // self._layer)
        cuts = {self._layer_axis: slice(first, last), self._stored_axis: rows}
        values, skipped = self._as_rows(self._store.read(self._store.box(cuts))), first * self._layer
        return self._compact(values[:, columns.start - skipped : columns.stop - skipped])

    def release(self) -> None:
        for store in filter(None, (self._store, self._flat)):
            store.release()

    def _find_columns(self, shape: tuple[int, ...]) -> None:
        """A range of features is a range of layers along their first axis that is longer than 1."""
        store, d = self._store, self.features.count
        self._flat = None
        if isinstance(store, RawStore) and not (self._transposed or self.sample_axis):
            self._flat = store.reshaped((self.n_rows, d))
        axes = [axis for axis, size in enumerate(shape) if size > 1 and axis != self.sample_axis]
        if axes:
            self._layer = d // shape[axes[0]]
            self._layer_axis = len(shape) - 1 - axes[0] if self._transposed else axes[0]
            layers = 1 if isinstance(store, RawStore) else store.chunk(self._layer_axis)
            self.chunk_columns = 1 if self._flat else layers * self._layer

    def _stored(self, start: int, stop: int) -> Array:
        return self._as_rows(self._store.slab(start, stop, self._stored_axis))

    def _as_rows(self, box: Array) -> Array:
        if self._transposed or self.sample_axis:
            box = np.moveaxis(box.T if self._transposed else box, self.sample_axis, 0)
        return box.reshape(len(box), -1)

    def _compact(self, rows: Array) -> Matrix:
        if self._packing is None:
            return rows
        return self._packing.coded(rows) if self.is_packed else self._packing.unpack(rows)
