"""Where a table's rows of numbers begin, and what its columns are called."""

from dataclasses import dataclass

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, require, warn
from mpipca.options import ReadOptions
from mpipca.sources.formats.text.cells import EMPTY, GAP, NUMBER, ODD_NUMBER, WORD, as_column, classify
from mpipca.sources.formats.text.dialect import SPACES, Dialect, Record
from mpipca.storage.spreadsheets import unescaped

_FAR = 3  # times the range of the other rows
_UNLIKELY_ORDER = 8  # so many cells rise by chance once in 40,000 rows


@dataclass(frozen=True)
class TableLayout:
    """Where a table's rows begin, and what its first rows show of its columns."""

    after_line: int  # the line above the first row
    width: int
    names: list[str] | None
    has_index: bool  # the first column names the rows, even if it holds numbers
    naming: int | None  # the column that names the rows
    word_columns: list[int]
    padded_columns: list[int]  # whose whole numbers have leading zeros, as codes do


def find_layout(dialect: Dialect, head: list[Record], options: ReadOptions) -> TableLayout:
    """Work out a table's header, width and kinds of column from its first records."""
    longest = max(len(cells) for _, cells in head)
    table = [cells + [""] * (longest - len(cells)) for _, cells in head]
    classified = classify(as_column([cell for cells in table for cell in cells]), dialect.decimal)
    kinds, values = (array.reshape(len(table), longest) for array in classified)
    header, first = _header_and_first_row(dialect, kinds, values, options)
    after_line = head[first - 1][0] if first else dialect.skipped_lines

    names = None if header is None else _names(table[header], dialect)
    filled = (kinds[first:] != EMPTY).sum(axis=0)
    if names and table[first - 1][0].startswith("#") and sum(map(bool, names)) != np.count_nonzero(filled):
        names = None  # a remark
    # Trailing delimiters and the odd overlong line do not make columns.
    is_used = (2 * filled > len(table) - first) | (filled > 1 if names is None else np.array(names) != "")
    width = int(np.flatnonzero(is_used).max(initial=0)) + 1
    is_word = (kinds[first:] == WORD).all(axis=0)
    if names and names[0] and not names[width - 1]:  # R leaves out the title of the row names
        has_row_names = is_word[0] or _counts_rows(values[first:, 0], table[first], dialect, after_line)
        require(
            has_row_names and all(names[: width - 1]),
            f"The header of {dialect.name} names fewer columns than the {width} that its rows have. "
            "Name every column; with decimal commas, separate the cells by semicolons.",
        )
        names = ["", *names]

    has_index = names is not None and width > 1 and not names[0]
    columns = list(zip(*table[first:], strict=True))[:width]
    unique = (
        place for place, cells in enumerate(columns) if is_word[place] and len(set(cells)) == len(cells)
    )
    return TableLayout(
        after_line=after_line,
        width=width,
        names=names and [name or f"column {number}" for number, name in enumerate(names[:width])],
        has_index=has_index,
        naming=0 if has_index else next(unique, None),
        word_columns=np.flatnonzero(is_word).tolist(),
        padded_columns=[place for place, cells in enumerate(columns) if any(map(_has_leading_zero, cells))],
    )


def _has_leading_zero(cell: str) -> bool:
    return cell[:1] == "0" and cell[1:].isdigit()


def _header_and_first_row(
    dialect: Dialect, kinds: Array, values: Array, options: ReadOptions
) -> tuple[int | None, int]:
    """The row of the header, if there is one, and the first row of data, as the options and cells tell."""
    header, first = _find_header(kinds)
    if options.header is False:
        header = None
        first = int((kinds != EMPTY).any(axis=1).argmax())
    elif header is None and first < len(kinds):  # any header holds numbers
        if options.header or _is_numbering(kinds[first:], values[first:]):
            header = first
            first += 1
        elif options.row_range is None:
            _doubt_first_row(dialect.name, kinds[first:], values[first:])
    require(
        first < len(kinds),
        f"{dialect.name} has no rows of numbers near its top, if {dialect.delimiter!r} separates its cells. "
        "If it is a table of numbers, give --delimiter, --decimal or --skip-lines.",
    )
    return header, first


def _find_header(kinds: Array) -> tuple[int | None, int]:
    """The row of a header of words, if any, and the first row of data."""
    is_number = (kinds == NUMBER) | (kinds == ODD_NUMBER)
    is_word = kinds == WORD
    later = slice(len(kinds) // 2, None)
    numeric = is_number[later].sum(axis=0) > is_word[later].sum(axis=0)
    numbers = (is_number | (kinds == GAP))[:, numeric].sum(axis=1)
    words = is_word[:, numeric].sum(axis=1)
    filled = (kinds != EMPTY).sum(axis=1)
    is_data = (numbers > words) & ((words == 0) | (2 * filled > kinds.shape[1]))
    first = int(is_data.argmax()) if is_data.any() else len(kinds)
    # A title fills fewer cells than the header below it; rows of the table fill most of them.
    if not first or not filled[:first].any() or 2 * filled[:first].max() < np.median(filled[later]):
        return None, first
    misfit = np.abs(filled[:first] - np.median(filled[later]))  # a sentence may have more words than that
    header = int(np.maximum(1, misfit).argmin() if misfit.all() else misfit.argmin())
    return header, header + 1


def _names(cells: list[str], dialect: Dialect) -> list[str]:
    """The names in a header's cells, without the "# " that numpy.savetxt writes before them."""
    first, *others = (unescaped(cell.strip()) for cell in cells)
    if first == "#" and dialect.delimiter == SPACES:
        return [*others, ""]
    return [first.removeprefix("# "), *others]


def _counts_rows(values: Array, cells: list[str], dialect: Dialect, after_line: int) -> bool:
    """Whether a first column of numbers holds R's row names, which it quotes."""
    are_distinct = len(set(values.tolist())) == len(values)
    return are_distinct and dialect.line_after(after_line).startswith(f'"{cells[0]}"')


def _is_numbering(kinds: Array, values: Array) -> bool:
    """Whether the first row is the 0, 1, 2... that pandas writes over unnamed columns."""
    numeric = kinds[0] == NUMBER
    first = values[0, numeric]
    rest = values[1:, numeric]
    if not len(rest) or not np.array_equal(first, np.arange(len(first))):
        return False
    has_corner = kinds[0, 0] == EMPTY and (kinds[1:, 0] != EMPTY).all()
    return bool(len(first) > 1 and has_corner) or (len(first) > 2 and _are_fractions(rest))


def _doubt_first_row(path: str, kinds: Array, values: Array) -> None:
    """Refuse or warn of a first row of numbers that may be a header, such as wavelengths or years."""
    numeric = (kinds[0] == NUMBER) & (kinds[1:] == NUMBER).any(axis=0)
    first = values[0, numeric]
    rest = values[1:, numeric]
    if len(first) < 2 or len(rest) < 2 or not np.isfinite(first).all():
        return
    low = np.nanmin(rest, axis=0)
    high = np.nanmax(rest, axis=0)
    steps = np.diff(first)
    is_ordered = (steps > 0).all() or (steps < 0).all()
    is_rarely_ordered = np.mean((np.diff(rest) * steps > 0).all(axis=1)) < 0.5
    is_far = len(rest) > 8 and np.mean(np.maximum(low - first, first - high) > _FAR * (high - low)) > 0.5
    is_round = not (first % 1).any() and _are_fractions(rest)
    is_even = len(first) > 2 and np.allclose(steps, steps[0]) and not np.allclose(np.diff(rest[0], 2), 0)
    is_labelled = kinds[0, 0] in (WORD, EMPTY) or np.array_equal(first, np.arange(len(first)))
    if is_ordered and (is_far or (is_round and is_labelled)):
        raise InputError(
            f"The first row of {path} may be a header of numbers ({first[0]:g}, {first[1]:g}, ...). "
            "Give --header if it is one, or --no-header if it is a sample."
        )
    is_unlikely = is_ordered and (is_even or (is_rarely_ordered and len(first) >= _UNLIKELY_ORDER))
    if is_far or (is_round and len(first) > 2) or is_unlikely:
        warn(
            f"The first row of {path} is read as data, but looks like a header. "
            "Say which it is with --header or --no-header."
        )


def _are_fractions(values: Array) -> bool:
    return bool((np.nan_to_num(values, posinf=0, neginf=0) % 1 != 0).mean() > 0.5)
