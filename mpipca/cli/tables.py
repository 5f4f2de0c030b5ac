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
    shares = model.explained_variance_ratio
    lines = [
        f"{number:>9}  {variance:>14.8g}  {share:>7.2%}  {total:>10.2%}"
        for number, (variance, share, total) in enumerate(
            zip(model.explained_variance, shares, accumulate(shares), strict=True), 1
        )
    ]
    header = f"{'component':>9}  {'variance':>14}  {'share':>7}  {'cumulative':>10}"
    return "\n".join([_title("PCA", model), "", header, *_shortened(lines)])


def kmeans_table(model: "KMeansModel") -> str:
    sizes = model.cluster_sizes
    lines = [f"{number:>9}  {size:>14,}  {size / model.n_samples:>7.2%}" for number, size in enumerate(sizes)]
    header = f"{'cluster':>9}  {'rows':>14}  {'share':>7}"
    msd = model.inertia / model.n_samples
    loss = f"inertia {model.inertia:.10g}, msd {msd:.10g}, {count(model.n_iter, 'iteration')}"
    return "\n".join([_title("k-means", model), "", header, *_shortened(lines), "", loss])


def _title(name: str, model: "Model") -> str:
    reason, features = model.record.get("reason"), " x ".join(f"{size:,}" for size in model.feature_shape)
    title = f"{name} of {model.n_samples:,} rows of {features} features, mode {model.mode}"
    if model.mode == "randomized":
        return f"{title}: an estimate; --mode krylov measures its residuals"
    if model.mode == "power" and model.record:
        title += f", {count(model.record['n_iter'], 'iteration')}"
    return title + (f" (auto: {reason})" if reason else "") + ("" if model.converged else ", NOT converged")


def _shortened(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 2], f"{'...':>9}", lines[-1]]
