"""Using a saved model on files: transform, inverse and evaluate; and convert, which needs no model."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.api import by_columns
from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import absolute, count_gaps, write_rows
from mpipca.arrays import DOUBLE, SINGLE, Array, State
from mpipca.engine import precision
from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Total
from mpipca.engine.survey import survey
from mpipca.errors import InputError, require
from mpipca.kernels.blocks import Block, Centering
from mpipca.kernels.nearest import Nearest
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import ModelParts, load_model, load_outline
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, ReadOptions
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.steps import MendGaps
from mpipca.sources.memory import MemorySource
from mpipca.storage import documents
from mpipca.storage.atomic import check_outputs
from mpipca.storage.documents import Document
from mpipca.storage.rows import Column
from mpipca.units import format_size

# Of a model's vectors: as stored, masked, scaled, transposed and rounded; or as stored, shifted and coded.
_MODEL_COPIES = {"pca": 5, "kmeans": 4}


def transform(
    runtime: Runtime,
    model_path: PathLike,
    paths: list[PathLike],
    read: ReadOptions,
    k: int | None,
    split: str | None,
    output: PathLike,
) -> dict[str, Any]:
    model, data, parts = _open_with_model(runtime, model_path, paths, read, k, split)
    header = Document("scores", {"model": absolute([model_path])[0]}, {"inputs": absolute(paths)})
    results = {"mode": model.mode, "n_features": data.preparation.features.count}
    if isinstance(model, KMeansModel):
        header.kind, header.attributes["n_clusters"] = "assignments", model._k
        columns = {
            "closest_cluster": Column((), np.dtype(np.int32), -1),
            "distance_to_cluster": Column((), DOUBLE),
        }
        function = partial(_assignments, model, model._nearest(data.centering))
        return runtime.record(
            "transform",
            **write_rows(runtime, data, output, header, columns, function, _model_bytes(model)) | results,
        )
    header.attributes |= {"n_components": model._k, "whiten": model.whiten}
    columns = {"scores": Column((model._k,), data.centering.dtype)}
    if parts is None:
        project, held = model._projector(data.centering), _model_bytes(model)
    else:
        scores = MemorySource(by_columns.Projection(data, parts, model._k).scores).labelled(
            data.source.row_labels
        )
        data, results["split"] = replace(data.beside(scores), allows_gaps=True), "columns"
        project, held = (lambda block: block.values), 0
    shape = write_rows(runtime, data, output, header, columns, lambda block: {"scores": project(block)}, held)
    return runtime.record("transform", **shape | results)


def inverse(
    runtime: Runtime,
    model_path: PathLike,
    path: PathLike,
    read: ReadOptions,
    k: int | None,
    split: str | None,
    output: PathLike,
) -> dict[str, Any]:
    model = runtime.group.on_root(_load, runtime, model_path, None, load_outline)
    if not isinstance(model, PCAModel):
        raise InputError(f"{model_path} is a k-means model; inverse needs a PCA model.")
    runtime.group.on_root(_check_scores, path, model)
    data = open_dataset(runtime, [path], replace(read, missing="drop-rows"))
    width, d = data.workload.n_features, model._preparation.features.count
    require((k or 0) <= width, f"{path} holds {width} components, so {k} cannot be used. Give a smaller -k.")
    require(
        k or width <= model._k,
        f"{path} has {width} columns, but the model only {model._k} components. Is it this model's scores?",
    )
    dtype = precision.for_reconstruction(data.centering.dtype, data.source.dtype, runtime.options.precision)
    used, data = k or width, data.in_precision(dtype)
    model, n = model._first(used), data.source.n_rows
    header = _matrix_header("reconstruction", model._preparation, [path])
    header.attributes |= {"model": absolute([model_path])[0], "n_components": used}
    results = {"mode": model.mode, "n_samples": n, "n_features": d}
    if by_columns.is_better(split, data, used, _model_bytes(model), is_direct=True):
        view, function = by_columns.reconstruction(data, _parts(runtime, model_path, model), used, d, dtype)
        columns = {"X": Column((n,), dtype, transposed=(n, *model.feature_shape))}
        write_rows(runtime, view, output, header, columns, function, labelled=data.source)
        return runtime.record("inverse", split="columns", **results)
    whole = runtime.group.on_root(_load, runtime, model_path, used, load_model)
    assert isinstance(whole, PCAModel)
    reconstruct, columns = whole._reconstructor(dtype), {"X": Column(model.feature_shape, dtype)}
    write_rows(
        runtime,
        data,
        output,
        header,
        columns,
        lambda block: {"X": reconstruct(block.dense()[:, :used])},
        _model_bytes(model),
    )
    return runtime.record("inverse", **results)


def evaluate(
    runtime: Runtime,
    model_path: PathLike,
    paths: list[PathLike],
    read: ReadOptions,
    k: int | None,
    split: str | None,
) -> dict[str, Any]:
    model, data, parts = _open_with_model(runtime, model_path, paths, read, k, split, whiten=False)
    results: dict[str, Any] = {"mode": model.mode, "n_features": data.preparation.features.count}
    if parts is not None:
        projection = by_columns.Projection(data.in_precision(DOUBLE), parts, model._k)
        n, total, results["split"] = int(projection.is_kept.sum()), projection.total_error(), "columns"
    else:
        if isinstance(model, PCAModel):
            shift = model._centering(DOUBLE, data.workload.density is not None).shift
            data = data.centred(Centering(shift, DOUBLE, model._preparation.factor))
        data = data.planned(lambda workload: workload.scan(3 * 8 * model._k, _model_bytes(model)))
        state = data.reduce(Total(data.workload, model._squared_errors(data.centering))).state
        count_gaps(runtime, data)
        n, total = int(state["count"][0]), float(state["total"][0])
    require(n, "Every row has a gap, so there is nothing to evaluate. Use --missing mean.")
    results |= (
        {"reconstruction_error": total / n}
        if isinstance(model, PCAModel)
        else {"msd": total / n, "ssd": total}
    )
    return runtime.record("evaluate", n_samples=n, **results)


def convert(runtime: Runtime, paths: list[PathLike], read: ReadOptions, output: PathLike) -> dict[str, Any]:
    """Values keep their type and their gaps, unless an option changes them."""
    data = open_dataset(runtime, paths, read)
    data = data.prepared(data.preparation, allows_gaps=True) if read.missing is None else survey(data)[0]
    preparation = data.preparation
    dtype = preparation.dtype(data.source.dtype).newbyteorder("=")
    if read.missing == "drop-rows":
        dtype = np.result_type(dtype, SINGLE)

    def rows(block: Block) -> State:
        return {"X": preparation.mask.expanded(block.uncentred())}

    header = _matrix_header("data", preparation, paths)
    columns = {"X": Column(preparation.features.shape, dtype)}
    return runtime.record("convert", **write_rows(runtime, data, output, header, columns, rows))


def _open_with_model(
    runtime: Runtime,
    model_path: PathLike,
    paths: list[PathLike],
    read: ReadOptions,
    k: int | None,
    split: str | None,
    whiten: bool = True,
) -> tuple[PCAModel | KMeansModel, Dataset, ModelParts | None]:
    """Where the model comes in parts, the job is split by columns, and the model is only an outline."""
    model = runtime.group.on_root(_load, runtime, model_path, k, load_outline)
    fitted = model._preparation
    read = replace(read, sample_axis=fitted.sample_axis if read.sample_axis is None else read.sample_axis)
    usual = model._options.get("dataset")  # the fit's, if these files have it too
    data = open_dataset(
        runtime, paths, replace(read, missing=None), fitted=fitted.of_whole_rows, usual_dataset=usual
    )
    gaps = replace(fitted.gaps, missing=read.missing or fitted.gaps.missing)
    dtype = data.centering.dtype  # k-means' labels are exact in either type
    if isinstance(model, PCAModel):
        dtype = precision.for_scores(dtype, model.explained_variance)
        if by_columns.is_better(split, data, model._k, _model_bytes(model), Access.to(data).is_direct):
            parts = _parts(runtime, model_path, replace(model, whiten=model.whiten and whiten))
            return (
                model,
                data.prepared(replace(data.preparation, gaps=MendGaps(gaps.missing))).in_precision(dtype),
                parts,
            )
        model = runtime.group.on_root(_load, runtime, model_path, k, load_model)
    else:
        require(split != "columns", "A k-means model needs whole rows. Leave out --split columns.")
    fitted = model._preparation
    fill = fitted.gaps.fill_values
    if gaps.missing == "mean" and fill is None:
        fill = _column_means(model)
        require(fill is not None, "This model holds no means to fill gaps with. Use --missing drop-rows.")
    learned = {"mask": fitted.mask, "gaps": MendGaps(gaps.missing, fill), "scaling": fitted.scaling}
    learned["direction"] = fitted.direction
    data = data.prepared(replace(data.preparation, **learned))  # type: ignore[arg-type]
    dtype = DOUBLE if gaps.missing == "mean" else dtype
    return model, data.centred(model._centering(dtype, data.workload.density is not None)), None


def _parts(runtime: Runtime, path: PathLike, outline: PCAModel) -> ModelParts:
    with runtime.group.together():
        return runtime.at_end.enter_context(closing(ModelParts(path, outline)))


def _assignments(model: KMeansModel, nearest: Nearest, block: Block) -> State:
    labels, squares = nearest.measure(block)
    return {"closest_cluster": labels, "distance_to_cluster": model._in_metric(np.sqrt(squares))}


def _model_bytes(model: PCAModel | KMeansModel) -> int:
    return _MODEL_COPIES[model.kind] * 8 * model._k * model._preparation.features.count


def _column_means(model: PCAModel | KMeansModel) -> Array | None:
    """Of the fit's rows. An uncentred PCA does not know them."""
    if isinstance(model, KMeansModel):
        return np.average(model.cluster_centers, 0, model.cluster_sizes)
    return model.mean if model.mean.any() else None


def _load(
    runtime: Runtime, path: PathLike, k: int | None, load: Callable[[PathLike], PCAModel | KMeansModel]
) -> PCAModel | KMeansModel:
    check_outputs(runtime.outputs, [path])
    if (kind := documents.kind_of(path)) == "kmeans" or (kind == "pca" and load is load_model):
        least = os.path.getsize(path)  # refused before it is loaded, if it is too large
        require(
            least <= runtime.resources.memory,
            f"The model {path} is larger than a rank's memory. "
            f"Give --memory {format_size(2 * _MODEL_COPIES[kind] * least)}.",
        )
    model = load(path)
    if k is None:
        return model
    if not isinstance(model, PCAModel):
        raise InputError(f"-k picks components of a PCA model, and {path} is a k-means model. Leave it out.")
    return model._first(k)


def _check_scores(path: PathLike, model: PCAModel) -> None:
    kind = documents.kind_of(path)
    require(
        kind in (None, "scores", "data"),
        f"{path} holds {kind!r}, not scores. Check the order of the arguments.",
    )
    if kind == "scores":
        whitened = documents.load(path, kind, only=()).attributes["whiten"]
        require(
            whitened == model.whiten,
            f"{path} and the model differ in --whiten. Use the model that made the scores.",
        )


def _matrix_header(kind: str, preparation: Preparation, paths: list[PathLike]) -> Document:
    arrays = {"inputs": absolute(paths), "feature_names": preparation.features.names}
    return Document(
        kind, {}, arrays | (preparation.features.grid.stored() if preparation.features.grid else {})
    )
