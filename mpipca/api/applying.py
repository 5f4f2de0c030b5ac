"""Using a saved model on files: transform, inverse and evaluate; and convert, which needs no model."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mpipca.api import by_columns
from mpipca.api.annotated import to_anndata
from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import Output, absolute, count_gaps, write_rows
from mpipca.arrays import DOUBLE, SINGLE, Array, State
from mpipca.engine import precision
from mpipca.engine.choosing import chosen
from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.learning import learned
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Total
from mpipca.errors import InputError, require
from mpipca.kernels.blocks import Block, Centering
from mpipca.kernels.nearest import Nearest
from mpipca.labels import times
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

M = TypeVar("M", bound=PCAModel | KMeansModel)


def transform(
    runtime: Runtime,
    model_path: PathLike,
    paths: list[PathLike],
    read: ReadOptions,
    k: int | None,
    split: str | None,
    output: Output,
) -> dict[str, Any]:
    model, data, parts = _open_with_model(runtime, model_path, paths, read, k, split)
    if output.suffix == ".h5ad":
        index, features = data.preparation.select.feature_index, data.source.features
        output = replace(
            output,
            export=lambda *files: to_anndata(
                load_for(runtime, model_path, k, load_model), features, index, *files
            ),
        )
    group = model._preparation.regress.center_by
    if group and not (data.source.row_labels.coordinate and group.rpartition(".")[2] in times.PARTS):
        output = replace(output, keep=(*output.keep, group))  # for inverse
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
    output: Output,
) -> dict[str, Any]:
    model = runtime.group.on_root(load_for, runtime, model_path, None, load_outline)
    if not isinstance(model, PCAModel):
        raise InputError(f"{model_path} is a k-means model; inverse needs a PCA model.")
    centres = runtime.group.on_root(_checked_centres, path, model)
    data = open_dataset(
        runtime,
        [path] if centres is None else centres[: None if runtime.group.is_root else 0],
        replace(read, missing="drop-rows"),
    )
    model = runtime.group.on_root(model._for_scores, data.source if centres is None else None)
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
    whole = runtime.group.on_root(load_for, runtime, model_path, used, load_model)
    assert isinstance(whole, PCAModel)
    whole = _with_design(whole, model._preparation)
    reconstruct = whole._reconstructor(dtype)
    columns = {"X": Column(model.feature_shape, dtype)}
    write_rows(
        runtime,
        data,
        output,
        header,
        columns,
        lambda block: {"X": reconstruct(block.dense()[:, :used], block.rows)},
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
    model, data, parts = _open_with_model(runtime, model_path, paths, read, k, split, is_plain=True)
    results: dict[str, Any] = {"mode": model.mode, "n_features": data.preparation.features.count}
    if parts is not None:
        projection = by_columns.Projection(data.in_precision(DOUBLE), parts, model._k)
        n = int(projection.is_kept.sum())
        total = projection.total_error()
        results["split"] = "columns"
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


def convert(runtime: Runtime, paths: list[PathLike], read: ReadOptions, output: Output) -> dict[str, Any]:
    """Values keep their type and their gaps, unless an option changes them."""
    data = open_dataset(runtime, paths, read)
    whole, data = data, chosen(data, read)
    if read.missing is None and not data.preparation.regress.is_on:
        preparation = data.preparation
    else:
        preparation = learned(data, standardize=False)[0].preparation
    if data.source.n_rows < whole.source.n_rows:  # filtered rows keep their places
        preparation = replace(
            preparation,
            cells=whole.preparation.cells,
            regress=runtime.group.on_root(preparation.regress.bound_to, whole.source),
        )
    data = whole.prepared(preparation, allows_gaps=read.missing is None)
    dtype = preparation.dtype(data.source.dtype).newbyteorder("=")
    if read.missing == "drop-rows" or read.min_genes:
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
    is_plain: bool = False,
) -> tuple[PCAModel | KMeansModel, Dataset, ModelParts | None]:
    """Where the model comes in parts, the job is split by columns, and the model is only an outline.

    A model that `is_plain` neither whitens nor rotates.
    """

    def loaded(load: Callable[[PathLike], PCAModel | KMeansModel]) -> PCAModel | KMeansModel:
        return runtime.group.on_root(load_for, runtime, model_path, k, load, is_plain)

    model = loaded(load_outline)
    fitted, options = model._preparation, model._options
    own = _as_in_the_fit(read, model, paths)
    first_steps = replace(fitted.of_whole_rows, regress=replace(fitted.regress, group_means=None, trend=None))
    data = open_dataset(runtime, paths, own, fitted=first_steps, usual_dataset=options.get("dataset"))
    missing = read.missing or fitted.gaps.missing
    dtype = data.centering.dtype  # k-means' labels are exact in either type
    if isinstance(model, PCAModel):
        dtype = precision.for_scores(dtype, model.explained_variance)
        if by_columns.is_better(split, data, model._k, _model_bytes(model), Access.to(data).is_direct):
            parts = _parts(runtime, model_path, _with_design(model, data.preparation))
            return (
                model,
                data.prepared(replace(data.preparation, gaps=MendGaps(missing))).in_precision(dtype),
                parts,
            )
        model = loaded(load_model)
    else:
        require(split != "columns", "A k-means model needs whole rows. Leave out --split columns.")
    fitted = _with_design(model, data.preparation)._preparation
    fill, is_sparse = fitted.gaps.fill_values, data.workload.density is not None
    if missing == "mean" and fill is None:
        fill = _column_means(model)
        require(fill is not None, "This model holds no means to fill gaps with. Use --missing drop-rows.")
    data = data.prepared(replace(data.preparation.continued_by(fitted), gaps=MendGaps(missing, fill)))
    dtype = DOUBLE if missing == "mean" or (is_sparse and fitted.regress.is_on) else dtype
    return model, data.centred(model._centering(dtype, is_sparse)), None


def _as_in_the_fit(read: ReadOptions, model: PCAModel | KMeansModel, paths: list[PathLike]) -> ReadOptions:
    """Unless the command says otherwise. How a file is written is known only of the fit's own."""
    known: dict[str, Any] = model._options | {"format": model._options.get("input_format")}
    known["sample_axis"] = model._preparation.sample_axis or None
    return replace(read, missing=None).inheriting(known, set(absolute(paths)) <= set(model.inputs))


def _with_design(model: M, bound: Preparation) -> M:
    """With the groups and times of the rows that a preparation is bound to."""
    regress = replace(model._preparation.regress, _design=bound.regress._design)
    return replace(model, _preparation=replace(model._preparation, regress=regress))


def _parts(runtime: Runtime, path: PathLike, outline: PCAModel) -> ModelParts:
    with runtime.group.together():
        return runtime.at_end.enter_context(closing(ModelParts(path, outline)))


def _assignments(model: KMeansModel, nearest: Nearest, block: Block) -> State:
    labels, squares = nearest.measure(block)
    return {"closest_cluster": labels, "distance_to_cluster": model._in_metric(np.sqrt(squares))}


def _model_bytes(model: PCAModel | KMeansModel) -> int:
    return _MODEL_COPIES[model.kind] * 8 * model._k * model._preparation.features.count


def _column_means(model: PCAModel | KMeansModel) -> Array | None:
    """Of the fit's rows. An uncentred PCA does not know them, nor does a model of anomalies or directions."""
    if model._preparation.regress.is_on or model._preparation.direction.is_on:
        return None
    if isinstance(model, KMeansModel):
        return np.average(model.cluster_centers, 0, model.cluster_sizes)
    return model.mean if model.mean.any() else None


def load_for(
    runtime: Runtime,
    path: PathLike,
    k: int | None,
    load: Callable[[PathLike], PCAModel | KMeansModel],
    is_plain: bool = False,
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
    if is_plain and isinstance(model, PCAModel):
        model = replace(model, whiten=False, rotation=None, rotated_variance=None)
    if k is None:
        return model
    if not isinstance(model, PCAModel):
        raise InputError(f"-k picks components of a PCA model, and {path} is a k-means model. Leave it out.")
    return model._first(k)


def _checked_centres(path: PathLike, model: PCAModel) -> Array | None:
    """Those of a k-means model, as scores; None for a file of scores."""
    kind = documents.kind_of(path)
    if kind == "kmeans" and isinstance(clusters := load_model(path), KMeansModel):
        index, width = clusters.feature_index, clusters._preparation.input_features
        require(
            width <= model._k, f"{path} was not fitted on this model's scores: it has {width:,} features."
        )
        scores = np.zeros((clusters._k, width))
        scores[:, slice(None) if index is None else index] = np.nan_to_num(clusters.cluster_centers)
        return scores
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
    return None


def _matrix_header(kind: str, preparation: Preparation, paths: list[PathLike]) -> Document:
    labels = {name: value for name, value in preparation.features.stored().items() if name != "feature_shape"}
    return Document(kind).add({"inputs": absolute(paths)} | labels)
