"""Using a saved model on files: transform, inverse and evaluate; and convert, which needs no model."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import absolute, count_gaps, use_plan, write_rows
from mpipca.api.session import Session
from mpipca.arrays import DOUBLE, SINGLE, Array, DType, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.summaries import Total
from mpipca.engine.survey import survey
from mpipca.errors import InputError, require
from mpipca.kernels.blocks import Block, Frame
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model
from mpipca.models.pca import PCAModel
from mpipca.models.preparation import Preparation
from mpipca.options import PathLike, ReadOptions
from mpipca.storage import documents
from mpipca.storage.atomic import check_outputs
from mpipca.storage.documents import Document
from mpipca.storage.rows import Column

_WIDEST_IN_SINGLE = 1e3  # of the variances; beyond it, float32 would cost the last scores their digits


def transform(
    session: Session,
    model_path: PathLike,
    paths: list[PathLike],
    read: ReadOptions,
    k: int | None,
    output: PathLike,
) -> dict[str, Any]:
    model, data = open_with_model(session, model_path, paths, read, k)
    header = Document("scores", {"model": absolute([model_path])[0]}, {"inputs": absolute(paths)})
    if isinstance(model, PCAModel):
        project = model._projector(data.frame)
        header.attributes |= {"n_components": model._k, "whiten": model.whiten}
        columns = {"scores": Column((model._k,), data.frame.dtype)}

        def function(block: Block) -> State:
            return {"scores": project(block)}
    else:
        nearest, header.kind = model._nearest(data.frame), "assignments"
        header.attributes["n_clusters"] = model._k
        columns = {
            "closest_cluster": Column((), np.dtype(np.int32), -1),
            "distance_to_cluster": Column((), DOUBLE),
        }

        def function(block: Block) -> State:
            labels = nearest.labels(block)
            return {
                "closest_cluster": labels,
                "distance_to_cluster": np.sqrt(block.distances_to(nearest.centres, labels)),
            }

    write_rows(session, data, output, header, columns, function)
    return session.record("transform", data, mode=model.mode)


def inverse(
    session: Session, model_path: PathLike, path: PathLike, read: ReadOptions, k: int | None, output: PathLike
) -> dict[str, Any]:
    model = session.group.on_root(_load, session, model_path, None)
    if not isinstance(model, PCAModel):
        raise InputError(f"{model_path} is a k-means model; inverse needs a PCA model.")
    session.group.on_root(_check_scores, path, model)
    data = open_dataset(session, [path], replace(read, missing="drop-rows"))
    width = data.job.n_features
    require((k or 0) <= width, f"{path} holds {width} components, so {k} cannot be used. Give a smaller -k.")
    require(
        k or width <= model._k,
        f"{path} has {width} columns, but the model only {model._k} components. Is it this model's scores?",
    )
    is_single = data.job.dtype == SINGLE or (
        data.source.dtype == SINGLE and session.options.precision == "auto"
    )
    dtype = SINGLE if is_single else DOUBLE
    used, data.frame = k or width, Frame(np.zeros(width), dtype)
    reconstruct = model._first(used)._reconstructor(dtype)
    header = _matrix_header("reconstruction", model._preparation, [path])
    header.attributes |= {"model": absolute([model_path])[0], "n_components": used}
    columns = {"X": Column(model.feature_shape, dtype)}
    write_rows(
        session, data, output, header, columns, lambda block: {"X": reconstruct(block.dense()[:, :used])}
    )
    return session.record("inverse", data, mode=model.mode, n_features=model._preparation.n_selected)


def evaluate(
    session: Session, model_path: PathLike, paths: list[PathLike], read: ReadOptions, k: int | None
) -> dict[str, Any]:
    model, data = open_with_model(session, model_path, paths, read, k)
    if isinstance(model, PCAModel):
        data.frame = model._frame(DOUBLE, data.job.density is not None)
    use_plan(data, reserved=0)
    state = data.reduce(Total(data.job, model._squared_errors(data.frame))).state
    count_gaps(data)
    n, total = int(state["count"][0]), float(state["total"][0])
    require(n, "Every row has a gap, so there is nothing to evaluate. Use --missing mean.")
    results = (
        {"reconstruction_error": total / n}
        if isinstance(model, PCAModel)
        else {"msd": total / n, "ssd": total}
    )
    return session.record("evaluate", data, mode=model.mode, n_samples=n, **results)


def convert(session: Session, paths: list[PathLike], read: ReadOptions, output: PathLike) -> dict[str, Any]:
    """Values keep their type and their gaps, unless an option changes them."""
    data = open_dataset(session, paths, read)
    if read.missing is None:
        data.is_checked = True
    else:
        survey(data)
    preparation = data.preparation
    dtype = preparation.dtype(data.source.dtype).newbyteorder("=")
    if read.missing == "drop-rows":
        dtype = np.result_type(dtype, SINGLE)

    def rows(block: Block) -> State:
        return {
            "X": preparation.expanded(block.values if data.job.density is None else block.values.toarray())
        }

    header = _matrix_header("data", preparation, paths)
    write_rows(session, data, output, header, {"X": Column(preparation.feature_shape, dtype)}, rows)
    return session.record("convert", data)


def open_with_model(
    session: Session, model_path: PathLike, paths: list[PathLike], read: ReadOptions, k: int | None
) -> tuple[PCAModel | KMeansModel, Dataset]:
    model = session.group.on_root(_load, session, model_path, k)
    fitted = model._preparation
    if read.missing == "mean" and fitted.fill_values is None:
        fitted = replace(fitted, fill_values=_column_means(model))
    read = replace(read, sample_axis=fitted.sample_axis if read.sample_axis is None else read.sample_axis)
    usual = model._options.get("dataset")  # the fit's, if these files have it too
    data = open_dataset(session, paths, read, fitted=fitted, usual_dataset=usual)
    data.frame = model._frame(_product_type(model, data.job.dtype), data.job.density is not None)
    data.job = replace(data.job, dtype=data.frame.dtype)
    return model, data


def _column_means(model: PCAModel | KMeansModel) -> Array | None:
    """Of the fit's rows. An uncentred PCA does not know them."""
    if isinstance(model, KMeansModel):
        return np.average(model.cluster_centers, 0, model.cluster_sizes)
    return model.mean if model.mean.any() else None


def _product_type(model: PCAModel | KMeansModel, allowed: DType) -> DType:
    if isinstance(model, KMeansModel):  # its labels are exact in either type
        return allowed
    variances = model.explained_variance
    return allowed if 1e-24 < variances[0] < min(1e24, _WIDEST_IN_SINGLE * variances[-1]) else DOUBLE


def _load(session: Session, path: PathLike, k: int | None) -> PCAModel | KMeansModel:
    check_outputs(session.outputs, [path])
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
    arrays = {"inputs": absolute(paths), "feature_names": preparation.feature_names}
    return Document(kind, {}, arrays | (preparation.grid.stored() if preparation.grid else {}))
