"""Letting the steps learn from all columns at once, by passes over the rows.

A fit calls `learn_whole_rows` before it chooses its split. By rows it then calls `learn_columns`. Each takes
the `cost` of the fit, so that a job that cannot fit is refused before these passes.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, spans
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import all_weights
from mpipca.engine.memory.cache import CachedSource
from mpipca.engine.plan import BLOCK_BYTES, COLUMN_BYTES, Cost, Plan, Workload
from mpipca.engine.precision import EXACT
from mpipca.engine.summaries import Moments, Summary
from mpipca.kernels.blocks.base import Block
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.statistics import Statistics
from mpipca.preparation.step import BY_COLUMN, Step
from mpipca.preparation.steps.gaps import Gaps
from mpipca.sources.views.rearranged import RowSubset

# A released checkpoint holds sums about the shift, but not the shift. These three must keep giving it.
_SAMPLE_VALUES = 2**19
_SAMPLE_ROWS = 15, 1024
_MEDIAN_ROWS = 127
_TIES = 1.05  # a step that chooses so many features keeps a few more, which tie with the last

S = TypeVar("S", bound=Step)


def learn_whole_rows(data: Dataset, cost: Cost) -> Dataset:
    """Collective: the data after the steps that need whole rows have learned."""
    preparation = data.preparation
    learners = (step for step in preparation.steps if step.learns and type(step) is not Gaps)
    has_passes = any(not step.can_wait for step in learners)
    if has_passes and not (data.source.layout.is_cheap or data.source.layout.genotype_rows):
        room = data.workload.ledger.allowance("decoded rows")
        data = data.with_preparation(preparation, CachedSource(data.source, data._runtime.cache, room))
    return _learn(data, cost, preparation.of_whole_rows.steps)


def learn_features(data: Dataset, cost: Cost) -> Dataset:
    """Collective: the data after the other steps before `Gaps` have learned, which settles its features."""
    return _learn(data, cost, data.preparation.between(BY_COLUMN, Gaps.place))


def _learn(data: Dataset, cost: Cost, steps: Iterable[Step]) -> Dataset:
    training = _StreamedRows(data, cost, centre=True)
    preparation = data.preparation.learned(training, [step for step in steps if step.learns])
    return data.with_preparation(preparation, training.data.source)


def learn_columns(data: Dataset, cost: Cost, centre: bool = True) -> tuple[Dataset, Array]:
    """Collective: the data after all other steps have learned, with its shift; and some shifted rows (m, d).

    The shift is each column's median in a sample. That is a stored value, so a constant column becomes
    exactly zero and a sparse one stays sparse. It is also within about a standard deviation of the mean, so
    sums of shifted products do not cancel.
    """
    data = learn_features(data, cost)
    steps = data.preparation.between(Gaps.place)
    if all(step.can_wait for step in steps[1:] if step.learns):
        steps = [step for step in steps if not step.can_wait]
    training = _StreamedRows(data, cost, centre)
    training.survey(Gaps.place)
    data = data.with_preparation(data.preparation.learned(training, steps)).centred(training.shift)
    if any(step.changes_rows for step in steps[1:]):
        return data, _sample_of(data)
    training.sample -= training.shift
    return data, np.nan_to_num(training.sample, copy=False, posinf=0, neginf=0)


def learn_again(data: Dataset, step: S) -> S:
    """Collective: a step after it has learned anew, from rows that a model's earlier steps have prepared."""
    training = _StreamedRows(
        data.with_preparation(data.preparation.replacing(step)), learning_cost, centre=True
    )
    training.survey(step.place)
    return step.learned(training)


def learning_cost(workload: Workload, sum_bytes: int = 0) -> Plan:
    """The plan of a pass in which a step sums so many bytes."""
    sample_bytes = 2 * DOUBLE.itemsize * min(workload.n_rows, _SAMPLE_ROWS[0]) * workload.n_features
    column_bytes = COLUMN_BYTES + max(workload.feature_bytes, sum_bytes // workload.n_features)
    return replace(workload, dtype=DOUBLE).scan(reserved=sample_bytes, column_bytes=column_bytes)


def with_learning(plan: Plan, workload: Workload) -> Plan:
    """A solver's plan, with the memory of the passes before it if they need more."""
    return plan.with_peak_memory(learning_cost(workload).memory)


def expected_workload(data: Dataset, slack: float = 1) -> Workload:
    """The workload that the steps will leave, as far as that is known before they have learned.

    A step that keeps a given number of features is taken to keep `slack` times as many.
    """
    most = int(slack * data.preparation.most_features)
    return replace(data.workload, n_features=min(data.workload.n_features, most))


class _StreamedRows:
    """The `TrainingRows` of a whole dataset. Each sum is a pass, which a checkpoint remembers."""

    def __init__(self, data: Dataset, cost: Cost, centre: bool) -> None:
        self.data = data
        self._cost = cost
        self._centre = centre
        self.shift = np.zeros(0)
        self._moments: State | None = None

    @property
    def n_rows(self) -> int:
        return self.data.source.n_rows

    def width(self, step: Step) -> int:
        return self.data.preparation.before(step.place).n_kept

    @property
    def unseen(self) -> Array:
        return np.asarray(np.isnan(self.sample).all(axis=0))

    @property
    def weights(self) -> Array | None:
        return all_weights(self.data)

    def survey(self, place: int) -> None:
        """Sample the rows that reach this place, and take their medians for the shift."""
        self.sample = _sample_of(self._before(place).planned(learning_cost, self._later_memory))
        self.shift = _medians(self.sample)

    def summed(self, step: Step, empty: State, add: Callable[[State, Block], None], stage: str = "") -> State:
        def located(sums: State, block: Block) -> None:
            with self.data.preparation.before(step.place).locating(self.data.source):
                add(sums, block)

        return self._reduce(step, lambda workload: _Sums(step, workload, empty, located), stage)

    def statistics(self, step: Step) -> Statistics:
        self._moments = self._moments or self._reduce(step, Moments)
        noise = self.data.preparation.noise
        found = Statistics.of(self._moments, self.shift, self._centre, standardize=True, noise=noise)
        found.require_finite()
        return found

    def advance(self, step: Step, preparation: Preparation) -> Preparation:
        source = self.data.source
        step.report(step.findings(), preparation, source)
        if step.place < Gaps.place:
            step = self.data.agreed(step)
            preparation, kept = step.narrowed(preparation.replacing(step), source)
            if kept is not None:
                source = RowSubset(source, kept)
                preparation = preparation.replacing(*(own.of_rows(kept) for own in preparation.steps))
        self.data = self.data.with_preparation(preparation, source)
        if isinstance(step, Gaps):
            self._mask(step)
        elif step.place > Gaps.place and step.changes_rows:
            self._follow(step)
        return preparation

    def _mask(self, gaps: Gaps) -> None:
        """Drop the masked columns from the shift and the sample. The features are then known.

        So a job that cannot fit is refused here, before further passes.
        """
        if gaps.means is not None:
            self.shift = np.where(self.unseen, np.nan_to_num(gaps.means, posinf=0, neginf=0), self.shift)
        self.shift = self.data.precision.as_shift(gaps.kept(self.shift))
        self.sample = gaps.kept(self.sample)
        _ = self.data.preparation.factor  # weights that are missing are refused now
        self.data.workload.checked_plan(self._cost)

    def _follow(self, step: Step) -> None:
        """Move the shift to where a step leaves the values."""
        self._moments = None
        if step.leaves == "centred":
            self.shift = np.zeros_like(self.shift)
        elif step.leaves == "elsewhere":
            self.survey(step.place + 1)

    def _before(self, place: int) -> Dataset:
        return self.data.in_precision(EXACT).with_preparation(self.data.preparation.before(place))

    def _later_memory(self, memory: int) -> int:
        return expected_workload(self.data, _TIES).memory_needed(self._cost, memory)

    def _reduce(self, step: Step, make: Callable[[Workload], Summary], stage: str = "") -> State:
        view = self._before(step.place)
        summary = make(view.workload)
        if step.place >= Gaps.place:
            view = view.centred(self.shift)
        view = view.planned(partial(learning_cost, sum_bytes=summary.nbytes), self._later_memory)
        return view.journal.remember(f"{step.name} {stage}".strip(), lambda: view.reduce(summary).state)


class _Sums(Summary):
    """The sums that a step asks for."""

    def __init__(
        self, step: Step, workload: Workload, empty: State, add: Callable[[State, Block], None]
    ) -> None:
        self.kind = step.name
        self.state = empty
        self._add = add
        self.block_rows = (0 if step.decodes else workload.genotype_rows) or workload.rows_in(BLOCK_BYTES, 1)

    def absorb(self, block: Block) -> None:
        self._add(self.state, block)


def _sample_of(data: Dataset) -> Array:
    size = int(np.clip(_SAMPLE_VALUES // data.workload.n_features, *_SAMPLE_ROWS))
    return data.take(data.sample_rows(size, "survey", run=max(1, size // _MEDIAN_ROWS)))


def _medians(sample: Array) -> Array:
    """The lower median (d) of each column's values in a sample; 0 if it has none."""
    rows = sample[:: max(1, len(sample) // _MEDIAN_ROWS)] if np.isfinite(sample).all() else sample
    medians = np.zeros(rows.shape[1])
    for part in spans(0, len(medians), _SAMPLE_VALUES // len(rows)) if len(rows) else ():
        columns = np.sort(rows[:, part].T, axis=1)  # NaN sorts last
        middle = np.maximum(0, (~np.isnan(columns)).sum(axis=1) - 1) // 2
        medians[part] = columns[np.arange(len(columns)), middle]
    return np.nan_to_num(medians, posinf=0, neginf=0)
