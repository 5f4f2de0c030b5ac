"""Stopped and killed jobs go on, on any number of ranks, to the uninterrupted result."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from jobs import STOP_AFTER, cli, finish, program, ranks_of, record, refusal, start
from kills import fitted_despite_kills
from matrices import assert_exact, blobs, decaying, read, write

from mpipca import fit_kmeans, fit_pca

pytestmark = pytest.mark.filterwarnings("ignore::mpipca.MpipcaWarning")

SLOW = """
import time
from mpipca.engine.summaries import Scatter
absorb = Scatter.absorb
Scatter.absorb = lambda self, block: (time.sleep(0.02), absorb(self, block))
"""
JOB = "pca x.h5 -k 3 --mode regular --mini-batch-size 50 -o m.h5 --checkpoint c.h5"


@pytest.mark.usefixtures("_small_jobs_in_single")
@pytest.mark.parametrize(
    ("fit", "options"),
    [
        *((fit_pca, {"mode": mode}) for mode in ("auto", "regular", "power", "krylov", "tsqr", "randomized")),
        (fit_pca, {"mode": "krylov", "standardize": True, "missing": "mean"}),
        (
            fit_pca,
            {"mode": "power", "memory": "800K", "tol": 1e-2, "mini_batch_size": None, "row_range": "0:300"},
        ),
        (fit_pca, {"mode": "regular", "dataset": "jumping"}),
        (fit_kmeans, {"mode": "auto"}),
        (fit_kmeans, {"mode": "lloyd", "restarts": 2, "standardize": True, "max_iter": 4}),
        (fit_kmeans, {"mode": "lloyd", "init": np.eye(3, 200) * [[1], [2], [1e4]], "max_iter": 4}),
        (fit_kmeans, {"mode": "minibatch", "epochs": 3}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or "-".join(map(str, list(value.values())[:2]))[:24],
)
@pytest.mark.quick_cases(6)
def test_a_kill_after_every_save_changes_nothing(fit, options):
    values = decaying(1500, 200, dtype=np.float32)
    write("x.h5", values)
    values[777] += 1e4
    write("x.h5", values, "jumping")
    options = {"dataset": "X", "mini_batch_size": 600} | options
    expected = fit("x.h5", 3, **options)
    model = fitted_despite_kills(fit, "x.h5", 3, most_runs=200, **options)
    name = "components" if fit is fit_pca else "cluster_centers"
    np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-6)
    assert model.record["resumed_rows"] >= 300 and model.record["n_iter"] == expected.record["n_iter"]
    assert os.listdir() == ["x.h5"]


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("fit", "saves"),
    [
        ("pca --mode regular", 1),
        ("pca --mode tsqr", 1),
        ("pca --mode randomized", 1),
        ("pca --mode krylov", 2),
        ("pca --mode krylov", 9),
        ("pca --mode krylov --standardize", 6),
        ("kmeans --mode lloyd --max-iter 4", 9),
        ("kmeans", 2),
        ("kmeans", 9),
    ],
)
@pytest.mark.quick_cases(3)
def test_resuming_within_a_pass_on_other_ranks(fit, saves):
    write("x.h5", blobs(6000, 40, 6, spread=1)[0])
    job = f"{fit} x.h5 -k 4 --mini-batch-size 300"
    name = "components" if fit.startswith("pca") else "cluster_centers"
    cli(job, "-o whole.h5")
    job += " -o m.h5 --checkpoint c.h5 --checkpoint-every 0"
    for ranks in (3, 2):
        assert (
            "Stopped at a checkpoint"
            in cli(job, ranks=ranks, patch=STOP_AFTER.format(saves), status=75).stderr
        )
    assert record(job, ranks=4)["resumed_rows"] > 0
    np.testing.assert_allclose(read("m.h5", name), read("whole.h5", name), atol=1e-8)
    assert not Path("c.h5").exists()


def wait_for(condition, process):
    deadline = time.monotonic() + 60
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, finish(process, None).stderr
        time.sleep(0.01)


@pytest.mark.mpi
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_to_one_rank_stops_all_at_a_checkpoint(number):
    values = decaying(30_000, 10)
    write("x.h5", values)
    job = start([*program(SLOW), *JOB.split(), "--progress", "log"], 2)
    while "pass 1" not in job.stderr.readline():
        assert job.poll() is None
    for _ in range(2):
        ranks_of(job)[-1].send_signal(number)
    finish(job, 75)
    assert 0 < record(JOB, ranks=3)["resumed_rows"] < 30_000
    assert_exact(read("m.h5", "explained_variance"), values)


@pytest.mark.mpi
def test_ranks_killed_at_random_moments():
    values, random = decaying(60_000, 10, offset=1e6), np.random.default_rng(0)
    write("x.h5", values)
    for ranks in (2, 3, 1, 4):
        before = Path("c.h5").exists() and os.stat("c.h5").st_mtime_ns
        job = start([*program(SLOW), *JOB.split(), "--checkpoint-every", 0.03], ranks)
        wait_for(lambda before=before: Path("c.h5").exists() and os.stat("c.h5").st_mtime_ns != before, job)
        time.sleep(random.uniform(0, 0.3))
        ranks_of(job)[random.integers(ranks)].kill()
        assert finish(job, None).returncode
    assert record(JOB, ranks=2)["resumed_rows"] > 0
    assert_exact(read("m.h5", "explained_variance"), values)
    assert sorted(os.listdir()) == ["m.h5", "x.h5"]


def test_a_checkpoint_of_another_job_or_a_damaged_one_is_refused():
    write("x.h5", decaying(900, 60))
    job = JOB + " --checkpoint-every 0"
    cli(job, patch=STOP_AFTER.format(2), status=75)
    saved = Path("c.h5").read_bytes()
    assert "n_components = 3, and this job has 4" in refusal(job, "-k 4")
    assert "other data" in refusal(job, "--row-range 1:")
    assert "other data" in refusal(job.replace("x.h5", write("y.h5", decaying(900, 60, seed=1))))
    assert Path("c.h5").read_bytes() == saved
    cell = saved.index(read("c.h5", "summary/products")[0, :2].tobytes())
    for damaged in (saved[: len(saved) // 2], saved[:3], saved[:cell] + bytes(8) + saved[cell + 8 :]):
        Path("c.h5").write_bytes(damaged)
        assert "Delete it to start afresh" in refusal(job)
