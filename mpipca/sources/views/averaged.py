"""The mean of each period's rows as one row."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, Index, Matrix, as_dense
from mpipca.labels.grid import Coordinate
from mpipca.sources.base import Cell, Source
from mpipca.sources.views.rearranged import View

_PIECE_VALUES = 2**19  # that are read at once, unless a chunk has more
_PIECE_COPIES = 3  # as read, in float64, and without gaps


class Averaged(View):
    """A source with a row for each period, which it computes when that is read."""

    def __init__(
        self, inner: Source, periods: Array, dates: Coordinate, first_rows: Array, skips_gaps: bool
    ) -> None:
        """`periods` has each row's place in the result, or -1; `first_rows` the rising rows that date those.

        A gap makes a gap of its period's mean, unless it `skips_gaps`. Weights count as copies.
        """
        own = inner.layout
        n = len(first_rows)
        length = inner.n_rows / n
        super().__init__(
            inner,
            chunk_rows=min(n, math.ceil(own.chunk_rows / length)),
            chunk_columns=None,
            is_cheap=False,
            is_packed=False,
            density=None,
            own_rows=own.own_rows and tuple(first_rows.searchsorted(own.own_rows).tolist()),
            reads=own.reads * length,
            genotype_rows=0,
        )
        self._members = np.argsort(periods, kind="stable")[np.count_nonzero(periods < 0) :]
        self._edges = np.r_[0, np.bincount(periods[periods >= 0]).cumsum()]
        self._periods = periods
        self._skips_gaps = skips_gaps
        self.n_rows = n
        self.dtype = DOUBLE
        self.is_weighted = False
        labels = inner.row_labels.only(first_rows)
        if not labels.coordinate or not labels.coordinate.is_time:  # so that outputs tell the periods
            labels = replace(labels, coordinate=dates.changed(lambda values: values[first_rows]))
        self.row_labels = labels
        weights = inner.weights_of(range(inner.n_rows)) if own.own_rows is None else None
        digest = hashlib.sha256(periods.tobytes() + (b"" if weights is None else weights.tobytes()))
        self.variant = inner.variant + digest.hexdigest()[:24]

    def held_bytes(self, threads: int) -> int:
        """The bytes that it takes besides the rows that it gives."""
        piece = self._piece_rows * self.features.count * DOUBLE.itemsize
        return self._members.nbytes + self._periods.nbytes + threads * _PIECE_COPIES * piece

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        from scipy import sparse

        wanted = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        members = np.sort(
            np.concatenate([self._members[self._edges[one] : self._edges[one + 1]] for one in wanted])
        )
        width = self.features.count if columns is None else len(np.arange(self.features.count)[columns])
        sums = np.zeros((len(wanted), width))
        weights = np.zeros((len(wanted), width if self._skips_gaps else 1))
        for piece in np.split(members, 1 + np.flatnonzero(np.diff(members // self._piece_rows))):
            values = as_dense(self._inner.read(piece, columns))
            given = self._inner.weights_of(piece)
            owners, places = np.unique(wanted.searchsorted(self._periods[piece]), return_inverse=True)
            shares = np.ones(len(piece)) if given is None else given
            adding = sparse.csr_array((shares, (places, np.arange(len(piece)))))
            adding.eliminate_zeros()  # a row that weighs nothing leaves no gap
            is_present = ~np.isnan(values) if self._skips_gaps else np.ones((len(piece), 1))
            values = np.where(is_present, values, 0) if self._skips_gaps else values
            sums[owners] += adding @ values.astype(DOUBLE, copy=False)
            weights[owners] += adding @ is_present.astype(DOUBLE, copy=False)
        return np.divide(sums, weights, np.full_like(sums, np.nan), where=weights > 0)

    def weights_of(self, rows: range | Array) -> None:
        return None

    def stop_within(self, start: int, stop: int, values: int) -> int:
        return stop

    def chunk_start(self, row: int) -> int:
        return row

    def pieces(self, start: int, stop: int) -> list[tuple[Source, int, int]]:
        return [(self, start, stop)]

    def cell(self, row: int, column: int) -> Cell:
        """The first row of the period that has no number there, or else its first."""
        members = self._members[self._edges[row] : self._edges[row + 1]]
        start, stop = self._inner.layout.own_rows or (0, self._inner.n_rows)
        if start <= members[0] < stop:
            members = members[np.isfinite(as_dense(self._inner.read(members, np.array([column])))).argmin() :]
        return self._inner.cell(int(members[0]), column)

    @property
    def _piece_rows(self) -> int:
        chunk = self._inner.layout.chunk_rows
        return min(self._inner.n_rows, chunk * max(1, _PIECE_VALUES // self.features.count // chunk))
