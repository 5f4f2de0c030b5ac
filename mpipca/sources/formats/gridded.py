"""Fields that follow the CF conventions, whichever library opened them."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from mpipca.arrays import Array, DType, to_json
from mpipca.errors import note, warn
from mpipca.labels import times
from mpipca.labels.grid import SAMPLE_AXES, Coordinate, Grid
from mpipca.labels.rows import Held, Label, RowLabels, SampleAxes, Spread, as_texts
from mpipca.sources.base import Axes, Request, Source, choose
from mpipca.sources.formats import packing
from mpipca.sources.formats.dense import DenseSource
from mpipca.sources.formats.packing import Packing
from mpipca.sources.formats.stores import Store
from mpipca.storage.hdf5 import text

_HELPER_ATTRIBUTES = "bounds climatology coordinates grid_mapping ancillary_variables cell_measures".split()
_NOT_COPIED = {*packing.ATTRIBUTES, *_HELPER_ATTRIBUTES, "actual_range", SAMPLE_AXES}
_SPATIAL = "latitude longitude level x y z rlat grid_latitude projection_y_coordinate".split()
_NOT_A_TIME = np.iinfo(np.int64).min  # as NumPy and xarray store it

S = TypeVar("S", bound=Source)


@dataclass(frozen=True)
class Variable:
    """An array with named axes. NetCDF, Zarr and xarray all describe theirs so, and are read alike."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: DType
    attributes: Mapping[str, Any]
    read: Callable[[Any], Any]  # the stored values at an index
    unwritten: Any = None  # the format's own mark of a gap
    companion: "Variable | None" = None  # of times: their bounds, or the times whose dates count

    def packing(self, ignores_valid_range: bool = False) -> Packing | None:
        return Packing.declared(self.name, self.attributes, self.dtype, self.unwritten, ignores_valid_range)

    @property
    def plain_attributes(self) -> dict[str, Any]:
        """Those that stay true of the unpacked values, as JSON holds them."""
        return {
            str(name): text(value) if isinstance(value, bytes) else json.loads(to_json(value))
            for name, value in self.attributes.items()
            if name not in _NOT_COPIED and not str(name).startswith("_")
        }

    def coordinate(self, index: Any = ...) -> Coordinate:
        """Its values at an index as numbers with NaN for gaps, or as text."""
        values, attributes = np.asarray(self.read(index)), self.plain_attributes
        if values.dtype.kind in "Mm" or (values.size and hasattr(values.flat[0], "calendar")):
            dated = times.from_dates(self.name, values)
            values, attributes = dated.values, attributes | dated.attributes
        elif values.dtype.kind == "b":
            values, attributes = values.astype(np.int8), attributes | {"dtype": "bool"}  # xarray's way
        elif values.dtype.kind in "iuf":
            values = self._unpacked(values)
        else:
            values = np.array(as_texts(values.reshape(-1)), object).reshape(values.shape)
        found = Coordinate(self.name, self.dimensions, values, attributes)
        if found.is_projection:
            return replace(
                found, values=np.zeros((), np.int32)
            )  # its value means nothing, and is often unwritten
        return _with_shifts(found, self.companion.coordinate()) if self.companion and found.is_time else found

    def _unpacked(self, values: Array) -> Array:
        """A coordinate's valid range is often stale, and no place lies outside it."""
        declared = self.packing(ignores_valid_range=True)
        if declared:
            unpacked = declared.unpack(values.reshape(-1)).reshape(values.shape)
            stays_whole = values.dtype.kind != "f" and not (declared.is_scaled or np.isnan(unpacked).any())
            values = values.astype(declared.stored) if stays_whole else unpacked
        is_gap = values == _NOT_A_TIME
        return np.where(is_gap, np.nan, values) if is_gap.any() else values


def _with_shifts(stamps: Coordinate, companion: Coordinate) -> Coordinate:
    if companion.is_time:
        companion = times.converted(companion.name, companion, stamps, is_quiet=True)
    if companion.values.shape == stamps.values.shape and companion.is_time:
        return replace(stamps, shifts=companion.values - stamps.values)
    if companion.values.shape != (*stamps.values.shape, 2) or companion.is_text:
        return stamps
    found = times.within_bounds(stamps, companion.values)
    if found.shifts is not None:
        note(f"{stamps.name} is stamped at the ends of its bounds, so each row counts for their middle.")
    return found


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


def coordinates_of(
    field: Variable, find: Callable[[str], Variable | None], further: list[str] | None = None
) -> list[Variable]:
    """The variables that label a field's axes, and the `further` ones that it names. `find` gives each."""
    further = str(field.attributes.get("coordinates", "")).split() if further is None else further
    names = dict.fromkeys([*field.dimensions, *further, str(field.attributes.get("grid_mapping"))])
    are_means = "time: point" not in str(field.attributes.get("cell_methods"))
    found = []
    for name in names:
        one = None if name.endswith(times.IN_CALENDAR) else find(name)
        if one and set(one.dimensions) <= set(field.dimensions):
            bounds = find(str(one.attributes.get("bounds"))) if are_means else None
            found.append(replace(one, companion=find(name + times.IN_CALENDAR) or bounds))
    return found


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
    """The first, unless the field is of a single time, or names its own, as mpipca's results do."""
    named = str(field.attributes.get(SAMPLE_AXES, "")).split(",")
    if given is None and set(named) <= set(field.dimensions):
        return tuple(map(field.dimensions.index, named))
    filled = (one for one in variables if all(one.shape))
    outlines = [replace(one, companion=None).coordinate((0,) * len(one.shape)) for one in filled]
    dated = [one.dimensions for one in outlines if one.is_time]
    first = field.dimensions[0]
    if given is not None or any(first in own for own in dated):
        return given
    if along := [own[0] for own in dated if own and field.shape[field.dimensions.index(own[0])] > 1]:
        warn(
            f"The rows of {label} are along {first!r}. "
            f"To analyse along {along[0]!r}, give --sample-axis {field.dimensions.index(along[0])}."
        )
    elif dated:
        meanings = [first, *(one.meaning for one in outlines if first in one.dimensions)]
        if may_be_one_row and any(meaning.lower() in _SPATIAL for meaning in meanings):
            return tuple(field.dimensions.index(name) for name in dated[0])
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


def _without_rows(variable: Variable, rows: tuple[str, ...]) -> Coordinate | None:
    """WRF repeats its latitudes for every time. Those of a grid that moves label no cell."""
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
    """Several sample axes become the one axis "row", along which each of their coordinates repeats."""
    is_single, named = len(axes.names) == 1, {one.name for one in coordinates}
    if not (is_single and any(one.dimensions and not one.is_text for one in coordinates)):
        unnamed = (
            (name, size) for name, size in zip(axes.names, axes.shape, strict=True) if name not in named
        )
        coordinates = coordinates + [Coordinate(name, (name,), np.arange(size), {}) for name, size in unnamed]
    main = next((one.name for one in coordinates if one.is_time), "row")
    dimension = next(iter(axes.names), main) if len(axes.names) < 2 else "row"
    grid, columns = Grid("", {}, axes.names, ()), dict[str, Label]()

    def along_rows(one: Coordinate) -> Coordinate:
        flat = one.changed(lambda values: grid.spread(one, values, axes.shape).reshape(math.prod(axes.shape)))
        return replace(flat, dimensions=(dimension,))

    for one in coordinates:
        if len(axes.names) > 1 and not one.is_time:
            columns[one.name] = Spread(one, axes)
        else:
            columns[one.name] = Held(along_rows(one).values) if one.is_text else along_rows(one)
    varying = tuple(one.name for one in coordinates if one.dimensions or not axes.names)
    varying += tuple(one.name for one in coordinates if one.is_projection and len(axes.names) > 1)
    numeric = [label for name in varying if isinstance(label := columns[name], Coordinate)]
    numeric = [one for one in numeric if one.is_time] + (numeric if is_single else [])
    words = columns.get(dimension) if is_single else None
    return RowLabels(
        words if isinstance(words, Held) else None,
        next(iter(numeric), None),
        columns,
        axes if axes.names else None,
        of_grid=varying if axes.names else (),
        of_axes=() if is_single else axes.names,
    )
