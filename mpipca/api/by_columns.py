"""Using a PCA model that is too large for one rank.

Each rank reads its own columns of it and of the input.
"""

from collections.abc import Callable

import numpy as np

from mpipca.api.outputs import report_mended
from mpipca.arrays import DOUBLE, Shape, State, spans
from mpipca.engine.by_columns.access import ColumnAccess
from mpipca.engine.by_columns.views import stored_columns
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import all_weights
from mpipca.engine.plan import BLOCK_BYTES, COLUMN_BYTES, Demand, Plan, Workload
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Gathered, Summed
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.centering import Centering
from mpipca.models.loading import ModelReader
from mpipca.models.pca import PCAModel
from mpipca.preparation.rows import Rows
from mpipca.sources.memory import MemorySource
from mpipca.units import MIB

_SCORE_COPIES = 4  # for each thread
_PART_COPIES = 6  # of a window's part of the model
_LARGE_MODEL = 128 * MIB  # for each rank to hold whole, with its copies


def is_better(split: str | None, data: Dataset, k: int, model_bytes: int, is_direct: bool) -> bool:
    """Whether to use a model by columns, given the value of --split.

    An input that must first be exchanged goes so only if the whole model would not fit.
    """
    rows = data.workload
    if split not in (None, "auto"):
        return split == "columns"
    if rows.genotype_rows:  # they are stored by columns
        return rows.fits(_cost(rows, ColumnAccess.to(data, rows), k))
    if _score_bytes(rows, k) > model_bytes:
        return False
    fits = rows.fits(rows.scan(reserved=model_bytes + rows.ledger.allowance("passes beside a model")))
    return not fits or (is_direct and model_bytes > _LARGE_MODEL)


class Projection:
    """The `scores` (n, k) of all rows, on every rank, as sums over the ranks' columns.

    A dropped row's are NaN.
    """

    def __init__(self, data: Dataset, reader: ModelReader, k: int) -> None:
        self._data = data
        self._reader = reader
        n = data.source.n_rows
        data.workload.checked_plan(lambda rows: _cost(rows, ColumnAccess.to(data, rows), k))
        view, self._numbers = stored_columns(data)
        self._view = view.planned(lambda own: _cost_on_view(own, k))

        def project(model: PCAModel, rows: Rows) -> State:
            sums = {"scores": np.zeros((n, k)), "dropped": np.ones(n), "gaps": np.array(rows.gaps)}
            sums["dropped"][rows.numbers] = 0
            if len(rows) and model._preparation.n_kept:
                centering = model._centering(data.precision.products, is_sparse=False)
                block = make_block(rows.values, rows.numbers, centering)
                sums["scores"][rows.numbers] = model._projector(centering)(block)
            return sums

        sums = self._reduce(project, scores=(n, k), dropped=n, gaps=1)
        self.scores = sums["scores"]
        self._kept = np.flatnonzero(sums["dropped"] == 0)
        self.scores[sums["dropped"] > 0] = np.nan
        report_mended(data, int(sums["gaps"][0]), n - len(self._kept))

    def errors(self) -> State:
        """Collective: the rows' count, their weight and their total squared error.

        The scores must be plain.
        """
        scores = self.scores[self._kept]
        weights = all_weights(self._data)
        weights = np.ones(len(scores)) if weights is None else weights[self._kept]

        def error(model: PCAModel, rows: Rows) -> State:
            kept = model._preparation.gaps.kept
            centering = Centering(kept(model.mean), DOUBLE, model._preparation.factor)
            values = rows.among(self._kept).values
            components = kept(model.components)
            total = np.zeros(1)
            for part in spans(0, len(scores), BLOCK_BYTES // DOUBLE.itemsize // max(1, values.shape[1])):
                centred = centering.apply(values[part]) - scores[part] @ components
                total += weights[part] @ np.vecdot(centred, centred)
            return {"total": total}

        totals = {"count": np.array([np.count_nonzero(weights)]), "weight": weights.sum(keepdims=True)}
        return totals | self._reduce(error, total=1)

    def _reduce(self, function: Callable[[PCAModel, Rows], State], **shapes: Shape) -> State:
        """Collective: sum a function of each window's part of the model, and of its prepared rows."""

        def of_block(block: Block) -> State:
            model = self._reader.of(*block.span)
            source = self._data.source
            rows = model._preparation.apply(Rows(block.values.T, self._numbers), source)
            model._preparation.require_finite(rows, source)
            return function(model, rows)

        summary = Summed(self._view.workload, of_block, **shapes)
        summary.block_rows = self._view.workload.rows_read_together
        return self._view.reduce(summary).state


def reconstruction(
    runtime: Runtime, data: Dataset, reader: ModelReader, k: int, d: int
) -> tuple[Dataset, Callable[[Block], State]]:
    """Collective: a view with a row for each feature, and the function from a block of it to those columns.

    `data` holds the scores, which every rank gets whole.
    """
    rows, dtype = data.workload, data.precision.products
    data = data.planned(lambda own: own.scan(reserved=_score_bytes(own, k)))
    numbers = np.arange(rows.n_rows)
    whole = Gathered(numbers, lambda block: {"scores": block.dense()[:, :k]}, dtype, scores=(k,))
    state = data.reduce(whole).state
    scores = np.where(state["is_present"][:, None], state["scores"], np.nan)

    def columns(block: Block) -> State:
        return {"X": reader.of(*block.span)._reconstructor(dtype)(scores, numbers).T}

    features = Dataset.of(runtime, MemorySource(np.broadcast_to(np.uint8(0), (d, 1))))
    return features.reserving("scores", _score_bytes(rows, k)), columns


def _score_bytes(rows: Workload, k: int) -> int:
    return _SCORE_COPIES * rows.threads * DOUBLE.itemsize * rows.n_rows * (k + 1)


def _cost(rows: Workload, access: ColumnAccess, k: int) -> Plan:
    return max(_cost_on_view(access.workload(rows), k), access.exchange(rows), key=lambda plan: plan.memory)


def _cost_on_view(view: Workload, k: int) -> Plan:
    reader = _PART_COPIES * view.rows_read_together + _SCORE_COPIES * view.n_features
    reserved = view.threads * DOUBLE.itemsize * (k + 1) * reader
    if view.genotype_rows:
        demand = Demand(view.genotype_rows, COLUMN_BYTES * view.n_features, is_thin=True)
        return view.plan("scan", demand, seconds=0, message=0, reserved=reserved)
    return view.scan(reserved=reserved)
