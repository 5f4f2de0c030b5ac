"""A preparation: the steps in their order, and the features that they start from."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType
from mpipca.errors import InputError, require
from mpipca.labels.features import Features, align
from mpipca.labels.grid import Grid
from mpipca.preparation.rows import BadValue, Rows
from mpipca.preparation.steps import Direction, Log, Mask, MendGaps, Normalize, Scale, Select, Step
from mpipca.sources.base import Source
from mpipca.storage.documents import Document

_STEPS = {
    "normalize": Normalize,
    "select": Select,
    "log": Log,
    "mask": Mask,
    "gaps": MendGaps,
    "scaling": Scale,
    "direction": Direction,
}


@dataclass(frozen=True, eq=False)
class Preparation:
    """The steps' arrays have an entry for each selected feature, masked ones included."""

    features: Features  # the selected ones
    input_features: int
    sample_axis: int | str = 0
    normalize: Normalize = field(default_factory=Normalize)
    select: Select = field(default_factory=Select)
    log: Log = field(default_factory=Log)
    mask: Mask = field(default_factory=Mask)
    gaps: MendGaps = field(default_factory=MendGaps)
    scaling: Scale = field(default_factory=Scale)
    direction: Direction = field(default_factory=Direction)

    @classmethod
    def none_for(cls, source: Source) -> "Preparation":
        return cls(source.features, source.features.count)

    @cached_property
    def steps(self) -> list[Step]:
        """In order, each with the entries of the columns that reach it."""
        fill = self.gaps.fill_values
        gaps = self.gaps if fill is None else replace(self.gaps, fill_values=self.mask.kept(fill))
        return [
            self.normalize,
            self.select,
            self.log,
            self.mask,
            gaps,
            replace(self.direction, _factor=self.factor),
        ]

    @property
    def n_kept(self) -> int:
        mask = self.mask.feature_mask
        return self.features.count - (0 if mask is None else int(mask.sum()))

    @property
    def factor(self) -> Array | None:
        """What each kept column is multiplied by, after centring."""
        factor = self.scaling.factor
        return None if factor is None else self.mask.kept(factor)

    @property
    def computes_values(self) -> bool:
        rescales = self.normalize.is_on or self.direction.metric == "cosine"
        return rescales or self.log.log1p or self.gaps.missing == "mean"

    @property
    def changes_rows(self) -> bool:
        selects = self.select.feature_index is not None or self.mask.feature_mask is not None
        return selects or self.computes_values or self.gaps.missing != "error"

    def dtype(self, stored: DType) -> DType:
        return DOUBLE if self.computes_values else stored

    def apply(self, rows: Rows, source: Source) -> Rows:
        for number, step in enumerate(self.steps):
            try:
                rows = step.apply(rows)
            except BadValue as bad:
                raise _located(bad, self.steps[:number], source) from None
        return rows

    @property
    def of_whole_rows(self) -> "Preparation":
        """The first steps, which need no statistic of the columns."""
        return replace(self, mask=Mask(), gaps=MendGaps(), scaling=Scale(), direction=Direction())

    def position(self, source: Source, row: int, selected: int) -> str:
        return source.position(row, self.select.column_before(selected))

    def require_finite(self, prepared: Rows, source: Source) -> None:
        try:
            prepared.require_finite()
        except BadValue as bad:
            raise _located(bad, self.steps, source) from None

    def name_of(self, kept: int) -> str:
        selected, names = self.mask.column_before(kept), self.features.names
        return names[selected] if names else str(self.select.column_before(selected))

    def bound_to(self, source: Source) -> "Preparation":
        """This preparation with its features found in other input, which it must fit."""
        found, index = source.features, self.select.feature_index
        measured = self.normalize.measured_columns
        measures_chosen = measured is not None and index is not None and measured.sum() == len(index)
        require(
            not self.normalize.is_on or measures_chosen or found.count == self.input_features,
            f"{source.name} has {found.count:,} features, but the model normalizes each row over "
            f"{self.input_features:,}. Give input with the same columns as the fit had.",
        )
        are_named = self.features.names and found.names
        if are_named or index is None or found.count != self.input_features:
            refusal = (
                f"{source.name} does not fit the model: {{difference}}. Check --dataset and --sample-axis."
            )
            index = align(self.features, found, refusal, usual=index)
        found.require_numbers(source.name, index)
        mask = Mask(self.mask.feature_mask)
        if measures_chosen:
            measured = None if index is None else np.isin(np.arange(found.count), index)
        normalize = replace(self.normalize, measured_columns=measured)
        return replace(self, input_features=found.count, normalize=normalize, select=Select(index), mask=mask)

    def stored(self) -> dict[str, Any]:
        features = self.features
        entries = {"input_features": self.input_features, "sample_axis": self.sample_axis}
        entries |= {
            name: value
            for step in _STEPS
            for name, value in vars(getattr(self, step)).items()
            if name[0] != "_"
        }
        labels = {"feature_shape": features.shape, "feature_names": features.names}
        return entries | labels | (features.grid.stored() if features.grid else {})

    @classmethod
    def restore(cls, document: Document) -> "Preparation":
        stored = document.attributes | document.arrays
        shape = tuple(int(size) for size in np.ravel(stored["feature_shape"]))
        features = Features(shape, stored.get("feature_names"), Grid.restore(stored))
        steps = {
            name: kind(**{item.name: stored.get(item.name) for item in fields(kind)})
            for name, kind in _STEPS.items()
        }
        return cls(features, stored["input_features"], stored["sample_axis"], **steps)


def _located(bad: BadValue, earlier_steps: list[Step], source: Source) -> InputError:
    column = bad.column
    for step in reversed(earlier_steps):
        column = step.column_before(column)
    return InputError(f"{source.position(bad.row, column)} {bad.problem}")
