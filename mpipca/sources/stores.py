"""Stores: arrays of any number of axes from which a slab along one axis can be read."""

import math
import os
import weakref
from abc import ABC, abstractmethod

import numpy as np

from mpipca.arrays import Array, DType
from mpipca.errors import InputError
from mpipca.sources.base import Stamp
from mpipca.storage import hdf5

_RUN_BYTES = 2**14  # the least worth one system call, where a slab is scattered over the file


class Store(ABC):
    shape: tuple[int, ...]
    dtype: DType
    layout: str
    stamps: tuple[Stamp, ...] = ()

    @abstractmethod
    def slab(self, start: int, stop: int, axis: int = 0) -> Array: ...

    def chunk(self, axis: int) -> int:
        """How many positions along an axis are best read together."""
        return 1

    def is_cheap(self, axis: int) -> bool:
        return False

    def release(self) -> None:  # noqa: B027
        """Let go of open files."""


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


class RawStore(Store):
    """Plain values in C order, from an offset in a file.

    They are copied, not mapped: a copy into the cache is faster than mapping 4 KiB pages, and a
    mapped file that shrinks kills the process.
    """

    def __init__(self, stamp: Stamp, offset: int, shape: tuple[int, ...], dtype: DType) -> None:
        self._stamp, self._offset = stamp, offset
        self._file: _Descriptor | None = None
        self.shape, self.dtype, self.stamps, self.layout = shape, dtype, (stamp,), "contiguous"
        if offset + math.prod(shape) * dtype.itemsize > stamp.size and stamp.path != os.devnull:
            raise hdf5.truncated(stamp.path)

    def chunk(self, axis: int) -> int:
        return 1 if self.is_cheap(axis) else max(1, _RUN_BYTES // self._stride(axis))

    def is_cheap(self, axis: int) -> bool:
        return math.prod(self.shape[:axis]) == 1

    def slab(self, start: int, stop: int, axis: int = 0) -> Array:
        stride, runs = self._stride(axis), math.prod(self.shape[:axis])
        raw = np.empty((runs, (stop - start) * stride), np.uint8)
        try:
            file = self._file = self._file or _Descriptor(self._stamp)
            for run in range(runs):
                file.fill(raw[run].data, self._offset + (run * self.shape[axis] + start) * stride)
        except OSError as error:
            self._stamp.check()
            raise InputError(f"Cannot read {self._stamp.path}: {error}. Check its file system.") from None
        return raw.view(self.dtype).reshape(*self.shape[:axis], stop - start, *self.shape[axis + 1 :])

    def release(self) -> None:
        self._file = None

    def _stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize


class _Descriptor:
    """Closed when its last user lets go, so one thread may release it while another reads."""

    def __init__(self, stamp: Stamp) -> None:
        self._number = os.open(stamp.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._number)

    def fill(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            got = os.preadv(self._number, [buffer], offset)
            if not got:
                raise OSError("the file ends early")
            buffer, offset = buffer[got:], offset + got
