"""The long side of a Krylov method: orthonormal vectors, in which all other vectors are short coordinates.

They are divided among the ranks. Rank 0 searches in coordinates alone, as if those were the features.
"""

from typing import NamedTuple

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, padded, spans
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import divided
from mpipca.engine.divided import Vectors
from mpipca.pca.iterative.subspace import MOSTLY_NEW

_RECENT_BLOCKS = 3  # an image lies mostly along so many last blocks, by Lanczos's recurrence
_NO_PART = 1e-14  # of a vector's largest coordinate
_PIECE_VALUES = 2**20  # of a temporary


class Frame:
    """A basis in which rank 0 sees vectors as coordinates. Its methods are collective.

    This plain one is that of the features themselves, for vectors that are short enough as they are.
    """

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def vectors(self, coordinates: Array) -> Vectors:
        """The vectors, divided among the ranks, that have these rows of coordinates."""
        return divided(self._data, coordinates)

    def coordinates(self, vectors: Vectors) -> Array:
        """A row of coordinates for each vector."""
        return vectors.gathered().astype(DOUBLE, copy=False)

    def random(self, count: int, draw: int) -> Array:
        """The coordinates of so many new Gaussian vectors."""
        return self.coordinates(divided(self._data).gaussian(count, self._data.options.seed, "krylov", draw))

    def keep(self, coefficients: Array) -> None:
        """Shrink to these orthonormal combinations of the frame's vectors, if it is one that grows."""

    def record(self, name: str) -> None:
        """Add the frame, as it is now, to the next checkpoint."""


class GrowingFrame(Frame):
    """A frame of orthonormal vectors in the products' type. It grows by what is new in those it is shown."""

    def __init__(self, data: Dataset, room: int, saved: Vectors | None) -> None:
        super().__init__(data)
        self._held = divided(data).astype(data.centering.dtype) if saved is None else saved
        self._move_to_buffer(max(room, len(self._held)))

    def vectors(self, coordinates: Array) -> Vectors:
        sizes = np.abs(coordinates)
        is_used = (sizes > _NO_PART * sizes.max(axis=1, keepdims=True)).any(axis=0)
        first = int(is_used.argmax())  # a new block lies along the last vectors
        return coordinates[:, first:] @ self._held[first : coordinates.shape[1]]

    def coordinates(self, vectors: Vectors) -> Array:
        """The vectors' coordinates (count, frame's size), once the frame has grown by their new parts.

        Block Gram-Schmidt finds those, and is repeated until a round leaves them mostly as they were.
        """
        frame = self._held
        lengths = np.maximum(vectors.norms(), np.finfo(DOUBLE).tiny)[:, None]
        # Throughout, vectors / lengths = known @ frame + weights @ rest.
        rest = vectors.scaled_to(frame.local.dtype, 1 / lengths)
        known = np.zeros((len(vectors), len(frame)))
        weights = np.eye(len(vectors))
        first = max(0, len(frame) - _RECENT_BLOCKS * len(vectors))  # the first round takes only recent ones
        while True:
            overlaps = rest.inner(frame[first:]).astype(rest.local.dtype)  # as they will be subtracted
            rest -= overlaps @ frame[first:]
            known[:, first:] += weights @ overlaps
            whitening = self._data.once(_whitening, rest.inner(rest), weights, rest.local.dtype)
            rest = whitening.coefficients @ rest
            weights = whitening.weights
            if whitening.changes_little and first == 0:
                break
            first = 0
        self._append(rest)
        return np.hstack([known, weights]) * lengths

    def keep(self, coefficients: Array) -> None:
        old = self._held.local
        new = self._buffer[: len(coefficients)]
        coefficients = padded(coefficients, len(old)).astype(old.dtype)
        for part in spans(0, old.shape[1], _PIECE_VALUES // len(old)):
            new[:, part] = coefficients @ old[:, part]
        self._held = self._held.with_local(new)

    def record(self, name: str) -> None:
        self._data.journal.keep_divided(name, self._held)

    def _append(self, vectors: Vectors) -> None:
        old = len(self._held)
        new = len(self._held) + len(vectors)
        if new > len(self._buffer):
            self._move_to_buffer(new + len(vectors))
        self._buffer[old:new] = vectors.local
        self._held = self._held.with_local(self._buffer[:new])

    def _move_to_buffer(self, room: int) -> None:
        """Make room for so many vectors. A buffer's rows take memory only once they are written."""
        own = self._held.local
        self._buffer = np.empty((room, own.shape[1]), own.dtype)
        self._buffer[: len(own)] = own
        self._held = self._held.with_local(self._buffer[: len(own)])


class _Whitening(NamedTuple):
    """One round towards making some vectors orthonormal."""

    coefficients: Array  # of the old vectors in the new ones
    weights: Array  # with which the new vectors give what the old ones gave with theirs
    changes_little: bool  # so that no further round is needed


def _whitening(gram: Array, weights: Array, dtype: DType) -> _Whitening:
    """The round for vectors with this Gram matrix, by its eigenvectors (Stathopoulos and Wu's SVQB).

    A direction that the Gram matrix cannot resolve is only magnified, for the next round. One that adds
    no more than rounding to any vector is dropped.
    """
    squares, axes = np.linalg.eigh(gram)
    rounding = float(np.finfo(dtype).eps)
    sizes = np.sqrt(np.maximum(squares, 4 * rounding * squares.max(initial=0)))
    new_weights = weights @ axes * sizes
    matters = np.abs(new_weights).max(axis=0, initial=0) > rounding / 4
    axes = axes[:, matters]
    sizes = sizes[matters]
    new_weights = new_weights[:, matters]
    coefficients = (axes / sizes).T.astype(dtype)
    new_weights += (weights - new_weights @ coefficients) @ axes * sizes  # makes up for their rounding
    return _Whitening(coefficients, new_weights, bool((sizes > MOSTLY_NEW).all()))
