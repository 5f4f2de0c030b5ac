"""Using a model on rows: transform and evaluate."""

from dataclasses import replace
from functools import partial
from itertools import filterfalse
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
from mpipca.preparation.steps.regression import Regress
from mpipca.preparation.steps.selecting import Select
from mpipca.sources.base import Source
from mpipca.sources.memory import MemorySource
from mpipca.storage import eigenvec
from mpipca.storage.results import Result


def transform(runtime: Runtime, job: ModelJob, output: Output) -> JobResult:
    """Collective: give each row its scores or its cluster, in a file or in memory."""
    if output.path and output.suffix == eigenvec.SUFFIX:
        runtime.outputs.append(eigenvec.values_beside(output.path))
    model, data, reader = _open_with_model(runtime, job, output)
    source, used = data.source, data.precision
    output = _with_export(runtime, job, output, model, data)
    output = _with_labels_for_inverse(output, data)
    header, arrays = model._output(used.products)
    result = result_for(runtime, source, output, header.add(job.origins))

    if reader is None:
        results_of = model._applier(data.centering)
        held = model._nbytes
    else:  # the scores are all there, and need only be written
        scores = by_columns.Projection(data, reader, model._k).scores
        data = Dataset.of(runtime, MemorySource(scores))
        results_of = _as_scores
        held = 0
    means = baselines.Means(arrays)
    result = write_rows(
        runtime, data, output, result, arrays, lambda block: means.add(results_of(block)), held
    )
    baselines.warn_of_drift(model, *means.of_all(runtime.group))
    record = runtime.record("transform", used, **shape_of(data) | facts_for_record(model, reader))
    return JobResult(record, result, model, source)


def _as_scores(block: Block) -> State:
    return {"scores": block.values}


def _with_export(runtime: Runtime, job: ModelJob, output: Output, model: AnyModel, data: Dataset) -> Output:
    """The output with its writer, if its format holds parts of the model too."""

    def to_h5ad(result: Result, path: Any) -> None:
        whole = load_for(runtime, job.model, job.k, load_model)
        write_anndata(whole, data.source.features, data.preparation[Select].index, result, path)

    if output.suffix == eigenvec.SUFFIX:
        return _as_eigenvec(output, model, data.source)
    return replace(output, export=to_h5ad) if output.suffix == ".h5ad" else output


def _with_labels_for_inverse(output: Output, data: Dataset) -> Output:
    """The output that also keeps the labels by which `inverse` finds each row's group and time."""
    has_times = bool(data.source.row_labels.coordinate)

    def is_always_kept(label: str) -> bool:
        return label == NAMES or (has_times and label.rpartition(".")[2] in times.PARTS)

    labels = (label for step in data.preparation.steps for label in step.row_labels)
    return replace(output, keep=(*output.keep, *filterfalse(is_always_kept, labels)))


def evaluate(runtime: Runtime, job: ModelJob) -> dict[str, Any]:
    """Collective: the run record, with the model's loss on some rows."""
    model, data, reader = _open_with_model(runtime, job, None)
    if reader is None:
        data = data.centred(data.centering.shift, data.preparation.factor)
        sums = _errors_by_rows(runtime, model, data)
    else:
        projection = by_columns.Projection(data, reader, model._k)
        sums = projection.errors()
    n, weight, total = (sums[name].item() for name in ("count", "weight", "total"))
    require(n, "Every row has a gap, so there is nothing to evaluate. Use --missing mean.")
    if reader is None:
        means = model._mean_results(data.centering, sums["sums"] / weight, total / weight)
    else:
        means = {"scores": np.nanmean(projection.scores, axis=0)}
    baselines.warn_of_drift(model, means, int(n))
    results = facts_for_record(model, reader) | model._losses(total, weight)
    return runtime.record("evaluate", data.precision, n_samples=int(n), **results)


def _errors_by_rows(runtime: Runtime, model: AnyModel, data: Dataset) -> State:
    """Collective: the rows' count and weight, their total squared error, and their column sums."""
    data = data.planned(lambda workload: workload.scan(3 * DOUBLE.itemsize * model._k, model._nbytes))
    errors_of = model._squared_errors(data.centering)

    def terms(block: Block) -> State:
        return block.totals | {"total": errors_of(block) @ block.row_weights, "sums": block.column_sums}

    summary = Summed(data.workload, terms, count=1, weight=1, total=1, sums=data.workload.n_features)
    summary.block_rows = data.workload.rows_in(BLOCK_BYTES)
    sums = data.reduce(summary).state
    report_mended(data, *count_mended(runtime))
    return sums


def _as_eigenvec(output: Output, model: AnyModel, source: Source) -> Output:
    """The output in plink2's layout and scale.

    Its columns have length 1 on the fit's own people, and its eigenvalues are those of ZZᵀ / variants.
    """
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
    """Collective: a job's model, and its prepared input.

    With a reader too, the job goes by columns, and the model is only an outline. Without an `output`, a PCA
    is wanted for its errors: it then neither whitens nor rotates, and works in float64.
    """
    is_for_errors = output is None
    saved = load_on_all(runtime, job.model, job.k, load_outline, is_for_errors)
    regression = saved._preparation[Regress]
    model = _as_asked(saved, job)
    data = _open_input(runtime, job, model, labels=[*regression.row_labels, *(output.keep if output else ())])

    if isinstance(model, KMeansModel):
        require(job.split != "columns", "A k-means model needs whole rows. Leave out --split columns.")
        # Its labels are exact in either type.
        data = data.in_precision(precision.choose(data.options.precision, data.source, data.preparation))
    else:
        data = data.in_precision(EXACT if is_for_errors else _precision_of_scores(model, data))
        if _goes_by_columns(job, output, model, data):
            return model, data, open_reader(runtime, job.model, model._bound_as(data.preparation))
        model = _as_asked(load_on_all(runtime, job.model, job.k, load_model, is_for_errors), job)

    model = model._bound_as(data.preparation)
    if job.has_other_baseline:
        model = baselines.with_other(runtime, data, model, regression, is_own=job.read.baseline == "own")
    centering = model._centering(data.precision.products, data.workload.density is not None)
    return model, data.with_preparation(model._preparation).centred(centering.shift, centering.factor), None


def _as_asked(model: AnyModel, job: ModelJob) -> AnyModel:
    """The model that treats gaps as the job asks, and lacks its group means and trend if others count."""
    if job.has_other_baseline:
        model = replace(model, _preparation=model._preparation.without(Regress))
    return model._mending(job.read.missing)


def _open_input(runtime: Runtime, job: ModelJob, model: AnyModel, labels: list[str]) -> Dataset:
    """Collective: the job's input, read as the fit's was unless the job says otherwise."""
    of_fit = model._options | {name: model._options.get(other) for name, other in RENAMED_OPTIONS.items()}
    of_fit["sample_axis"] = model._preparation.sample_axis or None
    read = replace(job.read, missing=None)  # the model's own step treats the gaps
    paths = absolute(job.inputs)
    if not paths:
        of_fit |= model._reading(job.inputs)
        read = replace(read, dataset=read.dataset or of_fit["dataset"])
    are_its_files = bool(paths) and set(paths) <= set(model.inputs)
    return open_dataset(
        runtime,
        job.inputs,
        read.inheriting(of_fit, are_its_files),
        fitted=model._preparation,
        usual_dataset=of_fit.get("dataset"),
        may_lack_variants=job.read.missing == "mean",
        labels=labels,
    )


def _precision_of_scores(model: PCAModel, data: Dataset) -> precision.Precision:
    largest, least = model.explained_variance[[0, -1]]
    return precision.choose(
        data.options.precision,
        data.source,
        data.preparation,
        sizes=np.sqrt([largest]),
        variance_ratio=largest / least if least else np.inf,
    )


def _goes_by_columns(job: ModelJob, output: Output | None, model: PCAModel, data: Dataset) -> bool:
    if not may_go_by_columns(job, output):
        return False
    if job.split != "columns" and not data.preparation.can_go_by_columns:
        return False
    is_direct = ColumnAccess.to(data, data.workload).is_direct
    return by_columns.is_better(job.split, data, model._k, model._nbytes, is_direct)
