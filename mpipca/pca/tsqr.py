"""Exact PCA from a streaming QR factorization, which never squares the condition number.

A column of ones goes in front of the shifted rows. Projecting it out of the merged factor centres
the data, so no block mean is ever formed. Few rows take a shortcut where squaring does no harm.
"""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, lengths
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import FLOPS, Demand, Job, Plan
from mpipca.engine.space import Space
from mpipca.engine.summaries import Summary, TreeSummary
from mpipca.kernels import products
from mpipca.kernels.blocks import Block
from mpipca.options import PCAOptions
from mpipca.pca import row_gram
from mpipca.pca.rounding import checked_space
from mpipca.pca.spectrum import QR_FLOOR, Spectrum, count_wanted
from mpipca.units import MIB

_PANEL = 32


class Triangle(TreeSummary):
    """The R of [1, rows] = QR, stored as its transpose so that LAPACK updates it in place."""

    def __init__(self, job: Job) -> None:
        from scipy.linalg.lapack import dtpqrt

        self._tpqrt = dtpqrt
        self.state = {"factor": np.zeros((job.n_features + 1, job.n_features + 1))}
        self.block_rows = _demand(job).rows

    def absorb(self, block: Block) -> None:
        columns = block.scratch.get("qr", (len(self.state["factor"]), len(block)), DOUBLE)
        columns[0], columns[1:] = 1, block.dense().T
        self._update(columns.T, 0)

    def merge(self, other: State) -> None:
        self._update(other["factor"].T, len(other["factor"]))

    def _update(self, rows: Array, triangular_rows: int) -> None:
        factor = self.state["factor"].T
        self._tpqrt(
            triangular_rows, min(_PANEL, len(factor)), factor, rows, overwrite_a=True, overwrite_b=True
        )


class FewRows(Summary):
    """With no more rows than columns, no factor is smaller than [1, rows] itself."""

    def __init__(self, job: Job) -> None:
        self.state = {"factor": np.zeros((job.n_rows, job.n_features + 1))}
        self.block_rows = _demand(job).rows

    def absorb(self, block: Block) -> None:
        self.state["factor"][block.rows, 0] = 1
        self.state["factor"][block.rows, 1:] = block.dense()


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    data.frame = replace(data.frame, dtype=DOUBLE)
    if has_few_rows := data.job.n_rows <= data.job.n_features:
        factor = data.reduce(FewRows(data.job)).state["factor"]
    else:
        factor = data.reduce(Triangle(data.job)).state["factor"].T
    ones, rows = factor[:, 0], factor[:, 1:]
    with np.errstate(all="ignore"):
        moments = {
            "count": np.array([data.n_samples]),
            "sums": ones @ rows,
            "squares": np.einsum("ij,ij->j", rows, rows),
        }
    space = checked_space(data, moments, options)
    with data.group.clock.phase("compute"), np.errstate(all="ignore"):
        products.add_outer(rows, -ones, space.offset)
        rows *= space.factor / np.sqrt(space.n - 1)
    if has_few_rows and (spectrum := row_gram.solve(data, rows, space, options)):
        return spectrum
    import scipy.linalg  # noqa: F401  (before the threads are set, so that its BLAS obeys too)

    return data.on_root(_singular_pairs, rows, space, options)


def cost(job: Job, options: PCAOptions) -> Plan:
    d, height = job.n_features, min(job.n_rows, job.n_features + 1)
    if job.n_rows <= d:  # the rows' Gram matrix usually serves; each value is also moved several times
        shared = job.slab_rows * d * (height + 6 * (options.n_components or height // 4))
        serial = 8 * height**3 + 400 * d * height
    else:
        shared = 5 * job.slab_rows * d * d
        serial = (16 + 2 * np.log2(job.ranks)) * d**3
    return job.plan(
        "tsqr",
        _demand(job),
        passes=1,
        seconds=(shared / job.threads + serial / job.threads**0.5) / FLOPS[DOUBLE],
        message=8 * height * (d + 1),
        columns=min(d, height),
        reserved=8 * (height * (d + 7 * height) + 3 * d * (options.n_components or height)),
    )


def _demand(job: Job) -> Demand:
    d = job.n_features
    rows = max(16, MIB // (8 * d)) if job.n_rows <= d else max(256, MIB // (16 * d))
    return Demand(rows, 8 * min(job.n_rows, d + 1) * (d + 1), per_row=16 * d, least_rows=1)


def _singular_pairs(rows: Array, space: Space, options: PCAOptions) -> Spectrum:
    """A second QR, of the transpose, leaves a small SVD, and only the wanted vectors are formed."""
    from scipy.linalg.lapack import dgemqrt, dgeqrt

    size = min(rows.shape)
    reflectors, panels, _ = dgeqrt(min(2 * _PANEL, size), rows.T)
    mixes, singular, _ = np.linalg.svd(np.triu(reflectors[:size]), full_matrices=False)
    k = count_wanted(singular**2, space, options, QR_FLOOR) or size
    columns = np.zeros((rows.shape[1], k), order="F")
    columns[:size] = mixes[:, :k]
    values, vectors = singular[:k] ** 2, dgemqrt(reflectors[:, :size], panels, columns, overwrite_c=True)[0].T
    del reflectors
    images = (vectors @ rows.T) @ rows
    images -= values[:, None] * vectors
    return Spectrum("tsqr", space, values, vectors, lengths(images), floor=QR_FLOOR)
