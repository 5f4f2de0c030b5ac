"""The rows that the ranks hold, as one matrix of which each can read only its own part."""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, Index, Matrix
from mpipca.errors import require
from mpipca.labels.rows import RowLabels
from mpipca.parallel.group import Group
from mpipca.sources.base import Cell, Source
from mpipca.sources.memory import ShapeOnly
from mpipca.sources.views.rearranged import View
from mpipca.sources.views.stack import Stack


class OwnRows(View):
    """This rank's source, numbered among the rows of all ranks."""

    _first = 0  # the number of this rank's first row

    @classmethod
    def joined(cls, own: Source, group: Group, with_labels: bool = False) -> "OwnRows":
        """Collective: the source of all ranks' rows.

        Its layout and type are the same on all, so their plans are.
        """
        layout = own.layout
        is_sparse = own.layout.density is not None
        is_wide = own.n_rows and not np.can_cast(own.dtype, SINGLE)
        counts = [own.n_rows, is_sparse, own.n_rows * (layout.density or 0), is_wide, own.dtype == SINGLE]
        n, sparse_ranks, stored, wide_ranks, single_ranks = group.sum(np.array(counts, DOUBLE))
        require(n, "The array has no rows on any rank.")
        are_alike = sparse_ranks in (0, group.size)
        require(are_alike, "Some ranks have sparse rows and others dense ones. Use one kind.")
        chunk_rows, is_costly = group.max(np.array([layout.chunk_rows, not layout.is_cheap])).tolist()
        first = group.rows_before(own.n_rows)
        whole = cls(
            own,
            chunk_rows=chunk_rows,
            chunk_columns=layout.chunk_columns if group.size == 1 else None,
            is_cheap=not is_costly,
            is_packed=layout.is_packed and group.size == 1,
            density=stored / n if is_sparse else None,
            own_rows=(first, first + own.n_rows),
        )
        whole.dtype = DOUBLE if wide_ranks else SINGLE if single_ranks else group.broadcast(own.dtype)
        whole.n_rows = int(n)
        whole._first = first
        if group.size > 1:
            whole.row_labels = _joined_labels(own, group) if with_labels else RowLabels()
        return whole

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        first = self._first
        own = slice(rows.start - first, rows.stop - first) if isinstance(rows, slice) else rows - first
        return self._inner.read(own, columns)

    def weights_of(self, rows: range | Array) -> Array | None:
        first = self._first
        own = range(rows.start - first, rows.stop - first) if isinstance(rows, range) else rows - first
        return self._inner.weights_of(own)

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return self._first + self._inner.stop_within(start - self._first, stop - self._first, values)

    def chunk_start(self, row: int) -> int:
        return self._first + self._inner.chunk_start(row - self._first)

    def pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        return [(self, start, stop)]

    def cell(self, row: int, column: int) -> Cell:
        return self, row, column


def _joined_labels(own: Source, group: Group) -> RowLabels:
    own_shape = [ShapeOnly(own.name, own.n_rows, own.features, own.row_labels)] if own.n_rows else []
    shapes = group.fold(own_shape, list.__add__)

    def joined() -> RowLabels:
        numbers = np.concatenate([np.arange(part.n_rows) for part in shapes])  # each among its rank's own
        return replace(Stack(shapes).row_labels, numbers=numbers)

    return group.on_root(joined)
