"""Writing a file under a temporary name, so that a reader sees the old one or the whole new one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpipca.errors import InputError, require
from mpipca.options import PathLike
from mpipca.storage import temporary


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, outputs that could not be written or would destroy something."""
    taken = {_identity(Path(path)): "an input" for path in inputs}
    for output in filter(None, outputs):
        path = Path(os.path.realpath(output))
        require(os.path.isdir(path.parent), f"The folder of {output} does not exist. Create it first.")
        can_be_file = os.path.isfile(path) or not os.path.exists(path)
        require(can_be_file, f"{output} is a folder or a device. Give the name of a file.")
        role = taken.get(_identity(path))
        require(role is None, f"{output} is also {role} of this job. Choose another name for the output.")
        taken[_identity(path)] = "another output"
        with write_errors(output), temporary.folder_in(path.parent):
            pass


@contextmanager
def draft_of(path: PathLike) -> Iterator[Path]:
    """A context with a name to write to, on the file system of `path`. What is left under it is deleted."""
    with ExitStack() as stack:
        with write_errors(path):
            folder = stack.enter_context(temporary.folder_in(Path(os.path.realpath(path)).parent))
        yield folder / "draft"


def publish(draft: Path, path: PathLike) -> None:
    """Give a finished draft its real name, in one step."""
    target = Path(os.path.realpath(path))
    _sync(draft)
    draft.replace(target)
    with suppress(OSError):  # not every file system can; the file is whole either way
        _sync(target.parent)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A context with a name to write to.

    That becomes `path` if the block ends well, and is deleted if not.
    """
    with draft_of(path) as draft, write_errors(path):
        yield draft
        publish(draft, path)


def write_text(path: PathLike, text: str) -> None:
    """Write a text file atomically."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def write_errors(path: PathLike) -> Iterator[None]:
    """A context that turns a failure to write this path into an `InputError`."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"Cannot write {path}: {reason}. Check the folder's free space, quota and permissions; "
            "any older file of that name is untouched."
        ) from None


@contextmanager
def library_write_errors() -> Iterator[None]:
    """A context in which a library's failure to write is an `OSError`."""
    try:
        yield
    except RuntimeError as error:  # how NetCDF and HDF5 report a full disk
        raise OSError(error) from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
