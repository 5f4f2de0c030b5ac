"""From a dataset to a PCA model: by rows or by columns, in any mode."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mpipca.engine.by_columns.access import ColumnAccess
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import divided
from mpipca.engine.learning import learn_columns
from mpipca.engine.plan import Plan, Workload
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca import planning, solving
from mpipca.pca.by_columns import snapshots
from mpipca.pca.components.divided import ComponentsByRows, DividedComponents
from mpipca.pca.spectrum import Spectrum, to_model


@dataclass(frozen=True)
class Fit:
    """A fitted PCA, whose components are still divided among the ranks."""

    model: PCAModel  # without its parts
    spectrum: Spectrum
    components: DividedComponents
    split: str = "rows"


def cost(workload: Workload, data: Dataset, options: PCAOptions) -> Plan:
    """The plan for the data, if it had this workload."""
    access = ColumnAccess.to(data, workload) if data.preparation.can_go_by_columns else None
    return planning.best_plan(workload, options, access)


def fit(data: Dataset, options: PCAOptions) -> Fit:
    """Collective: fit data whose steps on whole rows have learned."""
    # A resumed job keeps its split, whatever its resources would choose.
    split = data.journal.recall("split") or {}
    data = data.in_first_precision(is_checked=bool(split.get("may_round", True)))
    if not split:
        plan = cost(data.workload, data, options)
        split = {"is_by_columns": np.array(plan.split == "columns")}
        data.journal.keep("split", split)
    if split["is_by_columns"]:
        return Fit(*snapshots.fit(data, options), split="columns")
    return _fit_by_rows(data, options)


def _fit_by_rows(data: Dataset, options: PCAOptions) -> Fit:
    cost_by_rows = partial(planning.best_plan, options=options)
    data, sample = learn_columns(data, cost_by_rows, options.subtract_mean)
    planning.require_size(data.n_samples, data.workload.n_features, options)
    spectrum, data = solving.solve(data, options, sample, cost_by_rows)
    stored_type = data.preparation.dtype(data.source.dtype)
    model, vectors = to_model(spectrum, options, data.preparation, stored_type, data.n_samples)
    components = ComponentsByRows(data, vectors.divided_like(divided(data)))
    return Fit(model, spectrum, components)
