"""Hidden folders for unfinished outputs and converted inputs.

A job locks its folders, and the lock ends with the process. So any job can tell a dead job's folder
from a live one's, and remove it.
"""

import errno
import fcntl
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

from mpipca.options import PathLike

_HOST = f"{crc32(socket.gethostname().encode()):08x}"
_NAMES = f".mpipca-{'[0-9a-f]' * 8}-*.partial"
# Some file systems keep locks within a node, so another node's folder must also be this old.
_ABANDONED_SECONDS = 24 * 3600

_own: set[Path] = set()
_creating = threading.RLock()


def holds(path: PathLike) -> bool:
    """Whether a file lies in such a folder."""
    return Path(path).parent.match(_NAMES)


@contextmanager
def folder_in(parent: PathLike) -> Iterator[Path]:
    """A context with a new folder, which is deleted at its end.

    Those that dead jobs left beside it go first.
    """
    parent = Path(os.path.realpath(parent))
    for other in parent.glob(_NAMES):
        if other not in _own:  # opening a lock again would release it
            _remove_if_abandoned(other)
    while True:
        folder = parent / f".mpipca-{_HOST}-{os.urandom(6).hex()}.partial"
        lock = None
        try:
            with _creating:
                _own.add(folder)
                folder.mkdir()
                lock = _claim(folder)
            if lock is not None:
                yield folder
                return
        finally:
            if lock is not None:
                os.close(lock)  # first, since NFS keeps an open file's folder
            shutil.rmtree(folder, ignore_errors=True)
            _own.discard(folder)


def remove_all() -> None:
    """Delete the folders of a process that is about to be ended. It can make no more afterwards."""
    _creating.acquire()
    for folder in list(_own):
        for _ in range(2):  # another thread may just be adding a file
            shutil.rmtree(folder, ignore_errors=True)


def _claim(folder: Path) -> int | None:
    """Lock a folder, and return the lock's descriptor; None if another job is removing the folder."""
    try:
        lock = os.open(folder / "lock", os.O_WRONLY | os.O_CREAT, 0o666)
    except FileNotFoundError:
        return None
    is_taken = False
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # any other error is a file system without locks, where nobody removes
        is_taken = error.errno in (errno.EAGAIN, errno.EACCES)
    if is_taken or not os.fstat(lock).st_nlink:
        os.close(lock)
        return None
    return lock


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):
        changed = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
        if folder.name.startswith(f".mpipca-{_HOST}") or time.time() - changed > _ABANDONED_SECONDS:
            with open(folder / "lock", "a") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
