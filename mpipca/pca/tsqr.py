"""Exact PCA from a streaming QR factorization, which never squares the condition number.

A column of ones goes in front of the shifted rows. Projecting it out of the merged factor centres
the data, so no block mean is ever formed. Few rows take a shortcut where squaring does no harm.
"""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, norms
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import FLOPS, Demand, Plan, Workload
from mpipca.engine.statistics import Statistics
from mpipca.engine.summaries import Disjoint, TreeSummary
from mpipca.kernels import products
from mpipca.kernels.blocks import Block
from mpipca.options import PCAOptions
from mpipca.pca import row_gram
from mpipca.pca.rounding import checked_statistics
from mpipca.pca.spectrum import QR_FLOOR, Spectrum, count_wanted
from mpipca.units import MIB

_PANEL = 32


class Triangle(TreeSummary):
    """The R of [1, rows] = QR, stored as its transpose so that LAPACK updates it in place."""

    is_needed_everywhere = False

    def __init__(self, workload: Workload) -> None:
        from scipy.linalg.lapack import dtpqrt

        self._tpqrt = dtpqrt
        self.state = {
            "factor": np.zeros((workload.n_features + 1, workload.n_features + 1)),
            "count": np.zeros(1),
        }
        self.block_rows, self.columns = _demand(workload).rows, workload.n_features

    def absorb(self, block: Block) -> None:
        columns = block.scratch.get("qr", (len(self.state["factor"]), len(block)), DOUBLE)
        columns[0], columns[1:] = 1, block.dense().T
        if block.weights is not None:
            columns *= block.root_weights
        self.state["count"] += np.count_nonzero(block.row_weights)
        self._update(columns.T, 0)

    def merge(self, other: State) -> None:
        self._update(other["factor"].T, len(other["factor"]))
        self.state["count"] += other["count"]

    def _update(self, rows: Array, triangular_rows: int) -> None:
        factor = self.state["factor"].T
        self._tpqrt(
            triangular_rows, min(_PANEL, len(factor)), factor, rows, overwrite_a=True, overwrite_b=True
        )


class FewRows(Disjoint):
    """With no more rows than columns, no factor is smaller than [1, rows] itself."""

    def __init__(self, workload: Workload) -> None:
        self.state = {"factor": np.zeros((workload.n_rows, workload.n_features + 1))}
        self.block_rows = _demand(workload).rows

    def absorb(self, block: Block) -> None:
        roots = block.root_weights
        self.state["factor"][block.rows, 0] = roots
        self.state["factor"][block.rows, 1:] = (
            block.dense() if block.weights is None else roots[:, None] * block.dense()
        )


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    data = data.in_precision(DOUBLE)
    if has_few_rows := data.workload.n_rows <= data.workload.n_features:
        factor = data.reduce(FewRows(data.workload)).state["factor"]
        count = np.count_nonzero(factor[:, 0])
    else:
        state = data.reduce(Triangle(data.workload)).state
        factor, count = state["factor"].T, state["count"][0]
    ones, rows = factor[:, 0], factor[:, 1:]
    weight = ones @ ones if data.source.is_weighted else count
    moments = {"count": np.array([count]), "weight": np.array([weight]), "sums": ones @ rows}
    statistics = checked_statistics(data, moments | {"squares": np.einsum("ij,ij->j", rows, rows)}, options)
    products.add_outer(rows, -ones, statistics.offset)
    rows *= statistics.factor / np.sqrt(statistics.divisor)
    if has_few_rows and (spectrum := row_gram.solve(data, rows, statistics, options)):
        return spectrum
    import scipy.linalg  # noqa: F401  (before the threads are set, so that its BLAS obeys too)

    return data.once(_singular_pairs, rows, statistics, options)


def cost(workload: Workload, options: PCAOptions) -> Plan:
    d, height = workload.n_features, min(workload.n_rows, workload.n_features + 1)
    if workload.n_rows <= d:  # the rows' Gram matrix usually serves; each value is also moved several times
        divided = workload.slab_rows * d * (height + 6 * (options.n_components or height // 4))
        serial: float = 8 * height**3 + 400 * d * height
    else:
        divided = 5 * workload.slab_rows * d * d
        serial = (16 + 2 * workload.merge_levels) * d**3
    plan = workload.plan(
        "tsqr",
        _demand(workload),
        passes=1,
        seconds=(divided / workload.threads + serial / workload.threads**0.5) / FLOPS[DOUBLE],
        message=8 * height * (d + 1),
        reserved=8 * (height * (d + 7 * height) + 3 * d * (options.n_components or height)),
    )
    return replace(plan, smaller_mode="krylov")


def _demand(workload: Workload) -> Demand:
    d = workload.n_features
    rows = max(16, MIB // (8 * d)) if workload.n_rows <= d else max(256, MIB // (16 * d))
    return Demand(rows, 8 * min(workload.n_rows, d + 1) * (d + 1), per_row=16 * d, least_rows=1)


def _singular_pairs(rows: Array, statistics: Statistics, options: PCAOptions) -> Spectrum:
    """A second QR, of the transpose, leaves a small SVD, and only the wanted vectors are formed."""
    from scipy.linalg.lapack import dgemqrt, dgeqrt

    size = min(rows.shape)
    reflectors, panels, _ = dgeqrt(min(2 * _PANEL, size), rows.T)
    mixes, singular, _ = np.linalg.svd(np.triu(reflectors[:size]), full_matrices=False)
    k = count_wanted(singular**2, statistics, options, QR_FLOOR) or size
    columns = np.zeros((rows.shape[1], k), order="F")
    columns[:size] = mixes[:, :k]
    values, vectors = singular[:k] ** 2, dgemqrt(reflectors[:, :size], panels, columns, overwrite_c=True)[0].T
    del reflectors
    images = (vectors @ rows.T) @ rows
    images -= values[:, None] * vectors
    return Spectrum("tsqr", statistics, values, vectors, norms(images), floor=QR_FLOOR, is_direct=True)
