"""Stores: arrays of any number of axes from which a slab along one axis can be read."""

import fcntl
import math
import mmap
import os
import signal
from abc import ABC, abstractmethod

import numpy as np

from mpipca.arrays import Array, DType
from mpipca.errors import InputError
from mpipca.sources.base import Stamp
from mpipca.storage import hdf5

_MAPPED_BYTES = 2**18  # a smaller read costs less than a mapping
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


class MemoryStore(Store):
    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.layout = "held in memory"

    def slab(self, start: int, stop: int, axis: int = 0) -> Array:
        return self._array[along(axis, start, stop)]

    def is_cheap(self, axis: int) -> bool:
        return True


class RawStore(Store):
    """Plain values in C order, from an offset in a file."""

    def __init__(self, stamp: Stamp, offset: int, shape: tuple[int, ...], dtype: DType) -> None:
        self._stamp, self._offset = stamp, offset
        self.shape, self.dtype, self.stamps, self.layout = shape, dtype, (stamp,), "contiguous"
        if offset + math.prod(shape) * dtype.itemsize > stamp.size:
            raise hdf5.truncated(stamp.path)

    def chunk(self, axis: int) -> int:
        return 1 if self.is_cheap(axis) else max(1, _RUN_BYTES // self._stride(axis))

    def is_cheap(self, axis: int) -> bool:
        return math.prod(self.shape[:axis]) == 1

    def slab(self, start: int, stop: int, axis: int = 0) -> Array:
        stride, runs = self._stride(axis), math.prod(self.shape[:axis])
        first, size = self._offset + start * stride, (stop - start) * stride
        try:
            with open(self._stamp.path, "rb", buffering=0) as file:
                if runs == 1 and size >= _MAPPED_BYTES and _lease(file.fileno()):
                    raw = _mapped(file.fileno(), first, size)
                else:
                    raw = np.empty((runs, size), np.uint8)
                    for number, run in enumerate(raw):
                        self._fill(file.fileno(), run, first + number * self.shape[axis] * stride)
        except (OSError, ValueError) as error:
            self._stamp.check()
            raise InputError(f"Cannot read {self._stamp.path}: {error}. Check its file system.") from None
        return raw.view(self.dtype).reshape(*self.shape[:axis], stop - start, *self.shape[axis + 1 :])

    def _stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize

    @staticmethod
    def _fill(descriptor: int, run: Array, offset: int) -> None:
        while run.size:
            got = os.preadv(descriptor, [run.data], offset)
            if not got:
                raise OSError("the file ends early")
            run, offset = run[got:], offset + got


def _lease(descriptor: int) -> bool:
    """Make writers wait until this descriptor's mapping is gone.

    Touching a mapping whose file has shrunk kills the process, so without a lease (another user's
    file, most network file systems) the bytes are copied instead.
    """
    try:
        fcntl.fcntl(
            descriptor, fcntl.F_SETSIG, signal.SIGURG
        )  # a waiting writer's signal; ignored by default
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except (OSError, AttributeError):
        return False
    return True


def _mapped(descriptor: int, offset: int, size: int) -> Array:
    """One window at a time, because schedulers count mapped pages as the job's memory."""
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
    window = mmap.mmap(descriptor, size + skipped, flags, mmap.PROT_READ, offset=offset - skipped)
    return np.frombuffer(window, np.uint8, size, skipped)
