"""The data as solvers see it: a frozen view, and the only driver of passes and iterations."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, SINGLE, Array, Choice, DType, Span, State
from mpipca.engine import partition, precision
from mpipca.engine.passes import Passes, Writer
from mpipca.engine.plan import Plan, Workload, spill_room
from mpipca.engine.reader import Prefetched, Reader
from mpipca.engine.runtime import Runtime
from mpipca.engine.spill import Spill, SpilledRows
from mpipca.engine.summaries import Collected, Gathered, Summary, Summed
from mpipca.engine.sweep import ROUND_SECONDS
from mpipca.errors import warn
from mpipca.kernels.blocks import Block, Centering
from mpipca.parallel.group import Group
from mpipca.parallel.resources import blas_threads
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.sources.base import Source
from mpipca.sources.memory import MemorySource

_INDEX_BYTES = 4  # of a sparse value's column
_SAMPLED_CHUNKS = 16  # a sample decodes at most about one chunk in this many


class Iteration(ABC):
    """The state of an iterative solver.

    When `Dataset.once` returns it, attributes with an underscore stay behind: they can be large,
    and may then be used only inside `once` and `stored`.
    """

    is_done = False
    stores_its_end: ClassVar[bool] = False  # worth doing if further passes follow

    @abstractmethod
    def stored(self) -> State:
        """What a checkpoint needs to go on from here."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


T = TypeVar("T")
S = TypeVar("S", bound=Summary)
Iterating = TypeVar("Iterating", bound=Iteration)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every method that reads or computes is collective, and gives all ranks the same result."""

    _runtime: Runtime
    _reader: Reader
    centering: Centering
    _plan: Plan | None = None
    _block_rows: int | None = None
    dropped_rows: int = 0
    allows_gaps: bool = False
    taken: int = 0  # bytes that the source itself holds

    @classmethod
    def of(
        cls, runtime: Runtime, source: Source, preparation: Preparation, block_rows: int | None = None
    ) -> "Dataset":
        """Uncentred, and in the lowest precision that the values allow."""
        values = source.n_rows * source.features.count * (1 if source.density is None else source.density)
        dtype = precision.allowed(preparation.dtype(source.dtype), values, runtime.options.precision)
        return cls(
            runtime, Reader(source, preparation), Centering.none(preparation.n_kept, dtype), None, block_rows
        )

    @property
    def source(self) -> Source:
        return self._reader.source

    @property
    def preparation(self) -> Preparation:
        return self._reader.preparation

    @property
    def rounds_values(self) -> bool:
        return self._reader.rounds

    @property
    def n_samples(self) -> int:
        return self.source.n_rows - self.dropped_rows

    @property
    def seed(self) -> int:
        return self._runtime.options.seed

    @property
    def step_seconds(self) -> float:
        """How long a step of an iteration without passes may last, so that a signal is heard in time."""
        return min(ROUND_SECONDS, self._runtime.journal.interval)

    @cached_property
    def workload(self) -> Workload:
        source, preparation, resources = self.source, self.preparation, self._runtime.resources
        value_bytes: float = preparation.dtype(source.dtype).itemsize
        if source.density is not None:
            value_bytes = source.density * (value_bytes + _INDEX_BYTES)
        return Workload(
            n_rows=source.n_rows,
            n_features=preparation.n_kept,
            ranks=self._runtime.group.size,
            threads=resources.threads,
            memory=resources.memory,
            row_bytes=max(1, source.features.count * value_bytes),
            dtype=self.centering.dtype,
            density=source.density,
            chunk_rows=source.chunk_rows,
            needs_decoding=not source.is_cheap or preparation.changes_rows,
            page_cache=resources.page_cache,
            block_rows=self._block_rows,
            taken=self.taken,
        )

    @cached_property
    def plan(self) -> Plan:
        return self._plan or self.workload.scan()

    @cached_property
    def _slab(self) -> Span:
        group, source = self._runtime.group, self.source
        dealt = partition.deal(source, [(0, source.n_rows)], group.rank, group.size)
        return source.own_rows or next(iter(dealt), (0, 0))

    def prepared(self, preparation: Preparation, allows_gaps: bool = False) -> "Dataset":
        centering = Centering.none(preparation.n_kept, self.centering.dtype)
        reader = Reader(self.source, preparation, self.rounds_values)
        return replace(self, _reader=reader, centering=centering, _plan=None, allows_gaps=allows_gaps)

    def reading(self, source: Source) -> "Dataset":
        """With another view of the same features."""
        return replace(self, _reader=Reader(source, self.preparation, self.rounds_values), _plan=None)

    def centred(self, centering: Centering) -> "Dataset":
        return replace(self, centering=centering, _reader=self._reader.in_precision(centering.dtype))

    def coarse(self) -> "Dataset":
        """With float32 products for packed values and log counts too. The caller must bound the error."""
        source, preparation = self.source, self.preparation
        # Of a few chosen genes, the cache is small and the scatter matrix no faster in float32.
        are_most = 2 * preparation.features.count > source.features.count
        are_log_counts = preparation.log.log1p and np.can_cast(source.dtype, SINGLE) and are_most
        values = source.n_rows * source.features.count * (source.density or 1)
        is_implicit = preparation.regress.is_on and source.density is not None
        if is_implicit or not (source.is_packed or are_log_counts):
            return self
        dtype = precision.allowed(SINGLE, values, self._runtime.options.precision)
        # Dense rows are rounded after their shift. Sparse ones are rounded at once, for the cache's sake.
        reader = Reader(source, preparation, rounds=dtype == SINGLE and source.density is not None)
        return replace(self, centering=replace(self.centering, dtype=dtype), _reader=reader)

    def rounded(self) -> "Dataset":
        """With values that are centred already, and so may be kept in the products' type."""
        return replace(self, _reader=Reader(self.source, self.preparation, self.centering.dtype == SINGLE))

    def as_shift(self, point: Array) -> Array:
        """The point in the values' own precision, so that a constant column can become exactly zero."""
        is_single = self.rounds_values or np.can_cast(self.preparation.dtype(self.source.dtype), SINGLE)
        return point.astype(self.centering.dtype).astype(DOUBLE) if is_single else point

    def in_precision(self, dtype: DType) -> "Dataset":
        return self.centred(replace(self.centering, dtype=dtype))

    def planned(self, cost: Callable[[Workload], Plan]) -> "Dataset":
        """Refuses a plan that does not fit in memory."""
        plan, source = self.workload.fitted(cost), self.source
        if plan.caveat:
            warn(plan.caveat)
        if plan.window_rows < source.chunk_rows and not source.is_cheap:
            warn(
                f"A chunk of {source.name} spans {source.chunk_rows:,} rows, more than memory "
                "holds, so each is decoded several times. Raise --memory, or run mpipca convert once."
            )
        self._reader.reserve(plan.cache)
        return replace(self, _plan=plan)

    def reduce(self, summary: S, rows: Array | Choice | None = None) -> S:
        """One pass over all rows, or over some: their rising numbers, or a function that gives those."""
        if rows is None:
            self._passes.reduce(summary)
        elif callable(rows):
            self._passes.reduce_chosen(summary, rows)
        else:
            self._passes.reduce_chosen(summary, lambda *ends: rows[slice(*rows.searchsorted(ends))])
        return summary

    def map(self, function: Callable[[Block], State], writer: Writer, block_rows: int) -> None:
        """One pass that writes each block's results as the same rows of an output."""
        self._passes.map(function, writer, block_rows)

    def take(self, rows: Array, dtype: DType = DOUBLE) -> Array:
        """Some rows, dense and centred, without those that were dropped."""
        state = self.in_precision(dtype).reduce(Gathered(self.workload, rows, dtype), rows).state
        return state["values"] if state["is_present"].all() else state["values"][state["is_present"] > 0]

    def sample_rows(self, size: int, purpose: str, run: int = 1) -> Array:
        """About `size` rows, the first among them, in runs all over the input or in a few of its chunks."""
        n, chunk = self.source.n_rows, self.source.chunk_rows
        if size >= n:
            return np.arange(n)
        runs = -(-size // run)
        if runs * chunk > n / _SAMPLED_CHUNKS and chunk > run:
            runs = max(-(-size // chunk), n // (_SAMPLED_CHUNKS * chunk))
            run = -(-size // runs)
        starts = run * rng.stratified(self.seed, purpose, n // run, runs)
        starts[0] = 0
        return (starts[:, None] + np.arange(run)).reshape(-1)

    def prefetched(self, rows: Choice) -> "Dataset":
        """A view of these rows alone, for many small reductions."""
        collected = Collected(self.workload, lambda block: Rows(block.values, block.rows))
        parts = self.reduce(collected, rows).parts
        return replace(self, _reader=Prefetched(self._reader, Rows.joined(parts) if parts else None))

    def show_progress(self, number: int, count: int) -> None:
        """For a pass that is made of `count` small reductions."""
        runtime, n = self._runtime, self.source.n_rows
        if not number or not runtime.progress.is_started:
            label = f"pass {runtime.journal.passes + 1}"
            runtime.progress.start(label, n, number * n // count, self.workload.row_bytes)
        runtime.progress.update((number + 1) * n // count)
        if number + 1 == count:
            runtime.progress.finish()
            runtime.journal.passes += 1

    def shared_out(self, count: int, width: int, function: Callable[[slice], Array]) -> Array:
        """A table of `count` rows that needs no pass, but is too much work for `once`."""
        group, table = self._runtime.group, np.zeros((count, width))
        own = slice(count * group.rank // group.size, count * (group.rank + 1) // group.size)
        with group.together(), group.clock.phase("compute"), blas_threads(self.workload.threads):
            table[own] = function(own)
        return group.sum(table)

    def spilled(
        self, width: int, function: Callable[[Block], tuple[Array, State]], **sums: int
    ) -> tuple["Dataset", State]:
        """One pass to a dataset of new float64 rows, in bounded memory; and sums taken on the way."""
        runtime, (first, last) = self._runtime, self._slab
        with runtime.group.together():
            spill = Spill(runtime, (last - first, width), DOUBLE, spill_room(self.workload))

        def keep(block: Block) -> State:
            rows, terms = function(block)
            spill.put(int(block.rows[0]) - first, rows)
            return terms

        summary = Summed(self.workload, keep, **sums)
        summary.is_resumable, summary.block_rows = False, self.plan.window_rows
        state = self.reduce(summary).state
        results = self.beside(SpilledRows(spill, self._slab, self.source.n_rows))
        return replace(
            results, _runtime=runtime.aside(runtime.group), _block_rows=None, allows_gaps=True
        ), state

    def private(self, values: Array, weights: Array) -> "Dataset":
        """A small dataset for use inside `once`."""
        return self._holding(Group(), values, weights)

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """The small dense algebra, and any decision that rounding could tip: it is done in one place."""
        group, threads = self._runtime.group, self._runtime.resources.solving_threads
        with group.clock.phase("solve"), blas_threads(threads), np.errstate(all="ignore"):
            return group.on_root(function, *arguments)

    def agreed(self, value: T) -> T:
        """One version of a value that was computed outside `once`, for a decision that rounding could tip."""
        return self._runtime.group.broadcast(value)

    def beside(self, source: Source) -> "Dataset":
        """Other values in the same job, as they are."""
        reader = Reader(source, Preparation.none_for(source))
        return Dataset(self._runtime, reader, Centering.none(source.features.count), None, self._block_rows)

    def with_runtime(self, function: Callable[..., T], *arguments: Any) -> T:
        """For the engine's own modules, which build views."""
        return function(self._runtime, self, *arguments)

    def all_weights(self) -> Array:
        weights, (start, stop) = np.zeros(self.source.n_rows), self._slab
        weights[start:stop] = self.source.weights_of(range(start, stop))
        return self._runtime.group.sum(weights)

    def iterate(
        self, name: str, start: Callable[[State | None], Iterating], step: Callable[[Iterating], Iterating]
    ) -> Iterating:
        """Step until done, with a checkpoint after any step. `start` gets what the last one stored."""
        journal, saved = self._runtime.journal, self.recall(name)
        current, is_new = start(saved), saved is None
        del saved
        while True:
            is_done = self._runtime.group.roots(current.is_done)
            if is_new and (current.stores_its_end or not is_done):
                journal.record(name, current.stored)
            if is_done:
                return current
            current, is_new = step(current), True

    def remember(self, name: str, compute: Callable[[], State]) -> State:
        """A result that a resumed job need not compute again."""
        state = self.recall(name)
        if state is None:
            state = compute()
            self._runtime.journal.record(name, state.copy)
        return state

    def recall(self, name: str) -> State | None:
        return self._runtime.journal.recall(name)

    def keep(self, name: str, state: State) -> None:
        """Add a state to the next checkpoint, without saving one now."""
        self._runtime.journal.keep(name, state.copy)

    def forget(self, prefix: str) -> None:
        self._runtime.journal.forget(prefix)

    @cached_property
    def _passes(self) -> Passes:
        slab = [self._slab]
        return Passes(
            self._runtime, self._reader, self.centering, self.workload, self.plan, slab, self.allows_gaps
        )

    def _holding(self, group: Group, values: Array, weights: Array) -> "Dataset":
        source = MemorySource(values).weighted(weights).joined(group)
        reader = Reader(source, Preparation.none_for(source))
        reader.is_checked = True
        return Dataset(self._runtime.aside(group), reader, Centering.none(values.shape[1], values.dtype))
