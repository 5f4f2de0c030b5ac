"""The labels of rows inside an output: each is a dataset of its own name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import to_json
from mpipca.errors import InputError
from mpipca.labels import times
from mpipca.labels.grid import Coordinate
from mpipca.labels.matching import as_times, settled
from mpipca.labels.rows import Label, as_texts, pieces_of

NAMES = "row_names"


def write_labels(file: Any, labels: Mapping[str, Label], n_rows: int) -> None:
    for name, label in labels.items():
        first = label.read(0, 1)
        label = as_times(name, label, n_rows) if first.dtype.kind == "M" else label
        dtype = None if name == NAMES else _number_type(label, n_rows)
        dataset = file.create_dataset(name, (n_rows,), dtype or h5py.string_dtype())
        row = 0
        for values in pieces_of(label, n_rows):
            own = (
                settled(values).astype(dtype)
                if dtype
                else [one.replace("\0", "") for one in as_texts(values)]
            )
            dataset[row : row + len(values)] = own
            row += len(values)
        if isinstance(label, Coordinate):
            dataset.attrs["coordinate"] = to_json(label.attributes)
        if (categories := getattr(label, "categories", None)) is not None and name != NAMES:
            dataset.attrs["categories"] = to_json(categories)


def _number_type(label: Label, n_rows: int) -> np.dtype[Any] | None:
    """None for text."""
    types = set()
    for values in pieces_of(label, n_rows):
        if all(value is None for value in values):
            types.add(np.dtype(float))
        elif (values := settled(values)).dtype.kind not in "biuf":
            return None
        else:
            types.add(values.dtype)
    return np.result_type(*types)


@dataclass(frozen=True)
class WrittenLabel:
    name: str
    dataset: Any
    attributes: dict[str, Any]  # if it is a coordinate

    @classmethod
    def all_in(cls, file: Any) -> list["WrittenLabel"]:
        """The names, the times, and then those that were kept."""
        found = [cls(NAMES, file[NAMES], {})] if NAMES in file else []
        if "row_coordinate" in file:
            about = json.loads(file["row_coordinate/description"][()])
            found.append(cls(about["name"], file["row_coordinate/values"], about["attributes"]))
        for name in file["label_names"].asstr()[()] if "label_names" in file else ():
            found.append(cls(name, file[name], json.loads(file[name].attrs.get("coordinate", "{}"))))
        return list({label.name: label for label in found}.values())

    @property
    def is_time(self) -> bool:
        return Coordinate(self.name, (), np.empty(0), self.attributes).is_time

    @property
    def categories(self) -> list[Any] | None:
        return json.loads(self.dataset.attrs.get("categories", "null"))

    @property
    def stored(self) -> Any:
        return self.dataset.asstr() if self.dataset.dtype.kind == "O" else self.dataset

    def readable(self) -> Any:
        """With dates as text, where the times can be read as dates."""
        if self.is_time:
            try:
                return times.as_text(Coordinate(self.name, (), self.dataset[()], self.attributes))
            except InputError:
                pass
        return self.stored
