"""What solvers ask of a dataset besides passes: further views, and work that the ranks share.

These functions may use the dataset's runtime, which solvers may not. Those that read or send are collective.
"""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, Matrix, RowPicker, Span, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.spill import Spill, SpilledRows, spill_room
from mpipca.engine.streaming.reader import Prefetched
from mpipca.engine.summaries import Collected, Summed
from mpipca.kernels.blocks.base import Block
from mpipca.parallel.group import Group
from mpipca.preparation.rows import Rows
from mpipca.sources.memory import MemorySource
from mpipca.sources.views.own_rows import OwnRows
from mpipca.sources.views.rearranged import RowSubset, Weighted


def prefetched(data: Dataset, rows: RowPicker) -> Dataset:
    """A view that holds only these rows, read once, for many small reductions."""
    collected = Collected(data.workload, lambda block: Rows(block.values, block.rows))
    parts = folded(data, None).reduce(collected, rows).parts
    held = Rows.joined(parts) if parts else None
    return replace(
        data, _reader=Prefetched(data.source, data.preparation, rows=held, workers=data.plan.workers)
    )


def folded(data: Dataset, folding: Matrix | None) -> Dataset:
    """The view whose blocks show the centred rows times a sparse matrix with one value in each row."""
    return data if folding is data._folding else replace(data, _folding=folding)


def spilled(
    data: Dataset, width: int, function: Callable[[Block], tuple[Array, State]], **sums: int
) -> tuple[Dataset, State]:
    """One pass that makes a new dataset of float64 rows (n, width), in bounded memory.

    `function` gives a block's new rows, and terms for some sums of the given sizes. Those are returned too.
    """
    runtime = data._runtime
    first, last = data._slab
    with runtime.group.together():
        spill = Spill(runtime, (last - first, width), DOUBLE, spill_room(data.workload))

    def keep(block: Block) -> State:
        rows, terms = function(block)
        spill.put(int(block.rows[0]) - first, rows)
        return terms

    summary = Summed(data.workload, keep, **sums)
    summary.is_resumable = False
    summary.block_rows = data.plan.window_rows
    state = data.reduce(summary).state
    return Dataset.of(runtime.aside(runtime.group), SpilledRows(spill, data._slab, data.source.n_rows)), state


def of_rows(data: Dataset, numbers: Array) -> Dataset:
    """The view of only the rows with these rising numbers, numbered anew."""
    return data.with_preparation(data.preparation, RowSubset(data.source, numbers))


def local_dataset(data: Dataset, values: Array, weights: Array) -> Dataset:
    """A small dataset of weighted float64 rows on this rank alone, for use inside `once`."""
    group = Group()
    return Dataset.of(
        data._runtime.aside(group), OwnRows.joined(Weighted(MemorySource(values), weights), group)
    )


def divided(data: Dataset, whole: Array | None = None) -> Vectors:
    """The rows of a matrix (count, d) that all ranks have, divided by features. Without one, no vectors."""
    whole = np.empty((0, data.workload.n_features)) if whole is None else whole
    return Vectors.of(whole, data._runtime.group)


def divided_rows(data: Dataset, rows: Array) -> Vectors:
    """Some rows, dense and centred, divided by features. Those that were dropped are left out."""
    group = data._runtime.group
    d = data.workload.n_features
    dtype = data.centering.dtype
    parts = data.reduce(Collected(data.workload, lambda block: np.array(block.dense())), rows).parts
    count = int(group.sum(np.array([sum(map(len, parts))]))[0])
    parts = [np.empty((0, d), dtype), *parts]
    columns = [group.part_of(d, rank) for rank in range(group.size)]
    pieces = [np.concatenate([part[:, own] for part in parts]) for own in columns]
    del parts
    pieces = group.exchange(pieces)
    own = group.part_of(d)
    return Vectors(np.concatenate(pieces).reshape(count, own.stop - own.start), d, group)


def free_buffers(data: Dataset) -> None:
    """Hand the memory of the work so far back to the system, before work that would not reuse it."""
    data._runtime.scratch.clear()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def own_rows(data: Dataset) -> Span:
    """The range of rows that this rank meets in a pass."""
    return data._slab


def all_weights(data: Dataset) -> Array | None:
    """The weight (n) of every row, on all ranks; None if the rows have no weights."""
    if not data.source.is_weighted:
        return None
    weights = np.zeros(data.source.n_rows)
    start, stop = data._slab
    weights[start:stop] = data.source.weights_of(range(start, stop))
    return data._runtime.group.sum(weights)


def fill_in_parts(data: Dataset, table: Array, function: Callable[[slice], Array]) -> Array:
    """Fill a contiguous array on all ranks. Each computes `function` for its own part of the rows.

    The parts are those of `Summary.divided`.
    """
    group = data._runtime.group
    with group.together(), group.clock.phase("compute"), np.errstate(all="ignore"):
        if (own := group.part_of(len(table))).stop > own.start:
            table[own] = function(own)
    return group.join_parts(table)


def computing(data: Dataset) -> AbstractContextManager[None]:
    """A context whose time counts as computing, and so not as serial, since all ranks share its work."""
    return data._runtime.group.clock.otherwise("compute")


def show_progress(data: Dataset, number: int, count: int, reads: float) -> None:
    """Show the progress of a pass that is made of `count` small reductions, at the one with this number.

    After the last, it counts as `reads` passes if it decoded the input so often.
    """
    progress, n = data._runtime.progress, data.source.n_rows
    if not number or not progress.is_started:
        progress.start(f"pass {data.journal.passes + 1}", n, number * n // count, data.workload.row_bytes)
    else:
        progress.update(number * n // count)
    if number + 1 == count:
        progress.finish()
        data.journal.passes += max(1, round(reads))
