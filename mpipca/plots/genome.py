"""A value for each variant, drawn along the chromosomes."""

from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.labels.variants import Variants
from mpipca.plots import style

_MOST_POINTS = 150_000  # of more, each group of neighbours shows its first, its least and its greatest
_LEAST_NAMED = 0.012  # of the width, that a chromosome needs for its name


def draw(axes: Any, variants: Variants, values: Array) -> None:
    """Draw a value for each variant against its place."""
    order = variants.in_order
    chromosomes = variants.chromosomes[order]
    positions = variants.positions[order]
    positions = positions if positions.any() else np.arange(len(order))
    _, firsts, numbers = np.unique(chromosomes, return_index=True, return_inverse=True)
    widths = 1 + np.maximum.reduceat(positions, firsts) - positions[firsts]
    lefts = widths.cumsum() - widths
    places = (lefts - positions[firsts])[numbers] + positions
    shown = _extremes(np.nan_to_num(values[order]))
    for parity, colour in enumerate((style.BLUE, style.GREY)):
        own = shown[numbers[shown] % 2 == parity]
        axes.plot(places[own], values[order[own]], ".", color=colour, markersize=1.5, rasterized=True)
    named = np.flatnonzero(widths > _LEAST_NAMED * widths.sum())
    names = [style.label(name, 8) for name in variants[order[firsts[named]]].chromosome_texts]
    axes.set_xticks((lefts + widths / 2)[named], names, fontsize=7)
    axes.set_xlim(0, widths.sum())
    axes.set_xlabel("chromosome", fontsize=8)


def _extremes(values: Array) -> Array:
    """The places of the values that decide how the figure looks."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values))
    size = -(-3 * len(values) // _MOST_POINTS)
    groups = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(0, len(values), size)
    return np.concatenate([starts, starts + groups.argmin(axis=1), starts + groups.argmax(axis=1)])
