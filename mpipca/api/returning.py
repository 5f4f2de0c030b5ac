"""A result in memory as the kind of object that its input was."""

from typing import Any

import numpy as np

from mpipca.api.annotated import to_anndata
from mpipca.api.uses import JobResult
from mpipca.arrays import Array
from mpipca.errors import import_extra
from mpipca.sources import objects
from mpipca.storage import fields, tables
from mpipca.storage.results import COMPONENT, MODE, Result


def as_kind_of(given: Any, applied: JobResult) -> Any:
    """A job's result as a DataArray, a DataFrame, an AnnData or an array.

    `given` is what the caller gave: paths, or this rank's own rows.
    """
    result, source = applied.result, applied.source
    kind = source.kind
    if applied.are_centres:  # they have no kind of their own, so the features decide
        kind = "grid" if result.features and (result.features.grid or result.features.parts) else "array"
    if kind == "cells":
        import_extra("anndata", "cells", "A result for cells")
        return to_anndata(applied.model, source.features, applied.model.feature_index, result)
    if kind == "table":
        import_extra("pandas", "tables", "A result for a table")
        is_own_index = objects.is_frame(given) and list(map(str, given.columns)) == source.features.names
        return tables.to_frame(result, given.index[_own_numbers(result)] if is_own_index else None)
    if kind == "grid":
        import_extra("xarray", "netcdf", "A result for a grid")
        return _as_field(result, given)
    values = next(iter(result.arrays.values()))
    if not (result.rows.axes and result.rows.shape):
        return values
    values = values.reshape(*result.rows.shape, *values.shape[1:])
    return values.transpose(result.order_of_axes(values.ndim))


def reading_of_scores(scores: Any) -> dict[str, Any]:
    """Where an object of the caller's holds its scores, as the options `sample_axis` and `dataset`."""
    has_pca = objects.is_anndata(scores) and "X_pca" in scores.obsm
    return {"sample_axis": _sample_axes(scores), "dataset": "obsm/X_pca" if has_pca else None}


def _sample_axes(scores: Any) -> str | None:
    """All axes but that of the components, which is the last unless it has a name."""
    if objects.is_data_array(scores):
        names = list(map(str, scores.dims))
        usual = (f"{COMPONENT}_", COMPONENT, MODE, *names[::-1])  # the first, if a sample axis has the second
        across = next((name for name in usual if name in names), None)
        return ",".join(name for name in names if name != across) or None
    count = len(getattr(scores, "shape", ()))
    return ",".join(map(str, range(count - 1))) if count > 2 else None


def _own_numbers(result: Result) -> Array | slice:
    """The places of the result's rows among those that this rank gave."""
    return slice(None) if result.rows.numbers is None else result.rows.numbers


def _as_field(result: Result, given: Any) -> Any:
    """Several variables stay a Dataset. A cluster's distance becomes a coordinate."""
    dataset = fields.to_xarray(result)
    axes = result.rows.axes
    is_labelled = objects.is_data_array(given) or objects.is_dataset(given)
    if is_labelled and axes and set(axes.names) <= set(dataset.dims):
        dataset = _with_own_coordinates(dataset, given, result)
    if result.features and result.features.parts:
        return dataset
    first, *others = dataset.data_vars
    return dataset.set_coords(others)[first]


def _with_own_coordinates(dataset: Any, given: Any, result: Result) -> Any:
    """The caller's coordinates along the sample axes, in place of their copies, with types and indexes."""
    assert result.rows.axes
    names = result.rows.axes.names
    numbers = _own_numbers(result)
    own = given.coords.to_dataset()
    own = own.drop_vars(
        [name for name, one in own.coords.items() if not one.dims or not set(one.dims) <= set(names)]
    )
    if not isinstance(numbers, slice):
        sides = zip(names, np.unravel_index(numbers, [given.sizes[name] for name in names]), strict=True)
        own = own.isel({name: np.unique(side) for name, side in sides}, missing_dims="ignore")
    counters = [name for name in names if name not in given.coords and isinstance(numbers, slice)]
    return dataset.drop_vars([*own.coords, *counters], errors="ignore").assign_coords(own.coords)
