"""Writing one output row for each input row, with the rows' labels, in the format that the suffix names."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import State
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.errors import import_extra, require, warn
from mpipca.kernels.blocks.base import Block
from mpipca.labels.features import Features
from mpipca.labels.rows import FILE, Label
from mpipca.options import PathLike, as_paths
from mpipca.preparation.selection import required_row_label
from mpipca.sources.base import Source
from mpipca.storage import atomic, fields, hdf5, tables
from mpipca.storage.documents import Document
from mpipca.storage.results import Result
from mpipca.storage.rows import BACKLOG_BYTES, InMemoryWriter, OutputArray, RowWriter, writing_rows
from mpipca.units import MIB, count

_BLOCK_BYTES = 4 * MIB  # of results
_BLOCK_COPIES = 4  # of a block's results, while they are filled up and written

Export = Callable[[Result, Path], None]
_EXPORTS = {".csv": tables.to_csv, ".nc": fields.to_netcdf, ".parquet": tables.to_parquet}
_LIBRARIES = {".nc": ("netCDF4", "netcdf"), ".parquet": ("pyarrow", "tables"), ".h5ad": ("anndata", "cells")}
_OTHER_FORMATS = [
    *_EXPORTS,
    *".h5ad .eigenvec .npy .npz .zarr .mat .loom .tsv .txt .json .png .pdf .svg".split(),
]


@dataclass(frozen=True)
class Output:
    """Where a job's results by row go, and with which labels."""

    path: PathLike | None  # None for a result in memory
    keep: tuple[str, ...] = ()  # the labels to copy
    export: Export | None = None  # for a format that needs more than the rows

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Output":
        """The output that a command's flags ask for."""
        return cls(flags["output"], tuple(flags.get("keep") or ()))

    @property
    def suffix(self) -> str:
        return Path(self.path or "").suffix.lower()


def result_for(
    runtime: Runtime, source: Source, output: Output, header: Document, features: Features | None = None
) -> Result:
    """Collective: a result of the source's rows, with the labels that its output carries and no arrays."""
    with runtime.group.together():
        kept = _kept_labels(source, output) if runtime.group.is_root or output.path is None else {}
    return Result(header, source.n_rows, source.row_labels, kept, features, {})


def write_rows(
    runtime: Runtime,
    data: Dataset,
    output: Output,
    result: Result,
    arrays: Mapping[str, OutputArray],
    function: Callable[[Block], State],
    held: int = 0,
) -> Result:
    """Collective: one pass, in which `function` gives each block's rows of these `arrays`.

    The pass leaves `held` bytes free. Other formats than HDF5 are copied from HDF5 by rank 0. Without a path,
    the result comes back with its arrays, which have only this rank's rows if each rank holds its own.
    """
    row_bytes = sum(array.row_bytes for array in arrays.values())
    block_rows = max(1, min(data.workload.rows_in(MIB), _BLOCK_BYTES // row_bytes))
    buffers = 2 * BACKLOG_BYTES + _BLOCK_COPIES * block_rows * row_bytes * data.workload.threads
    data = data.planned(
        lambda own: own.scan(per_row=16, reserved=held + min(buffers, own.ledger.allowance("output buffers")))
    )
    if output.path is not None:
        with _writing(runtime, output, result, arrays, data.source.n_rows) as writer:
            data.map(function, writer, block_rows)
            report_mended(data, *count_mended(runtime))
        return result
    own_rows = data.source.layout.own_rows
    with runtime.group.together():
        collected = InMemoryWriter(arrays, own_rows or (0, result.n_rows))
    data.map(function, collected, block_rows)
    report_mended(data, *count_mended(runtime))
    if own_rows is None:
        return replace(
            result, arrays={name: runtime.group.sum(own) for name, own in collected.arrays.items()}
        )
    return replace(result.between(*own_rows), arrays=collected.arrays)


def shape_of(data: Dataset) -> dict[str, int]:
    """The shape of the data, as the run record names it."""
    return {"n_samples": data.source.n_rows, "n_features": data.preparation.features.count}


def _writing(
    runtime: Runtime, output: Output, result: Result, arrays: Mapping[str, OutputArray], n_rows: int
) -> AbstractContextManager[RowWriter]:
    """Collective: a context with the writer of an output file, which is published at its end."""
    assert output.path is not None
    export = output.export or _EXPORTS.get(output.suffix)
    if export is None:
        hint = (
            "For .h5ad and .eigenvec, run mpipca transform; for a model's vectors, mpipca export; "
            "for a figure, mpipca plot."
        )
        warn_of_suffix(output.path, "a file of rows", f"This command writes .csv, .nc and .parquet. {hint}")
    elif output.suffix in _LIBRARIES:
        library = _LIBRARIES[output.suffix]
        runtime.group.on_root(lambda: import_extra(*library, f"Writing {output.path}").__name__)

    def describe(file: Any) -> None:
        if result.kept:
            _require_free_names(result, arrays)
        if export is None:
            result.describe(file)

    def publish(draft: Path, path: PathLike) -> None:
        if export is None:
            return atomic.publish(draft, path)
        with (
            atomic.replacing(path) as copy,
            atomic.library_write_errors(),
            hdf5.open_for_reading(draft) as file,
        ):
            return export(replace(result, arrays={name: file[name] for name in arrays}), copy)

    return writing_rows(runtime.group, output.path, n_rows, arrays, describe, publish)


def _require_free_names(result: Result, arrays: Mapping[str, OutputArray]) -> None:
    own_names = (*arrays, *result.stored_header.arrays)
    for name in result.kept:
        is_taken = any(f"{other}/".startswith(f"{name}/") for other in own_names)
        refusal = f"--keep {name}: the output has an array of that name already. Rename the label."
        require(not is_taken, refusal)


def warn_of_suffix(path: PathLike | None, what: str, cure: str) -> None:
    """Warn that a file will be HDF5, if its name promises another format."""
    if path is not None and (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        warn(f"{path} will be {what} in HDF5, though it is named {suffix}. {cure}")


def report_mended(data: Dataset, gaps: int, dropped: int) -> None:
    """Tell of the gaps that a pass met, and of the rows that it left out."""
    data.preparation.gaps.tell(gaps, dropped)
    why = " or ".join(filter(None, (step.why_dropped for step in data.preparation.steps if step.drops_rows)))
    if dropped and why and not (gaps and data.preparation.gaps.drops_rows):
        warn(f"Left out {count(dropped, 'row')}, {why}. Such rows keep their places, with NaN or cluster -1.")


def count_mended(runtime: Runtime) -> list[int]:
    """Collective: the gaps and the dropped rows of the last pass."""
    return runtime.group.sum(np.array([runtime.work_done.gaps, runtime.work_done.dropped_rows])).tolist()


def absolute(paths: Any) -> list[str]:
    """The absolute paths of inputs that are files; an empty list for what is in memory."""
    return [os.path.abspath(path) for path in as_paths(paths) or ()]


def _kept_labels(source: Source, output: Output) -> dict[str, Label]:
    """The labels that an output carries: those of --keep, and any that its rows cannot do without.

    Rows along several axes get those axes. An AnnData gets all of obs, and each row's file if there are
    several.
    """
    columns = source.row_labels.columns
    lists = ([given] if given in columns else given.split(",") for given in output.keep)
    words = [word.strip() for listed in lists for word in listed]
    words += [*source.row_labels.of_axes, *["fid"] * _needs_families(source, output)]
    kept = {word: required_row_label("--keep", source, word) for word in words}
    if output.suffix == ".h5ad" or (output.path is None and source.kind == "cells"):
        if FILE in columns and len(getattr(columns[FILE], "categories", None) or ()) > 1:
            kept[FILE] = columns[FILE]
        kept = {word: one for word, one in kept.items() if f"obs/{word}" not in columns}
        kept |= {name: one for name, one in columns.items() if name.startswith("obs/")}
    return kept


def _needs_families(source: Source, output: Output) -> bool:
    """Whether to keep the people's FID. A table needs it only where their names alone repeat."""
    names, n = source.row_labels.names, source.n_rows
    if not (names and source.row_labels.families):
        return False
    return output.suffix not in (".csv", ".parquet") or len(set(names.read(0, n))) < n
