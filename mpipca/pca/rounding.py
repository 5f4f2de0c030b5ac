"""The checks that make a solver start again, about a better shift or in float64."""

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.precision import EXACT, Precision
from mpipca.options import PCAOptions
from mpipca.pca.spectrum import Spectrum, require_variation
from mpipca.preparation.statistics import SMALLEST, Statistics

_FAR_SHIFT = 3  # standard deviations


class SolveAgain(Exception):
    """Raised on all ranks when the shift or the precision was not good enough. It holds better ones."""

    def __init__(self, shift: Array, precision: Precision) -> None:
        self.shift = shift
        self.precision = precision


def require_single_suffices(data: Dataset, suffices: bool) -> None:
    """Raise `SolveAgain` for float64, if the products are float32 and a check of them has failed."""
    if data.precision != EXACT and not suffices:
        raise SolveAgain(data.centering.shift, EXACT)


def checked_statistics(data: Dataset, moments: State, options: PCAOptions) -> Statistics:
    """Collective: the statistics of these moments.

    Raises `SolveAgain` if the shift is far from their mean, or if float32 could not hold their squares.
    """
    shift = data.centering.shift
    statistics = data.once(data.preparation.statistics, moments, shift, options.subtract_mean)
    require_single_suffices(data, precision.squares_fit_single(statistics.variances, statistics.offset))
    is_rounded = data.precision.rounds_values
    may_hide_variation = (
        is_rounded and options.standardize and statistics.mean[statistics.variances == 0].any()
    )
    require_single_suffices(data, not may_hide_variation)
    require_variation(statistics)
    # A sample from one part of a sorted file can put the shift far from the mean.
    # Where the variance has underflowed, every shift would look far, for ever.
    is_far = np.abs(statistics.offset) > np.maximum(_FAR_SHIFT * np.sqrt(statistics.variances), SMALLEST)
    better = np.where(is_far, data.precision.as_shift(statistics.mean), shift)
    if (better != shift).any():
        raise SolveAgain(better, data.precision)
    return statistics


def estimated_errors(spectrum: Spectrum, used: Precision, sample: Array) -> Array:
    """What rounding may have added to each variance, and to each residual's length: an array (2, k).

    `sample` holds some shifted rows, with the columns that `precision.trial_step` names.
    """
    values, vectors = spectrum.values, spectrum.vectors
    statistics = spectrum.statistics
    errors = precision.rounding_errors(used.products, values, vectors, statistics.second_moments)
    if used != EXACT and spectrum.from_gram:
        errors = np.maximum(errors, precision.measured_errors(sample, vectors, statistics.factor))
    if used.rounds_values:
        errors += precision.storing_errors(values, vectors, statistics.mean * statistics.factor)
    return errors
