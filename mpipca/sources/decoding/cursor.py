"""Ranges of rows from a reader that can only go forward, such as a parser."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Cursor:
    """A reader of ranges. Each thread goes on from where it stopped, or from the nearest entry point."""

    def __init__(self, batches: Callable[[int], Iterator[Any]], entries: Sequence[int] = (0,)) -> None:
        """`batches` yields the rows from one of the `entries` on, which is given by its number."""
        self._batches = batches
        self._entries = entries
        self._places: dict[int, tuple[int, Any, Iterator[Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_places": {}}

    def read(self, start: int, stop: int) -> list[Any]:
        """The pieces that hold a range of rows. They hold fewer only if the file has lost some."""
        entry = bisect_right(self._entries, start) - 1
        pieces = []
        first, batch, rest = self._places.pop(threading.get_ident(), (-1, (), iter(())))
        if not self._entries[entry] <= first <= start:
            first = self._entries[entry]
            batch = ()
            rest = self._batches(entry)
        while batch is not None:
            if len(batch) and first + len(batch) > start:
                pieces.append(batch[max(0, start - first) : stop - first])
            if first + len(batch) >= stop:
                self._places[threading.get_ident()] = first, batch, rest
                break
            first = first + len(batch)
            batch = next(rest, None)
        return pieces

    def release(self) -> None:
        self._places = {}
