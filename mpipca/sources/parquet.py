"""Parquet tables, read by row groups on every rank."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Matrix
from mpipca.errors import InputError, import_extra, require
from mpipca.labels.features import Features
from mpipca.labels.rows import RowLabels
from mpipca.sources.base import Request, Source, Stamp, check_not_empty, require_table

_BATCH_VALUES = 2**20


@dataclass(frozen=True)
class Columns:
    """Some columns of a file, and where its row groups start."""

    path: str
    names: list[str]
    edges: list[int]

    def batches(self, start: int, stop: int) -> Iterator[Any]:
        import pyarrow.parquet

        groups = range(bisect_right(self.edges, start) - 1, bisect_right(self.edges, stop - 1))
        row, size = self.edges[groups[0]], max(256, _BATCH_VALUES // len(self.names))
        try:
            with pyarrow.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
                for batch in file.iter_batches(size, groups, self.names, use_threads=False):
                    if row + len(batch) > start:
                        yield batch.select(self.names)[max(0, start - row) : stop - row]
                    if (row := row + len(batch)) >= stop:
                        return
        except (OSError, pyarrow.ArrowException) as error:
            raise _damaged(self.path, error) from None

    def read(self, start: int, stop: int) -> list[str]:
        return [
            "" if name is None else str(name)
            for batch in self.batches(start, stop)
            for name in batch[0].to_pylist()
        ]


class ParquetSource(Source):
    def __init__(self, request: Request, file: Any) -> None:
        from pyarrow import float32, types

        require_table(request)
        schema, path = file.schema_arrow, os.path.abspath(request.path)
        index = [
            name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)
        ]
        fields = [field for field in schema if field.name not in index]
        require(
            len(set(schema.names)) == len(schema), f"{request.path} has two columns of one name. Rename one."
        )
        sizes = (file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))
        edges = list(accumulate(sizes, initial=0))
        self.name, self.stamps, self.n_rows = request.path, (Stamp.of(path),), edges[-1]

        def is_number(kind: Any) -> bool:
            return any(
                test(kind)
                for test in (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
            )

        check_not_empty(self.name, (self.n_rows, len(fields)))
        self._places = [place for place, field in enumerate(fields) if is_number(field.type)]
        others = sorted(set(range(len(fields))) - set(self._places))
        self.features = Features((len(fields),), [field.name for field in fields], text_columns=others)
        self._columns = Columns(path, [fields[place].name for place in self._places], edges)
        self.dtype = SINGLE if all(fields[place].type == float32() for place in self._places) else DOUBLE
        self.chunk_rows = int(np.diff(edges).max())
        self.layout = f"Parquet, in {len(edges) - 1:,} row groups"
        words = [
            field.name for field in fields if types.is_string(field.type) or types.is_large_string(field.type)
        ]
        for name in index[:1] + words:
            column = Columns(path, [name], edges)
            first = column.read(0, min(self.n_rows, 10_000))
            if name in index or len(set(first)) == len(first):
                self.row_labels = RowLabels(column)
                break

    def chunk_start(self, row: int) -> int:
        return self._columns.edges[bisect_right(self._columns.edges, row) - 1]

    def read(self, start: int, stop: int) -> Matrix:
        rows, filled = np.full((stop - start, self.features.count), np.nan, self.dtype), 0
        for batch in self._columns.batches(start, stop) if self._places else ():
            columns = [
                column.cast(self.dtype.name, safe=False).to_numpy(zero_copy_only=False)
                for column in batch.columns
            ]
            rows[filled : filled + len(batch), self._places] = np.array(columns).T
            filled += len(batch)
        return rows


def open_parquet(request: Request) -> Source:
    parquet = import_extra("pyarrow.parquet", "tables", f"Reading {request.path}")
    try:
        file = parquet.ParquetFile(os.path.abspath(request.path))
    except ValueError as error:
        raise _damaged(request.path, error) from None
    with file:
        return ParquetSource(request, file)


def _damaged(path: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot read {path}, which seems truncated or damaged ({error}). Copy or make it again."
    )
