"""Open damaged copies of a file of each format, and of models. Each must be read or refused in words.

python tests/support/damage_campaign.py COPIES [FORMAT...]
"""

import faulthandler
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from fields import cells, field
from matrices import write
from scipy import sparse

from mpipca import InputError, fit_kmeans, fit_pca, load_model

PATIENCE = 60  # seconds for one copy
CELLS, FIELD = cells(30, 12), field()[:12]
ROWS = CELLS.X.toarray()
FRAME = pd.DataFrame(ROWS / 7, CELLS.obs_names, CELLS.var_names)
WRITERS = {
    "x.csv": FRAME.to_csv,
    "x.csv.gz": FRAME.to_csv,
    "x.h5": lambda path: write(path, ROWS, chunks=(8, 5), compression="gzip"),
    "x.npy": lambda path: np.save(path, ROWS),
    "dense.npz": lambda path: np.savez(path, ROWS),
    "sparse.npz": lambda path: sparse.save_npz(path, CELLS.X.tocoo()),
    "x.mtx": lambda path: scipy.io.mmwrite(path, CELLS.X),
    "x.mat": lambda path: scipy.io.savemat(path, {"rec": {"x": CELLS.X.astype(float)}}),
    "x.h5ad": CELLS.write_h5ad,
    "frame.h5": lambda path: FRAME.to_hdf(path, key="frame", format="table"),
    "x.parquet": FRAME.to_parquet,
    "lists.parquet": lambda path: pd.DataFrame({"vector": list(ROWS)}).to_parquet(path),
    "classic.nc": lambda path: FIELD.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "x.nc": lambda path: FIELD.to_netcdf(path, encoding={"sst": {"zlib": True}}),
    "field.zarr": lambda path: FIELD.to_dataset().to_zarr(path),
    "cells.zarr": CELLS.write_zarr,
    "pca.model": lambda path: fit_pca(FIELD, 2, center_by="time.season", rotate="varimax", output=path),
    "kmeans.model": lambda path: fit_kmeans(FIELD, 2, standardize=True, output=path),
}


def damage(path, random):
    data = bytearray(path.read_bytes())
    place, kind = int(random.integers(min(len(data), random.choice([300, len(data)])))), random.integers(4)
    if kind == 0:
        del data[place:]
    elif kind == 1:
        data[place] ^= 1 << random.integers(8)
    else:
        size = min(int(random.choice([1, 4, 32])), len(data) - place)
        data[place : place + size] = bytes(size) if kind == 2 else random.bytes(size)
    path.write_bytes(data)


def try_copies(name, first, count):
    """In a process of its own, since a library may crash."""
    warnings.simplefilter("ignore")
    WRITERS[name](name)
    for seed in range(first, count):
        copy, random = Path(f"{seed}-{name}"), np.random.default_rng(seed)
        (shutil.copytree if os.path.isdir(name) else shutil.copy)(name, copy)
        files = sorted(path for path in (copy, *copy.rglob("*")) if path.is_file())
        damage(files[random.integers(len(files))], random)
        print("trying", seed, flush=True)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            load_model(copy).transform(FIELD) if name.endswith(".model") else fit_pca(copy, 1, memory="256M")
        except InputError:
            pass
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"fault {name}, seed {seed}: {error!r:.150} at {Path(place.filename).name}:{place.lineno}")
    faulthandler.cancel_dump_traceback_later()


def faults_of(name, count):
    faults, first = [], 0
    while first < count:
        with tempfile.TemporaryDirectory(prefix="mpipca-") as folder:
            command = [sys.executable, os.path.abspath(__file__), "--one", name, str(first), str(count)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        lines = done.stdout.splitlines()
        tried = [int(line.split()[1]) for line in lines if line.startswith("trying")]
        assert tried, done.stderr
        faults += [line for line in lines if line.startswith("fault")]
        if done.returncode:
            faults.append(f"fault {name}, seed {tried[-1]}: exit {done.returncode} {done.stderr[:300]}")
        first = tried[-1] + 1
    return faults


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        try_copies(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        found = [fault for name in sys.argv[2:] or WRITERS for fault in faults_of(name, int(sys.argv[1]))]
        print("\n".join(found) or "No faults.")
        sys.exit(bool(found))
