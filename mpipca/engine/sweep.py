"""The one loop over blocks.

Ranks work for a moment, then vote in one small collective on errors, signals and checkpoints.
Threads rest during a vote, so what they have absorbed always matches the rows they have finished.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from mpipca.arrays import Span, spans
from mpipca.clock import Clock
from mpipca.engine.reader import Reader, Rows
from mpipca.kernels.products import Scratch
from mpipca.parallel.group import Group
from mpipca.parallel.resources import blas_threads

ROUND_SECONDS = 0.5

Consumer = Callable[[Span, Rows, "Worker"], None]


class Worker:
    """One thread's windows, buffers and clock."""

    def __init__(
        self, reader: Reader, windows: list[Span], block_rows: int, consume: Consumer, scratch: Scratch
    ) -> None:
        self.scratch, self.clock = scratch, Clock()
        self.done: list[Span] = []
        self.rows_left = sum(stop - start for start, stop in windows)
        self.gaps = self.dropped = 0
        self._steps = self._run(reader, windows, block_rows, consume)

    def work(self, deadline: float, must_pause: Callable[[], bool]) -> None:
        with np.errstate(all="ignore"):  # what is not finite is found and named afterwards
            for _ in self._steps:
                if perf_counter() >= deadline or must_pause():
                    return

    def _run(self, reader: Reader, windows: list[Span], block_rows: int, consume: Consumer) -> Iterator[None]:
        seconds = self.clock.seconds
        for first, last in windows:
            self.done.append((first, first))
            rows = None
            for part in spans(first, last, block_rows):
                span, began = (part.start, part.stop), perf_counter()
                if rows is None or reader.reads_blocks:
                    start, stop = span if reader.reads_blocks else (first, last)
                    rows = None  # so that its memory is used again
                    rows = reader.window((start, stop))
                    self.gaps += rows.gaps
                    self.dropped += stop - start - len(rows.numbers)
                read, writing = perf_counter(), seconds["write"]
                consume(span, rows.between(*span), self)
                seconds["read"] += read - began
                seconds["compute"] += perf_counter() - read - (seconds["write"] - writing)
                self.done[-1] = first, part.stop
                self.rows_left -= part.stop - part.start
                yield


@dataclass(frozen=True)
class Vote:
    rows_left: int
    save: bool
    stop: bool


def rounds(
    group: Group,
    workers: list[Worker],
    threads: int,
    seconds: float,
    wishes: Callable[[], tuple[bool, bool]],
    must_pause: Callable[[], bool],
) -> Iterator[Vote]:
    """Collective: run the workers to their end, and yield after each vote."""
    with ThreadPoolExecutor(len(workers)) as pool, blas_threads(1 if len(workers) > 1 else threads):
        rows_left = 1
        while rows_left:
            deadline, failure = perf_counter() + seconds, None
            helpers = [pool.submit(worker.work, deadline, must_pause) for worker in workers[1:]]
            try:
                workers[0].work(deadline, must_pause)
                for helper in helpers:
                    helper.result()
            except Exception as error:
                failure = error
            ballot = [sum(worker.rows_left for worker in workers), failure is not None, *wishes()]
            rows_left, failures, save, stop = group.sum(np.array(ballot, np.int64)).tolist()
            if failures:
                group.raise_on_all(failure)
            yield Vote(rows_left, bool(save), bool(stop))
    for phase in group.clock.seconds:
        group.clock.seconds[phase] += sum(worker.clock.seconds[phase] for worker in workers) / len(workers)
