"""What the cells of a text table mean: which are numbers, and where the header ends."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpipca.arrays import Array

EMPTY, GAP, NUMBER, ODD_NUMBER, WORD = range(5)

_GAPS = pa.array(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"])
_NUMBER = r"(?i)^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)$"
# With a currency, a unit, brackets or grouped digits, a cell shows that its column is meant as numbers.
_ODD_NUMBER = (
    r"^[-+(<>~' ]*\pS?\s?-?"
    r"(\d+|\d{1,3}([,.'’\pZ]\d{2,3})*[,.'’\pZ]\d{3})([.,]\d+)?"
    r"\pZ?[-)%\pS]?(\pZ\pL{1,3})?$"
)
_GROUPED = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_PROBLEMS = {
    "stray": "is not a plain number. Mend it, leave it empty for --missing, or use --drop-columns",
    "comma": "may have a decimal comma or grouped thousands. Save numbers with neither",
    "point": "has a point where other numbers have a decimal comma. Save all with points",
}

Cell = tuple[int, str]  # a row, and the text there


def classify(texts: Any) -> tuple[Array, Array]:
    """The kind and the value of each of a column's trimmed cells."""
    try:
        values = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
        kinds = np.where(np.isnan(values), GAP, NUMBER)
    except pa.ArrowInvalid:
        plain = pc.replace_substring(texts, "−", "-")
        is_number = pc.match_substring_regex(plain, _NUMBER)
        numbers = pc.replace_substring(pc.if_else(is_number, plain, None), ",", ".")
        values = numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)
        tests = is_number, pc.is_in(texts, _GAPS), pc.match_substring_regex(plain, _ODD_NUMBER)
        kinds = np.select([_flags(test) for test in tests], [NUMBER, GAP, ODD_NUMBER], WORD)
    return np.where(_flags(texts.is_null()), EMPTY, kinds), values


def find_header(kinds: Array) -> tuple[int | None, int]:
    """From the kinds of the first rows' cells: the header's row, if any, and the first row of data."""
    is_number, is_word = (kinds == NUMBER) | (kinds == ODD_NUMBER), kinds == WORD
    later = slice(len(kinds) // 2, None)
    numeric = is_number[later].sum(axis=0) > is_word[later].sum(axis=0)
    numbers, words = (is_number | (kinds == GAP))[:, numeric].sum(axis=1), is_word[:, numeric].sum(axis=1)
    filled = (kinds != EMPTY).sum(axis=1)
    is_data = (numbers > words) & ((words == 0) | (2 * filled > kinds.shape[1]))
    first = int(is_data.argmax()) if is_data.any() else len(kinds)
    # A title fills fewer cells than the header below it; rows of the table fill most of them.
    if not first or 2 * filled[:first].max() < np.median(filled[later]):
        return None, first
    header = int(filled[:first].argmax())
    return header, header + 1


@dataclass
class ColumnTally:
    """What a column has held so far."""

    counts: Array = field(default_factory=lambda: np.zeros(WORD + 1, np.int64))
    first: dict[str, Cell] = field(default_factory=dict)

    def add(self, texts: Any, kinds: Array, first_row: int) -> None:
        self.counts += np.bincount(kinds, minlength=WORD + 1)
        is_number = kinds == NUMBER
        self._note("filled", kinds != EMPTY, texts, first_row)
        self._note("stray", kinds >= ODD_NUMBER, texts, first_row)
        if "point" not in self.first:
            self._note("point", is_number & _flags(pc.match_substring(texts, ".")), texts, first_row)
        has_comma = is_number & _flags(pc.match_substring(texts, ","))
        if has_comma.any():
            self._note("comma", has_comma, texts, first_row)
            is_grouped = _flags(pc.match_substring_regex(texts, _GROUPED))
            self._note("decimal comma", has_comma & ~is_grouped, texts, first_row)

    @property
    def is_text(self) -> bool:
        return bool(self.counts[WORD] > self.counts[NUMBER] + self.counts[ODD_NUMBER])

    def fault(self, commas_are_decimal: bool) -> tuple[Cell, str] | None:
        """The first cell that keeps a column of numbers from being read, and why."""
        suspects = ["stray", "point" if commas_are_decimal else "comma"]
        return next(((self.first[what], _PROBLEMS[what]) for what in suspects if what in self.first), None)

    def _note(self, what: str, flags: Array, texts: Any, first_row: int) -> None:
        if what not in self.first and flags.any():
            row = int(flags.argmax())
            self.first[what] = first_row + row, texts[row].as_py()


def _flags(test: Any) -> Array:
    return test.fill_null(False).to_numpy(zero_copy_only=False)
