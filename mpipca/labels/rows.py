"""The labels of the row axis. They are read only when an option or an output needs them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from mpipca.arrays import DOUBLE, Array, as_box, spans
from mpipca.errors import require
from mpipca.labels.grid import Coordinate, Grid

FILE = "file"  # the label that tells each row's input
NAMES = "row_names"  # as outputs call them
TRAITS = ("categories", "arrow_type", "attributes")  # that a `Label` may tell
PIECE_ROWS = 2**16  # of a label that are read at once
OBJECT_ROWS = 2**13  # a date or a text takes hundreds of bytes while it is matched
EXACT_INTEGERS = 2**53  # float64 holds all up to this
_TOO_FEW = "A label of the input has fewer values than there are rows. Write the input again."


class Label(Protocol):
    """A value for each row: numbers, flags, dates, or objects with None for a gap.

    It may also tell its `categories`, the `arrow_type` that it came with, and the `attributes` of a
    coordinate.
    """

    def read(self, start: int, stop: int) -> Array: ...


@dataclass(frozen=True)
class SampleAxes:
    """The input's axes that count its rows, such as a cube's y and x. The last one runs fastest."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    places: tuple[int, ...] = ()  # among all of the input's axes

    @classmethod
    def unnamed(cls, shape: tuple[int, ...], places: tuple[int, ...]) -> "SampleAxes":
        """The axes of an array that gives them no names. Two are taken for a picture's."""
        names = {1: ("row",), 2: ("y", "x")}.get(len(shape))
        return cls(names or tuple(f"sample_{axis}" for axis in range(len(shape))), shape, places)

    def only(self, index: Array) -> "SampleAxes | None":
        """The axes of the rows with these rising numbers; None if those form no box."""
        if len(self.shape) == 1:
            return replace(self, shape=(len(index),))
        sides = as_box(index, self.shape)
        return replace(self, shape=tuple(map(len, sides))) if sides else None


@dataclass(frozen=True)
class RowLabels:
    """All that an input knows about its rows."""

    names: Label | None = None
    coordinate: Coordinate | None = None  # such as the times
    columns: Mapping[str, Label] = field(default_factory=dict)
    axes: SampleAxes | None = None
    of_grid: tuple[str, ...] = ()  # the columns that are coordinates along the sample axes
    of_axes: tuple[str, ...] = ()  # those that tell rows apart, if there are several sample axes
    families: Label | None = None  # of people, whose names need be unique only within a family
    numbers: Array | None = None  # of the rows in the input, if some are left out

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The sizes of the sample axes, if there are several."""
        return self.axes.shape if self.axes and len(self.axes.shape) > 1 else None

    def adding(self, columns: Mapping[str, Label]) -> "RowLabels":
        """These labels with further columns. One that they have already stays as it is."""
        new = {name: one for name, one in columns.items() if not {name, f"obs/{name}"} & self.columns.keys()}
        return replace(self, columns={**self.columns, **new})

    def only(self, index: Array) -> "RowLabels":
        """The labels of the rows with these rising numbers."""

        known: dict[int, Any] = {}  # a column may also be the names, or the coordinate

        def picked(label: Label | None) -> Any:
            if isinstance(label, Coordinate) and id(label) not in known:
                known[id(label)] = label.changed(lambda values: values[index])
            return label and known.setdefault(id(label), _Picked(label, index))

        return replace(
            self,
            names=picked(self.names),
            coordinate=picked(self.coordinate),
            columns={name: picked(label) for name, label in self.columns.items()},
            axes=self.axes and self.axes.only(index),
            families=picked(self.families),
            numbers=index if self.numbers is None else self.numbers[index],
        )


@dataclass(frozen=True, eq=False)
class ArrayLabel:
    """A label whose values are in memory."""

    values: Array
    categories: Any = None

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop]


@dataclass(frozen=True, eq=False)
class AxisLabel:
    """A coordinate along some of several sample axes. Its value for each row is made only when it is read."""

    coordinate: Coordinate
    axes: SampleAxes

    @property
    def attributes(self) -> dict[str, Any] | None:
        return None if self.coordinate.is_text else self.coordinate.attributes

    def read(self, start: int, stop: int) -> Array:
        names, shape = self.axes.names, self.axes.shape
        everywhere = Grid("", {}, names, ()).broadcast(self.coordinate, self.coordinate.values, shape)
        return everywhere.flat[start:stop]


@dataclass(frozen=True, eq=False)
class ConstantLabel:
    """One value in all rows."""

    value: Any
    n_rows: int

    @property
    def categories(self) -> list[Any]:
        return [] if self.value is None else [self.value]

    def read(self, start: int, stop: int) -> Array:
        return np.full(min(stop, self.n_rows) - start, self.value, object)


@dataclass(frozen=True, eq=False)
class _Picked:
    """A label's values for the rows with these rising numbers."""

    label: Label
    index: Array

    def __getattr__(self, name: str) -> Any:
        if name not in TRAITS:
            raise AttributeError(name)
        return getattr(self.label, name, None)

    def read(self, start: int, stop: int) -> Array:
        rows = self.index[start:stop]
        if not len(rows):
            return self.label.read(0, 1)[:0]
        runs = np.split(rows, 1 + np.flatnonzero(np.diff(rows // PIECE_ROWS)))
        return joined([self.label.read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])


def pieces_of(label: Label, n_rows: int) -> Iterator[Array]:
    """All of a label's values, so few at a time that they can be turned into objects."""
    for part in spans(0, n_rows, PIECE_ROWS):
        values = label.read(part.start, part.stop)
        require(len(values) == part.stop - part.start, _TOO_FEW)
        yield from (values[own] for own in spans(0, len(values), OBJECT_ROWS))


def read_all(label: Label, n_rows: int) -> Array:
    """All of a label's values at once."""
    return joined(list(pieces_of(label, n_rows))) if n_rows else label.read(0, 0)


def as_coordinate(name: str, label: Label, n_rows: int) -> Label:
    """The label with a value for each row in memory, if it is a coordinate. Any other stays as it is."""
    attributes = getattr(label, "attributes", None)
    if attributes is None or isinstance(label, Coordinate):
        return label
    return Coordinate(name, ("row",), read_all(label, n_rows), attributes)


def joined(pieces: list[Array]) -> Array:
    """Pieces of a label as one array, of objects if they differ in kind."""
    kinds = {"i" if piece.dtype.kind in "biuf" else piece.dtype.kind for piece in pieces}
    return np.concatenate(pieces, dtype=object if len(kinds) > 1 else None)


def with_gaps(values: Array, is_gap: Any) -> Array:
    """The values as objects, with None where they are flagged."""
    objects = values.astype(object)
    objects[np.asarray(is_gap)] = None
    return objects


def settled(values: Array) -> Array:
    """The values as numbers, if they are objects that are all numbers or gaps, and that loses no digit."""
    if values.dtype.kind != "O" or not all(one is None or isinstance(one, int | float) for one in values):
        return values
    if all(one is not None for one in values):
        return np.array(values.tolist())
    numbers = np.array(values.tolist(), DOUBLE)
    are_exact = (np.abs(np.nan_to_num(numbers)) < EXACT_INTEGERS).all()
    return numbers if are_exact and not np.isnan(numbers).all() else values


def as_texts(values: Array) -> list[str]:
    """The values as text, which is empty for a gap."""
    if values.dtype.kind == "M":
        values = np.where(np.isnat(values), "", np.datetime_as_string(values, "auto"))
    return [_as_text(value) for value in values.tolist()]


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").replace("\0", r"\x00")
    return "" if value is None else str(value)
