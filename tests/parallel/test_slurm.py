"""The scripts in slurm/, unedited, on the two nodes that scripts/with-cluster starts."""

import csv
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from jobs import ROOT, TIMEOUT, cli, finish, program, start
from matrices import blobs, write

from mpipca import load_model

pytestmark = pytest.mark.slurm


def ask(*command):
    return finish(start(command)).stdout.strip()


@pytest.fixture(autouse=True)
def _cluster():
    shown = shutil.which("scontrol") and subprocess.run(["scontrol", "show", "config"], capture_output=True)
    # Never a site's real queue.
    if not shown or [b"ClusterName", b"=", b"test"] not in map(bytes.split, shown.stdout.splitlines()):
        pytest.skip("no test cluster is running; use scripts/with-cluster scripts/test -n 0 -m slurm")
    yield
    ask("scancel", "--me")


def submit(name, *arguments, options=()):
    return ask("sbatch", "--parsable", *options, ROOT / "slurm" / f"{name}.sbatch", *arguments)


def wait_until(condition):
    deadline = time.monotonic() + 2 * TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, logs()
        time.sleep(0.1)


def logs():
    return "\n".join(path.read_text() for path in Path().rglob("*.out"))


def await_jobs(job=None):
    wait_until(lambda: not ask("squeue", "-h"))
    assert job is None or ask("squeue", "-h", "-t", "all", "-o", "%T", "-j", job) == "COMPLETED", logs()


def variances(rows):
    return np.linalg.eigvalsh(np.cov(rows.T))[::-1][:10]


def results(folder):
    with open(f"{folder}/results.csv") as file:
        return [(int(row["nodes"]), int(row["ranks"]), row["status"]) for row in csv.DictReader(file)]


@pytest.fixture
def rows():
    return np.random.default_rng(0).standard_normal((6000, 24)) * np.arange(1, 25) + 100


def test_a_hybrid_fit(rows):
    write("my data.h5", rows)
    await_jobs(submit("pca", "my data.h5"))
    record, model = json.loads(Path("pca.json").read_text()), load_model("model.h5")
    assert (record["nodes"], record["ranks"], record["threads"]) == (2, 4, 2)
    np.testing.assert_allclose(model.explained_variance, variances(rows), 1e-10)
    with h5py.File("scores.h5") as file:
        np.testing.assert_allclose(file["scores"], (rows - rows.mean(0)) @ model.components.T, atol=1e-8)


def test_kmeans():
    rows, labels = blobs(8000, 6, 8)[:2]
    write("x.h5", rows)
    await_jobs(submit("kmeans", "x.h5"))
    assert json.loads(Path("kmeans.json").read_text())["ranks"] == 8
    with h5py.File("assignments.h5") as file:
        assert len(set(zip(labels, file["closest_cluster"][()], strict=True))) == 8


def test_bad_input_ends_the_job():
    job = submit("kmeans", "absent.h5")
    await_jobs()
    assert ask("squeue", "-h", "-t", "all", "-o", "%T", "-j", job) == "FAILED"
    assert logs().count("mpipca: error:") == 1


def test_a_launch_without_the_mpi_plugin_is_refused(rows):
    write("x.h5", rows)
    done = finish(start("srun --mpi=none -N2 -n2 mpipca pca x.h5 -k 2 -o model.h5".split()), status=None)
    assert done.returncode and not Path("model.h5").exists()
    assert "srun --mpi=pmi2" in done.stderr or "OPAL ERROR" in done.stderr  # Open MPI objects by itself


def test_ranks_meet_whatever_their_heap_holds(rows):
    """MPICH's UCX layer sends SLURM the bytes that follow its address, and too few zeros break the line."""
    write("x.h5", rows)
    litter = "kept = [bytearray(b'Z') * 2000 for _ in range(20_000)][::2]"
    srun = ["srun", "-K", "-N2", "-n4", f"--mpi={os.environ.get('SLURM_MPI_TYPE', 'pmi2')}"]
    fit = "pca x.h5 -k 10 -o model.h5 --json -".split()
    record = json.loads(ask(*srun, *program(f"import mpipca.cli.fits\n{litter}"), *fit))
    assert (record["nodes"], record["ranks"]) == (2, 4)
    np.testing.assert_allclose(record["explained_variance"], variances(rows), 1e-10)


def test_a_strong_study():
    await_jobs(submit("strong", *"--ranks 1,4 --threads 2 --rows 20000 --features 32 --repeats 1".split()))
    assert results("strong") == [(1, 1, "ok"), (2, 4, "ok")], logs()


def test_a_weak_study():
    await_jobs(submit("weak", *"--ranks 1,8 --rows-per-core 2000 --features 8 --repeats 1".split()))
    assert results("weak") == [(1, 1, "ok"), (2, 8, "ok")], logs()


def test_a_submitted_study():
    Path("setup.sh").write_text("echo the site was set up\n")
    study = "scale strong --ranks 1,2,8 --rows 20000 --features 16 --repeats 1 --setup setup.sh --submit"
    cli(study, "--partition debug -o study -- pca -k 3")
    await_jobs()
    assert results("study") == [(1, 1, "ok"), (1, 2, "ok"), (2, 8, "ok")], logs()
    assert logs().count("the site was set up") == 4 and Path("study/report.html").exists()


def test_an_array_of_summaries_and_their_merge(rows):
    names = ["a.h5", "b.h5", "c.h5"]
    for name, part in zip(names, np.split(rows, [100, 2500]), strict=True):
        write(name, part)
    parts = submit("summarize", *names, options=["--array=1-3"])
    await_jobs(submit("merge", "summaries", options=[f"--dependency=afterok:{parts}"]))
    np.testing.assert_allclose(load_model("model.h5").explained_variance, variances(rows), 1e-10)


def test_a_fit_requeues_itself():
    rows, copies = np.random.default_rng(0).standard_normal((50_000, 256)) * np.arange(1, 257), 150
    write("x.h5", rows)
    job = submit("requeue", *["x.h5"] * copies, *"--mode regular --checkpoint-every 0.1".split())
    wait_until(Path("fit.checkpoint.h5").exists)
    ask("scancel", "--signal=USR1", job)
    await_jobs(job)
    assert "Stopped at a checkpoint" in logs() and not Path("fit.checkpoint.h5").exists()
    record, n = json.loads(Path("pca.json").read_text()), copies * len(rows)
    assert 0 < record["resumed_rows"] < n
    np.testing.assert_allclose(record["explained_variance"], variances(rows) * (n - copies) / (n - 1), 1e-10)
