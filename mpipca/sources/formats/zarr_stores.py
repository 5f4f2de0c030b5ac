"""Zarr stores of version 2 and 3: plain arrays and groups, xarray's and AnnData's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import import_extra, library_errors
from mpipca.sources.base import Request, Source, Stamp, choose
from mpipca.sources.formats import gridded
from mpipca.sources.formats.containers import Container
from mpipca.sources.formats.dense import DenseSource
from mpipca.sources.formats.single_cell import open_anndata
from mpipca.sources.formats.stores import Box, Store

METADATA = ("zarr.json", ".zgroup", ".zarray")
_STAMPED_FILES = 16  # of an array, which may have millions


class ZarrStore(Store):
    def __init__(self, path: str, name: str, array: Any) -> None:
        self._path, self._name, self._array = os.path.abspath(path), name, None
        self.shape, self.dtype, self._chunks = array.shape, np.dtype(array.dtype), array.chunks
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
    path, root = request.path, _open(request.path)
    if hasattr(root, "shape"):
        return DenseSource(path, ZarrStore(path, "", root), request.axes, dimensions=_dimensions(root))
    if root.attrs.get("encoding-type") == "anndata" or ("obs" in root and "var" in root):
        return open_anndata(root, request, _ZarrContainer(os.path.abspath(path)))
    arrays = {name: item for name, item in sorted(root.members(max_depth=None)) if hasattr(item, "shape")}
    if arrays and all(_dimensions(array) for array in arrays.values() if array.shape):
        return _open_dataset(request, arrays, root.attrs.get("variable_id"))
    name = choose(request, {name: one.shape for name, one in arrays.items() if one.dtype.kind in "biuf"})
    return DenseSource(f"{path}:{name}", ZarrStore(path, name, arrays[name]), request.axes)


def _open_dataset(request: Request, arrays: dict[str, Any], usual: Any) -> Source:
    """xarray tells the attributes, since it has its own ways to store the mark of a gap."""
    xarray, variables = import_extra("xarray", "zarr", f"Reading {request.path}"), {}
    for group in sorted({os.path.dirname(name) for name in arrays}):
        as_stored: dict[str, Any] = {"chunks": None, "decode_cf": False, "consolidated": False}
        dataset = xarray.open_zarr(request.path, group or None, **as_stored)
        for name, one in dataset.variables.items():
            described = gridded.Variable(name, one.dims, one.shape, one.dtype, one.attrs, one.__getitem__)
            variables[os.path.join(group, name)] = described
    name = gridded.choose_variable(request, variables, usual)
    folder, store = os.path.dirname(name), ZarrStore(request.path, name, arrays[name])
    found = gridded.coordinates_of(variables[name], lambda one: variables.get(os.path.join(folder, one)))
    return gridded.open_field(request, f"{request.path}:{name}", variables[name], found, store)


def _open(path: str) -> Any:
    return import_extra("zarr", "zarr", f"Reading {path}").open(Path(path), mode="r")


def _dimensions(array: Any) -> tuple[str, ...]:
    of_version_3 = getattr(array.metadata, "dimension_names", None)
    return tuple(array.attrs.get("_ARRAY_DIMENSIONS") or of_version_3 or ())


def _files(folder: Path) -> Iterator[Path]:
    """The metadata first."""
    for parent, folders, files in os.walk(folder):
        folders.sort()
        metadata_first = sorted(files, key=lambda name: (name not in METADATA, name))
        yield from (Path(parent, name) for name in metadata_first)
