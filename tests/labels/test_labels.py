"""Features are matched by what they are, or not at all."""

import warnings
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import DAYS, cells, field
from jobs import cli, record, refusal
from matrices import assert_exact, decaying, read
from scipy import sparse

from mpipca import InputError, MpipcaWarning, fit_kmeans, fit_pca

REARRANGED = {
    "reversed and renamed": lambda one: one.isel(lat=slice(None, None, -1)).rename(lat="latitude"),
    "transposed": lambda one: one.transpose("time", "lon", "lat"),
    "transposed and renamed": lambda one: one.transpose("time", "lon", "lat").rename(lat="y", lon="x"),
    "other convention": lambda one: one.assign_coords(lon=(one.lon + 180) % 360 - 180).sortby("lon"),
    "radians": lambda one: one.assign_coords(
        lat=np.radians(one.lat[::-1]).assign_attrs(units="radian", standard_name="latitude").variable
    ).copy(data=one.values[:, ::-1]),
    "float32": lambda one: one.assign_coords(lat=one.lat.astype("f4")),
    "an axis of length 1": lambda one: one.expand_dims(zlev=[0.0], axis=1),
}


@pytest.mark.parametrize("how", REARRANGED)
def test_a_rearranged_field_is_put_right_for_every_use(how):
    whole = field()
    whole[:30].to_netcdf("a.nc")
    REARRANGED[how](whole[30:]).to_netcdf("b.nc")
    assert_exact(fit_pca(["a.nc", "b.nc"], 3).explained_variance, whole.values)
    model = fit_pca("a.nc", 3, output="m.h5")
    expected = (whole.values[30:].reshape(18, -1) - model.mean) @ model.components.T
    np.testing.assert_allclose(model.transform(xr.load_dataarray("b.nc")), expected, atol=1e-10)
    start = fit_kmeans("a.nc", 3, output="k.h5")
    moved, plain = (
        fit_kmeans(rows, 3, init=init, mode="lloyd")
        for rows, init in (("b.nc", "k.h5"), (whole.values[30:], start.cluster_centers))
    )
    assert moved.inertia == pytest.approx(plain.inertia)


def test_weights_are_aligned_and_may_lack_an_axis():
    whole = field()
    whole.to_netcdf("a.nc")
    by_latitude = xr.DataArray(np.arange(1.0, 8), {"lat": whole.lat}, name="w")
    by_cell = (by_latitude * (1 + whole.lon / 100)).rename("w")
    for weights in (by_latitude, by_cell):
        weights.isel(lat=slice(None, None, -1)).T.to_netcdf("w.nc")
        assert_exact(fit_pca("a.nc", 2, feature_weights="w.nc").explained_variance, (whole * weights).values)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda one: one.assign_coords(lat=one.lat + 1), "lat has other values"),
        (lambda one: one.isel(lon=slice(4)), "lon has other values"),
        (lambda one: one.assign_coords(level=((), 850.0, {"units": "hPa"})), "level is 850, not 500"),
        (
            lambda one: one.rename("ua").assign_attrs(standard_name="eastward_wind"),
            r"dataset=\['sst', 'ua'\]",
        ),
    ],
)
def test_other_features_are_never_stacked(change, cause):
    whole = (
        field()
        .assign_coords(level=((), 500.0, {"units": "hPa"}))
        .assign_attrs(standard_name="air_temperature")
    )
    whole[:30].to_netcdf("a.nc")
    change(whole[30:]).to_netcdf("b.nc")
    with pytest.raises(InputError, match=cause):
        fit_pca(["a.nc", "b.nc"], 1)


def test_levels_in_other_units_and_order():
    whole = field().drop_vars("lat").rename(lat="level")
    whole = whole.assign_coords(level=("level", np.arange(1.0, 8) * 100, {"units": "hPa"}))
    whole[:30].to_netcdf("a.nc")
    turned = whole[30:, ::-1].rename(level="plev")
    turned.assign_coords(plev=("plev", turned.plev.values * 100, {"units": "Pa"})).to_netcdf("b.nc")
    assert_exact(fit_pca(["a.nc", "b.nc"], 2).explained_variance, whole.values)


def test_repeated_times_and_other_calendars_are_told():
    whole = field().assign_coords(time=("time", 60_000 + np.arange(48.0), DAYS))
    whole[:30].to_netcdf("a.nc")
    whole[20:].to_netcdf("b.nc")
    with pytest.warns(MpipcaWarning, match="10 times"):
        fit_pca(["a.nc", "b.nc"], 1, output="m.h5")
    whole.assign_coords(time=whole.time.assign_attrs(calendar="noleap"))[30:].to_netcdf("c.nc")
    assert "calendar" in cli("transform m.h5 a.nc c.nc -o s.csv").stderr
    assert pd.read_csv("s.csv").time[30] == xr.load_dataset("c.nc").time.dt.strftime("%Y-%m-%d").values[0]


def test_a_scalar_time_is_a_row():
    whole = field()[:6]
    paths = [f"day{number}.nc" for number in range(6)]
    for day, path in zip(whole, paths, strict=True):
        day.to_netcdf(path)
    assert_exact(
        fit_pca(paths, 2, feature_weights=np.ones(56), output="m.h5").explained_variance, whole.values
    )
    cli("transform m.h5", *paths, "-o s.nc")
    np.testing.assert_array_equal(xr.load_dataset("s.nc").time, whole.time)


def test_latitudes_in_radians_and_with_a_time_axis():
    values, axes = field().values, ("Time", "south_north", "west_east")
    degrees = np.broadcast_to(np.linspace(30, 80, 56).reshape(7, 8), values.shape)
    for latitude in (
        (axes, degrees, {"units": "degree_north"}),
        (axes[1:], np.radians(degrees[0]), {"units": "radian", "standard_name": "latitude"}),
    ):
        xr.Dataset({"T2": (axes, values)}, {"XLAT": latitude}).to_netcdf("w.nc")
        found = fit_pca("w.nc", 2, feature_weights="coslat").explained_variance
        assert_exact(found, values * np.sqrt(np.cos(np.radians(degrees))))


def test_a_gap_made_by_the_valid_range_is_called_that():
    anomalies = (field() - field().mean("time")).assign_attrs(valid_range=[-1.8, 35.0])
    anomalies.to_netcdf("a.nc")
    for split in ("rows", "columns"):
        with pytest.raises(InputError, match=r"valid_range.*ignore_valid_range=True"):
            fit_pca("a.nc", 1, split=split)
    with pytest.warns(MpipcaWarning, match="ignore_valid_range=True"):
        fit_pca("a.nc", 1, missing="mean")
    model = fit_pca("a.nc", 2, ignore_valid_range=True, output="m.h5")
    assert_exact(model.explained_variance, anomalies.values)
    cli("transform m.h5 a.nc -o s.h5")
    np.testing.assert_allclose(read("s.h5", "scores").var(axis=0, ddof=1), model.explained_variance)


@pytest.mark.parametrize(
    "index", [pd.Index, pd.CategoricalIndex, lambda names: pd.Index(names, dtype="string")]
)
def test_genes_are_matched_by_name_in_every_encoding(index):
    whole = cells()
    for path, part in ("a.h5ad", whole[:100].copy()), ("b.h5ad", whole[100:, ::-1].copy()):
        part.var.index = index(part.var_names)
        with warnings.catch_warnings(), anndata.settings.override(allow_write_nullable_strings=True):
            part.write_h5ad(path)
    assert_exact(fit_pca(["a.h5ad", "b.h5ad"], 3).explained_variance, whole.X.toarray())


def test_records_of_old_anndata():
    rows = decaying(20, 3)
    with h5py.File("old.h5ad", "w") as file:
        file["X"], file["uns/kind_categories"] = rows, np.array([b"x", b"y"])
        file["var"] = np.array([(b"A",), (b"B",), (b"C",)], [("index", "S1")])
        file["obs"] = np.array([(b"c%d" % i, i % 2) for i in range(20)], [("index", "S3"), ("kind", "i1")])
    model = fit_pca("old.h5ad", 2, columns="C,A", select="obs/kind=y")
    assert_exact(model.explained_variance, rows[1::2, [2, 0]])


@pytest.mark.mpi
def test_join_inner_takes_the_shared_genes():
    whole = cells()
    whole[:100, :50].copy().write_h5ad("a.h5ad")
    whole[100:, 59:9:-1].copy().write_h5ad("b.h5ad")
    assert "--join inner" in refusal("pca a.h5ad b.h5ad -k 2 -o m.h5")
    found = record("pca a.h5ad b.h5ad -k 2 --join inner --normalize-total 100 -o m.h5", ranks=2)
    shared = whole.X[:, 10:50].toarray().astype(float)
    assert_exact(found["explained_variance"], 100 * shared / np.maximum(1, shared.sum(axis=1, keepdims=True)))
    cli("transform m.h5 b.h5ad -o s.h5")
    cli("transform m.h5 a.h5ad b.h5ad -o both.h5")
    np.testing.assert_allclose(read("s.h5", "scores"), read("both.h5", "scores")[100:], atol=1e-10)


def test_masks_that_differ_and_logged_data():
    whole = cells()
    for path, first in ("a.h5ad", 0), ("b.h5ad", 4):
        whole.var["chosen"], whole.uns["log1p"] = pd.array(np.arange(60) >= first, "boolean"), {"base": None}
        whole.write_h5ad(path)
    with pytest.raises(InputError, match="var/chosen differs"):
        fit_pca(["a.h5ad", "b.h5ad"], 1, columns="var/chosen")
    with pytest.warns(MpipcaWarning, match="uns/log1p"):
        assert fit_pca("b.h5ad", 1, columns="var/chosen", log1p=True).feature_shape == (56,)


def test_a_short_virtual_source():
    with h5py.File("part.h5", "w") as file:
        file.create_dataset("X", data=decaying(200, 4), maxshape=(None, 4))
    layout = h5py.VirtualLayout((500, 4), "f8")
    layout[:500] = h5py.VirtualSource("part.h5", "X", shape=(500, 4))[:500]
    with h5py.File("rows.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    with pytest.raises(InputError, match="needs more of"):
        fit_pca("rows.h5", 1)


@pytest.mark.parametrize("axes", ["member,time", "time,member", (0, 2), "lat,member,time"])
@pytest.mark.parametrize("chunks", [None, (2, 3, 5, 4)])
def test_several_sample_axes(axes, chunks):
    ensemble = xr.concat([field(seed=seed) for seed in range(3)], pd.Index(["a", "b", "c"], name="member"))
    ensemble = ensemble.transpose("member", "lat", "time", "lon")
    ensemble.to_netcdf("e.nc", encoding={"sst": {"chunksizes": chunks}} if chunks else None)
    np.save("e.npy", ensemble.values)
    names = axes.split(",") if isinstance(axes, str) else ["member", "time"]
    rows = ensemble.stack(row=names).transpose("row", ...)
    for given in ("e.nc", ensemble, *(["e.npy"] if isinstance(axes, tuple) else [])):
        model = fit_pca(given, 2, sample_axis=axes, mini_batch_size=17, output="m.h5")
        assert_exact(model.explained_variance, rows.values)
    cli("transform m.h5 e.nc -o s.csv")
    table = pd.read_csv("s.csv", parse_dates=["time"])
    np.testing.assert_allclose(
        table.PC1, (rows.values.reshape(len(rows), -1) - model.mean) @ model.components[0]
    )
    assert (list(table.member), list(table.time)) == (list(rows.member.values), list(rows.time.values))


@pytest.mark.mpi
@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.quick_cases(1)
def test_variables_side_by_side_from_their_own_files(split):
    u, v = field("u"), field("v", seed=1).isel(lon=slice(5))
    u[:20].to_netcdf("u1.nc")
    u[20:].to_netcdf("u2.nc")
    v.to_netcdf("v.nc")
    found = record(
        "pca u1.nc v.nc u2.nc --dataset u --dataset v --select lat=0:90 -k 48 -o m.h5 --split", split, ranks=2
    )
    north = [one.sel(lat=slice(0, 90)) for one in (u, v)]
    assert_exact(found["explained_variance"][:5], np.hstack([one.values.reshape(48, -1) for one in north]))
    cli("transform m.h5 u1.nc u2.nc v.nc -o s.nc")
    cli("inverse m.h5 s.nc -o back.nc")
    cli("export m.h5 -o e.nc")
    back = xr.load_dataset("back.nc")
    np.testing.assert_allclose(back.u, north[0], atol=1e-9)
    np.testing.assert_allclose(back.v, north[1], atol=1e-9)
    assert xr.load_dataset("e.nc").patterns_v.shape == (48, 4, 5)
    v[1:].to_netcdf("v.nc")
    assert "same rows" in refusal("pca u1.nc v.nc u2.nc --dataset u --dataset v -k 1 -o m.h5")


def test_sparse_layers_side_by_side():
    whole = cells()
    whole.layers["other"] = sparse.csr_matrix(whole.X[::-1])
    whole.write_h5ad("c.h5ad")
    model = fit_pca("c.h5ad", 2, dataset=["X", "other"])
    assert_exact(model.explained_variance, sparse.hstack([whole.X, whole.X[::-1]]).toarray())


@pytest.mark.parametrize(
    ("label", "lines", "wanted"),
    [
        ("site", "\ufeffa,b\r\n\r\n s3 \r\n", [0, 1, 2, 3]),
        ("site", "s1:s12\ns12", [4, 5]),
        ("year", "2001\n2003\n", [1, 3]),
        ("depth", "0.1\n0.5\n0.30\n", [0, 2, 4]),
        ("day", "2000-01-02\n2000-01-05\n", [1, 4]),
    ],
)
@pytest.mark.filterwarnings("ignore:--select site")
def test_a_file_holds_the_values_to_select(label, lines, wanted):
    Path("keep.txt").write_bytes(lines.encode())
    frame = labelled_frame()
    frame.to_parquet("t.parquet")
    model = fit_pca("t.parquet", 1, columns="x,y", select=f"{label}=@keep.txt")
    np.testing.assert_allclose(model.mean, frame[["x", "y"]].iloc[wanted].mean())


def labelled_frame():
    labels = {"site": np.repeat(["a,b", "s3", "s12", "@me"], 2), "year": 2000 + np.arange(8)}
    labels |= {"depth": np.arange(1, 9, dtype="f4") / 10, "day": pd.date_range("2000", periods=8)}
    return pd.DataFrame(labels | {"x": np.arange(8.0) ** 2, "y": np.cos(np.arange(8))})


@pytest.mark.parametrize(("spec", "wanted"), [("s1:s12", [2, 3, 4, 5]), ("s4:", [4, 5]), ("@me", [6, 7])])
def test_numbers_within_text_count_by_their_value_and_an_at_sign_may_be_text(spec, wanted):
    frame = labelled_frame()
    model = fit_pca(frame, 1, columns="x,y", select=f"site={spec}")
    np.testing.assert_allclose(model.mean, frame[["x", "y"]].iloc[wanted].mean())
