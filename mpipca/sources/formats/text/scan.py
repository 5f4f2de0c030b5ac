"""Parsing some lines of a table into a binary copy, and what that shows of their columns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mpipca.arrays import Array
from mpipca.errors import InputError
from mpipca.sources.formats.text import cells
from mpipca.sources.formats.text.pieces import Body
from mpipca.storage.atomic import write_errors

_KINDS = {pa.int64(): "i", pa.bool_(): "b", pa.float64(): "f", pa.null(): "f"}
_UNSIGNED = 2.0**63, 2.0**64  # whole numbers that int64 cannot hold, and a float would round


@dataclass
class Scan:
    """What some lines show of each column. Rows count from the first of those lines."""

    sums: Array
    numbers: Array  # in each column
    words: Array
    odd: Array  # numbers that are not plain
    kinds: Array  # of each column's type as a label: "i", "b", "f", or "O" for text
    last_row: Array  # that holds something
    last_words: list[str] = field(default_factory=list)
    n_rows: int = 0
    n_filled: int = 0  # up to that row
    strays: dict[int, tuple[int, str]] = field(default_factory=dict)  # a column's first row that is no number
    overlong: int | None = None  # the first row with a cell past the table's width

    @classmethod
    def empty(cls, width: int) -> "Scan":
        sums, numbers, words, odd, last_row = np.zeros((5, width))
        return cls(sums, numbers, words, odd, np.full(width, "f"), last_row)

    def then(self, later: "Scan") -> "Scan":
        """The scan of these lines and of those that follow."""
        if not (self.n_rows and later.n_rows):
            return self if self.n_rows else later
        last = later if later.n_filled else self
        shift = self.n_rows
        mixed = np.where((self.kinds == "O") | (later.kinds == "O"), "O", "f")
        later_overlong = None if later.overlong is None else shift + later.overlong
        return Scan(
            self.sums + later.sums,
            self.numbers + later.numbers,
            self.words + later.words,
            self.odd + later.odd,
            np.where(self.kinds == later.kinds, self.kinds, mixed),
            last.last_row,
            last.last_words,
            shift + later.n_rows,
            shift + later.n_filled if later.n_filled else self.n_filled,
            {column: (shift + row, text) for column, (row, text) in later.strays.items()} | self.strays,
            later_overlong if self.overlong is None else self.overlong,
        )


def copy_body(_: object, task: tuple[Body, list[int], Path]) -> Scan | InputError:
    """Write a body's values as float64. An error is returned, since a range may have begun inside a quote."""
    body, word_columns, copy = task
    whole = Scan.empty(body.width)
    with write_errors(copy), copy.open("wb") as out:
        try:
            for table in body.pieces(word_columns):
                values, scan = _scanned(table, body)
                out.write(values.data)
                whole = whole.then(scan)
        except InputError as error:
            return error
    return whole


def _scanned(table: Any, body: Body) -> tuple[Array, Scan]:
    """The float64 values (rows, width) of an Arrow batch, and its scan."""
    width = body.width
    scan = Scan.empty(table.num_columns)
    by_column = np.empty((table.num_columns, len(table)))
    is_filled = np.zeros(len(table), bool)
    texts = []
    is_overlong = np.zeros(len(table), bool)
    if typed := [number for number, kind in enumerate(table.schema.types) if kind in _KINDS]:
        by_column[typed] = cells.as_numbers(table.select(typed))
    for number, column in enumerate(table.columns):
        if column.type in _KINDS:
            scan.kinds[number] = "f" if column.null_count else _KINDS[column.type]
            continue
        column = column if column.type == pa.string() else column.cast(pa.string()).fill_null("")  # dates
        texts.append(column)
        found, by_column[number] = cells.classify(column, body.dialect.decimal)
        scan.kinds[number] = cells.label_kind(column)
        scan.words[number] = (found == cells.WORD).sum()
        scan.odd[number] = (found == cells.ODD_NUMBER).sum()
        if (strays := np.flatnonzero(found >= cells.ODD_NUMBER)).size:
            scan.strays[number] = int(strays[0]), column[int(strays[0])].as_py().strip()
        (is_filled if number < width else is_overlong)[strays] = True
    is_number = ~np.isnan(by_column)
    is_filled |= is_number.any(axis=0)
    is_overlong |= is_number[width:].any(axis=0)
    largest = np.fmax.reduce(np.abs(by_column), axis=1, initial=0)
    scan.kinds[(largest >= _UNSIGNED[0]) & ((largest <= _UNSIGNED[1]) | (scan.kinds == "i"))] = "O"
    scan.sums = by_column.sum(axis=1, where=is_number)
    scan.numbers = is_number.sum(axis=1)
    scan.n_rows = len(table)
    scan.overlong = int(is_overlong.argmax()) if is_overlong.any() else None
    if is_filled.any():
        last = int(np.flatnonzero(is_filled)[-1])
        scan.n_filled = last + 1
        scan.last_row = by_column[:, last].copy()
        scan.last_words = [column[last].as_py() for column in texts]
    for name in "sums", "numbers", "words", "odd", "kinds", "last_row":
        setattr(scan, name, getattr(scan, name)[:width])
    return np.ascontiguousarray(by_column[:width].T), scan
