"""Using a saved model on files: transform, inverse and evaluate; and convert, which needs no model."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import absolute, count_gaps, write_rows
from mpipca.arrays import DOUBLE, SINGLE, Array, State
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Total
from mpipca.engine.survey import survey
from mpipca.errors import InputError, require
from mpipca.kernels.blocks import Block, Centering
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, ReadOptions
from mpipca.preparation.pipeline import Preparation
from mpipca.storage import documents
from mpipca.storage.atomic import check_outputs
from mpipca.storage.documents import Document
from mpipca.storage.rows import Column
from mpipca.units import format_size

_MODEL_COPIES = 5  # of a model's vectors: as stored, masked, scaled, transposed and rounded


def transform(
    runtime: Runtime,
    model_path: PathLike,
    paths: list[PathLike],
    read: ReadOptions,
    k: int | None,
    output: PathLike,
) -> dict[str, Any]:
    model, data = open_with_model(runtime, model_path, paths, read, k)
    header = Document("scores", {"model": absolute([model_path])[0]}, {"inputs": absolute(paths)})
    if isinstance(model, PCAModel):
        project = model._projector(data.centering)
        header.attributes |= {"n_components": model._k, "whiten": model.whiten}
        columns = {"scores": Column((model._k,), data.centering.dtype)}

        def function(block: Block) -> State:
            return {"scores": project(block)}
    else:
        nearest, header.kind = model._nearest(data.centering), "assignments"
        header.attributes["n_clusters"] = model._k
        columns = {
            "closest_cluster": Column((), np.dtype(np.int32), -1),
            "distance_to_cluster": Column((), DOUBLE),
        }

        def function(block: Block) -> State:
            labels, squares = nearest.measure(block)
            return {"closest_cluster": labels, "distance_to_cluster": np.sqrt(squares)}

    shape = write_rows(runtime, data, output, header, columns, function, _model_bytes(model))
    return runtime.record("transform", mode=model.mode, **shape)


def inverse(
    runtime: Runtime, model_path: PathLike, path: PathLike, read: ReadOptions, k: int | None, output: PathLike
) -> dict[str, Any]:
    model = runtime.group.on_root(_load, runtime, model_path, None)
    if not isinstance(model, PCAModel):
        raise InputError(f"{model_path} is a k-means model; inverse needs a PCA model.")
    runtime.group.on_root(_check_scores, path, model)
    data = open_dataset(runtime, [path], replace(read, missing="drop-rows"))
    width = data.workload.n_features
    require((k or 0) <= width, f"{path} holds {width} components, so {k} cannot be used. Give a smaller -k.")
    require(
        k or width <= model._k,
        f"{path} has {width} columns, but the model only {model._k} components. Is it this model's scores?",
    )
    dtype = precision.for_reconstruction(data.centering.dtype, data.source.dtype, runtime.options.precision)
    used, data = k or width, data.in_precision(dtype)
    reconstruct = model._first(used)._reconstructor(dtype)
    header = _matrix_header("reconstruction", model._preparation, [path])
    header.attributes |= {"model": absolute([model_path])[0], "n_components": used}
    columns = {"X": Column(model.feature_shape, dtype)}

    def function(block: Block) -> State:
        return {"X": reconstruct(block.dense()[:, :used])}

    shape = write_rows(runtime, data, output, header, columns, function, _model_bytes(model))
    return runtime.record(
        "inverse", mode=model.mode, **shape | {"n_features": model._preparation.features.count}
    )


def evaluate(
    runtime: Runtime, model_path: PathLike, paths: list[PathLike], read: ReadOptions, k: int | None
) -> dict[str, Any]:
    model, data = open_with_model(runtime, model_path, paths, read, k)
    if isinstance(model, PCAModel):
        shift = model._centering(DOUBLE, data.workload.density is not None).shift
        data = data.centred(Centering(shift, DOUBLE, model._preparation.factor))
    data = data.planned(lambda workload: workload.scan(3 * 8 * model._k, _model_bytes(model)))
    state = data.reduce(Total(data.workload, model._squared_errors(data.centering))).state
    count_gaps(runtime, data)
    n, total = int(state["count"][0]), float(state["total"][0])
    require(n, "Every row has a gap, so there is nothing to evaluate. Use --missing mean.")
    results = (
        {"reconstruction_error": total / n}
        if isinstance(model, PCAModel)
        else {"msd": total / n, "ssd": total}
    )
    return runtime.record(
        "evaluate", mode=model.mode, n_samples=n, n_features=data.preparation.features.count, **results
    )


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


def open_with_model(
    runtime: Runtime, model_path: PathLike, paths: list[PathLike], read: ReadOptions, k: int | None
) -> tuple[PCAModel | KMeansModel, Dataset]:
    model = runtime.group.on_root(_load, runtime, model_path, k)
    fitted = model._preparation
    if read.missing == "mean" and fitted.gaps.fill_values is None:
        fitted = replace(fitted, gaps=replace(fitted.gaps, fill_values=_column_means(model)))
    read = replace(read, sample_axis=fitted.sample_axis if read.sample_axis is None else read.sample_axis)
    usual = model._options.get("dataset")  # the fit's, if these files have it too
    data = open_dataset(runtime, paths, read, fitted=fitted, usual_dataset=usual)
    dtype = data.centering.dtype  # k-means' labels are exact in either type
    if isinstance(model, PCAModel):
        dtype = precision.for_scores(dtype, model.explained_variance)
    return model, data.centred(model._centering(dtype, data.workload.density is not None))


def _model_bytes(model: PCAModel | KMeansModel) -> int:
    return _MODEL_COPIES * 8 * model._k * model._preparation.features.count


def _column_means(model: PCAModel | KMeansModel) -> Array | None:
    """Of the fit's rows. An uncentred PCA does not know them."""
    if isinstance(model, KMeansModel):
        return np.average(model.cluster_centers, 0, model.cluster_sizes)
    return model.mean if model.mean.any() else None


def _load(runtime: Runtime, path: PathLike, k: int | None) -> PCAModel | KMeansModel:
    check_outputs(runtime.outputs, [path])
    if documents.kind_of(path) in ("pca", "kmeans"):  # refused before it is loaded, if it is too large
        least = os.path.getsize(path)
        require(
            least <= runtime.resources.memory,
            f"The model {path} is larger than a rank's memory. "
            f"Give --memory {format_size(2 * _MODEL_COPIES * least)}.",
        )
    model = load_model(path)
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
