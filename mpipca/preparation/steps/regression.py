"""The step that takes a small regression out of the rows: group means, and a trend."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, aligned_zeros, as_dense, is_sparse, spans
from mpipca.errors import InputError, listing, note, require, warn
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.values.residuals import Residuals
from mpipca.labels import times
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import as_texts
from mpipca.preparation.rows import Rows
from mpipca.preparation.selection import groups_of, row_label, text_labels, times_of
from mpipca.preparation.step import Step, StepRequest, TrainingRows, by_feature, entry, setting
from mpipca.sources.base import Source

_PIECE_VALUES = 2**15  # of a float64 temporary that should stay in cache
_NO_SPREAD = 1e-12  # of the times within groups, against that of all
_NOISE = 1e-13  # what rounding leaves of a column that is all explained, against its fit
# A date whose day and month could be either way round.
_OTHER_DATE = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}")
_SAME_SUM = 1e-6  # a copy of a row in float32, or in another order, has the same sum to within this


@dataclass(frozen=True, eq=False)
class Regress(Step, name="regression", place=80, needs_whole_rows=False):
    """Subtracts each group's mean and a linear trend, which it fits together by least squares.

    Without `center_by`, all rows are one group. Without `trend_units`, time is the row's number.
    """

    center_by: str | None = setting("center_by")
    detrend: bool | None = setting("detrend")
    group_names: list[str] | None = entry("group_names")
    group_means: Array | None = by_feature("group_means")  # (groups, d), at the trend's origin
    trend: Array | None = by_feature("trend", is_required=False)
    trend_units: str | None = entry("trend_units")
    trend_calendar: str | None = entry("trend_calendar")
    trend_origin: float | None = entry("trend_origin")
    first_row_size: float | None = entry("trend_first_row")  # tells whether row numbers are the fit's
    # "shifted" if the groups are of dates that a zone or bounds moved; "stamps" if the fit passed over those.
    group_dates: str | None = entry("group_dates")
    kept_label: str | None = entry(None)  # that scores carry in place of `center_by`
    time_label: str | None = entry(None)  # if the times are a table's dates, and no coordinate
    groups: Array | None = entry(None)  # of each row; -1 for one that the fit never saw
    times: Array | None = entry(None)  # of each row, from the origin
    refusal: str = entry(None, "")  # of rows of such groups

    leaves = "centred"

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        step = super().requested(request)
        step = step.along(request.source) if step.is_on else step
        counts_rows = step.detrend and not step.trend_units and request.can_read
        return replace(step, first_row_size=_first_row_size(request.source)) if counts_rows else step

    @property
    def is_on(self) -> bool:
        return bool(self.center_by or self.detrend) or self.groups is not None

    def along(self, source: Source) -> Self:
        """The step with the group and the time of each of a source's rows."""
        return self._grouped(source)._timed(source)

    @property
    def numbers_per_feature(self) -> int:
        return self._group_count + 1

    @property
    def row_labels(self) -> list[str]:
        return [word for word in (self.kept_label or self.center_by, self.time_label) if word]

    def learned(self, training: TrainingRows) -> Self:
        """The step with its means and its trend.

        A group whose rows are all dropped or weightless is forgotten.
        """
        d = training.width(self)
        by_group = (self._group_count,)
        shapes = {"weights": by_group, "times": by_group, "sums": (*by_group, d)}
        shapes |= {"timed_sums": (d,), "squared_times": (1,)}
        sums = training.summed(
            self, {name: aligned_zeros(shape) for name, shape in shapes.items()}, self._add
        )
        is_seen = sums["weights"] > 0
        require(is_seen.any(), "Every row that is left weighs nothing. Give some rows a positive weight.")
        weights = np.where(is_seen, sums["weights"], 1)
        means = sums["sums"] / weights[:, None]
        trend = None
        if self.times is not None:
            mean_times = sums["times"] / weights
            time_variation = sums["squared_times"][0] - mean_times @ sums["times"]
            require(
                time_variation > _NO_SPREAD * sums["squared_times"][0],
                "--detrend needs rows of different times within a group, and there are none. Leave it out.",
            )
            trend = (sums["timed_sums"] - mean_times @ sums["sums"]) / time_variation
            means -= np.outer(mean_times, trend)
        means += training.shift
        return replace(self._of_groups(is_seen), group_means=means[is_seen], trend=trend)

    @property
    def noise(self) -> Array | float:
        if self.group_means is None:
            return 0
        size = np.abs(self.group_means).max(axis=0)
        if self.trend is not None and self.times is not None:
            size += np.abs(self.times).max() * np.abs(self.trend)
        return _NOISE * size

    def apply(self, rows: Rows) -> Rows:
        numbers = np.asarray(rows.numbers, np.int64)
        groups = self._known_groups(numbers)
        if is_sparse(rows.values):
            own_times = None if self.times is None else self.times[numbers]
            return replace(rows, values=Residuals.of(rows.values, groups, own_times, self._coefficients))
        residuals = np.empty(rows.values.shape)
        for part in spans(0, len(rows), _PIECE_VALUES // max(1, residuals.shape[1])):
            np.subtract(rows.values[part], self._fitted(numbers[part]), out=residuals[part])
        return replace(rows, values=residuals)

    def invert(self, values: Array, numbers: Array) -> Array:
        if self.groups is not None:
            if self.refusal:  # scores of rows that were dropped are NaN, whatever their group
                self._known_groups(numbers[np.isfinite(values).any(axis=1)])
            values += self._fitted(numbers)
        return values

    def of_rows(self, index: Array) -> Self:
        assert self.groups is not None
        own_times = None if self.times is None else self.times[index]
        step = replace(self, groups=self.groups[index], times=own_times)
        return step._of_groups(np.bincount(self.groups[index], minlength=self._group_count) > 0)

    def for_rows(self, source: Source | None, are_all_used: bool, are_scores: bool) -> Self:
        if source is None:
            return replace(self, groups=None, times=None)
        try:
            step = self.along(source)
        except InputError as error:
            if not are_scores:
                raise
            warn(f"The result holds anomalies, without the group means and the trend. {error}")
            return replace(self, groups=None, times=None)
        require(not (are_all_used and step.refusal), step.refusal)
        if self.detrend and not self.trend_units and not self._has_own_rows(source, are_scores):
            warn(
                f"The model's trend runs along the numbers of the fit's rows, and {source.name} holds other "
                "rows. The result is right only if they start where the fit's did. Give all of the fit's "
                "rows, or fit input that has times."
            )
        return step

    @property
    def _group_count(self) -> int:
        return len(self.group_names or [""])

    @cached_property
    def _coefficients(self) -> Array:
        assert self.group_means is not None
        return self.group_means if self.trend is None else np.vstack([self.group_means, self.trend])

    def _known_groups(self, numbers: Array) -> Array:
        assert self.groups is not None
        groups = self.groups[numbers]
        require(groups.min(initial=0) >= 0, self.refusal)
        return groups

    def _fitted(self, numbers: Array) -> Array:
        assert self.group_means is not None and self.groups is not None
        values = self.group_means[self.groups[numbers]]
        if self.trend is not None and self.times is not None:
            values += self.times[numbers, None] * self.trend
        return values

    def _add(self, sums: State, block: Block) -> None:
        groups = self._known_groups(block.rows).astype(np.int64)
        weights = block.row_weights
        block.add_by_label(sums["sums"], groups)
        sums["weights"] += np.bincount(groups, weights, self._group_count)
        if self.times is not None:
            timed = weights * self.times[block.rows]
            sums["timed_sums"] += block.transposed_times(timed[:, None])[:, 0]
            sums["times"] += np.bincount(groups, timed, self._group_count)
            sums["squared_times"] += timed @ self.times[block.rows]

    def _of_groups(self, flags: Array) -> Self:
        """The step with only these groups. The others' rows count for nothing, and so may join any."""
        if flags.all() or self.group_names is None:
            return self
        places = np.maximum(0, flags.cumsum(dtype=np.int32) - 1)
        names = [self.group_names[one] for one in np.flatnonzero(flags)]
        return replace(self, group_names=names, groups=places[self.groups])

    def _grouped(self, source: Source) -> Self:
        """The step with each row's group. A new step takes its groups' names from the rows."""
        if not (word := self.center_by):
            return replace(self, groups=np.zeros(source.n_rows, np.int8))
        names, own_groups = groups_of("--center-by", source, word, by_stamps=self.group_dates == "stamps")
        is_coarse = self.group_names or len(names) < source.n_rows
        require(is_coarse, f"--center-by {word} makes each row a group of its own. Give a coarser label.")
        known = {name: number for number, name in enumerate(self.group_names or names)}
        groups = np.array([known.get(name, -1) for name in names], np.int32)[own_groups]
        unknown = listing(name for name in names if name not in known)
        refusal = unknown and (
            f"The model never saw {word} = {unknown}. It has means for: {listing(known, 20)}. "
            "Choose those rows with --select, or fit again."
        )
        return replace(self._dated(source, word), group_names=list(known), groups=groups, refusal=refusal)

    def _dated(self, source: Source, word: str) -> Self:
        """The step that knows whether a zone or bounds moved its groups' dates.

        A model's step warns if the fit's were moved and these are not.
        """
        owner, _, part = word.rpartition(".")
        if part not in times.PARTS or (label := row_label(source, owner)) is None:
            return self
        dates = times.from_label(owner, label, source.n_rows)
        if self.group_dates == "stamps":  # scores must then carry the dates, since their parts would be local
            return replace(self, kept_label=owner) if dates.is_zoned else self
        if self.group_names is None:
            return self if dates.shifts is None else replace(self, group_dates="shifted")
        if (
            self.group_dates
            and owner + times.IN_CALENDAR not in source.row_labels.columns
            and dates.shifts is None
            and part != "hour"
            and (times.part_of(dates, "day") == 1).all()
        ):
            warn(
                f"The fit's times were read with their bounds or their zone, and those of {source.name} have "
                "neither. If they are stamped as the fit's were, the groups are off by one. "
                "Give the file or the Dataset that has the bounds."
            )
        return self

    def _timed(self, source: Source) -> Self:
        """The step with each row's time. A new step takes its units and its origin from the rows."""
        if not self.detrend:
            return self
        is_new = self.trend_origin is None
        own = times_of(source) if is_new or self.trend_units else None
        step = replace(self, time_label=own.name if own and own is not source.row_labels.coordinate else None)
        if own and is_new:
            step = replace(step, trend_units=own.units, trend_calendar=times.calendar_of(own))
        elif is_new and source.kind == "table":
            texts = (as_texts(one.read(0, 1))[0] for one in text_labels(source).values())
            say = warn if any(map(_OTHER_DATE.match, texts)) else note
            say(
                f"{source.name} has no dates written like 2000-01-31, so the trend runs along "
                "the rows' numbers."
            )
        if not step.trend_units:
            values = np.arange(source.n_rows, dtype=DOUBLE)
        elif own:
            about = {"units": step.trend_units, "calendar": step.trend_calendar}
            like = Coordinate("", (), np.empty(0), about)
            values = times.converted(source.name, own, like).values.astype(DOUBLE)
        else:
            raise InputError(
                f"The model's trend is in time, and {source.name} has no times. "
                "Give input with a time coordinate."
            )
        are_known = np.isfinite(values).all()
        require(are_known, f"Some times of {source.name} are missing. Mend them, or leave out --detrend.")
        origin = float(values.mean()) if step.trend_origin is None else step.trend_origin
        values -= origin
        return replace(step, trend_origin=origin, times=values)

    def _has_own_rows(self, source: Source, are_scores: bool) -> bool:
        """Whether these rows are as many as the fit's, and start with the same one."""
        if (source.n_rows - 1) / 2 != self.trend_origin:
            return False
        size = None if are_scores or self.first_row_size is None else _first_row_size(source)
        return size is None or bool(np.isclose(size, self.first_row_size or 0, rtol=_SAME_SUM, atol=0))


def _first_row_size(source: Source) -> float | None:
    """The sum of the first row's absolute values; None if another rank holds it."""
    if source.layout.own_rows == (0, 0):
        return None
    return float(np.nansum(np.abs(as_dense(source.read(slice(0, 1))), dtype=DOUBLE)))
