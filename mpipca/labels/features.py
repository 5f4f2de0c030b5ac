"""The labels of the feature axis."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mpipca.arrays import Array, add_prefix, as_box, strip_prefix
from mpipca.errors import InputError, listing, require
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.variants import Variants, Words

STORED = ("feature_", "grid/", "parts/", "variants/")  # how the names of the stored entries start


@dataclass(frozen=True, eq=False)
class Features:
    """The shape of one row, and what is known about its features: names, a grid, variants or other labels."""

    shape: tuple[int, ...]
    names: list[str] | None = None
    grid: Grid | None = None
    # A value for each feature, by the label's name; or what to say if that label is used.
    labels: Mapping[str, Array | str] = field(default_factory=dict)
    text_columns: Sequence[int] = ()
    faults: Mapping[int, str] = field(default_factory=dict)  # what to say if such a column is selected
    parts: Mapping[str, "Features"] = field(default_factory=dict)  # of arrays side by side, by their names
    variants: Variants | None = None

    @classmethod
    def beside(cls, parts: Mapping[str, "Features"]) -> "Features":
        """The features of several named arrays, flattened and side by side."""
        starts = np.cumsum([0, *(part.count for part in parts.values())]).tolist()
        placed = list(zip(parts.values(), starts, strict=False))
        names = None
        if all(part.names for part in parts.values()):
            names = [f"{owner}/{name}" for owner, part in parts.items() for name in part.names or ()]
        return cls(
            (starts[-1],),
            names,
            text_columns=[start + column for part, start in placed for column in part.text_columns],
            faults={start + column: fault for part, start in placed for column, fault in part.faults.items()},
            parts=parts,
        )

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def axis(self) -> Coordinate | None:
        """The coordinate of features that lie along one axis, such as wavelengths or stations."""
        return self.grid.along(self.grid.dimensions[0]) if self.grid and len(self.shape) == 1 else None

    @property
    def titles(self) -> list[str] | None:
        """The names, or the text along the one axis."""
        return self.names or (axis.values.tolist() if (axis := self.axis) and axis.is_text else None)

    @property
    def masks(self) -> list[str]:
        """The names of the labels that can stand for a set of columns."""
        return [name for name, label in self.labels.items() if isinstance(label, str) or label.dtype == bool]

    def label(self, name: str) -> Array:
        """A label's value for each feature. One on which the inputs differ is refused."""
        found = self.labels[name]
        if isinstance(found, str):
            raise InputError(found)
        return found

    def pieces(self) -> Iterator[tuple[str, "Features", slice]]:
        """Each array's name, its features, and their place among all. A single array has no name."""
        start = 0
        for name, part in (self.parts or {"": self}).items():
            yield name, part, slice(start, start + part.count)
            start += part.count

    def subset(self, index: Array | None) -> "Features":
        """The features at these places, as a flat list; or all of them, without their further labels."""
        if index is None:
            return Features(self.shape, self.names, self.grid, parts=self.parts, variants=self.variants)
        titles = self.titles
        names = titles and type(titles)(titles[place] for place in index.tolist())
        return Features((len(index),), names, variants=self.variants and self.variants[index])

    def cut(self, index: Array | None) -> "Features":
        """As `subset`, for rising places. A grid survives if the cells at those places form one."""
        if index is not None and self.parts:
            spans = ((name, own.start, own.stop) for name, _, own in self.pieces())
            owns = {name: index[(start <= index) & (index < stop)] - start for name, start, stop in spans}
            left = {name: self.parts[name].cut(own) for name, own in owns.items() if own.size}
            return Features.beside(left)
        if index is not None and self.grid and (places := as_box(index, self.shape)):
            axes = zip(self.grid.dimensions, places, self.shape, strict=True)
            cuts = {name: own for name, own, size in axes if len(own) < size}
            return Features(tuple(map(len, places)), grid=self.grid.cut(cuts))
        return self.subset(index)

    def reordered(self, index: Array, like: "Features") -> "Features":
        """The features at these places, which match `like`, with all that this input says about them."""
        new_place = dict(zip(index.tolist(), range(len(index)), strict=True)) if self.names else {}
        return replace(
            like,
            labels={name: own if isinstance(own, str) else own[index] for name, own in self.labels.items()},
            text_columns=[new_place[column] for column in self.text_columns if column in new_place],
            faults={new_place[column]: fault for column, fault in self.faults.items() if column in new_place},
        )

    def listed(self, columns: Iterable[int]) -> str:
        """The titles or numbers of some features, for a message."""
        titles = self.titles
        return listing((titles[place] if titles else place for place in columns), 20)

    def require_numbers(self, owner: str, index: Array | None) -> None:
        """Refuse the features at these places, or all, if any of them holds text."""
        for column, fault in self.faults.items():
            require(index is not None and column not in index, fault)
        text = [column for column in self.text_columns if index is None or column in index]
        require(not text, f"{owner} has text where the model needs numbers: {self.listed(text)}.")

    def stored(self) -> dict[str, Any]:
        names = self.names.stored() if isinstance(self.names, Words) else self.names
        entries = {"feature_shape": self.shape, "feature_names": names}
        entries |= self.grid.stored() if self.grid else {}
        entries |= self.variants.stored() if self.variants else {}
        for number, (name, part) in enumerate(self.parts.items()):
            entries |= add_prefix(f"parts/{number}", {"name": name, **part.stored()})
        return entries

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Features":
        parts: dict[str, Features] = {}
        while own := strip_prefix(f"parts/{len(parts)}", stored):
            parts[own["name"]] = cls.restore(own)
        shape = tuple(int(size) for size in np.ravel(stored["feature_shape"]))
        names = stored.get("feature_names")
        variants = Variants.restore(stored)
        names = Words(names) if variants and names else names
        return cls(shape, names, Grid.restore(stored), parts=parts, variants=variants)


def flat_index(places: Sequence[Array], shape: Sequence[int]) -> Array:
    """The flat positions of the cells that lie at these places of each axis."""
    index = np.zeros((), np.int64)
    for own, size in zip(places, shape, strict=True):
        index = np.add.outer(index * size, own)
    return index.reshape(-1)
