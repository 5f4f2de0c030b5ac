"""Results come back in the input's shape, and with each row's file."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import cells, cube, field
from jobs import cli, record
from matrices import read, variances_of

import mpipca
from mpipca.sources.folders import short_names


def scores_of(pixels, model):
    return (pixels - model.mean) @ model.components.T


@pytest.mark.mpi
@pytest.mark.parametrize("order", [("y", "x", "band"), ("band", "y", "x"), ("y", "band", "x")])
@pytest.mark.quick_cases(1)
def test_a_cube_comes_back_as_maps_and_as_a_cube(order):
    scene = cube()
    scene.transpose(*order).to_netcdf("cube.nc")
    cli("pca cube.nc --sample-axis y,x -k 20 -o pca.h5", ranks=2)
    for command in "transform pca.h5 cube.nc -o scores.nc", "transform pca.h5 cube.nc -o scores.h5":
        cli(command, ranks=3)
    cli("kmeans scores.nc -k 3 -o kmeans.h5")
    cli("transform kmeans.h5 scores.nc -o clusters.nc", ranks=2)
    scores, clusters = xr.load_dataarray("scores.nc"), xr.load_dataset("clusters.nc").closest_cluster
    assert scores.dims == ("y", "x", "component") and clusters.dims == ("y", "x")
    np.testing.assert_allclose(scores, scores_of(scene.values, mpipca.load_model("pca.h5")), atol=1e-9)
    xr.align(scene, scores, clusters, join="exact")
    assert pd.crosstab(clusters.values.ravel(), scene.cover.values.ravel()).max().sum() == clusters.size
    assert scores.cover.dims == ("y", "x")
    with h5py.File("scores.h5") as file:
        assert file["scores"].shape == (9 * 13, 20) and file.attrs["sample_shape"].tolist() == [9, 13]
    for given, split in ("scores.nc", "rows"), ("scores.h5", "columns"):
        cli(f"inverse pca.h5 {given} --split {split} -o back.nc", ranks=2)
        back = xr.load_dataarray("back.nc")
        xr.testing.assert_allclose(
            back.reset_coords(drop=True), scene.transpose(*order).reset_coords(drop=True)
        )


def test_a_cube_without_names(monkeypatch):
    monkeypatch.setattr("mpipca.storage.fields._PIECE_VALUES", 100)  # pieces then end within lines
    values = cube().transpose("band", "y", "x").values
    np.save("cube.npy", values)
    model = mpipca.fit_pca("cube.npy", 20, sample_axis="1,2")
    for suffix in "h5", "nc":
        mpipca.transform(model, "cube.npy", f"scores.{suffix}")
        mpipca.inverse(model, f"scores.{suffix}", "back.nc")
        np.testing.assert_allclose(xr.load_dataarray("back.nc"), values, atol=1e-9)
    with h5py.File("scores.h5") as file:
        assert set(file) == {"scores", "inputs"}
    scores = mpipca.transform(model, values)
    np.testing.assert_allclose(scores, scores_of(cube().values, model), atol=1e-9)
    np.testing.assert_allclose(mpipca.inverse(model, scores), values, atol=1e-9)


def test_a_selection_keeps_the_maps_where_it_is_a_box():
    scene = cube()
    scene[2, 3] = np.nan
    scene.to_netcdf("cube.nc")
    model = mpipca.fit_pca("cube.nc", 2, sample_axis="y,x", missing="drop-rows", drop_columns="5:8")
    for door in "cube.nc", scene:
        box = mpipca.transform(model, door, select={"x": slice(30, 150)})
        wanted = scene.sel(x=slice(30, 150)).drop_isel(band=[5, 6, 7])
        xr.align(box, wanted, join="exact")
        np.testing.assert_allclose(box, scores_of(wanted.values, model), atol=1e-9)
        np.testing.assert_array_equal(mpipca.inverse(model, box).band, wanted.band)
        scattered = mpipca.transform(model, door, select="cover=1")
        assert (
            scattered.dims == ("row", "component")
            and (scene.cover.sel(y=scattered.y, x=scattered.x) == 1).all()
        )


def test_strips_continue_and_scenes_get_an_axis_of_files():
    scene = cube()
    for name, part in {"top": scene[:4], "rest": scene[4:], "june": scene, "july": 2 * scene}.items():
        part.to_netcdf(f"{name}.nc")
    model = mpipca.fit_pca("june.nc", 2, sample_axis="y,x")
    whole = mpipca.transform(model, "june.nc")
    xr.testing.assert_allclose(mpipca.transform(model, ["top.nc", "rest.nc"]), whole)
    both = mpipca.transform(model, ["june.nc", "july.nc"])
    assert both.dims == ("file", "y", "x", "component")
    np.testing.assert_allclose(both.sel(file="june"), whole)


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a.h5ad", "b.h5ad"], ["a", "b"]),
        (["s1/outs/m.mtx.gz", "s2/outs/m.mtx.gz"], ["s1", "s2"]),
        (["x/a/a.h5", "x/b/b.h5"], ["a", "b"]),
        (["d1/r1.h5", "d1/r2.h5", "d2/r1.h5"], ["d1/r1", "d1/r2", "d2/r1"]),
        (["a.h5", "a.csv"], ["a.h5", "a.csv"]),
        (["a.v1.nc", "a.v1.nc"], ["a.v1", "a.v1"]),
    ],
)
def test_files_are_named_by_what_differs(files, names):
    assert short_names(files) == names


@pytest.mark.mpi
def test_samples_keep_their_identity():
    data, paths = cells(), [f"{name}/outs/counts.h5ad" for name in "ab"]
    data = data[np.argsort(data.obs.batch.astype(str).values, kind="stable")]
    for name, path in zip("ab", paths, strict=True):
        Path(path).parent.mkdir(parents=True)
        data[data.obs.batch == name].copy().write_h5ad(path)
    counts = data.to_df().astype(float)
    centred = (counts - counts.groupby(data.obs.batch, observed=True).transform("mean")).values
    found = record("pca", *paths, "--center-by file -k 3 -o model.h5", ranks=2)
    np.testing.assert_allclose(found["explained_variance"], variances_of(centred)[:3])
    wanted = centred @ read("model.h5", "components").T
    np.testing.assert_allclose(mpipca.transform("model.h5", paths[1]).obsm["X_pca"], wanted[120:], atol=1e-4)
    mpipca.transform(mpipca.fit_pca(paths, 2), paths, "scores.h5ad")
    assert anndata.read_h5ad("scores.h5ad").obs.file.tolist() == data.obs.batch.tolist()
    assert mpipca.fit_pca(paths, 2, select="file=b").n_samples == 120


def test_patterns_and_scores_align_by_their_mode():
    field().to_netcdf("sst.nc")
    model = mpipca.fit_pca("sst.nc", 47, output="model.h5")
    cli("export model.h5 -o eofs.nc")
    mpipca.transform(model, "sst.nc", "pcs.nc")
    eofs, pcs = xr.load_dataset("eofs.nc"), xr.load_dataset("pcs.nc")
    np.testing.assert_array_equal(pcs.scores.sel(component=1), pcs.scores[:, 1])  # as in the last release
    rebuilt = xr.dot(pcs.scores.swap_dims(component="mode"), eofs.components, dim="mode")
    xr.testing.assert_allclose(rebuilt, field() - field().mean("time"))


def test_maps_keep_their_projection():
    scene = cube().to_dataset().assign(crs=xr.Variable((), b"", {"crs_wkt": "UTM 33N"}))
    scene.reflectance.attrs["grid_mapping"] = "crs"
    scene.to_netcdf("scene.nc")
    for axes, select in ("y,x", None), ("y,x", "x=0:90"), ("band", None):
        model = mpipca.fit_pca("scene.nc", 2, sample_axis=axes)
        mpipca.transform(model, "scene.nc", "scores.nc", select=select)
        back = mpipca.inverse(model, "scores.nc")
        assert back[back.grid_mapping].crs_wkt == "UTM 33N"
