"""Arrays with named axes, and the one path from their stored values to coordinates, gaps and times."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import Array, DType, to_json
from mpipca.errors import note
from mpipca.labels import times
from mpipca.labels.grid import SAMPLE_AXES, Coordinate
from mpipca.labels.rows import as_texts
from mpipca.sources.decoding import packing
from mpipca.sources.decoding.packing import Packing
from mpipca.storage.hdf5 import text

_HELPER_ATTRIBUTES = "bounds climatology coordinates grid_mapping ancillary_variables cell_measures".split()
_NOT_COPIED = {*packing.ATTRIBUTES, *_HELPER_ATTRIBUTES, "actual_range", SAMPLE_AXES}
_NOT_A_TIME = np.iinfo(np.int64).min  # as NumPy and xarray store it


@dataclass(frozen=True)
class Variable:
    """An array with named axes. NetCDF, Zarr and xarray all describe theirs so, and are read alike."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: DType
    attributes: Mapping[str, Any]
    read: Callable[[Any], Any]  # the stored values at an index
    unwritten: Any = None  # the format's own mark of a gap
    companion: "Variable | None" = None  # of times: their bounds, or the times whose dates count

    def packing(self, ignores_valid_range: bool = False) -> Packing | None:
        """The packing that its attributes declare, if any."""
        return Packing.declared(self.name, self.attributes, self.dtype, self.unwritten, ignores_valid_range)

    @property
    def plain_attributes(self) -> dict[str, Any]:
        """The attributes that stay true of the unpacked values, as JSON holds them."""
        return {
            str(name): text(value) if isinstance(value, bytes) else json.loads(to_json(value))
            for name, value in self.attributes.items()
            if name not in _NOT_COPIED and not str(name).startswith("_")
        }

    def coordinate(self, index: Any = ...) -> Coordinate:
        """Its values at an index as numbers with NaN for gaps, or as text."""
        values = np.asarray(self.read(index))
        attributes = self.plain_attributes
        if values.dtype.kind in "Mm" or (values.size and hasattr(values.flat[0], "calendar")):
            dated = times.from_dates(self.name, values)
            values = dated.values
            attributes = attributes | dated.attributes
        elif values.dtype.kind == "b":
            values = values.astype(np.int8)
            attributes |= {"dtype": "bool"}  # xarray's way
        elif values.dtype.kind in "iuf":
            values = self._unpacked(values)
        else:
            values = np.array(as_texts(values.reshape(-1)), object).reshape(values.shape)
        found = Coordinate(self.name, self.dimensions, values, attributes)
        if found.is_projection:
            # Its value means nothing, and is often unwritten.
            return replace(found, values=np.zeros((), np.int32))
        return _with_shifts(found, self.companion.coordinate()) if self.companion and found.is_time else found

    def _unpacked(self, values: Array) -> Array:
        """A coordinate's stored values as numbers.

        Its valid range is not applied, since that is often stale.
        """
        declared = self.packing(ignores_valid_range=True)
        if declared:
            unpacked = declared.unpack(values.reshape(-1)).reshape(values.shape)
            stays_whole = values.dtype.kind != "f" and not (declared.is_scaled or np.isnan(unpacked).any())
            values = values.astype(declared.stored) if stays_whole else unpacked
        is_gap = values == _NOT_A_TIME
        return np.where(is_gap, np.nan, values) if is_gap.any() else values


def _with_shifts(stamps: Coordinate, companion: Coordinate) -> Coordinate:
    """Times with their shifts to the dates that count, from their bounds or from those dates themselves."""
    if companion.is_time:
        companion = times.converted(companion.name, companion, stamps, is_quiet=True)
    if companion.values.shape == stamps.values.shape and companion.is_time:
        return replace(stamps, shifts=companion.values - stamps.values)
    if companion.values.shape != (*stamps.values.shape, 2) or companion.is_text:
        return stamps
    found = times.within_bounds(stamps, companion.values)
    if found.shifts is not None:
        note(f"{stamps.name} is stamped at the ends of its bounds, so each row counts for their middle.")
    return found


def fields_among(variables: Mapping[str, Variable]) -> list[str]:
    """The names of the variables that are neither coordinates nor another variable's helpers."""
    listed = (one.attributes.get(name, "") for one in variables.values() for name in _HELPER_ATTRIBUTES)
    helpers = {word for words in listed for word in str(words).split()}

    def is_field(variable: Variable) -> bool:
        is_bounds = variable.name.endswith(("_bnds", "_bounds"))
        is_helper = is_bounds or variable.name in {*helpers, *variable.dimensions}
        return bool(variable.shape) and variable.dtype.kind in "iuf" and not is_helper

    return [name for name, variable in variables.items() if is_field(variable)]


def coordinates_of(
    field: Variable, find: Callable[[str], Variable | None], further: list[str] | None = None
) -> list[Variable]:
    """The variables that label a field's axes, and the `further` ones that it names. `find` gives each."""
    further = str(field.attributes.get("coordinates", "")).split() if further is None else further
    names = dict.fromkeys([*field.dimensions, *further, str(field.attributes.get("grid_mapping"))])
    are_means = "time: point" not in str(field.attributes.get("cell_methods"))
    found = []
    for name in names:
        one = None if name.endswith(times.IN_CALENDAR) else find(name)
        if one and set(one.dimensions) <= set(field.dimensions):
            bounds = find(str(one.attributes.get("bounds"))) if are_means else None
            found.append(replace(one, companion=find(name + times.IN_CALENDAR) or bounds))
    return found
