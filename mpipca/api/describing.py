"""Facts about the machine and about files, for `info` and for reports."""

import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import h5py

from mpipca.api.inputs import open_dataset
from mpipca.engine.runtime import Runtime
from mpipca.errors import InputError, listing
from mpipca.kernels import compiled
from mpipca.options import PathLike, ReadOptions
from mpipca.parallel.launcher import library_version
from mpipca.parallel.limits import cores_of, usable_cpus
from mpipca.parallel.resources import blas_libraries
from mpipca.storage import documents, hdf5
from mpipca.units import count, format_size
from mpipca.version import __version__

_MOST_ARRAYS = 20  # that are described; each must be opened for it
_IN_BRIEF = ("n_samples", "rows along", "feature_shape", "grid", "units", "size")


def machine() -> dict[str, Any]:
    """The libraries, the kernels and the hardware that a job would use here."""
    import psutil

    libraries = ((one["internal_api"], one["version"], one.get("architecture")) for one in blas_libraries())
    blas = [" ".join(filter(None, words)) for words in libraries]
    return {
        "mpipca": __version__,
        "MPI": library_version() or "none found; jobs run as one process",
        "BLAS": listing(blas) or "unknown",
        "kernels": _kernels(),
        "processor": _processor(),
        "cores": len(cores_of(usable_cpus())),
        "memory": format_size(psutil.virtual_memory().total),
        "system": platform.platform(),
        "Python": platform.python_version(),
        "HDF5": h5py.version.hdf5_version,
        **{name: version(name) for name in ("numpy", "scipy", "h5py", "mpi4py")},
    }


def data_file(runtime: Runtime, paths: list[PathLike], read: ReadOptions) -> dict[str, Any]:
    """Collective: what would be read, and how. Where several arrays could be meant, each is described."""
    try:
        return _array_facts(runtime, paths, read)
    except InputError as error:
        if not (names := runtime.group.broadcast(getattr(error, "names", None))):
            raise
    facts: dict[str, Any] = {"input": listing(paths, 3), "arrays": f"{len(names)}; choose with --dataset"}
    for name in names[:_MOST_ARRAYS]:
        try:
            own = _array_facts(runtime, paths, replace(read, dataset=name))
            facts[f"dataset {name}"] = {key: own[key] for key in _IN_BRIEF if key in own}
        except InputError as error:
            facts[f"dataset {name}"] = str(error)
    return facts | ({"further arrays": listing(names[_MOST_ARRAYS:], 100)} if names[_MOST_ARRAYS:] else {})


def _array_facts(runtime: Runtime, paths: list[PathLike], read: ReadOptions) -> dict[str, Any]:
    data = open_dataset(runtime, paths, read, shape_only=True)
    source, selected = data.source, data.preparation.features
    features = source.features
    row_names = source.row_labels.names
    coordinate = source.row_labels.coordinate
    axes = source.row_labels.axes
    decoded = f"decoded {count(source.layout.chunk_rows, 'row')} at a time, and kept if memory allows"
    held_as = "two-bit codes" if data.workload.genotype_rows else source.dtype.name
    facts = {
        "input": source.name,
        "n_samples": source.n_rows,
        "n_features": selected.count,
        "feature_shape": selected.shape,
        "stored as": source.layout.description,
        "size": f"{format_size(data.workload.row_bytes * source.n_rows)} as {held_as}",
        "read": "directly" if source.layout.is_cheap or source.layout.genotype_rows else decoded,
        "rows along": listing(axes.names)
        if axes and source.row_labels.shape
        else coordinate and coordinate.name,
        "sample_shape": source.row_labels.shape,
        "grid": features.grid and listing(features.grid.dimensions),
        "units": features.grid and features.grid.attributes.get("units"),
        "features": selected.titles and listing(selected.titles),
        "left out": features.listed(features.text_columns),
        "chromosomes": features.variants and listing(features.variants.chromosome_names, 30),
        "masks": listing(features.masks),
        "row names": row_names and listing([*row_names.read(0, min(3, source.n_rows)), "..."]),
        "row labels": listing(sorted(set(source.row_labels.columns) - set(features.names or ())), 20),
    }
    return {name: value for name, value in facts.items() if value}


def stored_file(path: PathLike, kind: str) -> dict[str, Any]:
    """The attributes of one of mpipca's files, and the shapes of its datasets."""
    attributes = documents.load(path, kind, only=()).attributes
    with hdf5.open_for_reading(path) as file:
        arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
        shapes = {name: array.shape for name, array in arrays.items() if array.shape}
    return {"kind": kind, **attributes, "datasets": shapes}


def _kernels() -> str:
    if compiled.available() == [compiled.REFERENCE]:
        return (
            "numpy, since none are compiled. For more speed, install again where a C compiler (cc) is found"
        )
    return compiled.active_name()


def _processor() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    except (OSError, StopIteration):
        return platform.machine()
