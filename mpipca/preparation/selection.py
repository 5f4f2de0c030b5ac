"""What --select and --row-weights mean for a source."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpipca.arrays import DOUBLE, Array, as_dense
from mpipca.errors import require
from mpipca.labels import matching, times
from mpipca.labels.features import Features, flat_index
from mpipca.labels.rows import Label, RowLabels
from mpipca.options import ReadOptions
from mpipca.sources.base import Source


@dataclass(frozen=True)
class _Column:
    source: Source
    column: int

    def read(self, start: int, stop: int) -> Array:
        return as_dense(self.source.read(slice(start, stop), np.array([self.column])))[:, 0]


def row_label(source: Source, word: str) -> Label | None:
    """Any named column of the matrix is a label too."""
    found = matching.row_label(source.row_labels, word, source.n_rows)
    names = source.features.names or []
    is_numeric = word in names and names.index(word) not in source.features.text_columns
    return _Column(source, names.index(word)) if found is None and is_numeric else found


def required_row_label(option: str, source: Source, word: str) -> Label:
    found = row_label(source, word)
    if found is None:
        raise matching.unknown(option, word, source.name, matching.names_of(source.row_labels))
    return found


def selected_rows(source: Source, read: ReadOptions) -> Array | None:
    """Their rising numbers; None if that is all of them."""
    flags = np.ones(source.n_rows if read.selections else 1, bool)
    for word, spec in read.selections:
        if is_of_features(source.features, word):
            continue
        if (label := row_label(source, word)) is None:
            raise matching.unknown("--select", word, source.name, _known(source.features, source.row_labels))
        flags &= matching.matching_rows(word, spec, label, source.n_rows)
        require(
            flags.any(), f"No row has {word}={spec} and meets the selections before it. Widen one of them."
        )
    return None if flags.all() else np.flatnonzero(flags)


def selected_features(features: Features, read: ReadOptions) -> Array | None:
    """Flags; None if no selection is of features."""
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
    coordinates = [part.grid.find(word) for _, part, _ in features.pieces() if part.grid]
    return any(one and one.dimensions for one in coordinates) or _label_name(features, word) is not None


def checked_weights(weights: Array, option: str, n_rows: int) -> Array:
    require(weights.dtype.kind in "biuf", f"{option} names text. Give it numbers.")
    has_one_each = weights.shape == (n_rows,)
    require(has_one_each, f"{option} has shape {weights.shape}; give one weight a row, {n_rows:,} in all.")
    require(np.isfinite(weights).all() and (weights >= 0).all(), f"{option} must be finite and at least 0.")
    return weights.astype(DOUBLE)


def _matches(features: Features, word: str, spec: str) -> Iterator[tuple[slice, Array]]:
    """An array that lacks the label, beside others that have it, is left whole."""
    if name := _label_name(features, word):
        yield slice(None), matching.matches(word, spec, [matching.settled(features.label(name))])
        return
    for _, part, place in features.pieces():
        if part.grid and (found := part.grid.find(word)) and found.dimensions:
            values = found.comparable if found.meaning in ("latitude", "longitude") else found.values
            texts = times.as_text(found) if found.is_time else values.reshape(-1)
            flags = matching.matches(word, spec, [texts], found, found.is_time).reshape(values.shape)
            yield place, part.grid.spread(found, flags, part.shape)


def _label_name(features: Features, word: str) -> str | None:
    return next((name for name in (word, f"var/{word}") if name in features.labels), None)


def _known(features: Features, rows: RowLabels) -> list[str]:
    of_grids = [one.name for _, part, _ in features.pieces() if part.grid for one in part.grid.coordinates]
    return list(dict.fromkeys([*of_grids, *features.labels, *matching.names_of(rows)]))
