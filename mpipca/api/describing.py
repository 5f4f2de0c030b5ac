"""Facts about the machine and about files, for `info` and for reports."""

import platform
from importlib.metadata import version
from typing import Any

import h5py

from mpipca.api.inputs import open_dataset
from mpipca.api.session import Session
from mpipca.errors import listing
from mpipca.options import PathLike, ReadOptions
from mpipca.parallel.launcher import library_version
from mpipca.parallel.limits import cores_of, usable_cpus
from mpipca.parallel.resources import blas_libraries
from mpipca.storage import documents, hdf5
from mpipca.units import format_size
from mpipca.version import __version__


def machine() -> dict[str, Any]:
    import psutil

    blas = [
        f"{item['internal_api']} {item['version']} {item.get('architecture') or ''}".strip()
        for item in blas_libraries()
    ]
    return {
        "mpipca": __version__,
        "MPI": library_version() or "none found; jobs run as one process",
        "BLAS": listing(blas) or "unknown",
        "processor": _processor(),
        "cores": len(cores_of(usable_cpus())),
        "memory": format_size(psutil.virtual_memory().total),
        "system": platform.platform(),
        "Python": platform.python_version(),
        "HDF5": h5py.version.hdf5_version,
        **{name: version(name) for name in ("numpy", "scipy", "h5py", "mpi4py")},
    }


def data_file(session: Session, paths: list[PathLike], read: ReadOptions) -> dict[str, Any]:
    """Collective: what would be read, and how."""
    data = open_dataset(session, paths, read, shape_only=True)
    source, preparation = data.source, data.preparation
    facts = {
        "input": source.name,
        "n_samples": source.n_rows,
        "n_features": preparation.n_selected,
        "feature_shape": preparation.feature_shape,
        "stored as": source.layout,
        "size": f"{format_size(data.job.row_bytes * source.n_rows)} as {source.dtype.name}",
        "read": "directly"
        if source.is_cheap
        else f"decoded in runs of {source.chunk_rows:,} rows, and kept if memory allows",
        "rows along": source.row_coordinate and source.row_coordinate.name,
        "grid": source.grid and listing(source.grid.dimensions),
        "units": source.grid and source.grid.attributes.get("units"),
        "features": preparation.feature_names and listing(preparation.feature_names),
        "left out": source.feature_names and listing(source.feature_names[i] for i in source.text_columns),
        "masks": listing(source.column_masks or ()),
        "row names": source.has_row_names and listing([*source.row_names(0, min(3, source.n_rows)), "..."]),
    }
    return {name: value for name, value in facts.items() if value}


def stored_file(path: PathLike, kind: str) -> dict[str, Any]:
    """The attributes of one of mpipca's files, and the shapes of its datasets."""
    attributes = documents.load(path, kind, only=()).attributes
    with hdf5.open_for_reading(path) as file:
        shapes = {
            name: item.shape for name, item in file.items() if isinstance(item, h5py.Dataset) and item.shape
        }
    return {"kind": kind, **attributes, "datasets": shapes}


def _processor() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    except (OSError, StopIteration):
        return platform.machine()
