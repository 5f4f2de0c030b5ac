"""Nothing half-written is published, and no job destroys another's files or leaves its own behind."""

import os
import signal
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from jobs import SUPPORT, cli, finish, program, ranks_of, refusal, script, start
from matrices import assert_exact, decaying, read, write

from mpipca import InputError, fit_pca, load_model
from mpipca.storage import hdf5

# Holds a job when it is about to publish, until the file "go" appears.
HELD = """
import os, time, mpipca.storage.atomic as atomic
publish = atomic.publish
def held(*arguments):
    open("waiting", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)
    publish(*arguments)
atomic.publish = held
"""


def held_job(words, ranks=None, patch=HELD, env=None):
    job, deadline = start([*program(patch), *words.split()], ranks, env), time.monotonic() + 60
    while not Path("waiting").exists():
        assert job.poll() is None and time.monotonic() < deadline, finish(job, None).stderr
        time.sleep(0.01)
    return job


def hidden():
    return list(Path().glob(".*"))


@pytest.mark.parametrize("moment", [1, 3, 6, 10])
def test_an_interrupt_inside_a_write_keeps_the_older_file(monkeypatch, moment):
    older, newer = fit_pca(decaying(50, 9), 2), fit_pca(decaying(500, 300), 200)
    older.save("m.h5")
    write_bytes, writes = hdf5._PatientFile.write, []

    def interrupted(self, data):
        writes.append(len(data))
        if len(writes) == moment:
            signal.raise_signal(signal.SIGINT)
        return write_bytes(self, data)

    monkeypatch.setattr(hdf5._PatientFile, "write", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        newer.save("m.h5")
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    np.testing.assert_array_equal(load_model("m.h5").components, older.components)
    assert not hidden()


@pytest.mark.parametrize(
    ("made", "name", "used"),
    [
        ("summarize x.h5", "scatter", "pca made.h5 -k 1"),
        ("pca x.h5 -k 8", "components", "transform made.h5 x.h5"),
        ("convert x.h5", "X", "pca made.h5 -k 1"),
    ],
)
def test_a_stored_file_with_holes_is_refused(made, name, used):
    write("x.h5", decaying(60, 8))
    cli(made, "-o made.h5")
    with h5py.File("made.h5", "r+") as file:
        values = file.pop(name)[...]
        file.create_dataset(name, values.shape, values.dtype, chunks=(4, 4))[:4] = values[:4]
    assert "never written" in refusal(used, "-o out.h5")


@pytest.mark.parametrize("hole", [np.s_[:4, 4:], np.s_[4:, 4:]], ids=["aside", "on the diagonal"])
def test_a_summary_with_zeros_for_a_lost_write_is_refused(hole):
    cli("summarize", write("x.h5", decaying(60, 8)), "-o s.h5")
    with h5py.File("s.h5", "r+") as file:
        file["scatter"][hole] = 0
    with pytest.raises(InputError, match="holes"):
        fit_pca("s.h5", 1)


@pytest.mark.mpi
def test_all_ranks_may_save_to_one_name():
    code = """
import numpy as np, mpipca
model = mpipca.fit_pca(np.random.default_rng(0).normal(size=(200, 20)), 3)
for _ in range(60):
    model.save("m.h5")
    assert np.array_equal(mpipca.load_model("m.h5").components, model.components)
"""
    script(code, 3)
    assert os.listdir() == ["m.h5"]


def test_two_jobs_with_one_output_both_finish():
    values = decaying(60, 8)
    first = held_job(f"pca {write('x.h5', values)} -k 3 -o m.h5")
    cli("pca x.h5 -k 1 -o m.h5")
    Path("go").touch()
    finish(first)
    assert read("m.h5", "explained_variance").shape == (3,) and not hidden()
    assert_exact(read("m.h5", "explained_variance"), values)


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_drafts_and_copies(number, ranks):
    np.savetxt("x.csv", decaying(60, 8), delimiter=",")
    job = held_job("pca x.csv -k 3 -o m.h5", ranks)
    assert len(hidden()) == 2
    job.send_signal(number)
    finish(job, None)
    assert not hidden() and not Path("m.h5").exists()


@pytest.mark.mpi
def test_other_ranks_wait_for_a_busy_rank_0_to_clean_up():
    """PyDLL keeps the GIL, as SciPy's LAPACK does."""
    np.savetxt("x.csv", decaying(60, 8), delimiter=",")
    busy = """
import ctypes, mpipca.storage.atomic as atomic
atomic.publish = lambda *_: ctypes.PyDLL(None).system(b"touch waiting; sleep 1.5")
"""
    job = held_job("pca x.csv -k 3 -o m.h5", 2, busy)
    for rank in ranks_of(job):
        rank.terminate()
    finish(job, None)
    assert not hidden()


@pytest.mark.mpi
def test_a_signal_ends_a_rank_that_waits_for_mpi_to_start():
    """The other rank is gone, so MPI's start never returns, and it keeps the GIL meanwhile."""
    stuck = """
import ctypes, mpipca.parallel.launcher as launcher
launcher._load_mpi = lambda: ctypes.PyDLL(None).system(b"touch waiting; exec sleep 60 >&- 2>&- <&-")
"""
    job = held_job("info", None, stuck, {"PMI_SIZE": "2"})
    job.terminate()
    job.wait(20)
    os.killpg(job.pid, signal.SIGKILL)
    finish(job, -signal.SIGTERM)


def test_the_next_job_removes_what_a_killed_one_left():
    np.savetxt("x.csv", decaying(60, 8), delimiter=",")
    job = held_job("pca x.csv -k 3 -o m.h5")
    job.kill()
    finish(job, None)
    assert len(hidden()) == 2
    elsewhere = [Path(f".mpipca-00000000-{age}.partial") for age in ("new", "old")]
    for folder in elsewhere:
        folder.mkdir()
    os.utime(elsewhere[1], (0, 0))
    cli("kmeans x.csv -k 2 -o other.h5")
    assert hidden() == elsewhere[:1]


def test_the_folder_is_synced_after_the_rename(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, Path("m.h5").exists())))
    fit_pca(decaying(50, 9), 2).save("m.h5")
    assert synced == [(os.stat("m.h5").st_ino, False), (os.stat(".").st_ino, True)]


def test_an_inputs_external_file_is_an_input():
    values = decaying(50, 4)
    values.tofile("raw.bin")
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", values.shape, values.dtype, external=[("raw.bin", 0, h5py.h5f.UNLIMITED)])
    assert "also an input" in refusal("pca x.h5 -k 1 -o raw.bin")
    assert_exact(fit_pca("x.h5", 4).explained_variance, values)
    os.truncate("raw.bin", 800)
    assert "too short" in refusal("pca x.h5 -k 1 -o m.h5")


@pytest.mark.mpi
@pytest.mark.campaign
def test_signals_at_random_moments():
    """A short run of the campaign; see its own help for a long one."""
    report = finish(start([sys.executable, SUPPORT / "signal_campaign.py", 18]), timeout=280)
    assert "18 signals" in report.stdout
