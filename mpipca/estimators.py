"""scikit-learn estimators, with its names for parameters and attributes and no numerics of their own."""

import copy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from mpipca.api.public import KMeansModel, PCAModel, fit_kmeans, fit_pca
from mpipca.arrays import DOUBLE, Array
from mpipca.errors import InputError, import_extra, require
from mpipca.options import as_paths
from mpipca.parallel.launcher import join

import_extra("sklearn", "sklearn", "mpipca.estimators")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import check_array, check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["PCA", "KMeans"]

# scikit-learn's randomized solver is accurate, so its counterpart here is krylov.
_SVD_SOLVERS = {"full": "tsqr", "covariance_eigh": "regular", "arpack": "krylov", "randomized": "krylov"}
_FLOATS = [np.float64, np.float32]
_ACCEPTED = {"accept_sparse": "csr", "dtype": _FLOATS}
_RANDOM_STARTS = 10  # what scikit-learn's n_init="auto" makes of init="random"


class _Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    comm: Any
    random_state: Any
    _model: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_clone__(self) -> Self:
        """A communicator cannot be copied, so clones share it."""
        bare = copy.copy(self)
        bare.comm = None
        return BaseEstimator.__sklearn_clone__(bare).set_params(comm=self.comm)

    def _begin_fit(self, X: Any, least_rows: int) -> tuple[Any, int, dict[str, Any]]:
        """Collective: the checked input, the rows on all ranks (0 for files), and the shared options."""
        is_file = as_paths(X) is not None
        with join(self.comm) as group:
            with group.together():
                try:
                    if not is_file:  # one of several ranks may have no rows
                        least = least_rows if group.size == 1 else 0
                        X = validate_data(self, X, ensure_min_samples=least, **_ACCEPTED)
                    seed = self.random_state or 0
                    seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
                except ValueError as error:
                    raise InputError(str(error)) from None
            rows = int(group.sum(np.array([0 if is_file else X.shape[0]]))[0])
            options = {name: getattr(self, name) for name in ("comm", "threads", "memory", "precision")}
            return X, rows, options | {"seed": group.broadcast(int(seed))}

    def _keep(self, model: Any, is_file: bool) -> None:
        self.model_ = model
        if is_file:
            self.n_features_in_ = model._preparation.features.count
            self.__dict__.pop("feature_names_in_", None)
            if model.feature_names:
                self.feature_names_in_ = np.array(model.feature_names, object)

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        require(
            as_paths(X) is None,
            "Only fit takes a path, since results for a whole file may not fit in memory. "
            "Call mpipca.transform(estimator.model_, path).",
        )
        has_gaps = self._model._preparation.gaps.mask is not None
        checks = {"ensure_min_samples": 0, "ensure_all_finite": "allow-nan" if has_gaps else True}
        return validate_data(self, X, reset=False, **checks, **_ACCEPTED)


class PCA(_Estimator):
    """Like `sklearn.decomposition.PCA`. `fit` is collective, and also takes a path or a list of paths.

    `svd_solver` takes scikit-learn's names, and `mode` (which overrides it) mpipca's. `comm`, `threads`,
    `memory` and `precision` are as in `mpipca.fit_pca`. The fitted `model_` can be saved. The settings of
    scikit-learn's randomized solver are taken and not needed: `tol` alone decides the accuracy here.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        mode: str | None = None,
        comm: Any = None,
        threads: int | None = None,
        memory: str | int | None = None,
        precision: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.random_state = random_state
        self.mode = mode
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.comm = comm
        self.threads = threads
        self.memory = memory
        self.precision = precision

    def fit(self, X: Any, y: Any = None) -> Self:
        """Collective: fit to this rank's rows (n, d), or to files. `y` is not used."""
        X, rows, options = self._begin_fit(X, least_rows=2)
        wanted = self.n_components
        if wanted is None and rows:
            wanted = min(rows, X.shape[1])
        name = "n_components" if isinstance(wanted, Integral) else "variance"
        options[name] = 1.0 if wanted is None else wanted
        mode = self.mode or _SVD_SOLVERS.get(self.svd_solver, self.svd_solver)
        model = fit_pca(X, mode=mode, whiten=self.whiten, tol=self.tol or None, **options)
        self._keep(model, is_file=not rows)
        return self

    @property
    def model_(self) -> PCAModel:
        """The fitted `PCAModel`.

        As in scikit-learn, it follows attributes that were assigned after the fit.
        """
        k = len(self.components_)
        model = self._model._first(min(k, self._model._k))
        return replace(
            model,
            components=np.asarray(self.components_, DOUBLE),
            mean=np.asarray(self.mean_, DOUBLE),
            explained_variance=np.asarray(self.explained_variance_, DOUBLE)[:k],
            whiten=bool(self.whiten),
        )

    @model_.setter
    def model_(self, model: PCAModel) -> None:
        self._model = model
        self.components_ = model.components
        self.mean_ = model.mean
        self.explained_variance_ = model.explained_variance
        self.singular_values_ = model.singular_values
        self.explained_variance_ratio_ = model.explained_variance_ratio
        self.n_samples_ = model.n_samples
        self.n_components_ = self._n_features_out = len(model.components)
        left_out = min(model.n_samples, len(model.mean)) - self.n_components_
        unexplained = max(0, model.total_variance - model.explained_variance.sum())
        self.noise_variance_ = unexplained / left_out if left_out else 0.0

    def transform(self, X: Any) -> Array:
        """The scores (n, k) of rows (n, d)."""
        X = self._rows(X)
        return self.model_.transform(X).astype(X.dtype, copy=False)

    def get_covariance(self) -> Array:
        """The covariance (d, d) of probabilistic PCA: that of the components, and noise in all directions."""
        check_is_fitted(self)
        vectors = self.components_ * (np.sqrt(self.explained_variance_)[:, None] if self.whiten else 1)
        excess = np.maximum(0, self.explained_variance_ - self.noise_variance_)
        return (vectors.T * excess) @ vectors + self.noise_variance_ * np.eye(vectors.shape[1])

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return np.linalg.inv(self.get_covariance())

    def inverse_transform(self, X: Any) -> Array:
        """The rows (n, d) that scores (n, k) stand for."""
        check_is_fitted(self)
        X = check_array(X, dtype=_FLOATS)
        return self.model_.inverse(X).reshape(len(X), -1).astype(X.dtype, copy=False)


class KMeans(ClusterMixin, _Estimator):  # type: ignore[misc]
    """Like `sklearn.cluster.KMeans`. `fit` is collective, and also takes a path or a list of paths.

    `algorithm` is "auto", "lloyd" or "minibatch"; from an array `init`, "auto" is Lloyd's, as in
    scikit-learn. `labels_` covers this rank's rows, and is not set for files.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        comm: Any = None,
        threads: int | None = None,
        memory: str | int | None = None,
        precision: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.comm = comm
        self.threads = threads
        self.memory = memory
        self.precision = precision

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Collective: fit to this rank's rows (n, d), or to files. `y` is not used."""
        X, rows, options = self._begin_fit(X, least_rows=1 if self.n_clusters == 1 else 2)
        has_centres = not isinstance(self.init, str)
        init = self._drawn_centres(X, options["seed"]) if callable(self.init) else self.init
        if isinstance(sample_weight, Real):
            require(rows, "A single sample_weight needs rows in memory. Leave it out.")
            sample_weight = np.full(X.shape[0], sample_weight)
        is_lloyd = self.algorithm == "elkan" or (has_centres and self.algorithm == "auto")
        usual_starts = _RANDOM_STARTS if not has_centres and self.init == "random" else 1
        options["init" if has_centres else "init_method"] = init
        options["restarts"] = usual_starts if self.n_init == "auto" else self.n_init
        model = fit_kmeans(
            X,
            self.n_clusters,
            sample_weight=sample_weight,
            mode="lloyd" if is_lloyd else self.algorithm,
            max_iter=self.max_iter,
            tol=self.tol,
            progress="log" if self.verbose else "none",
            **options,
        )
        self._keep(model, is_file=not rows)
        self.__dict__.pop("labels_", None)
        if rows:
            self.labels_ = model.transform(X).astype(np.int32)
        return self

    def _drawn_centres(self, X: Any, seed: int) -> Array:
        """Collective: what a callable `init` makes of rank 0's rows."""
        require(as_paths(X) is None, "A callable init needs rows in memory. Give it the centres instead.")
        with join(self.comm) as group:
            draw = partial(self.init, X, self.n_clusters, random_state=check_random_state(seed))
            return np.asarray(group.on_root(draw))

    @property
    def model_(self) -> KMeansModel:
        """The fitted `KMeansModel`.

        As in scikit-learn, it follows centres that were assigned after the fit.
        """
        return replace(self._model, cluster_centers=np.asarray(self.cluster_centers_, DOUBLE))

    @model_.setter
    def model_(self, model: KMeansModel) -> None:
        self._model = model
        self.cluster_centers_ = model.cluster_centers
        self.inertia_ = model.inertia
        self.n_iter_ = model.n_iter
        self._n_features_out = len(model.cluster_centers)

    def predict(self, X: Any) -> Array:
        """The closest cluster (n) of each row."""
        X = self._rows(X)
        return self.model_.transform(X).astype(np.int32)

    def transform(self, X: Any) -> Array:
        """The distance (n, k) of each row from every centre."""
        X = self._rows(X)
        return self.model_.distances(X).astype(X.dtype, copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        X = self._rows(X)
        errors = self.model_._on_rows(X, self.model_._squared_errors, np.array(np.nan))
        return -float(errors.sum() if sample_weight is None else errors @ np.asarray(sample_weight))
