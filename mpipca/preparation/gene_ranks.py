"""How variable each gene is, from the genes' means and variances."""

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError
from mpipca.preparation.statistics import Statistics

_BINS = 20  # of genes by their means, as in scanpy
_NO_MEAN = 1e-12  # in place of a mean of 0, as in scanpy
# Of the loess, as in Seurat.
_SPAN = 0.3
_DEGREE = 2
_LEAST_GENES = 15  # with fewer, a span holds no more points than the curve has coefficients


def dispersion_scores(means: Array, variances: Array) -> Array:
    """How far each gene's dispersion stands out among genes of a like mean; NaN if it does not vary."""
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
    return scores


def highest(scores: Array, wanted: int) -> Array:
    """Flags so many of the highest scores. Ties are all kept."""
    ranked = np.sort(scores[~np.isnan(scores)])[::-1][:wanted]
    return np.asarray(scores >= ranked.min(initial=np.inf))


def first_varying(order: Array, wanted: int, batches: list[Statistics]) -> Array:
    """Flags so many genes in this order, of those that vary in some batch."""
    varies = np.any([batch.variances > 0 for batch in batches], axis=0)
    return np.isin(np.arange(len(order)), order[varies[order]][:wanted])


def expected_variances(means: Array, variances: Array) -> Array:
    """The loess of the variances on the means, in logarithms. A gene that does not vary gets 1."""
    from skmisc.loess import loess

    varies = variances > 0
    expected = np.ones(len(means))
    try:
        if len(np.unique(means[varies])) < _LEAST_GENES:
            raise ValueError("too few genes differ in their means")
        curve = loess(np.log10(means[varies]), np.log10(variances[varies]), span=_SPAN, degree=_DEGREE)
        curve.fit()
    except ValueError as error:
        raise InputError(
            f"--variable-genes-method variance finds no curve through the genes ({error}). Drop the rarest "
            "with --min-cells, leave out small batches, or give --variable-genes-method dispersion."
        ) from None
    expected[varies] = 10**curve.outputs.fitted_values
    return expected
