"""The labels of the feature axis, and the one function that matches two sets of features."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, listing, require, warn
from mpipca.labels.grid import Grid


@dataclass(frozen=True, eq=False)
class Features:
    shape: tuple[int, ...]
    names: list[str] | None = None
    grid: Grid | None = None
    masks: Mapping[str, Array] = field(default_factory=dict)  # boolean ones that the file holds, by name
    text_columns: Sequence[int] = ()
    faults: Mapping[int, str] = field(default_factory=dict)  # what to say if such a column is selected

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def chosen(self, index: Array | None) -> "Features":
        if index is None:
            return Features(self.shape, self.names, self.grid)
        return Features((len(index),), self.names and [self.names[place] for place in index])

    def listed(self, columns: Iterable[int]) -> str:
        return listing((self.names[place] if self.names else place for place in columns), 20)

    def require_numbers(self, owner: str, index: Array | None) -> None:
        for column, fault in self.faults.items():
            require(index is not None and column not in index, fault)
        text = [column for column in self.text_columns if index is None or column in index]
        require(not text, f"{owner} has text where the model needs numbers: {self.listed(text)}.")


class _Mismatch(Exception):
    pass


def align(
    wanted: Features, found: Features, refusal: str, *, exactly: bool = False, usual: Array | None = None
) -> Array | None:
    """Where `found` has each wanted feature; None if they are the same. Otherwise raises.

    `refusal` has {difference} where the cause goes. `exactly` admits no other order and no further
    features. `usual` is where the features once stood, which settles repeated names.
    """
    try:
        if wanted.names and found.names and not exactly:
            return _by_name(wanted.names, found.names, usual)
        _require_same(wanted, found)
    except _Mismatch as difference:
        raise InputError(refusal.replace("{difference}", str(difference))) from None
    return None


def _by_name(wanted: list[str], found: list[str], usual: Array | None) -> Array | None:
    if found == wanted:
        return None
    if usual is not None and usual.max() < len(found) and [found[place] for place in usual] == wanted:
        return usual
    places, copies = {name: place for place, name in enumerate(found)}, Counter(found)
    if absent := [repr(name) for name in wanted if name not in places]:
        raise _Mismatch(f"it lacks columns that the model needs: {listing(absent)}. It has: {listing(found)}")
    if repeated := [repr(name) for name in dict.fromkeys(wanted) if copies[name] > 1]:
        raise _Mismatch(
            f"it has several columns named {listing(repeated)}, in other places than before. "
            "Make the names unique, or restore the order"
        )
    return np.array([places[name] for name in wanted])


def _require_same(wanted: Features, found: Features) -> None:
    are_shaped = len(wanted.shape) > 1 and len(found.shape) > 1
    if wanted.count != found.count or (are_shaped and wanted.shape != found.shape):
        theirs, mine = (" x ".join(map(str, features.shape)) for features in (found, wanted))
        raise _Mismatch(f"its rows have {theirs} features, not {mine}")
    for column, (mine, theirs) in enumerate(zip(wanted.names or (), found.names or (), strict=False)):
        if mine != theirs:
            raise _Mismatch(f"its column {column} is {theirs!r}, not {mine!r}")
    if wanted.grid and found.grid:
        one, other = (grid.attributes.get("units") for grid in (wanted.grid, found.grid))
        if one and other and one != other:
            warn(f"The field is in {one!r} in one file and in {other!r} in another; neither is converted.")
        if difference := wanted.grid.difference(found.grid):
            raise _Mismatch(difference)
