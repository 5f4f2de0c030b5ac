"""The step that deals with missing values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mpipca.arrays import Array, State, add_to, as_dense, expand_columns
from mpipca.errors import note, require
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.values.coded import Coded
from mpipca.preparation.rows import GAP, BadValue, Rows
from mpipca.preparation.step import FindColumns, Step, TrainingRows, by_feature, entry, setting
from mpipca.sources.base import Source
from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation


@dataclass(frozen=True, eq=False)
class Gaps(Step, name="census", place=70, needs_whole_rows=False):
    """Masks the columns that are missing in every row, such as land in a map of the sea, and mends others.

    After it, any value that is not finite is an error. Without it, a preparation lets gaps through.
    """

    missing: str = setting("missing", "error", must_agree=False)
    mask: Array | None = by_feature("feature_mask", is_required=False)
    fill_values: Array | None = by_feature("fill_values", is_required=False)
    is_guessed: bool = entry(None, False)  # the mask is a sample's, and so is checked on all rows
    means: Array | None = entry(None)  # of the values that are there, if a pass has counted them
    gaps: int = entry(None, 0)
    dropped_rows: int = entry(None, 0)

    is_on = True

    def learned(self, training: TrainingRows) -> Self:
        if self.missing == "error" and not training.unseen.all():
            return replace(self, mask=training.unseen, is_guessed=True) if training.unseen.any() else self
        d = training.width(self)
        empty = {name: np.zeros(d) for name in ("present", "sums")}
        empty |= {"gaps": np.zeros(d, np.int64), "rows_by_gaps": np.zeros(d + 1, np.int64)}
        census = training.summed(self, empty, _count)
        n = int(census["rows_by_gaps"].sum())
        mask = census["gaps"] == n
        with np.errstate(all="ignore"):
            means = training.shift + census["sums"] / census["present"]
        fill_values = np.where(mask, np.nan, np.where(np.isfinite(means), means, training.shift))
        return replace(
            self,
            mask=mask if mask.any() else None,
            fill_values=fill_values if self.missing == "mean" else None,
            means=means,
            gaps=int(census["gaps"][~mask].sum()),
            dropped_rows=n - int(census["rows_by_gaps"][mask.sum()]) if self.drops_rows else 0,
        )

    def findings(self) -> dict[str, int]:
        masked = 0 if self.mask is None else int(self.mask.sum())
        return {"masked": masked, "gaps": self.gaps, "dropped": self.dropped_rows}

    def report(self, findings: Mapping[str, int], preparation: "Preparation", source: Source) -> None:
        masked, gaps, dropped = (findings.get(name, 0) for name in ("masked", "gaps", "dropped"))
        has_columns = masked < preparation.features.count
        require(has_columns, f"Every value of {source.name} is missing. Choose another array or region.")
        has_rows = dropped < source.n_rows
        require(has_rows, f"Every row of {source.name} has a gap. Use --missing mean, or --drop-columns.")
        self.tell(gaps, dropped)
        if masked:
            verb = "is" if masked == 1 else "are"
            note(f"Left out {count(masked, 'column')} that {verb} missing in every row.")

    def tell(self, gaps: int, dropped: int) -> None:
        """Tell the user how many gaps were filled, or how many rows were dropped for theirs."""
        if gaps and self.drops_rows:
            note(f"Dropped {count(dropped, 'row')} with {count(gaps, 'missing value')}.")
        elif gaps:
            note(f"Filled {count(gaps, 'missing value')} with column means.")

    @property
    def changes_rows(self) -> bool:
        return self.mask is not None or self.missing != "error"

    @property
    def computes_values(self) -> bool:
        return self.missing == "mean"

    @property
    def decodes(self) -> bool:
        return self.drops_rows

    @property
    def drops_rows(self) -> bool:
        return self.missing == "drop-rows"

    def apply(self, rows: Rows) -> Rows:
        if self.mask is not None:
            if self.is_guessed:
                _require_missing(rows, np.flatnonzero(self.mask))
            rows = rows.columns(np.flatnonzero(~self.mask))
        if self.missing == "error" or not (gaps := rows.count_gaps()):
            return rows
        if self.drops_rows:
            mended = rows.only(np.flatnonzero(rows.row_sums(np.isnan(rows.stored)) == 0))
        else:
            assert self.fill_values is not None
            mended = rows.filled(self.kept(self.fill_values))
        return replace(mended, gaps=gaps)

    def column_before(self, column: int) -> int:
        return column if self.mask is None else int(np.flatnonzero(~self.mask)[column])

    def for_columns(self, find: FindColumns) -> Self:
        return replace(self, is_guessed=False)

    def kept(self, values: Array) -> Array:
        """An array (..., d) without the masked columns."""
        return values if self.mask is None else values[..., ~self.mask]

    def expanded(self, values: Array, blank: float = np.nan) -> Array:
        """The reverse of `kept`, with `blank` in the masked columns."""
        return values if self.mask is None else expand_columns(values, ~self.mask, blank)


def _count(census: State, block: Block) -> None:
    """Add each column's gaps, the weight and the sum of its values, and the rows with each number of gaps."""
    by_gaps = np.bincount(block.gaps_by_row(), minlength=len(census["rows_by_gaps"]))
    add_to(census, block.gap_census() | {"rows_by_gaps": by_gaps})


def _require_missing(rows: Rows, masked: Array) -> None:
    """Refuse a value in a column that a sample showed as masked. The sample's first row then has a gap."""
    values = rows.columns(masked).values
    if isinstance(values, Coded) and (values.codes == values.codes[:1]).all():
        values = values[:1]  # which saves decoding the others
    has_value = ~np.isnan(as_dense(values)).all(axis=0)
    if has_value.any():
        raise BadValue(0, int(masked[has_value.argmax()]), GAP)
