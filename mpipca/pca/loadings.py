"""From the eigenvectors of ZZᵀ to the components, which stay spread over the columns throughout."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpipca import rng
from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.statistics import Statistics
from mpipca.engine.summaries import Greatest, Summed
from mpipca.engine.survey import report_gaps, report_mask
from mpipca.engine.transposed import Prepared
from mpipca.errors import note
from mpipca.kernels.blocks import Block
from mpipca.kernels.products import in_lines
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca.solving import require_size
from mpipca.pca.spectrum import SIGN_TIE, Spectrum, judged, real_values, storing_noise
from mpipca.units import count

_FACTS = (
    "feature_mask",
    "fill_values",
    "mean",
    "variances",
    "scale",
    "factor",
)  # after the loadings in a row
_COUNTS = ("masked", "gaps", "constant", "variance")
_ORTHONORMAL = 1e-3  # a Gram matrix this near the identity needs only one round


@dataclass(frozen=True)
class Loadings:
    """`data` has a row for each feature: its rough loadings, which `mixes` finish, and its facts."""

    data: Dataset
    mixes: Array
    shapes: dict[str, tuple[int, ...]]  # of a feature's entry in each of the model's arrays
    n_kept: int

    def vectors(self, block: Block) -> Array:
        return block.values[:, : len(self.mixes)] @ self.mixes

    def of(self, block: Block) -> State:
        """The model's entries for some features, one row each."""
        entries = {"components": self.vectors(block)} | _facts(block, len(self.mixes))
        start = len(self.mixes) + len(_FACTS)
        for name, shape in self.shapes.items():
            if name not in entries:
                entries[name] = block.values[:, start : (start := start + math.prod(shape))].reshape(
                    -1, *shape
                )
        mask = entries["feature_mask"] > 0
        return {
            name: mask if name == "feature_mask" else np.where(mask, np.nan, entries[name].T).T
            for name in self.shapes
        }


def complete(
    view: Dataset, source: Prepared, found: Spectrum, options: PCAOptions, data: Dataset
) -> tuple[PCAModel, Loadings]:
    """One pass over the view, and then some over its small result. `data` is the view by rows."""
    n, k = source.features.count, len(found.values)
    totals = Statistics.of_columns(
        source.totals | dict.fromkeys(("sums", "squares"), np.empty(0)), np.empty(0), None, False, False
    )
    is_real = real_values(found, totals.n - options.subtract_mean) > 0
    rough, sums = _project(view.in_precision(DOUBLE) if found.is_direct else view, source, found, is_real)
    masked, gaps, constant, total_variance = (sums[name].item() for name in _COUNTS)
    require_size(n, source.n_rows - int(masked), options)
    report_mask(int(masked))
    if options.standardize and constant:
        note(f"{count(int(constant), 'constant column')} left unscaled (scale 1).")
    if fills := data.preparation.gaps.missing == "mean":
        report_gaps("mean", int(gaps), 0)

    mixes = _orthonormal(rough, k)
    mixes = mixes * _signs(rough, mixes)
    stored = data.preparation.dtype(data.source.dtype)

    def noise(block: Block) -> State:
        facts = _facts(block, k)
        return {
            "noise": storing_noise(stored, facts["variances"], facts["mean"], facts["factor"])
            @ (block.values[:, :k] @ mixes) ** 2
        }

    ratio = found.statistics.divisor / totals.divisor
    values = found.values * ratio
    spectrum = replace(
        found,
        statistics=replace(totals, total_variance=total_variance),
        values=values,
        vectors=np.empty((k, 0)),
        residuals=(np.sqrt(sums["residuals"]) * values)[:, None],
        rounding=None if found.rounding is None else found.rounding * ratio,
    )
    noises = rough.reduce(Summed(rough.workload, noise, noise=k)).state["noise"]
    model = judged(spectrum, options, data.preparation, noises, n)
    optional = {"scale": options.standardize, "feature_mask": masked, "fill_values": fills}
    mixes = mixes[:, : len(model.components)]
    shapes = {"components": mixes.shape[1:], "mean": ()} | {name: () for name in optional if optional[name]}
    return model, Loadings(rough, mixes, shapes | source.learned_shapes, source.n_rows - int(masked))


def _project(view: Dataset, source: Prepared, found: Spectrum, is_real: Array) -> tuple[Dataset, State]:
    """Zᵀ takes each eigenvector to its component, and its residual to the component's."""
    k, values = len(is_real), np.where(is_real, found.values, np.inf)
    per_singular = 1 / np.sqrt(values * found.statistics.divisor)[:, None]
    outside = found.residuals - (found.residuals @ found.vectors.T) @ found.vectors  # `mixes` remove the rest
    thin = np.vstack([found.vectors, outside / values[:, None]]) * np.tile(per_singular, (2, 1))
    thin = in_lines(thin.T, view.centering.dtype)

    def project(block: Block) -> tuple[Array, State]:
        facts = source.facts(int(block.rows[0]), int(block.rows[-1]) + 1)
        loadings, residuals = np.hsplit(block.times(thin).astype(DOUBLE), 2)
        for null in np.flatnonzero(~is_real):  # any direction outside the others will do
            loadings[:, null] = (rng.uniform(view.seed, "null", block.rows, int(null)) - 0.5) * ~facts.mask
        is_constant = (facts.variances == 0) & ~facts.mask
        counts = facts.mask.sum(), facts.gaps.sum(), is_constant.sum(), facts.variances @ facts.factor**2
        sums = dict(zip(_COUNTS, counts, strict=True)) | {"residuals": np.square(residuals).sum(axis=0)}
        own = facts.mask, facts.fill, facts.mean, facts.variances, facts.scale, facts.factor
        return np.column_stack([loadings, *own, *(values.T for values in facts.learned.values())]), sums

    width = k + len(_FACTS) + sum(map(math.prod, source.learned_shapes.values()))
    return view.spilled(width, project, residuals=k, **dict.fromkeys(_COUNTS, 1))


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


def _facts(block: Block, k: int) -> State:
    return dict(zip(_FACTS, block.values[:, k:].T, strict=False))
