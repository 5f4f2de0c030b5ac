"""Timing one program once: mpipca or a peer, as a whole process and for its work alone."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import ceiling
import h5py
import numpy as np
from peers import blas_kernels

# Some machines force an old BLAS kernel, which halves NumPy's speed but may suit a peer's own older BLAS.
# scripts/benchmark hands those variables on under this prefix, so that a program can be tried both ways.
FORCED = {
    name.removeprefix("FORCED_"): text
    for name, text in os.environ.items()
    if name.startswith("FORCED_OPENBLAS")
}
BLAS_SETTINGS = [{}, FORCED] if FORCED else [{}]
# glibc then keeps what is freed, so a second run finds its memory touched.
KEEPING_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
# A virtual machine hands a peer's freed gigabytes back to its host, which slows the next program by a sixth.
PAUSE_SECONDS = 5


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Run:
    seconds: float  # of the whole process
    work_seconds: float  # without the launch; for a peer also without its imports and first touch of memory
    peak: int
    kernels: list[str]  # of BLAS, and mpipca's own
    result: np.ndarray | None  # variances, or centres
    record: dict | None = None


def fairer_settings(trial):
    """The further BLAS settings to try for a peer: NumPy's kernel, if the peer's BLAS chose another.

    An older OpenBLAS that does not know the processor falls back to a kernel that is several times slower.
    """
    ours = blas_kernels()
    if set(trial.kernels) <= set(ours):
        return []
    return [{"OPENBLAS_CORETYPE": kernel} for kernel in ours]


def run_ours(entry, path, start, setting):
    model, scores, record = (path.with_name(name) for name in ("model.h5", "scores.h5", "record.json"))
    places = {"{X}": [path] * entry.copies, "{start}": start}
    words = [
        part for word in entry.command.split() for part in places.get(word) or [word.format(model=model)]
    ]
    output = scores if words[0] == "transform" else model
    output.unlink(missing_ok=True)
    command = ["mpirun", "-n", entry.ranks, "mpipca", *words, "-o", output, "--json", record]
    seconds = _timed(entry, path, command, setting)
    facts, result = json.loads(record.read_text()), None
    if words[0] == "pca":  # copies of the input leave the covariance as it is, but for its divisor
        n = facts["n_samples"]
        result = np.array(facts["explained_variance"]) * (n - 1) / (n - entry.copies)
    elif words[0] == "kmeans":
        with h5py.File(model) as file:
            result = file["cluster_centers"][()]
    kernels = [*blas_kernels(), facts["kernels"]]
    return Run(seconds, facts["seconds"]["total"], facts["peak_rss_bytes"], kernels, result, facts)


def run_peer(entry, path, start, setting, k, peers):
    """One process does the job once, for the whole time. Another does it twice, for the work alone."""
    launcher = [peers / "bin/mpirun", "-n", entry.ranks] if entry.ranks > 1 else []
    program = [*launcher, peers / "bin/python", Path(__file__).with_name("peers.py"), entry.command]
    output = path.with_name("peer.npz")
    variables = setting | ({"LD_LIBRARY_PATH": str(peers / "lib")} if launcher else {})
    _timed(entry, path, [*program, 2, path, k, output, *start], variables | KEEPING_MEMORY)
    with np.load(output) as saved:
        second_run = float(saved["seconds"])
    seconds = _timed(entry, path, [*program, 1, path, k, output, *start], variables)
    time.sleep(PAUSE_SECONDS)
    with np.load(output) as saved:
        work_seconds = min(second_run, float(saved["seconds"]))
        return Run(seconds, work_seconds, int(saved["peak"]), saved["kernels"].tolist(), saved["result"])


def _timed(entry, path, command, variables):
    environment = os.environ | variables | {"OMP_NUM_THREADS": str(entry.threads)}
    ceiling.read(path)  # idle pages leave the cache
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=1800
    )
    if done.returncode:
        raise Failed(f"{entry.label} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began
