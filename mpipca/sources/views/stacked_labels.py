"""The labels of several sources' rows, end to end."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import Array, overlaps
from mpipca.errors import InputError, require
from mpipca.labels import times
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import FILE, Label, RowLabels, SampleAxes, joined
from mpipca.sources.base import Source


def joined_labels(parts: Sequence[Source], edges: list[int], n_rows: int) -> RowLabels:
    """The labels of so many rows from 0 on, of parts that start at these edges."""
    start = -edges[0]
    labels = [part.row_labels for part in parts]
    rows = slice(start, start + n_rows)

    def stacked(own: list[Label | None]) -> Label:
        if all(isinstance(label, Coordinate) for label in own):
            return joined_coordinate(parts, own).changed(lambda values: values[rows])
        return _StackedLabel(own, edges)

    coordinates: list[Any] = [own.coordinate for own in labels]
    coordinate: Any = stacked(coordinates) if all(coordinates) else None
    columns = {}
    for name in dict.fromkeys(name for own in labels for name in own.columns):
        with suppress(InputError):  # a further label in units that differ is no reason to refuse
            is_main = coordinate and name == coordinate.name
            columns[name] = coordinate if is_main else stacked([own.columns.get(name) for own in labels])
    first = labels[0]
    axes = _joined_axes(labels)
    if axes and n_rows < math.prod(axes.shape):
        is_single = len(axes.shape) == 1
        axes = replace(axes, shape=(n_rows,)) if is_single else axes.only(start + np.arange(n_rows))
    names = stacked([own.names for own in labels]) if any(own.names for own in labels) else None
    same_column = (columns.get(name) for name, one in first.columns.items() if one is first.names)
    added = (FILE,) if axes and axes.names[0] == FILE and FILE not in first.of_axes else ()
    return RowLabels(
        next(same_column, names) if first.of_grid else names,
        coordinate,
        columns,
        axes,
        tuple(name for name in added + first.of_grid if name in columns),
        tuple(name for name in added + first.of_axes if name in columns),
        columns.get("fid") if first.families else None,
    )


def _joined_axes(parts: Sequence[RowLabels]) -> SampleAxes | None:
    """Parts continue each other along their first sample axis. Scenes of one shape get an axis of files."""
    first = parts[0].axes
    shapes = [part.axes.shape for part in parts if part.axes]
    if first is None or len(shapes) < len(parts) or len({shape[1:] for shape in shapes}) > 1:
        return None
    length = sum(shape[0] for shape in shapes)
    if len(first.shape) > 1 and len(parts) > 1 and len(set(shapes)) == 1 and FILE in parts[0].columns:
        leading = [own for part in parts if (own := part.columns.get(first.names[0]))]
        starts = range(0, math.prod(first.shape), math.prod(first.shape[1:]))
        places = {own.read(row, row + 1).item() for own in leading for row in starts}
        if len(places) < length and FILE not in first.names:
            return SampleAxes((FILE, *first.names), (len(parts), *first.shape))
    return replace(first, shape=(length, *first.shape[1:]))


@dataclass(frozen=True, eq=False)
class _StackedLabel:
    labels: list[Label | None]
    edges: list[int]

    @property
    def categories(self) -> list[Any] | None:
        own = [getattr(label, "categories", None) for label in self.labels if label]
        is_unknown = any(one is None for one in own)
        return None if is_unknown else list(dict.fromkeys(c for one in own for c in one or ()))

    @property
    def attributes(self) -> dict[str, Any] | None:
        """Those of a coordinate that all parts have in the same units."""
        first, *others = (getattr(label, "attributes", None) for label in self.labels)
        are_alike = first is not None and all(
            one is not None and one.get("units") == first.get("units") for one in others
        )
        return first if are_alike else None

    @property
    def arrow_type(self) -> Any:
        first, *others = (getattr(label, "arrow_type", None) for label in self.labels if label)
        return first if all(other is not None and other == first for other in others) else None

    def read(self, start: int, stop: int) -> Array:
        pieces = []
        for number, first, last in overlaps(self.edges, start, stop):
            label = self.labels[number]
            pieces.append(label.read(first, last) if label else np.full(last - first, None))
        return joined(pieces)


def joined_coordinate(
    parts: Sequence[Source], coordinates: Sequence[Any], is_quiet: bool = False
) -> Coordinate:
    """The parts' coordinates end to end, with times in the first one's units."""
    first = coordinates[0]
    pieces = []
    for part, own in zip(parts, coordinates, strict=True):
        if first.is_time and own.is_time:
            pieces.append(times.converted(part.name, own, first, is_quiet))
            continue
        require(
            own.units == first.units,
            f"The rows of {part.name} are counted in {own.units!r}, and those of {parts[0].name} in "
            f"{first.units!r}. Give the files the same units.",
        )
        pieces.append(own)
    shifts = None
    if any(piece.shifts is not None for piece in pieces):
        shifts = np.concatenate([piece.in_calendar - piece.values for piece in pieces])
    joined_one: Coordinate = replace(
        first, values=np.concatenate([one.values for one in pieces]), shifts=shifts
    )
    return joined_one
