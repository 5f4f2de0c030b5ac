"""How a text table is written, and its records as the libraries split them."""

import codecs
import csv
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

from mpipca.arrays import Span
from mpipca.errors import InputError, library_errors, require
from mpipca.options import ReadOptions
from mpipca.sources.base import is_compressed, open_compressed
from mpipca.sources.decoding.line_ranges import line_ranges, open_range

SPACES = " "  # as a delimiter, any run of spaces and tabs
_DELIMITERS = list(",;\t| ")
_HEAD_LINES = 8, 200  # at least and at most
_HEAD_CHARACTERS = 2**20
_SAMPLE_LINES = (2, 32)
_SAMPLE_CHARACTERS = 2**13

Record = tuple[int, list[str]]  # the number of its last line, and its cells


@dataclass(frozen=True)
class Dialect:
    """A text file, with what is needed to split it into cells."""

    name: str
    path: str
    encoding: str
    comment: str | None
    skipped_lines: int
    delimiter: str = ","
    decimal: str = "."

    @classmethod
    def of(cls, path: str, options: ReadOptions) -> "Dialect":
        """The dialect that the options give, with the delimiter detected if they give none."""
        encoding = options.encoding or "utf-8-sig"
        found = cls(path, os.path.abspath(path), encoding, options.comment, options.skip_lines or 0)
        with found.opened(found.skipped_lines) as file:
            head = _first((line for line in file if found._content(line)), _HEAD_LINES, _HEAD_CHARACTERS)
        if any("\0" in line for line in head):
            raise found._undecodable()
        from_end = map(found._content, reversed(head))  # to get past any title
        sample = _first(from_end, _SAMPLE_LINES, _SAMPLE_CHARACTERS)
        delimiter = options.delimiter
        if delimiter is None:
            from clevercsv import Detector  # slow to load, and the other ranks do not need it

            detected = Detector().detect("".join(reversed(sample)), delimiters=_DELIMITERS)
            require(detected or not sample, f"The delimiter of {path} is not clear. Give --delimiter.")
            delimiter = (detected and detected.delimiter) or SPACES
        return replace(found, delimiter=delimiter)

    def head(self) -> list[Record]:
        """The first records: enough to judge the columns, but of a bounded size."""
        records, size = [], 0
        for record in islice(self.records(), _HEAD_LINES[1]):
            records.append(record)
            size += sum(map(len, record[1])) + len(record[1])
            if size > _HEAD_CHARACTERS and len(records) >= _HEAD_LINES[0]:
                break
        return records

    def records(self, after_line: int | None = None) -> Iterator[Record]:
        """Each record with the number of its line. This is slow, but Arrow tells no lines."""
        skipped = self.skipped_lines if after_line is None else after_line
        with self.opened(skipped) as file:
            reader = self.reader(file)
            yield from ((skipped + reader.line_num, cells) for cells in reader if cells)

    def reader(self, lines: Iterable[str]) -> Any:
        """A CSV reader of these lines, which gives no cells for a blank line or a comment."""
        lines = (self._content(line) or "\n" for line in lines)
        if self.delimiter == SPACES:
            lines = (line.replace("\t", SPACES).strip() + "\n" for line in lines)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)

    def line_after(self, line: int) -> str:
        """The first line with any content below this one."""
        with self.opened(line) as file:
            return next(filter(self._content, file), "")

    def ranges(self, after_line: int, most: int) -> list[Span | None]:
        """The bytes below a line, in ranges of whole lines. Only plain UTF-8 can be cut so."""
        if is_compressed(self.path) or not codecs.lookup(self.encoding).name.startswith("utf-8"):
            return [None]
        with replace(self, encoding="utf-8").opened(0) as file:
            above = "".join(islice(file, after_line)) if after_line else file.read(1)
        start = len(above.encode()) if after_line or above == "\ufeff" else 0
        return [*line_ranges(self.path, start, most)]

    def refusal(self, below_line: int, cause: str) -> str:
        """The message for a table that cannot be split into cells."""
        return (
            f"Cannot read {self.name} as a table, below line {below_line}: {cause}. "
            "Mend that line, close its quote, or give --delimiter."
        )

    def _content(self, line: str) -> str:
        """A line without its comment; empty if nothing else is in it."""
        if self.comment and '"' not in (before := line.partition(self.comment)[0]) and before != line:
            line = before + "\n"
        return line if line.strip(" \r\n" if self.delimiter == "\t" else None) else ""

    @contextmanager
    def opened(self, skipped: int, span: Span | None = None) -> Iterator[IO[str]]:
        """The text below so many lines, or that of a range of the bytes."""
        with library_errors(self.name):
            raw = open_range(self.path, span) if span else open_compressed(self.path, "rb")
            try:
                with io.TextIOWrapper(raw, "utf-8" if span else self.encoding, newline="") as file:
                    for _ in islice(file, 0 if span else skipped):
                        pass
                    yield file
            except UnicodeError:
                raise self._undecodable() from None
            except csv.Error as error:
                raise InputError(self.refusal(skipped, str(error))) from None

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
