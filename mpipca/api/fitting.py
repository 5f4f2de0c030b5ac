"""Planning and running a fit."""

import hashlib
import os
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from mpipca.api import summarizing
from mpipca.api.identity import open_journal
from mpipca.api.inputs import as_paths, open_dataset, read_small
from mpipca.api.session import Session
from mpipca.arrays import SINGLE, Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan, product_type
from mpipca.errors import require
from mpipca.models.base import Model
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model
from mpipca.models.pca import PCAModel
from mpipca.options import KMeansOptions, PathLike, PCAOptions, ReadOptions
from mpipca.storage import documents

FitOptions = PCAOptions | KMeansOptions


def fit(
    session: Session,
    inputs: Any,
    read: ReadOptions,
    options: FitOptions,
    *,
    output: PathLike | None = None,
    feature_dim: int | None = None,
    sample_weight: Any = None,
) -> Model:
    """Collective. The model is saved, if there is an output, before the checkpoint is removed."""
    paths, data = as_paths(inputs), None
    model: Model
    if isinstance(options, PCAOptions) and session.group.on_root(summarizing.are_summaries, paths):
        model, results = summarizing.fit_summaries(session, paths or [], read, options)
        _check_feature_dim(feature_dim, model._preparation.n_selected)
    else:
        data = _open(session, inputs, read, options, sample_weight=sample_weight)
        _check_feature_dim(feature_dim, data.preparation.n_selected)
        solve = _fit_pca if isinstance(options, PCAOptions) else _fit_kmeans
        with np.errstate(all="ignore"):  # a result that overflowed is refused in words
            model, results = solve(session, data, options)  # type: ignore[arg-type]
        model.inputs = [os.path.abspath(path) for path in paths or ()]
    model._options = _stored_options(options, read, session)
    if output is not None:
        with session.group.clock.phase("write"):
            session.group.on_root(model.save, output)
    session.journal.remove()
    shared = {"mode": model.mode, "converged": model.converged, "n_samples": model.n_samples}
    model.record = session.record(
        model.kind, data, n_features=model._preparation.n_selected, **shared, **results
    )
    return model


def plan_fit(
    session: Session,
    inputs: Any,
    read: ReadOptions,
    options: FitOptions,
    shape: tuple[int, int] | None,
    ranks: int | None,
) -> dict[str, Any]:
    """The plan for some files, or for a float32 matrix of a given shape. No row is read."""
    if shape is None:
        job = _open(session, inputs, read, options, shape_only=True).job
    else:
        dtype = product_type(SINGLE, shape[0] * shape[1], session.options.precision)
        resources = session.resources
        threads = session.options.threads or (1 if ranks else resources.threads)
        job = Job(
            *shape,
            session.group.size,
            threads,
            resources.memory,
            4 * shape[1],
            dtype,
            block_rows=_block_rows(options),
        )
    job = replace(job, ranks=ranks or job.ranks)
    command = "pca" if isinstance(options, PCAOptions) else "kmeans"
    return {"command": command, **_plan(job, options).summary(job)}


def _plan(job: Job, options: FitOptions) -> Plan:
    if isinstance(options, PCAOptions):
        from mpipca.pca import fit as pca

        return pca.plan(job, options)
    from mpipca.kmeans import fit as kmeans

    return kmeans.plan(job, options)


def _open(session: Session, inputs: Any, read: ReadOptions, options: FitOptions, **how: Any) -> Dataset:
    return open_dataset(session, inputs, read, block_rows=_block_rows(options), **how)


def _block_rows(options: FitOptions) -> int | None:
    """In mode minibatch the option is the algorithm's batch, not the engine's block."""
    return None if options.mode == "minibatch" else options.mini_batch_size


def _fit_pca(session: Session, data: Dataset, options: PCAOptions) -> tuple[PCAModel, dict[str, Any]]:
    from mpipca.pca import fit as pca

    open_journal(session, data, "pca", asdict(options))
    model, n_iter = pca.fit(data, options)
    return model, {"n_iter": n_iter, "reason": data.plan.reason, **summarizing.pca_results(model)}


def _fit_kmeans(
    session: Session, data: Dataset, options: KMeansOptions
) -> tuple[KMeansModel, dict[str, Any]]:
    from mpipca.kmeans import fit as kmeans

    init = None if options.init is None else session.group.on_root(_starting_centres, session, data, options)
    digest = None if init is None else hashlib.sha256(init.tobytes()).hexdigest()[:12]
    open_journal(session, data, "kmeans", vars(options) | {"init": digest})
    model = kmeans.fit(data, options, init)
    sums = {"inertia": model.inertia, "ssd": model.inertia, "msd": model.inertia / model.n_samples}
    return model, {"n_iter": model.n_iter, "n_clusters": options.k, **sums}


def _starting_centres(session: Session, data: Dataset, options: KMeansOptions) -> Array:
    preparation, paths = data.preparation, as_paths(options.init)
    given = load_model(paths[0]) if paths and documents.kind_of(paths[0]) == "kmeans" else options.init
    if isinstance(given, KMeansModel):
        source, centres = read_small(session, given.cluster_centers, "--init", given.cluster_centers.size)
        source.feature_names = given.feature_names
    else:
        source, centres = read_small(session, given, "--init", options.k * preparation.input_features)
    require(
        len(centres) == options.k, f"--init has {len(centres)} rows, and -k is {options.k}. Make them agree."
    )
    index = replace(preparation, normalize_total=None).bound_to(source).feature_index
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


def _stored_options(options: FitOptions, read: ReadOptions, session: Session) -> dict[str, Any]:
    """Those that are numbers or short text; the model's own attributes then replace any of the same name."""
    given = {field.name: getattr(group, field.name) for group in (read, options) for field in fields(group)}
    given |= {
        "seed": session.options.seed,
        "precision": session.options.precision,
        "requested_mode": options.mode,
    }
    return {
        name: value
        for name, value in given.items()
        if isinstance(value, int | float | np.number) or (isinstance(value, str) and len(value) < 4096)
    }
