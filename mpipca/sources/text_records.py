"""The records of a delimited text file, as DuckDB splits them."""

import csv
import glob
import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import IO, Any

import duckdb
import pyarrow.compute as pc

from mpipca.errors import InputError, require

_DELIMITERS = "\t;|, "
_NUMERIC = re.compile(r"\s*[-+]?\.?\d([-+.,\s\deE]*[\d.])?\s*")
_BATCH_CELLS = 2**20
_HEAD_LINES = 256


@dataclass(frozen=True)
class Records:
    """Lines that are not blank, as columns of trimmed text with None for an empty cell."""

    path: str
    delimiter: str
    width: int  # one more than expected, so that a line with an extra cell shows

    @classmethod
    def of(cls, path: str) -> "Records":
        """The delimiter is the one that yields the most numbers.

        DuckDB's own guess splits decimal commas, and skips all lines before an overlong one.
        """
        with _lines(path) as file:
            head = list(islice(file, _HEAD_LINES))
            require(not any("\0" in line for line in head), f"{path} is not UTF-8 text. Save it as UTF-8.")
            tables = {d: list(csv.reader(head, delimiter=d, skipinitialspace=True)) for d in _DELIMITERS}
        best = max(
            tables, key=lambda d: sum(bool(_NUMERIC.fullmatch(cell)) for row in tables[d] for cell in row)
        )
        return cls(path, best, max(map(len, tables[best]), default=0) + 1)

    def batches(self) -> Iterator[list[Any]]:
        is_spaced = self.delimiter == " "  # then runs of spaces count as one, which DuckDB cannot do
        options: dict[str, Any] = {
            "columns": {f"c{number}": "VARCHAR" for number in range(1 if is_spaced else self.width)},
            "delimiter": "\x1f" if is_spaced else self.delimiter,
            "quotechar": "" if is_spaced else '"',
            "escapechar": "" if is_spaced else '"',
            "compression": "gzip" if _is_gzipped(self.path) else "none",
            **dict.fromkeys(("auto_detect", "header", "hive_partitioning", "parallel", "strict_mode"), False),
            "null_padding": True,
        }
        with _text_errors(self.path), duckdb.connect(config={"threads": 1}) as connection:
            connection.execute("SET enable_progress_bar = false")
            table = connection.read_csv(glob.escape(os.path.abspath(self.path)), **options)
            for batch in table.to_arrow_reader(max(_HEAD_LINES, _BATCH_CELLS // self.width)):
                columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
                self._require_closed_quotes(columns)
                if is_spaced:
                    words = pc.utf8_split_whitespace(columns[0].fill_null(""))
                    words = pc.list_slice(words, 0, self.width, return_fixed_size_list=True)
                    columns = [pc.list_element(words, number) for number in range(self.width)]
                columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
                is_filled = reduce(pc.or_, (column.is_valid() for column in columns))
                if is_filled.true_count:
                    yield [column.filter(is_filled) for column in columns]

    def _require_closed_quotes(self, columns: list[Any]) -> None:
        """A quote that never closes would silently turn the rows after it into one cell."""
        for column in columns:
            for cell in column.filter(pc.match_substring_regex(column, "[\r\n]")).to_pylist():
                first, *others = cell.splitlines()
                require(
                    sum(line.count(self.delimiter) for line in others) < max(1, self.width - 2),
                    f"{self.path} has a quote that is not closed, before {first[:60]!r}. Close or remove it.",
                )

    def line_of(self, record: int) -> int:
        """For messages only: DuckDB does not tell on which line a record stood."""
        with _lines(self.path) as file:
            reader = csv.reader(file, delimiter=self.delimiter)
            lines = (reader.line_num for cells in reader if any(map(str.strip, cells)))
            return next(islice(lines, record, None), reader.line_num)


def _is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


@contextmanager
def _lines(path: str) -> Iterator[IO[str]]:
    opener: Any = gzip.open if _is_gzipped(path) else open
    with _text_errors(path), opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        yield file


@contextmanager
def _text_errors(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (duckdb.Error, csv.Error, zlib.error, EOFError, OSError) as error:
        cause = " ".join(str(error).partition("Possible")[0].split())[:300].rstrip(".")
        raise InputError(
            f"Cannot read {path} as a table: {cause}. Mend it, or save it again as UTF-8."
        ) from None
