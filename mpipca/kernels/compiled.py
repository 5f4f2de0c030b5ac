"""Choosing the set of compiled kernels that this processor runs best, and calling into it."""

import ctypes
import os
from functools import cache, partial
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import listing, require, warn
from mpipca.kernels.scratch import lazy
from mpipca.kernels.sets import library_paths

REFERENCE = "numpy"


class Kernels:
    """One compiled set. Calls release the GIL."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._library = ctypes.CDLL(str(library_paths()[name]))
        self.float_lanes = self.call("float_lanes")
        self.search_rows = self.call("search_rows")
        self.floor_step = self.call("floor_step")
        self.run_columns = self.call("run_columns")

    def call(self, function: str, *arguments: Any) -> int:
        """Whole numbers go as 64 bits, and arrays and structures by their address."""
        return getattr(self._library, function)(*map(_as_argument, arguments))


@cache
def available() -> list[str]:
    """The sets that were compiled and that this processor can run, from the slowest to the fastest."""
    paths = library_paths()
    try:
        runnable = list(paths)[: 1 + Kernels("portable").call("supported_sets")]
    except OSError:  # not compiled, or compiled on a node of another architecture
        runnable = []
    return [REFERENCE, *(name for name in runnable if paths[name].exists())]


def active_name() -> str:
    """The name of the set in use: the one that MPIPCA_KERNELS names, or else the fastest."""
    return _checked_name(os.environ.get("MPIPCA_KERNELS", ""))


def active() -> Kernels | None:
    """The compiled set in use; None if NumPy's twins of the kernels do the work."""
    return _loaded(active_name())


class UsesKernels:
    """The base of a class that is only made while a compiled set is active."""

    @lazy
    def kernels(self) -> Kernels:
        kernels = active()
        assert kernels is not None
        return kernels


def address(array: Array | None) -> int | None:
    """The address of an array's first value, or None for a null pointer."""
    return None if array is None else array.ctypes.data


def _members(kind: Any, *names: str) -> list[tuple[str, Any]]:
    """Consecutive members of a C structure."""
    return [(name, kind) for name in names]


addresses = partial(_members, ctypes.c_void_p)
integers = partial(_members, ctypes.c_int64)
doubles = partial(_members, ctypes.c_double)


def unshuffle(planes: Array, out: Array) -> None:
    """Undo HDF5's shuffle filter into `out`. `planes` has the first bytes of all values, then the second."""
    if kernels := active():
        kernels.call("unshuffle", planes, out.size, out.itemsize, out)
    else:
        out.reshape(-1, 1).view(np.uint8)[...] = planes.reshape(out.itemsize, -1).T


@cache
def _checked_name(wish: str) -> str:
    require(
        not wish or wish in available(),
        f"MPIPCA_KERNELS is {wish!r}, but this installation and processor have only: "
        f"{listing(available())}. Name one of those, or unset it.",
    )
    name = wish or available()[-1]
    if (kernels := _loaded(name)) and not kernels.call("is_exact"):
        warn(
            f"The {name} kernels were compiled with inexact arithmetic, so NumPy does their work, "
            "more slowly. Install again with another compiler in CC."
        )
        return REFERENCE
    return name


@cache
def _loaded(name: str) -> Kernels | None:
    return None if name == REFERENCE else Kernels(name)


def _as_argument(value: Any) -> Any:
    if value is None or isinstance(value, np.ndarray):
        return ctypes.c_void_p(address(value))
    return ctypes.byref(value) if isinstance(value, ctypes.Structure) else ctypes.c_int64(value)
