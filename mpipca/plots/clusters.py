"""The top panels of a k-means model: its clusters' sizes, and how the k that were tried compare."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from mpipca.arrays import Array
from mpipca.models.kmeans import KMeansModel
from mpipca.plots import style

_MOST_BARS = 150
_MOST_TICKS = 10
_WIDE_RANGE = 8  # a ratio from which an axis is logarithmic


def draw(figure: Any, model: KMeansModel) -> None:
    """Draw the sizes of a model's clusters, and its curves over k if it has any."""
    ks = model.tried_k
    inertia = model.tried_inertia
    silhouette = model.tried_silhouette
    if ks is None or inertia is None or silhouette is None:
        _sizes(figure.subplots(), model)
        return
    elbow, scores, sizes = figure.subplots(1, 3)
    _against_k(elbow, ks, inertia, model._k)
    elbow.set(title="Elbow", ylabel="inertia")
    _against_k(scores, ks, silhouette, model._k)
    scores.set(title=f"Best silhouette at k = {model._k:,}", ylabel="silhouette, sampled")
    _sizes(sizes, model)


def _against_k(axes: Any, ks: Array, values: Array, saved: int) -> None:
    order = np.argsort(ks)
    axes.plot(ks[order], values[order], marker="o", markersize=4, color=style.BLUE)
    axes.plot(saved, values[ks == saved], marker="o", markersize=8, color=style.RED)
    axes.set(xlabel="k", xscale="log" if ks.max() >= _WIDE_RANGE * ks.min() else "linear")
    ticks = ks[order][:: -(-len(ks) // _MOST_TICKS)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)


def _sizes(axes: Any, model: KMeansModel) -> None:
    sizes = model.cluster_sizes
    if len(sizes) <= _MOST_BARS:
        axes.bar(np.arange(len(sizes)), sizes, color=style.BLUE)
        axes.set_xlabel("cluster")
    else:
        axes.stairs(np.sort(sizes)[::-1], fill=True, color=style.BLUE)
        axes.set_xlabel(f"clusters by falling size; the median has {np.median(sizes):,.0f} rows")
    msd = model._fit_losses["msd"]
    axes.set(title=f"Sizes of {len(sizes):,} clusters; msd {msd:,.6g}", ylabel="rows")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
