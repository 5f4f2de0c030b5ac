"""A whole file as one row, as simulations write their snapshots."""

import os
from dataclasses import replace

import numpy as np

from mpipca.arrays import Index, Matrix, as_dense, pick_columns
from mpipca.errors import require
from mpipca.labels.features import Features
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import ArrayLabel, RowLabels
from mpipca.sources.base import Layout, Source
from mpipca.sources.views.rearranged import Reordered
from mpipca.storage.workspace import Workspace


class OneRow(Source):
    """All of an array's values as one row, which is named after its file."""

    def __init__(self, array: Source, path: str) -> None:
        """The array's own labels count if it has a single row."""
        labels, own_features = array.row_labels, array.features
        if array.n_rows > 1 and own_features.text_columns:
            numeric = np.setdiff1d(np.arange(own_features.count), own_features.text_columns)
            require(numeric.size, f"{array.name} has no numeric column. Check that it is the right table.")
            array = Reordered(array, numeric, own_features.subset(numeric))
        self._array = array
        self._width = array.features.count
        self.n_rows = 1
        self.name = array.name
        self.stamps = array.stamps
        self.kind = array.kind
        self.dtype = array.dtype
        self.features = array.features
        if array.n_rows > 1:
            self.features = _all_rows(array, own_features)
            labels = RowLabels()
        self.row_labels = replace(labels, names=ArrayLabel(np.array([os.path.basename(path)], object)))
        own = array.layout
        chunk_columns = own.chunk_columns if array.n_rows == 1 else own.chunk_rows * self._width
        self.layout = Layout(own.description, 1, chunk_columns, own.is_cheap)

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if self._array.n_rows == 1:
            return as_dense(self._array.read(slice(0, 1), columns))
        if not isinstance(columns, slice):
            return pick_columns(self._flat(0, self._array.n_rows), columns)
        first = columns.start // self._width
        values = self._flat(first, -(-columns.stop // self._width))
        skipped = first * self._width
        return values[:, columns.start - skipped : columns.stop - skipped]

    def with_row_access(self, workspace: Workspace) -> Source:
        self._array = self._array.with_row_access(workspace)
        return self

    def release(self) -> None:
        self._array.release()

    def _flat(self, start: int, stop: int) -> Matrix:
        return as_dense(self._array.read(slice(start, stop))).reshape(1, -1)


def _all_rows(array: Source, with_text: Features) -> Features:
    """The features of all of an array's values. A table's columns keep their names, as an axis."""
    own = array.features
    count = array.n_rows * array.features.count
    if own.count == 1:
        return Features((array.n_rows,), faults=own.faults)
    if not (own.names and with_text.names):
        return Features((array.n_rows, *own.shape), faults=own.faults)
    columns = Coordinate("column", ("feature_1",), np.array(own.names, object), {})
    grid = Grid("X", {}, ("feature_0", "feature_1"), (columns,))
    nowhere = {with_text.names[place]: np.broadcast_to(False, count) for place in with_text.text_columns}
    return Features((array.n_rows, own.count), grid=grid, labels=nowhere, faults=own.faults)
