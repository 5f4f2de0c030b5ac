"""From the eigenvectors of ZZᵀ to the components, which stay spread over the columns throughout."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, Array, DType, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import spilled
from mpipca.engine.summaries import Greatest, Summed
from mpipca.engine.transposed import PreparedColumns
from mpipca.kernels.blocks import Block
from mpipca.kernels.products import in_lines
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca.planning import require_size
from mpipca.pca.spectrum import SIGN_TIE, Spectrum, judged, real_values, storing_noise
from mpipca.preparation.pipeline import Preparation

_ORTHONORMAL = 1e-3  # a Gram matrix this near the identity needs only one round


@dataclass(frozen=True)
class Loadings:
    """`data` has a row for each feature: its rough loadings, which `mixes` finish, and its other entries."""

    data: Dataset
    mixes: Array
    places: dict[str, slice]  # of those entries in a row
    shapes: dict[str, tuple[int, ...]]  # of a feature's entry in each of the model's arrays
    n_kept: int

    def vectors(self, block: Block) -> Array:
        return block.values[:, : len(self.mixes)] @ self.mixes

    def of(self, block: Block) -> State:
        """The model's entries for some features, one row each."""
        entries = {name: block.values[:, place] for name, place in self.places.items()}
        entries["feature_mask"] = np.isnan(entries["mean"])
        entries["components"] = np.where(entries["feature_mask"], np.nan, self.vectors(block))
        return {name: entries[name].reshape(-1, *shape) for name, shape in self.shapes.items()}


def complete(
    view: Dataset, source: PreparedColumns, found: Spectrum, options: PCAOptions, data: Dataset
) -> tuple[PCAModel, Loadings]:
    """The model and its loadings, by one pass over the view and some over its small result.

    `data` is the view by rows.
    """
    n, k, totals = source.features.count, len(found.values), source.totals
    shapes = {"mean": (), "noise": ()} | {name: one.shape[:-1] for name, one in source.blank.arrays.items()}
    edges = list(accumulate(map(math.prod, shapes.values()), initial=k))
    places = dict(zip(shapes, starmap(slice, pairwise(edges)), strict=True))
    is_real = real_values(found, totals.n - options.subtract_mean) > 0
    rough, sums = _project(view, source, found, is_real, shapes, data.preparation.dtype(data.source.dtype))
    findings = {name: int(sums[name].item()) for name in _findings(source.blank)}
    for step in data.preparation.column_steps:
        step.report(findings, data.preparation, data.source)
    n_kept = source.n_rows - findings["masked"]
    require_size(n, n_kept, options)

    mixes = _orthonormal(rough, k)
    mixes = mixes * _signs(rough, mixes)

    def noise(block: Block) -> State:
        of_features = np.nan_to_num(block.values[:, places["noise"]])
        return {"noise": of_features.T @ (block.values[:, :k] @ mixes) ** 2}

    ratio = found.statistics.divisor / totals.divisor
    values = found.values * ratio
    spectrum = replace(
        found,
        statistics=replace(totals, total_variance=sums["variance"].item()),
        values=values,
        vectors=np.empty((k, 0)),
        residuals=(np.sqrt(sums["residuals"]) * values)[:, None],
        rounding=None if found.rounding is None else found.rounding * ratio,
    )
    noises = rough.reduce(Summed(rough.workload, noise, noise=(1, k))).state["noise"][0]
    model = judged(spectrum, options, source.outline, noises, n)
    mixes = mixes[:, : len(model.components)]
    del shapes["noise"]
    shapes |= {"components": mixes.shape[1:]} | ({"feature_mask": ()} if findings["masked"] else {})
    return model, Loadings(rough, mixes, places, shapes, n_kept)


def _findings(preparation: Preparation) -> dict[str, int]:
    return {name: number for step in preparation.steps for name, number in step.findings().items()}


def _project(
    view: Dataset,
    source: PreparedColumns,
    found: Spectrum,
    is_real: Array,
    shapes: dict[str, tuple[int, ...]],
    stored: DType,
) -> tuple[Dataset, State]:
    """Zᵀ takes each eigenvector to its component, and its residual to the component's."""
    k, values = len(is_real), np.where(is_real, found.values, np.inf)
    per_singular = 1 / np.sqrt(values * found.statistics.divisor)[:, None]
    outside = found.residuals - (found.residuals @ found.vectors.T) @ found.vectors  # `mixes` remove the rest
    thin = np.vstack([found.vectors, outside / values[:, None]]) * np.tile(per_singular, (2, 1))
    thin = in_lines(thin.T, view.centering.dtype)

    def project(block: Block) -> tuple[Array, State]:
        window = source.window(block)
        known, gaps = window.statistics, window.preparation.gaps
        loadings, residuals = np.hsplit(block.times(thin).astype(DOUBLE), 2)
        for null in np.flatnonzero(~is_real):  # any direction outside the others will do
            draws = rng.uniform(view.options.seed, "null", block.rows, int(null)) - 0.5
            loadings[:, null] = gaps.expanded(gaps.kept(draws), blank=0)
        entries = {name: np.full((*shape, len(block)), np.nan) for name, shape in shapes.items()}
        entries |= {name: array for name, array in window.preparation.arrays.items() if name in shapes}
        entries["mean"] = gaps.expanded(known.mean)
        entries["noise"] = gaps.expanded(storing_noise(stored, known.variances, known.mean, known.factor))
        sums: dict[str, Any] = _findings(window.preparation) | {"variance": known.total_variance}
        rows = np.column_stack([loadings, *(array.reshape(-1, len(block)).T for array in entries.values())])
        return rows, sums | {"residuals": np.square(residuals).sum(axis=0)}

    totals = dict.fromkeys([*_findings(source.blank), "variance"], 1)
    return spilled(view, k + sum(map(math.prod, shapes.values())), project, residuals=k, **totals)


def _orthonormal(rough: Dataset, k: int) -> Array:
    """Gram-Schmidt by Cholesky factors. Rounding leaves a little of large components in small ones."""

    def gram(block: Block) -> State:
        vectors = block.values[:, :k] @ mixes
        return {"gram": vectors.T @ vectors}

    mixes = np.eye(k)
    for _ in range(2):
        products = rough.reduce(Summed(rough.workload, gram, gram=(k, k))).state["gram"]
        mixes = mixes @ rough.once(lambda matrix: np.linalg.inv(np.linalg.cholesky(matrix)).T, products)
        if rough.agreed(np.abs(products - np.eye(k)).max() < _ORTHONORMAL):
            break
    return mixes


def _signs(rough: Dataset, mixes: Array) -> Array:
    """By the same rule as for whole components: the first of the largest loadings is positive."""
    k, d = len(mixes), rough.source.n_rows

    def sizes(block: Block) -> State:
        return {"size": np.abs(block.values[:, :k] @ mixes).max(axis=0)}

    def earliest(block: Block) -> State:
        """Earlier features get greater codes, and a positive loading an odd one."""
        loadings = block.values[:, :k] @ mixes
        codes = 2 * (d - block.rows[:, None]) + (loadings > 0)
        return {"code": np.max(codes, axis=0, where=np.abs(loadings) >= (1 - SIGN_TIE) * largest, initial=0)}

    largest = rough.reduce(Greatest(rough.workload, sizes, size=k)).state["size"]
    return 2 * (rough.reduce(Greatest(rough.workload, earliest, code=k)).state["code"] % 2) - 1
