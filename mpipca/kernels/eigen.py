"""The largest eigenpairs of a symmetric matrix, ties included, without a second matrix of its size."""

import numpy as np
from threadpoolctl import ThreadpoolController

from mpipca.arrays import Array
from mpipca.kernels.products import mirror

_NUMPY_SIZE = 1400  # up to here, NumPy finds all pairs in less time than SciPy takes to load
_TIE = 1e-12  # of the largest eigenvalue: far more than two of LAPACK's methods differ by
_BY_VALUE = 1  # dstebz's code for a range of values
_PANEL = 64  # LAPACK's work space, in columns


def working_bytes(size: int, k: int | None) -> int:
    """The bytes that `largest_pairs` takes besides its matrix of this size."""
    return 8 * size * (4 * size if size <= _NUMPY_SIZE else 4 * (k or size // 2) + _PANEL)


def largest_pairs(matrix: Array, k: int | None) -> tuple[Array, Array]:
    """The k largest eigenvalues or more, in falling order, and their vectors as rows. None is all.

    The matrix is overwritten meanwhile, and then put back.
    """
    if len(matrix) <= _NUMPY_SIZE:
        values, columns = np.linalg.eigh(matrix)
        return values[::-1], columns.T[::-1]
    libraries = ThreadpoolController().select(user_api="blas").info()
    threads = max((library["num_threads"] for library in libraries), default=1)
    from scipy import linalg

    diagonal = matrix.diagonal().copy()
    with ThreadpoolController().limit(limits=threads, user_api="blas"):  # SciPy brought a BLAS of its own
        if k is None:
            values, columns = linalg.eigh(matrix.T, overwrite_a=True, check_finite=False)
        else:
            values, columns = _by_bisection(matrix.T, k)
    np.fill_diagonal(matrix, diagonal)  # LAPACK left the other triangle alone
    mirror(matrix.T)
    return values[::-1], columns.T[::-1]


def inverse_factor(gram: Array) -> Array:
    """The inverse of a Gram matrix's Cholesky factor. Its rows combine the vectors into orthonormal ones."""
    return _inverse_of_lower(np.linalg.cholesky(gram))


def _inverse_of_lower(matrix: Array) -> Array:
    """The inverse of a lower triangular matrix, by halves.

    NumPy's inverse does eight times the work, and SciPy takes longer still to load.
    """
    if len(matrix) <= _PANEL:
        return np.tril(np.linalg.inv(matrix))
    half = len(matrix) // 2
    inverse = np.zeros_like(matrix)
    inverse[:half, :half] = _inverse_of_lower(matrix[:half, :half])
    inverse[half:, half:] = _inverse_of_lower(matrix[half:, half:])
    inverse[half:, :half] = -inverse[half:, half:] @ (matrix[half:, :half] @ inverse[:half, :half])
    return inverse


def _by_bisection(matrix: Array, k: int) -> tuple[Array, Array]:
    """The k largest eigenvalues in rising order, and their vectors as columns, by the steps of dsyevr.

    That routine loses pairs that tie when it is asked for some by position, so this asks by value.
    """
    from scipy.linalg import lapack

    d = len(matrix)
    first_row = matrix[0].copy()
    packed, main, off, scalars, _ = lapack.dsytrd(matrix, lower=True, lwork=_PANEL * d, overwrite_a=True)
    size = max(np.abs(main).max(), np.abs(off).max())
    main = main / size
    off = off / size
    rough, _ = lapack.dsterf(main, off)
    low = rough[-k] - _TIE * rough[-1]
    high = 2 * rough[-1]
    found, values, blocks, splits, _ = lapack.dstebz(main, off, _BY_VALUE, low, high, 0, 0, 0, "B")
    chosen = np.sort(np.argsort(values[:found])[-k:])
    values = values[chosen]
    blocks[:k] = blocks[chosen]
    vectors, failures = lapack.dstein(main, off, values, blocks, splits)
    if len(values) < k or failures:
        raise np.linalg.LinAlgError("LAPACK did not find the eigenvectors")
    # The reflectors start in the second row. A view from there ends each column with a cell of the first.
    packed[0] = 0
    reflectors = packed.reshape(-1, order="F")[1 : 1 + d * (d - 1)].reshape(d, d - 1, order="F")
    rest = np.vstack([vectors[1:], np.zeros(k)])
    vectors[1:] = lapack.dormqr("L", "N", reflectors, scalars, rest, _PANEL * (k + 2 * _PANEL))[0][:-1]
    packed[0] = first_row
    order = np.argsort(values)
    return size * values[order], vectors[:, order]
