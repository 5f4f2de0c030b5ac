"""Gridded fields in NetCDF-3 and NetCDF-4."""

import mmap
import os
import threading
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, import_extra, warn
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import RowLabels
from mpipca.sources import packing
from mpipca.sources.base import Request, Source, Stamp, check_numeric, choose
from mpipca.sources.dense import DenseSource
from mpipca.sources.inflating import Inflater
from mpipca.sources.packing import Packing
from mpipca.sources.stores import Box, Store
from mpipca.storage import hdf5

_LIBRARY_LOCK = threading.Lock()  # the NetCDF library is not thread-safe
_HELPER_ATTRIBUTES = (
    "bounds",
    "climatology",
    "coordinates",
    "grid_mapping",
    "ancillary_variables",
    "cell_measures",
)
_NOT_COPIED = {*packing.ATTRIBUTES, *_HELPER_ATTRIBUTES, "actual_range"}


class NetCDFStore(Store):
    def __init__(self, path: str, name: str, variable: Any) -> None:
        self._path, self._name = os.path.abspath(path), name
        self._file: Any = None
        self._dataset: Any = None
        chunks = variable.chunking()
        self._chunks = tuple(chunks) if isinstance(chunks, list) else None
        self.shape, self.dtype, self.stamps = variable.shape, variable.dtype, (Stamp.of(path),)
        self.layout = variable.group().data_model + (f", chunks of {self._chunks}" if self._chunks else "")
        self._inflater = _inflater(path, name, variable.shape) if self._chunks else None

    def chunk(self, axis: int) -> int:
        return self._chunks[axis] if self._chunks else 1

    def read(self, box: Box) -> Array:
        if self._inflater:
            dataset = self._dataset
            if dataset is None:
                dataset = self._dataset = hdf5.open_for_reading(self._path)[self._name]
            if (values := self._inflater.read(dataset, box)) is not None:
                return values.astype(self.dtype, copy=False)
        with _LIBRARY_LOCK, hdf5.read_errors(self._path):
            self.stamps[0].check()
            if self._file is None:
                self._file = _open(self._path)
                if self._chunks:
                    self._file[self._name].set_var_chunk_cache(size=0)  # windows hold whole chunks
            return self._file[self._name][box]

    def release(self) -> None:
        self._dataset = None
        with _LIBRARY_LOCK:
            if self._file is not None:
                self._file.close()
                self._file = None


def open_netcdf(request: Request) -> Source:
    path = request.path
    with _open(path) as file:
        variables = _variables(file)
        name = choose(request, _candidates(variables, request.dataset), _usual(file))
        variable, label = variables[name], f"{path}:{name}"
        check_numeric(label, np.dtype(variable.dtype))
        store = NetCDFStore(path, name, variable)
        source = DenseSource(label, store, request.sample_axis, packing=_packing(variable))
        if file.data_model.startswith("NETCDF3"):
            _check_whole(path, name)
        wanted = dict.fromkeys([*variable.dimensions, *str(vars(variable).get("coordinates", "")).split()])
        found = [_coordinate(item) for key in wanted if (item := _visible(variable.group(), key)) is not None]
        coordinates = [coordinate for coordinate in found if coordinate and coordinate.dimensions]
        if request.is_one_row and source.n_rows > 1:
            grid = Grid(variable.name, _plain_attributes(variable), variable.dimensions, tuple(coordinates))
            return source.labelled(RowLabels(coordinate=_scalar_time(found)), grid=grid)
        row_dimension = variable.dimensions[source.sample_axis]
        dimensions = tuple(dimension for dimension in variable.dimensions if dimension != row_dimension)
        spatial = tuple(c for c in coordinates if set(c.dimensions) <= set(dimensions))
        grid = Grid(variable.name, _plain_attributes(variable), dimensions, spatial)
        counted = Coordinate(row_dimension, (row_dimension,), np.arange(source.n_rows), {})
        along_rows = next((c for c in coordinates if c.dimensions == (row_dimension,)), counted)
        _warn_if_time_is_a_feature(label, variable.dimensions, coordinates, row_dimension)
    has_grid = len(dimensions) == len(source.features.shape)
    return source.labelled(RowLabels(coordinate=along_rows), grid=grid if has_grid else None)


def _scalar_time(coordinates: list[Coordinate | None]) -> Coordinate | None:
    for one in filter(None, coordinates):
        if not one.dimensions and " since " in str(one.attributes.get("units")):
            return Coordinate(one.name, (one.name,), one.values.reshape(1), one.attributes)
    return None


def convert_times(name: str, times: Coordinate, like: Coordinate) -> Array:
    import cftime

    own, wanted = (c.attributes.get("calendar", "standard") for c in (times, like))
    try:
        dates = cftime.num2date(times.values, times.attributes["units"], own)
        return np.asarray(cftime.date2num(dates, like.attributes["units"], wanted), float)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"The times of {name} cannot be given in {like.attributes['units']!r} ({error}). "
            "Give the files the same time units and calendar."
        ) from None


def _open(path: str, **options: Any) -> Any:
    file = import_extra("netCDF4", "netcdf", f"Reading {path}").Dataset(os.path.abspath(path), **options)
    file.set_auto_maskandscale(False)  # its masking skips a missing_value of another type than the data's
    return file


def _inflater(path: str, name: str, shape: tuple[int, ...]) -> Inflater | None:
    """A NetCDF-4 variable is an HDF5 dataset, which may lag behind a dimension that has grown."""
    with hdf5.open_for_reading(path) as file:
        dataset = file.get(name)
        return Inflater.of(dataset) if getattr(dataset, "shape", None) == shape else None


def _check_whole(path: str, name: str) -> None:
    """Past the end of a NetCDF-3 file the library reads zeros, but past the end of memory it fails."""
    with open(path, "rb") as handle:
        memory = mmap.mmap(handle.fileno(), 0, prot=mmap.PROT_READ)
    try:
        with _open(path, memory=memory) as file:
            file[name][(-1,) * file[name].ndim]
    except PermissionError:  # the header is read ahead in pieces, which can pass the end of a tiny file
        pass
    except RuntimeError:
        raise hdf5.truncated(path) from None


def _variables(group: Any) -> dict[str, Any]:
    variables = dict(group.variables)
    for name, child in group.groups.items():
        variables |= {f"{name}/{key}": variable for key, variable in _variables(child).items()}
    return variables


def _candidates(variables: dict[str, Any], wanted: str | None) -> dict[str, tuple[int, ...]]:
    """Variables that are neither coordinates nor another variable's helpers."""
    helpers = {
        word
        for variable in variables.values()
        for attribute in _HELPER_ATTRIBUTES
        for word in str(vars(variable).get(attribute, "")).split()
    }
    return {
        name: variable.shape
        for name, variable in variables.items()
        if name == wanted
        or (
            variable.ndim
            and np.dtype(variable.dtype).kind in "iuf"
            and variable.name not in {*helpers, *variable.dimensions}
            and not variable.name.endswith(("_bnds", "_bounds"))
        )
    }


def _usual(file: Any) -> list[str]:
    return [name for name in [vars(file).get("variable_id")] if isinstance(name, str)]  # as CMIP files say


def _visible(group: Any, name: str) -> Any:
    while group is not None and name not in group.variables:
        group = group.parent
    return None if group is None else group.variables[name]


def _packing(variable: Any) -> Packing | None:
    import netCDF4

    dtype = variable.dtype
    unwritten = netCDF4.default_fillvals[dtype.str[1:]] if dtype.itemsize > 1 else None
    return Packing.declared(vars(variable), dtype, unwritten)


def _coordinate(variable: Any) -> Coordinate | None:
    if np.dtype(variable.dtype).kind not in "iuf":
        return None
    values, declared = np.asarray(variable[...]), _packing(variable)
    if declared and (values.dtype.kind == "f" or (declared.scale, declared.offset) != (1, 0)):
        values = declared.unpack(values)
    return Coordinate(variable.name, variable.dimensions, values, _plain_attributes(variable))


def _plain_attributes(variable: Any) -> dict[str, Any]:
    return {
        name: np.asarray(value).tolist()
        for name, value in vars(variable).items()
        if name not in _NOT_COPIED and not name.startswith("_")
    }


def _warn_if_time_is_a_feature(
    label: str, dimensions: tuple[str, ...], coordinates: list[Coordinate], rows: str
) -> None:
    times = [c.name for c in coordinates if " since " in str(c.attributes.get("units")) and c.values.size > 1]
    times = [name for name in times if name in dimensions]
    if times and rows not in times and rows == dimensions[0]:
        warn(
            f"The rows of {label} are along {rows!r}. "
            f"To analyse along {times[0]!r}, give --sample-axis {dimensions.index(times[0])}."
        )
