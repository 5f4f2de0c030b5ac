"""Mode regular against a float64 SVD, on the inputs that break other programs."""

import logging

import numpy as np
import pytest
from jobs import cli, record
from matrices import assert_exact, decaying, read, residuals, svd, write

from mpipca import InputError, MpipcaWarning, fit_pca, load_model

EXACT_MODES = ["regular", "tsqr"]


@pytest.mark.parametrize("mode", EXACT_MODES)
@pytest.mark.parametrize("offset", [0, 1e4, -1e9])
def test_variances_are_exact_whatever_the_offset(mode, offset):
    values = decaying(3000, 12, offset=offset, deviations=np.logspace(0, -4, 12))
    model = fit_pca(values, 12, mode=mode)
    assert_exact(model.explained_variance, values)
    np.testing.assert_allclose(model.mean, values.mean(axis=0), rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(np.abs(model.components @ svd(values)[1].T), np.eye(12), atol=1e-6)


@pytest.mark.parametrize("mode", [*EXACT_MODES, "power", "krylov"])
@pytest.mark.parametrize("shape", [(400, 60), (40, 600)])
@pytest.mark.parametrize("unit", [1e-140, 1e-100, 1e100, 1e140])
def test_units_change_neither_the_answer_nor_the_verdict(mode, shape, unit):
    values = decaying(*shape, offset=1)
    model = fit_pca(values * unit, 3, mode=mode)
    np.testing.assert_allclose(model.explained_variance / unit**2, svd(values)[0][:3], rtol=1e-6)
    assert model.converged and 0 < model.eigen_residuals.max() < 1e-3


def test_a_column_too_small_to_square_does_no_harm_beside_larger_ones():
    values = decaying(50, 3) * [1, 1, 1e-200]
    assert_exact(fit_pca(values, 2).explained_variance, values)


@pytest.mark.usefixtures("_small_jobs_in_single")
def test_a_rare_tiny_float32_value_does_not_pass_for_a_constant_column():
    values = decaying(50_000, 3, dtype=np.float32) * np.float32([1, 1, 0])
    values[12_345, 2] = 1e-30
    assert fit_pca(values, 1, standardize=True).total_variance == pytest.approx(3)


def test_two_float32_rows_far_from_the_origin():
    model = fit_pca(np.array([[10001, 10000], [10000, 10001]], np.float32), 1)
    np.testing.assert_allclose(model.explained_variance, [1], rtol=1e-14)
    np.testing.assert_allclose(model.components, [[2**-0.5, -(2**-0.5)]], rtol=1e-14)


def test_nist_numacc4(shared):
    model = fit_pca(np.loadtxt(shared / "nist/NumAcc4.dat", skiprows=44), 1)
    assert model.n_samples == 1001
    assert model.mean[0] == pytest.approx(10000000.2, rel=1e-15)
    assert model.explained_variance[0] ** 0.5 == pytest.approx(0.1, abs=1e-8)


def test_a_large_float32_job_uses_float32_products():
    values = decaying(270_000, 64, offset=1e3, dtype=np.float32)
    model = fit_pca(values, 10, mode="regular")
    assert model.record["precision"] == "float32"
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:10], rtol=1e-6)
    assert (residuals(model, values) <= model.eigen_residuals).all()
    assert fit_pca(values, 10, precision="double").record["precision"] == "float64"


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("mode", ["regular", "krylov", "power"])
@pytest.mark.parametrize("jump", [slice(20_000, None), slice(12_345, 12_346)], ids=["halfway", "one row"])
def test_a_jump_in_the_mean_falls_back_to_float64(mode, jump):
    values = decaying(40_000, 40, dtype=np.float32)
    values[jump] += 1e4
    model = fit_pca(values, 4, mode=mode)
    assert model.record["precision"] == "float64"
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:4], rtol=1e-5)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("mode", ["regular", "krylov"])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.quick_cases(10)
def test_float32_keeps_its_promise_on_awkward_data(mode, seed):
    random = np.random.default_rng(seed)
    d = int(random.choice([3, 20, 70]))
    values = decaying(30_000, d, seed, deviations=np.logspace(0, -random.uniform(0.3, 2.5), d))
    if seed % 3 == 0:  # two distinct values round with a bias
        values = np.where(values > 0, 0.1, 0.7)
    values = ((values + random.choice([0, 50])) * 10.0 ** random.choice([-25, -3, 0, 20])).astype(np.float32)
    standardize, k = bool(seed % 2), int(random.integers(1, min(d, 12) + 1))
    model = fit_pca(values, k, mode=mode, standardize=standardize)
    expected = svd(values, standardize=standardize)[0]
    np.testing.assert_allclose(model.explained_variance, expected[:k], rtol=1e-5)
    assert model.total_variance == pytest.approx(expected.sum(), rel=1e-5)


def test_a_shift_from_an_unlucky_sample_is_corrected():
    values = decaying(600_000, 4)
    values[:1100] += 100  # the one run of rows that is sampled
    write("sorted.h5", values, chunks=(60_000, 4))
    model = fit_pca("sorted.h5", 4, mode="regular")
    assert model.record["passes"] == 2
    assert_exact(model.explained_variance, values)


@pytest.mark.parametrize("mode", ["auto", "regular", "power", "krylov", "tsqr"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 30])
def test_a_dependent_column_whitens_to_zero(mode, dtype, offset):
    values = (np.random.default_rng(0).standard_normal((20, 3)) + offset).astype(dtype)
    values[:, 2] = values[:, 0] + values[:, 1]
    with pytest.warns(MpipcaWarning, match="numerical rank is 2"):
        model = fit_pca(values, 3, whiten=True, mode=mode)
    scores = model.transform(values)
    assert (
        model.converged and (model.explained_variance >= 0).all() and np.isfinite(model.eigen_residuals).all()
    )
    assert not scores[:, 2].any()
    np.testing.assert_allclose(scores[:, :2].var(axis=0, ddof=1), 1, rtol=1e-6)


@pytest.mark.parametrize("mode", ["regular", "power", "krylov", "tsqr"])
@pytest.mark.parametrize("seed", range(3))
def test_tied_loadings_get_the_same_signs(mode, seed):
    values = np.random.default_rng(seed).standard_normal((50, 2)) @ [[1, -0.8], [0, 1]]
    model = fit_pca(values, 2, standardize=True, mode=mode, seed=seed)
    np.testing.assert_allclose(model.components, np.array([[1, -1], [1, 1]]) / 2**0.5, atol=1e-9)


@pytest.mark.parametrize("mode", ["regular", "power", "krylov", "tsqr"])
def test_variance_keeps_the_fewest_components_that_reach_it(mode):
    values = decaying(200, 10, deviations=[5, 3, 2, 1])
    reached = fit_pca(values, 3, mode="regular").explained_variance_ratio.cumsum()
    counts = [
        len(fit_pca(values, variance=v, mode=mode).components) for v in (reached[1], reached[1] + 1e-9, 1)
    ]
    assert counts == [2, 3, 4]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.full((9, 3), 14.62), {"variance": 0.5}, "constant"),
        (np.ones((1, 3)), {"n_components": 1}, "only one row"),
        (np.eye(3), {"n_components": 4}, "at most 3 components"),
        (np.eye(3) * 1e200, {"n_components": 1}, "overflow"),
        (np.eye(3) * 1e-160, {"n_components": 1}, "underflow"),
        (np.eye(3) * 1e-200, {"n_components": 1}, "underflow"),
        (np.eye(3) * [1, 1, 1e-200], {"n_components": 1, "standardize": True}, "underflow"),
        (np.eye(3), {}, "not neither"),
        (np.eye(3), {"variance": 90}, "at most 1"),
        (np.eye(3), {"variance": np.nan}, "above 0"),
        (np.eye(3), {"n_components": 1, "whitten": True}, "Did you mean 'whiten'"),
        (np.eye(3), {"n_components": 1, "memory": "lots"}, "not a size"),
        (np.eye(3) * 1j, {"n_components": 1}, "complex"),
        ([[1, 2], [3]], {"n_components": 1}, "do not form an array"),
        (np.empty((0, 3)), {"n_components": 1}, "no rows"),
    ],
)
def test_refusals(values, options, message):
    with pytest.raises(InputError, match=message):
        fit_pca(values, **options)


def test_a_constant_column_is_told_from_a_tiny_one(caplog):
    random = np.random.default_rng(0)
    values = np.column_stack(
        [np.full(1000, 14.62), 1e-12 * random.standard_normal(1000), random.random(1000)]
    )
    with caplog.at_level(logging.INFO, "mpipca"):
        model = fit_pca(values, 2, standardize=True)
    np.testing.assert_allclose(model.scale, [1, *values[:, 1:].std(axis=0, ddof=1)], rtol=1e-12)
    assert "Constant columns are left unscaled (scale 1): 0." in caplog.text
    assert_exact(model.explained_variance, values[:, 1:], standardize=True)


def test_large_integers_are_not_narrowed():
    write("dates.h5", np.array([20200101, 20200102, 20200103], np.int32))
    assert fit_pca("dates.h5", 1).explained_variance[0] == 1


def test_many_columns_use_tiles_and_a_partial_eigensolver():
    values = decaying(300, 2100)
    model = fit_pca(values, 5, mode="regular", threads=2)
    assert_exact(model.explained_variance, values)
    assert model.eigen_residuals.max() < 1e-12


@pytest.mark.mpi
@pytest.mark.parametrize("mode", ["regular", "tsqr", "krylov", "power"])
@pytest.mark.quick_cases(2)
def test_fewer_rows_than_ranks(mode):
    values = decaying(3, 2)
    cli("pca", write("x.h5", values), "-k 2 -o m.h5 --mini-batch-size 2 --mode", mode, ranks=4)
    assert_exact(read("m.h5", "explained_variance"), values)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("ranks", "flags"), [(1, "--threads 3"), (2, "--mini-batch-size 250"), (3, ""), (4, "--threads 2")]
)
@pytest.mark.quick_cases(2)
def test_ranks_threads_and_blocks_change_nothing(ranks, flags):
    values = decaying(100_001, 33, offset=1e5)
    alone = fit_pca(write("x.h5", values), 8, threads=1)
    assert record("pca x.h5 -k 8 -o m.h5", flags, ranks=ranks)["ranks"] == ranks
    assert_exact(read("m.h5", "explained_variance"), values)
    np.testing.assert_allclose(load_model("m.h5").components, alone.components, atol=1e-10)


@pytest.mark.mpi
@pytest.mark.campaign
def test_fashion_mnist_there_and_back(fashion):
    cli("pca", fashion, "--variance 0.9 -o model.h5", ranks=2)
    cli("transform model.h5", fashion, "-o scores.h5", ranks=2)
    cli("inverse model.h5 scores.h5 -o back.h5", ranks=2)
    model, back = load_model("model.h5"), read("back.h5", "X")
    np.testing.assert_allclose(
        model.explained_variance[:3], [1288132.61388967, 787596.48550310, 267002.83381353], rtol=1e-6
    )
    assert model.total_variance == pytest.approx(4435836.30177, rel=1e-6)
    assert (len(model.components), back.shape) == (84, (60_000, 28, 28))
    lost = np.square(back - read(fashion, "X")).sum(dtype=np.float64) / 59_999
    assert lost == pytest.approx(model.total_variance - model.explained_variance.sum(), rel=1e-5)
    assert len(fit_pca(fashion, variance=0.95).components) == 187
