"""What every input looks like to the engine: a shape, and a way to read a range of rows."""

import bz2
import copy
import gzip
import lzma
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from mpipca.arrays import Array, DType, Matrix, Span, pick_columns
from mpipca.errors import InputError, listing, require
from mpipca.labels.features import Features
from mpipca.labels.rows import RowLabels
from mpipca.options import PathLike, ReadOptions
from mpipca.storage.workspace import Workspace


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
        require(
            os.path.exists(self.path),
            f"{self.path} is gone, or this node cannot see it. Inputs must be on a shared file system.",
        )
        require(
            Stamp.of(self.path, self.is_external) == self,
            f"{self.path} changed while the job was reading it. Run again when nothing writes to it.",
        )


Axes = int | str | tuple[int, ...] | None  # the sample axes, by number or by name; None for the usual one
Cell = tuple["Source", int, int]


class NoRows(InputError):
    """The file is sound and empty, as one of many parts may be."""


class NoSuchArray(InputError):
    pass


@dataclass(frozen=True)
class Request:
    """What the user asked of one file."""

    options: ReadOptions
    workspace: Workspace
    usual_dataset: str | None = None  # taken if the file has it and no dataset is asked for
    usual_features: Features | None = None  # a model's
    path: str = ""
    dataset: str | None = None
    is_first: bool = True
    is_alone: bool = True

    @property
    def is_one_row(self) -> bool:
        return self.options.sample_axis == "file"

    @property
    def axes(self) -> Axes:
        return None if self.is_one_row else self.options.sample_axis


class Source(ABC):
    """Rank 0 opens a source and sends it to the others, so it holds no open file until it is read."""

    name: str
    layout: str  # in words, for `info`
    n_rows: int
    dtype: DType
    features: Features

    row_labels = RowLabels()
    stamps: tuple[Stamp, ...] = ()
    chunk_rows = 1  # rows that are decoded together
    is_cheap = False  # reading again costs no decoding, so there is nothing to cache
    density: float | None = None  # the fraction of values stored, if the source is sparse
    own_rows: Span | None = None  # if each rank holds its own rows, and cannot read others
    is_weighted = False
    is_packed = False  # its float64 values are stored in 16 bits or fewer
    chunk_columns: int | None = None  # that are decoded together, if it has `read_columns`
    is_logged = False  # the file says that it holds logarithms
    variant = ""  # tells this view of its files from others
    files = 1

    @abstractmethod
    def read(self, start: int, stop: int) -> Matrix:
        """These rows, flattened, with NaN for missing values. The result must not be written to."""

    def read_compactly(self, start: int, stop: int) -> Matrix:
        """As `read`, but packed values may stay coded."""
        return self.read(start, stop)

    def read_columns(self, rows: slice, columns: slice) -> Matrix:
        """As `read_compactly`, without reading the other columns."""
        raise NotImplementedError

    def read_picked(self, start: int, stop: int, index: Array) -> Matrix:
        """As `read_compactly`, of the features at these places. Chunks without any need not be read."""
        return pick_columns(self.read_compactly(start, stop), index)

    def read_scattered(self, rows: Array) -> Matrix | None:
        """As `read_compactly`, of these rising rows; None unless that beats reading them in runs."""
        return None

    def in_precision(self, dtype: DType) -> Self:
        """A source that computes its values may give them in the products' type."""
        return self

    def weights_of(self, rows: range | Array) -> Array | None:
        return None

    def labelled(self, rows: RowLabels, **of_features: Any) -> Self:
        """The same values, with labels."""
        other = copy.copy(self)
        other.row_labels, other.features = rows, replace(self.features, **of_features)
        return other

    def stop_within(self, start: int, stop: int, values: int) -> int:
        """Where sparse rows from `start` must stop, so as to store at most so many values."""
        return stop

    def chunk_start(self, row: int) -> int:
        return row - row % self.chunk_rows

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
        """If the file holds a number there."""
        return None

    def position(self, row: int, column: int) -> str:
        part, row, column = self.cell(row, column)
        label = f" ({part.features.names[column]!r})" if part.features.names else ""
        return f"{part.place_of(row)}, column {column}{label}"

    def place_of(self, row: int) -> str:
        return f"{self.name}, counting from 0: row {row}"


def choose(request: Request, shapes: Mapping[str, tuple[int, ...]], usual: Sequence[str] = ()) -> str:
    """The array to read: the one asked for, one that a convention names, or the only plausible one."""
    path, wanted, usual = request.path, request.dataset, [(request.usual_dataset or "").strip("/"), *usual]
    candidates = listing((f"{name} {shape}" for name, shape in shapes.items()), 30)
    if wanted is not None:
        if wanted.strip("/") in shapes:
            return wanted.strip("/")
        raise NoSuchArray(
            f"{path} has no numeric array {wanted!r}. "
            + (f"Give --dataset one of: {candidates}." if shapes else "It holds none at all.")
        )
    require(shapes, f"{path} holds no numeric array. Check that it is the right file.")
    matrices = [name for name, shape in shapes.items() if len(shape) > 1]
    plausible = [name for name in usual if name in shapes][:1] or matrices or list(shapes)
    require(len(plausible) == 1, f"{path} holds several arrays. Choose with --dataset: {candidates}.")
    return plausible[0]


def check_numeric(name: str, dtype: DType) -> None:
    require(
        dtype.kind != "c",
        f"{name} holds complex numbers. Store the real and imaginary parts as separate columns.",
    )
    held = "text" if dtype.kind in "SUT" else f"values of type {dtype}"
    require(dtype.kind in "biuf", f"{name} holds {held}, not numbers. Choose or make a numeric array.")


def check_not_empty(name: str, shape: tuple[int, ...]) -> None:
    require(len(shape) and all(shape), f"{name} has shape {shape}: it is empty. Give an array with rows.")


def sample_axes(
    name: str, given: Axes, shape: tuple[int, ...], dimensions: Sequence[str] = ()
) -> tuple[int, ...]:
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


def sample_axis(name: str, given: Axes) -> int:
    """Of a matrix."""
    require(
        given in (None, 0, 1, -1, -2), f"--sample-axis {given} does not fit {name}, a matrix. Give 0 or 1."
    )
    return int(given in (1, -1))


def require_table(request: Request) -> None:
    require(
        not request.axes,
        f"{request.path} is a table, whose samples are its rows. Leave out --sample-axis, "
        "or run mpipca convert first and give it for the copy.",
    )


def open_compressed(path: str, mode: str, **options: Any) -> Any:
    """Each of these checks its sum at the file's end."""
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return openers.get(os.path.splitext(path)[1].lower(), open)(path, mode, **options)


def rows_within(pointers: Array, values: int) -> int:
    """How many of the first compressed rows store at most so many values; at least one."""
    return max(1, int((pointers - pointers[0]).searchsorted(values, side="right")) - 1)
