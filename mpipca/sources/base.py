"""What every input looks like to the engine: a shape, and a way to read a range of rows."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from mpipca.arrays import Array, DType, Matrix, Span
from mpipca.errors import InputError, listing, require
from mpipca.labels.features import Features
from mpipca.labels.rows import RowLabels
from mpipca.options import PathLike
from mpipca.storage import hdf5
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


@dataclass(frozen=True)
class Request:
    """What the user asked of one file."""

    path: str
    dataset: str | None
    sample_axis: int
    workspace: Workspace
    usual_dataset: str | None = None  # taken if the file has it and no dataset is asked for
    is_one_row: bool = False  # the whole array is a single sample


@dataclass(frozen=True)
class RowNames:
    """Names in an HDF5 dataset."""

    path: str
    dataset: str
    member: str | None = None  # of a compound type

    @classmethod
    def of(cls, dataset: Any, member: str | None = None) -> "RowNames":
        return cls(os.path.abspath(dataset.file.filename), dataset.name, member)

    def read(self, start: int, stop: int) -> list[str]:
        with hdf5.read_errors(self.path), hdf5.open_for_reading(self.path) as file:
            names = file[self.dataset][start:stop]
        return hdf5.texts(names[self.member] if self.member else names)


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

    def position(self, row: int, column: int) -> str:
        [(part, own_row, _)] = self.pieces(row, row + 1)
        label = f" ({self.features.names[column]!r})" if self.features.names else ""
        return f"{part.place_of(own_row)}, column {column}{label}"

    def place_of(self, row: int) -> str:
        return f"{self.name}, counting from 0: row {row}"


def choose(request: Request, shapes: Mapping[str, tuple[int, ...]], usual: Sequence[str] = ()) -> str:
    """The array to read: the one asked for, one that a convention names, or the only plausible one."""
    path, wanted, usual = request.path, request.dataset, [(request.usual_dataset or "").strip("/"), *usual]
    candidates = listing((f"{name} {shape}" for name, shape in shapes.items()), 30)
    if wanted is not None:
        if wanted.strip("/") in shapes:
            return wanted.strip("/")
        raise InputError(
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


def checked_axis(name: str, axis: int, shape: tuple[int, ...]) -> int:
    require(
        -len(shape) <= axis < len(shape),
        f"--sample-axis {axis} does not fit {name}, of shape {shape}. Axes count from 0.",
    )
    return axis % len(shape)


def require_table(request: Request) -> None:
    require(
        request.sample_axis == 0,
        f"{request.path} is a table, whose samples are its rows. Leave out --sample-axis, "
        "or run mpipca convert first and give it for the copy.",
    )


def rows_within(pointers: Array, values: int) -> int:
    """How many of the first compressed rows store at most so many values; at least one."""
    return max(1, int((pointers - pointers[0]).searchsorted(values, side="right")) - 1)
