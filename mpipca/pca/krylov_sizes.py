"""How many vectors block Krylov multiplies at once, and how many it keeps."""

from mpipca.engine.plan import Workload
from mpipca.options import PCAOptions
from mpipca.pca import probes

_FIRST_GUESS = 24  # components, for --variance
_LEAST_SPARE = 2  # columns beyond the wanted ones and the probes
_LANES = 16  # kernels multiply this many columns as fast as fewer
_KEPT_BLOCKS = 3, 8  # the least that a restart needs, and the most that still saves passes
_KEPT_BYTES = 16  # for each feature of a vector and its image
_MOST_KEPT = 4096  # the dense algebra grows as the cube of this


def block_width(options: PCAOptions, k: int) -> int:
    """The probes' columns included."""
    if options.extra_components >= 0:
        return k + max(options.extra_components, probes.COUNT)
    return -(-(k + max(probes.COUNT + _LEAST_SPARE, k // 4)) // _LANES) * _LANES


def first_width(workload: Workload, options: PCAOptions) -> int:
    return min(workload.n_features + probes.COUNT, block_width(options, options.n_components or _FIRST_GUESS))


def widest(workload: Workload, options: PCAOptions) -> int:
    return first_width(workload, options) if options.n_components else capacity(workload, options) // 2


def capacity(workload: Workload, options: PCAOptions) -> int:
    """The most vectors kept before a restart: in their share of the memory, or half for --variance."""
    d, width = workload.n_features, first_width(workload, options)
    least, most = (blocks * width for blocks in _KEPT_BLOCKS)
    fitting = workload.ledger.share("basis") // (_KEPT_BYTES * d)
    wanted = min(fitting, max(most, 64)) if options.n_components else min(fitting // 2, _MOST_KEPT)
    return min(d, max(least, wanted))
