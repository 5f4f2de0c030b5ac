"""Finding a label by the user's word for it, and the values that a selection means."""

import re
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.errors import InputError, listing, require, suggestion, warn
from mpipca.labels import times
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import Held, Label, RowLabels, as_texts, whole

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_DATE = re.compile(r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?")
_DATE_FORMATS = ("{:04}", "-{:02}", "-{:02}", "T{:02}", ":{:02}", ":{:02}")
_DATE_RANGE = re.compile(r"(.*?):(\d{4}(?:-.*)?|\d{1,3}-.*|)")
_CYCLIC = (".month", ".day", ".hour", ".dayofyear", ".dayofweek", ".quarter")
_ROUNDING = 1e-6  # of a value that was stored in float32


def row_label(labels: RowLabels, word: str, n_rows: int) -> Label | None:
    """A column, a coordinate by name or by meaning, or a part of a date."""
    for name in (word, f"obs/{word}", word.replace("/", "_")):  # NetCDF has no slash in a name
        if name in labels.columns:
            return labels.columns[name]
    coordinates = [
        one for one in (labels.coordinate, *labels.columns.values()) if isinstance(one, Coordinate)
    ]
    if found := Grid("", {}, (), tuple(coordinates)).find(word):
        return found
    if word in ("row_names", "obs_names") and labels.names:
        return labels.names
    owner, _, part = word.rpartition(".")
    if part not in times.PARTS or (dates := row_label(labels, owner, n_rows)) is None:
        return None
    return Held(times.part_of(as_times(owner, dates, n_rows), part))


def names_of(labels: RowLabels) -> list[str]:
    dated = [name for name, one in labels.columns.items() if isinstance(one, Coordinate) and one.is_time]
    return [*labels.columns, *(f"{name}.{part}" for name in dated for part in times.PARTS)]


def unknown(option: str, word: str, owner: str, known: list[str]) -> InputError:
    hint = f"{suggestion(word, known)}" if known else "It has none."
    listed = f" It has: {listing(known, 20)}." if hint.startswith("Did") else ""
    return InputError(f"{option}: {owner} has no label {word!r}. {hint}{listed}")


def as_times(name: str, label: Label, n_rows: int) -> Coordinate:
    if isinstance(label, Coordinate):
        require(
            label.is_time,
            f"{name} is in {label.units!r}, and so holds no dates. "
            "Give it units such as 'days since 2000-01-01'.",
        )
        return label
    values = whole(label, n_rows)
    try:
        return times.from_dates(
            name, np.array(values if values.dtype.kind == "M" else as_texts(values), "M8[us]"), ("row",)
        )
    except ValueError as error:
        raise InputError(f"{name} holds no dates ({error}). Write them like 2000-01-31.") from None


def readable(label: Label, n_rows: int) -> Array:
    """All values of a label, with dates as text."""
    if isinstance(label, Coordinate):
        return times.as_text(label) if label.is_time else label.values
    return settled(whole(label, n_rows))


def settled(values: Array) -> Array:
    """Objects that are all numbers or gaps become numbers, if that loses no digit."""
    if values.dtype.kind != "O" or not all(one is None or isinstance(one, int | float) for one in values):
        return values
    if all(one is not None for one in values):
        return np.array(values.tolist())
    numbers = np.array(values.tolist(), DOUBLE)
    return (
        numbers if (np.abs(np.nan_to_num(numbers)) < 2**53).all() and not np.isnan(numbers).all() else values
    )


def matches(word: str, spec: str, values: Array, coordinate: Any = None) -> Array:
    """Flags the values that `spec` names. It must name some."""
    is_time = values.dtype.kind == "M" or (isinstance(coordinate, Coordinate) and coordinate.is_time)
    meaning = coordinate.meaning if isinstance(coordinate, Coordinate) else ""
    if values.dtype.kind not in "biuf":
        values = np.array(as_texts(values))
    is_one_text = values.dtype.kind == "U" and (values == spec).any()
    found = {}
    for item in [spec] if is_one_text else map(str.strip, spec.split(",")):
        try:
            if values.dtype.kind == "b":
                found[item] = values == _FLAGS[item.lower()]
            elif values.dtype.kind != "U":
                found[item] = _numbers(item, values, meaning == "longitude", word.endswith(_CYCLIC))
            else:
                found[item] = _dates(item, values) if is_time else _texts(item, values)
        except (ValueError, KeyError):
            raise InputError(
                f"--select {word}: {item!r} is no value or range a:b. {_contents(word, values)}"
            ) from None
    flags: Array = np.any(list(found.values()), axis=0)
    require(flags.any(), f"--select {word}={spec} selects nothing. {_contents(word, values)}")
    if absent := [item for item, own in found.items() if not own.any()]:
        warn(f"--select {word}: nothing is {listing(absent)}. {_contents(word, values)}")
    return flags


def _numbers(item: str, values: Array, is_longitude: bool, is_cyclic: bool) -> Array:
    first, is_range, last = item.partition(":")
    if not is_range and values.dtype.kind in "iu" and item.lstrip("-").isdecimal():
        return np.asarray(values == int(item))
    low, high = float(first or "-inf"), float((last if is_range else first) or "inf")
    values = values.astype(DOUBLE)
    if is_longitude and high - low < 360:  # eastward from the first
        margin = 360 * _ROUNDING
        return np.asarray((values - low + margin) % 360 <= (high - low) % 360 + 2 * margin)
    if is_cyclic and low > high:
        return np.asarray((values >= low) | (values <= high))
    low, high = sorted((low, high))
    slack = np.where(values % 1 == 0, 0, _ROUNDING * np.abs(values))
    return np.asarray((values >= low - slack) & (values <= high + slack))


def _dates(item: str, texts: Array) -> Array:
    """A date stands for all of its year, month or day."""
    ends = _DATE_RANGE.fullmatch(item)
    low, high = (_in_full(end) for end in (ends.groups() if ends else (item, item)))
    if high and low[: len(high)] > high:
        low, high = high, low
    texts = np.char.add(texts, np.where(np.char.str_len(texts) == len("2000-01-01"), "T00:00:00", ""))
    return np.asarray((texts >= low) & (texts.astype(f"U{len(high)}") <= high if high else True))


def _in_full(date: str) -> str:
    if not date:
        return date
    if not (parts := _DATE.fullmatch(date)) or not 1 <= int(parts[2] or 1) <= 12 or int(parts[3] or 1) > 31:
        raise ValueError
    return "".join(
        form.format(int(part)) for form, part in zip(_DATE_FORMATS, parts.groups(), strict=True) if part
    )


def _texts(item: str, texts: Array) -> Array:
    is_equal = np.asarray(texts == item)
    if is_equal.any() or not (":" in item or _DATE.fullmatch(item)):
        return is_equal
    if re.match(r"\d{4}-\d\d-\d\d", str(texts[0])):
        return _dates(item, np.char.replace(texts, " ", "T"))
    low, is_range, high = item.partition(":")
    return np.asarray((texts >= low) & ((texts <= high) if high else True)) if is_range else is_equal


def _contents(word: str, values: Array) -> str:
    distinct = np.unique(values[values == values])
    is_scale = len(distinct) > 20 and (values.dtype.kind != "U" or re.match(r"\d{4}-", distinct[0]))
    if values.dtype.kind == "f" and np.array_equal(distinct.astype(SINGLE), distinct):
        distinct = distinct.astype(SINGLE)  # or 50.025 would show as 50.025001525878906
    if is_scale:
        return f"{word} runs from {distinct[0]!s} to {distinct[-1]!s}."
    return f"{word} has: {listing(distinct, 20)}."
