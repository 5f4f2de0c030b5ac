"""Rank 0 leads a job's opening, and hands the heavy parts of it to the ranks that would only wait."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from operator import add
from time import perf_counter
from typing import Any, TypeVar

from mpipca.errors import overheard
from mpipca.parallel.group import Group

T = TypeVar("T")
R = TypeVar("R")


class Team:
    """The ranks and threads that help rank 0 within `lead`. At any other time it is this rank alone."""

    def __init__(self, group: Group | None = None, threads: int = 1) -> None:
        self._group = group or Group()
        self._threads = threads
        self._is_leading = False
        self.own: Any = None  # what this rank brings to its tasks

    @property
    def ranks(self) -> int:
        return self._group.size if self._is_leading else 1

    @property
    def cores(self) -> int:
        return self.ranks * self._threads

    def lead(self, function: Callable[..., T], *arguments: Any) -> T:
        """Collective: as `Group.on_root`, but the function may call `map`."""
        group = self._group

        def led() -> T:
            self._is_leading = True
            try:
                result = function(*arguments)
            except Exception:
                self._dismiss()
                raise
            self._dismiss()
            return result

        while not group.is_root and (order := group.broadcast(None)):
            with suppress(Exception):  # rank 0 has heard of it, or will meet it too
                import_module(order) if isinstance(order, str) else self._work_on_own_part(*order)
        return group.on_root(led)

    def announce(self, module: str) -> None:
        """Have the other ranks import a module now, and not after rank 0."""
        if self._is_leading:
            self._group.broadcast(module)

    def map(self, function: Callable[[Any, T], R], items: Sequence[T], is_threaded: bool = False) -> list[R]:
        """The results for all items, in order, or the first one's error. The function gets `own` too."""
        if not self._is_leading:
            return self._apply(function, items, is_threaded)
        if len(items) == 1:
            return [function(self.own, items[0])]
        started = perf_counter()
        self._is_leading = False
        try:
            if self._group.size == 1:
                return self._apply(function, items, is_threaded)
            results, messages = self._work_on_own_part(*self._group.broadcast((function, items, is_threaded)))
        finally:
            self._is_leading = True
            self._group.clock.alone -= perf_counter() - started
        for say, message in messages:
            say(message)
        return results

    def _dismiss(self) -> None:
        self._is_leading = False
        self._group.broadcast(None)

    def _work_on_own_part(
        self, function: Callable[[Any, T], R], items: Sequence[T], is_threaded: bool
    ) -> tuple[list[R], list[tuple[Callable[[str], None], str]]]:
        """Collective. Only rank 0 gets all results, and the warnings and notes that came with them."""
        group = self._group
        own = items[len(items) * group.rank // group.size : len(items) * (group.rank + 1) // group.size]
        with group.together(), overheard() as messages:
            packed = pickle.dumps(self._apply(function, own, is_threaded))  # here, where a failure is heard
        packs = group.fold([packed], add)
        messages = group.fold(messages, add)
        return [result for pack in packs if group.is_root for result in pickle.loads(pack)], messages

    def _apply(self, function: Callable[[Any, T], R], items: Sequence[T], is_threaded: bool) -> list[R]:
        if not is_threaded or min(self._threads, len(items)) < 2:
            return [function(self.own, item) for item in items]
        with ThreadPoolExecutor(self._threads) as threads:
            return list(threads.map(function, [self.own] * len(items), items))
