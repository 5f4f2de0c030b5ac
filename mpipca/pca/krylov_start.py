"""Where block Krylov starts: the principal components of a sample of rows."""

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Workload
from mpipca.engine.summaries import Scatter
from mpipca.kernels import products
from mpipca.options import PCAOptions
from mpipca.pca.krylov_sizes import first_width
from mpipca.units import MIB

_GUIDED_FEATURES = 1024
_GUIDE_ROWS = 64, 256  # for each feature: the least in the data, and the most in the sample
_GUIDE_MATRICES = 6  # of d² numbers, while the sample's covariance is solved
_RUNS = 256  # of neighbouring rows in a large sample
_SAMPLE_BYTES = 32 * MIB
_SAMPLE_ROWS = 1024
_PART = 8  # a sample takes at most this part of the rows


def can_guide(workload: Workload) -> bool:
    """Whether the covariance of a large sample costs less than the passes that it saves."""
    d = workload.n_features
    has_room = _GUIDE_MATRICES * 8 * d * d < workload.ledger.share("guide")
    return d <= _GUIDED_FEATURES and workload.n_rows >= _GUIDE_ROWS[0] * d and has_room


def sample_size(workload: Workload, width: int) -> int:
    if can_guide(workload):
        return min(workload.n_rows // _PART, _GUIDE_ROWS[1] * workload.n_features)  # about one thin pass
    room = min(_SAMPLE_BYTES, workload.ledger.share("sample"))
    fitting = room // (workload.dtype.itemsize * workload.n_features)
    return min(workload.n_rows, max(width, min(fitting, _SAMPLE_ROWS)))


def sample_bytes(workload: Workload, width: int) -> int:
    if can_guide(workload):
        return _GUIDE_MATRICES * 8 * workload.n_features**2
    size = sample_size(workload, width)
    return 8 * size * (workload.n_features + 4 * size)


def sample(data: Dataset, options: PCAOptions) -> State:
    """Many rows as their scatter, or a few as they are."""
    size = sample_size(data.workload, first_width(data.workload, options))
    if can_guide(data.workload):
        rows = data.sample_rows(size, "krylov", max(1, size // _RUNS))
        return data.reduce(Scatter(data.workload), rows).state
    return {"rows": data.take(data.sample_rows(size, "krylov"), data.precision)}


def components(sample: State, factor: Array, centre: bool, width: int) -> tuple[Array, Array]:
    """The sample's leading directions; or all of them with their variances, to serve as a guide."""
    if "rows" in sample:
        rows = sample["rows"]
        if centre and len(rows):
            rows -= rows.mean(axis=0)
        rows *= factor.astype(rows.dtype)
        _, mixes = np.linalg.eigh(_finite(rows @ rows.T))
        return _finite(mixes.T[::-1][:width].copy() @ rows).astype(float), np.empty(0)
    weight, matrix = sample["weight"][0] or 1, sample["products"]
    products.mirror(matrix)
    if centre:
        products.add_outer(matrix, -sample["sums"] / weight, sample["sums"])
    matrix *= np.outer(factor, factor) / weight
    variances, columns = np.linalg.eigh(_finite(matrix))
    return np.ascontiguousarray(columns.T[::-1]), variances[::-1].copy()


def looks_flat(variances: Array, workload: Workload, k: int, width: int) -> bool:
    """Whether the sample is too noisy to tell the k-th variance from those past the block."""
    if not variances[k - 1] > 0:
        return False
    ratios = np.clip(variances / variances[k - 1], 0, 1)
    return bool(1 - ratios[width] < np.sqrt(ratios.sum() / sample_size(workload, width)))


def _finite(values: Array) -> Array:
    """An overflow is refused in words after the first pass."""
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)
