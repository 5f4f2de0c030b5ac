"""Names for the array types that every layer passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Matrix: TypeAlias = Any  # a two-dimensional Array or a SciPy CSR array
State: TypeAlias = dict[str, Array]
Span: TypeAlias = tuple[int, int]  # a half-open range of rows

SINGLE: DType = np.dtype(np.float32)
DOUBLE: DType = np.dtype(np.float64)


def spans(start: int, stop: int, step: int) -> list[slice]:
    """Cut a range into slices of `step`; the last may be shorter."""
    step = max(1, step)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]
