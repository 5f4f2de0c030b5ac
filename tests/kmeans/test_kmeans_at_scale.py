"""What k-means does for many ranks, thousands of centres and wide sparse rows."""

import anndata
import numpy as np
import pandas as pd
import pytest
from jobs import STOP_AFTER, cli, record
from kills import fitted_despite_kills
from matrices import assign, blobs, inertia_of_classes, read, write
from scipy import sparse
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.preprocessing import normalize

from mpipca import MpipcaWarning, fit_kmeans
from mpipca.engine.checkpoints.journal import Journal
from mpipca.kernels import compiled
from mpipca.kernels.bounds import Bounds
from mpipca.kmeans.folding import FoldedFinder
from mpipca.kmeans.groups import NearestInGroups
from mpipca.kmeans.search import breathing

pytestmark = pytest.mark.filterwarnings("ignore:k-means has not converged")

SMALL_GROUPS = """
from mpipca.kmeans import groups
groups._LEAST_GROUPED, groups._GROUP = 100, 8
"""


@pytest.fixture
def _small_groups(monkeypatch):
    monkeypatch.setattr("mpipca.kmeans.groups._LEAST_GROUPED", 100)
    monkeypatch.setattr("mpipca.kmeans.groups._GROUP", 8)


def calls_of(monkeypatch, kind, method):
    calls, original = [], getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *given, **named: (calls.append(1), original(*given, **named))[1])
    return calls


def assert_exact(model, rows):
    labels, squares = assign(rows, model.cluster_centers)
    np.testing.assert_array_equal(model.cluster_sizes, np.bincount(labels, None, len(model.cluster_sizes)))
    assert model.inertia == pytest.approx(squares.sum(), rel=1e-9)


def documents(n=1200, words=9000, topics=12, dtype=np.float32):
    """Counts of one common word, of 12 of a topic's own 40, and of 4 stray ones; and the topics."""
    random, classes = np.random.default_rng(0), np.arange(n) % topics
    vocabularies = random.permutation(words - 1)[: 40 * topics].reshape(topics, 40) + 1
    own = vocabularies[classes[:, None], random.integers(40, size=(n, 12))]
    columns = np.column_stack([np.zeros(n, int), own, random.integers(words, size=(n, 4))])
    cells = np.arange(n).repeat(17).astype(np.int32), columns.reshape(-1).astype(np.int32)
    return sparse.csr_array((np.ones(17 * n, dtype), cells), (n, words)), classes


def h5ad(rows, **obs):
    cells = pd.DataFrame(obs, index=[f"d{i}" for i in range(rows.shape[0])])
    anndata.AnnData(sparse.csr_matrix(rows), obs=cells).write_h5ad("x.h5ad")
    return "x.h5ad"


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_lloyd_has_bounds_where_they_fit_and_takes_the_same_steps(monkeypatch, metric):
    values = np.random.default_rng(0).permutation(blobs(400_000, 2, 30, spread=4)[0])
    values[::1000] = np.nan
    start = np.vstack([values[1:70], [[1e3, 1e3]]])  # the last gets no row, and jumps
    options = {"mode": "lloyd", "init": start, "max_iter": 9, "tol": 0, "missing": "drop-rows", "threads": 2}
    steps = calls_of(monkeypatch, Bounds, "follow")
    tight = fit_kmeans(write("x.h5", values), 70, metric=metric, memory="16M", **options)
    assert not steps
    roomy = fit_kmeans("x.h5", 70, metric=metric, **options)
    assert len(steps) == (8 if compiled.active() else 0)
    np.testing.assert_allclose(roomy.cluster_centers, tight.cluster_centers, atol=1e-11)
    np.testing.assert_array_equal(roomy.cluster_sizes, tight.cluster_sizes)


def test_the_plan_counts_the_bounds():
    def planned(rows):
        job = f"kmeans {write(f'{rows}.h5', np.zeros((rows, 1), np.float32))} -k 2 --mode lloyd --threads 1"
        return record(job, "--dry-run", env={"MPIPCA_KERNELS": ""})["memory_per_rank_bytes"]

    assert planned(6_000_000) - planned(4_000_000) == pytest.approx(12 * 2_000_000, rel=0.01)


@pytest.mark.mpi
def test_bounds_are_right_after_resuming_within_a_pass_on_other_ranks():
    values = np.random.default_rng(0).permutation(blobs(6000, 4, 30, spread=3)[0])
    write("x.h5", values), write("start.h5", values[:70])
    job = "kmeans x.h5 -k 70 --mode lloyd --init start.h5 --max-iter 12 --tol 0 --mini-batch-size 500 -o m.h5"
    job += " --checkpoint c.h5 --checkpoint-every 0"
    cli(job, ranks=2, patch=STOP_AFTER.format(18), status=75)
    assert len(read("c.h5", "finished_rows")) and read("c.h5", "states/kmeans/lloyd/n_iter") > 0
    cli(job, ranks=3)
    theirs = KMeans(70, init=values[:70], max_iter=12, tol=0).fit(values)
    np.testing.assert_allclose(read("m.h5", "cluster_centers"), theirs.cluster_centers_, atol=1e-10)


@pytest.mark.mpi
def test_divided_seeding_is_the_same_on_any_ranks_and_as_good_as_scikit_learns():
    values = blobs(3001, 6, 150, spread=6)[0]
    alone = fit_kmeans(values, 150, mode="lloyd", max_iter=1)
    cli("kmeans", write("x.h5", values), "-k 150 --mode lloyd --max-iter 1 -o m.h5", ranks=3)
    np.testing.assert_allclose(read("m.h5", "cluster_centers"), alone.cluster_centers, atol=1e-10)
    starts = [kmeans_plusplus(values, 150, random_state=seed)[0] for seed in range(5)]
    assert alone.inertia < 1.05 * max(
        KMeans(150, init=start, max_iter=1).fit(values).inertia_ for start in starts
    )


@pytest.mark.mpi
def test_ranks_share_the_moves_and_the_seeding():
    counting = """
import atexit, os
from mpipca.engine.divided import Vectors
from mpipca.kmeans import lloyd_steps
moved, measured, pull, dot = [], [], lloyd_steps.pull, Vectors.dot
lloyd_steps.pull = lambda sums, *rest: (moved.append(len(sums)), pull(sums, *rest))[1]
Vectors.dot = lambda self, whole: (measured.append(self.local.shape[1]), dot(self, whole))[1]
atexit.register(lambda: os.write(2, f"shares {moved[0]} {measured[-1]}\\n".encode()))
"""
    write("x.h5", blobs(3000, 6, 60)[0])
    assert cli("kmeans x.h5 -k 60 -o m.h5", ranks=3, patch=counting).stderr.count("shares 20 1000") == 3


def test_threads_share_the_batches_and_change_nothing():
    values = blobs(300_000, 8, 20)[0]
    one, two = (fit_kmeans(values, 20, threads=threads).cluster_centers for threads in (1, 2))
    np.testing.assert_allclose(two, one, atol=1e-9)


@pytest.mark.campaign
def test_thousands_of_centres_are_searched_in_groups_and_measured_exactly(monkeypatch):
    values, classes = blobs(60_000, 16, 4200, spread=20, dtype=np.float32)
    searches = calls_of(monkeypatch, NearestInGroups, "locate")
    model = fit_kmeans(values, 4200)
    assert searches and model.converged
    assert_exact(model, values)
    assert model.inertia < 1.02 * inertia_of_classes(values, classes)


@pytest.mark.usefixtures("_small_groups", "_small_jobs_in_single")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("far", [0, 1e5])
@pytest.mark.quick_cases(2)
def test_groups_find_true_clusters(form, far):
    values, classes = blobs(12_000, 5, 200, spread=30, dtype=np.float32)
    values[classes < 90] += far
    model = fit_kmeans(form(values), 200)
    assert_exact(model, values)
    assert model.inertia < 1.01 * inertia_of_classes(values, classes)


@pytest.mark.usefixtures("_small_groups")
@pytest.mark.parametrize("distinct", [1, 3, 140])
def test_groups_with_too_few_distinct_rows(distinct):
    with pytest.warns(MpipcaWarning, match=f"Only {distinct} distinct"):
        assert fit_kmeans(np.arange(900.0) % distinct, 150).inertia < 1e-20


@pytest.mark.mpi
@pytest.mark.usefixtures("_small_groups")
def test_groups_do_not_depend_on_the_ranks():
    values = blobs(10_000, 4, 150, spread=50)[0]
    cli("kmeans", write("x.h5", values), "-k 150 -o m.h5", ranks=3, patch=SMALL_GROUPS)
    np.testing.assert_allclose(
        read("m.h5", "cluster_centers"), fit_kmeans(values, 150).cluster_centers, atol=1e-9
    )


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_sparse_rows_are_folded_for_the_search_alone(monkeypatch, metric, dtype):
    rows, classes = documents(dtype=dtype)
    folds = calls_of(monkeypatch, FoldedFinder, "locate")
    model = fit_kmeans(rows, 12, metric=metric)
    assert folds and model.converged
    dense = rows.toarray().astype(float)
    assert_exact(model, normalize(dense) if metric == "cosine" else dense)
    assert len(set(zip(model.transform(rows), classes, strict=True))) == 12


@pytest.mark.parametrize("steps", [{"standardize": True}, {"center_by": "obs/half"}], ids=str)
@pytest.mark.quick_cases(1)
def test_prepared_sparse_rows_are_folded_too(monkeypatch, steps):
    rows = documents(words=20_000)[0]
    half = np.arange(1200) // 600
    path, folds = h5ad(rows, half=pd.Categorical(half)), calls_of(monkeypatch, FoldedFinder, "locate")
    model, dense = fit_kmeans(path, 12, output="m.h5", **steps), rows.toarray().astype(float)
    if "center_by" in steps:
        dense -= np.array([dense[half == one].mean(axis=0) for one in (0, 1)])[half]
    else:
        dense /= np.where(dense.std(axis=0) > 0, dense.std(axis=0, ddof=1), 1)
    cli("transform m.h5", path, "-o labels.h5")
    labels = read("labels.h5", "closest_cluster")
    assert folds and model.inertia == pytest.approx(inertia_of_classes(dense, labels), rel=1e-3)
    assert model.inertia < KMeans(12, random_state=0).fit(sparse.csr_array(dense)).inertia_


@pytest.mark.campaign
def test_rows_of_one_column_each_keep_their_own_clusters():
    columns = np.random.default_rng(0).choice(50_000, 150, replace=False).repeat(4)
    assert fit_kmeans(sparse.eye_array(50_000, format="csr")[columns], 150).inertia == 0


@pytest.mark.mpi
def test_folding_does_not_depend_on_the_ranks():
    rows = documents(n=12_000)[0]
    cli("kmeans", h5ad(rows), "-k 12 -o m.h5", ranks=3)
    np.testing.assert_allclose(
        read("m.h5", "cluster_centers"), fit_kmeans(rows, 12).cluster_centers, atol=1e-9
    )


@pytest.mark.usefixtures("_small_groups")
@pytest.mark.parametrize("shortcut", ["folding", "groups", "both"])
@pytest.mark.quick_cases(1)
def test_a_kill_after_every_save_changes_nothing(shortcut):
    k = 12 if shortcut == "folding" else 110
    path = write("x.h5", blobs(900, 3, 40)[0]) if shortcut == "groups" else h5ad(documents(n=400)[0])
    options = {"tol": 2e-3, "mini_batch_size": 200}
    expected = fit_kmeans(path, k, **options)
    model = fitted_despite_kills(fit_kmeans, path, k, most_runs=100, **options)
    np.testing.assert_allclose(model.cluster_centers, expected.cluster_centers, atol=1e-9)


@pytest.mark.parametrize("held", [5, 12, 30])
def test_a_released_search_goes_on_from_its_whole_centres(monkeypatch, held):
    rows, classes = documents()
    state = dict.fromkeys(("weights", "errors", "batches"), np.ones(held))
    state |= {"centres": rows[:held].toarray().astype(float), "done": np.array(300), "least_inertia": np.inf}
    recall = Journal.recall
    monkeypatch.setattr(
        Journal, "recall", lambda self, name: state if name == "kmeans/search" else recall(self, name)
    )
    restores = calls_of(monkeypatch, breathing.BreathingSearch, "restored")
    assert fit_kmeans(rows, 12).inertia == pytest.approx(inertia_of_classes(rows.toarray(), classes))
    assert restores


@pytest.mark.filterwarnings("error:k-means has not converged")
def test_mini_batches_without_spare_centres_converge_only_by_the_test():
    values = np.random.default_rng(0).random((20_000, 2))
    with pytest.warns(MpipcaWarning, match="not converged.*`epochs`"):
        assert not fit_kmeans(values, 8, mode="minibatch", init=0.1 * values[:8]).converged
    settled = KMeans(8, random_state=0, tol=0).fit(values).cluster_centers_
    assert fit_kmeans(values, 8, mode="minibatch", init=settled, mini_batch_size=20_000).converged


@pytest.mark.usefixtures("_small_groups")
@pytest.mark.parametrize(("k", "tol"), [(20, 1e-2), (20, 30), (150, 1e-2), (150, 1)])
def test_a_converged_result_would_gain_little_by_another_step(k, tol):
    values = np.random.default_rng(0).standard_normal((9000, 4))
    model = fit_kmeans(values, k, tol=tol)
    stepped = KMeans(k, init=model.cluster_centers, max_iter=1).fit(values)
    assert model.converged and model.n_iter >= 1
    least_gain = 0.01 * tol  # of a tiny job
    assert 1 - stepped.inertia_ / model.inertia < 3 * least_gain  # as new labels gain too
