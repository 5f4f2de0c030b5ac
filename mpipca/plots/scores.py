"""PC1 against PC2: points for a few rows, and for any more a density built in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch

from mpipca.arrays import Array, spans
from mpipca.errors import require
from mpipca.options import PathLike
from mpipca.plots import style
from mpipca.storage import documents, hdf5

_MOST_POINTS, _MOST_NAMES = 5000, 60
_PIECE_VALUES = 2**21
_FEW_COLUMNS = 64  # up to here, reading whole rows beats picking two columns
_PALETTE = np.array([*colormaps["tab10"](range(10)), *colormaps["Dark2"](range(7))])[:, :3]


def draw(path: PathLike, assignments: PathLike | None, output: PathLike) -> None:
    k = documents.load(assignments, "assignments", only=()).attributes["n_clusters"] if assignments else 0
    with hdf5.open_for_reading(path) as file, hdf5.open_for_reading(assignments or path) as other:
        scores, labels = file["scores"], other["closest_cluster"] if assignments else None
        n = len(scores)
        require(
            scores.shape[1] > 1, f"{path} holds one component, and the plot needs two. Fit with -k 2 or more."
        )
        require(
            labels is None or len(labels) == n,
            f"{assignments} and {path} differ in their rows. Make both from one input.",
        )

        def pieces() -> Iterator[tuple[Array, Array]]:
            is_narrow = scores.shape[1] < _FEW_COLUMNS
            for part in spans(0, n, _PIECE_VALUES // (scores.shape[1] if is_narrow else 8)):
                points = scores[part][:, :2] if is_narrow else scores[part, :2]
                clusters = np.zeros(len(points), int) if labels is None else labels[part]
                kept = np.isfinite(points[:, 0] + points[:, 1])
                yield (points, clusters) if kept.all() else (points[kept], clusters[kept])

        def compose(figure: Any) -> None:
            axes = figure.subplots()
            axes.set(xlabel="PC1", ylabel="PC2", title=f"Scores of {n:,} rows")
            if n > _MOST_POINTS:
                _density(axes, pieces, n, is_coloured=bool(k))
            else:
                points, clusters = next(pieces())
                axes.scatter(
                    *points.T, s=14 if n < 500 else 5, c=_PALETTE[clusters % len(_PALETTE)], linewidths=0
                )
                if "row_names" in file and n <= _MOST_NAMES:
                    for name, point in zip(file["row_names"].asstr()[:], scores[:, :2], strict=True):
                        axes.annotate(
                            style.label(name), point, (3, 3), textcoords="offset points", fontsize=7
                        )
            if 0 < k <= len(_PALETTE):
                figure.legend(
                    handles=[Patch(color=_PALETTE[i], label=str(i)) for i in range(k)],
                    title="cluster",
                    loc="outside right center",
                )

        style.save(output, compose, (7.5, 6))


def _density(axes: Any, pieces: Any, n: int, is_coloured: bool) -> None:
    bins = int(np.clip(np.sqrt(n) / 1.5, 64, 512))
    ends = np.array(
        [[(column.min(), column.max()) for column in points.T] for points, _ in pieces() if len(points)],
        float,
    )
    require(ends.size, "Every row of the scores was dropped, so there is nothing to draw.")
    low = ends[:, :, 0].min(axis=0)
    size = np.maximum(ends[:, :, 1].max(axis=0) - low, 1e-30)
    counts, inks = np.zeros(bins * bins), np.zeros((3, bins * bins))
    for points, clusters in pieces():
        x, y = (((points[:, i] - low[i]) * (bins / size[i])).astype(np.intp) for i in (0, 1))
        cells = np.minimum(y, bins - 1) * bins + np.minimum(x, bins - 1)
        counts += np.bincount(cells, minlength=counts.size)
        for ink, shades in zip(inks, _PALETTE.T, strict=True) if is_coloured else ():
            ink += np.bincount(cells, shades.take(clusters, mode="wrap"), counts.size)
    placement = {
        "origin": "lower",
        "aspect": "auto",
        "extent": (low[0], low[0] + size[0], low[1], low[1] + size[1]),
    }
    if is_coloured:  # a cell has its rows' mean colour, and its opacity shows their number
        opacity = (counts > 0) * (0.25 + 0.75 * np.log1p(counts) / np.log1p(counts.max()))
        picture = np.vstack([inks / np.maximum(counts, 1), opacity]).clip(0, 1)
        axes.imshow(picture.T.reshape(bins, bins, 4), **placement)
    else:
        shown = axes.imshow(
            np.ma.masked_equal(counts, 0).reshape(bins, bins), norm=LogNorm(), cmap="viridis", **placement
        )
        axes.figure.colorbar(shown, label="rows in a cell")
