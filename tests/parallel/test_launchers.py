"""Telling a launcher from none, and reading a job's limits."""

import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from jobs import finish, program, record, refusal, start
from matrices import decaying, write

from mpipca import fit_pca
from mpipca.parallel import limits
from mpipca.parallel.group import Group
from mpipca.parallel.resources import allot
from mpipca.scaling import batch

FIT = "pca x.h5 -k 1 -o m.h5"
NO_MPI = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}


@pytest.fixture(autouse=True)
def _data():
    write("x.h5", decaying(50, 3))


@pytest.mark.mpi
def test_a_launch_of_one_task_can_run_several_commands():
    command = " ".join([*program(), FIT])
    assert finish(start(["bash", "-c", f"{command} && {command}"], ranks=1)).stdout.count("1 rank") == 2


@pytest.mark.parametrize(
    "env",
    [
        {"PALS_TRANSFER": "0", "PMI_DEBUG": "1"},
        {"PMI_SIZE": "1", "PMI_RANK": "0"},
        {"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"},
        {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "40000"},
    ],
    ids=["settings", "one task", "one step task", "srun's shell"],
)
def test_a_process_on_its_own_needs_no_mpi(env):
    assert record(FIT, env=env | NO_MPI)["ranks"] == 1


@pytest.mark.parametrize(
    "env",
    [
        {"MV2_COMM_WORLD_SIZE": "4"},
        {"PALS_RANKID": "0"} | NO_MPI,
        {"PMI_SIZE": "1", "OMPI_COMM_WORLD_SIZE": "2"} | NO_MPI,
        {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "40000", "SLURM_TASK_PID": "0"},
    ],
    ids=["MVAPICH", "PALS", "mpirun in a step", "a step from srun's shell"],
)
def test_several_ranks_never_run_alone(env):
    assert "launcher" in refusal(FIT, env=env)


def test_every_worker_thread_limits_blas(monkeypatch):
    limited = set()

    @contextmanager
    def noting(threads):
        limited.add((threading.get_ident(), threads))
        yield

    monkeypatch.setattr("mpipca.engine.streaming.sweep.blas_threads", noting)
    monkeypatch.setattr("mpipca.engine.plan._WINDOW_BYTES", 2**12)
    fit_pca(decaying(5000, 8), 2, threads=2, mini_batch_size=100)
    assert len({thread for thread, threads in limited if threads == 1}) > 1


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "150000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.high": "1000000000",
            },
        ),
        (
            "4:cpu,cpuacct:/job\n3:memory:/job",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "75000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "50000",
                "memory/job/memory.limit_in_bytes": "1000000000",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_of_control_groups(monkeypatch, listing, files):
    for name, text in (files | {"listing": listing}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_CGROUP_LISTING", Path("listing"))
    monkeypatch.setattr(limits, "_CGROUP_ROOT", Path())
    assert (limits.cpu_quota(), limits.memory_per_rank(2)) == (1.5, 500_000_000)


def test_ulimit_bounds_the_default_memory():
    plan = "ulimit -v 2000000; mpipca pca --dry-run --shape 99999x16000 -k 2 --mode regular"
    assert "and has 1" in finish(start(["bash", "-c", plan]), status=2).stderr


def test_hardware_threads_are_not_cores(monkeypatch):
    for cpu in range(4):
        Path(f"cpu{cpu}/topology").mkdir(parents=True)
        Path(f"cpu{cpu}/topology/thread_siblings_list").write_text(f"{cpu % 2},{cpu % 2 + 2}\n")
    monkeypatch.setattr(limits, "_TOPOLOGY", Path())
    monkeypatch.setattr(limits, "usable_cpus", lambda pid=0: frozenset(range(4)))
    monkeypatch.setattr(limits, "cpu_quota", lambda: 4)
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    assert allot(Group(), None, None).threads == 2
    monkeypatch.setattr(batch, "output_of", lambda *command: {"%c": "128\n", "%z": "2:32:2\n"}[command[-1]])
    assert batch.cores_per_node(None) == 64
