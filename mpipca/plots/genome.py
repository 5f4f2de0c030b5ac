"""A value for each variant, drawn along the chromosomes."""

from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.labels.variants import Variants
from mpipca.plots import style

_MOST_POINTS = 20_000  # of more, each group of neighbours shows its least and its greatest
_LEAST_NAMED = 0.012  # of the width, that a chromosome needs for its name


def draw(axes: Any, variants: Variants, values: Array) -> None:
    order = variants.in_order
    chromosomes, positions = variants.chromosomes[order], variants.positions[order]
    positions = positions if positions.any() else np.arange(len(order))
    _, firsts, numbers = np.unique(chromosomes, return_index=True, return_inverse=True)
    widths = 1 + np.maximum.reduceat(positions, firsts) - positions[firsts]
    lefts = widths.cumsum() - widths
    places = (lefts - positions[firsts])[numbers] + positions
    shown = _extremes(np.nan_to_num(values[order]))
    colours = np.where(numbers[shown] % 2, style.GREY, style.BLUE)
    axes.scatter(places[shown], values[order[shown]], s=2, c=colours, linewidths=0, rasterized=True)
    named = np.flatnonzero(widths > _LEAST_NAMED * widths.sum())
    names = [style.label(name, 8) for name in variants[order[firsts[named]]].chromosome_texts]
    axes.set_xticks((lefts + widths / 2)[named], names, fontsize=7)
    axes.set_xlim(0, widths.sum())
    axes.set_xlabel("chromosome", fontsize=8)


def _extremes(values: Array) -> Array:
    """The places of the values that decide how the figure looks."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values))
    size = -(-2 * len(values) // _MOST_POINTS)
    groups = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(0, len(values), size)
    return np.concatenate([starts + groups.argmin(axis=1), starts + groups.argmax(axis=1)])
