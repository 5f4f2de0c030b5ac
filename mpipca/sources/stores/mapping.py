"""Using a file's bytes where they lie in the page cache. Copying them costs as much as a thin product.

A process dies if it touches a mapped file that has shrunk. So each mapping comes with a lease, for which
Linux makes any writer wait. Where there is none to be had, as on another user's file or on a cluster's
file system, the caller copies.
"""

import fcntl
import mmap
import os
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LEAST_BYTES = 2**19  # a shorter run is copied in less time than it is mapped

# What ends each lease of this thread, while it is `borrowing`.
_leases: ContextVar[list[Callable[[], object]] | None] = ContextVar("leases", default=None)


@contextmanager
def borrowing(is_allowed: bool) -> Iterator[None]:
    """Let this thread's reads be mapped. Their values must not be used afterwards."""
    leases: list[Callable[[], object]] = []
    token = _leases.set(leases if is_allowed else None)
    try:
        yield
    finally:
        _leases.reset(token)
        for end in leases:  # a traceback may keep a mapping, while its user mends the file
            end()


def mapped(descriptor: int, offset: int, size: int) -> memoryview | None:
    """These bytes of an open file, if they may be borrowed and are in the page cache."""
    leases = _leases.get()
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    if leases is None or size < _LEAST_BYTES or sys.platform != "linux":
        return None
    try:
        os.preadv(descriptor, [bytearray(1)], offset + size - 1, os.RWF_NOWAIT)  # a disk is better read
        leased = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    except OSError:
        return None
    try:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # a writer's signal: this one is ignored
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE  # faults would hold up the fetching ahead
        pages = mmap.mmap(descriptor, skipped + size, flags, mmap.PROT_READ, offset=offset - skipped)
    except (OSError, ValueError):  # the second, if the file is too short
        os.close(leased)
        return None
    leases.append(weakref.finalize(pages, os.close, leased))
    return memoryview(pages)[skipped:]
