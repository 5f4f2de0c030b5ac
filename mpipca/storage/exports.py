"""Copying a file of rows from HDF5 to CSV or NetCDF, a bounded piece at a time."""

import csv
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import spans
from mpipca.labels.grid import Coordinate, Grid
from mpipca.storage import documents, hdf5

_PIECE_VALUES = 2**18
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(name: str) -> str:
    """Spreadsheets would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name


def to_csv(source: Path, names: list[str], target: Path) -> None:
    with hdf5.open_for_reading(source) as file, target.open("w", newline="", encoding="utf-8") as out:
        header = [as_text(title) for name in names for title in _titles(file, name)]
        writer, has_names = csv.writer(out, lineterminator="\n"), "row_names" in file
        writer.writerow(["row_names"] * has_names + header)
        for part in spans(0, len(file[names[0]]), _PIECE_VALUES // len(header)):
            # NumPy writes the shortest digits that read back as the same value of the stored type.
            cells = np.hstack(
                [file[name][part].reshape(part.stop - part.start, -1).astype(str) for name in names]
            )
            rows = cells.tolist()
            if has_names:
                rows = [
                    [as_text(name), *row]
                    for name, row in zip(file["row_names"].asstr()[part], rows, strict=True)
                ]
            writer.writerows(rows)


def to_netcdf(source: Path, names: list[str], target: Path) -> None:
    import netCDF4

    header = documents.load(source, *_KINDS, only=("grid/", "row_coordinate/", "feature_names"))
    grid, along = Grid.restore(header.arrays), Coordinate.restore("row_coordinate", header.arrays)
    rows = along.dimensions[0] if along else "row"
    try:
        with hdf5.open_for_reading(source) as file, netCDF4.Dataset(target, "w") as out:
            out.setncatts(
                {
                    name: int(value) if isinstance(value, bool) else value
                    for name, value in header.attributes.items()
                }
            )

            def add(
                name: str,
                dimensions: tuple[str, ...],
                values: Any,
                attributes: dict[str, Any],
                **options: Any,
            ) -> None:
                for dimension, size in zip(dimensions, values.shape, strict=True):
                    if dimension not in out.dimensions:
                        out.createDimension(dimension, size)
                dtype = str if values.dtype.kind == "O" else values.dtype.newbyteorder("=")
                variable = out.createVariable(name, dtype, dimensions, **options)
                variable.setncatts(attributes)
                for part in spans(0, len(values), _PIECE_VALUES // math.prod(values.shape[1:])):
                    variable[part] = values[part]

            coordinates = [*([along] if along else []), *(grid.coordinates if grid else ())]
            if "row_names" in file:
                coordinates.append(Coordinate("row_names", (rows,), file["row_names"].asstr(), {}))
            if "feature_names" in header.arrays:
                coordinates.append(
                    Coordinate("feature", ("feature",), np.array(header.arrays["feature_names"], object), {})
                )
            for coordinate in coordinates:
                add(coordinate.name, coordinate.dimensions, coordinate.values, coordinate.attributes)
            auxiliary = " ".join(c.name for c in coordinates if c.dimensions != (c.name,))
            for name in names:
                values, attributes = file[name], {"coordinates": auxiliary} if auxiliary else {}
                fill = {"fill_value": np.nan} if values.dtype.kind == "f" else {}
                if grid:
                    add(grid.variable, (rows, *grid.dimensions), values, grid.attributes | attributes, **fill)
                else:
                    add(name, (rows, *_axes(name, values.ndim - 1)), values, attributes, **fill)
    except RuntimeError as error:  # how NetCDF reports a full disk
        raise OSError(error) from None


def _axes(name: str, count: int) -> list[str]:
    if count == 1:
        return ["component" if name == "scores" else "feature"]
    return [f"feature_{axis}" for axis in range(count)]


def _titles(file: Any, name: str) -> list[str]:
    width = math.prod(file[name].shape[1:])
    if file[name].ndim == 1:
        return [name]
    if name == "scores":
        return [f"PC{number + 1}" for number in range(width)]
    return list(file["feature_names"].asstr()) if "feature_names" in file else [f"x{i}" for i in range(width)]


_KINDS = ("scores", "assignments", "reconstruction", "data")
BY_SUFFIX: dict[str, Callable[[Path, list[str], Path], None]] = {".csv": to_csv, ".nc": to_netcdf}
