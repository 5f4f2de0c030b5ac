"""Scores: against time, or PC1 against PC2, as points or as a density built in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch

from mpipca.arrays import Array, as_dense, spans
from mpipca.errors import require
from mpipca.labels import times
from mpipca.labels.grid import Coordinate
from mpipca.labels.matching import settled
from mpipca.labels.rows import Label, as_texts
from mpipca.options import PathLike
from mpipca.plots import style
from mpipca.sources.base import Source

_MOST_POINTS, _MOST_NAMES, _SERIES = 5000, 60, 4
_PIECE_ROWS, _PIECE_VALUES = 2**17, 2**21
_PALETTE = np.array([*colormaps["tab10"](range(10)), *colormaps["Dark2"](range(7))])[:, :3]
_NO_VALUE = (0.8, 0.8, 0.8)

Pieces = Callable[[], Iterator[tuple[Array, Array | None]]]  # points, and their colours


@dataclass
class Colouring:
    """Few values, and text, get a colour each. Other numbers lie on a scale."""

    name: str
    label: Label
    is_code: bool = False  # its numbers only name things
    classes: dict[str, int] = field(default_factory=dict)
    scale: ScalarMappable | None = None

    def survey(self, n_rows: int) -> None:
        distinct: set[Any] = set()
        low, high, is_number = np.inf, -np.inf, True
        for part in spans(0, n_rows, _PIECE_ROWS):
            values = settled(self.label.read(part.start, part.stop))
            if is_number := is_number and values.dtype.kind in "iuf":
                values = values[np.isfinite(values) & ~(self.is_code & (values < 0))]
                low = values.astype(float).min(initial=low)
                high = values.astype(float).max(initial=high)
            if len(distinct) <= _MOST_POINTS:
                distinct |= set(np.unique(values).tolist() if is_number else as_texts(values)) - {""}
        if is_number and len(distinct) > len(_PALETTE) and not self.is_code:
            palette = colormaps["viridis"].with_extremes(bad=_NO_VALUE)
            self.scale = ScalarMappable(Normalize(low, high), palette)
        ordered = sorted(distinct, key=None if is_number else str)
        self.classes = {str(value): number for number, value in enumerate(ordered)}

    def colours(self, part: slice) -> Array:
        values = settled(self.label.read(part.start, part.stop))
        if self.scale:
            return np.asarray(self.scale.to_rgba(values.astype(float)))[:, :3]
        values = np.array(as_texts(values)) if values.dtype.kind == "O" else values
        distinct, places = np.unique(values, return_inverse=True)
        numbers = [self.classes.get(text, -1) for text in as_texts(distinct)]
        return np.array([_NO_VALUE if one < 0 else _PALETTE[one % len(_PALETTE)] for one in numbers])[places]

    def explain(self, figure: Any, axes: Any) -> None:
        if self.scale:
            figure.colorbar(self.scale, ax=axes, label=style.label(self.name))
        elif len(self.classes) <= len(_PALETTE):
            handles = [Patch(color=_PALETTE[number]) for number in self.classes.values()]
            labels = map(style.label, self.classes)
            figure.legend(handles, labels, title=style.label(self.name), loc="outside right center")
        else:
            axes.set_title(f"{axes.get_title()}, by {style.label(self.name)}; colours repeat")


def draw(scores: Source, colouring: Colouring | None, count: int | None, output: PathLike) -> None:
    along = scores.row_labels.coordinate
    if along and along.is_time and colouring is None:
        return _against_time(scores, along, min(count or _SERIES, scores.features.count), output)
    n = scores.n_rows
    has_two = scores.features.count > 1
    require(has_two, f"{scores.name} holds one component, and the plot needs two. Fit with -k 2 or more.")
    if colouring:
        colouring.survey(n)

    def points_of(rows: slice) -> Array:
        return as_dense(scores.read(rows, np.arange(2)))

    def pieces() -> Iterator[tuple[Array, Array | None]]:
        for part in spans(0, n, max(_MOST_POINTS, min(_PIECE_ROWS, _PIECE_VALUES // scores.features.count))):
            points = points_of(part)
            kept = np.isfinite(points[:, 0] + points[:, 1])
            yield points[kept], colouring.colours(part)[kept] if colouring else None

    def compose(figure: Any) -> None:
        axes = figure.subplots()
        axes.set(xlabel="PC1", ylabel="PC2", title=f"Scores of {n:,} rows")
        if n > _MOST_POINTS:
            _density(axes, pieces, n)
        else:
            points, colours = next(pieces())
            ink = style.BLUE if colours is None else colours
            axes.scatter(*points.T, s=14 if n < 500 else 5, c=ink, linewidths=0)
        if (names := scores.row_labels.names) and n <= _MOST_NAMES:
            for name, point in zip(as_texts(names.read(0, n)), points_of(slice(0, n)), strict=True):
                axes.annotate(style.label(name), point, (3, 3), textcoords="offset points", fontsize=7)
        if colouring:
            colouring.explain(figure, axes)

    return style.save(output, compose, (7.5, 6))


def _against_time(scores: Source, along: Coordinate, count: int, output: PathLike) -> None:
    series = np.asarray(scores.read(slice(0, scores.n_rows), np.arange(count)), float)
    if times.calendar_of(along) in times.REAL_CALENDARS:
        moments = times.as_text(along).astype("M8[s]")
    else:
        moments = np.array([date.year + (date.dayofyr - 1) / 365 for date in times.dates_of(along)])
    restarts = 1 + np.flatnonzero(np.diff(along.values) < 0)  # as the members of an ensemble do

    def compose(figure: Any) -> None:
        panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
        for number, axes in enumerate(panels):
            axes.axhline(0, color=style.GREY, linewidth=0.6)
            runs = np.split(series[:, number], restarts)
            for when, values in zip(np.split(moments, restarts), runs, strict=True):
                axes.plot(when, values, color=style.BLUE, linewidth=0.9)
            axes.set_ylabel(f"PC{number + 1}")
        panels[0].set_title("Scores against time")
        panels[-1].set_xlabel(style.label(along.name))

    style.save(output, compose, (8, 0.8 + 1.3 * count))


def _density(axes: Any, pieces: Pieces, n: int) -> None:
    bins = int(np.clip(np.sqrt(n) / 1.5, 64, 512))
    clouds = (points for points, _ in pieces() if len(points))
    ends = np.array([[points.min(axis=0), points.max(axis=0)] for points in clouds], float)
    require(ends.size, "Every row of the scores was dropped, so there is nothing to draw.")
    low = ends[:, 0].min(axis=0)
    size = np.maximum(ends[:, 1].max(axis=0) - low, 1e-30)
    counts, inks = np.zeros(bins * bins), np.zeros((3, bins * bins))
    for points, colours in pieces():
        x, y = (((points[:, i] - low[i]) * (bins / size[i])).astype(np.intp) for i in (0, 1))
        cells = np.minimum(y, bins - 1) * bins + np.minimum(x, bins - 1)
        counts += np.bincount(cells, minlength=counts.size)
        for ink, shades in () if colours is None else zip(inks, colours.T, strict=True):
            ink += np.bincount(cells, shades, counts.size)
    extent = low[0], low[0] + size[0], low[1], low[1] + size[1]
    placement = {"origin": "lower", "aspect": "auto", "extent": extent}
    if inks.any():  # a cell has its rows' mean colour, and its opacity shows their number
        opacity = (counts > 0) * (0.25 + 0.75 * np.log1p(counts) / np.log1p(counts.max()))
        picture = np.vstack([inks / np.maximum(counts, 1), opacity]).clip(0, 1)
        axes.imshow(picture.T.reshape(bins, bins, 4), **placement)
    else:
        density = np.ma.masked_equal(counts, 0).reshape(bins, bins)
        shown = axes.imshow(density, norm=LogNorm(), cmap="viridis", **placement)
        axes.figure.colorbar(shown, label="rows in a cell")
