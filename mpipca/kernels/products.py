"""Dense products, cut into the pieces that BLAS runs fastest."""

import math
from functools import cache, cached_property

import numpy as np
from threadpoolctl import threadpool_info

from mpipca.arrays import Array, DType, spans

# Besides bounding the temporary, tiles avoid a crash of threaded OpenBLAS near 20,000 columns.
GRAM_TILE = 2048
# Above this share of stored values, BLAS on the dense rows beats a sparse Gram product.
DENSE_GRAM_DENSITY = 0.03
SHORT_BLOCK = 128  # rows; tiles of more long rows fall out of the cache
# A float32 sum of equal terms drifts by up to a quarter of a rounding for each, so float64 takes over.
SINGLE_SUM_ROWS = 256
_UNPACKED_SIZE = 10**6
_GRAM_PADDING = 16
_FEW_LABELS = 24
_LOCKED_SIZE = 500  # np.matmul holds the GIL for results up to this size, and np.dot never does


class Scratch:
    """Named buffers that one thread reuses from block to block, so that they stay in cache."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._primed: set[DType] = set()

    def prime_blas(self, dtype: DType) -> None:
        """Touch BLAS's own buffers, once.

        OpenBLAS's AVX2 kernels prefetch past what a thin product has packed. While those pages are
        unmapped, such products can run at half their speed or less.
        """
        if dtype not in self._primed:
            self._primed.add(dtype)
            np.ones((144, 640), dtype) @ np.ones((640, 640), dtype)

    @cached_property
    def inner(self) -> "Scratch":
        """Buffers for a part of the block, while the block's own stay in use."""
        return Scratch()

    def get(self, name: str, shape: tuple[int, ...], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < size:
            padded = np.empty(size + 64, np.uint8)
            buffer = self._buffers[name] = padded[-padded.ctypes.data % 64 :]  # whole cache lines
        return buffer[:size].view(dtype).reshape(shape)


def add_gram(rows: Array, total: Array, scratch: Scratch) -> None:
    """Add rowsᵀ·rows to the tiles of `total` on and above its diagonal; `mirror` fills the rest."""
    if total.size <= _LOCKED_SIZE and rows.flags.c_contiguous:  # np.dot would copy a strided view
        total += np.dot(rows.T, rows)
        return
    tiles = spans(0, rows.shape[1], GRAM_TILE)
    for number, left in enumerate(tiles):
        for right in tiles[number:]:
            height, width = total[left, right].shape
            # NumPy mirrors SYRK's triangle by columns, which thrashes the cache at power-of-two widths.
            tile = scratch.get("gram", (height, width + _GRAM_PADDING), rows.dtype)[:, :width]
            total[left, right] += np.matmul(rows[:, left].T, rows[:, right], out=tile)


def gram_scratch_bytes(width: int) -> int:
    return 8 * (min(width, GRAM_TILE) + _GRAM_PADDING) ** 2


def mirror(matrix: Array) -> None:
    tiles = spans(0, len(matrix), GRAM_TILE)
    for number, left in enumerate(tiles):
        for right in tiles[number + 1 :]:
            matrix[right, left] = matrix[left, right].T


def add_outer(matrix: Array, left: Array, right: Array) -> None:
    """matrix += left·rightᵀ, without a temporary of the matrix's size."""
    for rows in spans(0, len(matrix), 2**17 // matrix.shape[1]):
        matrix[rows] += np.outer(left[rows], right)


def add_by_label(sums: Array, rows: Array, labels: Array, leaving: Array | None) -> None:
    """sums[labels] += rows and sums[leaving] -= rows, where labels may repeat."""
    count, width = sums.shape
    if count <= min(_FEW_LABELS, len(rows)):  # then a product with a table of signs beats scattering
        signs, places = np.zeros((count, len(rows))), np.arange(len(rows))
        signs[labels, places] = 1
        if leaving is not None:
            signs[leaving, places] -= 1
        sums += signs @ rows
        return
    for operation, targets in (np.add, labels), (np.subtract, leaving):
        if targets is not None:
            cells = (targets * width)[:, None] + np.arange(width)
            operation.at(sums.reshape(-1), cells.reshape(-1), rows.reshape(-1))


def times(rows: Array, thin: Array, out: Array) -> Array:
    """rows·thin, written into `out`."""
    if width := _unpacked_width(rows, thin.shape[1]):
        tiles, rest = _column_tiles(rows, width)
        tiled = len(tiles) * width
        np.matmul(rest, thin[tiled:], out=out)
        out += (tiles @ thin[:tiled].reshape(len(tiles), width, -1)).sum(axis=0)
        return out
    height = _unpacked_height(thin.size, len(rows))
    tiled = len(rows) - len(rows) % height if height else 0
    if tiled:
        stack = rows[:tiled].reshape(-1, height, rows.shape[1])
        np.matmul(stack, thin, out=out[:tiled].reshape(-1, height, thin.shape[1]))
    if tiled < len(rows):
        np.matmul(rows[tiled:], thin, out=out[tiled:])
    return out


def transposed_times(rows: Array, thin: Array) -> Array:
    """rowsᵀ·thin, in column order."""
    if width := _unpacked_width(rows, thin.shape[1]):
        product = np.empty((thin.shape[1], rows.shape[1]), np.result_type(rows, thin))
        for part, out in zip(_column_tiles(rows, width), _column_tiles(product, width), strict=True):
            np.matmul(thin.T, part, out=out)
        return product.T
    height = _unpacked_height(rows.shape[1] * thin.shape[1], len(rows))
    if height < 64:  # adding up the tiles' products would cost more than packing does
        return (thin.T @ rows).T
    tiled = len(rows) - len(rows) % height
    stack = thin[:tiled].reshape(-1, height, thin.shape[1]).transpose(0, 2, 1)
    product = (stack @ rows[:tiled].reshape(-1, height, rows.shape[1])).sum(axis=0)
    if tiled < len(rows):
        product += thin[tiled:].T @ rows[tiled:]
    return product.T


def _column_tiles(rows: Array, width: int) -> tuple[Array, Array]:
    """Views: a stack of whole tiles, and the columns that are left."""
    tiled = rows.shape[1] - rows.shape[1] % width
    return rows[:, :tiled].reshape(len(rows), -1, width).transpose(1, 0, 2), rows[:, tiled:]


def _unpacked_width(rows: Array, columns: int) -> int:
    """As `_unpacked_height`, for a few long rows, which are cut by columns instead."""
    width = _UNPACKED_SIZE // max(1, len(rows) * columns) // 64 * 64
    is_long = len(rows) <= SHORT_BLOCK and 128 <= width < rows.shape[1] // 2
    return width if is_long and _has_unpacked_kernels() else 0


def _unpacked_height(other_sides: int, rows: int) -> int:
    """Rows per tile at which BLAS multiplies without packing its operands, or 0 for one plain call."""
    fitting = _UNPACKED_SIZE // max(1, other_sides)
    if not 16 <= fitting < rows or not _has_unpacked_kernels():
        return 0
    return 1 << (fitting.bit_length() - 1)


@cache
def _has_unpacked_kernels() -> bool:
    """Only OpenBLAS on AVX-512 has them; elsewhere tiles would just repeat the packing."""
    kinds = {library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"}
    return bool(kinds) and kinds <= {"SkylakeX", "Cooperlake", "SapphireRapids"}
