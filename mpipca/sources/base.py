"""What every input looks like to the engine: a shape, and a way to read a range of rows."""

import bz2
import copy
import gzip
import lzma
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from mpipca.arrays import Array, DType, Index, Matrix, Span, join_rows, pick_columns
from mpipca.errors import InputError, listing, require
from mpipca.labels.features import Features
from mpipca.labels.rows import RowLabels, SampleAxes
from mpipca.options import PathLike, ReadOptions
from mpipca.storage import temporary
from mpipca.storage.workspace import Workspace

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}  # each checks its sum
_SKIP_VALUES = 2**14  # reading past this many costs about as much as a new read
_RUN_VALUES = 2**21  # that are read at once, unless a chunk has more


@dataclass(frozen=True)
class Stamp:
    """A file as it was when the job opened it."""

    path: str
    size: int
    modified: int
    is_external: bool = False  # raw values that an HDF5 file points to

    @classmethod
    def of(cls, path: PathLike, is_external: bool = False) -> "Stamp":
        status = os.stat(path)
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns, is_external)

    def check(self) -> None:
        """Refuse the file if it is gone, or has changed since."""
        cure = "Inputs must be on a shared file system."
        if temporary.holds(self.path):
            cure = "It is a copy of the input beside the output, so put the output on a shared file system."
        require(os.path.exists(self.path), f"{self.path} is gone, or this node cannot see it. {cure}")
        require(
            Stamp.of(self.path, self.is_external) == self,
            f"{self.path} changed while the job was reading it. Run again when nothing writes to it.",
        )


Axes = int | str | tuple[int, ...] | None  # the sample axes, by number or by name; None for the usual one
Cell = tuple["Source", int, int]


class NoRows(InputError):
    """The file is sound and empty, as one of many parts may be."""


class NoSuchArray(InputError):
    """The file lacks the array that --dataset names."""


class SeveralArrays(InputError):
    """The file has several arrays that could be meant, with these names."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


@dataclass(frozen=True)
class Request:
    """What the user asked of one file."""

    options: ReadOptions
    workspace: Workspace
    usual_dataset: str | None = None  # taken if the file has it and no dataset is asked for
    usual_features: Features | None = None  # a model's
    usual_files: Sequence[str] = ()  # the names that a model has for its inputs
    path: str = ""
    dataset: str | None = None
    is_first: bool = True
    is_alone: bool = True

    @property
    def is_one_row(self) -> bool:
        """Whether each file is one sample."""
        return self.options.sample_axis == "file"

    @property
    def axes(self) -> Axes:
        """The sample axes that the user named, if any."""
        return None if self.is_one_row else self.options.sample_axis


@dataclass(frozen=True)
class Layout:
    """How a source holds its values, as far as that decides how they are best read."""

    description: str  # for `info`
    chunk_rows: int = 1  # that are decoded together
    chunk_columns: int | None = None  # likewise, if a range of columns can be read without the others
    is_cheap: bool = False  # reading again costs no decoding, so there is nothing to cache
    is_packed: bool = False  # its float64 values are stored in 16 bits or fewer
    density: float | None = None  # the share of values stored, if the source is sparse
    own_rows: Span | None = None  # if each rank holds its own rows, and cannot read others
    files: int = 1
    reads: float = 1  # getting its rows takes as long as so many plain reads
    genotype_rows: int = 0  # if it gives `Genotypes`: the rows of a block that is never decoded

    @classmethod
    def joined(cls, parts: Sequence["Layout"], sizes: Array) -> "Layout":
        """The layout of parts of these sizes, laid end to end."""
        densities = [part.density for part in parts]
        chunks = [part.chunk_columns for part in parts]
        return cls(
            listing(dict.fromkeys(part.description for part in parts), 3),
            max(part.chunk_rows for part in parts),
            None if None in chunks else max(filter(None, chunks)),
            all(part.is_cheap for part in parts),
            all(part.is_packed for part in parts),
            None if None in densities else float(np.average(np.array(densities), weights=sizes)),
            files=sum(part.files for part in parts),
        )


class Source(ABC):
    """A matrix (n_rows, features.count) with its labels, of which any rows and columns can be read.

    Rank 0 opens a source and sends it to the others, so it holds no open file until it is read.
    """

    name: str
    layout: Layout
    n_rows: int
    dtype: DType
    features: Features

    row_labels: RowLabels = RowLabels()
    stamps: tuple[Stamp, ...] = ()
    is_weighted: bool = False
    log_base: float | None = None  # if the file says that it holds logarithms
    kind: Literal["array", "grid", "table", "cells"] = "array"  # which results in Python then are too
    row_noun = "rows"  # in a line of progress
    variant = ""  # tells this view of its files from others

    @abstractmethod
    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        """These rising rows, flattened, with NaN for gaps. Packed values may stay coded. Never write to them.

        Chunks that hold none of the rows, or none of the columns, need not be read.
        """

    @property
    def values_per_row(self) -> float:
        """How many values a row stores, on average."""
        return self.features.count * (1 if self.layout.density is None else self.layout.density)

    def runs_of(self, rows: Array) -> list[Array]:
        """The rows, cut where a new read costs less than reading on, or where a read would grow too large."""
        values = max(1, self.values_per_row)
        chunk = self.layout.chunk_rows
        longest = max(1, int(_RUN_VALUES / values) // chunk) * chunk
        is_cut = np.diff(rows) > (chunk if chunk > 1 else max(1, _SKIP_VALUES / values))
        if rows[-1] - rows[0] >= 2 * len(rows):
            is_cut |= np.diff(rows // longest) > 0
        return np.split(rows, 1 + np.flatnonzero(is_cut))

    def _in_runs(self, rows: Array, columns: Index | None) -> Matrix:
        """Read scattered rows as ranges."""
        pieces = []
        for run in self.runs_of(rows):
            values = self.read(slice(int(run[0]), int(run[-1]) + 1), columns)
            pieces.append(values if values.shape[0] == len(run) else values[run - run[0]])
        return join_rows(pieces)

    def in_precision(self, dtype: DType) -> Self:
        """The source for products of this type. One that computes its values may give them in that type."""
        return self

    def weights_of(self, rows: range | Array) -> Array | None:
        """The weights of the rows with these numbers; None if the rows have none."""
        return None

    def labelled(self, rows: RowLabels, kind: Any = None, **of_features: Any) -> Self:
        """The same values, with these labels of the rows and these fields of `Features`."""
        other = copy.copy(self)
        other.kind = kind or self.kind
        other.row_labels = rows
        other.features = replace(self.features, **of_features)
        return other

    def stop_within(self, start: int, stop: int, values: int) -> int:
        """Where sparse rows from `start` must stop, so as to store at most so many values."""
        return stop

    def chunk_start(self, row: int) -> int:
        """The first row of the chunk that holds this row."""
        return row - row % self.layout.chunk_rows

    def pieces(self, start: int, stop: int) -> list[tuple["Source", int, int]]:
        """The arrays that hold a range of rows, each with its own range."""
        return [(self, start, stop)]

    def with_row_access(self, workspace: Workspace) -> "Source":
        """This source, or a converted copy if its format cannot be read by rows."""
        return self

    def release(self) -> None:  # noqa: B027
        """Let go of open files. Reading opens them again."""

    def cell(self, row: int, column: int) -> Cell:
        """The array that holds a value, and its place there."""
        return self, row, column

    def why_missing(self, row: int, column: int) -> str | None:
        """The end of a message on why a cell counts as a gap, if the file holds a number there."""
        return None

    def position(self, row: int, column: int) -> str:
        """The words that tell a user where a cell is."""
        part, row, column = self.cell(row, column)
        label = f" ({part.features.names[column]!r})" if part.features.names else ""
        return f"{part.place_of(row)}, column {column}{label}"

    def place_of(self, row: int) -> str:
        """The words that tell a user where a row is."""
        return f"{self.name}, counting from 0: row {row}"


class RangeSource(Source):
    """A source that can read only ranges of whole rows."""

    @abstractmethod
    def _range(self, start: int, stop: int) -> Matrix: ...

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if not isinstance(rows, slice):
            return self._in_runs(rows, columns)
        return pick_columns(self._range(rows.start, rows.stop), columns)


def choose_array(request: Request, shapes: Mapping[str, tuple[int, ...]], usual: Sequence[str] = ()) -> str:
    """The array to read: the one asked for, one that a convention names, or the only plausible one."""
    path = request.path
    wanted = request.dataset
    usual = [(request.usual_dataset or "").strip("/"), *usual]
    candidates = listing((f"{name} {shape}" for name, shape in shapes.items()), 30)
    if wanted is not None:
        if wanted.strip("/") in shapes:
            return wanted.strip("/")
        cure = f"Give --dataset one of: {candidates}." if shapes else "It holds none at all."
        raise NoSuchArray(f"{path} has no numeric array {wanted!r}. {cure}")
    require(shapes, f"{path} holds no numeric array. Check that it is the right file.")
    matrices = [name for name, shape in shapes.items() if len(shape) > 1]
    plausible = [name for name in usual if name in shapes][:1] or matrices or list(shapes)
    if len(plausible) > 1:
        raise SeveralArrays(f"{path} holds several arrays. Choose with --dataset: {candidates}.", plausible)
    return plausible[0]


def check_numeric(name: str, dtype: DType) -> None:
    """Refuse an array whose values are not real numbers."""
    require(
        dtype.kind != "c",
        f"{name} holds complex numbers, and mpipca has no complex PCA or k-means. Their magnitudes, or their "
        "real and imaginary parts as separate columns, can be analysed, but that is another analysis.",
    )
    held = "text" if dtype.kind in "SUT" else f"values of type {dtype}"
    require(dtype.kind in "biuf", f"{name} holds {held}, not numbers. Choose or make a numeric array.")


def check_not_empty(name: str, shape: tuple[int, ...]) -> None:
    """Refuse an array without values."""
    require(len(shape) and all(shape), f"{name} has shape {shape}: it is empty. Give an array with rows.")


def sample_axes(
    name: str, given: Axes, shape: tuple[int, ...], dimensions: Sequence[str] = ()
) -> tuple[int, ...]:
    """The numbers of the axes that --sample-axis names, in an array with this shape and these dimensions."""
    if isinstance(given, tuple):
        return given
    axes = []
    for word in (part.strip() for part in str(given or 0).split(",")):
        is_number = word.removeprefix("-").isdecimal() and -len(shape) <= int(word) < len(shape)
        names = f", or are named {listing(dimensions)}" if any(dimensions) else ""
        require(
            is_number or (word and word in dimensions),
            f"--sample-axis {word} does not fit {name}, of shape {shape}. Axes count from 0{names}.",
        )
        axes.append(int(word) % len(shape) if is_number else dimensions.index(word))
    require(len(set(axes)) == len(axes), f"--sample-axis {given} names an axis twice. Name each once.")
    return tuple(axes)


def plain_rows(shape: tuple[int, ...], axes: tuple[int, ...]) -> RowLabels:
    """The labels of an array's rows, if it tells no more than its shape."""
    return RowLabels(axes=SampleAxes.unnamed(tuple(shape[axis] for axis in axes), axes) if axes else None)


def sample_axis(name: str, given: Axes) -> int:
    """The axis, 0 or 1, that --sample-axis names in a matrix."""
    is_axis = given in (None, 0, 1, -1, -2)
    require(is_axis, f"--sample-axis {given} does not fit {name}, a matrix. Give 0 or 1.")
    return int(given in (1, -1))


def require_table(request: Request) -> None:
    """Refuse --sample-axis for a table that can be read only by its rows."""
    require(
        not request.axes,
        f"{request.path} is a table, whose samples are its rows. Leave out --sample-axis, "
        "or run mpipca convert first and give it for the copy.",
    )


def is_compressed(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _OPENERS


def open_compressed(path: str, mode: str, **options: Any) -> Any:
    """Open a file, through the decompressor that its suffix names."""
    return _OPENERS.get(os.path.splitext(path)[1].lower(), open)(path, mode, **options)
