"""Times by the CF conventions, in any calendar."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.arrays import Array, spans
from mpipca.errors import InputError, import_extra, warn
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import OBJECT_ROWS

PARTS = ("year", "month", "day", "hour", "dayofyear", "dayofweek", "quarter", "season")
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"], object)
_ATTRIBUTES = {"dayofyear": "dayofyr", "dayofweek": "dayofwk", "quarter": "month", "season": "month"}
_SAME_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
REAL_CALENDARS = {"standard", "proleptic_gregorian"}
_EPOCH = "days since 1970-01-01"


def calendar_of(times: Coordinate) -> str:
    calendar = str(times.attributes.get("calendar", "standard")).lower()
    return _SAME_CALENDARS.get(calendar, calendar)


def dates_of(times: Coordinate) -> Array:
    cftime = import_extra("cftime", "netcdf", "Reading dates")
    try:
        if not np.isfinite(times.values).all():
            raise ValueError("some are missing")
        return np.asarray(cftime.num2date(times.values, times.units, calendar_of(times)))
    except (ValueError, OverflowError, TypeError) as error:
        raise InputError(
            f"The values of {times.name}, in {times.units!r}, cannot be read as dates ({error}). Mend them."
        ) from None


def pieces_of(times: Coordinate) -> Iterator[Coordinate]:
    """A few thousand times after the other, since a date as an object takes hundreds of bytes."""
    values = times.values.reshape(-1)
    return (replace(times, values=values[part]) for part in spans(0, max(1, len(values)), OBJECT_ROWS))


def as_text(times: Coordinate) -> Array:
    """ISO 8601, which sorts as the dates do. Times that are all midnight are left out."""
    texts = [date.isoformat() for piece in pieces_of(times) for date in dates_of(piece)]
    has_only_days = all(text.endswith("T00:00:00") for text in texts)
    return np.array([text.partition("T")[0] for text in texts] if has_only_days else texts, object)


def part_of(times: Coordinate, part: str) -> Array:
    dates = (date for piece in pieces_of(times) for date in dates_of(piece))
    attribute = _ATTRIBUTES.get(part, part)
    values = np.fromiter((getattr(date, attribute) for date in dates), np.int32, times.values.size)
    if part == "season":
        return _SEASONS[values % 12 // 3]
    return (values + 2) // 3 if part == "quarter" else values


def converted(name: str, times: Coordinate, like: Coordinate, is_quiet: bool = False) -> Array:
    """In the units and the calendar of `like`, as the same dates."""
    own, wanted = calendar_of(times), calendar_of(like)
    if (times.units, own) == (like.units, wanted):
        return times.values
    cftime = import_extra("cftime", "netcdf", "Reading dates")

    def moved(dates: Array) -> Array:
        same = [cftime.datetime(*date.timetuple()[:6], date.microsecond, calendar=wanted) for date in dates]
        return np.asarray(cftime.date2num(same, like.units, wanted), float)

    try:
        values = np.concatenate([moved(dates_of(piece)) for piece in pieces_of(times)])
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"The times of {name}, of the calendar {own}, cannot be given in {like.units!r} of the calendar "
            f"{wanted} ({error}). Give the files the same time units and calendar."
        ) from None
    if own != wanted and {own, wanted} != REAL_CALENDARS and not is_quiet:
        warn(f"{name} has the calendar {own}. Its dates are kept, and counted in the calendar {wanted}.")
    return values


def from_dates(name: str, dates: Any, dimensions: tuple[str, ...] = ()) -> Coordinate:
    """Of NumPy's dates, or cftime's."""
    if dates.dtype.kind == "M":
        days, calendar = (dates - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"), "proleptic_gregorian"
    else:
        calendar = dates.flat[0].calendar
        days = import_extra("cftime", "netcdf", "Reading dates").date2num(dates, _EPOCH, calendar)
    return Coordinate(name, dimensions, np.asarray(days, float), {"units": _EPOCH, "calendar": calendar})
