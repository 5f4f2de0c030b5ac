import tracemalloc

import numpy as np
import pytest
from jobs import cli
from matrices import assign, blobs, inertia_of_classes, read, write
from sklearn.cluster import KMeans

from mpipca import InputError, MpipcaWarning, fit_kmeans

MODES = ["auto", "lloyd", "minibatch"]
pytestmark = pytest.mark.filterwarnings("ignore:k-means has not converged")


def assert_self_consistent(model, values):
    labels, squares = assign(values, model.cluster_centers)
    np.testing.assert_array_equal(
        model.cluster_sizes, np.bincount(labels, minlength=len(model.cluster_sizes))
    )
    assert model.inertia == pytest.approx(squares.sum(), rel=1e-9)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float32, 1e3), (np.float64, 1e7)])
def test_sizes_and_inertia_are_exact_for_the_saved_centres(mode, dtype, offset):
    values = (np.random.default_rng(0).standard_normal((20_000, 9)) + offset).astype(dtype)
    values.flags.writeable = False  # centred rows are used where they lie
    model = fit_kmeans(values, 13, mode=mode, max_iter=7)
    assert_self_consistent(model, values)
    assert (np.diff(model.cluster_centers[:, 0]) > 0).all(), "the canonical order"


@pytest.mark.parametrize(("max_iter", "tol"), [(1, 0), (5, 0), (300, 0), (300, 1e-3)])
def test_lloyd_gives_scikit_learns_centres(max_iter, tol):
    random = np.random.default_rng(1)
    values, weights = random.standard_normal((5000, 6)), random.random(5000)
    theirs = KMeans(12, init=values[:12], max_iter=max_iter, tol=tol).fit(values, sample_weight=weights)
    ours = fit_kmeans(
        values, 12, mode="lloyd", init=values[:12], max_iter=max_iter, tol=tol, sample_weight=weights
    )
    np.testing.assert_allclose(ours.cluster_centers, theirs.cluster_centers_, atol=1e-10)
    assert (ours.n_iter, ours.inertia) == (theirs.n_iter_, pytest.approx(theirs.inertia_))


def test_an_empty_cluster_takes_the_farthest_row():
    values, start = np.array([[0.0], [1], [10], [11]]), np.array([[0.0], [1], [1000]])
    model = fit_kmeans(values, 3, init=start, max_iter=1, mode="lloyd")
    np.testing.assert_allclose(
        model.cluster_centers, KMeans(3, init=start, max_iter=1).fit(values).cluster_centers_
    )
    assert_self_consistent(model, values)


@pytest.mark.parametrize(("half_life", "kept"), [(0, 1), (1, 0.5), (2, 0.5**0.5)])
def test_the_minibatch_update_is_sagemakers(half_life, kept):
    options = {"mini_batch_size": 1, "half_life_time_size": half_life, "sample_weight": [100, 25]}
    model = fit_kmeans([[10.0], [20.0]], 1, mode="minibatch", init=[[3.0]], **options)
    in_either_order = np.average([[10, 20]] * 2, 1, [[100 * kept, 25], [100, 25 * kept]])
    assert np.isclose(model.cluster_centers[0, 0], in_either_order).any()


@pytest.mark.parametrize("batch", [1, 77, 1000, 5000])
def test_an_epoch_meets_every_row_once(batch):
    values = np.random.default_rng(0).random((1003, 2))
    model = fit_kmeans(values, 1, mode="minibatch", extra_center_factor=1, mini_batch_size=batch, epochs=2)
    np.testing.assert_allclose(model.cluster_centers[0], values.mean(axis=0), rtol=1e-12)
    assert model.n_iter == 2 * -(-1003 // batch)


@pytest.mark.mpi
@pytest.mark.parametrize("mode", MODES)
def test_ranks_and_layout_do_not_change_the_centres(mode):
    values, classes = blobs(70_001, 8, 7)
    alone = fit_kmeans(values, 7, mode=mode)
    cli(
        "kmeans",
        write("x.h5", values, chunks=(900, 8), compression="lzf"),
        "-k 7 -o m.h5 --mode",
        mode,
        ranks=3,
    )
    np.testing.assert_allclose(read("m.h5", "cluster_centers"), alone.cluster_centers, atol=1e-9)
    assert alone.inertia == pytest.approx(inertia_of_classes(values, classes), rel=1e-3)


@pytest.mark.mpi
def test_more_ranks_than_rows_and_a_batch_too_small():
    write("x.h5", [[0.0], [1], [10]])
    for mode in MODES:
        cli("kmeans x.h5 -k 2 -o m.h5 --mode", mode, ranks=4)
        assert read("m.h5", "cluster_centers").tolist() == [[0.5], [10]]
    write("y.h5", blobs(300, 2, 2)[0])
    assert (
        "too small for 2 ranks"
        in cli("kmeans y.h5 -k 2 -o m.h5 --mode minibatch --mini-batch-size 9", ranks=2).stderr
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("values", [[0, 0, 1, 1], [0.1] * 7, [0.1] * 300 + [0.7] * 411])
def test_fewer_distinct_rows_than_clusters(mode, values):
    with pytest.warns(MpipcaWarning, match="distinct"):
        model = fit_kmeans(np.array(values), 3, mode=mode)
    assert model.inertia < 1e-25 and model.n_iter <= 2 and model.cluster_sizes.sum() == len(values)


def test_refusals():
    with pytest.raises(InputError, match="4 rows cannot fill 5 clusters"):
        fit_kmeans(np.eye(4), 5)
    with pytest.raises(InputError, match="`init` has 3 rows"):
        fit_kmeans(np.eye(4), 2, init=np.eye(4)[:3])
    with pytest.raises(InputError, match="3 features, not 4"):
        fit_kmeans(np.eye(4), 2, init=np.eye(3)[:2])
    with pytest.raises(InputError, match="overflow"):
        fit_kmeans(np.eye(4) * 1e200, 2)
    with pytest.raises(InputError, match="underflow"):
        fit_kmeans(np.eye(4) * 1e-200, 2)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("mode", MODES)
def test_float32_cancellation(mode):
    pairs = np.array([-1.0001, -0.9999, 0.9999, 1.0001], np.float32)
    assert fit_kmeans(pairs, 2, mode=mode).inertia == pytest.approx(4.0013e-8, rel=1e-4)
    noise = 0.02 * np.random.default_rng(0).standard_normal((9000, 2))
    values = (np.repeat([[1e4, 0], [1e4 + 1, 0], [-1e4, 0]], [2000, 2000, 5000], axis=0) + noise).astype(
        np.float32
    )
    assert list(fit_kmeans(values, 3, mode=mode).cluster_sizes) == [5000, 2000, 2000]


@pytest.mark.parametrize("mode", ["auto", "lloyd"])
@pytest.mark.parametrize("d", [4, 200])
def test_a_tiny_far_cluster_gets_its_own_centre(mode, d):
    values, _ = blobs(1_000_000 // (1 + d // 20), d, 4, dtype=np.float32)
    values[31_337:31_357, -1] += 2000
    assert 20 in fit_kmeans(values, 5, mode=mode).cluster_sizes


@pytest.mark.parametrize("mode", ["auto", "minibatch"])
@pytest.mark.campaign
def test_more_rows_than_float32_can_count(mode):
    values = np.zeros(2**24 + 2**20, np.uint8)
    values[2**24 :] = 200
    model = fit_kmeans(values, 2, mode=mode, mini_batch_size=200_000)
    assert list(model.cluster_sizes) == [2**24, 2**20] and model.inertia == 0


def test_many_clusters_need_no_array_of_rows_by_clusters():
    values = np.random.default_rng(0).random((250_000, 2))
    tracemalloc.start()
    model = fit_kmeans(values, 6000, mode="lloyd", init=values[:6000], max_iter=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and model.cluster_sizes.sum() == 250_000


@pytest.mark.parametrize(
    ("n", "d", "k", "spread"),
    [(7500, 2, 50, 40), (100_000, 2, 100, 60), (30_000, 32, 80, 1.2), (8000, 300, 60, 1)],
)
def test_auto_finds_many_true_clusters(n, d, k, spread):
    values, classes = blobs(n, d, k, spread=spread)
    means = np.array([values[classes == one].mean(axis=0) for one in range(k)])
    assert fit_kmeans(values, k).inertia < 1.005 * KMeans(k, init=means).fit(values).inertia_


@pytest.mark.parametrize(
    ("name", "k", "inertia"),
    [
        ("csv/iris.csv", 3, 78.85144),
        ("clustering/s1.data.gz", 15, 8.9176e12),
        ("clustering/unbalance.data.gz", 8, 2.14492e11),
    ],
)
@pytest.mark.quick_cases(1)
def test_published_results_for_nine_seeds_in_ten(shared, name, k, inertia):
    found = np.array([fit_kmeans(shared / name, k, seed=seed).inertia for seed in range(40)])
    assert np.isclose(found, inertia, rtol=1e-6 if k == 3 else 1e-3).mean() >= 0.9


@pytest.mark.parametrize("mode", ["auto", "minibatch"])
def test_rows_sorted_by_class_do_as_well_as_shuffled_ones(shared, mode):
    rows = np.loadtxt(shared / "mnist/mnist_5k.csv.gz", delimiter=",")[:, :-1]
    shuffled = np.random.default_rng(0).permutation(rows)
    inertias = [fit_kmeans(values, 10, mode=mode, mini_batch_size=250).inertia for values in (rows, shuffled)]
    assert inertias[0] < 1.015 * inertias[1]


def test_standardized_centres_are_saved_in_the_inputs_units():
    values, classes = blobs(3000, 3, 4, spread=30)
    values *= [1, 1e4, 1e-4]
    model = fit_kmeans(values, 4, standardize=True)
    scale = values.std(axis=0, ddof=1)
    assert model.inertia == pytest.approx(inertia_of_classes(values / scale, classes))
    assert model.inertia == pytest.approx(assign(values / scale, model.cluster_centers / scale)[1].sum())


def test_a_model_is_a_start_whose_order_is_kept():
    values, _ = blobs(900, 3, 4)
    first = fit_kmeans(values, 4, init=values[[899, 0, 500, 300]], output="first.h5")
    assert list(first.transform(values[[899, 0, 500, 300]])) == [0, 1, 2, 3]
    np.testing.assert_allclose(fit_kmeans(values, 4, init="first.h5").cluster_centers, first.cluster_centers)


def test_restarts_keep_the_best():
    values, _ = blobs(2000, 2, 20, spread=30)
    inertias = [
        fit_kmeans(values, 20, mode="lloyd", init_method="random", restarts=count).inertia
        for count in (1, 3, 12)
    ]
    assert inertias[0] >= inertias[1] >= inertias[2] and inertias[2] < inertias[0]


@pytest.mark.mpi
@pytest.mark.filterwarnings("ignore:k-means has not converged")
def test_lloyd_with_many_clusters_gives_scikit_learns_centres():
    values = np.random.default_rng(0).permutation(blobs(20_000, 5, 50, spread=3)[0])
    theirs = KMeans(80, init=values[:80], max_iter=40, tol=0).fit(values)
    ours = fit_kmeans(values, 80, mode="lloyd", init=values[:80], max_iter=40, tol=0)
    np.testing.assert_allclose(ours.cluster_centers, theirs.cluster_centers_, atol=1e-10)
    np.testing.assert_array_equal(ours.cluster_sizes, np.bincount(theirs.labels_))
    write("x.h5", values), write("start.h5", values[:80])
    cli("kmeans x.h5 -k 80 --mode lloyd --init start.h5 --max-iter 40 --tol 0 -o m.h5", ranks=3)
    np.testing.assert_allclose(read("m.h5", "cluster_centers"), theirs.cluster_centers_, atol=1e-10)
