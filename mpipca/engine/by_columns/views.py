"""A matrix seen by columns: each is one row of a source, on which any solver can run.

A column is whole on one rank, so the steps that treat each by itself learn from it as it is read.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix, State, expand_columns, is_sparse, pick_columns
from mpipca.engine.by_columns.access import READS, ColumnAccess, ColumnReader, open_columns
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import all_weights
from mpipca.engine.summaries import Summed
from mpipca.errors import require
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block, transposed
from mpipca.kernels.centering import Centering
from mpipca.kernels.scratch import lazy
from mpipca.labels.features import Features
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.preparation.statistics import Statistics
from mpipca.preparation.step import Step
from mpipca.preparation.steps.gaps import Gaps
from mpipca.sources.base import Layout, RangeSource, Source

_STATISTICS_BYTES = 56  # for each column


@dataclass(frozen=True)
class LearnedColumns:
    """What the steps learned from one window of columns."""

    preparation: Preparation  # of those that no step has dropped
    statistics: Statistics  # of those among them that are not masked
    is_left: Array  # flags the former

    @lazy
    def is_used(self) -> Array:
        """Flags the columns that the statistics cover."""
        is_used = self.is_left.copy()
        is_used[self.is_left] = self.preparation.gaps.expanded(np.ones(self.preparation.n_kept, bool), False)
        return is_used


class StoredColumns(RangeSource):
    """A source with a row for each selected column, after the steps that need whole rows. Gaps remain."""

    row_noun = "columns"

    def __init__(self, data: Dataset, columns: ColumnReader, access: ColumnAccess) -> None:
        self._columns = columns
        self.kept = columns.kept
        self.original = data.source
        self.name = data.source.name
        self.stamps = data.source.stamps
        self.n_rows = data.preparation.features.count
        self.features = Features((len(self.kept),))
        self.dtype = data.preparation.of_whole_rows.dtype(data.source.dtype)
        window = min(self.n_rows, access.window)
        is_cheap = not access.needs_decoding
        if data.workload.genotype_rows:
            self.layout = Layout("by columns", is_cheap=True, genotype_rows=window)
        else:
            self.layout = Layout("by columns", window, is_cheap=is_cheap, own_rows=columns.own, reads=READS)

    def _stored(self, start: int, stop: int) -> Rows:
        values = self._columns.read(slice(start, stop))
        return Rows(values if len(self.kept) == self.original.n_rows else values[self.kept], self.kept)

    def _range(self, start: int, stop: int) -> Matrix:
        values = self._stored(start, stop).values
        if self.layout.genotype_rows:
            return transposed(values, Centering.none(stop - start, values.dtype))
        return np.asarray(values).T


class PreparedColumns(StoredColumns):
    """A source with a row for each column after all steps: centred, scaled, and weighted by rows.

    The steps learn from a window of columns when it is first read. A column that they leave out is all 0.
    """

    def __init__(self, data: Dataset, columns: ColumnReader, access: ColumnAccess, centre: bool) -> None:
        super().__init__(data, columns, access)
        self.dtype = data.precision.products
        self._centre = centre
        self._cache = data._runtime.cache
        weights = all_weights(data)
        self._weights = None if weights is None else weights[self.kept]

        # One made-up column shows what the steps learn: their arrays' shapes, and all that is no array.
        made_up = 1.0 + self.kept[:, None] % 2
        self.blank, training = self._learned(data.preparation.of_columns(0, 1), made_up, may_drop=False)
        self.totals = Statistics.of(
            training.moments, training.shift, centre
        )  # for the rows' number and weight
        with_blank_steps = data.preparation.replacing(*self.blank.between(Gaps.place))
        only_given_arrays = dict.fromkeys(self.blank.arrays) | data.preparation.arrays
        self.outline = with_blank_steps.with_arrays(only_given_arrays)

    def in_precision(self, dtype: DType) -> Self:
        other = self if dtype == self.dtype else copy.copy(self)
        other.dtype = dtype
        return other

    def learned_for(self, block: Block) -> LearnedColumns:
        """What the steps learned from the columns that are this block's rows."""
        return self._cache.get("learned columns", block.span) or self._learn(*block.span)[0]

    def _range(self, start: int, stop: int) -> Matrix:
        learned = self._cache.get("learned columns", (start, stop))
        rows = None
        if learned is None:
            learned, rows = self._learn(start, stop)
        if not learned.preparation.n_kept:
            return np.zeros((stop - start, len(self.kept)), self.dtype)
        if rows is None:
            rows = self._prepared_again(start, stop, learned)
        return self._centred_and_transposed(rows.values, learned)

    def _prepared_again(self, start: int, stop: int, learned: LearnedColumns) -> Rows:
        """These columns after the steps, which have learned from them in an earlier pass."""
        rows = self._stored(start, stop)
        if not learned.is_left.all():
            rows = rows.columns(np.flatnonzero(learned.is_left))
        return learned.preparation.apply(rows, self.original)

    def _centred_and_transposed(self, values: Matrix, learned: LearnedColumns) -> Matrix:
        """A row for each column of a window, from the values (n, used). One that is not used gets zeros."""
        mean, factor = learned.statistics.mean, learned.statistics.factor
        is_used = learned.is_used
        centering = Centering(mean, self.dtype, factor if (factor != 1).any() else None)
        if is_used.all() and self._weights is None and not is_sparse(values):
            return transposed(values, centering)
        if self.layout.genotype_rows:  # a variant stands in for those that are left out, with a factor of 0
            stand_ins = np.maximum(0, is_used.cumsum() - 1)
            silencing = Centering(mean[stand_ins], self.dtype, factor[stand_ins] * is_used)
            return transposed(values[:, stand_ins], silencing)
        centred = expand_columns(make_block(values, self.kept, centering).dense(), is_used, blank=0)
        if self._weights is not None:
            centred = centred * np.sqrt(self._weights)[:, None]
        return centred.T

    def _learn(self, start: int, stop: int) -> tuple[LearnedColumns, Rows]:
        """Let the steps learn from these columns. Returns that, and the columns after the steps."""
        unlearned = self.outline.of_columns(start, stop)
        preparation, training = self._learned(unlearned, self._stored(start, stop).values)
        statistics = Statistics.of(training.moments, training.shift, self._centre, preparation.factor)
        statistics.require_finite()
        learned = LearnedColumns(preparation, statistics, training.is_left)
        array_bytes = sum(array.nbytes for array in preparation.arrays.values())
        size = _STATISTICS_BYTES * (stop - start) + 2 * array_bytes  # with and without the masked columns
        self._cache.put("learned columns", (start, stop), learned, size)
        return learned, training.rows

    def _learned(
        self, preparation: Preparation, values: Matrix, may_drop: bool = True
    ) -> tuple[Preparation, "_ColumnsInMemory"]:
        training = _ColumnsInMemory(
            Rows(values, self.kept), self._weights, self.original, preparation, self._centre, may_drop
        )
        return preparation.learned(training, preparation.column_steps), training


class _ColumnsInMemory:
    """The `TrainingRows` of a few whole columns, on which a sum needs no pass."""

    def __init__(
        self,
        rows: Rows,
        weights: Array | None,
        source: Source,
        preparation: Preparation,
        centre: bool,
        may_drop: bool,
    ) -> None:
        self.rows = rows
        self.weights = weights
        self.n_rows = len(rows)
        self.is_left = np.ones(preparation.features.count, bool)
        self._source = source
        self._preparation = preparation
        self._centre = centre
        self._may_drop = may_drop
        self._noise: Array | float = 0

    @lazy
    def _point(self) -> Array:
        """A value of each column that has one, so that a constant column becomes exactly zero."""
        values = self.rows.values
        if self.rows.are_genotypes and self.weights is None:
            return np.asarray(values.commonest)
        point = np.array(values[0 if self.weights is None else int(self.weights.argmax())], DOUBLE)
        if (gaps := np.flatnonzero(np.isnan(point))).size:
            point[gaps] = np.fmin.reduce(np.asarray(pick_columns(values, gaps)), axis=0)
        return point

    @property
    def shift(self) -> Array:
        return np.nan_to_num(self._point, posinf=0, neginf=0)

    @property
    def unseen(self) -> Array:
        return np.isnan(self._point)

    @lazy
    def _block(self) -> Block:
        return self._about(self.shift)

    def _about(self, shift: Array) -> Block:
        return make_block(self.rows.values, self.rows.numbers, Centering(shift), None, self.weights)

    @lazy
    def moments(self) -> State:
        nothing = dict.fromkeys(("sums", "squares"), self.shift)
        return self._block.moments() if len(self.shift) else self._block.totals | nothing

    def width(self, step: Step) -> int:
        return int(self.rows.values.shape[1])

    def summed(self, step: Step, empty: State, add: Callable[[State, Block], None], stage: str = "") -> State:
        block = self._block if step.place >= Gaps.place else self._about(np.zeros(self.width(step)))
        with self._preparation.before(step.place).locating(self._source):
            add(empty, block)
        return empty

    def statistics(self, step: Step) -> Statistics:
        return Statistics.of(self.moments, self.shift, self._centre, standardize=True, noise=self._noise)

    def advance(self, step: Step, preparation: Preparation) -> Preparation:
        if step.place < Gaps.place and self._may_drop:
            preparation = self._without_dropped(step, preparation)
        self._preparation = preparation
        so_far = preparation.before(step.place + 1)
        if step.changes_rows:
            self._hold(so_far.apply(self.rows, self._source, [type(step)]))
            self._noise = so_far.noise
        if step.place >= Gaps.place and not np.isfinite(self.moments["sums"]).all():
            so_far.require_finite(self.rows, self._source)
        return preparation

    def _without_dropped(self, step: Step, preparation: Preparation) -> Preparation:
        """Let go of the columns that a step has learned to drop. Returns the preparation of the others."""
        narrow, _ = step.narrowed(preparation, self._source)
        if narrow.features.count < preparation.features.count:
            stays = np.isin(preparation.input_index, narrow.input_index, kind="table")
            self.is_left[self.is_left] = stays
            self._hold(self.rows.columns(np.flatnonzero(stays)))
        return narrow

    def _hold(self, rows: Rows) -> None:
        """Replace the rows, and forget what was computed from the old ones."""
        self.rows = rows
        for outdated in ("_point", "_block", "moments"):
            vars(self).pop(outdated, None)


def stored_columns(data: Dataset) -> tuple[Dataset, Array]:
    """Collective: the view whose rows are the stored columns, and the numbers of the rows that they hold."""
    access, columns = _opened(data)
    return _view(data, StoredColumns(data, columns, access), access), columns.kept


def prepared_columns(data: Dataset, centre: bool) -> tuple[Dataset, PreparedColumns]:
    """Collective: the view whose rows are the prepared columns, and its source."""
    access, columns = _opened(data)
    gaps = data.preparation.gaps
    if gaps.drops_rows:  # only all columns together tell which
        stored = _view(data, StoredColumns(data, columns, access), access)
        census = Summed(stored.workload, _gaps_by_row, gaps=len(columns.kept))
        by_row = data.journal.remember("gaps by row", lambda: stored.reduce(census).state)["gaps"]
        findings = {"gaps": int(by_row.sum()), "dropped": int(np.count_nonzero(by_row))}
        gaps.report(findings, data.preparation, data.source)
        columns = replace(columns, kept=columns.kept[by_row == 0])
    source = PreparedColumns(data, columns, access, centre)
    return _view(data, source, access), source


def _opened(data: Dataset) -> tuple[ColumnAccess, ColumnReader]:
    can_turn = data.preparation.can_go_by_columns
    require(can_turn, "The steps that were asked for need whole rows. Leave out --split columns.")
    access = ColumnAccess.to(data, data.workload)
    return access, open_columns(data, access)


def _view(data: Dataset, source: Source, access: ColumnAccess) -> Dataset:
    view = Dataset.of(data._runtime, source, None, data.workload.block_rows)
    view = replace(view, _ledger=access.workload(data.workload).ledger)
    return view.in_precision(replace(data.precision, rounds_values=False))


def _gaps_by_row(block: Block) -> State:
    """The gaps in each of the input's rows, among a block's columns that have any value."""
    is_gap = np.isnan(block.values)
    return {"gaps": is_gap[~is_gap.all(axis=1)].sum(axis=0)}
