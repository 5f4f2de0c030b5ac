"""Where block Krylov starts: the principal components of a sample of rows."""

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job
from mpipca.engine.summaries import Scatter
from mpipca.kernels import products
from mpipca.parallel.resources import blas_threads
from mpipca.units import MIB

_PRECONDITIONED_FEATURES = 1024
_SAMPLE_BYTES = 32 * MIB


def can_precondition(job: Job) -> bool:
    """Whether the covariance of a large sample costs less than the passes that it saves."""
    d = job.n_features
    return d <= _PRECONDITIONED_FEATURES and job.n_rows >= 64 * d and 128 * d * d < job.memory


def sample_size(job: Job, width: int) -> int:
    if can_precondition(job):
        return min(job.n_rows // 8, 256 * job.n_features)  # about the cost of one thin pass
    room = min(_SAMPLE_BYTES, job.memory // 8) // (job.dtype.itemsize * job.n_features)
    return min(job.n_rows, max(width, min(room, 1024)))


def sample_bytes(job: Job, width: int) -> int:
    if can_precondition(job):
        return 48 * job.n_features**2
    return sample_size(job, width) * (8 * job.n_features + 32 * sample_size(job, width))


def sample_components(data: Dataset, factor: Array, centre: bool, width: int) -> State:
    """On rank 0: the sample's leading `directions`; or all of them, with `variances`, to precondition."""
    job, size, result = data.job, sample_size(data.job, width), {}
    if can_precondition(job):
        scatter = Scatter(job)
        with data.group.clock.phase("compute"), blas_threads(job.threads), np.errstate(all="ignore"):
            rows = data.sample_rows(size, "krylov", run=max(1, size // 256))
            for block in data.gather_in_parts(rows, min(scatter.block_rows, data.plan.window_rows)):
                scatter.absorb(block)
        scatter.combine(data.group)
        data.on_root(lambda: result.update(_of_scatter(scatter.state, factor, centre)))
    else:
        sample, _ = data.take(data.sample_rows(size, "krylov"), data.frame.dtype)
        data.on_root(lambda: result.update(_of_rows(sample, factor, centre, width)))
    return result


def looks_flat(variances: Array, size: int, k: int, width: int) -> bool:
    """Whether a sample of `size` rows is too noisy to tell the k-th variance from those past the block."""
    if width >= len(variances) or not variances[k - 1] > 0:
        return False
    shares = np.clip(variances / variances[k - 1], 0, 1)
    return bool(1 - shares[width] < np.sqrt(shares.sum() / size))


def _of_scatter(state: State, factor: Array, centre: bool) -> State:
    count, matrix = max(1, state["count"][0]), state["products"]
    products.mirror(matrix)
    products.add_outer(matrix, -state["sums"] * centre / count, state["sums"])
    matrix *= np.outer(factor, factor) / count
    variances, columns = np.linalg.eigh(np.nan_to_num(matrix, copy=False, posinf=0, neginf=0))
    return {"directions": np.ascontiguousarray(columns.T[::-1]), "variances": variances[::-1].copy()}


def _of_rows(rows: Array, factor: Array, centre: bool, width: int) -> State:
    if centre and len(rows):
        rows -= rows.mean(axis=0)
    rows *= factor.astype(rows.dtype)
    _, mixes = np.linalg.eigh(np.nan_to_num(rows @ rows.T, posinf=0, neginf=0))
    return {
        "directions": np.nan_to_num(mixes.T[::-1][:width].copy() @ rows, posinf=0, neginf=0).astype(float)
    }
