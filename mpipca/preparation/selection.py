"""What --select and --row-weights mean for a source."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, as_dense
from mpipca.errors import InputError, listing, require, warn
from mpipca.labels import matching, specs, times
from mpipca.labels.features import Features, flat_index
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import FILE, NAMES, ArrayLabel, Label, RowLabels, as_texts, settled
from mpipca.options import ReadOptions
from mpipca.sources.base import Source


@dataclass(frozen=True)
class ColumnLabel:
    """A column of a source's matrix, as a label."""

    source: Source
    column: int

    def read(self, start: int, stop: int) -> Array:
        return as_dense(self.source.read(slice(start, stop), np.array([self.column])))[:, 0]


def row_label(source: Source, word: str, by_stamps: bool = False) -> Label | None:
    """A label of the rows, a named column of the matrix, or a part of a date, such as time.month.

    `by_stamps` passes over the dates' time zone and bounds.
    """
    if found := matching.row_label(source.row_labels, word):
        return found
    names = source.features.names or []
    if word in names and names.index(word) not in source.features.text_columns:
        return ColumnLabel(source, names.index(word))
    if word == "time":
        return times_of(source)
    owner, _, part = word.rpartition(".")
    if part not in times.PARTS or (dates := row_label(source, owner)) is None:
        return None
    dates = dates if by_stamps else source.row_labels.columns.get(owner + times.IN_CALENDAR, dates)
    found = times.from_label(owner, dates, source.n_rows)
    return ArrayLabel(times.part_of(replace(found, shifts=None) if by_stamps else found, part))


def required_row_label(option: str, source: Source, word: str, by_stamps: bool = False) -> Label:
    """As `row_label`, but a word that names none is refused as the value of this option."""
    found = row_label(source, word, by_stamps)
    if found is None:
        raise matching.unknown(option, word, source.name, matching.names_of(source.row_labels))
    return found


def text_labels(source: Source) -> dict[str, Label]:
    """The rows' names, and the labels that are neither a table's numbers nor made by mpipca."""
    labels = source.row_labels
    names = source.features.names or []
    numeric = set(names) - {names[place] for place in source.features.text_columns if names}
    passed_over = {FILE, *numeric, *labels.of_axes}
    others = (
        name for name in labels.columns if name not in passed_over and not name.endswith(times.IN_CALENDAR)
    )
    return ({NAMES: labels.names} if labels.names else {}) | {name: labels.columns[name] for name in others}


def times_of(source: Source) -> Coordinate | None:
    """The rows' times: their coordinate, or else a table's dates, and first those that name the rows."""
    along, n = source.row_labels.coordinate, source.n_rows
    if along and along.is_time:
        return along
    others = {} if source.kind == "cells" else text_labels(source)
    dated = [name for name, label in others.items() if times.holds_dates(label, n)]
    if len(dated) > 1 and dated[0] != NAMES:
        warn(
            f"{source.name} has dates in {listing(dated)}. Those in {dated[0]} are taken as the rows' times."
        )
    return times.from_label(dated[0], others[dated[0]], n) if dated else None


def groups_of(option: str, source: Source, word: str, by_stamps: bool = False) -> tuple[list[str], Array]:
    """The names of a label's groups, and each row's group."""
    label = required_row_label(option, source, word, by_stamps)
    values, places = matching.condensed(label, source.n_rows)
    if values.dtype.kind == "f" and not (values % 1).any():
        values = values.astype(np.int64)
    values = np.array(as_texts(values)) if values.dtype.kind == "O" else values
    distinct, groups = np.unique(values, return_inverse=True)
    # Models know dates by NumPy's text for them.
    names = as_texts(distinct.astype(str) if distinct.dtype.kind == "M" else distinct)
    for gap in {"", "nan", "NaT"} & set(names):
        row = int((groups == names.index(gap))[places].argmax())
        raise InputError(
            f"{word} is missing in row {row} of {source.name}. Mend it, or leave it out with --select."
        )
    return names, groups.astype(np.int32)[places]


def selected_rows(source: Source, read: ReadOptions) -> Array | None:
    """The rising numbers of the rows that --select leaves; None if that is all of them."""
    flags = np.ones(source.n_rows if read.selections else 1, bool)
    for word, spec in read.selections:
        if is_of_features(source.features, word):
            continue
        if (label := row_label(source, word)) is None:
            raise matching.unknown("--select", word, source.name, _known(source.features, source.row_labels))
        flags &= specs.matching_rows(word, spec, label, source.n_rows)
        require(
            flags.any(), f"No row has {word}={spec} and meets the selections before it. Widen one of them."
        )
    return None if flags.all() else np.flatnonzero(flags)


def selected_features(features: Features, read: ReadOptions) -> Array | None:
    """Flags the features that --select leaves; None if no selection is of features."""
    own = [(word, spec) for word, spec in read.selections if is_of_features(features, word)]
    flags = np.ones(features.count, bool) if own else None
    for word, spec in own:
        assert flags is not None
        for place, found in _matches(features, word, spec):
            flags[place] &= found.reshape(-1)
        require(
            flags.any(),
            f"No feature has {word}={spec} and meets the selections before it. Widen one of them.",
        )
    return flags


def enclosing(features: Features, flags: Array) -> Array:
    """The places of the flagged features, and of those that make a curved selection a grid again."""
    indices = []
    for _, part, place in features.pieces():
        own = flags[place].reshape(part.shape if part.grid else -1)
        axes = range(own.ndim)
        others = (tuple(other for other in axes if other != axis) for axis in axes)
        sides = [np.flatnonzero(own.any(axis=across)) for across in others]
        indices.append(place.start + flat_index(sides, own.shape))
    return np.concatenate(indices)


def is_of_features(features: Features, word: str) -> bool:
    """Whether a word names a label of the features."""
    coordinates = [part.grid.find(word) for _, part, _ in features.pieces() if part.grid]
    return any(one and one.dimensions for one in coordinates) or _label_name(features, word) is not None


def checked_weights(weights: Array, option: str, n_rows: int) -> Array:
    """The weights as float64, once it is clear that each row has one that is finite and not negative."""
    require(weights.dtype.kind in "biuf", f"{option} names text. Give it numbers.")
    has_one_each = weights.shape == (n_rows,)
    require(has_one_each, f"{option} has shape {weights.shape}; give one weight a row, {n_rows:,} in all.")
    require(np.isfinite(weights).all() and (weights >= 0).all(), f"{option} must be finite and at least 0.")
    return weights.astype(DOUBLE)


def _matches(features: Features, word: str, spec: str) -> Iterator[tuple[slice, Array]]:
    """For each array that has the label: its place among the features, and flags for those that match."""
    if name := _label_name(features, word):
        yield slice(None), specs.matches(word, spec, [settled(features.label(name))])
        return
    for _, part, place in features.pieces():
        if part.grid and (found := part.grid.find(word)) and found.dimensions:
            yield place, part.grid.broadcast(found, specs.matching_places(word, spec, found), part.shape)


def _label_name(features: Features, word: str) -> str | None:
    return next((name for name in (word, f"var/{word}") if name in features.labels), None)


def _known(features: Features, rows: RowLabels) -> list[str]:
    of_grids = [one.name for _, part, _ in features.pieces() if part.grid for one in part.grid.coordinates]
    return list(dict.fromkeys([*of_grids, *features.labels, *matching.names_of(rows)]))
