"""Choosing columns: by the user's words for a fit, and by the model's names afterwards."""

import re
from collections import Counter

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, listing, note, require, suggestion
from mpipca.options import ColumnSpec
from mpipca.sources.base import Source


def select(source: Source, columns: ColumnSpec | None, drop: ColumnSpec | None) -> Array | None:
    """Positions of the selected columns, in the order asked for; None if that is all of them."""
    if columns is None and drop is None and not source.text_columns:
        check_usable(source, None)
        return None
    chosen = np.arange(source.n_features) if columns is None else _parse(source, columns, "--columns")
    if drop is not None:
        chosen = chosen[~np.isin(chosen, _parse(source, drop, "--drop-columns"))]
    is_text = np.isin(chosen, source.text_columns)
    if is_text.any():
        note(f"Left out the columns that are not numbers: {_labels(source, chosen[is_text])}.")
    chosen = chosen[~is_text]
    require(chosen.size, f"No numeric column of {source.name} is selected. mpipca info lists its columns.")
    check_usable(source, chosen)
    return None if np.array_equal(chosen, np.arange(source.n_features)) else chosen


def match(source: Source, names: list[str], usual: Array | None) -> Array | None:
    """Positions of a model's named columns in other input; `usual` is where the fit found them."""
    available = source.feature_names or []
    if available == names:
        return None
    if usual is not None and usual.max() < len(available) and [available[i] for i in usual] == names:
        return usual
    places, copies = {name: place for place, name in enumerate(available)}, Counter(available)
    absent = [repr(name) for name in names if name not in places]
    require(
        not absent,
        f"{source.name} lacks columns that the model needs: {listing(absent)}. It has: {listing(available)}.",
    )
    repeated = [repr(name) for name in dict.fromkeys(names) if copies[name] > 1]
    require(
        not repeated,
        f"{source.name} has several columns named {listing(repeated)}, in other places than the model's "
        "input had. Make the names unique, or restore the order.",
    )
    return np.array([places[name] for name in names])


def check_usable(source: Source, chosen: Array | None) -> None:
    for column, fault in (source.faults or {}).items():
        require(chosen is not None and column not in chosen, fault)
    text = [column for column in source.text_columns if chosen is None or column in chosen]
    require(not text, f"{source.name} has text where the model needs numbers: {_labels(source, text)}.")


def _parse(source: Source, spec: ColumnSpec, option: str) -> Array:
    names: dict[str, list[int]] = {}
    for place, name in enumerate(source.feature_names or ()):
        names.setdefault(name, []).append(place)
    masks, width = source.column_masks or {}, source.n_features
    items = (
        spec.split(",") if isinstance(spec, str) and spec not in names else np.ravel(np.array(spec, object))
    )
    if len(items) == width and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(np.array(items, bool))
    places: list[int] = []
    for item in items:
        word = str(item) if item in names else str(item).strip()
        numbers = re.fullmatch(r"(\d*):(\d*)|(\d+)", word)
        if isinstance(item, str) and word in names:
            places += names[word]
        elif word in masks:
            places += np.flatnonzero(masks[word]).tolist()
        elif numbers:
            start = int(numbers[3] or numbers[1] or 0)
            stop = start + 1 if numbers[3] else int(numbers[2] or width)
            require(
                start < stop <= width,
                f"{option} {word} is empty or out of bounds: the columns are 0:{width}.",
            )
            places += range(start, stop)
        else:
            hint = (
                suggestion(word, [*names, *masks])
                if names or masks
                else "Give numbers from 0, or ranges a:b."
            )
            raise InputError(f"{option}: {source.name} has no column {word!r}. {hint}")
    return np.array(list(dict.fromkeys(places)), np.int64)


def _labels(source: Source, columns: Array | list[int]) -> str:
    return listing((source.feature_names[i] if source.feature_names else i for i in columns), 20)
