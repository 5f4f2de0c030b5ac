"""The step that limits outlying values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpipca.arrays import Array, Matrix, is_sparse, with_values
from mpipca.errors import require
from mpipca.kernels.values.residuals import Residuals
from mpipca.preparation.rows import Rows
from mpipca.preparation.step import Step, StepRequest, TrainingRows, by_feature, setting


@dataclass(frozen=True, eq=False)
class Clip(Step, name="clip", place=100, needs_whole_rows=False):
    """Limits each column to its mean plus or minus so many of its deviations."""

    deviations: float | None = setting("clip")
    limits: Array | None = by_feature("clip_limits")  # (2, d), in the units of the rows

    leaves = "in place"

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        is_scaled = request.options.get("standardize")
        require(is_scaled or not request.read.clip, "--clip counts standard deviations. Add --standardize.")
        return super().requested(request)

    def learned(self, training: TrainingRows) -> Self:
        statistics = training.statistics(self)
        assert self.deviations is not None and statistics.scale is not None
        reach = np.outer([-self.deviations, self.deviations], statistics.scale)
        return replace(self, limits=statistics.mean + reach)

    def apply(self, rows: Rows) -> Rows:
        assert self.limits is not None
        values = rows.values
        low, high = self.limits
        if isinstance(values, Residuals):
            return replace(rows, values=replace(values, stored=_clipped(values.stored, low, high, values)))
        if is_sparse(values):
            return replace(rows, values=_clipped(values, low, high, None))
        return replace(rows, values=_limited(np.asarray(values), low, high))


def _limited(values: Array, low: Array, high: Array) -> Array:
    """The values within their limits. An infinite one stays, so that it is still refused."""
    return np.where(np.isinf(values), values, np.clip(values, low, high))


def _clipped(stored: Matrix, low: Array, high: Array, residuals: Residuals | None) -> Matrix:
    """Sparse rows within their limits, or so that their `residuals` are.

    Zeros change only where the limits exclude them, and such columns are mostly stored anyway.
    """
    from scipy import sparse

    columns, values = stored.indices, stored.data
    fitted = 0 if residuals is None else residuals.fitted_at_stored()
    limited = _limited(values, low[columns] + fitted, high[columns] + fitted)
    clipped = with_values(stored, limited)
    least, most = (0, 0) if residuals is None else residuals.fitted_range()
    if not (moving := np.flatnonzero((low + most > 0) | (high + least < 0))).size:
        return clipped
    fitted = 0 if residuals is None else residuals.fitted(moving)
    dense = clipped[:, moving].toarray()
    change = _limited(dense, low[moving] + fitted, high[moving] + fitted) - dense
    changes = sparse.coo_array(np.where(np.isfinite(dense), change, 0))
    places = changes.row, moving[changes.col]
    clipped = clipped + sparse.csr_array((changes.data, places), shape=stored.shape)
    clipped.sort_indices()
    return clipped
