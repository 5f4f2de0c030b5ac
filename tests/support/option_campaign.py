"""Fit seeded random mixes of files, steps, modes and splits, and compare each with plain NumPy.

Each model then goes through the command line's transform, evaluate and inverse.

mpirun -n RANKS python -m mpi4py tests/support/option_campaign.py FIRST_SEED CASES
"""

import contextlib
import io
import json
import os
import sys
import tempfile
import traceback
import warnings
from collections import namedtuple

import anndata
import numpy as np
import pandas as pd
import xarray as xr
from matrices import read
from mpi4py import MPI
from scipy import sparse

from mpipca import InputError, fit_kmeans, fit_pca
from mpipca.cli.main import program

WORLD = MPI.COMM_WORLD
PACKING_STEP = 2.0**-9


Expected = namedtuple("Expected", "matrix rows places undone")


def make_values(random, is_counts):
    n, d = [(300, 40), (60, 700), (3000, 24), (900, 300), (24, 9000)][random.integers(5)]
    n, d = n + random.integers(17), d + random.integers(17)
    signal = (random.normal(size=(n, 8)) * 0.7 ** np.arange(8)) @ random.normal(size=(8, d))
    if is_counts:
        rates = np.exp(0.5 * signal + random.normal(random.choice([-2, 0]), 1, d))
        values = random.poisson(rates).astype(random.choice(["f4", "f8", "i4"]))
        values[:, :2] += 1  # no row is empty
        return values
    values = (signal + 0.1 * random.normal(size=(n, d))) * random.uniform(0.5, 2, d)
    values = np.round(values.clip(-60, 60) / PACKING_STEP) * PACKING_STEP + random.choice([0, 3, 300])
    return values.astype(random.choice(["f4", "f8"]))


def choose_steps(random, values, is_counts):
    """Options that can go together. Gaps are put into `values` here."""
    n, d = values.shape
    offered = {
        "row_range": (n // 10, n - n // 7),
        "select": "obs/batch=a,b",
        "drop_columns": [3, 5, d - 1],
        "center_by": "obs/batch",
        "detrend": True,
        "standardize": True,
        "feature_weights": random.uniform(0.2, 2, d),
        "row_weights": "obs/copies",
        "normalize_rows": True,
    }
    if is_counts:
        offered |= {"min_cells": 3, "normalize_total": 1e3, "log1p": True}
        offered["min_genes"] = int(np.quantile((values > 0).sum(axis=1), 0.1))
    steps = {name: value for name, value in offered.items() if random.random() < 0.35}
    if "normalize_total" in steps:
        steps.pop("normalize_rows", None)
    if "standardize" in steps and random.random() < 0.5:
        steps["clip"] = float(random.choice([1.5, 3]))
    if not is_counts and "normalize_rows" not in steps and random.random() < 0.4:
        values[:, 7] = np.nan
        if random.random() < 0.7:
            values[random.integers(n, size=4), random.integers(8, d - 1, size=4)] = np.nan
            steps["missing"] = str(random.choice(["mean", "drop-rows"]))
    return steps


def prepare(values, labels, steps):
    """The centred matrix that the fit must see; the input's row that each of its rows stands for; its place
    among the selected rows; and the function that takes such a matrix back to the input's units.
    """
    rows = np.arange(len(values))[slice(*steps.get("row_range", (None,)))]
    if "select" in steps:
        rows = rows[labels.batch.values[rows] != "c"]
    selected = rows
    places = labels.day.values[rows] if "day" in labels else np.arange(len(rows))
    table = pd.DataFrame(values[rows].astype(float), index=rows).assign(place=places)
    if "row_weights" in steps:
        table = table.loc[np.repeat(rows, labels.copies.values[rows])]
    place = table.pop("place")
    if "min_genes" in steps:
        is_kept = ((table > 0).sum(axis=1) >= steps["min_genes"]).values
        table, place = table[is_kept], place[is_kept]
    if "min_cells" in steps:
        table = table.loc[:, (table > 0).sum() >= steps["min_cells"]]
    if "normalize_total" in steps:
        table = table.div(table.sum(axis=1), axis=0) * steps["normalize_total"]
    table = table.drop(columns=steps.get("drop_columns", []), errors="ignore")
    if "normalize_rows" in steps:
        table = table.div(np.linalg.norm(table, axis=1), axis=0)
    if "log1p" in steps:
        table = np.log1p(table)
    table = table.dropna(axis=1, how="all")
    if steps.get("missing") == "drop-rows":
        is_kept = table.notna().all(axis=1).values
        table, place = table[is_kept], place[is_kept]
    matrix = np.where(table.isna(), table.mean(), table)
    design = [np.ones(len(table))]
    if "center_by" in steps:
        design += [labels.batch.values[table.index] == name for name in "abc"]
    if "detrend" in steps:
        design.append(place.values / len(rows))
    design = np.array(design, float).T
    fitted = design @ np.linalg.lstsq(design, matrix, rcond=1e-10)[0]
    matrix, scale, rest, weights = matrix - fitted, 1, 0, 1
    if "standardize" in steps:
        deviations = matrix.std(axis=0, ddof=1)
        scale = np.where(deviations > 1e-12, deviations, 1)
    matrix /= scale
    if "clip" in steps:
        matrix = matrix.clip(-steps["clip"], steps["clip"])
        rest = matrix.mean(axis=0)
    if "feature_weights" in steps:
        weights = steps["feature_weights"][table.columns.values.astype(int)]
    rows = table.index.values
    return Expected(
        (matrix - rest) * weights,
        rows,
        selected.searchsorted(rows),
        lambda own: (own / weights + rest) * scale + fitted,
    )


def write_cells(random, values, labels, path):
    layouts = [np.asarray, sparse.csr_matrix, sparse.csr_matrix, sparse.csc_matrix]
    layout = layouts[random.integers(4) if np.mean(values == 0) > 0.1 else 0]
    cells = anndata.AnnData(layout(values), labels.copy())
    cells.write_h5ad(path, compression=[None, "gzip"][random.integers(2)])


def write_field(random, values, labels, path):
    along_time = {name: ("time", labels[name].to_numpy()) for name in ("batch", "copies")}
    times = pd.to_datetime(labels.day.values, unit="D")
    encoding = {}
    if random.random() < 0.5:
        offset = np.round(np.nanmean(values))
        encoding = {
            "dtype": "i2",
            "scale_factor": PACKING_STEP,
            "add_offset": float(offset),
            "_FillValue": -(2**15),
        }
    if random.random() < 0.7:
        chunks = [(1, values.shape[1]), (len(values), 5), (min(7, len(values)), 11)][random.integers(3)]
        encoding |= {"zlib": True, "chunksizes": chunks}
    field = xr.Dataset({"sst": (("time", "cell"), values)}, {"time": times, **along_time})
    field.to_netcdf(path, encoding={"sst": encoding})


def write(random, values, labels):
    writer, suffix = (write_field, "nc") if "day" in labels else (write_cells, "h5ad")
    cuts = [0, *sorted(random.choice(np.arange(1, len(values)), random.integers(3), False)), len(values)]
    paths, own = [f"part{number}.{suffix}" for number in range(len(cuts) - 1)], random.spawn(1)[0]
    if WORLD.rank == 0:
        for path, start, stop in zip(paths, cuts, cuts[1:], strict=False):
            writer(own, values[start:stop], labels[start:stop], path)
    WORLD.barrier()
    return paths


def transformed(model, paths):
    load = xr.load_dataset if paths[0].endswith("nc") else anndata.read_h5ad
    return np.concatenate([model.transform(load(path)) for path in paths])


def command(words, paths, steps, names, split="rows"):
    """Run a command on all ranks, with some of the fit's options. Gives its record."""
    for name in set(names) & set(steps):
        value = steps[name] if isinstance(steps[name], str) else "{}:{}".format(*steps[name])
        paths = [*paths, "--" + name.replace("_", "-"), value]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        program.main(
            [*words.split(), *paths, "--split", split, "--json", "record.json"], standalone_mode=False
        )
    with open("record.json") as file:
        return json.load(file)


def check_pca_commands(random, paths, steps, expected, model):
    splits, matrix = random.choice(["rows", "columns"], 3), expected.matrix
    is_kept = np.isfinite(model.mean)
    scores = matrix @ model.components[:, is_kept].T
    rebuilt = scores @ model.components[:, is_kept]
    command("transform model.h5 -o scores.h5", paths, steps, ("select", "row_range"), splits[0])
    found = read("scores.h5", "scores")
    np.testing.assert_allclose(found[expected.places], scores, atol=1e-7 * np.abs(scores).max())
    assert np.isnan(np.delete(found, expected.places, axis=0)).all()
    loss = command("evaluate model.h5", paths, steps, ("select", "row_range", "row_weights"), splits[1])
    np.testing.assert_allclose(loss["reconstruction_error"], np.square(matrix - rebuilt).sum(1).mean(), 1e-7)
    command("inverse model.h5 scores.h5 -o back.h5", [], steps, (), splits[2])
    back = read("back.h5", "X")[expected.places][:, is_kept]
    np.testing.assert_allclose(back, expected.undone(rebuilt), atol=1e-7 * np.abs(back).max())


def check_pca(random, paths, steps, expected):
    matrix, rows = expected.matrix, expected.rows
    how = {
        "mode": str(random.choice(["auto", "regular", "krylov", "power", "tsqr"])),
        "split": str(random.choice(["auto", "rows", "columns"])),
    }
    if matrix.shape[1] > 2000 and how["mode"] in ("regular", "power", "tsqr"):
        how["split"] = "columns"
    steps |= how
    if how["mode"] in ("auto", "krylov"):
        steps["memory"] = [None, "96M"][random.integers(2)]
    model = fit_pca(paths, 3, output="model.h5", **steps)
    check_pca_commands(random, paths, steps, expected, model)
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(model.explained_variance, singular[:3] ** 2 / (len(matrix) - 1), rtol=2e-5)
    np.testing.assert_allclose(model.explained_variance_ratio, singular[:3] ** 2 / np.sum(singular**2), 2e-5)
    if singular[1] < 0.95 * singular[0] and "select" not in steps and "detrend" not in steps:
        scores = transformed(model, paths)[rows, 0]
        first = left[:, 0] * singular[0] * np.sign(scores @ left[:, 0])
        np.testing.assert_allclose(scores, first, atol=5e-3 * np.abs(first).max())


def check_kmeans(random, paths, steps, expected):
    matrix, rows = expected.matrix, expected.rows
    steps |= {"mode": str(random.choice(["auto", "lloyd"])), "tol": 0}
    model = fit_kmeans(paths, 3, output="model.h5", **steps)
    command("transform model.h5 -o clusters.h5", paths, steps, ("select", "row_range"))
    clusters = read("clusters.h5", "closest_cluster")[expected.places]
    if "select" not in steps and "detrend" not in steps:
        np.testing.assert_array_equal(transformed(model, paths)[rows], clusters)
    once = np.unique(rows, return_index=True)[1]
    np.testing.assert_array_equal(model.cluster_sizes, np.bincount(clusters[once], minlength=3))
    inertia = sum(np.var(matrix[clusters == c], axis=0).sum() * np.sum(clusters == c) for c in set(clusters))
    np.testing.assert_allclose(model.inertia, inertia, rtol=1e-5)
    loss = command("evaluate model.h5", paths, steps, ("select", "row_range", "row_weights"))
    np.testing.assert_allclose([loss["ssd"], loss["msd"]], [inertia, inertia / len(matrix)], rtol=1e-5)


def run_case(seed):
    random = np.random.default_rng(seed)
    is_counts = random.random() < 0.5
    values = make_values(random, is_counts)
    steps = choose_steps(random, values, is_counts)
    labels = pd.DataFrame(
        {"batch": random.choice(list("abc"), len(values)), "copies": random.integers(1, 4, len(values))},
        index=[f"cell{number}" for number in range(len(values))],
    )
    if not is_counts and random.random() < 0.7:
        labels["day"] = random.integers(1, 4, len(values)).cumsum()
        steps = {
            name: value.removeprefix("obs/") if isinstance(value, str) else value
            for name, value in steps.items()
        }
    expected = prepare(values, labels, steps)
    paths = write(random, values, labels)
    steps |= {"threads": int(random.integers(1, 3))}
    check = check_pca if random.random() < 0.75 else check_kmeans
    try:
        check(random, paths, steps, expected)
    except (AssertionError, InputError):
        shown = {name: "..." if np.size(value) > 3 else value for name, value in steps.items()}
        WORLD.rank or print(
            seed, values.shape, values.dtype, shown, traceback.format_exc(limit=-1), flush=True
        )
        return False
    finally:
        WORLD.barrier()
    return True


if __name__ == "__main__":
    first_seed, cases = map(int, sys.argv[1:])
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(WORLD.bcast(folder))
        failed = [seed for seed in range(first_seed, first_seed + cases) if not run_case(seed)]
    assert not failed, f"seeds {failed} differ from NumPy"
