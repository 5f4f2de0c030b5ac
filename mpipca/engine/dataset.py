"""The data as solvers see it: a frozen view, and the only driver of passes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, Array, Matrix, RowPicker, Span, State
from mpipca.engine.checkpoints.journal import Journal
from mpipca.engine.memory.ledger import Ledger
from mpipca.engine.plan import Cost, Plan, Workload
from mpipca.engine.precision import EXACT, Precision, choose
from mpipca.engine.runtime import Runtime
from mpipca.engine.streaming import partition
from mpipca.engine.streaming.passes import Passes, Writer
from mpipca.engine.streaming.reader import Reader
from mpipca.engine.summaries import Gathered, Summary
from mpipca.errors import warn
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.centering import Centering
from mpipca.kernels.values.genotypes import PER_BYTE
from mpipca.options import RunOptions
from mpipca.parallel.resources import blas_threads
from mpipca.preparation.pipeline import Preparation
from mpipca.sources.base import Source

_INDEX_BYTES = 4  # of a sparse value's column
_SAMPLED_CHUNKS = 16  # a sample decodes at most about one chunk in this many
_GENOTYPE_RUNS = 16  # of a sample. Preparing one takes as long as multiplying hundreds of rows

T = TypeVar("T")
S = TypeVar("S", bound=Summary)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A source's rows after a preparation and a centring. It is frozen: its methods give new views.

    Every method that reads or computes is collective, and gives all ranks the same result.
    """

    _runtime: Runtime
    _reader: Reader
    _ledger: Ledger
    centering: Centering
    precision: Precision = EXACT
    _plan: Plan | None = None
    _block_rows: int | None = None  # if the user set them
    _folding: Matrix | None = None  # see `derived.folded`

    @classmethod
    def of(
        cls,
        runtime: Runtime,
        source: Source,
        preparation: Preparation | None = None,
        block_rows: int | None = None,
    ) -> "Dataset":
        """The dataset of a source's rows, uncentred and in float64."""
        reader = Reader(source, preparation or Preparation.none_for(source))
        centering = Centering.none(reader.preparation.n_kept)
        return cls(runtime, reader, runtime.ledger, centering, _block_rows=block_rows)

    @property
    def source(self) -> Source:
        return self._reader.source

    @property
    def preparation(self) -> Preparation:
        return self._reader.preparation

    @property
    def n_samples(self) -> int:
        """The number of rows that are not dropped for their gaps."""
        return self.source.n_rows - self.preparation.gaps.dropped_rows

    @property
    def options(self) -> RunOptions:
        return self._runtime.options

    @property
    def journal(self) -> Journal:
        return self._runtime.journal

    @cached_property
    def workload(self) -> Workload:
        """The shape of these rows and the job's resources, from which plans are made."""
        source = self.source
        layout = self.source.layout
        preparation = self.preparation
        value_bytes = preparation.dtype(source.dtype).itemsize + _INDEX_BYTES * (layout.density is not None)
        stays_coded = layout.genotype_rows and not preparation.decodes
        workload = Workload(
            n_rows=source.n_rows,
            n_features=preparation.n_kept,
            ranks=self._runtime.group.size,
            threads=self._runtime.resources.threads,
            ledger=self._ledger,
            row_bytes=max(1, source.values_per_row * (1 / PER_BYTE if stays_coded else value_bytes)),
            dtype=self.precision.products,
            density=layout.density,
            chunk_rows=layout.chunk_rows,
            needs_decoding=not layout.is_cheap or preparation.changes_rows,
            page_cache=self._runtime.resources.page_cache,
            block_rows=self._block_rows,
            feature_bytes=DOUBLE.itemsize * sum(step.numbers_per_feature for step in preparation.steps),
            reads=layout.reads,
            genotype_rows=layout.genotype_rows if stays_coded and not source.is_weighted else 0,
        )
        return workload if self._folding is None else workload.folded(self._folding.shape[1])

    @cached_property
    def plan(self) -> Plan:
        """The plan that its passes follow: that of a light pass, unless it was `planned`."""
        return self._plan or self.workload.scan()

    # Other views

    def with_preparation(self, preparation: Preparation, source: Source | None = None) -> "Dataset":
        """The view of the uncentred rows after another preparation, and perhaps from another source."""
        reader = Reader(source or self.source, preparation, self.precision.rounds_values)
        centering = Centering.none(preparation.n_kept, self.precision.products)
        return replace(self, _reader=reader, centering=centering, _plan=None)

    def centred(self, shift: Array, factor: Array | None = None) -> "Dataset":
        """The view whose blocks show (row - shift) · factor, for two arrays (d)."""
        centering = Centering(shift, self.precision.products, factor, self.precision.rounds_values)
        return replace(self, centering=centering)

    def in_precision(self, precision: Precision) -> "Dataset":
        """The view in another precision. It shares this view's cached rows, if they are the same in both."""
        reader = self._reader
        source = self.source.in_precision(precision.products)
        if (source, precision.rounds_values) != (reader.source, reader.rounds):
            reader = Reader(source, self.preparation, precision.rounds_values)
        centering = replace(self.centering, dtype=precision.products, may_defer=precision.rounds_values)
        return replace(self, _reader=reader, precision=precision, centering=centering)

    def in_first_precision(self, is_checked: bool = False) -> "Dataset":
        """The view in the precision that its type and size allow, before any value is seen."""
        first = choose(self.options.precision, self.source, self.preparation, is_checked=is_checked)
        return self.in_precision(first)

    def reserving(self, purpose: str, size: int) -> "Dataset":
        """The view whose plans leave so many bytes for something else."""
        return replace(self, _ledger=self._ledger.reserving(purpose, size))

    def planned(self, cost: Cost, later: Callable[[int], int] | None = None) -> "Dataset":
        """The view whose passes follow the plan that `cost` gives for its workload.

        A plan that does not fit is refused, as in `Workload.checked_plan`.
        """
        plan = self.workload.checked_plan(cost, later)
        source = self.source
        cache = self._runtime.cache
        if plan.caveat:
            warn(plan.caveat)
        if plan.window_rows < source.layout.chunk_rows and not source.layout.is_cheap:
            warn(
                f"A chunk of {source.name} spans {source.layout.chunk_rows:,} rows, more than memory "
                "holds, so each is decoded several times. Raise --memory, or run mpipca convert once."
            )
        cache.clear("prepared rows")  # the new plan may have other windows
        cache.resize(self._ledger.total - plan.memory)
        return replace(self, _reader=replace(self._reader, cache=cache if plan.cache else None), _plan=plan)

    # Passes

    def reduce(self, summary: S, rows: Array | RowPicker | None = None) -> S:
        """Let a summary absorb the rows in one pass, combine it over the ranks, and return it.

        `rows` limits the pass to some: their rising numbers, or a function that gives those within a range.
        """
        if rows is None:
            self._passes.reduce(summary)
        elif callable(rows):
            self._passes.reduce_picked(summary, rows)
        else:
            rarity = max(1, round(self.source.n_rows / max(1, len(rows))))
            self._passes.reduce_picked(summary, lambda *ends: rows[slice(*rows.searchsorted(ends))], rarity)
        return summary

    def map(self, function: Callable[[Block], State], writer: Writer, block_rows: int) -> None:
        """One pass that writes each block's results as the same rows of an output."""
        self._passes.map(function, writer, block_rows)

    def take(self, rows: Array, precision: Precision = EXACT) -> Array:
        """The rows with these rising numbers as a centred array (m, d), without any that a step drops."""
        shape = (self.workload.n_features,)
        gathered = Gathered(rows, lambda block: {"values": block.dense()}, precision.products, values=shape)
        state = self.in_precision(precision).reduce(gathered, rows).state
        return state["values"] if state["is_present"].all() else state["values"][state["is_present"] > 0]

    def sample_rows(self, size: int, purpose: str, run: int = 1) -> Array:
        """The rising numbers of about `size` rows, the first row among them.

        They come in runs of `run` rows all over the input, or in longer runs from a few of its chunks.
        """
        n, chunk = self.source.n_rows, self.source.layout.chunk_rows
        if size >= n:
            return np.arange(n)
        if self.source.layout.genotype_rows:
            run = max(run, size // _GENOTYPE_RUNS)
        runs = -(-size // run)
        if runs * chunk > n / _SAMPLED_CHUNKS and chunk > run:
            runs = max(-(-size // chunk), n // (_SAMPLED_CHUNKS * chunk))
            run = -(-size // runs)
        starts = run * rng.stratified(self.options.seed, purpose, n // run, runs)
        starts[0] = 0
        return (starts[:, None] + np.arange(run)).reshape(-1)

    # Work without a pass

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on rank 0, and give all ranks its result.

        This is for the small dense algebra, and for any decision that rounding could tip.
        """
        group, threads = self._runtime.group, self._runtime.resources.solving_threads
        with group.clock.phase("solve"), blas_threads(threads), np.errstate(all="ignore"):
            return group.on_root(function, *arguments)

    def agreed(self, value: T) -> T:
        """Rank 0's version of a value that all ranks computed, for a decision that rounding could tip."""
        return self._runtime.group.broadcast(value)

    @cached_property
    def _slab(self) -> Span:
        group, source = self._runtime.group, self.source
        dealt = partition.deal(source, [(0, source.n_rows)], group.rank, group.size)
        return source.layout.own_rows or next(iter(dealt), (0, 0))

    @cached_property
    def _passes(self) -> Passes:
        view = self._reader, self.centering, self.workload
        return Passes(self._runtime, *view, self.plan, [self._slab], self._folding)
