"""Prepared rows of a source: by windows for a pass, or picked for a sample."""

import threading
from dataclasses import dataclass

import numpy as np

from mpipca.arrays import Array, Matrix, Span
from mpipca.errors import InputError
from mpipca.models.preparation import BadValue, Preparation, first_non_finite
from mpipca.sources.base import Source
from mpipca.sources.stack import join_rows

_SKIP_BYTES = 2**16  # reading past this much costs about as much as a new read


@dataclass(frozen=True)
class Rows:
    """Prepared rows and their numbers in the whole input."""

    values: Matrix
    numbers: range | Array
    gaps: int = 0

    def between(self, start: int, stop: int) -> "Rows":
        if isinstance(self.numbers, range):
            first, last = start - self.numbers.start, stop - self.numbers.start
        else:
            first, last = np.searchsorted(self.numbers, [start, stop]).tolist()
        if last - first == len(self.numbers):
            return self
        return Rows(self.values[first:last], self.numbers[first:last])

    def among(self, wanted: Array) -> "Rows":
        if isinstance(self.numbers, range):
            return Rows(self.values[wanted - self.numbers.start], wanted)
        places = np.flatnonzero(np.isin(self.numbers, wanted))
        return Rows(self.values[places], self.numbers[places])


class Reader:
    def __init__(self, source: Source, preparation: Preparation, fitting: bool, cache_bytes: int) -> None:
        self._source, self._preparation, self._fitting = source, preparation, fitting
        self.reads_blocks = source.is_cheap and not cache_bytes  # straight into the processor's cache
        self._cache: dict[Span, Rows] = {}
        self._room, self._lock = cache_bytes, threading.Lock()

    def window(self, span: Span) -> Rows:
        if span in self._cache:
            return self._cache[span]
        rows = self._prepared(self._source.read(*span), range(*span))
        values = rows.values
        size = values.nbytes if isinstance(values, np.ndarray) else values.data.nbytes + values.indices.nbytes
        with self._lock:  # passes are cyclic, so keeping the first windows beats evicting the oldest
            keep = 0 < size <= self._room
            self._room -= size * keep
        if keep:
            self._cache[span] = rows
        return rows

    def pick(self, wanted: Array, windows: list[Span], row_bytes: float) -> Rows | None:
        """Those of the wanted rows (in rising order) that lie in the windows."""
        found = []
        cuts = np.searchsorted(wanted, np.reshape(windows, (-1, 2))).tolist()
        for span, (first, last) in zip(windows, cuts, strict=True):
            here = wanted[first:last]
            if not here.size:
                continue
            apart = np.diff(here) > max(self._source.chunk_rows, _SKIP_BYTES / row_bytes)
            runs = np.split(here, np.flatnonzero(apart) + 1)
            decoded = sum(run[-1] - run[0] + self._source.chunk_rows for run in runs)
            if span in self._cache or (self._room and 2 * decoded > span[1] - span[0]):
                found.append(self.window(span).among(here))
            else:
                found.append(self._prepared(join_rows([self._read_run(run) for run in runs]), here))
        if not found:
            return None
        return Rows(
            join_rows([rows.values for rows in found]), np.concatenate([rows.numbers for rows in found])
        )

    def require_finite(self, rows: Rows) -> None:
        if found := first_non_finite(rows.values):
            row, column, problem = found
            place = self._source.position(
                int(rows.numbers[row]), self._preparation.input_column_of_kept(column)
            )
            raise InputError(f"{place} {problem}")

    def _read_run(self, rows: Array) -> Matrix:
        raw = self._source.read(int(rows[0]), int(rows[-1]) + 1)
        return raw if raw.shape[0] == len(rows) else raw[rows - rows[0]]

    def _prepared(self, raw: Matrix, numbers: range | Array) -> Rows:
        try:
            values, complete, gaps = self._preparation.apply(raw, self._fitting)
        except BadValue as bad:
            row = 0 if bad.row is None else int(numbers[bad.row])
            raise InputError(f"{self._source.position(row, bad.column)} {bad.problem}") from None
        return Rows(values, numbers if complete is None else np.asarray(numbers)[complete], gaps)
