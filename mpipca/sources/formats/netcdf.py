"""Gridded fields in NetCDF-3 and NetCDF-4."""

import mmap
import os
import threading
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import import_extra
from mpipca.sources.base import Request, Source, Stamp, check_not_empty, check_numeric
from mpipca.sources.decoding import gridded
from mpipca.sources.decoding.variables import Variable, coordinates_of
from mpipca.sources.stores.base import Box, Store
from mpipca.sources.stores.inflating import Inflater
from mpipca.storage import hdf5

_LIBRARY_LOCK = threading.Lock()  # the NetCDF library is not thread-safe


class NetCDFStore(Store):
    """A variable's stored values, neither masked nor unpacked."""

    def __init__(self, path: str, name: str, variable: Any) -> None:
        self._path = os.path.abspath(path)
        self._name = name
        self._file: Any = None
        self._dataset: Any = None
        chunks = variable.chunking()
        self._chunks = tuple(chunks) if isinstance(chunks, list) else None
        self.shape = variable.shape
        self.dtype = variable.dtype
        self.stamps = (Stamp.of(path),)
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
    """The source of a file's field, with its coordinates."""
    path = request.path
    with _open(path) as file:
        stored = _variables(file)
        variables = {name: _described(variable) for name, variable in stored.items()}
        name = gridded.choose_variable(request, variables, vars(file).get("variable_id"))  # as CMIP files say
        check_numeric(f"{path}:{name}", variables[name].dtype)
        check_not_empty(f"{path}:{name}", variables[name].shape)
        store = NetCDFStore(path, name, stored[name])
        if file.data_model.startswith("NETCDF3"):
            _check_whole(path, name)
        found = coordinates_of(variables[name], partial(_visible, stored[name].group()))
        try:
            return gridded.open_field(request, f"{path}:{name}", variables[name], found, store)
        finally:
            store.release()


def _open(path: str, **options: Any) -> Any:
    file = import_extra("netCDF4", "netcdf", f"Reading {path}").Dataset(os.path.abspath(path), **options)
    file.set_auto_maskandscale(False)  # its masking skips a missing_value of another type than the data's
    file.set_auto_chartostring(False)
    return file


def _inflater(path: str, name: str, shape: tuple[int, ...]) -> Inflater | None:
    """The fast reader of a NetCDF-4 variable, unless its HDF5 dataset lags behind a grown dimension."""
    with hdf5.open_for_reading(path) as file:
        dataset = file.get(name)
        return Inflater.of(dataset) if getattr(dataset, "shape", None) == shape else None


def _check_whole(path: str, name: str) -> None:
    """Refuse a truncated NetCDF-3 file.

    The library reads zeros past a file's end, but fails past memory's.
    """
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


def _visible(group: Any, name: str) -> Variable | None:
    while group is not None and name not in group.variables:
        group = group.parent
    return None if group is None else _described(group.variables[name])


def _described(variable: Any) -> Variable:
    import netCDF4

    name = variable.name
    dimensions = variable.dimensions
    shape = variable.shape
    attributes = vars(variable)
    is_ragged = isinstance(variable.datatype, netCDF4.VLType)
    dtype = np.dtype(object if is_ragged else variable.dtype)
    if dtype == "S1" and dimensions and dimensions != (name,):  # NetCDF-3's text has an axis of letters

        def words(index: Any) -> Array:
            return np.asarray(netCDF4.chartostring(variable[...], "bytes"))[index]

        return Variable(name, dimensions[:-1], shape[:-1], dtype, attributes, words)
    unwritten = netCDF4.default_fillvals.get(dtype.str[1:]) if dtype.itemsize > 1 else None
    if dtype.kind in "iu" and variable.get_fill_value() is None:  # nothing was filled, so all values count
        unwritten = None
    return Variable(name, dimensions, shape, dtype, attributes, variable.__getitem__, unwritten)
