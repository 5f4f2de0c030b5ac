"""Results keep the bound of the precision that the record names, on data that rounds badly."""

import numpy as np
import pytest
from jobs import cli, record, script
from matrices import assert_exact, assign, decaying, read, svd, write
from scipy import sparse

from mpipca import fit_kmeans, fit_pca

pytestmark = pytest.mark.usefixtures("_small_jobs_in_single")

BOUNDS = {"float32": 1e-5, "float64": 1e-9}
HEIGHTS = [0.3, 0.39, 0.77, 1.1, 1.93]
IN_SINGLE = "import mpipca.engine.precision as precision; precision._LARGE_VALUES = 0"


def flags(n, d=1, seed=0):
    """Two values round with a bias, which no sum averages away."""
    return (np.random.default_rng(seed).random((n, d)) < 0.41).astype(np.float32)


def assert_within_bound(model, values):
    expected = svd(values)[0][: len(model.explained_variance)]
    np.testing.assert_allclose(model.explained_variance, expected, BOUNDS[model.record["precision"]])


@pytest.mark.parametrize(("n", "d"), [(3_000_000, 1), (400_000, 3), (300_000, 70)])
@pytest.mark.parametrize("kernels", ["numpy", ""])
def test_sums_over_many_rows(monkeypatch, n, d, kernels):
    monkeypatch.setenv("MPIPCA_KERNELS", kernels)
    values = flags(n, d) * np.float32(0.39) / np.arange(1, d + 1, dtype=np.float32)
    model = fit_pca(values, 1, mode="regular", threads=1, mini_batch_size=n)
    rows = values - values.mean(axis=0, dtype=float)
    assert model.explained_variance[0] == pytest.approx(np.linalg.eigvalsh(rows.T @ rows)[-1] / (n - 1), 5e-6)


@pytest.mark.parametrize("height", HEIGHTS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.quick_cases(4)
def test_sums_over_many_equal_columns(height, form):
    values = flags(60) * np.full(20_000, height, np.float32)
    values[:, :3] += decaying(60, 3, dtype=np.float32)
    assert_within_bound(fit_pca(form(values), 1, mode="krylov", split="rows"), values)


def test_the_trial_turns_float32_down_for_few_values_alone():
    """Smooth data with the same variances has the same estimate by formula."""

    def precision(pair, height):
        values = np.tile(pair @ np.array([[1, 1], [0.25, -0.25]]) * height, 40).astype(np.float32)
        model = fit_pca(values, 2, mode="regular")
        assert_within_bound(model, values)
        return model.record["precision"]

    smooth = np.random.default_rng(0).normal(size=(8000, 2))
    assert {precision(smooth, height) for height in HEIGHTS} == {"float32"}
    assert "float64" in {precision(flags(8000, 2), height) for height in HEIGHTS}


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_logarithms_that_vary_little(split, form):
    values = np.random.default_rng(0).integers(10_000, 60_000, 400).astype(np.float32) + flags(24, 400)
    assert_within_bound(fit_pca(form(values), 3, log1p=True, split=split), np.log1p(values, dtype=float))


@pytest.mark.parametrize("mode", ["auto", "regular", "krylov", "power"])
@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.filterwarnings("ignore::mpipca.MpipcaWarning")
def test_one_fill_value_that_no_sample_shows(mode, split):
    values = decaying(1500, 1100, dtype=np.float32)
    values[1234, 777] = 9.96921e36
    model = fit_pca(values, 1, mode=mode, split=split)
    assert model.explained_variance[0] == pytest.approx(values[:, 777].var(ddof=1, dtype=float), rel=1e-5)


@pytest.mark.parametrize("weight", [1e-42, 1e30])
def test_weights_beyond_float32(weight):
    values = decaying(500, 40, dtype=np.float32)
    model = fit_pca(values, 2, mode="krylov", feature_weights=np.full(40, weight), tol=1e-5)
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:2] * weight**2, 1e-6)


@pytest.mark.parametrize("mode", ["auto", "lloyd", "minibatch"])
@pytest.mark.parametrize("far", [1e12, 2.0**66])
def test_kmeans_when_most_rows_are_far_from_the_others(mode, far):
    near = decaying(400, 2, offset=10)
    values = np.vstack([np.full((600, 2), far), near])
    model = fit_kmeans(values, 2, mode=mode)
    np.testing.assert_allclose(model.cluster_centers[0], near.mean(axis=0), 1e-9)
    assert model.inertia == pytest.approx(assign(values, model.cluster_centers)[1].sum(), rel=1e-9)


def test_kmeans_converges_only_by_an_exact_step(monkeypatch):
    monkeypatch.setattr("mpipca.kmeans.modes.auto._USUAL_PASS", 1)
    values = decaying(3000, 8)
    assert fit_kmeans(values, 20, tol=1e-2).n_iter == 1
    monkeypatch.setattr("mpipca.kmeans.search.breathing.find_centres", lambda attempt: 9 + values[:20])
    model = fit_kmeans(values, 20, tol=1e-2)
    assert model.converged and model.n_iter > 1 and model.cluster_sizes.all()


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_the_records_of_a_models_uses_name_their_precision(split):
    cli("pca", write("x.h5", decaying(50, 300, dtype=np.float32)), "-k 2 -o m.h5")
    for job in ("transform m.h5 x.h5 -o s.h5", "inverse m.h5 s.h5 -o back.h5"):
        assert record(job, "--split", split, patch=IN_SINGLE)["precision"] == "float32"
    assert read("s.h5", "scores").dtype == read("back.h5", "X").dtype == np.float32
    assert record("evaluate m.h5 x.h5 --split", split, patch=IN_SINGLE)["precision"] == "float64"


@pytest.mark.mpi
def test_ranks_whose_sums_round_differently_still_agree():
    code = """
import numpy as np, mpipca
from mpi4py import MPI
from mpipca.parallel.group import Group
rank, exact_sum = MPI.COMM_WORLD.rank, Group.sum
def rough_sum(group, array):
    array = exact_sum(group, array)
    if array.dtype == float and array.size > 5:
        array *= 1 + rank * 2.0**-48
    return array
Group.sum = rough_sum
for mode in ("auto", "lloyd", "minibatch"):
    centres = mpipca.fit_kmeans("x.npy", 4, mode=mode, max_iter=5).cluster_centers
    assert np.array_equal(centres, MPI.COMM_WORLD.bcast(centres)), mode
model = mpipca.fit_pca("x.npy", 3, split="columns", rotate="varimax")
assert np.array_equal(model.rotation, MPI.COMM_WORLD.bcast(model.rotation))
rank or print(*model.explained_variance)
"""
    np.save("x.npy", decaying(300, 7))
    assert_exact(np.array(script(code, 2).split(), float), np.load("x.npy"))
