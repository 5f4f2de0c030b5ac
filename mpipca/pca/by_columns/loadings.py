"""From the eigenvectors of ZZᵀ to the components, which stay spread over the columns throughout."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, SINGLE, Array, DType, Shape, State, expand_columns
from mpipca.engine.by_columns.views import PreparedColumns
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import of_rows, spilled
from mpipca.engine.divided import OfFeatures, Vectors
from mpipca.engine.summaries import Gathered, Greatest, Summed
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.eigen import inverse_factor
from mpipca.kernels.products import cache_aligned
from mpipca.models.loading import with_features
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca.components.divided import OfEntries
from mpipca.pca.planning import require_size
from mpipca.pca.spectrum import Spectrum, model_without_components, nonzero_values, signs, storing_noise
from mpipca.preparation.pipeline import Preparation
from mpipca.storage.rows import RowWriter
from mpipca.units import MIB

_BLOCK_BYTES = 4 * MIB
_ORTHONORMAL = 1e-3  # a Gram matrix this near the identity needs only one round


@dataclass(frozen=True)
class ComponentsByColumns:
    """The `DividedComponents` of a fit by columns.

    `data` has a row for each feature: its rough loadings, which `coefficients` finish, and its other entries.
    """

    data: Dataset
    coefficients: Array
    places: dict[str, slice]  # of those entries in a row
    shapes: dict[str, tuple[int, ...]]  # of a feature's entry in each of the model's arrays
    n_kept: int

    def total(self, function: OfEntries, kind: type[Summed], **shapes: Shape) -> State:
        summary = kind(self.data.workload, lambda block: function(self._vectors(block), block.rows), **shapes)
        return self.data.reduce(summary).state

    def write(self, writer: RowWriter) -> None:
        self.data.map(self._entries, writer, self.data.workload.rows_in(_BLOCK_BYTES))

    def completed(self, outline: PCAModel) -> PCAModel:
        whole = Gathered(np.arange(self.data.source.n_rows), self._entries, DOUBLE, **self.shapes)
        rows = self.data.reduce(whole).state
        arrays = {name: rows[name].T > 0 if name == "feature_mask" else rows[name].T for name in self.shapes}
        return with_features(outline, arrays)

    def _vectors(self, block: Block) -> Array:
        return block.values[:, : len(self.coefficients)] @ self.coefficients

    def _entries(self, block: Block) -> State:
        """The model's entries for some features, one row each."""
        entries = {name: block.values[:, place] for name, place in self.places.items()}
        entries["feature_mask"] = np.isnan(entries["mean"])
        entries["components"] = np.where(entries["feature_mask"], np.nan, self._vectors(block))
        return {name: entries[name].reshape(-1, *shape) for name, shape in self.shapes.items()}


def complete(
    view: Dataset, source: PreparedColumns, found: Spectrum, options: PCAOptions, data: Dataset
) -> tuple[PCAModel, ComponentsByColumns]:
    """The model and its loadings, by one pass over the view and some over its small result.

    `data` is the view by rows.
    """
    n, k, totals = source.features.count, len(found.values), source.totals
    shapes = dict.fromkeys(("mean", "noise", "is_left"), tuple[int, ...]())
    shapes |= {name: one.shape[:-1] for name, one in source.blank.arrays.items()}
    edges = list(accumulate(map(math.prod, shapes.values()), initial=k))
    places = dict(zip(shapes, starmap(slice, pairwise(edges)), strict=True))
    is_real = nonzero_values(found, totals.n - options.subtract_mean) > 0
    rough, sums = _project(view, source, found, is_real, shapes, data.preparation.dtype(data.source.dtype))
    report(sums, source, data)
    outline = source.outline
    if sums["left"] < source.n_rows:
        rough, outline = _without_dropped(rough, outline, places["is_left"].start)
    n_kept = outline.features.count - int(sums["masked"].item())
    require_size(n, n_kept, options)

    coefficients = _orthonormal(rough, k)
    coefficients = coefficients * _signs(rough, coefficients)

    def noise(block: Block) -> State:
        of_features = np.nan_to_num(block.values[:, places["noise"]])
        return {"noise": of_features.T @ (block.values[:, :k] @ coefficients) ** 2}

    ratio = found.statistics.divisor / totals.divisor
    values = found.values * ratio
    spectrum = replace(
        found,
        statistics=replace(totals, total_variance=sums["variance"].item()),
        values=values,
        residuals=Vectors.of((np.sqrt(sums["residuals"]) * values)[:, None]),
        rounding=None if found.rounding is None else found.rounding * ratio,
    )
    noises = rough.reduce(Summed(rough.workload, noise, noise=(1, k))).state["noise"][0]
    model = model_without_components(spectrum, options, outline, noises, n)
    coefficients = coefficients[:, : len(model.components)]
    del shapes["noise"], shapes["is_left"]
    shapes |= {"components": coefficients.shape[1:]} | ({"feature_mask": ()} if sums["masked"] else {})
    return model, ComponentsByColumns(rough, coefficients, places, shapes, n_kept)


def findings_of(preparation: Preparation) -> dict[str, Any]:
    return {name: number for step in preparation.steps for name, number in step.findings().items()}


def report(sums: State, source: PreparedColumns, data: Dataset) -> None:
    """Let the steps tell what they found in all the windows."""
    findings = {name: int(sums[name].item()) for name in findings_of(source.blank)}
    for step in data.preparation.column_steps:
        step.report(findings, data.preparation, data.source)


def _without_dropped(rough: Dataset, outline: Preparation, column: int) -> tuple[Dataset, Preparation]:
    """Both without the features that a step has dropped, which have 0 in this column."""
    everything = np.arange(rough.source.n_rows)
    flags = Gathered(everything, lambda block: {"is_left": block.values[:, column]}, SINGLE, is_left=())
    is_left = rough.reduce(flags).state["is_left"] > 0
    return of_rows(rough, np.flatnonzero(is_left)), outline.of_features(is_left)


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
    outside = (
        found.residuals - found.residuals.inner(found.vectors) @ found.vectors
    )  # `coefficients` remove the rest
    scaled = found.vectors * per_singular, outside * (1 / values[:, None]) * per_singular
    thin = np.hstack([vectors.columns(view.centering.dtype) for vectors in scaled])
    thin = cache_aligned(thin, view.centering.dtype)

    def project(block: Block) -> tuple[Array, State]:
        window = source.window(block)
        known, is_used, is_left = window.statistics, window.is_used, window.is_left
        loadings, residuals = np.hsplit(block.times(thin).astype(DOUBLE), 2)
        for null in np.flatnonzero(~is_real):  # any direction outside the others will do
            draws = rng.uniform(view.options.seed, "null", block.rows, int(null)) - 0.5
            loadings[:, null] = np.where(is_used, draws, 0)
        entries = {name: np.full((*shape, len(block)), np.nan) for name, shape in shapes.items()}
        arrays = window.preparation.arrays
        entries |= {name: expand_columns(array, is_left) for name, array in arrays.items() if name in shapes}
        entries |= {"mean": expand_columns(known.mean, is_used), "is_left": is_left}
        entries["noise"] = expand_columns(
            storing_noise(stored, known.variances, known.mean, known.factor), is_used
        )
        sums = findings_of(window.preparation)
        sums |= {"variance": known.total_variance, "left": is_left.sum()}
        rows = np.column_stack([loadings, *(array.reshape(-1, len(block)).T for array in entries.values())])
        return rows, sums | {"residuals": np.square(residuals).sum(axis=0)}

    totals = dict.fromkeys([*findings_of(source.blank), "variance", "left"], 1)
    return spilled(view, k + sum(map(math.prod, shapes.values())), project, residuals=k, **totals)


def _orthonormal(rough: Dataset, k: int) -> Array:
    """Gram-Schmidt by Cholesky factors. Rounding leaves a little of large components in small ones."""

    def gram(block: Block) -> State:
        vectors = block.values[:, :k] @ coefficients
        return {"gram": vectors.T @ vectors}

    coefficients = np.eye(k)
    for _ in range(2):
        products = rough.reduce(Summed(rough.workload, gram, gram=(k, k))).state["gram"]
        coefficients = coefficients @ rough.once(inverse_factor, products).T
        if rough.agreed(np.abs(products - np.eye(k)).max() < _ORTHONORMAL):
            break
    return coefficients


def _signs(rough: Dataset, coefficients: Array) -> Array:
    def greatest(function: OfFeatures) -> Array:
        def of_block(block: Block) -> State:
            return {
                "values": function((block.values[:, : len(coefficients)] @ coefficients).T, block.rows).max(
                    axis=1
                )
            }

        return rough.reduce(Greatest(rough.workload, of_block, values=len(coefficients))).state["values"]

    return signs(greatest, rough.source.n_rows)
