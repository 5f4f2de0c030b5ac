"""The coordinates of a gridded field, which travel from the input through the model to the outputs."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import Array, to_json


@dataclass(frozen=True, eq=False)
class Coordinate:
    name: str
    dimensions: tuple[str, ...]
    values: Array
    attributes: dict[str, Any]

    def measures(self, axis: str) -> bool:
        """Whether this is "latitude" or "longitude", by the CF conventions or by its name."""
        direction = {"latitude": "n", "longitude": "e"}[axis]
        units = str(self.attributes.get("units", "")).lower().replace("degrees", "degree").replace("_", "")
        return (
            self.attributes.get("standard_name") == axis
            or units.startswith(f"degree{direction}")
            or self.name.lower() in (axis, axis[:3])
        )

    def stored(self, key: str) -> dict[str, Any]:
        about = {"name": self.name, "dimensions": self.dimensions, "attributes": self.attributes}
        return {f"{key}/values": self.values, f"{key}/description": to_json(about)}

    @classmethod
    def restore(cls, key: str, arrays: dict[str, Any]) -> "Coordinate | None":
        if f"{key}/values" not in arrays:
            return None
        about = json.loads(arrays[f"{key}/description"])
        return cls(about["name"], tuple(about["dimensions"]), arrays[f"{key}/values"], about["attributes"])


@dataclass(frozen=True, eq=False)
class Grid:
    variable: str
    attributes: dict[str, Any]
    dimensions: tuple[str, ...]  # of the features
    coordinates: tuple[Coordinate, ...]

    def per_cell(self, axis: str, shape: tuple[int, ...]) -> Array | None:
        """The "latitude" or "longitude" of every cell, if the grid has it."""
        for coordinate in self.coordinates:
            if coordinate.measures(axis):
                own = [self.dimensions.index(name) for name in coordinate.dimensions]
                values = coordinate.values.transpose(np.argsort(own))
                sizes = [size if number in own else 1 for number, size in enumerate(shape)]
                return np.broadcast_to(values.reshape(sizes), shape)
        return None

    def difference(self, other: "Grid") -> str | None:
        """How two grids of one shape differ in what both of them state."""
        if self.dimensions != other.dimensions and set(self.dimensions) == set(other.dimensions):
            return f"its axes are {other.dimensions}, not {self.dimensions}"
        theirs = {coordinate.name: coordinate.values for coordinate in other.coordinates}
        for coordinate in self.coordinates:
            mine, values = coordinate.values, theirs.get(coordinate.name, coordinate.values)
            if mine.shape != values.shape or not np.allclose(mine, values, 1e-6, 1e-6, equal_nan=True):
                return f"its {coordinate.name} has other values, or the same in another order"
        return None

    def stored(self) -> dict[str, Any]:
        about = {"variable": self.variable, "attributes": self.attributes, "dimensions": self.dimensions}
        arrays = {"grid/description": to_json(about)}
        for number, coordinate in enumerate(self.coordinates):
            arrays |= coordinate.stored(f"grid/{number}")
        return arrays

    @classmethod
    def restore(cls, arrays: dict[str, Any]) -> "Grid | None":
        if "grid/description" not in arrays:
            return None
        about = json.loads(arrays["grid/description"])
        coordinates: list[Coordinate] = []
        while coordinate := Coordinate.restore(f"grid/{len(coordinates)}", arrays):
            coordinates.append(coordinate)
        return cls(about["variable"], about["attributes"], tuple(about["dimensions"]), tuple(coordinates))
