"""Rows that lie along two sample axes, such as a cube's pixels, as maps of their scores or clusters."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap

from mpipca.arrays import Array, as_dense, spans
from mpipca.labels.features import Features, flat_index
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import FILE, as_coordinate, as_texts
from mpipca.labels.times import as_text
from mpipca.options import PathLike
from mpipca.plots import style
from mpipca.plots.colouring import NO_VALUE, PALETTE, Colouring
from mpipca.plots.planes import Plane, colours_for, has_both_signs, planes_of
from mpipca.sources.base import Source

_MOST_PIXELS = 1000  # along a side; of more, every so many are drawn
_MOST_SCENES = 4
_PIECE_VALUES = 2**21
_PANEL_WIDTH = 3.6  # inches
_PER_LINE = 3  # panels


@dataclass(frozen=True)
class Scene:
    """One picture's pixels: of one file, say, or of one time."""

    title: str
    rows: Array  # those that are drawn, rising
    plane: Plane


def scenes_of(source: Source) -> list[Scene]:
    """The first few pictures that a source's rows form; none unless they lie along two axes of space."""
    labels, axes = source.row_labels, source.row_labels.axes
    if axes is None:
        return []
    strides = [math.prod(axes.shape[axis + 1 :]) for axis in range(len(axes.shape))]
    times = labels.coordinate.values if labels.coordinate and labels.coordinate.is_time else None
    long = (axis for axis, size in enumerate(axes.shape) if size > 1 and axes.names[axis] != FILE)
    shown = [axis for axis in long if times is None or times[0] == times[strides[axis]]][-2:]
    if len(shown) < 2:
        return []
    others = [axis for axis in range(len(strides)) if axis not in shown]
    step = -(-max(axes.shape[axis] for axis in shown) // _MOST_PIXELS)
    sides = [np.arange(0, size, min(step, size - 1) or 1) for size in axes.shape]
    scenes = []
    for place in islice(np.ndindex(*(axes.shape[axis] for axis in others)), _MOST_SCENES):
        for axis, at in zip(others, place, strict=True):
            sides[axis] = np.array([at])
        rows = flat_index(sides, axes.shape)
        shape = tuple(len(sides[axis]) for axis in shown)
        names = tuple(axes.names[axis] for axis in shown)
        plane = planes_of(Features(shape, grid=_grid(source, names, rows.reshape(shape))))[0][0]
        titles = (
            _level(source, axes.names[axis], int(rows[0]), at)
            for axis, at in zip(others, place, strict=True)
            if axes.shape[axis] > 1
        )
        scenes.append(Scene(", ".join(titles), rows, plane))
    return scenes


def draw_values(
    source: Source, scenes: list[Scene], titles: dict[int, str], heading: str, path: PathLike
) -> None:
    """Save a figure with a map of each of these columns, in each scene."""
    values = [_read(source, scene.rows, np.array(list(titles))) for scene in scenes]
    colours = [colours_for(own, has_both_signs(own), "viridis") for own in np.concatenate(values).T]
    per_line = len(titles) if len(scenes) > 1 else min(_PER_LINE, len(titles))

    def compose(figure: Any) -> None:
        panels = iter(style.panels(figure, len(scenes) * len(titles), per_line, heading))
        for scene, own in zip(scenes, values, strict=True):
            for number, title in enumerate(titles.values()):
                axes = next(panels)
                drawn = scene.plane.draw(axes, own[:, number], colours[number])
                axes.set_title(f"{title}\n{style.label(scene.title, 40)}".strip())
                figure.colorbar(drawn, ax=axes, shrink=0.8, pad=0.02)

    style.save(path, compose, _inches(scenes[0], len(scenes) * len(titles), per_line))


def draw_clusters(source: Source, scenes: list[Scene], colouring: Colouring, path: PathLike) -> None:
    """Save a figure with a map of the clusters in each scene."""
    colouring.survey(source.n_rows)
    count = max(map(int, colouring.classes), default=0) + 1
    inks = [PALETTE[colouring.classes.get(str(cluster), 0) % len(PALETTE)] for cluster in range(count)]
    palette = ListedColormap(inks).with_extremes(under=NO_VALUE)
    colours = {"cmap": palette, "vmin": -0.5, "vmax": count - 0.5}
    per_line = min(2, len(scenes))

    def compose(figure: Any) -> None:
        panels = style.panels(figure, len(scenes), per_line, f"Clusters of {source.n_rows:,} rows")
        for axes, scene in zip(panels, scenes, strict=True):
            scene.plane.draw(axes, _read(source, scene.rows, np.arange(1))[:, 0], colours, are_codes=True)
            axes.set_title(style.label(scene.title, 40))
        colouring.explain(figure, panels[0])

    width, height = _inches(scenes[0], len(scenes), per_line)
    style.save(path, compose, (1.6 * width + 1, 1.6 * height))


def _read(source: Source, rows: Array, columns: Array) -> Array:
    parts = spans(0, len(rows), _PIECE_VALUES // source.features.count)
    return np.concatenate([as_dense(source.read(rows[part]))[:, columns] for part in parts], dtype=float)


def _grid(source: Source, names: tuple[str, ...], rows: Array) -> Grid:
    """The coordinates of the pixels, whose rows are given as a picture."""
    coordinates = []
    for name in source.row_labels.of_grid:
        label = as_coordinate(name, source.row_labels.columns[name], source.n_rows)
        if isinstance(label, Coordinate) and name in names:
            line = rows[:, 0] if name == names[0] else rows[0]
            coordinates.append(replace(label, dimensions=(name,), values=label.values[line], shifts=None))
        elif isinstance(label, Coordinate) and label.is_angle:
            coordinates.append(replace(label, dimensions=names, values=label.values[rows]))
    return Grid("", {}, names, tuple(coordinates))


def _level(source: Source, name: str, row: int, place: int) -> str:
    label = source.row_labels.columns.get(name)
    if isinstance(label, Coordinate) and label.is_time:
        return str(as_text(label.changed(lambda values: values[row : row + 1]))[0])
    return f"{name} {as_texts(label.read(row, row + 1))[0] if label else place}"


def _inches(scene: Scene, count: int, per_line: int) -> tuple[float, float]:
    height, width, _ = scene.plane.cells.shape
    panel_height = 0.8 * _PANEL_WIDTH * float(np.clip(height / width, 0.4, 1.6)) + 0.5
    return per_line * _PANEL_WIDTH, math.ceil(count / per_line) * panel_height + 0.4
