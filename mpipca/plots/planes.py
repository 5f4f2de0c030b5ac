"""Features that form pictures: each level of each variable is one plane, a map or an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps

from mpipca.arrays import Array
from mpipca.labels.features import Features
from mpipca.labels.grid import Coordinate, Grid
from mpipca.plots import style

_CHANNELS = (3, 4)  # a last axis of this length holds an image's colours
_REACH = 0.998  # the share of the values that the colours span
_MASKED = "#b8b8b8"


@dataclass(frozen=True)
class Plane:
    """The features of one level of one variable, which form a picture."""

    name: str
    variable: str
    units: str
    cells: Array  # the places of its features: (height, width, channels)
    places: tuple[Array, Array] | None  # of the cells, across and upward
    axis_titles: tuple[str, str]
    has_grid: bool

    def picture(self, vector: Array) -> Array:
        """A vector's values in this plane, as a two-dimensional array."""
        return vector[self.cells].mean(axis=2)

    def draw(self, axes: Any, vector: Array, colours: dict[str, Any], are_codes: bool = False) -> Any:
        """Draw a vector's values in this plane. Codes, such as clusters, are never blended."""
        picture = self.picture(vector)
        if self.places is None:
            axes.set_axis_off()
            aspect = "auto" if max(picture.shape) >= 4 * min(picture.shape) else "equal"
            return axes.imshow(
                picture, aspect=aspect, interpolation="nearest" if are_codes else None, **colours
            )
        axes.set(xlabel=self.axis_titles[0], ylabel=self.axis_titles[1])
        if self.places[0].ndim == 1:  # no angles, but perhaps metres from far away
            axes.ticklabel_format(style="plain", useOffset=False)
            axes.locator_params(nbins=4)
            across, upward = (title.partition(" (")[2] for title in self.axis_titles)
            axes.set_aspect("equal" if across and across == upward else "auto")
        return axes.pcolormesh(*self.places, picture, rasterized=True, **colours)


def planes_of(features: Features) -> tuple[list[Plane], list[str]]:
    """The planes that some features form, and the names of the arrays that form none."""
    found = {owner: list(_planes(owner, part, place.start)) for owner, part, place in features.pieces()}
    left_out = [owner for owner, own in found.items() if not own]
    return [plane for own in found.values() for plane in own], left_out


def has_both_signs(values: Array) -> bool:
    return bool(np.nanmin(values, initial=0) < 0 < np.nanmax(values, initial=0))


def colours_for(values: Array, is_signed: bool, unsigned: str = "gray_r") -> dict[str, Any]:
    """The colour map and its limits for these values, as Matplotlib's keywords."""
    if is_signed:
        reach = np.nanquantile(np.abs(values), _REACH) or 1
        return {"cmap": colormaps["RdBu_r"].with_extremes(bad=_MASKED), "vmin": -reach, "vmax": reach}
    palette = colormaps[unsigned].with_extremes(bad=_MASKED)
    return {"cmap": palette, "vmin": np.nanmin(values), "vmax": np.nanmax(values)}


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

    order = np.arange(layout[2])
    centres = None
    titles = ("longitude", "latitude")
    if is_map:
        order, longitudes = _eastward(layers(angles[0])[0, ..., 0])
        centres = longitudes, layers(angles[1])[0, ..., 0][:, order]
    elif grid and (across := _scale(grid, shown[1])) and (upward := _scale(grid, shown[0])):
        centres = (across.values, upward.values)
        titles = (axis_title(across), axis_title(upward))
    variable, units = (grid.variable, str(grid.attributes.get("units", ""))) if grid else (owner, "")
    places = np.ndindex(*(shape[axis] for axis in others))
    for cells, place in zip(layers(start + np.arange(features.count).reshape(shape)), places, strict=True):
        positions = zip(others, place, strict=True)
        levels = [_level(features, axis, at) for axis, at in positions if shape[axis] > 1]
        title = ", ".join([owner] * bool(owner) + levels)
        yield Plane(title, variable, units, cells[:, order], centres, titles, bool(grid))


def axis_title(coordinate: Coordinate) -> str:
    return style.label(coordinate.name + (f" ({coordinate.units})" if coordinate.units else ""), 40)


def _scale(grid: Grid, axis: int) -> Coordinate | None:
    """The axis' coordinate, if it measures something: one that only counts is a picture's, from the top."""
    found = grid.along(grid.dimensions[axis])
    if found is None or found.is_text or found.is_time or not (found.units or found.values.dtype.kind == "f"):
        return None
    steps = np.diff(found.values)
    return found if (steps > 0).all() or (steps < 0).all() else None


def _eastward(longitudes: Array) -> tuple[Array, Array]:
    """An order of the columns that joins a region across the seam, and their longitudes without a jump."""
    steps = np.diff(longitudes[0]) % 360
    order = np.arange(longitudes.shape[1])
    if (steps < 180).any() and steps.max() > 2 * np.median(steps) and steps.max() > 360 - steps.sum():
        order = np.roll(order, -1 - int(steps.argmax()))
    unwrapped = np.unwrap(np.unwrap(longitudes[:, order], period=360, axis=1), period=360, axis=0)
    return order, unwrapped - 360 * (unwrapped.max() > 360)


def _level(features: Features, axis: int, place: int) -> str:
    if features.grid is None:
        return f"layer {place}"
    name = features.grid.dimensions[axis]
    along = features.grid.along(name)
    if along is None:
        return f"{name} {place}"
    return f"{name} {along.values[place]:{'' if along.is_text else 'g'}} {along.units}".strip()
