"""Copying a file of rows from HDF5 to another format, a bounded piece at a time."""

import csv
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from mpipca.arrays import spans
from mpipca.labels import features, times
from mpipca.labels.grid import Coordinate
from mpipca.storage import documents
from mpipca.storage.labels import WrittenLabel

_PIECE_VALUES = 2**18
_GROUP_VALUES = 2**21  # in a row group of Parquet
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(name: str) -> str:
    """Spreadsheets would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name


@contextmanager
def csv_writer(path: Path) -> Iterator[Any]:
    """Lines end in \\n. The library quotes a \\r in a cell only if it is told that they end in both."""
    with path.open("w", newline="", encoding="utf-8") as file:
        with_newlines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
        yield csv.writer(with_newlines, lineterminator="\r\n")


@contextmanager
def library_write_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # how NetCDF and HDF5 report a full disk
        raise OSError(error) from None


def to_csv(file: Any, names: list[str], target: Path) -> None:
    labels = {label.name: label.readable() for label in table_labels(file)}
    header = [*labels, *(title for name in names for title in _titles(file, name))]
    write_table(target, header, [*labels.values(), *(file[name] for name in names)])


def write_table(target: Path, header: list[str], arrays: list[Any]) -> None:
    """A CSV of arrays side by side, each of one column or more."""
    with csv_writer(target) as writer:
        writer.writerow(map(as_text, header))
        for part in spans(0, len(arrays[-1]), _PIECE_VALUES // len(header)):
            writer.writerows(np.hstack([_cells(values[part]) for values in arrays]).tolist())


def to_parquet(file: Any, names: list[str], target: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    def column(values: Any) -> Any:
        if values.ndim == 1:
            return pyarrow.array(values, pyarrow.string() if values.dtype.kind == "O" else None)
        return pyarrow.FixedSizeListArray.from_arrays(values.reshape(-1), math.prod(values.shape[1:]))

    arrays = {label.name: _with_dates(label) for label in table_labels(file)}
    arrays |= {name: file[name] for name in names}
    row_values = len(arrays) + math.prod(file[names[0]].shape[1:])
    parts = spans(0, len(file[names[0]]), _GROUP_VALUES // row_values)
    tables = (pyarrow.table({name: column(own[part]) for name, own in arrays.items()}) for part in parts)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(target, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def to_netcdf(file: Any, names: list[str], target: Path) -> None:
    import netCDF4

    kind = documents.checked_kind(file, target) or ""
    header = documents.load(file.filename, kind, only=(*features.STORED, "row_coordinate/"))
    found = features.Features.restore(header.arrays | {"feature_shape": file[names[0]].shape[1:]})
    along = Coordinate.restore("row_coordinate", header.arrays)
    rows = along.dimensions[0] if along else "row"
    labels = ((one.name.replace("/", "_"), one) for one in WrittenLabel.all_in(file))
    coordinates = [Coordinate(title, (rows,), one.stored, one.attributes) for title, one in labels]
    with netCDF4.Dataset(target, "w") as out:
        for key, value in header.attributes.items():
            out.setncattr(key, int(value) if isinstance(value, bool) else value)
        for owner, part, place in found.pieces():
            dimensions, own = _axes(out, names[0], owner, part)
            for one in (one for one in (*coordinates, *own) if one.name not in out.variables):
                _add(out, one.name, one.dimensions, one.values.shape, one.values, one.attributes)
            auxiliary = " ".join(one.name for one in (*coordinates, *own) if one.dimensions != (one.name,))
            attributes = dict(part.grid.attributes) if part.grid else {}
            attributes |= {"coordinates": auxiliary} if auxiliary else {}
            for name in names:
                title = part.grid.variable if part.grid else owner or name
                shape = (len(file[name]), *part.shape)
                fill = np.nan if file[name].dtype.kind == "f" else None
                variable, columns = title.replace("/", "_"), place if owner else None
                _add(out, variable, (rows, *dimensions), shape, file[name], attributes, fill, columns)


def table_labels(file: Any) -> list[WrittenLabel]:
    """A coordinate that is no time goes into a table only if it was asked for."""
    kept = set(file["label_names"].asstr()[()]) if "label_names" in file else set()
    return [one for one in WrittenLabel.all_in(file) if one.is_time or one.name in {*kept, "row_names"}]


def _cells(values: Any) -> Any:
    """NumPy writes the shortest digits that read back as the same value of the stored type."""
    texts = list(map(as_text, values)) if values.dtype.kind == "O" else values.astype(str)
    cells = np.array(texts, object)
    return cells.reshape(len(values), -1)


def _with_dates(label: WrittenLabel) -> Any:
    """As timestamps, if the calendar is the real one."""
    values = label.readable()
    coordinate = Coordinate(label.name, (), np.empty(0), label.attributes)
    is_held_time = label.is_time and isinstance(values, np.ndarray)
    is_dated = is_held_time and times.calendar_of(coordinate) in times.REAL_CALENDARS
    return values.astype("M8[us]") if is_dated else values


def _axes(out: Any, name: str, owner: str, part: features.Features) -> tuple[list[str], list[Coordinate]]:
    """A variable's axes and coordinates. Those that clash with another's get its name too."""
    suffix = f"_{owner.replace('/', '_')}" if owner else ""
    if not part.grid:
        stem = "component" if name == "scores" else f"feature{suffix}"
        dimensions = [stem] if len(part.shape) == 1 else [f"{stem}_{axis}" for axis in range(len(part.shape))]
        return dimensions, [Coordinate(stem, (stem,), np.array(part.names, object), {})] if part.names else []
    coordinates = part.grid.coordinates
    written = (one for one in coordinates if one.name in out.variables)
    clashes = {one.name for one in written if not np.array_equal(out[one.name][...], one.values)}
    sizes = zip(part.grid.dimensions, part.shape, strict=True)
    clashes |= {name for name, size in sizes if name in out.dimensions and len(out.dimensions[name]) != size}

    def renamed(name: str) -> str:
        return name + suffix * (name in clashes)

    own = [
        replace(one, name=renamed(one.name), dimensions=tuple(map(renamed, one.dimensions)))
        for one in coordinates
    ]
    return list(map(renamed, part.grid.dimensions)), own


def _add(
    out: Any,
    name: str,
    dimensions: tuple[str, ...],
    shape: tuple[int, ...],
    values: Any,
    attributes: dict[str, Any],
    fill: float | None = None,
    columns: slice | None = None,
) -> None:
    for dimension, size in zip(dimensions, shape, strict=True):
        if dimension not in out.dimensions:
            out.createDimension(dimension, size)
    dtype = {"O": str, "b": np.uint8}.get(values.dtype.kind) or values.dtype.newbyteorder("=")
    variable = out.createVariable(name, dtype, dimensions, fill_value=fill)
    variable.setncatts(attributes)
    if not shape:
        variable[...] = values
    for part in spans(0, shape[0], _PIECE_VALUES // math.prod(shape[1:])) if shape else ():
        variable[part] = values[part] if columns is None else values[part, columns].reshape(-1, *shape[1:])


def _titles(file: Any, name: str) -> list[str]:
    width = math.prod(file[name].shape[1:])
    if file[name].ndim == 1:
        return [name]
    if name == "scores":
        return [f"PC{number + 1}" for number in range(width)]
    return list(file["feature_names"].asstr()) if "feature_names" in file else [f"x{i}" for i in range(width)]
