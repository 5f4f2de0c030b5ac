"""What every input looks like to the engine: a shape, and a way to read a range of rows."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mpipca.arrays import Array, DType, Matrix
from mpipca.errors import InputError, listing, require
from mpipca.options import PathLike
from mpipca.storage import hdf5
from mpipca.storage.grid import Coordinate, Grid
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


class Names(Protocol):
    """The names of rows, read only when an output needs them."""

    def read(self, start: int, stop: int) -> list[str]: ...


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
    feature_shape: tuple[int, ...]
    dtype: DType

    stamps: tuple[Stamp, ...] = ()
    chunk_rows = 1  # rows that are decoded together
    is_cheap = False  # reading again costs no decoding, so there is nothing to cache
    density: float | None = None  # the share of values stored, if the source is sparse
    feature_names: list[str] | None = None
    text_columns: Sequence[int] = ()
    grid: Grid | None = None
    row_coordinate: Coordinate | None = None
    names_of_rows: Names | None = None
    column_masks: dict[str, Array] | None = None  # boolean masks that the file holds, by name
    faults: dict[int, str] | None = None  # unusable columns, with the message to give if one is selected

    @property
    def n_features(self) -> int:
        return math.prod(self.feature_shape)

    @property
    def has_row_names(self) -> bool:
        return any(part.names_of_rows for part, _, _ in self.pieces(0, self.n_rows))

    @abstractmethod
    def read(self, start: int, stop: int) -> Matrix:
        """These rows, flattened, with NaN for missing values. The result must not be written to."""

    def row_names(self, start: int, stop: int) -> list[str]:
        names = []
        for part, first, last in self.pieces(start, stop):
            names += part.names_of_rows.read(first, last) if part.names_of_rows else [""] * (last - first)
        return names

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
        label = f" ({self.feature_names[column]!r})" if self.feature_names else ""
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
