"""A rank's part of a matrix that a job has made: in memory if there is room, or else in a temporary file."""

import math
import os

import numpy as np

from mpipca.arrays import Array, DType, Matrix, Span
from mpipca.engine.plan import Workload
from mpipca.engine.runtime import Runtime
from mpipca.labels.features import Features
from mpipca.sources.base import Layout, RangeSource, Stamp
from mpipca.sources.stores.base import RawStore
from mpipca.storage.atomic import write_errors
from mpipca.storage.rows import write_at
from mpipca.units import MIB

_MOST_BYTES = 16 * MIB  # so that the results of a wide fit do not add to its peak


def spill_room(workload: Workload) -> int:
    """The bytes of a pass's results that stay in memory. More go to a temporary file."""
    return min(_MOST_BYTES, workload.ledger.allowance("spilled results"))


class Spill:
    """A matrix that is filled by rows: in memory if it fits `room` bytes, or else in a temporary file."""

    def __init__(self, runtime: Runtime, shape: tuple[int, int], dtype: DType, room: int) -> None:
        self.shape = shape
        self.dtype = dtype
        size = math.prod(shape) * dtype.itemsize
        self._array = np.empty(shape, dtype) if size <= room else None
        if self._array is None:
            self._path = runtime.workspace.new_file(".bin")
            with write_errors(self._path):
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
                runtime.at_end.callback(os.close, self._descriptor)
                os.ftruncate(self._descriptor, size)
            self._store = RawStore(Stamp.of(self._path), 0, shape, dtype)
            runtime.at_end.callback(self._store.release)

    def put(self, first_row: int, rows: Array) -> None:
        """Write some consecutive rows."""
        if self._array is not None:
            self._array[first_row : first_row + len(rows)] = rows
        else:
            offset = first_row * self.shape[1] * self.dtype.itemsize
            write_at(self._descriptor, offset, np.ascontiguousarray(rows, self.dtype), self._path)

    def read(self, rows: slice, columns: slice) -> Array:
        return self._store.read((rows, columns)) if self._array is None else self._array[rows, columns]


class SpilledRows(RangeSource):
    """A matrix of which each rank has spilled its own rows."""

    def __init__(self, spill: Spill, own_rows: Span, n_rows: int) -> None:
        self.name = "the results"
        self.layout = Layout("spilled", is_cheap=True, own_rows=own_rows)
        self.n_rows = n_rows
        self.features = Features(spill.shape[1:])
        self.dtype = spill.dtype
        self._spill = spill
        self._first = own_rows[0]

    def _range(self, start: int, stop: int) -> Matrix:
        return self._spill.read(slice(start - self._first, stop - self._first), slice(0, self.features.count))
