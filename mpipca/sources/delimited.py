"""CSV and TSV tables, parsed once on rank 0 into a binary copy that all ranks read."""

import json
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.errors import InputError, import_extra, require, warn
from mpipca.labels.rows import RowLabels
from mpipca.sources.base import Request, Source, Stamp, require_table
from mpipca.sources.dense import DenseSource
from mpipca.sources.stores import RawStore
from mpipca.storage.atomic import write_errors

_HEAD_ROWS = 200


@dataclass(frozen=True)
class SpilledNames:
    """Names in a file with a line of JSON for each batch."""

    path: Path
    starts: list[tuple[int, int]]  # each batch's first row, and its offset in the file

    def read(self, start: int, stop: int) -> list[str]:
        first, offset = self.starts[bisect_right(self.starts, start, key=lambda pair: pair[0]) - 1]
        names: list[str] = []
        with self.path.open("rb") as file:
            file.seek(offset)
            while first + len(names) < stop:
                names += json.loads(file.readline())
        return names[start - first : stop - first]


class TableSource(DenseSource):
    def __init__(self, request: Request, store: RawStore, records: Any, skipped: int) -> None:
        super().__init__(request.path, store, 0)
        self._records, self._skipped = records, skipped
        self.stamps = (Stamp.of(request.path),)
        self.layout = f"text separated by {records.delimiter or ' '!r}, parsed once"

    def line_of(self, row: int) -> int:
        return self._records.line_of(self._skipped + row)

    def place_of(self, row: int) -> str:
        return f"{self.name}, line {self.line_of(row)}; counting from 0: row {row}"


def open_delimited(request: Request) -> Source:
    for module in ("duckdb", "pyarrow"):
        import_extra(module, "tables", f"Reading {request.path}")
    from mpipca.sources import cells
    from mpipca.sources.text_records import Records

    require_table(request)
    records = Records.of(request.path)
    batches = records.batches()
    first = next(batches, None)
    if first is None:
        raise InputError(f"{request.path} is empty. Copy or make it again.")
    head = [cells.classify(column[:_HEAD_ROWS]) for column in first]
    kinds, values = map(np.column_stack, zip(*head, strict=True))
    header, skipped = cells.find_header(kinds)
    require(
        skipped < len(kinds), f"{request.path} has no rows of numbers near its top. Is it a table of numbers?"
    )
    if header is None and _is_numbering(request.path, values[skipped:]):
        header, skipped = skipped, skipped + 1
    names = None if header is None else [column[header].as_py() or "" for column in first]
    # Trailing delimiters and the odd overlong line do not make columns.
    is_used = 2 * (kinds[skipped:] != cells.EMPTY).sum(axis=0) > len(kinds) - skipped
    is_used |= (kinds[skipped:] != cells.EMPTY).sum(axis=0) > 1 if names is None else np.array(names) != ""
    width = int(np.flatnonzero(is_used).max(initial=0)) + 1
    is_word = (kinds[skipped:] == cells.WORD).all(axis=0)
    if names and names[0] and not names[width - 1]:
        require(
            is_word[0] and all(names[: width - 1]),
            f"The header of {request.path} names fewer columns than the {width} that its rows have. "
            "Name every column; with decimal commas, separate the cells by semicolons.",
        )
        names = ["", *names]  # R leaves out the title of the row names
    has_index = names is not None and width > 1 and not names[0]
    unique = (
        c for c in range(width) if is_word[c] and len(first[c][skipped:].unique()) == len(first[c]) - skipped
    )
    naming = 0 if has_index else next(unique, None)

    tallies, n = [cells.ColumnTally() for _ in first], 0
    batch_starts: list[tuple[int, int]] = []
    matrix, labels = request.workspace.new_file(".bin"), request.workspace.new_file(".jsonl")
    with write_errors(matrix), matrix.open("wb") as out, labels.open("wb") as names_file:
        for columns in chain([[column[skipped:] for column in first]], batches):
            block = np.empty((len(columns[0]), len(columns)))
            for number, (column, tally) in enumerate(zip(columns, tallies, strict=True)):
                kinds, block[:, number] = cells.classify(column)
                tally.add(column, kinds, n)
            out.write(np.ascontiguousarray(block[:, :width]).data)
            n += len(block)
            if naming is not None:
                batch_starts.append((n - len(block), names_file.tell()))
                names_file.write(json.dumps(columns[naming].fill_null("").to_pylist()).encode() + b"\n")

    source = TableSource(request, RawStore(Stamp.of(matrix), 0, (n, width), DOUBLE), records, skipped)
    names = names and [name or f"column {number}" for number, name in enumerate(names[:width])]
    text_columns, faults = _judge_columns(source, names, tallies, has_index)
    rows = RowLabels(None if naming is None else SpilledNames(labels, batch_starts))
    return source.labelled(rows, names=names, text_columns=text_columns, faults=faults)


def _judge_columns(
    source: TableSource, names: list[str] | None, tallies: list[Any], has_index: bool
) -> tuple[list[int], dict[int, str]]:
    """The columns of text, and what is wrong with any of the others."""
    width = source.features.count
    for row, _ in sorted(tally.first["filled"] for tally in tallies[width:] if "filled" in tally.first):
        raise InputError(
            f"{source.name}, line {source.line_of(row)} has more cells than the table's {width} columns. "
            "Mend the line, or quote text that holds the separator."
        )
    text_columns = [
        number for number, tally in enumerate(tallies[:width]) if tally.is_text or (has_index and not number)
    ]
    numeric = {number: tallies[number] for number in sorted(set(range(width)) - set(text_columns))}
    commas_are_decimal = any("decimal comma" in tally.first for tally in numeric.values())
    faults = sorted(
        (fault, number) for number, tally in numeric.items() if (fault := tally.fault(commas_are_decimal))
    )
    line_of, messages = cache(source.line_of), {}
    for rank, (((row, text), problem), number) in enumerate(faults):
        name = f" ({names[number]!r})" if names else ""
        place = f"line {line_of(row)}" if rank < 8 else f"row {row} of the data"  # each line costs a scan
        messages[number] = f"{source.name}, {place}, column {number}{name}: {text[:60]!r} {problem}."
    return text_columns, messages


def _is_numbering(path: str, values: Array) -> bool:
    """Whether the first row is the 0, 1, 2... that pandas writes over unnamed columns."""
    numeric = ~np.isnan(values[0])
    first, rest = values[0, numeric], values[1:, numeric]
    steps = np.diff(first)
    if len(first) < 2 or not len(rest) or not (steps[0] > 0 and np.allclose(steps, steps[0])):
        return False
    if (
        np.array_equal(first, np.arange(len(first)))
        and (np.nan_to_num(rest, posinf=0, neginf=0) % 1 != 0).mean() > 0.5
    ):
        return True
    if len(first) > 2 and not np.allclose(np.diff(rest[0]), rest[0, 1] - rest[0, 0]):
        warn(
            f"The first row of {path} is read as data, but rises evenly like a header. "
            "If it is one, add --row-range 1:"
        )
    return False
