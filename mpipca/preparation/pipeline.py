"""A preparation: the steps in their order, and the features that they start from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType, Index, State
from mpipca.errors import InputError, require
from mpipca.labels.alignment import align, are_labelled
from mpipca.labels.features import Features
from mpipca.preparation.rows import GAP, BadValue, Rows
from mpipca.preparation.statistics import Statistics
from mpipca.preparation.step import BY_COLUMN, Step, TrainingRows
from mpipca.preparation.steps import KINDS
from mpipca.preparation.steps.gaps import Gaps
from mpipca.preparation.steps.scaling import Standardize
from mpipca.preparation.steps.selecting import Blank, Select
from mpipca.sources.base import Source
from mpipca.storage.documents import Document

# The steps' fields that files hold, by their names there.
STORED = {entry.stored_as: entry for kind in KINDS for entry in kind.entries().values() if entry.stored_as}

S = TypeVar("S", bound=Step)


@dataclass(frozen=True, eq=False)
class Preparation:
    """The steps of a job or a model, in their order. `preparation[Kind]` gives the step of a kind.

    The steps before `BY_COLUMN` always run on whole rows. The others may run on a few columns. The *selected*
    features are those after `Select`, and the *kept* ones those of them that `Gaps` does not mask.
    """

    features: Features  # the selected ones
    input_features: int
    sample_axis: int | str = 0
    steps: tuple[Step, ...] = ()  # those that are on. Their arrays cover the masked features too
    sample_places: tuple[int, ...] = ()  # where the fit's input had its sample axes, if several

    @classmethod
    def none_for(cls, source: Source) -> "Preparation":
        """The preparation that leaves a source's rows as they are."""
        return cls(source.features, source.features.count)

    def __getitem__(self, kind: type[S]) -> S:
        """The step of this kind, or one that is off."""
        return next((step for step in self.steps if isinstance(step, kind)), None) or kind()

    def __contains__(self, kind: type[Step]) -> bool:
        return any(type(step) is kind for step in self.steps)

    def replacing(self, *steps: Step) -> "Preparation":
        """The preparation with these steps, in place of its own of the same kinds."""
        by_place = {step.place: step for step in (*self.steps, *steps)}
        return replace(self, steps=tuple(step for _, step in sorted(by_place.items()) if step.is_on))

    def without(self, kind: type[Step]) -> "Preparation":
        return replace(self, steps=tuple(step for step in self.steps if type(step) is not kind))

    def before(self, place: int) -> "Preparation":
        """The preparation of only the steps before this place."""
        features = self.features if place > Select.place else Features((self.input_features,))
        steps = tuple(step for step in self.steps if step.place < place)
        return replace(self, features=features, steps=steps)

    @property
    def of_whole_rows(self) -> "Preparation":
        """The preparation of the steps that always run on whole rows."""
        return self.before(BY_COLUMN)

    @property
    def column_steps(self) -> list[Step]:
        """The steps that may run on a few columns at a time."""
        return self.between(BY_COLUMN)

    def between(self, first: float, stop: float = np.inf) -> list[Step]:
        """The steps from one place on, and before another."""
        return [step for step in self.steps if first <= step.place < stop]

    @property
    def after_gaps(self) -> list[Step]:
        return self.between(Gaps.place + 1)

    @property
    def can_go_by_columns(self) -> bool:
        """Whether the split by columns can run these steps."""
        # By columns, the rows with gaps are found before any step has learned.
        drops_late = self.gaps.drops_rows and self.between(BY_COLUMN, Gaps.place)
        return not drops_late and not any(step.needs_whole_rows for step in self.column_steps)

    @property
    def nbytes(self) -> int:
        """What the steps hold for this job alone, such as each row's group."""
        names = (
            (step, name) for step in self.steps for name, one in step.entries().items() if not one.stored_as
        )
        return sum(getattr(getattr(step, name), "nbytes", 0) for step, name in names)

    # Its features

    @property
    def gaps(self) -> Gaps:
        """The step that holds the mask."""
        return self[Gaps]

    @property
    def input_index(self) -> Array:
        """The place of each selected feature in the input."""
        index = self[Select].index
        return np.arange(self.input_features) if index is None else index

    @cached_property
    def n_kept(self) -> int:
        """The number of features that solvers see."""
        return self.features.count - self.gaps.findings()["masked"]

    @property
    def most_features(self) -> int:
        """How many the steps will leave, as far as that is known before they have learned."""
        return min([self.features.count, *filter(None, (step.most_features for step in self.steps))])

    @cached_property
    def factor(self) -> Array | None:
        """What each kept column is multiplied by, after centring. Standardizing undoes earlier factors."""
        steps = self.between(Standardize.place) if Standardize in self else self.steps
        factors = [factor for step in steps if (factor := self._of_kept(step).factor) is not None]
        return reduce(np.multiply, factors) if factors else None

    @cached_property
    def noise(self) -> Array | float:
        """The deviation up to which each kept column counts as constant."""
        return sum(self._of_kept(step).noise for step in self.steps)

    def name_of(self, kept: int) -> str:
        """The name of a kept column, or else its number in the input."""
        selected = self.gaps.column_before(kept)
        names = self.features.names
        return names[selected] if names else str(self[Select].column_before(selected))

    def of_features(self, flags: Array) -> "Preparation":
        """The preparation of only these of its features."""
        if flags.all():
            return self
        steps = (_with_each_array(step, lambda _, array: array[..., flags]) for step in self.steps)
        narrow = replace(self, features=self.features.subset(np.flatnonzero(flags)))
        return narrow.replacing(*steps, Select(self.input_index[flags]))

    def of_columns(self, start: int, stop: int) -> "Preparation":
        """The `column_steps`, for rows that hold only this range of the features."""
        index = self[Select].index
        select = Select(np.arange(start, stop) if index is None else index[start:stop])
        steps = (_with_each_array(step, lambda _, one: one[..., start:stop]) for step in self.column_steps)
        return replace(self, features=Features((stop - start,)), steps=(select, *steps))

    # Learning

    def learned(self, training: TrainingRows, steps: Iterable[Step]) -> "Preparation":
        """The preparation after these of its steps have learned from some rows, one after the other."""
        preparation = self
        for kind in map(type, steps):
            if not preparation.n_kept:  # a few columns may all be masked
                break
            if preparation[kind].learns:
                preparation = preparation.taught(preparation._of_kept(preparation[kind]).learned(training))
            preparation = training.advance(preparation[kind], preparation)
        return preparation

    def taught(self, step: Step) -> "Preparation":
        """The preparation with a step that has learned from the columns that reach it."""
        if step.place > Gaps.place:
            step = _with_each_array(step, lambda _, array: self.gaps.expanded(array))
        return self.replacing(step)

    def statistics(self, moments: State, shift: Array, centre: bool) -> Statistics:
        """The statistics of its rows. They hold the scale if that is still to be learned."""
        waits = Standardize in self and self[Standardize].scale is None
        return Statistics.of(moments, shift, centre, self.factor, waits, self.noise)

    def scaled_by(self, statistics: Statistics) -> "Preparation":
        """The preparation with the scale that waited for these statistics."""
        if statistics.scale is None:
            return self
        step = self[Standardize].taught(statistics)
        step.report(step.findings(), self, None)
        return self.taught(step)

    # Applying

    @property
    def changes_rows(self) -> bool:
        return any(step.changes_rows for step in self.steps)

    @property
    def decodes(self) -> bool:
        """Whether some step needs genotypes as numbers."""
        return any(step.decodes for step in self.steps)

    def dtype(self, stored: DType) -> DType:
        """The type of its rows' values, if the source's have this one."""
        if any(step.computes_values for step in self.steps):
            return DOUBLE
        return np.result_type(stored, SINGLE) if Blank in self else stored

    @cached_property
    def read_columns(self) -> Array | None:
        """The selected columns, if no step needs others, so that a source may skip those."""
        index = self[Select].index
        earlier = self.before(Select.place).steps
        is_enough = index is not None and all(step.reads_only(index) for step in earlier)
        return index if is_enough else None

    def read(self, source: Source, rows: Index) -> Rows:
        """These rows of the source, prepared."""
        numbers = range(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return self.apply(Rows(source.read(rows, self.read_columns), numbers), source)

    def apply(self, rows: Rows, source: Source, kinds: Iterable[type[Step]] = ()) -> Rows:
        """Pass rows that hold the `read_columns` through all steps, or through those of some kinds."""
        for step in self._applied:
            if not kinds or type(step) in kinds:
                with self.locating(source, step.place):
                    rows = step.apply(rows)
        return rows

    def invert(self, values: Array, numbers: Array) -> Array:
        """Undo what can be undone, in dense rows of all selected features."""
        for step in reversed(self.steps):
            values = step.invert(values, numbers)
        return values

    def require_finite(self, prepared: Rows, source: Source) -> None:
        """Refuse prepared rows that hold a gap or an infinity, by its place in the source."""
        with self.locating(source):
            prepared.require_finite()

    @contextmanager
    def locating(self, source: Source, place: float = np.inf) -> Iterator[None]:
        """Turn a bad value among the columns that reach this place into a message about the input."""
        try:
            yield
        except BadValue as bad:
            column = bad.column
            for step in reversed(self.steps):
                if step.place < place or (type(step) is Select and self.read_columns is not None):
                    column = step.column_before(column)
            part, row, own = source.cell(bad.row, column)
            problem = (bad.problem == GAP and part.why_missing(row, own)) or bad.problem
            raise InputError(f"{source.position(bad.row, column)} {problem}") from None

    # Meeting other input

    def bound_to(self, source: Source) -> "Preparation":
        """This preparation with its features and its groups found in other input, which it must fit."""
        theirs = source.features
        refusal = f"{source.name} does not fit the model"
        cure = "Check --dataset and --sample-axis."
        index_in_fit = self[Select].index
        is_same_width = theirs.count == self.input_features
        index: Array | None
        if index_in_fit is not None and is_same_width and not are_labelled(self.features, theirs):
            index = index_in_fit
        else:
            index = align(self.features, theirs, refusal, cure, usual=index_in_fit)
        theirs.require_numbers(source.name, index)

        def find(flags: Array | None, names: list[str] | None) -> Array | None:
            """See `FindColumns`."""
            places_in_fit = None if flags is None else np.flatnonzero(flags)
            if places_in_fit is None:
                are_the_selected = index_in_fit is None and bool(theirs.names)
            else:
                are_the_selected = np.array_equal(places_in_fit, np.sort(self.input_index))
            if are_the_selected:
                places = index
            elif names and theirs.names:
                places = align(Features((len(names),), names), theirs, refusal, cure, usual=places_in_fit)
            else:
                require(
                    is_same_width,
                    f"{source.name} has {theirs.count:,} features, but the model measures each row over "
                    f"{self.input_features:,}. Give input with the same columns as the fit had.",
                )
                return flags
            return None if places is None else np.isin(np.arange(theirs.count), places)

        steps = (step.for_columns(find) for step in self.steps)
        return replace(self, input_features=theirs.count).replacing(*steps, Select(index)).for_rows(source)

    def for_rows(self, source: Source | None, are_scores: bool = False) -> "Preparation":
        """This preparation for other rows: the source's, or ones without labels."""
        steps: list[Step] = []
        for step in self.steps:
            are_all_used = not are_scores and not any(earlier.drops_rows for earlier in steps)
            steps.append(step.for_rows(source, are_all_used, are_scores))
        return self.replacing(*steps)

    # Storing

    @property
    def arrays(self) -> State:
        """Its stored arrays that run over the features, by their stored names."""
        entries = self._entries().items()
        return {name: value for name, value in entries if STORED[name].by_feature and value is not None}

    def with_arrays(self, arrays: Mapping[str, Array | None]) -> "Preparation":
        """The preparation with such arrays in place of its own."""
        return self.replacing(*(_with_each_array(step, arrays.get, even_absent=True) for step in self.steps))

    def stored(self) -> dict[str, Any]:
        """All that a file holds of it, by the stored names."""
        own: dict[str, Any] = {"input_features": self.input_features, "sample_axis": self.sample_axis}
        own |= {"sample_places": self.sample_places} if self.sample_places else {}
        return own | self._entries() | self.features.stored()

    @classmethod
    def restore(cls, file: Document, attributes: Iterable[str], arrays: Iterable[str]) -> "Preparation":
        """The preparation in a file whose owner claims these other entries. Any more are refused."""
        stored = file.attributes | file.arrays
        own = cls(Features.restore(stored), file.attributes["input_features"], file.attributes["sample_axis"])
        own = replace(own, sample_places=tuple(map(int, stored.get("sample_places", ()))))
        for kind in KINDS:
            entries = {name: entry for name, entry in kind.entries().items() if entry.stored_as in stored}
            own = own.replacing(kind(**{name: stored[str(one.stored_as)] for name, one in entries.items()}))
        file.require_claimed([*attributes, *STORED, *own.stored()], [*arrays, *own.stored()])
        for name in (name for name in own._entries() if STORED[name].is_required):
            _ = file.arrays[name]  # which refuses a file without it
        return own

    def _entries(self) -> dict[str, Any]:
        return {
            entry.stored_as: getattr(step, name)
            for step in self.steps
            for name, entry in step.entries().items()
            if entry.stored_as
        }

    @cached_property
    def _applied(self) -> list[Step]:
        return [self._of_kept(step).placed_in(self) for step in self.steps]

    def _of_kept(self, step: S) -> S:
        """The step with the entries of the columns that reach it."""
        is_after_mask = step.place > Gaps.place
        return _with_each_array(step, lambda _, array: self.gaps.kept(array)) if is_after_mask else step


def _with_each_array(step: S, change: Callable[[Any, Any], Any], even_absent: bool = False) -> S:
    """The step with each array over the features changed, by a function of its stored name and its value."""
    arrays = {
        name: change(entry.stored_as, getattr(step, name))
        for name, entry in step.entries().items()
        if entry.by_feature and (even_absent or getattr(step, name) is not None)
    }
    return replace(step, **arrays) if arrays else step
