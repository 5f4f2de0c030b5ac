"""A dense array of any number of axes, seen as rows along some of them."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from mpipca.arrays import Array, Index, Matrix, boxes, pick_columns
from mpipca.labels.features import Features
from mpipca.sources.base import Axes, Layout, Source, check_not_empty, check_numeric, plain_rows, sample_axes
from mpipca.sources.decoding.packing import Packing
from mpipca.sources.stores.base import RawStore, Store

_CALL_BYTES = 2**12  # that could be read in the time of a system call
_MOST_RUNS = 8  # of one axis, that a selection reads one by one


class DenseSource(Source):
    """A store's values as rows along its sample axes. Its other axes are flattened into the features."""

    def __init__(
        self,
        name: str,
        store: Store,
        axes: Axes,
        *,
        transposed: bool = False,
        packing: Packing | None = None,
        dimensions: Sequence[str] = (),
    ) -> None:
        """`transposed` says that the store holds the axes in reverse, as MATLAB and Fortran write them."""
        shape = store.shape[::-1] if transposed else store.shape
        check_numeric(name, store.dtype)
        check_not_empty(name, shape)
        self.sample_axes = sample_axes(name, axes, shape, dimensions)
        others = [axis for axis in range(len(shape)) if axis not in self.sample_axes]
        self.name = name
        self.stamps = store.stamps
        self._packing = packing
        self.n_rows = math.prod(shape[axis] for axis in self.sample_axes)
        self.features = Features(tuple(shape[axis] for axis in others) or (1,))
        self.row_labels = plain_rows(shape, self.sample_axes)
        self.dtype = packing.dtype if packing else store.dtype
        # From here on, axes are counted as the store has them.
        order = [len(shape) - 1 - axis if transposed else axis for axis in (*self.sample_axes, *others)]
        self._row_axes = order[: len(self.sample_axes)]
        self._other_axes = order[len(self.sample_axes) :]
        self._store = store
        self._flat = None
        if isinstance(store, RawStore) and order == sorted(order):
            self._flat = store.reshaped((self.n_rows, self.features.count))
        self._picked: tuple[Array, list[list[slice]], Array | None] | None = None
        # A range of features is a range of layers along their first axis that is longer than 1.
        self._layer_axis = next((axis for axis in self._other_axes if store.shape[axis] > 1), None)
        chunk_columns = None
        if self._layer_axis is not None:
            self._layer = self.features.count // store.shape[self._layer_axis]
            layers = 1 if isinstance(store, RawStore) else store.chunk(self._layer_axis)
            chunk_columns = 1 if self._flat else layers * self._layer
        is_cheap = self._flat or (len(self._row_axes) == 1 and store.is_cheap(self._row_axes[0]))
        self.layout = Layout(
            f"{store.dtype.name}, {store.layout}" + (", masked and unpacked" if packing else ""),
            1 if self._flat else self._rows_per_chunk(),
            chunk_columns,
            is_cheap=bool(is_cheap) and not packing,
            is_packed=bool(packing and packing.has_codes),
        )

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        if not isinstance(rows, slice):
            skipped = (rows[-1] - rows[0] + 1 - len(rows)) * self.features.count * self._store.dtype.itemsize
            if self._flat is None or columns is not None or skipped <= _CALL_BYTES * len(rows):
                return self._in_runs(rows, columns)
            stored = self._flat.rows(rows)
        elif columns is None or self._layer_axis is None:
            stored = pick_columns(self._stored(rows.start, rows.stop), columns)
        else:
            stored = self._layers(rows, columns) if isinstance(columns, slice) else self._cells(rows, columns)
        if self._packing is None:
            return stored
        return self._packing.coded(stored) if self.layout.is_packed else self._packing.unpack(stored)

    def _layers(self, rows: slice, columns: slice) -> Array:
        """The stored values of a range of rows and a range of features."""
        if self._flat is not None:
            return self._flat.read((rows, columns))
        assert self._layer_axis is not None
        first = columns.start // self._layer
        last = -(-columns.stop // self._layer)
        values = self._box(rows.start, rows.stop, {self._layer_axis: slice(first, last)})
        skipped = first * self._layer
        return values.reshape(len(values), -1)[:, columns.start - skipped : columns.stop - skipped]

    def _cells(self, rows: slice, index: Array) -> Array:
        """The stored values of a range of rows at some features. Chunks without any are not read."""
        if self._picked is None or self._picked[0] is not index:
            self._picked = index, *self._runs_around(index)
        _, runs, places = self._picked
        blocks = np.empty([len(own) for own in runs], object)
        for place, cuts in zip(np.ndindex(blocks.shape), product(*runs), strict=True):
            blocks[place] = self._box(rows.start, rows.stop, dict(zip(self._other_axes, cuts, strict=True)))
        values = np.block(blocks.tolist()) if blocks.size > 1 else blocks.item()
        return pick_columns(values.reshape(len(values), -1), places)

    def why_missing(self, row: int, column: int) -> str | None:
        if self._packing is None:
            return None
        return self._packing.why_missing(self._stored(row, row + 1)[0, column : column + 1])

    def release(self) -> None:
        for store in filter(None, (self._store, self._flat)):
            store.release()

    def _rows_per_chunk(self) -> int:
        """How many rows lie from the first row of a chunk to its last."""
        rows, chunk = self.n_rows, 1
        for axis in self._row_axes:
            rows //= self._store.shape[axis]
            chunk = max(chunk, self._store.chunk(axis) * rows if self._store.chunk(axis) > 1 else 1)
        return min(chunk, self.n_rows)

    def _runs_around(self, index: Array) -> tuple[list[list[slice]], Array | None]:
        """For each axis, ranges that skip the chunks with no wanted cell; and the cells' places in those."""
        runs = []
        places = np.zeros(len(index), np.int64)
        for axis, own in zip(self._other_axes, np.unravel_index(index, self.features.shape), strict=True):
            needed = np.flatnonzero(np.bincount(own))
            groups = np.split(needed, 1 + np.flatnonzero(np.diff(needed // self._store.chunk(axis)) > 1))
            groups = groups if len(groups) <= _MOST_RUNS else [needed]
            runs.append([slice(int(group[0]), int(group[-1]) + 1) for group in groups])
            if isinstance(self._store, RawStore) and self._store.chunk(axis) >= self._store.shape[axis]:
                runs[-1] = [slice(0, self._store.shape[axis])]  # too short to be worth a read of its own
            read = np.r_[tuple(runs[-1])]
            places = places * len(read) + read.searchsorted(own)
        count = math.prod(sum(run.stop - run.start for run in own) for own in runs)
        return runs, None if np.array_equal(places, np.arange(count)) else places

    def _stored(self, start: int, stop: int) -> Array:
        if self._flat is not None:
            return self._flat.slab(start, stop)
        return self._box(start, stop, {}).reshape(stop - start, -1)

    def _box(self, start: int, stop: int, cuts: dict[int, slice]) -> Array:
        """A range of rows (rows, *feature axes), with only the `cuts` of some of those axes."""
        store, pieces = self._store, []
        for own in boxes(start, stop, [store.shape[axis] for axis in self._row_axes]):
            values = store.read(store.box(cuts | dict(zip(self._row_axes, own, strict=True))))
            values = values.transpose(*self._row_axes, *self._other_axes)
            pieces.append(values.reshape(-1, *values.shape[len(own) :]))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
