"""A subspace and its image under the covariance: the small dense algebra of the iterative solvers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpipca.arrays import Array, lengths
from mpipca.pca.spectrum import COVARIANCE_FLOOR

_INDEPENDENT = 1e-7  # what must be left of a unit vector, once the others are projected out


@dataclass(frozen=True)
class Ritz:
    """The best estimates of eigenpairs within a subspace, in descending order."""

    values: Array
    vectors: Array
    residuals: Array  # the vectors Cv - λv
    norms: Array

    def unsettled(self, tol: float) -> Array:
        return ~settled(self.norms, self.values, self.values[0], tol)


def settled(residuals: ArrayLike, values: Array, largest: float, tol: float) -> Array:
    """A little of the tolerance is left for rounding, and no iteration gets below the floor."""
    return np.less_equal(residuals, np.maximum(0.85 * tol * values, COVARIANCE_FLOOR / 4 * largest))


class Subspace:
    """Orthonormal rows, in buffers that grow no further than `capacity`."""

    def __init__(self, capacity: int, n_features: int) -> None:
        self._basis, self._images = np.empty((2, capacity, n_features))
        self._projected = np.empty((capacity, capacity))
        self.size = 0

    @property
    def basis(self) -> Array:
        return self._basis[: self.size]

    @property
    def images(self) -> Array:
        return self._images[: self.size]

    def extend(self, vectors: Array, images: Array) -> None:
        new = slice(self.size, self.size + len(vectors))
        self._basis[new], self._images[new], self.size = vectors, images, new.stop
        self._projected[new, : self.size] = images @ self.basis.T

    def eigenpairs(self) -> tuple[Array, Array]:
        """Ritz values, and as rows the combinations of the basis that give their vectors."""
        values, mixes = np.linalg.eigh(self._projected[: self.size, : self.size], UPLO="L")
        return values[::-1], np.ascontiguousarray(mixes.T[::-1])

    def ritz(self, values: Array, mixes: Array) -> Ritz:
        vectors, residuals = mixes @ self.basis, mixes @ self.images
        residuals -= values[:, None] * vectors
        return Ritz(values, vectors, residuals, lengths(residuals))

    def shrink(self, mixes: Array) -> None:
        vectors, images, self.size = mixes @ self.basis, mixes @ self.images, 0
        self.extend(vectors, images)


def orthonormal(candidates: Array, bases: list[Array], count: int, random: "np.random.Generator") -> Array:
    """`count` orthonormal rows outside the bases: the candidates' span, filled up with random rows."""
    rows = _independent(candidates[:count], bases)
    while len(rows) < count:
        more = random.standard_normal((count - len(rows), rows.shape[1]))
        rows = np.vstack([rows, _independent(more, [*bases, rows])])
    return rows


def _independent(rows: Array, bases: list[Array]) -> Array:
    sizes = lengths(rows)
    rows = rows[sizes > 0] / sizes[sizes > 0, None]
    for least in (_INDEPENDENT, 0.5):  # the second round repairs what cancelled in the first
        for basis in bases:
            rows -= (rows @ basis.T) @ basis
        squares, mixes = np.linalg.eigh(rows @ rows.T)
        kept = squares > least**2
        rows = (mixes[:, kept] / np.sqrt(squares[kept])).T @ rows
    return rows
