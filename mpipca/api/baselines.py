"""Whose means and trend are removed from a model's input, and a warning where they seem the wrong ones."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from mpipca.arrays import DOUBLE, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.learning import learn_again
from mpipca.engine.runtime import Runtime
from mpipca.errors import require, warn
from mpipca.models.base import Model
from mpipca.parallel.group import Group
from mpipca.preparation.steps.regression import Regress
from mpipca.storage.rows import OutputArray

M = TypeVar("M", bound=Model)

# Deviations of the fit by which a mean may lie off. A warm decade lies two or three away, and one row may
# lie three more.
_USUAL_DRIFT = 5
_OF_ONE_ROW = 3


def with_other(runtime: Runtime, data: Dataset, model: M, of_fit: Regress, is_own: bool) -> M:
    """Collective: the model with the input's own baseline, or with none, in place of the fit's.

    `model` is bound to the data, and lacks `of_fit`. If that was off, the model's mean is the baseline.
    """
    preparation, gaps = model._preparation, model._preparation.gaps
    mean = np.zeros(preparation.features.count) if of_fit.is_on else model._input_means
    require(
        mean is not None, "This model removes no means, so it has no other baseline. Leave out --baseline."
    )
    assert mean is not None
    if gaps.missing == "mean":
        fills = (
            learn_again(data.with_preparation(preparation), gaps).fill_values
            if is_own
            else np.zeros_like(mean)
        )
        preparation = preparation.replacing(replace(gaps, fill_values=fills))
    if not is_own and of_fit.is_on:
        return replace(model, _preparation=preparation)
    asked = Regress(of_fit.center_by, of_fit.detrend) if is_own else Regress()
    step = runtime.group.on_root(asked.along, data.source)
    means = np.zeros((1, len(mean)))
    if is_own:
        step = preparation.taught(learn_again(data.with_preparation(preparation), step))[Regress]
        assert step.group_means is not None
        means = step.group_means
    return replace(model, _preparation=preparation.replacing(replace(step, group_means=means - mean)))


class Means:
    """The mean of the scores, or of the distances, that a pass's threads give, without dropped rows."""

    def __init__(self, arrays: Mapping[str, OutputArray]) -> None:
        (self._name,) = (name for name, array in arrays.items() if array.dtype.kind == "f")
        self._sums = np.zeros(arrays[self._name].shape)
        self._count = 0
        self._lock = threading.Lock()

    def add(self, results: State) -> State:
        """Count these results, and hand them on."""
        rows = results[self._name]
        sums = rows.sum(axis=0, dtype=DOUBLE)
        if np.isnan(sums).any():
            rows = rows[~np.isnan(rows.reshape(len(rows), -1)[:, 0])]
            sums = rows.sum(axis=0, dtype=DOUBLE)
        with self._lock:
            self._sums += sums
            self._count += len(rows)
        return results

    def of_all(self, group: Group) -> tuple[State, int]:
        """Collective: the means over all ranks, and the number of their rows."""
        totals = group.sum(np.append(self._sums, self._count))
        sums = totals[:-1].reshape(self._sums.shape)
        count = int(totals[-1])
        return {self._name: sums / max(1, count)}, count


def warn_of_drift(model: Model, means: State, n_rows: int) -> None:
    """Warn if the mean result of so many rows lies much further from the fit's than chance allows."""
    if n_rows and (drift := model._drift(means)) > _USUAL_DRIFT + _OF_ONE_ROW / np.sqrt(n_rows):
        warn(
            f"On average, these rows lie {drift:,.0f} standard deviations from the fit's. If they are "
            "anomalies already, give --baseline none; to remove their own means, --baseline own. "
            "If neither, check their units."
        )
