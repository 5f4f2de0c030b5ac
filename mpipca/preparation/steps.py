"""The steps of a preparation. Each does nothing by default, and is stored under the names of its fields."""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, is_sparse
from mpipca.kernels.blocks import Centering, make_block
from mpipca.kernels.residuals import Residuals
from mpipca.labels.features import Features
from mpipca.preparation.rows import GAP, BadValue, Rows


@dataclass(frozen=True, eq=False)
class Step:
    def apply(self, rows: Rows) -> Rows:
        return rows

    def column_before(self, column: int) -> int:
        return column


@dataclass(frozen=True, eq=False)
class FewGenes(Step):
    """Drops the rows that have few positive values."""

    min_genes: int | None = None
    counted_columns: Array | None = None  # flags, if not all count
    counted_names: list[str] | None = None
    _is_done: bool | None = None  # the source holds no such rows any more

    @property
    def is_on(self) -> bool:
        return bool(self.min_genes and not self._is_done)

    def over(self, flags: Array | None, features: Features) -> "FewGenes":
        columns, names = _named(flags, features)
        return replace(self, counted_columns=columns, counted_names=names)

    def keeps(self, rows: Rows) -> Array:
        counts = rows.stored > 0
        if self.counted_columns is not None:
            counts &= rows.by_column(self.counted_columns)
        return np.asarray(rows.row_sums(counts) >= (self.min_genes or 0))

    def apply(self, rows: Rows) -> Rows:
        return rows.only(np.flatnonzero(self.keeps(rows))) if self.is_on else rows


@dataclass(frozen=True, eq=False)
class Normalize(Step):
    """Finds what scales each row to one sum of counts, or to length 1. A row of zeros stays as it is."""

    normalize_total: float | None = None
    normalize_rows: bool | None = None
    measured_columns: Array | None = None  # flags those that a row's size is taken over, if not all
    measured_names: list[str] | None = None

    @property
    def is_on(self) -> bool:
        return bool(self.normalize_total or self.normalize_rows)

    def over(self, flags: Array, features: Features) -> "Normalize":
        columns, names = _named(flags, features)
        return replace(self, measured_columns=columns, measured_names=names)

    def apply(self, rows: Rows) -> Rows:
        if not self.is_on:
            return rows
        measured = rows
        if self.measured_columns is not None:
            measured = rows.with_stored(np.where(rows.by_column(self.measured_columns), rows.stored, 0))
        sizes = _total(measured) / self.normalize_total if self.normalize_total else measured.lengths()
        return replace(rows, sizes=sizes)


@dataclass(frozen=True, eq=False)
class Rescale(Step):
    """The second half of `Normalize`, which comes after the choice of columns and so has less to do."""

    def apply(self, rows: Rows) -> Rows:
        return rows if rows.sizes is None else replace(rows.divided(rows.sizes), sizes=None)


@dataclass(frozen=True, eq=False)
class Blank(Step):
    """Makes gaps of the cells that lie in a selection's grid, but outside the selection."""

    flags: Array | None = None

    @property
    def is_on(self) -> bool:
        return self.flags is not None

    def apply(self, rows: Rows) -> Rows:
        if self.flags is None:
            return rows
        return rows.with_stored(np.where(self.flags, np.float32(np.nan), rows.stored))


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
        if self.feature_mask is None:
            return rows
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

    @property
    def is_on(self) -> bool:
        return self.metric == "cosine"

    def apply(self, rows: Rows) -> Rows:
        if not self.is_on:
            return rows
        factor = self._factor
        if isinstance(values := rows.values, Residuals):
            block = make_block(values, rows.numbers, Centering(np.zeros(values.shape[1]), DOUBLE, factor))
            lengths = np.sqrt(block.squared_norms)
            rows = replace(rows, values=values.scaled(1 / np.where(lengths > 0, lengths, 1)))
        else:
            lengths = (
                rows if factor is None else rows.with_stored(rows.stored * rows.by_column(factor))
            ).lengths()
            rows = rows.divided(lengths)
        if lengths.all():
            return rows
        rows.only(np.flatnonzero(lengths == 0)).require_finite()
        return rows.only(np.flatnonzero(lengths))


def _total(rows: Rows) -> Array:
    counts = rows.stored
    sums = rows.row_sums(counts)
    if np.isfinite(sums).all() and counts.min(initial=0) >= 0:
        return sums
    rows.refuse(
        (counts < 0) | np.isinf(counts), "is negative or infinite, but --normalize-total is for counts."
    )
    return rows.row_sums(np.nan_to_num(counts))


def _named(flags: Array | None, features: Features) -> tuple[Array | None, list[str] | None]:
    """Flags of some columns, and their names, by which they are found again in other input."""
    if flags is None or flags.all():
        return None, features.names
    return flags, features.chosen(np.flatnonzero(flags)).names
