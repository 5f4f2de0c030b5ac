"""What a store is, and the store of plain values in a file."""

import math
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from itertools import accumulate
from pathlib import Path

import numpy as np

from mpipca.arrays import Array, DType, aligned_empty, join_rows, overlaps
from mpipca.errors import InputError
from mpipca.kernels import compiled
from mpipca.sources.base import Stamp
from mpipca.sources.stores.mapping import mapped
from mpipca.storage import hdf5
from mpipca.storage.atomic import write_errors
from mpipca.storage.workspace import Workspace

_RUN_BYTES = 2**14  # the least worth one system call, where a slab is scattered over the file

Box = tuple[slice, ...]  # a range of each axis, with both ends given


class Store(ABC):
    """An array of any number of axes. It can be sent to other ranks, and opens its file when it is read."""

    shape: tuple[int, ...]
    dtype: DType
    layout: str
    stamps: tuple[Stamp, ...] = ()

    @abstractmethod
    def read(self, box: Box) -> Array:
        """The stored values in a box."""

    def slab(self, start: int, stop: int, axis: int = 0) -> Array:
        """The stored values in a range of one axis."""
        return self.read(self.box({axis: slice(start, stop)}))

    def box(self, parts: dict[int, slice]) -> Box:
        """The box with these parts of some axes, and all of the others."""
        return tuple(parts.get(axis) or slice(0, size) for axis, size in enumerate(self.shape))

    def chunk(self, axis: int) -> int:
        """How many positions along an axis are best read together."""
        return 1

    def is_cheap(self, axis: int) -> bool:
        """Whether a range of this axis is read without decoding or skipping."""
        return False

    def release(self) -> None:  # noqa: B027
        """Let go of open files."""


class RawStore(Store):
    """Plain values in C order, from an offset in a file."""

    def __init__(self, stamp: Stamp, offset: int, shape: tuple[int, ...], dtype: DType) -> None:
        self._stamp = stamp
        self._offset = offset
        self._file: _Descriptor | None = None
        self.shape = shape
        self.dtype = dtype
        self.stamps = (stamp,)
        self.layout = "contiguous"
        if offset + math.prod(shape) * dtype.itemsize > stamp.size and stamp.path != os.devnull:
            raise hdf5.truncated(stamp.path)

    def chunk(self, axis: int) -> int:
        return 1 if self.is_cheap(axis) else max(1, _RUN_BYTES // self._stride(axis))

    def is_cheap(self, axis: int) -> bool:
        return math.prod(self.shape[:axis]) == 1

    def read(self, box: Box) -> Array:
        shape = tuple(part.stop - part.start for part in box)
        last_cut = max((axis for axis, size in enumerate(self.shape) if shape[axis] < size), default=0)
        offsets = np.array([self._offset + box[last_cut].start * self._stride(last_cut)])
        for axis, part in enumerate(box[:last_cut]):
            offsets = np.add.outer(offsets, np.arange(part.start, part.stop) * self._stride(axis)).reshape(-1)
        return self._runs(shape, offsets)

    def rows(self, numbers: Array, part: slice | None = None) -> Array:
        """Some places of the first axis, each by a read of its own; perhaps only a part of the second."""
        offsets = self._offset + numbers.astype(np.int64) * self._stride(0)
        shape = self.shape[1:]
        if part is not None:
            offsets = offsets + part.start * self._stride(1)
            shape = (part.stop - part.start, *shape[1:])
        return self._runs((len(numbers), *shape), offsets)

    def _runs(self, shape: tuple[int, ...], offsets: Array) -> Array:
        """An array whose bytes lie in runs of one size, from these offsets on."""
        try:
            file = self._file = self._file or _Descriptor(self._stamp)
            size = math.prod(shape) * self.dtype.itemsize
            if len(offsets) == 1 and (borrowed := mapped(file.number, int(offsets[0]), size)):
                return np.ndarray(shape, self.dtype, borrowed)
            values = aligned_empty(shape, self.dtype)
            file.fill(values.reshape(-1).view(np.uint8), offsets)
        except OSError as error:
            self._stamp.check()
            raise InputError(f"Cannot read {self._stamp.path}: {error}. Check its file system.") from None
        return values

    def reshaped(self, shape: tuple[int, ...]) -> "RawStore":
        return RawStore(self._stamp, self._offset, shape, self.dtype)

    def release(self) -> None:
        self._file = None

    def _stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize


class _Joined(Store):
    """The files of several cores, laid end to end along the first axis."""

    def __init__(self, parts: list[RawStore]) -> None:
        self._parts = parts
        self._edges = list(accumulate((part.shape[0] for part in parts), initial=0))
        self.shape = (self._edges[-1], *parts[0].shape[1:])
        self.dtype = parts[0].dtype
        self.layout = parts[0].layout

    def chunk(self, axis: int) -> int:
        return self._parts[0].chunk(axis)

    def is_cheap(self, axis: int) -> bool:
        return not axis

    def read(self, box: Box) -> Array:
        pieces = [
            copy(self._parts[number]).read((slice(first, last), *box[1:]))  # a copy closes its own file
            for number, first, last in overlaps(self._edges, box[0].start, box[0].stop)
        ]
        return join_rows(pieces) if pieces else np.empty([part.stop - part.start for part in box], self.dtype)


def joined_files(paths: Sequence[Path], heights: Sequence[int], row: tuple[int, ...], dtype: DType) -> Store:
    """Temporary files with so many rows of this shape, as one array."""
    files = zip(paths, heights, strict=True)
    parts = [RawStore(Stamp.of(path), 0, (height, *row), dtype) for path, height in files]
    parts = [part for part in parts if part.shape[0]] or parts[:1]
    return parts[0] if len(parts) == 1 else _Joined(parts)


class _Descriptor:
    """Closed when its last user lets go, so one thread may release it while another reads."""

    def __init__(self, stamp: Stamp) -> None:
        self.number = os.open(stamp.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number)

    def fill(self, buffer: Array, offsets: Array) -> None:
        """From runs of one size that start at these offsets."""
        runs = buffer.reshape(len(offsets), -1)
        kernels = compiled.active()
        done = 0
        if kernels and len(runs) > 1:
            done = kernels.call("read_runs", self.number, offsets, *runs.shape, runs)
        for run, offset in zip(runs[done:], offsets[done:].tolist(), strict=True):
            while (got := os.preadv(self.number, [run.data], offset)) < len(run):
                if not got:
                    raise OSError("the file ends early")
                run = run[got:]
                offset = offset + got


def spilled(workspace: Workspace, values: Array) -> RawStore:
    """A temporary copy that every rank can read."""
    copy = workspace.new_file(".bin")
    with write_errors(copy):
        copy.write_bytes(np.ascontiguousarray(values).data)
    return RawStore(Stamp.of(copy), 0, values.shape, values.dtype)
