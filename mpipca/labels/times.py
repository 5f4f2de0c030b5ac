"""Times by the CF conventions, in any calendar. Whatever form they come in, they become a `Coordinate`."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, spans
from mpipca.errors import InputError, require, warn
from mpipca.labels import rows
from mpipca.labels.grid import Coordinate

PARTS = ("year", "month", "day", "hour", "dayofyear", "dayofweek", "quarter", "season")
REAL_CALENDARS = {"standard", "proleptic_gregorian"}
IN_CALENDAR = "_in_calendar"  # ends the name of the coordinate that holds shifted times in NetCDF and xarray
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"], object)
_ATTRIBUTES = {"dayofyear": "dayofyr", "dayofweek": "dayofwk", "quarter": "month", "season": "month"}
_SAME_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap", "360": "360_day"}
_MONTHS_IN = {"month": 1, "year": 12}  # units of no fixed length, which cftime refuses
_MONTH_DIGITS = 4  # a twelfth of a year in float32 still rounds to a whole month
_NUMPY_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_EPOCH = "1970-01-01"
_FIRST_GREGORIAN_YEAR = 1583
_WRITTEN = re.compile(r"(\d{4}(?:-\d\d){0,2})(?:([T ]\d\d[\d:.]*) ?(Z|UTC|([-+]\d\d):?(\d\d)?)?)?")
_NO_DATE = ("", "NA", "N/A", "NaT", "NaN", "nan", "None", "null")


def calendar_of(times: Coordinate) -> str:
    """The name of the times' calendar, in one spelling."""
    calendar = str(times.attributes.get("calendar", "standard")).lower()
    return _SAME_CALENDARS.get(calendar, calendar)


def are_usual(times: Coordinate) -> bool:
    """Whether other libraries read them as dates too, which those in months or years they do not."""
    try:
        dates_of(times.changed(lambda values: values.reshape(-1)[:1]))
    except InputError:
        return False
    return _unit_and_origin(times)[0] not in _MONTHS_IN


def dates_of(times: Coordinate) -> Array:
    """cftime's date for each time as the calendar reads it, or None for a gap."""
    numbers = times.in_calendar.reshape(-1)
    dates = np.full(len(numbers), None)
    is_known = ~np.isnan(numbers)
    try:
        dates[is_known] = _decoded(numbers[is_known], times) if is_known.any() else []
    except (ValueError, OverflowError, TypeError) as error:
        raise InputError(
            f"The values of {times.name}, in {times.units!r}, cannot be read as dates ({error}). Mend them."
        ) from None
    return dates


def numbers_of(dates: Any, like: Coordinate) -> Array:
    """The reverse of `dates_of`: dates of the calendar of `like`, in its units."""
    import cftime

    unit, origin = _unit_and_origin(like)
    if unit in _MONTHS_IN:
        start = cftime.num2date(0, f"days since {origin}", calendar_of(like))
        return np.array([_months_between(start, date) for date in dates]) / _MONTHS_IN[unit]
    units, factor = (f"microseconds since {origin}", 1000) if unit == "nanosecond" else (like.units, 1)
    return factor * np.asarray(cftime.date2num(list(dates), units, calendar_of(like)), DOUBLE)


def pieces_of(times: Coordinate) -> Iterator[Coordinate]:
    """The times in pieces of a few thousand, since a date as an object takes hundreds of bytes."""
    flat = times.changed(np.ravel)
    for part in spans(0, max(1, len(flat.values)), rows.OBJECT_ROWS):
        yield flat.changed(itemgetter(part))


def as_text(times: Coordinate) -> Array:
    """The times in ISO 8601, with None for a gap. Times of day that are all midnight are left out."""
    texts = [date and date.isoformat() for piece in pieces_of(times) for date in dates_of(piece)]
    if times.is_zoned and times.shifts is not None:
        code = {name: code for code, name in _NUMPY_UNITS.items()}[times.units.partition(" ")[0]]
        offsets = np.nan_to_num(times.shifts).astype(np.int64).astype(f"m8[{code}]")
        minutes = np.round(offsets / np.timedelta64(1, "m")).astype(int).tolist()
        texts = [text and text + _offset(ahead) for text, ahead in zip(texts, minutes, strict=True)]
    elif all(text.endswith("T00:00:00") for text in texts if text):
        texts = [text and text.partition("T")[0] for text in texts]
    return np.array(texts, object)


def readable(times: Coordinate) -> Array:
    """The times as text, or as their numbers if they cannot be read as dates."""
    try:
        return as_text(times)
    except InputError:
        return times.values


def as_datetimes(times: Coordinate) -> Array | None:
    """The times as NumPy's dates; None if those would name other days, or there are none."""
    try:
        texts = as_text(replace(times, is_zoned=False))
        dates = np.array(rows.as_texts(texts), "M8[us]")
    except ValueError:
        return None
    is_julian = calendar_of(times) == "standard" and (dates < np.datetime64(str(_FIRST_GREGORIAN_YEAR))).any()
    return dates if calendar_of(times) in REAL_CALENDARS and not is_julian else None


def part_of(times: Coordinate, part: str) -> Array:
    """One of the `PARTS` of each date. With gaps, the values are objects."""
    dates = (date for piece in pieces_of(times) for date in dates_of(piece))
    attribute = _ATTRIBUTES.get(part, part)
    values = np.fromiter((getattr(date, attribute, 0) for date in dates), np.int32, times.values.size)
    if part in ("season", "quarter"):
        values = _SEASONS[values % 12 // 3] if part == "season" else (values + 2) // 3
    is_gap = np.isnan(times.values.reshape(-1))
    return rows.with_gaps(values, is_gap) if is_gap.any() else values


def converted(name: str, times: Coordinate, like: Coordinate, is_quiet: bool = False) -> Coordinate:
    """The same dates, in the units and the calendar of `like`."""
    own = calendar_of(times)
    wanted = calendar_of(like)
    if (times.units, own) == (like.units, wanted):
        return times
    import cftime

    def moved(dates: Array) -> Array:
        numbers = np.full(len(dates), np.nan)
        is_known = dates.astype(bool)
        fields = ((*date.timetuple()[:6], date.microsecond) for date in dates[is_known])
        same = [cftime.datetime(*own_fields, calendar=wanted) for own_fields in fields]
        numbers[is_known] = numbers_of(same, like) if same else []
        return numbers

    def all_moved(some: Coordinate) -> Array:
        return np.concatenate([moved(dates_of(piece)) for piece in pieces_of(some)]).reshape(
            some.values.shape
        )

    try:
        values = all_moved(replace(times, shifts=None))
        shifts = None if times.shifts is None else all_moved(times) - values
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"The times of {name}, of the calendar {own}, cannot be given in {like.units!r} of the calendar "
            f"{wanted} ({error}). Give the files the same time units and calendar."
        ) from None
    if own != wanted and {own, wanted} != REAL_CALENDARS and not is_quiet:
        warn(f"{name} has the calendar {own}. Its dates are kept, and counted in the calendar {wanted}.")
    return replace(times, values=values, shifts=shifts, attributes=like.attributes)


def within_bounds(times: Coordinate, bounds: Array) -> Coordinate:
    """The times of means over these intervals (n, 2). One stamped at its end counts for its middle."""
    starts = bounds.min(axis=-1)
    ends = bounds.max(axis=-1)
    is_at_end = (starts < ends) & (times.values >= ends)
    if not is_at_end.any():
        return times
    return replace(times, shifts=np.where(is_at_end, starts / 2 + ends / 2 - times.values, 0))


def from_dates(name: str, dates: Array, dimensions: tuple[str, ...] = ()) -> Coordinate:
    """The coordinate of NumPy's dates or durations, in the coarsest unit that holds them; or of cftime's."""
    if dates.dtype.kind == "O":
        attributes = {"units": f"days since {_EPOCH}", "calendar": dates.flat[0].calendar}
        like = Coordinate(name, dimensions, np.empty(0), attributes)
        return replace(like, values=numbers_of(dates.flat, like).reshape(dates.shape))
    kind = dates.dtype.kind
    is_gap = np.isnat(dates)
    are_whole = (
        unit for unit in _NUMPY_UNITS if ((dates.astype(f"{kind}8[{unit}]") == dates) | is_gap).all()
    )
    unit = next(are_whole, "ns")
    values = dates.astype(f"{kind}8[{unit}]").astype(np.int64)
    attributes = {"units": _NUMPY_UNITS[unit], "dtype": "timedelta64[ns]"}  # by which xarray knows it
    if kind == "M":
        attributes = {"units": f"{_NUMPY_UNITS[unit]} since {_EPOCH}", "calendar": "proleptic_gregorian"}
    return Coordinate(
        name, dimensions, np.where(is_gap, np.nan, values) if is_gap.any() else values, attributes
    )


def from_label(name: str, label: rows.Label, n_rows: int) -> Coordinate:
    """The times of a label that holds dates, also as text. With a time zone, the local date counts."""
    if isinstance(label, Coordinate):
        require(
            label.is_time,
            f"{name} is in {label.units!r}, and so holds no dates. "
            "Give it units such as 'days since 2000-01-01'.",
        )
        return label
    parsed = (_parsed(name, piece) for piece in rows.pieces_of(label, n_rows))
    clocks, offsets = map(np.concatenate, zip(*parsed, strict=True))
    if np.isnat(offsets).all():
        return from_dates(name, clocks, ("row",))
    instants = clocks - np.where(np.isnat(offsets), np.timedelta64(0), offsets)
    both = from_dates(name, np.stack([instants, clocks]), ("row",))
    return replace(both, values=both.values[0], shifts=both.values[1] - both.values[0], is_zoned=True)


def holds_dates(label: rows.Label, n_rows: int) -> bool:
    """Whether its first value that is no gap is a date, with at least a year and a month."""
    if isinstance(label, Coordinate):
        return label.is_time
    values = next(rows.pieces_of(label, min(n_rows, rows.OBJECT_ROWS)))
    if values.dtype.kind != "O":
        return values.dtype.kind == "M"
    first = next((text for text in rows.as_texts(values) if text not in _NO_DATE), "")
    return bool(_WRITTEN.fullmatch(first) and re.match(r"\d{4}-(0[1-9]|1[0-2])", first))


def _parsed(name: str, values: Array) -> tuple[Array, Array]:
    """What the clock showed, and how far its zone is ahead of UTC, if that is told."""
    offsets = np.full(len(values), np.timedelta64("NaT", "m"))
    if values.dtype.kind == "M":
        return values, offsets
    clocks = ["NaT"] * len(values)
    try:
        for row, text in enumerate(rows.as_texts(values)):
            if parts := _WRITTEN.fullmatch(text):
                day, hour, zone, hours, minutes = parts.groups("")
                clocks[row] = day + hour
                if zone:
                    offsets[row] = 60 * int(hours or 0) + int(hours[:1] + (minutes or "0"))
            elif text not in _NO_DATE:
                raise ValueError(f"one is {text!r}")
        return np.array(clocks, "M8[us]"), offsets
    except ValueError as error:
        raise InputError(f"{name} holds no dates ({error}). Write them like 2000-01-31.") from None


def _unit_and_origin(times: Coordinate) -> tuple[str, str]:
    unit, _, origin = times.units.partition(" since ")
    return unit.strip().lower().removesuffix("s"), origin


def _decoded(numbers: Array, times: Coordinate) -> Any:
    import cftime

    unit, origin = _unit_and_origin(times)
    calendar = calendar_of(times)
    if unit == "nanosecond":
        return cftime.num2date(numbers // 1000, f"microseconds since {origin}", calendar)
    if unit not in _MONTHS_IN:
        return cftime.num2date(numbers, times.units, calendar)
    start = cftime.num2date(0, f"days since {origin}", calendar)
    dates = []
    for months in np.round(numbers.astype(DOUBLE) * _MONTHS_IN[unit], _MONTH_DIGITS).tolist():
        before, after = (months_after(start, math.floor(months) + step) for step in (0, 1))
        dates.append(before + months % 1 * (after - before))
    return dates


def months_after(date: Any, months: int) -> Any:
    """The same day so many months later, or the last day of a month that is too short."""
    year, month = divmod(12 * date.year + date.month - 1 + months, 12)
    first = date.replace(year=year, month=month + 1, day=1)
    return first.replace(day=min(date.day, first.daysinmonth))


def _months_between(start: Any, date: Any) -> float:
    months = 12 * (date.year - start.year) + date.month - start.month
    months -= months_after(start, months) > date
    before = months_after(start, months)
    after = months_after(start, months + 1)
    return months + (date - before) / (after - before)


def _offset(minutes: int) -> str:
    return "{}{:02}:{:02}".format("-" if minutes < 0 else "+", *divmod(abs(minutes), 60))
