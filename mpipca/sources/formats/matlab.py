"""MATLAB files, with rows as MATLAB shows them."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from mpipca.errors import require
from mpipca.sources.base import Request, Source, Stamp, check_numeric, choose_array, sample_axis
from mpipca.sources.decoding.compressed_rows import CompressedArrays, SparseSource
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.formats import matlab_legacy
from mpipca.sources.formats.npy import open_npy, open_npz
from mpipca.sources.stores.hdf5 import open_store
from mpipca.storage.hdf5 import text
from mpipca.units import format_size


def open_matlab_hdf5(file: Any, request: Request) -> Source:
    """The source of an array in an open file of version 7.3, which stores the transpose."""
    shapes: dict[str, tuple[int, ...]] = {}

    def visit(name: str, item: Any) -> None:
        is_numeric = text(item.attrs.get("MATLAB_class")).startswith(matlab_legacy.NUMERIC_CLASSES)
        if is_numeric and not name.startswith("#") and "MATLAB_empty" not in item.attrs:
            if isinstance(item, h5py.Dataset):
                shapes[name] = item.shape[::-1]
            elif "data" in item:
                shapes[name] = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1

    file.visititems(visit)
    name = _choose(request, shapes)
    item = file[name]
    label = f"{request.path}:{name}"
    values = item if isinstance(item, h5py.Dataset) else item["data"]
    check_numeric(label, np.dtype(complex) if values.dtype.names else values.dtype)
    if isinstance(item, h5py.Dataset):
        return DenseSource(label, open_store(item), request.axes, transposed=True)
    parts = CompressedArrays(*(open_store(item[part]) for part in ("data", "ir", "jc")))
    return SparseSource(label, parts, shapes[name], False, sample_axis(label, request.axes))


def open_matlab_legacy(request: Request) -> Source:
    """The source of an array in a file before version 7.3, which rank 0's node loads whole and copies."""
    path = request.path
    found = json.loads(_run_reader(path))
    name = _choose(request, {name: tuple(shape) for name, (shape, _) in found.items()})
    shape, is_sparse = found[name]
    needed = 0 if is_sparse else 8 * math.prod(shape)
    require(
        needed <= request.workspace.memory,
        f"{path} is in a MATLAB format that must be loaded whole, which needs --memory "
        f"{format_size(needed)}. Give that, or save it again with -v7.3.",
    )
    copy = str(request.workspace.new_file(".npy", is_needed=True))
    _run_reader(path, name, copy)
    open_copy = open_npz if is_sparse else open_npy
    source = open_copy(replace(request, path=copy, dataset=None), f"{path}:{name}")
    source.stamps = (Stamp.of(path),)
    return source


def _run_reader(path: str, *arguments: str) -> str:
    command = [sys.executable, "-P", matlab_legacy.__file__, os.path.abspath(path), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    cause = (done.stderr.strip().splitlines() or ["its reader crashed"])[-1]
    require(not done.returncode, f"Cannot read {path} as a MATLAB file ({cause}). Save it again.")
    return done.stdout


def _choose(request: Request, shapes: dict[str, tuple[int, ...]]) -> str:
    # To MATLAB, scalars and vectors are matrices too.
    matrices = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    return choose_array(request, shapes, matrices if len(matrices) == 1 else ())
