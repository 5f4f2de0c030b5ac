"""Several sources, or parts of them, stacked by rows."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from mpipca.arrays import Matrix, is_sparse
from mpipca.errors import listing, require
from mpipca.labels.features import Features, align
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import RowLabels
from mpipca.sources.base import Source
from mpipca.storage.workspace import Workspace

OPEN_FILES = 16


class Stack(Source):
    def __init__(self, parts: Sequence[Source], start: int = 0, stop: int | None = None) -> None:
        """Rows `start` to `stop` of the parts laid end to end."""
        first = parts[0]
        for part in parts[1:]:
            refusal = f"{part.name} does not match {first.name}: {{difference}}."
            align(
                first.features,
                part.features,
                f"{refusal} Stacked inputs must have the same features.",
                exactly=True,
            )
        self._parts = list(parts)
        self._edges = [edge - start for edge in accumulate((part.n_rows for part in parts), initial=0)]
        self._recent: dict[Source, None] = {}
        self.n_rows = self._edges[-1] if stop is None else stop - start
        self.name = first.name + (f" and {len(parts) - 1:,} more" if len(parts) > 1 else "")
        self.layout = listing(dict.fromkeys(part.layout for part in parts), 3)
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.stamps = tuple(stamp for part in parts for stamp in part.stamps)
        self.chunk_rows = max(part.chunk_rows for part in parts)
        self.is_cheap = all(part.is_cheap for part in parts)
        self.files = sum(part.files for part in parts)
        if all(part.chunk_columns for part in parts):
            self.chunk_columns = max(part.chunk_columns or 1 for part in parts)
        self.is_packed = all(part.is_packed for part in parts)
        if all(part.density is not None for part in parts):
            self.density = float(np.average([p.density or 0 for p in parts], weights=np.diff(self._edges)))
        self.features = _joined_features([part.features for part in parts])
        coordinate = _joined_coordinate(parts)
        self.row_labels = RowLabels(
            _StackedNames(self) if any(part.row_labels.names for part in parts) else None,
            coordinate and replace(coordinate, values=coordinate.values[start:stop]),
        )

    def pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        edges = self._edges
        return [
            (self._parts[i], max(start, edges[i]) - edges[i], min(stop, edges[i + 1]) - edges[i])
            for i in range(bisect_right(edges, start) - 1, bisect_right(edges, stop - 1))
        ]

    def read(self, start: int, stop: int) -> Matrix:
        pieces = [self._read(part, first, last) for part, first, last in self.pieces(start, stop)]
        return join_rows(pieces)

    def read_compactly(self, start: int, stop: int) -> Matrix:
        (part, first, last), *others = self.pieces(start, stop)
        if others or not self.is_packed:  # each file has codes of its own
            return self.read(start, stop)
        return self._opened(part).read_compactly(first, last)

    def read_columns(self, rows: slice, columns: slice) -> Matrix:
        pieces = self.pieces(rows.start, rows.stop)
        return join_rows([self._opened(part).read_columns(slice(*own), columns) for part, *own in pieces])

    def stop_within(self, start: int, stop: int, values: int) -> int:
        part, first, last = self.pieces(start, stop)[0]
        return start + part.stop_within(first, last, values) - first

    def chunk_start(self, row: int) -> int:
        [(part, own, _)] = self.pieces(row, row + 1)
        return max(0, row - own + part.chunk_start(own))

    def with_row_access(self, workspace: Workspace) -> Source:
        self._parts = [part.with_row_access(workspace) for part in self._parts]
        self.is_cheap = all(part.is_cheap for part in self._parts)
        return self

    def release(self) -> None:
        for part in self._parts:
            part.release()

    def _read(self, part: Source, start: int, stop: int) -> Matrix:
        rows = self._opened(part).read(start, stop)
        return rows.toarray() if self.density is None and part.density is not None else rows

    def _opened(self, part: Source) -> Source:
        self._recent.pop(part, None)
        self._recent[part] = None
        for stale in list(self._recent)[:-OPEN_FILES]:
            self._recent.pop(stale, None)
            stale.release()
        return part


def join_rows(pieces: Sequence[Matrix]) -> Matrix:
    if len(pieces) == 1:
        return pieces[0]
    if not is_sparse(pieces[0]):
        return np.concatenate(pieces)
    from scipy import sparse

    return sparse.vstack(pieces, format="csr")


@dataclass(frozen=True)
class _StackedNames:
    stack: Stack

    def read(self, start: int, stop: int) -> list[str]:
        names = []
        for part, first, last in self.stack.pieces(start, stop):
            own = part.row_labels.names
            names += own.read(first, last) if own else [""] * (last - first)
        return names


def _joined_features(parts: Sequence[Features]) -> Features:
    text = [set(part.text_columns) for part in parts]
    faults = {
        column: f"Column {column} holds text in some of the inputs and numbers in others. "
        "Mend it, or leave it out with --drop-columns."
        for column in sorted(set.union(*text) - set.intersection(*text))
    }
    for part in reversed(parts):
        faults |= part.faults
    names = next((part.names for part in parts if part.names), None)
    return replace(parts[0], names=names, text_columns=sorted(text[0] - set(faults)), faults=faults)


def _joined_coordinate(parts: Sequence[Source]) -> Coordinate | None:
    """The parts' row coordinates end to end, with times in the first one's units."""
    coordinates = [part.row_labels.coordinate for part in parts if part.row_labels.coordinate]
    if len(coordinates) < len(parts):
        return None
    first, pieces = coordinates[0], []
    units = first.attributes.get("units")
    for part, coordinate in zip(parts, coordinates, strict=True):
        values, own_units = coordinate.values, coordinate.attributes.get("units")
        if own_units != units:
            require(
                " since " in str(units) and " since " in str(own_units),
                f"The rows of {part.name} are counted in {own_units!r}, and those of {parts[0].name} in "
                f"{units!r}. Give the files the same units.",
            )
            from mpipca.sources.netcdf import convert_times

            values = convert_times(part.name, coordinate, first)
        pieces.append(values)
    return replace(first, values=np.concatenate(pieces))
