"""Opening HDF5 files, with plain messages for the ways in which that fails."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py

from mpipca.arrays import Array
from mpipca.errors import InputError
from mpipca.options import PathLike


def open_for_reading(path: PathLike) -> Any:
    with read_errors(path):
        return h5py.File(path, "r", locking=None if _can_lock(path) else False, rdcc_nbytes=0)


@contextmanager
def create(path: PathLike) -> Iterator[Any]:
    # Through a Python file, a full disk is an ordinary OSError, and no lock is needed.
    with open(path, "w+b") as handle, h5py.File(handle, "w") as file:
        yield file


@contextmanager
def read_errors(path: PathLike) -> Iterator[None]:
    """h5py and netCDF4 report a damaged file as any of several types."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {os.strerror(error.errno or 0)}. Check the path.") from None
    except (OSError, RuntimeError, KeyError) as error:
        if isinstance(error, BlockingIOError) or "already open for write" in str(error):
            raise InputError(
                f"{path} is open for writing in another program. Wait until it has closed the file "
                "(after a crash, h5clear -s clears the mark)."
            ) from None
        if "truncated file" in str(error):
            raise truncated(path) from None
        raise InputError(
            f"Cannot read {path}, which seems damaged ({error}). Copy or make it again."
        ) from None


def truncated(path: PathLike) -> InputError:
    return InputError(f"{path} is truncated: it is shorter than its header says. Copy or make it again.")


def text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def texts(values: Array) -> list[str]:
    return [text(value) for value in values.tolist()]


def _can_lock(path: PathLike) -> bool:
    """Raises BlockingIOError if a writer holds the lock."""
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            return False
    return True
