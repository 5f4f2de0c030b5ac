"""The covariance as an operator: one pass multiplies it by some vectors, and it is never formed."""

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Demand, Job
from mpipca.engine.space import Space
from mpipca.engine.summaries import Moments
from mpipca.kernels.blocks import Block
from mpipca.kernels.products import SHORT_BLOCK
from mpipca.options import PCAOptions
from mpipca.pca.rounding import checked_space
from mpipca.units import MIB


class Product(Moments):
    """(XQ)ᵀX, with the moments too if they are still unknown."""

    def __init__(self, job: Job, columns: Array, with_moments: bool) -> None:
        super().__init__(job)
        self._columns, self._with_moments = columns, with_moments
        self.state = (self.state if with_moments else {}) | {"product": np.zeros(columns.T.shape)}
        self.block_rows = demand(job, columns.shape[1]).rows

    def absorb(self, block: Block) -> None:
        if self._with_moments:
            super().absorb(block)
        self.state["product"] += block.transposed_times(block.times(self._columns)).T


def demand(job: Job, width: int) -> Demand:
    rows = job.rows_in(MIB // 2, least=max(SHORT_BLOCK, min(1024, 2**19 // job.n_features)))
    return Demand(rows, 24 * job.n_features * (width + 1), per_row=8 * width)


class Covariance:
    """Collective. The first product also finds the space, unless the scale is needed before it."""

    def __init__(self, data: Dataset, options: PCAOptions) -> None:
        self._data, self._options = data, options
        self.space: Space | None = None
        if options.standardize:
            moments = data.journal.remember("pca/moments", lambda: data.reduce(Moments(data.job)).state)
        else:
            moments = data.journal.recall("pca/moments") or {}
        if moments:
            self.space = checked_space(data, moments, options)

    @property
    def factor(self) -> Array:
        if self.space:
            return self.space.factor
        weights = self._data.preparation.factor
        return np.ones(self._data.job.n_features) if weights is None else weights

    def times(self, vectors: Array) -> Array:
        """C times each row of `vectors`."""
        data, scaled = self._data, vectors * self.factor
        columns = np.ascontiguousarray(scaled.T, data.frame.dtype)
        state = data.reduce(Product(data.job, columns, self.space is None)).state
        images = state.pop("product")
        space = self.space or self._learn(state)
        centring = np.outer(space.n * (scaled @ space.offset), space.offset)
        return np.subtract(images, centring, out=centring) * (space.factor / (space.n - 1))

    def _learn(self, moments: State) -> Space:
        self.space = checked_space(self._data, moments, self._options)
        self._data.journal.keep("pca/moments", moments)
        return self.space
