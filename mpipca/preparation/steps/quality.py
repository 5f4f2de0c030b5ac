"""The steps that drop cells of poor quality: doublets with too many genes, and dying cells."""

import json
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.options import shares_in
from mpipca.preparation import columns
from mpipca.preparation.rows import Rows
from mpipca.preparation.step import FindColumns, Step, StepRequest, entry, setting
from mpipca.sources.base import Source


@dataclass(frozen=True, eq=False)
class RowCheck:
    """A step that keeps the rows that pass it. A fit's pass of `Filter` finds those once for all."""

    is_done: bool = entry(None, False)  # the source holds no others

    computes_values = False

    @abstractmethod
    def keeps(self, rows: Rows) -> Array:
        """Flags the rows that pass."""

    @property
    def drops_rows(self) -> bool:
        return not self.is_done

    @property
    def changes_rows(self) -> bool:
        return not self.is_done

    def apply(self, rows: Rows) -> Rows:
        return rows if self.is_done else rows.only(np.flatnonzero(self.keeps(rows)))

    def for_rows(self, source: Source | None, are_all_used: bool, are_scores: bool) -> Self:
        return replace(self, is_done=False)


@dataclass(frozen=True, eq=False)
class MaxGenes(RowCheck, Step, name="most genes", place=4, needs_whole_rows=True):
    """Drops the rows that have many positive values."""

    max_genes: int | None = setting("max_genes")
    counted_columns: Array | None = entry("max_genes_columns", must_agree=False)  # flags, if not all count
    counted_names: list[str] | None = entry("max_genes_names", must_agree=False)

    why_dropped = "for too many genes"

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        step = super().requested(request)
        flags, names = columns.named(request.is_feature, request.source.features)
        return replace(step, counted_columns=flags, counted_names=names) if step.is_on else step

    def keeps(self, rows: Rows) -> Array:
        return np.asarray(rows.count_positive(self.counted_columns) <= (self.max_genes or 0))

    def for_columns(self, find: FindColumns) -> Self:
        return replace(self, counted_columns=find(self.counted_columns, self.counted_names))


@dataclass(frozen=True, eq=False)
class MaxShare(RowCheck, Step, name="largest shares", place=6, needs_whole_rows=True):
    """Drops the rows that have much of their sum in some columns, such as the mitochondrial genes."""

    limits: str | None = setting("max_share")
    # Flags (1 + limits, input's columns): first those of the whole sum, and then those of each limit.
    flags: Array | None = entry("max_share_columns", must_agree=False)
    names: list[str] | None = entry("max_share_names", must_agree=False)  # of each of those sets, as JSON

    why_dropped = "for too large a share in some genes"

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        step = super().requested(request)
        source = request.source
        if not step.limits:
            return step
        counted = np.ones(source.features.count, bool) if request.is_feature is None else request.is_feature
        counted = counted & ~np.isin(np.arange(len(counted)), source.features.text_columns)
        matched = (
            counted & columns.flags(source, pattern, "--max-share") for pattern, _ in shares_in(step.limits)
        )
        flags = np.array([counted, *matched])
        return replace(
            step, flags=flags, names=[json.dumps(columns.named(own, source.features)[1]) for own in flags]
        )

    def keeps(self, rows: Rows) -> Array:
        assert self.flags is not None and self.limits
        counts = rows.with_stored(np.nan_to_num(rows.stored, posinf=0, neginf=0)).values
        totals, *parts = (counts @ self.flags.T.astype(DOUBLE)).T
        shares = np.array(parts) / np.where(totals > 0, totals, np.inf)
        limits = [limit for _, limit in shares_in(self.limits)]
        return np.asarray(np.less_equal(shares.T, limits).all(axis=1))

    def for_columns(self, find: FindColumns) -> Self:
        assert self.flags is not None and self.names
        sets = zip(self.flags, map(json.loads, self.names), strict=True)
        found = [find(None if flags.all() else flags, names) for flags, names in sets]
        width = next((len(flags) for flags in found if flags is not None), self.flags.shape[1])
        return replace(self, flags=np.array([np.ones(width, bool) if own is None else own for own in found]))
