"""A selection takes exactly the rows or the cells that it names."""

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import field
from matrices import decaying, variances_of

import mpipca
from mpipca import InputError, fit_pca


def selected(given, select, **options):
    """The numbers of the selected rows, which each row's first value tells."""
    model = fit_pca(given, 1, select=select, **options)
    return model.n_samples, pytest.approx(model.mean[0])


def those(flags):
    return np.count_nonzero(flags), np.flatnonzero(flags).mean()


def table_with(**labels):
    n = len(next(iter(labels.values())))
    return pd.DataFrame({"number": np.arange(float(n)), "noise": decaying(n, 1)[:, 0], **labels})


def series(times, **attributes):
    values = table_with(time=times).to_numpy()[:, :2]
    return xr.Dataset({"v": (("time", "cell"), values)}, {"time": ("time", times, attributes)})


def doors(frame):
    frame.to_parquet("table.parquet")
    frame.to_csv("table.csv", index=False)
    return frame, "table.parquet", "table.csv"


@pytest.mark.parametrize("west", [0, -180])
@pytest.mark.parametrize(
    ("spec", "count"),
    [
        ("-180:180", 24),
        ("0:360", 24),
        ("180:-180", 24),
        ("-180:179", 24),
        ("350:20", 2),
        ("-30:30", 5),
        ("360", 1),
    ],
)
def test_longitudes_run_eastward_in_either_convention(west, spec, count):
    longitudes = ("lon", west + np.arange(0.0, 360, 15), {"valid_range": [-180.0, 180.0]})
    xr.DataArray(decaying(9, 24), {"lon": longitudes}, ("time", "lon"), "v").to_netcdf("v.nc")
    assert fit_pca("v.nc", 1, select=f"lon={spec}").feature_shape == (count,)


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [
        (1.7e9 + 0.25 * np.arange(400), 1700000010, 1700000020.5),
        (2**60 + np.arange(400), 2**60 + 11, 2**60 + 14),
        (np.arange(400, dtype="f4") / 10, 0.3, 1.1),
        (1e-9 * np.arange(400), 2.5e-9, 7.5e-9),
        (np.arange(400, dtype="u1"), -5, 2.5),
    ],
)
def test_ranges_of_numbers_keep_all_their_digits(values, low, high):
    wanted = (values.astype(object) >= low) & (values.astype(object) <= high)
    wanted = (values >= low) & (values <= high) if values.dtype == "f4" else wanted
    for door in doors(table_with(t=values)):
        assert selected(door, f"t={low}:{high}", drop_columns="t") == those(wanted)
    series(values[:250]).rename(time="t").to_netcdf("t.nc")
    assert selected("t.nc", f"t={low}:{high}") == those(wanted[:250])


def test_a_grid_that_was_summed_up_in_steps_keeps_its_ends():
    depths = np.cumsum(np.full(300, 0.1))
    cube = xr.DataArray(decaying(9, 300), {"x": depths}, ("time", "x"))
    assert fit_pca(cube, 1, select="x=0.3:29.9").feature_shape == (297,)


@pytest.mark.parametrize(
    ("spec", "low", "high"), [("-1:2", -1, 2), ("0.5:10", 0.5, 10), ("9:", 9, 99), (":0", -9, 0)]
)
def test_numbers_stored_as_text_count_by_value(spec, low, high):
    numbers = np.tile([-2, -1, 0, 0.25, 0.5, 2, 9, 10, 11.5, np.nan], 5)
    frame = table_with(group=pd.Categorical([None if one != one else f"{one:g}" for one in numbers]))
    assert selected(frame, f"group={spec}") == those((numbers >= low) & (numbers <= high))


def test_a_flag_that_is_missing_is_neither_true_nor_false():
    flags = pd.array([True, False, None] * 8, "boolean")
    table_with(ok=flags).to_parquet("flags.parquet")
    for word, value in ("true", True), ("false", False):
        assert selected("flags.parquet", f"ok={word}", drop_columns="ok") == those(
            (flags == value).fillna(False)
        )


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "America/St_Johns", "UTC"])
def test_dates_count_in_their_own_zone(zone):
    times = pd.Series(pd.date_range("2019-12-25", periods=700, freq="7h", tz=zone)).mask(np.arange(700) == 30)
    wanted = {
        "time.month=2": times.dt.month == 2,
        "time.hour=22:1": (times.dt.hour >= 22) | (times.dt.hour <= 1),
        "time.season=MAM": times.dt.month.between(3, 5),
        "time=2020-01": times.dt.month == 1,
        "time=:2019": times.dt.year == 2019,
        "time=2020-03-28T12:2020-03-30": times.dt.tz_localize(None).between(
            "2020-03-28 12:00", "2020-03-30 23:59"
        ),
    }
    frame = table_with(time=times)
    for door in (*doors(frame), frame.set_index("time")):
        for spec, flags in wanted.items():
            assert selected(door, spec) == those(flags), spec


@pytest.mark.parametrize(
    ("spec", "low", "high"),
    [("1000:2000", 1000, 2000), ("1:600", 1, 600), ("9500:", 9500, 2e4), ("-1000:0", -1000, 0)],
)
def test_years_of_any_length(spec, low, high):
    years = 250 * np.arange(-8, 50)
    series(365.0 * years + 9, units="days since 0000-01-01", calendar="noleap", valid_max=9.0).to_netcdf(
        "v.nc"
    )
    assert selected("v.nc", f"time={spec}") == those((years >= low) & (years <= high))


@pytest.mark.parametrize(
    ("units", "calendar", "step", "start"),
    [("months", "360", 1, 0.5), ("months", "standard", 1, 0), ("years", "noleap", 1 / 12, 0)],
)
def test_times_in_months_or_years(units, calendar, step, start):
    times = (start + step * np.arange(40)).astype("f4")
    series(times, units=f"{units} since 1960-03-01", calendar=calendar).to_netcdf("v.nc")
    assert selected("v.nc", "time.month=2") == those(np.arange(40) % 12 == 11)


def stamped_at_their_end(cell_methods="time: mean"):
    edges = (pd.date_range("1980", periods=49, freq="MS") - pd.Timestamp("1980")).days.to_numpy(float)
    run = series(edges[1:], units="days since 1980-01-01", bounds="time_bnds")
    run["time_bnds"] = ("time", "bnds"), np.column_stack([edges[:-1], edges[1:]])
    run.v.attrs["cell_methods"] = cell_methods
    return run


def test_a_mean_counts_for_its_interval_by_every_door():
    run = stamped_at_their_end()
    run.to_netcdf("v.nc")
    run.to_zarr("v.zarr", consolidated=False)
    run.isel(time=slice(20)).to_netcdf("first.nc")
    xr.decode_cf(run).isel(time=slice(20, None)).drop_encoding().to_netcdf(
        "second.nc", encoding={"time": {"units": "hours since 1981-01-01"}}
    )
    for door in "v.nc", "v.zarr", "v.zarr/v", run, xr.decode_cf(run), ["first.nc", "second.nc"]:
        assert selected(door, "time.month=1") == those(np.arange(48) % 12 == 0)
        assert selected(door, "time=1982") == those(np.arange(48) // 12 == 2)
    assert selected(stamped_at_their_end("time: point"), "time.month=1") == those(np.arange(48) % 12 == 11)


def test_a_model_of_format_2_keeps_its_months_by_their_stamps():
    run = stamped_at_their_end()
    run.to_netcdf("bounded.nc")
    model = fit_pca(run.drop_vars("time_bnds"), 2, center_by="time.month", output="old.h5")
    with h5py.File("old.h5", "r+") as file:
        file.attrs["format_version"] = 2
    np.testing.assert_allclose(mpipca.transform("old.h5", "bounded.nc"), model.transform(run.v), atol=1e-9)


def test_a_field_without_the_fits_bounds_gets_a_warning():
    run = stamped_at_their_end()
    model = fit_pca(run, 2, center_by="time.month")
    with pytest.warns(UserWarning, match="off by one"):
        model.transform(run.v)


@pytest.mark.parametrize(
    ("attributes", "stored", "meant"),
    [
        ({"_Unsigned": "false"}, np.array([1, 200, 255], "u1"), [1, -56, -1]),
        ({"valid_range": np.array([0, 255], "i2")}, np.array([1, -56, -1], "i1"), [1, 200, 255]),
    ],
)
def test_bytes_have_the_sign_that_their_attributes_give(attributes, stored, meant):
    with netCDF4.Dataset("v.nc", "w") as file:
        file.createDimension("n", 3)
        variable = file.createVariable("v", stored.dtype, "n")
        variable.set_auto_maskandscale(False)
        variable[:] = stored
        variable.setncatts(attributes)
    np.testing.assert_allclose(fit_pca("v.nc", 1).explained_variance, np.var(meant, ddof=1))


def test_stations_and_partitions_are_labels():
    stations = field()[:, 0, :4].rename(lon="station").assign_coords(station=list("wxyz"))
    stations.to_netcdf("stations.nc", format="NETCDF3_CLASSIC")
    for options in {"select": "station=x,z"}, {"columns": "z,x"}, {"drop_columns": "[wy]"}:
        model = fit_pca("stations.nc", 2, **options)
        np.testing.assert_allclose(model.explained_variance, variances_of(stations.values[:, 1::2]))
    frame = table_with(site=np.repeat(["a b", "c"], 12), month=np.repeat([9, 10, 11, 12], 6))
    frame.to_parquet("parts", partition_cols=["site", "month"])
    assert selected("parts", "site=a b") == those(frame.site == "a b")
    assert selected("parts", "month=10:11") == those(frame.month.between(10, 11))


def test_what_is_no_date_is_refused():
    with pytest.raises(InputError, match="holds no dates"):
        fit_pca(table_with(day=20200101 + np.arange(9)), 1, select="day.month=1")


def test_fractions_of_a_second():
    times = pd.date_range("2020", periods=40, freq="250ms")
    wanted = slice(times[5].to_datetime64(), times[12].to_datetime64())
    assert selected(table_with(time=times), {"time": wanted}) == those(
        (times >= times[5]) & (times <= times[12])
    )


@pytest.mark.parametrize("suffix", ["h5", "nc", "csv", "parquet"])
def test_scores_carry_the_months_that_bounds_give(suffix):
    run = stamped_at_their_end()
    model = fit_pca(run, 2, center_by="time.month", detrend=True)
    mpipca.transform(model, run, f"scores.{suffix}")
    for scores in f"scores.{suffix}", mpipca.transform(model, run):
        np.testing.assert_allclose(mpipca.inverse(model, scores), run.v, atol=1e-9)
