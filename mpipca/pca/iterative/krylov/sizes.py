"""How many vectors block Krylov multiplies at once, and how many it keeps."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mpipca.engine.plan import CACHED_BYTES_PER_SECOND, FLOPS, SLOW_BYTES_PER_SECOND, Workload
from mpipca.options import PCAOptions
from mpipca.pca.iterative import operator, probes

DEFAULT_PASSES = 100
_FIRST_GUESS = 24  # components, for --variance
_LEAST_SPARE = 2  # columns beyond the wanted ones and the probes
_LANES = 16  # kernels multiply this many columns as fast as fewer
_LEAST_WIDTH = 2 * _LANES  # a narrower block loses more to the probes' columns than it saves
_LEAST_BLOCKS = 3  # wide ones, that a restart needs
_MOST_BLOCKS = 10  # wide ones; keeping more saves no pass
_ALWAYS_KEPT = 64  # vectors, whose algebra takes no time
_FRAME_EXCESS = 1.5  # after a restart, half of the vectors may have images that lie outside the rest
_NARROW_BLOCKS = 20  # kept besides the components, so that probes are seldom lost to a restart
_MOST_KEPT = 4096  # the dense algebra grows as the cube of this
SMALL_BYTES = 64  # for each pair of kept vectors, on rank 0: their coordinates, and LAPACK's work space
_SHORT = 1024  # features, up to which rank 0 can afford the vectors themselves

# A falling spectrum takes so many passes, and so many columns more for each component.
_LEAST_PASSES = 5
_COLUMNS_PER_COMPONENT = 3.5
_SPARE_PASSES = 3  # times those expected, that a narrow block must be allowed
_READING_COLUMNS = 8  # shifting a row costs as much as multiplying it by this many columns
_LONG_ROW_RATE = 0.6  # of BLAS's, for a dense product whose block does not stay in a core's cache
_FRAME_FLOPS = 6  # for each feature and each pair of kept vectors, at BLAS's best rate
_SWEPT_BYTES = 24  # for each number of a block, on every rank: its total is cleared, filled and packed


@dataclass(frozen=True)
class KrylovSizes:
    """The sizes of a search, which follow from the workload and the options."""

    n_features: int
    width: int  # of the first block, with the probes' columns
    capacity: int  # the most vectors kept before a restart
    pass_limit: int
    is_narrow: bool  # a block has fewer columns than there are components to find
    rounding: float  # of the products and the frame

    @classmethod
    def of(cls, workload: Workload, options: PCAOptions, is_guided: bool) -> "KrylovSizes":
        """The sizes for a job. A guided search finds all components in its first block, so that is wide."""
        d = workload.n_features
        wide = min(block_width(options, options.n_components or _FIRST_GUESS), d + probes.COUNT)
        width = wide if is_guided else _cheapest_width(workload, options, wide)
        return cls(
            n_features=d,
            width=width,
            capacity=_capacity(workload, options, wide, width),
            pass_limit=pass_limit(options),
            is_narrow=width < wide,
            rounding=float(np.finfo(workload.dtype).eps),
        )

    @property
    def holds_all(self) -> bool:
        """Whether the subspace can grow to all features, and so never restarts."""
        return self.capacity == self.n_features

    @property
    def frame_size(self) -> int:
        """The most vectors that a frame is expected to hold."""
        return int(_FRAME_EXCESS * self.capacity) + 2 * self.width

    @property
    def needs_frame(self) -> bool:
        """Whether coordinates in a frame are much shorter than the vectors."""
        return self.n_features > max(_SHORT, 2 * self.capacity)


def block_width(options: PCAOptions, k: int) -> int:
    """The columns of a block that holds k components, some spare vectors and the probes."""
    if options.extra_components >= 0:
        return k + max(options.extra_components, probes.COUNT)
    return -(-(k + max(probes.COUNT + _LEAST_SPARE, k // 4)) // _LANES) * _LANES


def pass_limit(options: PCAOptions) -> int:
    """How many passes may multiply, after any for the scale."""
    return (options.max_passes or DEFAULT_PASSES) - options.standardize


def expected_passes(k: int, width: int) -> int:
    """The passes in which blocks of this width find k components of a falling spectrum."""
    return _LEAST_PASSES + round(_COLUMNS_PER_COMPONENT * k / width)


def iterating_seconds(workload: Workload, width: int, passes: int) -> float:
    """The time of so many passes' products, and of the work on their vectors."""
    frame_flops = _FRAME_FLOPS * workload.per_rank(workload.n_features) * (passes * width) ** 2
    algebra = frame_flops / FLOPS[workload.dtype] / workload.threads
    algebra += passes * _SWEPT_BYTES * workload.n_features * width / CACHED_BYTES_PER_SECOND
    is_cached = workload.n_features <= _SHORT or workload.density is not None
    rate = 1 if is_cached else _LONG_ROW_RATE
    return passes * workload.thin_product_seconds(2 * width + _READING_COLUMNS) / rate + algebra


def _cheapest_width(workload: Workload, options: PCAOptions, wide: int) -> int:
    """The width that should take the least time.

    Narrow blocks need fewer products, and wide ones fewer reads.
    """
    k = options.n_components
    if k is None or options.extra_components >= 0:
        return wide
    alone = replace(workload, ranks=1, threads=1)  # so that the result does not depend on those
    reading = alone.read_seconds
    if workload.is_read_slowly:
        reading += alone.slab_bytes / SLOW_BYTES_PER_SECOND

    def seconds(width: int) -> float:
        passes = expected_passes(k, width)
        return iterating_seconds(alone, width, passes) + passes * reading

    def is_in_time(width: int) -> bool:
        return width == wide or _SPARE_PASSES * expected_passes(k, width) <= pass_limit(options)

    widths = list(filter(is_in_time, chain(range(_LANES, wide, _LANES), [wide])))
    room = workload.ledger.allowance("block")
    fitting = [width for width in widths if operator.demand(workload, width).held <= room] or widths[:1]
    return min([width for width in fitting if width >= _LEAST_WIDTH] or fitting[-1:], key=seconds)


def _capacity(workload: Workload, options: PCAOptions, wide: int, width: int) -> int:
    """How many vectors to keep: those that fit in their allowance of memory, or half for --variance."""
    d = workload.n_features
    room = workload.ledger.allowance("basis")
    fit_in_frame = int(room / (_FRAME_EXCESS * workload.dtype.itemsize * workload.per_rank(d)))
    fit_on_root = max(room // (16 * d), int((room / SMALL_BYTES) ** 0.5))  # whole, or as coordinates
    fitting = min(fit_in_frame, fit_on_root)

    most_useful = _MOST_BLOCKS * wide
    if width < wide:
        most_useful = max(most_useful // 2, wide + _NARROW_BLOCKS * width)
    if options.n_components:
        wanted = min(fitting, max(most_useful, _ALWAYS_KEPT))
    else:
        wanted = min(fitting // 2, _MOST_KEPT)
    return min(d, max(_LEAST_BLOCKS * wide, wanted))
