"""The three kinds of pass: into a summary, over chosen rows, and into an output."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from mpipca.arrays import Array, Matrix, RowPicker, Span, State, spans
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.runtime import Runtime
from mpipca.engine.streaming import partition, sweep
from mpipca.engine.streaming.reader import Blocks, Reader
from mpipca.engine.summaries import Summary
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import folded_block, make_block
from mpipca.kernels.centering import Centering
from mpipca.preparation.rows import Rows

_MOST_STRETCH = 8  # of a window; a longer one would leave threads idle


class Writer(Protocol):
    """Takes the results of a pass, block by block and from any thread."""

    @property
    def is_full(self) -> bool:
        """Whether the threads must pause until the next `drain`."""

    def write(self, span: Span, numbers: range | Array, results: State) -> None:
        """Take the results for a span of rows.

        They have a row for each of `numbers`; the others were dropped.
        """

    def drain(self) -> None:
        """Collective: pass on what has been queued. It is called after each vote."""


@dataclass(frozen=True)
class Passes:
    """The passes over one view of a dataset, on this rank's `slab`."""

    runtime: Runtime
    reader: Reader
    centering: Centering
    workload: Workload
    plan: Plan
    slab: list[Span]
    folding: Matrix | None = None

    def reduce(self, summary: Summary) -> None:
        """Collective: let a summary absorb all rows, but for those that a checkpoint holds already."""
        group, journal = self.runtime.group, self.runtime.journal
        label, done, saved = journal.begin_pass(
            summary.kind or f"{type(summary).__name__} in {self.centering.dtype}"
        )
        if saved is not None:
            summary.merge(saved)
        slab = self._slab_without(done)
        read = partial(self.reader.blocks, block_rows=self._block_rows(summary.block_rows))
        workers, join_threads = self._absorbing(summary, slab, read, self.plan.workers, self.plan.window_rows)
        for worker in workers:
            worker.may_borrow = self.reader.reads_blocks

        def save_with_summary(stop: bool) -> None:
            join_threads()
            summary.combine(group)
            own_rows = partition.merged([span for worker in workers for span in worker.done])
            finished = group.fold(own_rows, lambda low, high: partition.merged(low + high))
            journal.save(stop, label, partition.merged(done + finished), summary.state)
            if not group.is_root:  # rank 0 now holds what all have absorbed
                summary.clear()

        was_finished = done == [(0, self.reader.source.n_rows)]
        with closing(self._counted(workers, done, summary.columns)) as votes:
            for vote in votes:
                if not (vote.save or vote.stop):
                    continue
                if not summary.is_resumable:
                    journal.save(vote.stop)
                elif not was_finished:
                    save_with_summary(vote.stop)
        join_threads()
        summary.finish(group)

    def _slab_without(self, done: list[Span]) -> list[Span]:
        """This rank's rows, once those that are not yet done have been dealt anew."""
        if not done:
            return self.slab
        source, group = self.reader.source, self.runtime.group
        pending = partition.complement(done, source.n_rows)
        if source.layout.own_rows:
            return partition.clipped(pending, *source.layout.own_rows)
        return partition.deal(source, pending, group.rank, group.size)

    def reduce_picked(self, summary: Summary, picker: RowPicker, rarity: int = 1) -> None:
        """Collective: let a summary absorb the picked rows, about one in `rarity`.

        This is never saved halfway.
        """
        block_rows = self._block_rows(summary.block_rows)
        # Longer windows let rare rows fill a block. Sparse ones stay, since their rows differ in size.
        can_stretch = self.reader.reads_blocks and self.workload.density is None
        stretch = min(rarity, _MOST_STRETCH) if can_stretch else 1
        window_rows = stretch * self.plan.window_rows

        def read(window: Span) -> Blocks:
            wanted = picker(*window)
            at_once = min(block_rows, self.plan.window_rows) if stretch > 1 else len(wanted)
            for part in spans(0, len(wanted), at_once):
                yield from self.reader.picked_blocks(window, wanted[part], block_rows)

        has_room = summary.nbytes <= self.plan.worker_bytes
        threads = self.plan.workers if has_room else 1
        workers, join_threads = self._absorbing(summary, self.slab, read, threads, window_rows)
        for _ in sweep.rounds(self.runtime, workers):
            pass
        join_threads()
        summary.finish(self.runtime.group)

    def map(self, function: Callable[[Block], State], writer: Writer, block_rows: int) -> None:
        """Collective: give each block's results to a writer."""

        def write(span: Span, rows: Rows, worker: sweep.Worker) -> None:
            results = function(self._checked(self._block(rows, worker))) if len(rows) else {}
            with worker.clock.phase("write"):
                writer.write(span, rows.numbers, results)

        read = partial(self.reader.blocks, block_rows=self._block_rows(block_rows))
        parts = self._windows_by_thread(self.slab, self.plan.workers, self.plan.window_rows)
        workers = [sweep.Worker(own, read, write, self.runtime.scratch[i]) for i, own in enumerate(parts)]
        with closing(self._counted(workers, [], 0, lambda: writer.is_full)) as votes:
            for vote in votes:
                writer.drain()
                if vote.stop:
                    self.runtime.journal.save(stop=True)

    def _absorbing(
        self,
        summary: Summary,
        slab: list[Span],
        read: Callable[[Span], Blocks],
        threads: int,
        window_rows: int,
    ) -> tuple[list[sweep.Worker], Callable[[], None]]:
        """Workers with a summary each, and the collective that merges those into the given one."""
        parts = self._windows_by_thread(slab, threads, window_rows)
        summaries = [summary, *(summary.sibling() for _ in parts[1:])]

        def absorb(own: Summary, _: Span, rows: Rows, worker: sweep.Worker) -> None:
            if len(rows) and own.tolerates_nan:
                block = self._block(rows, worker)
                own.absorb(block)
                self._checked(block)
            elif len(rows):
                own.absorb(self._checked(self._block(rows, worker)))

        def join_threads() -> None:
            with self.runtime.group.together():
                for sibling in summaries[1:]:
                    if sibling is not summary:
                        summary.merge(sibling.state)
                        sibling.clear()

        absorbers = [partial(absorb, own) for own in summaries]
        scratch = self.runtime.scratch
        workers = [sweep.Worker(own, read, absorbers[i], scratch[i]) for i, own in enumerate(parts)]
        return workers, join_threads

    def _windows_by_thread(self, slab: list[Span], threads: int, window_rows: int) -> list[list[Span]]:
        with self.runtime.group.together():  # cutting sparse rows reads their pointers
            windows = self.reader.windows(slab, window_rows)
        count = max(1, min(threads, len(windows)))
        return [windows[len(windows) * i // count : len(windows) * (i + 1) // count] for i in range(count)]

    def _counted(
        self,
        workers: list[sweep.Worker],
        done: list[Span],
        columns: float,
        must_pause: Callable[[], bool] = bool,
    ) -> Generator[sweep.Vote, None, None]:
        """Run the workers through a whole pass and yield its votes.

        Its progress is shown, and its work counted.
        """
        runtime = self.runtime
        n = self.workload.n_rows
        row_bytes = self.workload.row_bytes
        rows_done = sum(stop - start for start, stop in done)
        title = f"pass {runtime.journal.passes + 1}"
        runtime.progress.start(title, n, rows_done, row_bytes, self.reader.source.row_noun)
        try:
            for vote in sweep.rounds(runtime, workers, must_pause):
                if vote.save or vote.stop or not vote.rows_left:
                    self._require_unchanged()
                runtime.progress.update(n - vote.rows_left)
                yield vote
        finally:
            runtime.progress.finish()
        self.reader.must_check = False
        runtime.journal.passes += 1
        work_done = runtime.work_done
        work_done.flops += 2 * n * self.workload.values_per_row * columns
        work_done.bytes_per_pass = int(n * row_bytes)
        work_done.gaps = sum(worker.gaps for worker in workers)
        work_done.dropped_rows = sum(worker.dropped_rows for worker in workers)

    def _require_unchanged(self) -> None:
        """Collective: refuse inputs that have changed since they were opened."""
        group = self.runtime.group
        with group.together():
            for stamp in self.reader.source.stamps[group.rank :: group.size]:
                stamp.check()

    def _block_rows(self, usual: int) -> int:
        return self.workload.block_rows or usual

    def _block(self, rows: Rows, worker: sweep.Worker) -> Block:
        weights = self.reader.source.weights_of(rows.numbers)
        block = make_block(rows.values, rows.numbers, self.centering, worker.scratch, weights)
        return block if self.folding is None else folded_block(block, self.folding)

    def _checked(self, block: Block) -> Block:
        """The block, once it is known to hold no gap or infinity. Its column sums would show one."""
        reader = self.reader
        must_check = reader.must_check and block.values.dtype.kind == "f"
        if must_check and not np.isfinite(block.column_sums).all():
            reader.preparation.require_finite(Rows(block.values, block.rows), reader.source)
        return block
