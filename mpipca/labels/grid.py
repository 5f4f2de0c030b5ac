"""The coordinates of a gridded field, which travel from the input through the model to the outputs."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, to_json

POSITION = "position along this axis of the input"  # the long_name of a coordinate that a selection adds
_DIRECTIONS = {"latitude": "degreen", "longitude": "degreee"}
_USUAL_NAMES = {
    "latitude": ("lat", "latitude", "nav_lat", "xlat"),
    "longitude": ("lon", "longitude", "nav_lon", "xlong"),
    "level": ("lev", "level", "plev", "pressure_level", "depth", "height"),
}
_VERTICAL = ("air_pressure", "depth", "height", "altitude", "model_level_number")
_HECTOPASCALS = {"pa": 0.01, "hpa": 1, "mb": 1, "mbar": 1, "millibar": 1, "millibars": 1}


@dataclass(frozen=True, eq=False)
class Coordinate:
    name: str
    dimensions: tuple[str, ...]
    values: Array
    attributes: dict[str, Any]

    @property
    def units(self) -> str:
        return str(self.attributes.get("units", ""))

    @property
    def is_time(self) -> bool:
        return " since " in self.units

    @property
    def meaning(self) -> str:
        """What it measures by the CF conventions, or else its name."""
        standard, axis = (str(self.attributes.get(name, "")) for name in ("standard_name", "axis"))
        units = self.units.lower().replace("degrees", "degree").replace("_", "")
        for meaning, direction in _DIRECTIONS.items():
            if standard == meaning or units.startswith(direction):
                return meaning
        if axis == "Z" or "positive" in self.attributes or standard in _VERTICAL or units in _HECTOPASCALS:
            return "level"
        usual = (meaning for meaning, names in _USUAL_NAMES.items() if self.name.lower() in names)
        return "time" if self.is_time else next(usual, standard or axis or self.name)

    @property
    def comparable(self) -> Array:
        """The values, with angles in degrees and pressures in hPa."""
        values, units = self.values.astype(DOUBLE), self.units.lower()
        return np.degrees(values) if units.startswith("rad") else values * _HECTOPASCALS.get(units, 1)

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop]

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
    coordinates: tuple[Coordinate, ...]  # one without dimensions holds for every cell, such as a level

    def find(self, word: str) -> Coordinate | None:
        """The coordinate of this name, or else of this meaning or of the one that the name usually has."""
        meaning = Coordinate(word, (), np.empty(0), {}).meaning
        by_meaning = (one for one in self.coordinates if one.meaning == meaning)
        return next((one for one in self.coordinates if one.name == word), next(by_meaning, None))

    def along(self, dimension: str) -> Coordinate | None:
        """The coordinate that tells the places of one axis apart."""
        own = [one for one in self.coordinates if one.dimensions == (dimension,)]
        return next((one for one in own if one.name == dimension), own[0] if len(own) == 1 else None)

    def spread(self, coordinate: Coordinate, values: Array, shape: tuple[int, ...]) -> Array:
        """Values that lie as a coordinate's do, for every cell."""
        own = [self.dimensions.index(name) for name in coordinate.dimensions]
        sizes = [size if number in own else 1 for number, size in enumerate(shape)]
        return np.broadcast_to(values.transpose(np.argsort(own).tolist()).reshape(sizes), shape)

    def per_cell(self, meaning: str, shape: tuple[int, ...]) -> Array | None:
        """The "latitude" or "longitude" of every cell in degrees, if the grid has it."""
        found = next((one for one in self.coordinates if one.meaning == meaning), None)
        return None if found is None else self.spread(found, found.comparable, shape)

    def cut(self, places: dict[str, Array]) -> "Grid":
        """With only these places of some axes. An axis without a coordinate gets one that tells them."""
        coordinates = []
        for coordinate in self.coordinates:
            values = coordinate.values
            for axis, dimension in enumerate(coordinate.dimensions):
                values = values.take(places[dimension], axis) if dimension in places else values
            coordinates.append(replace(coordinate, values=values))
        for dimension, own in places.items():
            if self.along(dimension) is None:
                coordinates.append(Coordinate(dimension, (dimension,), own, {"long_name": POSITION}))
        return replace(self, coordinates=tuple(coordinates))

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
