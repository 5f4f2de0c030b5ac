"""Highly variable genes by Satija et al. (2015), as scanpy's default flavour finds them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, add_to
from mpipca.errors import require, warn
from mpipca.kernels.blocks import Block
from mpipca.preparation.rows import Rows
from mpipca.preparation.statistics import Statistics
from mpipca.preparation.step import Asked, Step, Table, entry, setting
from mpipca.preparation.steps.gaps import Gaps
from mpipca.sources.base import Source
from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation

_BINS = 20
_NO_MEAN = 1e-12


@dataclass(frozen=True, eq=False)
class VariableGenes(Step, name="dispersions", place=50, needs_whole_rows=True):
    """Chooses columns by the dispersion of their counts, so it comes before the logarithm."""

    wanted: int | None = setting("variable_genes")
    are_logarithms: bool = entry(None, False)  # already, and so are turned back
    allows_gaps: bool = entry(None, False)  # rows that have any are then passed over
    flags: Array | None = entry(None)

    @classmethod
    def requested(cls, asked: Asked) -> Self:
        read = asked.read
        return cls(read.variable_genes, not read.log1p, read.missing not in (None, "error"))

    @property
    def is_on(self) -> bool:
        return self.wanted is not None

    @property
    def most_features(self) -> int | None:
        return self.wanted if self.flags is None else None

    def learned(self, table: Table) -> Self:
        d = table.width(self)
        sizes = {"count": 1, "weight": 1, "sums": d, "squares": d}
        moments = table.summed(self, {name: np.zeros(size) for name, size in sizes.items()}, self._add)
        has_two = moments["count"][0] > 1 or moments["weight"][0] > 1
        require(has_two, "--variable-genes needs two rows without gaps. Choose the columns with --columns.")
        require(
            np.isfinite(moments["squares"]).all(),
            "--variable-genes takes the values for logarithms, and they are too large for that. "
            "For counts, add --log1p.",
        )
        found, wanted = Statistics.of(moments, np.zeros(d), centre=True), self.wanted or 0
        flags = _most_variable(found.mean, found.variances, wanted)
        require(flags.any(), "No column varies, so --variable-genes finds none. Check --dataset.")
        if flags.sum() < wanted:
            warn(
                f"Only {count(int(flags.sum()), 'column')} vary, fewer than --variable-genes {wanted}. "
                "All of those are used."
            )
        return replace(self, flags=flags)

    def narrowed(self, preparation: "Preparation", source: Source) -> tuple["Preparation", Array | None]:
        assert self.flags is not None
        return preparation.of_features(self.flags), None

    def _add(self, moments: State, block: Block) -> None:
        if not np.isfinite(block.column_sums).all():
            rows = Gaps("drop-rows" if self.allows_gaps else "error").apply(Rows(block.values, block.rows))
            rows.require_finite()
            block = block.subset(block.rows.searchsorted(rows.numbers))
        if self.are_logarithms:
            rows = Rows(block.values, block.rows)
            block = block.holding(rows.with_stored(np.expm1(rows.stored, dtype=DOUBLE)).values)
        add_to(moments, block.moments())


def _most_variable(means: Array, variances: Array, wanted: int) -> Array:
    """Flags the genes whose dispersion stands out most among genes of a like mean. Ties are all kept."""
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
    ranked = np.sort(scores[~np.isnan(scores)])[::-1][:wanted]
    return np.asarray(scores >= ranked.min(initial=np.inf))
