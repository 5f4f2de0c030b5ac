"""A fitted PCA."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, State, as_dense
from mpipca.errors import require
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.centering import Centering
from mpipca.kernels.products import cache_aligned
from mpipca.keywords import in_keywords
from mpipca.models.base import Model
from mpipca.models.datasets import as_dataset
from mpipca.sources.base import Source
from mpipca.sources.objects import open_object
from mpipca.storage.documents import Document
from mpipca.storage.results import SHARES, score_places
from mpipca.storage.rows import OutputArray
from mpipca.units import count

_MOST_SHARES = 4000  # an attribute holds 64 KB
PER_COMPONENT = (
    "components",
    "explained_variance",
    "explained_variance_ratio",
    "singular_values",
    "eigen_residuals",
    "variance_errors",
)


@dataclass(eq=False, kw_only=True, repr=False)
class PCAModel(Model):
    """A fitted PCA: its unit `components` (k, d), their variances (k), and the `mean` (d)."""

    kind = "pca"
    _copies = 5  # as stored, masked, scaled, transposed and rounded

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
    rotation: Array | None = None  # of the components times their deviations
    rotated_variance: Array | None = None

    def transform(self, rows: Any) -> Array:
        """The scores (n, k) of rows in memory: an array, a sparse matrix, a frame, xarray's or AnnData."""
        return self._on_rows(rows, self._projector, np.full(self._k, np.nan))

    def inverse(self, scores: Any) -> Array:
        """Rows (n, *feature_shape) in the input's units, from their scores on the first components."""
        with in_keywords():
            require(
                np.ndim(scores) == 2, f"Scores must have shape (rows, components), not {np.shape(scores)}."
            )
            source = open_object(scores)
            values = as_dense(source.read(slice(0, source.n_rows)))
            index = score_places(source.name, source.features)
            values = np.asarray(values if index is None else values[:, index], DOUBLE)
            model = self._first(values.shape[1])._for_scores(source)
            rows = model._reconstructor(DOUBLE)(values, np.arange(len(values)))
        return rows.reshape(len(values), *self.feature_shape)

    def to_xarray(self) -> Any:
        variances = self._shown_variances
        kind = "principal" if self.rotation is None else "rotated"
        return as_dataset(
            self._preparation.features,
            ("mode", np.arange(1, self._k + 1)),
            {
                "components": (self._vectors, f"{kind} component, of length 1"),
                "patterns": (self._patterns, "regression on the score of variance 1"),
            },
            {"patterns"},
            {
                "explained_variance": (variances, "variance of the score"),
                "explained_variance_ratio": (self._shares, "share of the total variance"),
                "variance_errors": (self._shown_errors, "sampling error of the variance, by North's rule"),
            },
            {"n_samples": self.n_samples, "total_variance": self.total_variance},
        )

    @property
    def _k(self) -> int:
        return len(self._shown_variances)

    @property
    def _shown_variances(self) -> Array:
        """The variances (k) that scores, figures and exports show: the rotated ones, if there are any."""
        return self.explained_variance if self.rotated_variance is None else self.rotated_variance

    @property
    def _shares(self) -> Array:
        return self._shown_variances / self.total_variance

    @property
    def _shown_errors(self) -> Array:
        return self._shown_variances * (self.variance_errors[0] / self.explained_variance[0])

    @property
    def _divisor(self) -> float:
        """The divisor of the variances: n - 1, if every row weighed 1."""
        return float(self.singular_values[0] ** 2 / self.explained_variance[0])

    @property
    def _unit_scales(self) -> Array:
        """The factors (k) that give each column of the fit's own scores the length 1."""
        variances = np.ones(self._k) if self.whiten else self._shown_variances
        return _inverse(np.sqrt(self._divisor * variances))

    @property
    def _vectors(self) -> Array:
        if self.rotation is None:
            return self.components
        loadings = self.rotation.T * np.sqrt(self.explained_variance)
        coefficients = loadings * _inverse(np.sqrt(self._shown_variances))[:, None]
        return coefficients @ self.components

    @property
    def _factor(self) -> Array | None:
        """The preparation's factor (d), with NaN for the masked features."""
        factor = self._preparation.factor
        return None if factor is None else self._preparation.gaps.expanded(factor)

    @property
    def _patterns(self) -> Array:
        """Each feature's regression (k, d) on the scores of variance 1, in the input's units.

        A feature of weight 0 has left no trace, and gets NaN.
        """
        components, factor = self._vectors, self._factor
        patterns = components * np.sqrt(self._shown_variances[: len(components), None])
        return patterns if factor is None else patterns / np.where(factor == 0, np.nan, factor)

    @property
    def _is_estimate(self) -> bool:
        """Whether it comes from a sketch, whose variances run high and so are no shares of the total."""
        return bool(np.isnan(self.eigen_residuals).all())

    def _results(self) -> dict[str, Any]:
        return super()._results() | {
            "explained_variance": self.explained_variance.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "eigen_residuals": [None if np.isnan(one) else one for one in self.eigen_residuals.tolist()],
            "total_variance": self.total_variance,
            **({} if self.rotated_variance is None else {"rotated_variance": self.rotated_variance.tolist()}),
        }

    def _first(self, k: int) -> Self:
        has_enough = 1 <= k <= self._k
        require(
            has_enough,
            f"The model has {count(self._k, 'component')}, so {k} cannot be used. Give a smaller -k.",
        )
        if self.rotation is not None:
            return replace(self, rotation=self.rotation[:, :k], rotated_variance=self._shown_variances[:k])
        return replace(self, **{name: getattr(self, name)[:k] for name in PER_COMPONENT})

    def _for_scores(self, scores: Source | None) -> Self:
        """The model that can undo its steps on these scores, as far as they carry the labels for that."""
        return replace(self, _preparation=self._preparation.for_rows(scores, are_scores=True))

    def _column_means(self) -> Array | None:
        return self.mean if self._options.get("subtract_mean", True) else None

    def _output(self, dtype: DType) -> tuple[Document, dict[str, OutputArray]]:
        header = Document("scores", {"n_components": self._k, "whiten": self.whiten})
        header.attributes[SHARES] = None if self._is_estimate else self._shares[:_MOST_SHARES]
        return header, {"scores": OutputArray((self._k,), dtype)}

    def _applier(self, centering: Centering) -> Callable[[Block], State]:
        project = self._projector(centering)
        return lambda block: {"scores": project(block)}

    def _drift(self, means: State) -> float:
        variances = self._shown_variances
        is_real = (variances > 0) & (np.arange(self._k) < self.numerical_rank)
        deviations = np.ones(self._k) if self.whiten else np.sqrt(variances)
        return float(np.abs(means["scores"][is_real] / deviations[is_real]).max(initial=0))

    def _mean_results(self, centering: Centering, row: Array, error: float) -> State:
        kept = self._preparation.gaps.kept
        return {"scores": kept(self.components) @ (row - centering.apply(kept(self.mean)))}

    def _losses(self, total: float, weight: float) -> dict[str, float]:
        return {"reconstruction_error": total / weight}

    def _centering(self, dtype: DType, is_sparse: bool) -> Centering:
        """A shift near the mean.

        The rest of the mean, and the factor, go on the small side of each product.
        """
        shift = self._preparation.gaps.kept(self.mean)
        if is_sparse:  # a column whose mean is within its spread may stay unshifted, and so sparse
            factor = self._preparation.factor
            shift = shift * ((shift * (1 if factor is None else factor)) ** 2 > self.total_variance)
        return Centering(shift.astype(dtype).astype(DOUBLE), dtype)

    def _projector(self, centering: Centering) -> Callable[[Block], Array]:
        """The function from a block with this centring to its scores (n, k)."""
        factor, dtype = self._preparation.factor, centering.dtype
        basis = self._preparation.gaps.kept(self.components).T * (1 if factor is None else factor[:, None])
        if self.whiten or self.rotation is not None:
            is_real = np.arange(len(self.explained_variance)) < self.numerical_rank
            basis = basis * _inverse(np.sqrt(self.explained_variance) * is_real)
        if self.rotation is not None:
            basis = basis @ (self.rotation * (1 if self.whiten else np.sqrt(self._shown_variances)))
        rest = self._preparation.gaps.kept(self.mean) - centering.shift
        correction = (rest @ basis).astype(dtype)
        basis = cache_aligned(basis, dtype)
        return lambda block: block.times(basis) - correction

    def _squared_errors(self, centering: Centering) -> Callable[[Block], Array]:
        """Each row's squared distance from its reconstruction, where the centering has the factor."""
        basis = np.ascontiguousarray(self._preparation.gaps.kept(self.components).T)
        offset = centering.apply(self._preparation.gaps.kept(self.mean))
        return lambda block: block.reconstruction_errors(offset, basis)

    def _reconstructor(self, dtype: DType) -> Callable[[Array, Array], Array]:
        """The function from scores (n, k), and the numbers of their rows, to those rows (n, d)."""
        basis, factor = self._vectors, self._factor
        if factor is not None:
            basis = basis * _inverse(factor)
        if self.whiten:
            basis = basis * np.sqrt(self._shown_variances)[:, None]
        basis = basis.astype(dtype)
        mean = self.mean.astype(dtype)

        def reconstruct(scores: Array, numbers: Array) -> Array:
            rows = scores @ basis
            rows += mean
            return self._preparation.invert(rows, numbers)

        return reconstruct


def _inverse(values: Array) -> Array:
    """The reciprocals, with 0 for 0."""
    return np.divide(1, values, np.zeros_like(values), where=values != 0)
