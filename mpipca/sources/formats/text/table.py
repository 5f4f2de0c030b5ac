"""A text table, parsed once on rank 0 into a binary copy that all ranks read."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.errors import InputError, require, warn
from mpipca.labels.rows import Held, RowLabels, as_texts, joined, pieces_of
from mpipca.sources.base import NoRows, Request, Source, Stamp, sample_axis
from mpipca.sources.formats.cursor import Cursor
from mpipca.sources.formats.dense import DenseSource
from mpipca.sources.formats.stores import RawStore
from mpipca.sources.formats.text import cells
from mpipca.sources.formats.text.dialect import Dialect
from mpipca.sources.formats.text.header import Layout, find_layout
from mpipca.sources.views.rearranged import SomeRows
from mpipca.storage.atomic import write_errors

_BATCH_CELLS, _LEAST_BATCH_ROWS = 2**20, 256  # pandas pays for each column of each batch
_LOCATED_FAULTS = 8  # each costs a scan of the file
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?")
_SUMMARY_WORDS = re.compile(r"(grand )?(totals?|sum|mean|average|all)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    layout: Layout

    def frames(self, **options: Any) -> Iterator[Any]:
        """With one column more than any of the first lines has, so that a later line's extra cell shows."""
        width = self.layout.longest + 1
        rows = max(_LEAST_BATCH_ROWS, _BATCH_CELLS // width)
        return self.dialect.frames(self.layout.after_line, width, rows, **options)

    def records(self, first_row: int) -> Iterator[tuple[int, list[str]]]:
        return islice(self.dialect.records(self.layout.after_line), first_row, None)

    def line_of(self, row: int) -> int:
        return next(self.records(row), (0,))[0]


class TextLabel:
    """A column, parsed again when it is needed. Codes and names stay text, exactly as they were written."""

    def __init__(self, table: Table, column: int, kind: str) -> None:
        self._table, self._column, self._kind = table, column, kind
        self._cursor: Cursor | None = None

    def read(self, start: int, stop: int) -> Array:
        self._cursor = self._cursor or Cursor(self._batches)
        return np.concatenate(self._cursor.read(start, stop))

    def _batches(self, _: int) -> Iterator[Array]:
        for frame in self._table.frames(dtype={self._column: str}):
            texts = frame[self._column].fillna("").str.strip()
            if self._kind == "O":
                yield np.array([text or None for text in texts], object)
            elif self._kind in "iu":
                yield texts.to_numpy().astype(f"{self._kind}8")
            else:
                numbers = cells.classify(texts, self._table.dialect.decimal)[1]
                yield numbers.astype(bool if self._kind == "b" else DOUBLE)


class TableSource(DenseSource):
    def __init__(self, table: Table, store: RawStore, axis: int) -> None:
        super().__init__(table.dialect.name, store, axis)
        self._table, self.stamps = table, (Stamp.of(table.dialect.path),)
        description = f"text separated by {table.dialect.delimiter!r}, parsed once"
        self.layout = replace(self.layout, description=description)

    def place_of(self, row: int) -> str:
        if self.sample_axes != (0,):
            return f"{self.name}, turned; counting from 0: row {row}"
        return f"{self.name}, line {self._table.line_of(row)}; counting from 0: row {row}"


@dataclass
class _Scan:
    """What the parsing has seen so far."""

    table: Table
    sums: Array
    numbers: Array  # in each column
    kinds: Array  # of each column's type in all batches, or "f" if they differ
    last_row: Array
    n_rows: int = 0
    n_filled: int = 0  # up to the last row that holds something
    last_words: list[str] = field(default_factory=list)
    tallies: dict[int, cells.Tally] = field(default_factory=lambda: defaultdict(cells.Tally))

    def values(self, frame: Any) -> Array:
        width, kinds = self.table.layout.width, np.array([dtype.kind for dtype in frame.dtypes])
        texts = {column: frame[column].astype("string") for column in np.flatnonzero(kinds == "O").tolist()}
        values = np.empty(frame.shape)
        values[:, kinds != "O"] = (frame.iloc[:, kinds != "O"] if texts else frame).to_numpy(DOUBLE)
        is_filled = np.zeros(frame.shape, bool)
        for column, own in texts.items():
            found, values[:, column] = cells.classify(own, self.table.dialect.decimal)
            is_filled[:, column] = found > cells.GAP
            self.tallies[column].add(own, found, self.n_rows)
            self._require_closed_quotes(own)
        is_number = ~np.isnan(values)
        is_filled |= is_number
        self._require_width(np.asarray(is_filled[:, width:].any(axis=1)))
        if (filled := np.flatnonzero(is_filled.any(axis=1))).size:
            self.n_filled = self.n_rows + int(filled[-1]) + 1
            self.last_row = values[filled[-1], :width].copy()
            self.last_words = [str(own.iloc[filled[-1]]) for own in texts.values()]
        self.sums += values.sum(axis=0, where=is_number)[:width]
        self.numbers += is_number.sum(axis=0)[:width]
        self.kinds = np.where(self.kinds == kinds[:width], self.kinds, "f") if self.n_rows else kinds[:width]
        self.n_rows += len(frame)
        return np.ascontiguousarray(values[:, :width])

    def _require_width(self, is_overlong: Array) -> None:
        if is_overlong.any():
            raise InputError(
                f"{self.table.dialect.name}, "
                f"line {self.table.line_of(self.n_rows + int(is_overlong.argmax()))} "
                f"has more cells than the table's {self.table.layout.width} columns. "
                "Mend the line, quote text that holds the separator, or give --delimiter."
            )

    def _require_closed_quotes(self, texts: Any) -> None:
        """A quote that never closes would silently turn the rows after it into one cell."""
        joined = "".join(texts.dropna().tolist())
        for cell in texts.dropna() if "\n" in joined or "\r" in joined else ():
            first, *others = cell.splitlines() or [""]
            require(
                sum(line.count(self.table.dialect.delimiter) for line in others)
                < max(1, self.table.layout.width - 1),
                f"{self.table.dialect.name} has a quote that is not closed, before {first[:60]!r}. "
                "Close or remove it.",
            )


def open_table(request: Request) -> Source:
    path, options = request.path, request.options
    dialect = Dialect.of(path, options)
    if not (head := dialect.head()):
        raise NoRows(f"{path} is empty. Copy or make it again.")
    body = head[len(head) > 1 :]
    has_commas = options.decimal is None and any(cells.has_decimal_comma(own) for _, own in body)
    dialect = replace(dialect, decimal=options.decimal or ("," if has_commas else "."))
    layout = find_layout(dialect, head, options)
    table, copy = Table(dialect, layout), request.workspace.new_file(".bin")
    scan = _Scan(table, *np.zeros((4, layout.width)))
    with write_errors(copy), copy.open("wb") as out:
        words = dict.fromkeys(layout.word_columns, str) or None
        for frame in table.frames(na_values=["", *cells.GAPS], dtype=words):
            out.write(scan.values(frame).data)
    n = _rows_without_empty_end(scan)
    if options.row_range is None:
        _doubt_last_row(scan)
    text_columns, faults = _judge_columns(scan)
    store = RawStore(Stamp.of(copy), 0, (n, layout.width), DOUBLE)
    source = TableSource(table, store, sample_axis(path, request.axes))
    as_text = {*text_columns, *faults, *layout.padded_columns}
    kinds = ("O" if c in as_text else kind.replace("O", "f") for c, kind in enumerate(scan.kinds))
    labels = [TextLabel(table, column, kind) for column, kind in enumerate(kinds)]
    row_names = None if layout.naming is None else TextLabel(table, layout.naming, "O")
    if source.sample_axes == (0,):
        columns = dict(zip(layout.names or map(str, range(layout.width)), labels, strict=True))
        rows = RowLabels(row_names, columns=columns)
        return source.labelled(rows, names=layout.names, text_columns=text_columns, faults=faults)
    for fault in faults.values():
        raise InputError(fault)
    rows = RowLabels(Held(np.array(layout.names, object)) if layout.names else None)
    turned = source.labelled(rows, names=row_names and as_texts(joined(list(pieces_of(row_names, n)))))
    return SomeRows(turned, np.setdiff1d(np.arange(layout.width), text_columns))


def _rows_without_empty_end(scan: _Scan) -> int:
    """Spreadsheets pad a table with rows of empty cells. One that says NA is a row of gaps."""
    rest = scan.table.records(scan.n_filled) if scan.n_filled < scan.n_rows else ()
    marked = [number for number, (_, own) in enumerate(rest, 1) if "".join(own).strip()]
    return min(scan.n_rows, scan.n_filled + max(marked, default=0))


def _doubt_last_row(scan: _Scan) -> None:
    last, rows = scan.last_row, scan.n_filled
    with np.errstate(all="ignore"):
        is_sum = np.isclose(last, scan.sums - last, rtol=2e-3, atol=0)[np.isfinite(last) & (last != 0)]
    is_named = any(_SUMMARY_WORDS.fullmatch(word.strip()) for word in scan.last_words)
    if is_named or (rows > 4 and is_sum.size and is_sum.mean() > 0.5):
        warn(
            f"The last row of {scan.table.dialect.name} is read as a sample, but looks like totals or means. "
            f"To leave it out, give --row-range :{rows - 1}."
        )


def _judge_columns(scan: _Scan) -> tuple[list[int], dict[int, str]]:
    """The columns of text, and what is wrong with any of the others."""
    table, layout = scan.table, scan.table.layout
    tallies = {column: tally for column, tally in scan.tallies.items() if column < layout.width}
    text_columns = {c for c, tally in tallies.items() if tally.words > scan.numbers[c] + tally.odd}
    text_columns |= {0} if layout.has_index else set()
    strays = sorted((tally.stray, c) for c, tally in tallies.items() if tally.stray and c not in text_columns)
    faults = {}
    for rank, ((row, text), column) in enumerate(strays):
        name = f" ({layout.names[column]!r})" if layout.names else ""
        place = f"line {table.line_of(row)}" if rank < _LOCATED_FAULTS else f"row {row} of the data"
        problem = _problem(table, row, column, text)
        faults[column] = f"{table.dialect.name}, {place}, column {column}{name}: {text[:60]!r} {problem}."
    return sorted(text_columns), faults


def _problem(table: Table, row: int, column: int, text: str) -> str:
    if re.fullmatch(r"[-+]?\d*,\d+", text):
        return "may have a decimal comma or grouped thousands. Give --decimal , or save numbers with neither"
    if table.dialect.decimal == "," and "." in text:
        return "has a point where other numbers have a decimal comma. Save all with the same mark"
    if not column and text[0] in "#!%" and not _SPREADSHEET_ERROR.fullmatch(text):
        return f"is not a plain number. If such lines are comments, give --comment '{text[0]}'"
    if not row and table.layout.names is None:
        return "is not a plain number. If this line names the columns, give --header"
    return "is not a plain number. Mend it, leave it empty for --missing, or use --drop-columns"
