"""A text table, parsed once by all cores into a binary copy."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, islice
from pathlib import Path

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.errors import InputError, warn
from mpipca.labels.rows import ArrayLabel, RowLabels, as_texts, read_all
from mpipca.sources.base import NoRows, Request, Source, Stamp, sample_axis
from mpipca.sources.decoding.cursor import Cursor
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.formats.text import cells
from mpipca.sources.formats.text.dialect import Dialect, Record
from mpipca.sources.formats.text.header import TableLayout, find_layout
from mpipca.sources.formats.text.pieces import Body, OpenQuote
from mpipca.sources.formats.text.scan import Scan, copy_body
from mpipca.sources.stores.base import Store, joined_files
from mpipca.sources.views.rearranged import RowSubset
from mpipca.storage.spreadsheets import unescaped
from mpipca.storage.workspace import Workspace

_LOCATED_FAULTS = 8  # each costs a scan of the file
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?")
_SUMMARY_WORDS = re.compile(r"(grand )?(totals?|sum|mean|average|all)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class TextTable:
    """A parsed table's text, in which a row's line can be found again."""

    dialect: Dialect
    layout: TableLayout
    bodies: list[Body]
    first_rows: list[int]  # of each

    def records(self, first_row: int) -> Iterator[tuple[int, list[str]]]:
        return islice(self.dialect.records(self.layout.after_line), first_row, None)

    def line_of(self, row: int) -> int:
        return next(self.records(row), (0,))[0]


class TextLabel:
    """A column, parsed again when it is needed. Codes and names stay text, exactly as they were written."""

    def __init__(self, table: TextTable, column: int, kind: str) -> None:
        self._table = table
        self._column = column
        self._kind = kind
        self._cursor: Cursor | None = None

    def read(self, start: int, stop: int) -> Array:
        self._cursor = self._cursor or Cursor(self._batches, self._table.first_rows)
        return np.concatenate(self._cursor.read(start, stop))

    def _batches(self, first_body: int) -> Iterator[Array]:
        for piece in (
            piece for body in self._table.bodies[first_body:] for piece in body.pieces([self._column])
        ):
            column = piece.column(self._column)
            if self._kind in "Oi":
                texts = np.array([unescaped(text.strip()) or None for text in column.to_pylist()], object)
                yield texts if self._kind == "O" else texts.astype(np.int64)
            else:
                numbers = cells.classify(column, self._table.dialect.decimal)[1]
                yield numbers.astype(bool if self._kind == "b" else DOUBLE)


class TableSource(DenseSource):
    """The binary copy of a table, whose messages name the lines of the text."""

    kind = "table"

    def __init__(self, table: TextTable, store: Store, axis: int) -> None:
        super().__init__(table.dialect.name, store, axis)
        self._table = table
        self.stamps = (Stamp.of(table.dialect.path),)
        description = f"text separated by {table.dialect.delimiter!r}, parsed once"
        self.layout = replace(self.layout, description=description)

    def place_of(self, row: int) -> str:
        if self.sample_axes != (0,):
            return f"{self.name}, turned; counting from 0: row {row}"
        return f"{self.name}, line {self._table.line_of(row)}; counting from 0: row {row}"


def open_table(request: Request) -> Source:
    """Parse a text table into temporary files, and give their source with the table's labels."""
    path, options = request.path, request.options
    dialect = Dialect.of(path, options)
    head = dialect.head()
    if not head:
        raise NoRows(f"{path} is empty. Copy or make it again.")
    dialect = replace(dialect, decimal=options.decimal or _decimal_mark(head))
    layout = find_layout(dialect, head, options)

    table, scans, copies = _copied(dialect, layout, request.workspace)
    scan = reduce(Scan.then, scans)
    if scan.overlong is not None:
        raise InputError(
            f"{path}, line {table.line_of(scan.overlong)} has more cells than the table's {layout.width} "
            "columns. Mend the line, quote text that holds the separator, or give --delimiter."
        )
    n = _rows_without_empty_end(table, scan)
    if options.row_range is None:
        _doubt_last_row(path, scan)
    heights = np.diff(np.minimum([*table.first_rows, n], n)).tolist()
    store = joined_files(copies, heights, (layout.width,), DOUBLE)
    return _labelled(TableSource(table, store, sample_axis(path, request.axes)), table, scan, n)


def _decimal_mark(head: list[Record]) -> str:
    below_any_header = head[1:] or head
    return "," if any(cells.has_decimal_comma(record) for _, record in below_any_header) else "."


def _labelled(source: TableSource, table: TextTable, scan: Scan, n_lines: int) -> Source:
    """The source with the table's names, and with each column as a label."""
    layout = table.layout
    text_columns, faults = _judge_columns(table, scan)
    as_text = {*text_columns, *faults, *layout.padded_columns}
    labels = [
        TextLabel(table, place, "O" if place in as_text else kind) for place, kind in enumerate(scan.kinds)
    ]
    line_names = None
    if layout.naming is not None:
        line_names = (
            labels[layout.naming] if layout.naming in as_text else TextLabel(table, layout.naming, "O")
        )
    if source.sample_axes == (0,):
        columns = dict(zip(layout.names or map(str, range(layout.width)), labels, strict=True))
        rows = RowLabels(line_names, columns=columns)
        return source.labelled(rows, names=layout.names, text_columns=text_columns, faults=faults)

    # The table's columns are the samples, and its lines the features.
    if faults:
        raise InputError(next(iter(faults.values())))
    rows = RowLabels(ArrayLabel(np.array(layout.names, object)) if layout.names else None)
    transposed = source.labelled(rows, names=line_names and as_texts(read_all(line_names, n_lines)))
    return RowSubset(transposed, np.setdiff1d(np.arange(layout.width), text_columns))


def _copied(
    dialect: Dialect, layout: TableLayout, workspace: Workspace
) -> tuple[TextTable, list[Scan], list[Path]]:
    """Parse a range of the lines on each core. From a cut inside a quoted cell on, one core does the rest."""
    spans = dialect.ranges(layout.after_line, workspace.team.cores)
    bodies = [Body(dialect, layout.after_line, layout.width, span) for span in spans]
    tasks = [(body, layout.word_columns, workspace.new_file(".bin")) for body in bodies]
    scans: list[Scan] = []
    for number, found in enumerate(workspace.team.map(copy_body, tasks, is_threaded=True)):
        own = spans[number]
        last = spans[-1]
        if isinstance(found, OpenQuote) and own and last and own != last:
            bodies[number:] = [replace(bodies[number], span=(own[0], last[1]))]
            found = copy_body(workspace, (bodies[number], *tasks[number][1:]))
        if isinstance(found, InputError):
            raise found
        scans.append(found)
        if len(scans) == len(bodies):
            break
    first_rows = list(accumulate((scan.n_rows for scan in scans[:-1]), initial=0))
    return TextTable(dialect, layout, bodies, first_rows), scans, [copy for *_, copy in tasks[: len(scans)]]


def _rows_without_empty_end(table: TextTable, scan: Scan) -> int:
    """The number of rows, without those of empty cells that spreadsheets pad a table with."""
    rest = table.records(scan.n_filled) if scan.n_filled < scan.n_rows else ()
    marked = [number for number, (_, own) in enumerate(rest, 1) if "".join(own).strip()]
    return min(scan.n_rows, scan.n_filled + max(marked, default=0))


def _doubt_last_row(path: str, scan: Scan) -> None:
    """Warn of a last row that looks like totals or means."""
    last, rows = scan.last_row, scan.n_filled
    with np.errstate(all="ignore"):
        is_sum = np.isclose(last, scan.sums - last, rtol=2e-3, atol=0)[np.isfinite(last) & (last != 0)]
    is_named = any(_SUMMARY_WORDS.fullmatch(word.strip()) for word in scan.last_words)
    if is_named or (rows > 4 and is_sum.size and is_sum.mean() > 0.5):
        warn(
            f"The last row of {path} is read as a sample, but looks like totals or means. "
            f"To leave it out, give --row-range :{rows - 1}."
        )


def _judge_columns(table: TextTable, scan: Scan) -> tuple[list[int], dict[int, str]]:
    """The columns of text, and what is wrong with any of the others."""
    layout = table.layout
    text_columns = set(np.flatnonzero(scan.words > scan.numbers + scan.odd).tolist())
    text_columns |= {0} if layout.has_index else set()
    strays = sorted(
        (stray, c) for c, stray in scan.strays.items() if c not in text_columns and c < layout.width
    )
    faults = {}
    for rank, ((row, text), column) in enumerate(strays):
        name = f" ({layout.names[column]!r})" if layout.names else ""
        place = f"line {table.line_of(row)}" if rank < _LOCATED_FAULTS else f"row {row} of the data"
        problem = _problem(table, row, column, text)
        faults[column] = f"{table.dialect.name}, {place}, column {column}{name}: {text[:60]!r} {problem}."
    return sorted(text_columns), faults


def _problem(table: TextTable, row: int, column: int, text: str) -> str:
    if re.fullmatch(r"[-+]?\d*,\d+", text):
        return "may have a decimal comma or grouped thousands. Give --decimal , or save numbers with neither"
    if table.dialect.decimal == "," and "." in text:
        return "has a point where other numbers have a decimal comma. Save all with the same mark"
    if not column and text[0] in "#!%" and not _SPREADSHEET_ERROR.fullmatch(text):
        return f"is not a plain number. If such lines are comments, give --comment '{text[0]}'"
    if not row and table.layout.names is None:
        return "is not a plain number. If this line names the columns, give --header"
    return "is not a plain number. Mend it, leave it empty for --missing, or use --drop-columns"
