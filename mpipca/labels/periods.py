"""Grouping rows by the year, season, month or day that they lie in."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.labels import times
from mpipca.labels.grid import Coordinate

_MONTHS = {"year": 12, "season": 3, "month": 1}
_USUAL_STEP = 0.9  # the quantile of the steps in time that spans a weekend between working days
_MISSING_STEP = 0.8  # of that step, by which a period must fall short: February against January


@dataclass(frozen=True)
class Periods:
    """The periods of some rows. Each series, such as a member of an ensemble, has periods of its own."""

    of_rows: Array  # each row's period, by its place here
    first_rows: Array  # the earliest row
    is_cut_short: Array  # by the start or the end of its series


def periods_of(dates: Coordinate, period: str, series: Array) -> Periods:
    """The periods of rows with these dates. `series` numbers the series of each row, from 0."""
    moments = dates.in_calendar.astype(DOUBLE)
    distinct, places = np.unique(moments, return_inverse=True)
    plain = replace(dates, values=distinct, shifts=None)
    starts = np.concatenate([_starts(piece, period) for piece in times.pieces_of(plain)])[places]
    order = np.lexsort((moments, series))
    is_new = np.r_[True, (np.diff(starts[order]) != 0) | (np.diff(series[order]) != 0)]
    of_rows = np.empty(len(order), np.int64)
    of_rows[order] = np.cumsum(is_new) - 1
    first_rows = order[is_new]
    last_rows = order[np.roll(is_new, -1)]
    steps = np.diff(moments[order])[~is_new[1:]]
    if not steps.any():
        return Periods(of_rows, first_rows, np.zeros(len(first_rows), bool))
    least = _MISSING_STEP * np.quantile(steps[steps > 0], _USUAL_STEP)
    ends, kinds = _ends_and_kinds(replace(plain, values=starts[first_rows]), period)
    opens_series = np.r_[True, np.diff(series[first_rows]) != 0]
    starts_late = _stands_out(moments[first_rows] - starts[first_rows], opens_series, kinds, least)
    ends_early = _stands_out(ends - moments[last_rows], np.roll(opens_series, -1), kinds, least)
    return Periods(of_rows, first_rows, starts_late | ends_early)


def _starts(dates: Coordinate, period: str) -> Array:
    """When the period of each date starts, in the dates' own units."""
    import cftime

    def first_day(date: Any) -> tuple[int, int, int]:
        months_in = {"year": date.month - 1, "season": date.month % 3}.get(period, 0)
        year, month = divmod(12 * date.year + date.month - 1 - months_in, 12)
        return year, month + 1, date.day if period == "day" else 1

    days, places = np.unique(list(map(first_day, times.dates_of(dates))), axis=0, return_inverse=True)
    starts = [cftime.datetime(*day, calendar=times.calendar_of(dates)) for day in days.tolist()]
    return times.numbers_of(starts, dates)[places.reshape(-1)]


def _ends_and_kinds(starts: Coordinate, period: str) -> tuple[Array, Array]:
    """When each period ends, and a number that it shares with those of its season."""
    distinct, places = np.unique(starts.values, return_inverse=True)
    firsts = times.dates_of(replace(starts, values=distinct))
    if period == "day":
        ends = [first + timedelta(days=1) for first in firsts]
    else:
        ends = [times.months_after(first, _MONTHS[period]) for first in firsts]
    kinds = np.array([first.month if period == "season" else 0 for first in firsts])
    return times.numbers_of(ends, starts)[places], kinds[places]


def _stands_out(margins: Array, is_outermost: Array, kinds: Array, least: float) -> Array:
    """Flags the outermost periods whose margin without rows is wider than that of their like.

    So a year is whole with only its summer, if all years have only that.
    """
    flags = np.zeros(len(margins), bool)
    for kind in np.unique(kinds[is_outermost]):
        like = margins[~is_outermost & (kinds == kind)]
        usual = like if like.size else margins[~is_outermost]
        if usual.size:
            flags |= is_outermost & (kinds == kind) & (margins >= np.median(usual) + least)
    return flags
