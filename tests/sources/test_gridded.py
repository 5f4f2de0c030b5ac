"""NetCDF fields, masks, gaps and weights."""

import logging
import os

import netCDF4
import numpy as np
import pytest
import xarray as xr
from jobs import cli, refusal
from matrices import assert_exact, decaying, read, write

from mpipca import InputError, fit_kmeans, fit_pca, load_model

FIELD = decaying(40, 12, offset=10).reshape(40, 3, 4)
LAND = np.isin(np.arange(12), [2, 7]).reshape(3, 4)
SEA = FIELD[:, ~LAND]


def netcdf(
    path,
    values,
    dtype="f8",
    fill=None,
    form="NETCDF4",
    since="days since 2000-01-01",
    lat=(-30, 60, 90),
    **attributes,
):
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, size in zip(("time", "lat", "lon", "nv"), (None, 3, 4, 2), strict=True):
            file.createDimension(name, size)
        for name, points, units in (
            ("time", range(len(values)), since),
            ("lat", lat, "degrees_north"),
            ("lon", range(4), "degrees_east"),
        ):
            file.createVariable(name, "f4", name)[:] = points
            file[name].units = units
        file["time"].bounds = "edges"
        file.createVariable("edges", "f8", ("time", "nv"))[:] = np.zeros((len(values), 2))
        field = file.createVariable("sst", dtype, ("time", "lat", "lon"), fill_value=fill)
        field.set_auto_maskandscale(False)
        field.setncatts({"units": "K", **attributes})
        field[:] = values
    return path


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("stored", "declared"),
    [
        (-999, {"fill": -999}),
        (1e20, {"missing_value": np.float64(1e20)}),
        (np.nan, {"fill": -999}),
        (netCDF4.default_fillvals["f4"], {}),
        (500, {"valid_range": np.array([0, 400], "f4")}),
    ],
)
def test_missing_values_are_never_read_as_data(form, stored, declared):
    model = fit_pca(netcdf("x.nc", np.where(LAND, stored, FIELD), "f4", form=form, **declared), 4)
    assert_exact(model.explained_variance, SEA.astype("f4"))
    np.testing.assert_array_equal(np.isnan(model.components), np.tile(LAND.ravel(), (4, 1)))


@pytest.mark.mpi
def test_packed_files_each_have_their_own_scale_and_time_units():
    halves = []
    for name, part, scale, offset, since in (
        ("a.nc", FIELD[:25], 1e-3, 10, "days since 2000-01-01"),
        ("b.nc", FIELD[25:], 5e-4, 9, "hours since 2001-01-01"),
    ):
        packed = np.round((part - offset) / scale)
        netcdf(
            name,
            np.where(LAND, -32768, packed),
            "i2",
            -32768,
            since=since,
            scale_factor=scale,
            add_offset=float(offset),
        )
        halves.append(packed * scale + offset)
    cli("pca a.nc b.nc -k 10 --feature-weights coslat -o m.h5", ranks=2)
    cli("transform m.h5 a.nc b.nc -o s.nc", ranks=3)
    cli("transform m.h5 a.nc b.nc -o s.h5")
    expected, weights = np.concatenate(halves), np.repeat(np.sqrt([0.75**0.5, 0.5, 0]), 4)
    np.testing.assert_allclose(read("m.h5", "feature_weights"), weights, rtol=1e-15, atol=0)
    assert_exact(read("m.h5", "explained_variance"), expected[:, ~LAND] * weights[~LAND.ravel()])
    expected[:, 2] = expected[:, 2].mean(axis=0)  # a column of weight 0 comes back as its mean
    times = np.concatenate([xr.load_dataset(name).time for name in ("a.nc", "b.nc")])
    assert abs(xr.load_dataset("s.nc").scores.time.values - times).max() < np.timedelta64(1, "ms")
    for scores in ("s.nc", "s.h5"):
        cli("inverse m.h5", scores, "-o back.nc", ranks=2)
        back = xr.load_dataset("back.nc").sst
        assert (back.dims, back.units, list(back.lat)) == (("time", "lat", "lon"), "K", [-30, 60, 90])
        assert abs(back.time.values - times).max() < np.timedelta64(1, "ms")
        np.testing.assert_allclose(back, np.where(LAND, np.nan, expected), atol=1e-10)


def test_another_grid_is_refused():
    netcdf("a.nc", FIELD)
    netcdf("flipped.nc", FIELD, lat=(80, 60, -30))
    assert "its lat has other values" in refusal("pca a.nc flipped.nc -k 1 -o m.h5")
    cli("pca a.nc -k 1 -o m.h5")
    assert "its lat has other values" in refusal("transform m.h5 flipped.nc -o s.h5")


def test_a_truncated_classic_file_is_not_read_as_zeros():
    netcdf("x.nc", np.tile(FIELD, (9, 1, 1)), form="NETCDF3_CLASSIC")
    os.truncate("x.nc", os.path.getsize("x.nc") - 40)
    with pytest.raises(InputError, match="truncated"):
        fit_pca("x.nc", 1)


@pytest.mark.parametrize("weights", ["equal", "latitude"])
def test_the_eofs_reference_solution(shared, weights):
    folder = shared / "eofs_reference"
    given = None if weights == "equal" else folder / "weights.latitude.npy"
    model = fit_pca(folder / "sst.npy", 10, feature_weights=given)
    values, eofs, pcs = (np.load(folder / f"{name}.{weights}.npy") for name in ("eigenvalues", "eofs", "pcs"))
    eofs = eofs[:10].reshape(10, -1)
    signs = np.sign(np.nansum(eofs * model.components, axis=1))
    np.testing.assert_allclose(model.explained_variance, values[:10], rtol=1e-10)
    np.testing.assert_allclose(model.components * signs[:, None], eofs, atol=1e-10)
    np.testing.assert_allclose(model.transform(np.load(folder / "sst.npy")) * signs, pcs[:, :10], atol=1e-10)


@pytest.mark.parametrize(
    ("name", "variances"),
    [
        ("netcdf3/sst_ndjfm_anom.nc", [60.450807, 17.307161]),
        ("netcdf4/ostia_monthly.nc", [4221.753810, 1581.763123, 505.419423]),
        ("netcdf4/sst_packed_2003.nc", [6698.335851, 14.244953]),
    ],
)
def test_real_sea_temperatures(shared, name, variances):
    np.testing.assert_allclose(
        fit_pca(shared / name, len(variances)).explained_variance, variances, rtol=1e-7
    )


def test_real_files_that_need_a_decision(shared):
    profiles = shared / "netcdf4/atlantic_profiles.nc"
    with pytest.raises(InputError, match=r"`dataset`: salinity \(40, 6, 8\), theta"):
        fit_pca(profiles, 1)
    with pytest.raises(InputError, match=r"row \d+, column \d+ is missing.*drop-rows"):
        fit_pca(profiles, 1, dataset="theta")
    with pytest.raises(InputError, match="Every value"):
        fit_pca(shared / "netcdf4/all_land.nc", 1)


@pytest.fixture
def gappy():
    values = np.where(LAND.ravel(), np.nan, decaying(5000, 12))
    values[[0, 0, 3100, 4999], [1, 4, 0, 11]] = np.nan
    write("x.h5", values)
    return values


def test_the_first_gap_is_named(gappy):
    with pytest.raises(InputError, match="row 3100, column 0"):
        fit_pca("x.h5", 1, row_range="1:")


def test_a_column_with_one_value_is_a_gap_and_no_mask():
    values = decaying(50_000, 5)
    values[np.arange(50_000) != 31_234, 3] = np.nan
    with pytest.raises(InputError, match="row 0, column 3 is missing"):
        fit_pca(values, 1)
    assert fit_pca(values, 1, missing="mean", standardize=True).scale[3] == 1


@pytest.mark.parametrize("mode", ["regular", "krylov", "tsqr", "power"])
def test_gaps_are_dropped_or_filled(gappy, mode, caplog):
    sea = gappy[:, ~LAND.ravel()]
    with caplog.at_level(logging.INFO, "mpipca"):
        dropped = fit_pca("x.h5", 3, missing="drop-rows", mode=mode, tol=1e-9)
        filled = fit_pca("x.h5", 3, missing="mean", mode=mode, tol=1e-9)
    assert "Dropped 3 rows with 4 missing values" in caplog.text and "Filled 4 missing values" in caplog.text
    assert (dropped.n_samples, filled.n_samples) == (4997, 5000)
    assert_exact(dropped.explained_variance, sea[np.isfinite(sea).all(axis=1)])
    assert_exact(filled.explained_variance, np.where(np.isnan(sea), np.nanmean(sea, axis=0), sea))


@pytest.mark.mpi
@pytest.mark.parametrize("mode", ["auto", "lloyd", "minibatch"])
@pytest.mark.quick_cases(1)
def test_a_dropped_row_keeps_its_place_in_outputs(gappy, mode):
    cli("kmeans x.h5 -k 3 --missing drop-rows -o c.h5 --mode", mode, ranks=2)
    assert "Dropped 3 rows" in cli("transform c.h5 x.h5 -o a.h5", ranks=3).stderr
    labels = read("a.h5", "closest_cluster")
    assert (
        list(np.flatnonzero(labels == -1))
        == list(np.flatnonzero(np.isnan(read("a.h5", "distance_to_cluster"))))
        == [0, 3100, 4999]
    )
    np.testing.assert_array_equal(load_model("c.h5").transform(gappy), labels)
    np.testing.assert_array_equal(np.bincount(labels[labels >= 0]), read("c.h5", "cluster_sizes"))


def test_dropped_rows_go_through_transform_and_inverse(gappy):
    cli("pca x.h5 -k 10 --missing drop-rows -o m.h5")
    cli("transform m.h5 x.h5 -o s.h5")
    cli("inverse m.h5 s.h5 -o back.h5")
    gappy[[0, 3100, 4999]] = np.nan
    np.testing.assert_allclose(read("back.h5", "X"), gappy, atol=1e-12)


def test_weights_in_kmeans_and_bad_weights():
    values = np.array([[0, 0], [0, 9], [1, 1], [1, 7]])
    np.testing.assert_allclose(
        fit_kmeans(values, 2, feature_weights=[1, 0]).cluster_centers, [[0, 4.25], [1, 4.25]]
    )
    for weights, message in (([1, 2, 3], "3 values for 2"), ([1, -1], "at least 0"), ("coslat", "latitude")):
        with pytest.raises(InputError, match=message):
            fit_pca(values, 1, feature_weights=weights)
