"""Using a PCA model that is too large for one rank. Each reads the parts for its own columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, State
from mpipca.engine.choosing import census
from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.summaries import Summed
from mpipca.engine.survey import report_gaps
from mpipca.engine.transposed import Transposed, by_columns
from mpipca.errors import require
from mpipca.kernels.blocks import Block, Centering, make_block
from mpipca.models.loading import ModelParts
from mpipca.models.pca import PCAModel
from mpipca.preparation.rows import BadValue, Rows
from mpipca.preparation.steps import FewGenes
from mpipca.sources.memory import MemorySource
from mpipca.units import MIB

_SCORE_COPIES = 4  # for each thread
_PART_COPIES = 6  # of a window's part of the model
_LARGE_MODEL = 128 * MIB  # for each rank to hold whole, with its copies


def is_better(split: str | None, data: Dataset, k: int, model_bytes: int, is_direct: bool) -> bool:
    """Whether to split by columns. An exchange of the input pays only where the whole model would not fit."""
    rows = data.workload
    if split not in (None, "auto"):
        return split == "columns"
    if _score_bytes(rows, k) > model_bytes:
        return False
    return not rows.fits(rows.scan(reserved=model_bytes + rows.memory // 4)) or (
        is_direct and model_bytes > _LARGE_MODEL
    )


class Projection:
    """The scores of all rows, as sums over the ranks' columns. Those of a dropped row are NaN."""

    def __init__(self, data: Dataset, parts: ModelParts, k: int) -> None:
        cells, has_genes = data.preparation.cells, np.ones(data.source.n_rows, bool)
        if cells.is_on:
            has_genes = census(data, cells)["is_kept"] > 0
            data = data.prepared(replace(data.preparation, cells=FewGenes()))
        self._parts, self._missing, self._dtype = parts, data.preparation.gaps.missing, data.centering.dtype
        n = data.source.n_rows
        data.workload.fitted(lambda rows: _cost(rows, Access.to(data, rows), k))
        self._view = by_columns(data).planned(lambda view: _cost_on_view(view, k))
        state = self._reduce(self._scores, scores=(n, k), gaps=n)
        self.scores = state["scores"]
        self.is_kept = has_genes & ((state["gaps"] == 0) | (self._missing == "mean"))
        self.scores[~self.is_kept] = np.nan
        if state["gaps"].any():
            report_gaps(self._missing, int(state["gaps"].sum()), int((~self.is_kept).sum()))

    def total_error(self) -> float:
        """The kept rows' squared distances from their reconstructions. The scores must not be whitened."""
        scores = self.scores[self.is_kept]

        def error(model: PCAModel, values: Array, _: Array) -> State:
            kept = model._preparation.mask.kept
            rows = Centering(kept(model.mean), DOUBLE, model._preparation.factor).apply(values[self.is_kept])
            rows -= scores @ kept(model.components)
            return {"error": np.array(np.vdot(rows, rows))}

        return float(self._reduce(error, error=1)["error"][0])

    def _scores(self, model: PCAModel, values: Array, gaps: Array) -> State:
        if not values.shape[1]:
            return {"scores": np.zeros(1), "gaps": gaps}
        centering = model._centering(self._dtype, is_sparse=False)
        block = make_block(values, range(len(values)), centering)
        return {"scores": model._projector(centering)(block), "gaps": gaps}

    def _reduce(
        self, function: Callable[[PCAModel, Array, Array], State], **shapes: int | tuple[int, int]
    ) -> State:
        summary = Summed(self._view.workload, lambda block: function(*self._mended(block)), **shapes)
        summary.block_rows = self._view.source.chunk_rows
        return self._view.reduce(summary).state

    def _mended(self, block: Block) -> tuple[PCAModel, Array, Array]:
        """The model of a block's features; all rows of those that it keeps; and each row's gaps there."""
        first, source = int(block.rows[0]), self._view.source
        model = self._parts.of(first, int(block.rows[-1]) + 1)
        mask, fill = model._preparation.mask, model._preparation.gaps.fill_values
        rows = mask.apply(Rows(block.values.T, range(block.values.shape[1])))
        gaps = np.zeros(len(rows))
        if rows.values.dtype.kind != "f" or np.isfinite(rows.values).all():
            return model, _regressed(model, rows), gaps
        if self._missing != "error":
            is_gap = np.isnan(rows.values)
            require(
                self._missing != "mean" or fill is not None or model._options.get("subtract_mean", True),
                "This model holds no means to fill gaps with. Use --missing drop-rows.",
            )
            rows = rows.with_stored(
                np.where(is_gap, mask.kept(model.mean if fill is None else fill), rows.values)
            )
            gaps += is_gap.sum(axis=1)
        try:
            rows.require_finite()
        except BadValue as bad:
            assert isinstance(source, Transposed)
            raise source.refusal(bad, first + mask.column_before(bad.column)) from None
        return model, _regressed(model, rows), gaps


def _regressed(model: PCAModel, rows: Rows) -> Array:
    own = model._preparation
    return own.of_kept(own.clipping).apply(own.of_kept(own.regress).apply(rows)).values


def reconstruction(
    data: Dataset, parts: ModelParts, k: int, d: int, dtype: DType
) -> tuple[Dataset, Callable[[Block], State]]:
    """A view with a row for each feature, and the function that gives its column of the output."""
    rows = data.workload
    data = data.planned(lambda own: own.scan(reserved=_score_bytes(own, k)))
    scores = np.full((rows.n_rows, k), np.nan, dtype)
    whole = Summed(
        rows, lambda block: _placed(block, rows.n_rows, k), scores=(rows.n_rows, k), rows=rows.n_rows
    )
    state = data.reduce(whole).state
    scores[state["rows"] > 0] = state["scores"][state["rows"] > 0]

    def columns(block: Block) -> State:
        model = parts.of(int(block.rows[0]), int(block.rows[-1]) + 1)
        return {"X": model._reconstructor(dtype)(scores, np.arange(len(scores))).T}

    features = data.beside(MemorySource(np.broadcast_to(np.uint8(0), (d, 1))))
    return replace(features, taken=_score_bytes(rows, k)), columns


def _placed(block: Block, n: int, k: int) -> State:
    state = {"scores": np.zeros((n, k)), "rows": np.zeros(n)}
    state["scores"][block.rows], state["rows"][block.rows] = block.dense()[:, :k], 1
    return state


def _score_bytes(rows: Workload, k: int) -> int:
    return _SCORE_COPIES * rows.threads * DOUBLE.itemsize * rows.n_rows * (k + 1)


def _cost(rows: Workload, access: Access, k: int) -> Plan:
    return max(_cost_on_view(access.workload(rows), k), access.exchange(rows), key=lambda plan: plan.memory)


def _cost_on_view(view: Workload, k: int) -> Plan:
    parts = _PART_COPIES * view.chunk_rows + _SCORE_COPIES * view.n_features
    return view.scan(reserved=view.threads * DOUBLE.itemsize * (k + 1) * parts)
