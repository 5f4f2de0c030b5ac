"""Writing one output row for each input row, as HDF5, CSV or NetCDF."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import State, spans
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.engine.survey import report_gaps
from mpipca.errors import import_extra
from mpipca.kernels.blocks import Block
from mpipca.options import PathLike
from mpipca.sources.base import Source
from mpipca.storage import atomic, exports
from mpipca.storage.documents import Document
from mpipca.storage.rows import BACKLOG_BYTES, Column, writing_rows
from mpipca.units import MIB

_NAMES_AT_ONCE = 2**16
_BLOCK_BYTES = 4 * MIB  # of results
_BLOCK_COPIES = 4


def write_rows(
    runtime: Runtime,
    data: Dataset,
    output: PathLike,
    header: Document,
    columns: Mapping[str, Column],
    function: Callable[[Block], State],
    held: int = 0,
    labelled: Source | None = None,
) -> dict[str, int]:
    """Collective: one pass, beside `held` bytes. Other formats than HDF5 are copied from it by rank 0.

    The output's rows are those of `labelled`, if the pass goes over its columns.
    """
    source = labelled or data.source
    labels = source.row_labels
    export = exports.BY_SUFFIX.get(Path(output).suffix.lower())
    if export is exports.to_netcdf:
        runtime.group.on_root(lambda: import_extra("netCDF4", "netcdf", f"Writing {output}").__name__)
    header.arrays |= labels.coordinate.stored("row_coordinate") if labels.coordinate else {}

    def describe(file: Any) -> None:
        header.write_into(file)
        if labels.names:
            names = file.create_dataset("row_names", (source.n_rows,), h5py.string_dtype())
            for part in spans(0, source.n_rows, _NAMES_AT_ONCE):
                names[part] = labels.names.read(part.start, part.stop)

    def publish(draft: Path, path: PathLike) -> None:
        if export is None:
            return atomic.publish(draft, path)
        with atomic.replacing(path) as copy:
            return export(draft, list(columns), copy)

    row_bytes = sum(column.row_bytes for column in columns.values())
    block_rows = max(1, min(data.workload.rows_in(MIB), _BLOCK_BYTES // row_bytes))
    buffers = 2 * BACKLOG_BYTES + _BLOCK_COPIES * block_rows * row_bytes * data.workload.threads
    data = planned(data, held + min(buffers, data.workload.memory // 2))
    with writing_rows(runtime.group, output, data.source.n_rows, columns, describe, publish) as writer:
        data.map(function, writer, block_rows)
        count_gaps(runtime, data)
    return {"n_samples": data.n_samples, "n_features": data.preparation.features.count}


def planned(data: Dataset, reserved: int) -> Dataset:
    return data.planned(lambda workload: workload.scan(per_row=16, reserved=reserved))


def count_gaps(runtime: Runtime, data: Dataset) -> None:
    gaps, dropped = runtime.group.sum(np.array([runtime.tally.gaps, runtime.tally.dropped_rows])).tolist()
    if gaps:
        report_gaps(data.preparation.gaps.missing, gaps, dropped)


def absolute(paths: list[PathLike]) -> list[str]:
    return [os.path.abspath(path) for path in paths]
