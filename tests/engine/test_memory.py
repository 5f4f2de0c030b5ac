"""Every command keeps its real peak memory within --memory, or is refused before it takes more."""

import json
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jobs import cli, finish, start
from matrices import decaying, write
from scipy import sparse

pytestmark = pytest.mark.campaign

BUDGET = 96  # MiB
LIBRARIES = 130  # MiB for Python, NumPy, SciPy and HDF5
COMMANDS = [
    "pca {x} -k 3 --max-passes 3",
    "pca {x} -k 3 --mode randomized",
    "kmeans {x} -k 3 --max-iter 2",
    "kmeans {x} -k 3 --mode lloyd --max-iter 2",
    "kmeans {x} -k 3 --mode minibatch --extra-center-factor 2 --mini-batch-size 50000",
    "summarize {x}",
    "transform {x}.pca {x}",
    "transform {x}.kmeans {x}",
    "evaluate {x}.pca {x}",
    "evaluate {x}.kmeans {x}",
    "inverse {x}.pca {x}.scores --row-range 0:{rows}",
    "convert {x} --row-range 0:{rows}",
]
# Few columns never justify a refusal, and neither does using a model of them.
MAY_BE_REFUSED = {"dense": (), "uneven": (), "sparse": ("summarize",), "wide": ("pca", "kmeans", "summarize")}
DENSE_ROWS = {"dense": 800_000, "sparse": 6000, "uneven": 20_000, "wide": 150}  # some 200 MB of output


def scattered(n, d, density):
    random, count = np.random.default_rng(0), int(n * d * density)
    places = random.integers(n, size=count), random.integers(d, size=count)
    return sparse.csr_array((random.random(count, np.float32), places), shape=(n, d))


def write_sparse(path, rows):
    with h5py.File(path, "w") as file:
        file.attrs["encoding-type"] = "anndata"
        file.create_group("X").attrs.update({"encoding-type": "csr_matrix", "shape": rows.shape})
        for name in ("data", "indices", "indptr"):
            file["X"][name] = getattr(rows, name)


@pytest.fixture(scope="module", params=MAY_BE_REFUSED)
def data(request, tmp_path_factory):
    kind, path = request.param, tmp_path_factory.mktemp("memory") / "x.h5"
    if kind == "dense":
        write(path, decaying(800_000, 64, dtype=np.float32))
    elif kind == "wide":
        write(path, decaying(150, 300_000, deviations=[3, 2, 1, 0.1], dtype=np.float32))
    elif kind == "sparse":
        write_sparse(path, scattered(6000, 6000, 0.001))
    else:
        full = sparse.csr_array(np.abs(decaying(12_000, 1000, deviations=[3, 2, 1], dtype=np.float32)))
        write_sparse(path, sparse.vstack([full, scattered(500_000, 1000, 2e-4)], format="csr"))
    cli(f"pca {path} -k 3 --mode randomized -o {path}.pca")
    cli(f"kmeans {path} -k 3 --mode lloyd --max-iter 1 -o {path}.kmeans")
    cli(f"transform {path}.pca {path} -o {path}.scores")
    return kind, path


def from_shell(words, limit="true", status=None):
    """A child of a fresh shell does not inherit this process's peak."""
    return finish(start(["bash", "-c", f"{limit}; {sys.executable} -m mpipca {words}; exit $?"]), status)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_peak_is_within_the_budget(data, command):
    (kind, path), budget = data, BUDGET
    words = command.format(x=path, rows=DENSE_ROWS[kind]) + " -o out.h5" * (
        not command.startswith("evaluate")
    )
    done = from_shell(f"{words} --threads 2 --json - --memory {budget}M")
    if done.returncode and command.startswith(MAY_BE_REFUSED[kind]):
        needed = done.stderr.partition("Give --memory ")[2].split()[0]
        budget = float(needed[:-1]) * 1024 ** "MG".index(needed[-1])
        if budget > 2048:
            return
        done = from_shell(f"{words} --threads 2 --json - --memory {needed}")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["peak_rss_bytes"] <= (budget + LIBRARIES) * 2**20


def test_many_centres_stay_within_the_budget_that_they_ask_for():
    random = np.random.default_rng(0)
    write("x.h5", (random.normal(size=(12_000, 4)) @ random.normal(size=(4, 2048))).astype("f4"))
    words = "kmeans x.h5 -k 4096 --tol 1e-2 --threads 1 -o out.h5 --json - --memory"
    needed = from_shell(f"{words} 64M", status=2).stderr.partition("Give --memory ")[2].split()[0]
    peak = json.loads(from_shell(f"{words} {needed}", status=0).stdout)["peak_rss_bytes"]
    assert peak <= (float(needed.removesuffix("M")) + LIBRARIES) * 2**20


def test_generating_stays_within_the_budget():
    done = from_shell("generate x.h5 --rows 100000 --features 800 --memory 32M --json -", status=0)
    assert json.loads(done.stdout)["peak_rss_bytes"] <= (32 + LIBRARIES) * 2**20


@pytest.mark.parametrize(
    "command", ["pca -k 2", "kmeans -k 2", "summarize", "convert", "convert --missing mean"]
)
def test_rows_that_are_too_long_are_refused_before_any_is_read(command):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", (8, 200_000_000), "f4", chunks=(1, 1_000_000))
    assert (
        "Give --memory"
        in from_shell(f"{command} x.h5 --memory 200M -o out.h5", "ulimit -v 1500000", 2).stderr
    )


def test_a_dry_run_writes_no_copy_of_a_table():
    np.savetxt("x.csv", decaying(30_000, 10), "%.4f", ",")
    assert "30,000 x 10" in from_shell("pca x.csv -k 2 --dry-run", "ulimit -f 100", 0).stdout


@pytest.mark.parametrize("suffix", ["nc", "parquet"])
def test_dates_and_groups_stay_within_the_budget(suffix):
    values, times = decaying(1_000_000, 2), pd.date_range("1950", periods=1_000_000, freq="h")
    steps = "--detrend --select time=1950-02: --center-by time.month"
    if suffix == "nc":
        xr.DataArray(values, {"time": times}, ("time", "cell"), "t").to_netcdf("x.nc")
    else:
        frame = pd.DataFrame(values, columns=["a", "b"]).assign(time=times, site=["north", "south"] * 500_000)
        frame.to_parquet("x.parquet", row_group_size=50_000)
        steps += " --select site=north"
    jobs = (f"pca x.{suffix} -k 1 {own} --memory 64M -o m.h5 --json -" for own in ("", steps))
    plain, labelled = (json.loads(from_shell(job, status=0).stdout)["peak_rss_bytes"] for job in jobs)
    assert labelled - plain <= 64 * 2**20


@pytest.mark.parametrize("method", ["dispersion", "variance"])
def test_the_cells_recipe_stays_within_the_budget(method):
    counts = scattered(60_000, 8000, 0.05)
    counts.data = np.ceil(counts.data * (1 + counts.indices % 40), dtype=np.float32)
    for name in "ab":
        write_sparse(f"{name}.h5", counts)
    steps = "--max-genes 420 --max-share :99=0.02 --normalize-total median --log1p --variable-genes 300"
    job = (
        f"pca a.h5 b.h5 {steps} --variable-genes-by file --variable-genes-method {method} -k 2 --max-passes 3"
    )
    done = from_shell(f"{job} --threads 2 --memory {BUDGET}M -o m.h5 --json -", status=0)
    assert json.loads(done.stdout)["peak_rss_bytes"] <= (BUDGET + LIBRARIES) * 2**20


def test_more_memory_than_the_system_allows_is_lowered():
    write("x.h5", decaying(20, 20_000))
    job = "pca x.h5 -k 2 --threads 1 --memory 900G -o m.h5"
    assert "ulimit -v leaves" in from_shell(job, "ulimit -v 1200000", 0).stderr
    assert "This job needs" in from_shell(f"{job} --mode regular --split rows", "ulimit -v 1200000", 2).stderr
