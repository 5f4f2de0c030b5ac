"""A preparation: the steps in their order, and the features that they start from."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType
from mpipca.errors import InputError, require
from mpipca.labels.alignment import align, are_labelled
from mpipca.labels.features import Features
from mpipca.preparation.regression import Clip, Regress
from mpipca.preparation.rows import GAP, BadValue, Rows
from mpipca.preparation.steps import (
    Blank,
    Direction,
    FewGenes,
    Log,
    Mask,
    MendGaps,
    Normalize,
    Rescale,
    Scale,
    Select,
    Step,
)
from mpipca.sources.base import Source
from mpipca.storage.documents import Document

# The steps' arrays whose last axis has an entry for each selected feature, masked ones included.
BY_FEATURE = (
    "feature_mask",
    "fill_values",
    "group_means",
    "trend",
    "clip_limits",
    "scale",
    "feature_weights",
)
_STEPS = {
    "cells": FewGenes,
    "normalize": Normalize,
    "select": Select,
    "log": Log,
    "mask": Mask,
    "gaps": MendGaps,
    "regress": Regress,
    "clipping": Clip,
    "scaling": Scale,
    "direction": Direction,
}

S = TypeVar("S", bound=Step)


@dataclass(frozen=True, eq=False)
class Preparation:
    features: Features  # the selected ones
    input_features: int
    sample_axis: int | str = 0
    cells: FewGenes = field(default_factory=FewGenes)
    normalize: Normalize = field(default_factory=Normalize)
    select: Select = field(default_factory=Select)
    blank: Blank = field(default_factory=Blank)  # not stored: the mask takes over from it
    log: Log = field(default_factory=Log)
    mask: Mask = field(default_factory=Mask)
    gaps: MendGaps = field(default_factory=MendGaps)
    regress: Regress = field(default_factory=Regress)
    clipping: Clip = field(default_factory=Clip)
    scaling: Scale = field(default_factory=Scale)
    direction: Direction = field(default_factory=Direction)

    @classmethod
    def none_for(cls, source: Source) -> "Preparation":
        return cls(source.features, source.features.count)

    @cached_property
    def picked_first(self) -> Array | None:
        """The selected columns, if no step needs others, so that a source may skip those."""
        needs_others = self.cells.is_on or (
            self.normalize.is_on and not self._are_selected(self.normalize.measured_columns)
        )
        return None if needs_others else self.select.feature_index

    @cached_property
    def steps(self) -> list[Step]:
        """In order, each with the entries of the columns that reach it."""
        first: list[Step] = [self.cells, self.normalize, self.select]
        if self.picked_first is not None:
            first = [self.select, replace(self.normalize, measured_columns=None)]
        late = (self.gaps, self.regress, self.clipping)
        direction = replace(self.direction, _factor=self.factor)
        return [*first, Rescale(), self.blank, self.log, self.mask, *map(self.of_kept, late), direction]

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
        rescales = self.normalize.is_on or self.direction.is_on
        has_learned = self.regress.group_means is not None or self.clipping.clip_limits is not None
        return rescales or has_learned or self.log.log1p or self.gaps.missing == "mean"

    @property
    def changes_rows(self) -> bool:
        selects = self.select.feature_index is not None or self.mask.feature_mask is not None
        return (
            selects
            or self.computes_values
            or self.gaps.missing != "error"
            or self.cells.is_on
            or self.blank.is_on
        )

    def dtype(self, stored: DType) -> DType:
        if self.computes_values:
            return DOUBLE
        return np.result_type(stored, np.float32) if self.blank.is_on else stored

    def apply(self, rows: Rows, source: Source, is_picked: bool = False) -> Rows:
        """`is_picked` says that the rows hold only the columns `picked_first`, if there are such."""
        skipped = is_picked and self.picked_first is not None
        for number, step in enumerate(self.steps[skipped:], skipped):
            try:
                rows = step.apply(rows)
            except BadValue as bad:
                raise _located(bad, self.steps[:number], source) from None
        return rows

    @property
    def of_whole_rows(self) -> "Preparation":
        """The first steps, which need no statistic of the columns."""
        late = ("mask", "gaps", "regress", "clipping", "scaling", "direction")
        return replace(self, **{name: _STEPS[name]() for name in late})

    def continued_by(self, fitted: "Preparation") -> "Preparation":
        """These first steps, and a model's others."""
        first = {name: getattr(self, name) for name in ("input_features", "cells", "normalize", "select")}
        return replace(fitted, **first, blank=Blank(), mask=Mask(fitted.mask.feature_mask))

    def with_arrays(self, arrays: dict[str, Any]) -> "Preparation":
        """With these of the steps' arrays in place of its own."""
        steps = {name: getattr(self, name) for name in _STEPS}
        changes = {
            name: {key: arrays[key] for key in vars(step) if key in arrays} for name, step in steps.items()
        }
        return replace(self, **{name: replace(step, **changes[name]) for name, step in steps.items()})

    def refusal(self, bad: BadValue, source: Source, selected: int) -> InputError:
        return _located(BadValue(bad.row, selected, bad.problem), [self.select], source)

    def require_finite(self, prepared: Rows, source: Source) -> None:
        try:
            prepared.require_finite()
        except BadValue as bad:
            raise _located(bad, self.steps, source) from None

    def name_of(self, kept: int) -> str:
        selected, names = self.mask.column_before(kept), self.features.names
        return names[selected] if names else str(self.select.column_before(selected))

    def bound_to(self, source: Source) -> "Preparation":
        """This preparation with its features and its groups found in other input, which it must fit."""
        found, index = source.features, self.select.feature_index
        refusal = f"{source.name} does not fit the model: {{difference}}. Check --dataset and --sample-axis."
        if are_labelled(self.features, found) or index is None or found.count != self.input_features:
            index = align(self.features, found, refusal, usual=index)
        found.require_numbers(source.name, index)

        def rebound(flags: Array | None, names: list[str] | None) -> Array | None:
            """The columns over which a row is measured."""
            if self._are_selected(flags) or (
                flags is None and self.select.feature_index is None and found.names
            ):
                return None if index is None else np.isin(np.arange(found.count), index)
            if names and found.names:
                usual = None if flags is None else np.flatnonzero(flags)
                own = align(Features((len(names),), names), found, refusal, usual=usual)
                return None if own is None else np.isin(np.arange(found.count), own)
            require(
                found.count == self.input_features,
                f"{source.name} has {found.count:,} features, but the model measures each row over "
                f"{self.input_features:,}. Give input with the same columns as the fit had.",
            )
            return flags

        cells, normalize = replace(self.cells, _is_done=None), self.normalize
        if cells.is_on:
            cells = replace(cells, counted_columns=rebound(cells.counted_columns, cells.counted_names))
        if normalize.is_on:
            normalize = replace(
                normalize, measured_columns=rebound(normalize.measured_columns, normalize.measured_names)
            )
        first = replace(
            self, input_features=found.count, cells=cells, normalize=normalize, select=Select(index)
        )
        return replace(first.continued_by(self), regress=self.regress.bound_to(source))

    def stored(self) -> dict[str, Any]:
        entries = {"input_features": self.input_features, "sample_axis": self.sample_axis}
        for step in _STEPS:
            entries |= {name: value for name, value in vars(getattr(self, step)).items() if name[0] != "_"}
        return entries | self.features.stored()

    @classmethod
    def restore(cls, document: Document) -> "Preparation":
        stored = document.attributes | document.arrays
        steps = {
            name: kind(**{item.name: stored.get(item.name) for item in fields(kind)})
            for name, kind in _STEPS.items()
        }
        return cls(Features.restore(stored), stored["input_features"], stored["sample_axis"], **steps)

    def _are_selected(self, flags: Array | None) -> bool:
        index = self.select.feature_index
        return flags is not None and index is not None and int(flags.sum()) == len(index)

    def of_kept(self, step: S) -> S:
        arrays = {
            name: value for name, value in vars(step).items() if name in BY_FEATURE and value is not None
        }
        return replace(step, **{name: self.mask.kept(value) for name, value in arrays.items()})


def _located(bad: BadValue, earlier_steps: list[Step], source: Source) -> InputError:
    column = bad.column
    for step in reversed(earlier_steps):
        column = step.column_before(column)
    part, row, own = source.cell(bad.row, column)
    problem = (bad.problem == GAP and part.why_missing(row, own)) or bad.problem
    return InputError(f"{source.position(bad.row, column)} {problem}")
