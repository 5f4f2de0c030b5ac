"""The preparation that a job's options ask for."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, note, require, warn
from mpipca.labels.alignment import align
from mpipca.labels.features import Features
from mpipca.labels.grid import Grid
from mpipca.options import ReadOptions
from mpipca.preparation import columns, selection
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.regression import Clip, Regress
from mpipca.preparation.steps import Blank, FewGenes, Log, MendGaps, Normalize, Scale, Select
from mpipca.sources.base import Source

SideReader = Callable[[Any, str, int], tuple[Source, Array]]


def for_fit(source: Source, read: ReadOptions, read_small: SideReader) -> Preparation:
    """It has yet to learn all that depends on the values."""
    features, is_selected = source.features, selection.selected_features(source.features, read)
    candidates = None if is_selected is None else selection.enclosing(features, is_selected)
    is_feature = _without_labels(source, read, candidates)
    index = columns.select(source, read.columns, read.drop_columns, is_feature)
    chosen = (
        features.cut(index) if is_selected is not None and read.columns is None else features.chosen(index)
    )
    outside = None if is_selected is None else ~is_selected[slice(None) if index is None else index]
    if read.log1p and source.is_logged:
        warn(
            f"{source.name} is marked as logged (uns/log1p), and --log1p takes the logarithm again. "
            "Leave it out, or choose the counts with --dataset."
        )
    return Preparation(
        chosen,
        features.count,
        read.sample_axis or 0,
        cells=FewGenes(read.min_genes).over(is_feature, features) if read.min_genes else FewGenes(),
        normalize=_normalize(source, read, is_feature),
        select=Select(index),
        blank=Blank(outside if outside is not None and outside.any() else None),
        log=Log(bool(read.log1p)),
        gaps=MendGaps(read.missing or "error"),
        regress=Regress(read.center_by, read.detrend or None).bound_to(source),
        clipping=Clip(read.clip),
        scaling=Scale(feature_weights=_weights(source, read, chosen, index, read_small)),
    )


def _without_labels(source: Source, read: ReadOptions, candidates: Array | None) -> Array | None:
    """Flags the candidates, but for a table's columns that give the rows their groups or weights."""
    names, count = source.features.names or [], source.features.count
    words = [word for word in (read.center_by, read.row_weights) if isinstance(word, str) and word in names]
    used = [names.index(word) for word in words if names.index(word) not in source.features.text_columns]
    if used and read.columns is None:
        note(f"Left out the columns that label the rows: {source.features.listed(used)}.")
        candidates = np.setdiff1d(np.arange(count) if candidates is None else candidates, used)
    return None if candidates is None else np.isin(np.arange(count), candidates)


def _normalize(source: Source, read: ReadOptions, is_feature: Array | None) -> Normalize:
    """A row is measured before --columns chooses, but without what is no feature at all, such as an ID."""
    step, features = Normalize(read.normalize_total, read.normalize_rows or None), source.features
    if not step.is_on:
        return step
    flags = np.ones(features.count, bool) if is_feature is None else is_feature.copy()
    if read.normalize_rows:
        flags &= ~columns.flags(source, read.drop_columns, "--drop-columns")
        flags[list(features.text_columns)] = False
    kinds = features.labels.get("var/feature_types")
    if isinstance(kinds, np.ndarray) and len(set(kinds[flags])) > 1:
        chosen = columns.flags(source, read.columns or ":", "--columns") & ~columns.flags(
            source, read.drop_columns, "--drop-columns"
        )
        flags &= np.isin(kinds, kinds[chosen])
        if len(set(kinds[flags])) > 1:
            warn(
                f"{source.name} holds several types of features, which are normalized together. "
                "For the genes alone, give --select 'feature_types=Gene Expression'."
            )
    return step.over(flags, features)


def _weights(
    source: Source, read: ReadOptions, chosen: Features, index: Array | None, read_small: SideReader
) -> Array | None:
    if read.feature_weights is None:
        return None
    if isinstance(read.feature_weights, str) and read.feature_weights == "coslat":
        weights = np.concatenate([_coslat(source.name, part) for _, part, _ in source.features.pieces()])
        return weights if index is None else weights[index]
    table, values = read_small(read.feature_weights, "--feature-weights", source.features.count)
    weights = _given_weights(table, values, source.features, chosen, index)
    require(
        weights.size == chosen.count,
        f"--feature-weights has {weights.size:,} values for {chosen.count:,} features. Give one for each.",
    )
    require(
        np.isfinite(weights).all() and (weights >= 0).all(),
        "--feature-weights must be finite and at least 0.",
    )
    return weights.copy()


def _coslat(owner: str, features: Features) -> Array:
    latitudes = features.grid.per_cell("latitude", features.shape) if features.grid else None
    if latitudes is None or not (np.abs(latitudes) <= 90.001).all():
        raise InputError(
            f"--feature-weights coslat needs each cell's latitude in degrees, which {owner} does not "
            "give. Give a file of weights instead."
        )
    # As a sine of the distance from the pole, the weight there is exactly 0.
    return np.sqrt(np.sin(np.radians(np.maximum(0, 90 - np.abs(latitudes))))).reshape(-1)


def _given_weights(
    table: Source, values: Array, features: Features, chosen: Features, index: Array | None
) -> Array:
    refusal = f"{table.name} does not fit the features: {{difference}}."
    if chosen.names and table.features.names and table.n_rows == 1:
        order = align(chosen, table.features, refusal)
        return values[0] if order is None else values[0, order]
    if chosen.grid and (field := _as_one_row(table)) and field.grid and field.grid.coordinates:
        return _by_coordinates(chosen, field, values.reshape(-1), refusal)
    weights = np.delete(values, list(table.features.text_columns), axis=1).reshape(-1)
    if weights.size not in (features.count, chosen.count):
        with suppress(ValueError):  # such as one weight for each latitude, in a column
            weights = np.broadcast_to(values, features.shape).reshape(-1)
    return weights[index] if index is not None and weights.size == features.count else weights


def _by_coordinates(chosen: Features, field: Features, weights: Array, refusal: str) -> Array:
    """The weights may lack some of the grid's axes, and are then the same along those."""
    assert chosen.grid and field.grid
    grid, known = chosen.grid, {one.meaning for one in field.grid.coordinates} | set(field.grid.dimensions)
    is_shared = [
        name in known or ((own := grid.along(name)) and own.meaning in known) for name in grid.dimensions
    ]
    is_shared = is_shared if sum(map(bool, is_shared)) == len(field.shape) else [True] * len(is_shared)
    names = tuple(name for name, own in zip(grid.dimensions, is_shared, strict=True) if own)
    coordinates = tuple(
        one for one in grid.coordinates if one.dimensions and set(one.dimensions) <= set(names)
    )
    sizes = [size if own else 1 for size, own in zip(chosen.shape, is_shared, strict=True)]
    shape = tuple(size for size, own in zip(chosen.shape, is_shared, strict=True) if own)
    shared = Features(shape, grid=Grid(field.grid.variable, {}, names, coordinates))
    order = align(shared, field, refusal)
    return np.broadcast_to(
        (weights if order is None else weights[order]).reshape(sizes), chosen.shape
    ).reshape(-1)


def _as_one_row(table: Source) -> Features | None:
    """The grid of all of a field's values, which were read as rows along its first axis."""
    grid, along = table.features.grid, table.row_labels.coordinate
    if table.n_rows == 1 or along is None:
        return table.features
    others = grid or Grid("weights", {}, (), ())
    is_counted = not along.attributes and np.array_equal(along.values, np.arange(table.n_rows))
    coordinates = others.coordinates if is_counted else (along, *others.coordinates)
    shape = (table.n_rows, *(table.features.shape if grid else ()))
    return Features(
        shape, grid=Grid(others.variable, {}, (*along.dimensions, *others.dimensions), coordinates)
    )
