"""The coordinates of a gridded field, which travel from the input through the model to the outputs."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, to_json

POSITION = "position along this axis of the input"  # the long_name of a coordinate that a selection adds
SAMPLE_AXES = "sample_axes"  # the attribute by which a result names them, with commas between
_DIRECTIONS = {"latitude": "degreen", "longitude": "degreee"}
_USUAL_NAMES = {
    "latitude": ("lat", "latitude", "nav_lat", "xlat"),
    "longitude": ("lon", "longitude", "nav_lon", "xlong"),
    "level": ("lev", "level", "plev", "pressure_level", "depth", "height"),
}
_VERTICAL = ("air_pressure", "depth", "height", "altitude", "model_level_number")
_PRESSURES = {"pa": 1, "hpa": 100, "mb": 100, "mbar": 100, "millibar": 100}
_DURATIONS = {"nanosecond": 1e-9, "microsecond": 1e-6, "millisecond": 1e-3, "second": 1, "sec": 1}
_DURATIONS |= {"minute": 60, "min": 60, "hour": 3600, "hr": 3600, "h": 3600, "day": 86400, "d": 86400}
_LENGTHS = {"nm": 1e-9, "nanometer": 1e-9, "um": 1e-6, "µm": 1e-6, "micrometer": 1e-6, "micron": 1e-6}
_LENGTHS |= {"mm": 1e-3, "cm": 1e-2, "m": 1, "meter": 1, "km": 1e3, "kilometer": 1e3}
_ROUNDING = 1e-6  # of a value that was stored in float32, or summed up in steps
_OF_SPACING = 0.01  # by which two values of an axis may differ at most, and still be one place


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Numbers, or text as objects, along some axes. Times are numbers, such as "days since 2000"."""

    name: str
    dimensions: tuple[str, ...]
    values: Array
    attributes: dict[str, Any]
    # From each time to the one whose date counts: that of its zone, or the middle of its mean's interval.
    shifts: Array | None = None
    is_zoned: bool = False  # the shifts are those of a time zone

    @property
    def units(self) -> str:
        return str(self.attributes.get("units", ""))

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O"

    @property
    def is_time(self) -> bool:
        return " since " in self.units and not self.is_text

    @property
    def is_angle(self) -> bool:
        """Whether it is a latitude or a longitude."""
        return self.meaning in _DIRECTIONS and not self.is_text

    @property
    def is_projection(self) -> bool:
        """Whether it only holds, in its attributes, the map projection of other coordinates."""
        return not self.dimensions and any(
            name in self.attributes for name in ("grid_mapping_name", "crs_wkt")
        )

    @property
    def meaning(self) -> str:
        """What it measures by the CF conventions, or else its name."""
        standard, axis = (str(self.attributes.get(name, "")) for name in ("standard_name", "axis"))
        units = self.units.lower().replace("degrees", "degree").replace("_", "")
        for meaning, direction in _DIRECTIONS.items():
            if standard == meaning or units.startswith(direction):
                return meaning
        if axis == "Z" or "positive" in self.attributes or standard in _VERTICAL or self._unit in _PRESSURES:
            return "level"
        usual = (meaning for meaning, names in _USUAL_NAMES.items() if self.name.lower() in names)
        return "time" if self.is_time else next(usual, standard or axis or self.name)

    @property
    def in_calendar(self) -> Array:
        """The times whose dates count."""
        return self.values if self.shifts is None else self.values + self.shifts

    @property
    def in_degrees(self) -> Array:
        values = self.values.astype(DOUBLE)
        return np.degrees(values) if self._unit.startswith("rad") else values

    @cached_property
    def slack(self) -> float:
        """How far a number, or an angle in degrees, may lie from one of its values and still mean it."""
        if self.is_angle:
            return _ROUNDING * (360 if self.meaning == "longitude" else 90)
        if self.values.dtype.kind != "f":
            return 0
        distinct = np.unique(self.values[np.isfinite(self.values)]).astype(DOUBLE)
        spacing = np.diff(distinct).min(initial=np.inf)
        return float(min(_ROUNDING * np.abs(distinct).max(initial=0), _OF_SPACING * spacing))

    def in_units_of(self, other: "Coordinate") -> Array | None:
        """Its pressures, durations or lengths in another's units; None if those are of no such kind."""
        for sizes in (_PRESSURES, _LENGTHS, _DURATIONS):
            if self._unit in sizes and other._unit in sizes:
                factor = sizes[self._unit] / sizes[other._unit]
                return self.values if factor == 1 else self.values.astype(DOUBLE) * factor
        return None

    def changed(self, change: Callable[[Array], Array]) -> "Coordinate":
        """The coordinate with its values picked or arranged by a function."""
        shifts = None if self.shifts is None else change(self.shifts)
        return replace(self, values=change(self.values), shifts=shifts)

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop]

    def stored(self, key: str) -> dict[str, Any]:
        about: dict[str, Any] = {
            "name": self.name,
            "dimensions": self.dimensions,
            "attributes": self.attributes,
        }
        about |= {"is_zoned": True} if self.is_zoned else {}
        values = self.values.tolist() if self.is_text else self.values
        shifts = {} if self.shifts is None else {f"{key}/shifts": self.shifts}
        return {f"{key}/values": values, f"{key}/description": to_json(about), **shifts}

    @classmethod
    def restore(cls, key: str, arrays: dict[str, Any]) -> "Coordinate | None":
        if f"{key}/values" not in arrays:
            return None
        about = json.loads(arrays[f"{key}/description"])
        values = arrays[f"{key}/values"]
        return cls(
            about["name"],
            tuple(about["dimensions"]),
            np.array(values, object) if isinstance(values, list) else values,
            about["attributes"],
            arrays.get(f"{key}/shifts"),
            about.get("is_zoned", False),
        )

    @property
    def _unit(self) -> str:
        """The units in one spelling."""
        units = self.units.lower().replace("metre", "meter").replace("μ", "µ")
        return {"s": "second", "ms": "millisecond"}.get(units, units.removesuffix("s"))


@dataclass(frozen=True, eq=False)
class Grid:
    """The axes of a field's features, with their coordinates, and the field's own name and attributes."""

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
        numbers = [one for one in own if not one.is_text]
        names = (one for one in own if one.is_text and len(set(one.values)) == len(one.values))
        named = (one for one in own if one.name == dimension)
        return next(named, numbers[0] if len(numbers) == 1 else next(names, None))

    def broadcast(self, coordinate: Coordinate, values: Array, shape: tuple[int, ...]) -> Array:
        """Values that lie along a coordinate's axes, repeated for every cell of a grid of this shape."""
        own = [self.dimensions.index(name) for name in coordinate.dimensions]
        sizes = [size if number in own else 1 for number, size in enumerate(shape)]
        return np.broadcast_to(values.transpose(np.argsort(own).tolist()).reshape(sizes), shape)

    def per_cell(self, meaning: str, shape: tuple[int, ...]) -> Array | None:
        """The "latitude" or "longitude" of every cell in degrees, if the grid has it."""
        found = next((one for one in self.coordinates if one.is_angle and one.meaning == meaning), None)
        return None if found is None else self.broadcast(found, found.in_degrees, shape)

    def cut(self, places: dict[str, Array]) -> "Grid":
        """The grid with only these places of some axes.

        An axis without a coordinate gets one that tells them.
        """
        coordinates = []
        for coordinate in self.coordinates:
            for axis, dimension in enumerate(coordinate.dimensions):
                if dimension in places:
                    coordinate = coordinate.changed(partial(np.take, indices=places[dimension], axis=axis))
            coordinates.append(coordinate)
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


def projection_among(coordinates: Iterable[Coordinate]) -> dict[str, str]:
    """The attribute by which a field names its map projection, if it has one."""
    return next(({"grid_mapping": one.name} for one in coordinates if one.is_projection), {})
