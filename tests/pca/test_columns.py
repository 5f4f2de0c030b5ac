"""The split by columns gives what a float64 SVD gives, and the same files as the split by rows."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from jobs import STOP_AFTER, cli, record, refusal, script
from matrices import assert_exact, decaying, prepared, read, residuals, svd, write
from scipy import sparse

from mpipca import InputError, fit_pca, load_model
from mpipca.sources.stores.inflating import Inflater

VALUES = decaying(40, 6000, offset=50, deviations=np.arange(1, 60) ** -0.9)


def assert_same_model(one, other, tolerance=1e-8):
    for name in ("components", "explained_variance", "explained_variance_ratio", "singular_values", "mean"):
        np.testing.assert_allclose(
            getattr(one, name), getattr(other, name), tolerance, tolerance / 10, err_msg=name
        )
    for name, value in one._preparation.stored().items():
        if isinstance(value, np.ndarray):
            np.testing.assert_allclose(other._preparation.stored()[name], value, 1e-10, err_msg=name)
    assert (one.n_samples, one.numerical_rank) == (other.n_samples, other.numerical_rank)


@pytest.mark.mpi
@pytest.mark.parametrize(("mode", "ranks"), [("regular", 3), ("krylov", 2), ("power", None), ("tsqr", 4)])
def test_every_solver_runs_on_the_view(mode, ranks):
    facts = record("pca", write("x.h5", VALUES), f"-k 5 --split columns --mode {mode} -o m.h5", ranks=ranks)
    model, (variances, components) = load_model("m.h5"), svd(VALUES)
    assert (facts["split"], model.mode, model.converged) == ("columns", mode, True)
    np.testing.assert_allclose(model.explained_variance, variances[:5], 1e-7)
    np.testing.assert_allclose(np.abs(model.components @ components[:5].T), np.eye(5), atol=1e-3)
    np.testing.assert_allclose(model.eigen_residuals, residuals(model, VALUES), 0.01, 1e-11)
    assert (model.components.max(axis=1) >= -0.999 * model.components.min(axis=1)).all()
    np.testing.assert_allclose(model.mean, VALUES.mean(axis=0))


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True, "whiten": True},
        {"subtract_mean": False, "standardize": True},
        {"feature_weights": np.linspace(0, 2, 300)},
        {"sample_weight": np.arange(40) % 4},
        {"normalize_total": 100, "log1p": True},
        {"columns": "250:300,0:120"},
        {"missing": "mean", "standardize": True},
        {"missing": "mean", "subtract_mean": False, "sample_weight": np.arange(40) % 4},
        {"missing": "drop-rows"},
        {"n_components": None, "variance": 0.8},
        {"threads": 2, "mini_batch_size": 7},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_preparation_equals_that_by_rows(options):
    values = decaying(40, 300, offset=5, deviations=np.arange(1, 60) ** -0.9)
    values[:, [0, 77]], values[:, 9] = np.nan, 14.62
    if "missing" in options:
        values[[0, 5, 5], [3, 3, 9]] = np.nan
    rows, columns = (
        fit_pca(values, **{"n_components": 4, "split": split} | options) for split in ("rows", "columns")
    )
    assert_same_model(rows, columns)


@pytest.mark.filterwarnings("ignore:The data's numerical rank")
@pytest.mark.parametrize("mode", ["regular", "krylov", "tsqr"])
@pytest.mark.parametrize("d", [12, 500])
def test_components_past_the_rank_are_still_orthonormal(mode, d):
    values = decaying(12, d, deviations=[3, 2, 1])
    model = fit_pca(values, 12, mode=mode, split="columns")
    assert model.numerical_rank == 3
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(12), atol=1e-12)
    assert_exact(model.explained_variance, values)


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize("mode", ["regular", "krylov"])
@pytest.mark.parametrize(
    ("deviations", "precision"), [([3, 2, 1, 0.5], "float32"), ([1e3, 1, 0.1, 0.01], "float64")]
)
def test_float32_only_within_its_bound(mode, deviations, precision):
    values = decaying(100, 5000, offset=3, deviations=deviations, dtype=np.float32)
    model = fit_pca(values, 3, mode=mode, split="columns")
    assert model.record["precision"] == precision and model.converged
    np.testing.assert_allclose(model.explained_variance, svd(values)[0][:3], 1e-6)


def write_layout(name, values):
    cube = values.reshape(len(values), 60, 100)
    if name == "fortran":
        np.save("x.npy", np.asfortranarray(cube))
        return "x.npy"
    if name == "last axis":
        return f"{write('x.h5', cube.transpose(1, 2, 0))} --sample-axis 2"
    if name == "files":
        return " ".join(write(f"{i}.h5", part) for i, part in enumerate(np.array_split(cube, 3)))
    if name == "snapshots":
        return " ".join(write(f"{i}.h5", plane) for i, plane in enumerate(cube)) + " --sample-axis file"
    chunks = {"tiles": (10, 7, 50), "whole rows": (1, 60, 100)}[name]
    return write("x.h5", cube, chunks=chunks, compression="gzip")


@pytest.mark.mpi
@pytest.mark.parametrize("layout", ["fortran", "last axis", "files", "snapshots", "tiles", "whole rows"])
@pytest.mark.quick_cases(2)
def test_layouts_there_and_back(layout):
    inputs = write_layout(layout, VALUES)
    cli("pca", inputs, "-k 4 --split columns -o m.h5", ranks=3)
    cli("transform m.h5", inputs, "--split columns -o scores.h5", ranks=2)
    cli("inverse m.h5 scores.h5 --split columns -o back.h5", ranks=2)
    components = svd(VALUES)[1][:4]
    expected = prepared(VALUES) @ components.T @ components + VALUES.mean(axis=0)
    np.testing.assert_allclose(read("back.h5", "X"), expected.reshape(40, 60, 100), 1e-10)


@pytest.mark.parametrize("layout", ["tiles", "whole rows"])
def test_each_chunk_is_decoded_about_once(monkeypatch, layout):
    corners, inflated = [], Inflater._inflated
    monkeypatch.setattr(Inflater, "_inflated", lambda *given: corners.append(given[2]) or inflated(*given))
    model = fit_pca(write_layout(layout, VALUES), 3, mode="krylov", split="columns")
    assert model.record["passes"] >= 3 and len(corners) <= 2 * len(set(corners))


def test_an_exchange_that_does_not_fit_goes_through_a_file(monkeypatch):
    monkeypatch.setattr("mpipca.engine.by_columns.access._BACKLOG_BYTES", 2**16)
    values = decaying(300, 6000, deviations=[3, 2, 1])
    model = fit_pca(
        write("x.h5", values, chunks=(1, 6000), compression="lzf"), 2, split="columns", memory="12M"
    )
    assert_exact(model.explained_variance, values)


@pytest.mark.mpi
def test_a_packed_field_with_land_and_gaps_in_both_splits():
    codes = (decaying(30, 600) * 9000).astype(np.int16).reshape(30, 20, 30)
    codes[:, :3, :10], codes[4, 8, 8] = -32768, -32768
    field = xr.DataArray(
        codes, {"time": np.arange(30), "lat": np.linspace(-80, 80, 20), "lon": np.arange(30.0)}, name="t"
    )
    field.attrs = {"scale_factor": 0.01, "add_offset": 280.0, "_FillValue": np.int16(-32768)}
    field.to_netcdf("x.nc", encoding={"t": {"zlib": True, "chunksizes": (1, 20, 30)}})
    assert "row 4, column 248 is missing" in refusal("pca x.nc -k 3 --split columns -o m.h5", ranks=2)
    errors = []
    for split in ("rows", "columns"):
        options = f"--feature-weights coslat --missing drop-rows --whiten --split {split}"
        cli(f"pca x.nc -k 3 {options} -o {split}.h5", ranks=2)
        cli(f"transform {split}.h5 x.nc --split {split} -o scores.nc", ranks=2)
        cli(f"inverse {split}.h5 scores.nc --split {split} -o {split}.nc", ranks=2)
        errors.append(
            record(f"evaluate {split}.h5 x.nc -k 2 --missing mean --split {split}")["reconstruction_error"]
        )
    assert_same_model(load_model("rows.h5"), load_model("columns.h5"))
    xr.testing.assert_allclose(xr.load_dataarray("rows.nc"), xr.load_dataarray("columns.nc"), rtol=1e-9)
    assert errors[0] == pytest.approx(errors[1])
    with h5py.File("rows.h5") as one, h5py.File("columns.h5") as other:
        assert {name: item.name for name, item in one.items()} == {
            name: item.name for name, item in other.items()
        }
    assert "row 4, column 248" in refusal("transform rows.h5 x.nc --missing error --split columns -o out.h5")


def test_snapshot_files_keep_their_grid_and_their_times():
    values = decaying(5, 12).reshape(5, 3, 4)
    for day, plane in enumerate(values):
        axes = {
            "lat": [0.0, 30, 60],
            "lon": np.arange(4.0),
            "time": np.datetime64("2020-01-01", "s") + day * 86400,
        }
        xr.DataArray(plane, axes, ("lat", "lon"), "t").to_netcdf(f"{day}.nc")
    files = " ".join(f"{day}.nc" for day in range(5))
    cli("pca", files, "--sample-axis file --feature-weights coslat -k 2 -o m.h5")
    cli("transform m.h5", files, "-o scores.nc")
    assert_exact(read("m.h5", "explained_variance"), values * np.sqrt(np.cos(np.radians([[0], [30], [60]]))))
    assert xr.load_dataset("scores.nc").time.dt.day.values.tolist() == [1, 2, 3, 4, 5]
    with netCDF4.Dataset("scores.nc") as file:
        assert file["row_names"][0] == "0.nc"


@pytest.mark.mpi
@pytest.mark.parametrize(("layout", "mode", "saves"), [("files", "regular", 1), ("whole rows", "krylov", 3)])
def test_a_checkpoint_resumes_on_other_ranks(layout, mode, saves):
    command = f"pca {write_layout(layout, VALUES)} -k 3 --mode {mode} --split columns --mini-batch-size 500"
    command += " -o m.h5 --checkpoint c.h5"
    cli(command, "--checkpoint-every 0", patch=STOP_AFTER.format(saves), status=75, ranks=2)
    resumed = record(command, ranks=3)
    assert resumed["resumed_rows"] > 0
    np.testing.assert_allclose(resumed["explained_variance"], svd(VALUES)[0][:3], 1e-7)


@pytest.mark.mpi
def test_ranks_own_rows_are_exchanged_and_all_get_the_model():
    np.save("x.npy", VALUES)
    script(
        "import numpy as np, mpipca; from mpi4py import MPI; rank = MPI.COMM_WORLD.rank\n"
        "own = np.split(np.load('x.npy'), [0, 25])[rank]\n"
        "mpipca.fit_pca(own, 3, split='columns', sample_weight=np.ones(len(own))).save(f'{rank}.h5')",
        ranks=3,
    )
    for rank in range(3):
        np.testing.assert_allclose(
            np.abs(read(f"{rank}.h5", "components")), np.abs(svd(VALUES)[1][:3]), atol=1e-10
        )


def test_sparse_rows_can_be_forced():
    values = sparse.random_array((30, 900), density=0.05, format="csr", random_state=0)
    assert_exact(fit_pca(values, 3, split="columns").explained_variance, values.toarray())


@pytest.mark.parametrize("shape", ["14600x1038240 --ranks 128", "2000x50000000 --ranks 256"])
def test_very_long_rows_fit_in_little_memory(shape):
    plan = record(f"pca --dry-run --shape {shape} -k 20 --memory 512M")
    assert plan["split"] == "columns" and plan["memory_per_rank_bytes"] <= 512 * 2**20


def test_what_cannot_work_is_refused_with_the_reason():
    with pytest.raises(InputError, match="sketches the rows"):
        fit_pca(VALUES, 2, mode="randomized", split="columns")
    with pytest.raises(InputError, match=r"whole model, which takes 1\.\dM"):
        fit_pca(VALUES, 30, memory="1M")
    cli("kmeans", write("x.h5", VALUES), "-k 2 -o m.h5")
    assert "needs whole rows" in refusal("transform m.h5 x.h5 --split columns -o out.h5")
