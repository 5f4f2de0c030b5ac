"""A whole file as one row, as simulations write their snapshots."""

import os
from dataclasses import replace

import numpy as np

from mpipca.arrays import Array, Matrix, is_sparse
from mpipca.labels.features import Features
from mpipca.labels.rows import Held, RowLabels
from mpipca.sources.base import Source
from mpipca.storage.workspace import Workspace


class Snapshot(Source):
    def __init__(self, array: Source, path: str) -> None:
        """The array's own labels count if it has a single row."""
        array.features.require_numbers(array.name, None)
        self._array, self._width, self.n_rows = array, array.features.count, 1
        self.name, self.layout, self.dtype, self.stamps = array.name, array.layout, array.dtype, array.stamps
        self.is_cheap, self.features = array.is_cheap, array.features
        labels = array.row_labels
        if array.n_rows > 1:
            shape = (array.n_rows, *array.features.shape) if self._width > 1 else (array.n_rows,)
            self.features, labels = Features(shape), RowLabels()
        self.row_labels = replace(labels, names=Held(np.array([os.path.basename(path)], object)))
        self.chunk_columns = array.chunk_columns if array.n_rows == 1 else array.chunk_rows * self._width

    def read(self, start: int, stop: int) -> Matrix:
        return self._flat(0, self._array.n_rows)

    def read_columns(self, rows: slice, columns: slice) -> Matrix:
        if self._array.n_rows == 1:
            return self._array.read_columns(rows, columns)
        first = columns.start // self._width
        values, skipped = self._flat(first, -(-columns.stop // self._width)), first * self._width
        return values[:, columns.start - skipped : columns.stop - skipped]

    def read_picked(self, start: int, stop: int, index: Array) -> Matrix:
        is_field = self._array.n_rows == 1 and self._array.density is None
        return self._array.read_picked(0, 1, index) if is_field else super().read_picked(start, stop, index)

    def with_row_access(self, workspace: Workspace) -> Source:
        self._array = self._array.with_row_access(workspace)
        return self

    def release(self) -> None:
        self._array.release()

    def _flat(self, start: int, stop: int) -> Matrix:
        values = self._array.read(start, stop)
        return np.reshape(values.toarray() if is_sparse(values) else values, (1, -1))
