"""How a text table is written, and its records as the libraries split them."""

import csv
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import pandas as pd
from clevercsv import Detector

from mpipca.errors import InputError, library_errors, require
from mpipca.options import ReadOptions
from mpipca.sources.base import open_compressed

SPACES = " "  # as a delimiter, any run of spaces and tabs
_DELIMITERS = list(",;\t| ")
_HEAD_LINES, _HEAD_CHARACTERS = (8, 200), 2**20  # at least and at most so many lines
_SAMPLE_LINES, _SAMPLE_CHARACTERS = (2, 32), 2**13

# It tells of a line with extra cells, which we refuse with its number.
warnings.filterwarnings("ignore", category=pd.errors.ParserWarning, module=__name__)

Record = tuple[int, list[str]]  # the number of its last line, and its cells


@dataclass(frozen=True)
class Dialect:
    name: str
    path: str
    encoding: str
    comment: str | None
    skipped_lines: int
    delimiter: str = ","
    decimal: str = "."

    @classmethod
    def of(cls, path: str, options: ReadOptions) -> "Dialect":
        encoding = options.encoding or "utf-8-sig"
        found = cls(path, os.path.abspath(path), encoding, options.comment, options.skip_lines or 0)
        with found._opened(found.skipped_lines) as file:
            head = _first((line for line in file if found._content(line)), _HEAD_LINES, _HEAD_CHARACTERS)
        if any("\0" in line for line in head):
            raise found._undecodable()
        from_end = map(found._content, reversed(head))  # to get past any title
        sample = _first(from_end, _SAMPLE_LINES, _SAMPLE_CHARACTERS)
        delimiter = options.delimiter
        if delimiter is None:
            detected = Detector().detect("".join(reversed(sample)), delimiters=_DELIMITERS)
            require(detected or not sample, f"The delimiter of {path} is not clear. Give --delimiter.")
            delimiter = (detected and detected.delimiter) or SPACES
        return replace(found, delimiter=delimiter)

    def head(self) -> list[Record]:
        records, size = [], 0
        for record in islice(self.records(), _HEAD_LINES[1]):
            records.append(record)
            size += sum(map(len, record[1])) + len(record[1])
            if size > _HEAD_CHARACTERS and len(records) >= _HEAD_LINES[0]:
                break
        return records

    def records(self, after_line: int | None = None) -> Iterator[Record]:
        """Slow, but with their lines, which pandas does not tell."""
        skipped = self.skipped_lines if after_line is None else after_line
        with self._opened(skipped) as file:
            lines: Iterator[str] = map(self._content, file)
            if self.delimiter == SPACES:
                lines = (line.replace("\t", SPACES).strip() for line in lines)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
            yield from ((skipped + reader.line_num, cells) for cells in reader if cells)

    def line_after(self, line: int) -> str:
        with self._opened(line) as file:
            return next(filter(self._content, file), "")

    def frames(self, after_line: int, width: int, rows: int, **options: Any) -> Iterator[Any]:
        """Numbers are rounded correctly, which pandas' default does not promise."""
        with self._opened(after_line) as file:
            yield from pd.read_csv(
                file,
                sep=r"\s+" if self.delimiter == SPACES else self.delimiter,
                decimal=self.decimal,
                comment=self.comment,
                header=None,
                names=range(width),
                index_col=False,
                skipinitialspace=True,
                keep_default_na=False,
                float_precision="round_trip",
                low_memory=False,
                chunksize=rows,
                **options,
            )

    def _content(self, line: str) -> str:
        """Without a comment. Nothing is left of a blank line."""
        if self.comment and '"' not in (before := line.partition(self.comment)[0]) and before != line:
            line = before + "\n"
        return line if line.strip(" \r\n" if self.delimiter == "\t" else None) else ""

    @contextmanager
    def _opened(self, skipped: int) -> Iterator[IO[str]]:
        with library_errors(self.name):
            try:
                with open_compressed(self.path, "rt", encoding=self.encoding, newline="") as file:
                    for _ in islice(file, skipped):
                        pass
                    yield file
            except UnicodeError:
                raise self._undecodable() from None
            except (pd.errors.ParserError, csv.Error) as error:
                raise InputError(
                    f"Cannot read {self.name} as a table, below line {skipped}: {str(error).strip()}. "
                    "Mend that line, close its quote, or give --delimiter."
                ) from None

    def _undecodable(self) -> InputError:
        name = self.encoding.removesuffix("-sig").upper()
        return InputError(f"{self.name} is not {name} text. Give its --encoding, such as cp1252 or utf-16.")


def _first(lines: Iterator[str], counts: tuple[int, int], characters: int) -> list[str]:
    taken: list[str] = []
    for line in islice(lines, counts[1]):
        taken.append(line)
        if (characters := characters - len(line)) < 0 and len(taken) >= counts[0]:
            break
    return taken
