"""NumPy's .npy files in either order, and .npz archives of dense arrays or of a SciPy sparse matrix."""

import shutil
import zipfile
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, require
from mpipca.sources.base import Request, Source, Stamp, choose_array, sample_axis
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.decoding.sorting import StoredPieces
from mpipca.sources.stores.base import RawStore
from mpipca.storage.atomic import write_errors


def open_npy(request: Request, label: str | None = None) -> Source:
    """The source of an .npy file. Messages call it `label`, if that is given."""
    store, transposed = _stored_array(request.path, request.path)
    return DenseSource(label or request.path, store, request.axes, transposed=transposed)


def open_npz(request: Request, label: str | None = None) -> Source:
    """The source of an array in an .npz archive. It is unpacked once, which also checks its sum."""
    path = request.path
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

        def unpacked(name: str) -> _StoredArray:
            copy = request.workspace.new_file(".npy", is_needed=True)
            with archive.open(f"{name}.npy") as member, write_errors(copy), copy.open("wb") as out:
                shutil.copyfileobj(member, out)
            return _stored_array(str(copy), f"{path}:{name}")

        if {"format", "shape", "data"} <= set(names):
            stores = {name: unpacked(name).store for name in names if name not in ("format", "_is_array")}
            source = _sparse(request, stores)
        else:
            shapes = {name: shape for name in names if (shape := _numeric_shape(archive, name))}
            name = choose_array(request, shapes)
            store, transposed = unpacked(name)
            source = DenseSource(f"{path}:{name}", store, request.axes, transposed=transposed)
    source.name = label or source.name
    source.stamps = (Stamp.of(path),)
    return source


class _StoredArray(NamedTuple):
    store: RawStore
    is_transposed: bool  # the store holds the axes in reverse, as for Fortran's order


def _stored_array(path: str, name: str) -> _StoredArray:
    """The array in an .npy file. Messages call it `name`."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)  # for its header alone
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{name} is truncated, or holds Python objects ({error}). Save a numeric array again."
        ) from None
    is_transposed = not array.flags.c_contiguous
    shape = array.shape[::-1] if is_transposed else array.shape
    return _StoredArray(RawStore(Stamp.of(path), array.offset, shape, array.dtype), is_transposed)


def _numeric_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    with archive.open(f"{name}.npy") as member:
        is_first_version = np.lib.format.read_magic(member) == (1, 0)
        npy = np.lib.format
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read(member)
    return shape if dtype.kind in "biufc" else ()


def _sparse(request: Request, stores: dict[str, RawStore]) -> Source:
    from mpipca.sources.decoding.compressed_rows import CompressedArrays, EntrySource, SparseSource

    path = request.path
    axis = sample_axis(request.path, request.axes)
    with np.load(path) as archive:
        kind = archive["format"].astype(str).item()
        shape = tuple(archive["shape"].tolist())
    parts = ("data", "row", "col") if kind == "coo" else ("data", "indices", "indptr")
    require(
        kind in ("csr", "csc", "coo") and len(shape) == 2 and set(parts) <= set(stores),
        f"{path} holds a sparse array of format {kind} and shape {shape}. Save a matrix's .tocsr() instead.",
    )
    data, first, second = (stores[part] for part in parts)
    if kind == "coo":
        pieces = StoredPieces(partial(_triplets, (first, second, data)), 0, data.shape[0])
        return EntrySource(path, shape, data.dtype, data.shape[0], pieces, bool(axis))
    return SparseSource(path, CompressedArrays(data, first, second), shape, kind == "csr", axis)


def _triplets(stores: tuple[RawStore, ...], part: slice) -> tuple[Array, Array, Array]:
    rows, columns, values = (copy(store).read((part,)) for store in stores)  # a copy closes its own file
    return rows, columns, values
