"""Writing a file under a temporary name, so that a reader sees the old one or the whole new one."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpipca.errors import InputError, require
from mpipca.options import PathLike


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, outputs that could not be written or would destroy something."""
    taken = {_identity(Path(path)): "an input" for path in inputs}
    for output in filter(None, outputs):
        path = Path(os.path.realpath(output))
        require(os.path.isdir(path.parent), f"The folder of {output} does not exist. Create it first.")
        require(
            os.path.isfile(path) or not os.path.exists(path),
            f"{output} is a folder or a device. Give the name of a file.",
        )
        role = taken.get(_identity(path))
        require(role is None, f"{output} is also {role} of this job. Choose another name for the output.")
        taken[_identity(path)] = "another output"
        with write_errors(output):
            probe = temporary_name(path)
            probe.touch()
            probe.unlink(missing_ok=True)


def temporary_name(path: PathLike) -> Path:
    target = Path(os.path.realpath(path))
    return target.with_name(f"{_prefix(target)}{os.urandom(4).hex()}.partial")


def remove_leftovers(path: PathLike) -> None:
    """Delete the temporary files of killed jobs that wrote to this path."""
    target = Path(os.path.realpath(path))
    for leftover in target.parent.glob(f"{glob.escape(_prefix(target))}{'?' * 8}.partial"):
        with suppress(OSError):
            leftover.unlink()


def publish(temporary: Path, path: PathLike) -> None:
    with temporary.open("rb") as file:
        os.fsync(file.fileno())
    temporary.replace(os.path.realpath(path))
    remove_leftovers(path)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives the name to write to. It becomes `path` if the block ends well, and is deleted if not."""
    temporary = temporary_name(path)
    try:
        with write_errors(path):
            yield temporary
            publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


@contextmanager
def write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"Cannot write {path}: {reason}. Check the folder's free space, quota and permissions; "
            "any older file of that name is untouched."
        ) from None


def _prefix(target: Path) -> str:
    return f".{target.name[:200]}."


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
