"""--average and --baseline, against xarray."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import field
from jobs import cli, record, refusal
from matrices import decaying, variances_of

import mpipca
from mpipca import InputError, fit_kmeans, fit_pca

FREQUENCIES = {"year": "YS", "season": "QS-DEC", "month": "MS", "day": "D"}


def flat(data):
    rows = data.values.reshape(len(data), -1)
    return rows[:, ~np.isnan(rows).all(axis=0)]


def series(times):
    return xr.DataArray(decaying(len(times), 4), {"time": times}, ("time", "cell"), "v")


def averaged(given, period, **options):
    """The rows that --average gives, with their dates."""
    model = fit_pca(decaying(9, 4), 4)
    with warnings.catch_warnings(action="ignore"):
        return mpipca.inverse(model, mpipca.transform(model, given, average=period, **options))


def anomalies(data):
    return (data.groupby("time.month") - data.groupby("time.month").mean()).drop_vars("month")


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("period", "whole"), [("year", slice(1, -1)), ("season", slice(1, -1)), ("month", slice(None))]
)
@pytest.mark.quick_cases(1)
def test_means_of_a_real_field(shared, period, whole):
    path = shared / "netcdf4/ostia_monthly.nc"
    sst = xr.load_dataset(path).surface_temperature.astype(float)
    means = sst.resample(time=FREQUENCIES[period]).mean()[whole]
    done = cli("pca", path, f"--average {period} -k 2 -o model.h5", ranks=3)
    model = mpipca.load_model("model.h5")
    np.testing.assert_allclose(model.explained_variance, variances_of(flat(means))[:2], 1e-6)
    assert ("cuts short" in done.stderr) == (period != "month")
    cli("transform model.h5", path, "--split columns -o scores.nc", ranks=2)
    scores = xr.load_dataset("scores.nc").scores
    np.testing.assert_allclose(scores.var("time", ddof=1), model.explained_variance, 1e-5)
    np.testing.assert_array_equal(scores.time, sst.time.resample(time=FREQUENCIES[period]).first()[whole])
    np.testing.assert_allclose(model.transform(sst), scores, atol=1e-3)


@pytest.mark.parametrize(
    ("times", "period", "whole"),
    [
        (pd.date_range("2000-01", "2003-12", freq="MS"), "year", slice(None)),
        (pd.date_range("2000-01-31", "2003-12-31", freq="ME"), "year", slice(None)),
        (pd.date_range("2000-02", "2003-11", freq="MS"), "year", slice(1, -1)),
        (pd.date_range("2000-07", "2002-12", freq="MS"), "year", slice(1, None)),
        (pd.date_range("2000-01", "2000-12", freq="MS"), "season", slice(1, -1)),
        (pd.date_range("1999-12", "2003-02", freq="MS"), "season", slice(None)),
        (pd.date_range("2000-03", "2003-01", freq="MS"), "season", slice(-1)),
        (pd.date_range("2000-01-02", "2000-06-30"), "month", slice(1, None)),
        (pd.date_range("2000-01-01", "2001-02-27"), "month", slice(-1)),
        (pd.date_range("2000-01-01", "2000-02-20"), "month", slice(-1)),
        (pd.bdate_range("2000-01-01", "2000-09-30"), "month", slice(None)),
        (pd.date_range("2000-01-01T06", "2000-01-09T18", freq="6h"), "day", slice(1, None)),
        (xr.date_range("0001-01-01", "0003-12-30", calendar="360_day"), "season", slice(1, -1)),
    ],
)
def test_only_periods_that_are_cut_short_are_dropped(times, period, whole):
    data = series(times)
    wanted = data.resample(time=FREQUENCIES[period]).mean()[whole]
    np.testing.assert_allclose(averaged(data, period), wanted, atol=1e-9)
    shuffled = averaged(data[np.random.default_rng(0).permutation(len(data))], period, sample_axis=0)
    np.testing.assert_allclose(shuffled.sortby("time"), wanted, atol=1e-9)


def test_a_selection_comes_first():
    data = series(pd.date_range("2000", periods=72, freq="MS"))
    summers = data.sel(time=data.time.dt.season == "JJA").groupby("time.year").mean()
    np.testing.assert_allclose(averaged(data, "year", select="time.season=JJA"), summers, atol=1e-9)
    winters = averaged(data, "season", select=["time.month=12,1,2", "time=2001:2004"])
    np.testing.assert_allclose(winters, data.resample(time="QS-DEC").mean()[8:20:4], atol=1e-9)
    assert winters.time.dt.strftime("%Y-%m").values.tolist() == ["2001-12", "2002-12", "2003-12"]


def test_members_are_averaged_apart():
    members = xr.concat([field(seed=seed) for seed in range(3)], "member")
    wanted = variances_of(members.resample(time="YS").mean().transpose("member", ...).values.reshape(12, -1))[
        :2
    ]
    for number, member in enumerate(members):
        member.to_netcdf(f"member{number}.nc")
    for axes in "member,time", "time,member":
        model = fit_pca(members, 2, sample_axis=axes, average="year")
        np.testing.assert_allclose(model.explained_variance, wanted)
    assert mpipca.transform(model, members).shape == (4, 3, 2)
    with pytest.warns(UserWarning, match="ensemble"):
        np.testing.assert_allclose(fit_pca(".", 2, average="year").explained_variance, wanted)


def test_tables_weights_and_gaps():
    data = series(pd.date_range("2000", periods=48, freq="MS"))
    frame = data.to_pandas().rename(columns=str).assign(days=data.time.dt.days_in_month.values)
    frame.to_csv("table.csv")
    weighted = data.weighted(data.time.dt.days_in_month)
    wanted = [data.sel(time=str(year)).weighted(weighted.weights).mean("time") for year in range(2000, 2004)]
    model = fit_pca("table.csv", 2, average="year", row_weights="days")
    np.testing.assert_allclose(model.explained_variance, variances_of(np.array(wanted))[:2])
    data[17, 2] = np.nan
    data.to_netcdf("gap.nc")
    assert "row 17, column 2 is missing" in refusal("pca gap.nc --average year -k 1 -o model.h5")
    cli("convert gap.nc --average year --missing mean -o means.nc")
    np.testing.assert_allclose(xr.load_dataarray("means.nc"), data.resample(time="YS").mean())
    with pytest.raises(InputError, match="needs the rows' dates"):
        fit_pca(data.values, 1, average="year")


@pytest.mark.mpi
def test_anomalies_of_a_real_field_are_projected_as_they_are(shared):
    path = shared / "netcdf4/ostia_monthly.nc"
    sst = xr.load_dataset(path).surface_temperature.astype(float).drop_encoding()
    anomalies(sst).rename(sst.name).to_netcdf("anomalies.nc")
    (sst + 3).to_netcdf("warmer.nc")
    model = fit_pca(path, 3, center_by="time.month", feature_weights="coslat", output="model.h5")
    wanted, loss = model.transform(sst), record("evaluate model.h5", path)["reconstruction_error"]
    for name, baseline in ("anomalies.nc", "none"), ("warmer.nc", "own"), ("anomalies.nc", "own"):
        done = cli(f"transform model.h5 {name} --baseline {baseline} -o scores.nc", ranks=2)
        np.testing.assert_allclose(xr.load_dataset("scores.nc").scores, wanted, atol=1e-3)
        assert "--baseline" not in done.stderr
        found = record(f"evaluate model.h5 {name} --baseline {baseline}", ranks=2)
        np.testing.assert_allclose(found["reconstruction_error"], loss, 1e-5)
    for command in "transform model.h5 anomalies.nc -o scores.nc", "evaluate model.h5 anomalies.nc":
        for split in "rows", "columns":
            assert "--baseline none" in cli(command, "--split", split, ranks=2).stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("steps", [{}, {"center_by": "time.month", "detrend": True}])
@pytest.mark.parametrize("scaling", [{}, {"standardize": True, "clip": 2.0}])
@pytest.mark.parametrize("fit", [fit_pca, fit_kmeans])
def test_baselines_with_other_steps(fit, steps, scaling):
    sst = field()
    sst[:, 0, 0] = np.nan
    design = np.column_stack([pd.get_dummies(sst.time.dt.month), (sst.time - sst.time[0]).dt.days]).astype(
        float
    )
    design = design if steps else np.ones((48, 1))
    departures = sst - (design @ np.linalg.pinv(design) @ sst.values.reshape(48, -1)).reshape(sst.shape)
    model = fit(sst, 3, **steps, **scaling)
    wanted = mpipca.transform(model, sst)
    np.testing.assert_allclose(
        mpipca.transform(model, sst + 5, baseline="own"), wanted, atol=0.2 if scaling else 1e-8
    )
    np.testing.assert_allclose(
        mpipca.transform(model, departures.values, baseline="none"), wanted, atol=0.2 if scaling else 1e-8
    )
    if not scaling:
        with pytest.warns(UserWarning, match="baseline='none'"):
            mpipca.transform(model, departures)
    if fit is fit_pca and not scaling:
        back = mpipca.inverse(model, wanted, baseline="none") - mpipca.inverse(model, wanted)
        np.testing.assert_allclose(back, departures - sst, atol=1e-8)


def test_gaps_are_filled_in_the_baselines_own_units():
    sst = field()
    sst[5, 1, 1] = np.nan
    model = fit_pca(sst, 2, missing="mean")
    wanted = model.transform(sst)
    np.testing.assert_allclose(mpipca.transform(model, sst + 9, baseline="own"), wanted, atol=1e-9)
    np.testing.assert_allclose(
        mpipca.transform(model, sst - sst.mean("time"), baseline="none"), wanted, atol=1e-9
    )
