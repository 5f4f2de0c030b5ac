"""Zarr stores of version 2 and 3: plain arrays and groups, xarray's and AnnData's."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import import_extra, library_errors
from mpipca.sources.base import Request, Source, Stamp, check_numeric, choose_array
from mpipca.sources.decoding import gridded
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.decoding.variables import Variable, coordinates_of, fields_among
from mpipca.sources.folders import ZARR_FILES, is_zarr
from mpipca.sources.formats.single_cell import open_anndata
from mpipca.sources.stores.base import Box, Store
from mpipca.sources.stores.containers import Container

_STAMPED_FILES = 16  # of an array, which may have millions


class ZarrStore(Store):
    """A Zarr array's stored values."""

    def __init__(self, path: str, name: str, array: Any) -> None:
        self._path = os.path.abspath(path)
        self._name = name
        self._array = None
        self.shape = array.shape
        self.dtype = np.dtype(array.dtype)
        self._chunks = array.chunks
        self.layout = f"Zarr {array.metadata.zarr_format}, chunks of {array.chunks}"
        self.stamps = tuple(map(Stamp.of, islice(_files(Path(path, name)), _STAMPED_FILES)))

    def chunk(self, axis: int) -> int:
        return int(self._chunks[axis])

    def read(self, box: Box) -> Array:
        with library_errors(self._path):
            array = self._array
            if array is None:
                array = self._array = _open(os.path.join(self._path, self._name))
            return np.asarray(array[box])

    def release(self) -> None:
        self._array = None


class _ZarrContainer(Container):
    @contextmanager
    def open(self) -> Iterator[Any]:
        with library_errors(self.path):
            yield _open(self.path)

    def store(self, array: Any) -> Store:
        return ZarrStore(self.path, array.path, array)


def open_zarr(request: Request) -> Source:
    """The source of an array in a store, with the labels that xarray or AnnData gave it."""
    path = request.path
    root = _open(request.path)
    if hasattr(root, "shape"):
        return _open_array(request, path, root)
    if root.attrs.get("encoding-type") == "anndata" or ("obs" in root and "var" in root):
        return open_anndata(root, request, _ZarrContainer(os.path.abspath(path)))
    arrays = {name: item for name, item in sorted(root.members(max_depth=None)) if hasattr(item, "shape")}
    variables = {name: described(name, array) for name, array in arrays.items()}
    fields = [name for name in fields_among(variables) if variables[name].dimensions]
    if fields and (request.dataset or "").strip("/") not in arrays.keys() - fields:
        named = {name: one for name, one in variables.items() if one.dimensions or len(one.shape) > 1}
        name = gridded.choose_variable(request, named, root.attrs.get("variable_id"))
    else:
        name = choose_array(
            request, {name: one.shape for name, one in variables.items() if one.dtype.kind in "biufc"}
        )
    return _open_array(request, f"{path}:{name}", arrays[name], name)


def described(name: str, array: Any) -> Variable:
    """The variable of an array, with the marks of its gaps as NetCDF states them. Its axes may be unnamed."""
    attributes = dict(array.attrs)
    dimensions = _dimensions(array)
    dtype = np.dtype(array.dtype)
    fill = array.fill_value
    if dtype.kind == "f" and isinstance(mark := attributes.get("_FillValue"), str) and mark.endswith("="):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(mark), "<f8")  # since JSON has no NaN
    # In version 2 the value of unwritten chunks is xarray's mark. To others it is mostly a plain 0.
    is_mark = dimensions or (fill and "scale_factor" in attributes)
    if array.metadata.zarr_format == 2 and is_mark and fill is not None and dtype.kind in "iuf":
        attributes.setdefault("_FillValue", fill)
    own_name = os.path.basename(name)
    return Variable(own_name, dimensions, array.shape, dtype, attributes, array.__getitem__)


def _open_array(request: Request, label: str, array: Any, name: str = "") -> Source:
    """The source of an array. Its coordinates are the arrays in the folders beside its own."""
    folder = Path(os.path.abspath(request.path), name)
    field = described(folder.name, array)
    store = ZarrStore(request.path, name, array)

    def beside(other: str) -> Variable | None:
        found = _open(str(folder.parent / other)) if is_zarr(folder.parent / other) else None
        one = described(other, found) if hasattr(found, "shape") else None
        return one if one and len(one.dimensions) == len(one.shape) else None

    check_numeric(label, field.dtype)
    if field.dimensions:
        return gridded.open_field(request, label, field, coordinates_of(field, beside), store)
    return DenseSource(label, store, request.axes, packing=field.packing(request.options.ignore_valid_range))


def _open(path: str) -> Any:
    return import_extra("zarr", "zarr", f"Reading {path}").open(Path(path), mode="r")


def _dimensions(array: Any) -> tuple[str, ...]:
    of_version_3 = getattr(array.metadata, "dimension_names", None)
    names = tuple(array.attrs.get("_ARRAY_DIMENSIONS") or of_version_3 or ())
    return names if all(names) and len(names) == len(array.shape) else ()


def _files(folder: Path) -> Iterator[Path]:
    """The files in a folder, with the metadata first."""
    for parent, folders, files in os.walk(folder):
        folders.sort()
        metadata_first = sorted(files, key=lambda name: (name not in ZARR_FILES, name))
        yield from (Path(parent, name) for name in metadata_first)
