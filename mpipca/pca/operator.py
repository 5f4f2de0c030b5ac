"""The covariance as an operator: one pass multiplies it by some vectors, and it is never formed."""

import numpy as np

from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import BLOCK_BYTES, Demand, Workload
from mpipca.engine.statistics import Statistics
from mpipca.engine.summaries import Moments
from mpipca.kernels.blocks import Block
from mpipca.kernels.products import in_lines
from mpipca.options import PCAOptions
from mpipca.pca.rounding import checked_statistics

_COPIES = 3  # of the vectors: the sum, the multiplier, and a block's own product
_LEAST_ROWS = 128  # each block must repay adding its product to the sum


class Product(Moments):
    """Xᵀ(XQ), with the moments too if they are still unknown."""

    def __init__(self, workload: Workload, thin: Array, with_moments: bool) -> None:
        super().__init__(workload, product=thin.shape)
        self._thin, self._with_moments = thin, with_moments
        self.state = self.state if with_moments else {"product": self.state["product"]}
        self.block_rows, self.columns = demand(workload, thin.shape[1]).rows, 2 * thin.shape[1]

    def absorb(self, block: Block) -> None:
        if self._with_moments:
            super().absorb(block)
        block.add_gram_times(self._thin, self.state["product"])


def demand(workload: Workload, width: int) -> Demand:
    d = workload.n_features
    rows = workload.rows_in(BLOCK_BYTES, least=_LEAST_ROWS)
    return Demand(rows, _COPIES * 8 * d * (width + 1), per_row=8 * width)


class Covariance:
    """The first product also finds the statistics, unless the scale is needed before it."""

    def __init__(self, data: Dataset, options: PCAOptions) -> None:
        self._data, self._options = data, options
        if options.standardize:
            moments = data.remember("pca/moments", lambda: data.reduce(Moments(data.workload)).state)
        else:
            moments = data.recall("pca/moments") or {}
        self._statistics = checked_statistics(data, moments, options) if moments else None
        factor = self._statistics.factor if self._statistics else data.preparation.factor
        self.factor = np.ones(data.workload.n_features) if factor is None else factor

    @property
    def statistics(self) -> Statistics:
        assert self._statistics is not None, "no product has been made"
        return self._statistics

    def times(self, vectors: Array) -> Array:
        """C times each row of `vectors`."""
        data, scaled = self._data, vectors * self.factor
        thin = in_lines(scaled.T, data.centering.dtype)
        state = data.reduce(Product(data.workload, thin, self._statistics is None)).state
        product = state.pop("product")
        if self._statistics is None:
            self._statistics = checked_statistics(data, state, self._options)
            data.keep("pca/moments", state)
        known = self._statistics
        images = np.outer(-known.weight * (scaled @ known.offset), known.offset)
        images += product.T
        images *= known.factor / known.divisor
        return images
