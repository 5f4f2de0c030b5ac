"""Mapping scores, or a k-means model's centres, back to the rows that they stand for."""

from dataclasses import replace

import numpy as np

from mpipca.api import by_columns
from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import Output, result_for, write_rows
from mpipca.api.uses import JobResult, ModelJob, facts_for_record, load_on_all, may_go_by_columns, open_reader
from mpipca.arrays import SINGLE, Array, State
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.errors import InputError, require
from mpipca.kernels.blocks.base import Block
from mpipca.labels.features import Features
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model, load_outline
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, as_paths
from mpipca.preparation.steps.regression import Regress
from mpipca.preparation.steps.selecting import Select
from mpipca.storage import documents
from mpipca.storage.documents import Document
from mpipca.storage.results import component_numbers, score_places
from mpipca.storage.rows import OutputArray


def inverse(runtime: Runtime, job: ModelJob, output: Output) -> JobResult:
    """Collective: the rows that some scores stand for."""
    group, k = runtime.group, job.k
    model = load_on_all(runtime, job.model, None, load_outline)
    if not isinstance(model, PCAModel):
        raise InputError("inverse needs a PCA model, and this one is of k-means.")
    require(job.read.baseline != "own", "Scores hold no means of their own. Give --baseline model or none.")
    data, are_centres = _open_scores(runtime, job, model)
    source, width, d = data.source, data.workload.n_features, model._preparation.features.count
    name = (as_paths(job.inputs) or [source.name])[0]
    require((k or 0) <= width, f"{name} holds {width} components, so {k} cannot be used. Give a smaller -k.")
    require(
        k or width <= model._k,
        f"{name} has {width} columns, but the model only {model._k} components. Is it this model's scores?",
    )
    gives_anomalies = job.read.baseline == "none"
    labelled = None if are_centres or gives_anomalies else source
    preparation = group.on_root(model._preparation.for_rows, labelled, True)
    model = replace(model, _preparation=preparation)._first(k or width)
    are_single = source.dtype == SINGLE
    used = precision.choose(data.options.precision, source, data.preparation, is_any_size=are_single)
    data, header = data.in_precision(used), Document("reconstruction", {"n_components": model._k})
    header.add(job.origins | {"n_clusters": source.n_rows if are_centres else None})
    result = result_for(runtime, source, output, header, model._preparation.features)
    if axes := result.rows.axes:
        as_in_the_fit = replace(axes, places=preparation.sample_places)
        result = replace(result, rows=replace(result.rows, axes=as_in_the_fit))
    reader, may_turn = None, may_go_by_columns(job, output)
    if may_turn and by_columns.is_better(job.split, data, model._k, model._nbytes, is_direct=True):
        reader = open_reader(runtime, job.model, model)
        view, function = by_columns.reconstruction(runtime, data, reader, model._k, d)
        stored_shape = source.n_rows, *model.feature_shape
        columns = {"X": OutputArray((source.n_rows,), used.products, transposed=stored_shape)}
        write_rows(runtime, view, output, result, columns, function)
    else:
        whole = load_on_all(runtime, job.model, model._k, load_model)._bound_as(model._preparation)
        assert isinstance(whole, PCAModel)
        if gives_anomalies and Regress not in whole._preparation:
            whole = replace(whole, mean=0 * whole.mean)
        reconstruct = whole._reconstructor(used.products)

        def rows(block: Block) -> State:
            return {"X": reconstruct(block.dense()[:, : model._k], block.rows)}

        columns = {"X": OutputArray(model.feature_shape, used.products)}
        result = write_rows(runtime, data, output, result, columns, rows, model._nbytes)
    record = runtime.record("inverse", used, n_samples=source.n_rows, **facts_for_record(model, reader))
    return JobResult(record, result, model, source)


def _open_scores(runtime: Runtime, job: ModelJob, model: PCAModel) -> tuple[Dataset, bool]:
    """Collective: the scores in their order, and whether they are a k-means model's centres."""
    group, given, paths = runtime.group, job.inputs, as_paths(job.inputs)
    centres = None
    if paths or isinstance(given, KMeansModel):
        centres = group.on_root(_checked_centres, paths[0] if paths else given, model)
    if centres is not None:
        given = centres[: None if group.is_root or not paths else 0]
    read = replace(job.read, missing="drop-rows", baseline=None)
    labels = model._preparation[Regress].row_labels
    data = open_dataset(runtime, given, read, usual_dataset="obsm/X_pca", labels=labels)
    preparation = data.preparation
    places = score_places(data.source.name, preparation.features)
    if places is not None and not np.array_equal(places, np.arange(preparation.features.count)):
        select = Select(preparation.input_index[places])
        data = data.with_preparation(
            replace(preparation, features=Features((len(places),))).replacing(select)
        )
    return data, centres is not None


def _centres_as_scores(clusters: KMeansModel, name: object, k: int) -> Array:
    """A component that the clusters were not fitted on gets the score 0."""
    preparation, centres = clusters._preparation, np.nan_to_num(clusters.cluster_centers)
    places, width = preparation.input_index, preparation.input_features
    numbers = component_numbers(preparation.features)
    if numbers:
        places = np.array(list(numbers.values())) - 1
        width = places.max() + 1
    has_labels = 0 < len(numbers) < centres.shape[1]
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
