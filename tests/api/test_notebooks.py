"""mpipca.transform and mpipca.inverse, lazy inputs, and what Python's callers are told."""

import inspect
import pydoc
import sys
import tracemalloc

import anndata
import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from fields import cells, field
from jobs import ROOT, cli, finish, script, start
from matrices import decaying, read, variances_of
from scipy import sparse

import mpipca
from mpipca import InputError, fit_kmeans, fit_pca

ROWS = decaying(50, 4, offset=2)


def test_a_field_comes_back_as_a_data_array():
    sst = field()
    sst.to_netcdf("sst.nc")
    sst.to_dataset().to_zarr("sst.zarr", consolidated=False)
    model = fit_pca("sst.nc", 47, center_by="time.month", detrend=True, output="model.h5")
    cli("transform model.h5 sst.nc -o scores.h5")
    for door in sst, sst.to_dataset(), sst.chunk(time=5), "sst.nc", "sst.zarr":
        scores = mpipca.transform("model.h5", door)
        assert scores.dims == ("time", "component") and scores.indexes["time"].equals(sst.indexes["time"])
        np.testing.assert_allclose(scores, read("scores.h5", "scores"), atol=1e-9)
        back = mpipca.inverse(model, scores.T.isel(component=slice(None, None, -1)))
        xr.testing.assert_allclose(back, sst)
        assert (back.name, back.units) == ("sst", "K")
    winters = mpipca.transform(model, sst, select="time.season=DJF", n_components=2)
    xr.testing.assert_allclose(winters, scores.sel(time=scores.time.dt.season == "DJF")[:, :2])
    regimes = fit_kmeans(scores, 3)
    clusters = mpipca.transform(regimes, scores)
    np.testing.assert_array_equal(clusters, regimes.transform(scores))
    assert clusters.distance_to_cluster.dims == ("time",) and mpipca.inverse(model, regimes).shape == (
        3,
        7,
        8,
    )


def test_several_variables_come_back_as_a_dataset():
    wind = xr.merge([field("u"), field("v", seed=1)[:, :3].rename(lat="lat_v")])
    model = fit_pca(wind, 47)
    xr.testing.assert_allclose(mpipca.inverse(model, mpipca.transform(model, wind)), wind)


def test_a_table_comes_back_as_a_frame():
    index = pd.MultiIndex.from_product([list("ab"), range(25)], names=["site", "visit"])
    frame = pd.DataFrame(ROWS, index, list("wxyz")).assign(kind=pd.Categorical(list("pq") * 25))
    model = fit_pca(frame, 4, center_by="site")
    scores = mpipca.transform(model, frame, keep="kind", select="visit=3:")
    wanted = frame.query("visit >= 3")
    assert list(scores) == ["kind", "site", "PC1", "PC2", "PC3", "PC4"]
    pd.testing.assert_series_equal(scores.kind, wanted.kind)
    pd.testing.assert_frame_equal(mpipca.inverse(model, scores), wanted[list("wxyz")])
    named = frame.set_axis(pd.Index([f"n{row}" for row in range(50)], name="id"))
    named.to_csv("table.csv")
    clusters = mpipca.transform(fit_kmeans("table.csv", 2), "table.csv")
    assert list(clusters) == ["closest_cluster", "distance_to_cluster"]
    pd.testing.assert_index_equal(clusters.index, named.index)


def test_cells_come_back_as_an_anndata():
    data = cells()
    model = fit_pca(data, 60)
    scores = mpipca.transform(model, data)
    pd.testing.assert_frame_equal(scores.obs, data.obs)
    np.testing.assert_allclose(scores.obsm["X_pca"], model.transform(data), atol=1e-3)
    back = mpipca.inverse(model, scores)
    pd.testing.assert_frame_equal(back.to_df(), data.to_df(), check_dtype=False, atol=1e-2)
    assert mpipca.transform(fit_kmeans(scores, 3), scores).obs.kmeans.nunique() == 3


def test_an_array_comes_back_as_an_array_and_an_output_as_a_file():
    model = fit_pca(ROWS, 4)
    np.save("rows.npy", ROWS)
    for door in ROWS, "rows.npy", sparse.csr_array(ROWS), ROWS.tolist():
        np.testing.assert_allclose(mpipca.inverse(model, mpipca.transform(model, door)), ROWS)
    assert mpipca.transform(model, ROWS, "scores.h5", json="record.json") is None
    np.testing.assert_allclose(read("scores.h5", "scores"), model.transform(ROWS), atol=1e-12)


def lazy_doors(values):
    with h5py.File("rows.h5", "w") as file:
        file["X"] = values
    zarr.create_array("rows.zarr", data=values, chunks=(2000, 200))
    xr.DataArray(values, dims=("n", "d"), name="v").to_netcdf("rows.nc")
    anndata.AnnData(values).write_h5ad("dense.h5ad")
    for layout in "csr", "csc":
        anndata.AnnData(getattr(sparse, f"{layout}_matrix")(values)).write_h5ad(f"{layout}.h5ad")
    return {
        "h5py": h5py.File("rows.h5")["X"],
        "zarr": zarr.open("rows.zarr"),
        "dask": dask.array.from_zarr("rows.zarr") + 0,
        "xarray": xr.open_dataset("rows.nc"),
        "xarray on dask": xr.open_dataarray("rows.nc", chunks={"n": 2000}),
        **{name: anndata.read_h5ad(f"{name}.h5ad", backed="r") for name in ("dense", "csr", "csc")},
    }


@pytest.mark.campaign
def test_lazy_inputs_are_never_loaded_whole():
    values = decaying(80_000, 200)
    wanted = variances_of(values)[:2]
    for name, door in lazy_doors(values).items():
        tracemalloc.start()
        model = fit_pca(door, 2, memory="48M", threads=1)
        mpipca.transform(model, door, "scores.h5", memory="48M", threads=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 0.75 * values.nbytes, name
        np.testing.assert_allclose(model.explained_variance, wanted, 1e-6)
        np.testing.assert_allclose(read("scores.h5", "scores"), model.transform(values), atol=1e-4)


def test_lazy_inputs_give_what_their_values_do():
    values = decaying(3000, 200)
    model = fit_pca(values, 2)
    for door in lazy_doors(values).values():
        np.testing.assert_allclose(fit_pca(door, 2).components, model.components, atol=1e-7)
        np.testing.assert_allclose(model.transform(door), model.transform(values), atol=1e-9)


@pytest.mark.mpi
def test_ranks_get_all_rows_of_files_and_their_own_of_objects():
    field().to_netcdf("sst.nc")
    pd.DataFrame(ROWS, [f"r{row}" for row in range(50)], list("abcd")).assign(
        site=np.arange(50) % 2
    ).to_parquet("t.parquet")
    script(
        """
import mpipca, numpy as np, pandas as pd, xarray as xr
from mpi4py import MPI
rank, alone = MPI.COMM_WORLD.rank, {"comm": MPI.COMM_SELF}
sst, table = xr.open_dataarray("sst.nc"), pd.read_parquet("t.parquet")
own = [slice(0, 24), slice(0, 0), slice(24, None)][rank]
model = mpipca.fit_pca(sst[own].chunk(time=5 + rank), 3, center_by="time.month")
whole = mpipca.transform(model, sst, baseline="own", **alone)
xr.testing.assert_allclose(mpipca.transform(model, "sst.nc"), whole)
xr.testing.assert_allclose(mpipca.transform(model, sst[own], baseline="own"), whole[own])
xr.testing.assert_allclose(mpipca.inverse(model, whole[own]), mpipca.inverse(model, whole, **alone)[own])
mpipca.transform(model, sst[own], "scores.nc")
xr.testing.assert_allclose(xr.load_dataarray("scores.nc"), whole)
years = mpipca.fit_pca(sst[own], 2, average="year")
np.testing.assert_allclose(years.mean, sst.values.mean(0).ravel())
try:
    mpipca.fit_pca(sst[own], 2, average="season")
    raise SystemExit("a winter lies on two ranks")
except mpipca.InputError as error:
    assert "two ranks" in str(error)
model = mpipca.fit_pca(table[own], 2, center_by="site")
wanted = mpipca.transform(model, table, **alone)[own].query("site == 1")
pd.testing.assert_frame_equal(mpipca.transform(model, table[own], select="site=1"), wanted, check_dtype=False)
""",
        ranks=3,
    )


@pytest.mark.parametrize("function", [fit_pca, fit_kmeans, mpipca.transform, mpipca.inverse])
def test_help_shows_the_keywords(function):
    assert {"memory", "select", "dataset"} <= inspect.signature(function).parameters.keys()
    assert "Working memory per rank" in pydoc.render_doc(function) and "--" not in function.__doc__.replace(
        "--------", ""
    )


def test_the_keywords_for_editors_are_the_declared_ones():
    finish(start([sys.executable, ROOT / "scripts/write-keywords", "--check"]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fit_pca(np.where(ROWS > 3, np.nan, ROWS), 1), "missing='drop-rows' to leave"),
        (lambda: fit_pca(ROWS, 1, clip=2), "Add standardize=True."),
        (lambda: fit_kmeans(ROWS), "Give `n_clusters`"),
        (lambda: fit_pca(ROWS, 1, select="a=1"), "`select`: the array has no label"),
        (lambda: fit_pca(ROWS, 1, baseline="own"), "no option 'baseline'"),
        (lambda: fit_pca(ROWS, 1).transform(ROWS[:, :3]), "Check `dataset` and `sample_axis`."),
        (lambda: mpipca.transform(fit_pca(ROWS, 1), ROWS, n_components=2), "smaller `n_components`"),
        (lambda: mpipca.transform(ROWS, ROWS), "must be a model"),
    ],
)
def test_messages_name_keywords(call, words):
    with pytest.raises(InputError) as refused:
        call()
    assert words in str(refused.value) and "--" not in str(refused.value)
