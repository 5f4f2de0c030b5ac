"""Writing one output row for each input row, with the rows' labels, in the format that the suffix names."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import State
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.errors import import_extra, require, warn
from mpipca.kernels.blocks import Block
from mpipca.labels.rows import Label
from mpipca.options import PathLike
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.selection import required_row_label
from mpipca.sources.base import Source
from mpipca.storage import atomic, exports, hdf5
from mpipca.storage.documents import Document
from mpipca.storage.labels import NAMES, write_labels
from mpipca.storage.rows import BACKLOG_BYTES, Column, writing_rows
from mpipca.units import MIB

_BLOCK_BYTES = 4 * MIB  # of results
_BLOCK_COPIES = 4

Export = Callable[[Any, list[str], Path], None]
_EXPORTS = {".csv": exports.to_csv, ".nc": exports.to_netcdf, ".parquet": exports.to_parquet}
_LIBRARIES = {".nc": ("netCDF4", "netcdf"), ".parquet": ("pyarrow", "tables"), ".h5ad": ("anndata", "cells")}
_OTHER_FORMATS = [
    *_EXPORTS,
    *".h5ad .eigenvec .npy .npz .zarr .mat .loom .tsv .txt .json .png .pdf .svg".split(),
]


@dataclass(frozen=True)
class Output:
    path: PathLike
    keep: tuple[str, ...] = ()  # the labels to copy
    export: Export | None = None  # for a format that needs more than the rows

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Output":
        return cls(flags["output"], tuple(flags.get("keep") or ()))

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()


def write_rows(
    runtime: Runtime,
    data: Dataset,
    output: Output,
    header: Document,
    columns: Mapping[str, Column],
    function: Callable[[Block], State],
    held: int = 0,
    labelled: Source | None = None,
) -> dict[str, int]:
    """Collective: one pass, beside `held` bytes. Other formats than HDF5 are copied from it by rank 0.

    The output's rows are those of `labelled`, if the pass goes over its columns.
    """
    source, export = labelled or data.source, output.export or _EXPORTS.get(output.suffix)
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
        rows, kept = source.row_labels, _kept_labels(source, output)
        header.arrays |= rows.coordinate.stored("row_coordinate") if rows.coordinate else {}
        for name in kept:
            own_names = (*columns, *header.arrays, "label_names")
            is_taken = any(f"{other}/".startswith(f"{name}/") for other in own_names)
            require(
                not is_taken,
                f"--keep {name}: the output has an array of that name already. Rename the label.",
            )
        header.arrays["label_names"] = [name for name in kept if name != NAMES] or None
        header.write_into(file)
        write_labels(file, ({NAMES: rows.names} if rows.names else {}) | kept, source.n_rows)

    def publish(draft: Path, path: PathLike) -> None:
        if export is None:
            return atomic.publish(draft, path)
        with (
            atomic.replacing(path) as copy,
            exports.library_write_errors(),
            hdf5.open_for_reading(draft) as file,
        ):
            return export(file, list(columns), copy)

    row_bytes = sum(column.row_bytes for column in columns.values())
    block_rows = max(1, min(data.workload.rows_in(MIB), _BLOCK_BYTES // row_bytes))
    buffers = 2 * BACKLOG_BYTES + _BLOCK_COPIES * block_rows * row_bytes * data.workload.threads
    data = data.planned(
        lambda own: own.scan(per_row=16, reserved=held + min(buffers, own.ledger.share("output buffers")))
    )
    with writing_rows(runtime.group, output.path, data.source.n_rows, columns, describe, publish) as writer:
        data.map(function, writer, block_rows)
        report_mended(data, *count_mended(runtime))
    return {"n_samples": data.source.n_rows, "n_features": data.preparation.features.count}


def warn_of_suffix(path: PathLike | None, what: str, cure: str) -> None:
    if path is not None and (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        warn(f"{path} will be {what} in HDF5, though it is named {suffix}. {cure}")


def report_mended(data: Dataset, gaps: int, dropped: int) -> None:
    """Tell of the gaps that a pass met, and of the rows that it left out."""
    data.preparation.gaps.tell(gaps, dropped)
    why = " or ".join(filter(None, (step.why_dropped for step in data.preparation.steps if step.drops_rows)))
    if dropped and why and not (gaps and data.preparation.gaps.drops_rows):
        warn(f"{dropped:,} rows were left out, {why}. They keep their places, with NaN or cluster -1.")


def count_mended(runtime: Runtime) -> list[int]:
    """Collective: the gaps and the dropped rows of the last pass."""
    return runtime.group.sum(np.array([runtime.tally.gaps, runtime.tally.dropped_rows])).tolist()


def matrix_header(kind: str, preparation: Preparation, paths: list[PathLike]) -> Document:
    labels = {name: value for name, value in preparation.features.stored().items() if name != "feature_shape"}
    return Document(kind).add({"inputs": absolute(paths)} | labels)


def absolute(paths: list[PathLike]) -> list[str]:
    return [os.path.abspath(path) for path in paths]


def _kept_labels(source: Source, output: Output) -> dict[str, Label]:
    """An AnnData gets all of obs, and rows along several axes get those."""
    columns = source.row_labels.columns
    lists = ([given] if given in columns else given.split(",") for given in output.keep)
    words = [word.strip() for listed in lists for word in listed]
    words += [*source.row_labels.axes, *["fid"] * _needs_families(source, output)]
    kept = {word: required_row_label("--keep", source, word) for word in words}
    if output.suffix == ".h5ad":
        kept = {word: one for word, one in kept.items() if f"obs/{word}" not in columns}
        kept |= {name: one for name, one in columns.items() if name.startswith("obs/")}
    return kept


def _needs_families(source: Source, output: Output) -> bool:
    """A table gets them only where the names alone would not tell people apart."""
    names, n = source.row_labels.names, source.n_rows
    if not (names and source.row_labels.families):
        return False
    return output.suffix not in (".csv", ".parquet") or len(set(names.read(0, n))) < n
