"""Rows on their way through the preparation, dense or sparse alike."""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, Matrix, is_sparse, join_rows, pick_columns, with_values
from mpipca.kernels.values.genotypes import Genotypes
from mpipca.kernels.values.residuals import Residuals

GAP = (
    "is missing (NaN). Use --missing drop-rows to leave such rows out, "
    "or --missing mean to fill gaps with their column's mean."
)
_SAFE_SQUARES = 1e-280, 1e280  # outside these, a sum of squares may have underflowed or overflowed


class BadValue(Exception):
    """A value that cannot be used: its row in the input, and its column among those at hand."""

    def __init__(self, row: int, column: int, problem: str) -> None:
        self.row = row
        self.column = column
        self.problem = problem


@dataclass(frozen=True)
class Rows:
    """Some rows' values (n, d), with their numbers in the input."""

    values: Matrix
    numbers: range | Array  # in the whole input, rising
    gaps: int = 0  # missing values that were mended
    sizes: Array | None = None  # that the rows are yet to be divided by

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        values = join_rows([part.values for part in parts])
        return cls(values, np.concatenate([part.numbers for part in parts]))

    @property
    def stored(self) -> Array:
        """The values that take up memory: of sparse rows, all but the zeros."""
        return self.values.data if is_sparse(self.values) else np.asarray(self.values)

    @property
    def nbytes(self) -> int:
        values = self.values
        return values.data.nbytes + values.indices.nbytes if is_sparse(values) else values.nbytes

    @property
    def are_genotypes(self) -> bool:
        return isinstance(self.values, Genotypes)

    def count_gaps(self) -> int:
        return int(self.values.gaps.sum() if self.are_genotypes else np.count_nonzero(np.isnan(self.stored)))

    def filled(self, fills: Array) -> "Rows":
        """The rows with a number for each column in place of its gaps."""
        if self.are_genotypes:
            return replace(self, values=self.values.filled(fills))
        stored = self.stored
        is_gap = np.isnan(stored)
        return self.with_stored(np.where(is_gap, self.by_column(fills), stored)) if is_gap.any() else self

    def with_stored(self, stored: Array) -> "Rows":
        """The rows with other `stored` values."""
        return replace(self, values=with_values(self.values, stored) if is_sparse(self.values) else stored)

    def by_row(self, values: Array) -> Array:
        """Each stored value's entry in an array with one for each row."""
        return values.repeat(np.diff(self.values.indptr)) if is_sparse(self.values) else values[:, None]

    def by_column(self, values: Array) -> Array:
        """Each stored value's entry in an array with one for each column."""
        return values[self.values.indices] if is_sparse(self.values) else values

    def row_sums(self, stored: Array) -> Array:
        """Each row's sum, in float64, of an array that is laid out as `stored` is."""
        if not is_sparse(self.values):
            return stored.sum(axis=1, dtype=DOUBLE)
        pointers = self.values.indptr
        sums = np.zeros(len(self))
        is_filled = pointers[1:] > pointers[:-1]
        sums[is_filled] = np.add.reduceat(stored, pointers[:-1][is_filled], dtype=DOUBLE)
        return sums

    def count_positive(self, counted: Array | None) -> Array:
        """How many positive values each row has, in the flagged columns or in all."""
        is_positive = self.stored > 0
        return self.row_sums(is_positive if counted is None else is_positive & self.by_column(counted))

    def lengths(self) -> Array:
        """Each row's Euclidean length, over its finite values."""
        values = self.stored.astype(DOUBLE, copy=False)
        with np.errstate(over="ignore"):
            squares = self.row_sums(values**2) if is_sparse(self.values) else np.vecdot(values, values)
        lengths = np.sqrt(squares)
        doubtful = ~((squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1]))
        for place in np.flatnonzero(doubtful):
            row = Rows(self.values[place : place + 1], range(1)).stored.astype(DOUBLE)
            lengths[place] = np.hypot.reduce(row[np.isfinite(row)], initial=0)
        return lengths

    def divided(self, lengths: Array) -> "Rows":
        """Each row divided by its number, unless that is 0."""
        divisors = self.by_row(np.where(lengths > 0, lengths, 1))
        spare = divisors if is_sparse(self.values) else None  # which is new, and as large as the result
        return self.with_stored(np.divide(self.stored, divisors, out=spare))

    def only(self, places: Array) -> "Rows":
        """The rows at these places."""
        return replace(self, values=self.values[places], numbers=np.asarray(self.numbers)[places])

    def columns(self, index: Array) -> "Rows":
        return replace(self, values=pick_columns(self.values, index))

    def part(self, places: slice) -> "Rows":
        """The rows in a range of places."""
        is_whole = places.stop - places.start == len(self)
        return Rows(self.values if is_whole else self.values[places], self.numbers[places])

    def between(self, start: int, stop: int) -> "Rows":
        """The rows whose numbers lie in a range."""
        if isinstance(self.numbers, range):
            return self.part(slice(start - self.numbers.start, stop - self.numbers.start))
        return self.part(slice(*self.numbers.searchsorted([start, stop]).tolist()))

    def among(self, wanted: Array) -> "Rows":
        """The rows whose numbers are among these rising ones."""
        if isinstance(self.numbers, range):
            return Rows(self.values[wanted - self.numbers.start], wanted)
        places = self.numbers.searchsorted(wanted)
        places = places[places < len(self)]
        places = places[self.numbers[places] == wanted[: len(places)]]
        return Rows(self.values[places], self.numbers[places])

    def refuse(self, flags: Array, problem: str) -> None:
        """Raise for the first stored value that is flagged, if any. `problem` may show it as {value}."""
        if not flags.any():
            return
        cell = int(flags.argmax())
        if not is_sparse(self.values):
            row, column = divmod(cell, self.values.shape[1])
        else:
            row = self.values.indptr.searchsorted(cell, side="right") - 1
            column = self.values.indices[cell]
        value = self.stored.flat[cell]
        problem = GAP if np.isnan(value) else problem.format(value=value)
        raise BadValue(int(self.numbers[row]), int(column), problem)

    def require_finite(self) -> None:
        """Raise `BadValue` for the first gap or infinity."""
        if self.are_genotypes:  # one variant with a gap is enough to decode
            for column in np.flatnonzero(self.values.gaps)[:1]:
                row = np.isnan(self.values[:, column : column + 1]).argmax()
                raise BadValue(int(self.numbers[row]), int(column), GAP)
            return
        rows = replace(self, values=self.values.stored) if isinstance(self.values, Residuals) else self
        rows.refuse(~np.isfinite(rows.stored), "is {value}. Mend it, or store NaN there and use --missing.")
