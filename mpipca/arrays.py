"""Names for the array types that every layer passes around, and a few helpers."""

import json
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Matrix: TypeAlias = Any  # a two-dimensional Array, a SciPy CSR array, or coded values
Index: TypeAlias = slice | Array  # a range with both of its ends, or places
Shape: TypeAlias = int | tuple[int, ...]
State: TypeAlias = dict[str, Array]
Span: TypeAlias = tuple[int, int]  # a half-open range of rows
RowPicker: TypeAlias = Callable[[int, int], Array]  # the rising numbers of the chosen rows within a range

SINGLE: DType = np.dtype(np.float32)
DOUBLE: DType = np.dtype(np.float64)
LINE_BYTES = 64  # of the processor's cache
_LEAST_RUN = 16  # rows, and neighbouring columns on average, that repay a call of their own
_SAFE_NORMS = 1e-140, 1e140  # whose squares neither underflow nor overflow
_CACHED_VALUES = 2**16


def spans(start: int, stop: int, step: int) -> list[slice]:
    """Cut a range into slices of `step`; the last may be shorter."""
    step = max(1, step)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def cached_pieces(matrix: Array) -> list[slice]:
    """Cut a matrix's rows into pieces whose float64 temporaries stay in a core's cache."""
    return spans(0, len(matrix), _CACHED_VALUES // max(1, matrix.shape[1]))


def overlaps(edges: list[int], start: int, stop: int) -> list[tuple[int, int, int]]:
    """The parts that hold a range of rows: each one's number, and the range among its own rows.

    Part i starts at `edges[i]`.
    """
    return [
        (i, max(start, edges[i]) - edges[i], min(stop, edges[i + 1]) - edges[i])
        for i in range(bisect_right(edges, start) - 1, bisect_right(edges, stop - 1))
    ]


def as_box(index: Array, shape: tuple[int, ...]) -> list[Array] | None:
    """The places along each axis that make up just these cells, if there are any such."""
    places = [np.flatnonzero(np.bincount(own)) for own in np.unravel_index(index, shape)]
    return places if math.prod(map(len, places)) == len(index) else None


def boxes(start: int, stop: int, sizes: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """The fewest boxes that make up a range of cells in C order."""
    if not sizes:
        yield ()
        return
    inner = math.prod(sizes[1:])
    while start < stop:
        outer, offset = divmod(start, inner)
        whole = 0 if offset else (stop - start) // inner
        end = start + whole * inner if whole else min(stop, (outer + 1) * inner)
        for box in boxes(offset, min(inner, offset + end - start), sizes[1:]):
            yield slice(outer, outer + max(1, whole)), *box
        start = end


def is_sparse(rows: Matrix) -> bool:
    """Whether the rows are a compressed sparse matrix. Asking SciPy would load it."""
    return hasattr(rows, "indptr")


def as_dense(rows: Matrix) -> Array:
    return np.asarray(rows.toarray() if is_sparse(rows) else rows)


def with_values(rows: Matrix, values: Array) -> Matrix:
    """Sparse rows with other values in the same cells."""
    return type(rows)((values, rows.indices, rows.indptr), shape=rows.shape)


def rows_within(pointers: Array, values: int) -> int:
    """How many of the first compressed rows store at most so many values; at least one."""
    return max(1, int((pointers - pointers[0]).searchsorted(values, side="right")) - 1)


def pick_columns(rows: Matrix, index: Index | None) -> Matrix:
    """These columns, or all for None. No place may come twice."""
    if index is None or isinstance(index, slice) or hasattr(rows, "n_people"):
        return rows if index is None else rows[:, index]
    if hasattr(rows, "codes"):
        return rows.with_codes(_picked(rows.codes, index))
    if not is_sparse(rows):
        return _picked(np.asarray(rows), index)
    picked = rows[:, index.astype(rows.indices.dtype)]  # a wider index would widen all columns' numbers
    picked.sort_indices()  # as the kernels need them
    return picked


def _picked(rows: Array, index: Array) -> Array:
    """Some columns of dense rows. Long runs, such as a map's sea, are copied whole, which is faster."""
    edges = np.r_[0, 1 + np.flatnonzero(np.diff(index) != 1), len(index)]
    if len(index) < _LEAST_RUN * len(edges) or len(rows) < _LEAST_RUN:
        return rows.take(index, axis=1)
    runs = zip(index[edges[:-1]].tolist(), index[edges[1:] - 1].tolist(), strict=True)
    picked = np.empty((len(rows), len(index)), rows.dtype)
    return np.concatenate([rows[:, first : last + 1] for first, last in runs], axis=1, out=picked)


def join_rows(pieces: Sequence[Matrix]) -> Matrix:
    """The rows of several matrices of one kind, as one matrix."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if is_sparse(first):
        from scipy import sparse

        return sparse.vstack(pieces, format="csr")
    return first.joined(pieces) if hasattr(first, "joined") else np.concatenate(pieces)


def aligned_zeros(shape: tuple[int, ...], dtype: DType = DOUBLE) -> Array:
    """An array of zeros that starts on a cache line, so that no vector of the processor lies across two."""
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """As `aligned_zeros`, without setting the values."""
    return _aligned(np.empty, shape, dtype)


def _aligned(allocate: Callable[..., Array], shape: tuple[int, ...], dtype: DType) -> Array:
    padded = allocate(math.prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, padded, -padded.ctypes.data % LINE_BYTES)


def norms(rows: Array) -> Array:
    """Euclidean lengths along the last axis. Plain squares of residuals underflow for data below 1e-77."""
    with np.errstate(over="ignore"):
        plain = np.sqrt(np.vecdot(rows, rows))
    if ((plain > _SAFE_NORMS[0]) & (plain < _SAFE_NORMS[1])).all():
        return plain
    largest = np.maximum(rows.max(axis=-1), -rows.min(axis=-1))
    scaled = rows / np.where(largest > 0, largest, 1)[..., None]
    return largest * np.sqrt(np.vecdot(scaled, scaled))


def padded(rows: Array, length: int) -> Array:
    """The rows with zeros at their ends, up to this length."""
    return rows if rows.shape[1] == length else np.pad(rows, [(0, 0), (0, length - rows.shape[1])])


def expand_columns(values: Array, flags: Array, blank: float = np.nan) -> Array:
    """An array (..., d) with the values in the flagged columns, and `blank` in the others."""
    full = np.full((*values.shape[:-1], len(flags)), blank, values.dtype)
    full[..., flags] = values
    return full


def add_to(sums: State, terms: Mapping[str, Any]) -> None:
    """Add each term, in place, to the array of its name."""
    for name, term in terms.items():
        sums[name] += term


def add_prefix(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries with "prefix/" before their names."""
    return {f"{prefix}/{name}": value for name, value in entries.items()}


def strip_prefix(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with "prefix/", without that."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in entries.items() if name.startswith(start)}


def to_json(value: object, indent: int | None = None) -> str:
    """JSON with NumPy values as numbers and lists, and anything else as text."""
    return json.dumps(
        value, indent=indent, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)
    )
