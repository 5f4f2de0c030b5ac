"""The covariance as an operator: one pass multiplies it by some vectors, and it is never formed."""

from itertools import count

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, add_to, aligned_zeros
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.plan import Demand, Workload
from mpipca.engine.summaries import Moments
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.products import SINGLE_SUM_ROWS, cache_aligned
from mpipca.options import PCAOptions
from mpipca.pca.rounding import checked_statistics, require_single_suffices
from mpipca.preparation.statistics import Statistics
from mpipca.units import MIB

READING_COLUMNS = 16  # a product waits for its matrix as long as multiplying by this many columns takes
_COPIES = 3  # of the vectors: the sum, the multiplier, and a block's own product
_BLOCK_BYTES = 8 * MIB  # the kernel reads a block where it lies, so it need not fit any cache
_LEAST_ROWS = 256  # each block must repay adding its product to the sum
_SHORT_TOTAL = 64  # short sums, which float32 adds with a quarter of the drift of one of them
# In so many passes, one block in so many is tried in float64 too. By then the vectors mirror the data.
_TRIAL_PASSES = 2
_TRIAL_BLOCKS = 256


class Product(Moments):
    """The product XᵀX·Q (d, ℓ) with a thin matrix Q, and the moments too if they are still unknown."""

    tolerates_nan = True

    def __init__(self, data: Dataset, thin: Array, with_moments: bool, is_early: bool) -> None:
        workload = data.workload
        super().__init__(workload)
        self.block_rows = demand(workload, thin.shape[1]).rows
        self.columns = 2 * thin.shape[1]
        # With few rows to a rank, a float64 total would be most of a sparse product's traffic.
        run = min(SINGLE_SUM_ROWS, workload.block_rows or self.block_rows, data.plan.window_rows)
        most_rows = workload.n_rows if data.source.layout.own_rows else workload.slab_rows
        is_short = workload.density is not None and most_rows <= _SHORT_TOTAL * run
        product = {"product": aligned_zeros(thin.shape, thin.dtype if is_short else DOUBLE)}
        self.state = self.state | product if with_moments else product
        self._thin = thin
        self._with_moments = with_moments
        self.divided = {"product": thin.dtype}
        self._blocks = count()
        has_long_sums = workload.values_per_row > SINGLE_SUM_ROWS
        self._tries_rounding = is_early and has_long_sums and thin.dtype == SINGLE

    def absorb(self, block: Block) -> None:
        if self._with_moments:
            add_to(self.state, block.add_gram_times_and_moments(self._thin, self.state["product"]))
        else:
            block.add_gram_times(self._thin, self.state["product"])
        is_tried = self._tries_rounding and not next(self._blocks) % _TRIAL_BLOCKS
        if is_tried and precision.drifts(block, self._thin):
            self.state["product"][0] = np.nan  # which tells all ranks


def demand(workload: Workload, width: int) -> Demand:
    """What a thread needs to multiply by a block of this width."""
    d = workload.n_features
    rows = max(workload.rows_in(_BLOCK_BYTES, least=_LEAST_ROWS), workload.chunk_rows * (workload.reads > 1))
    return Demand(workload.genotype_rows or rows, _COPIES * 8 * d * (width + 1), 8 * width, is_thin=True)


class CovarianceOperator:
    """The covariance of a dataset, as something that multiplies vectors.

    The first product also finds the statistics. Under --standardize, a pass before it does.
    """

    def __init__(self, data: Dataset, options: PCAOptions) -> None:
        self._data = data
        self._options = options
        self._products = count()
        if options.standardize:
            moments = data.journal.remember("pca/moments", lambda: data.reduce(Moments(data.workload)).state)
        else:
            moments = data.journal.recall("pca/moments") or {}
        self._statistics = checked_statistics(data, moments, options) if moments else None
        factor = self._statistics.factor if self._statistics else data.preparation.factor
        self._has_factor = factor is not None
        self.factor = np.ones(data.workload.n_features) if factor is None else factor

    @property
    def statistics(self) -> Statistics:
        assert self._statistics is not None, "no product has been made"
        return self._statistics

    def times(self, vectors: Vectors) -> Vectors:
        """Collective: one pass, which gives C times each of the vectors (ℓ, d), in float64."""
        data = self._data
        scaled = vectors * self.factor if self._has_factor else vectors
        thin = cache_aligned(scaled.columns(data.centering.dtype), data.centering.dtype)
        is_early = next(self._products) < _TRIAL_PASSES
        state = data.reduce(Product(data, thin, self._statistics is None, is_early)).state
        product = vectors.with_local(state.pop("product").T).astype(DOUBLE)
        require_single_suffices(data, product.is_finite())
        if self._statistics is None:
            self._statistics = checked_statistics(data, state, self._options)
            data.journal.keep("pca/moments", state)
        statistics = self._statistics
        product.subtract_outer(statistics.weight * scaled.dot(statistics.offset), statistics.offset)
        product *= statistics.factor / statistics.divisor
        return product
