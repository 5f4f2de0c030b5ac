"""What has a name is matched by it, and a format means the same by every door."""

import uuid
from datetime import date
from decimal import Decimal
from pathlib import Path

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
import zarr
from fields import cells, field
from jobs import cli, record, refusal
from matrices import decaying, variances_of
from scipy import sparse

import mpipca
from mpipca import InputError, fit_kmeans, fit_pca

ROWS = decaying(40, 4, offset=3)
FRAME = pd.DataFrame(ROWS, [f"r{number}" for number in range(40)], list("abcd"))
WEIGHTS = pd.Series([1.0, 2, 3, 4], list("abcd"), name="weight")


def assert_fits(given, rows, k=2, **options):
    np.testing.assert_allclose(fit_pca(given, k, **options).explained_variance, variances_of(rows)[:k], 1e-6)


def stations():
    return xr.DataArray(ROWS, {"time": pd.date_range("2000", periods=40), "station": list("abcd")}, name="t")


def write_10x(folder, counts, symbols, name="matrix.mtx"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    scipy.io.mmwrite(f"{folder}/{name}", sparse.coo_array(counts.T))
    Path(folder, "barcodes.tsv").write_text("".join(f"cell{row}\n" for row in range(len(counts))))
    Path(folder, "features.tsv").write_text("".join(f"id{n}\t{one}\n" for n, one in enumerate(symbols)))


def test_weights_of_features_go_by_name():
    backwards = WEIGHTS[::-1]
    backwards.to_csv("w.csv")
    backwards.rename_axis("station").to_xarray().to_netcdf("w.nc")
    for data in FRAME, stations():
        for weights in "w.csv", "w.nc", backwards, backwards.to_dict(), backwards.to_frame().T:
            assert_fits(data, ROWS * WEIGHTS.values, feature_weights=weights)
    with pytest.raises(InputError, match=r"lacks columns.*'a'"):
        fit_pca(FRAME, 1, feature_weights=backwards.rename({"a": "e"}))


def test_weights_of_rows_go_by_name_or_time():
    copies = pd.Series(np.arange(40) % 3, FRAME.index, name="copies")
    copies[::-1].to_csv("w.csv")
    by_time = copies.set_axis(stations().indexes["time"])[::-1]
    by_time.to_xarray().to_netcdf("w.nc")
    by_time.to_csv("dated.csv")
    for data, weights in (
        (FRAME, "w.csv"),
        (FRAME, copies[::-1]),
        (stations(), "w.nc"),
        (stations(), "dated.csv"),
    ):
        assert_fits(data, ROWS.repeat(copies, axis=0), row_weights=weights)
    with pytest.raises(InputError, match=r"lacks rows.*r0"):
        fit_pca(FRAME, 1, row_weights=copies[1:])


@pytest.mark.parametrize("axis", ["station", "auxiliary"])
def test_stations_go_by_name(axis):
    data = (
        stations()
        if axis == "station"
        else stations().rename(station="n").assign_coords(name=("n", list("abcd"))).drop_vars("n")
    )
    data[:15].to_netcdf("a.nc")
    data[15:, ::-1].to_netcdf("b.nc", format="NETCDF3_CLASSIC")
    assert_fits(["a.nc", "b.nc"], ROWS)
    fit_pca("a.nc", 2, output="model.h5")
    model = mpipca.load_model("model.h5")
    for other in data[:, [2, 0, 3, 1]], FRAME[list("dcba")]:
        np.testing.assert_allclose(model.transform(other), model.transform(ROWS))


def test_axes_are_compared_in_one_unit():
    def along(values, units):
        return xr.DataArray(ROWS, {"step": ("step", values, {"units": units})}, ("n", "step"))

    model = fit_pca(along([24, 48, 72, 96], "hours"), 2)
    np.testing.assert_allclose(model.transform(along([1, 2, 3, 4], "days")[:, ::-1]), model.transform(ROWS))
    with pytest.raises(InputError, match="Regrid"):
        model.transform(along([24, 48, 72, 96], "days"))
    with pytest.raises(InputError, match="other values"):
        fit_pca(along(1.7e9 + np.arange(4), "s"), 2).transform(along(1.7e9 + 2 + np.arange(4), "s"))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "nc"])
def test_scores_are_found_among_their_labels(suffix):
    frame = FRAME.assign(site=100 + np.arange(40) % 3, size=np.arange(40.0))
    model = fit_pca(frame, 4, center_by="site", drop_columns="size")
    mpipca.transform(model, frame, f"scores.{suffix}", keep="size")
    np.testing.assert_allclose(mpipca.inverse(model, f"scores.{suffix}").to_numpy()[:, -4:], ROWS)
    scores = mpipca.transform(model, frame)
    np.testing.assert_allclose(model.inverse(scores.iloc[:, ::-1]), ROWS)
    with pytest.raises(InputError, match="components 1, 3"):
        mpipca.inverse(model, scores[["site", "PC1", "PC3"]])


def test_centres_are_scores_by_their_names():
    model = fit_pca(FRAME, 3)
    clusters = fit_kmeans(mpipca.transform(model, FRAME)[["PC3", "PC1"]], 2)
    wanted = model.mean + clusters.cluster_centers @ model.components[[2, 0]]
    np.testing.assert_allclose(mpipca.inverse(model, clusters), wanted)
    scores = mpipca.transform(model, stations())
    np.testing.assert_allclose(mpipca.inverse(model, fit_kmeans(scores[:, [2, 0]], 2)), wanted)
    np.testing.assert_allclose(
        mpipca.inverse(model, scores, select="mode=1:2"), model.inverse(scores[:, :2].values)
    )


def test_our_csv_gives_back_the_names_that_it_escaped():
    names = ["-x", "'=y", "@z", "'plain"]
    FRAME.set_axis(names, axis=1).rename(index={"r0": "=1+1"}).to_parquet("table.parquet")
    cli("convert table.parquet -o copy.csv")
    assert not any(
        cell.startswith(tuple("=@")) for cell in Path("copy.csv").read_text().replace("\n", ",").split(",")
    )
    model = fit_pca("copy.csv", 2)
    assert model.feature_names == names and mpipca.transform(model, "copy.csv").index[0] == "=1+1"


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_trend_runs_along_a_tables_dates(zone):
    times = pd.date_range("2001-03-20", periods=4000, freq="5h", tz=zone)[np.r_[:20, 3980:4000]]
    days = ((times - times[0]) / pd.Timedelta("1D")).to_numpy()
    frame = pd.DataFrame(ROWS + days[:, None] / 50, times, list("abcd"))
    frame.to_csv("index.csv")
    frame.to_parquet("index.parquet")
    frame.rename_axis("seen").reset_index().assign(name=FRAME.index).iloc[:, ::-1].to_parquet(
        "column.parquet"
    )
    frame.to_hdf("fixed.h5", key="frame")
    frame.to_hdf("table.h5", key="frame", format="table")
    residuals = (
        frame.values
        - np.polynomial.polynomial.polyval(days, np.polynomial.polynomial.polyfit(days, frame.values, 1)).T
    )
    for door in (
        frame,
        "index.csv",
        "index.parquet",
        "column.parquet",
        *([] if zone else ["fixed.h5", "table.h5"]),
    ):
        assert_fits(door, residuals, detrend=True)
    model = fit_pca("column.parquet", 4, detrend=True)
    for door, scores in ("index.csv", "s.csv"), ("column.parquet", "s.h5"), ("index.parquet", "s.nc"):
        mpipca.transform(model, door, scores)
        back = np.asarray(mpipca.inverse(model, scores))
        np.testing.assert_allclose(back[:, ::-1], frame.values)


@pytest.mark.parametrize("version", [2, 3])
def test_packing_and_gaps_count_by_every_door(version):
    values = ROWS.round(2)
    values[:, 1] = np.nan
    data = xr.Dataset({"v": (("time", "cell"), values), "w": (("time", "cell"), values)})
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -99}
    encoding = {"v": packing, "w": {"_FillValue": -99.0}}
    data.to_zarr("v.zarr", encoding=encoding, zarr_format=version, consolidated=False)
    data.to_netcdf("v.nc", encoding=encoding)
    raw = xr.open_dataset("v.nc", mask_and_scale=False)
    zarr.open_group("v.zarr").create_array("note", data=np.arange(3))
    with h5py.File("v.nc") as file:
        for name in "vw":
            for door in f"v.zarr/{name}", zarr.open(f"v.zarr/{name}"), raw[name], file[name]:
                assert_fits(door, np.delete(values, 1, axis=1))
            assert_fits("v.zarr", np.delete(values, 1, axis=1), dataset=name)


def test_parquet_gives_the_column_that_is_named():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(40, 2, 2))
    pq.write_table(pa.table({"id": np.arange(40), "tensor": tensors}), "t.parquet")
    assert_fits("t.parquet", ROWS, dataset="tensor")
    FRAME.to_parquet("plain.parquet")
    with pytest.raises(InputError, match="no column 'a' of lists"):
        fit_pca("plain.parquet", 1, dataset="a")
    pq.write_table(pa.table({"e": [[np.nan], [], None, *ROWS.tolist(), [None]]}), "failed.parquet")
    assert_fits("failed.parquet", ROWS, missing="drop-rows")


def test_kept_labels_keep_their_types_and_gaps():
    def some(*values, kind=None):
        return pa.array([*values, None] * 10, kind)

    labels = {
        "binary": some(b"\xff\0", b"a", b""),
        "day": some(date(2020, 1, 1), date(1500, 3, 1), date(2020, 1, 3)),
        "price": some(Decimal("1.10"), Decimal("-2.00"), Decimal("0.01")),
        "text": some("", "=a", "b"),
        "whole": some(2**62 + 1, -1, 0),
        "flag": some(True, False, True),
        "moment": some(1, 10**18 + 1, 7, kind=pa.timestamp("ns")),
        "zoned": some(1, 10**18 + 1, 7, kind=pa.timestamp("ns", "Asia/Kolkata")),
        "category": some("x", "y", "x").dictionary_encode(),
    }
    if hasattr(pa, "uuid"):
        labels["uuid"] = some(*(uuid.UUID(int=n).bytes for n in range(3)), kind=pa.binary(16)).cast(pa.uuid())
    table = pa.table({**labels, "embedding": ROWS.tolist()})
    pq.write_table(table[:13], "a.parquet")
    pq.write_table(table[13:], "b.parquet")
    model = fit_pca("a.parquet", 2)
    mpipca.transform(model, ["a.parquet", "b.parquet"], "out.parquet", keep=list(labels), row_range="2:")
    found = pq.read_table("out.parquet")
    for name in labels:
        assert (
            found[name].type == table[name].type and found[name].to_pylist() == table[name][2:].to_pylist()
        ), name
    for suffix in "csv", "h5", "nc", "h5ad":
        mpipca.transform(model, "a.parquet", f"out.{suffix}", keep=list(labels))
    written = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert written.whole[:4].tolist() == [str(2**62 + 1), "-1", "0", ""] and written.moment[3] == ""


def test_repeated_symbols_match_those_that_anndata_numbered():
    counts = cells().X.toarray()[:, -5:]
    write_10x("sample", counts, "ABACA")
    unique = anndata.AnnData(counts, var=pd.DataFrame(index=["A", "B", "A-1", "C", "A-2"]))
    for fitted, other in (unique, "sample"), ("sample", unique):
        for columns in None, [2, 3]:
            model = fit_pca(fitted, 2, columns=columns)
            scores = mpipca.transform(model, other).obsm["X_pca"]
            np.testing.assert_allclose(scores, model.transform(counts), atol=1e-5)


def test_logarithms_are_turned_back_by_their_base():
    natural = cells(d=200)
    natural.X = natural.X.log1p().astype(float)
    decimal = anndata.AnnData(natural.X / np.log(10), uns={"log1p": {"base": 10}})
    decimal.write_h5ad("decimal.h5ad")
    for door in decimal, "decimal.h5ad":
        found, wanted = (fit_pca(one, 1, variable_genes=30).feature_index for one in (door, natural))
        np.testing.assert_array_equal(found, wanted)


def test_folders_with_a_meaning_are_not_stacked():
    counts = cells().X.toarray()[:, -5:]
    write_10x("outs/raw_feature_bc_matrix", counts, "ABCDE")
    write_10x("outs/filtered_feature_bc_matrix", counts[:50], "ABCDE")
    for name in "spliced.mtx", "unspliced.mtx":
        write_10x("velocity", counts, "ABCDE", name)
    Path("lake/_delta_log").mkdir(parents=True)
    FRAME.to_parquet("lake/part-0.parquet")
    for folder, cause in ("outs", "filtered one"), ("velocity", "same cells"), ("lake", "Delta Lake"):
        with pytest.raises(InputError, match=cause):
            fit_pca(folder, 1)
    assert_fits("velocity/spliced.mtx", counts)


def test_named_columns_of_snapshots():
    snapshots = decaying(9, 30).reshape(9, 10, 3)
    for step, values in enumerate(snapshots):
        frame = pd.DataFrame(values, columns=list("uvp")).assign(part="wing")
        frame.iloc[:, :: (-1) ** step].to_csv(f"step{step}.csv", index=False)
    for options in {"columns": "u,v"}, {"drop_columns": "p,part"}:
        assert_fits(".", snapshots[:, :, :2].reshape(9, -1), sample_axis="file", **options)


def test_two_variables_with_integer_times():
    xr.merge([field("u"), field("v", seed=1)]).to_netcdf("wind.nc")
    both = np.hstack([field(seed=seed).values.reshape(48, -1) for seed in (0, 1)])
    assert_fits("wind.nc", both, dataset=["u", "v"])
    facts = record("info wind.nc")
    assert facts["dataset u"]["feature_shape"] == facts["dataset v"]["feature_shape"] == [7, 8]


def test_matlab_matrices_that_are_logical_or_beside_objects():
    scipy.io.savemat("flags.mat", {"X": sparse.csc_matrix(ROWS > 3)})
    assert_fits("flags.mat", ROWS > 3)

    def tagged(kind, content):
        return np.array([kind, len(content)], "u4").tobytes() + content.ljust(
            -(-len(content) // 8) * 8, b"\0"
        )

    scipy.io.savemat("both.mat", {"X": ROWS})
    flags = {
        name: tagged(6, np.array([number, 0], "u4").tobytes())
        for name, number in (("object", 17), ("u4", 13))
    }
    handle = flags["u4"] + tagged(5, np.ones(2, "i4").tobytes()) + tagged(1, b"") + tagged(6, bytes(4))
    names = b"".join(tagged(1, word) for word in (b"when", b"MCOS", b"datetime"))
    with open("both.mat", "ab") as file:
        file.write(tagged(14, flags["object"] + names + tagged(14, handle)))
    assert_fits("both.mat", ROWS)


@pytest.mark.parametrize("dtype", ["f2", "u2", "i2", "?"])
def test_netcdf_gives_back_every_value_that_convert_wrote(dtype):
    values = (
        np.array([[65535, 1], [-32767, 0], [3, 1]]).astype(dtype) if dtype != "f2" else ROWS.astype(dtype)
    )
    np.save("v.npy", values)
    cli("convert v.npy -o v.nc")
    assert_fits("v.nc", values.astype(float), 1)


def test_dates_that_numpy_lacks_go_to_parquet_as_text():
    times = ("time", np.arange(40), {"units": "days since 1500-02-01"})
    data = xr.DataArray(ROWS, {"time": times}, ("time", "cell"))
    mpipca.transform(fit_pca(data, 1), data, "s.parquet")
    assert pd.read_parquet("s.parquet").time[28] == "1500-02-29"


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("era5.grib", b"GRIB\0\0\0\2", "cdo -f nc4 copy era5.grib era5.nc"),
        ("gfs.f000", b"GRIB\0\0\0\2", "cdo"),
        ("scene.tif", b"II*\0", "rioxarray.open_rasterio('scene.tif')"),
        ("scene.hdr", b"ENVI\n", "spectral.open_image"),
        ("run.xtc", b"\0\0\7\xcb", "superpose"),
        ("run", b"T\0\0\0CORD", "mdtraj"),
    ],
)
def test_other_formats_get_a_conversion(name, start, advice):
    Path(name).write_bytes(start + bytes(40))
    with pytest.raises(InputError) as refused:
        fit_pca(name, 1)
    assert advice in str(refused.value)


def test_refusals_give_advice_that_works():
    with pytest.raises(InputError, match="another analysis"):
        fit_pca(ROWS * 1j, 1)
    with netCDF4.Dataset("ragged.nc", "w") as file:
        file.createDimension("n", 2)
        file.createVariable("v", file.createVLType("f8", "row"), "n")[0] = np.ones(3)
    with pytest.raises(InputError, match="no numeric array"):
        fit_pca("ragged.nc", 1)
    fit_pca(field(), 1, output="model.h5")
    field().assign_coords(lat=field().lat + 1).to_netcdf("moved.nc")
    message = refusal("transform model.h5 moved.nc -o s.h5")
    assert "Regrid" in message and "--dataset" not in message


@pytest.mark.mpi
def test_a_copy_that_a_node_cannot_see_blames_the_outputs_folder():
    FRAME.to_csv("table.csv")
    unseen = """
import os
from mpipca.sources.stores.base import _Descriptor
start = _Descriptor.__init__
def missing(self, stamp):
    os.path.exists(stamp.path) and os.rename(stamp.path, stamp.path + ".elsewhere")
    start(self, stamp)
_Descriptor.__init__ = missing
"""
    assert "put the output on a shared file system" in refusal("pca table.csv -k 1 -o m.h5", patch=unseen)


def test_periods_count_as_dates_and_other_dates_get_a_warning():
    months = pd.period_range("2000", periods=40, freq="M")
    FRAME.assign(month=months).to_parquet("column.parquet")
    FRAME.set_axis(months).to_parquet("index.parquet")
    for path in "column.parquet", "index.parquet":
        found = record("pca", path, "--select time.month=1:6 -k 1 -o model.h5")
        np.testing.assert_allclose(found["explained_variance"], variances_of(ROWS[months.month < 7])[:1])
    FRAME.set_axis(months.strftime("%m/01/%Y")).to_csv("american.csv")
    with pytest.warns(UserWarning, match="no dates written like"):
        fit_pca("american.csv", 1, detrend=True)


def test_labels_of_any_type_reach_every_output():
    odd = {"bin": pd.cut(ROWS[:, 0], 3), "wait": pd.to_timedelta(range(40), "h"), "mixed": [1, "a"] * 20}
    times = ("time", np.arange(40.0), {"units": "days since the start"})
    for given, keep in (
        (FRAME.assign(**odd), list(odd)),
        (xr.DataArray(ROWS, {"time": times}, ("time", "x")), []),
    ):
        model = fit_pca(given, 1)
        for suffix in "h5", "csv", "nc", "parquet", "h5ad":
            mpipca.transform(model, given, f"scores.{suffix}", keep=keep)
        assert list(anndata.read_h5ad("scores.h5ad").obs) == (keep or ["time"])
        np.testing.assert_allclose(np.asarray(mpipca.transform(model, given)), model.transform(ROWS))
