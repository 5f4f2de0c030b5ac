"""When products may be float32: the one choice beforehand, and the checks afterwards."""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType
from mpipca.engine.divided import Vectors
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.products import cache_aligned
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.steps.counts import Log
from mpipca.preparation.steps.gaps import Gaps
from mpipca.sources.base import Source

PROMISE = 1e-5  # each variance's relative error under float32 products

_LARGE_VALUES = 2**24  # a smaller job gains nothing that is worth a digit
_SAFE_SIZES = 1e-12, 1e12  # squares of such values, and their sums, neither overflow nor underflow
_LEAST_VARIANCE = 1e-28  # below this, squares have underflowed
_LEAK = 0.25  # λ₁ reaches the other variances with this many roundings; 0.05 is typical
_OWN_ROUNDINGS = 16  # that a variance gets from the columns that its component weighs
_WIDEST_FIT = PROMISE / (_LEAK * float(np.finfo(SINGLE).epsneg))
_WIDEST_TRANSFORM = 1e3  # of the variances; beyond it, the last scores would lose their digits
_STALLING = 0.3  # of --tol: no iteration removes the rounding from a residual
_MOST_DRIFT = 0.4 * PROMISE  # the short sums over rows may take the rest
_DRIFT_ROWS = 16  # of a block that are multiplied in both precisions
_GUESSING_ROWS = 128  # of a sample, whose spectrum takes no time
_TRIAL_SIZE = 512  # rows and columns of the product that is tried in both precisions


@dataclass(frozen=True)
class Precision:
    """The type of a job's products, and what is rounded to it. Totals are always float64."""

    products: DType
    rounds_values: bool = False  # prepared values are rounded to that type before their shift, and cached so
    rounds_shift: bool = False  # the values are of that type, so a shift must be too

    def as_shift(self, point: Array) -> Array:
        """The point in the values' own precision, so that a constant column can become exactly zero."""
        return point.astype(self.products).astype(DOUBLE) if self.rounds_shift else point


EXACT = Precision(DOUBLE)


def choose(
    wish: str,
    source: Source,
    preparation: Preparation,
    *,
    is_checked: bool = False,
    is_any_size: bool = False,
    sizes: Array | None = None,
    variance_ratio: float = 1,
) -> Precision:
    """The precision of a job's products. `wish` is the value of --precision.

    A job that `is_checked` estimates its rounding, and repeats itself in float64 if need be. So it may also
    round values that float32 does not hold exactly. The last two arguments can only rule float32 out: the
    `sizes` of the numbers that will be multiplied, and the ratio of the largest variance to the smallest.
    """
    is_sparse = source.layout.density is not None
    is_centred = any(step.leaves == "centred" for step in preparation.steps)
    if wish != "auto" or (is_sparse and is_centred):  # such means leave the products, where they would cancel
        return EXACT

    is_exact = np.can_cast(preparation.before(Gaps.place + 1).dtype(source.dtype), SINGLE)
    may_round = is_checked and _has_few_digits(source, preparation)
    is_large = is_any_size or source.n_rows * source.values_per_row >= _LARGE_VALUES
    is_safe = sizes is None or ((sizes == 0) | ((_SAFE_SIZES[0] < sizes) & (sizes < _SAFE_SIZES[1]))).all()
    is_narrow = variance_ratio < (_WIDEST_FIT if is_checked else _WIDEST_TRANSFORM)
    if not ((is_exact or may_round) and is_large and is_safe and is_narrow):
        return EXACT
    # Dense rows are rounded after their shift. Sparse and centred ones are rounded at once, for the cache.
    rounds_sparse = is_sparse and may_round
    return Precision(
        SINGLE,
        rounds_values=rounds_sparse or (is_checked and is_centred),
        rounds_shift=bool(is_exact or rounds_sparse),
    )


def _has_few_digits(source: Source, preparation: Preparation) -> bool:
    """Whether the values are packed integers, genotypes, or logarithms of counts."""
    # Of a few chosen genes, the cache is small and the scatter matrix no faster in float32.
    keeps_most_genes = 2 * preparation.most_features > source.features.count
    are_log_counts = Log in preparation and np.can_cast(source.dtype, SINGLE) and keeps_most_genes
    return bool(source.layout.is_packed or source.layout.genotype_rows or are_log_counts)


def sizes_of(sample: Array, shift: Array, factor: Array | None) -> Array:
    """The sizes of the numbers that products will meet, from some shifted rows (m, d)."""
    largest = np.maximum(sample.max(axis=0, initial=0), -sample.min(axis=0, initial=0))
    return np.concatenate([largest, np.abs(shift), [] if factor is None else factor])


def variance_ratio_of(sample: Array, k: int, centre: bool, standardize: bool) -> float:
    """A guess of the first variance over the k-th, from some rows.

    It saves a float32 pass that would fail.
    """
    rows = sample[:: max(1, len(sample) // _GUESSING_ROWS)]
    rows = rows - rows.mean(axis=0) if centre else rows.copy()
    if standardize:
        rows /= np.maximum(np.linalg.norm(rows, axis=0), np.finfo(DOUBLE).tiny)
    values = np.linalg.eigvalsh(rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows)[::-1]
    return float(values[0] / abs(values[min(k, len(rows) // 2) - 1])) if values[0] > 0 else 1


def squares_fit_single(variances: Array, offsets: Array) -> bool:
    """Whether the squares of columns with these variances and offsets neither overflowed nor underflowed."""
    sizes = np.where(variances > 0, variances, offsets**2)
    return bool(np.isfinite(variances).all() and sizes.any() and sizes[sizes > 0].min() >= _LEAST_VARIANCE)


def can_iterate(values: Array, rounding: float, tol: float) -> bool:
    """Whether float32 can find these variances, with this much relative rounding in their residuals."""
    return bool(values[0] < _WIDEST_FIT * values[-1] and rounding < _STALLING * tol)


def rounding_errors(dtype: DType, values: Array, vectors: Vectors, second_moments: Array) -> Array:
    """What the products' rounding may have added to each variance, and to each residual: an array (2, k)."""
    weighed = vectors.weighed_squares(second_moments)
    own = np.array([_OWN_ROUNDINGS * weighed, 2 * np.sqrt(weighed) * np.sqrt(second_moments.sum())])
    return float(np.finfo(dtype).epsneg) * (own + _LEAK * values[0])


def storing_errors(values: Array, vectors: Vectors, means: Array) -> Array:
    """As `rounding_errors`, from rounding values with these means (d) to float32 before their shift."""
    along = np.sqrt(vectors.weighed_squares(means**2))
    sizes = np.array([2 * along, np.full_like(along, np.linalg.norm(means))])
    return float(np.finfo(SINGLE).epsneg) * np.sqrt(np.abs(values)) * sizes


def drifts(block: Block, thin: Array) -> bool:
    """Whether float32 biases the first rows' scores. A long sum does that if its terms repeat."""
    values = block.values[:_DRIFT_ROWS]
    numbers = block.rows[:_DRIFT_ROWS]
    single = make_block(values, numbers, block.centering).times(thin)
    exact = make_block(values, numbers, replace(block.centering, dtype=DOUBLE)).times(
        cache_aligned(thin, DOUBLE)
    )
    biases = ((single - exact) * exact).sum(axis=0)
    squares = (exact**2).sum(axis=0)
    return bool((np.abs(biases) > _MOST_DRIFT * np.maximum(squares, squares.max() / _WIDEST_FIT)).any())


def trial_step(n_features: int) -> int:
    """How far apart the columns are that `measured_errors` tries."""
    return -(-n_features // _TRIAL_SIZE)


def measured_errors(sample: Array, vectors: Vectors, factor: Array) -> Array:
    """As `rounding_errors` for cross-products, from one block that is multiplied in both precisions.

    Data with few distinct values rounds with a bias, which no formula shows and no sum averages away.
    """
    step = trial_step(len(factor))
    rows = np.resize(sample, (max(len(sample), _TRIAL_SIZE), sample.shape[1]))
    single = rows.astype(SINGLE)
    error = (single.T @ single - rows.T @ rows) / len(rows)
    tried = vectors.every(step)
    factor = factor[::step]
    images = (tried * factor) @ error * factor
    of_values = step**2 * np.abs(np.vecdot(images, tried))
    of_residuals = step**1.5 * np.linalg.norm(images, axis=1)
    return 1.5 * np.array([of_values, of_residuals])  # one block is a small sample


def meets_single_bound(errors: Array, values: Array, tol: float) -> bool:
    """Whether errors (2, k) keep the variances within `PROMISE`, and the residuals within half of --tol."""
    return bool((errors[0] <= PROMISE * values).all() and (errors[1] <= tol / 2 * values).all())
