"""The steps for genotypes, or any dosages from 0 to 2: dropping variants, and scaling by allele frequency."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mpipca.arrays import Array, State, add_to
from mpipca.errors import note, require
from mpipca.kernels.blocks.base import Block
from mpipca.preparation.rows import Rows
from mpipca.preparation.step import Step, StepRequest, TrainingRows, by_feature, entry, setting
from mpipca.sources.base import Source
from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation

_ROUNDING = 1e-12  # a share that equals its limit stays
_NO_DOSAGE = (
    "is {value}, and so no dosage from 0 to 2, which --scale-alleles, --min-maf and --max-missing need. "
    "Store gaps as NaN."
)


@dataclass(frozen=True, eq=False)
class VariantFilter(Step, name="variant filters", place=64, needs_whole_rows=False):
    """Drops the variants that are rare, or that too many people lack."""

    min_maf: float | None = setting("min_maf")
    max_missing: float | None = setting("max_missing")
    flags: Array | None = entry(None, by_feature=True)
    frequencies: Array | None = entry(None, by_feature=True)
    rare: int = entry(None, 0)
    gappy: int = entry(None, 0)

    decodes = False

    @property
    def is_on(self) -> bool:
        return self.min_maf is not None or self.max_missing is not None

    @property
    def learns(self) -> bool:
        return self.flags is None

    def learned(self, training: TrainingRows) -> Self:
        frequencies, gap_shares = _census(training, self)
        is_gappy = gap_shares > (1 if self.max_missing is None else self.max_missing) + _ROUNDING
        is_rare = ~is_gappy & (np.minimum(frequencies, 1 - frequencies) < (self.min_maf or 0) - _ROUNDING)
        dropped = {"rare": int(is_rare.sum()), "gappy": int(is_gappy.sum())}
        return replace(self, flags=~(is_rare | is_gappy), frequencies=frequencies, **dropped)

    def narrowed(self, preparation: "Preparation", source: Source) -> tuple["Preparation", Array | None]:
        assert self.flags is not None
        if ScaleAlleles in preparation:  # which then needs no pass of its own
            preparation = preparation.replacing(ScaleAlleles(True, self.frequencies))
        return preparation.of_features(self.flags), None

    def findings(self) -> dict[str, int]:
        return {"rare": self.rare, "gappy": self.gappy}

    def report(self, findings: Mapping[str, int], preparation: "Preparation", source: Source) -> None:
        limits = {"gappy": f"--max-missing {self.max_missing}", "rare": f"--min-maf {self.min_maf}"}
        dropped = " and ".join(
            f"{findings[why]:,} by {limit}" for why, limit in limits.items() if findings[why]
        )
        left = preparation.features.count - findings["rare"] - findings["gappy"]
        require(left, f"No variant of {source.name} is left: it loses {dropped}. Widen the limits.")
        if dropped:
            note(f"Kept {count(left, 'variant')}, and dropped {dropped}.")


@dataclass(frozen=True, eq=False)
class ScaleAlleles(Step, name="allele frequencies", place=66, needs_whole_rows=False):
    """Gives (g - 2p) / √(2p(1 - p)). It only fills the gaps with 2p: the products centre and scale."""

    scale_alleles: bool = setting("scale_alleles", False)
    frequencies: Array | None = by_feature("allele_frequencies")

    leaves, decodes = "in place", False

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        given, options = request.read.scale_alleles, request.options
        if not (request.source.layout.genotype_rows if given is None else given):
            return cls()
        conflicts = {
            "--no-subtract-mean": options.get("subtract_mean") is False,
            "--metric cosine": options.get("metric") == "cosine",
            "--missing drop-rows": request.read.missing == "drop-rows",
        }
        for option, is_given in conflicts.items():
            require(
                not is_given,
                f"--scale-alleles, the default for a .bed, centres each variant and fills its gaps, so it "
                f"does not go with {option}. Leave that out, or give --no-scale-alleles.",
            )
        return cls(True)

    @property
    def learns(self) -> bool:
        return self.frequencies is None

    def learned(self, training: TrainingRows) -> Self:
        return replace(self, frequencies=_census(training, self)[0])

    @property
    def factor(self) -> Array | None:
        if self.frequencies is None:
            return None
        variances = 2 * self.frequencies * (1 - self.frequencies)
        return np.where(variances > 0, variances, np.inf) ** -0.5

    def apply(self, rows: Rows) -> Rows:
        assert self.frequencies is not None
        _require_dosages(rows)
        return rows.filled(2 * self.frequencies)


def _census(training: TrainingRows, step: Step) -> tuple[Array, Array]:
    """Each variant's allele frequency among those who have a value, or 0; and its share of gaps."""

    def add(census: State, block: Block) -> None:
        _require_dosages(Rows(block.values, block.rows))
        own = block.gap_census()
        add_to(census, {"present": own["present"], "sums": own["sums"], "weight": block.totals["weight"]})

    d = training.width(step)
    census = training.summed(step, {"present": np.zeros(d), "sums": np.zeros(d), "weight": np.zeros(1)}, add)
    is_called = census["present"] > _ROUNDING * census["weight"]
    frequencies = census["sums"] / np.where(is_called, 2 * census["present"], np.inf)
    frequencies[frequencies > 1 - _ROUNDING] = 1  # weights round the sums
    return frequencies, 1 - census["present"] / census["weight"]


def _require_dosages(rows: Rows) -> None:
    if not rows.are_genotypes:
        rows.refuse((rows.stored < 0) | (rows.stored > 2), _NO_DOSAGE)
