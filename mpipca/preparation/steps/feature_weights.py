"""The step that weights the columns, and how its weights are matched with them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, require, warn
from mpipca.labels.alignment import align
from mpipca.labels.features import Features
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import as_texts, read_all
from mpipca.preparation.step import Step, StepRequest, by_feature
from mpipca.sources.base import Source

_REFUSAL = "--feature-weights must be finite and at least 0, but where a column is missing in every row."


@dataclass(frozen=True, eq=False)
class FeatureWeights(Step, name="feature weights", place=110, needs_whole_rows=False):
    """Multiplies each column by its weight. The products do that."""

    weights: Array | None = by_feature("feature_weights", option="feature_weights")

    leaves = "in place"

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        given = request.read.feature_weights
        features = request.source.features
        chosen = request.features
        if given is None:
            return cls()
        if isinstance(given, str) and given == "coslat":
            weights = np.concatenate([_coslat(request.source.name, part) for _, part, _ in features.pieces()])
            return cls(weights if request.index is None else weights[request.index])
        table, values = request.read_small(given, "--feature-weights", features.count)
        weights = _given_weights(table, values, features, chosen, request.index)
        require(
            weights.size == chosen.count,
            f"--feature-weights has {weights.size:,} values for {chosen.count:,} features. Give one each.",
        )
        require(not (np.isinf(weights) | (weights < 0)).any(), _REFUSAL)
        return cls(weights.copy())

    @property
    def factor(self) -> Array | None:
        require(self.weights is None or not np.isnan(self.weights).any(), _REFUSAL)
        return self.weights


def _coslat(owner: str, features: Features) -> Array:
    """The root of the cosine of each cell's latitude."""
    latitudes = features.grid.per_cell("latitude", features.shape) if features.grid else None
    if latitudes is None or not (np.abs(latitudes) <= 90.001).all():
        raise InputError(
            f"--feature-weights coslat needs each cell's latitude in degrees, which {owner} does not "
            "give. Give a file of weights instead."
        )
    # As a sine of the distance from the pole, the weight there is exactly 0.
    return np.sqrt(np.sin(np.radians(np.maximum(0, 90 - np.abs(latitudes))))).reshape(-1)


def _given_weights(
    table: Source, values: Array, features: Features, chosen: Features, index: Array | None
) -> Array:
    """A side table's values as weights of the `chosen` features: by name, by coordinates, or in order."""
    refusal = f"{table.name} does not fit the features"
    if chosen.titles and table.features.titles and table.n_rows == 1:
        order = align(chosen, table.features, refusal)
        return values[0] if order is None else values[0, order]
    weights = np.delete(values, list(table.features.text_columns), axis=1).reshape(-1)
    if chosen.titles and table.row_labels.names and len(weights) == table.n_rows:
        names = as_texts(read_all(table.row_labels.names, table.n_rows))
        if not set(names).isdisjoint(chosen.titles):
            usual = index if len(names) == features.count else None
            order = align(
                Features(chosen.shape, chosen.titles), Features(weights.shape, names), refusal, usual=usual
            )
            return weights if order is None else weights[order]
        if names != as_texts(np.arange(table.n_rows)):  # as pandas numbers the rows
            warn(
                f"{table.name} names other features than the input, so its weights are taken in their order."
            )
    if chosen.grid and (field := _as_one_row(table)) and field.grid and field.grid.coordinates:
        return _by_coordinates(chosen, field, values.reshape(-1), refusal)
    if weights.size not in (features.count, chosen.count):
        with suppress(ValueError):  # such as one weight for each latitude, in a column
            weights = np.broadcast_to(values, features.shape).reshape(-1)
    return weights[index] if index is not None and weights.size == features.count else weights


def _by_coordinates(chosen: Features, field: Features, weights: Array, refusal: str) -> Array:
    """A field's weights for the chosen cells.

    Along any of the grid's axes that it lacks, they are the same.
    """
    assert chosen.grid and field.grid
    grid = chosen.grid
    known = {one.meaning for one in field.grid.coordinates} | set(field.grid.dimensions)
    axes = ((name, grid.along(name)) for name in grid.dimensions)
    is_shared = [name in known or (own and own.meaning in known) for name, own in axes]
    is_shared = is_shared if sum(map(bool, is_shared)) == len(field.shape) else [True] * len(is_shared)
    names = tuple(name for name, own in zip(grid.dimensions, is_shared, strict=True) if own)
    on_axes = (one for one in grid.coordinates if one.dimensions)
    coordinates = tuple(one for one in on_axes if set(one.dimensions) <= set(names))
    sizes = [size if own else 1 for size, own in zip(chosen.shape, is_shared, strict=True)]
    shape = tuple(size for size, own in zip(chosen.shape, is_shared, strict=True) if own)
    shared = Features(shape, grid=Grid(field.grid.variable, {}, names, coordinates))
    order = align(shared, field, refusal)
    ordered = weights if order is None else weights[order]
    return np.broadcast_to(ordered.reshape(sizes), chosen.shape).reshape(-1)


def _as_one_row(table: Source) -> Features | None:
    """The grid of all of a field's values, which were read as rows along its first axis."""
    grid, rows = table.features.grid, table.row_labels
    along = rows.coordinate
    if rows.names and rows.axes and table.kind == "grid":
        along = Coordinate(rows.axes.names[0], rows.axes.names, read_all(rows.names, table.n_rows), {})
    if table.n_rows == 1 or along is None:
        return table.features
    others = grid or Grid("weights", {}, (), ())
    is_counted = not along.attributes and np.array_equal(along.values, np.arange(table.n_rows))
    coordinates = others.coordinates if is_counted else (along, *others.coordinates)
    shape = (table.n_rows, *(table.features.shape if grid else ()))
    dimensions = (*along.dimensions, *others.dimensions)
    return Features(shape, grid=Grid(others.variable, {}, dimensions, coordinates))
