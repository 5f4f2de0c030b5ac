"""A fitted PCA."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType
from mpipca.errors import require
from mpipca.kernels.blocks import Block, Centering
from mpipca.kernels.products import in_lines
from mpipca.models.base import Model

_PER_COMPONENT = (
    "components",
    "explained_variance",
    "explained_variance_ratio",
    "singular_values",
    "eigen_residuals",
    "variance_errors",
)


@dataclass(eq=False, kw_only=True, repr=False)
class PCAModel(Model):
    kind = "pca"

    components: Array
    explained_variance: Array
    explained_variance_ratio: Array
    singular_values: Array
    eigen_residuals: Array
    variance_errors: Array  # North's rule of thumb for the sampling error
    mean: Array
    total_variance: float
    numerical_rank: int  # how many of the components stand above rounding
    whiten: bool

    def transform(self, rows: Any) -> Array:
        """The scores (n, k) of rows in memory: an array, a sparse matrix or a data frame."""
        return self._on_rows(rows, self._projector, np.full(self._k, np.nan))

    def inverse(self, scores: Any) -> Array:
        """Rows (n, *feature_shape) in the input's units, from their scores on the first components."""
        scores = np.asarray(scores, DOUBLE)
        require(scores.ndim == 2, f"Scores must have shape (rows, components), not {scores.shape}.")
        rows = self._first(scores.shape[1])._reconstructor(DOUBLE)(scores)
        return rows.reshape(len(scores), *self.feature_shape)

    @property
    def _k(self) -> int:
        return len(self.components)

    @property
    def _is_estimate(self) -> bool:
        """A sketch measures no residuals. Its variances run high, so they are no shares of the total."""
        return bool(np.isnan(self.eigen_residuals).all())

    def _results(self) -> dict[str, Any]:
        return super()._results() | {
            "explained_variance": self.explained_variance.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "eigen_residuals": [
                None if np.isnan(value) else value for value in self.eigen_residuals.tolist()
            ],
            "total_variance": self.total_variance,
        }

    def _first(self, k: int) -> "PCAModel":
        require(
            1 <= k <= self._k,
            f"The model has {self._k} components, so {k} cannot be used. Give a smaller -k.",
        )
        return replace(self, **{name: getattr(self, name)[:k] for name in _PER_COMPONENT})

    def _centering(self, dtype: DType, is_sparse: bool) -> Centering:
        """Nearly centred. The rest of the mean, and the factor, go on the small side of each product."""
        shift = self._preparation.mask.kept(self.mean)
        if is_sparse:  # a column whose mean is within its spread may stay unshifted, and so sparse
            factor = self._preparation.factor
            shift = shift * ((shift * (1 if factor is None else factor)) ** 2 > self.total_variance)
        return Centering(shift.astype(dtype).astype(DOUBLE), dtype)

    def _projector(self, centering: Centering) -> Callable[[Block], Array]:
        factor, dtype = self._preparation.factor, centering.dtype
        basis = self._preparation.mask.kept(self.components).T * (1 if factor is None else factor[:, None])
        if self.whiten:
            real = np.arange(self._k) < self.numerical_rank
            basis = basis * np.divide(1, np.sqrt(self.explained_variance), np.zeros(self._k), where=real)
        rest = self._preparation.mask.kept(self.mean) - centering.shift
        correction, basis = (rest @ basis).astype(dtype), in_lines(basis, dtype)
        return lambda block: block.times(basis) - correction

    def _squared_errors(self, centering: Centering) -> Callable[[Block], Array]:
        """Each row's squared distance from its reconstruction, where the centering has the factor."""
        basis = np.ascontiguousarray(self._preparation.mask.kept(self.components).T)
        offset = centering.apply(self._preparation.mask.kept(self.mean))
        return lambda block: block.reconstruction_errors(offset, basis)

    def _reconstructor(self, dtype: DType) -> Callable[[Array], Array]:
        basis, factor = self.components, self._preparation.factor
        if factor is not None:
            undo = np.divide(1, factor, np.zeros_like(factor), where=factor != 0)
            basis = basis * self._preparation.mask.expanded(undo)
        if self.whiten:
            basis = basis * np.sqrt(self.explained_variance)[:, None]
        basis, mean = basis.astype(dtype), self.mean.astype(dtype)

        def reconstruct(scores: Array) -> Array:
            rows = scores @ basis
            rows += mean
            return rows

        return reconstruct
