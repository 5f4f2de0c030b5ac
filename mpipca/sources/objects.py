"""The labelled objects that Python callers hold: data frames, xarray's arrays and datasets, and AnnData."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.errors import listing, require
from mpipca.labels import times
from mpipca.labels.features import Features
from mpipca.labels.rows import Held, RowLabels
from mpipca.sources.base import Axes, sample_axes, sample_axis
from mpipca.sources.formats import gridded
from mpipca.sources.memory import MemorySource


def open_object(rows: Any, axes: Axes = None, datasets: Sequence[str] = ()) -> MemorySource:
    axes = None if axes == "file" else axes
    if hasattr(rows, "data_vars"):
        return _of_dataset(rows, axes, datasets)
    if hasattr(rows, "obs_names"):
        return _of_anndata(rows, axes, datasets)
    require(not datasets, "dataset is for files, an xarray Dataset or an AnnData, not for arrays.")
    if hasattr(rows, "coords") and hasattr(rows, "dims"):
        return _of_data_array(rows, axes)
    return _of_frame(rows, axes) if hasattr(rows, "select_dtypes") else MemorySource(rows, axes)


def _of_frame(frame: Any, axes: Axes) -> MemorySource:
    numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    if all(dtype == SINGLE for dtype in frame.dtypes):
        rows = frame.to_numpy()
    else:
        rows = np.full(frame.shape, np.nan)
        rows[:, numeric] = frame.iloc[:, numeric].to_numpy(DOUBLE, na_value=np.nan)
    if sample_axis("the data frame", axes):
        return MemorySource(rows[:, numeric], 1).labelled(RowLabels(), names=list(map(str, frame.index)))
    names, others = list(map(str, frame.columns)), np.flatnonzero(~numeric).tolist()
    columns = {names[place]: _label(frame.iloc[:, place]) for place in others}
    dates = times.from_dates("time", frame.index.values, ("time",)) if frame.index.dtype.kind == "M" else None
    return MemorySource(rows).labelled(RowLabels(None, dates, columns), names=names, text_columns=others)


def _of_anndata(cells: Any, axes: Axes, datasets: Sequence[str]) -> MemorySource:
    is_one_matrix = len(datasets) < 2 and not sample_axis("AnnData", axes)
    require(is_one_matrix, "An AnnData gives one matrix, with cells as rows.")
    others = (f"{group}/{key}" for group in ("layers", "obsm") for key in getattr(cells, group))
    matrices = {"X": cells, "raw/X": cells.raw} | dict.fromkeys(others)
    matrices.pop("raw/X" if cells.raw is None else "", None)
    name = next((one for one in (*datasets, *(f"layers/{key}" for key in datasets)) if one in matrices), "X")
    is_found = name != "X" or list(datasets) in ([], ["X"])
    require(is_found, f"The AnnData has no {listing(datasets)}. Give dataset one of: {listing(matrices)}.")
    group, _, key = name.partition("/")
    owner = cells.raw if group == "raw" else cells
    source = MemorySource(getattr(cells, group)[key] if group in ("layers", "obsm") else owner.X)
    source.is_logged = name == "X" and "log1p" in cells.uns
    rows = RowLabels(columns={f"obs/{key}": _label(column) for key, column in cells.obs.items()})
    if group == "obsm":
        return source.labelled(rows)
    labels = {f"var/{key}": _label(column).values for key, column in owner.var.items()}
    return source.labelled(rows, names=list(map(str, owner.var_names)), labels=labels)


def _of_dataset(dataset: Any, axes: Axes, datasets: Sequence[str]) -> MemorySource:
    """Without a choice, all its fields lie side by side."""
    variables = {str(name): _variable(name, one) for name, one in dataset.variables.items()}
    names = list(datasets) or [name for name in gridded.fields_among(variables) if name in dataset.data_vars]
    absent = [name for name in names if name not in variables]
    are_found = names and not absent
    require(are_found, f"The Dataset has no field {listing(absent)}. It has: {listing(dataset.data_vars)}.")
    parts = {name: _of_data_array(dataset[name], axes) for name in names}
    first, *others = parts.values()
    if not others:
        return first
    rows = [[dataset[name].dims[axis] for axis in part.sample_axes] for name, part in parts.items()]
    are_alike = all(own == rows[0] for own in rows)
    require(are_alike, f"The fields {listing(names)} differ in their rows. Choose with dataset.")
    source = MemorySource(np.hstack([part.read(slice(0, part.n_rows)) for part in parts.values()]))
    source.row_labels = first.row_labels
    source.features = Features.beside({name: part.features for name, part in parts.items()})
    return source


def _of_data_array(array: Any, axes: Axes) -> MemorySource:
    field = _variable(array.name or "values", array.variable)
    coordinates = [_variable(name, one.variable) for name, one in array.coords.items()]
    axes = gridded.usual_axes(axes, "the array", field, coordinates)
    axes = sample_axes("the array", axes, field.shape, field.dimensions)
    return gridded.with_coordinates(MemorySource(array.values, axes), axes, field, coordinates)


def _variable(name: Any, one: Any) -> gridded.Variable:
    """As a file would hold it, with dates as numbers."""
    dimensions, is_date = tuple(map(str, one.dims)), one.dtype.kind == "M"
    if is_date or (one.dtype.kind == "O" and one.size and hasattr(one.values.flat[0], "calendar")):
        dates = times.from_dates(str(name), one.values)
        read = dates.values.__getitem__
        return gridded.Variable(str(name), dimensions, one.shape, DOUBLE, dates.attributes, read)
    return gridded.Variable(str(name), dimensions, one.shape, one.dtype, one.attrs, partial(_values_at, one))


def _values_at(variable: Any, index: Any) -> Array:
    return np.asarray(variable.values[index])


def _label(column: Any) -> Held:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return Held(column.to_numpy())
    if column.dtype.kind == "b":
        return Held(column.to_numpy(bool, na_value=False))
    return Held(column.astype(object).where(column.notna(), None).to_numpy())
