"""`converged` means right: no component is missing, ties lose none, and float32 keeps its bound."""

import warnings

import numpy as np
import pytest
from matrices import decaying, svd
from scipy import sparse

from mpipca import MpipcaWarning, fit_pca
from mpipca.kernels.eigen import largest_pairs
from mpipca.pca.iterative import probes
from mpipca.pca.iterative.probes import Probes
from mpipca.pca.iterative.subspace import Subspace


def with_hidden_components(n, d, variances, seed):
    """Two rows hold each hidden component, which is spread over 40 columns that no other row uses."""
    random = np.random.default_rng(seed)
    values = np.pad(decaying(n, d - 40, seed), [(0, 0), (0, 40)])
    rows = 1 + random.choice(n - 1, (len(variances), 2), replace=False)
    values[rows] = 0
    values -= values.sum(axis=0) / (n - rows.size)
    values[rows] = 0
    directions = np.linalg.qr(random.standard_normal((40, len(variances)))).Q.T
    for pair, variance, direction in zip(rows, variances, directions, strict=True):
        values[pair, -40:] = np.outer([1, -1], direction) * np.sqrt(variance * (n - 1) / 2)
    return values


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("extra", [-1, 0])
@pytest.mark.parametrize("shape", [(4000, 1100), (20_000, 140)], ids=["plain", "guided"])
@pytest.mark.parametrize("hidden", [[0.06], [3], [0.3] * 7], ids=["last wanted", "first", "seven that tie"])
@pytest.mark.quick_cases(10)
def test_krylov_finds_components_that_its_sample_lacks(hidden, shape, extra, seed):
    values = with_hidden_components(*shape, hidden, seed)
    model = fit_pca(values, 8, mode="krylov", extra_components=extra, seed=seed)
    assert model.converged
    np.testing.assert_allclose(model.explained_variance, np.linalg.eigvalsh(np.cov(values.T))[::-1][:8], 1e-6)


def test_small_residuals_alone_do_not_count_as_converged():
    values = with_hidden_components(4000, 1100, [0.055], 1)
    expected = np.linalg.eigvalsh(np.cov(values.T))[::-1][:8]
    verdicts = []
    for passes in range(1, 9):
        with warnings.catch_warnings(action="ignore"):
            model = fit_pca(values, 8, mode="krylov", max_passes=passes, tol=1e-2)
        is_right = np.allclose(model.explained_variance, expected, 2e-2)
        assert is_right or not model.converged
        verdicts.append((model.eigen_residuals.max() < 1e-2, is_right))
    assert (True, False) in verdicts and model.converged


@pytest.mark.filterwarnings("ignore::mpipca.MpipcaWarning")
def test_power_notices_a_component_that_its_start_passed_over():
    values = np.linalg.qr(decaying(200, 30) - decaying(200, 30).mean(axis=0)).Q * np.r_[1, 0.9, [0.1] * 28]
    models = [fit_pca(values, 1, mode="power", tol=0.03, seed=seed) for seed in range(60)]
    shortfalls = [(1 - model.explained_variance[0] * 199, model.converged) for model in models]
    assert any(shortfall > 0.15 for shortfall, _ in shortfalls)
    assert all(shortfall < 0.04 for shortfall, converged in shortfalls if converged)


def test_a_ceiling_is_too_low_no_more_often_than_its_risk(monkeypatch):
    monkeypatch.setattr(probes, "RISK", 0.2)  # of which the first draw has half
    variances, nothing, too_low = np.r_[1, np.linspace(0.3, 0, 40)], np.empty((0, 41)), 0
    for seed in range(400):
        running, ceilings = Probes.drawn(seed, 1, [nothing]), []
        for _ in range(5):
            running = running.advanced(running.current * variances, nothing, nothing)
            ceilings.append(running.bounds()[1])
        too_low += min(ceilings) < 1 - 1e-12
        assert running.bounds()[0] <= 1 + 1e-12 and ceilings[-1] < 1.2
    assert too_low <= 0.1 * 400


@pytest.mark.parametrize("seed", range(10))
def test_upper_bounds_hold_for_any_subspace(seed):
    random = np.random.default_rng(seed)
    matrix = np.cov(decaying(200, 30, seed).T)
    axes, size = np.linalg.qr(matrix @ random.standard_normal((30, 30))).Q.T, int(random.integers(4, 25))
    excluded, subspace = int(random.integers(1, size + 1)), Subspace(axes[:size], axes[:size] @ matrix)
    ceiling = np.linalg.eigvalsh(axes[excluded:] @ matrix @ axes[excluded:].T)[-1]
    bounds = subspace.upper_bounds(excluded, 1)(ceiling)
    assert (bounds[:size] >= np.linalg.eigvalsh(matrix)[::-1][:size] - 1e-9).all() and bounds[0] < 2


@pytest.mark.parametrize(("mode", "k"), [("regular", 5), ("regular", 200), ("krylov", 5)])
def test_tied_variances_give_every_component(mode, k):
    values = np.tile(np.eye(1410, dtype=np.uint8), (2, 1))
    model = fit_pca(values, k, mode=mode, threads=1)
    assert model.converged
    np.testing.assert_allclose(model.explained_variance, np.full(k, 2 / 2819), rtol=1e-10)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(k), atol=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_the_largest_pairs_of_clustered_spectra(monkeypatch, seed):
    monkeypatch.setattr("mpipca.kernels.eigen._NUMPY_SIZE", 0)
    random = np.random.default_rng(seed)
    d, scale = int(random.integers(2, 200)), 10.0 ** random.choice([-200, 0, 200])
    k = int(random.integers(1, d + 1))
    spectrum = np.sort(random.choice([0, 1e-9, 1, 1 + 1e-14, 2], d))[::-1] + 1e-12
    axes = np.linalg.qr(random.standard_normal((d, d))).Q if seed % 3 else np.eye(d)
    matrix = axes * spectrum @ axes.T
    given = scale * (matrix + matrix.T) / 2
    values, vectors = largest_pairs(given, k)
    np.testing.assert_allclose(values / scale, spectrum[:k], atol=1e-13)
    np.testing.assert_allclose(vectors @ matrix, spectrum[:k, None] * vectors, atol=1e-12)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(k), atol=1e-11)
    np.testing.assert_allclose(given / scale, matrix, atol=1e-15)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("mode", ["krylov", "regular"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("d", [1, 2, 10, 70])
def test_float32_keeps_its_bound_on_few_distinct_values(mode, form, d):
    stored = np.random.default_rng(d).random((2**21 // d, d)) < 0.41
    values = stored * (0.3 * 1.3 ** np.minimum(np.arange(d), 9 - np.arange(d) / 10)).astype(np.float32)
    model = fit_pca(form(values), 1, mode=mode, threads=1)
    assert model.converged
    assert model.explained_variance[0] == pytest.approx(svd(values)[0][0], rel=1e-5)


@pytest.mark.usefixtures("_small_jobs_in_single")
def test_an_iteration_that_rounding_stalls_moves_to_float64(monkeypatch):
    from mpipca.pca.iterative.operator import CovarianceOperator

    times, random = CovarianceOperator.times, np.random.default_rng(0)

    def noisy(self, vectors):
        images = times(self, vectors)
        is_single = self._data.centering.dtype == np.float32
        return images - images.with_local(1e-4 * is_single * random.standard_normal(images.local.shape))

    monkeypatch.setattr(CovarianceOperator, "times", noisy)
    values = decaying(600, 300, dtype=np.float32)
    model = fit_pca(values, 4, mode="krylov")
    assert model.converged and model.record["precision"] == "float64" and model.record["passes"] < 15


def test_auto_gives_the_verdict_of_the_mode_that_it_picks():
    values = decaying(60, 70_000, deviations=np.logspace(0, -9, 11))
    with warnings.catch_warnings(action="error", category=MpipcaWarning):
        model = fit_pca(values, 8)
    assert model.converged
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:8], rtol=1e-6)
