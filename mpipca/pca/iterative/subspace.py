"""A subspace and its image under the covariance: the small dense algebra of the iterative solvers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mpipca.arrays import Array, norms, padded
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.kernels.eigen import inverse_factor
from mpipca.pca.spectrum import COVARIANCE_FLOOR

_INDEPENDENT = 1e-7  # what must be left of a unit vector, once the others are projected out
MOSTLY_NEW = 0.5  # a unit vector that keeps this much in a projection is then orthogonal to rounding
_SETTLED = 0.85  # of the tolerance; the rest is left for rounding
_APART = 1e-6  # keeps a ceiling from meeting a Ritz value below it


@dataclass(frozen=True)
class RitzPairs:
    """The best estimates of eigenpairs within a subspace, by falling value. Vectors are rows."""

    values: Array
    vectors: Array
    residuals: Array  # the vectors Cv - λv
    norms: Array

    def unsettled(self, tol: float) -> Array:
        """Flags the pairs whose residuals miss the tolerance."""
        return ~settled(self.norms, self.values, self.values[0], tol)


def settled(residuals: ArrayLike, values: Array, largest: float, tol: float) -> Array:
    """Flags the residuals' lengths that meet the tolerance, or are so small that no iteration lowers them."""
    return np.less_equal(residuals, np.maximum(_SETTLED * tol * values, COVARIANCE_FLOOR / 4 * largest))


class Subspace:
    """An orthonormal `basis` (size, length), its `images` under the covariance C, and their products."""

    def __init__(self, basis: Array, images: Array) -> None:
        self.basis = basis[:0]
        self.images = images[:0]
        self._projected = np.empty((0, 0))  # its lower triangle counts
        length = max(basis.shape[1], images.shape[1])
        self.widen(length)
        self.extend(padded(basis, length), padded(images, length))

    @property
    def size(self) -> int:
        return len(self.basis)

    @property
    def length(self) -> int:
        """The number of coordinates of each row."""
        return int(self.basis.shape[1])

    @property
    def _symmetric(self) -> Array:
        return np.tril(self._projected) + np.tril(self._projected, -1).T

    def widen(self, length: int) -> None:
        """Add coordinates, up to this length, in which all rows are 0."""
        self.basis = padded(self.basis, length)
        self.images = padded(self.images, length)

    def narrow(self, others: list[Array], negligible: float) -> Array:
        """Change to the fewest coordinates that hold this subspace and some other unit rows.

        Returns the new axes as rows. The images lose what they have along a direction if that is a
        `negligible` share of the largest image.
        """
        rest = np.vstack([self.images / norms(self.images).max(), *others])
        _, sizes, axes = np.linalg.svd(rest - rest @ self.basis.T @ self.basis, full_matrices=False)
        axes = np.linalg.qr(np.vstack([self.basis, axes[sizes > negligible]]).T).Q.T
        self.basis = self.basis @ axes.T
        self.images = self.images @ axes.T
        return axes

    def extend(self, vectors: Array, images: Array) -> None:
        """Add vectors that are orthonormal, also to the basis, with their images."""
        self.basis = np.vstack([self.basis, vectors])
        self.images = np.vstack([self.images, images])
        self._projected = np.vstack([padded(self._projected, self.size), images @ self.basis.T])

    def absorb(self, vectors: Array, images: Array) -> None:
        """Add the new parts of any vectors. Small parts are left out, as they would magnify rounding."""
        sizes = np.maximum(norms(vectors), np.finfo(float).tiny)[:, None]
        known = vectors @ self.basis.T
        vectors = (vectors - known @ self.basis) / sizes
        images = (images - known @ self.images) / sizes
        squares, coefficients = np.linalg.eigh(vectors @ vectors.T)
        is_new = squares > MOSTLY_NEW**2
        coefficients = (coefficients[:, is_new] / np.sqrt(squares[is_new])).T
        self.extend(coefficients @ vectors, coefficients @ images)

    def rounding(self, ritz: RitzPairs, k: int) -> float:
        """The largest relative rounding in the first k residuals.

        It is what they have within the subspace, to which they would otherwise be orthogonal.
        """
        return float(np.max(norms(ritz.residuals[:k] @ self.basis.T) / np.abs(ritz.values[:k])))

    def upper_bounds(self, excluded: int, largest: float) -> Callable[[float], Array]:
        """A function from a ceiling on C outside the first rows to bounds on C's leading eigenvalues.

        In a basis that goes on with the residuals, C is known but for its last diagonal block. The
        ceiling caps that block, as in Gauss-Radau quadrature, and no eigenvalue falls when it grows.
        """
        known = self._symmetric / largest
        coupling = self._coupling() / largest
        later, later_axes = np.linalg.eigh(known[excluded:, excluded:])
        through_later = coupling[:, excluded:] @ later_axes

        def bounds(ceiling: float) -> Array:
            ceiling = max(ceiling / largest, later.max(initial=0) * (1 + _APART)) + COVARIANCE_FLOOR / 8
            capped = ceiling * np.eye(len(coupling)) - (through_later / (ceiling - later)) @ through_later.T
            return largest * np.linalg.eigvalsh(np.block([[known, coupling.T], [coupling, capped]]))[::-1]

        return bounds

    def _coupling(self) -> Array:
        """The images' parts outside the subspace, as columns, in as few coordinates as hold them."""
        spare = self.length - self.size
        if spare >= self.size:
            return np.linalg.qr((self.images - self.images @ self.basis.T @ self.basis).T).R
        outside = orthonormal(self.basis[:0], [self.basis], spare, np.random.default_rng(0))
        return outside @ self.images.T

    def eigenpairs(self) -> tuple[Array, Array]:
        """The Ritz values in falling order, and a row of coefficients for each one's vector."""
        values, coefficients = np.linalg.eigh(self._projected, UPLO="L")
        return values[::-1], np.ascontiguousarray(coefficients.T[::-1])

    def ritz(self, values: Array, coefficients: Array) -> RitzPairs:
        """The Ritz pairs with these values, whose vectors have these coefficients in the basis."""
        vectors = coefficients @ self.basis
        residuals = coefficients @ self.images
        residuals -= values[:, None] * vectors
        return RitzPairs(values, vectors, residuals, norms(residuals))

    def shrink(self, size: int, first: int = 0) -> None:
        """Shrink to `size` rows: the `first` as they are, and then what the leading Ritz vectors need."""
        coefficients = self.eigenpairs()[1][: size - first, first:]
        if first:
            coefficients = np.linalg.qr(coefficients.T).Q.T
        vectors = coefficients @ self.basis[first:]
        images = coefficients @ self.images[first:]
        self.basis = self.basis[:first]
        self.images = self.images[:first]
        self._projected = self._projected[:first, :first]
        self.extend(vectors, images)


def orthonormal(candidates: Array, bases: list[Array], count: int, random: "np.random.Generator") -> Array:
    """`count` orthonormal rows outside the bases: the candidates' span, filled up with random rows."""
    rows = independent(candidates[:count], bases)
    while len(rows) < count:
        more = random.standard_normal((count - len(rows), rows.shape[1]))
        rows = np.vstack([rows, independent(more, [*bases, rows])])
    return rows


def orthonormalized(data: Dataset, vectors: Vectors) -> Vectors:
    """Collective: the vectors after Gram-Schmidt, by Cholesky's QR. They must be far from dependent."""
    return data.once(inverse_factor, vectors.inner(vectors)) @ vectors


def independent(rows: Array, bases: list[Array]) -> Array:
    """Orthonormal rows that span what these rows have outside the bases."""
    sizes = norms(rows)
    rows = rows[sizes > 0] / sizes[sizes > 0, None]
    for least in (_INDEPENDENT, MOSTLY_NEW):  # the second round repairs what cancelled in the first
        for basis in bases:
            rows -= (rows @ basis.T) @ basis
        squares, coefficients = np.linalg.eigh(rows @ rows.T)
        kept = squares > least**2
        rows = (coefficients[:, kept] / np.sqrt(squares[kept])).T @ rows
    return rows
