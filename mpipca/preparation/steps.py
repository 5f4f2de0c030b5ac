"""The steps of a preparation. Each does nothing by default, and is stored under the names of its fields."""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, is_sparse
from mpipca.preparation.rows import GAP, BadValue, Rows


@dataclass(frozen=True, eq=False)
class Step:
    def apply(self, rows: Rows) -> Rows:
        return rows

    def column_before(self, column: int) -> int:
        return column


@dataclass(frozen=True, eq=False)
class Normalize(Step):
    """Scales each row to one sum of counts, or to length 1. A row of zeros stays as it is."""

    normalize_total: float | None = None
    normalize_rows: bool | None = None
    measured_columns: Array | None = None  # flags those that a row's size is taken over, if not all

    @property
    def is_on(self) -> bool:
        return bool(self.normalize_total or self.normalize_rows)

    def apply(self, rows: Rows) -> Rows:
        measured = rows
        if self.is_on and self.measured_columns is not None:
            measured = rows.with_stored(np.where(rows.by_column(self.measured_columns), rows.stored, 0))
        if self.normalize_rows:
            return rows.divided(measured.lengths())
        return self._to_total(measured) if self.normalize_total else rows

    def _to_total(self, rows: Rows) -> Rows:
        assert self.normalize_total
        counts = rows.stored
        scaled = counts.astype(DOUBLE)
        sums = rows.row_sums(scaled)
        if not (np.isfinite(sums).all() and counts.min(initial=0) >= 0):
            problem = "is negative or infinite, but --normalize-total is for counts."
            rows.refuse((counts < 0) | np.isinf(counts), problem)
            sums = rows.row_sums(np.nan_to_num(scaled))
        scaled *= rows.by_row(self.normalize_total / np.where(sums > 0, sums, 1))
        return rows.with_stored(scaled)


@dataclass(frozen=True, eq=False)
class Select(Step):
    feature_index: Array | None = None

    def apply(self, rows: Rows) -> Rows:
        return rows if self.feature_index is None else rows.columns(self.feature_index)

    def column_before(self, column: int) -> int:
        return column if self.feature_index is None else int(self.feature_index[column])


@dataclass(frozen=True, eq=False)
class Log(Step):
    log1p: bool = False

    def apply(self, rows: Rows) -> Rows:
        if not self.log1p:
            return rows
        values = rows.stored
        rows.refuse(values <= -1, "is -1 or less, so --log1p cannot take it. Is the input already scaled?")
        return rows.with_stored(np.log1p(values, dtype=DOUBLE))


@dataclass(frozen=True, eq=False)
class Mask(Step):
    """Leaves out the columns that are missing in every row, such as land in a map of the sea."""

    feature_mask: Array | None = None

    def apply(self, rows: Rows) -> Rows:
        return rows if self.feature_mask is None else rows.columns(np.flatnonzero(~self.feature_mask))

    def column_before(self, column: int) -> int:
        return column if self.feature_mask is None else int(np.flatnonzero(~self.feature_mask)[column])

    def kept(self, values: Array) -> Array:
        return values if self.feature_mask is None else values[..., ~self.feature_mask]

    def expanded(self, values: Array) -> Array:
        """The reverse of `kept`, with NaN in the masked columns."""
        if self.feature_mask is None:
            return values
        full = np.full((*values.shape[:-1], len(self.feature_mask)), np.nan, values.dtype)
        full[..., ~self.feature_mask] = values
        return full


@dataclass(frozen=True, eq=False)
class GuessedMask(Mask):
    """A mask that was learned from a sample with the first row in it, and so is checked on all rows."""

    def apply(self, rows: Rows) -> Rows:
        assert self.feature_mask is not None
        masked = np.flatnonzero(self.feature_mask)
        values = rows.columns(masked).values
        has_value = ~np.isnan(values.toarray() if is_sparse(values) else values).all(axis=0)
        if has_value.any():
            raise BadValue(0, int(masked[has_value.argmax()]), GAP)
        return super().apply(rows)


@dataclass(frozen=True, eq=False)
class MendGaps(Step):
    """Drops the rows that have gaps, or fills the gaps with the column means that it learned."""

    missing: str = "error"
    fill_values: Array | None = None

    def apply(self, rows: Rows) -> Rows:
        if self.missing == "error" or not (gaps := np.isnan(rows.stored)).any():
            return rows
        if self.missing == "drop-rows":
            complete = np.flatnonzero(rows.row_sums(gaps) == 0)
            return replace(rows.only(complete), gaps=int(gaps.sum()))
        assert self.fill_values is not None
        fill = rows.by_column(self.fill_values)
        return replace(rows.with_stored(np.where(gaps, fill, rows.stored)), gaps=int(gaps.sum()))


@dataclass(frozen=True, eq=False)
class Scale(Step):
    """Standardizes and weights the columns. It leaves the rows alone: products apply its `factor`."""

    scale: Array | None = None
    feature_weights: Array | None = None

    @property
    def factor(self) -> Array | None:
        if self.scale is None:
            return self.feature_weights
        return (1 if self.feature_weights is None else self.feature_weights) / self.scale


@dataclass(frozen=True, eq=False)
class Direction(Step):
    """For the cosine metric: scales each weighted row to length 1, and drops those of length 0."""

    metric: str | None = None
    _factor: Array | None = None

    def apply(self, rows: Rows) -> Rows:
        if self.metric != "cosine":
            return rows
        factor = self._factor
        lengths = (
            rows if factor is None else rows.with_stored(rows.stored * rows.by_column(factor))
        ).lengths()
        rows = rows.divided(lengths)
        if lengths.all():
            return rows
        rows.require_finite()
        return rows.only(np.flatnonzero(lengths))
