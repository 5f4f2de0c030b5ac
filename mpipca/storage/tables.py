"""Results as tables: CSV and Parquet, a bounded piece at a time, and data frames."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Number
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from mpipca.arrays import Array, spans, to_json
from mpipca.labels import times
from mpipca.labels.frames import as_column
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import NAMES, ArrayLabel, Label, as_texts
from mpipca.storage.results import SHARES, Plain, Result
from mpipca.storage.spreadsheets import escaped

_PIECE_VALUES = 2**18  # that are converted at once
_UNTITLED = re.compile(r"__index_level_|column \d+$")  # as pandas and our reader call such a column
_GROUP_VALUES = 2**21  # in a row group of Parquet


@contextmanager
def csv_writer(path: Path) -> Iterator[Any]:
    """A context with a CSV writer whose lines end in LF, and which still quotes a CR in a cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        with_newlines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
        yield csv.writer(with_newlines, lineterminator="\r\n")


def to_csv(result: Result, target: Path) -> None:
    """Write a result as CSV: its labels, and then its values."""
    labels = {name: _dates_as_text(name, one, result.n_rows) for name, one in result.table_labels.items()}
    header = [*labels, *(title for name in result.arrays for title in result.titles(name))]
    write_table(target, header, [*labels.values(), *map(ArrayLabel, result.arrays.values())], result.n_rows)


def write_table(target: Path, header: list[str], columns: list[Label], n_rows: int) -> None:
    """Write a CSV of arrays side by side, each of one column or more."""
    with csv_writer(target) as writer:
        writer.writerow(map(escaped, header))
        for part in spans(0, n_rows, _PIECE_VALUES // len(header)):
            writer.writerows(np.hstack([_cells(one.read(part.start, part.stop)) for one in columns]).tolist())


def to_parquet(result: Result, target: Path) -> None:
    """Write a result as Parquet. A label that came from Parquet keeps its type."""
    import pyarrow.parquet

    columns = {name: _arrow_reader(name, one, result.n_rows) for name, one in result.table_labels.items()}
    row_values = len(columns) + sum(math.prod(array.shape[1:]) for array in result.arrays.values())
    shares = result.header.attributes.get(SHARES)

    def table_of(part: slice) -> Any:
        own = {name: read(part) for name, read in columns.items()}
        for name, array in result.arrays.items():
            flat = array[part].reshape(-1)
            width = math.prod(array.shape[1:])
            own[name] = flat if array.ndim == 1 else pyarrow.FixedSizeListArray.from_arrays(flat, width)
        return pyarrow.table(own, metadata=None if shares is None else {SHARES: to_json(shares)})

    tables = map(table_of, spans(0, result.n_rows, _GROUP_VALUES // row_values))
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(target, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def to_frame(result: Result, index: Any = None) -> Any:
    """A result as a data frame. Without an `index`, the rows' names or times are the index."""
    import pandas as pd

    n = result.n_rows
    kept = dict(result.kept)
    names = result.rows.names
    along = result.rows.coordinate
    if index is None and (naming := names or along):
        titles = (name for name, one in result.rows.columns.items() if one is naming)
        index = pd.Index(
            as_column(naming, n), name=next((one for one in titles if not _UNTITLED.match(one)), None)
        )
    elif index is None:
        index = result.rows.numbers
    frames = [pd.DataFrame({name: as_column(label, n) for name, label in kept.items()}, range(n))]
    for name, array in result.arrays.items():
        header = result.titles(name)
        frames.append(pd.DataFrame(array.reshape(n, len(header)), columns=header, copy=False))
    frame = pd.concat(frames[not kept :], axis=1)
    return frame if index is None else frame.set_axis(index)


def _cells(values: Array) -> Array:
    """Some values as text. NumPy writes the shortest digits that read back as the same value."""
    texts: Any = values.astype(str) if values.dtype.kind in "biuf" else as_texts(values)
    if values.dtype.kind == "O":
        pairs = zip(values, texts, strict=True)
        texts = [text if isinstance(value, Number) else escaped(text) for value, text in pairs]
    return np.array(texts, object).reshape(len(values), -1)


def _dates_as_text(name: str, label: Label, n_rows: int) -> Label:
    if label.read(0, 1).dtype.kind == "M":
        label = times.from_label(name, label, n_rows)
    return ArrayLabel(times.readable(label)) if isinstance(label, Coordinate) and label.is_time else label


def _arrow_reader(name: str, label: Label, n_rows: int) -> Callable[[slice], Any]:
    """The function that gives a range of a label's rows as an Arrow array, always of one type."""
    import pyarrow

    if isinstance(label, Coordinate) and label.is_time:
        dates = None if label.is_zoned else times.as_datetimes(label)
        label = _dates_as_text(name, label, n_rows) if dates is None else ArrayLabel(dates)
    kind = getattr(label, "arrow_type", None)
    is_dated = label.read(0, 1).dtype.kind == "M"
    if name == NAMES and not (kind and pyarrow.types.is_temporal(kind)):
        kind = None
    plain = None if kind or is_dated else Plain.of(name, label, n_rows)

    def read(part: slice) -> Any:
        values = label.read(part.start, part.stop)
        if plain and plain.number_type is None:
            is_gap = np.array([value is None for value in values])
            return pyarrow.array(plain.converted(values), pyarrow.string(), mask=is_gap)
        if getattr(kind, "tz", None):
            return pyarrow.array(values, pyarrow.string()).cast(kind)
        if plain or values.dtype.kind != "O":
            return pyarrow.array(plain.converted(values) if plain else values, kind)
        return pyarrow.array(values.tolist(), kind)

    return read
