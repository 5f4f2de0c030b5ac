"""The functions that `import mpipca` offers."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from mpipca.api import fitting
from mpipca.api.typed_keywords import InverseKeywords, KMeansKeywords, PCAKeywords, TransformKeywords
from mpipca.arrays import to_json
from mpipca.declaring import pick, plain, reject_unknown, whole_number
from mpipca.engine.runtime import running
from mpipca.errors import require
from mpipca.keywords import documented, in_keywords, keywords_of
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model
from mpipca.models.pca import PCAModel
from mpipca.options import KMeansOptions, PathLike, PCAOptions, ReadOptions, RunOptions, as_paths
from mpipca.parallel.group import Group
from mpipca.parallel.launcher import join
from mpipca.sagemaker import with_hyperparameters
from mpipca.storage.atomic import write_text

__all__ = ["KMeansModel", "PCAModel", "fit_kmeans", "fit_pca", "inverse", "load_model", "transform"]


@documented("pca")
def fit_pca(
    inputs: Any,
    n_components: int | None = None,
    *,
    variance: float | None = None,
    sample_weight: Any = None,
    comm: Any = None,
    **options: Unpack[PCAKeywords],
) -> PCAModel:
    """Fit PCA. Every rank of `comm` calls this, and every rank gets the model.

    `inputs` is a path or a list of paths, the same on all ranks; or this rank's own rows, as an array,
    a sparse matrix, a data frame, an xarray object or an AnnData. `comm` defaults to all the ranks that
    the launcher started. `sample_weight` gives each of this rank's rows a weight, which counts as so many
    copies. Bad input raises `InputError` on all ranks.
    """
    keywords = {"n_components": n_components, "variance": variance, **options}
    return cast(PCAModel, _fit("pca", PCAOptions, inputs, comm, keywords, sample_weight))


@documented("kmeans")
def fit_kmeans(
    inputs: Any,
    n_clusters: int | Sequence[int] | None = None,
    *,
    sample_weight: Any = None,
    comm: Any = None,
    **options: Unpack[KMeansKeywords],
) -> KMeansModel:
    """Fit k-means, with `inputs`, `sample_weight` and `comm` as for `fit_pca`."""
    keywords = {"n_clusters": n_clusters, **options}
    return cast(KMeansModel, _fit("kmeans", KMeansOptions, inputs, comm, keywords, sample_weight))


@documented("transform")
def transform(
    model: PCAModel | KMeansModel | PathLike,
    input: Any,
    output: PathLike | None = None,
    *,
    comm: Any = None,
    **options: Unpack[TransformKeywords],
) -> Any:
    """Give each row its scores or its cluster, as `mpipca transform` does. Every rank of `comm` calls this.

    `input` is as for `fit_pca`. With `output`, that file is written. Without it, the result comes back as
    the input's kind of object, with its labels: a DataArray, a DataFrame, an AnnData or an array. Of files,
    every rank gets all rows; of its own rows, each rank gets those.
    """
    return _apply("transform", model, input, output, comm, dict(options))


@documented("inverse")
def inverse(
    model: PCAModel | PathLike,
    scores: Any,
    output: PathLike | None = None,
    *,
    comm: Any = None,
    **options: Unpack[InverseKeywords],
) -> Any:
    """Map scores back to the input's units and shape, as `mpipca inverse` does.

    It is called as `transform` is.
    `scores` may also be a k-means model that was fitted on scores. Its centres are then the rows.
    """
    return _apply("inverse", model, scores, output, comm, dict(options))


def _fit(
    algorithm: str,
    kind: type[PCAOptions | KMeansOptions],
    inputs: Any,
    comm: Any,
    keywords: dict[str, Any],
    weights: Any,
) -> object:
    with in_keywords("n_clusters" if algorithm == "kmeans" else "n_components"), join(comm) as group:
        with group.together():
            keywords = {name: plain(value) for name, value in keywords.items()}
            keywords = with_hyperparameters(algorithm, keywords)
            reject_unknown(keywords, keywords_of(algorithm))
            output = keywords.pop("output", None)
            record = keywords.pop("json", None)
            feature_dim = keywords.pop("feature_dim", None)
            options = pick(kind, keywords)
            read = pick(ReadOptions, keywords)
            run = pick(RunOptions, keywords)
            keywords["n_clusters"] = getattr(options, "n_clusters", None)
        _require_same_on_all_ranks(group, keywords, [weights is None, not output, not record])
        with running(group, run, [output, record]) as current:
            model = fitting.fit(
                current, inputs, read, options, output=output, feature_dim=feature_dim, sample_weight=weights
            )
        _write_record(group, record, model.record)
        return model


def _apply(
    command: str, model: Any, inputs: Any, output: PathLike | None, comm: Any, keywords: dict[str, Any]
) -> Any:
    from mpipca.api import applying, inverting, outputs, returning, uses

    with in_keywords(), join(comm) as group:
        with group.together():
            keywords = {name: plain(value) for name, value in keywords.items()}
            reject_unknown(keywords, keywords_of(command))
            is_model = isinstance(model, PCAModel | KMeansModel | str | os.PathLike)
            require(is_model, f"The first argument must be a model or its path, not {type(model).__name__}.")
            read = pick(ReadOptions, keywords)
            run = pick(RunOptions, keywords)
            record = keywords.pop("json", None)
            if command == "inverse":
                read = replace(read, **returning.reading_of_scores(inputs) | read.given())
            k = keywords.get("n_components")
            keep = keywords.get("keep") or ()
            k = None if k is None else whole_number(1).checked("n_components", k)
            split = PCAOptions.declared()["split"].values.checked("split", keywords.get("split") or "auto")
            target = outputs.Output(output, (keep,) if isinstance(keep, str) else tuple(keep))
        forms = [not output, not record, not as_paths(model), isinstance(inputs, KMeansModel)]
        _require_same_on_all_ranks(group, keywords | {"keep": target.keep}, forms)
        with running(group, run, [output, record]) as current:
            job = uses.ModelJob(model, inputs, read, k, split)
            applied = (inverting.inverse if command == "inverse" else applying.transform)(
                current, job, target
            )
            with group.together():
                returned = None if output else returning.as_kind_of(inputs, applied)
        _write_record(group, record, applied.record)
        return returned


def _write_record(group: Group, path: PathLike | None, record: dict[str, Any]) -> None:
    if path:
        group.on_root(write_text, path, to_json(record, indent=2) + "\n")


def _require_same_on_all_ranks(group: Group, keywords: dict[str, Any], left_out: list[bool]) -> None:
    """Collective: refuse options that differ between ranks, which would then wait in different places."""
    comparable = {name: one if isinstance(one, str | int | float) else None for name, one in keywords.items()}
    comparable |= {name: keywords.get(name) for name in ("n_clusters", "keep")}
    first_ranks = group.broadcast((comparable, left_out))
    with group.together():
        are_same = (comparable, left_out) == first_ranks
        require(are_same, f"Rank {group.rank} has other options than rank 0. Give all ranks the same.")
