"""Steps, weights and splits that are each right alone are right together."""

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import cells, field
from jobs import cli, record, refusal
from matrices import SPLITS, assert_exact, assign, decaying, prepared, read, regression_residuals, svd, write
from scipy import sparse

from mpipca import InputError, MpipcaWarning, fit_kmeans, fit_pca, load_model


def grouped(values, groups, form=sparse.csr_matrix):
    return anndata.AnnData(form(values), pd.DataFrame({"group": groups}, np.arange(len(groups)).astype(str)))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("steps", ["--center-by time.month", "--detrend", "--no-subtract-mean"])
@pytest.mark.quick_cases(3)
def test_a_model_that_knows_no_column_means_fills_no_gaps(split, steps):
    whole = field()
    whole.to_netcdf("f.nc")
    whole.where(whole != whole[5, 2, 2]).to_netcdf("gap.nc")
    cli("pca f.nc -k 2 -o m.h5", steps)
    assert "holds no means" in refusal("transform m.h5 gap.nc --missing mean -o s.h5 --split", split)


@pytest.mark.parametrize("split", SPLITS)
def test_gaps_are_filled_before_the_anomalies_are_taken(split):
    whole = field()
    whole[5, 2, 2] = np.nan
    whole.to_netcdf("f.nc")
    cli("pca f.nc -k 2 --center-by time.month --missing mean -o m.h5")
    cli("transform m.h5 f.nc -o s.h5 --split", split)
    rows = regression_residuals(whole.fillna(whole.mean("time")), whole.time.dt.month)
    np.testing.assert_allclose(read("s.h5", "scores"), rows @ read("m.h5", "components").T, atol=1e-9)


@pytest.mark.parametrize("split", SPLITS)
def test_clipping_without_centring_counts_root_mean_squares_from_zero(split):
    values = decaying(80, 30, offset=0.3)
    model = fit_pca(values, 3, subtract_mean=False, standardize=True, clip=1.1, split=split)
    rows = prepared(values, centre=False, standardize=True).clip(-1.1, 1.1)
    assert_exact(model.explained_variance, rows, centre=False)


def test_a_trend_in_row_numbers_warns_on_other_rows():
    values = decaying(200, 4) + np.arange(200)[:, None]
    model = fit_pca(values[:100], 2, detrend=True, output="m.h5")
    for others in (values, values[100:], values[1:100]):
        with pytest.warns(MpipcaWarning, match="holds other rows"):
            model.transform(others)
    assert "warning" not in cli("transform m.h5", write("x.h5", values), "--row-range :100 -o s.h5").stderr
    assert "other rows" in cli("evaluate m.h5 x.h5 --row-range 100:").stderr
    assert "other rows" in cli("inverse m.h5 s.h5 --row-range 50: -o back.h5").stderr


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("how", ["--missing drop-rows", "--row-weights weights.npy", "--min-genes 3"])
@pytest.mark.quick_cases(2)
def test_a_group_without_rows_is_forgotten(split, how):
    values, groups = np.abs(decaying(90, 4)), np.arange(90) % 3
    grouped(values, groups).write_h5ad("new.h5ad")
    values[groups == 1] = {"--mis": np.nan, "--row": 100, "--min": 0}[how[:5]]
    grouped(values, groups).write_h5ad("fit.h5ad")
    np.save("weights.npy", groups != 1)
    cli("pca fit.h5ad -k 2 --center-by obs/group -o m.h5 --split", split, how)
    assert read("m.h5", "group_names").tolist() == [b"0", b"2"]
    assert "never saw obs/group = 1" in refusal("transform m.h5 new.h5ad -o s.h5 --split", split)
    if "weights" not in how:  # its rows are dropped again, and so need no means
        cli("transform m.h5 fit.h5ad -o s.h5 --split", split)
        cli("inverse m.h5 s.h5 -o back.h5 --split", split)
        assert np.isnan(read("back.h5", "X")).all(axis=1).tolist() == (groups == 1).tolist()
        rows = regression_residuals(values[groups != 1], groups[groups != 1])
        assert_exact(np.nanvar(read("s.h5", "scores"), axis=0, ddof=1), rows)


@pytest.mark.parametrize("mode", ["regular", "krylov", "tsqr", "kmeans"])
@pytest.mark.parametrize("steps", [{}, {"detrend": True}, {"standardize": True}], ids=str)
def test_sparse_rows_lose_no_digits_to_large_group_means(mode, steps):
    random, groups = np.random.default_rng(0), np.arange(600) % 5
    values = random.normal(size=(600, 12)) * (random.random((600, 12)) < 0.3)
    values[:, 0] += 1e7 * groups
    values[:, 1] += 1e8 * (groups == 2)  # sparse in all other groups
    values[:, 2] += 1e4 * np.arange(600) * ("detrend" in steps)
    rows = regression_residuals(values, groups, np.arange(600) if "detrend" in steps else None)
    rows = prepared(rows, standardize="standardize" in steps)
    options = {"center_by": "obs/group", "mini_batch_size": 250, **steps}
    if mode == "kmeans":
        model = fit_kmeans(grouped(values, groups), 3, tol=0, **options)
        labels = model.transform(grouped(values, groups))
        centres = [rows[labels == one].mean(axis=0) for one in range(3)]
        assert model.inertia == pytest.approx(assign(rows, centres)[1].sum(), rel=1e-7)
    else:
        model = fit_pca(grouped(values, groups), 8, mode=mode, tol=1e-7, **options)
        np.testing.assert_allclose(model.explained_variance, svd(rows)[0][:8], rtol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_row_alone_in_its_group_has_no_direction(form):
    whole = grouped(np.abs(decaying(61, 7, offset=0.1)), [*np.arange(60) % 3, 9], form)
    with pytest.warns(MpipcaWarning, match="Left out 1 row of length 0"):
        model = fit_kmeans(whole, 2, metric="cosine", center_by="obs/group")
    assert np.flatnonzero(model.transform(whole) < 0).tolist() == [60]


@pytest.mark.parametrize("steps", [{"min_cells": 30}, {"variable_genes": 18, "log1p": True}], ids=str)
@pytest.mark.parametrize("weight", [0.01, 1 / 7, 1e-9])
def test_equal_proportions_choose_the_columns_that_no_weights_do(steps, weight):
    plain, weighted = (
        fit_pca(cells(), 2, sample_weight=own, **steps) for own in (None, np.full(240, weight))
    )
    assert weighted.feature_index.tolist() == plain.feature_index.tolist()


@pytest.mark.parametrize("steps", ["", "--missing drop-rows"])
def test_losses_count_a_weight_as_so_many_copies(steps):
    values, weights = decaying(120, 9, offset=3), np.arange(120) % 4
    values[7, 2] = np.nan if steps else 0
    write("x.h5", values)
    np.save("w.npy", weights)
    rows = pd.DataFrame(values.repeat(weights, axis=0)).dropna().to_numpy()
    fitted = record("kmeans x.h5 -k 3 --row-weights w.npy -o k.h5", steps)
    squares = assign(rows, load_model("k.h5").cluster_centers)[1]
    for found in (fitted, record("evaluate k.h5 x.h5 --row-weights w.npy")):
        assert (found["ssd"], found["msd"]) == pytest.approx((squares.sum(), squares.mean()))
    assert f"msd {squares.mean():.10g}"[:-2] in cli("info k.h5").stdout
    cli("pca x.h5 -k 3 --row-weights w.npy -o m.h5", steps)
    for split in SPLITS:
        found = record("evaluate m.h5 x.h5 --row-weights w.npy --split", split)["reconstruction_error"]
        assert found == pytest.approx(svd(rows)[0][3:].sum() * (1 - 1 / len(rows)))


def test_summaries_take_no_row_weights():
    cli("summarize", write("x.h5", decaying(50, 4)), "-o part.h5")
    with pytest.raises(InputError, match="no rows to weigh"):
        fit_pca("part.h5", 1, sample_weight=np.ones(50))


@pytest.mark.parametrize("split", SPLITS)
def test_feature_weights_may_be_missing_only_where_the_values_are(split):
    whole = field()
    weights = xr.ones_like(whole[0].drop_vars("time")).cumsum("lon").rename("weight")
    whole[:, 0, :2] = weights[0, :2] = np.nan
    model = fit_pca(whole, 2, feature_weights=weights, split=split, output="m.h5")
    assert_exact(model.explained_variance, (whole * weights).values[:, np.isfinite(weights)])
    assert np.isnan(model.inverse(model.transform(whole))[0]).sum() == 2
    weights[3, 3] = np.nan
    with pytest.raises(InputError, match="`feature_weights` must be finite"):
        fit_pca(whole, 2, feature_weights=weights, split=split)
