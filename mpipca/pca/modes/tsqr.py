"""Exact PCA from a tall and skinny QR factorization (Demmel, Grigori, Hoemmen and Langou, 2012).

Each rank updates a triangular factor with its rows, and the factors merge up a tree. The data is never
squared, so tiny variances keep their digits. A column of ones goes in front of the shifted rows. Projecting
it out of the merged factor centres the data, so no block's mean is ever formed.
"""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.plan import FLOPS, Demand, Plan, Workload
from mpipca.engine.precision import EXACT
from mpipca.engine.summaries import TreeSummary
from mpipca.kernels import products
from mpipca.kernels.blocks.base import Block
from mpipca.options import PCAOptions
from mpipca.pca.rounding import checked_statistics
from mpipca.pca.spectrum import QR_FLOOR, Spectrum, count_wanted
from mpipca.preparation.statistics import Statistics
from mpipca.units import MIB

_PANEL = 32  # columns of LAPACK's blocked QR
_ROW_FLOPS = 5  # times d² for a row, at BLAS's rate
_SVD_FLOPS = 16  # times d³
_SVD_MATRICES = 8  # of d² numbers


class Triangle(TreeSummary):
    """The factor R (d + 1, d + 1) of [1, rows] = QR.

    It is stored transposed, so LAPACK updates it in place.
    """

    is_needed_everywhere = False

    def __init__(self, workload: Workload) -> None:
        from scipy.linalg.lapack import dtpqrt

        self._tpqrt = dtpqrt
        side = workload.n_features + 1
        self.state = {"factor": np.zeros((side, side)), "count": np.zeros(1)}
        self.block_rows = _demand(workload).rows
        self.columns = workload.n_features

    def absorb(self, block: Block) -> None:
        columns = block.scratch.get("qr", (len(self.state["factor"]), len(block)), DOUBLE)
        columns[0] = 1
        columns[1:] = block.dense().T
        if block.weights is not None:
            columns *= block.root_weights
        self.state["count"] += np.count_nonzero(block.row_weights)
        self._update(columns.T, 0)

    def merge(self, other: State) -> None:
        self._update(other["factor"].T, len(other["factor"]))
        self.state["count"] += other["count"]

    def _update(self, rows: Array, triangular_rows: int) -> None:
        factor = self.state["factor"].T
        panel = min(_PANEL, len(factor))
        self._tpqrt(triangular_rows, panel, factor, rows, overwrite_a=True, overwrite_b=True)


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    """Collective: the wanted eigenpairs, from one pass in float64."""
    data = data.in_precision(EXACT)
    triangle = data.reduce(Triangle(data.workload)).state
    ones = triangle["factor"][0]
    rows = triangle["factor"][1:].T
    weight = np.array([ones @ ones]) if data.source.is_weighted else triangle["count"]
    moments = {"count": triangle["count"], "weight": weight, "sums": ones @ rows}
    statistics = checked_statistics(data, moments | {"squares": np.einsum("ij,ij->j", rows, rows)}, options)
    products.add_outer(rows, -ones, statistics.offset)
    rows *= statistics.factor / np.sqrt(statistics.divisor)
    return data.once(_singular_pairs, rows, statistics, options)


def cost(workload: Workload, options: PCAOptions) -> Plan:
    """The plan of the pass, the merges and the SVD."""
    d = workload.n_features
    divided = _ROW_FLOPS * workload.slab_rows * d * d
    serial = (_SVD_FLOPS + 2 * workload.merge_levels) * d**3
    plan = workload.plan(
        "tsqr",
        _demand(workload),
        seconds=(divided / workload.threads + serial / workload.threads**0.5) / FLOPS[DOUBLE],
        message=8 * (d + 1) ** 2,
        reserved=8 * d * (_SVD_MATRICES * d + 3 * (options.n_components or d)),
    )
    return replace(plan, smaller_mode="krylov")


def _demand(workload: Workload) -> Demand:
    d = workload.n_features
    return Demand(max(256, MIB // (16 * d)), 8 * (d + 1) ** 2, per_row=16 * d, least_rows=1)


def _singular_pairs(rows: Array, statistics: Statistics, options: PCAOptions) -> Spectrum:
    """On one rank: the spectrum from the SVD of the centred factor (d + 1, d).

    A second QR, of its transpose, leaves a small SVD, after which only the wanted vectors are formed.
    """
    from scipy.linalg.lapack import dgemqrt, dgeqrt

    size = min(rows.shape)
    reflectors, panels, _ = dgeqrt(min(2 * _PANEL, size), rows.T)
    coefficients, singular, _ = np.linalg.svd(np.triu(reflectors[:size]), full_matrices=False)
    k = count_wanted(singular**2, statistics, options, QR_FLOOR) or size
    columns = np.zeros((rows.shape[1], k), order="F")
    columns[:size] = coefficients[:, :k]
    values = singular[:k] ** 2
    vectors = dgemqrt(reflectors[:, :size], panels, columns, overwrite_c=True)[0].T
    del reflectors
    images = (vectors @ rows.T) @ rows
    images -= values[:, None] * vectors
    return Spectrum(
        "tsqr", statistics, values, Vectors.of(vectors), Vectors.of(images), floor=QR_FLOOR, is_direct=True
    )
