"""Dense products through BLAS, in pieces that bound their temporaries."""

import numpy as np

from mpipca.arrays import LINE_BYTES, SINGLE, Array, DType, aligned_zeros, cached_pieces, spans
from mpipca.kernels.scratch import Scratch

# Besides bounding the temporary, tiles avoid a crash of threaded OpenBLAS near 20,000 columns.
GRAM_TILE = 2048
THIN_GRAM = 64  # columns; up to here the kernel's whole square is faster than BLAS's triangle
DENSE_GRAM_DENSITY = 0.1  # above this share of stored values, BLAS on dense rows beats the sparse kernel
# A float32 sum of equal terms drifts by up to a quarter of a rounding for each, so float64 takes over.
SINGLE_SUM_ROWS = 256
# BLAS sums a product of matrices in panels of a few hundred rows, and then adds those.
_SINGLE_PRODUCT_ROWS = 16 * SINGLE_SUM_ROWS
_GRAM_PADDING = 16
_MIRROR_TILE = 128


def cache_aligned(thin: Array, dtype: DType) -> Array:
    """The matrix with each row on cache lines of its own, as kernels take it.

    It is copied only if need be.
    """
    step, column_step = thin.strides
    is_aligned = step > 0 and not step % LINE_BYTES and not thin.ctypes.data % LINE_BYTES
    if is_aligned and thin.dtype == dtype and column_step == dtype.itemsize:
        return thin
    height, width = thin.shape
    per_line = LINE_BYTES // dtype.itemsize
    aligned = aligned_zeros((height, -(-width // per_line) * per_line), dtype)[:, :width]
    aligned[...] = thin
    return aligned


def add_gram(rows: Array, total: Array, scratch: Scratch) -> None:
    """Add rowsᵀ·rows to the upper triangle of `total`; `mirror` then sets the lower one."""
    most = SINGLE_SUM_ROWS if rows.shape[1] <= THIN_GRAM else _SINGLE_PRODUCT_ROWS
    for part in spans(0, len(rows), most if rows.dtype == SINGLE else len(rows)):
        _add_gram_by_tiles(rows[part], total, scratch)


def _add_gram_by_tiles(rows: Array, total: Array, scratch: Scratch) -> None:
    tiles = spans(0, rows.shape[1], GRAM_TILE)
    for number, left in enumerate(tiles):
        for right in tiles[number:]:
            height, width = total[left, right].shape
            # NumPy mirrors SYRK's triangle by columns, which thrashes the cache at power-of-two widths.
            tile = scratch.get("gram", (height, width + _GRAM_PADDING), rows.dtype)[:, :width]
            total[left, right] += np.matmul(rows[:, left].T, rows[:, right], out=tile)


def gram_scratch_bytes(width: int) -> int:
    """The bytes of the buffer that `add_gram` takes for rows of this width."""
    return 8 * (min(width, GRAM_TILE) + _GRAM_PADDING) ** 2


def mirror(matrix: Array) -> None:
    """Copy a square matrix's upper triangle to its lower one, in place."""
    for rows in spans(0, len(matrix), _MIRROR_TILE):
        matrix[rows.stop :, rows] = matrix[rows, rows.stop :].T
        matrix[rows, rows] = np.triu(matrix[rows, rows]) + np.triu(matrix[rows, rows], 1).T


def add_outer(matrix: Array, left: Array, right: Array) -> None:
    """Add the outer product of two vectors to a matrix, without a temporary of the matrix's size."""
    for rows in cached_pieces(matrix):
        matrix[rows] += np.outer(left[rows], right)
