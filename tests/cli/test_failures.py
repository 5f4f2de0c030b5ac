"""A job that fails says why once, ends on all ranks, and leaves older results whole."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from jobs import cli, finish, program, record, refusal, start
from matrices import decaying, read, write

pytestmark = pytest.mark.mpi

ON_RANK = "from mpi4py import MPI\nimport os, signal\nif MPI.COMM_WORLD.rank == {}:\n"


@pytest.fixture(autouse=True)
def _data():
    write("x.h5", decaying(30_000, 20))


@pytest.mark.parametrize(
    "fit", ["pca -k 2", "pca -k 2 --mode krylov", "kmeans -k 2", "kmeans -k 2 --mode minibatch"]
)
@pytest.mark.parametrize(("bad", "word"), [(np.nan, "--missing"), (-np.inf, "-inf")])
@pytest.mark.quick_cases(4)
def test_a_bad_value_in_the_last_row(fit, bad, word):
    values = decaying(30_000, 20)
    values[-1, 7] = bad
    message = refusal(fit, write("bad.h5", values), "-o m.h5", ranks=3)
    assert all(part in message for part in ("bad.h5", "row 29999, column 7", word))
    assert sorted(os.listdir()) == ["bad.h5", "x.h5"]


def test_every_rank_exits_with_2():
    shell = ["sh", "-c", '"$@" 2>/dev/null; echo "status $?"', "sh"]
    assert (
        finish(start([*shell, *program(), "pca", "absent.h5", "-k", 1, "-o", "m.h5"], 3)).stdout.count(
            "status 2"
        )
        == 3
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pca x.h5 -k 2 -o absent/m.h5", "does not exist"),
        ("pca x.h5 -k 2 -o ./x.h5", "also an input"),
        ("pca x.h5 -k 2 -o m.h5 --json m.h5", "another output"),
        ("pca x.h5 -k 2 -o m.h5 --checkpoint x.h5", "also an input"),
        ("pca x.h5 -k 2 -o .", "is a folder"),
        ("pca x.h5 -k 2 -o m.h5 --whitten", "--whiten"),
        ("pca x.h5 -k 0 -o m.h5", "at least 1"),
        ("transform x.h5 x.h5 -o s.h5", "order of the arguments"),
    ],
)
def test_bad_usage(words, message):
    before = Path("x.h5").read_bytes()
    assert message in refusal(words, ranks=2)
    assert os.listdir() == ["x.h5"] and Path("x.h5").read_bytes() == before


def test_too_little_memory_names_a_size_that_is_enough():
    write("wide.h5", decaying(50, 1500))
    job = "pca wide.h5 -k 2 --mode regular --split rows -o m.h5 --memory"
    needed = refusal(job, "8M", ranks=2).partition("Give --memory ")[2].split()[0]
    assert record(job, needed, ranks=2)["converged"]


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(
    "victim",
    ["engine.summaries.Scatter.absorb", "engine.summaries.Scatter.combine", "api.fitting._check_feature_dim"],
)
@pytest.mark.quick_cases(3)
def test_a_crash_on_one_rank_ends_the_job_with_its_traceback(rank, victim):
    patch = ON_RANK.format(rank) + f"    import mpipca.api.fitting; mpipca.{victim} = lambda *_: 1 / 0"
    done = cli("pca x.h5 -k 2 -o m.h5", ranks=3, patch=patch, status=None)
    assert done.returncode not in (0, 2) and "ZeroDivisionError" in done.stderr and "Traceback" in done.stderr
    assert not Path("m.h5").exists()


def test_a_kill_while_writing_leaves_the_older_result():
    cli("pca x.h5 -k 2 -o m.h5")
    cli("transform m.h5 x.h5 -o s.h5")
    before = Path("s.h5").read_bytes()
    patch = ON_RANK.format(1) + "    os.pwrite = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    assert cli("transform m.h5 x.h5 -k 1 -o s.h5", ranks=2, patch=patch, status=None).returncode
    assert Path("s.h5").read_bytes() == before
    cli("transform m.h5 x.h5 -k 1 -o s.h5", ranks=2)
    assert sorted(os.listdir()) == ["m.h5", "s.h5", "x.h5"] and read("s.h5", "scores").shape == (30_000, 1)


@pytest.mark.parametrize(
    "words",
    [
        "transform m.h5 x.h5 -o small/out.h5",
        "transform m.h5 x.h5 -k 1 -o small/out.csv",
        "transform m.h5 x.h5 -k 1 -o small/out.nc",
        "pca wide.h5 -k 50 -o small/out.h5",
        "pca wide.h5 -k 2 --mode regular -o m2.h5 --checkpoint small/out.h5 --checkpoint-every 0",
    ],
)
def test_a_full_disk(words):
    private = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=300k tmpfs small && "$@"; s=$?; ls -A small; exit $s',
        "sh",
    ]
    Path("small").mkdir()
    if not shutil.which("unshare") or finish(start([*private, "true"]), None).returncode:
        pytest.skip("mounting a small file system needs root and unshare")
    cli("pca x.h5 -k 5 -o m.h5")
    write("wide.h5", decaying(60, 1000))
    from jobs import MPIRUN

    done = finish(start([*private, *MPIRUN, "-n", 2, *program(), *words.split()]), 2)
    assert done.stderr.count("Cannot write small/out") == 1 and "Traceback" not in done.stderr
    assert not done.stdout, "nothing is left behind"


@pytest.mark.parametrize("layout", [{}, {"chunks": (1000, 20)}], ids=["contiguous", "chunked"])
@pytest.mark.parametrize(
    "change", ["os.truncate('y.h5', 9000)", "open('y.h5', 'r+b').write(open('y.h5', 'rb').read())"]
)
def test_an_input_that_changes_during_a_pass(layout, change):
    write("y.h5", decaying(200_000, 20), **layout)
    patch = ON_RANK.format(1) + (
        "    import subprocess, sys, time\n"
        "    from mpipca.engine.summaries import Scatter\n"
        "    absorb, vandals = Scatter.absorb, []\n"
        "    def slowly(self, block):\n"
        f"        vandals or vandals.append("
        f"subprocess.Popen([sys.executable, '-c', {'import os; ' + change!r}]))\n"
        "        time.sleep(0.05)\n"
        "        absorb(self, block)\n"
        "    Scatter.absorb = slowly"
    )
    message = refusal("pca y.h5 -k 2 -o m.h5", ranks=2, patch=patch)
    assert "y.h5 changed while the job was reading it" in message
    assert not Path("m.h5").exists()


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "PMI_SIZE"])
def test_a_launcher_that_does_not_match_the_library(variable):
    assert "--mpi=pmi2" in refusal("pca x.h5 -k 1 -o m.h5", env={variable: "4"})


def test_a_plain_command_in_a_batch_script_runs():
    assert record("pca x.h5 -k 1 -o m.h5", env={"SLURM_NTASKS": "4"})["ranks"] == 1
