"""The steps that single-cell analyses take on raw counts: filtering, normalizing and the logarithm."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.errors import note, require, warn
from mpipca.kernels.blocks.base import Block
from mpipca.labels.features import Features
from mpipca.preparation import columns
from mpipca.preparation.rows import Rows
from mpipca.preparation.statistics import weight_of_a_copy
from mpipca.preparation.step import FindColumns, Step, StepRequest, TrainingRows, entry, setting
from mpipca.preparation.steps.quality import RowCheck
from mpipca.sources.base import Source
from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation

_SLACK = 1 + 1e-9  # so that weights which add up to a limit reach it, whatever their rounding


@dataclass(frozen=True, eq=False)
class Filter(Step, name="filters", place=10, needs_whole_rows=True):
    """Drops the rows that have few positive values, and then the columns that have few."""

    min_genes: int | None = setting("min_genes")
    min_cells: int | None = setting("min_cells")
    counted_columns: Array | None = entry("counted_columns", must_agree=False)  # flags, if not all count
    counted_names: list[str] | None = entry("counted_names", must_agree=False)
    follows_checks: bool = entry(None, False)  # whose dropped rows it leaves out too
    kept_rows: Array | None = entry(None)  # once the source holds no others
    cells: Array | None = entry(None)  # in which each of the input's columns is positive

    computes_values, why_dropped = False, "for too few genes"

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        has_checks = request.read.max_genes is not None or bool(request.read.max_share)
        step = replace(super().requested(request), follows_checks=has_checks)
        flags, names = columns.named(request.is_feature, request.source.features)
        return replace(step, counted_columns=flags, counted_names=names) if step.min_genes else step

    @property
    def is_on(self) -> bool:
        return bool(self.min_genes or self.min_cells or self.follows_checks)

    @property
    def drops_rows(self) -> bool:
        return bool(self.min_genes) and self.kept_rows is None

    changes_rows = drops_rows

    def learned(self, training: TrainingRows) -> Self:
        empty: State = {
            "is_kept": np.zeros(training.n_rows, np.uint8),
            "cells": np.zeros(training.width(self)),
        }
        sums = training.summed(self, empty, self._add)
        kept = np.flatnonzero(sums["is_kept"])
        weights = training.weights
        require(
            kept.size or not self.follows_checks,
            "No row passes the filters. Give a larger --max-genes or --max-share, or a smaller --min-genes.",
        )
        require(kept.size, f"No row has {self.min_genes} positive values. Give a smaller --min-genes.")
        own = np.ones(1) if weights is None else weights[kept]
        copy = weight_of_a_copy(own.sum(), np.count_nonzero(own))
        return replace(self, kept_rows=kept, cells=sums["cells"] / copy)

    def narrowed(self, preparation: "Preparation", source: Source) -> tuple["Preparation", Array | None]:
        assert self.cells is not None and self.kept_rows is not None
        is_common = self.cells * _SLACK >= (self.min_cells or 0)
        stays = is_common[preparation.input_index]
        require(
            stays.any(),
            f"No column is positive in {self.min_cells} rows; the most is {self.cells.max():g}. "
            "Give a smaller --min-cells.",
        )
        n_dropped = source.n_rows - len(self.kept_rows)
        note(f"Filtered out {count(n_dropped, 'row')} and {count(int((~stays).sum()), 'column')}.")
        normalize = preparation[Normalize].among(is_common, source.features)
        checks = (replace(step, is_done=True) for step in preparation.steps if isinstance(step, RowCheck))
        narrow = preparation.replacing(normalize, *checks).of_features(stays)
        return narrow, self.kept_rows if n_dropped else None

    def apply(self, rows: Rows) -> Rows:
        return rows.only(np.flatnonzero(self._keeps(rows))) if self.drops_rows else rows

    def for_columns(self, find: FindColumns) -> Self:
        if not self.min_genes:
            return self
        return replace(self, counted_columns=find(self.counted_columns, self.counted_names))

    def for_rows(self, source: Source | None, are_all_used: bool, are_scores: bool) -> Self:
        return replace(self, kept_rows=None, cells=None)

    def _keeps(self, rows: Rows) -> Array:
        return np.asarray(rows.count_positive(self.counted_columns) >= (self.min_genes or 0))

    def _add(self, sums: State, block: Block) -> None:
        rows = Rows(block.values, block.rows)
        is_kept = sums["is_kept"][block.rows] = self._keeps(rows)
        sums["cells"] += (block.row_weights * is_kept) @ rows.with_stored(rows.stored > 0).values


@dataclass(frozen=True, eq=False)
class Normalize(Step, name="normalize", place=20, needs_whole_rows=True):
    """Scales each row to one sum of counts, or to length 1. A row of zeros stays as it is.

    It only finds the sizes. `Select` divides by them, when fewer columns are left.
    """

    total: Any = setting("normalize_total")  # a number, or "median" until it is learned
    to_unit_length: bool | None = setting("normalize_rows")
    measured_columns: Array | None = entry("measured_columns")  # flags those that count, if not all
    measured_names: list[str] | None = entry("measured_names", must_agree=False)

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        """The step measures a row before --columns chooses, but without non-features such as an ID."""
        step = super().requested(request)
        source = request.source
        read = request.read
        if not step.is_on:
            return step
        flags = (
            np.ones(source.features.count, bool) if request.is_feature is None else request.is_feature.copy()
        )
        is_dropped = columns.flags(source, read.drop_columns, "--drop-columns")
        if step.to_unit_length:
            flags &= ~is_dropped
            flags[list(source.features.text_columns)] = False
        kinds = source.features.labels.get("var/feature_types")
        if isinstance(kinds, np.ndarray) and len(set(kinds[flags])) > 1:
            is_chosen = columns.flags(source, read.columns or ":", "--columns") & ~is_dropped
            flags &= np.isin(kinds, kinds[is_chosen])
            if len(set(kinds[flags])) > 1:
                warn(
                    f"{source.name} holds several types of features, which are normalized together. "
                    "For the genes alone, give --select 'feature_types=Gene Expression'."
                )
        return step.among(flags, source.features)

    def among(self, flags: Array, features: Features) -> Self:
        """The step that measures a row over no other columns of the input than these."""
        if not self.is_on:
            return self
        flags = flags if self.measured_columns is None else flags & self.measured_columns
        measured, names = columns.named(flags, features)
        return replace(self, measured_columns=measured, measured_names=names)

    @property
    def learns(self) -> bool:
        return bool(self.total == "median")

    def learned(self, training: TrainingRows) -> Self:
        """The step whose total is the median sum of the rows that have any counts."""

        def add(sums: State, block: Block) -> None:
            sums["totals"][block.rows] = _total(self._measured(Rows(block.values, block.rows)))

        totals = training.summed(self, {"totals": np.zeros(training.n_rows)}, add)["totals"]
        weights = training.weights
        weights = np.ones(len(totals)) if weights is None else weights
        order = np.argsort(totals)
        order = order[(totals[order] > 0) & (weights[order] > 0)]
        require(order.size, "No row has any counts, so they have no median. Check --dataset.")
        below = weights[order].cumsum()
        middles = below.searchsorted(below[-1] / 2 + np.array([-1, 1]) * weights[order].min() / 4)
        return replace(self, total=float(totals[order[middles]].mean()))

    def reads_only(self, index: Array) -> bool:
        return self.measured_columns is not None and int(self.measured_columns.sum()) == len(index)

    def placed_in(self, preparation: "Preparation") -> Self:
        return self if preparation.read_columns is None else replace(self, measured_columns=None)

    def apply(self, rows: Rows) -> Rows:
        measured = self._measured(rows)
        return replace(rows, sizes=_total(measured) / self.total if self.total else measured.lengths())

    def for_columns(self, find: FindColumns) -> Self:
        return replace(self, measured_columns=find(self.measured_columns, self.measured_names))

    def _measured(self, rows: Rows) -> Rows:
        if self.measured_columns is None:
            return rows
        return rows.with_stored(np.where(rows.by_column(self.measured_columns), rows.stored, 0))


@dataclass(frozen=True, eq=False)
class Log(Step, name="log", place=60, needs_whole_rows=False):
    """Takes log(1 + x)."""

    log1p: bool = setting("log1p", False)

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        if request.read.log1p and request.source.log_base:
            warn(
                f"{request.source.name} is marked as logged (uns/log1p), and --log1p takes the logarithm "
                "again. Leave it out, or choose the counts with --dataset."
            )
        return super().requested(request)

    def apply(self, rows: Rows) -> Rows:
        values = rows.stored
        rows.refuse(values <= -1, "is -1 or less, so --log1p cannot take it. Is the input already scaled?")
        return rows.with_stored(np.log1p(values, dtype=DOUBLE))


def _total(rows: Rows) -> Array:
    """Each row's sum, without its gaps. A value that can be no count is refused."""
    counts = rows.stored
    sums = rows.row_sums(counts)
    if np.isfinite(sums).all() and counts.min(initial=0) >= 0:
        return sums
    is_no_count = (counts < 0) | np.isinf(counts)
    rows.refuse(is_no_count, "is negative or infinite, but --normalize-total is for counts.")
    return rows.row_sums(np.nan_to_num(counts))
