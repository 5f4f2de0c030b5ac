"""One HDF5 file of rows, written by all ranks with the serial HDF5 library."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import Array, DType, Span, State
from mpipca.options import PathLike
from mpipca.parallel.group import Group
from mpipca.storage import atomic, hdf5

# These keep writes to one page from several ranks apart. NFS can lose them.
COHERENT_FILE_SYSTEMS = frozenset(
    "apfs btrfs ceph ext2 ext3 ext4 f2fs gpfs lustre overlay tmpfs xfs zfs".split()
)
BACKLOG_BYTES = 8 * 2**20  # of rows that a rank may queue for rank 0


@dataclass(frozen=True)
class OutputArray:
    """One dataset of the file: the shape and type of a row, and what a dropped row holds."""

    shape: tuple[int, ...]
    dtype: DType
    blank: float = np.nan
    # If given, the dataset has this shape, and the pass's rows are its columns: all but its first axis.
    transposed: tuple[int, ...] | None = None

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def filled(self, span: Span, numbers: range | Array, results: Array | None) -> Array:
        """The rows of a span: the results of those with these numbers, and blanks for the others."""
        start, stop = span
        if results is not None and len(numbers) == stop - start:
            return results
        values = np.full((stop - start, math.prod(self.shape)), self.blank, self.dtype)
        if results is not None:
            values[np.subtract(numbers, start)] = results.reshape(len(numbers), -1)
        return values


class InMemoryWriter:
    """A writer that keeps a range of rows in memory. Unwritten ones stay 0, so that ranks can add theirs."""

    is_full = False

    def __init__(self, columns: Mapping[str, OutputArray], span: Span) -> None:
        self._columns = columns
        self._first, stop = span
        self.arrays = {
            name: np.zeros((stop - self._first, *one.shape), one.dtype) for name, one in columns.items()
        }

    def write(self, span: Span, numbers: range | Array, results: State) -> None:
        for name, column in self._columns.items():
            values = column.filled(span, numbers, results.get(name)).reshape(-1, *column.shape)
            self.arrays[name][span[0] - self._first : span[1] - self._first] = values

    def drain(self) -> None:
        pass


class RowWriter:
    """A writer of rows at their byte offsets. A rank that may not write the file queues them for rank 0."""

    def __init__(
        self, group: Group, path: PathLike, columns: Mapping[str, OutputArray], offsets: Mapping[str, int]
    ) -> None:
        self.columns = columns
        self._offsets = offsets
        self._group = group
        self._path = path
        self.descriptor: int | None = None
        self.funnelled = False
        self._backlog: list[tuple[int, Array]] = []
        self._backlog_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._backlog_bytes >= BACKLOG_BYTES

    def write(self, span: Span, numbers: range | Array, results: State) -> None:
        """Write the results of the rows with these numbers, and blanks for the span's other rows."""
        start = span[0]
        for name, column in self.columns.items():
            values = column.filled(span, numbers, results.get(name))
            if column.transposed is None:
                self._place(self._offsets[name] + start * column.row_bytes, values, column.dtype)
                continue
            for line, run in enumerate(values.T):
                place = line * math.prod(column.transposed[1:]) + start
                self._place(self._offsets[name] + place * column.dtype.itemsize, run, column.dtype)

    def _place(self, offset: int, values: Array, dtype: DType) -> None:
        if self.descriptor is None:
            self._backlog.append((offset, np.array(values, dtype, order="C")))
            self._backlog_bytes += self._backlog[-1][1].nbytes
        else:
            self._put(offset, np.ascontiguousarray(values, dtype))

    def drain(self) -> None:
        """Collective: rank 0 takes the queued rows from one rank at a time."""
        if not self.funnelled:
            return
        failure = None
        if not self._group.is_root:
            self._group.send(self._backlog, 0)
            self._backlog = []
            self._backlog_bytes = 0
        for source in range(1, self._group.size) if self._group.is_root else ():
            backlog = self._group.receive(source)
            try:
                with self._group.clock.phase("write"):
                    for offset, values in backlog:
                        self._put(offset, values)
            except Exception as error:  # the other ranks are still sending
                failure = error
        self._group.raise_on_all(failure)

    def _put(self, offset: int, values: Array) -> None:
        assert self.descriptor is not None
        write_at(self.descriptor, offset, values, self._path)


def write_at(descriptor: int, offset: int, values: Array, path: PathLike) -> None:
    """Write an array's bytes at an offset of an open file."""
    rest = values.reshape(-1).view(np.uint8)
    with atomic.write_errors(path):
        while rest.size:
            written = os.pwrite(descriptor, rest.data, offset)
            rest = rest[written:]
            offset = offset + written


@contextmanager
def writing_rows(
    group: Group,
    path: PathLike,
    n_rows: int,
    columns: Mapping[str, OutputArray],
    describe: Callable[[Any], None],
    publish: Callable[[Path, PathLike], None] = atomic.publish,
) -> Iterator[RowWriter]:
    """Collective: a context with the writer of a new file of these arrays.

    On rank 0, `describe` adds all else to the open file, and `publish` puts it in place.
    """
    with ExitStack() as stack:

        def allocate() -> tuple[Path, dict[str, int]]:
            draft = stack.enter_context(atomic.draft_of(path))
            with atomic.write_errors(path), hdf5.create(draft) as file:
                describe(file)
                offsets = {name: _allocate(file, name, n_rows, column) for name, column in columns.items()}
            return draft, offsets

        with group.clock.phase("write"):
            draft, offsets = group.on_root(allocate)
            writer = RowWriter(group, path, columns, offsets)
            is_unsafe = group.size > 1 and not (os.access(draft, os.W_OK) and _is_coherent(draft))
            writer.funnelled = group.any(is_unsafe)
            with group.together(), atomic.write_errors(path):
                if group.is_root or not writer.funnelled:
                    writer.descriptor = os.open(draft, os.O_WRONLY)
                    stack.callback(os.close, writer.descriptor)
        yield writer
        with group.clock.phase("write"):
            with group.together(), atomic.write_errors(path):
                if writer.descriptor is not None:
                    os.fsync(writer.descriptor)
            with group.together(), atomic.write_errors(path):
                if group.is_root:
                    publish(draft, path)


def _allocate(file: Any, name: str, n_rows: int, column: OutputArray) -> int:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    shape = column.transposed or (n_rows, *column.shape)
    dataset = file.create_dataset(name, shape, column.dtype, dcpl=properties, fill_time="never")
    return int(dataset.id.get_offset())


def _is_coherent(path: Path) -> bool:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is not None and innermost.fstype in COHERENT_FILE_SYSTEMS
