"""The preparation that a job's options ask for."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import note
from mpipca.labels.features import Features
from mpipca.options import ReadOptions
from mpipca.preparation import columns, selection
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.step import StepRequest
from mpipca.preparation.steps import KINDS
from mpipca.sources.base import Source


def for_fit(
    source: Source,
    read: ReadOptions,
    solver_options: Mapping[str, Any],
    read_small: Callable[[Any, str, int], tuple[Source, Array]],
    can_read: bool,
) -> Preparation:
    """The steps for a new fit. They have yet to learn all that depends on the values."""
    is_selected = selection.selected_features(source.features, read)
    candidates = None if is_selected is None else selection.enclosing(source.features, is_selected)
    is_feature = _without_labels(source, read, candidates)
    index = columns.select(source, read.columns, read.drop_columns, is_feature)
    features = _features_at(
        index, source.features, is_region=is_selected is not None and read.columns is None
    )
    request = StepRequest(
        source=source,
        read=read,
        options={**vars(read), **solver_options},
        is_feature=is_feature,
        index=index,
        features=features,
        outside=_outside(is_selected, index),
        read_small=read_small,
        can_read=can_read,
    )
    axes = source.row_labels.axes
    places = axes.places if axes and len(axes.places) > 1 else ()
    empty = Preparation(features, source.features.count, read.sample_axis or 0, sample_places=places)
    return empty.replacing(*(kind.requested(request) for kind in KINDS))


def _features_at(index: Array | None, features: Features, is_region: bool) -> Features:
    """The selected features. They keep their grid if they are a region of it, or rise along a named axis."""
    is_rising = index is not None and (np.diff(index) > 0).all()
    has_text_axis = features.grid and any(coordinate.is_text for coordinate in features.grid.coordinates)
    keeps_grid = is_region or (is_rising and (features.axis or has_text_axis))
    return features.cut(index) if keeps_grid else features.subset(index)


def _outside(is_selected: Array | None, index: Array | None) -> Array | None:
    """Flags the features at `index` that only fill up a selection's grid; None if there are none."""
    if is_selected is None:
        return None
    is_outside = ~is_selected if index is None else ~is_selected[index]
    return is_outside if is_outside.any() else None


def _without_labels(source: Source, read: ReadOptions, candidates: Array | None) -> Array | None:
    """Flags the candidates, but for a table's columns that give the rows their groups or weights."""
    names = source.features.names or []
    count = source.features.count
    words = [word for word in read.reading_labels if isinstance(word, str) and word in names]
    used = [names.index(word) for word in words if names.index(word) not in source.features.text_columns]
    if used and read.columns is None:
        note(f"Left out the columns that label the rows: {source.features.listed(used)}.")
        candidates = np.setdiff1d(np.arange(count) if candidates is None else candidates, used)
    return None if candidates is None else np.isin(np.arange(count), candidates)
