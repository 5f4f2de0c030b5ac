"""Finding a label of the rows by the user's word for it."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, listing, suggestion
from mpipca.labels import times
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import NAMES, Label, RowLabels, joined, pieces_of, settled


def row_label(labels: RowLabels, word: str) -> Label | None:
    """The label that a word names: a column, a coordinate by its name or its meaning, or the rows' names."""
    for name in (word, f"obs/{word}", word.replace("/", "_")):  # NetCDF has no slash in a name
        if name in labels.columns:
            return labels.columns[name]
    candidates: dict[str, Label] = {labels.coordinate.name: labels.coordinate} if labels.coordinate else {}
    candidates.update(labels.columns)
    without_values = tuple(
        Coordinate(name, (), np.empty(0), attributes)
        for name, label in candidates.items()
        if (attributes := getattr(label, "attributes", None)) is not None
    )
    if found := Grid("", {}, (), without_values).find(word):
        return candidates[found.name]
    return labels.names if word in (NAMES, "obs_names") else None


def names_of(labels: RowLabels) -> list[str]:
    """All the words that name a label of the rows."""
    dated = [name for name, one in labels.columns.items() if isinstance(one, Coordinate) and one.is_time]
    return [*labels.columns, *(f"{name}.{part}" for name in dated for part in times.PARTS)]


def unknown(option: str, word: str, owner: str, known: list[str]) -> InputError:
    """The error for a word that names no label."""
    hint = f"{suggestion(word, known)}" if known else "It has none."
    listed = f" It has: {listing(known, 20)}." if hint.startswith("Did") else ""
    return InputError(f"{option}: {owner} has no label {word!r}. {hint}{listed}")


def condensed(label: Label, n_rows: int) -> tuple[Array, Array]:
    """A label's values without most of their repeats, with dates as text; and each row's place among them."""
    found = []
    places = np.empty(n_rows, np.min_scalar_type(n_rows))
    row = 0
    known = 0
    for piece in pieces_of(label, n_rows):
        if piece.dtype.kind == "O":  # such values need have no order
            seen: dict[Any, int] = {}
            own_places = np.array([seen.setdefault(value, len(seen)) for value in piece])
            distinct = np.fromiter(seen, object, len(seen))
        else:
            distinct, own_places = np.unique(piece, return_inverse=True)
        places[row : row + len(piece)] = known + own_places
        found.append(distinct)
        row = row + len(piece)
        known = known + len(distinct)
    if isinstance(label, Coordinate) and label.is_time:
        return times.as_text(replace(label, values=joined(found), shifts=None)), places
    return settled(joined(found)), places


def natural_order(text: str) -> list[Any]:
    """A key that sorts a9 before a10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", text))]
