"""Writing one output row for each input row, as HDF5, CSV or NetCDF."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpipca.api.session import Session
from mpipca.arrays import State, spans
from mpipca.engine.dataset import Dataset
from mpipca.engine.survey import report_gaps
from mpipca.errors import import_extra
from mpipca.kernels.blocks import Block
from mpipca.options import PathLike
from mpipca.storage import atomic, exports
from mpipca.storage.documents import Document
from mpipca.storage.rows import BACKLOG_BYTES, Column, writing_rows
from mpipca.units import MIB

_NAMES_AT_ONCE = 2**16


def write_rows(
    session: Session,
    data: Dataset,
    output: PathLike,
    header: Document,
    columns: Mapping[str, Column],
    function: Callable[[Block], State],
) -> None:
    """Collective: one pass. Other formats than HDF5 are copied from it by rank 0."""
    source, job = data.source, data.job
    export = exports.BY_SUFFIX.get(Path(output).suffix.lower())
    if export is exports.to_netcdf:
        session.group.on_root(lambda: import_extra("netCDF4", "netcdf", f"Writing {output}").__name__)
    header.arrays |= source.row_coordinate.stored("row_coordinate") if source.row_coordinate else {}

    def describe(file: Any) -> None:
        header.write_into(file)
        if source.has_row_names:
            names = file.create_dataset("row_names", (source.n_rows,), h5py.string_dtype())
            for part in spans(0, source.n_rows, _NAMES_AT_ONCE):
                names[part] = source.row_names(part.start, part.stop)

    def publish(temporary: Path, path: PathLike) -> None:
        if export is None:
            return atomic.publish(temporary, path)
        with atomic.replacing(path) as copy:
            return export(temporary, list(columns), copy)

    row_bytes = sum(column.row_bytes for column in columns.values())
    block_rows = max(1, min(job.rows_in(MIB), 4 * MIB // row_bytes))
    use_plan(data, reserved=2 * BACKLOG_BYTES + 4 * block_rows * row_bytes * job.threads)
    with writing_rows(session.group, output, source.n_rows, columns, describe, publish) as writer:
        data.map(function, writer, block_rows)
        count_gaps(data)


def use_plan(data: Dataset, reserved: int) -> None:
    plan = data.job.scan(per_row=16, reserved=min(reserved, data.job.memory // 2))
    data.job.require_fit(plan)
    data.follow(plan)


def count_gaps(data: Dataset) -> None:
    gaps, dropped = data.group.sum(np.array([data.gaps, data.dropped])).tolist()
    if gaps:
        report_gaps(data.preparation.missing, gaps, dropped)


def absolute(paths: list[PathLike]) -> list[str]:
    return [os.path.abspath(path) for path in paths]
