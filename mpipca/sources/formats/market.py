"""Matrix Market files, and the folders of 10x Genomics that hold one."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import mminfo, mmread

from mpipca.arrays import Span
from mpipca.errors import library_errors, require, warn
from mpipca.labels.rows import ArrayLabel, RowLabels
from mpipca.sources.base import (
    Request,
    Source,
    Stamp,
    check_numeric,
    is_compressed,
    open_compressed,
    sample_axis,
)
from mpipca.sources.decoding.compressed_rows import EntrySource
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.decoding.line_ranges import line_ranges, open_range
from mpipca.sources.decoding.sorting import Entries
from mpipca.sources.formats.single_cell import gene_frame, labelled_by
from mpipca.sources.stores.base import spilled
from mpipca.units import MIB, format_size

MATRIX = "matrix.mtx"
_PIECE_BYTES = 4 * MIB  # of lines that are parsed at once


def open_market(request: Request) -> Source:
    """The source of a Matrix Market file. With 10x's lists of cells and genes beside it, cells are rows."""
    path = request.path
    with open_compressed(path, "rb") as file:
        head = b"".join(_header(file))
    height, width, count, layout, field, _ = mminfo(io.BytesIO(head))
    check_numeric(path, np.dtype(complex if field == "complex" else float))
    lists = _lists_beside(path)
    axis = sample_axis(path, request.axes)
    barcodes, genes = map(_columns, lists) if lists else (np.empty((1, 0)), np.empty((1, 0)))
    sizes = len(genes[0]), len(barcodes[0])
    if lists and (height, width) not in (sizes, sizes[::-1]):
        misfit = (
            f"{path} is {height:,} x {width:,}, which does not fit the lists of genes and cells beside it."
        )
        require(MATRIX not in os.path.basename(path), f"{misfit} Copy all three again.")
        warn(f"{misfit} They are not used.")
        lists = None
    is_transposed = bool(axis) != (bool(lists) and (height, width) == sizes)
    source: Source
    if layout == "array":
        needed = 8 * height * width
        has_room = needed <= request.workspace.memory
        require(has_room, f"{path} must be loaded whole. Give --memory {format_size(needed)}.")
        with open_compressed(path, "rb") as file:
            source = DenseSource(path, spilled(request.workspace, mmread(file)), int(is_transposed))
    else:
        pieces = _Lines(path, head, (height, width), count)
        source = EntrySource(path, (height, width), np.dtype(float), count, pieces, is_transposed)
    source.stamps = (Stamp.of(path),)
    source.layout = replace(source.layout, description="Matrix Market, parsed once")
    if not lists:
        return source
    places = {"gene_ids": 0, "feature_types": 2}
    columns = {key: genes[place] for key, place in places.items() if place < len(genes)}
    frames = RowLabels(ArrayLabel(barcodes[0])), gene_frame(genes[min(1, len(genes) - 1)], columns)
    return labelled_by(source, *frames[:: -1 if axis else 1])


@dataclass
class _Lines:
    """The `Pieces` of a file's entries. SciPy parses only whole files, so each gets a header of its own."""

    path: str
    head: bytes
    shape: tuple[int, int]
    declared: int
    span: Span | None = None  # of the bytes, if not all below the header
    count: int = 0  # that have been read

    def parts(self, most: int, size: int) -> list["_Lines"]:
        if is_compressed(self.path):
            return [self]
        return [replace(self, span=span) for span in line_ranges(self.path, len(self.head), most)]

    def check(self, parts: Sequence[Any]) -> None:
        count = sum(part.count for part in parts)
        require(
            count == self.declared,
            f"{self.path} has {count:,} of the {self.declared:,} entries that it declares. Copy it again.",
        )

    def __iter__(self) -> Iterator[Entries]:
        path = self.path
        span = self.span
        banner = self.head.splitlines(keepends=True)[0]
        with library_errors(path), open_range(path, span) if span else open_compressed(path, "rb") as file:
            file.read(0 if span else len(self.head))
            while lines := file.readlines(_PIECE_BYTES):
                lines = [line for line in lines if not line.isspace()]
                piece = b"".join([banner, b"%d %d %d\n" % (*self.shape, len(lines)), *lines, b"\n"])
                # SciPy's parser crashes on these.
                require(b"\0" not in piece, f"{path} is damaged: it holds NUL bytes. Copy it again.")
                entries = mmread(io.BytesIO(piece))
                self.count += len(lines)
                yield entries.row, entries.col, entries.data


def _header(file: io.BufferedReader) -> Iterator[bytes]:
    for line in file:
        yield line
        if not (line.startswith(b"%") or line.isspace()):
            return


def _lists_beside(path: str) -> tuple[Path, Path] | None:
    """The lists of cells and of genes. They share the start of the matrix's name, or else its folder."""
    folder, name = os.path.split(path)
    prefix = name.rpartition(MATRIX)[0]

    def found(*stems: str) -> Path | None:
        paths = (Path(folder, f"{prefix}{stem}.tsv{suffix}") for stem in stems for suffix in (".gz", ""))
        return next((one for one in paths if one.is_file()), None)

    cells = found("barcodes")
    genes = found("features", "genes")
    return (cells, genes) if cells and genes else None


def _columns(path: Path) -> np.ndarray:
    with library_errors(path), open_compressed(str(path), "rt", encoding="utf-8-sig", newline="") as file:
        rows = list(filter(None, csv.reader(file, delimiter="\t")))
    is_table = len({len(row) for row in rows}) == 1
    require(is_table, f"{path} is empty, or its lines differ in length. Copy it again.")
    return np.array(rows, object).T
