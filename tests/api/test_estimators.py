import numpy as np
import pandas as pd
import pytest
from matrices import blobs, decaying, write
from scipy import sparse
from sklearn import cluster, decomposition
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from mpipca import InputError
from mpipca.estimators import PCA, KMeans

VALUES = decaying(300, 8, offset=2)


@pytest.mark.filterwarnings("ignore::mpipca.MpipcaWarning")
@parametrize_with_checks([PCA(), KMeans()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "settings", [{}, {"n_components": 3, "whiten": True}, {"n_components": 0.8, "svd_solver": "full"}]
)
@pytest.mark.parametrize("form", ["array", "sparse", "frame", "path"])
def test_pca_equals_scikit_learns(settings, form):
    given = {
        "array": VALUES,
        "sparse": sparse.csc_array(VALUES),
        "frame": pd.DataFrame(VALUES),
        "path": write("x.h5", VALUES),
    }[form]
    ours, theirs = PCA(**settings).fit(given), decomposition.PCA(**settings).fit(VALUES)
    for name in [name for name in vars(theirs) if name.endswith("_") and not name.startswith("_")]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    scores = theirs.transform(VALUES)
    np.testing.assert_allclose(ours.transform(VALUES), scores, atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


def test_kmeans_equals_scikit_learns_from_the_same_start():
    weights = np.arange(300) % 4
    ours = KMeans(5, init=VALUES[:5]).fit(VALUES, sample_weight=weights)
    theirs = cluster.KMeans(5, init=VALUES[:5]).fit(VALUES, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.transform(VALUES), theirs.transform(VALUES), atol=1e-9)
    assert ours.score(VALUES, sample_weight=weights) == pytest.approx(
        theirs.score(VALUES, sample_weight=weights)
    )
    assert ours.score(VALUES, sample_weight=weights) == pytest.approx(-ours.inertia_)


@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "minibatch"])
def test_a_weight_counts_as_repeating_the_row(algorithm):
    values, _ = blobs(400, 3, 4, spread=50)
    weights = np.arange(400) % 3
    weighted = KMeans(4, algorithm=algorithm).fit(values, sample_weight=weights)
    np.testing.assert_allclose(
        weighted.cluster_centers_, KMeans(4).fit(values.repeat(weights, axis=0)).cluster_centers_
    )


def test_pipelines_searches_and_frames():
    values, classes = blobs(300, 8, 6, spread=2)
    frame = pd.DataFrame(values, columns=list("abcdefgh"))
    pipeline = make_pipeline(PCA(), KMeans(6), LogisticRegression(max_iter=2000)).set_output(
        transform="pandas"
    )
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 5]}, cv=3).fit(frame, classes)
    assert search.best_params_ == {"pca__n_components": 5} and search.best_score_ > 0.9
    assert list(search.best_estimator_[0].transform(frame).columns) == [f"pca{i}" for i in range(5)]


def test_only_fit_takes_a_path():
    with pytest.raises(InputError, match=r"mpipca\.transform"):
        KMeans(2).fit(write("x.h5", VALUES)).predict("x.h5")


def test_n_init_auto_is_ten_random_starts():
    rows = np.random.default_rng(0).uniform(-10, 10, (40, 4)).repeat(50, axis=0)
    rows += np.random.default_rng(1).normal(size=rows.shape)
    auto, one, ten = (
        KMeans(40, init="random", n_init=n, algorithm="lloyd").fit(rows) for n in ("auto", 1, 10)
    )
    assert auto.inertia_ == ten.inertia_ < one.inertia_


def test_assigned_attributes_are_used_as_by_scikit_learn():
    from sklearn import cluster, decomposition

    rows = np.random.default_rng(0).normal(size=(60, 5)) * [5, 4, 3, 2, 1]
    fits = PCA(3, whiten=True).fit(rows), decomposition.PCA(3, whiten=True).fit(rows)
    for fit in fits:
        fit.components_, fit.mean_, fit.explained_variance_ = np.eye(2, 5), rows[0], np.array([4.0, 9])
    np.testing.assert_allclose(fits[0].transform(rows), fits[1].transform(rows), atol=1e-12)
    np.testing.assert_allclose(*(fit.inverse_transform(rows[:, :2]) for fit in fits))
    np.testing.assert_array_equal(fits[0].model_.components, np.eye(2, 5))
    fits = KMeans(3).fit(rows), cluster.KMeans(3).fit(rows)
    for fit in fits:
        fit.cluster_centers_ = rows[:3].copy()
    np.testing.assert_array_equal(fits[0].predict(rows), fits[1].predict(rows))
    assert fits[0].score(rows) == pytest.approx(fits[1].score(rows))


@pytest.mark.parametrize("whiten", [False, True])
def test_the_covariance_is_scikit_learns(whiten):
    rows, settings = decaying(200, 6), {"whiten": whiten, "iterated_power": 4, "n_oversamples": 5}
    ours, theirs = (kind(2, **settings).fit(rows) for kind in (PCA, decomposition.PCA))
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance())
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision())


def test_a_callable_start_and_one_weight_for_all():
    rows, settings = (
        decaying(200, 3),
        {"init": lambda X, k, random_state: X[:k].copy(), "n_init": 1, "tol": 0},
    )
    ours, theirs = (kind(3, **settings).fit(rows, sample_weight=2.0) for kind in (KMeans, cluster.KMeans))
    np.testing.assert_allclose(ours.inertia_, theirs.inertia_)
