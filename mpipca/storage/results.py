"""A result with a row for each row of an input, as every format and every kind of object is made from it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import Array, DType, to_json
from mpipca.errors import listing, require
from mpipca.labels import times
from mpipca.labels.features import Features
from mpipca.labels.grid import SAMPLE_AXES, Coordinate
from mpipca.labels.rows import NAMES, ArrayLabel, AxisLabel, Label, RowLabels, as_texts, pieces_of, settled
from mpipca.storage.documents import Document

SCORES = "scores"
COMPONENT = "component"  # the axis of scores
MODE = "mode"  # its numbers from 1, as exports have them
SHARES = "explained_variance_ratio"  # the attribute of scores that figures show


@dataclass(frozen=True)
class Result:
    """Arrays with a row for each input row, with the labels of those rows and of any features."""

    header: Document
    n_rows: int
    rows: RowLabels
    kept: Mapping[str, Label]  # the further labels that it carries
    features: Features | None  # those of X
    arrays: Mapping[str, Any]  # each (n, ...), in memory or in a file

    @property
    def table_labels(self) -> dict[str, Label]:
        """The labels that a table shows: names, times, and those that are kept.

        Shifted times come both ways.
        """
        names, along = self.rows.names, self.rows.coordinate
        labels = {NAMES: names} if names else {}
        labels |= ({along.name: along} if along and along.is_time else {}) | dict(self.kept)
        for name, one in list(labels.items()):
            if isinstance(one, Coordinate) and one.shifts is not None and not one.is_zoned:
                labels |= {name: replace(one, shifts=None), name + times.IN_CALENDAR: one}
        return labels

    def titles(self, name: str) -> list[str]:
        """The names of an array's columns in a table."""
        width = int(np.prod(self.arrays[name].shape[1:]))
        if self.features:
            return self.features.titles or [f"x{number}" for number in range(width)]
        return score_titles(width) if name == SCORES else [name]

    def order_of_axes(self, count: int) -> list[int]:
        """The axes that put a row's features back among the sample axes, if there are several of those."""
        places = self.rows.axes.places if self.rows.axes and self.features else ()
        if len(places) != len(self.rows.shape or ()) or max(places, default=0) >= count:
            return list(range(count))
        return np.argsort([*places, *(axis for axis in range(count) if axis not in places)]).tolist()

    def between(self, start: int, stop: int) -> "Result":
        """The result, without its arrays, of a range of the rows."""
        if stop - start == self.n_rows:
            return self
        kept = {f"kept/{name}": label for name, label in self.kept.items()}
        rows = self.rows.adding(kept).only(np.arange(start, stop))
        own = {name: rows.columns[f"kept/{name}"] for name in self.kept}
        return replace(self, n_rows=stop - start, rows=rows, kept=own, arrays={})

    @property
    def stored_header(self) -> Document:
        """All that an HDF5 file holds, but for the arrays and the labels."""
        rows = self.rows
        header = Document(self.header.kind, dict(self.header.attributes), dict(self.header.arrays))
        if self.features:
            header.add({name: one for name, one in self.features.stored().items() if name != "feature_shape"})
        if rows.axes and rows.shape:
            header.attributes |= {"sample_shape": rows.shape, SAMPLE_AXES: ",".join(rows.axes.names)}
        header.arrays |= rows.coordinate.stored("row_coordinate") if rows.coordinate else {}
        header.arrays["label_names"] = [name for name in self.kept if name != NAMES] or None
        return header

    def describe(self, file: Any) -> None:
        """Write all but the arrays into an HDF5 file. Each label is a dataset of its own name."""
        rows = self.rows
        self.stored_header.write_into(file)
        for name, label in (({NAMES: rows.names} if rows.names else {}) | dict(self.kept)).items():
            _write_label(file, name, Plain.of(name, label, self.n_rows))


def score_titles(k: int) -> list[str]:
    """The titles PC1 to PCk."""
    return [f"PC{number + 1}" for number in range(k)]


def component_numbers(features: Features) -> dict[int, int]:
    """The number from 1 of each column that is a score, by its place, as far as titles or modes tell."""
    titles = enumerate(features.names or ())
    numbers = {place: int(found[1]) for place, title in titles if (found := re.fullmatch(r"PC(\d+)", title))}
    modes = features.grid and features.grid.find(MODE)
    if modes and modes.values.shape == features.shape and modes.values.dtype.kind in "iu":
        numbers = dict(enumerate(modes.values.tolist()))
    return numbers if min(numbers.values(), default=1) > 0 else {}  # other programs count from 0


def score_places(owner: str, features: Features) -> Array | None:
    """The column of each component in their order, if the features' titles or modes tell."""
    if not (numbers := component_numbers(features)):
        return None
    require(
        sorted(numbers.values()) == list(range(1, len(numbers) + 1)),
        f"{owner} holds the components {listing(numbers.values())}. Give all from the first on; "
        "to leave one out, set its scores to 0.",
    )
    return np.array(sorted(numbers, key=numbers.__getitem__))


@dataclass(frozen=True)
class Plain:
    """A label as a file without objects holds it: numbers of one type, which dates become too, or text."""

    label: Label
    n_rows: int
    number_type: DType | None

    @classmethod
    def of(cls, name: str, label: Label, n_rows: int) -> "Plain":
        if name == NAMES:
            return cls(label, n_rows, None)
        if label.read(0, 1).dtype.kind == "M":
            label = times.from_label(name, label, n_rows)
        return cls(label, n_rows, _number_type(label, n_rows))

    @property
    def attributes(self) -> dict[str, Any]:
        return getattr(self.label, "attributes", None) or {}

    def converted(self, values: Array) -> Array:
        """Some of the label's values in that form."""
        if self.number_type is not None:
            return settled(values).astype(self.number_type)
        return as_storable_texts(values)


def as_storable_texts(values: Array) -> Array:
    """The values as text without NUL, which HDF5 cannot hold."""
    return np.array([text.replace("\0", "") for text in as_texts(values)], object)


def _write_label(file: Any, name: str, plain: Plain) -> None:
    label, row = plain.label, 0
    label = ArrayLabel(label.in_calendar) if isinstance(label, Coordinate) else label
    dataset = file.create_dataset(name, (plain.n_rows,), plain.number_type or h5py.string_dtype())
    for values in pieces_of(label, plain.n_rows):
        dataset[row : row + len(values)] = plain.converted(values)
        row += len(values)
    if getattr(plain.label, "attributes", None) is not None:
        dataset.attrs["coordinate"] = to_json(plain.attributes)
    if (categories := getattr(label, "categories", None)) is not None and name != NAMES:
        dataset.attrs["categories"] = to_json(categories)


def _number_type(label: Label, n_rows: int) -> DType | None:
    """The one type that holds all of a label's numbers; None if it has text."""
    if isinstance(label, Coordinate):
        return label.in_calendar.dtype
    if isinstance(label, AxisLabel):
        return None if label.coordinate.is_text else label.coordinate.values.dtype
    types = set()
    for values in pieces_of(label, n_rows):
        if all(value is None for value in values):
            types.add(np.dtype(float))
        elif (values := settled(values)).dtype.kind not in "biuf":
            return None
        else:
            types.add(values.dtype)
    return np.result_type(*types or [float])
