"""A small regression that is taken out of the rows: group means and a trend. And the clipping after it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, Matrix, State, aligned_zeros, is_sparse, spans
from mpipca.errors import InputError, listing, require
from mpipca.kernels.blocks import Block
from mpipca.kernels.residuals import Residuals
from mpipca.labels import matching, times
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import as_texts
from mpipca.preparation.rows import Rows
from mpipca.preparation.selection import required_row_label
from mpipca.preparation.steps import Step
from mpipca.sources.base import Source

_PIECE_VALUES = 2**15  # of a float64 temporary that should stay in cache
_NO_SPREAD = 1e-12  # of the times within groups, against that of all
# What rounding leaves of a column that is all explained, against its fit. Sparse rows are squared first.
_DENSE_NOISE, _SPARSE_NOISE = 1e-13, 1e-6


@dataclass(frozen=True, eq=False)
class Design:
    """Each row's group, and its time from the trend's origin."""

    groups: Array
    group_count: int
    times: Array | None

    def empty_sums(self, d: int) -> State:
        by_group = {name: np.zeros(self.group_count) for name in ("weights", "times")}
        sums = {"sums": aligned_zeros((self.group_count, d)), "timed_sums": np.zeros(d)}
        return by_group | sums | {"squared_times": np.zeros(1)}

    def add(self, sums: State, block: Block) -> None:
        """The block must be in float64."""
        groups, weights = self.groups[block.rows], block.row_weights
        block.add_by_label(sums["sums"], groups)
        sums["weights"] += np.bincount(groups, weights, self.group_count)
        if self.times is not None:
            timed = weights * self.times[block.rows]
            sums["timed_sums"] += block.transposed_times(timed[:, None])[:, 0]
            sums["times"] += np.bincount(groups, timed, self.group_count)
            sums["squared_times"] += timed @ self.times[block.rows]

    def solved(self, sums: State, shift: Array) -> tuple[Array, Array | None]:
        """The groups' means at the origin, and the trend, by least squares."""
        weights = np.where(sums["weights"] > 0, sums["weights"], 1)
        means = sums["sums"] / weights[:, None]
        if self.times is None:
            return shift + means, None
        mean_times = sums["times"] / weights
        spread = sums["squared_times"][0] - mean_times @ sums["times"]
        require(
            spread > _NO_SPREAD * sums["squared_times"][0],
            "--detrend needs rows of different times within a group, and there are none. Leave it out.",
        )
        trend = (sums["timed_sums"] - mean_times @ sums["sums"]) / spread
        return shift + (means - np.outer(mean_times, trend)), trend


@dataclass(frozen=True, eq=False)
class Regress(Step):
    """Without `center_by`, all rows are one group. Without `trend_units`, time is the row's number."""

    center_by: str | None = None
    detrend: bool | None = None
    group_names: list[str] | None = None
    trend_units: str | None = None
    trend_calendar: str | None = None
    trend_origin: float | None = None
    group_means: Array | None = None
    trend: Array | None = None
    _design: Design | None = None

    @property
    def is_on(self) -> bool:
        return bool(self.center_by or self.detrend)

    @property
    def design(self) -> Design:
        assert self._design is not None
        return self._design

    def bound_to(self, source: Source) -> "Regress":
        """With the design of these rows. A new step takes its groups and its origin from them."""
        if not self.is_on:
            return self
        step, groups = self, np.zeros(source.n_rows, np.int64)
        if self.center_by:
            step, groups = self._grouped(source, self.center_by)
        step, own_times = step._timed(source) if self.detrend else (step, None)
        return replace(step, _design=Design(groups, len(step.group_names or [""]), own_times))

    def of_rows(self, index: Array) -> "Regress":
        """Before it has learned: for some of its rows, and the groups that those have."""
        if not self.is_on:
            return self
        used, groups = np.unique(self.design.groups[index], return_inverse=True)
        design = Design(groups, len(used), None if self.design.times is None else self.design.times[index])
        return replace(
            self, group_names=self.group_names and [self.group_names[one] for one in used], _design=design
        )

    def fitted(self, numbers: range | Array, columns: Array | slice = slice(None)) -> Array:
        assert self.group_means is not None
        values = self.group_means[:, columns][self.design.groups[numbers]]
        if self.trend is not None and self.design.times is not None:
            values += self.design.times[numbers, None] * self.trend[columns]
        return values

    def noise(self, is_sparse: bool) -> Array | float:
        """A deviation up to which a column counts as constant."""
        if self.group_means is None:
            return 0
        longest = 0 if self.design.times is None else np.abs(self.design.times).max()
        size = np.abs(self.group_means).max(axis=0) + (
            0 if self.trend is None else longest * np.abs(self.trend)
        )
        return size * (_SPARSE_NOISE if is_sparse else _DENSE_NOISE)

    def apply(self, rows: Rows) -> Rows:
        if self.group_means is None:
            return rows
        numbers = np.asarray(rows.numbers, np.int64)
        if is_sparse(rows.values):
            own_times = None if self.design.times is None else self.design.times[numbers]
            values = Residuals.of(
                rows.values, self.design.groups[numbers], own_times, self.group_means, self.trend
            )
            return replace(rows, values=values)
        residuals = np.empty(rows.values.shape)
        for part in spans(0, len(rows), _PIECE_VALUES // residuals.shape[1]):
            np.subtract(rows.values[part], self.fitted(numbers[part]), out=residuals[part])
        return replace(rows, values=residuals)

    def _grouped(self, source: Source, word: str) -> tuple["Regress", Array]:
        values = matching.readable(required_row_label("--center-by", source, word), source.n_rows)
        is_whole = values.dtype.kind == "f" and not (values % 1).any()
        values = values.astype(np.int64) if is_whole else values
        distinct, groups = np.unique(
            np.array(as_texts(values)) if values.dtype.kind == "O" else values, return_inverse=True
        )
        names = as_texts(distinct)
        for gap in {"", "nan"} & set(names):
            row = int((groups == names.index(gap)).argmax())
            raise InputError(
                f"{word} is missing in row {row} of {source.name}. Mend it, "
                "or leave such rows out with --select."
            )
        if self.group_names is None:
            require(
                len(names) < source.n_rows,
                f"--center-by {word} makes each row a group of its own. Give a coarser label.",
            )
            return replace(self, group_names=names), groups
        places = {name: place for place, name in enumerate(self.group_names)}
        require(
            set(names) <= set(places),
            f"The model never saw {word} = {listing(name for name in names if name not in places)}. "
            f"It has means for: {listing(places, 20)}. Choose those rows with --select, or fit again.",
        )
        return self, np.array([places[name] for name in names])[groups]

    def _timed(self, source: Source) -> tuple["Regress", Array]:
        step, own = self, source.row_labels.coordinate
        is_dated = bool(own and own.is_time)
        if own and is_dated and self.trend_origin is None:
            step = replace(self, trend_units=own.units, trend_calendar=times.calendar_of(own))
        values = np.arange(source.n_rows, dtype=DOUBLE)
        if step.trend_units:
            require(
                is_dated,
                f"The model's trend is in time, and {source.name} has no times. "
                "Give input with a time coordinate.",
            )
            assert own
            like = Coordinate("", (), values, {"units": step.trend_units, "calendar": step.trend_calendar})
            values = times.converted(source.name, own, like).astype(DOUBLE)
            require(
                np.isfinite(values).all(),
                f"Some times of {source.name} are missing. Mend them, or leave out --detrend.",
            )
        origin = float(values.mean()) if step.trend_origin is None else step.trend_origin
        return replace(step, trend_origin=origin), values - origin


@dataclass(frozen=True, eq=False)
class Clip(Step):
    """Limits each column to its mean plus or minus so many of its deviations."""

    clip: float | None = None
    clip_limits: Array | None = None  # (2, d), in the units of the rows

    def around(self, mean: Array, scale: Array) -> "Clip":
        return (
            self
            if self.clip is None
            else replace(self, clip_limits=mean + np.outer([-self.clip, self.clip], scale))
        )

    def apply(self, rows: Rows) -> Rows:
        if self.clip_limits is None:
            return rows
        values, (low, high) = rows.values, self.clip_limits
        if isinstance(values, Residuals):
            return replace(rows, values=replace(values, stored=_clipped(values.stored, low, high, values)))
        if is_sparse(values):
            return replace(rows, values=_clipped(values, low, high, None))
        values = np.asarray(values)
        return replace(rows, values=np.where(np.isinf(values), values, np.clip(values, low, high)))


def _clipped(stored: Matrix, low: Array, high: Array, residuals: Residuals | None) -> Any:
    """Zeros change only where the limits exclude them, and such columns are mostly stored anyway."""
    from scipy import sparse

    columns, values = stored.indices, stored.data
    fitted = 0 if residuals is None else residuals.fitted_at_stored()
    limited = np.where(
        np.isinf(values), values, np.clip(values, low[columns] + fitted, high[columns] + fitted)
    )
    clipped = sparse.csr_array((limited, columns, stored.indptr), shape=stored.shape)
    least, most = (0, 0) if residuals is None else residuals.fitted_range()
    if not (moving := np.flatnonzero((low + most > 0) | (high + least < 0))).size:
        return clipped
    fitted = 0 if residuals is None else residuals.fitted(moving)
    dense = clipped[:, moving].toarray()
    changes = sparse.coo_array(
        np.where(np.isfinite(dense), np.clip(dense, low[moving] + fitted, high[moving] + fitted) - dense, 0)
    )
    clipped = clipped + sparse.csr_array(
        (changes.data, (changes.row, moving[changes.col])), shape=stored.shape
    )
    clipped.sort_indices()
    return clipped
