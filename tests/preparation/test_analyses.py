"""Selecting, anomalies, filters and rotation, in every mode and both splits, against plain NumPy."""

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import cells, field
from jobs import STOP_AFTER, SUPPORT, cli, record, refusal, script
from matrices import SPLITS, assert_exact, assign, prepared, read, regression_residuals, svd

from mpipca import InputError, MpipcaWarning, fit_kmeans, fit_pca, load_model

MODES = ["regular", "power", "krylov", "tsqr"]


def anomalies(one):
    return regression_residuals(one, one.time.dt.month, (one.time - one.time[0]).dt.days.values)


def clipped(rows, limit):
    deviations = rows.std(axis=0, ddof=1)
    return np.clip(prepared(rows) / np.where(deviations > 0, deviations, 1), -limit, limit)


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("lat=-30:30", lambda one: one[:, 2:5]),
        ("latitude=50.2:-25.1", lambda one: one[:, 2:6]),
        ("lon=-100:50", lambda one: one[..., [0, 1, 6, 7]]),
        ("lon=120:280", lambda one: one[..., 3:7]),
        ("lon=-45,90", lambda one: one[..., [2, 7]]),
        ("time=2001-03:2002", lambda one: one[14:36]),
        ("time=:2000-06-01T00:00", lambda one: one[:6]),
        ("time=2001,2003-2", lambda one: one[[*range(12, 24), 37]]),
        ("time.month=12,1,2", lambda one: one[one.time.dt.season == "DJF"]),
        ("time.month=12:2", lambda one: one[one.time.dt.season == "DJF"]),
        (["time.season=JJA", "lat=0:"], lambda one: one[one.time.dt.season == "JJA"][:, 3:]),
        ({"lat": slice(0, 90), "time.year": [2000, 2003]}, lambda one: one[[*range(12), *range(36, 48)], 3:]),
    ],
)
@pytest.mark.parametrize("split", SPLITS)
def test_a_selection_keeps_its_grid(select, expected, split):
    whole = field()
    whole.to_netcdf("f.nc", encoding={"sst": {"chunksizes": (5, 2, 2), "zlib": True}})
    for given in ("f.nc", whole):
        model, part = fit_pca(given, 2, select=select, split=split), expected(whole)
        assert_exact(model.explained_variance, part.values)
        xr.testing.assert_equal(model.to_xarray().lon, part.lon)
        np.testing.assert_allclose(
            model.transform(whole[whole.time.isin(part.time)]),
            prepared(part.values) @ model.components.T,
            atol=1e-9,
        )


def test_chunks_outside_a_selection_are_not_read():
    import h5py

    whole = field()
    whole.to_netcdf("f.nc", encoding={"sst": {"chunksizes": (12, 7, 2), "zlib": True}})
    with h5py.File("f.nc", "r+") as file:
        for corner in [(12, 0, 0), (0, 0, 2), (24, 0, 4)]:
            file["sst"].id.write_direct_chunk(corner, b"not deflated")
    model = fit_pca("f.nc", 2, select=["time.year=2000,2002", "lon=-90:45"])
    assert_exact(model.explained_variance, whole[[*range(12), *range(24, 36)]][..., [0, 1, 6, 7]].values)


@pytest.mark.parametrize("split", SPLITS)
def test_a_region_of_a_curved_grid(split):
    values, latitudes = field().values, np.add.outer(np.arange(7) * 10.0, np.arange(8) * 3.0)
    coordinates = {"nav_lat": (("y", "x"), latitudes, {"units": "degrees_north"})}
    xr.Dataset({"t": (("time", "y", "x"), values)}, coordinates).to_netcdf("f.nc")
    model = fit_pca("f.nc", 2, select="lat=25:45", split=split, output="m.h5")
    assert_exact(model.explained_variance, values[:, (latitudes >= 25) & (latitudes <= 45)])
    assert model.feature_shape == (4, 8)
    cli("transform m.h5 f.nc -o s.h5")
    np.testing.assert_allclose(read("s.h5", "scores").var(axis=0, ddof=1), model.explained_variance)


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"select": "lat=80:90"}, "selects nothing.*75.3"),
        ({"select": "time=1990"}, "from 2000-01-01 to 2003-12-01"),
        ({"select": "time=2001-13"}, "no value or range"),
        ({"select": "depth=3"}, "no label 'depth'.*lat, lon, time"),
        ({"select": ["time.month=1", "time.season=JJA"]}, "selections before it"),
        ({"select": "lat"}, "LABEL=SPEC"),
        ({"center_by": "time.moon"}, "time.month"),
        ({"center_by": "time"}, "a group of its own"),
        ({"clip": 3}, "standardize=True"),
    ],
    ids=str,
)
def test_refusals_show_what_there_is(options, shown):
    with pytest.raises(InputError, match=shown):
        fit_pca(field(), 1, **options)


def test_a_group_that_the_model_never_saw():
    model = fit_pca(field(), 1, select="time.season=DJF", center_by="time.month")
    with pytest.raises(InputError, match=r"never saw time.month = 3, .*It has means for: 1, 2, 12"):
        model.transform(field())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("clip", [None, 1.5])
def test_anomalies_with_land_and_weights(mode, split, clip):
    whole = field()
    whole[:, 0, :2], whole[:, 1, 0] = np.nan, 271.35
    whole[:, 1, 1] = 280 + np.sin(whole.time.dt.month.values)  # all explained, and so not to be scaled up
    model = fit_pca(
        whole,
        3,
        center_by="time.month",
        detrend=True,
        standardize=bool(clip),
        clip=clip,
        feature_weights="coslat",
        mode=mode,
        split=split,
        tol=1e-8,
    )
    rows = anomalies(whole.fillna(0))
    rows[:, [0, 1, 8, 9]] = 0
    rows = (clipped(rows, clip) if clip else rows) * np.sqrt(np.cos(np.radians(whole.lat.values))).repeat(8)
    np.testing.assert_allclose(model.explained_variance, svd(rows)[0][:3], rtol=1e-8)
    np.testing.assert_allclose(
        model.transform(whole), prepared(rows) @ np.nan_to_num(model.components).T, atol=1e-8
    )


@pytest.mark.parametrize("mode", [*MODES, "kmeans", "cosine"])
@pytest.mark.parametrize(
    "steps",
    [{"clip": 0.8}, {"center_by": "obs/batch"}, {"center_by": "kind", "detrend": True, "clip": 1.2}],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.quick_cases(16)
def test_sparse_rows_through_every_step(mode, steps, is_weighted):
    whole = cells()
    whole.write_h5ad("c.h5ad")
    weights = whole.obs.weight.values if is_weighted else np.ones(240, int)
    rows = np.log1p(whole.X.toarray().astype(float))
    if "center_by" in steps:
        groups = whole.obs[steps["center_by"].removeprefix("obs/")]
        rows = regression_residuals(rows, groups, np.arange(240) if "detrend" in steps else None, weights)
    options = steps | {
        "log1p": True,
        "standardize": "clip" in steps,
        "row_weights": "weight" if is_weighted else None,
    }
    if mode == "cosine":
        options = options | {"clip": None, "standardize": False}
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    elif "clip" in steps:
        copies = rows.repeat(weights, axis=0)
        deviations = np.where(copies.std(axis=0) > 0, copies.std(axis=0, ddof=1), 1)
        rows = np.clip((rows - copies.mean(axis=0)) / deviations, -steps["clip"], steps["clip"])
    if mode in MODES:
        for split in SPLITS:
            model = fit_pca("c.h5ad", 3, mode=mode, split=split, tol=1e-8, mini_batch_size=70, **options)
            np.testing.assert_allclose(
                model.explained_variance, svd(rows.repeat(weights, axis=0))[0][:3], rtol=1e-8
            )
        return
    model = fit_kmeans("c.h5ad", 3, metric="cosine" if mode == "cosine" else None, tol=0, **options)
    labels = model.transform(whole)
    centres = np.array([np.average(rows[labels == one], 0, weights[labels == one]) for one in range(3)])
    centres /= np.linalg.norm(centres, axis=1, keepdims=True) if mode == "cosine" else 1
    assert model.inertia == pytest.approx(assign(rows, centres)[1] @ weights, rel=1e-9)


@pytest.mark.mpi
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.quick_cases(1)
def test_anomalies_there_and_back_through_a_checkpoint(split):
    whole = field()
    whole[:20].to_netcdf("a.nc")
    whole[20:].to_netcdf("b.nc")
    job = (
        f"pca a.nc b.nc --select lat=-30:30 --center-by time.month --detrend -k 24 --split {split} -o "
        "m.h5 --checkpoint c.h5 --mini-batch-size 8"
    )
    cli(job, "--checkpoint-every 0", patch=STOP_AFTER.format(1), status=75, ranks=2)
    assert "detrend = True" in refusal(job.replace("--detrend", ""))
    assert_exact(record(job, ranks=3)["explained_variance"], anomalies(whole[:, 2:5]))
    for scores in ("s.h5", "s.nc"):
        cli("transform m.h5 a.nc b.nc --select time=2001:2002 --split", split, "-o", scores, ranks=2)
        cli("inverse m.h5", scores, "--split", split, "-o back.nc", ranks=2)
        xr.testing.assert_allclose(xr.load_dataarray("back.nc"), whole[12:36, 2:5], atol=1e-9)
    with pytest.warns(MpipcaWarning, match="holds anomalies"):
        back = load_model("m.h5").inverse(read("s.h5", "scores"))
    np.testing.assert_allclose(back.reshape(24, -1), anomalies(whole[:, 2:5])[12:36], atol=1e-9)


@pytest.mark.mpi
def test_each_rank_gives_its_own_part_of_a_field():
    code = f"""
import sys; sys.path.insert(0, {str(SUPPORT)!r})
from mpi4py import MPI
import fields, mpipca
rank = MPI.COMM_WORLD.rank
own = fields.field()[[slice(17), slice(0), slice(17, None)][rank]]
model = mpipca.fit_pca(own, 2, select="time=2000-04:", center_by="time.month", detrend=True)
rank or print(*model.explained_variance)
"""
    assert_exact(np.array(script(code, 3).split(), float), anomalies(field()[3:]))


@pytest.mark.mpi
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.quick_cases(1)
def test_filtered_cells_keep_their_places_in_an_anndata(split):
    whole = cells()
    whole[:100].copy().write_h5ad("a.h5ad")
    whole[100:].copy().write_h5ad("b.h5ad")
    steps = "--min-genes 15 --min-cells 30 --normalize-total 100 --log1p --center-by obs/batch"
    cli("pca a.h5ad b.h5ad --select obs/pass_qc=true -k 3 -o m.h5 --split", split, steps, ranks=2)
    cli("transform m.h5 a.h5ad b.h5ad --select pass_qc=true -o out.h5ad --split", split, ranks=3)
    passed, out = whole[whole.obs.pass_qc], anndata.read_h5ad("out.h5ad")
    counts = passed.X.toarray().astype(float)
    is_kept = (counts > 0).sum(axis=1) >= 15
    is_common = (counts[is_kept] > 0).sum(axis=0) >= 30
    counts = counts[is_kept][:, is_common]
    rows = regression_residuals(
        np.log1p(100 * counts / counts.sum(axis=1, keepdims=True)), passed.obs.batch[is_kept]
    )
    assert 0 < is_kept.mean() < 1 and 0 < is_common.mean() < 1
    assert_exact(out.uns["pca"]["variance"], rows)
    np.testing.assert_allclose(out.obsm["X_pca"][is_kept], rows @ out.varm["PCs"][is_common], atol=1e-9)
    assert np.isnan(out.obsm["X_pca"][~is_kept]).all() and out.X is None
    pd.testing.assert_frame_equal(out.obs.drop(columns="file"), passed.copy().obs)
    pd.testing.assert_frame_equal(out.var, whole.var)
    assert np.isnan(fit_pca(passed, 1, min_genes=15).transform(passed)[:, 0]).tolist() == (~is_kept).tolist()


def test_convert_and_summarize_take_what_they_can():
    whole = field()
    whole.to_netcdf("f.nc")
    cli("convert f.nc --center-by time.month --detrend -o a.nc")
    np.testing.assert_allclose(xr.load_dataarray("a.nc").values.reshape(48, -1), anomalies(whole), atol=1e-9)
    assert "could not be merged" in refusal("summarize f.nc --detrend -o s.h5")
    for year in ("2000:2001", "2002:2003"):
        cli(f"summarize f.nc --select lat=0:90 --select time={year} -o {year[:4]}.h5")
    assert_exact(fit_pca(["2000.h5", "2002.h5"], 2).explained_variance, whole[:, 3:].values)


def test_a_tables_columns_select_group_and_weigh_its_rows():
    frame = pd.DataFrame(field().values[:, 0, :3], columns=list("abc"))
    frame = frame.assign(day=field().time.values, site=["x", "y", "z"] * 16, w=[1, 2] * 24)
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    chosen = frame[(frame.site != "z") & (frame.day >= "2000-06")]
    copies = chosen.loc[chosen.index.repeat(chosen.w)]
    for given in ("t.csv", "t.parquet", frame):
        model = fit_pca(given, 2, select=["site=x,y", "day=2000-06:"], center_by="day.year", row_weights="w")
        assert_exact(model.explained_variance, regression_residuals(copies[list("abc")], copies.day.dt.year))


@pytest.mark.parametrize("whiten", [False, True])
def test_rotated_scores_go_back_and_both_splits_agree(whiten):
    whole = field()
    plain = fit_pca(whole, 4)
    by_rows, by_columns = (
        fit_pca(whole, 4, rotate="varimax", whiten=whiten, split=split) for split in SPLITS
    )
    np.testing.assert_allclose(by_columns.rotation, by_rows.rotation, atol=1e-6)
    scores = by_rows.transform(whole)
    np.testing.assert_allclose(
        np.cov(scores.T), np.diag([1] * 4 if whiten else by_rows.rotated_variance), atol=1e-9
    )
    np.testing.assert_allclose(by_rows.inverse(scores), plain.inverse(plain.transform(whole)))
    regressions = (scores / scores.std(axis=0, ddof=1)).T @ prepared(whole.values) / 47
    np.testing.assert_allclose(by_rows.to_xarray().patterns.values.reshape(4, -1), regressions, atol=1e-9)


def test_exports_and_centres_found_among_scores():
    field().to_netcdf("f.nc")
    model = fit_pca("f.nc", 3, output="m.h5")
    cli("transform m.h5 f.nc -o s.parquet")
    table = pd.read_parquet("s.parquet")
    np.testing.assert_array_equal(table.time, field().time)
    np.testing.assert_allclose(np.stack(table.scores), model.transform(field()), atol=1e-10)
    clusters = fit_kmeans("s.parquet", 4, output="k.h5")
    cli("inverse m.h5 k.h5 -o centres.nc")
    np.testing.assert_allclose(xr.load_dataarray("centres.nc"), model.inverse(clusters.cluster_centers))
    for name in ("e.nc", "e.npy", "e.csv"):
        cli("export m.h5 -o", name)
    xr.testing.assert_identical(xr.load_dataset("e.nc"), model.to_xarray())
    np.testing.assert_array_equal(np.load("e.npy"), model.components)
    np.testing.assert_allclose(pd.read_csv("e.csv", index_col=0), model.components)
    assert "mpipca export" in cli("pca f.nc -k 1 -o model.nc").stderr
    assert "mpipca transform" in refusal("export m.h5 -o e.h5ad")
