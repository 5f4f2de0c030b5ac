"""Write one tiny file of every stored kind into tests/stored/, once for each format version.

python tests/support/make_stored.py
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import stored_analyses
import xarray as xr
from jobs import ROOT, STOP_AFTER, cli
from matrices import blobs

from mpipca.storage.migrations import FORMAT_VERSION

FINISHED = [
    "pca rows.npy -k 2 -o pca.h5",
    "pca table.csv -k 2 --standardize --whiten --missing mean -o pca-table.h5",
    "pca field.nc -k 2 --feature-weights coslat -o pca-field.h5",
    "kmeans rows.npy -k 3 -o kmeans.h5",
    "transform pca.h5 rows.npy -o scores.h5",
    "transform kmeans.h5 rows.npy -o assignments.h5",
    "inverse pca.h5 scores.h5 -o reconstruction.h5",
    "convert rows.npy -o data.h5",
    "summarize rows.npy --row-range 0:50 -o summary.h5",
    "scale strong --ranks 1,2 --repeats 1 --input rows.npy -o study -- pca -k 2",
]
# For each checkpoint: its job, and the saves that it made.
STOPPED = {
    "regular": ("pca -k 2 --mode regular", 2),
    "power": ("pca -k 2 --mode power", 2),
    "tsqr": ("pca -k 2 --mode tsqr", 2),
    "randomized": ("pca -k 2 --mode randomized", 1),
    "krylov": ("pca -k 2 --mode krylov --extra-components 1", 3),
    "auto": ("kmeans -k 3", 7),
    "lloyd": ("kmeans -k 3 --mode lloyd", 15),
    "minibatch": ("kmeans -k 3 --mode minibatch --epochs 2", 6),
}


def checkpointed(name):
    return f"{STOPPED[name][0]} rows.npy --mini-batch-size 30 -o model.h5 --checkpoint checkpoint-{name}.h5"


def write_inputs():
    rows = blobs(120, 6, 3)[0]
    np.save("rows.npy", rows)
    os.utime("rows.npy", (0, 0))  # a checkpoint knows its input by size and time
    table = pd.DataFrame(rows[::10, :3].round(2), columns=["a", "b", "c"])
    table.iloc[4, 1] = np.nan
    table.to_csv("table.csv", index=False)
    field = rows[::10].reshape(-1, 2, 3).copy()
    field[:, 0, 0] = np.nan
    axes = {"time": pd.date_range("2000", periods=12), "lat": [0.0, 60], "lon": [0.0, 10, 20]}
    xr.DataArray(field, axes, name="field").to_netcdf("field.nc", format="NETCDF3_CLASSIC")


def keep_only_records(study):
    """The figures are built again from these, which must not name the computer that made them."""
    for path in study.rglob("*"):
        if path.suffix == ".json":
            text = path.read_text().replace(f"{Path(sys.executable).parent}/", "")
            path.write_text(json.dumps(json.loads(text), indent=1) + "\n")
        elif path.is_file():
            path.unlink()


def main():
    target = ROOT / "tests/stored" / f"v{FORMAT_VERSION}"
    if target.exists():
        sys.exit(f"{target} exists, and released files are never rewritten.")
    with tempfile.TemporaryDirectory(prefix="mpipca-") as folder:
        os.chdir(folder)
        write_inputs()
        for command in FINISHED:
            cli(command)
        for name, (_, saves) in STOPPED.items():
            cli(checkpointed(name), "--checkpoint-every 0", patch=STOP_AFTER.format(saves), status=75)
        keep_only_records(Path("study"))
        stored_analyses.write_all("analyses")
        shutil.copytree(folder, target)


if __name__ == "__main__":
    main()
