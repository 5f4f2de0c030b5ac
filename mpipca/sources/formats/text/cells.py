"""Which cells of a text table are numbers, where the parser has left them as text."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpipca.arrays import Array

EMPTY, GAP, NUMBER, ODD_NUMBER, WORD = range(5)
GAPS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]

_NUMBER = r"(?i)^[-+]?((\d+{mark}?\d*|{mark}\d+)(e[-+]?\d+)?|inf|infinity)$"
_TRUE, _FALSE = pa.array(["True", "TRUE", "true"]), pa.array(["False", "FALSE", "false"])
# With a currency, a unit, brackets or grouped digits, a cell shows that its column is meant as numbers.
_ODD_NUMBER = (
    r"^[-+(<>~' ]*\pS?\s?-?"
    r"(\d+|\d{1,3}([,.'’\pZ]\d{2,3})*[,.'’\pZ]\d{3})([.,]\d+)?([eEdD][-+]?\d{1,3})?"
    r"\pZ?[-)%\pS]?(\pZ\pL{1,3})?$"
)
_DECIMAL_COMMA = re.compile(r"[-+−]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")  # no grouped thousands


def classify(cells: Any, decimal: str) -> tuple[Array, Array]:
    """The kind and the value of each cell."""
    texts = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()).fill_null(""))
    plain = pc.if_else(pc.is_in(texts, _TRUE), "1", pc.if_else(pc.is_in(texts, _FALSE), "0", texts))
    plain = pc.replace_substring(plain, "−", "-")
    is_number = pc.match_substring_regex(plain, _NUMBER.format(mark=re.escape(decimal)))
    values = pc.replace_substring(pc.if_else(is_number, plain, None), decimal, ".").cast(pa.float64())
    is_odd = pc.match_substring_regex(plain, _ODD_NUMBER)
    tests = pc.equal(texts, ""), pc.is_in(texts, pa.array(GAPS)), is_number, is_odd
    kinds = np.select([np.asarray(test) for test in tests], [EMPTY, GAP, NUMBER, ODD_NUMBER], WORD)
    return kinds, values.to_numpy(zero_copy_only=False)


def has_decimal_comma(cells: list[str]) -> bool:
    return any("," in cell and _DECIMAL_COMMA.fullmatch(cell.strip()) for cell in cells)


@dataclass
class Tally:
    """What a column has held in the pieces that were not all numbers."""

    words: int = 0
    odd: int = 0  # numbers that are not plain
    stray: tuple[int, str] | None = None  # the row and the text of the first cell that is no number

    def add(self, cells: Any, kinds: Array, first_row: int) -> None:
        self.words += int((kinds == WORD).sum())
        self.odd += int((kinds == ODD_NUMBER).sum())
        if self.stray is None and (kinds >= ODD_NUMBER).any():
            row = int((kinds >= ODD_NUMBER).argmax())
            self.stray = first_row + row, cells.iloc[row].strip()
