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
        for start, stop in windows:
            with self.clock.phase("read"):
                rows = reader.window((start, stop))
            self.gaps += rows.gaps
            self.dropped += stop - start - len(rows.numbers)
            self.done.append((start, start))
            for part in spans(start, stop, block_rows):
                began, writing = perf_counter(), self.clock.seconds["write"]
                consume((part.start, part.stop), rows.between(part.start, part.stop), self)
                self.clock.seconds["compute"] += (
                    perf_counter() - began - (self.clock.seconds["write"] - writing)
                )
                self.done[-1] = start, part.stop
                self.rows_left -= part.stop - part.start
                if part.stop == stop:
                    del rows  # or the next window would be read beside this one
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
                group.share(failure)
            yield Vote(rows_left, bool(save), bool(stop))
    for phase in group.clock.seconds:
        group.clock.seconds[phase] += sum(worker.clock.seconds[phase] for worker in workers) / len(workers)
