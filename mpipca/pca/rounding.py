"""When a solver must start again: about a better shift, or in float64."""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType, State
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.statistics import SMALLEST, Statistics
from mpipca.kernels.blocks import Centering
from mpipca.options import PCAOptions
from mpipca.pca.spectrum import Spectrum, require_variation

_FAR_SHIFT = 3  # standard deviations


class SolveAgain(Exception):
    def __init__(self, centering: Centering) -> None:
        self.centering = centering


def require_single_suffices(data: Dataset, suffices: bool) -> None:
    if data.centering.dtype == SINGLE and not suffices:
        raise SolveAgain(replace(data.centering, dtype=DOUBLE))


def checked_statistics(data: Dataset, moments: State, options: PCAOptions) -> Statistics:
    """The statistics of these moments, if the shift and the precision were good enough for them."""
    centering = data.centering
    found = data.once(
        Statistics.of, moments, centering, data.preparation, options.subtract_mean, options.standardize
    )
    require_single_suffices(data, precision.kept_moments(found.variances, found.offset))
    may_hide_variation = data.rounds_values and options.standardize and found.mean[found.variances == 0].any()
    require_single_suffices(data, not may_hide_variation)
    require_variation(found)
    # A sample from one part of a sorted file can put the shift far from the mean.
    # Where the variance has underflowed, every shift would look far, for ever.
    is_far = np.abs(found.offset) > np.maximum(_FAR_SHIFT * np.sqrt(found.variances), SMALLEST)
    better = np.where(is_far, data.as_shift(found.mean), centering.shift)
    if (better != centering.shift).any():
        raise SolveAgain(replace(centering, shift=better))
    return found


def estimate(
    spectrum: Spectrum, dtype: DType, sample: Array, tol: float, was_rounded: bool = False
) -> tuple[Array, bool]:
    """What the products' rounding may add to the residuals; and whether that keeps float32's promise."""
    values, vectors, statistics = spectrum.values, spectrum.vectors, spectrum.statistics
    errors = precision.rounding_errors(dtype, values, vectors, statistics.second_moments)
    if dtype == SINGLE and spectrum.from_gram:
        errors = np.maximum(errors, precision.measured_errors(sample, vectors, statistics.factor))
    if dtype == SINGLE and was_rounded:
        errors += precision.storing_errors(values, vectors, statistics.mean * statistics.factor)
    suffices = dtype == DOUBLE or precision.kept_promise(errors, values, tol)
    return errors[1], suffices
