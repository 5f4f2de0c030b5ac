"""Mapping scores, or a k-means model's centres, back to the rows that they stand for."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpipca.api import by_columns
from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import Output, result_for, write_rows
from mpipca.api.uses import JobResult, ModelJob, facts_for_record, load_on_all, may_go_by_columns, open_reader
from mpipca.arrays import SINGLE, Array, DType, State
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
from mpipca.units import count


def inverse(runtime: Runtime, job: ModelJob, output: Output) -> JobResult:
    """Collective: rebuild the rows that some scores stand for, in a file or in memory."""
    outline = load_on_all(runtime, job.model, None, load_outline)
    if not isinstance(outline, PCAModel):
        raise InputError("inverse needs a PCA model, and this one is of k-means.")
    require(job.read.baseline != "own", "Scores hold no means of their own. Give --baseline model or none.")
    centres = _given_centres(runtime, job, outline)
    data = _open_scores(runtime, job, outline, centres)
    source = data.source

    # Group means and the trend go back only into rows whose labels tell their group and time.
    has_labels = centres is None and job.read.baseline != "none"
    k = _components_to_use(job, outline, data)
    preparation = runtime.group.on_root(outline._preparation.for_rows, source if has_labels else None, True)
    model = replace(outline, _preparation=preparation)._first(k)
    used = precision.choose(
        data.options.precision, source, data.preparation, is_any_size=source.dtype == SINGLE
    )
    data = data.in_precision(used)

    header = Document("reconstruction", {"n_components": model._k})
    header.add(job.origins | {"n_clusters": None if centres is None else source.n_rows})
    result = result_for(runtime, source, output, header, preparation.features)
    if axes := result.rows.axes:
        as_in_the_fit = replace(axes, places=preparation.sample_places)
        result = replace(result, rows=replace(result.rows, axes=as_in_the_fit))

    reader = None
    if may_go_by_columns(job, output) and by_columns.is_better(job.split, data, k, model._nbytes, True):
        reader = open_reader(runtime, job.model, model)
        view, columns_of = by_columns.reconstruction(runtime, data, reader, k, preparation.features.count)
        stored_shape = source.n_rows, *model.feature_shape
        arrays = {"X": OutputArray((source.n_rows,), used.products, transposed=stored_shape)}
        write_rows(runtime, view, output, result, arrays, columns_of)
    else:
        rows_of = _reconstructor(runtime, job, model, used.products)
        arrays = {"X": OutputArray(model.feature_shape, used.products)}
        result = write_rows(runtime, data, output, result, arrays, rows_of, model._nbytes)
    record = runtime.record("inverse", used, n_samples=source.n_rows, **facts_for_record(model, reader))
    return JobResult(record, result, model, source, are_centres=centres is not None)


def _components_to_use(job: ModelJob, model: PCAModel, scores: Dataset) -> int:
    """As many as -k says, or else as the scores have."""
    width = scores.workload.n_features
    name = (as_paths(job.inputs) or [scores.source.name])[0]
    has_enough = (job.k or 0) <= width
    require(
        has_enough, f"{name} holds {count(width, 'component')}, so {job.k} cannot be used. Give a smaller -k."
    )
    require(
        job.k or width <= model._k,
        f"{name} has {width} columns, but the model only {count(model._k, 'component')}. "
        "Is it this model's scores?",
    )
    return job.k or width


def _reconstructor(
    runtime: Runtime, job: ModelJob, outline: PCAModel, dtype: DType
) -> Callable[[Block], State]:
    """Collective: load the whole model, and give the function from a block of scores to its rows."""
    model = load_on_all(runtime, job.model, outline._k, load_model)._bound_as(outline._preparation)
    assert isinstance(model, PCAModel)
    if job.read.baseline == "none" and Regress not in model._preparation:  # the mean is then the baseline
        model = replace(model, mean=0 * model.mean)
    reconstruct = model._reconstructor(dtype)
    return lambda block: {"X": reconstruct(block.dense()[:, : outline._k], block.rows)}


def _given_centres(runtime: Runtime, job: ModelJob, model: PCAModel) -> Array | None:
    """Collective: the centres as scores, if the job's input is a k-means model or its file."""
    if paths := as_paths(job.inputs):
        return runtime.group.on_root(_checked_centres, paths[0], model)
    if isinstance(job.inputs, KMeansModel):
        return runtime.group.on_root(_checked_centres, job.inputs, model)
    return None


def _open_scores(runtime: Runtime, job: ModelJob, model: PCAModel, centres: Array | None) -> Dataset:
    """Collective: the job's scores, or these centres, with the components in their order."""
    given = job.inputs
    if centres is not None:
        are_own_rows = runtime.group.is_root or not as_paths(job.inputs)  # a file's count only once
        given = centres if are_own_rows else centres[:0]
    read = replace(job.read, missing="drop-rows", baseline=None)
    labels = model._preparation[Regress].row_labels
    data = open_dataset(runtime, given, read, usual_dataset="obsm/X_pca", labels=labels)
    preparation = data.preparation
    places = score_places(data.source.name, preparation.features)
    if places is None or np.array_equal(places, np.arange(preparation.features.count)):
        return data
    only_scores = replace(preparation, features=Features((len(places),)))
    return data.with_preparation(only_scores.replacing(Select(preparation.input_index[places])))


def _centres_as_scores(clusters: KMeansModel, name: object, k: int) -> Array:
    """A k-means model's centres as rows of scores. A component that it was not fitted on gets 0."""
    preparation = clusters._preparation
    centres = np.nan_to_num(clusters.cluster_centers)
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
    """On one rank: a k-means model's centres as scores; None for a file of scores that fit the model."""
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
