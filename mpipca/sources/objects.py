"""The objects that Python callers hold: arrays, data frames, xarray's arrays and datasets, and AnnData.

One whose values are not in memory is read in pieces, as a file is.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.errors import listing, require
from mpipca.labels import times
from mpipca.labels.frames import PandasLabel, pandas_values
from mpipca.labels.rows import EXACT_INTEGERS, Label, RowLabels
from mpipca.sources.base import Axes, Source, sample_axes, sample_axis
from mpipca.sources.decoding import gridded
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.decoding.packing import Packing
from mpipca.sources.decoding.variables import Variable, coordinates_of, fields_among
from mpipca.sources.memory import NAME, LazyStore, MemorySource
from mpipca.sources.views.rearranged import SideBySide


def open_object(rows: Any, axes: Axes = None, datasets: Sequence[str] = ()) -> Source:
    """The source of an object, with its labels.

    `datasets` chooses among the arrays of one that has several.
    """
    axes = None if axes == "file" else axes
    if is_dataset(rows):
        return _of_dataset(rows, axes, datasets)
    if is_anndata(rows):
        return _of_anndata(rows, axes, datasets)
    require(not datasets, "dataset is for files, an xarray Dataset or an AnnData, not for arrays.")
    if is_data_array(rows):
        return _of_data_array(rows, axes)
    return _of_frame(rows, axes) if is_frame(rows) else _of_array(rows, axes)


def is_dataset(rows: Any) -> bool:
    return hasattr(type(rows), "data_vars")


def is_data_array(rows: Any) -> bool:
    return hasattr(type(rows), "coords") and hasattr(type(rows), "dims") and not is_dataset(rows)


def is_anndata(rows: Any) -> bool:
    return hasattr(type(rows), "obs_names")


def is_frame(rows: Any) -> bool:
    return hasattr(type(rows), "select_dtypes")


def _of_array(array: Any, axes: Axes) -> Source:
    """The source of an array. One of h5py or Zarr keeps its packing and its marks of gaps, as a file does."""
    if hasattr(array, "group") and hasattr(array, "format"):  # AnnData's sparse matrix on disk
        from mpipca.sources.decoding.compressed_rows import CompressedArrays, SparseSource

        parts = CompressedArrays(
            *(LazyStore(array.group[name], None) for name in ("data", "indices", "indptr"))
        )
        return SparseSource(NAME, parts, array.shape, array.format == "csr", sample_axis(NAME, axes))
    is_lazy = all(hasattr(type(array), name) for name in ("chunks", "shape", "dtype"))
    if not is_lazy or 0 in array.shape:
        return MemorySource(array, axes)
    attributes = getattr(array, "attrs", {})
    if hasattr(array, "metadata"):
        from mpipca.sources.formats.zarr_stores import described

        attributes = described(NAME, array).attributes
    packing = Packing.declared(NAME, attributes, np.dtype(array.dtype))
    return DenseSource(NAME, LazyStore(array, array.chunks), axes, packing=packing)


def _of_frame(frame: Any, axes: Axes) -> Source:
    numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    if all(dtype == SINGLE for dtype in frame.dtypes):
        rows = frame.to_numpy()
    else:
        rows = np.full(frame.shape, np.nan)
        rows[:, numeric] = frame.iloc[:, numeric].to_numpy(DOUBLE, na_value=np.nan)
    if sample_axis("the data frame", axes):
        transposed = MemorySource(rows[:, numeric], 1)
        return transposed.labelled(
            _of_index(frame.columns[numeric]), "table", names=list(map(str, frame.index))
        )
    names = list(map(str, frame.columns))
    others = np.flatnonzero(~numeric).tolist()
    whole = (place for place, dtype in enumerate(frame.dtypes) if dtype.kind in "iu")
    rounded = [place for place in whole if (np.abs(rows[:, place]) >= EXACT_INTEGERS).any()]
    labels = _of_index(frame.index)
    columns = {
        **labels.columns,
        **{names[place]: PandasLabel(frame.iloc[:, place]) for place in others + rounded},
    }
    source = MemorySource(rows)
    return source.labelled(replace(labels, columns=columns), "table", names=names, text_columns=others)


def _of_index(index: Any) -> RowLabels:
    """The labels of a frame's index.

    It names the rows, unless it only counts them; a named level is a label.
    """
    levels = ((name, level) for level, name in enumerate(index.names) if name is not None)
    columns = dict[str, Label](
        {str(name): PandasLabel(index.get_level_values(level)) for name, level in levels}
    )
    if type(index).__name__ == "RangeIndex":
        return RowLabels(columns=columns)
    if index.dtype.kind != "M" or not len(index):
        return RowLabels(PandasLabel(index), columns=columns)
    name = str(index.name or "time")
    dates = replace(times.from_label(name, PandasLabel(index), len(index)), dimensions=(name,))
    return RowLabels(coordinate=dates, columns={name: dates})


def _of_anndata(cells: Any, axes: Axes, datasets: Sequence[str]) -> Source:
    from mpipca.sources.formats.single_cell import of_features

    is_one_matrix = len(datasets) < 2 and not sample_axis("AnnData", axes)
    require(is_one_matrix, "An AnnData gives one matrix, with cells as rows.")
    others = (f"{group}/{key}" for group in ("layers", "obsm") for key in getattr(cells, group))
    matrices = ["X", *["raw/X"] * (cells.raw is not None), *others]
    has_only_scores = not datasets and "obsm/X_pca" in matrices and not cells.isbacked and cells.X is None
    wanted = ["obsm/X_pca"] if has_only_scores else [*datasets, *(f"layers/{key}" for key in datasets)]
    name = next((one for one in wanted if one in matrices), "X")
    is_found = name != "X" or list(datasets) in ([], ["X"])
    require(is_found, f"The AnnData has no {listing(datasets)}. Give dataset one of: {listing(matrices)}.")
    group, _, key = name.partition("/")
    owner = cells.raw if group == "raw" else cells
    source = _of_array(getattr(cells, group)[key] if group in ("layers", "obsm") else owner.X, None)
    if name == "X" and "log1p" in cells.uns:
        source.log_base = cells.uns["log1p"].get("base") or math.e
    columns = {f"obs/{key}": PandasLabel(column) for key, column in _in_memory(cells.obs).items()}
    rows = RowLabels(PandasLabel(cells.obs_names), columns=columns)
    if group == "obsm":
        return source.labelled(rows, "cells")
    labels = {
        f"var/{key}": of_features(pandas_values(column)) for key, column in _in_memory(owner.var).items()
    }
    return source.labelled(rows, "cells", names=list(map(str, owner.var_names)), labels=labels)


def _in_memory(frame: Any) -> Any:
    return frame.to_memory() if hasattr(type(frame), "to_memory") else frame


def _of_dataset(dataset: Any, axes: Axes, datasets: Sequence[str]) -> Source:
    """The source of some of an xarray Dataset's fields, or else of all, side by side."""
    variables = {str(name): _variable(name, one) for name, one in dataset.variables.items()}
    names = list(datasets) or [name for name in fields_among(variables) if name in dataset.data_vars]
    absent = [name for name in names if name not in variables]
    are_found = names and not absent
    require(are_found, f"The Dataset has no field {listing(absent)}. It has: {listing(dataset.data_vars)}.")
    parts = {name: _of_data_array(dataset[name], axes, variables) for name in names}
    rows = {part.row_labels.axes and part.row_labels.axes.names for part in parts.values()}
    require(len(rows) == 1, f"The fields {listing(names)} differ in their rows. Choose with dataset.")
    return parts[names[0]] if len(parts) == 1 else SideBySide(parts)


def _of_data_array(array: Any, axes: Axes, others: dict[str, Variable] | None = None) -> Source:
    """The source of a DataArray. `others` are its dataset's variables, such as the bounds of its times."""
    field = _variable(array.name or "values", array.variable)
    own = {str(name): _variable(name, one.variable) for name, one in array.coords.items()}
    variables = coordinates_of(field, ((others or {}) | own).get, list(own))
    given = gridded.usual_axes(axes, NAME, field, variables)
    places = sample_axes(NAME, given, field.shape, field.dimensions)
    packing = field.packing(ignores_valid_range=True)  # xarray leaves that behind, in the packed units
    is_packed = packing and (packing.is_scaled or not np.isnan(packing.missing).all())
    source: Source
    if array.size and (is_packed or not array.variable._in_memory):
        stored = array.encoding.get("preferred_chunks", {})
        chunks = array.chunks or [min(size, stored.get(name, 1)) for name, size in array.sizes.items()]
        store = LazyStore(array.variable, chunks)
        source = DenseSource(NAME, store, places, packing=packing if is_packed else None)
    else:
        source = MemorySource(array.values, places)
    return gridded.with_coordinates(source, places, field, variables)


def _variable(name: Any, one: Any) -> Variable:
    dimensions = tuple(map(str, one.dims))
    dtype = one.dtype
    attributes = {key: one.encoding[key] for key in ("bounds",) if key in one.encoding} | one.attrs
    if isinstance(dtype, np.dtype):
        return Variable(str(name), dimensions, one.shape, dtype, attributes, partial(_values_at, one))
    import pandas as pd

    values = pandas_values(pd.Series(one.data))  # of a type of pandas' own, such as times with a zone
    return Variable(str(name), dimensions, one.shape, values.dtype, attributes, values.__getitem__)


def _values_at(variable: Any, index: Any) -> Array:
    return np.asarray(variable[index].values)
