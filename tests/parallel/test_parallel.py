"""Collectives, threads, and the library inside a user's own MPI program."""

import os
import sys

import numpy as np
import pytest
from jobs import cli, finish, record, script, start
from matrices import assert_exact, decaying, read, write

pytestmark = pytest.mark.mpi
CORES = sorted(os.sched_getaffinity(0))


@pytest.mark.parametrize("mode", ["regular", "tsqr", "krylov"])
@pytest.mark.quick_cases(2)
def test_messages_travel_in_bounded_pieces(mode):
    values = decaying(500, 37)
    patch = "import mpipca.parallel.group as group; group.PIECE_BYTES = group._SCATTERED_BYTES = 104"
    cli("pca", write("x.h5", values), "-k 4 --tol 1e-9 -o m.h5 --mode", mode, ranks=3, patch=patch)
    assert_exact(read("m.h5", "explained_variance"), values)


def test_one_rank_writes_for_all_on_an_unknown_file_system():
    values = decaying(40_001, 12)
    cli("pca", write("x.h5", values), "-k 12 -o m.h5")
    patch = (
        "import os, mpipca.storage.rows as rows\nfrom mpi4py import MPI\n"
        "rows.COHERENT_FILE_SYSTEMS, rows.BACKLOG_BYTES = (), 1000\n"
        "if MPI.COMM_WORLD.rank: del os.pwrite"
    )
    cli("transform m.h5 x.h5 -o s.h5", ranks=3, patch=patch)
    cli("inverse m.h5 s.h5 -o back.h5 --threads 2", ranks=4, patch=patch)
    np.testing.assert_allclose(read("back.h5", "X"), values, atol=1e-12)


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_threads_follow_the_cores_and_the_user(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    write("x.h5", decaying(50, 3))
    fit, two_cores = "pca x.h5 -k 1 -o m.h5", f"import os; os.sched_setaffinity(0, {CORES[:2]})"
    assert record(fit, patch=two_cores)["threads"] == 2
    assert record(fit, patch=two_cores, ranks=2)["threads"] == 1
    assert record(fit, patch=two_cores, env={"OMP_NUM_THREADS": "1"})["threads"] == 1
    assert "oversubscribed" not in cli(fit, patch=two_cores, ranks=2).stderr
    assert cli(fit, "--threads 2", patch=two_cores, ranks=2).stderr.count("oversubscribed") == 1
    assert "idle" in cli(fit, patch=f"import os; os.sched_setaffinity(0, {CORES[:1]})", ranks=1).stderr


def test_each_rank_passes_its_own_rows_on_any_communicator():
    code = """
import numpy as np, mpipca, signal, threadpoolctl
from mpi4py import MPI
from mpipca.estimators import PCA, KMeans
from sklearn.base import clone

world = MPI.COMM_WORLD
comm = world.Split(world.rank == 3)  # three ranks and one
rows = np.random.default_rng(comm.size).standard_normal((300, 5)) * [5, 4, 3, 2, 1]
mine = np.split(rows, [0, 110])[comm.rank] if comm.size > 1 else rows  # the first rank has none
expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
threads, handler = threadpoolctl.threadpool_info(), signal.getsignal(signal.SIGTERM)
pending = comm.isend("the caller's own message", (comm.rank + 1) % comm.size)

for mode in ("regular", "tsqr", "krylov"):
    model = mpipca.fit_pca(mine, 5, comm=comm, mode=mode, threads=1)
    np.testing.assert_allclose(model.explained_variance, expected)
np.testing.assert_allclose(clone(PCA(2, comm=comm)).fit(mine).explained_variance_, expected[:2])
alone = mpipca.fit_kmeans(rows, 4, comm=MPI.COMM_SELF)
shared = KMeans(4, comm=comm).fit(mine)
np.testing.assert_allclose(shared.cluster_centers_, alone.cluster_centers)
assert len(shared.labels_) == len(mine)

assert comm.recv() == "the caller's own message" and pending.wait() is None
assert threadpoolctl.threadpool_info() == threads and signal.getsignal(signal.SIGTERM) == handler
assert not MPI.Is_finalized()
print("fine", flush=True)
"""
    assert script(code, 4).count("fine") == 4


def test_an_input_error_is_raised_on_every_rank():
    code = """
import numpy as np, mpipca
from mpi4py import MPI
from mpipca.estimators import PCA

is_odd = MPI.COMM_WORLD.rank == 1
good = np.random.default_rng(0).random((9, 3))
for attempt in (
    lambda: mpipca.fit_pca(good * (np.nan if is_odd else 1), 1),
    lambda: mpipca.fit_pca(good[:, is_odd:], 1),
    lambda: mpipca.fit_pca(good, 1 + is_odd),
    lambda: mpipca.fit_pca("file.h5" if is_odd else good, 1),
    lambda: mpipca.fit_kmeans(good, 2, sample_weight=np.ones(9 + is_odd)),
    lambda: PCA(1).fit(good * (np.inf if is_odd else 1)),
):
    try:
        attempt()
    except mpipca.InputError:
        print("refused", flush=True)
assert mpipca.fit_pca(good, 1).n_samples == 27
"""
    assert script(code, 3).count("refused") == 18


def test_importing_starts_nothing_and_help_loads_no_numerics():
    code = """
import contextlib, sys, mpipca
from mpipca.cli.main import program
for command in ["", *program.list_commands(None)]:
    program.main([*command.split(), "--help"], standalone_mode=False)
assert not {"numpy", "mpi4py", "h5py"} & set(sys.modules)
mpipca.fit_pca([[1, 2], [3, 5]], 1)
assert not {"mpi4py", "scipy"} & set(sys.modules)
"""
    pages = finish(start([sys.executable, "-c", code])).stdout
    assert pages.count("Example:") == pages.count("Usage:") == 13
