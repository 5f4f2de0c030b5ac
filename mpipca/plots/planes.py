"""Features that form pictures: each level of each variable is one plane, a map or an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps

from mpipca.arrays import Array
from mpipca.labels.features import Features

_CHANNELS = (3, 4)  # a last axis of this length holds an image's colours
_REACH = 0.998  # the share of the values that the colours span
_MASKED = "#b8b8b8"


@dataclass(frozen=True)
class Plane:
    name: str
    variable: str
    units: str
    cells: Array  # the places of its features: (height, width, channels)
    degrees: tuple[Array, Array] | None  # each cell's longitude and latitude
    has_grid: bool

    def picture(self, vector: Array) -> Array:
        return vector[self.cells].mean(axis=2)

    def draw(self, axes: Any, vector: Array, colours: dict[str, Any]) -> Any:
        picture = self.picture(vector)
        if self.degrees is None:
            axes.set_axis_off()
            is_narrow = max(picture.shape) >= 4 * min(picture.shape)
            return axes.imshow(picture, aspect="auto" if is_narrow else "equal", **colours)
        axes.set(xlabel="longitude", ylabel="latitude")
        return axes.pcolormesh(*self.degrees, picture, rasterized=True, **colours)


def planes_of(features: Features) -> tuple[list[Plane], list[str]]:
    """And the names of the arrays that form none."""
    found = {owner: list(_planes(owner, part, place.start)) for owner, part, place in features.pieces()}
    left_out = [owner for owner, own in found.items() if not own]
    return [plane for own in found.values() for plane in own], left_out


def colours_for(values: Array, is_signed: bool) -> dict[str, Any]:
    if is_signed:
        reach = np.nanquantile(np.abs(values), _REACH) or 1
        return {"cmap": colormaps["RdBu_r"].with_extremes(bad=_MASKED), "vmin": -reach, "vmax": reach}
    greys = colormaps["gray_r"].with_extremes(bad=_MASKED)
    return {"cmap": greys, "vmin": np.nanmin(values), "vmax": np.nanmax(values)}


def _planes(owner: str, features: Features, start: int) -> Iterator[Plane]:
    grid, shape = features.grid, features.shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) < 2:
        return
    colour = [axes.pop()] if len(axes) == 3 and shape[axes[-1]] in _CHANNELS and not grid else []
    angles = [grid.per_cell(name, shape) for name in ("longitude", "latitude")] if grid else [None]
    varying = [{axis for axis in axes if one is not None and one.strides[axis]} for one in angles]
    has_angles = all(one is not None and np.isfinite(one).all() for one in angles)
    is_map = has_angles and all(varying) and len(set.union(*varying)) == 2
    shown = sorted(set.union(*varying), key=lambda axis: varying[1] != {axis}) if is_map else axes[-2:]
    others = [axis for axis in range(len(shape)) if axis not in shown + colour]
    layout = (-1, shape[shown[0]], shape[shown[1]], shape[colour[0]] if colour else 1)

    def layers(values: Any) -> Array:
        return np.transpose(values, others + shown + colour).reshape(layout)

    order, degrees = np.arange(layout[2]), None
    if is_map:
        order, longitudes = _eastward(layers(angles[0])[0, ..., 0])
        degrees = longitudes, layers(angles[1])[0, ..., 0][:, order]
    variable, units = (grid.variable, str(grid.attributes.get("units", ""))) if grid else (owner, "")
    places = np.ndindex(*(shape[axis] for axis in others))
    for cells, place in zip(layers(start + np.arange(features.count).reshape(shape)), places, strict=True):
        positions = zip(others, place, strict=True)
        levels = [_level(features, axis, at) for axis, at in positions if shape[axis] > 1]
        title = ", ".join([owner] * bool(owner) + levels)
        yield Plane(title, variable, units, cells[:, order], degrees, bool(grid))


def _eastward(longitudes: Array) -> tuple[Array, Array]:
    """An order of the columns that joins a region across the seam, and their longitudes without a jump."""
    steps, order = np.diff(longitudes[0]) % 360, np.arange(longitudes.shape[1])
    if (steps < 180).any() and steps.max() > 2 * np.median(steps) and steps.max() > 360 - steps.sum():
        order = np.roll(order, -1 - int(steps.argmax()))
    unwrapped = np.unwrap(np.unwrap(longitudes[:, order], period=360, axis=1), period=360, axis=0)
    return order, unwrapped - 360 * (unwrapped.max() > 360)


def _level(features: Features, axis: int, place: int) -> str:
    if features.grid is None:
        return f"layer {place}"
    name = features.grid.dimensions[axis]
    along = features.grid.along(name)
    return f"{name} {along.values[place]:g} {along.units}".strip() if along else f"{name} {place}"
