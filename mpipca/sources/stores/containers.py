"""Labels that are stored as arrays of an HDF5 file or a Zarr store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import require
from mpipca.sources.stores.base import Store
from mpipca.sources.stores.hdf5 import open_store
from mpipca.storage import hdf5


@dataclass(frozen=True)
class Container:
    """An HDF5 file, or through a subclass a Zarr store, which has the same groups and arrays."""

    path: str

    @classmethod
    def of(cls, item: Any) -> "Container":
        return cls(os.path.abspath(item.file.filename))

    @contextmanager
    def open(self) -> Iterator[Any]:
        with hdf5.read_errors(self.path), hdf5.open_for_reading(self.path) as file:
            yield file

    def store(self, array: Any) -> Store:
        return open_store(array)


@dataclass(frozen=True)
class StoredLabel:
    """An array of a container, or a column in any of AnnData's encodings."""

    container: Container
    name: str
    member: str | None = None  # of a compound type

    @classmethod
    def of(cls, dataset: Any, member: str | None = None) -> "StoredLabel":
        return cls(Container.of(dataset), dataset.name, member)

    @property
    def categories(self) -> list[Any] | None:
        with self.container.open() as file:
            found = self._categories(file)
            return None if found is None else found.tolist()

    def read(self, start: int, stop: int) -> Array:
        with self.container.open() as file:
            return self.values(file, slice(start, stop))

    def values(self, file: Any, part: slice = slice(None)) -> Array:
        """A part of its values, from the container when that is open already."""
        item = file[self.name]
        categories = self._categories(file)
        if categories is None:
            return decoded(item, part, self.member)
        codes = decoded(item if is_array(item) else item["codes"], part, self.member)
        is_sound = codes.dtype.kind in "iu" and ((codes >= -1) & (codes < len(categories))).all()
        require(
            is_sound,
            f"{self.container.path} is damaged: {self.name} has codes of no category. Write it again.",
        )
        return np.array([*categories.tolist(), None], object)[codes]

    def _categories(self, file: Any) -> Array | None:
        item = file[self.name]
        frame, _, column = self.name.rpartition("/")
        if self.member:  # before anndata 0.7
            places = [f"uns/{self.member}_categories"]
        else:
            places = [f"{frame}/__categories/{column}" if is_array(item) else f"{self.name}/categories"]
        return next((decoded(file[place]) for place in places if place in file), None)


def decoded(item: Any, part: slice = slice(None), member: str | None = None) -> Array:
    """A part of an array or of AnnData's nullable column, with text as objects."""
    if not is_array(item):  # nullable
        values = decoded(item["values"], part)
        is_missing = item["mask"][part]
        blank: Any = np.nan if values.dtype.kind == "f" else None
        return np.where(is_missing, blank, values) if is_missing.any() else values
    records = hdf5.read_box(item, (part,))
    values = records[member] if member else records
    return np.array(hdf5.texts(values), object) if values.dtype.kind in "OSUT" else values


def is_array(item: Any) -> bool:
    """Whether an item of a container is an array, and no group."""
    return hasattr(item, "shape")
