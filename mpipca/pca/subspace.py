"""A subspace and its image under the covariance: the small dense algebra of the iterative solvers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpipca.arrays import Array, norms, spans
from mpipca.pca.spectrum import COVARIANCE_FLOOR

_INDEPENDENT = 1e-7  # what must be left of a unit vector, once the others are projected out
_MOSTLY_NEW = 0.5
_SETTLED = 0.85  # of the tolerance; the rest is left for rounding
_APART = 1e-6  # keeps a ceiling from meeting a Ritz value below it
_PIECE_VALUES = 2**18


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
    """No iteration gets below the floor."""
    return np.less_equal(residuals, np.maximum(_SETTLED * tol * values, COVARIANCE_FLOOR / 4 * largest))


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

    def absorb(self, vectors: Array, images: Array) -> None:
        """Extend by any vectors' new parts. Small ones are left out, as they would magnify rounding."""
        sizes = np.maximum(norms(vectors), np.finfo(float).tiny)[:, None]
        known = vectors @ self.basis.T
        vectors, images = (vectors - known @ self.basis) / sizes, (images - known @ self.images) / sizes
        squares, mixes = np.linalg.eigh(vectors @ vectors.T)
        is_new = squares > _MOSTLY_NEW**2
        mixes = (mixes[:, is_new] / np.sqrt(squares[is_new])).T
        self.extend(mixes @ vectors, mixes @ images)

    def rounding(self, ritz: Ritz, k: int) -> float:
        """Without rounding, residuals would be orthogonal to the subspace. Relative, for the first k."""
        return float(np.max(norms(ritz.residuals[:k] @ self.basis.T) / np.abs(ritz.values[:k])))

    def upper_bounds(self, excluded: int, ceilings: list[float], largest: float) -> list[Array]:
        """For each ceiling on C outside the first rows of the basis: bounds on C's leading eigenvalues.

        In a basis that goes on with the residuals, C is known but for its last diagonal block. The
        ceiling caps that block, as in Gauss-Radau quadrature, and no eigenvalue falls when it grows.
        """
        known = np.tril(self._projected[: self.size, : self.size]) / largest
        known += np.tril(known, -1).T
        gram = np.zeros_like(known)
        for part in spans(0, self.basis.shape[1], _PIECE_VALUES // self.size):
            residuals = self.images[:, part] / largest - known @ self.basis[:, part]
            gram += residuals @ residuals.T
        squares, axes = np.linalg.eigh(gram)
        coupling = (axes * np.sqrt(np.maximum(0, squares))).T
        later, later_axes = np.linalg.eigh(known[excluded:, excluded:])
        through_later = coupling[:, excluded:] @ later_axes
        bounds = []
        for ceiling in ceilings:
            ceiling = max(ceiling / largest, later.max(initial=0) * (1 + _APART)) + COVARIANCE_FLOOR / 8
            capped = ceiling * np.eye(self.size) - (through_later / (ceiling - later)) @ through_later.T
            whole = np.block([[known, coupling.T], [coupling, capped]])
            bounds.append(largest * np.linalg.eigvalsh(whole)[::-1])
        return bounds

    def eigenpairs(self) -> tuple[Array, Array]:
        """The Ritz values, and as rows the mixes of the basis that give their vectors."""
        values, mixes = np.linalg.eigh(self._projected[: self.size, : self.size], UPLO="L")
        return values[::-1], np.ascontiguousarray(mixes.T[::-1])

    def ritz(self, values: Array, mixes: Array) -> Ritz:
        vectors, residuals = mixes @ self.basis, mixes @ self.images
        residuals -= values[:, None] * vectors
        return Ritz(values, vectors, residuals, norms(residuals))

    def shrink(self, size: int, first: int = 0) -> None:
        """Keep the first rows as they are, and of the others what the leading Ritz vectors need."""
        mixes = self.eigenpairs()[1][: size - first, first:]
        if first:
            mixes = np.linalg.qr(mixes.T).Q.T
        vectors, images, self.size = mixes @ self.basis[first:], mixes @ self.images[first:], first
        self.extend(vectors, images)


def orthonormal(candidates: Array, bases: list[Array], count: int, random: "np.random.Generator") -> Array:
    """`count` orthonormal rows outside the bases: the candidates' span, filled up with random rows."""
    rows = _independent(candidates[:count], bases)
    while len(rows) < count:
        more = random.standard_normal((count - len(rows), rows.shape[1]))
        rows = np.vstack([rows, _independent(more, [*bases, rows])])
    return rows


def _independent(rows: Array, bases: list[Array]) -> Array:
    sizes = norms(rows)
    rows = rows[sizes > 0] / sizes[sizes > 0, None]
    for least in (_INDEPENDENT, _MOSTLY_NEW):  # the second round repairs what cancelled in the first
        for basis in bases:
            rows -= (rows @ basis.T) @ basis
        squares, mixes = np.linalg.eigh(rows @ rows.T)
        kept = squares > least**2
        rows = (mixes[:, kept] / np.sqrt(squares[kept])).T @ rows
    return rows
