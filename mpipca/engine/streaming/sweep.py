"""The one loop over blocks.

Ranks work for a moment, then vote in one small collective on errors, signals and checkpoints.
Threads rest during a vote, so what they have absorbed always matches the rows they have finished.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from mpipca.arrays import Span
from mpipca.clock import Clock
from mpipca.engine.runtime import Runtime
from mpipca.engine.streaming.reader import Blocks
from mpipca.kernels.scratch import Scratch
from mpipca.parallel.resources import blas_threads
from mpipca.preparation.rows import Rows
from mpipca.sources.stores.mapping import borrowing

Consumer = Callable[[Span, Rows, "Worker"], None]


class Worker:
    """One thread's windows, buffers and clock."""

    def __init__(
        self, windows: list[Span], read: Callable[[Span], Blocks], consume: Consumer, scratch: Scratch
    ) -> None:
        self.scratch = scratch
        self.clock = Clock()
        self.done: list[Span] = []
        self.rows_left = sum(stop - start for start, stop in windows)
        self.gaps = self.dropped_rows = 0
        self.may_borrow = False  # whether nothing keeps a block's values, so that they can be mapped
        self._steps = self._run(windows, read, consume)

    def work(self, deadline: float, must_pause: Callable[[], bool]) -> None:
        """Consume blocks until none is left, the deadline has passed, or the writer is full."""
        # What is not finite is found and named afterwards.
        with np.errstate(all="ignore"), borrowing(self.may_borrow):
            for _ in self._steps:
                if perf_counter() >= deadline or must_pause():
                    return

    def help(self, deadline: float, must_pause: Callable[[], bool]) -> None:
        """As `work`, in a further thread."""
        with blas_threads(1):  # some libraries keep this limit for each thread
            self.work(deadline, must_pause)

    def _run(self, windows: list[Span], read: Callable[[Span], Blocks], consume: Consumer) -> Iterator[None]:
        seconds = self.clock.seconds
        for first, last in windows:
            self.done.append((first, first))
            rows_after = self.rows_left - (last - first)
            began = perf_counter()
            for (start, stop), rows in read((first, last)):
                arrived = perf_counter()
                writing = seconds["write"]
                consume((start, stop), rows, self)
                seconds["read"] += arrived - began
                seconds["compute"] += perf_counter() - arrived - (seconds["write"] - writing)
                self.gaps += rows.gaps
                self.dropped_rows += stop - start - len(rows)
                self.done[-1] = (first, stop)
                self.rows_left = rows_after + last - stop
                del rows  # so that the next block takes its memory, which is in the cache
                yield
                began = perf_counter()
            self.rows_left = rows_after


@dataclass(frozen=True)
class Vote:
    """What all ranks have agreed on after a round of work."""

    rows_left: int
    save: bool
    stop: bool


def rounds(runtime: Runtime, workers: list[Worker], must_pause: Callable[[], bool] = bool) -> Iterator[Vote]:
    """Collective: run the workers to their end, and yield after each vote."""
    group = runtime.group
    journal = runtime.journal
    rows_left = 1
    with blas_threads(1 if len(workers) > 1 else runtime.resources.threads):
        while rows_left:
            deadline = perf_counter() + journal.round_seconds
            failure = None
            helpers = [runtime.helpers.submit(worker.help, deadline, must_pause) for worker in workers[1:]]
            try:
                workers[0].work(deadline, must_pause)
                for helper in helpers:
                    helper.result()
            except Exception as error:
                failure = error
                wait(helpers)
            ballot = [sum(worker.rows_left for worker in workers), failure is not None, *journal.wishes()]
            rows_left, failures, save, stop = group.sum(np.array(ballot, np.int64)).tolist()
            if failures:
                group.raise_on_all(failure)
            yield Vote(rows_left, bool(save), bool(stop))
    for phase in group.clock.seconds:
        group.clock.add(phase, sum(worker.clock.seconds[phase] for worker in workers) / len(workers))
