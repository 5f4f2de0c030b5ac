"""The preparation that a job's options ask for."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import note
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
    features, is_selected = source.features, selection.selected_features(source.features, read)
    candidates = None if is_selected is None else selection.enclosing(features, is_selected)
    is_feature = _without_labels(source, read, candidates)
    index = columns.select(source, read.columns, read.drop_columns, is_feature)
    is_rising = index is not None and (np.diff(index) > 0).all()
    has_named_axis = features.axis or (
        features.grid and any(one.is_text for one in features.grid.coordinates)
    )
    keeps_grid = (is_selected is not None and read.columns is None) or (has_named_axis and is_rising)
    chosen = features.cut(index) if keeps_grid else features.subset(index)
    outside = None if is_selected is None else ~is_selected[slice(None) if index is None else index]
    outside = outside if outside is not None and outside.any() else None
    options = {**vars(read), **solver_options}
    asked = StepRequest(source, read, options, is_feature, index, chosen, outside, read_small, can_read)
    steps = (kind.requested(asked) for kind in KINDS)
    axes = source.row_labels.axes
    places = axes.places if axes and len(axes.places) > 1 else ()
    return Preparation(chosen, features.count, read.sample_axis or 0, sample_places=places).replacing(*steps)


def _without_labels(source: Source, read: ReadOptions, candidates: Array | None) -> Array | None:
    """Flags the candidates, but for a table's columns that give the rows their groups or weights."""
    names, count = source.features.names or [], source.features.count
    words = [word for word in read.reading_labels if isinstance(word, str) and word in names]
    used = [names.index(word) for word in words if names.index(word) not in source.features.text_columns]
    if used and read.columns is None:
        note(f"Left out the columns that label the rows: {source.features.listed(used)}.")
        candidates = np.setdiff1d(np.arange(count) if candidates is None else candidates, used)
    return None if candidates is None else np.isin(np.arange(count), candidates)
