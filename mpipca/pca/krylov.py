"""Block Krylov (Davidson) on the covariance: one read of the data and one d x ℓ Allreduce a step."""

from collections.abc import Callable

from mpipca.arrays import State
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.options import PCAOptions
from mpipca.pca import krylov_start, operator, regular
from mpipca.pca.krylov_search import Search
from mpipca.pca.krylov_sizes import capacity, first_width, widest
from mpipca.pca.rounding import require_single_suffices
from mpipca.pca.spectrum import Spectrum

DEFAULT_PASSES = 100
_PLAIN_PASSES = 6  # that a falling spectrum usually takes
_WELL_SAMPLED = 192  # rows for each feature, with which a guided search takes two passes and not three
_VARIANCE_PASSES = 3  # times as many, while the block grows to reach a share of the variance
_READING_COLUMNS = 8  # shifting a row costs as much as multiplying it by this many columns
_ALGEBRA_SECONDS = 3e-9  # times dℓ², for each pass
_WORKING_BLOCKS = 7  # temporaries of a block's size


def solve(data: Dataset, options: PCAOptions, review: Callable[[int, float], None] | None = None) -> Spectrum:
    """`review` hears the passes made and those still expected, and may raise to end the attempt."""
    covariance = operator.Covariance(data, options)
    limit = pass_limit(options)

    def start(saved: State | None) -> Search:
        known = saved or krylov_start.sample(data, options)
        return data.once(Search, data.workload, options, data.options.seed, limit, known, covariance.factor)

    def step(search: Search) -> Search:
        if review is not None:
            review(search.passes, search.passes_to_go)
        images = covariance.times(search.block)
        search = data.once(search.extended, images, covariance.statistics)
        if search.passes > 1:
            require_single_suffices(data, precision.can_iterate(search.values, search.rounding, options.tol))
        return search

    result = data.journal.iterate("pca/krylov", start, step).result
    assert result is not None
    return result


def pass_limit(options: PCAOptions) -> int:
    """How many passes may multiply, after any for the scale."""
    return (options.max_passes or DEFAULT_PASSES) - options.standardize


def cost(workload: Workload, options: PCAOptions) -> Plan:
    d, width = workload.n_features, first_width(workload, options)
    passes, seconds = _PLAIN_PASSES, 0.0
    if krylov_start.can_guide(workload):
        sampled = krylov_start.sample_size(workload, width)
        passes = 2 if sampled >= _WELL_SAMPLED * d else 3
        seconds = regular.scatter_seconds(workload) * sampled / workload.n_rows
        seconds += regular.eigen_seconds(workload)
    likely_width = width
    if options.n_components is None:
        passes, likely_width = passes * _VARIANCE_PASSES, max(width, min(d // 8, 256))
    passes = min(passes + options.standardize, options.max_passes or DEFAULT_PASSES)
    seconds += passes * workload.product_seconds(2 * likely_width + _READING_COLUMNS)
    seconds += passes * d * likely_width**2 * _ALGEBRA_SECONDS
    vectors = 2 * capacity(workload, options) + _WORKING_BLOCKS * widest(workload, options)
    return workload.plan(
        "krylov",
        operator.demand(workload, widest(workload, options)),
        passes=passes,
        seconds=seconds,
        message=8 * d * width,
        reserved=8 * d * vectors + krylov_start.sample_bytes(workload, width),
    )
