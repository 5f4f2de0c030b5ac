"""Every rule on when products may be float32. Sums are float64 whatever these say."""

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType

PROMISE = 1e-5  # each variance's relative error under float32 products

_LARGE_VALUES = 2**24  # a smaller job gains nothing that is worth a digit
_SAFE_SIZES = 1e-12, 1e12  # squares of such values, and their sums, neither overflow nor underflow
_LEAST_VARIANCE = 1e-28  # below this, squares have underflowed
_LEAK = 0.25  # λ₁ reaches the other variances with this many roundings; 0.05 is typical
_OWN_ROUNDINGS = 16  # that a variance gets from the columns that its component weighs
_WIDEST_FIT = PROMISE / (_LEAK * float(np.finfo(SINGLE).epsneg))
_WIDEST_TRANSFORM = 1e3  # of the variances; beyond it, the last scores would lose their digits
_STALLING = 0.3  # of --tol: no iteration removes the rounding from a residual
_GUESSING_ROWS = 128
_TRIAL_SIZE = 512  # rows and columns of the product that is tried in both precisions


def allowed(stored: DType, values: float, precision: str) -> DType:
    """float32 only in large jobs, and only if it holds the stored values exactly."""
    is_single = precision == "auto" and values >= _LARGE_VALUES and np.can_cast(stored, SINGLE)
    return SINGLE if is_single else DOUBLE


def for_sizes(dtype: DType, sizes: Array) -> DType:
    is_safe = (sizes == 0) | ((_SAFE_SIZES[0] < sizes) & (sizes < _SAFE_SIZES[1]))
    return dtype if is_safe.all() else DOUBLE


def for_sample(dtype: DType, rows: Array, k: int, tol: float, centre: bool, standardize: bool) -> DType:
    """A guess that saves a pass in float32 which would have to be repeated."""
    if dtype == DOUBLE or tol < PROMISE:
        return DOUBLE
    rows = rows[:: max(1, len(rows) // _GUESSING_ROWS)]
    rows = rows - rows.mean(axis=0) if centre else rows.copy()
    if standardize:
        rows /= np.maximum(np.linalg.norm(rows, axis=0), np.finfo(DOUBLE).tiny)
    values = np.linalg.eigvalsh(rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows)[::-1]
    return DOUBLE if values[0] > _WIDEST_FIT * values[min(k, len(rows) // 2) - 1] else dtype


def for_scores(dtype: DType, variances: Array) -> DType:
    is_narrow = variances[0] < _WIDEST_TRANSFORM * variances[-1]
    return for_sizes(dtype, np.sqrt(variances[:1])) if is_narrow else DOUBLE


def for_reconstruction(dtype: DType, scores: DType, precision: str) -> DType:
    return SINGLE if scores == SINGLE and precision == "auto" else dtype


def kept_moments(variances: Array, offsets: Array) -> bool:
    """Whether float32 held the columns' squares."""
    sizes = np.where(variances > 0, variances, offsets**2)
    return bool(np.isfinite(variances).all() and sizes.any() and sizes[sizes > 0].min() >= _LEAST_VARIANCE)


def can_iterate(values: Array, rounding: float, tol: float) -> bool:
    """Whether float32 can find these variances, with this much relative rounding in their residuals."""
    return bool(values[0] < _WIDEST_FIT * values[-1] and rounding < _STALLING * tol)


def rounding_errors(dtype: DType, values: Array, vectors: Array, second_moments: Array) -> Array:
    """What the products' rounding may have added to each variance, and to each residual."""
    weighed = np.einsum("ij,ij,j->i", vectors, vectors, second_moments)
    own = np.array([_OWN_ROUNDINGS * weighed, 2 * np.sqrt(weighed) * np.sqrt(second_moments.sum())])
    return float(np.finfo(dtype).epsneg) * (own + _LEAK * values[0])


def storing_errors(values: Array, vectors: Array, means: Array) -> Array:
    """As `rounding_errors`, for values that were rounded to float32 before their shift."""
    along = np.sqrt(np.einsum("ij,ij,j->i", vectors, vectors, means**2))
    sizes = np.array([2 * along, np.full_like(along, np.linalg.norm(means))])
    return float(np.finfo(SINGLE).epsneg) * np.sqrt(np.abs(values)) * sizes


def trial_step(n_features: int) -> int:
    """The columns of the sample that `measured_errors` needs are this far apart."""
    return -(-n_features // _TRIAL_SIZE)


def measured_errors(sample: Array, vectors: Array, factor: Array) -> Array:
    """As `rounding_errors` for cross-products, from one block that is multiplied in both precisions.

    Data with few distinct values rounds with a bias, which no formula shows and no sum averages away.
    """
    step = trial_step(len(factor))
    rows = np.resize(sample, (max(len(sample), _TRIAL_SIZE), sample.shape[1]))
    single = rows.astype(SINGLE)
    error = (single.T @ single - rows.T @ rows) / len(rows)
    vectors, factor = vectors[:, ::step], factor[::step]
    images = (vectors * factor) @ error * factor
    of_values = step**2 * np.abs(np.vecdot(images, vectors))
    of_residuals = step**1.5 * np.linalg.norm(images, axis=1)
    return 1.5 * np.array([of_values, of_residuals])  # one block is a small sample


def kept_promise(errors: Array, values: Array, tol: float) -> bool:
    return bool((errors[0] <= PROMISE * values).all() and (errors[1] <= tol / 2 * values).all())
