"""Parquet tables, read by row groups on every rank. A column of lists of numbers is a matrix of its own."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType, Matrix
from mpipca.errors import import_extra, library_errors, listing, note, require
from mpipca.labels.features import Features
from mpipca.labels.frames import pandas_values
from mpipca.labels.rows import RowLabels
from mpipca.sources.base import (
    Layout,
    NoRows,
    NoSuchArray,
    RangeSource,
    Request,
    Source,
    Stamp,
    check_not_empty,
    choose_array,
    require_table,
)
from mpipca.sources.decoding.cursor import Cursor
from mpipca.units import count

_BATCH_VALUES = 2**20  # that Arrow decodes at once
_LABEL_ROWS = 2**14
_PROBE_ROWS = 64  # that are read at a time to find the lists' length


class ParquetColumns:
    """Some columns of a file. As a label, the first of them."""

    def __init__(self, path: str, names: list[str], edges: list[int], batch_rows: int = _LABEL_ROWS) -> None:
        self._path = path
        self._names = names
        self._edges = edges
        self._batch_rows = batch_rows
        self._cursor = Cursor(self._batches, edges)
        self.arrow_type: Any = None
        self.period_type: str | None = None  # of pandas, if its numbers count such periods

    def batches(self, start: int, stop: int) -> list[Any]:
        """The Arrow batches that hold a range of rows."""
        with library_errors(self._path):
            found = self._cursor.read(start, stop)
        is_complete = sum(map(len, found)) == stop - start
        require(is_complete, f"{self._path} has fewer rows than it declares. Copy it again.")
        if stop == self._edges[-1]:
            self.release()
        return found

    def read(self, start: int, stop: int) -> Array:
        import pyarrow

        column = pyarrow.chunked_array([batch[0] for batch in self.batches(start, stop)])
        kind, types = column.type, pyarrow.types
        if self.period_type:
            import pandas as pd

            numbers = column.cast(pyarrow.int64()).fill_null(pd.NaT.value).to_numpy()
            return pandas_values(pd.Series(pd.arrays.PeriodArray(numbers, self.period_type)))
        if types.is_timestamp(kind) and kind.tz:
            return pandas_values(column.to_pandas())
        is_whole = (types.is_integer(kind) or types.is_boolean(kind)) and not column.null_count
        if is_whole or types.is_floating(kind) or types.is_timestamp(kind):
            return np.asarray(column.to_numpy())
        with library_errors(self._path):
            return np.fromiter(column.to_pylist(), object)

    def release(self) -> None:
        self._cursor.release()

    def _batches(self, group: int) -> Iterator[Any]:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self._path, buffer_size=2**16, pre_buffer=False) as file:
            for number in range(group, len(self._edges) - 1):
                for batch in file.iter_batches(self._batch_rows, [number], self._names, use_threads=False):
                    yield batch.select(self._names)


class ParquetSource(RangeSource):
    """A table's numeric columns. `edges` has the first row of each row group, and then the count of all."""

    kind = "table"

    def __init__(self, name: str, path: str, edges: list[int], read: list[str], features: Features) -> None:
        self.name = name
        self.stamps = (Stamp.of(path),)
        self.n_rows = edges[-1]
        self.features = features
        check_not_empty(name, (self.n_rows, features.count))
        chunk_rows = min(int(np.diff(edges).max()), max(256, _BATCH_VALUES // features.count))
        self._columns = ParquetColumns(path, read, edges, chunk_rows)
        self._edges = edges
        self.layout = Layout(f"Parquet, in {count(len(edges) - 1, 'row group')}", chunk_rows)

    def chunk_start(self, row: int) -> int:
        return row - (row - self._edges[bisect_right(self._edges, row) - 1]) % self.layout.chunk_rows

    def _range(self, start: int, stop: int) -> Matrix:
        rows = np.full((stop - start, self.features.count), np.nan, self.dtype)
        filled = 0
        places = np.setdiff1d(np.arange(self.features.count), self.features.text_columns)
        for batch in self._columns.batches(start, stop) if places.size else ():
            by_column = np.array([self._numbers(one) for one in batch.columns])
            rows[filled : filled + len(batch), places] = by_column.T
            filled += len(batch)
        return rows

    def release(self) -> None:
        self._columns.release()

    def _numbers(self, column: Any) -> Array:
        return np.asarray(column.cast(self.dtype.name, safe=False).to_numpy(zero_copy_only=False))


class ListSource(ParquetSource):
    """A column of lists of one length.

    A list without any number, such as a failed embedding's, is all gaps.
    """

    def _range(self, start: int, stop: int) -> Matrix:
        """A list without any number, such as a failed embedding's, is a row of gaps."""
        pieces, width = [], self.features.count
        for lists in (_as_lists(batch[0]) for batch in self._columns.batches(start, stop)):
            lengths = _lengths(lists)
            is_present = lengths == width if (lengths == width).all() else _has_numbers(lists)
            odd = int((is_present & (lengths != width)).argmax())
            require(
                not is_present[odd] or lengths[odd] == width,
                f"{self.place_of(start + odd)} has {lengths[odd]} numbers, and others have {width}. "
                "Make all as long.",
            )
            rows = self._numbers((lists if is_present.all() else lists.filter(is_present)).flatten())
            rows = rows.reshape(-1, width)
            if not is_present.all():
                present = rows
                rows = np.full((len(lists), width), np.nan, self.dtype)
                rows[is_present] = present
            pieces.append(rows)
            start += len(lists)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def open_parquet(request: Request) -> Source:
    """The matrix of a Parquet file: a column of lists of numbers, or else its numeric columns."""
    parquet = import_extra("pyarrow.parquet", "tables", f"Reading {request.path}")
    path = os.path.abspath(request.path)
    require_table(request)
    with parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        edges = list(accumulate((group.num_rows for group in groups), initial=0))
    require(len(set(schema.names)) == len(schema), f"{request.path} has two columns of one name. Rename one.")
    if not edges[-1]:
        raise NoRows(f"{request.path} is empty: it has no rows. Give a table with rows.")
    lists = [field.name for field in schema if _is_list_of_numbers(_stored_type(field.type))]
    if request.dataset is not None and request.dataset.strip("/") not in lists:
        cure = f"Give --dataset one of: {listing(lists)}." if lists else "It has none at all."
        raise NoSuchArray(
            f"{request.path} has no column {request.dataset!r} of lists of numbers. {cure} "
            "Plain columns are chosen with --columns instead, and nested lists must be flattened first."
        )

    columns = _columns_of(path, schema, edges, lists)
    index = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if name in schema.names]
    fields = [field for field in schema if field.name not in index]
    if lists and (request.dataset or not _names_columns(request, schema.names)):
        shapes = {name: (edges[-1], _first_length(columns[name], edges[-1])) for name in lists}
        name = choose_array(request, shapes)
        source = _list_source(request, schema.field(name), edges, shapes[name][1])
        if request.dataset is None and request.is_first and len(fields) > 1:
            note(
                f"Reading the lists in the column {name!r}. To read other columns, name them with --columns."
            )
    else:
        source = _table_source(request, fields, edges, columns)

    texts = (field.name for field in fields if str(field.type) in ("string", "large_string"))
    unique_texts = (name for name in texts if _is_unique(columns[name], edges[-1]))
    naming = index[0] if index else next(unique_texts, "")
    labels = {name: column for name, column in columns.items() if name not in lists}
    return source.labelled(RowLabels(columns.get(naming), columns=labels))


def _columns_of(path: str, schema: Any, edges: list[int], lists: list[str]) -> dict[str, ParquetColumns]:
    """A reader for each column, which knows the column's type."""
    described = (schema.pandas_metadata or {}).get("columns", ())
    pandas_types = {column["field_name"]: column["numpy_type"] for column in described}
    columns = {}
    for field in schema:
        column = ParquetColumns(
            path, [field.name], edges, _PROBE_ROWS if field.name in lists else _LABEL_ROWS
        )
        if str(pandas_types.get(field.name)).startswith("period["):
            column.period_type = pandas_types[field.name]
        else:
            column.arrow_type = field.type
        columns[field.name] = column
    return columns


def _list_source(request: Request, field: Any, edges: list[int], length: int) -> Source:
    """The source of a column of lists. One of Arrow's tensors keeps its shape."""
    kind = field.type
    is_tensor = hasattr(kind, "shape") and kind.permutation in (None, sorted(kind.permutation or ()))
    features = Features(tuple(kind.shape) if is_tensor else (length,))
    name = f"{request.path}:{field.name}"
    source = ListSource(name, os.path.abspath(request.path), edges, [field.name], features)
    source.dtype = _type_for([_stored_type(kind).value_type])
    return source


def _table_source(
    request: Request, fields: list[Any], edges: list[int], columns: dict[str, ParquetColumns]
) -> Source:
    """The source with a feature for each field. Those that hold no numbers count as text."""
    numeric = {
        field.name: field.type
        for field in fields
        if _is_number(field.type) and not columns[field.name].period_type
    }
    names = [field.name for field in fields]
    others = [place for place, name in enumerate(names) if name not in numeric]
    features = Features((len(names),), names, text_columns=others)
    source = ParquetSource(request.path, os.path.abspath(request.path), edges, list(numeric), features)
    source.dtype = _type_for(numeric.values())
    return source


def _type_for(arrow_types: Iterable[Any]) -> DType:
    return SINGLE if all(str(kind) in ("float", "halffloat") for kind in arrow_types) else DOUBLE


def _names_columns(request: Request, names: list[str]) -> bool:
    """Whether the user, or the model, asks for plain columns by name."""
    spec = request.options.columns
    of_model = request.usual_features and request.usual_features.names
    asked = of_model or (spec.split(",") if isinstance(spec, str) else spec) or ()
    return any(isinstance(word, str) and word.strip() in names for word in asked)


def _is_unique(column: ParquetColumns, n_rows: int) -> bool:
    first = column.read(0, min(n_rows, 10_000))
    column.release()
    return len(set(first)) == len(first)


def _first_length(column: ParquetColumns, n_rows: int) -> int:
    """The length of the first list that holds a number."""
    for start in range(0, n_rows, _PROBE_ROWS):
        batches = column.batches(start, min(n_rows, start + _PROBE_ROWS))
        lists = [_as_lists(batch[0]) for batch in batches]
        lengths = np.concatenate([_lengths(own) * _has_numbers(own) for own in lists])
        if lengths.any():
            column.release()
            return int(lengths[lengths > 0][0])
    return 0


def _lengths(lists: Any) -> Array:
    return np.asarray(lists.value_lengths().fill_null(0))


def _has_numbers(lists: Any) -> Array:
    values = lists.flatten().cast("float64", safe=False).to_numpy(zero_copy_only=False)
    owners = np.repeat(np.arange(len(lists)), _lengths(lists))
    return np.bincount(owners[~np.isnan(values)], minlength=len(lists)) > 0


def _as_lists(column: Any) -> Any:
    """Arrow's tensors, and other types that extend a list, are stored as one."""
    return getattr(column, "storage", column)


def _stored_type(kind: Any) -> Any:
    return getattr(kind, "storage_type", kind)


def _is_number(kind: Any) -> bool:
    from pyarrow import types

    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(test(kind) for test in tests)


def _is_list_of_numbers(kind: Any) -> bool:
    from pyarrow import types

    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return is_list and _is_number(kind.value_type)
