"""Choosing rows and columns by their values, as single-cell analyses do. Each choice takes one pass."""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, is_sparse
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import BLOCK_BYTES, Workload
from mpipca.engine.summaries import Summary, Weighed
from mpipca.errors import note, require, warn
from mpipca.kernels.blocks import Block
from mpipca.options import ReadOptions
from mpipca.preparation.dispersion import most_variable
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.preparation.steps import FewGenes, Log, MendGaps, Scale, Select
from mpipca.sources.remembered import Remembered
from mpipca.sources.views import SomeRows
from mpipca.units import count

_REMEMBERED_SHARE = 1 / 3  # of the memory, for values that several passes would decode


def chosen(data: Dataset, read: ReadOptions) -> Dataset:
    """Collective: without the rows and columns that the filters drop, and with only the variable genes."""
    if read.min_genes or read.min_cells or read.variable_genes or data.preparation.regress.is_on:
        data = remembering(data) if data.workload.density is not None else data
    if read.min_genes or read.min_cells:
        data = _filtered(data, read)
    if read.variable_genes:
        data = _with_variable_genes(data, read.variable_genes)
    return data


def remembering(data: Dataset) -> Dataset:
    """With a cache that outlasts changes of the preparation."""
    workload = data.workload
    if data.source.is_cheap or data.taken:
        return data
    source = Remembered(data.source, workload.slab_rows, int(_REMEMBERED_SHARE * workload.memory))
    return replace(data.reading(source), taken=source.room)


def census(data: Dataset, cells: FewGenes) -> State:
    """Which rows have enough genes, and in how many of those rows each column is positive."""
    raw = data.prepared(Preparation.none_for(data.source), allows_gaps=True)
    raw = raw.planned(lambda workload: workload.scan(reserved=workload.threads * workload.n_rows))
    return data.remember("filters", lambda: raw.reduce(_Positives(raw.workload, cells)).state)


class _Positives(Summary):
    def __init__(self, workload: Workload, cells: FewGenes) -> None:
        self._cells, self.block_rows = cells, workload.rows_in(BLOCK_BYTES)
        self.state = {"is_kept": np.zeros(workload.n_rows, np.uint8), "cells": np.zeros(workload.n_features)}

    def absorb(self, block: Block) -> None:
        rows = Rows(block.values, block.rows)
        is_kept = self.state["is_kept"][block.rows] = self._cells.keeps(rows)
        weights, is_positive = block.row_weights * is_kept, rows.stored > 0
        if is_sparse(rows.values):
            self.state["cells"] += weights @ rows.with_stored(is_positive.astype(DOUBLE)).values
        else:
            self.state["cells"] += weights @ is_positive


def _filtered(data: Dataset, read: ReadOptions) -> Dataset:
    preparation, n = data.preparation, data.source.n_rows
    found = census(data, preparation.cells)
    kept, is_common = np.flatnonzero(found["is_kept"]), found["cells"] >= (read.min_cells or 0)
    require(kept.size, f"No row has {read.min_genes} positive values. Give a smaller --min-genes.")
    index = _index(preparation)
    require(
        is_common[index].any(),
        f"No column is positive in {read.min_cells} rows; the most is {found['cells'].max():g}. "
        "Give a smaller --min-cells.",
    )
    note(f"Filtered out {count(n - len(kept), 'row')} and {count(int((~is_common[index]).sum()), 'column')}.")
    if preparation.normalize.is_on and not is_common.all():
        measured = preparation.normalize.measured_columns
        normalize = preparation.normalize.over(
            is_common if measured is None else is_common & measured, data.source.features
        )
        preparation = replace(preparation, normalize=normalize)
    preparation = replace(
        _only(preparation, is_common[index]), cells=replace(preparation.cells, _is_done=True)
    )
    if len(kept) < n:
        data = data.reading(SomeRows(data.source, kept))
        preparation = replace(preparation, regress=preparation.regress.of_rows(kept))
    return data.prepared(preparation)


def _with_variable_genes(data: Dataset, wanted: int) -> Dataset:
    """Dispersions are those of the counts, so values that are logarithms already are turned back."""
    preparation = data.preparation
    gaps = MendGaps("error" if preparation.gaps.missing == "error" else "drop-rows")
    counts = data.prepared(replace(preparation.of_whole_rows, log=Log(), gaps=gaps)).in_precision(DOUBLE)
    counts = counts.planned(Workload.scan)
    moments = data.remember(
        "dispersions", lambda: counts.reduce(_Counts(counts.workload, not preparation.log.log1p)).state
    )
    require(
        moments["weight"][0] > 1,
        "--variable-genes needs two rows without gaps. Choose the columns with --columns.",
    )
    require(
        np.isfinite(moments["squares"]).all(),
        "--variable-genes takes the values for logarithms, and they are too large for that. "
        "For counts, add --log1p.",
    )
    flags = data.once(most_variable, moments["sums"], moments["squares"], moments["weight"][0], wanted)
    require(flags.any(), "No column varies, so --variable-genes finds none. Check --dataset.")
    if flags.sum() < wanted:
        warn(
            f"Only {count(int(flags.sum()), 'column')} vary, fewer than --variable-genes {wanted}. "
            "All of those are used."
        )
    return data.prepared(_only(preparation, flags))


class _Counts(Weighed):
    def __init__(self, workload: Workload, are_logged: bool) -> None:
        super().__init__(workload, sums=workload.n_features, squares=workload.n_features)
        self._are_logged = are_logged

    def absorb(self, block: Block) -> None:
        super().absorb(block)
        if self._are_logged:
            rows = Rows(block.values, block.rows)
            block = block.holding(rows.with_stored(np.expm1(rows.stored, dtype=DOUBLE)).values)
        self.state["sums"] += block.column_sums
        self.state["squares"] += block.column_squares()


def _index(preparation: Preparation) -> Array:
    index = preparation.select.feature_index
    return np.arange(preparation.input_features) if index is None else index


def _only(preparation: Preparation, flags: Array) -> Preparation:
    """With these of its features."""
    if flags.all():
        return preparation
    weights, outside = preparation.scaling.feature_weights, preparation.blank.flags
    return replace(
        preparation,
        features=preparation.features.chosen(np.flatnonzero(flags)),
        select=Select(_index(preparation)[flags]),
        blank=replace(preparation.blank, flags=None if outside is None else outside[flags]),
        scaling=Scale(feature_weights=None if weights is None else weights[flags]),
    )
