"""The benchmark's files, made once, and their float64 answers, computed without mpipca."""

import subprocess
import sys
from pathlib import Path

import filesets
import h5py
import numpy as np
import realistic
from peers import load
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.preprocessing import StandardScaler

BLOBS = "--features 64 --kind blobs --clusters 256 --spread 0.6"
RECIPES = {
    "tall": "--rows 1000000 --features 512 --offset 3",
    "tall-double": "--rows 400000 --features 512 --offset 3 --dtype float64",
    "thin": "--rows 10000000 --features 32 --offset 3",
    "wide": "--rows 20000 --features 20000 --offset 3 --noise 0.01",
    "slab": "--rows 2500 --features 10000 --offset 3 --noise 0.01",
    "long": "--rows 2000 --features 200000 --offset 3 --rank 300 --noise 0.01",
    "flat": "--rows 1000000 --features 512 --offset 3 --rank 512 --decay 0",
    "blobs": f"--rows 1000000 {BLOBS}",
}
SUFFIXES = {"field": ".nc", "table": ".csv", "genotypes": ".bed", "linkage": ".bed"}
SUFFIXES |= dict.fromkeys(("sparse", "counts", "cells", "documents"), ".h5ad")


def path_of(name: str, folder: Path) -> Path:
    path = folder / (name + SUFFIXES.get(name, ".h5"))
    if path.exists():
        return path
    print(f"making {path}", file=sys.stderr)
    partial = path.with_suffix(".making")
    if name in RECIPES:
        command = ["mpirun", "-n", "2", "mpipca", "generate", partial, *RECIPES[name].split()]
        subprocess.run([*command, "--progress", "none"], check=True, stdout=subprocess.DEVNULL)
    elif name == "fashion":
        subprocess.run([sys.executable, Path(__file__).parents[1] / "fashion-to-hdf5", partial], check=True)
    else:
        getattr(filesets if path.suffix == ".bed" else realistic, f"write_{name}")(partial)
    return partial.rename(path)


def first_rows(path: Path, count: int) -> Path:
    start = path.with_name("start.h5")
    with h5py.File(path) as whole, h5py.File(start, "w") as file:
        file["X"] = whole["X"][:count]
    return start


def variances(path: Path, k: int, is_scaled: bool = False) -> np.ndarray:
    saved = path.with_suffix(f".{k}{'.scaled' * is_scaled}.npy")
    if not saved.exists() and path.suffix == ".bed":
        np.save(saved, filesets.variances(path, k))
    elif not saved.exists():
        rows = realistic.PREPARED.get(path.stem, load)(path).astype(np.float64)
        if is_scaled:
            rows = StandardScaler(with_mean=False).fit_transform(rows) * np.sqrt(1 - 1 / rows.shape[0])
        mean, (n, d) = np.asarray(rows.mean(axis=0)).ravel(), rows.shape
        if isinstance(rows, np.ndarray):
            rows -= mean
            mean[:] = 0
        if min(n, d) <= 4096 and isinstance(rows, np.ndarray):
            values = np.linalg.eigvalsh(rows.T @ rows if d <= n else rows @ rows.T)
        else:
            values = _by_lanczos(rows, mean, k)
        np.save(saved, values[::-1][:k] / (n - 1))
    return np.load(saved)


def _by_lanczos(rows, mean, k):
    def times(vector):
        return rows.T @ (rows @ vector - mean @ vector)

    covariance = LinearOperator((len(mean), len(mean)), times, dtype=np.float64)
    return np.sort(eigsh(covariance, k, ncv=4 * k, tol=1e-7, return_eigenvectors=False))


def mean_squared_distance(path: Path, centres: np.ndarray) -> float:
    rows, centres, total = load(path), centres.astype(np.float64), 0.0
    squares, columns = np.vecdot(centres, centres), np.ascontiguousarray(centres.T)
    for start in range(0, rows.shape[0], 4096):
        part = rows[start : start + 4096].astype(np.float64)
        values = part if isinstance(part, np.ndarray) else part.data
        total += (squares - 2 * (part @ columns)).min(axis=1).sum() + np.vdot(values, values)
    return total / rows.shape[0]
