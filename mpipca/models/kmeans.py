"""A fitted k-means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, State
from mpipca.errors import InputError
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.centering import Centering
from mpipca.kernels.nearest import Nearest
from mpipca.models.base import Model
from mpipca.models.datasets import as_dataset
from mpipca.preparation.steps.scaling import Direction
from mpipca.storage.documents import Document
from mpipca.storage.rows import OutputArray

_TRIED = ("tried_k", "tried_inertia", "tried_silhouette")


@dataclass(eq=False, kw_only=True, repr=False)
class KMeansModel(Model):
    """A fitted k-means: the `cluster_centers` (k, d) in the input's units, their sizes and the inertia."""

    kind = "kmeans"
    _copies = 4  # as stored, masked, shifted and coded

    cluster_centers: Array
    cluster_sizes: Array
    origin: Array  # a point amid the data; measuring from it keeps a large offset from costing digits
    inertia: float
    n_iter: int
    total_weight: float | None = None  # of its rows, if they were weighted
    tried_k: Array | None = None  # if several were given
    tried_inertia: Array | None = None
    tried_silhouette: Array | None = None

    @property
    def metric(self) -> str:
        return self._preparation[Direction].metric or "euclidean"

    def transform(self, rows: Any) -> Array:
        """The closest cluster of each row in memory, or -1 for a dropped row."""
        return self._on_rows(rows, lambda centering: self._nearest(centering).labels, np.array(-1))

    def distances(self, rows: Any) -> Array:
        """The distance (n, k) of each row from every centre in the prepared space: Euclidean, or 1 - cos."""
        blank = np.full(self._k, np.nan)
        lengths = self._on_rows(rows, lambda centering: self._nearest(centering).distances, blank)
        return self._in_metric(lengths)

    def to_xarray(self) -> Any:
        return as_dataset(
            self._preparation.features,
            ("cluster", np.arange(self._k)),
            {"cluster_centers": (self.cluster_centers, "centre of the cluster")},
            {"cluster_centers"},
            {"cluster_sizes": (self.cluster_sizes, "rows in the cluster")},
            {"n_samples": self.n_samples, "inertia": self.inertia, "metric": self.metric},
        )

    def _document(self) -> Document:
        return super()._document().add({"metric": self.metric})

    def _in_metric(self, lengths: Array) -> Array:
        """Euclidean distances in the model's metric.

        Between points of length 1, 1 - cos is half their square.
        """
        return lengths**2 / 2 if self.metric == "cosine" else lengths

    @property
    def _k(self) -> int:
        return len(self.cluster_centers)

    @property
    def _fit_losses(self) -> dict[str, float]:
        return self._losses(self.inertia, self.total_weight or self.n_samples)

    def _results(self) -> dict[str, Any]:
        sums = {"inertia": self.inertia} | self._fit_losses
        tried = {name: values.tolist() for name in _TRIED if (values := getattr(self, name)) is not None}
        facts = {"n_iter": self.n_iter, "n_clusters": self._k, "metric": self.metric}
        return super()._results() | facts | sums | tried

    @property
    def _vectors(self) -> Array:
        return self.cluster_centers

    def _first(self, k: int) -> Self:
        raise InputError("-k picks components of a PCA model, and this is a k-means model. Leave it out.")

    def _column_means(self) -> Array | None:
        return np.average(self.cluster_centers, 0, self.cluster_sizes)

    def _output(self, dtype: DType) -> tuple[Document, dict[str, OutputArray]]:
        labels = OutputArray((), np.dtype(np.int32), -1)
        arrays = {"closest_cluster": labels, "distance_to_cluster": OutputArray((), DOUBLE)}
        return Document("assignments", {"n_clusters": self._k}), arrays

    def _applier(self, centering: Centering) -> Callable[[Block], State]:
        nearest = self._nearest(centering)

        def assign(block: Block) -> State:
            labels, squares = nearest.measure(block)
            return {"closest_cluster": labels, "distance_to_cluster": self._in_metric(np.sqrt(squares))}

        return assign

    def _drift(self, means: State) -> float:
        usual = np.sqrt(self._fit_losses["msd"])
        return float(means["distance_to_cluster"] / usual) if usual and self.metric == "euclidean" else 0

    def _mean_results(self, centering: Centering, row: Array, error: float) -> State:
        return {"distance_to_cluster": np.sqrt(error)}

    def _losses(self, total: float, weight: float) -> dict[str, float]:
        return {"msd": total / weight, "ssd": total}

    def _centering(self, dtype: DType, is_sparse: bool) -> Centering:
        origin = self._preparation.gaps.kept(self.origin)
        return Centering(origin.astype(dtype).astype(origin.dtype), dtype, self._preparation.factor)

    def _squared_errors(self, centering: Centering) -> Callable[[Block], Array]:
        nearest = self._nearest(centering)
        return lambda block: nearest.measure(block)[1]

    def _nearest(self, centering: Centering) -> Nearest:
        return Nearest(centering.apply(self._preparation.gaps.kept(self.cluster_centers)), centering.dtype)
