"""The top panels of a PCA model: its scree, with North's errors, and the cumulative share."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mpipca.models.pca import PCAModel
from mpipca.plots import style

_MOST_MARKERS = 40
_WIDE_RANGE = 100  # a ratio from which the axis is logarithmic


def draw(figure: Any, model: PCAModel) -> None:
    """Draw a model's scree and its cumulative share."""
    scree, *others = figure.subplots(1, 1 if model._is_estimate else 2, squeeze=False)[0]
    variances, shares = model.explained_variance, model.explained_variance_ratio
    numbers = np.arange(1, len(shares) + 1)
    line = {"marker": "o" if len(shares) <= _MOST_MARKERS else None, "markersize": 3, "color": style.BLUE}
    if model._is_estimate:
        scree.plot(numbers, variances, **line)
        scree.set(title="Scree", ylabel="variance, overestimated")
    else:
        cap_size = 3 * bool(line["marker"])
        scree.errorbar(numbers, variances, model.variance_errors, capsize=cap_size, elinewidth=0.8, **line)
        scree.set(title="Scree, with North's errors", ylabel="variance")
    if model.rotated_variance is not None:
        scree.plot(numbers, model.rotated_variance, "s--", markersize=3, color=style.RED, label="rotated")
        scree.legend()
    if 0 < _WIDE_RANGE * shares[-1] < shares[0]:
        scree.set_yscale("log")
    else:
        scree.set_ylim(bottom=0)
    for cumulative in others:
        cumulative.plot(numbers, shares.cumsum(), **line)
        cumulative.set(title=f"Cumulative variance: {shares.sum():.1%}", ylim=(0, 1.03))
        cumulative.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (scree, *others):
        axes.set_xlabel("component")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
