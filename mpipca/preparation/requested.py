"""The preparation that a job's options ask for."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.errors import InputError, require
from mpipca.labels.features import Features, align
from mpipca.options import ReadOptions
from mpipca.preparation import columns
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.steps import Log, MendGaps, Normalize, Scale, Select
from mpipca.sources.base import Source

SideReader = Callable[[Any, str, int], tuple[Source, Array]]


def for_fit(source: Source, read: ReadOptions, read_small: SideReader) -> Preparation:
    """It has yet to learn its mask, its fill values and its scale."""
    index = columns.select(source, read.columns, read.drop_columns)
    if read.feature_weights is None:
        weights = None
    elif isinstance(read.feature_weights, str) and read.feature_weights == "coslat":
        weights = _coslat(source)[slice(None) if index is None else index]
    else:
        table = read_small(read.feature_weights, "--feature-weights", source.features.count)
        weights = _given_weights(*table, source.features, index)
    return Preparation(
        source.features.chosen(index),
        source.features.count,
        read.sample_axis or 0,
        normalize=Normalize(read.normalize_total, read.normalize_rows or None, _measured(source, read)),
        select=Select(index),
        log=Log(bool(read.log1p)),
        gaps=MendGaps(read.missing or "error"),
        scaling=Scale(feature_weights=weights),
    )


def _measured(source: Source, read: ReadOptions) -> Array | None:
    """A row's length leaves out the columns that are no features, such as an ID."""
    if not read.normalize_rows:
        return None
    is_measured = ~columns.flags(source, read.drop_columns, "--drop-columns")
    is_measured[list(source.features.text_columns)] = False
    return None if is_measured.all() else is_measured


def _coslat(source: Source) -> Array:
    grid = source.features.grid
    latitudes = grid.per_cell("latitude", source.features.shape) if grid else None
    if latitudes is None or not (np.abs(latitudes) <= 90.001).all():
        raise InputError(
            f"--feature-weights coslat needs each cell's latitude in degrees, which {source.name} does not "
            "give. Give a file of weights instead."
        )
    # As a sine of the distance from the pole, the weight there is exactly 0.
    from_pole = np.maximum(0, 90 - np.abs(latitudes.astype(DOUBLE)))
    return np.sqrt(np.sin(np.radians(from_pole))).reshape(-1)


def _given_weights(table: Source, values: Array, features: Features, index: Array | None) -> Array:
    selected = features.chosen(index)
    if selected.names and table.features.names and table.n_rows == 1:
        order = align(selected, table.features, f"{table.name} does not fit the features: {{difference}}.")
        weights = values[0] if order is None else values[0, order]
    else:
        weights = np.delete(values, list(table.features.text_columns), axis=1).reshape(-1)
        if index is not None and weights.size == features.count:
            weights = weights[index]
        elif index is None and weights.size != features.count:
            with suppress(ValueError):  # such as one weight for each latitude, in a column
                weights = np.broadcast_to(values, features.shape).reshape(-1)
    require(
        weights.size == selected.count,
        f"--feature-weights has {weights.size:,} values for {selected.count:,} features. Give one for each.",
    )
    require(
        np.isfinite(weights).all() and (weights >= 0).all(),
        "--feature-weights must be finite and at least 0.",
    )
    return weights.copy()
