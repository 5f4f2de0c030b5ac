"""Where block Krylov starts: the principal components of a sample of rows."""

import numpy as np

from mpipca import rng
from mpipca.arrays import SINGLE, Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import divided_rows
from mpipca.engine.plan import Workload
from mpipca.engine.precision import EXACT, Precision, squares_fit_single
from mpipca.engine.summaries import Scatter
from mpipca.kernels import products
from mpipca.options import PCAOptions
from mpipca.pca.iterative.krylov.frame import Frame
from mpipca.units import MIB

_GUIDED_FEATURES = 1024  # at most, since the guide's solve grows as their cube
_LEAST_DATA_ROWS = 64  # for each feature, or a sample says too little
_MOST_GUIDE_ROWS = 256  # for each feature, in the sample
_GUIDE_MATRICES = 6  # of d² numbers, while the sample's covariance is solved
_WIDEST_ROUGH_GUIDE = 1e4  # of its variances: float32 then errs by less than the sampling does
_GUIDE_BLOCK_ROWS = 2048  # more gain BLAS nothing, and would set the peak of memory
_RUNS = 256  # of neighbouring rows in a large sample
_SAMPLE_BYTES = 32 * MIB  # at most, of a sample that is no guide
_SAMPLE_ROWS = 1024
_GENOTYPE_SAMPLE_ROWS = 384  # their passes cost so little that more rows save no time
_SAMPLE_COPIES = 3  # as read, as sent and as received
# Of a subspace iteration that gives as good a start as an exact solve.
_SAMPLE_STEPS = 4
_OVERSAMPLING = 3
_PART = 8  # a sample takes at most this part of the rows


def can_guide(workload: Workload) -> bool:
    """Whether the covariance of a large sample costs less than the passes that it saves."""
    d = workload.n_features
    has_room = _GUIDE_MATRICES * 8 * d * d < workload.ledger.allowance("guide")
    return d <= _GUIDED_FEATURES and workload.n_rows >= _LEAST_DATA_ROWS * d and has_room


def sample_size(workload: Workload, width: int) -> int:
    """The rows of the sample, for a first block of this width."""
    if can_guide(workload):
        return min(workload.n_rows // _PART, _MOST_GUIDE_ROWS * workload.n_features)  # about one thin pass
    room = min(_SAMPLE_BYTES, workload.ledger.allowance("sample"))
    fitting = room // (workload.dtype.itemsize * workload.n_features)
    most = _GENOTYPE_SAMPLE_ROWS if workload.genotype_rows else _SAMPLE_ROWS
    return min(workload.n_rows, max(width, min(fitting, most)))


def sample_bytes(workload: Workload, width: int) -> int:
    """The bytes that the sample takes if one rank happens to read all of it."""
    if can_guide(workload):
        return _GUIDE_MATRICES * 8 * workload.n_features**2
    return _SAMPLE_COPIES * workload.dtype.itemsize * sample_size(workload, width) * workload.n_features


def sample_directions(data: Dataset, options: PCAOptions, width: int, factor: Array, frame: Frame) -> State:
    """Collective: the "directions" of a sample's largest variances, as rows of coordinates.

    If the sample can serve as a guide, they are all d of them, with their "variances". `factor` (d) scales
    the columns.
    """
    size = sample_size(data.workload, width)
    if can_guide(data.workload):
        return _sampled_guide(data, options, size, width, factor)
    rows = divided_rows(data, data.sample_rows(size, "krylov"))
    if options.subtract_mean and len(rows):
        rows.local[...] -= rows.local.mean(axis=0)
    rows *= factor.astype(rows.local.dtype)
    _finite(rows.local)
    directions = data.once(_leading_eigenvectors, rows.inner(rows), width, data.options.seed) @ rows
    return {"directions": frame.coordinates(directions.with_local(_finite(directions.local)))}


def _sampled_guide(data: Dataset, options: PCAOptions, size: int, width: int, factor: Array) -> State:
    """The eigenpairs of a large sample's covariance.

    That is summed in float32, unless float32 cannot tell the block's variances apart. Only the passes judge
    the result.
    """

    def scatter_of(view: Dataset) -> Scatter:
        scatter = Scatter(view.workload)
        scatter.block_rows = min(scatter.block_rows, _GUIDE_BLOCK_ROWS)
        return view.reduce(scatter, rows)

    rows = data.sample_rows(size, "krylov", max(1, size // _RUNS))
    if data.precision == EXACT and data.workload.density is None and not data.source.is_weighted:
        scatter = scatter_of(data.in_precision(Precision(SINGLE)))
        is_in_range = squares_fit_single(scatter.moments()["squares"] / size, np.zeros(1))
        guide = data.once(_guide, scatter.state, factor, options.subtract_mean)
        variances = guide["variances"][:width]
        if data.agreed(is_in_range) and variances[0] < _WIDEST_ROUGH_GUIDE * variances[-1]:
            return guide
    return data.once(_guide, scatter_of(data).state, factor, options.subtract_mean)


def _leading_eigenvectors(gram: Array, count: int, seed: int) -> Array:
    """Nearly the leading eigenvectors of a Gram matrix, as rows, by a few steps of subspace iteration."""
    gram = _finite(gram)
    size = len(gram)
    gram /= max(gram.max(initial=0), np.finfo(float).tiny)
    axes = rng.normal(seed, "start", np.arange(size), min(_OVERSAMPLING * count, size)).T
    for _ in range(_SAMPLE_STEPS):
        axes = np.linalg.qr(gram @ axes).Q
    return np.linalg.eigh(axes.T @ gram @ axes).eigenvectors.T[::-1][:count] @ axes.T


def _guide(scatter: State, factor: Array, centre: bool) -> State:
    weight = scatter["weight"][0] or 1
    matrix = scatter["products"]
    products.mirror(matrix)
    if centre:
        products.add_outer(matrix, -scatter["sums"] / weight, scatter["sums"])
    matrix *= np.outer(factor, factor) / weight
    variances, columns = np.linalg.eigh(_finite(matrix))
    return {"directions": np.ascontiguousarray(columns.T[::-1]), "variances": variances[::-1].copy()}


def looks_flat(variances: Array, workload: Workload, k: int, width: int) -> bool:
    """Whether the sample is too noisy to tell the k-th variance from those past the block."""
    if not variances[k - 1] > 0:
        return False
    ratios = np.clip(variances / variances[k - 1], 0, 1)
    return bool(1 - ratios[width] < np.sqrt(ratios.sum() / sample_size(workload, width)))


def _finite(values: Array) -> Array:
    """The values, in place, with 0 for any that overflowed. The first pass refuses such data in words."""
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)
