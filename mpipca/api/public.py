"""The functions that `import mpipca` offers."""

from collections.abc import Sequence
from typing import Any, cast

from mpipca.api import fitting
from mpipca.arrays import to_json
from mpipca.declaring import pick, plain, reject_unknown
from mpipca.engine.runtime import running
from mpipca.errors import require
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import load_model
from mpipca.models.pca import PCAModel
from mpipca.options import KMeansOptions, PCAOptions, ReadOptions, RunOptions
from mpipca.parallel.group import Group
from mpipca.parallel.launcher import join
from mpipca.sagemaker import with_hyperparameters
from mpipca.storage.atomic import write_text

__all__ = ["KMeansModel", "PCAModel", "fit_kmeans", "fit_pca", "load_model"]


def fit_pca(
    inputs: Any,
    n_components: int | None = None,
    *,
    variance: float | None = None,
    sample_weight: Any = None,
    comm: Any = None,
    **options: Any,
) -> PCAModel:
    """Fit PCA. Every rank of `comm` calls this, and every rank gets the model.

    `inputs` is a path or a list of paths, the same on all ranks; or this rank's own rows, as an
    array, a sparse matrix or a data frame. `comm` defaults to all the ranks that the launcher
    started. `options` are the flags of `mpipca pca`, with underscores: `mode="krylov"`.
    `sample_weight` gives each of this rank's rows in memory a weight, which counts as so many copies.
    Bad input raises `InputError` on all ranks.
    """
    keywords = {"n_components": n_components, "variance": variance, **options}
    return cast(PCAModel, _fit("pca", PCAOptions, inputs, comm, keywords, sample_weight))


def fit_kmeans(
    inputs: Any,
    n_clusters: int | Sequence[int] | None = None,
    *,
    sample_weight: Any = None,
    comm: Any = None,
    **options: Any,
) -> KMeansModel:
    """Fit k-means, with arguments as for `fit_pca` and the flags of `mpipca kmeans`."""
    keywords = {"n_clusters": n_clusters, **options}
    return cast(KMeansModel, _fit("kmeans", KMeansOptions, inputs, comm, keywords, sample_weight))


def _fit(
    algorithm: str,
    kind: type[PCAOptions | KMeansOptions],
    inputs: Any,
    comm: Any,
    keywords: dict[str, Any],
    weights: Any,
) -> object:
    with join(comm) as group:
        with group.together():
            keywords = {name: plain(value) for name, value in keywords.items()}
            keywords = with_hyperparameters(algorithm, keywords)
            output, record = keywords.pop("output", None), keywords.pop("json", None)
            feature_dim = keywords.pop("feature_dim", None)
            reject_unknown(keywords, kind, ReadOptions, RunOptions)
            options = pick(kind, keywords)
            read = pick(ReadOptions, keywords)
            run = pick(RunOptions, keywords)
            keywords["n_clusters"] = getattr(options, "n_clusters", None)
        _require_same_on_all_ranks(group, keywords, [weights is None, not output, not record])
        with running(group, run, [output, record]) as current:
            model = fitting.fit(
                current, inputs, read, options, output=output, feature_dim=feature_dim, sample_weight=weights
            )
        if record:
            group.on_root(write_text, record, to_json(model.record, indent=2) + "\n")
        return model


def _require_same_on_all_ranks(group: Group, keywords: dict[str, Any], left_out: list[bool]) -> None:
    """Ranks that disagree would wait for each other in different places."""
    comparable = {name: one if isinstance(one, str | int | float) else None for name, one in keywords.items()}
    comparable["n_clusters"] = keywords["n_clusters"]
    first_ranks = group.broadcast((comparable, left_out))
    with group.together():
        are_same = (comparable, left_out) == first_ranks
        require(are_same, f"Rank {group.rank} has other options than rank 0. Give all ranks the same.")
