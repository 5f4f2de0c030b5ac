"""A fitted k-means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import Array, DType
from mpipca.kernels.blocks import Block, Centering
from mpipca.kernels.nearest import Nearest
from mpipca.models.base import Model
from mpipca.models.datasets import as_dataset
from mpipca.storage.documents import Document

_TRIED = ("tried_k", "tried_inertia", "tried_silhouette")


@dataclass(eq=False, kw_only=True, repr=False)
class KMeansModel(Model):
    kind = "kmeans"

    cluster_centers: Array
    cluster_sizes: Array
    origin: Array  # a point amid the data; measuring from it keeps a large offset from costing digits
    inertia: float
    n_iter: int
    tried_k: Array | None = None  # if several were given
    tried_inertia: Array | None = None
    tried_silhouette: Array | None = None

    @property
    def metric(self) -> str:
        return self._preparation.direction.metric or "euclidean"

    def transform(self, rows: Any) -> Array:
        """The closest cluster of each row in memory, or -1 for a dropped row."""
        return self._on_rows(rows, lambda centering: self._nearest(centering).labels, np.array(-1))

    def distances(self, rows: Any) -> Array:
        """The distance (n, k) of each row from every centre in the prepared space: Euclidean, or 1 - cos."""
        lengths = self._on_rows(
            rows, lambda centering: self._nearest(centering).distances, np.full(self._k, np.nan)
        )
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
        """Between points of length 1, 1 - cos is half the squared distance."""
        return lengths**2 / 2 if self.metric == "cosine" else lengths

    @property
    def _k(self) -> int:
        return len(self.cluster_centers)

    def _results(self) -> dict[str, Any]:
        sums = {"inertia": self.inertia, "ssd": self.inertia, "msd": self.inertia / self.n_samples}
        tried = {name: values.tolist() for name in _TRIED if (values := getattr(self, name)) is not None}
        facts = {"n_iter": self.n_iter, "n_clusters": self._k, "metric": self.metric}
        return super()._results() | facts | sums | tried

    def _centering(self, dtype: DType, is_sparse: bool) -> Centering:
        origin = self._preparation.mask.kept(self.origin)
        return Centering(origin.astype(dtype).astype(origin.dtype), dtype, self._preparation.factor)

    def _squared_errors(self, centering: Centering) -> Callable[[Block], Array]:
        nearest = self._nearest(centering)
        return lambda block: nearest.measure(block)[1]

    def _nearest(self, centering: Centering) -> Nearest:
        return Nearest(centering.apply(self._preparation.mask.kept(self.cluster_centers)), centering.dtype)
