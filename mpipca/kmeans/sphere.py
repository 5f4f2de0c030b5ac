"""The cosine metric: Euclidean k-means of rows of length 1, whose centres are kept at that length."""

from dataclasses import dataclass

import numpy as np

from mpipca.arrays import Array, Matrix, cached_pieces
from mpipca.kernels.centering import Centering

_NO_DIRECTION = 1e-12  # the length of a mean of rows that cancel


@dataclass(frozen=True)
class Sphere:
    """Where centres may lie: at distance 1 from a middle.

    Without one, as for the Euclidean metric, anywhere.
    """

    middle: Array | None = None  # the point 0, as blocks show it

    @classmethod
    def of(cls, centering: Centering) -> "Sphere":
        """The unit sphere around 0, as blocks with this centring show it."""
        return cls(centering.apply(np.zeros_like(centering.shift)))

    def folded(self, folding: Matrix | None) -> "Sphere":
        return self if self.middle is None or folding is None else Sphere(self.middle @ folding)

    def project(self, centres: Array) -> Array:
        """Move the centres (k, d) onto the sphere, in place. One without a direction gets the first axis."""
        if self.middle is not None:
            for part in cached_pieces(centres):
                directions = centres[part] - self.middle
                directions[np.linalg.norm(directions, axis=1) < _NO_DIRECTION, 0] = 1
                centres[part] = self.middle + directions / np.linalg.norm(directions, axis=1, keepdims=True)
        return centres
