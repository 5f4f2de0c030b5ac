"""The cosine metric, rows of length 1, and choosing k."""

import numpy as np
import pytest
from jobs import STOP_AFTER, cli, record, refusal
from matrices import assert_exact, blobs, read, write
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import normalize

from mpipca import InputError, MpipcaWarning, fit_kmeans, fit_pca, load_model

MODES = ["auto", "lloyd", "minibatch"]


def directions(n=3000, d=12, k=5, noise=0.15):
    """Rows whose lengths differ so much that Euclidean clusters are others, and their classes."""
    random = np.random.default_rng(0)
    classes = random.integers(k, size=n)
    rows = np.eye(d)[classes] + noise * random.random((n, d)) * (random.random((n, d)) < 0.4)
    return rows * random.lognormal(0, 2, (n, 1)), classes


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_cosine_clusters_directions(mode, form):
    rows, classes = directions()
    rows = rows.astype(np.float32).astype(float)
    model = fit_kmeans(form(rows), 5, metric="cosine", mode=mode)
    centres, cosines = model.cluster_centers, normalize(rows) @ model.cluster_centers.T
    np.testing.assert_allclose(np.linalg.norm(centres, axis=1), 1, rtol=1e-12)
    np.testing.assert_array_equal(model.transform(form(rows)), cosines.argmax(axis=1))
    np.testing.assert_allclose(model.distances(form(rows)), 1 - cosines, atol=1e-12)
    assert adjusted_rand_score(classes, cosines.argmax(axis=1)) == 1
    assert model.inertia == pytest.approx(2 * (1 - cosines.max(axis=1)).sum(), rel=1e-9)
    means = [normalize(rows)[cosines.argmax(axis=1) == one].sum(axis=0) for one in range(5)]
    np.testing.assert_allclose(centres, normalize(means), atol=2e-3 if mode == "minibatch" else 1e-12)


def test_cosine_lloyd_is_spherical_k_means():
    rows = normalize(np.random.default_rng(1).standard_normal((2000, 5)) + 1)
    centres = rows[:7]
    for _ in range(4):
        labels = (rows @ centres.T).argmax(axis=1)
        centres = normalize([rows[labels == one].sum(axis=0) for one in range(7)])
    with pytest.warns(MpipcaWarning, match="not converged"):
        model = fit_kmeans(rows * 3, 7, metric="cosine", mode="lloyd", init=rows[:7] * 5, max_iter=4, tol=0)
    np.testing.assert_allclose(model.cluster_centers, centres, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_cosine_does_not_mind_the_rows_sizes(scale):
    rows = directions(500)[0]
    plain, scaled = (fit_kmeans(values, 5, metric="cosine") for values in (rows, rows * scale))
    np.testing.assert_allclose(scaled.cluster_centers, plain.cluster_centers, atol=1e-12)


def test_cosine_measures_the_weighted_columns():
    rows, weights = directions(800)[0], np.linspace(0.5, 2, 12)
    model = fit_kmeans(rows, 5, metric="cosine", feature_weights=weights)
    assert model.inertia == pytest.approx(fit_kmeans(rows * weights, 5, metric="cosine").inertia)


@pytest.mark.mpi
def test_cosine_from_file_to_assignments_with_a_row_of_zeros():
    rows = directions()[0]
    rows[[0, 77]] = 0
    write("x.h5", rows)
    assert "2 rows of length 0" in cli("kmeans x.h5 -k 5 --metric cosine -o m.h5", ranks=2).stderr
    cli("transform m.h5 x.h5 -o a.h5", ranks=3)
    model, is_kept = load_model("m.h5"), rows.any(axis=1)
    cosines = normalize(rows) @ model.cluster_centers.T
    assert (model.metric, model.n_samples) == ("cosine", 2998)
    np.testing.assert_array_equal(read("a.h5", "closest_cluster"), np.where(is_kept, cosines.argmax(1), -1))
    expected = np.where(is_kept, 1 - cosines.max(axis=1), np.nan)
    np.testing.assert_allclose(read("a.h5", "distance_to_cluster"), expected, atol=1e-12)
    assert record("evaluate m.h5 x.h5")["ssd"] == pytest.approx(model.inertia)


def test_cosine_refusals():
    with pytest.raises(InputError, match="Every row is zero"):
        fit_kmeans(np.zeros((9, 2)), 2, metric="cosine")
    with pytest.raises(InputError, match="standardize=True"):
        fit_kmeans(np.eye(3), 2, metric="cosine", standardize=True)
    with pytest.raises(InputError, match="row 1, column 0 is missing"):
        fit_kmeans([[1, 2], [np.nan, 0], [3, 1]], 2, metric="cosine")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("split", ["rows", "columns"])
def test_normalize_rows_leaves_out_dropped_columns(form, split):
    rows = directions(300)[0]
    rows[5] = 0
    numbered = form(np.column_stack([np.arange(300), rows]))
    model = fit_pca(numbered, 3, normalize_rows=True, drop_columns=[0], split=split)
    assert_exact(model.explained_variance, normalize(rows))
    np.testing.assert_allclose(model.transform(numbered).var(axis=0, ddof=1), model.explained_variance)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_several_k_are_fitted_as_each_alone_and_judged_as_by_scikit_learn(metric):
    rows = blobs(1500, 6, 5)[0]
    model = fit_kmeans(rows, [8, 2, 5], metric=metric)
    alone = [fit_kmeans(rows, k, metric=metric) for k in (8, 2, 5)]
    scores = [silhouette_score(rows, one.transform(rows), metric=metric) for one in alone]
    assert model.record["tried_k"] == [8, 2, 5]
    np.testing.assert_allclose(model.tried_inertia, [one.inertia for one in alone], rtol=1e-12)
    np.testing.assert_allclose(model.tried_silhouette, scores, rtol=1e-6)
    np.testing.assert_array_equal(model.cluster_centers, alone[2].cluster_centers)


def test_the_sampled_silhouette_is_near_the_exact_one():
    rows = blobs(12_000, 4, 6, spread=3.0)[0]
    model = fit_kmeans(rows, "3,6")
    assert max(model.tried_silhouette) == pytest.approx(
        silhouette_score(rows, model.transform(rows)), abs=0.01
    )


@pytest.mark.mpi
def test_several_k_resume_and_are_stored_and_drawn():
    write("x.h5", blobs(900, 5, 4)[0])
    job = "kmeans x.h5 -k 2,4,7 --tol 1e-2 -o m.h5 --checkpoint c.h5"
    cli(job, "--checkpoint-every 0", patch=STOP_AFTER.format(50), status=75, ranks=2)
    assert "saved" in cli(job, ranks=3).stdout
    expected = fit_kmeans("x.h5", (2, 4, 7), tol=1e-2)
    np.testing.assert_allclose(read("m.h5", "tried_silhouette"), expected.tried_silhouette, rtol=1e-6)
    assert (read("m.h5", "n_clusters"), load_model("m.h5").tried_k.tolist()) == (4, [2, 4, 7])
    cli("plot m.h5 -o m.svg")
    assert "silhouette" in open("m.svg").read()  # noqa: SIM115


@pytest.mark.parametrize("k", ["4,x", "4,0", "4,,8", "2.5"])
def test_a_bad_list_of_k(k):
    assert "whole number" in refusal("kmeans x.h5 -o m.h5 -k", k)


def test_the_result_does_not_depend_on_memory():
    write("x.h5", np.random.default_rng(0).standard_normal((40_000, 24)).astype(np.float32))
    roomy, tight = (fit_kmeans("x.h5", 150, tol=1e-2, memory=memory) for memory in ("1G", "32M"))
    np.testing.assert_allclose(tight.cluster_centers, roomy.cluster_centers, atol=1e-9)


def test_a_smaller_tol_buys_a_lower_loss():
    rows = np.random.default_rng(0).standard_normal((3000, 6))
    rough, fine = (fit_kmeans(rows, 40, tol=tol) for tol in (1e-1, 1e-5))
    assert fine.inertia < 0.995 * rough.inertia and rough.n_iter < 10
