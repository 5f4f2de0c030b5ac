"""Telling a component that rests on one stretch of a chromosome from one that shows ancestry."""

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.summaries import Summed
from mpipca.errors import listing, warn
from mpipca.labels.variants import Variants
from mpipca.models.pca import PCAModel
from mpipca.pca.components.divided import DividedComponents

_BINS = 2000  # of neighbouring variants, whose squared loadings are summed
_SHORT_SHARE, _SHORT_LEAST = 0.05, 10  # a short stretch has this share of the variants, or so many
_MUCH = 1 / 3  # of a component's squared loadings. Ancestry spreads them over the whole genome
_LEAST_EXCESS = 4  # times the stretch's own share, which few variants reach by chance
_CORE = 0.8  # of what a stretch holds: the part that is named
_UNPLACED = "0"  # PLINK's chromosome for variants without a place


def warn_of_linkage(model: PCAModel, variants: Variants, components: DividedComponents) -> None:
    """Collective."""
    d, order = len(variants.positions), variants.in_order
    bin_size, chromosomes = -(-d // _BINS), variants.chromosomes[order]
    is_first = (np.arange(d) % bin_size == 0) | np.r_[True, chromosomes[1:] != chromosomes[:-1]]
    edges, bins = np.r_[np.flatnonzero(is_first), d], np.empty(d, np.int64)
    bins[order] = is_first.cumsum() - 1

    def squares(vectors: Array, features: Array) -> State:
        columns = np.nan_to_num(vectors.T) ** 2
        return {"squares": np.array([np.bincount(bins[features], own, len(edges) - 1) for own in columns])}

    by_bin = components.total(squares, Summed, squares=(len(model.explained_variance), len(edges) - 1))[
        "squares"
    ]
    longest = max(_SHORT_LEAST, _SHORT_SHARE * d)
    stops = edges.searchsorted(edges[:-1] + longest, side="right") - 1
    stops = np.minimum(stops, chromosomes[edges[:-1]].searchsorted(chromosomes[edges[:-1]], side="right"))
    is_placed = variants[order[edges[:-1]]].chromosome_texts != _UNPLACED
    found = []
    for number, own in enumerate(by_bin[: model.numerical_rank], 1):
        totals = np.r_[0, own.cumsum()]
        shares = (totals[stops] - totals[:-1]) * is_placed
        if shares.max() > max(_MUCH, _LEAST_EXCESS * longest / d):
            start, stop = _core(totals, int(shares.argmax()), int(stops[shares.argmax()]))
            ends = variants[order[[edges[start], edges[stop] - 1]]]
            place = f"{ends.chromosome_texts[0]}:{ends.positions[0]}-{ends.positions[1]}"
            found.append(f"PC{number} ({totals[stop] - totals[start]:.0%} of it in {place})")
    if found:
        warn(
            f"One short stretch of a chromosome carries {listing(found, 5)}. That is linkage, not ancestry. "
            "Prune with plink2 --indep-pairwise 200kb 0.2, and give --select id=@plink2.prune.in."
        )


def _core(totals: Array, start: int, stop: int) -> tuple[int, int]:
    """The shortest run of these bins that holds most of their sum. `totals` are the running sums."""
    starts = np.arange(start, stop)
    stops = totals.searchsorted(totals[starts] + _CORE * (totals[stop] - totals[start]))
    best = np.where(stops <= stop, stops - starts, len(totals)).argmin()
    return int(starts[best]), int(stops[best])
