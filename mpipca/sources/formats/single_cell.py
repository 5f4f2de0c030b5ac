"""AnnData, 10x Genomics and loom files. Cells are rows.

They are read by their published layouts: anndata takes seconds to load on every rank.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import require
from mpipca.labels.rows import ArrayLabel, Label, RowLabels, as_texts
from mpipca.sources.base import Request, Source, choose_array, sample_axis
from mpipca.sources.decoding.compressed_rows import CompressedArrays, SparseSource
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.stores.containers import Container, StoredLabel, decoded, is_array
from mpipca.sources.stores.hdf5 import open_store
from mpipca.storage import hdf5

_LOOM_CELLS = ("CellID", "obs_names")
_LOOM_GENES = ("Gene", "var_names", "Accession")


def open_anndata(file: Any, request: Request, container: Container) -> Source:
    """The source of a matrix in an open AnnData file or Zarr store, with `obs` and `var` as labels."""
    groups = [group for group in ("layers", "obsm") if group in file and not is_array(file[group])]
    names = ["X", "raw/X", *(f"{group}/{name}" for group in groups for name in file[group])]
    shapes = {name: shape for name in names if name in file and (shape := _shape(file[name]))}
    layers = {name.removeprefix("layers/"): name for name in shapes} | {name: name for name in shapes}
    wanted, usual = (name and layers.get(name, name) for name in (request.dataset, request.usual_dataset))
    name = choose_array(replace(request, dataset=wanted, usual_dataset=usual), shapes, ["X"])
    item = file[name]
    label = f"{request.path}:{name}"
    axis = sample_axis(label, request.axes)
    source: Source
    if is_array(item):
        source = DenseSource(label, container.store(item), axis)
    else:
        encoding = hdf5.text(item.attrs.get("encoding-type", item.attrs.get("h5sparse_format")))
        is_by_rows = encoding.startswith("csr")
        source = SparseSource(label, _compressed(container, item), shapes[name], is_by_rows, axis)
    if name == "X" and "uns/log1p" in file:
        base = file["uns/log1p"].get("base")
        is_told = base is not None and hdf5.text(base.attrs.get("encoding-type")) != "null"
        source.log_base = float(base[()]) if is_told else math.e
    genes = None if name.startswith("obsm/") else "raw/var" if name == "raw/X" else "var"
    frames = _frame(file, container, "obs"), _frame(file, container, genes)
    return _labelled(source, file, *frames[:: -1 if axis else 1])


def open_10x(file: Any, request: Request) -> Source:
    """The source of an open 10x file. Its compressed columns of genes by cells are rows of cells by genes."""
    groups = {name: group for name in file if (group := file.get(name)) and not is_array(group)}
    shapes = {
        name: tuple(one["shape"][()].tolist()[::-1]) for name, one in groups.items() if "barcodes" in one
    }
    name = choose_array(request, shapes, ["matrix"])
    group = file[name]
    label = f"{request.path}:{name}"
    container = Container.of(file)
    axis = sample_axis(label, request.axes)
    source = SparseSource(label, _compressed(container, group), shapes[name], True, axis)
    stored = {
        "gene_ids": ("features/id", "genes"),
        "feature_types": ("features/feature_type",),
        "genome": ("features/genome",),
    }
    columns = {key: decoded(group[one]) for key, places in stored.items() for one in places if one in group}
    genes = gene_frame(decoded(group["features/name" if "features" in group else "gene_names"]), columns)
    labels = RowLabels(StoredLabel.of(group["barcodes"])), genes
    return _labelled(source, file, *labels[:: -1 if axis else 1])


def open_loom(file: Any, request: Request) -> Source:
    """The source of an open loom file.

    Its matrix holds genes by cells, and --sample-axis counts those axes.
    """
    layers = [f"layers/{name}" for name in file.get("layers", ())]
    wanted = f"layers/{request.dataset}" if f"layers/{request.dataset}" in layers else request.dataset
    shapes = {name: file[name].shape for name in ("matrix", *layers, *filter(None, [wanted])) if name in file}
    name = choose_array(replace(request, dataset=wanted), shapes, ["matrix"])
    label = f"{request.path}:{name}"
    if name not in ("matrix", *layers):
        return DenseSource(label, open_store(file[name]), request.axes)
    axis = 1 if request.axes is None else sample_axis(label, request.axes)
    frames = []
    for group, prefix, usual in (("row_attrs", "var", _LOOM_GENES), ("col_attrs", "obs", _LOOM_CELLS)):
        columns = {key: StoredLabel.of(item) for key, item in file[group].items() if item.ndim == 1}
        index = next((columns.pop(key) for key in usual if key in columns), None)
        frames.append(RowLabels(index, columns={f"{prefix}/{key}": one for key, one in columns.items()}))
    return _labelled(DenseSource(label, open_store(file[name]), axis), file, *frames[:: -1 if axis else 1])


def gene_frame(names: Array, columns: dict[str, Array]) -> RowLabels:
    """10x's labels, as scanpy names them. Each type of feature is also a mask."""
    kinds = columns.get("feature_types", np.empty(0))
    masks = {kind: kinds == kind for kind in dict.fromkeys(kinds)}
    labels = {f"var/{key}": values for key, values in columns.items()} | masks
    return RowLabels(ArrayLabel(names), columns={key: ArrayLabel(values) for key, values in labels.items()})


def of_features(values: Array) -> Array:
    """A column of `var` as a label. Flags become a mask, in which one that is missing is not set."""
    kinds = set(map(type, values)) if values.dtype.kind == "O" else set()
    return values.astype(bool) if kinds - {type(None)} == {bool} else values


def labelled_by(source: Source, rows: RowLabels, columns: RowLabels) -> Source:
    """A source of cells with these labels of its rows and of its columns."""
    return _labelled(source, None, rows, columns)


def _labelled(source: Source, file: Any, rows: RowLabels, columns: RowLabels) -> Source:
    def read_all(label: Label) -> Array:
        values = (
            label.values(file) if isinstance(label, StoredLabel) else label.read(0, source.features.count + 1)
        )
        require(
            values.shape == source.features.shape,
            f"{source.name} has {source.features.count:,} features, and a label for {len(values):,}. "
            "Write it again.",
        )
        return values

    names = None if columns.names is None else as_texts(read_all(columns.names))
    labels = {key: of_features(read_all(one)) for key, one in columns.columns.items()}
    return source.labelled(rows, "cells", names=names, labels=labels)


def _frame(file: Any, container: Container, name: str | None) -> RowLabels:
    if name is None or name not in file:
        return RowLabels()
    frame = file[name]
    if is_array(frame):  # records, before anndata 0.7
        index, *keys = frame.dtype.names
        scalars = (key for key in keys if not frame.dtype[key].shape)
        columns = {f"{name}/{key}": StoredLabel(container, name, key) for key in scalars}
        return RowLabels(StoredLabel(container, name, index), columns=columns)
    index = hdf5.text(frame.attrs.get("_index", "_index"))
    order = frame.attrs.get("column-order", list(frame))
    keys = [hdf5.text(key) for key in order if key not in (index, "__categories")]
    columns = {f"{name}/{key}": StoredLabel(container, f"{name}/{key}") for key in keys if key in frame}
    return RowLabels(StoredLabel(container, f"{name}/{index}") if index in frame else None, columns=columns)


def _compressed(container: Container, group: Any) -> CompressedArrays:
    return CompressedArrays(*(container.store(group[part]) for part in ("data", "indices", "indptr")))


def _shape(item: Any) -> tuple[int, ...]:
    if is_array(item):
        return item.shape or ()
    return tuple(map(int, item.attrs.get("shape", item.attrs.get("h5sparse_shape", ()))))
