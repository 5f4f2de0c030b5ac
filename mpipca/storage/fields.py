"""Results in the input's own shape, with its coordinates: as NetCDF, a piece at a time, and for xarray."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import Array, boxes, spans, to_json
from mpipca.labels import times
from mpipca.labels.features import Features
from mpipca.labels.grid import SAMPLE_AXES, Coordinate, projection_among
from mpipca.labels.rows import NAMES, AxisLabel, SampleAxes, read_all
from mpipca.storage.results import COMPONENT, MODE, SCORES, Plain, Result

_PIECE_VALUES = 2**20  # that are copied at once
_ATTRIBUTE_NAME = re.compile(r"(?!(CLASS|NAME|DIMENSION_LIST|REFERENCE_LIST)$)\w[^/\x00-\x1f]*(?<! )")


@dataclass(frozen=True)
class _Field:
    """Some columns of an array of rows, as a variable whose sample axes come first."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    attributes: dict[str, Any]
    array: Any
    columns: slice | None

    def rows(self, part: slice) -> Array:
        return self.array[part] if self.columns is None else self.array[part, self.columns]


def to_netcdf(result: Result, target: Path) -> None:
    """Write a result as NetCDF, with its sample axes as dimensions."""
    import netCDF4

    axes, coordinates, fields = _layout(result)
    with netCDF4.Dataset(target, "w") as out:

        def created(one: Coordinate | _Field, order: list[int], dtype: Any, **settings: Any) -> Any:
            shape = one.values.shape if isinstance(one, Coordinate) else one.shape
            for axis in (axis for axis in order if one.dimensions[axis] not in out.dimensions):
                out.createDimension(one.dimensions[axis], shape[axis])
            dimensions = [one.dimensions[axis] for axis in order]
            variable = out.createVariable(one.name, _stored_type(dtype), dimensions, **settings)
            variable.setncatts(storable(one.attributes))
            return variable

        out.setncatts(storable(result.header.stamped_attributes))
        for one in coordinates:
            created(one, list(range(one.values.ndim)), one.values.dtype, fill_value=False)[...] = one.values
        for field in fields:
            order = result.order_of_axes(len(field.shape))
            dtype = field.array.dtype
            variable = created(field, order, dtype, fill_value=np.nan if dtype.kind == "f" else False)
            for box, values in _pieces(field, axes):
                variable[tuple(box[axis] for axis in order)] = values.transpose(order)


def to_xarray(result: Result) -> Any:
    """The dataset that xarray would read from the result's NetCDF file."""
    import xarray

    _, coordinates, fields = _layout(result)
    variables = {one.name: xarray.Variable(one.dimensions, one.values, one.attributes) for one in coordinates}
    for field in fields:
        values = field.rows(slice(None)).reshape(field.shape)
        order = [field.dimensions[axis] for axis in result.order_of_axes(len(field.shape))]
        variables[field.name] = xarray.Variable(field.dimensions, values, field.attributes).transpose(*order)
    are_dates = {one.name: times.are_usual(one) for one in coordinates if one.is_time}
    return xarray.decode_cf(xarray.Dataset(variables), mask_and_scale=False, decode_times=are_dates or True)


def storable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes as NetCDF can hold them: numbers, text, or a flat list of either. Others become JSON."""

    def plain(value: Any) -> Any:
        items = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
        if items and all(isinstance(item, str) for item in items):
            return value
        are_numbers = items and all(isinstance(item, int | float | np.number) for item in items)
        if not are_numbers or np.array(items).dtype.kind == "O":
            return to_json(value)
        return np.asarray(value, np.int8 if np.array(items).dtype == bool else None)[()]

    named = ((name, value) for name, value in attributes.items() if _ATTRIBUTE_NAME.fullmatch(name))
    return {name: plain(value) for name, value in named if value is not None}


def _layout(result: Result) -> tuple[SampleAxes, list[Coordinate], list[_Field]]:
    """The sample axes, all coordinates, and the variables."""
    rows, along = result.rows, result.rows.coordinate
    axes = rows.axes
    if axes is None or not rows.shape:
        name = along.dimensions[0] if along else axes.names[0] if axes else "row"
        axes = SampleAxes((name,), (result.n_rows,))
    of_rows = list(_row_coordinates(result, axes))
    known = {one.name: one for one in of_rows}
    sizes = dict(zip(axes.names, axes.shape, strict=True))
    fields = []
    for name, array in result.arrays.items():
        features = result.features or Features(array.shape[1:])
        for owner, part, place in features.pieces():
            dimensions, own = _apart(*_feature_axes(name, owner, part), part.shape, owner, known, sizes)
            known |= {one.name: one for one in own}
            sizes |= dict(zip(dimensions, part.shape, strict=True))
            attributes = dict(part.grid.attributes) if part.grid else {}
            if auxiliary := [one.name for one in (*of_rows, *own) if one.dimensions != (one.name,)]:
                attributes["coordinates"] = " ".join(auxiliary)
            attributes |= projection_among((*of_rows, *own))
            attributes |= {SAMPLE_AXES: ",".join(axes.names)} if rows.shape else {}
            title = (part.grid.variable if part.grid else owner or name).replace("/", "_")
            while title in known or title in sizes:
                title += "_"
            shape = (*axes.shape, *part.shape)
            columns = place if owner else None
            fields.append(_Field(title, (*axes.names, *dimensions), shape, attributes, array, columns))
    return axes, list(known.values()), fields


def _row_coordinates(result: Result, axes: SampleAxes) -> Iterator[Coordinate]:
    """Each label of the rows, on those of the sample axes along which it varies."""
    rows, along = result.rows, result.rows.coordinate
    labels = {name: rows.columns[name] for name in rows.of_grid} | ({along.name: along} if along else {})
    if rows.names and not any(label is rows.names for label in labels.values()):
        labels[NAMES] = rows.names
    for name, label in (labels | dict(result.kept)).items():
        title = re.sub(r"[/\s]", "_", name)
        if isinstance(label, AxisLabel):
            yield replace(label.coordinate, name=title)
            continue
        plain = Plain.of(name, label, result.n_rows)
        versions = {title: plain.converted(read_all(plain.label, result.n_rows))}
        if isinstance(plain.label, Coordinate) and plain.label.shifts is not None:
            versions[title + times.IN_CALENDAR] = plain.label.in_calendar
        for own_name, values in versions.items():
            one = Coordinate(own_name, axes.names, values.reshape(axes.shape), plain.attributes)
            yield _narrowed(one) if rows.shape else one


def _narrowed(coordinate: Coordinate) -> Coordinate:
    """The coordinate without the axes along which it only repeats."""
    dimensions = list(coordinate.dimensions)
    values = coordinate.values
    for name in (name for name in coordinate.dimensions if name != coordinate.name):
        first = values.take([0], dimensions.index(name))
        if ((values == first) | ((values != values) & (first != first))).all():
            values = first.squeeze(dimensions.index(name))
            dimensions.remove(name)
    return replace(coordinate, dimensions=tuple(dimensions), values=values)


def _feature_axes(name: str, owner: str, part: Features) -> tuple[list[str], list[Coordinate]]:
    if part.grid:
        return list(part.grid.dimensions), [replace(one, shifts=None) for one in part.grid.coordinates]
    if name == SCORES:
        return [COMPONENT], [Coordinate(MODE, (COMPONENT,), np.arange(1, part.count + 1), {})]
    stem = f"feature_{owner.replace('/', '_')}" if owner else "feature"
    dimensions = [stem] if len(part.shape) == 1 else [f"{stem}_{axis}" for axis in range(len(part.shape))]
    return dimensions, [Coordinate(stem, (stem,), np.array(part.names, object), {})] if part.names else []


def _apart(
    dimensions: list[str],
    coordinates: list[Coordinate],
    shape: tuple[int, ...],
    owner: str,
    known: Mapping[str, Coordinate],
    sizes: Mapping[str, int],
) -> tuple[list[str], list[Coordinate]]:
    """A variable's axes and coordinates. Those that clash with the rows' or another's get a suffix."""
    first_axis = next(iter(sizes))
    clashes = {name for name, size in zip(dimensions, shape, strict=True) if sizes.get(name, size) != size}
    clashes |= {first_axis, *(name for name, one in known.items() if first_axis in one.dimensions)}
    twins = ((one, known[one.name]) for one in coordinates if one.name in known)
    clashes |= {one.name for one, twin in twins if not np.array_equal(one.values, twin.values)}

    def renamed(name: str) -> str:
        return f"{name}_{owner.replace('/', '_')}" if name in clashes else name

    own = [
        replace(one, name=renamed(one.name), dimensions=tuple(map(renamed, one.dimensions)))
        for one in coordinates
    ]
    return list(map(renamed, dimensions)), own


def _pieces(field: _Field, axes: SampleAxes) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Boxes that make up the field, each with its values."""
    of_features = field.shape[len(axes.shape) :]
    for part in spans(0, math.prod(axes.shape), _PIECE_VALUES // math.prod(of_features)):
        start = part.start
        for box in boxes(part.start, part.stop, axes.shape):
            sides = [side.stop - side.start for side in box]
            values = field.rows(slice(start, start + math.prod(sides)))
            yield (*box, *[slice(None)] * len(of_features)), values.reshape(*sides, *of_features)
            start += len(values)


def _stored_type(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":  # NetCDF has only these two
        return np.float32 if dtype.itemsize <= 4 else np.float64
    return {"O": str, "b": np.uint8}.get(dtype.kind) or dtype.newbyteorder("=")
