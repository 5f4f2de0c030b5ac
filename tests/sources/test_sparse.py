"""Sparse counts: AnnData and 10x."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from jobs import cli, refusal
from matrices import assert_exact, assign, read, svd
from scipy import sparse

from mpipca import InputError, fit_kmeans, fit_pca

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(RANDOM.gamma(0.1, 2, (6, 150))[RANDOM.integers(6, size=1200)]).astype(np.float32)
COUNTS[:, 9] = 1e4 + RANDOM.integers(2, size=1200)
LAYOUTS = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix, "dense": np.asarray}


def h5ad(values, path="x.h5ad", **options):
    genes = pd.DataFrame({"wanted": np.arange(150) % 3 == 0}, index=[f"g{i}" for i in range(150)])
    cells = pd.DataFrame(index=[f"cell{i}" for i in range(values.shape[0])])
    anndata.AnnData(values, obs=cells, var=genes, layers={"twice": values * 2}).write_h5ad(path, **options)
    return path


@pytest.mark.filterwarnings("ignore:Mode randomized")
@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("mode", ["regular", "krylov", "power", "tsqr", "randomized"])
@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_equals_dense(layout, mode, standardize):
    columns = np.flatnonzero(COUNTS.std(axis=0)) if standardize else None
    options = {"mode": mode, "standardize": standardize, "columns": columns, "sketch": "fjlt"}
    model = fit_pca(h5ad(LAYOUTS[layout](COUNTS)), 5, **options)
    dense = fit_pca(COUNTS, 5, precision="double", **options)
    np.testing.assert_allclose(model.explained_variance, dense.explained_variance, rtol=2e-6)
    assert model.total_variance == pytest.approx(dense.total_variance, rel=1e-6)
    np.testing.assert_allclose(model.transform(sparse.csc_array(COUNTS)), model.transform(COUNTS), atol=1e-9)


def test_a_very_sparse_matrix_with_unsorted_and_repeated_indices():
    rows = sparse.random_array((3000, 400), density=0.004, format="csr", rng=0)
    messy = sparse.csr_array(
        (np.repeat(rows.data / 2, 2), np.repeat(399 - rows.indices, 2), 2 * rows.indptr), rows.shape
    )
    before = messy.indices.copy()
    assert_exact(fit_pca(messy, 4, log1p=True, mode="regular").explained_variance, np.log1p(rows.toarray()))
    np.testing.assert_array_equal(messy.indices, before)


def test_columns_become_rows_in_several_bands():
    values = sparse.random_array((2000, 150), density=0.6, format="csc", rng=0)
    assert_exact(
        fit_pca(h5ad(sparse.csc_matrix(values)), 3, memory="4M").explained_variance, values.toarray()
    )
    assert_exact(fit_pca("x.h5ad", 3, sample_axis=1, mode="tsqr").explained_variance, values.toarray().T)


@pytest.mark.mpi
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.quick_cases(1)
def test_normalize_log_and_select_in_that_order(layout):
    h5ad(LAYOUTS[layout](COUNTS), compression="gzip")
    expected = np.log1p(COUNTS.astype(float) / COUNTS.sum(axis=1, keepdims=True) * 5e3)[:, ::3]
    cli("pca x.h5ad --dataset twice --normalize-total 5e3 --log1p --columns var/wanted -k 4 -o m.h5", ranks=3)
    cli("transform m.h5 x.h5ad -o s.h5", ranks=2)
    assert_exact(read("m.h5", "explained_variance"), expected)
    np.testing.assert_allclose(
        read("s.h5", "scores"), (expected - expected.mean(axis=0)) @ read("m.h5", "components").T, atol=1e-10
    )
    assert (read("m.h5", "feature_names")[1], read("s.h5", "row_names")[-1]) == (b"g3", b"cell1199")


@pytest.mark.parametrize("mode", ["auto", "lloyd", "minibatch"])
def test_kmeans_of_sparse_rows(mode):
    model = fit_kmeans(h5ad(sparse.csr_matrix(COUNTS)), 6, mode=mode)
    labels, squares = assign(COUNTS, model.cluster_centers)
    assert model.inertia == pytest.approx(squares.sum(), rel=1e-10)
    np.testing.assert_array_equal(model.cluster_sizes, np.bincount(labels))
    np.testing.assert_allclose(
        model.cluster_centers, fit_kmeans(COUNTS, 6, mode=mode).cluster_centers, atol=1e-8
    )


def test_gaps_in_sparse_rows():
    values = COUNTS.copy()
    values[700, 3] = np.nan
    with pytest.raises(InputError, match=r"row 700, column 3 \('g3'\)"):
        fit_pca(h5ad(sparse.csr_matrix(values)), 2)
    assert_exact(fit_pca("x.h5ad", 2, missing="drop-rows").explained_variance, np.delete(values, 700, axis=0))
    values[700, 3] = np.nanmean(values[:, 3], dtype=float)
    np.testing.assert_allclose(fit_pca("x.h5ad", 2, missing="mean").explained_variance, svd(values)[0][:2])


def test_a_damaged_index_and_counts_that_are_not():
    with h5py.File(h5ad(sparse.csr_matrix(COUNTS)), "a") as file:
        file["X/indices"][5000] = 10**8
    assert "damaged" in refusal("pca x.h5ad -k 1 -o m.h5")
    for option in ({"log1p": True}, {"normalize_total": 1}):
        with pytest.raises(InputError, match="row 1, column 0"):
            fit_pca([[1, 2], [-3, 4]], 1, **option)


def test_the_scanpy_result_in_the_sample(shared):
    path = shared / "singlecell/anndataR_example_csr.h5ad"
    stored = read(path, "uns/pca/variance")
    np.testing.assert_allclose(
        fit_pca(path, 38, columns="var/highly_variable").explained_variance, stored, rtol=2e-6
    )
    for layer in ("counts", "layers/csc_counts"):
        assert_exact(fit_pca(path, 5, dataset=layer).explained_variance, read(path, "layers/dense_counts"))


def test_10x(shared):
    model = fit_pca(shared / "singlecell/10x_v3_filtered_feature_bc_matrix.h5", 2)
    assert (model.n_samples, len(model.feature_names)) == (1107, 507)
    np.testing.assert_allclose(model.explained_variance, [38.584031, 8.327351], rtol=1e-7)


@pytest.mark.parametrize("mode", ["regular", "krylov"])
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.quick_cases(2)
def test_mostly_stored_and_reordered_columns_among_very_sparse_ones(mode, is_shuffled):
    random = np.random.default_rng(0)
    width = 600 if mode == "regular" else 9000  # several panels
    values = random.poisson(0.012, (700, width)).astype(float)
    values[:, [3, 300, 500]] = random.poisson(4, (700, 1)) * [3, 2, 1] + random.poisson(3, (700, 3))
    columns = random.permutation(width).tolist() if is_shuffled else None
    model = fit_pca(sparse.csr_array(values), 2, mode=mode, columns=columns, split="rows")
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:2], rtol=1e-7)
