"""A program that copies one array of an old MATLAB file to a NumPy file: FILE NAME COPY.

SciPy's reader can crash on a damaged file, so it gets a process of its own. Given only FILE,
it prints the shapes of the arrays, those in structs included.
"""

import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import io, sparse

NUMERIC_CLASSES = ("double", "single", "logical", "int", "uint", "sparse")


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(value, "dtype") or isinstance(value, io.matlab.MatlabOpaque):
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())
    elif value.dtype.kind in "biufc" and math.prod(value.shape):
        yield name, value


def _loaded(path: str, name: str) -> dict[str, Any]:
    return dict(_fields(name, io.loadmat(path, variable_names=[name]).get(name)))


def _shapes(path: str) -> dict[str, tuple[tuple[int, ...], bool]]:
    """Each numeric array's shape, and whether it is sparse."""
    found: dict[str, tuple[tuple[int, ...], bool]] = {}
    try:
        listed = io.whosmat(path)
    except TypeError:  # it cannot list an object, such as a string or a table, but it can load the others
        listed = [(name, (), "struct") for name in io.loadmat(path) if not name.startswith("__")]
    for name, shape, kind in listed:
        if kind in ("struct", "logical"):  # only loading tells whether flags are sparse
            members = _loaded(path, name)
            found |= {key: (value.shape, sparse.issparse(value)) for key, value in members.items()}
        elif kind.startswith(NUMERIC_CLASSES) and all(shape):
            found[name] = shape, kind == "sparse"
    return found


def _copy(path: str, name: str, copy: str) -> None:
    array = _loaded(path, name.partition("/")[0])[name]
    with open(copy, "wb") as file:
        if sparse.issparse(array):
            array = array.tocsc()
            array.check_format()
            sparse.save_npz(file, array.tocsr(), compressed=False)
        else:
            np.save(file, np.ascontiguousarray(array))


if __name__ == "__main__":
    if sys.argv[2:]:
        _copy(*sys.argv[1:])
    else:
        print(json.dumps(_shapes(sys.argv[1]), default=int))
