"""A matrix seen by columns: each is one row of a source, on which any solver can run.

A column is whole on one rank, so its gaps, mean and scale are settled as it is read.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix, Span, State
from mpipca.engine.columns import Access, Columns, open_columns
from mpipca.engine.dataset import Dataset
from mpipca.engine.statistics import Statistics
from mpipca.engine.summaries import Summed
from mpipca.engine.survey import report_gaps
from mpipca.errors import InputError, require
from mpipca.kernels.blocks import Block, Centering, make_block
from mpipca.labels.features import Features
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import BadValue, Rows
from mpipca.sources.base import Source

FACT_BYTES = 56  # that are kept for each of a rank's columns


@dataclass(frozen=True)
class Facts:
    """Of some columns. A masked one is missing in every row, and has zeros for the rest."""

    mask: Array
    gaps: Array  # that were filled
    fill: Array
    mean: Array
    variances: Array
    scale: Array
    factor: Array
    learned: State  # the arrays of the regression and of --clip


class Transposed(Source):
    """The columns as they are stored, gaps included."""

    def __init__(self, data: Dataset, columns: Columns, access: Access) -> None:
        source = self._source = data.source
        self._columns, self._preparation = columns, data.preparation
        self.name, self.layout, self.stamps = source.name, source.layout, source.stamps
        self.n_rows, self.features = data.preparation.features.count, Features((source.n_rows,))
        self.dtype, self.own_rows = data.preparation.of_whole_rows.dtype(source.dtype), columns.own
        self.chunk_rows, self.is_cheap = min(self.n_rows, access.window), not access.needs_decoding

    def read(self, start: int, stop: int) -> Matrix:
        return np.asarray(self._columns.read(start, stop)).T

    def refusal(self, bad: BadValue, column: int) -> InputError:
        return self._preparation.refusal(bad, self._source, column)


class Prepared(Transposed):
    """The columns mended, centred and scaled, and times the roots of the rows' weights."""

    def __init__(
        self, data: Dataset, columns: Columns, access: Access, kept: Array, centre: bool, standardize: bool
    ) -> None:
        """`kept` are the rows that are not dropped."""
        super().__init__(data, columns, access)
        self.features, self.dtype = Features((len(kept),)), data.centering.dtype
        self._kept, self._centre, self._standardize = kept, centre, standardize
        self._weights = data.all_weights()[kept] if data.source.is_weighted else None
        weights = np.ones(len(kept)) if self._weights is None else self._weights
        self.totals = {"count": np.array([np.count_nonzero(weights)]), "weight": np.array([weights.sum()])}
        self._heaviest = int(weights.argmax())
        self.learned_shapes = learned_shapes(data.preparation)
        self._known: dict[Span, Facts] = {}
        self._room = data.workload.per_rank(self.n_rows) + 2 * self.chunk_rows

    def in_precision(self, dtype: DType) -> Self:
        other = self if dtype == self.dtype else copy.copy(self)
        other.dtype = dtype
        return other

    def read(self, start: int, stop: int) -> Matrix:
        values = self._raw(start, stop)
        facts = self._known.get((start, stop)) or self._learn(values, start)
        centering = Centering(facts.mean, self.dtype, facts.factor if (facts.factor != 1).any() else None)
        values = _filled(values, facts.fill, facts.gaps)
        if facts.learned:
            steps = self._preparation.with_arrays(facts.learned)
            values = steps.clipping.apply(steps.regress.apply(Rows(values, self._kept))).values
        placed = make_block(values, self._kept, centering).dense()
        if facts.mask.any():
            placed = np.where(facts.mask, 0, placed)
        return (placed if self._weights is None else placed * np.sqrt(self._weights)[:, None]).T

    def facts(self, start: int, stop: int) -> Facts:
        return self._known.get((start, stop)) or self._learn(self._raw(start, stop), start)

    def require_values(self, view: Dataset) -> None:
        """Collective: one pass over this source's view."""

        def masked(block: Block) -> State:
            return {"masked": self.facts(int(block.rows[0]), int(block.rows[-1]) + 1).mask.sum()}

        count = view.reduce(Summed(view.workload, masked, masked=1)).state["masked"][0]
        require(
            count < self.n_rows, f"Every value of {self.name} is missing. Choose another array or region."
        )

    def _raw(self, start: int, stop: int) -> Matrix:
        values = self._columns.read(start, stop)
        return values if len(self._kept) == self._source.n_rows else values[self._kept]

    def _learn(self, values: Matrix, start: int) -> Facts:
        width = values.shape[1]
        mask = np.zeros(width, bool)
        gaps = np.zeros(width, np.int32)
        shift = np.array(values[self._heaviest], DOUBLE)
        block = self._shifted(values, shift)
        if (suspects := np.flatnonzero(~np.isfinite(block.column_sums))).size:
            mask[suspects], gaps[suspects], shift[suspects] = self._mend(
                values.take(suspects, 1), start + suspects
            )
            if gaps.any():
                block = self._shifted(np.where(np.isnan(values), shift, values), shift)
        fill = shift + np.where(mask, 0, block.column_sums) / self.totals["weight"]
        given = self._preparation.scaling.feature_weights
        weights = np.ones(width) if given is None else given[start : start + width]
        regress, clipping = self._preparation.regress, self._preparation.clipping
        if regress.is_on or clipping.clip:
            rows = Rows(_filled(values, fill, gaps), self._kept)
        if regress.is_on:
            sums = regress.design.empty_sums(width)
            regress.design.add(sums, self._shifted(rows.values, shift))
            means, trend = regress.design.solved(sums, shift)
            regress = replace(regress, group_means=means, trend=trend)
            rows = regress.apply(rows)
            block = self._shifted(rows.values, np.zeros(width))
        found = self._statistics(block, mask, weights, self._standardize, regress.noise(is_sparse=False))
        scale = np.ones(width) if found.scale is None else found.scale
        if clipping.clip:
            clipping = clipping.around(found.mean, scale)
            block = self._shifted(clipping.apply(rows).values, block.centering.shift)
            found = self._statistics(block, mask, weights / scale, False)
        learned = {name: (vars(regress) | vars(clipping))[name] for name in self.learned_shapes}
        facts = Facts(mask, gaps, fill, found.mean, found.variances, scale, found.factor, learned)
        if width <= self._room:
            self._known[start, start + width], self._room = facts, self._room - width
        return facts

    def _statistics(
        self, block: Block, mask: Array, weights: Array, standardize: bool, noise: Array | float = 0
    ) -> Statistics:
        sums, squares = (np.where(mask, 0, moment) for moment in (block.column_sums, block.column_squares()))
        shift, weight = block.centering.shift, self.totals["weight"]
        if not self._centre:
            squares = squares + shift * (2 * sums + weight * shift)
            sums = sums + weight * shift
            shift = np.zeros(len(mask))
        moments = self.totals | {"sums": sums, "squares": squares}
        found = Statistics.of_columns(
            moments, shift, weights, self._centre, standardize, np.nan_to_num(noise)
        )
        found.require_finite()
        return found

    def _mend(self, values: Matrix, columns: Array) -> tuple[Array, Array, Array]:
        """For columns that are not all finite: which are masked, the others' gaps, and their means."""
        values = np.asarray(values)
        is_gap = np.isnan(values)
        mask = is_gap.all(axis=0)
        rows = Rows(values[:, ~mask], self._kept)
        try:
            if self._preparation.gaps.missing == "mean":
                rows = rows.with_stored(np.where(is_gap[:, ~mask], 0, rows.values))
            rows.require_finite()
        except BadValue as bad:
            raise self.refusal(bad, int(columns[~mask][bad.column])) from None
        weights = np.ones(len(values)) if self._weights is None else self._weights
        means = np.zeros(len(mask))
        present = np.where(is_gap[:, ~mask], np.nan, rows.values)
        least = np.nanmin(present, axis=0)  # about which a constant column's mean is exact
        means[~mask] = least + np.nan_to_num(
            weights @ np.nan_to_num(present - least.astype(DOUBLE)) / (weights @ ~is_gap[:, ~mask])
        )
        return mask, np.where(mask, 0, is_gap.sum(axis=0)), means

    def _shifted(self, values: Matrix, shift: Array) -> Block:
        return make_block(values, self._kept, Centering(shift), None, self._weights)


def by_columns(data: Dataset) -> Dataset:
    """Collective: the view of the columns as they are stored."""
    access = Access.to(data)
    return _view(data, Transposed(data, data.with_runtime(open_columns, access), access), access)


def prepared_by_columns(data: Dataset, centre: bool, standardize: bool) -> tuple[Dataset, Prepared]:
    """Collective: the view whose rows are the prepared columns, and its source."""
    access, kept = Access.to(data), np.arange(data.source.n_rows)
    columns = data.with_runtime(open_columns, access)
    if data.preparation.gaps.missing == "drop-rows":
        stored = _view(data, Transposed(data, columns, access), access)
        census = Summed(stored.workload, _gaps_by_row, gaps=len(kept))
        gaps = data.remember("gaps by row", lambda: stored.reduce(census).state)["gaps"]
        kept = np.flatnonzero(gaps == 0)
        require(
            kept.size, f"Every row of {data.source.name} has a gap. Use --missing mean, or --drop-columns."
        )
        report_gaps("drop-rows", int(gaps.sum()), len(gaps) - len(kept))
    source = Prepared(data, columns, access, kept, centre, standardize)
    return _view(data, source, access, fact_bytes(data.preparation)).in_precision(source.dtype), source


def _view(data: Dataset, source: Source, access: Access, column_bytes: int = 0) -> Dataset:
    workload = access.workload(data.workload)
    return replace(
        data.beside(source), allows_gaps=True, taken=workload.taken + column_bytes * workload.slab_rows
    )


def _gaps_by_row(block: Block) -> dict[str, Array]:
    is_gap = np.isnan(block.values)
    return {"gaps": is_gap[~is_gap.all(axis=1)].sum(axis=0)}


def fact_bytes(preparation: Preparation) -> int:
    return FACT_BYTES + DOUBLE.itemsize * sum(map(math.prod, learned_shapes(preparation).values()))


def learned_shapes(preparation: Preparation) -> dict[str, tuple[int, ...]]:
    """Of what the regression and --clip hold for each column."""
    regress, shapes = preparation.regress, dict[str, tuple[int, ...]]()
    if regress.is_on:
        shapes["group_means"] = (regress.design.group_count,)
    return (
        shapes
        | ({"trend": ()} if regress.detrend else {})
        | ({"clip_limits": (2,)} if preparation.clipping.clip else {})
    )


def _filled(values: Matrix, fill: Array, gaps: Array) -> Matrix:
    return np.where(np.isnan(values), fill, values) if gaps.any() else values
