"""What --average means for a source: which of its rows form each period."""

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, listing, note, require
from mpipca.labels import matching, times
from mpipca.labels.grid import Coordinate
from mpipca.labels.periods import periods_of
from mpipca.labels.rows import FILE
from mpipca.preparation.selection import times_of
from mpipca.sources.base import Source


def whole_periods(source: Source, period: str) -> tuple[Array, Coordinate, Array]:
    """The arguments of `Averaged`: each row's period or -1, the rows' dates, and each period's first row."""
    if (dates := times_of(source)) is None:
        raise InputError(
            f"--average needs the rows' dates, and {source.name} has none. "
            "Give it a time coordinate, or a column of dates such as 2000-01-31."
        )
    are_known = not np.isnan(dates.values).any()
    require(
        are_known, f"Some times of {source.name} are missing. Leave them out with --select {dates.name}=:."
    )
    found = periods_of(dates, period, _series(source, dates))
    whole = np.flatnonzero(~found.is_cut_short)
    require(whole.size, f"{source.name} holds no whole {period}. Give more rows, or a shorter --average.")
    if found.is_cut_short.any():
        firsts = times.as_text(dates.changed(lambda values: values[found.first_rows[found.is_cut_short]]))
        note(
            f"Dropped each {period} that the data's start or end cuts short: "
            f"the rows from {listing(dict.fromkeys(firsts))}."
        )
    whole = whole[np.argsort(found.first_rows[whole])]
    places = np.full(len(found.first_rows), -1)
    places[whole] = np.arange(len(whole))
    return places[found.of_rows], dates, found.first_rows[whole]


def _series(source: Source, dates: Coordinate) -> Array:
    """A number for each row's series. Other sample axes tell them apart, as do files that repeat times."""
    labels = source.row_labels
    series = np.zeros(source.n_rows, np.int64)

    def codes(name: str) -> Array:
        values, places = matching.condensed(labels.columns[name], source.n_rows)
        return np.unique(values.astype(str), return_inverse=True)[1][places]

    def count_pairs(one: Array, other: Array) -> int:
        return len(np.unique(_paired(one, other)))

    moments = np.unique(dates.values, return_inverse=True)[1]
    for name in labels.of_axes:
        own = codes(name)
        is_time_axis = count_pairs(own, moments) == moments.max() + 1
        series = series if is_time_axis else _paired(series, own)
    if FILE in labels.columns and source.kind == "grid":
        with_files = _paired(series, codes(FILE))
        are_members = count_pairs(with_files, moments) >= 2 * count_pairs(series, moments)
        series = with_files if are_members else series
    return series


def _paired(one: Array, other: Array) -> Array:
    """A number from 0 for each distinct pair of such numbers."""
    return np.unique(one * (other.max() + 1) + other, return_inverse=True)[1]
