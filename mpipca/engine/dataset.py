"""A source, its preparation and the ranks that share it. Solvers see the data only through this."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, Array, DType, Span, State, spans
from mpipca.engine import partition, sweep
from mpipca.engine.journal import Journal
from mpipca.engine.plan import Job, Plan
from mpipca.engine.reader import Reader, Rows
from mpipca.engine.summaries import Moments, Summary
from mpipca.errors import InputError, warn
from mpipca.kernels.blocks import Block, Frame, make_block
from mpipca.kernels.products import Scratch
from mpipca.models.preparation import Preparation, first_non_finite
from mpipca.parallel.group import Group
from mpipca.parallel.resources import blas_threads
from mpipca.progress import Progress
from mpipca.sources.base import Source
from mpipca.sources.memory import MemorySource
from mpipca.storage.rows import RowWriter

_WORTH_PRIMING = 2**21  # values on a rank; priming BLAS takes a few milliseconds

T = TypeVar("T")
S = TypeVar("S", bound=Summary)


class Dataset:
    """Every public method is collective."""

    def __init__(
        self,
        group: Group,
        source: Source,
        preparation: Preparation,
        job: Job,
        *,
        fitting: bool = True,
        own_rows: Span | None = None,
        weights: Array | None = None,
        journal: Journal | None = None,
        progress: str = "none",
        seed: int = 0,
    ) -> None:
        """`own_rows` pins rows that are in this rank's memory, and `weights` belong to them."""
        self.group, self.source, self.job, self.seed = group, source, job, seed
        self.journal = journal or Journal(group)
        self.n_samples = source.n_rows  # less the dropped rows, once those are counted
        self.gaps = self.dropped = 0  # missing values and dropped rows in this rank's last pass
        self.flops = 0.0  # of all ranks' passes
        self.share = (
            [own_rows] if own_rows else partition.deal(source, [(0, source.n_rows)], group.rank, group.size)
        )
        self._fitting, self._weights = fitting, weights
        self.progress = Progress(progress if group.is_root else "none")
        self._scratch = [Scratch() for _ in range(job.threads)]
        self.prepare(preparation)

    @classmethod
    def holding(cls, group: Group, rows: Array, weights: Array, like: Job, seed: int) -> "Dataset":
        """A solver's own weighted rows, such as a sample, which stay on the ranks that have them."""
        source, first = MemorySource(rows), group.rows_before(len(rows))
        n, d = int(group.sum(np.array([len(rows)]))[0]), rows.shape[1]
        source.place(first, n)
        job = Job(n, d, group.size, like.threads, like.memory, d * rows.itemsize, rows.dtype)
        data = cls(
            group,
            source,
            Preparation(d, (d,)),
            job,
            own_rows=(first, first + len(rows)),
            weights=weights,
            seed=seed,
        )
        data.frame, data.is_checked = Frame(np.zeros(d), rows.dtype), True
        return data

    def prepare(self, preparation: Preparation) -> None:
        self.preparation, self.is_checked = preparation, False
        self.job = replace(self.job, n_features=preparation.n_kept)
        self.frame = Frame(np.zeros(preparation.n_kept))
        self.plan = self.job.scan()
        self._reader = Reader(self.source, preparation, self._fitting, 0)

    def follow(self, plan: Plan) -> None:
        self.plan = plan
        self._reader = Reader(self.source, self.preparation, self._fitting, plan.cache)
        if plan.window_rows < self.source.chunk_rows:
            warn(
                f"A chunk of {self.source.name} spans {self.source.chunk_rows:,} rows, more than memory "
                "holds, so each is decoded several times. Raise --memory, or run mpipca convert once."
            )

    def reduce(self, summary: S) -> S:
        """One pass over all rows."""
        label, done, partial = self.journal.begin_pass(f"{type(summary).__name__} in {self.frame.dtype}")
        if partial is not None:
            summary.merge(partial)
        share = self.share
        if done:
            pending = partition.complement(done, self.source.n_rows)
            share = partition.deal(self.source, pending, self.group.rank, self.group.size)
        shares = self._thread_shares(share)
        summaries = [summary, *(summary.sibling() for _ in shares[1:])]

        def absorbing(own: Summary) -> sweep.Consumer:
            return lambda _, rows, worker: (
                own.absorb(self._block(rows, worker)) if len(rows.numbers) else None
            )

        def combine() -> None:
            with self.group.together():
                for sibling in summaries[1:]:
                    summary.merge(sibling.state)
                    sibling.clear()
            summary.combine(self.group)

        workers = self._workers(shares, summary.block_rows, [absorbing(own) for own in summaries])
        with closing(self._sweep(workers, done, lambda: False)) as votes:
            for vote in votes:
                if vote.save or vote.stop or not vote.rows_left:
                    combine()
                if (vote.save or vote.stop) and done != [(0, self.source.n_rows)]:
                    mine = partition.merged([span for worker in workers for span in worker.done])
                    finished = self.group.fold(mine, lambda low, high: partition.merged(low + high))
                    self.journal.save(vote.stop, label, partition.merged(done + finished), summary.state)
                    if vote.rows_left and not self.group.is_root:
                        summary.clear()
        return summary

    def map(self, function: Callable[[Block], State], writer: RowWriter, block_rows: int) -> None:
        """One pass that writes each block's results as the same rows of an output."""

        def write(span: Span, rows: Rows, worker: sweep.Worker) -> None:
            results = function(self._block(rows, worker)) if len(rows.numbers) else {}
            if len(rows.numbers) < span[1] - span[0]:
                for name, column in writer.columns.items():
                    full = np.full(
                        (span[1] - span[0], int(np.prod(column.shape))), column.blank, column.dtype
                    )
                    if name in results:
                        full[np.subtract(rows.numbers, span[0])] = results[name].reshape(
                            len(rows.numbers), -1
                        )
                    results[name] = full
            with worker.clock.phase("write"):
                writer.write(span[0], results)

        shares = self._thread_shares(self.share)
        workers = self._workers(shares, block_rows, [write] * len(shares))
        with closing(self._sweep(workers, [], lambda: writer.is_full)) as votes:
            for _ in votes:
                writer.drain()

    def gather(self, rows: Array) -> Block | None:
        """This rank's part of some rows (in rising order), in memory; None if it has none of them."""
        with self.group.together(), self.group.clock.phase("read"):
            windows = partition.windows(self.source, self.share, self.plan.window_rows)
            found = self._reader.pick(rows, windows, self.job.row_bytes)
        if not self.is_checked:
            is_bad = found is not None and first_non_finite(found.values) is not None
            if self.group.max(np.array([int(is_bad)]))[0]:
                self.reduce(Moments(self.job))  # stops at the first bad value, which the sample may not hold
                raise InputError(f"{self.source.name} changed while the job was reading it. Run again.")
        if found is None or not len(found.numbers):
            return None
        return make_block(found.values, found.numbers, self.frame, None, self._weights_of(found))

    def gather_in_parts(self, rows: Array, most: int) -> Iterator[Block]:
        """Like `gather`, in blocks of bounded size. What the caller does with them must not fail."""
        edges = np.searchsorted(rows, self.share[0]) if self.share else (0, 0)
        mine = rows[edges[0] : edges[1]]
        for part in spans(0, int(self.group.max(np.array([len(mine)]))[0]), most):
            if (block := self.gather(mine[part])) is not None:
                block.scratch = self._scratch[0]
                yield block

    def take(self, rows: Array, dtype: DType = DOUBLE) -> tuple[Array, Array]:
        """A sample, dense and in the frame, on every rank; and which of the rows were not dropped."""
        sample, present = np.zeros((len(rows), self.job.n_features), dtype), np.zeros(len(rows), np.int64)
        for block in self.gather_in_parts(rows, max(16, 2**20 // self.job.n_features)):
            places = np.searchsorted(rows, block.rows)
            sample[places] = block.dense() if dtype == self.frame.dtype else block.exact(slice(None))
            present[places] = 1
        kept = self.group.sum(present) > 0
        self.group.sum(sample)
        return sample if kept.all() else sample[kept], kept

    def sample_rows(self, size: int, purpose: str, run: int = 1) -> Array:
        """About `size` rows, the first among them, in runs spread over the input or a few of its chunks."""
        n, chunk = self.source.n_rows, self.source.chunk_rows
        if size >= n:
            return np.arange(n)
        runs = -(-size // run)
        if runs * chunk > n / 16 and chunk > run:
            runs = max(-(-size // chunk), n // (16 * chunk))
            run = -(-size // runs)
        starts = run * rng.spread(self.seed, purpose, n // run, runs)
        starts[0] = 0
        return (starts[:, None] + np.arange(run)).reshape(-1)

    def on_root(self, function: Callable[..., T], *arguments: Any) -> T:
        """The small dense algebra: rank 0 does it, and all get the result."""
        with self.group.clock.phase("solve"), blas_threads(self.job.threads), np.errstate(all="ignore"):
            return self.group.on_root(function, *arguments)

    def _thread_shares(self, share: list[Span]) -> list[list[Span]]:
        windows = partition.windows(self.source, share, self.plan.window_rows)
        count = max(1, min(self.plan.workers, len(windows)))
        return [windows[len(windows) * i // count : len(windows) * (i + 1) // count] for i in range(count)]

    def _workers(
        self, shares: list[list[Span]], block_rows: int, consumers: list[sweep.Consumer]
    ) -> list[sweep.Worker]:
        return [
            sweep.Worker(self._reader, windows, self.job.block_rows or block_rows, consume, scratch)
            for windows, consume, scratch in zip(shares, consumers, self._scratch, strict=False)
        ]

    def _sweep(
        self, workers: list[sweep.Worker], done: list[Span], must_pause: Callable[[], bool]
    ) -> Generator[sweep.Vote, None, None]:
        journal, n = self.journal, self.source.n_rows
        self.progress.start(f"pass {journal.passes + 1}", n, sum(b - a for a, b in done), self.job.row_bytes)
        seconds = min(sweep.ROUND_SECONDS, journal.interval)
        try:
            for vote in sweep.rounds(
                self.group, workers, self.job.threads, seconds, journal.wishes, must_pause
            ):
                if vote.save or vote.stop or not vote.rows_left:
                    self._require_unchanged()
                self.progress.update(n - vote.rows_left)
                yield vote
        finally:
            self.progress.finish()
        self.is_checked, self.gaps = True, sum(worker.gaps for worker in workers)
        self.dropped = sum(worker.dropped for worker in workers)
        self.flops += self.plan.flops
        journal.passes += 1

    def _require_unchanged(self) -> None:
        with self.group.together():
            for stamp in self.source.stamps[self.group.rank :: self.group.size]:
                stamp.check()

    def _block(self, rows: Rows, worker: sweep.Worker) -> Block:
        if self.job.slab_rows * self.job.n_features >= _WORTH_PRIMING:
            worker.scratch.prime_blas(self.frame.dtype)
        block = make_block(rows.values, rows.numbers, self.frame, worker.scratch, self._weights_of(rows))
        if not self.is_checked and rows.values.dtype.kind == "f" and not np.isfinite(block.column_sums).all():
            self._reader.require_finite(rows)
        return block

    def _weights_of(self, rows: Rows) -> Array | None:
        return None if self._weights is None else self._weights[np.asarray(rows.numbers) - self.share[0][0]]
