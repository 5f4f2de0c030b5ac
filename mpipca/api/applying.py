"""Using a model on rows: transform and evaluate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.api import baselines, by_columns
from mpipca.api.annotated import write_anndata
from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import Output, absolute, count_mended, report_mended, result_for, shape_of, write_rows
from mpipca.api.uses import (
    AnyModel,
    JobResult,
    ModelJob,
    facts_for_record,
    load_for,
    load_on_all,
    may_go_by_columns,
    open_reader,
)
from mpipca.arrays import DOUBLE, State
from mpipca.engine import precision
from mpipca.engine.by_columns.access import ColumnAccess
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import BLOCK_BYTES
from mpipca.engine.precision import EXACT
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Summed
from mpipca.errors import InputError, require
from mpipca.kernels.blocks.base import Block
from mpipca.labels import times
from mpipca.labels.rows import NAMES
from mpipca.models.base import RENAMED_OPTIONS
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import ModelReader, load_model, load_outline
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, as_paths
from mpipca.preparation.steps.regression import Regress
from mpipca.preparation.steps.selecting import Select
from mpipca.sources.base import Source
from mpipca.sources.memory import MemorySource
from mpipca.storage import eigenvec
from mpipca.storage.results import Result


def transform(runtime: Runtime, job: ModelJob, output: Output) -> JobResult:
    """Collective: each row's scores or cluster."""
    if output.path and output.suffix == eigenvec.SUFFIX:
        runtime.outputs.append(eigenvec.values_beside(output.path))
    model, data, reader = _open_with_model(runtime, job, output)
    index, source, used = data.preparation[Select].index, data.source, data.precision

    def export(result: Result, path: Any) -> None:
        write_anndata(load_for(runtime, job.model, job.k, load_model), source.features, index, result, path)

    output = replace(output, export=export) if output.suffix == ".h5ad" else output
    output = _as_eigenvec(output, model, source) if output.suffix == eigenvec.SUFFIX else output
    for label in (word for step in data.preparation.steps for word in step.row_labels):  # for inverse
        is_in_times = source.row_labels.coordinate and label.rpartition(".")[2] in times.PARTS
        output = output if is_in_times or label == NAMES else replace(output, keep=(*output.keep, label))
    header, columns = model._output(used.products)
    result, means = result_for(runtime, source, output, header.add(job.origins)), baselines.Means(columns)
    if reader is None:
        function, held = model._applier(data.centering), model._nbytes
    else:
        data = Dataset.of(runtime, MemorySource(by_columns.Projection(data, reader, model._k).scores))
        function, held = lambda block: {"scores": block.values}, 0
    result = write_rows(
        runtime, data, output, result, columns, lambda block: means.add(function(block)), held
    )
    baselines.warn_of_drift(model, *means.of_all(runtime.group))
    record = runtime.record("transform", used, **shape_of(data) | facts_for_record(model, reader))
    return JobResult(record, result, model, source)


def evaluate(runtime: Runtime, job: ModelJob) -> dict[str, Any]:
    """Collective: the run record, with the model's loss on some rows."""
    model, data, reader = _open_with_model(runtime, job, None)
    if reader is not None:
        projection = by_columns.Projection(data, reader, model._k)
        sums = projection.errors()
    else:
        data = data.centred(data.centering.shift, data.preparation.factor)
        data = data.planned(lambda workload: workload.scan(3 * DOUBLE.itemsize * model._k, model._nbytes))
        errors = model._squared_errors(data.centering)

        def terms(block: Block) -> State:
            return block.totals | {"total": errors(block) @ block.row_weights, "sums": block.column_sums}

        summary = Summed(data.workload, terms, count=1, weight=1, total=1, sums=data.workload.n_features)
        summary.block_rows = data.workload.rows_in(BLOCK_BYTES)
        sums = data.reduce(summary).state
        report_mended(data, *count_mended(runtime))
    n, weight, total = (sums[name].item() for name in ("count", "weight", "total"))
    require(n, "Every row has a gap, so there is nothing to evaluate. Use --missing mean.")
    if reader is None:
        means = model._mean_results(data.centering, sums["sums"] / weight, total / weight)
    else:
        means = {"scores": np.nanmean(projection.scores, axis=0)}
    baselines.warn_of_drift(model, means, int(n))
    results = facts_for_record(model, reader) | model._losses(total, weight)
    return runtime.record("evaluate", data.precision, n_samples=int(n), **results)


def _as_eigenvec(output: Output, model: AnyModel, source: Source) -> Output:
    """With columns of length 1 on the fit's own people, and the eigenvalues of ZZᵀ / variants."""
    assert output.path is not None
    if not isinstance(model, PCAModel):
        raise InputError(
            f"{output.path} would hold principal components, and this model is of k-means. Write .csv."
        )
    require(source.row_labels.names, f"{source.name} has no names for the IID of {output.path}. Write .csv.")
    require(
        not output.keep, f"{output.path} holds only FID, IID and scores. Leave out --keep, or write .csv."
    )
    values = model._shown_variances * model._divisor / model._preparation.features.count
    export = partial(eigenvec.write, model._unit_scales, values, eigenvec.values_beside(output.path))
    return replace(output, export=export)


def _open_with_model(
    runtime: Runtime, job: ModelJob, output: Output | None
) -> tuple[AnyModel, Dataset, ModelReader | None]:
    """A model, and its prepared input. With parts, the job goes by columns and the model is an outline.

    Without an output, a PCA is wanted for its errors: it neither whitens nor rotates, and works in float64.
    """
    for_errors, has_other_baseline = output is None, job.read.baseline in ("own", "none")

    def loaded(load: Callable[[PathLike], AnyModel]) -> tuple[AnyModel, Regress]:
        saved = load_on_all(runtime, job.model, job.k, load, for_errors)
        own = (
            replace(saved, _preparation=saved._preparation.without(Regress)) if has_other_baseline else saved
        )
        return own._mending(job.read.missing), saved._preparation[Regress]

    model, regression = loaded(load_outline)
    of_fit = model._options | {name: model._options.get(other) for name, other in RENAMED_OPTIONS.items()}
    of_fit["sample_axis"] = model._preparation.sample_axis or None
    own = replace(job.read, missing=None)
    if as_paths(job.inputs) is None:
        of_fit |= model._reading(job.inputs)
        own = replace(own, dataset=own.dataset or of_fit["dataset"])
    are_its_files = bool(as_paths(job.inputs)) and set(absolute(job.inputs)) <= set(model.inputs)
    data = open_dataset(
        runtime,
        job.inputs,
        own.inheriting(of_fit, are_its_files),
        fitted=model._preparation,
        usual_dataset=of_fit.get("dataset"),
        may_lack_variants=job.read.missing == "mean",
        labels=[*regression.row_labels, *(output.keep if output else ())],
    )
    given = data.options.precision, data.source, data.preparation
    if isinstance(model, KMeansModel):
        require(job.split != "columns", "A k-means model needs whole rows. Leave out --split columns.")
        data = data.in_precision(precision.choose(*given))  # its labels are exact in either type
    else:
        largest, least = model.explained_variance[[0, -1]]
        used = precision.choose(
            *given, sizes=np.sqrt([largest]), variance_ratio=largest / least if least else np.inf
        )
        data = data.in_precision(EXACT if for_errors else used)
        may_turn = may_go_by_columns(job, output) and (
            job.split == "columns" or data.preparation.can_go_by_columns
        )
        is_direct = ColumnAccess.to(data, data.workload).is_direct
        if may_turn and by_columns.is_better(job.split, data, model._k, model._nbytes, is_direct):
            return model, data, open_reader(runtime, job.model, model._bound_as(data.preparation))
        model = loaded(load_model)[0]
    model = model._bound_as(data.preparation)
    if has_other_baseline:
        model = baselines.with_other(runtime, data, model, regression, is_own=job.read.baseline == "own")
    centering = model._centering(data.precision.products, data.workload.density is not None)
    return model, data.with_preparation(model._preparation).centred(centering.shift, centering.factor), None
