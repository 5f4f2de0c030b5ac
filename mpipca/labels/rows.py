"""The labels of the row axis. They are read only when an option or an output needs them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from mpipca.arrays import Array, spans
from mpipca.labels.grid import Coordinate

PIECE_ROWS = 2**16


class Label(Protocol):
    """Numbers, flags, dates, or text as objects with None for a gap. It may have `categories`."""

    def read(self, start: int, stop: int) -> Array: ...


@dataclass(frozen=True)
class RowLabels:
    names: Label | None = None
    coordinate: Coordinate | None = None  # such as the times
    columns: Mapping[str, Label] = field(default_factory=dict)
    axes: tuple[str, ...] = ()  # the columns that tell rows apart, if there are several sample axes

    def only(self, index: Array) -> "RowLabels":
        """Of the rows with these rising numbers."""

        def picked(label: Any) -> Any:
            if isinstance(label, Coordinate):
                return replace(label, values=label.values[index])
            return label and _Picked(label, index)

        columns = {name: picked(label) for name, label in self.columns.items()}
        return RowLabels(picked(self.names), picked(self.coordinate), columns, self.axes)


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


def whole(label: Label, n_rows: int) -> Array:
    return joined([label.read(part.start, part.stop) for part in spans(0, n_rows, PIECE_ROWS)])


def joined(pieces: list[Array]) -> Array:
    kinds = {"i" if piece.dtype.kind in "biuf" else piece.dtype.kind for piece in pieces}
    return np.concatenate(pieces, dtype=object if len(kinds) > 1 else None)


def as_texts(values: Array) -> list[str]:
    shown = values.astype(str) if values.dtype.kind == "M" else values
    return ["" if value is None else str(value) for value in shown.tolist()]
