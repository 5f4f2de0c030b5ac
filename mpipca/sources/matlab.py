"""MATLAB files, with rows as MATLAB shows them."""

import math
import zlib
from typing import Any

import h5py
import numpy as np

from mpipca.errors import InputError, require
from mpipca.sources.base import Request, Source, Stamp, check_numeric, choose
from mpipca.sources.compressed_rows import Compressed, SparseSource
from mpipca.sources.dense import DenseSource
from mpipca.sources.hdf5_store import open_store
from mpipca.sources.stores import RawStore, Store
from mpipca.storage.atomic import write_errors
from mpipca.storage.hdf5 import text
from mpipca.units import format_size

_NUMERIC_CLASSES = ("double", "single", "logical", "int", "uint", "sparse")


def open_matlab_hdf5(file: Any, request: Request) -> Source:
    """Version 7.3, which stores the transpose."""
    shapes: dict[str, tuple[int, ...]] = {}

    def visit(name: str, item: Any) -> None:
        is_numeric = text(item.attrs.get("MATLAB_class")).startswith(_NUMERIC_CLASSES)
        if is_numeric and not name.startswith("#") and "MATLAB_empty" not in item.attrs:
            if isinstance(item, h5py.Dataset):
                shapes[name] = item.shape[::-1]
            elif "data" in item:
                shapes[name] = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1

    file.visititems(visit)
    name = _choose(request, shapes)
    item, label = file[name], f"{request.path}:{name}"
    values = item if isinstance(item, h5py.Dataset) else item["data"]
    check_numeric(label, np.dtype(complex) if values.dtype.names else values.dtype)
    if isinstance(item, h5py.Dataset):
        return DenseSource(label, open_store(item), request.sample_axis, transposed=True)
    parts = Compressed(*(open_store(item[part]) for part in ("data", "ir", "jc")))
    return SparseSource(label, parts, shapes[name], False, request.sample_axis)


def open_matlab_legacy(request: Request) -> Source:
    """Versions before 7.3, whose arrays (of 2 GB at most) can only be loaded whole, on rank 0."""
    from scipy import io

    path, memory = request.path, request.workspace.memory
    try:
        found = {name: (shape, kind) for name, shape, kind in io.whosmat(path)}
        shapes = {
            n: shape for n, (shape, kind) in found.items() if kind.startswith(_NUMERIC_CLASSES) and all(shape)
        }
        name = _choose(request, shapes)
        needed = 0 if found[name][1] == "sparse" else 8 * math.prod(shapes[name])
        require(
            needed <= memory,
            f"{path} is in a MATLAB format that must be loaded whole, which needs --memory "
            f"{format_size(needed)}. Give that, or save it again with -v7.3.",
        )
        array = io.loadmat(path, variable_names=[name])[name]
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, zlib.error, io.matlab.MatReadError) as error:
        raise InputError(f"Cannot read {path} as a MATLAB file ({error}). Save it again.") from None

    def spilled(values: Any) -> Store:
        copy = request.workspace.new_file(".bin")
        with write_errors(copy):
            copy.write_bytes(np.ascontiguousarray(values).data)
        return RawStore(Stamp.of(copy), 0, values.shape, values.dtype)

    label = f"{path}:{name}"
    check_numeric(label, array.dtype)
    source: Source
    if isinstance(array, np.ndarray):
        source = DenseSource(label, spilled(array), request.sample_axis)
    else:
        rows = array.tocsr()
        parts = Compressed(spilled(rows.data), spilled(rows.indices), spilled(rows.indptr))
        source = SparseSource(label, parts, rows.shape, True, request.sample_axis)
    source.stamps = (Stamp.of(path),)
    return source


def _choose(request: Request, shapes: dict[str, tuple[int, ...]]) -> str:
    # To MATLAB, scalars and vectors are matrices too.
    matrices = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    return choose(request, shapes, matrices if len(matrices) == 1 else ())
