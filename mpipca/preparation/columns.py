"""Choosing columns by the user's words."""

import re
from fnmatch import fnmatchcase

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, note, require, suggestion
from mpipca.labels.features import Features
from mpipca.options import ColumnSpec
from mpipca.sources.base import Source


def select(
    source: Source, columns: ColumnSpec | None, drop: ColumnSpec | None, among: Array | None
) -> Array | None:
    """Positions of the selected columns, in the order asked for; None if that is all of them."""
    features = source.features
    if columns is None and drop is None and among is None and not features.text_columns:
        features.require_numbers(source.name, None)
        return None
    chosen = np.arange(source.features.count) if columns is None else _parse(source, columns, "--columns")
    chosen = chosen if among is None else chosen[among[chosen]]
    if drop is not None:
        chosen = chosen[~np.isin(chosen, _parse(source, drop, "--drop-columns"))]
    is_text = np.isin(chosen, features.text_columns)
    if is_text.any():
        note(f"Left out the columns that are not numbers: {features.listed(chosen[is_text])}.")
    chosen = chosen[~is_text]
    require(chosen.size, f"No numeric column of {source.name} is selected. mpipca info lists its columns.")
    features.require_numbers(source.name, chosen)
    return None if np.array_equal(chosen, np.arange(source.features.count)) else chosen


def flags(source: Source, spec: ColumnSpec | None, option: str) -> Array:
    """Whether the words name each column."""
    return np.isin(np.arange(source.features.count), [] if spec is None else _parse(source, spec, option))


def _parse(source: Source, spec: ColumnSpec, option: str) -> Array:
    """The places of the columns that a spec names, in its order."""
    names: dict[str, list[int]] = {}
    for place, name in enumerate(_titles(source.features)):
        names.setdefault(name, []).append(place)
    masks, width = source.features.masks, source.features.count
    is_listed = isinstance(spec, str) and spec not in names
    items = str(spec).split(",") if is_listed else np.ravel(np.array(spec, object))
    if len(items) == width and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(np.array(items, bool))
    places: list[int] = []
    for item in items:
        word = str(item) if item in names else str(item).strip()
        numbers = re.fullmatch(r"(\d*):(\d*)|(\d+)", word)
        if isinstance(item, str) and word in names:
            places += names[word]
        elif word in masks:
            places += np.flatnonzero(source.features.label(word)).tolist()
        elif numbers:
            start = int(numbers[3] or numbers[1] or 0)
            stop = start + 1 if numbers[3] else int(numbers[2] or width)
            is_within = start < stop <= width
            require(is_within, f"{option} {word} is empty or out of bounds: the columns are 0:{width}.")
            places += range(start, stop)
        elif matched := [place for name in names if fnmatchcase(name, word) for place in names[name]]:
            places += sorted(matched)
        else:
            known = [*names, *masks]
            hint = suggestion(word, known) if known else "Give numbers from 0, or ranges a:b."
            raise InputError(f"{option}: {source.name} has no column {word!r}. {hint}")
    is_on_grid = any(item in names for item in items) and not source.features.titles
    return np.array(sorted(set(places)) if is_on_grid else list(dict.fromkeys(places)), np.int64)


def _titles(features: Features) -> list[str]:
    """Each feature's name, or its text along an axis of the grid."""
    if features.titles or not features.grid:
        return features.titles or []
    words = (one for one in features.grid.coordinates if one.is_text)
    found = next(words, None)
    return features.grid.broadcast(found, found.values, features.shape).reshape(-1).tolist() if found else []


def named(flags: Array | None, features: Features) -> tuple[Array | None, list[str] | None]:
    """The flags of some columns, or None for all, and their names, by which other input shows them."""
    if flags is None or flags.all():
        return None, features.names
    return flags, features.subset(np.flatnonzero(flags)).names
