"""The steps that take the selected columns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mpipca.arrays import Array
from mpipca.preparation.rows import Rows
from mpipca.preparation.step import FindColumns, Step, StepRequest, entry

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation


@dataclass(frozen=True, eq=False)
class Select(Step, name="select", place=30, needs_whole_rows=True):
    """Picks the selected columns. The steps before it see all of the input's."""

    index: Array | None = entry("feature_index")

    is_on = True
    computes_values = False
    decodes = False

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        return cls(request.index)

    @property
    def changes_rows(self) -> bool:
        return self.index is not None

    def placed_in(self, preparation: "Preparation") -> Self:
        return self if preparation.read_columns is None else replace(self, index=None)

    def apply(self, rows: Rows) -> Rows:
        rows = rows if self.index is None else rows.columns(self.index)
        return rows if rows.sizes is None else replace(rows.divided(rows.sizes), sizes=None)

    def column_before(self, column: int) -> int:
        return column if self.index is None else int(self.index[column])


@dataclass(frozen=True, eq=False)
class Blank(Step, name="blank", place=40, needs_whole_rows=False):
    """Makes gaps of the cells that lie in a selection's grid, but outside the selection."""

    outside: Array | None = entry(None, by_feature=True)  # a model's mask takes over from it

    computes_values = False

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        return cls(request.outside)

    def apply(self, rows: Rows) -> Rows:
        assert self.outside is not None
        return rows.with_stored(np.where(self.outside, np.float32(np.nan), rows.stored))

    def for_columns(self, find: FindColumns) -> Self:
        return replace(self, outside=None)
