"""A model at a glance: its variances or sizes, and its components or centres in the features' own form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import Array, as_dense
from mpipca.errors import listing, require
from mpipca.labels import times
from mpipca.labels.features import Features
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import as_texts
from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike
from mpipca.plots import clusters, genome, style, variances
from mpipca.plots.planes import Plane, axis_title, colours_for, has_both_signs, planes_of
from mpipca.sources.base import Source
from mpipca.storage.results import MODE
from mpipca.units import count

# In inches.
_WIDTH = 10.0
_TOP_HEIGHT = 2.7
_HEADING_HEIGHT = 0.4
_MOST_NAMES = 15
_MOST_PLANES = 4
_MOST_ROWS = 8
_LEAST_CURVE = 3  # features; fewer are drawn as bars
# For each form: the panels in a row, a panel's height in inches, and how many are drawn by default.
_FORMS = {
    "map": (2, 2.2, 4),
    "image": (8, 1.35, 24),
    "names": (4, 2.4, 8),
    "line": (3, 1.6, 6),
    "genome": (1, 1.5, 4),
}
MOST_BY_DEFAULT = max(usual for *_, usual in _FORMS.values())


@dataclass(frozen=True)
class Shown:
    """The vectors (count, d) that a figure shows, with their titles."""

    values: Array
    titles: list[str]
    heading: str
    is_signed: bool = True


def draw(
    model: PCAModel | KMeansModel, n_drawn: int | None, path: PathLike, picked: Sequence[int] = ()
) -> None:
    """Save a model's figure. It shows the `picked` components, counted from 0, or else the first ones."""
    features = model._preparation.features
    planes = planes_of(features)[0]
    form = _form(features, planes)
    usual = _FORMS[form][2]
    if isinstance(model, PCAModel):
        vectors = _components(model, list(picked) or list(range(min(n_drawn or usual, model._k))), planes)
        return _draw(features, vectors, partial(variances.draw, model=model), path, model.feature_index)
    top = partial(clusters.draw, model=model)
    vectors = _centres(model, n_drawn or usual, form != "image")
    if form == "line" and n_drawn is None and _axis_of(features) is None and _is_noise(vectors.values):
        return style.save(path, top, (_WIDTH, _TOP_HEIGHT + _HEADING_HEIGHT))
    return _draw(features, vectors, top, path, model.feature_index)


def draw_rows(source: Source, noun: str, n_drawn: int | None, path: PathLike) -> None:
    """Save a figure of a reconstruction's first rows in the features' own form, such as regimes as maps."""
    n = min(source.n_rows, n_drawn or _MOST_ROWS)
    along = source.row_labels.coordinate
    values = as_dense(source.read(slice(0, n))).astype(float)
    titles = [f"{noun} {row}" for row in range(n)]
    if along and along.is_time:
        titles = as_texts(times.as_text(along.changed(lambda all_times: all_times[:n])))
    heading = "Reconstruction" + (
        f" of the first {n} of {source.n_rows:,} {noun}s" if n < source.n_rows else ""
    )
    _draw(source.features, Shown(values, titles, heading, has_both_signs(values)), None, path, None)


def _form(features: Features, planes: list[Plane]) -> str:
    if planes:
        return "map" if planes[0].has_grid or len(planes) > 1 else "image"
    if features.variants:
        return "genome"
    has_names = features.titles or features.count <= _MOST_NAMES
    return "names" if has_names and _axis_of(features) is None else "line"


def _axis_of(features: Features) -> Coordinate | None:
    """What a spectrum is drawn against: its coordinate, or the numbers that head its columns."""
    if (axis := features.axis) and not axis.is_text:
        return axis if axis.name != MODE and features.count > _LEAST_CURVE else None
    try:
        numbers = np.array(features.titles or [], float)
    except ValueError:
        return None
    is_ordered = len(numbers) > _MOST_NAMES and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1
    return Coordinate("column", (), numbers, {}) if is_ordered else None


def _draw(
    features: Features, vectors: Shown, top: Callable[[Any], None] | None, path: PathLike, index: Array | None
) -> None:
    """Save a figure with a panel for each vector, or for each of its planes.

    `top` draws above those. `index` has the features' places in the input.
    """
    all_planes, without_planes = planes_of(features)
    planes = _some(all_planes)
    form = _form(features, all_planes)
    heading = vectors.heading
    if all_planes:
        heading += _not_shown(all_planes, planes, without_planes)

    usual_per_line, line_height, _ = _FORMS[form]
    if form == "names":
        line_height = 0.8 + 0.17 * min(_MOST_NAMES, features.count)
    per_line = len(planes) if len(planes) > 1 else min(usual_per_line, max(2, len(vectors.values)))
    n_panels = len(vectors.values) * max(1, len(planes))
    top_height = _TOP_HEIGHT if top else 0
    bottom_height = math.ceil(n_panels / per_line) * line_height + _HEADING_HEIGHT * (1 + (len(planes) > 1))

    def compose(figure: Any) -> None:
        lower = figure
        if top:
            upper, lower = figure.subfigures(2, 1, height_ratios=[top_height, bottom_height])
            top(upper)
        panels = style.panels(lower, n_panels, per_line, heading, sharex=form == "names")
        if planes:
            _pictures(lower, panels.reshape(-1, len(planes)), planes, vectors)
        else:
            _profiles(panels, form, features, vectors, index)

    style.save(path, compose, (_WIDTH, top_height + bottom_height))


def _not_shown(all_planes: list[Plane], shown: list[Plane], without_planes: list[str]) -> str:
    """A further line for the heading, with the levels and the arrays that the figure leaves out."""
    names = [plane.name for plane in all_planes if not any(plane is other for other in shown)]
    names += without_planes
    return f"\nNot shown: {style.label(listing(names, 6), 140)}" if names else ""


def _profiles(panels: Any, form: str, features: Features, vectors: Shown, index: Array | None) -> None:
    """Draw each vector along its features: on the genome, as bars, or as a curve."""
    places = np.arange(features.count) if index is None else index
    axis = _axis_of(features) or Coordinate("feature", (), places, {})
    for axes, vector, title in zip(panels, vectors.values, vectors.titles, strict=False):
        axes.set_title(title, fontsize=9)
        if features.variants:
            genome.draw(axes, features.variants, vector)
        elif form == "names":
            _bars(axes, features.titles, vector)
        else:
            _line(axes, axis, index, vector)


def _components(model: PCAModel, picked: list[int], planes: list[Plane]) -> Shown:
    require(
        max(picked) < model._k,
        f"The model has {count(model._k, 'component')}. Give --components among those.",
    )
    shares = ["estimate" if model._is_estimate else f"{ratio:.1%}" for ratio in model._shares]
    prefix = "PC" if model.rotation is None else "Rotated PC"
    titles = [f"{prefix}{number + 1} ({shares[number]})" for number in picked]
    if planes and planes[0].has_grid:
        heading = "Patterns: the change for one standard deviation of the score"
        return Shown(model._patterns[picked], titles, heading)
    return Shown(model._vectors[picked], titles, "Loadings")


def _centres(model: KMeansModel, n_drawn: int, as_departures: bool) -> Shown:
    """The largest clusters' centres. Only an image is known by its own look; others show as departures."""
    sizes, centres = model.cluster_sizes, model.cluster_centers
    largest = np.argsort(-sizes, kind="stable")[:n_drawn]
    heading = "Centres" if len(largest) == len(sizes) else f"Centres of the {len(largest)} largest clusters"
    titles = [f"#{number}: {count(sizes[number], 'row')}" for number in largest]
    if not as_departures:
        return Shown(centres[largest], titles, heading, is_signed=False)
    departures = centres[largest] - sizes @ centres / sizes.sum()
    return Shown(departures, titles, f"{heading}, as departures from the mean")


def _some(planes: list[Plane]) -> list[Plane]:
    """The few planes that fit: the first level of each variable, then the second, and so on."""
    variables = [plane.variable for plane in planes[:1000]]
    levels = [variables[:number].count(variable) for number, variable in enumerate(variables)]
    return [planes[number] for number in sorted(np.argsort(levels, kind="stable")[:_MOST_PLANES])]


def _pictures(figure: Any, panels: Array, planes: list[Plane], vectors: Shown) -> None:
    for plane, column in zip(planes, panels.T, strict=True):
        colours = colours_for(
            vectors.values[:, plane.cells], vectors.is_signed, "viridis" if plane.has_grid else "gray_r"
        )
        for axes, vector, title in zip(column, vectors.values, vectors.titles, strict=False):
            drawn = plane.draw(axes, vector, colours)
            caption = f"{title}\n{style.label(plane.name, 36)}".strip()
            axes.set_title(caption, fontsize=9 if plane.has_grid else 8)
        label = style.label(f"{plane.variable} ({plane.units})" if plane.units else plane.variable, 50)
        place = {"location": "bottom", "shrink": 0.9, "aspect": 14} if len(planes) > 1 else {"shrink": 0.8}
        figure.colorbar(drawn, ax=column.tolist(), pad=0.02, label=label, **place)


def _is_noise(vectors: Array) -> bool:
    """Whether neighbouring features are unrelated, as an embedding's are, so that a curve shows nothing."""
    return bool(np.nanvar(np.diff(vectors)) > np.nanvar(vectors))


def _line(axes: Any, axis: Coordinate, index: Array | None, vector: Array) -> None:
    """Draw a vector as a curve, with a gap where the input's features were left out."""
    order = np.argsort(axis.values, kind="stable")
    style.broken_line(axes, axis.values[order], vector[order], order if index is None else index[order])
    axes.set_xlabel(axis_title(axis))


def _bars(axes: Any, names: list[str] | None, vector: Array) -> None:
    """Draw a bar for each feature in their order or, of many, for the largest."""
    shown = np.arange(len(vector))
    if len(vector) > _MOST_NAMES:
        shown = np.argsort(-np.nan_to_num(np.abs(vector)), kind="stable")[:_MOST_NAMES]
    labels = [style.label(names[place], 20) if names else f"feature {place}" for place in shown]
    by_sign = np.where(vector[shown] < 0, style.BLUE, style.RED)
    axes.barh(range(len(shown)), vector[shown], color=by_sign, tick_label=labels)
    axes.axvline(0, color=style.GREY, linewidth=0.6)
    axes.invert_yaxis()
