"""The steps that scale: each column by its deviation, and each row to its direction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.errors import listing, note
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.centering import Centering
from mpipca.kernels.values.residuals import Residuals
from mpipca.preparation.rows import Rows
from mpipca.preparation.statistics import Statistics
from mpipca.preparation.step import Step, TrainingRows, by_feature, entry, setting
from mpipca.sources.base import Source
from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation

_NAMED_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class Standardize(Step, name="scale", place=90, needs_whole_rows=False):
    """Divides each column by its deviation. The products do that, so later steps see unscaled values."""

    standardize: bool = setting("standardize", False)
    scale: Array | None = by_feature("scale")
    constant_columns: Array | None = entry(None)

    leaves = "in place"
    can_wait = True
    decodes = False

    def learned(self, training: TrainingRows) -> Self:
        return self.taught(training.statistics(self))

    def taught(self, statistics: Statistics) -> Self:
        """The step with the scale of these statistics."""
        constant = np.flatnonzero(statistics.variances == 0)
        return replace(self, scale=statistics.scale, constant_columns=constant)

    def findings(self) -> dict[str, int]:
        return {"constant": 0 if self.constant_columns is None else len(self.constant_columns)}

    def report(self, findings: Mapping[str, int], preparation: "Preparation", source: Source | None) -> None:
        if findings["constant"] and self.constant_columns is None:  # each rank knows only its own
            note(f"{count(findings['constant'], 'constant column')} left unscaled (scale 1).")
        elif findings["constant"] and self.constant_columns is not None:
            named, others = np.split(self.constant_columns, [_NAMED_COLUMNS])
            names = listing([*map(preparation.name_of, named), *others], _NAMED_COLUMNS)
            note(f"Constant columns are left unscaled (scale 1): {names}.")

    @property
    def factor(self) -> Array | None:
        return None if self.scale is None else 1 / self.scale


@dataclass(frozen=True, eq=False)
class Direction(Step, name="direction", place=120, needs_whole_rows=True):
    """For the cosine metric: scales each weighted row to length 1, and drops those of length 0."""

    metric: str | None = setting("metric")
    weights: Array | None = entry(None)  # of the columns
    least_length: float = entry(None, 0)  # a shorter row holds only the rounding of earlier steps

    drops_rows, why_dropped = True, "for having no direction"

    @property
    def is_on(self) -> bool:
        return self.metric == "cosine"

    def placed_in(self, preparation: "Preparation") -> Self:
        weights = preparation.factor
        noise = preparation.noise * (1 if weights is None else weights)
        return replace(self, weights=weights, least_length=float(np.linalg.norm(noise)))

    def apply(self, rows: Rows) -> Rows:
        lengths = self._lengths(rows)
        if (is_null := lengths <= self.least_length).any():
            rows.only(np.flatnonzero(is_null)).require_finite()
            rows = rows.only(np.flatnonzero(~is_null))
            lengths = lengths[~is_null]
        if isinstance(rows.values, Residuals):
            return replace(rows, values=rows.values.scaled(1 / lengths))
        return rows.divided(lengths)

    def _lengths(self, rows: Rows) -> Array:
        if isinstance(rows.values, Residuals):
            centering = Centering(np.zeros(rows.values.shape[1]), DOUBLE, self.weights)
            return np.sqrt(make_block(rows.values, rows.numbers, centering).squared_norms)
        weights = self.weights
        weighted = rows if weights is None else rows.with_stored(rows.stored * rows.by_column(weights))
        return weighted.lengths()
