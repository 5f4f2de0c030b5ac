"""The labels of the row axis. They are read only when an option or an output needs them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from mpipca.arrays import Array, spans
from mpipca.errors import require
from mpipca.labels.grid import Coordinate

PIECE_ROWS = 2**16
OBJECT_ROWS = 2**13  # a date or a text takes hundreds of bytes while it is matched
_TOO_FEW = "A label of the input has fewer values than there are rows. Write the input again."


class Label(Protocol):
    """Numbers, flags, dates, or text as objects with None for a gap. It may have `categories`."""

    def read(self, start: int, stop: int) -> Array: ...


@dataclass(frozen=True)
class RowLabels:
    names: Label | None = None
    coordinate: Coordinate | None = None  # such as the times
    columns: Mapping[str, Label] = field(default_factory=dict)
    axes: tuple[str, ...] = ()  # the columns that tell rows apart, if there are several sample axes
    families: Label | None = None  # of people, whose names need be unique only within a family

    def only(self, index: Array) -> "RowLabels":
        """Of the rows with these rising numbers."""

        @cache  # the times are both the coordinate and a column
        def picked_times(label: Coordinate) -> Coordinate:
            return replace(label, values=label.values[index])

        def picked(label: Any) -> Any:
            return picked_times(label) if isinstance(label, Coordinate) else label and _Picked(label, index)

        columns = {name: picked(label) for name, label in self.columns.items()}
        return RowLabels(
            picked(self.names), picked(self.coordinate), columns, self.axes, picked(self.families)
        )


@dataclass(frozen=True, eq=False)
class Held:
    values: Array
    categories: Any = None

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop]


@dataclass(frozen=True, eq=False)
class _Picked:
    label: Label
    index: Array

    @property
    def categories(self) -> Any:
        return getattr(self.label, "categories", None)

    def read(self, start: int, stop: int) -> Array:
        rows = self.index[start:stop]
        runs = np.split(rows, 1 + np.flatnonzero(np.diff(rows // PIECE_ROWS)))
        return joined([self.label.read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])


def pieces_of(label: Label, n_rows: int) -> Iterator[Array]:
    """All of a label's values, so few at a time that they can be turned into objects."""
    for part in spans(0, n_rows, PIECE_ROWS):
        values = label.read(part.start, part.stop)
        require(len(values) == part.stop - part.start, _TOO_FEW)
        yield from (values[own] for own in spans(0, len(values), OBJECT_ROWS))


def joined(pieces: list[Array]) -> Array:
    kinds = {"i" if piece.dtype.kind in "biuf" else piece.dtype.kind for piece in pieces}
    return np.concatenate(pieces, dtype=object if len(kinds) > 1 else None)


def as_texts(values: Array) -> list[str]:
    shown = values.astype(str) if values.dtype.kind == "M" else values
    return ["" if value is None else str(value) for value in shown.tolist()]
