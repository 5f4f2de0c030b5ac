"""Finding a label by the user's word for it, and the values that a selection means."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.errors import InputError, library_errors, listing, require, suggestion, warn
from mpipca.labels import times
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import Held, Label, RowLabels, as_texts, joined, pieces_of

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_DATE = re.compile(r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_DATE_FORMATS = ("{:04}", "-{:02}", "-{:02}", "T{:02}", ":{:02}", ":{:02}")
_DATE_RANGE = re.compile(r"(.*?):(\d{4}(?:-.*)?|\d{1,3}-.*|)")
_CYCLIC = (".month", ".day", ".hour", ".dayofyear", ".dayofweek", ".quarter")
_ROUNDING = 1e-6  # of a value that was stored in float32
_LISTED = 20  # values that a message shows


def row_label(labels: RowLabels, word: str, n_rows: int) -> Label | None:
    """A column, a coordinate by name or by meaning, or a part of a date."""
    for name in (word, f"obs/{word}", word.replace("/", "_")):  # NetCDF has no slash in a name
        if name in labels.columns:
            return labels.columns[name]
    candidates = (labels.coordinate, *labels.columns.values())
    coordinates = [one for one in candidates if isinstance(one, Coordinate)]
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
    try:
        pieces = (own if own.dtype.kind == "M" else as_texts(own) for own in pieces_of(label, n_rows))
        return times.from_dates(name, np.concatenate([np.array(own, "M8[us]") for own in pieces]), ("row",))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{name} holds no dates ({error}). Write them like 2000-01-31.") from None


def condensed(label: Label, n_rows: int) -> tuple[Array, Array]:
    """A label's values without most of their repeats, with dates as text; and each row's place among them."""
    found, places, row, known = [], np.empty(n_rows, np.min_scalar_type(n_rows)), 0, 0
    for piece in pieces_of(label, n_rows):
        if piece.dtype.kind == "O":  # such values need have no order
            seen: dict[Any, int] = {}
            own_places = np.array([seen.setdefault(value, len(seen)) for value in piece])
            distinct = np.fromiter(seen, object, len(seen))
        else:
            distinct, own_places = np.unique(piece, return_inverse=True)
        places[row : row + len(piece)] = known + own_places
        found.append(distinct)
        row, known = row + len(piece), known + len(distinct)
    if isinstance(label, Coordinate) and label.is_time:
        return times.as_text(replace(label, values=joined(found))), places
    return settled(joined(found)), places


def settled(values: Array) -> Array:
    """Objects that are all numbers or gaps become numbers, if that loses no digit."""
    if values.dtype.kind != "O" or not all(one is None or isinstance(one, int | float) for one in values):
        return values
    if all(one is not None for one in values):
        return np.array(values.tolist())
    numbers = np.array(values.tolist(), DOUBLE)
    are_exact = (np.abs(np.nan_to_num(numbers)) < 2**53).all()
    return numbers if are_exact and not np.isnan(numbers).all() else values


def matching_rows(word: str, spec: str, label: Label, n_rows: int) -> Array:
    """Flags the rows whose label `spec` names. Dates and numbers seldom repeat, so they go piece by piece."""
    if isinstance(label, Coordinate) and label.is_time:
        return matches(word, spec, map(times.as_text, times.pieces_of(label)), label, is_time=True)
    first = label.read(0, 1)
    is_time = bool(_ISO_DATE.fullmatch(as_texts(first)[0]))
    if is_time or isinstance(label, Coordinate):
        return matches(word, spec, pieces_of(label, n_rows), label, is_time)
    values, places = condensed(label, n_rows)
    return matches(word, spec, [values], label)[places]


def matches(word: str, spec: str, pieces: Iterable[Array], label: Any = None, is_time: bool = False) -> Array:
    """Flags the values that `spec` names, over all the pieces. It must name some."""
    meaning = label.meaning if isinstance(label, Coordinate) else ""
    flags, ends, is_found, unreadable = [], [], dict[str, bool](), []
    lines = _lines(word, spec)
    for values in pieces:
        is_time |= values.dtype.kind == "M"
        values = values if values.dtype.kind in "biuf" else np.array(as_texts(values))
        is_text = values.dtype.kind == "U" and not is_time
        items = lines or (
            [spec] if is_text and (values == spec).any() else list(map(str.strip, spec.split(",")))
        )
        plain = _plain_values(items, values, is_text, are_values=bool(lines) and not (is_time or meaning))
        flags.append(_are_among(values, set(plain.values())))
        present = set(values[flags[-1]].tolist())
        is_found |= {item: is_found.get(item, False) or value in present for item, value in plain.items()}
        for item in (item for item in items if item not in plain):
            try:
                own = _named(item, values, is_time, meaning, word)
            except (ValueError, KeyError):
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
    """Those of the file that @FILE names. Without such a file, @ is part of a value."""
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


def _named(item: str, values: Array, is_time: bool, meaning: str, word: str) -> Array:
    if values.dtype.kind == "b":
        return np.asarray(values == _FLAGS[item.lower()])
    if values.dtype.kind != "U":
        return _numbers(item, values, meaning == "longitude", word.endswith(_CYCLIC))
    if is_time and (item[:1].isdecimal() or not (values == item).any()):
        return _dates(item, np.char.replace(values, " ", "T"))
    return _texts(item, values)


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
    forms = zip(_DATE_FORMATS, parts.groups(), strict=True)
    return "".join(form.format(int(part)) for form, part in forms if part)


def _texts(item: str, texts: Array) -> Array:
    """Numbers within a range's texts count by their value, so that 1:22 includes 3."""
    is_equal = np.asarray(texts == item)
    if not is_equal.any() and re.match(r"\d{4}-\d\d-\d\d", str(texts[0])):
        return _dates(item, np.char.replace(texts, " ", "T"))
    low, is_range, high = item.partition(":")
    if is_equal.any() or not is_range or (np.char.find(texts, ":") >= 0).any():  # 1:12345 may be an ID
        return is_equal
    distinct, places = np.unique(texts, return_inverse=True)
    least, most = natural_order(low), natural_order(high)
    is_within = [least <= own and (own <= most or not high) for own in map(natural_order, distinct)]
    return np.array(is_within)[places]


def natural_order(text: str) -> list[Any]:
    """A key that sorts a9 before a10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", text))]


def _contents(word: str, values: Array) -> str:
    distinct = np.unique(values)
    is_scale = len(distinct) > _LISTED and (values.dtype.kind != "U" or re.match(r"\d{4}-", distinct[0]))
    if values.dtype.kind == "f" and np.array_equal(distinct.astype(SINGLE), distinct):
        distinct = distinct.astype(SINGLE)  # or 50.025 would show as 50.025001525878906
    if is_scale:
        return f"{word} runs from {distinct[0]!s} to {distinct[-1]!s}."
    return f"{word} has: {listing(distinct[:_LISTED], _LISTED)}{' and more' * (len(distinct) > _LISTED)}."
