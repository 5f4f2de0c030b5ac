"""Models as short tables."""

from itertools import accumulate
from typing import TYPE_CHECKING

from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.models.base import Model
    from mpipca.models.kmeans import KMeansModel
    from mpipca.models.pca import PCAModel

_MOST_LINES = 12


def pca_table(model: "PCAModel") -> str:
    """A PCA's variances and their shares, under a title."""
    header = f"{'component':>9}  {'variance':>14}"
    title = _title("PCA", model)
    lines = [f"{number:>9}  {variance:>14.8g}" for number, variance in enumerate(model.explained_variance, 1)]
    if model._is_estimate:
        title += ": an estimate that runs high; --mode krylov measures variances and their shares"
    else:
        shares = model.explained_variance_ratio
        header = f"{header}  {'share':>7}  {'cumulative':>10}"
        title = title + _remarks(model)
        cells = zip(lines, shares, accumulate(shares), strict=True)
        lines = [f"{line}  {share:>7.2%}  {total:>10.2%}" for line, share, total in cells]
    if model.rotated_variance is not None:
        header = f"{header}  {'rotated':>14}"
        rotated = zip(lines, model.rotated_variance, strict=True)
        lines = [f"{line}  {variance:>14.8g}" for line, variance in rotated]
    return "\n".join([title, "", header, *_shortened(lines)])


def kmeans_table(model: "KMeansModel") -> str:
    """The sizes of a model's clusters, and its loss."""
    sizes = model.cluster_sizes
    lines = [f"{number:>9}  {size:>14,}  {size / model.n_samples:>7.2%}" for number, size in enumerate(sizes)]
    header = f"{'cluster':>9}  {'rows':>14}  {'share':>7}"
    msd = model._fit_losses["msd"]
    loss = f"inertia {model.inertia:.10g}, msd {msd:.10g}, {count(model.n_iter, 'iteration')}"
    title = _title("k-means", model) + (", cosine" if model.metric == "cosine" else "") + _remarks(model)
    return "\n".join([title, "", *_tried(model), header, *_shortened(lines), "", loss])


def _tried(model: "KMeansModel") -> list[str]:
    if model.tried_k is None or model.tried_inertia is None or model.tried_silhouette is None:
        return []
    tried = zip(model.tried_k, model.tried_inertia, model.tried_silhouette, strict=True)
    lines = [
        f"{k:>9}  {inertia:>14.8g}  {silhouette:>10.4f}" + ("  saved" if k == model._k else "")
        for k, inertia, silhouette in tried
    ]
    return [f"{'k':>9}  {'inertia':>14}  {'silhouette':>10}", *lines, ""]


def _title(name: str, model: "Model") -> str:
    *outer, last = model.feature_shape
    features = " x ".join([*(f"{size:,}" for size in outer), count(last, "feature")])
    return f"{name} of {count(model.n_samples, 'row')} of {features}, mode {model.mode}"


def _remarks(model: "Model") -> str:
    reason = model.record.get("reason")
    iterations = model.record.get("n_iter", 0)
    remarks = f", {count(iterations, 'iteration')}" if model.kind == "pca" and iterations > 1 else ""
    return remarks + (f" (auto: {reason})" if reason else "") + ("" if model.converged else ", NOT converged")


def _shortened(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 2], f"{'...':>9}", lines[-1]]
