"""Block Krylov on the covariance, which is never formed (Golub and Underwood, 1977).

A step is one pass, which multiplies a block of ℓ vectors and sends d x ℓ numbers each way. The vectors so far
are divided among the ranks, in a `Frame`. Rank 0 holds a `KrylovSearch` of their coordinates, which says what
to multiply next.
"""

from collections.abc import Callable
from dataclasses import replace

from mpipca.arrays import DOUBLE, SINGLE, State
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import divided, free_buffers
from mpipca.engine.plan import COLUMN_BYTES, Plan, Workload
from mpipca.options import PCAOptions
from mpipca.pca.iterative import operator
from mpipca.pca.iterative.krylov.frame import Frame, GrowingFrame
from mpipca.pca.iterative.krylov.search import STORED_VECTORS, KrylovSearch
from mpipca.pca.iterative.krylov.sizes import (
    DEFAULT_PASSES,
    SMALL_BYTES,
    KrylovSizes,
    expected_passes,
    iterating_seconds,
)
from mpipca.pca.iterative.krylov.start import can_guide, sample_bytes, sample_directions, sample_size
from mpipca.pca.iterative.subspace import orthonormalized
from mpipca.pca.modes import regular
from mpipca.pca.rounding import require_single_suffices
from mpipca.pca.spectrum import Spectrum

# Names in a checkpoint.
_SEARCH = "pca/krylov"
_FRAME = "pca/krylov/frame"
_WELL_SAMPLED = 192  # rows for each feature, with which a guided search takes two passes and not three
_VARIANCE_PASSES = 3  # times as many, while the block grows to reach a share of the variance
_VARIANCE_WIDTH = 256  # at most, of the block that is expected then
_WORKING_BLOCKS = 6  # temporaries of a rank's part of a block, in float64
_RESULT_COPIES = 3  # of its part of the components: themselves, their residuals, and a temporary

Watcher = Callable[[int, float], None]


def solve(data: Dataset, options: PCAOptions, watcher: Watcher | None = None) -> Spectrum:
    """Collective: the wanted eigenpairs, to --tol.

    `watcher` hears the passes made and those still expected, and may raise to end the attempt.
    """
    found = _search(data, options, watcher)  # whose frame is then freed, unless a checkpoint needs it
    if found.vectors.local.dtype == DOUBLE:
        return found
    return replace(found, vectors=orthonormalized(data, found.vectors.astype(DOUBLE)))


def _search(data: Dataset, options: PCAOptions, watcher: Watcher | None) -> Spectrum:
    """Collective: run the search to its end. The spectrum's vectors have the products' type."""
    covariance = operator.CovarianceOperator(data, options)
    sizes = _sizes(data.workload, options)
    was_in_frame = data.journal.recall_divided(_FRAME) is not None
    frame = Frame(data)
    if sizes.needs_frame or was_in_frame:
        frame = GrowingFrame(data, 2 * sizes.frame_size, data.journal.recall_divided(_FRAME))

    def start(saved: State | None) -> KrylovSearch:
        if saved is None:
            sample = sample_directions(data, options, sizes.width, covariance.factor, frame)
            free_buffers(data)
            return supplied(
                data.once(KrylovSearch.begun, data.workload, sizes, options, data.options.seed, sample)
            )
        for name in () if was_in_frame else sorted(STORED_VECTORS & set(saved)):
            saved[name] = frame.coordinates(divided(data, saved[name]))
        return supplied(data.once(KrylovSearch, sizes, options, saved))

    def step(search: KrylovSearch) -> KrylovSearch:
        if watcher is not None:
            watcher(search.passes, search.passes_to_go)
        images = frame.coordinates(covariance.times(frame.vectors(search.block)))
        search = data.once(search.advanced, images, covariance.statistics)
        if search.passes > 1:
            require_single_suffices(data, precision.can_iterate(search.values, search.rounding, options.tol))
        return supplied(search)

    def supplied(search: KrylovSearch) -> KrylovSearch:
        """The search, once the frame has shrunk and drawn the random vectors that it asked for."""
        if search.frame_to_keep is not None:
            frame.keep(search.frame_to_keep)
        if search.random_vectors_needed:
            search = data.once(search.filled, frame.random(search.random_vectors_needed, search.passes))
        frame.record(_FRAME)
        return search

    search = data.journal.iterate(_SEARCH, start, step)
    assert search.found is not None
    values = search.found.values
    vectors = frame.vectors(search.found.vectors)
    residuals = frame.vectors(search.found.residuals / values[0]).scaled_to(DOUBLE, values[0])
    return Spectrum(
        "krylov", covariance.statistics, values, vectors, residuals, search.passes, doubt=search.doubt
    )


def cost(workload: Workload, options: PCAOptions) -> Plan:
    """The plan of a search on a falling spectrum. A flat one takes more passes."""
    d = workload.n_features
    sizes = _sizes(workload, options)
    k = options.n_components or sizes.width
    usual_width = widest = sizes.width
    passes = expected_passes(k, usual_width)
    seconds = 0.0
    if can_guide(workload):
        sampled = sample_size(workload, usual_width)
        passes = 2 if sampled >= _WELL_SAMPLED * d else 3
        seconds = regular.scatter_seconds(replace(workload, dtype=SINGLE)) * sampled / workload.n_rows
        seconds += regular.eigen_seconds(workload)
    if options.n_components is None:  # the block grows until it reaches --variance
        passes *= _VARIANCE_PASSES
        usual_width = max(usual_width, min(d // 8, _VARIANCE_WIDTH))
        k = widest = sizes.capacity // 2
    passes = min(passes + options.standardize, options.max_passes or DEFAULT_PASSES)
    n_kept = min(sizes.capacity, passes * usual_width)
    reviewing = 2 * regular.eigen_seconds_of(n_kept, workload)
    seconds += iterating_seconds(workload, usual_width, passes) + reviewing

    during_passes, at_the_end = _held_bytes(workload, sizes, k, widest)
    plan = workload.plan(
        "krylov",
        operator.demand(workload, widest),
        passes=passes,
        seconds=seconds,
        message=workload.dtype.itemsize * d * sizes.width,
        reserved=during_passes,
    )
    outside_passes = max(at_the_end, sample_bytes(workload, sizes.width))
    peak = outside_passes + workload.ledger.taken + COLUMN_BYTES * d
    return replace(plan, iterates=True).with_peak_memory(peak)


def _held_bytes(workload: Workload, sizes: KrylovSizes, k: int, widest: int) -> tuple[int, int]:
    """The bytes that the search holds during a pass, and those while it forms the components."""
    if not sizes.needs_frame:
        held = 8 * sizes.n_features * (2 * sizes.capacity + _WORKING_BLOCKS * max(k, widest))
        return held, held
    own = workload.per_rank(sizes.n_features)
    held = workload.dtype.itemsize * sizes.frame_size * own + SMALL_BYTES * sizes.capacity**2
    return held + _WORKING_BLOCKS * 8 * widest * own, held + _RESULT_COPIES * 8 * k * own


def _sizes(workload: Workload, options: PCAOptions) -> KrylovSizes:
    return KrylovSizes.of(workload, options, can_guide(workload))
