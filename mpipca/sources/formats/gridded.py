"""Fields that follow the CF conventions, whichever library opened them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from mpipca.arrays import Array, DType
from mpipca.errors import warn
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import Held, Label, RowLabels
from mpipca.sources.base import Axes, Request, Source, choose
from mpipca.sources.formats import packing
from mpipca.sources.formats.dense import DenseSource
from mpipca.sources.formats.packing import Packing
from mpipca.sources.formats.stores import Store

_HELPER_ATTRIBUTES = "bounds climatology coordinates grid_mapping ancillary_variables cell_measures".split()
_NOT_COPIED = {*packing.ATTRIBUTES, *_HELPER_ATTRIBUTES, "actual_range"}
_SPATIAL = "latitude longitude level x y z rlat grid_latitude projection_y_coordinate".split()

S = TypeVar("S", bound=Source)


@dataclass(frozen=True)
class Variable:
    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: DType
    attributes: Mapping[str, Any]
    read: Callable[[Any], Any]  # the stored values at an index
    unwritten: Any = None  # the format's own mark of a gap

    def packing(self, ignores_valid_range: bool = False) -> Packing | None:
        return Packing.declared(self.name, self.attributes, self.dtype, self.unwritten, ignores_valid_range)

    @property
    def plain_attributes(self) -> dict[str, Any]:
        return {
            name: np.asarray(value).tolist()
            for name, value in self.attributes.items()
            if name not in _NOT_COPIED and not name.startswith("_")
        }

    def coordinate(self, index: Any = ...) -> Coordinate:
        values = np.asarray(self.read(index))
        declared = self.packing() if self.dtype.kind in "iuf" else None
        if declared and (values.dtype.kind == "f" or (declared.scale, declared.offset) != (1, 0)):
            values = declared.unpack(values.reshape(-1)).reshape(values.shape)
        return Coordinate(self.name, self.dimensions, values, self.plain_attributes)


def choose_variable(request: Request, variables: Mapping[str, Variable], usual: Any = None) -> str:
    names = [*fields_among(variables), *([request.dataset] if request.dataset in variables else [])]
    shapes = {name: variables[name].shape for name in names if name}
    return choose(request, shapes, [usual] if isinstance(usual, str) else [])


def fields_among(variables: Mapping[str, Variable]) -> list[str]:
    """Those that are neither coordinates nor another variable's helpers."""
    listed = (one.attributes.get(name, "") for one in variables.values() for name in _HELPER_ATTRIBUTES)
    helpers = {word for words in listed for word in str(words).split()}

    def is_field(variable: Variable) -> bool:
        is_bounds = variable.name.endswith(("_bnds", "_bounds"))
        is_helper = is_bounds or variable.name in {*helpers, *variable.dimensions}
        return bool(variable.shape) and variable.dtype.kind in "iuf" and not is_helper

    return [name for name, variable in variables.items() if is_field(variable)]


def coordinates_of(variable: Variable, find: Callable[[str], Variable | None]) -> list[Variable]:
    names = dict.fromkeys([*variable.dimensions, *str(variable.attributes.get("coordinates", "")).split()])
    return [one for name in names if (one := find(name)) and set(one.dimensions) <= set(variable.dimensions)]


def open_field(
    request: Request, label: str, field: Variable, coordinates: list[Variable], store: Store
) -> Source:
    options = request.options
    declared = field.packing(bool(options.ignore_valid_range))
    axes: Axes = () if field.shape[0] > 1 else 0  # no axis at all makes the whole field one row
    if not request.is_one_row:
        axes = usual_axes(request.axes, label, field, coordinates, _may_be_one_row(request, field))
    source = DenseSource(label, store, axes, packing=declared, dimensions=field.dimensions)
    if declared and options.missing in ("mean", "drop-rows"):
        declared.warn_of_stale_range(label, store)
    return with_coordinates(source, source.sample_axes, field, coordinates)


def with_coordinates(source: S, axes: tuple[int, ...], field: Variable, coordinates: list[Variable]) -> S:
    rows = [field.dimensions[axis] for axis in axes]
    dimensions = tuple(name for name in field.dimensions if name not in rows)
    of_rows, of_cells = [], []
    for variable in coordinates:
        own = set(variable.dimensions)
        if own <= set(rows):
            of_rows.append(variable.coordinate())
        elif variable.dtype.kind in "iuf" and (found := _without_rows(variable, rows)):
            of_cells.append(found)
    of_cells += [one for one in of_rows if not one.dimensions and one.meaning == "level"]
    grid = Grid(field.name, field.plain_attributes, dimensions, tuple(of_cells))
    labels = _row_labels(of_rows, {name: field.shape[axis] for name, axis in zip(rows, axes, strict=True)})
    return source.labelled(labels, grid=grid if len(dimensions) == len(source.features.shape) else None)


def usual_axes(
    given: Axes, label: str, field: Variable, variables: list[Variable], may_be_one_row: bool = True
) -> Axes:
    """The first, unless the field is of a single time."""
    outlines = [Coordinate(one.name, one.dimensions, np.empty(0), dict(one.attributes)) for one in variables]
    times = [one.dimensions for one in outlines if one.is_time]
    first = field.dimensions[0]
    if given is not None or any(first in own for own in times):
        return given
    if along := [own[0] for own in times if own and field.shape[field.dimensions.index(own[0])] > 1]:
        warn(
            f"The rows of {label} are along {first!r}. "
            f"To analyse along {along[0]!r}, give --sample-axis {field.dimensions.index(along[0])}."
        )
    elif times:
        meanings = [first, *(one.meaning for one in outlines if first in one.dimensions)]
        if may_be_one_row and any(meaning.lower() in _SPATIAL for meaning in meanings):
            return tuple(field.dimensions.index(name) for name in times[0])
        warn(
            f"{label} is of one time, and its rows are along {first!r}. For one row, give --sample-axis file."
        )
    return None


def _may_be_one_row(request: Request, field: Variable) -> bool:
    """A fit needs more than one, and a model's features have axes of their own."""
    if request.usual_features is None:
        return not request.is_alone
    shapes = [part.shape for _, part, _ in request.usual_features.pieces()]
    long_axes = np.count_nonzero(np.greater(field.shape, 1))
    return any(np.count_nonzero(np.greater(shape, 1)) == long_axes for shape in shapes)


def _without_rows(variable: Variable, rows: list[str]) -> Coordinate | None:
    """WRF repeats its latitudes for every time. Those of a grid that moves label no cell."""
    axes = variable.dimensions
    first, last = (tuple(end if name in rows else slice(None) for name in axes) for end in (0, -1))
    found = variable.coordinate(first)
    if first != last and not np.array_equal(found.values, variable.coordinate(last).values, equal_nan=True):
        return None
    return replace(found, dimensions=tuple(name for name in variable.dimensions if name not in rows))


def _row_labels(coordinates: list[Coordinate], sizes: dict[str, int]) -> RowLabels:
    """Several sample axes become the one axis "row", along which each of their coordinates repeats."""
    shape, named = tuple(sizes.values()), {one.name for one in coordinates}
    if len(sizes) != 1 or not any(one.dimensions and one.values.dtype.kind in "iuf" for one in coordinates):
        unnamed = (name for name in sizes if name not in named)
        coordinates = coordinates + [Coordinate(one, (one,), np.arange(sizes[one]), {}) for one in unnamed]
    main = next((one.name for one in coordinates if one.is_time), "row")
    dimension = next(iter(sizes), main) if len(sizes) < 2 else "row"
    grid, columns = Grid("", {}, tuple(sizes), ()), dict[str, Label]()
    for one in coordinates:
        values = grid.spread(one, one.values, shape).reshape(math.prod(shape))
        is_number = values.dtype.kind in "iuf"
        along_rows = replace(one, dimensions=(dimension,), values=values)
        columns[one.name] = along_rows if is_number else Held(_text(values))
    varying = [columns[one.name] for one in coordinates if one.dimensions or not sizes]
    numeric = [one for one in varying if isinstance(one, Coordinate)]
    numeric = [one for one in numeric if one.is_time] + (numeric if len(sizes) == 1 else [])
    return RowLabels(None, next(iter(numeric), None), columns, tuple(sizes) if len(sizes) > 1 else ())


def _text(values: Array) -> Array:
    return values.astype(str).astype(object)
