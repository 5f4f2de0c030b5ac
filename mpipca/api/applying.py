"""Using a saved model on files: transform, inverse and evaluate."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.api import by_columns
from mpipca.api.annotated import to_anndata
from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import Output, absolute, count_mended, matrix_header, report_mended, write_rows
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
from mpipca.models.base import RENAMED_OPTIONS, Model
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import ModelParts, load_model, load_outline
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, ReadOptions
from mpipca.preparation.steps.selecting import Select
from mpipca.sources.base import Source
from mpipca.sources.memory import MemorySource
from mpipca.storage import documents, eigenvec
from mpipca.storage.atomic import check_outputs
from mpipca.storage.rows import Column
from mpipca.units import format_size

AnyModel = PCAModel | KMeansModel


@dataclass(frozen=True)
class Use:
    """A saved model, and the files to use it on."""

    model: PathLike
    inputs: list[PathLike]
    read: ReadOptions
    k: int | None = None  # of the model's components
    split: str | None = None


def transform(runtime: Runtime, use: Use, output: Output) -> dict[str, Any]:
    """Collective: write each row's scores or cluster, and give the run record."""
    if output.suffix == eigenvec.SUFFIX:
        runtime.outputs.append(eigenvec.values_beside(output.path))
    model, data, parts = _open_with_model(runtime, use)
    index, source, used = data.preparation[Select].index, data.source, data.precision

    def export(*files: Any) -> None:
        to_anndata(load_for(runtime, use.model, use.k, load_model), source.features, index, *files)

    output = replace(output, export=export) if output.suffix == ".h5ad" else output
    output = _as_eigenvec(output, model, source) if output.suffix == eigenvec.SUFFIX else output
    for label in filter(None, (step.row_label for step in data.preparation.steps)):  # for inverse
        is_in_times = source.row_labels.coordinate and label.rpartition(".")[2] in times.PARTS
        output = output if is_in_times else replace(output, keep=(*output.keep, label))
    header, columns = model._output(used.products)
    header.add({"model": absolute([use.model])[0], "inputs": absolute(use.inputs)})
    results = _results(model, parts)
    if parts is None:
        applier = model._applier(data.centering)
        shape = write_rows(runtime, data, output, header, columns, applier, model._nbytes)
    else:
        scores = MemorySource(by_columns.Projection(data, parts, model._k).scores).labelled(source.row_labels)
        data = Dataset.of(runtime, scores)
        shape = write_rows(runtime, data, output, header, columns, lambda block: {"scores": block.values})
    return runtime.record("transform", used, **shape | results)


def inverse(runtime: Runtime, use: Use, output: Output) -> dict[str, Any]:
    """Collective: write the rows that some scores stand for, and give the run record."""
    group, (path,), k = runtime.group, use.inputs, use.k
    model = group.on_root(load_for, runtime, use.model, None, load_outline)
    if not isinstance(model, PCAModel):
        raise InputError(f"{use.model} is a k-means model; inverse needs a PCA model.")
    centres = group.on_root(_checked_centres, path, model)
    scores = [path] if centres is None else centres[: None if group.is_root else 0]
    data = open_dataset(runtime, scores, replace(use.read, missing="drop-rows"))
    source, width, d = data.source, data.workload.n_features, model._preparation.features.count
    require((k or 0) <= width, f"{path} holds {width} components, so {k} cannot be used. Give a smaller -k.")
    require(
        k or width <= model._k,
        f"{path} has {width} columns, but the model only {model._k} components. Is it this model's scores?",
    )
    model = group.on_root(model._for_scores, source if centres is None else None)._first(k or width)
    are_single = source.dtype == SINGLE
    used = precision.choose(data.options.precision, source, data.preparation, is_any_size=are_single)
    data, header = data.in_precision(used), matrix_header("reconstruction", model._preparation, [path])
    header.attributes |= {"model": absolute([use.model])[0], "n_components": model._k}
    parts = None
    if by_columns.is_better(use.split, data, model._k, model._nbytes, is_direct=True):
        parts = _parts(runtime, use.model, model)
        view, function = by_columns.reconstruction(runtime, data, parts, model._k, d)
        stored_shape = source.n_rows, *model.feature_shape
        columns = {"X": Column((source.n_rows,), used.products, transposed=stored_shape)}
        write_rows(runtime, view, output, header, columns, function, labelled=source)
    else:
        whole = group.on_root(load_for, runtime, use.model, model._k, load_model)
        assert isinstance(whole, PCAModel)
        reconstruct = whole._bound_as(model._preparation)._reconstructor(used.products)

        def rows(block: Block) -> State:
            return {"X": reconstruct(block.dense()[:, : model._k], block.rows)}

        columns = {"X": Column(model.feature_shape, used.products)}
        write_rows(runtime, data, output, header, columns, rows, model._nbytes)
    return runtime.record("inverse", used, n_samples=source.n_rows, **_results(model, parts))


def evaluate(runtime: Runtime, use: Use) -> dict[str, Any]:
    """Collective: the run record, with the model's loss on some rows."""
    model, data, parts = _open_with_model(runtime, use, for_errors=True)
    if parts is not None:
        sums = by_columns.Projection(data, parts, model._k).errors()
    else:
        data = data.centred(data.centering.shift, data.preparation.factor)
        data = data.planned(lambda workload: workload.scan(3 * DOUBLE.itemsize * model._k, model._nbytes))
        errors = model._squared_errors(data.centering)

        def terms(block: Block) -> State:
            return block.totals | {"total": errors(block) @ block.row_weights}

        summary = Summed(data.workload, terms, count=1, weight=1, total=1)
        summary.block_rows = data.workload.rows_in(BLOCK_BYTES)
        sums = data.reduce(summary).state
        report_mended(data, *count_mended(runtime))
    n, weight, total = (sums[name].item() for name in ("count", "weight", "total"))
    require(n, "Every row has a gap, so there is nothing to evaluate. Use --missing mean.")
    results = _results(model, parts) | model._losses(total, weight)
    return runtime.record("evaluate", data.precision, n_samples=int(n), **results)


def _as_eigenvec(output: Output, model: AnyModel, source: Source) -> Output:
    """With columns of length 1 on the fit's own people, and the eigenvalues of ZZᵀ / variants."""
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


def _open_with_model(
    runtime: Runtime, use: Use, for_errors: bool = False
) -> tuple[AnyModel, Dataset, ModelParts | None]:
    """A model, and its prepared input. With parts, the job goes by columns and the model is an outline.

    A PCA that is wanted `for_errors` neither whitens nor rotates, and works in float64.
    """

    def loaded(load: Callable[[PathLike], AnyModel]) -> AnyModel:
        saved = runtime.group.on_root(load_for, runtime, use.model, use.k, load, for_errors)
        return saved._mending(use.read.missing)

    model = loaded(load_outline)
    of_fit = model._options | {name: model._options.get(other) for name, other in RENAMED_OPTIONS.items()}
    of_fit["sample_axis"] = model._preparation.sample_axis or None
    own = replace(use.read, missing=None).inheriting(of_fit, set(absolute(use.inputs)) <= set(model.inputs))
    how: dict[str, Any] = {
        "usual_dataset": of_fit.get("dataset"),
        "may_lack_variants": use.read.missing == "mean",
    }
    data = open_dataset(runtime, use.inputs, own, fitted=model._preparation, **how)
    given = data.options.precision, data.source, data.preparation
    if isinstance(model, KMeansModel):
        require(use.split != "columns", "A k-means model needs whole rows. Leave out --split columns.")
        data = data.in_precision(precision.choose(*given))  # its labels are exact in either type
    else:
        largest, least = model.explained_variance[[0, -1]]
        used = precision.choose(*given, sizes=np.sqrt([largest]), spread=largest / least if least else np.inf)
        data = data.in_precision(EXACT if for_errors else used)
        may_turn = use.split == "columns" or data.preparation.can_go_by_columns
        is_direct = Access.to(data, data.workload).is_direct
        if may_turn and by_columns.is_better(use.split, data, model._k, model._nbytes, is_direct):
            return model, data, _parts(runtime, use.model, model._bound_as(data.preparation))
        model = loaded(load_model)
    model = model._bound_as(data.preparation)
    centering = model._centering(data.precision.products, data.workload.density is not None)
    return model, data.prepared(model._preparation).centred(centering.shift, centering.factor), None


def _parts(runtime: Runtime, path: PathLike, outline: PCAModel) -> ModelParts:
    with runtime.group.together():
        return runtime.at_end.enter_context(closing(ModelParts(path, outline)))


def load_for(
    runtime: Runtime,
    path: PathLike,
    k: int | None,
    load: Callable[[PathLike], AnyModel],
    is_plain: bool = False,
) -> AnyModel:
    """On one rank: a job's model, of its first k components. A plain one neither whitens nor rotates."""
    check_outputs(runtime.outputs, [path])
    if (kind := documents.kind_of(path)) == "kmeans" or (kind == "pca" and load is load_model):
        least = os.path.getsize(path)  # refused before it is loaded, if it is too large
        require(
            least <= runtime.resources.memory,
            f"The model {path} is larger than a rank's memory. "
            f"Give --memory {format_size(2 * PCAModel._copies * least)}.",
        )
    model = load(path)
    if is_plain and isinstance(model, PCAModel):
        model = replace(model, whiten=False, rotation=None, rotated_variance=None)
    return model if k is None else model._first(k)


def _checked_centres(path: PathLike, model: PCAModel) -> Array | None:
    """Those of a k-means model, as scores; None for a file of scores."""
    kind = documents.kind_of(path)
    if kind == "kmeans" and isinstance(clusters := load_model(path), KMeansModel):
        index, width = clusters.feature_index, clusters._preparation.input_features
        is_within = width <= model._k
        require(is_within, f"{path} was not fitted on this model's scores: it has {width:,} features.")
        scores = np.zeros((clusters._k, width))
        scores[:, slice(None) if index is None else index] = np.nan_to_num(clusters.cluster_centers)
        return scores
    holds_scores = kind in (None, "scores", "data")
    require(holds_scores, f"{path} holds {kind!r}, not scores. Check the order of the arguments.")
    if kind == "scores":
        whitened = documents.load(path, kind, only=()).attributes["whiten"]
        do_agree = whitened == model.whiten
        require(do_agree, f"{path} and the model differ in --whiten. Use the model that made the scores.")
    return None
