"""Whole analyses of real samples, against eofs, xarray, xeofs and scanpy."""

import anndata
import numpy as np
import pytest
import xarray as xr
from jobs import cli

from mpipca import fit_pca

pytestmark = [
    pytest.mark.peers,
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning"),
]


def assert_same_but_for_sign(ours, theirs, **tolerance):
    ours, theirs = (np.reshape(np.asarray(one), (len(one), -1)) for one in (ours, theirs))
    np.testing.assert_allclose(ours * np.sign(np.nansum(ours * theirs, axis=1))[:, None], theirs, **tolerance)


@pytest.mark.mpi
def test_eofs_of_anomalies_in_a_region(shared):
    from eofs.standard import Eof

    path = shared / "netcdf4/ostia_monthly.nc"
    cli(
        "pca",
        path,
        "--select lat=-3:3 --select lon=120:280 --center-by time.month --feature-weights coslat -k 4 -o m.h5",
        ranks=2,
    )
    cli("export m.h5 -o eofs.nc")
    cli("transform m.h5", path, "-o pcs.nc", ranks=2)
    region = (
        xr.load_dataset(path)
        .surface_temperature.astype(float)
        .sel(latitude=slice(-3, 3), longitude=slice(120, 280))
    )
    anomalies = region.groupby("time.month") - region.groupby("time.month").mean()
    peer = Eof(anomalies.values, np.sqrt(np.cos(np.radians(region.latitude.values.astype(float))))[:, None])
    ours = xr.load_dataset("eofs.nc")
    np.testing.assert_allclose(ours.explained_variance, peer.eigenvalues(4), rtol=1e-9)
    np.testing.assert_allclose(ours.explained_variance_ratio, peer.varianceFraction(4), rtol=1e-9)
    np.testing.assert_allclose(ours.variance_errors, peer.northTest(4), rtol=1e-9)
    assert_same_but_for_sign(ours.components, peer.eofs(neofs=4), atol=1e-9)
    assert_same_but_for_sign(ours.patterns, peer.eofsAsCovariance(neofs=4), atol=1e-8)
    assert_same_but_for_sign(xr.load_dataset("pcs.nc").scores.T, peer.pcs(npcs=4).T, atol=1e-7)


def test_detrending_is_xarrays(shared):
    sst = xr.load_dataset(shared / "netcdf3/sst_ndjfm_anom.nc").sst.astype(float)
    line = xr.polyval(sst.time, sst.polyfit("time", 1).polyfit_coefficients)
    ours = fit_pca(shared / "netcdf3/sst_ndjfm_anom.nc", 3, detrend=True)
    np.testing.assert_allclose(
        ours.explained_variance, fit_pca((sst - line).values, 3).explained_variance, rtol=1e-8
    )


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_varimax_is_that_of_xeofs(shared, split):
    import xeofs

    sst = xr.load_dataset(shared / "netcdf3/sst_ndjfm_anom.nc").sst.astype(float)
    plain = xeofs.single.EOF(5, use_coslat=True, solver="full").fit(sst, "time")
    peer = xeofs.single.EOFRotator(5, rtol=1e-14).fit(plain)
    model = fit_pca(sst, 5, feature_weights="coslat", rotate="varimax", split=split)
    np.testing.assert_allclose(model.rotated_variance, peer.explained_variance(), rtol=1e-5)
    theirs = peer.components().transpose("mode", ...).reindex_like(sst[0])
    np.testing.assert_allclose(model.to_xarray().components, theirs, atol=1e-5)
    np.testing.assert_allclose(
        model.transform(sst), peer.scores(normalized=False).transpose("time", "mode"), atol=1e-4
    )


@pytest.mark.mpi
def test_the_standard_recipe_of_scanpy(shared):
    import scanpy as sc

    path = shared / "singlecell/10x_v3_filtered_feature_bc_matrix.h5"
    steps = (
        "--min-genes 12 --min-cells 3 --normalize-total 1e4 --log1p --variable-genes 80 --standardize "
        "--clip 6"
    )
    cli("pca", path, steps, "-k 10 -o m.h5", ranks=2)
    cli("transform m.h5", path, "-o cells.h5ad", ranks=2)
    peer = sc.read_10x_h5(path)
    peer.X = peer.X.astype(float)
    sc.pp.filter_cells(peer, min_genes=12)
    sc.pp.filter_genes(peer, min_cells=3)
    sc.pp.normalize_total(peer, target_sum=1e4)
    sc.pp.log1p(peer)
    assert fit_pca(peer, 1, variable_genes=80).feature_names == list(
        sc.pp.highly_variable_genes(peer, n_top_genes=80, subset=True, inplace=False).index
    )
    sc.pp.highly_variable_genes(peer, n_top_genes=80, subset=True)
    sc.pp.scale(peer, max_value=6)
    sc.pp.pca(peer, 10, svd_solver="full", dtype="float64")

    ours = anndata.read_h5ad("cells.h5ad")
    ours = ours[np.isfinite(ours.obsm["X_pca"][:, 0])].copy()
    assert list(ours.obs_names) == list(peer.obs_names)
    assert list(ours.var_names[ours.var.highly_variable]) == list(peer.var_names)
    np.testing.assert_allclose(ours.uns["pca"]["variance"], peer.uns["pca"]["variance"], rtol=1e-8)
    assert_same_but_for_sign(ours.obsm["X_pca"].T, peer.obsm["X_pca"].T, atol=1e-6)
    sc.pp.neighbors(ours, use_rep="X_pca", method="gauss", transformer="sklearn")
    assert ours.obsp["distances"].shape == (peer.n_obs, peer.n_obs)
