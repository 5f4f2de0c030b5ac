"""Fields that follow the CF conventions, whichever library opened them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from mpipca.errors import warn
from mpipca.labels.grid import SAMPLE_AXES, Coordinate, Grid
from mpipca.labels.rows import ArrayLabel, AxisLabel, Label, RowLabels, SampleAxes
from mpipca.sources.base import Axes, Request, Source, choose_array
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.decoding.variables import Variable, fields_among
from mpipca.sources.stores.base import Store

_SPATIAL = "latitude longitude level x y z rlat grid_latitude projection_y_coordinate".split()

S = TypeVar("S", bound=Source)


def choose_variable(request: Request, variables: Mapping[str, Variable], usual: Any = None) -> str:
    """The name of the field to read: the one asked for, the `usual` one, or the only one."""
    names = [*fields_among(variables), *([request.dataset] if request.dataset in variables else [])]
    shapes = {name: variables[name].shape for name in names if name}
    return choose_array(request, shapes, [usual] if isinstance(usual, str) else [])


def open_field(
    request: Request, label: str, field: Variable, variables: list[Variable], store: Store
) -> Source:
    """The source of a field whose values lie in a store, with the labels of its coordinates."""
    options = request.options
    declared = field.packing(bool(options.ignore_valid_range))
    axes: Axes = () if field.shape[0] > 1 else 0  # no axis at all makes the whole field one row
    if not request.is_one_row:
        axes = usual_axes(request.axes, label, field, variables, _may_be_one_row(request, field))
    source = DenseSource(label, store, axes, packing=declared, dimensions=field.dimensions)
    if declared and options.missing in ("mean", "drop-rows"):
        declared.warn_of_stale_range(label, store)
    return with_coordinates(source, source.sample_axes, field, variables)


def with_coordinates(source: S, axes: tuple[int, ...], field: Variable, variables: list[Variable]) -> S:
    """A field's source with its variables as labels: of the rows along these axes, or of the grid."""
    names = tuple(field.dimensions[axis] for axis in axes)
    rows = SampleAxes(names, tuple(field.shape[axis] for axis in axes), axes)
    dimensions = tuple(name for name in field.dimensions if name not in rows.names)
    of_rows, of_cells = [], []
    for variable in variables:
        if set(variable.dimensions) <= set(rows.names):
            of_rows.append(variable.coordinate())
        elif (found := _without_rows(variable, rows.names)) and (found.values.ndim == 1 or not found.is_text):
            of_cells.append(found)
    of_cells += [one for one in of_rows if not one.dimensions and one.meaning == "level" and not one.is_text]
    of_cells += [one for one in of_rows if one.is_projection and len(axes) < 2]
    attributes = {name: value for name, value in field.plain_attributes.items() if name != "dtype"}
    grid = Grid(field.name, attributes, dimensions, tuple(of_cells))
    has_grid = len(dimensions) == len(source.features.shape)
    return source.labelled(_row_labels(of_rows, rows), "grid", grid=grid if has_grid else None)


def usual_axes(
    given: Axes, label: str, field: Variable, variables: list[Variable], may_be_one_row: bool = True
) -> Axes:
    """The sample axes: those given, or else the first, unless the field is of one time or names its own."""
    if given is not None:
        return given
    named = str(field.attributes.get(SAMPLE_AXES, "")).split(",")
    if set(named) <= set(field.dimensions):
        return tuple(map(field.dimensions.index, named))
    filled = (one for one in variables if all(one.shape))
    first_values = [replace(one, companion=None).coordinate((0,) * len(one.shape)) for one in filled]
    dated = [one.dimensions for one in first_values if one.is_time]
    first = field.dimensions[0]
    if any(first in own for own in dated):
        return None
    if along := [own[0] for own in dated if own and field.shape[field.dimensions.index(own[0])] > 1]:
        warn(
            f"The rows of {label} are along {first!r}. "
            f"To analyse along {along[0]!r}, give --sample-axis {field.dimensions.index(along[0])}."
        )
    elif dated:
        meanings = [first, *(one.meaning for one in first_values if first in one.dimensions)]
        if may_be_one_row and any(meaning.lower() in _SPATIAL for meaning in meanings):
            return tuple(field.dimensions.index(name) for name in dated[0])
        warn(
            f"{label} is of one time, and its rows are along {first!r}. For one row, give --sample-axis file."
        )
    return None


def _may_be_one_row(request: Request, field: Variable) -> bool:
    """Whether a field of one time can be one row: in a fit of several files, or as a model's features."""
    if request.usual_features is None:
        return not request.is_alone
    shapes = [part.shape for _, part, _ in request.usual_features.pieces()]
    long_axes = np.count_nonzero(np.greater(field.shape, 1))
    return any(np.count_nonzero(np.greater(shape, 1)) == long_axes for shape in shapes)


def _without_rows(variable: Variable, rows: tuple[str, ...]) -> Coordinate | None:
    """A coordinate without the sample axes, if it is the same along them, as WRF's latitudes are."""
    axes = variable.dimensions
    first, last = (tuple(end if name in rows else slice(None) for name in axes) for end in (0, -1))
    found = variable.coordinate(first)
    if first != last:
        other = variable.coordinate(last)
        are_equal = np.array_equal(found.values, other.values, equal_nan=not found.is_text)
        if not (are_equal and found.units == other.units):
            return None
    return replace(found, dimensions=tuple(name for name in axes if name not in rows))


def _row_labels(coordinates: list[Coordinate], axes: SampleAxes) -> RowLabels:
    """The labels of rows along these axes.

    Several become the axis "row", along which each coordinate repeats.
    """
    is_single = len(axes.names) == 1
    named = {one.name for one in coordinates}
    if not (is_single and any(one.dimensions and not one.is_text for one in coordinates)):
        unnamed = (
            (name, size) for name, size in zip(axes.names, axes.shape, strict=True) if name not in named
        )
        coordinates = coordinates + [Coordinate(name, (name,), np.arange(size), {}) for name, size in unnamed]
    main = next((one.name for one in coordinates if one.is_time), "row")
    dimension = next(iter(axes.names), main) if len(axes.names) < 2 else "row"
    grid = Grid("", {}, axes.names, ())
    columns = dict[str, Label]()

    def along_rows(one: Coordinate) -> Coordinate:
        flat = one.changed(
            lambda values: grid.broadcast(one, values, axes.shape).reshape(math.prod(axes.shape))
        )
        return replace(flat, dimensions=(dimension,))

    for one in coordinates:
        if len(axes.names) > 1 and not one.is_time:
            columns[one.name] = AxisLabel(one, axes)
        else:
            columns[one.name] = ArrayLabel(along_rows(one).values) if one.is_text else along_rows(one)
    varying = tuple(one.name for one in coordinates if one.dimensions or not axes.names)
    varying += tuple(one.name for one in coordinates if one.is_projection and len(axes.names) > 1)
    numeric = [label for name in varying if isinstance(label := columns[name], Coordinate)]
    numeric = [one for one in numeric if one.is_time] + (numeric if is_single else [])
    words = columns.get(dimension) if is_single else None
    return RowLabels(
        words if isinstance(words, ArrayLabel) else None,
        next(iter(numeric), None),
        columns,
        axes if axes.names else None,
        of_grid=varying if axes.names else (),
        of_axes=() if is_single else axes.names,
    )
