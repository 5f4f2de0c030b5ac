"""Scores against time, or against each other as points or as a density built in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator

from mpipca.arrays import Array, as_dense, spans
from mpipca.errors import require
from mpipca.labels import times
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import NAMES, as_texts
from mpipca.options import PathLike
from mpipca.plots import style
from mpipca.plots.colouring import PALETTE, Colouring
from mpipca.sources.base import Source

_MOST_POINTS = 5000
_MOST_NAMES = 60
_PIECE_ROWS = 2**17
_PIECE_VALUES = 2**21

Pieces = Callable[[], Iterator[tuple[Array, Array | None]]]  # points, and their colours


def draw_scatter(
    scores: Source, titles: dict[int, str], colouring: Colouring | None, output: PathLike
) -> None:
    """Save a figure of two components against each other. `titles` has theirs, by their columns."""
    n = scores.n_rows
    across, upward = titles.values()
    if colouring:
        colouring.survey(n)

    def points_of(rows: slice) -> Array:
        return as_dense(scores.read(rows))[:, list(titles)]

    def pieces() -> Iterator[tuple[Array, Array | None]]:
        for part in spans(0, n, max(_MOST_POINTS, min(_PIECE_ROWS, _PIECE_VALUES // scores.features.count))):
            points = points_of(part)
            kept = np.isfinite(points[:, 0] + points[:, 1])
            yield points[kept], colouring.colours(part)[kept] if colouring else None

    def compose(figure: Any) -> None:
        axes = figure.subplots()
        axes.set(xlabel=across, ylabel=upward, title=f"Scores of {n:,} rows")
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


def draw_series(scores: Source, along: Coordinate, titles: dict[int, str], output: PathLike) -> None:
    """Save a figure of these components against time."""
    series = np.asarray(scores.read(slice(0, scores.n_rows), np.array(list(titles))), float)
    moments = _moments(along)
    numbers = along.values.astype(float)
    is_falling = (np.diff(numbers) < 0).all()
    restarts = 1 + np.flatnonzero((np.diff(numbers) < 0) & ~is_falling)  # as the members of an ensemble do

    def compose(figure: Any) -> None:
        panels = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
        for axes, values, title in zip(panels, series.T, titles.values(), strict=True):
            axes.axhline(0, color=style.GREY, linewidth=0.6)
            for run in np.split(np.arange(len(numbers)), restarts):
                style.broken_line(axes, moments[run], values[run], numbers[run])
            axes.set_ylabel(title.replace(" (", "\n("))
        panels[0].set_title("Scores against time")
        panels[-1].set_xlabel(style.label("time" if along.name == NAMES else along.name))

    style.save(output, compose, (8, 0.8 + 1.3 * len(titles)))


def draw_regimes(clusters: Array, along: Coordinate, output: PathLike) -> None:
    """Save a figure of each row's cluster against time."""
    is_kept = clusters >= 0

    def compose(figure: Any) -> None:
        axes = figure.subplots()
        inks = PALETTE[clusters[is_kept] % len(PALETTE)]
        axes.scatter(_moments(along)[is_kept], clusters[is_kept], s=120, c=inks, marker="|", rasterized=True)
        axes.set(title="Clusters against time", xlabel=style.label(along.name), ylabel="cluster")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.margins(y=0.15)

    style.save(output, compose, (8, 3))


def _moments(along: Coordinate) -> Array:
    """Dates, or years with their fractions where NumPy has no such calendar."""
    if (dates := times.as_datetimes(along)) is not None:
        return dates
    return np.array(
        [date.year + (date.dayofyr - 1) / 365 if date else np.nan for date in times.dates_of(along)]
    )


def _density(axes: Any, pieces: Pieces, n: int) -> None:
    bins = int(np.clip(np.sqrt(n) / 1.5, 64, 512))
    clouds = (points for points, _ in pieces() if len(points))
    ends = np.array([[points.min(axis=0), points.max(axis=0)] for points in clouds], float)
    require(ends.size, "Every row of the scores was dropped, so there is nothing to draw.")
    low = ends[:, 0].min(axis=0)
    size = np.maximum(ends[:, 1].max(axis=0) - low, 1e-30)
    counts = np.zeros(bins * bins)
    inks = np.zeros((3, bins * bins))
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
