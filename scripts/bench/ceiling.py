"""How fast a case could be, at this machine's measured rates of arithmetic and reading."""

import time

import h5py
import numpy as np


def read(path):
    buffer = bytearray(2**20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def describe(case, path):
    square = np.ones((3000, 3000), np.float32)
    other = square.copy()  # the same array twice would run SYRK
    size = path.stat().st_size
    flops, rate = 2 * 3000**3 / _best_time(lambda: square @ other), size / _best_time(lambda: read(path))
    text = f"GEMM {flops / 1e9:.0f} GFLOP/s; one core reads {rate / 1e9:.1f} GB/s. "
    text += f"Ceilings: one read on 2 cores {size / rate / 2:.2f} s"
    if not h5py.is_hdf5(path):
        return text + "."
    with h5py.File(path) as file:
        if isinstance(file.get("X"), h5py.Dataset):
            n, values = len(file["X"]), file["X"].size
            name, work = ("XᵀX", values**2 / n) if case.is_pca else ("one assignment", 2 * values * case.k)
            text += f", {name} {work / flops:.2f} s"
    return text + "."


def _best_time(work):
    times = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
