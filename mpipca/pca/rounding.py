"""How much rounding a result holds, and when it must be computed again in a better frame."""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.space import SMALLEST, Space
from mpipca.kernels.blocks import Frame
from mpipca.options import PCAOptions
from mpipca.pca.spectrum import Spectrum, require_variation

_PROMISE = 1e-5  # each variance's relative error under float32 products
_LEAK = 0.25  # λ₁ reaches the other variances with this many roundings; 0.05 is typical
_WIDEST_IN_SINGLE = _PROMISE / (_LEAK * float(np.finfo(SINGLE).epsneg))
_FAR_SHIFT = 3  # standard deviations
_PROBE_SHAPE = 512, 512


class Reframe(Exception):
    """Raised on every rank: solve again in this frame."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


def checked_space(data: Dataset, moments: State, options: PCAOptions) -> Space:
    """Collective: the space of rank 0's moments, if the frame was good enough for them."""
    frame = data.frame
    space = data.on_root(
        Space.of, moments, frame, data.preparation, options.subtract_mean, options.standardize
    )
    if frame.dtype == SINGLE:
        varied = np.where(space.variances > 0, space.variances, space.offset**2)  # squares may underflow
        varied = varied[varied > 0]
        if not np.isfinite(space.variances).all() or not varied.size or varied.min() < 1e-28:
            raise Reframe(replace(frame, dtype=DOUBLE))
    require_variation(space)
    # A sample from one part of a sorted file can put the shift far from the mean.
    # Where the variance has underflowed, every shift would look far, for ever.
    is_far = np.abs(space.offset) > np.maximum(_FAR_SHIFT * np.sqrt(space.variances), SMALLEST)
    better = np.where(is_far, space.mean, frame.shift).astype(frame.dtype).astype(DOUBLE)
    if (better != frame.shift).any():
        raise Reframe(replace(frame, shift=better))
    return space


def require_narrow(data: Dataset, values: Array) -> None:
    """Leave float32 as soon as the wanted variances are seen to span too much for it."""
    if data.frame.dtype == SINGLE and not values[0] < _WIDEST_IN_SINGLE * values[-1]:
        raise Reframe(replace(data.frame, dtype=DOUBLE))


def single_looks_enough(sample: Array, options: PCAOptions) -> bool:
    """A guess from the survey's sample, which saves a pass in float32 that would have to be repeated."""
    if options.tol < _PROMISE or options.variance == 1:
        return False
    rows = sample[:: max(1, len(sample) // 128)]
    rows = rows - rows.mean(axis=0) * options.subtract_mean
    if options.standardize:
        rows /= np.maximum(np.sqrt(np.square(rows).sum(axis=0)), 1e-300)
    values = np.linalg.eigvalsh(rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows)[::-1]
    seen = min(options.n_components or 1, len(rows) // 2)
    return not values[0] > _WIDEST_IN_SINGLE * values[seen - 1]


def allow_for_rounding(spectrum: Spectrum, sample: Array, dtype: DType, tol: float) -> Spectrum | None:
    """Add the products' rounding to the residuals. None if float32 was not enough."""
    unit, moments, values = float(np.finfo(dtype).epsneg), spectrum.space.second_moments, spectrum.values
    met = spectrum.vectors**2 @ moments  # the size of the columns that each component weighs
    value_errors = unit * (16 * met + _LEAK * values[0])
    residual_errors = unit * (2 * np.sqrt(met) * np.sqrt(moments.sum()) + _LEAK * values[0])
    if dtype == SINGLE:
        if spectrum.from_gram:
            measured = _measured_errors(spectrum, sample)
            value_errors, residual_errors = np.maximum((value_errors, residual_errors), 1.5 * measured)
        if (value_errors > _PROMISE * values).any() or (residual_errors > tol / 2 * values).any():
            return None
    return replace(spectrum, residuals=np.hypot(spectrum.residuals, residual_errors))


def _measured_errors(spectrum: Spectrum, sample: Array) -> Array:
    """Multiply one block in both precisions. Data with few distinct values rounds with a bias, which
    no formula shows and no number of blocks averages away."""
    step = -(-sample.shape[1] // _PROBE_SHAPE[1])
    rows = np.resize(sample[:, ::step], (max(len(sample), _PROBE_SHAPE[0]), sample[:, ::step].shape[1]))
    single, factor = rows.astype(SINGLE), spectrum.space.factor[::step]
    error = (single.T @ single - rows.T @ rows) / len(rows)
    vectors = spectrum.vectors[:, ::step]
    images = (vectors * factor) @ error * factor
    return np.array(
        [step**2 * np.abs(np.vecdot(images, vectors)), step**1.5 * np.linalg.norm(images, axis=1)]
    )
