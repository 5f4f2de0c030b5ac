"""A model at a glance: its variances or sizes, and its components or centres in the features' own form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import listing
from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike
from mpipca.plots import clusters, genome, style, variances
from mpipca.plots.planes import Plane, colours_for, planes_of

_WIDTH, _TOP_HEIGHT, _HEADING_HEIGHT = 10.0, 2.7, 0.4  # inches
_MOST_NAMES, _MOST_PLANES = 15, 4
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
    values: Array
    titles: list[str]
    heading: str
    is_signed: bool = True


def draw(model: PCAModel | KMeansModel, count: int | None, path: PathLike) -> None:
    features = model._preparation.features
    planes, left_out = planes_of(features)
    has_names = features.names or features.count <= _MOST_NAMES
    form = "names" if has_names else "line"
    form = "genome" if features.variants else form
    if planes:
        form = "map" if planes[0].has_grid or len(planes) > 1 else "image"
    per_row, height, usual = _FORMS[form]
    top: Callable[[Any], None]
    if isinstance(model, PCAModel):
        top = partial(variances.draw, model=model)
        vectors = _components(model, count or usual, planes)
    else:
        top = partial(clusters.draw, model=model)
        vectors = _centres(model, count or usual, form != "image")
        if form == "line" and count is None and _is_noise(vectors.values):
            return style.save(path, top, (_WIDTH, _TOP_HEIGHT + _HEADING_HEIGHT))
    shown = _some(planes)
    if left_out := [
        plane.name for plane in planes if not any(plane is one for one in shown)
    ] + left_out * bool(planes):
        names = style.label(listing(left_out, 6), 140)
        vectors = replace(vectors, heading=f"{vectors.heading}\nNot shown: {names}")
    if form == "names":
        height = 0.8 + 0.17 * min(_MOST_NAMES, features.count)
    per_row = len(shown) if len(shown) > 1 else min(per_row, max(2, len(vectors.values)))
    lines = math.ceil(len(vectors.values) * max(1, len(shown)) / per_row)
    bottom_height = lines * height + _HEADING_HEIGHT * (1 + (len(shown) > 1))

    def compose(figure: Any) -> None:
        upper, lower = figure.subfigures(2, 1, height_ratios=[_TOP_HEIGHT, bottom_height])
        top(upper)
        lower.suptitle(vectors.heading)
        panels = lower.subplots(lines, per_row, squeeze=False, sharex=form == "names").ravel()
        used = len(vectors.values) * max(1, len(shown))
        for axes in panels[used:]:
            axes.set_visible(False)
        if shown:
            return _pictures(lower, panels[:used].reshape(-1, len(shown)), shown, vectors)
        for axes, vector, title in zip(panels, vectors.values, vectors.titles, strict=False):
            axes.set_title(title, fontsize=9)
            if features.variants:
                genome.draw(axes, features.variants, vector)
            elif form == "names":
                _bars(axes, features.names, vector)
            else:
                _line(axes, vector)
        return None

    return style.save(path, compose, (_WIDTH, _TOP_HEIGHT + bottom_height))


def _components(model: PCAModel, count: int, planes: list[Plane]) -> Shown:
    ratios = model._shown_variances / model.total_variance
    shares = ["estimate" if model._is_estimate else f"{ratio:.1%}" for ratio in ratios]
    prefix = "PC" if model.rotation is None else "Rotated PC"
    titles = [f"{prefix}{number} ({share})" for number, share in enumerate(shares, 1)]
    if planes and planes[0].has_grid:
        heading = "Patterns: the change for one standard deviation of the score"
        return Shown(model._patterns[:count], titles, heading)
    return Shown(model._vectors[:count], titles, "Loadings")


def _centres(model: KMeansModel, count: int, as_departures: bool) -> Shown:
    """An image is known by its own look, and all else by how it differs from the mean."""
    sizes, centres = model.cluster_sizes, model.cluster_centers
    largest = np.argsort(-sizes, kind="stable")[:count]
    heading = "Centres" if len(largest) == len(sizes) else f"Centres of the {len(largest)} largest clusters"
    titles = [f"#{number}: {sizes[number]:,} rows" for number in largest]
    if not as_departures:
        return Shown(centres[largest], titles, heading, is_signed=False)
    departures = centres[largest] - sizes @ centres / sizes.sum()
    return Shown(departures, titles, f"{heading}, as departures from the mean")


def _some(planes: list[Plane]) -> list[Plane]:
    """The first level of each variable, then the second, and so on."""
    variables = [plane.variable for plane in planes[:1000]]
    levels = [variables[:number].count(variable) for number, variable in enumerate(variables)]
    return [planes[number] for number in sorted(np.argsort(levels, kind="stable")[:_MOST_PLANES])]


def _pictures(figure: Any, panels: Array, planes: list[Plane], vectors: Shown) -> None:
    for plane, column in zip(planes, panels.T, strict=True):
        colours = colours_for(vectors.values[:, plane.cells], vectors.is_signed)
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


def _line(axes: Any, vector: Array) -> None:
    axes.plot(vector, color=style.BLUE, linewidth=0.8)
    axes.set_xlabel("feature")


def _bars(axes: Any, names: list[str] | None, vector: Array) -> None:
    """All features in their order or, of many, the largest."""
    shown = np.arange(len(vector))
    if len(vector) > _MOST_NAMES:
        shown = np.argsort(-np.nan_to_num(np.abs(vector)), kind="stable")[:_MOST_NAMES]
    labels = [style.label(names[place], 20) if names else f"feature {place}" for place in shown]
    by_sign = np.where(vector[shown] < 0, style.BLUE, style.RED)
    axes.barh(range(len(shown)), vector[shown], color=by_sign, tick_label=labels)
    axes.axvline(0, color=style.GREY, linewidth=0.6)
    axes.invert_yaxis()
