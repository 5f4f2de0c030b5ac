"""Using a model on rows: transform, inverse and evaluate."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.api import baselines, by_columns
from mpipca.api.annotated import write_anndata
from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import Output, absolute, count_mended, report_mended, result_for, shape_of, write_rows
from mpipca.arrays import DOUBLE, SINGLE, Array, State
from mpipca.engine import precision
from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import BLOCK_BYTES
from mpipca.engine.precision import EXACT
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Summed
from mpipca.errors import InputError, require
from mpipca.kernels.blocks import Block
from mpipca.labels import times
from mpipca.labels.features import Features
from mpipca.labels.rows import NAMES
from mpipca.models.base import RENAMED_OPTIONS, Model
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import ModelParts, load_model, load_outline
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, ReadOptions, as_paths
from mpipca.preparation.steps.regression import Regress
from mpipca.preparation.steps.selecting import Select
from mpipca.sources.base import Source
from mpipca.sources.memory import MemorySource
from mpipca.storage import documents, eigenvec
from mpipca.storage.atomic import check_outputs
from mpipca.storage.documents import Document
from mpipca.storage.results import Result, score_places
from mpipca.storage.rows import Column
from mpipca.units import format_size

AnyModel = PCAModel | KMeansModel


@dataclass(frozen=True)
class Use:
    """A model or its file, and the rows to use it on: files, or what this rank holds."""

    model: PathLike | AnyModel
    inputs: Any
    read: ReadOptions
    k: int | None = None  # of the model's components
    split: str | None = None

    @property
    def origins(self) -> dict[str, Any]:
        """For an output's header."""
        return {"model": next(iter(absolute(self.model)), None), "inputs": absolute(self.inputs) or None}


@dataclass(frozen=True)
class Applied:
    record: dict[str, Any]
    result: Result  # with its arrays, if it went to no file
    model: AnyModel  # bound to the source
    source: Source


def transform(runtime: Runtime, use: Use, output: Output) -> Applied:
    """Collective: each row's scores or cluster."""
    if output.path and output.suffix == eigenvec.SUFFIX:
        runtime.outputs.append(eigenvec.values_beside(output.path))
    model, data, parts = _open_with_model(runtime, use, output)
    index, source, used = data.preparation[Select].index, data.source, data.precision

    def export(result: Result, path: Any) -> None:
        write_anndata(load_for(runtime, use.model, use.k, load_model), source.features, index, result, path)

    output = replace(output, export=export) if output.suffix == ".h5ad" else output
    output = _as_eigenvec(output, model, source) if output.suffix == eigenvec.SUFFIX else output
    for label in (word for step in data.preparation.steps for word in step.row_labels):  # for inverse
        is_in_times = source.row_labels.coordinate and label.rpartition(".")[2] in times.PARTS
        output = output if is_in_times or label == NAMES else replace(output, keep=(*output.keep, label))
    header, columns = model._output(used.products)
    result, means = result_for(runtime, source, output, header.add(use.origins)), baselines.Means(columns)
    if parts is None:
        function, held = model._applier(data.centering), model._nbytes
    else:
        data = Dataset.of(runtime, MemorySource(by_columns.Projection(data, parts, model._k).scores))
        function, held = lambda block: {"scores": block.values}, 0
    result = write_rows(
        runtime, data, output, result, columns, lambda block: means.add(function(block)), held
    )
    baselines.warn_of_drift(model, *means.of_all(runtime.group))
    record = runtime.record("transform", used, **shape_of(data) | _results(model, parts))
    return Applied(record, result, model, source)


def inverse(runtime: Runtime, use: Use, output: Output) -> Applied:
    """Collective: the rows that some scores stand for."""
    group, k = runtime.group, use.k
    model = _loaded(runtime, use.model, None, load_outline)
    if not isinstance(model, PCAModel):
        raise InputError("inverse needs a PCA model, and this one is of k-means.")
    require(use.read.baseline != "own", "Scores hold no means of their own. Give --baseline model or none.")
    data, are_centres = _open_scores(runtime, use, model)
    source, width, d = data.source, data.workload.n_features, model._preparation.features.count
    name = (as_paths(use.inputs) or [source.name])[0]
    require((k or 0) <= width, f"{name} holds {width} components, so {k} cannot be used. Give a smaller -k.")
    require(
        k or width <= model._k,
        f"{name} has {width} columns, but the model only {model._k} components. Is it this model's scores?",
    )
    gives_anomalies = use.read.baseline == "none"
    labelled = None if are_centres or gives_anomalies else source
    outline = replace(model, _preparation=group.on_root(model._preparation.for_rows, labelled, True))
    model = outline._first(k or width)
    are_single = source.dtype == SINGLE
    used = precision.choose(data.options.precision, source, data.preparation, is_any_size=are_single)
    data, header = data.in_precision(used), Document("reconstruction", {"n_components": model._k})
    header.add(use.origins | {"n_clusters": source.n_rows if are_centres else None})
    result = result_for(runtime, source, output, header, model._preparation.features)
    if axes := result.rows.axes:
        result = replace(
            result, rows=replace(result.rows, axes=replace(axes, places=model._preparation.sample_places))
        )
    parts = None
    if _may_turn(use, output) and by_columns.is_better(
        use.split, data, model._k, model._nbytes, is_direct=True
    ):
        parts = _parts(runtime, use.model, model)
        view, function = by_columns.reconstruction(runtime, data, parts, model._k, d)
        stored_shape = source.n_rows, *model.feature_shape
        columns = {"X": Column((source.n_rows,), used.products, transposed=stored_shape)}
        write_rows(runtime, view, output, result, columns, function)
    else:
        whole = _loaded(runtime, use.model, model._k, load_model)._bound_as(model._preparation)
        assert isinstance(whole, PCAModel)
        if gives_anomalies and Regress not in whole._preparation:
            whole = replace(whole, mean=0 * whole.mean)
        reconstruct = whole._reconstructor(used.products)

        def rows(block: Block) -> State:
            return {"X": reconstruct(block.dense()[:, : model._k], block.rows)}

        columns = {"X": Column(model.feature_shape, used.products)}
        result = write_rows(runtime, data, output, result, columns, rows, model._nbytes)
    record = runtime.record("inverse", used, n_samples=source.n_rows, **_results(model, parts))
    return Applied(record, result, model, source)


def evaluate(runtime: Runtime, use: Use) -> dict[str, Any]:
    """Collective: the run record, with the model's loss on some rows."""
    model, data, parts = _open_with_model(runtime, use, None)
    if parts is not None:
        projection = by_columns.Projection(data, parts, model._k)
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
    if parts is None:
        means = model._mean_results(data.centering, sums["sums"] / weight, total / weight)
    else:
        means = {"scores": np.nanmean(projection.scores, axis=0)}
    baselines.warn_of_drift(model, means, int(n))
    results = _results(model, parts) | model._losses(total, weight)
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


def _results(model: Model, parts: ModelParts | None) -> dict[str, Any]:
    split = "rows" if parts is None else "columns"
    return {"mode": model.mode, "n_features": model._preparation.features.count, "split": split}


def _may_turn(use: Use, output: Output | None) -> bool:
    """Whether the job can go by columns: from files to a file, and with the model's own baseline."""
    are_files = as_paths(use.model) and as_paths(use.inputs) and (output is None or output.path)
    can_turn = bool(are_files) and use.read.baseline in (None, "model")
    require(
        can_turn or use.split != "columns",
        "--split columns needs model, input and output in files, and --baseline model. Leave it out.",
    )
    return can_turn


def _open_with_model(
    runtime: Runtime, use: Use, output: Output | None
) -> tuple[AnyModel, Dataset, ModelParts | None]:
    """A model, and its prepared input. With parts, the job goes by columns and the model is an outline.

    Without an output, a PCA is wanted for its errors: it neither whitens nor rotates, and works in float64.
    """
    for_errors, has_other_baseline = output is None, use.read.baseline in ("own", "none")

    def loaded(load: Callable[[PathLike], AnyModel]) -> tuple[AnyModel, Regress]:
        saved = _loaded(runtime, use.model, use.k, load, for_errors)
        own = (
            replace(saved, _preparation=saved._preparation.without(Regress)) if has_other_baseline else saved
        )
        return own._mending(use.read.missing), saved._preparation[Regress]

    model, regression = loaded(load_outline)
    of_fit = model._options | {name: model._options.get(other) for name, other in RENAMED_OPTIONS.items()}
    of_fit["sample_axis"] = model._preparation.sample_axis or None
    own = replace(use.read, missing=None)
    if as_paths(use.inputs) is None:
        of_fit |= model._reading(use.inputs)
        own = replace(own, dataset=own.dataset or of_fit["dataset"])
    are_its_files = bool(as_paths(use.inputs)) and set(absolute(use.inputs)) <= set(model.inputs)
    data = open_dataset(
        runtime,
        use.inputs,
        own.inheriting(of_fit, are_its_files),
        fitted=model._preparation,
        usual_dataset=of_fit.get("dataset"),
        may_lack_variants=use.read.missing == "mean",
        labels=[*regression.row_labels, *(output.keep if output else ())],
    )
    given = data.options.precision, data.source, data.preparation
    if isinstance(model, KMeansModel):
        require(use.split != "columns", "A k-means model needs whole rows. Leave out --split columns.")
        data = data.in_precision(precision.choose(*given))  # its labels are exact in either type
    else:
        largest, least = model.explained_variance[[0, -1]]
        used = precision.choose(*given, sizes=np.sqrt([largest]), spread=largest / least if least else np.inf)
        data = data.in_precision(EXACT if for_errors else used)
        may_turn = _may_turn(use, output) and (use.split == "columns" or data.preparation.can_go_by_columns)
        is_direct = Access.to(data, data.workload).is_direct
        if may_turn and by_columns.is_better(use.split, data, model._k, model._nbytes, is_direct):
            return model, data, _parts(runtime, use.model, model._bound_as(data.preparation))
        model = loaded(load_model)[0]
    model = model._bound_as(data.preparation)
    if has_other_baseline:
        model = baselines.with_other(runtime, data, model, regression, is_own=use.read.baseline == "own")
    centering = model._centering(data.precision.products, data.workload.density is not None)
    return model, data.prepared(model._preparation).centred(centering.shift, centering.factor), None


def _open_scores(runtime: Runtime, use: Use, model: PCAModel) -> tuple[Dataset, bool]:
    """Collective: the scores in their order, and whether they are a k-means model's centres."""
    group, given, paths = runtime.group, use.inputs, as_paths(use.inputs)
    centres = None
    if paths or isinstance(given, KMeansModel):
        centres = group.on_root(_checked_centres, paths[0] if paths else given, model)
    if centres is not None:
        given = centres[: None if group.is_root or not paths else 0]
    read, labels = (
        replace(use.read, missing="drop-rows", baseline=None),
        model._preparation[Regress].row_labels,
    )
    data = open_dataset(runtime, given, read, usual_dataset="obsm/X_pca", labels=labels)
    if (index := score_places(data.source.name, data.source.features)) is not None:
        is_all = np.array_equal(index, np.arange(data.source.features.count))
        preparation = replace(data.preparation, features=Features((len(index),)))
        data = data.prepared(preparation.replacing(Select(None if is_all else index)))
    return data, centres is not None


def _loaded(runtime: Runtime, model: PathLike | AnyModel, *how: Any) -> AnyModel:
    """Collective: `load_for` on all ranks."""
    if as_paths(model):
        return runtime.group.on_root(load_for, runtime, model, *how)
    with runtime.group.together():
        return load_for(runtime, model, *how)


def _parts(runtime: Runtime, path: Any, outline: PCAModel) -> ModelParts:
    with runtime.group.together():
        return runtime.at_end.enter_context(closing(ModelParts(path, outline)))


def load_for(
    runtime: Runtime,
    given: PathLike | AnyModel,
    k: int | None,
    load: Callable[[PathLike], AnyModel],
    is_plain: bool = False,
) -> AnyModel:
    """On one rank: a job's model, of its first k components. A plain one neither whitens nor rotates."""
    model = given if isinstance(given, AnyModel) else _read_model(runtime, given, load)
    if is_plain and isinstance(model, PCAModel):
        model = replace(model, whiten=False, rotation=None, rotated_variance=None)
    return model if k is None else model._first(k)


def _read_model(runtime: Runtime, path: PathLike, load: Callable[[PathLike], AnyModel]) -> AnyModel:
    check_outputs(runtime.outputs, [path])
    if (kind := documents.kind_of(path)) == "kmeans" or (kind == "pca" and load is load_model):
        least = os.path.getsize(path)  # refused before it is loaded, if it is too large
        require(
            least <= runtime.resources.memory,
            f"The model {path} is larger than a rank's memory. "
            f"Give --memory {format_size(2 * PCAModel._copies * least)}.",
        )
    return load(path)


def _centres_as_scores(clusters: KMeansModel, name: object, k: int) -> Array:
    """A component that the clusters were not fitted on gets the score 0."""
    preparation, centres = clusters._preparation, np.nan_to_num(clusters.cluster_centers)
    places, width = preparation.input_index, preparation.input_features
    numbers = [re.fullmatch(r"PC([1-9]\d*)", title) for title in clusters.feature_names or [""]]
    if all(numbers):
        places = np.array([int(number[1]) - 1 for number in numbers if number])
        width = places.max() + 1
    has_labels = any(numbers) and not all(numbers)
    require(
        not has_labels, f"{name} was fitted on other columns beside the scores. Fit it with --columns 'PC*'."
    )
    require(width <= k, f"{name} was not fitted on this model's scores: it has {width:,} features.")
    scores = np.zeros((clusters._k, width))
    scores[:, places] = centres
    return scores


def _checked_centres(path: PathLike | KMeansModel, model: PCAModel) -> Array | None:
    """Those of a k-means model, as scores; None for a file of scores."""
    if isinstance(path, KMeansModel):
        return _centres_as_scores(path, "The k-means model", model._k)
    kind = documents.kind_of(path)
    if kind == "kmeans" and isinstance(clusters := load_model(path), KMeansModel):
        return _centres_as_scores(clusters, path, model._k)
    holds_scores = kind in (None, "scores", "data")
    require(holds_scores, f"{path} holds {kind!r}, not scores. Check the order of the arguments.")
    if kind == "scores":
        whitened = documents.load(path, kind, only=()).attributes["whiten"]
        do_agree = whitened == model.whiten
        require(do_agree, f"{path} and the model differ in --whiten. Use the model that made the scores.")
    return None
