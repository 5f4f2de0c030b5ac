"""Planning and running a fit."""

import hashlib
import os
from dataclasses import asdict, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpipca.api import summarizing
from mpipca.api.inputs import open_dataset, read_small
from mpipca.api.outputs import warn_of_suffix
from mpipca.arrays import SINGLE, Array
from mpipca.engine import precision
from mpipca.engine.choosing import chosen
from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.identity import open_journal
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.runtime import Runtime
from mpipca.errors import require
from mpipca.labels.rows import RowLabels
from mpipca.models.base import Model
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model
from mpipca.models.pca import PCAModel
from mpipca.options import KMeansOptions, PathLike, PCAOptions, ReadOptions, as_paths
from mpipca.preparation.pipeline import Preparation
from mpipca.sources.memory import Outline
from mpipca.storage import documents

if TYPE_CHECKING:
    from mpipca.pca.loadings import Loadings

FitOptions = PCAOptions | KMeansOptions


def fit(
    runtime: Runtime,
    inputs: Any,
    read: ReadOptions,
    options: FitOptions,
    *,
    output: PathLike | None = None,
    feature_dim: int | None = None,
    sample_weight: Any = None,
    whole: bool = True,
) -> Model:
    """Collective. The model is saved, if there is an output, before the checkpoint is removed.

    Unless it is wanted `whole`, a model that was fitted by columns comes back as an outline.
    """
    paths, loadings = as_paths(inputs), None
    require(options.standardize or not read.clip, "--clip counts standard deviations. Add --standardize.")
    warn_of_suffix(output, "a model", "To get that format, run mpipca export on the model.")
    model: Model
    if isinstance(options, PCAOptions) and runtime.group.on_root(summarizing.are_summaries, paths):
        require(options.split != "columns", "Summaries hold no rows to split. Leave out --split columns.")
        model, results = summarizing.fit_summaries(runtime, paths or [], read, options)
        _check_feature_dim(feature_dim, model._preparation.features.count)
    else:
        data = open_dataset(runtime, inputs, read, block_rows=options.block_rows, sample_weight=sample_weight)
        _check_feature_dim(feature_dim, data.preparation.features.count)
        with np.errstate(all="ignore"):  # a result that overflowed is refused in words
            if isinstance(options, PCAOptions):
                model, results, loadings = _fit_pca(runtime, data, read, options, whole)
            else:
                model, results = _fit_kmeans(runtime, data, read, options), {}
        model.inputs = [os.path.abspath(path) for path in paths or ()]
    if isinstance(options, PCAOptions) and isinstance(model, PCAModel) and options.rotate:
        from mpipca.pca import varimax

        with np.errstate(all="ignore"):
            model = (
                varimax.of_parts(model, loadings)
                if loadings
                else runtime.group.on_root(varimax.of_whole, model)
            )
    model._options = _stored_options(options, read, runtime)
    if isinstance(model, KMeansModel):
        model._options["n_clusters"] = model._k
    if output is not None and loadings is not None and isinstance(model, PCAModel):
        from mpipca.api import spread_models

        spread_models.save(runtime, model, loadings, output)
    elif output is not None:
        with runtime.group.clock.phase("write"):
            runtime.group.on_root(model.save, output)
    runtime.journal.remove()
    model.record = runtime.record(model.kind, **model._results(), **results)
    return model


def plan_fit(
    runtime: Runtime,
    inputs: Any,
    read: ReadOptions,
    options: FitOptions,
    shape: tuple[int, int] | None,
    ranks: int | None,
) -> dict[str, Any]:
    """The plan for some files, or for a float32 matrix of a given shape. No row is read."""
    data = None
    if shape is None:
        data = open_dataset(runtime, inputs, read, block_rows=options.block_rows, shape_only=True)
        workload = (data.coarse() if isinstance(options, PCAOptions) else data).workload
        workload = replace(
            workload, n_features=min(workload.n_features, read.variable_genes or workload.n_features)
        )
    else:
        workload = _workload_of(shape, runtime, ranks, options.block_rows)
    workload = replace(workload, ranks=ranks or workload.ranks)
    if isinstance(options, KMeansOptions):
        from mpipca.kmeans import fit as kmeans

        return {
            "command": "kmeans",
            **workload.fitted(partial(kmeans.cost, options=options)).summary(workload),
        }
    from mpipca.pca import fit as pca

    def cost(rows: Workload) -> Plan:
        return pca.cost(
            rows, options, Access.plain(rows, SINGLE.itemsize) if data is None else Access.to(data, rows)
        )

    return {"command": "pca", **workload.fitted(cost).summary(workload)}


def _workload_of(
    shape: tuple[int, int], runtime: Runtime, ranks: int | None, block_rows: int | None
) -> Workload:
    (n, d), resources = shape, runtime.resources
    dtype = precision.allowed(SINGLE, n * d, runtime.options.precision)
    threads = runtime.options.threads or (1 if ranks else resources.threads)
    return Workload(
        n, d, runtime.group.size, threads, resources.memory, d * SINGLE.itemsize, dtype, block_rows=block_rows
    )


def _fit_pca(
    runtime: Runtime, data: Dataset, read: ReadOptions, options: PCAOptions, whole: bool
) -> tuple[PCAModel, dict[str, Any], "Loadings | None"]:
    from mpipca.api import spread_models
    from mpipca.pca import fit as pca

    open_journal(runtime, data, "pca", read, asdict(options))
    data = chosen(data, read)
    if whole and (options.n_components or 0) <= data.source.n_rows:
        spread_models.require_room(
            options.n_components or 1, data.preparation.features.count, runtime.resources.memory
        )
    found = pca.fit(data, options)
    if whole and found.loadings is not None:
        return spread_models.gathered(found.model, found.loadings), found.results, None
    return found.model, found.results, found.loadings


def _fit_kmeans(runtime: Runtime, data: Dataset, read: ReadOptions, options: KMeansOptions) -> KMeansModel:
    from mpipca.kmeans import fit as kmeans

    table = None if options.init is None else runtime.group.on_root(_starting_centres, runtime, data, options)
    digest = None
    if table is not None:
        values = (
            table[1]
            if read.min_cells or read.variable_genes
            else runtime.group.on_root(_aligned, data, *table)
        )
        digest = hashlib.sha256(values.tobytes()).hexdigest()[:12]
    open_journal(runtime, data, "kmeans", read, vars(options) | {"init": digest})
    data = chosen(data, read)
    return kmeans.fit(data, options, None if table is None else runtime.group.on_root(_aligned, data, *table))


def _starting_centres(runtime: Runtime, data: Dataset, options: KMeansOptions) -> tuple[Outline, Array]:
    preparation, paths = data.preparation, as_paths(options.init)
    given = load_model(paths[0]) if paths and documents.kind_of(paths[0]) == "kmeans" else options.init
    if isinstance(given, KMeansModel):
        source, centres = read_small(runtime, given.cluster_centers, "--init", given.cluster_centers.size)
        source.features = given._preparation.features
    else:
        source, centres = read_small(runtime, given, "--init", options.k * preparation.input_features)
    require(
        len(centres) == options.k, f"--init has {len(centres)} rows, and -k is {options.k}. Make them agree."
    )
    return Outline(source.name, source.n_rows, source.features, RowLabels()), centres


def _aligned(data: Dataset, source: Outline, centres: Array) -> Array:
    own = data.preparation
    index = (
        Preparation(own.features, own.input_features, select=own.select).bound_to(source).select.feature_index
    )
    return centres if index is None else centres[:, index]


def _check_feature_dim(feature_dim: int | None, found: int) -> None:
    hint = (
        " SageMaker takes a CSV's first column as a label: add --drop-columns 0."
        if found - 1 == feature_dim
        else ""
    )
    require(
        feature_dim in (None, found),
        f"feature_dim is {feature_dim}, but the data has {found} features.{hint}",
    )


def _stored_options(options: FitOptions, read: ReadOptions, runtime: Runtime) -> dict[str, Any]:
    """Those that are numbers or short text; the model's own attributes then replace any of the same name."""
    given = {field.name: getattr(group, field.name) for group in (read, options) for field in fields(group)}
    given |= {
        "seed": runtime.options.seed,
        "precision": runtime.options.precision,
        "requested_mode": options.mode,
        "input_format": read.format,  # the attribute "format" is the model's own
        "select": "; ".join(map("=".join, read.selections)) or None,
    }
    return {
        name: value
        for name, value in given.items()
        if isinstance(value, int | float | np.number) or (isinstance(value, str) and len(value) < 4096)
    }
