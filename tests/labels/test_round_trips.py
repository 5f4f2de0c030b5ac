"""xarray, pandas and anndata write random labels, types and attributes. mpipca reads what they read."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jobs import cli
from matrices import decaying, variances_of
from scipy import sparse

import mpipca

N, D = 12, 5
WORDS = ["oslo", "", "são paulo", "a/b", "=x", "7", "a,b", "NA", "north east", "-1.5", "東京", "z"]
ATTRIBUTES = [True, None, "µm", [[1, 2], [3]], {"a": [1]}, [], 2**70, ["a", "b"], [1, "b"], 1.5]
pytestmark = pytest.mark.filterwarnings("ignore")


def pick(random, choices):
    return choices[random.integers(len(choices))]


def axis_of(random, n):
    """Distinct values of a random type, or None."""
    steps = np.sort(random.choice(60, n, replace=False))
    choices = [
        None,
        steps.astype(pick(random, ["i1", "u2", "i8", "f4", "f8"])),
        2**60 + steps,
        1.7e9 + steps / 4,
        np.array(WORDS[:n], pick(random, [object, str])),
        np.array([f"s{step}" for step in steps], "S"),
        pd.Timestamp("1999-12-31") + pd.to_timedelta(steps, pick(random, ["D", "h", "s", "us"])),
        pd.to_timedelta(steps, pick(random, ["D", "h"])),
        xr.date_range("0850", periods=n, freq="MS", calendar=pick(random, ["noleap", "360_day", "julian"])),
    ]
    return pick(random, choices)


def column_of(random, n, with_dates=True):
    """A label of a random type, often with gaps."""
    codes = random.integers(3, size=n)
    choices = [
        pd.Series(codes + 2**60),
        pd.Series(codes, dtype="Int32"),
        pd.Series(codes > 0, dtype="boolean"),
        pd.Series(codes / 10, dtype="f4"),
        pd.Series(pd.Categorical.from_codes(codes, ["", "b", "a"])),
        pd.Series(pd.Categorical.from_codes(codes, [3, 1, 2])),
    ]
    if with_dates:
        zone = pick(random, [None, "America/New_York"])
        choices += [
            pd.Series(pd.date_range("2021-03-13", periods=n, freq="5h", tz=zone)),
            pd.Series(WORDS[:n]),
        ]
    column = pick(random, choices)
    return (
        column if column.dtype == np.int64 else column.where(random.random(n) < pick(random, [0.7, 1]), None)
    )


def write_field(random):
    dimensions = pick(
        random, [("time", "cell"), ("mode", "component"), ("row", "cluster"), ("component", "mode")]
    )
    coordinates = {name: axis_of(random, size) for name, size in zip(dimensions, (N, D), strict=True)}
    coordinates = {name: (name, values) for name, values in coordinates.items() if values is not None}
    further = {
        "flag": (dimensions[0], random.random(N) < 0.5),
        "run": pick(random, [3, "first", np.datetime64("2000", "ns")]),
    }
    further |= {"seen": (dimensions[0], pd.date_range("2000", periods=N).where(np.arange(N) != 3))}
    further |= {"place": (dimensions[1], WORDS[-D:]), "scores": (dimensions[1], np.arange(D) / 2)}
    coordinates |= {name: one for name, one in further.items() if random.random() < 0.3}
    values = (20 * decaying(N, D, seed=random.integers(99))).astype(pick(random, ["f4", "f8", "i2"]))
    data = xr.DataArray(values, coordinates, dimensions, "v")
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 2.0, "_FillValue": -1000}
    data.encoding = pick(random, [{}, {"_FillValue": -999}, packing]) if values.dtype.kind == "f" else {}
    if random.random() < 0.5:
        data.to_netcdf("v.nc")
        return "v.nc", xr.load_dataarray("v.nc", decode_timedelta=True)
    for owner in data, *data.coords.values():
        owner.attrs["note"] = pick(random, ATTRIBUTES)
    data.to_dataset().to_zarr("v.zarr", zarr_format=pick(random, [2, 3]), consolidated=False)
    return pick(random, ["v.zarr", "v.zarr/v"]), xr.open_zarr(
        "v.zarr", consolidated=False, decode_timedelta=True
    ).v.load()


def assert_same_axis(found, wanted):
    found, wanted = (
        one.values.astype(str) if one.dtype.kind == "S" else one.values for one in (found, wanted)
    )
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.quick_cases(10)
def test_fields(seed):
    path, theirs = write_field(np.random.default_rng(seed))
    for door in path, theirs:
        model = mpipca.fit_pca(door, D, sample_axis=0, output="model.h5")
        np.testing.assert_allclose(model.explained_variance, variances_of(theirs.values), 1e-5)
        assert model.to_xarray()["components"].shape == (D, D)
        for suffix in "h5", "csv", "parquet", "nc":
            mpipca.transform("model.h5", path, f"scores.{suffix}")
        mpipca.inverse("model.h5", "scores.nc", "back.nc")
        for back in (
            xr.load_dataarray("back.nc", decode_timedelta=True),
            mpipca.inverse(model, mpipca.transform(model, door)),
        ):
            np.testing.assert_allclose(back, theirs, atol=1e-3)
            for name, own in zip(theirs.dims, back.dims, strict=True):
                if name in theirs.coords:
                    assert_same_axis(back[own], theirs[name])
    if seed < 8:
        cli("export model.h5 -o vectors.nc")
        assert xr.load_dataset("vectors.nc")["components"].shape == (D, D)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.quick_cases(15)
def test_tables(seed):
    random = np.random.default_rng(seed)
    values = (20 * decaying(N, D, seed=seed)).round(2)
    frame = pd.DataFrame(values, columns=["a", "-b", "c d", "7", "é"]).astype(
        {"a": pick(random, ["f8", "Float64"])}
    )
    frame["label"] = column_of(random, N)
    index = axis_of(random, N)
    if index is not None and not isinstance(index, xr.CFTimeIndex):
        frame.index = pd.Index(index, name=pick(random, [None, "key"]))
    frame.to_parquet("t.parquet")
    theirs = pd.read_parquet("t.parquet")
    for door in "t.parquet", theirs:
        model = mpipca.fit_pca(door, 2, drop_columns="label")
        np.testing.assert_allclose(model.explained_variance, variances_of(values)[:2])
        for suffix in "h5", "csv", "nc", "h5ad", "parquet":
            mpipca.transform(model, door, f"scores.{suffix}", keep="label")
        for scores in pd.read_parquet("scores.parquet"), mpipca.transform(model, door, keep="label"):
            assert scores.label.isna().tolist() == theirs.label.isna().tolist()
            found, wanted = scores.label.dropna(), theirs.label.dropna()
            if isinstance(wanted.dtype, pd.DatetimeTZDtype):
                found = pd.to_datetime(found, utc=True)
            assert found.tolist() == wanted.tolist()
    pd.testing.assert_index_equal(scores.index, theirs.index)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.quick_cases(8)
def test_cells(seed):
    random = np.random.default_rng(seed)
    counts = random.poisson(2, (N, D)).astype(pick(random, ["f4", "i4", "u2", "f8"]))
    obs = pd.DataFrame({f"o{n}": column_of(random, N, False) for n in range(4)}).set_axis(
        [f"c{n}" for n in range(N)]
    )
    var = pd.DataFrame({f"v{n}": column_of(random, D, False) for n in range(2)}).set_axis(WORDS[-D:])
    var = var.select_dtypes(exclude="boolean")  # which become masks
    data = anndata.AnnData(pick(random, [np.asarray, sparse.csr_matrix, sparse.csc_matrix])(counts), obs, var)
    data.uns["log1p"] = pick(random, [{"base": None}, {"base": 2}, {}])
    path = pick(random, ["c.h5ad", "c.zarr"])
    with warnings.catch_warnings(action="ignore"):
        data.write_h5ad(path) if path.endswith("h5ad") else data.write_zarr(path)
    for door in path, data, *([anndata.read_h5ad(path, backed="r")] if path.endswith("h5ad") else []):
        model = mpipca.fit_pca(door, 2)
        np.testing.assert_allclose(model.explained_variance, variances_of(counts)[:2], 1e-6)
        mpipca.transform(model, door, "scores.h5ad")
        for scores in anndata.read_h5ad("scores.h5ad"), mpipca.transform(model, door):
            for found, wanted in (scores.obs, obs), (scores.var, var):
                assert found.index.tolist() == wanted.index.tolist()
                for name, column in wanted.items():
                    assert found[name].isna().tolist() == column.isna().tolist()
                    assert found[name].dropna().tolist() == column.dropna().tolist()
