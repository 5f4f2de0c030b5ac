"""A model at a glance: its variances or sizes, and its components or centres in the features' own form."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mpipca.arrays import Array
from mpipca.models.base import Model
from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike
from mpipca.plots import clusters, style

_WIDTH, _TOP_HEIGHT = 10.0, 2.7
_MOST_NAMES = 15
# For each form: the panels in a row, a panel's height in inches, and how many are drawn by default.
_FORMS = {"map": (2, 2.2, 4), "image": (8, 1.35, 24), "names": (4, 2.4, 8), "line": (3, 1.6, 6)}
MOST_BY_DEFAULT = max(usual for *_, usual in _FORMS.values())


def draw(model: PCAModel | KMeansModel, count: int | None, path: PathLike) -> None:
    form = _form(model)
    per_row, height, usual = _FORMS[form]
    if isinstance(model, PCAModel):
        vectors, heading = model.components[: count or usual], "Loadings"
        shares = [
            "estimate" if model._is_estimate else f"{one:.1%}" for one in model.explained_variance_ratio
        ]
        titles = [f"PC{number} ({share})" for number, share in enumerate(shares, 1)]
    else:
        largest = np.argsort(-model.cluster_sizes, kind="stable")[: count or usual]
        vectors = model.cluster_centers[largest]
        titles = [f"#{i}: {model.cluster_sizes[i]:,} rows" for i in largest]
        heading = (
            "Centres"
            if len(largest) == len(model.cluster_sizes)
            else f"Centres of the {len(largest)} largest clusters"
        )
    if isinstance(model, KMeansModel) and form == "line" and count is None and _is_noise(vectors):
        style.save(path, lambda figure: clusters.draw(figure, model), (_WIDTH, _TOP_HEIGHT + 0.4))
        return
    if form == "names":
        height = 0.8 + 0.17 * min(_MOST_NAMES, vectors.shape[1])
    per_row = min(per_row, max(2, len(vectors)))
    lines = math.ceil(len(vectors) / per_row)
    bottom_height = lines * height + 0.4

    def compose(figure: Any) -> None:
        top, bottom = figure.subfigures(2, 1, height_ratios=[_TOP_HEIGHT, bottom_height])
        _variances(top, model) if isinstance(model, PCAModel) else clusters.draw(top, model)
        bottom.suptitle(heading)
        panels = bottom.subplots(lines, per_row, squeeze=False, sharex=form == "names").ravel()
        for axes in panels[len(vectors) :]:
            axes.set_visible(False)
        colours = _colours(model, form, vectors)
        for axes, vector, title in zip(panels, vectors, titles, strict=False):
            axes.set_title(title, fontsize=8 if form == "image" else 9)
            if form in ("map", "image"):
                shown = (
                    _map(axes, model, vector, colours)
                    if form == "map"
                    else _image(axes, model, vector, colours)
                )
            elif form == "names":
                _bars(axes, model, vector, vector if isinstance(model, PCAModel) else vectors.std(axis=0))
            else:
                axes.plot(vector, color=style.BLUE, linewidth=0.8)
                axes.set_xlabel("feature")
        if form in ("map", "image"):
            grid = model._preparation.features.grid
            units = grid.attributes.get("units", "") if grid and isinstance(model, KMeansModel) else ""
            bottom.colorbar(shown, ax=panels.tolist(), shrink=0.8, pad=0.02, label=style.label(str(units)))

    style.save(path, compose, (_WIDTH, _TOP_HEIGHT + bottom_height))


def _variances(figure: Any, model: PCAModel) -> None:
    scree, *others = figure.subplots(1, 1 if model._is_estimate else 2, squeeze=False)[0]
    shares = model.explained_variance_ratio
    numbers, marker = np.arange(1, len(shares) + 1), "o" if len(shares) <= 40 else None
    scree.plot(numbers, model.explained_variance, marker=marker, markersize=4, color=style.BLUE)
    if 0 < 100 * shares[-1] < shares[0]:
        scree.set_yscale("log")
    else:
        scree.set_ylim(bottom=0)
    scree.set(title="Scree", ylabel="variance, overestimated" if model._is_estimate else "variance")
    for cumulative in others:
        cumulative.plot(numbers, shares.cumsum(), marker=marker, markersize=4, color=style.BLUE)
        cumulative.set(title=f"Cumulative variance: {shares.sum():.1%}", ylim=(0, 1.03))
        cumulative.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (scree, *others):
        axes.set_xlabel("component")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)


def _is_noise(vectors: Array) -> bool:
    """Whether neighbouring features are unrelated, as an embedding's are, so that a curve shows nothing."""
    return bool(np.nanvar(np.diff(vectors)) > np.nanvar(vectors))


def _form(model: Model) -> str:
    if _plane(model) is not None:
        return "map" if _degrees(model) else "image"
    return "names" if model.feature_names or math.prod(model.feature_shape) <= _MOST_NAMES else "line"


def _plane(model: Model) -> tuple[int, ...] | None:
    """The features' shape without its axes of length 1, if they form pictures."""
    shape = tuple(size for size in model.feature_shape if size > 1)
    return shape if len(shape) > 1 else None


def _flattened(model: Model, vector: Array, reduce: Any) -> Array:
    """One picture: colour channels are averaged, and of other extra axes the first level is shown."""
    values = np.reshape(vector, _plane(model) or ())
    if values.ndim == 3 and values.shape[2] in (3, 4) and not model._preparation.features.grid:
        return reduce(values, axis=2)
    return values.reshape(-1, *values.shape[-2:])[0]


def _degrees(model: Model) -> list[Array]:
    grid = model._preparation.features.grid
    angles = [grid.per_cell(axis, model.feature_shape) for axis in ("longitude", "latitude")] if grid else []
    planes = [_flattened(model, angle, np.mean) for angle in angles if angle is not None]
    return (
        planes
        if len(planes) == 2 and all(np.isfinite(plane).all() and np.ptp(plane) for plane in planes)
        else []
    )


def _colours(model: Model, form: str, vectors: Array) -> dict[str, Any]:
    if isinstance(model, PCAModel):
        reach = np.nanquantile(np.abs(vectors), 0.998) or 1
        name, low, high = "RdBu_r", -reach, reach
    else:
        name, low, high = "viridis" if form == "map" else "gray_r", np.nanmin(vectors), np.nanmax(vectors)
    return {"cmap": colormaps[name].with_extremes(bad="#b8b8b8"), "vmin": low, "vmax": high}


def _image(axes: Any, model: Model, vector: Array, colours: dict[str, Any]) -> Any:
    axes.set_axis_off()
    picture = _flattened(model, vector, np.mean)
    return axes.imshow(
        picture, aspect="equal" if max(picture.shape) < 4 * min(picture.shape) else "auto", **colours
    )


def _map(axes: Any, model: Model, vector: Array, colours: dict[str, Any]) -> Any:
    longitudes, latitudes = _degrees(model)
    longitudes = np.unwrap(np.unwrap(longitudes, period=360, axis=1), period=360, axis=0)
    axes.set(xlabel="longitude", ylabel="latitude")
    return axes.pcolormesh(
        longitudes, latitudes, _flattened(model, vector, np.mean), rasterized=True, **colours
    )


def _bars(axes: Any, model: Model, vector: Array, interest: Array) -> None:
    """All features in their order or, of many, those of most interest."""
    shown = np.arange(len(vector))
    if len(vector) > _MOST_NAMES:
        shown = np.argsort(-np.nan_to_num(np.abs(interest)), kind="stable")[:_MOST_NAMES]
    names = [
        style.label(model.feature_names[i], 20) if model.feature_names else f"feature {i}" for i in shown
    ]
    axes.barh(
        range(len(shown)),
        vector[shown],
        color=np.where(vector[shown] < 0, style.BLUE, style.RED),
        tick_label=names,
    )
    axes.axvline(0, color=style.GREY, linewidth=0.6)
    axes.invert_yaxis()
