"""Telling which format an input has, and opening it. Each reader is imported only when needed."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import Span
from mpipca.errors import InputError, import_extra, listing, require, warn
from mpipca.labels.rows import FILE, ConstantLabel
from mpipca.options import PathLike
from mpipca.sources.base import NoRows, NoSuchArray, Request, Source
from mpipca.sources.folders import TEXT_SUFFIXES, files_in, partitions_of, short_names, suffix_of
from mpipca.sources.foreign import refuse_foreign
from mpipca.sources.stores.containers import Container
from mpipca.sources.views.one_row import OneRow
from mpipca.sources.views.rearranged import RowSubset, SideBySide
from mpipca.sources.views.stack import Stack, stacked
from mpipca.storage import hdf5
from mpipca.storage.workspace import Workspace

_MAGIC = {
    "netcdf": (b"CDF\1", b"CDF\2", b"CDF\5"),
    "matlab": (b"MATLAB",),
    "npy": (b"\x93NUMPY",),
    "npz": (b"PK\3\4",),
    "parquet": (b"PAR1",),
    "mtx": (b"%%MatrixMarket",),
    "bed": (b"\x6c\x1b\x00", b"\x6c\x1b\x01"),
}
_READERS = {
    "netcdf": ("netcdf", "open_netcdf"),
    "matlab": ("matlab", "open_matlab_legacy"),
    "npy": ("npy", "open_npy"),
    "npz": ("npy", "open_npz"),
    "parquet": ("parquet", "open_parquet"),
    "mtx": ("market", "open_market"),
    "bed": ("plink", "open_plink"),
    "zarr": ("zarr_stores", "open_zarr"),
    "csv": ("text.table", "open_table"),
}
_SYNONYMS = {
    "tsv": "csv",
    "txt": "csv",
    "text": "csv",
    "h5": "hdf5",
    "nc": "netcdf",
    "mat": "matlab",
    "anndata": "h5ad",
}
_MANY_FILES = 4  # fewer are opened one after another
_OF_ONE_ARRAY = ("csv", "npy", "mtx", "bed")
_IN_HDF5 = ("hdf5", "h5ad", "loom", "10x")


def open_files(paths: Sequence[PathLike], request: Request, datasets: Sequence[str]) -> Source:
    """The source of some files or folders, stacked by rows. Several `datasets` lie side by side.

    `request` is what is asked of every file.
    """
    require(paths, "No input was given. Name at least one file.")
    options = request.options
    files = [file for path in paths for file in files_in(os.fspath(path), options)]
    if len(datasets) < 2:
        parts = _open_all(files, replace(request, dataset=next(iter(datasets), None)))
        if any(part.layout.genotype_rows for part in parts):
            return _genotypes(parts, options.row_range)
        parts = stacked(parts, options.join)
    else:
        arrays = {name: _open_all(files, replace(request, dataset=name), may_lack=True) for name in datasets}
        for file in files:
            is_used = any(part.name.startswith(file) for parts in arrays.values() for part in parts)
            require(is_used, f"{file} holds none of {listing(datasets)}. Leave it out, or add its --dataset.")
        parts = [SideBySide({name: _one(stacked(parts, options.join)) for name, parts in arrays.items()})]
    if options.row_range is None:
        return _one(parts)
    return Stack(parts, *parse_row_range(options.row_range, sum(part.n_rows for part in parts)))


def parse_row_range(given: str | Span, n_rows: int) -> Span:
    """The start and the stop that --row-range gives, for an input of so many rows."""
    text = given if isinstance(given, str) else ":".join("" if end is None else str(end) for end in given)
    match = re.fullmatch(r"\s*(\d*)\s*:\s*(\d*)\s*", text)
    if not match:
        raise InputError(f"--row-range {text} is not a range. Write it as a:b, counting from 0, b excluded.")
    start = int(match[1] or 0)
    stop = int(match[2] or n_rows)
    is_within = start < stop <= n_rows
    require(is_within, f"--row-range {text} is empty or out of bounds: it must lie within 0:{n_rows}.")
    return start, stop


def _genotypes(parts: list[Source], row_range: str | Span | None) -> Source:
    from mpipca.sources.formats.plink import Filesets

    whole = parts[0] if len(parts) == 1 else Filesets.beside(parts)
    return (
        whole if row_range is None else RowSubset(whole, np.arange(*parse_row_range(row_range, whole.n_rows)))
    )


def _one(parts: list[Source]) -> Source:
    return parts[0] if len(parts) == 1 else Stack(parts)


def _open_all(files: list[str], request: Request, may_lack: bool = False) -> list[Source]:
    """The source of each file that has rows. Many files are dealt to the ranks."""
    workspace = request.workspace
    found = list[Source | InputError]()
    # The request travels without its workspace, since each rank has its own.
    request = replace(request, is_alone=len(files) == 1, workspace=Workspace(None, 0))
    while len(found) < len(files) and not any(isinstance(part, Source) for part in found):
        found.append(_open_part(request, may_lack, workspace, files[len(found)]))
    open_part = partial(_open_part, replace(request, is_first=False), may_lack)
    later = files[len(found) :]
    if len(later) >= max(workspace.team.ranks, _MANY_FILES):
        found += workspace.team.map(open_part, later)
    else:  # all ranks may then help with each
        found += [open_part(workspace, path) for path in later]
    opened = {number: part for number, part in enumerate(found) if isinstance(part, Source)}
    if not opened:
        raise next(excuse for excuse in found if isinstance(excuse, InputError))
    names = short_names([files[number] for number in opened], request.usual_files)
    for (number, part), name in zip(opened.items(), names, strict=True):
        if part.layout.genotype_rows:  # filesets lie side by side
            continue
        of_path = (partitions_of(files[number]) if part.kind == "table" else {}) | {FILE: name}
        unclaimed = (key for key in of_path if key not in (part.features.names or ()))
        part.row_labels = part.row_labels.adding(
            {key: ConstantLabel(of_path[key], part.n_rows) for key in unclaimed}
        )
    return list(opened.values())


def _open_part(request: Request, may_lack: bool, workspace: Workspace, path: str) -> Source | InputError:
    """The file's source, or why it has none."""
    request = replace(request, workspace=workspace, path=path)
    try:
        part = _open(request)
    except (NoRows, NoSuchArray) as error:
        if isinstance(error, NoSuchArray) and not may_lack:
            raise
        return error
    part.release()
    return OneRow(part, path) if request.is_one_row else part


def _open(request: Request) -> Source:
    path = request.path
    with hdf5.read_errors(path):
        kind = _format_of(path, request.options.format)
        if kind in ("netcdf", "matlab", *_IN_HDF5) and h5py.is_hdf5(path):
            with hdf5.open_for_reading(path) as file:
                kind = _format_in_hdf5(file, path) if kind == "hdf5" else kind
                if kind != "netcdf":
                    return _open_in_hdf5(file, request, kind)
        require(kind in _READERS, f"{path} is no HDF5 file, as --format {kind} says. Leave that out.")
        if request.dataset is not None and kind in _OF_ONE_ARRAY and request.is_alone:
            warn(f"{path} holds one matrix, so --dataset is not used. Choose columns with --columns.")
        module, function = _READERS[kind]
        source: Source = getattr(_reader(module, request), function)(request)
        return source


def _reader(name: str, request: Request) -> Any:
    """A format's module. The other ranks load it meanwhile, as they will need it to read."""
    module = f"mpipca.sources.formats.{name}"
    if module not in sys.modules:
        request.workspace.team.announce(module)
    for needed in ("pyarrow", "clevercsv") if name == _READERS["csv"][0] else ():
        import_extra(needed, "tables", f"Reading {request.path}")
    return import_module(module)


def _format_of(path: str, given: str | None) -> str:
    """The name of a file's format: the one given, or else by its first bytes or its suffix."""
    os.stat(path)
    if os.path.isdir(path):
        return "zarr"
    require(os.path.isfile(path), f"{path} is not a plain file. Name the files themselves.")
    with open(path, "rb") as file:
        head = file.read(16)
    require(head, f"{path} is empty. Copy or make it again.")
    if given:
        kind = _SYNONYMS.get(given, given)
        return "mtx" if kind == "10x" and not h5py.is_hdf5(path) else kind
    refuse_foreign(path, head)
    by_suffix = {".mat": "matlab", ".mtx": "mtx", ".bed": "bed"} | dict.fromkeys(TEXT_SUFFIXES, "csv")
    kinds = [kind for kind, starts in _MAGIC.items() if head.startswith(starts)]
    kinds += ["hdf5"] * h5py.is_hdf5(path) + [by_suffix.get(suffix_of(path), "")]
    require(
        kinds[0] and (kinds[0] != "npz" or suffix_of(path) != ".xlsx"),
        f"{path} is in an unknown format, or damaged. mpipca reads HDF5, NetCDF, Zarr, AnnData, 10x, loom, "
        "Matrix Market, NumPy, MATLAB, Parquet, PLINK and text tables. For a text table, give --format csv.",
    )
    return kinds[0]


def _format_in_hdf5(file: Any, path: str) -> str:
    if "_NCProperties" in file.attrs or suffix_of(path) in (".nc", ".nc4"):
        return "netcdf"
    is_unmarked_anndata = suffix_of(path) == ".h5ad" and "format" not in file.attrs
    if is_unmarked_anndata or hdf5.text(file.attrs.get("encoding-type")) == "anndata":
        return "h5ad"
    if all(name in file for name in ("matrix", "row_attrs", "col_attrs")):
        return "loom"
    groups = [item for name in file if isinstance(item := file.get(name), h5py.Group)]
    return "10x" if any("barcodes" in group and "indptr" in group for group in groups) else "hdf5"


def _open_in_hdf5(file: Any, request: Request, kind: str) -> Source:
    if kind == "matlab":
        from mpipca.sources.formats.matlab import open_matlab_hdf5

        return open_matlab_hdf5(file, request)
    if kind != "hdf5":
        cells = _reader("single_cell", request)
        arguments = (file, request, Container.of(file)) if kind == "h5ad" else (file, request)
        source: Source = getattr(cells, "open_anndata" if kind == "h5ad" else f"open_{kind}")(*arguments)
        return source
    if "PYTABLES_FORMAT_VERSION" in file.attrs:
        from mpipca.sources.formats.frames import open_pandas, pandas_frames

        if frames := pandas_frames(file):
            return open_pandas(frames, request)
    from mpipca.sources.formats.hdf5 import open_hdf5

    return open_hdf5(file, request)
