"""Opening HDF5 files, with plain messages for the ways in which that fails."""

import fcntl
import io
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, library_errors
from mpipca.options import PathLike

# Importing netCDF4 first points HDF5 to filters that are built for another copy of that library.
for _number in reversed(range(h5py.h5pl.size())):
    if b"netCDF4" in h5py.h5pl.get(_number):
        h5py.h5pl.remove(_number)


def open_for_reading(path: PathLike) -> Any:
    with read_errors(path):
        return h5py.File(path, "r", locking=None if _can_lock(path) else False, rdcc_nbytes=0)


class _PatientFile(io.FileIO):
    """A file that holds back a failure to write, such as a full disk, on which HDF5 can crash."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while len(rest) and self.error is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0


@contextmanager
def create(path: PathLike) -> Iterator[Any]:
    """A context with a new HDF5 file, which signals and a full disk cannot leave with holes."""
    with _signals_deferred(), _PatientFile(path, "w+") as handle:
        try:
            with h5py.File(handle, "w") as file:
                yield file
        finally:
            if handle.error is not None:
                raise handle.error


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """A context that holds signals back. HDF5 would swallow what a handler raises, and leave a hole."""
    runs_handlers = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals() if runs_handlers}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    received: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: received.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)


def read_box(dataset: Any, box: tuple[slice, ...]) -> Array:
    """A range of each leading axis of any array.

    PyTables stores booleans as bit fields, which h5py cannot always convert. So they are read as stored.
    """
    if not isinstance(dataset, h5py.Dataset) or not _has_plain_bit_fields(dataset):
        return dataset[box]
    box += (slice(None),) * (dataset.ndim - len(box))
    ranges = [range(size)[part] for size, part in zip(dataset.shape, box, strict=True)]
    shape = tuple(map(len, ranges))
    in_file = dataset.id.get_space()
    in_file.select_hyperslab(tuple(part.start for part in ranges), shape)
    values = np.empty(shape, dataset.dtype)
    dataset.id.read(h5py.h5s.create_simple(shape), in_file, values, dataset.id.get_type())
    return values


def _has_plain_bit_fields(dataset: Any) -> bool:
    """Whether its items hold bit fields, and lie in the file as NumPy would hold them."""
    stored = dataset.id.get_type()
    dtype = dataset.dtype
    is_plain = not dtype.hasobject and stored.get_size() == dtype.itemsize
    return is_plain and stored.detect_class(h5py.h5t.BITFIELD)


def is_flagged(item: Any, name: str) -> bool:
    """Whether it has an attribute of this name that is true. A bit field is read as in `read_box`."""
    if name not in item.attrs:
        return False
    attribute = item.attrs.get_id(name)
    if attribute.get_type().get_class() != h5py.h5t.BITFIELD:
        return bool(item.attrs[name])
    bits = np.empty(attribute.shape, attribute.dtype)
    attribute.read(bits, attribute.get_type())
    return bool(bits)


def unwritten_part(dataset: Any) -> str | None:
    """Words for the holes of a dataset, which HDF5 would silently fill."""
    if not dataset.chunks:
        return f"{dataset.name} was" if dataset.size and not dataset.id.get_storage_size() else None
    chunks = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    absent = chunks - dataset.id.get_num_chunks()
    return f"{absent:,} of the {chunks:,} chunks of {dataset.name} were" if absent > 0 else None


def require_whole(dataset: Any) -> None:
    """Refuse a dataset of which some part was never written."""
    if part := unwritten_part(dataset):
        raise InputError(f"{dataset.file.filename} is damaged: {part} never written. Make it again.")


@contextmanager
def read_errors(path: PathLike) -> Iterator[None]:
    """As `library_errors`, with HDF5's own reasons."""
    with library_errors(path):
        try:
            yield
        except OSError as error:
            if isinstance(error, BlockingIOError) or "already open for write" in str(error):
                raise InputError(
                    f"{path} is open for writing in another program. Wait until it has closed the file "
                    "(after a crash, h5clear -s clears the mark)."
                ) from None
            raise truncated(path) if "truncated file" in str(error) else error from None


def register_filters() -> None:
    """Make the compression filters of hdf5plugin available."""
    import hdf5plugin  # noqa: F401  (importing it registers them)


def truncated(path: PathLike) -> InputError:
    """The error for a file that is cut short."""
    return InputError(f"{path} is truncated: it is shorter than its header says. Copy or make it again.")


def text(value: object) -> str:
    """An attribute's value as a str."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def texts(values: Array) -> list[str]:
    """An array's values as a list of str."""
    return [text(value) for value in values.tolist()]


def _can_lock(path: PathLike) -> bool:
    """Whether the file system can lock this file. Raises BlockingIOError if a writer holds the lock."""
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            return False
    return True
