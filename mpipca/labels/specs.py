"""The values that a selection's SPEC means: lists, ranges, dates and the lines of a file."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.errors import library_errors, listing, require, warn
from mpipca.labels import times
from mpipca.labels.grid import Coordinate
from mpipca.labels.matching import condensed, natural_order
from mpipca.labels.rows import AxisLabel, Label, as_coordinate, as_texts, pieces_of

_FLAGS = {"true": "1", "false": "0"}
_DATE = re.compile(r"(-?\d{1,9})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?")
_FRACTION = re.compile(r"(?<=:\d\d:\d\d)(?=\.\d+$)")
_DATE_FORMATS = ("{}", "-{:02}", "-{:02}", "T{:02}", ":{:02}", ":{:02}")
_MICROSECONDS = len(".123456")
_YEAR_OFFSET = 2 * 10**9  # gives all years as many digits, so that dates sort as text
_CYCLIC = (".month", ".day", ".hour", ".dayofyear", ".dayofweek", ".quarter")
_ARITHMETIC = 4 * np.finfo(DOUBLE).eps  # 0.1 + 0.2 is meant as 0.3
_LISTED = 20  # values that a message shows


def matching_rows(word: str, spec: str, label: Label, n_rows: int) -> Array:
    """Flags the rows whose label `spec` names. Dates and numbers seldom repeat, so they go piece by piece."""
    if isinstance(label, AxisLabel):  # each place of its own axes is matched once
        flags = matching_places(word, spec, label.coordinate)
        return AxisLabel(replace(label.coordinate, values=flags), label.axes).read(0, n_rows)
    if isinstance(label := as_coordinate(word, label, n_rows), Coordinate):
        return matching_places(word, spec, label)
    if times.holds_dates(label, n_rows):
        return matches(word, spec, pieces_of(label, n_rows), is_time=True)
    values, places = condensed(label, n_rows)
    return matches(word, spec, [values])[places]


def matching_places(word: str, spec: str, coordinate: Coordinate) -> Array:
    """Flags the values of a coordinate that `spec` names, in their shape. Angles are taken in degrees."""
    values, is_time = coordinate.values, coordinate.is_time
    flat = (coordinate.in_degrees if coordinate.is_angle else values).reshape(-1)
    pieces = map(times.as_text, times.pieces_of(coordinate)) if is_time else [flat]
    return matches(word, spec, pieces, None if is_time else coordinate, is_time).reshape(values.shape)


def matches(
    word: str, spec: str, pieces: Iterable[Array], axis: Coordinate | None = None, is_time: bool = False
) -> Array:
    """Flags the values that `spec` names, over all the pieces. It must name some."""
    flags = []
    ends = []
    is_found = dict[str, bool]()
    unreadable = []
    lines = _lines(word, spec)
    for values in pieces:
        is_time |= values.dtype.kind == "M"
        values = values if values.dtype.kind in "biuf" else np.array(as_texts(values))
        is_text = values.dtype.kind == "U" and not is_time
        items = lines or (
            [spec] if is_text and (values == spec).any() else list(map(str.strip, spec.split(",")))
        )
        plain = _plain_values(
            items, values, is_text, are_values=bool(lines) and not (is_time or (axis and not is_text))
        )
        flags.append(_are_among(values, set(plain.values())))
        present = set(values[flags[-1]].tolist())
        is_found |= {item: is_found.get(item, False) or value in present for item, value in plain.items()}
        for item in (item for item in items if item not in plain):
            try:
                own = _named(item, values, is_time, axis, word)
            except (ValueError, InvalidOperation):
                unreadable.append(item)
                continue
            flags[-1] |= own
            is_found[item] = is_found.get(item, False) or bool(own.any())
        distinct = np.unique(values[values == values])
        ends += [distinct[: _LISTED + 1].copy(), distinct[-1:].copy()]
    contents = _contents(word, np.concatenate(ends))
    names_no_file = spec.startswith("@") and not lines and not any(is_found.values())
    require(not names_no_file, f"--select {word}={spec}: there is no file {spec[1:]}. Check the path.")
    for item in unreadable:
        require(is_found.get(item), f"--select {word}: {item!r} is no value or range a:b. {contents}")
    require(any(is_found.values()), f"--select {word}={spec} selects nothing. {contents}")
    if absent := [item for item, own in is_found.items() if not own]:
        warn(f"--select {word}: nothing is {listing(absent)}. {contents}")
    return np.concatenate(flags)


def _lines(word: str, spec: str) -> list[str]:
    """The values in the file that @FILE names.

    Without such a file there are none, and @ is part of a value.
    """
    path = os.path.expanduser(spec[1:])
    if not (spec.startswith("@") and os.path.exists(path)):
        return []
    with library_errors(path), open(path, encoding="utf-8-sig") as file:
        lines = list(filter(None, map(str.strip, file)))
    require(lines, f"--select {word}={spec}: the file is empty. Give it a value on each line.")
    return lines


def _plain_values(items: list[str], values: Array, is_text: bool, are_values: bool) -> dict[str, Any]:
    """The items that each stand for one value, with that value. All of those are looked up at once."""
    if is_text:
        known = set(values.tolist())
        return {one: one for one in items if are_values or one in known or not _may_span(one)}
    if not are_values or values.dtype.kind not in "iuf":
        return {}
    numbers = {}
    for item in items:
        with suppress(ValueError):
            numbers[item] = values.dtype.type(item).item() if values.dtype.kind == "f" else int(item)
    return numbers


def _are_among(values: Array, wanted: set[Any]) -> Array:
    if not wanted:  # as for ranges and dates, whose many values need not become objects
        return np.zeros(len(values), bool)
    return np.fromiter(map(wanted.__contains__, values.tolist()), bool, len(values))


def _may_span(item: str) -> bool:
    return ":" in item or bool(_DATE.fullmatch(item))


def _named(item: str, values: Array, is_time: bool, axis: Coordinate | None, word: str) -> Array:
    """Flags the values that one item of a spec names."""
    if values.dtype.kind != "U":
        return _numbers(_FLAGS.get(item.lower(), item), values, axis, word.endswith(_CYCLIC))
    if is_time and (item[:1].isdecimal() or not (values == item).any()):
        return _dates(item, values)
    return _texts(item, values)


def _ends(item: str) -> tuple[Decimal, Decimal]:
    """The ends of a range of numbers, with all of their digits. One number is both."""
    first, is_range, last = item.partition(":")
    low = Decimal(first or "-inf")
    high = Decimal((last if is_range else first) or "inf")
    if low.is_nan() or high.is_nan():
        raise ValueError
    return low, high


def _numbers(item: str, values: Array, axis: Coordinate | None, is_cyclic: bool) -> Array:
    """Flags the numbers in a range. One of longitudes runs eastward, and a cyclic one may wrap around."""
    low, high = _ends(item)
    slack = axis.slack if axis else 0
    if axis and axis.meaning == "longitude" and math.isfinite(low) and math.isfinite(high):
        width = float(high - low)
        eastward = (values - float(low) + slack) % 360  # from the first end
        return np.asarray(eastward <= (360 if abs(width) >= 360 else width % 360 + 2 * slack))
    if is_cyclic and low > high:
        return _between(values, low, Decimal("inf"), slack) | _between(values, Decimal("-inf"), high, slack)
    return _between(values, min(low, high), max(low, high), slack)


def _between(values: Array, low: Decimal, high: Decimal, slack: float) -> Array:
    """Flags the values from `low` to `high`, with what an end becomes in float32.

    Integers compare exactly.
    """
    if values.dtype.kind in "biu":
        least, most = (min(max(end, Decimal(-(2**64))), Decimal(2**64)) for end in (low, high))
        whole = values.view(np.uint8) if values.dtype.kind == "b" else values
        return np.asarray((whole >= math.ceil(least)) & (whole <= math.floor(most)))
    numbers = values.astype(DOUBLE)
    margins = np.where(np.isfinite(numbers), slack + _ARITHMETIC * np.abs(numbers), 0)
    flags = (numbers + margins >= float(low)) & (numbers - margins <= float(high))
    for end in map(float, (low, high)):
        with np.errstate(over="ignore"):
            rounded = np.float32(end)
        is_its_name = float(str(rounded)) == end and not rounded.is_integer()
        if is_its_name or values.dtype == SINGLE:
            flags |= numbers == rounded
    return np.asarray(flags)


def _dates(item: str, texts: Array) -> Array:
    """Flags the dates in a range. An end stands for all of its year, month or day."""
    low, high = _date_ends(item)
    if high and low[: len(high)] > high:
        low, high = high, low
    keys = _sortable(np.char.replace(texts, " ", "T"))
    # The first end loses its last zeros, or a text without them would come before it.
    low = re.sub(r"(\.\d*?)0*$", r"\1", low).removesuffix(".")
    low = re.sub(r"(T00)?(:00)*$", "", low)
    is_early_enough = keys.astype(f"U{len(high)}") <= high if high else True
    return np.asarray((keys != "") & (keys >= low) & is_early_enough)


def _date_ends(item: str) -> tuple[str, str]:
    """A range's ends as `_sortable` writes dates. A time of day has colons too, so each one is tried."""
    halves = ((item[: colon.start()], item[colon.end() :]) for colon in re.finditer(":", item))
    for first, last in ((item, item), *halves):
        with suppress(ValueError):
            return _in_full(first), _in_full(last)
    raise ValueError


def _in_full(date: str) -> str:
    if not date:
        return date
    date, *fraction = _FRACTION.split(date)
    if not (parts := _DATE.fullmatch(date)) or not 1 <= int(parts[2] or 1) <= 12 or int(parts[3] or 1) > 31:
        raise ValueError
    year, *others = (int(part) for part in parts.groups() if part)
    fields = zip(_DATE_FORMATS, (year + _YEAR_OFFSET, *others), strict=False)
    return "".join(form.format(number) for form, number in fields) + "".join(fraction)[:_MICROSECONDS]


def _sortable(texts: Array) -> Array:
    """Dates as text that sorts as they do, whatever their years. Other text becomes empty."""
    signs = np.where(np.char.startswith(texts, "-"), -1, 1)
    years, dashes, rests = np.moveaxis(np.char.partition(np.char.lstrip(texts, "-"), "-"), -1, 0)
    is_date = np.char.isdecimal(years) & (np.char.str_len(years) < len(str(_YEAR_OFFSET)))
    numbers = signs * np.where(is_date, years, "0").astype(np.int64) + _YEAR_OFFSET
    return np.where(is_date, numbers.astype(str) + dashes + rests, "")


def _texts(item: str, texts: Array) -> Array:
    """Flags the texts in a range. Numbers count by value: 1:22 includes 3, and s1:s12 includes s3."""
    is_equal = np.asarray(texts == item)
    if not is_equal.any() and re.match(r"\d{4}-\d\d-\d\d", str(texts[0])):
        return _dates(item, texts)
    low, is_range, high = item.partition(":")
    if is_equal.any() or not is_range or (np.char.find(texts, ":") >= 0).any():  # 1:12345 may be an ID
        return is_equal

    def is_within(text: str) -> bool:
        with suppress(ValueError, InvalidOperation):
            least, most = sorted(_ends(item))
            return least <= Decimal(text) <= most
        order = natural_order(text)
        return bool(text) and natural_order(low) <= order and (not high or order <= natural_order(high))

    distinct, places = np.unique(texts, return_inverse=True)
    return np.array([is_within(text) for text in distinct.tolist()])[places]


def _contents(word: str, values: Array) -> str:
    """A sentence that tells which values a label has."""
    distinct = np.unique(values[values != ""] if values.dtype.kind == "U" else values)
    is_scale = len(distinct) > _LISTED and (values.dtype.kind != "U" or re.match(r"\d{4}-", distinct[0]))
    if values.dtype.kind == "f" and np.array_equal(distinct.astype(SINGLE), distinct):
        distinct = distinct.astype(SINGLE)  # or 50.025 would show as 50.025001525878906
    if is_scale:
        return f"{word} runs from {distinct[0]!s} to {distinct[-1]!s}."
    return f"{word} has: {listing(distinct[:_LISTED], _LISTED)}{' and more' * (len(distinct) > _LISTED)}."
