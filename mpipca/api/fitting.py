"""Planning and running a fit."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpipca.api import summarizing
from mpipca.api.inputs import open_dataset, read_small
from mpipca.api.outputs import absolute, warn_of_suffix
from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.identity import open_journal
from mpipca.engine.learning import expected_workload, learn_features, learn_whole_rows
from mpipca.engine.precision import EXACT, Precision
from mpipca.engine.runtime import Runtime
from mpipca.errors import require
from mpipca.labels.features import Features
from mpipca.models.base import RENAMED_OPTIONS, Model
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model
from mpipca.models.pca import PCAModel
from mpipca.options import KMeansOptions, PathLike, PCAOptions, ReadOptions, as_paths
from mpipca.preparation.steps.alleles import VariantFilter
from mpipca.preparation.steps.selecting import Select
from mpipca.sources.memory import ShapeOnly
from mpipca.storage import documents
from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.pca.components.divided import DividedComponents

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
    """Collective: fit a model to files, summaries or this rank's rows, and save it if there is an `output`.

    Unless it is wanted `whole`, a PCA model comes back without its components.
    """
    paths = as_paths(inputs)
    warn_of_suffix(output, "a model", "To get that format, run mpipca export on the model.")
    if isinstance(options, PCAOptions) and runtime.group.on_root(summarizing.are_summaries, paths):
        require(options.split != "columns", "Summaries hold no rows to split. Leave out --split columns.")
        require(sample_weight is None, "Summaries hold no rows to weigh. Leave out sample_weight.")
        merged, n_iter = summarizing.fit_summaries(runtime, paths or [], read, options)
        _check_feature_dim(feature_dim, merged._preparation.features.count)
        solved = _Solved(merged, EXACT, results={"n_iter": n_iter})
    else:
        data = _open(runtime, inputs, read, options, sample_weight=sample_weight)
        _check_feature_dim(feature_dim, data.preparation.features.count)
        with np.errstate(all="ignore"):  # a result that overflowed is refused in words
            if isinstance(options, PCAOptions):
                solved = _fit_pca(data, read, options, whole)
            else:
                solved = _Solved(*_fit_kmeans(runtime, data, read, options))
        _warn_of_genome(solved.model, solved.components)
        solved.model.inputs = absolute(paths)

    model = solved.model
    if isinstance(options, PCAOptions) and isinstance(model, PCAModel) and options.rotate:
        model = _rotated(runtime, model, solved.components)
    model._options = _stored_options(options, read, runtime)
    if isinstance(model, KMeansModel):
        model._options["n_clusters"] = model._k
    model = _delivered(runtime, model, solved.components, output, whole)
    runtime.journal.remove()  # only now, so that a job that fails to save can be resumed
    model.record = runtime.record(model.kind, solved.precision, **model._results(), **solved.results)
    return model


@dataclass(frozen=True)
class _Solved:
    """What a fit of any kind gives."""

    model: Model
    precision: Precision  # of the products that gave it
    components: "DividedComponents | None" = None  # if the model still lacks them
    results: dict[str, Any] = field(default_factory=dict)  # further entries of the run record


def _rotated(runtime: Runtime, model: PCAModel, components: "DividedComponents | None") -> PCAModel:
    from mpipca.pca.components import varimax

    with np.errstate(all="ignore"):
        if components:
            return varimax.of_divided(model, components)
        return runtime.group.on_root(varimax.of_whole, model)


def _delivered(
    runtime: Runtime,
    model: Model,
    components: "DividedComponents | None",
    output: PathLike | None,
    whole: bool,
) -> Model:
    """Collective: save the model if there is an output, and give it its components if it is wanted whole."""
    if components and isinstance(model, PCAModel):
        from mpipca.api import divided_models

        if whole:
            model = divided_models.gathered(model, components)
        if output is not None:
            divided_models.save(runtime, model, components, output)
    elif output is not None:
        with runtime.group.clock.phase("write"):
            runtime.group.on_root(model.save, output)
    return model


def plan_fit(
    runtime: Runtime,
    inputs: Any,
    read: ReadOptions,
    options: FitOptions,
    shape: tuple[int, int] | None,
    ranks: int | None,
) -> dict[str, Any]:
    """Collective: the plan for some files, or for a float32 matrix of a given shape. No row is read."""
    if shape is None:
        data = _open(runtime, inputs, read, options, shape_only=True)
    else:
        source = ShapeOnly("the matrix", shape[0], Features(shape[1:]))
        data = Dataset.of(runtime, source, block_rows=options.block_rows)
    if isinstance(options, KMeansOptions):
        from mpipca.kmeans import fit as kmeans

        command = "kmeans"
        data = data.in_first_precision()
        cost = partial(kmeans.cost, options=options)
    else:
        from mpipca.pca import fit as pca

        command = "pca"
        data = data.in_first_precision(is_checked=True)
        cost = partial(pca.cost, data=data, options=options)
    workload = replace(expected_workload(data), ranks=ranks or runtime.group.size)
    if shape is not None:  # it may be meant for another machine
        threads = runtime.options.threads or (1 if ranks else workload.threads)
        workload = replace(workload, threads=threads, page_cache=np.inf)
    return {"command": command, **workload.checked_plan(cost).described(workload)}


def _open(runtime: Runtime, inputs: Any, read: ReadOptions, options: FitOptions, **how: Any) -> Dataset:
    how |= {"solver_options": vars(options), "block_rows": options.block_rows}
    return open_dataset(runtime, inputs, read, **how)


def _fit_pca(data: Dataset, read: ReadOptions, options: PCAOptions, whole: bool) -> _Solved:
    from mpipca.api import divided_models
    from mpipca.pca import fit as pca

    open_journal(data, "pca", [read, options])
    data = data.in_first_precision(is_checked=True)
    data = learn_whole_rows(data, partial(pca.cost, data=data, options=options))
    if whole and (options.n_components or 0) <= data.source.n_rows:
        k = options.n_components or 1
        d = data.preparation.features.count
        divided_models.require_room(k, d, data.workload.memory)
    found = pca.fit(data, options)
    results = {"n_iter": found.spectrum.n_iter, "reason": found.spectrum.reason, "split": found.split}
    return _Solved(found.model, found.spectrum.precision, found.components, results)


def _fit_kmeans(
    runtime: Runtime, data: Dataset, read: ReadOptions, options: KMeansOptions
) -> tuple[KMeansModel, Precision]:
    from mpipca.kmeans import fit as kmeans

    on_root = runtime.group.on_root
    given = digest = None
    if options.init is not None:
        given = on_root(_starting_centres, runtime, data, options)
        # Until the steps have chosen the features, the centres cannot be matched with them.
        are_features_open = read.min_cells or read.variable_genes or VariantFilter in data.preparation
        centres = given[1] if are_features_open else on_root(_aligned, data, *given)
        digest = hashlib.sha256(centres.tobytes()).hexdigest()[:12]
    open_journal(data, "kmeans", [read, options], init=digest)
    cost = partial(kmeans.cost, options=options)
    data = learn_features(learn_whole_rows(data, cost), cost)
    init = None if given is None else on_root(_aligned, data, *given)
    return kmeans.fit(data, options, init)


def _warn_of_genome(model: Model, components: "DividedComponents | None") -> None:
    if variants := model._preparation.features.variants:
        variants.warn_of_sex_chromosomes()
        if components and isinstance(model, PCAModel):
            from mpipca.pca.components.linkage import warn_of_linkage

            warn_of_linkage(model, variants, components)


def _starting_centres(runtime: Runtime, data: Dataset, options: KMeansOptions) -> tuple[ShapeOnly, Array]:
    """On one rank: the features and the values (k, d) that --init gives."""
    preparation = data.preparation
    paths = as_paths(options.init)
    given = load_model(paths[0]) if paths and documents.kind_of(paths[0]) == "kmeans" else options.init
    if isinstance(given, KMeansModel):
        source, centres = read_small(runtime, given.cluster_centers, "--init", given.cluster_centers.size)
        source.features = given._preparation.features
    else:
        source, centres = read_small(runtime, given, "--init", options.k * preparation.input_features)
    do_agree = len(centres) == options.k
    require(do_agree, f"--init has {count(len(centres), 'row')}, and -k is {options.k}. Make them agree.")
    return ShapeOnly(source.name, source.n_rows, source.features), centres


def _aligned(data: Dataset, source: ShapeOnly, centres: Array) -> Array:
    """The centres with their columns in the order of the data's selected features."""
    own = data.preparation
    index = replace(own, steps=(own[Select],)).bound_to(source)[Select].index
    return centres if index is None else centres[:, index]


def _check_feature_dim(feature_dim: int | None, found: int) -> None:
    label_hint = " SageMaker takes a CSV's first column as a label: add --drop-columns 0."
    hint = label_hint if found - 1 == feature_dim else ""
    is_right = feature_dim in (None, found)
    require(is_right, f"feature_dim is {feature_dim}, but the data has {count(found, 'feature')}.{hint}")


def _stored_options(options: FitOptions, read: ReadOptions, runtime: Runtime) -> dict[str, Any]:
    """The options that a model stores: those that are numbers or short text."""
    given = vars(read) | vars(options)
    given |= {other: given[name] for name, other in RENAMED_OPTIONS.items()}
    given |= {"seed": runtime.options.seed, "precision": runtime.options.precision}
    given["select"] = "; ".join(map("=".join, read.selections)) or None
    return {
        name: value
        for name, value in given.items()
        if isinstance(value, int | float | np.number) or (isinstance(value, str) and len(value) < 4096)
    }
