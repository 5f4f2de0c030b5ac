"""Filters of quality, the median total, and variable genes of either flavour and by batch, as in scanpy."""

import anndata
import numpy as np
import pytest
from fields import cells
from jobs import STOP_AFTER, cli, record, refusal
from matrices import variances_of

import mpipca
from mpipca import InputError, fit_pca

FLAVOURS = {"dispersion": "seurat", "variance": "seurat_v3"}


@pytest.fixture
def sc():
    import scanpy

    return scanpy


def with_mitochondria():
    data = cells(d=300)
    data.var_names = [f"MT-{name}" if place % 20 == 3 else name for place, name in enumerate(data.var_names)]
    return data


def as_scanpy_does(sc, data, limits, pattern, method, wanted, batch):
    """The recipe's rows that pass, and its prepared counts of the chosen genes."""
    data = data.copy()
    data.X = data.X.astype(float)
    data.var["matched"] = data.var_names.str.startswith(pattern)
    sc.pp.calculate_qc_metrics(data, qc_vars=["matched"], percent_top=None, inplace=True)
    passes = data.obs.n_genes_by_counts.between(*limits[:2]) & (
        data.obs.pct_counts_matched <= 100 * limits[2]
    )
    data = data[passes].copy()
    sc.pp.filter_genes(data, min_cells=3)
    data.layers["counts"] = data.X.copy()
    sc.pp.normalize_total(data)
    sc.pp.log1p(data)
    layer = "counts" if method == "variance" else None
    sc.pp.highly_variable_genes(
        data, n_top_genes=wanted, flavor=FLAVOURS[method], batch_key=batch, layer=layer
    )
    return passes.values, data[:, data.var.highly_variable]


def recipe(limits, pattern, method, wanted, batch):
    filters = {
        "min_genes": limits[0],
        "max_genes": limits[1],
        "max_share": {f"{pattern}*": limits[2]},
        "min_cells": 3,
    }
    genes = {"variable_genes": wanted, "variable_genes_method": method, "variable_genes_by": batch}
    return filters | genes | {"normalize_total": "median", "log1p": True}


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch", [None, "batch"])
@pytest.mark.parametrize("method", FLAVOURS)
@pytest.mark.parametrize("origin", ["10x", "made up", "dense"])
def test_the_recipe_is_scanpys(sc, shared, origin, method, batch):
    if origin == "10x":
        data = sc.read_10x_h5(shared / "singlecell/10x_v3_filtered_feature_bc_matrix.h5")
        data.obs["batch"] = np.where(np.arange(len(data)) % 3, "a", "b")
        settings = (12, 40, 0.2505), "ATP", method, 60, batch
    else:
        data, settings = with_mitochondria(), ((60, 170, 0.0705), "MT-", method, 40, batch)
    passes, wanted = as_scanpy_does(sc, data, *settings)
    assert 0.3 < passes.mean() < 0.95
    data.X = data.X.toarray() if origin == "dense" else data.X
    model = fit_pca(data, 3, **recipe(*settings), output="model.h5")
    assert model.feature_names == wanted.var_names.tolist()
    np.testing.assert_allclose(model.explained_variance, variances_of(wanted.X.toarray())[:3], 1e-6)
    scores = mpipca.transform("model.h5", data[:, ::-1]).obsm["X_pca"]
    np.testing.assert_array_equal(np.isfinite(scores[:, 0]), passes)
    np.testing.assert_allclose(
        scores[passes], (wanted.X.toarray() - model.mean) @ model.components.T, atol=1e-4
    )


@pytest.mark.mpi
@pytest.mark.parametrize("method", FLAVOURS)
def test_ranks_files_and_checkpoints_change_nothing(method):
    data = with_mitochondria()
    for name in "ab":
        data[data.obs.batch == name].copy().write_h5ad(f"{name}.h5ad")
    wanted = fit_pca(data, 3, **recipe((60, 170, 0.07), "MT-", method, 40, "batch"))
    command = (
        "pca a.h5ad b.h5ad --min-genes 60 --max-genes 170 --max-share MT-*=0.07 --min-cells 3 --log1p -k 3 "
        f"--normalize-total median --variable-genes 40 --variable-genes-method {method} "
        "--variable-genes-by file -o model.h5 --checkpoint saved.h5 --checkpoint-every 0"
    )
    cli(command, patch=STOP_AFTER.format(4), status=75, ranks=2)
    np.testing.assert_allclose(record(command, ranks=3)["explained_variance"], wanted.explained_variance)


def test_weights_count_as_copies():
    data = with_mitochondria()
    copies = anndata.AnnData(data.X[np.arange(240).repeat(data.obs.weight)], var=data.var)
    options = recipe((60, 170, 0.07), "MT-", "variance", 40, None)
    weighted, repeated = fit_pca(data, 2, row_weights="weight", **options), fit_pca(copies, 2, **options)
    np.testing.assert_allclose(weighted.explained_variance, repeated.explained_variance)


def test_summaries_take_the_filters_and_not_the_median():
    with_mitochondria().write_h5ad("cells.h5ad")
    filters = "--max-genes 150 --max-share MT-*=0.07 --max-share gene1?=0.05"
    for name, rows in ("a", ":99"), ("b", "99:"):
        cli(f"summarize cells.h5ad {filters} --row-range {rows} -o {name}.h5")
    counts = with_mitochondria().to_df().astype(float)
    shares = [
        counts.filter(regex=pattern).sum(axis=1) / counts.sum(axis=1) for pattern in ("^MT-", "^gene1.$")
    ]
    kept = counts[((counts > 0).sum(axis=1) <= 150) & (shares[0] <= 0.07) & (shares[1] <= 0.05)]
    np.testing.assert_allclose(fit_pca(["a.h5", "b.h5"], 2).explained_variance, variances_of(kept.values)[:2])
    assert "median" in refusal("summarize cells.h5ad --normalize-total median -o c.h5")


def test_patterns_of_columns():
    data = cells(d=6)
    data.var_names = ["RPL3", "RPS2", "RP*", "MRPL1", "rpl4", "X[1]"]
    assert fit_pca(data, 1, drop_columns="RP[LS]*").feature_names == ["RP*", "MRPL1", "rpl4", "X[1]"]
    assert fit_pca(data, 1, columns="RP*,X[1],*L?").feature_names == ["RP*", "X[1]", "RPL3", "MRPL1"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_share": "mt-*=0.2"}, "no column 'mt-"),
        ({"max_share": "MT-*=20"}, "share X from 0 to 1"),
        ({"max_genes": 0}, "No row passes"),
        ({"normalize_total": "mean"}, "or median"),
        ({"variable_genes_by": "batch"}, "Give `variable_genes`"),
        ({"variable_genes": 5, "variable_genes_by": "obs_names"}, "needs two rows"),
        ({"variable_genes": 2, "variable_genes_method": "variance", "columns": ":9"}, "finds no curve"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(InputError, match=cause):
        fit_pca(with_mitochondria(), 1, **options)


@pytest.mark.parametrize(
    ("options", "is_marked"), [({"min_cells": 30}, False), ({"variable_genes": 9}, True)]
)
def test_scores_claim_variable_genes_only_if_they_mark_them(options, is_marked):
    scores = mpipca.transform(fit_pca(cells(), 2, log1p=True, **options), cells())
    assert (
        scores.uns["pca"]["params"]["use_highly_variable"] == ("highly_variable" in scores.var) == is_marked
    )
