"""Ranges of a text file's bytes that hold whole lines, so that each core can parse one."""

import io
import os
from itertools import pairwise
from typing import IO, Any

from mpipca.arrays import Span
from mpipca.units import MIB

_LEAST_BYTES = 2 * MIB  # a shorter range would not repay its messages and its file
_LONGEST_LINE = 64 * MIB  # past which no end of a line is sought


def line_ranges(path: str, start: int, most: int, least_bytes: int | None = None) -> list[Span]:
    """Cut the file, from this byte on, into at most so many ranges of about one size."""
    size = os.path.getsize(path)
    edges = {start}
    count = min(most, (size - start) // (least_bytes or _LEAST_BYTES))
    with open(path, "rb") as file:
        for number in range(1, count):
            file.seek(start + (size - start) * number // count)
            if file.readline(_LONGEST_LINE).endswith(b"\n"):
                edges.add(file.tell())
    return list(pairwise([*sorted(edges - {size}), size])) or [(start, size)]


def open_range(path: str, span: Span) -> IO[bytes]:
    """A file of only a range of this one's bytes."""
    return io.BufferedReader(_Range(path, span), MIB)


class _Range(io.RawIOBase):
    def __init__(self, path: str, span: Span) -> None:
        self._file = io.FileIO(path)
        self._stop = span[1]
        self._file.seek(span[0])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: self._stop - self._file.tell()]) or 0

    def close(self) -> None:
        self._file.close()
        super().close()
