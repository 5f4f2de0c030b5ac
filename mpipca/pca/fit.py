"""From a dataset to a PCA model: by rows or by columns, through any solver."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.learning import learned
from mpipca.engine.plan import Plan, Workload
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca import auto, snapshots, solving
from mpipca.pca.loadings import Loadings
from mpipca.pca.spectrum import to_model

_WORTH_TURNING = 1.1  # times as fast, for the split by columns to be taken


@dataclass(frozen=True)
class Fit:
    model: PCAModel
    results: dict[str, Any]  # for the run record
    loadings: Loadings | None = None  # the model's arrays over the features, if they are still spread


def cost(workload: Workload, options: PCAOptions, access: Access) -> Plan:
    """The plan of the split that is asked for or, of those that fit, the fastest."""
    if options.split == "columns":
        return snapshots.cost(workload, options, access)
    rows = _cost_by_rows(workload, options)
    is_small = rows.seconds < auto.SMALL_SECONDS and rows.passes == 1 and workload.fits(rows)
    is_tall = workload.n_rows > workload.n_features
    if (
        options.split == "rows"
        or options.mode == "randomized"
        or is_tall
        or (is_small and rows.mode != "tsqr")
    ):
        return rows
    columns = snapshots.cost(workload, options, access)
    if not (workload.fits(rows) and workload.fits(columns)):
        return min(rows, columns, key=lambda plan: plan.memory)
    if (rows.mode, columns.mode) == ("krylov", "regular"):
        return rows if auto.WORTHWHILE * rows.seconds < columns.seconds else columns
    return columns if _WORTH_TURNING * columns.seconds < rows.seconds or columns.mode == "tsqr" else rows


def fit(data: Dataset, options: PCAOptions) -> Fit:
    is_released = data.recall("unrounded") is not None  # a checkpoint of format version 1
    data = data if is_released else data.coarse()
    if _is_by_columns(data, options, is_released):
        model, spectrum, loadings = snapshots.fit(data, options)
        return Fit(
            model, {"n_iter": spectrum.n_iter, "reason": spectrum.reason, "split": "columns"}, loadings
        )
    by_rows = partial(_cost_by_rows, options=options)
    data, sample = learned(data, options.standardize, options.subtract_mean, by_rows)
    if data.preparation.regress.is_on:
        data = data.rounded()
    solving.require_size(data.n_samples, data.workload.n_features, options)
    spectrum, data = solving.solve(data, options, sample, by_rows)
    stored = data.preparation.dtype(data.source.dtype)
    model = to_model(spectrum, options, data.preparation, stored, data.n_samples)
    return Fit(model, {"n_iter": spectrum.n_iter, "reason": spectrum.reason})


def _cost_by_rows(workload: Workload, options: PCAOptions) -> Plan:
    solving.require_size(workload.n_rows, workload.n_features, options)
    return solving.SOLVERS[options.mode].cost(workload, options)


def _is_by_columns(data: Dataset, options: PCAOptions, is_released: bool) -> bool:
    """A resumed job keeps its split, whatever its resources would choose."""
    if saved := data.recall("split"):
        return bool(saved["is_by_columns"])
    if is_released:  # all went by rows. Its `tsqr` of few rows kept only the rows, which are read again
        choice = data.recall("choice")
        was_tsqr = options.mode == "tsqr" or (choice and auto.CHOICES[int(choice["mode"])] == "tsqr")
        if not was_tsqr or data.workload.n_rows > data.workload.n_features:
            return False
        data.forget("frame")
        options = replace(options, split="columns")
    plan = cost(data.workload, options, Access.to(data))
    if not data.workload.fits(plan) and data.workload.n_rows <= data.workload.n_features:
        data.workload.fitted(lambda workload: cost(workload, options, Access.to(data, workload)))
    data.keep("split", {"is_by_columns": np.array(plan.split == "columns")})
    return plan.split == "columns"
