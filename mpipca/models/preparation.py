"""What is done to a row before a solver or a model sees it.

The order: normalize, log, select columns, leave out masked ones, mend gaps; then centre,
standardize and weight, which blocks apply through their frame.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix
from mpipca.errors import InputError, require
from mpipca.models import columns
from mpipca.sources.base import Source
from mpipca.sources.stack import feature_difference
from mpipca.storage.documents import Document
from mpipca.storage.grid import Grid

_ARRAYS = ("feature_names", "feature_index", "feature_mask", "feature_weights", "fill_values", "scale")
_ATTRIBUTES = ("input_features", "sample_axis", "normalize_total", "log1p", "missing")


class BadValue(Exception):
    """A value that cannot be prepared, in one of the rows at hand or, if None, in the input's first."""

    def __init__(self, row: int | None, column: int, problem: str) -> None:
        self.row, self.column, self.problem = row, column, problem


@dataclass(frozen=True, eq=False)
class Preparation:
    """Arrays have an entry for each selected feature, masked ones included."""

    input_features: int
    feature_shape: tuple[int, ...]
    sample_axis: int = 0
    normalize_total: float | None = None
    log1p: bool = False
    missing: str = "error"
    feature_index: Array | None = None
    feature_names: list[str] | None = None
    grid: Grid | None = None
    feature_mask: Array | None = None  # true where a column is missing in every row
    fill_values: Array | None = None
    scale: Array | None = None
    feature_weights: Array | None = None

    @property
    def n_selected(self) -> int:
        return math.prod(self.feature_shape)

    @property
    def n_kept(self) -> int:
        return self.n_selected - (0 if self.feature_mask is None else int(self.feature_mask.sum()))

    @property
    def factor(self) -> Array | None:
        """What each kept column is multiplied by, after centring."""
        if self.scale is None and self.feature_weights is None:
            return None
        weights = 1 if self.feature_weights is None else self.feature_weights
        return self.kept(np.divide(weights, 1 if self.scale is None else self.scale))

    @property
    def changes_rows(self) -> bool:
        selects = self.feature_index is not None or self.feature_mask is not None
        return selects or bool(self.normalize_total) or self.log1p or self.missing != "error"

    def dtype(self, stored: DType) -> DType:
        return DOUBLE if self.normalize_total or self.log1p or self.missing == "mean" else stored

    def kept(self, values: Array) -> Array:
        return values if self.feature_mask is None else values[..., ~self.feature_mask]

    def expanded(self, values: Array) -> Array:
        """The reverse of `kept`, with NaN in the masked columns."""
        if self.feature_mask is None:
            return values
        full = np.full((*values.shape[:-1], self.n_selected), np.nan, values.dtype)
        full[..., ~self.feature_mask] = values
        return full

    def input_column(self, selected: int) -> int:
        return int(selected if self.feature_index is None else self.feature_index[selected])

    def input_column_of_kept(self, kept: int) -> int:
        return self.input_column(self.kept(np.arange(self.n_selected))[kept])

    def label(self, kept: int) -> str:
        selected = self.kept(np.arange(self.n_selected))[kept]
        return self.feature_names[selected] if self.feature_names else str(self.input_column(selected))

    def apply(self, rows: Matrix, fitting: bool) -> tuple[Matrix, Array | None, int]:
        """The prepared rows; which of the given rows they are, if not all; and the count of gaps met."""
        if self.normalize_total:
            rows = _normalized(rows, self.normalize_total)
        if self.feature_index is not None:
            rows = _columns(rows, self.feature_index)
        if self.log1p:
            if place := first_where(rows, _values(rows) <= -1):
                problem = "is -1 or less, so --log1p cannot take it. Is the input already scaled?"
                raise BadValue(place[0], self.input_column(place[1]), problem)
            rows = _with_values(rows, np.log1p(_values(rows), dtype=DOUBLE))
        if self.feature_mask is not None:
            rows = self._without_masked(rows, self.feature_mask, fitting)
        if self.missing == "error":
            return rows, None, 0
        gaps = np.isnan(_values(rows))
        if not gaps.any():
            return rows, None, 0
        if self.missing == "drop-rows":
            complete = np.flatnonzero(_with_values(rows, gaps).sum(axis=1) == 0)
            return rows[complete], complete, int(gaps.sum())
        assert self.fill_values is not None
        fill = self.kept(self.fill_values)
        fill = fill if isinstance(rows, np.ndarray) else fill[rows.indices]
        return _with_values(rows, np.where(gaps, fill, _values(rows))), None, int(gaps.sum())

    def bound_to(self, source: Source) -> "Preparation":
        """This preparation with its columns found in other input, which it must fit."""
        width = source.n_features
        require(
            not self.normalize_total or width == self.input_features,
            f"{source.name} has {width:,} features, but the model normalizes each row over "
            f"{self.input_features:,}. Give input with the same columns as the fit had.",
        )
        if self.feature_names and source.feature_names:
            index = columns.match(source, self.feature_names, self.feature_index)
        elif self.feature_index is None:
            if difference := feature_difference(self, source):
                raise InputError(
                    f"{source.name} does not fit the model: {difference}. Check --dataset and --sample-axis."
                )
            index = None
        else:
            require(
                width in (self.input_features, self.n_selected),
                f"{source.name} does not fit the model: its rows have {width:,} features, and the model "
                f"takes {self.n_selected:,} out of {self.input_features:,}.",
            )
            index = self.feature_index if width == self.input_features else None
        columns.check_usable(source, index)
        return replace(self, input_features=width, feature_index=index)

    def store_in(self, document: Document) -> Document:
        document.attributes |= {name: getattr(self, name) for name in (*_ATTRIBUTES, "feature_shape")}
        document.arrays |= {name: getattr(self, name) for name in _ARRAYS}
        document.arrays |= self.grid.stored() if self.grid else {}
        return document

    @classmethod
    def restore(cls, document: Document) -> "Preparation":
        values: dict[str, Any] = {name: document.attributes.get(name) for name in _ATTRIBUTES}
        values |= {name: document.arrays.get(name) for name in _ARRAYS}
        shape = tuple(int(size) for size in np.ravel(document.attributes["feature_shape"]))
        return cls(feature_shape=shape, grid=Grid.restore(document.arrays), **values)

    def _without_masked(self, rows: Matrix, mask: Array, fitting: bool) -> Matrix:
        if fitting:  # the mask may have come from a sample, which always holds the first row
            masked = np.flatnonzero(mask)
            values = _columns(rows, masked)
            values = values if isinstance(values, np.ndarray) else values.toarray()
            if place := first_where(values, ~np.isnan(values)):
                raise BadValue(None, self.input_column(masked[place[1]]), GAP)
        return _columns(rows, np.flatnonzero(~mask))


GAP = (
    "is missing (NaN). Use --missing drop-rows to leave such rows out, "
    "or --missing mean to fill gaps with their column's mean."
)


def first_non_finite(rows: Matrix) -> tuple[int, int, str] | None:
    """The row and column of the first value that is not finite, and what to say about it."""
    place = first_where(rows, ~np.isfinite(_values(rows)))
    if place is None:
        return None
    value = rows[place]
    return (*place, GAP if np.isnan(value) else f"is {value}. Mend it, or store NaN there and use --missing.")


def first_where(rows: Matrix, flags: Array) -> tuple[int, int] | None:
    if not flags.any():
        return None
    cell = int(flags.argmax())
    if isinstance(rows, np.ndarray):
        return divmod(cell, rows.shape[1])
    return int(np.searchsorted(rows.indptr, cell, side="right")) - 1, int(rows.indices[cell])


def _normalized(rows: Matrix, total: float) -> Matrix:
    values = _values(rows)
    if place := first_where(rows, (values < 0) | np.isinf(values)):
        raise BadValue(*place, "is negative or infinite, but --normalize-total is for counts.")
    sums = _with_values(rows, np.nan_to_num(values.astype(DOUBLE))).sum(axis=1)
    factors = total / np.where(sums > 0, sums, 1)
    if isinstance(rows, np.ndarray):
        return rows * factors[:, None]
    return _with_values(rows, values * np.repeat(factors, np.diff(rows.indptr)))


def _columns(rows: Matrix, index: Array) -> Matrix:
    return rows.take(index, axis=1) if isinstance(rows, np.ndarray) else rows[:, index]


def _values(rows: Matrix) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.data


def _with_values(rows: Matrix, values: Array) -> Matrix:
    if isinstance(rows, np.ndarray):
        return values
    return type(rows)((values, rows.indices, rows.indptr), shape=rows.shape)
