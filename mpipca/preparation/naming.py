"""Matching a side table, such as one of weights, with the rows by their names or times."""

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import listing, require, warn
from mpipca.labels import times
from mpipca.labels.rows import as_texts, read_all
from mpipca.sources.base import Source


def by_row_names(values: Array, table: Source, source: Source, needed: Array | None) -> Array:
    """A table's value for each row of the source, if both name their rows; or else as they stand.

    Only the `needed` rows must have one, and the others then get 0.
    """
    theirs = _keys(table)
    mine = _keys(source)
    if theirs is None or mine is None or theirs == mine or len(values) != table.n_rows:
        return values
    places = {name: place for place, name in enumerate(theirs)}
    if places.keys().isdisjoint(mine):
        if theirs != as_texts(np.arange(table.n_rows)):  # as pandas numbers the rows
            warn(f"{table.name} names other rows than {source.name}, so its values are taken in their order.")
        return values
    require(
        len(places) == len(theirs),
        f"{table.name} repeats names, in another order than {source.name}. "
        "Make them unique, or restore the order.",
    )
    index = np.array([places.get(name, -1) for name in mine])
    wanted = np.arange(len(mine)) if needed is None else needed
    absent = listing(mine[row] for row in wanted[index[wanted] < 0])
    require(
        not absent,
        f"{table.name} lacks rows of {source.name}: {absent}. Add them, or leave them out with --select.",
    )
    return np.where(index < 0, 0, values[index])


def _keys(source: Source) -> list[str] | None:
    labels, n = source.row_labels, source.n_rows
    label = labels.names or (None if labels.shape else labels.coordinate)
    if label is None:
        return None
    if times.holds_dates(label, n):
        return as_texts(times.as_text(times.from_label("The rows' names", label, n)))
    values = read_all(label, n)
    only_counts = not labels.names and np.array_equal(values, np.arange(n))
    return None if only_counts else as_texts(values)
