"""Which cells of a text table are numbers, where the parser has left them as text.

Arrow loads pandas as soon as it converts a Python object, which takes longer than parsing 50 MB. So
values pass through buffers here, and constants as patterns.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpipca.arrays import Array

EMPTY, GAP, NUMBER, ODD_NUMBER, WORD = range(5)
GAPS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
TRUE = ["True", "TRUE", "true"]
FALSE = ["False", "FALSE", "false"]

_NOT_A_NUMBER = "(?i:[-+]?nan)"  # as Arrow reads it among numbers
_NUMBER = r"(?i)^[-+]?((\d+{mark}?\d*|{mark}\d+)(e[-+]?\d+)?|inf|infinity)$"
# With a currency, a unit, brackets or grouped digits, a cell shows that its column is meant as numbers.
_ODD_NUMBER = (
    r"^[-+(<>~' ]*\pS?\s?-?"
    r"(\d+|\d{1,3}([,.'’\pZ]\d{2,3})*[,.'’\pZ]\d{3})([.,]\d+)?([eEdD][-+]?\d{1,3})?"
    r"\pZ?[-)%\pS]?(\pZ\pL{1,3})?$"
)
_DECIMAL_COMMA = re.compile(r"[-+−]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")  # no grouped thousands


def as_column(cells: list[str]) -> Any:
    """Some texts as an Arrow array."""
    encoded = [cell.encode() for cell in cells]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(len(cells), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded)))


def classify(column: Any, decimal: str) -> tuple[Array, Array]:
    """The kind and the value of each cell of an Arrow array of text."""
    texts = pc.utf8_trim_whitespace(column)
    plain = pc.replace_substring_regex(
        pc.replace_substring_regex(texts, _any_of(TRUE), "1"), _any_of(FALSE), "0"
    )
    plain = pc.replace_substring(plain, "−", "-")
    patterns = "^$", _any_of([*GAPS, _NOT_A_NUMBER]), _NUMBER.format(mark=re.escape(decimal)), _ODD_NUMBER
    matches = [pc.match_substring_regex(plain, pattern) for pattern in patterns]
    tests = [np.from_dlpack(match.cast(pa.uint8())) > 0 for match in matches]
    numbers = pc.replace_substring(plain.filter(matches[NUMBER]), decimal, ".").cast(pa.float64())
    values = np.full(len(column), np.nan)
    values[tests[NUMBER]] = np.from_dlpack(numbers)
    return np.select(tests, [EMPTY, GAP, NUMBER, ODD_NUMBER], WORD), values


def label_kind(column: Any) -> str:
    """The type of an Arrow array of text as a label: "i" for whole numbers, "b" for flags, or else "f"."""
    texts = pc.utf8_trim_whitespace(column)
    patterns = {"i": r"^[-+]?\d+$", "b": _any_of(TRUE + FALSE)}
    fitting = (kind for kind in patterns if pc.all(pc.match_substring_regex(texts, patterns[kind])).as_py())
    return next(fitting, "f")


def as_numbers(batch: Any) -> Array:
    """The columns of an Arrow batch as float64 rows, with NaN for each null."""
    floats = [column.cast(pa.float64(), safe=False) for column in batch.columns]
    batch = pa.RecordBatch.from_arrays(floats, batch.schema.names)
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False)).T


def _any_of(words: list[str]) -> str:
    return f"^({'|'.join(words)})$"


def has_decimal_comma(cells: list[str]) -> bool:
    """Whether any cell is a number whose comma cannot be one that groups thousands."""
    return any("," in cell and _DECIMAL_COMMA.fullmatch(cell.strip()) for cell in cells)
