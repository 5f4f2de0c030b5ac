"""What a thread keeps from block to block, and what a block computes only once."""

import math
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from mpipca.arrays import Array, DType, aligned_zeros

T = TypeVar("T")


class lazy(cached_property[T]):
    """A `cached_property` without a lock. Python 3.11's locks all instances, so threads would take turns."""

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        value = vars(instance)[self.attrname] = self.func(instance)
        return value


class Scratch:
    """Named buffers that one thread reuses, so that they stay in cache. A new one holds zeros."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    @lazy
    def inner(self) -> "Scratch":
        """Buffers for a part of the block, while the block's own stay in use."""
        return Scratch()

    def get(self, name: str, shape: tuple[int, ...], dtype: DType) -> Array:
        """An array in the buffer of this name, which holds whatever its last user left."""
        size = math.prod(shape) * dtype.itemsize
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < size:
            buffer = self._buffers[name] = aligned_zeros((size,), np.dtype(np.uint8))
        return np.ndarray(shape, dtype, buffer)
