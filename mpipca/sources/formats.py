"""Telling which format a file has, and opening it. Each reader is imported only when needed."""

import os
import re
from collections.abc import Sequence
from typing import Any

import h5py

from mpipca.arrays import Span
from mpipca.errors import InputError, require
from mpipca.options import PathLike, ReadOptions, axis_number
from mpipca.sources.base import Request, Source
from mpipca.sources.snapshot import Snapshot
from mpipca.sources.stack import Stack
from mpipca.storage import hdf5
from mpipca.storage.workspace import Workspace

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")


def open_files(
    paths: Sequence[PathLike], options: ReadOptions, workspace: Workspace, usual: str | None = None
) -> Source:
    require(paths, "No input was given. Name at least one file.")
    is_one_row, parts = options.sample_axis == "file", []
    for path in map(str, paths):
        part = _open(
            Request(path, options.dataset, axis_number(options.sample_axis), workspace, usual, is_one_row)
        )
        parts.append(Snapshot(part, path) if is_one_row else part)
    if options.row_range is None:
        return parts[0] if len(parts) == 1 else Stack(parts)
    return Stack(parts, *parse_row_range(options.row_range, sum(part.n_rows for part in parts)))


def parse_row_range(given: str | Span, n_rows: int) -> Span:
    text = given if isinstance(given, str) else ":".join("" if end is None else str(end) for end in given)
    match = re.fullmatch(r"\s*(\d*)\s*:\s*(\d*)\s*", text)
    if not match:
        raise InputError(f"--row-range {text} is not a range. Write it as a:b, counting from 0, b excluded.")
    start, stop = int(match[1] or 0), int(match[2] or n_rows)
    require(
        start < stop <= n_rows,
        f"--row-range {text} is empty or out of bounds: it must lie within 0:{n_rows}.",
    )
    return start, stop


def _open(request: Request) -> Source:
    path = request.path
    with hdf5.read_errors(path):
        os.stat(path)
        require(os.path.isfile(path), f"{path} is not a plain file. Name the files themselves.")
        with open(path, "rb") as file:
            head = file.read(16)
        require(head, f"{path} is empty. Copy or make it again.")
        if h5py.is_hdf5(path):
            with hdf5.open_for_reading(path) as file:
                source = _open_hdf5_family(file, request, head)
            if source is not None:
                return source
        if head.startswith((b"CDF\1", b"CDF\2", b"CDF\5")) or h5py.is_hdf5(path):
            from mpipca.sources.netcdf import open_netcdf

            return open_netcdf(request)
        if head.startswith(b"MATLAB") or path.lower().endswith(".mat"):
            from mpipca.sources.matlab import open_matlab_legacy

            return open_matlab_legacy(request)
        if head.startswith(b"\x93NUMPY"):
            from mpipca.sources.npy import open_npy

            return open_npy(request)
        if head.startswith(b"PAR1"):
            from mpipca.sources.parquet import open_parquet

            return open_parquet(request)
        if path.lower().removesuffix(".gz").endswith(_TEXT_SUFFIXES):
            from mpipca.sources.delimited import open_delimited

            return open_delimited(request)
    raise InputError(
        f"{path} is in an unknown format, or damaged. mpipca reads HDF5, NetCDF, AnnData, 10x, .npy, "
        f"MATLAB, pandas HDF5, Parquet, and text tables named {', '.join(_TEXT_SUFFIXES)} (also with .gz)."
    )


def _open_hdf5_family(file: Any, request: Request, head: bytes) -> Source | None:
    """None for NetCDF-4, which its own library opens."""
    if "_NCProperties" in file.attrs or request.path.lower().endswith((".nc", ".nc4")):
        return None
    if head.startswith(b"MATLAB"):
        from mpipca.sources.matlab import open_matlab_hdf5

        return open_matlab_hdf5(file, request)
    if hdf5.text(file.attrs.get("encoding-type")) == "anndata" or request.path.lower().endswith(".h5ad"):
        from mpipca.sources.single_cell import open_anndata

        return open_anndata(file, request)
    groups = [item for item in file.values() if isinstance(item, h5py.Group)]
    if any("barcodes" in group and "indptr" in group for group in groups):
        from mpipca.sources.single_cell import open_10x

        return open_10x(file, request)
    if "PYTABLES_FORMAT_VERSION" in file.attrs:
        from mpipca.sources.frames import open_pandas, pandas_frames

        if frames := pandas_frames(file):
            return open_pandas(frames, request)
    from mpipca.sources.hdf5 import open_hdf5

    return open_hdf5(file, request)
