"""Telling a component that rests on one stretch of a chromosome from one that shows ancestry."""

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.summaries import Summed
from mpipca.errors import listing, warn
from mpipca.labels.variants import Variants
from mpipca.models.pca import PCAModel
from mpipca.pca.components.divided import DividedComponents

_BINS = 2000  # of neighbouring variants, whose squared loadings are summed
_SHORT_SHARE = 0.05  # of the variants, in a short stretch
_SHORT_LEAST = 10  # variants that always count as short
_MUCH = 1 / 3  # of a component's squared loadings. Ancestry spreads them over the whole genome
_LEAST_EXCESS = 4  # times the stretch's own share, which few variants reach by chance
_CORE = 0.8  # of what a stretch holds: the part that is named
_UNPLACED = "0"  # PLINK's chromosome for variants without a place


def warn_of_linkage(model: PCAModel, variants: Variants, components: DividedComponents) -> None:
    """Collective: warn of the components whose squared loadings lie mostly in one short stretch."""
    d = len(variants.positions)
    order = variants.in_order
    chromosomes = variants.chromosomes[order]
    edges = _bin_edges(chromosomes)
    n_bins = len(edges) - 1
    bins = np.empty(d, np.int64)
    bins[order] = np.arange(n_bins).repeat(np.diff(edges))

    def squares_by_bin(loadings: Array, features: Array) -> State:
        squares = np.nan_to_num(loadings.T) ** 2
        return {"squares": np.array([np.bincount(bins[features], row, n_bins) for row in squares])}

    k = len(model.explained_variance)
    binned = components.total(squares_by_bin, Summed, squares=(k, n_bins))["squares"]

    # A stretch starts at each bin. It ends after so many variants, or with its chromosome.
    longest = max(_SHORT_LEAST, _SHORT_SHARE * d)
    firsts = edges[:-1]
    chromosome_ends = chromosomes[firsts].searchsorted(chromosomes[firsts], side="right")
    stops = np.minimum(edges.searchsorted(firsts + longest, side="right") - 1, chromosome_ends)
    is_placed = variants[order[firsts]].chromosome_texts != _UNPLACED

    suspects = []
    for number, squares in enumerate(binned[: model.numerical_rank], 1):
        totals = np.r_[0, squares.cumsum()]
        shares = (totals[stops] - totals[:-1]) * is_placed
        heaviest = int(shares.argmax())
        if shares[heaviest] > max(_MUCH, _LEAST_EXCESS * longest / d):
            start, stop = _core(totals, heaviest, int(stops[heaviest]))
            ends = variants[order[[edges[start], edges[stop] - 1]]]
            place = f"{ends.chromosome_texts[0]}:{ends.positions[0]}-{ends.positions[1]}"
            suspects.append(f"PC{number} ({totals[stop] - totals[start]:.0%} of it in {place})")
    if suspects:
        warn(
            f"One short stretch of a chromosome carries {listing(suspects, 5)}. That is linkage, not "
            "ancestry. Prune with plink2 --indep-pairwise 200kb 0.2, and give --select id=@plink2.prune.in."
        )


def _bin_edges(chromosomes: Array) -> Array:
    """Where the bins of variants start, and where the last one ends. No bin spans two chromosomes."""
    d = len(chromosomes)
    bin_size = -(-d // _BINS)
    starts_chromosome = np.r_[True, chromosomes[1:] != chromosomes[:-1]]
    starts_bin = (np.arange(d) % bin_size == 0) | starts_chromosome
    return np.r_[np.flatnonzero(starts_bin), d]


def _core(totals: Array, start: int, stop: int) -> tuple[int, int]:
    """The shortest run of these bins that holds most of their sum. `totals` are the running sums."""
    starts = np.arange(start, stop)
    stops = totals.searchsorted(totals[starts] + _CORE * (totals[stop] - totals[start]))
    best = np.where(stops <= stop, stops - starts, len(totals)).argmin()
    return int(starts[best]), int(stops[best])
