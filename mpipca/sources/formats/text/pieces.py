"""A table's body as Arrow parses it, in pieces of bounded size."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mpipca.arrays import Span
from mpipca.errors import InputError
from mpipca.sources.formats.text.cells import FALSE, GAPS, TRUE
from mpipca.sources.formats.text.dialect import SPACES, Dialect
from mpipca.units import MIB

_PIECE_CHARACTERS = 4 * MIB  # that are parsed at once
_CHARACTERS_PER_COLUMN = 1024  # Arrow pays for each column of each piece


class OpenQuote(InputError):
    """The text ends inside a quoted cell."""


@dataclass(frozen=True)
class Body:
    """Some whole lines of a table: a range of its bytes, or else all below a line."""

    dialect: Dialect
    after_line: int
    width: int
    span: Span | None

    def pieces(self, text_columns: list[int]) -> Iterator[Any]:
        """Arrow batches of `width` columns or more. Columns have the type that their piece allows."""
        size = max(_PIECE_CHARACTERS, _CHARACTERS_PER_COLUMN * self.width)
        with self.dialect.opened(self.after_line, self.span) as file:
            while text := file.read(size):
                text += file.readline()
                table = self._as_it_is(text, text_columns)
                if table is None and (tidy := self._tidied(text, file)):
                    table = self._parsed(tidy, text_columns)
                if table is not None:
                    yield from table.to_batches()

    def _as_it_is(self, text: str, text_columns: list[int]) -> Any:
        """Arrow's table of some text, if each line is a row of one length that Arrow reads as we would."""
        dialect = self.dialect
        # Arrow keeps a quote after a space, and reads hexadecimals.
        marks = [dialect.comment, ' "', "0x", "0X"]
        if dialect.delimiter == SPACES:
            marks += ["  ", "\t", "\n ", " \n", " \r", "\r "]
        is_marked = any(mark[-1] in text and mark in text for mark in marks if mark)
        if is_marked or text[0] in " \ufeff" or not (dialect.delimiter + dialect.decimal).isascii():
            return None
        with suppress(pa.ArrowInvalid):
            table = self._parsed(text, text_columns, dialect.delimiter)
            texts = (column for column in table.columns if column.type == pa.string())
            has_breaks = '"' in text and any(
                pc.any(pc.match_substring_regex(one, "[\r\n]")).as_py() for one in texts
            )
            is_open = text.count('"') % 2 and text[-1] not in "\r\n"
            return None if has_breaks or is_open or table.num_columns < max(2, self.width) else table
        return None

    def _tidied(self, text: str, rest: IO[str]) -> str:
        """Plain CSV with a cell past the width, for any extra one. A last quoted cell is read to its end."""
        lines = io.StringIO(text, newline="").readlines()
        tidy = io.StringIO()
        width = self.width
        writer = csv.writer(tidy)
        reader = self.dialect.reader(chain(lines, rest, iter(self._past_the_end, None)))
        for cells in reader:
            if cells:
                self._require_closed_quotes(cells)
                extra = next((cell for cell in cells[width:] if cell.strip() not in ("", *GAPS)), "")
                cells = cells[:width] + [""] * (width - len(cells)) + [extra]
                writer.writerow(cells)
            if reader.line_num >= len(lines):
                break
        return tidy.getvalue()

    def _past_the_end(self) -> str:
        """The reader asks for a line that the text does not have."""
        raise OpenQuote(self.dialect.refusal(self.after_line, "it ends inside a quoted cell"))

    def _require_closed_quotes(self, cells: list[str]) -> None:
        """Refuse a cell that holds whole rows, as it does after a quote that never closes."""
        for cell in cells if "\n" in (joined := "".join(cells)) or "\r" in joined else ():
            first, *others = cell.splitlines() or [""]
            if sum(line.count(self.dialect.delimiter) for line in others) >= max(1, self.width - 1):
                raise InputError(
                    f"{self.dialect.name} has a quote that is not closed, before {first[:60]!r}. "
                    "Close or remove it."
                )

    def _parsed(self, text: str, text_columns: list[int], delimiter: str | None = None) -> Any:
        """Arrow's table of some text. Without a delimiter, the text has been tidied."""
        data = text.encode()
        types = dict.fromkeys((f"f{column}" for column in text_columns), pa.string())
        decimal = self.dialect.decimal if self.dialect.decimal.isascii() else None
        if not delimiter and ("0x" in text or "0X" in text or not decimal):
            types = dict.fromkeys((f"f{column}" for column in range(self.width + 1)), pa.string())
        return arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True
            ),
            arrow_csv.ParseOptions(delimiter=delimiter or ",", newlines_in_values=True),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=["", *GAPS],
                true_values=TRUE,
                false_values=FALSE,
                decimal_point=decimal or ".",
            ),
        )
