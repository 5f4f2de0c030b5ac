"""A whole file as one row, as simulations write their snapshots."""

import os
from dataclasses import replace

import numpy as np

from mpipca.arrays import Index, Matrix, as_dense, pick_columns
from mpipca.labels.features import Features
from mpipca.labels.rows import Held, RowLabels
from mpipca.sources.base import Layout, Source
from mpipca.storage.workspace import Workspace


class OneRow(Source):
    def __init__(self, array: Source, path: str) -> None:
        """The array's own labels count if it has a single row."""
        array.features.require_numbers(array.name, None)
        self._array, self._width, self.n_rows = array, array.features.count, 1
        self.name, self.stamps = array.name, array.stamps
        self.dtype, self.features = array.dtype, array.features
        labels = array.row_labels
        if array.n_rows > 1:
            shape = (array.n_rows, *array.features.shape) if self._width > 1 else (array.n_rows,)
            self.features, labels = Features(shape), RowLabels()
        self.row_labels = replace(labels, names=Held(np.array([os.path.basename(path)], object)))
        own = array.layout
        chunk_columns = own.chunk_columns if array.n_rows == 1 else own.chunk_rows * self._width
        self.layout = Layout(own.description, 1, chunk_columns, own.is_cheap)

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if self._array.n_rows == 1:
            return as_dense(self._array.read(slice(0, 1), columns))
        if not isinstance(columns, slice):
            return pick_columns(self._flat(0, self._array.n_rows), columns)
        first = columns.start // self._width
        values, skipped = self._flat(first, -(-columns.stop // self._width)), first * self._width
        return values[:, columns.start - skipped : columns.stop - skipped]

    def with_row_access(self, workspace: Workspace) -> Source:
        self._array = self._array.with_row_access(workspace)
        return self

    def release(self) -> None:
        self._array.release()

    def _flat(self, start: int, stop: int) -> Matrix:
        return as_dense(self._array.read(slice(start, stop))).reshape(1, -1)
