"""Several sources, or parts of them, stacked by rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from mpipca.arrays import Array, Index, Matrix, is_sparse, join_rows, overlaps
from mpipca.errors import InputError, listing, note, require, warn
from mpipca.labels.alignment import align
from mpipca.labels.features import Features
from mpipca.sources.base import Cell, Layout, Source
from mpipca.sources.views.rearranged import Reordered
from mpipca.sources.views.stacked_labels import joined_coordinate, joined_labels
from mpipca.storage.workspace import Workspace
from mpipca.units import count

OPEN_FILES = 16  # at once, far below the usual limit of a process


class Stack(Source):
    """Several sources' rows as one matrix. It keeps only the last few of their files open."""

    def __init__(self, parts: Sequence[Source], start: int = 0, stop: int | None = None) -> None:
        """Rows `start` to `stop` of the parts laid end to end. They have the same features."""
        first = parts[0]
        self._parts = list(parts)
        self._edges = [edge - start for edge in accumulate((part.n_rows for part in parts), initial=0)]
        self._recent: dict[Source, None] = {}
        self.n_rows = self._edges[-1] if stop is None else stop - start
        self.name = first.name + (f" and {len(parts) - 1:,} more" if len(parts) > 1 else "")
        self.layout = Layout.joined([part.layout for part in parts], np.diff(self._edges))
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.stamps = tuple(stamp for part in parts for stamp in part.stamps)
        self.log_base = next(filter(None, (part.log_base for part in parts)), None)
        self.kind = first.kind
        self.features = _joined_features([part.features for part in parts])
        self.row_labels = joined_labels(parts, self._edges, self.n_rows)

    def pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        own = self._pieces(start, stop)
        return [piece for part, first, last in own for piece in part.pieces(first, last)]

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if not isinstance(rows, slice):
            return self._in_runs(rows, columns)
        parts = self._pieces(rows.start, rows.stop)
        pieces = [self._opened(part).read(slice(first, last), columns) for part, first, last in parts]
        if self.layout.density is None:
            pieces = [piece.toarray() if is_sparse(piece) else piece for piece in pieces]
        return join_rows(pieces)

    def stop_within(self, start: int, stop: int, values: int) -> int:
        part, first, last = self._pieces(start, stop)[0]
        return start + part.stop_within(first, last, values) - first

    def chunk_start(self, row: int) -> int:
        [(part, own, _)] = self._pieces(row, row + 1)
        return max(0, row - own + part.chunk_start(own))

    def cell(self, row: int, column: int) -> Cell:
        [(part, own, _)] = self._pieces(row, row + 1)
        return part.cell(own, column)

    def with_row_access(self, workspace: Workspace) -> Source:
        self._parts = [part.with_row_access(workspace) for part in self._parts]
        self.layout = replace(self.layout, is_cheap=all(part.layout.is_cheap for part in self._parts))
        return self

    def release(self) -> None:
        for part in self._parts:
            part.release()

    def _pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        own = overlaps(self._edges, start, stop)
        return [(self._parts[number], first, last) for number, first, last in own]

    def _opened(self, part: Source) -> Source:
        self._recent.pop(part, None)
        self._recent[part] = None
        for stale in list(self._recent)[:-OPEN_FILES]:
            self._recent.pop(stale, None)
            stale.release()
        return part


def stacked(parts: Sequence[Source], join: str | None) -> list[Source]:
    """The parts with their features lined up, once it is clear that they are rows of one matrix."""
    if len(parts) == 1:
        return list(parts)
    _compare_variables(parts)
    wanted = _shared_features(parts) if join else parts[0].features
    first = parts[0]
    lined_up = []
    for part in parts:
        cure = " Add --join inner to use those that all have." if wanted.names and not join else ""
        index = None
        if part.features is not wanted:
            refusal = f"{part.name} does not match {first.name}"
            rule = f"Stacked inputs must have the same features.{cure}"
            index = align(wanted, part.features, refusal, rule, exactly=not join)
        lined_up.append(part if index is None else Reordered(part, index, wanted))
    if len({part.log_base for part in parts}) > 1:
        warn(
            "Some inputs are marked as logged (uns/log1p) and others are not, or to another base. "
            "Check that all are of one kind."
        )
    return lined_up


def _shared_features(parts: Sequence[Source]) -> Features:
    for part in parts:
        require(
            part.features.names,
            f"--join inner matches features by name, and {part.name} names none. Leave it out.",
        )
    first = parts[0].features
    everywhere = set.intersection(*(set(part.features.names or ()) for part in parts))
    require(
        everywhere,
        "The inputs have no feature's name in common: "
        f"{parts[0].name} has {listing(first.names or ())}. Name them alike.",
    )
    shared = first.subset(np.flatnonzero([name in everywhere for name in first.names or ()]))
    most = max(part.features.count for part in parts)
    note(f"Kept the {count(shared.count, 'feature')} that all inputs have, of up to {most:,}.")
    return shared


def _compare_variables(parts: Sequence[Source]) -> None:
    """Refuse to stack different variables, and warn of times that come in two files."""
    own = [part.row_labels.coordinate for part in parts]
    repeats = 0
    if all(one and one.is_time for one in own):
        edges = np.cumsum([part.n_rows for part in parts])[:-1]
        pieces = np.split(joined_coordinate(parts, own, is_quiet=True).values, edges)
        distinct = np.concatenate([np.unique(piece) for piece in pieces])
        repeats = len(distinct) - len(np.unique(distinct))
    grids = {grid.variable: grid for part in parts if (grid := part.features.grid)}
    quantities = Counter(grid.attributes.get("standard_name") for grid in grids.values())
    if len(grids) > 1 and (len(set(quantities) - {None}) > 1 or (repeats and None in quantities)):
        raise InputError(
            f"The inputs hold different variables, {listing(grids)}, so they are not stacked by rows. "
            f"To put them side by side, give {' '.join(f'--dataset {name}' for name in grids)}."
        )
    if repeats:
        warn(
            f"{repeats:,} times of the inputs repeat those of another file, and count again. "
            "Unless these are an ensemble's members, give each time once."
        )


def _joined_features(parts: Sequence[Features]) -> Features:
    text = [set(part.text_columns) for part in parts]
    faults = {
        column: f"Column {column} holds text in some of the inputs and numbers in others. "
        "Mend it, or leave it out with --drop-columns."
        for column in sorted(set.union(*text) - set.intersection(*text))
    }
    for part in reversed(parts):
        faults |= part.faults
    labels: dict[str, Array | str] = {}
    for name, label in ((name, label) for part in parts for name, label in part.labels.items()):
        first = labels.setdefault(name, label)
        may_differ = not isinstance(first, str) and first is not label and not np.array_equal(first, label)
        if may_differ and str(np.asarray(first).tolist()) != str(np.asarray(label).tolist()):
            cure = "Name the columns instead, or use --variable-genes."
            labels[name] = f"{name} differs between the inputs. {cure}"
    names = next((part.names for part in parts if part.names), None)
    text_columns = sorted(text[0] - set(faults))
    return replace(parts[0], names=names, labels=labels, text_columns=text_columns, faults=faults)
