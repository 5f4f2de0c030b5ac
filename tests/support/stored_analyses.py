"""The analyses whose models, results and checkpoints are stored for each format version from 2 on.

Between them they use every step, and stop in every state that a solver saves.
"""

import os
import shutil
import warnings
from pathlib import Path
from unittest import mock

import filesets
import h5py
import numpy as np
from fields import cells, field
from jobs import cli
from matrices import blobs, decaying

from mpipca import fit_kmeans, fit_pca
from mpipca.engine.checkpoints.journal import Journal

INPUTS = ("cells.h5ad", "field.nc", "packed.nc", "gaps.npy", "blobs.npy", "steep.npy")
RECIPE = {"min_genes": 8, "min_cells": 10, "normalize_total": 100, "log1p": True, "variable_genes": 9}
ANOMALIES = {"center_by": "time.month", "detrend": True, "feature_weights": "coslat", "select": "lat=-30:60"}
CLIPPED = {"standardize": True, "clip": 1.2}
BY_COLUMNS = {"split": "columns", "mini_batch_size": 8}
# Those that are named "single" multiply in float32, as large jobs do.
ANALYSES = {
    "recipe": ("cells.h5ad", RECIPE | CLIPPED),
    "batches": ("cells.h5ad", {"center_by": "obs/batch", "row_weights": "weight", "mode": "krylov"}),
    "lengths": ("cells.h5ad", {"normalize_rows": True, "drop_columns": "gene3", "subtract_mean": False}),
    "anomalies": ("field.nc", ANOMALIES | CLIPPED),
    "anomalies-by-columns": ("field.nc", ANOMALIES | CLIPPED | BY_COLUMNS),
    "rotated": ("field.nc", {"rotate": "varimax", "whiten": True, "mode": "power"}),
    "rotated-by-columns": ("field.nc", {"rotate": "varimax", "mode": "krylov"} | BY_COLUMNS),
    "filled": ("gaps.npy", {"missing": "mean", "detrend": True, "mode": "tsqr"}),
    "filled-by-columns": ("gaps.npy", {"missing": "mean", "mode": "power"} | BY_COLUMNS),
    "dropped-by-columns": ("gaps.npy", {"missing": "drop-rows"} | BY_COLUMNS),
    "single-packed": ("packed.nc", {"mode": "regular", "split": "rows"}),
    "single-logarithms": ("cells.h5ad", {"log1p": True, "mode": "krylov", "standardize": True}),
    "single-too-coarse": ("steep.npy", {"mode": "regular"}),
    "cosine": ("cells.h5ad", {"n_clusters": 3, "metric": "cosine", "log1p": True, "mode": "lloyd"}),
    "several-k": ("blobs.npy", {"n_clusters": [2, 3, 4], "standardize": True, "restarts": 2}),
    "clipped-clusters": ("blobs.npy", {"n_clusters": 3, "mode": "minibatch", "epochs": 2} | CLIPPED),
}
# These came with format version 3.
VARIANTS = {"min_maf": 0.1, "max_missing": 0.1, "select": "chrom=2:22"}
QUALITY = {"max_genes": 16, "max_share": "gene1?=0.8", "normalize_total": "median", "log1p": True}
ANALYSES |= {
    "genotypes": ("people.bed", VARIANTS | {"split": "rows", "mode": "krylov"}),
    "genotypes-by-columns": ("people.bed", VARIANTS | BY_COLUMNS),
    "genotype-clusters": ("people.bed", {"n_clusters": 2, "mode": "lloyd"}),
    "quality": ("cells.h5ad", QUALITY | {"variable_genes": 9, "variable_genes_method": "variance"}),
    "genes-by-batch": ("cells.h5ad", RECIPE | {"variable_genes_by": "batch"}),
    "seasons": ("field.nc", {"average": "season", "center_by": "time.season"}),
    "pixels": ("field.nc", {"sample_axis": "lat,lon", "missing": "drop-rows"}),
}


def fit(name, **how):
    path, options = ANALYSES[name]
    options = {"mini_batch_size": 30} | options | how
    large = 0 if name.startswith("single") else 2**24
    with mock.patch("mpipca.engine.precision._LARGE_VALUES", large), warnings.catch_warnings(action="ignore"):
        return fit_kmeans(path, **options) if "n_clusters" in options else fit_pca(path, 3, **options)


def reset_times():
    """A checkpoint knows its input by size and time."""
    for path in (*INPUTS, *Path().glob("people.*")):
        os.utime(path, (0, 0))


def write_inputs():
    cells(90, 24).write_h5ad("cells.h5ad")
    sea = field()[:, 2:, :4].copy()
    sea[:, 0, 0] = np.nan
    sea.to_netcdf("field.nc", format="NETCDF3_CLASSIC")
    packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 280.1, "_FillValue": -(2**15)}
    sea.to_netcdf("packed.nc", format="NETCDF3_CLASSIC", encoding={"sst": packing})
    gaps = decaying(70, 20, offset=5)
    gaps[:, 4] = gaps[[3, 40, 41], [0, 9, 19]] = np.nan
    np.save("gaps.npy", gaps)
    np.save("blobs.npy", blobs(120, 4, 3)[0])
    steep = decaying(1200, 4, dtype=np.float32)
    steep[777] += 1e4  # which no sample shows
    np.save("steep.npy", steep)
    filesets.write("people", filesets.drawn(61, 70))
    reset_times()


def moment_of(checkpoint):
    """The newest state, the kind of the unfinished pass, and whether that state holds centres."""
    with h5py.File(checkpoint) as file:
        newest = file["state_names"].asstr()[-1:].tolist()
        holds = [f"states/{name}/centres" in file for name in newest]
        return *newest, file.attrs["pass"].rpartition("/")[2], *holds


def write_analysis(name, known_moments):
    """Its model, its results, and its checkpoints at moments that no earlier analysis has stored."""
    save, number = Journal.save, 0

    def copying(journal, *arguments):
        nonlocal number
        save(journal, *arguments)
        number += 1
        moment = *moment_of(journal.path), "split" in ANALYSES[name][1]
        if moment not in known_moments:
            known_moments.add(moment)
            shutil.copy(journal.path, f"{name}.checkpoint-{number}.h5")

    with mock.patch.object(Journal, "save", copying):
        model = fit(name, output=f"{name}.h5", checkpoint="checkpoint.h5", checkpoint_every=0)
    path, options = ANALYSES[name]
    cli(f"transform {name}.h5 {path} -o {name}.results.h5")
    if model.kind == "pca" and "min_genes" not in options:
        cli(f"inverse {name}.h5 {name}.results.h5 -o {name}.back.h5")


def write_all(folder):
    Path(folder).mkdir()
    os.chdir(folder)
    write_inputs()
    known_moments = set()
    for name in ANALYSES:
        write_analysis(name, known_moments)
    cli("summarize cells.h5ad --row-range :50 --min-genes 8 --normalize-total 100 --log1p -o summary.h5")
    os.chdir("..")
