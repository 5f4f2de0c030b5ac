"""From the eigenvectors of ZZᵀ to the components, which stay divided among the ranks throughout."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, SINGLE, Array, DType, Shape, State, expand_columns
from mpipca.engine.by_columns.views import LearnedColumns, PreparedColumns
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
from mpipca.preparation.statistics import Statistics
from mpipca.storage.rows import RowWriter
from mpipca.units import MIB

_BLOCK_BYTES = 4 * MIB  # of the table that are written at once
_ORTHONORMAL = 1e-3  # a Gram matrix this near the identity needs only one round


@dataclass(frozen=True)
class ComponentsByColumns:
    """The `DividedComponents` of a fit by columns.

    `data` has a row for each feature: its k rough loadings, and then its other entries. The rough loadings
    times the `coefficients` are the final ones.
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
    """Collective: the model and its components, from the spectrum of ZZᵀ.

    `view` has the prepared columns of `data` as its rows. One pass over it gives a table with a row for each
    feature: k rough loadings, and then the feature's other entries. Further passes are over that table.
    """
    n = source.features.count
    k = len(found.values)
    shapes: dict[str, tuple[int, ...]] = {"mean": (), "noise": (), "is_left": ()}
    shapes |= {name: array.shape[:-1] for name, array in source.blank.arrays.items()}
    places = _places_in_row(shapes, first=k)

    is_nonzero = nonzero_values(found, source.totals.n - options.subtract_mean) > 0
    stored_type = data.preparation.dtype(data.source.dtype)
    table, sums = _project(view, source, found, is_nonzero, shapes, stored_type)
    report(sums, source, data)
    outline = source.outline
    if sums["left"] < source.n_rows:
        table, outline = _without_dropped(table, outline, places["is_left"].start)
    n_kept = outline.features.count - int(sums["masked"].item())
    require_size(n, n_kept, options)

    coefficients = _orthonormal(table, k)
    coefficients = coefficients * _signs(table, coefficients)
    noise = _storing_noise(table, coefficients, places["noise"])
    spectrum = _of_covariance(found, source.totals, sums)
    model = model_without_components(spectrum, options, outline, noise, n)

    n_components = len(model.components)
    in_model = {name: shape for name, shape in shapes.items() if name not in ("noise", "is_left")}
    in_model["components"] = (n_components,)
    if sums["masked"]:
        in_model["feature_mask"] = ()
    return model, ComponentsByColumns(table, coefficients[:, :n_components], places, in_model, n_kept)


def _places_in_row(shapes: dict[str, tuple[int, ...]], first: int) -> dict[str, slice]:
    """Where entries of these shapes lie, flattened and side by side, from this column on."""
    edges = accumulate(map(math.prod, shapes.values()), initial=first)
    return dict(zip(shapes, starmap(slice, pairwise(edges)), strict=True))


def _of_covariance(found: Spectrum, totals: Statistics, sums: State) -> Spectrum:
    """The spectrum of ZZᵀ, with the variances and the residuals' lengths of the covariance instead."""
    ratio = found.statistics.divisor / totals.divisor
    values = found.values * ratio
    return replace(
        found,
        statistics=replace(totals, total_variance=sums["variance"].item()),
        values=values,
        residuals=Vectors.of((np.sqrt(sums["residuals"]) * values)[:, None]),
        rounding=None if found.rounding is None else found.rounding * ratio,
    )


def _storing_noise(table: Dataset, coefficients: Array, column: slice) -> Array:
    """Collective: the variance (k) that storing may have added along each component."""
    k = len(coefficients)

    def of_block(block: Block) -> State:
        of_features = np.nan_to_num(block.values[:, column])
        return {"noise": of_features.T @ (block.values[:, :k] @ coefficients) ** 2}

    return table.reduce(Summed(table.workload, of_block, noise=(1, k))).state["noise"][0]


def findings_of(preparation: Preparation) -> dict[str, Any]:
    """The counts that all steps have made while they learned, such as of gaps."""
    return {name: number for step in preparation.steps for name, number in step.findings().items()}


def report(sums: State, source: PreparedColumns, data: Dataset) -> None:
    """Let the steps tell the user their findings, which `sums` holds for all columns."""
    findings = {name: int(sums[name].item()) for name in findings_of(source.blank)}
    for step in data.preparation.column_steps:
        step.report(findings, data.preparation, data.source)


def _without_dropped(table: Dataset, outline: Preparation, column: int) -> tuple[Dataset, Preparation]:
    """The table and the preparation without the features that a step dropped, which have 0 in this column."""
    everything = np.arange(table.source.n_rows)
    flags = Gathered(everything, lambda block: {"is_left": block.values[:, column]}, SINGLE, is_left=())
    is_left = table.reduce(flags).state["is_left"] > 0
    return of_rows(table, np.flatnonzero(is_left)), outline.of_features(is_left)


def _project(
    view: Dataset,
    source: PreparedColumns,
    found: Spectrum,
    is_nonzero: Array,
    shapes: dict[str, tuple[int, ...]],
    stored_type: DType,
) -> tuple[Dataset, State]:
    """Collective: the pass that gives the table of `complete`, and sums over all features.

    Zᵀ takes each eigenvector of ZZᵀ to its component, and its residual to the component's residual.
    """
    k = len(is_nonzero)
    thin = _multipliers(found, is_nonzero, view.centering.dtype)

    def project(block: Block) -> tuple[Array, State]:
        learned = source.learned_for(block)
        loadings, residuals = np.hsplit(block.times(thin).astype(DOUBLE), 2)
        for null in np.flatnonzero(~is_nonzero):  # any direction outside the others will do
            draws = rng.uniform(view.options.seed, "null", block.rows, int(null)) - 0.5
            loadings[:, null] = np.where(learned.is_used, draws, 0)
        entries = _entries_of(learned, shapes, stored_type)
        rows = np.column_stack([loadings, *(array.reshape(-1, len(block)).T for array in entries.values())])
        sums = findings_of(learned.preparation)
        sums["variance"] = learned.statistics.total_variance
        sums["left"] = learned.is_left.sum()
        sums["residuals"] = np.square(residuals).sum(axis=0)
        return rows, sums

    width = k + sum(map(math.prod, shapes.values()))
    scalars = dict.fromkeys([*findings_of(source.blank), "variance", "left"], 1)
    return spilled(view, width, project, residuals=k, **scalars)


def _multipliers(found: Spectrum, is_nonzero: Array, dtype: DType) -> Array:
    """Collective: the matrix (n, 2k) that Zᵀ takes to k unit components and their relative residuals."""
    values = np.where(is_nonzero, found.values, np.inf)
    per_singular_value = 1 / np.sqrt(values * found.statistics.divisor)[:, None]
    # What the residuals have along the eigenvectors goes when the components are made orthonormal.
    outside = found.residuals - found.residuals.inner(found.vectors) @ found.vectors
    for_components = found.vectors * per_singular_value
    for_residuals = outside * (1 / values[:, None]) * per_singular_value
    return cache_aligned(np.hstack([for_components.columns(dtype), for_residuals.columns(dtype)]), dtype)


def _entries_of(learned: LearnedColumns, shapes: dict[str, tuple[int, ...]], stored_type: DType) -> State:
    """An array (..., columns) for each of the `shapes`, with NaN for columns that have no such entry."""
    statistics = learned.statistics
    entries = {name: np.full((*shape, len(learned.is_left)), np.nan) for name, shape in shapes.items()}
    for name, array in learned.preparation.arrays.items():
        if name in shapes:
            entries[name] = expand_columns(array, learned.is_left)
    noise = storing_noise(stored_type, statistics.variances, statistics.mean, statistics.factor)
    entries["noise"] = expand_columns(noise, learned.is_used)
    entries["mean"] = expand_columns(statistics.mean, learned.is_used)
    entries["is_left"] = learned.is_left
    return entries


def _orthonormal(table: Dataset, k: int) -> Array:
    """Collective: the coefficients (k, k) that make the rough loadings orthonormal, by Cholesky's QR.

    They are not so already, since rounding leaves a little of the large components in the small ones.
    """

    def gram(block: Block) -> State:
        vectors = block.values[:, :k] @ coefficients
        return {"gram": vectors.T @ vectors}

    coefficients = np.eye(k)
    for _ in range(2):
        products = table.reduce(Summed(table.workload, gram, gram=(k, k))).state["gram"]
        coefficients = coefficients @ table.once(inverse_factor, products).T
        if table.agreed(np.abs(products - np.eye(k)).max() < _ORTHONORMAL):
            break
    return coefficients


def _signs(table: Dataset, coefficients: Array) -> Array:
    def greatest(function: OfFeatures) -> Array:
        def of_block(block: Block) -> State:
            return {
                "values": function((block.values[:, : len(coefficients)] @ coefficients).T, block.rows).max(
                    axis=1
                )
            }

        return table.reduce(Greatest(table.workload, of_block, values=len(coefficients))).state["values"]

    return signs(greatest, table.source.n_rows)
