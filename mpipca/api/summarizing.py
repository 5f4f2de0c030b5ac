"""Saving the one-pass summary of `regular`, and fitting from any number of those."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from mpipca.api.identity import open_journal, origins
from mpipca.api.inputs import open_dataset
from mpipca.api.session import Session
from mpipca.arrays import DOUBLE, Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan
from mpipca.engine.space import TOO_LARGE, Space
from mpipca.engine.summaries import Scatter
from mpipca.engine.survey import survey
from mpipca.errors import InputError, require
from mpipca.kernels import products
from mpipca.kernels.blocks import Frame
from mpipca.models.pca import PCAModel
from mpipca.models.preparation import Preparation
from mpipca.options import PathLike, PCAOptions, ReadOptions, flag
from mpipca.sources.stack import feature_difference
from mpipca.storage import documents
from mpipca.storage.atomic import check_outputs
from mpipca.storage.documents import Document

_MUST_AGREE = ("normalize_total", "log1p", "feature_index", "feature_mask", "feature_weights")
_DESCRIPTION = ("feature_", "grid/", "origins", "inputs")


def summarize(
    session: Session, paths: Sequence[PathLike], read: ReadOptions, block_rows: int | None, output: PathLike
) -> dict[str, Any]:
    """Collective. Products are float64, since the k that will be asked of the summary is not known."""
    require(
        read.missing != "mean",
        "Summaries cannot use --missing mean: each part would fill in other means. Use drop-rows.",
    )
    data = open_dataset(session, paths, read, block_rows=block_rows)
    open_journal(session, data, "summarize", {})
    survey(data)
    data.frame, data.job = replace(data.frame, dtype=DOUBLE), replace(data.job, dtype=DOUBLE)
    data.follow(_plan(data.job))
    state = data.reduce(Scatter(data.job)).state
    with session.group.clock.phase("write"):
        session.group.on_root(lambda: _document(data, state, paths).save(output, checksums=True))
    session.journal.remove()
    return session.record("summarize", data, mode="regular")


def plan_summary(
    session: Session, paths: Sequence[PathLike], read: ReadOptions, block_rows: int | None
) -> dict[str, Any]:
    job = replace(
        open_dataset(session, paths, read, block_rows=block_rows, shape_only=True).job, dtype=DOUBLE
    )
    return {"command": "summarize", **_plan(job).summary(job)}


def are_summaries(paths: Sequence[PathLike] | None) -> bool:
    if not paths or documents.kind_of(paths[0]) != "summary":
        return False
    for path in paths:
        require(
            documents.kind_of(path) == "summary",
            f"{path} is no summary, unlike {paths[0]}. Summarize it first.",
        )
    return True


def fit_summaries(
    session: Session, paths: Sequence[PathLike], read: ReadOptions, options: PCAOptions
) -> tuple[PCAModel, dict[str, Any]]:
    with session.group.clock.phase("solve"):
        model, n_iter = session.group.on_root(_fit, session, paths, read, options)
    return model, {"n_iter": n_iter, **pca_results(model)}


def pca_results(model: PCAModel) -> dict[str, Any]:
    return {
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
        "eigen_residuals": [None if np.isnan(value) else value for value in model.eigen_residuals.tolist()],
        "total_variance": model.total_variance,
    }


def _plan(job: Job) -> Plan:
    plan = job.plan(
        "regular",
        Scatter.demand(job),
        passes=1,
        seconds=0,
        columns=job.n_features / 2,
        message=8 * job.n_features * (job.n_features + 1),
    )
    job.require_fit(plan)
    return plan


def _document(data: Dataset, state: State, paths: Sequence[PathLike]) -> Document:
    """The mean is `shift + offset`; kept apart, they hold more digits than their sum."""
    n, scatter = int(state["count"][0]), state["products"]
    require(np.isfinite(scatter.diagonal()).all(), TOO_LARGE)
    products.mirror(scatter)
    products.add_outer(scatter, -state["sums"] / n, state["sums"])
    arrays = {"shift": data.frame.shift, "offset": state["sums"] / n, "scatter": scatter}
    sources = {
        "inputs": [os.path.abspath(path) for path in paths],
        "origins": json.dumps(origins(data.source)),
    }
    attributes = {"n_samples": n, "stored_type": data.preparation.dtype(data.source.dtype).name}
    return data.preparation.store_in(Document("summary", attributes, arrays | sources))


def _fit(
    session: Session, paths: Sequence[PathLike], read: ReadOptions, options: PCAOptions
) -> tuple[PCAModel, int]:
    from mpipca.pca import fit as pca

    for name, value in vars(read).items():
        require(
            value is None or value is False,
            f"{flag(name)} belongs to summarize; summaries are already prepared.",
        )
    check_outputs(session.outputs, paths)
    parts = [documents.load(path, "summary", only=_DESCRIPTION) for path in paths]
    preparation = _common_preparation(paths, parts)
    _refuse_repeats(paths, parts)
    n, resources = sum(part.attributes["n_samples"] for part in parts), session.resources
    pca.require_room_for_scatter(
        Job(n, preparation.n_kept, 1, resources.threads, resources.memory, 0), options
    )
    mean, scatter = _merge(paths)
    if not options.subtract_mean:
        products.add_outer(scatter, n * mean, mean)
        mean = np.zeros_like(mean)
    moments = {"count": np.array([n]), "sums": np.zeros_like(mean), "squares": scatter.diagonal().copy()}
    space = Space.of(moments, Frame(mean), preparation, options.subtract_mean, options.standardize)
    stored = min(
        (np.dtype(part.attributes["stored_type"]) for part in parts),
        key=lambda t: (t.kind != "f", t.itemsize),
    )
    model, n_iter = pca.from_scatter(scatter, space, options, preparation, stored, session.options.seed)
    model.inputs = [path for part in parts for path in part.arrays["inputs"]]
    return model, n_iter


def _merge(paths: Sequence[PathLike]) -> tuple[Array, Array]:
    """The mean and the centred scatter of all the parts' rows, with one part in memory at a time."""
    first = documents.load(paths[0], "summary")
    n = first.attributes["n_samples"]
    shift, offset, scatter = (first.arrays[name] for name in ("shift", "offset", "scatter"))
    for path in paths[1:]:
        part = documents.load(path, "summary")
        more = part.attributes["n_samples"]
        gap = (part.arrays["shift"] - shift) + (part.arrays["offset"] - offset)
        scatter += part.arrays.pop("scatter")
        products.add_outer(scatter, n * more / (n + more) * gap, gap)
        n += more
        offset += more / n * gap
    return shift + offset, scatter


def _common_preparation(paths: Sequence[PathLike], parts: list[Document]) -> Preparation:
    first, *others = map(Preparation.restore, parts)
    for path, other in zip(paths[1:], others, strict=True):
        is_named = first.feature_names and other.feature_names
        compared = [name for name in _MUST_AGREE if not (is_named and name == "feature_index")]
        unequal = [
            name for name in compared if not np.array_equal(getattr(first, name), getattr(other, name))
        ]
        if difference := feature_difference(first, other) or (unequal and f"its {unequal[0]} differs"):
            raise InputError(
                f"The summary {path} does not match {paths[0]}: {difference}. "
                "Summarize all parts with the same options and features."
            )
    return first


def _refuse_repeats(paths: Sequence[PathLike], parts: list[Document]) -> None:
    ranges = sorted(
        (origin["fingerprint"], *origin["rows"], number, origin["name"])
        for number, part in enumerate(parts)
        for origin in json.loads(part.arrays["origins"])
    )
    for (earlier, _, stop, one, _), (later, start, end, other, name) in pairwise(ranges):
        require(
            earlier != later or stop <= start or one == other,
            f"The summaries {paths[one]} and {paths[other]} both hold "
            f"rows {start}:{min(stop, end)} of {name}, "
            "which would count twice. Give each part once.",
        )
