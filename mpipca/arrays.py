"""Names for the array types that every layer passes around, and a few helpers."""

import json
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Matrix: TypeAlias = Any  # a two-dimensional Array, a SciPy CSR array, or coded values
State: TypeAlias = dict[str, Array]
Span: TypeAlias = tuple[int, int]  # a half-open range of rows

SINGLE: DType = np.dtype(np.float32)
DOUBLE: DType = np.dtype(np.float64)
LINE_BYTES = 64  # of the processor's cache


def spans(start: int, stop: int, step: int) -> list[slice]:
    """Cut a range into slices of `step`; the last may be shorter."""
    step = max(1, step)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def is_sparse(rows: Matrix) -> bool:
    return hasattr(rows, "indptr")


def aligned_zeros(shape: tuple[int, ...], dtype: DType = DOUBLE) -> Array:
    """They start on a cache line, so that no vector of them lies across two."""
    size = math.prod(shape) * dtype.itemsize
    padded = np.zeros(size + LINE_BYTES, np.uint8)
    return padded[-padded.ctypes.data % LINE_BYTES :][:size].view(dtype).reshape(shape)


def norms(rows: Array) -> Array:
    """Euclidean lengths along the last axis. Plain squares of residuals underflow for data below 1e-77."""
    largest = np.maximum(rows.max(axis=-1), -rows.min(axis=-1))
    scaled = rows / np.where(largest > 0, largest, 1)[..., None]
    return largest * np.sqrt(np.vecdot(scaled, scaled))


def under(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in entries.items()}


def within(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in entries.items() if name.startswith(start)}


def to_json(value: object, indent: int | None = None) -> str:
    """JSON with NumPy values as numbers and lists, and anything else as text."""
    return json.dumps(
        value, indent=indent, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)
    )
