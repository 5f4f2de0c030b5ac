"""Highly variable genes by Satija et al. (2015), as scanpy's default flavour finds them."""

import numpy as np

from mpipca.arrays import Array

_BINS = 20
_NO_MEAN = 1e-12


def most_variable(sums: Array, squares: Array, weight: float, count: int) -> Array:
    """Flags the genes whose dispersion stands out most among genes of a like mean. Ties are all kept."""
    means = sums / weight
    variances = (squares - weight * means**2) / (weight - 1)
    means = np.where(means == 0, _NO_MEAN, means)
    dispersions = np.log(np.where(variances > 0, variances / means, np.nan))
    levels = np.log1p(means)
    bins = np.digitize(levels, np.linspace(levels.min(), levels.max(), _BINS + 1)[1:-1], right=True)
    scores = np.full(len(means), np.nan)
    for number in np.unique(bins):
        own = np.flatnonzero((bins == number) & ~np.isnan(dispersions))
        if len(own) > 1:
            scores[own] = (dispersions[own] - dispersions[own].mean()) / dispersions[own].std(ddof=1)
        else:  # a gene alone in its bin
            scores[own] = 1
    ranked = np.sort(scores[~np.isnan(scores)])[::-1][:count]
    return np.asarray(scores >= ranked.min(initial=np.inf))
