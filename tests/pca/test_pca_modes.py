"""The other solvers against an SVD, and their residuals against an independent computation."""

import netCDF4
import numpy as np
import pytest
from jobs import cli, record, refusal
from matrices import assert_exact, decaying, prepared, read, residuals, svd, write
from scipy.linalg import hadamard

from mpipca import InputError, MpipcaWarning, fit_pca, rng

pytestmark = pytest.mark.filterwarnings("ignore:Mode randomized gives an estimate")


@pytest.mark.parametrize("mode", ["auto", "regular", "power", "krylov", "tsqr"])
@pytest.mark.parametrize("shape", [(6000, 80), (90, 700)], ids=["tall", "wide"])
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.quick_cases(20)
def test_every_mode_meets_its_tolerance(mode, shape, centre, standardize):
    values = decaying(*shape, offset=0.2) * np.linspace(1, 3, shape[1])
    how = {"centre": centre, "standardize": standardize}
    model = fit_pca(values, 6, mode=mode, subtract_mean=centre, standardize=standardize, whiten=True)
    expected = svd(values, **how)[0]
    assert model.converged and model.eigen_residuals.max() <= 1e-4
    np.testing.assert_allclose(model.eigen_residuals, residuals(model, values, **how), rtol=1e-3, atol=1e-11)
    np.testing.assert_allclose(model.explained_variance_ratio, expected[:6] / expected.sum(), rtol=1e-6)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(np.square(model.transform(values)).sum(axis=0), shape[0] - 1, rtol=1e-9)


@pytest.mark.mpi
@pytest.mark.parametrize("mode", ["power", "krylov", "tsqr", "randomized", "randomized --sketch fjlt"])
@pytest.mark.quick_cases(2)
def test_ranks_do_not_change_a_mode(mode):
    write("x.h5", decaying(5003, 60, offset=100))
    cli("pca x.h5 -k 5 -o one.h5 --mode", mode)
    cli("pca x.h5 -k 5 -o three.h5 --mini-batch-size 700 --mode", mode, ranks=3)
    for name in ("explained_variance", "components"):
        np.testing.assert_allclose(read("three.h5", name), read("one.h5", name), atol=1e-8)


@pytest.mark.parametrize("sketch", ["sign", "fjlt"])
@pytest.mark.parametrize("standardize", [True, False])
def test_randomized_is_the_svd_of_its_sketch(sketch, standardize):
    values, height, pieces = decaying(2500, 30, offset=1e4), 14, []
    for tile in range(3):
        random = rng.stream(7, sketch, tile)
        if sketch == "sign":
            bits = np.unpackbits(np.frombuffer(random.bytes(1024 * height // 8), np.uint8))
            pieces.append(1 - 2.0 * bits.reshape(1024, height).T)
        else:
            signs = 1 - 2 * random.integers(2, size=1024)
            pieces.append(hadamard(1024)[random.choice(1024, height, False)] * signs)
    singular = np.linalg.svd(np.hstack(pieces)[:, :2500] @ prepared(values, standardize=standardize)).S
    with pytest.warns(MpipcaWarning, match="estimate.*krylov"):
        model = fit_pca(values, 4, mode="randomized", sketch=sketch, seed=7, standardize=standardize)
    np.testing.assert_allclose(model.explained_variance, singular[:4] ** 2 / (height * 2499), rtol=1e-9)
    assert np.isnan(model.eigen_residuals).all() and model.record["passes"] == 1


@pytest.mark.parametrize("sketch", ["sign", "fjlt"])
@pytest.mark.quick_cases(1)
def test_randomized_captures_the_known_share_of_fashion_mnist(fashion, sketch):
    rows, best = read(fashion, "X"), fit_pca(fashion, 10).explained_variance.sum()
    for height, share in ((20, 0.81), (100, 0.95), (500, 0.99)):
        model = fit_pca(fashion, 10, mode="randomized", sketch=sketch, extra_components=height - 10)
        assert model.transform(rows).var(axis=0).sum() / best == pytest.approx(share, abs=(1 - share) / 2)


def test_randomized_refuses_variance():
    with pytest.raises(InputError, match="krylov"):
        fit_pca(np.eye(4), variance=0.9, mode="randomized")


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.quick_cases(2)
def test_tsqr_resolves_singular_values_down_to_1e_10(ranks, is_wide):
    values = decaying(4000, 11, offset=1e4, deviations=np.logspace(0, -10, 11))
    if is_wide:
        values = (values[:40] - 1e4) @ np.random.default_rng(0).standard_normal((11, 900))
    cli("pca", write("x.h5", values), "-k 11 --mode tsqr --mini-batch-size 300 -o m.h5", ranks=ranks)
    found, expected = read("m.h5", "explained_variance"), svd(values)[0][:11]
    np.testing.assert_allclose(found**0.5, expected**0.5, rtol=1e-4)


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("least", [1e-1, 5e-3, 2e-3, 1e-5])
@pytest.mark.quick_cases(4)
def test_few_rows_keep_their_digits_on_both_sides_of_the_shortcut(ranks, least):
    random = np.random.default_rng(0)
    left = np.linalg.qr(prepared(random.standard_normal((60, 12)))).Q
    right = np.linalg.qr(random.standard_normal((4099, 12))).Q.T
    singular = np.geomspace(1, least, 12)
    cli("pca", write("x.h5", left * singular @ right), "-k 12 --mode tsqr -o m.h5", ranks=ranks)
    components = read("m.h5", "components")
    np.testing.assert_allclose(read("m.h5", "singular_values"), singular, rtol=1e-10)
    np.testing.assert_allclose(np.abs(components @ right.T), np.eye(12), atol=1e-9)
    np.testing.assert_allclose(components @ components.T, np.eye(12), atol=1e-14)


@pytest.mark.mpi
@pytest.mark.parametrize("shape", [(2, 3), (30, 101)])
def test_few_rows_reach_a_variance_on_more_ranks_than_they_need(shape):
    values = decaying(*shape, offset=1e4)
    cli("pca", write("x.h5", values), "--variance 0.9 --mode tsqr -o m.h5", ranks=4)
    shares = read("m.h5", "explained_variance_ratio")
    assert shares[:-1].sum() < 0.9 <= shares.sum() and read("m.h5", "eigen_residuals").max() < 1e-12
    assert_exact(read("m.h5", "explained_variance"), values)


def test_few_rows_of_very_many_columns_are_exact_in_little_memory():
    values = decaying(50, 70_000)
    model = fit_pca(write("x.h5", values), 10, memory="256M")
    assert model.mode == "tsqr"
    assert_exact(model.explained_variance, values)


@pytest.mark.parametrize("mode", ["auto", "krylov", "power"])
@pytest.mark.quick_cases(1)
def test_a_spectrum_without_gaps_converges_or_says_so(mode, recwarn):
    values = np.random.default_rng(0).random((1000, 1000))
    model = fit_pca(values, 5, mode=mode)
    assert model.converged or (mode != "auto" and "not converged" in str(recwarn[0].message))
    assert model.converged == (residuals(model, values).max() <= 1e-4)
    np.testing.assert_allclose(
        model.explained_variance, svd(values)[0][:5], rtol=1e-5 if model.converged else 1e-2
    )


@pytest.mark.parametrize("mode", ["krylov", "power"])
def test_equal_eigenvalues_give_their_subspace(mode):
    left = np.linalg.qr(prepared(decaying(400, 50))).Q
    model = fit_pca(left * np.r_[5, 5, 2, np.linspace(1, 0.1, 47)], 2, mode=mode)
    np.testing.assert_allclose(model.explained_variance, 25 / 399, rtol=1e-7)
    assert np.abs(model.components[:, 2:]).max() < 1e-3


@pytest.mark.parametrize("strength", [3, 0.055], ids=["first", "last wanted"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.quick_cases(2)
def test_krylov_finds_a_component_that_ten_rows_hold(strength, seed):
    values = np.pad(decaying(200_000, 100, seed), [(0, 0), (0, 1)])
    rows = np.random.default_rng(seed).choice(len(values), 10)
    values[rows] = 0  # so that no other component's residual betrays it
    values[rows, -1] = np.tile([1, -1], 5) * np.sqrt(strength * len(values) / 10)
    model = fit_pca(values, 8, mode="krylov", seed=seed)
    np.testing.assert_allclose(
        model.explained_variance, np.linalg.eigvalsh(np.cov(values.T))[::-1][:8], rtol=1e-6
    )


@pytest.mark.parametrize(("mode", "memory"), [("krylov", None), ("power", "6M")])
@pytest.mark.parametrize("passes", [1, 2, 3])
def test_out_of_passes_keeps_what_it_has(mode, memory, passes):
    values = np.random.default_rng(0).random((1500, 1100))
    with pytest.warns(MpipcaWarning, match="not converged"):
        model = fit_pca(values, 3, mode=mode, max_passes=passes, memory=memory)
    assert not model.converged and model.record["passes"] == passes and len(model.components) == 3
    np.testing.assert_allclose(model.eigen_residuals, residuals(model, values), rtol=1e-6)


def test_power_goes_by_passes_where_its_matrix_does_not_fit():
    values = decaying(300, 1500)
    model = fit_pca(values, 3, mode="power", split="rows", memory="8M")
    assert model.record["passes"] == model.record["n_iter"] > 20
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:3], rtol=1e-6)


def test_krylov_multiplies_fewer_columns_as_components_settle():
    values = decaying(1500, 1200, deviations=np.arange(1, 601) ** -0.5)
    model = fit_pca(values, 30, mode="krylov", extra_components=10)
    columns = model.record["flops"] / (4 * values.size)
    assert model.converged and 2 * 40 < columns < model.record["passes"] * 40
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:30], rtol=1e-6)


def test_krylov_restarts_within_its_memory():
    values = np.random.default_rng(0).random((700, 1500))
    model = fit_pca(values, 4, mode="krylov", memory="7M")
    assert model.converged and model.record["passes"] > 8
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:4], rtol=1e-5)


@pytest.mark.parametrize("shape", [(30_000, 400), (1500, 1200)])
@pytest.mark.quick_cases(1)
def test_krylov_grows_its_block_for_a_variance(shape):
    values = decaying(*shape, deviations=np.arange(1, 301) ** -0.6)
    expected = svd(values)[0]
    k = int(np.searchsorted(expected.cumsum(), 0.88 * expected.sum())) + 1
    assert k > 40
    np.testing.assert_allclose(
        fit_pca(values, variance=0.88, mode="krylov").explained_variance, expected[:k], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("deviations", "mode"), [(None, "krylov"), (np.ones(600), "regular")], ids=["gaps", "flat"]
)
def test_auto_leaves_a_slow_iteration_for_an_exact_mode(monkeypatch, deviations, mode):
    monkeypatch.setattr("mpipca.pca.planning.SMALL_SECONDS", 0)
    values = decaying(60_000, 600, deviations=deviations)
    model = fit_pca(values, 4, threads=1)
    assert model.mode == mode and model.converged and model.record["passes"] <= 4
    np.testing.assert_allclose(
        model.explained_variance, np.linalg.eigvalsh(np.cov(values.T))[::-1][:4], rtol=1e-6
    )


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "u1"])
def test_auto_iterates_for_a_few_components_of_tall_rows_of_any_type(dtype):
    np.lib.format.open_memmap("tall.npy", "w+", dtype, (400_000, 512))  # a file of holes
    assert record("pca tall.npy --dry-run -k 10 --threads 1 --ranks 2")["mode"] == "krylov"


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize("fall", [0.7, 4])
def test_a_guide_in_float32_costs_doubles_neither_digits_nor_passes(unit, fall):
    values = unit * decaying(40_000, 100, deviations=np.arange(1, 101.0) ** -fall, offset=1e6 * 10**-fall)
    model = fit_pca(values, 10, mode="krylov")
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:10], rtol=1e-6)
    assert model.record["passes"] <= 4 and model.record["precision"] == "float64"


def test_the_split_by_columns_must_promise_a_clear_gain():
    """On 28 ranks the cost model puts it a few percent ahead, which is less than the model can tell."""
    job = "pca --dry-run --shape 3000x100000 -k 20 --mode krylov --memory 7G --ranks"
    no_margin = "import mpipca.pca.planning as planning; planning._COLUMNS_MARGIN = 1"
    assert record(job, 28)["split"] == "rows"
    assert record(job, 28, patch=no_margin)["split"] == record(job, 64)["split"] == "columns"


@pytest.mark.parametrize("ranks", [2, 32, 64])
def test_a_packed_field_is_not_exchanged_for_a_small_promise(ranks):
    """By columns it takes over twice as long, on any of these."""
    with netCDF4.Dataset("field.nc", "w") as file:
        for name, length in ("time", 2920), ("lat", 181), ("lon", 360):
            file.createDimension(name, length)
        layout = {"compression": "zlib", "chunksizes": (1, 181, 360)}
        file.createVariable("sst", "i2", ("time", "lat", "lon"), **layout).scale_factor = np.float32(0.01)
    plan = record("pca field.nc --dry-run -k 20 --memory 2G --threads 1 --ranks", ranks)
    assert (plan["mode"], plan["split"]) == ("krylov", "rows")


def test_the_ocean_data_set_has_a_plan_that_fits():
    ocean = "pca --dry-run --shape 6349676x46715 --ranks 3200 -k 20 --memory 3G"
    plan = record(ocean)
    assert (
        plan["mode"] == "krylov"
        and plan["memory_per_rank_bytes"] <= 3 * 2**30
        and plan["message_bytes"] < 2e7
    )
    assert record(ocean, "--mode power")["memory_per_rank_bytes"] <= 3 * 2**30
    assert "needs 16." in refusal(ocean, "--mode regular")
